"""`construct`, in four steps.

1. Choose the shape, and refuse one that is too large (shapes.py counts without building).
2. Lay the network out: which unit does what (deep.py, lookup.py, shallow.py or tuned.py).
3. Choose the margins, which say how sure each unit is (margins.py).
4. Turn the target into logits, and those into weights (`Layout.build` in layouts.py).
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from sbn_pgm.constructions.calibration import calibrated
from sbn_pgm.constructions.choosing import check_method, choose_shape
from sbn_pgm.constructions.deep import DeepLayout
from sbn_pgm.constructions.layouts import Layout
from sbn_pgm.constructions.lookup import LookupLayout
from sbn_pgm.constructions.lookup_plan import Code, choose_row_bits
from sbn_pgm.constructions.margins import Margins, round_up
from sbn_pgm.constructions.records import with_record
from sbn_pgm.constructions.schedules import find_schedule
from sbn_pgm.constructions.shallow import ShallowLayout, least_multiples
from sbn_pgm.constructions.shapes import Shape
from sbn_pgm.constructions.tuned import TunedLayout, largest_tuned_multiple
from sbn_pgm.model import Kernel, Network
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.checks import checked_integer, checked_number

__all__ = ["Options", "construct"]

_DEFAULT_BOUND = 1e-9
_IDLE_MARGIN = 52.0
"""σ(−52) is 3e-23: so rare that exact inference can drop the misfires of idle shallow blocks."""


def construct(
    target: Kernel | ArrayLike,
    method: str | None = None,
    *,
    j: int | None = None,
    schedule: str | None = None,
    tolerance: float | None = None,
    eps: float | None = None,
    max_weight: float | None = None,
    calibrate: bool = False,
) -> Network:
    """A network with every row of p(y|x) within `error_bound` of `target`, in total variation.

    By default the weights are so large that the network says what its target says: the bound is at
    most 1e-9, posteriors given rare evidence are the target's, and evidence that the target rules
    out is refused. At most one of `tolerance`, `eps` and `max_weight` asks for smaller weights.

    Args:
        target: p(y|x), as a `Kernel` or whatever that takes: an array or a labelled frame of
            inputs × outputs, or pgmpy's `TabularCPD`.
        method: "deep" (Theorem 13), "lookup" (the fewest units by far), "shallow" (Theorem 2) or
            "shallow-tuned" (Theorem 4, repaired). By default "deep", unless that would be too
            large to answer questions in good time, and then "lookup".
        j: A deep network has 2^j blocks side by side. By default, what gives the fewest units.
        schedule: Its order of moves: "gray", "overlaid", "packed" or "star". By default, what
            gives the fewest units; but not "star" under `eps` or `max_weight`.
        tolerance: The error bound to keep.
        eps: The probability with which each unit may err, as in Theorem 14.
        max_weight: A limit on every weight and bias, under which each unit errs the least it can.
        calibrate: Whether to cancel what smaller weights leak, using exact inference.

    Example:
        >>> from sbn_pgm import infer
        >>> net = construct([[0.9, 0.1], [0.2, 0.8]])
        >>> infer(net).probs.round(9)
        array([[0.9, 0.1],
               [0.2, 0.8]])
        >>> construct(np.full((16, 4), 0.25), "lookup").widths
        (4, 5, 9, 5, 2)
    """
    options = Options(method, j, schedule, tolerance, eps, max_weight, calibrate)
    return options.construct(target if isinstance(target, Kernel) else Kernel(target))


@dataclass(frozen=True)
class Options:
    """The arguments of `construct`, checked as far as they can be without a target."""

    method: str | None = None
    j: int | None = None
    schedule: str | None = None
    tolerance: float | None = None
    eps: float | None = None
    max_weight: float | None = None
    calibrate: bool = False
    log_rarest: float = 0.0
    """If the target is one table of many, the log probability of their rarest evidence."""

    def __post_init__(self) -> None:
        limits = {"tolerance": 1, "eps": 0.5, "max_weight": math.inf}
        given = [name for name in limits if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(
                "Expected at most one of tolerance, eps and max_weight, got "
                f"tolerance={self.tolerance}, eps={self.eps}, max_weight={self.max_weight}."
            )
        for name in given:
            object.__setattr__(self, name, checked_number(name, getattr(self, name), limits[name]))
        check_method(self.method, self.j, self.schedule)

    @property
    def has_default_margins(self) -> bool:
        """Whether nothing asks for smaller weights."""
        return self.tolerance is None and self.eps is None and self.max_weight is None

    def for_inputs(self, d: int) -> "Options":
        """The same for one table of many, whose d input bits may be fewer than `j`."""
        return self if self.j is None else replace(self, j=min(checked_integer("j", self.j, 0), d))

    def shape(self, d: int, s: int) -> Shape:
        """The shape to build for d input and s output bits, or `TooLargeError`."""
        small_weights = self.eps is not None or self.max_weight is not None
        return choose_shape(d, s, self.method, self.j, self.schedule, small_weights)

    def construct(self, target: Kernel) -> Network:
        """The result of `construct`."""
        shape, tolerance = self.shape(target.d, target.s), self.tolerance
        if self.max_weight is not None:
            margins = _budget_margins(shape, self.max_weight)
        elif self.eps is not None:
            margins = Margins.uniform(self.eps)
        elif tolerance is not None:
            margins = _tolerance_margins(shape, tolerance)
        else:
            # These margins leak less than rounding, so there is nothing to calibrate.
            net = _with_default_margins(target, shape, self.log_rarest)
            support = None if target.probs.all() else target.probs > 0
            return with_record(net, support=support, empty_inputs=_empty_inputs(target))

        build = partial(_layout(target, shape).build, margins=margins)
        net = build(target)
        bound = net.error_bound or 1.0
        if tolerance is not None and bound > tolerance:
            if self.schedule is None and shape.schedule == "star":
                # The smaller weights of the packed schedule leave θ one more binary digit.
                return replace(self, schedule="packed").construct(target)
            raise ValueError(
                f"Expected a tolerance of at least {round_up(2 * bound):g}, which float64 can keep "
                f"in this network, got {tolerance:g}."
            )
        if self.calibrate:
            net = calibrated(target, build, bound)
        return with_record(net, empty_inputs=_empty_inputs(target))


def _layout(target: Kernel, shape: Shape) -> Layout | TunedLayout:
    d, s, j, schedule = shape.d, shape.s, shape.j, shape.schedule
    if j is not None and schedule is not None:
        return DeepLayout(d, s, j, schedule, *find_schedule(schedule, d, s, j))
    if shape.method == "lookup":
        code = Code(target.inputs, target.outputs)
        return LookupLayout(code, choose_row_bits(code))
    return ShallowLayout(d, s) if shape.method == "shallow" else TunedLayout(d, s)


def _with_default_margins(target: Kernel, shape: Shape, log_rarest: float) -> Network:
    layout, margins = _layout(target, shape), Margins.default(target, log_rarest)
    net = layout.build(target, margins)
    # The weights of "shallow-tuned" can be thousands of margins. With entries near 1e-300 their
    # rounding alone passes the bound, and the bound comes first.
    while (net.error_bound or 0) > _DEFAULT_BOUND and margins.margin > _IDLE_MARGIN:
        margins = Margins(0.75 * margins.margin, margins.idle)
        net = layout.build(target, margins)
    return net


def _tolerance_margins(shape: Shape, tolerance: float) -> Margins:
    # Half is for the units' errors and half for rounding, which alone is more than 1e-14.
    margin = math.log(2 * (shape.units + shape.s) / max(tolerance, 1e-14))
    shallow = shape.method.startswith("shallow")
    return Margins(margin, max(margin, _IDLE_MARGIN) if shallow else margin)


def _budget_margins(shape: Shape, budget: float) -> Margins:
    """The margins under a budget, which must leave every output unit a margin of 1."""
    least, advice = 2, ""
    if shape.method.startswith("shallow"):
        tuned, advice = shape.method == "shallow-tuned", " Method 'deep' needs far less."
        least = largest_tuned_multiple(shape.s) if tuned else abs(least_multiples(shape.s)).max()
    if budget < least:
        raise ValueError(
            f"Expected a max_weight of at least {least} for method {shape.method!r} with "
            f"{shape.s} output bit(s), got {budget:g}.{advice}"
        )
    return Margins.within(budget)


def _empty_inputs(target: Kernel) -> Ints | None:
    """The positions of the target's `empty_inputs`, combinations × inputs."""
    if not target.empty_inputs:
        return None
    positions = [{state: i for i, state in enumerate(v.states)} for v in target.inputs]
    return np.array([list(map(dict.get, positions, states)) for states in target.empty_inputs])

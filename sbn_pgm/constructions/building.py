"""`construct`: check the request, choose a shape and margins, and build."""

import math
from functools import partial

from numpy.typing import ArrayLike

from sbn_pgm.constructions.calibration import calibrated
from sbn_pgm.constructions.deep import DeepLayout
from sbn_pgm.constructions.margins import Margins, round_up
from sbn_pgm.constructions.schedules import SCHEDULES, check_schedule, schedule_moves
from sbn_pgm.constructions.shallow import ShallowLayout, least_multiples
from sbn_pgm.constructions.shapes import METHODS, Shape, deep_shape, shallow_shape
from sbn_pgm.constructions.tuned import TunedLayout, largest_tuned_multiple
from sbn_pgm.errors import TooLargeError, unknown
from sbn_pgm.model import Kernel, Network
from sbn_pgm.model.checks import checked_integer, checked_number

__all__ = ["construct"]

MAX_PARAMETERS = 2**24
"""The most non-zero weights and biases of a constructed network."""
_MAX_TUNED_SUMS = 2**24
_IDLE_MARGIN = 52.0
"""σ(−52) is 3e-23: so rare that exact inference can drop the misfires of idle shallow blocks."""


def construct(
    target: Kernel | ArrayLike,
    method: str = "deep",
    *,
    j: int | None = None,
    schedule: str | None = None,
    tolerance: float | None = None,
    eps: float | None = None,
    max_weight: float | None = None,
    calibrate: bool = False,
) -> Network:
    """A network with every row of p(y|x) within `error_bound` of `target`, in total variation.

    `method` is "deep" (Theorem 13), "shallow" (Theorem 2) or "shallow-tuned" (Theorem 4, repaired).
    A deep network has 2^j blocks side by side and follows the `schedule` "gray", "overlaid" or
    "packed"; what is left open is chosen for the fewest units. At most one of these sets the size
    of the weights:

    - `tolerance`: the error bound to keep, by default 1e-9;
    - `eps`: the probability with which each unit may err, as in Theorem 14;
    - `max_weight`: a limit on every weight and bias, under which each unit errs the least it can.

    `calibrate` cancels what finite weights leak, using exact inference.
    """
    kernel = target if isinstance(target, Kernel) else Kernel(target)
    if sum(value is not None for value in (tolerance, eps, max_weight)) > 1:
        raise ValueError(
            "Expected at most one of tolerance, eps and max_weight, "
            f"got tolerance={tolerance}, eps={eps}, max_weight={max_weight}."
        )
    shape = _choose_shape(kernel.d, kernel.s, method, j, schedule)
    if max_weight is not None:
        margins = _budget_margins(shape, checked_number("max_weight", max_weight, math.inf))
    elif eps is not None:
        margins = Margins.uniform(checked_number("eps", eps, 0.5))
    else:
        tolerance = checked_number("tolerance", 1e-9 if tolerance is None else tolerance, 1)
        margins = _tolerance_margins(shape, tolerance)

    build = partial(_layout(shape).build, margins=margins)
    net = build(kernel)
    bound = net.error_bound or 1.0
    if tolerance is not None and bound > tolerance:
        raise ValueError(
            f"Expected a tolerance of at least {round_up(2 * bound):g}, which float64 can keep in "
            f"this network, got {tolerance:g}."
        )
    return calibrated(kernel, build, bound) if calibrate else net


def _choose_shape(d: int, s: int, method: str, j: int | None, schedule: str | None) -> Shape:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method != "deep":
        if j is not None or schedule is not None:
            raise ValueError(
                f"Expected j and schedule only with method 'deep', got them with {method!r}."
            )
        _check_shallow(d, s, method)
        shape = shallow_shape(d, s, method)
        _check_size(shape.nonzero_parameters)
        return shape
    if schedule is not None:
        check_schedule(schedule)
    js = range(d + 1) if j is None else [checked_integer("j", j, 0, d)]
    # A sharing unit serves two moves at best. Checking that first spares a hopeless packing.
    _check_size(2**d * (2**s - 1) * (s + d - js[-1] + 1) // 2)
    schedules = SCHEDULES[::-1] if schedule is None else [schedule]
    shapes = [deep_shape(d, s, j, schedule) for j in js for schedule in schedules]
    _check_size(min(shape.nonzero_parameters for shape in shapes))
    return min(
        (shape for shape in shapes if shape.nonzero_parameters <= MAX_PARAMETERS),
        key=lambda shape: shape.units,
    )


def _check_size(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise TooLargeError(
            f"The network would have at least {parameters:,} non-zero parameters; the limit is "
            f"{MAX_PARAMETERS:,}. Use fewer variables, or see sizes(d, s) for a smaller shape."
        )


def _check_shallow(d: int, s: int, method: str) -> None:
    if method == "shallow" and s > 6:
        raise TooLargeError(
            f"Expected at most 6 output bits for method 'shallow', got {s}: its weights would be "
            "over 1e26 times its margin, which float64 cannot add up. Use method 'deep'."
        )
    if method == "shallow-tuned" and (s > 5 or 2 ** (d + 2 ** (s - 1)) > _MAX_TUNED_SUMS):
        raise TooLargeError(
            "Expected at most 5 output bits, and d + 2^(s−1) ≤ 24, for method 'shallow-tuned', got "
            f"d = {d}, s = {s}: tuning sums over every state of a block. Use method 'deep'."
        )


def _tolerance_margins(shape: Shape, tolerance: float) -> Margins:
    # Half is for the units' errors and half for rounding, which alone is more than 1e-14.
    margin = math.log(2 * (shape.units + shape.s) / max(tolerance, 1e-14))
    return Margins(margin, margin if shape.method == "deep" else max(margin, _IDLE_MARGIN))


def _budget_margins(shape: Shape, budget: float) -> Margins:
    """A budget must leave every output unit a margin of 1."""
    if shape.method == "deep":
        least = 2
    elif shape.method == "shallow":
        least = int(abs(least_multiples(shape.s)).max())
    else:
        least = largest_tuned_multiple(shape.s)
    if budget < least:
        advice = "" if shape.method == "deep" else " Method 'deep' needs far less."
        raise ValueError(
            f"Expected a max_weight of at least {least} for method {shape.method!r} with "
            f"{shape.s} output bit(s), got {budget:g}.{advice}"
        )
    return Margins.within(budget)


def _layout(shape: Shape) -> DeepLayout | ShallowLayout | TunedLayout:
    d, s, j, schedule = shape.d, shape.s, shape.j, shape.schedule
    if j is not None and schedule is not None:
        return DeepLayout(d, s, j, schedule, schedule_moves(schedule, d, s, j))
    return ShallowLayout(d, s) if shape.method == "shallow" else TunedLayout(d, s)

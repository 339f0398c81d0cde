"""Tables of p(outputs | x) for given rows of inputs: plan once, then compute batch after batch.

Example:
    >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
    >>> checked = plan_table(net, rows=1).check()
    >>> prob_table(net, checked, np.array([[1]])).round(2)
    array([[0.21, 0.79]])
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sbn_pgm.inference.exact.layers.engine import log_probs, probs
from sbn_pgm.inference.exact.layers.job import EXAMPLES, Job, RouteChoice, Tuning
from sbn_pgm.inference.exact.layers.outputs import Grid
from sbn_pgm.inference.exact.layers.pricing import LayeredPlan, make_plan
from sbn_pgm.inference.exact.layers.sections import Sections
from sbn_pgm.inference.exact.planning import Device, on_device, progress
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.coding import combinations

__all__ = ["example_inputs", "log_table", "needed_sections", "plan_table", "prob_table"]


def plan_table(net: Network, rows: int, route: RouteChoice = None, **limits: Any) -> LayeredPlan:
    """The plan of either table for so many `rows` at a time, within `max_memory` and `max_cost`."""
    tuning = Tuning.of(route)
    job = Job(
        needed_sections(net, range(len(net.outputs)), (), tuning),
        rows,
        combinations(net.outputs),
        net.parameters,
        softmax=net.heads.softmax,
        examples=example_inputs(net, rows, {}),
        tuning=tuning,
        **limits,
    )
    return make_plan(job)


def prob_table(
    net: Network, checked: LayeredPlan, x: Floats | Ints, device: Device = None
) -> Floats:
    """p(outputs | x), rows × combinations, with an absolute error below 1e-12.

    The plan must fit, and `x`, rows × inputs, must have no missing discrete input.
    """
    grid, parameters = Grid(net.heads), on_device(net.parameters, device)
    with progress(checked) as tick:
        return to_numpy(probs(checked, parameters, net.encoding.features(x), grid, tick))


def log_table(
    net: Network, checked: LayeredPlan, x: Floats | Ints, device: Device = None
) -> Floats:
    """The logs of `prob_table`, with an error that is small against a row's total."""
    grid, parameters = Grid(net.heads), on_device(net.parameters, device)
    with progress(checked) as tick:
        return to_numpy(log_probs(checked, parameters, net.encoding.features(x), grid, tick=tick))


def needed_sections(
    net: Network, outputs: Sequence[int], hidden: Sequence[int], tuning: Tuning
) -> Sections:
    """The sections that matter to the outputs at some places, and to some hidden units."""
    output_units = net.wiring.starts[-2] + net.heads.units(list(outputs))
    return Sections.of(net.wiring, output_units, hidden, tuning.max_table_bits)


def example_inputs(
    net: Network, rows: int, given: Mapping[int, int]
) -> Callable[[], Floats] | None:
    """`Job.examples` for any inputs that agree with `given`. A real input has no typical value."""
    if net.encoding.is_real.any():
        return None

    def examples() -> Floats:
        sizes = [variable.size for variable in net.compact_prior.variables]
        x = (np.random.default_rng(0).random((min(rows, EXAMPLES), len(sizes))) * sizes).astype(int)
        x[:, list(given)] = list(given.values())
        return net.encoding.features(x)

    return examples

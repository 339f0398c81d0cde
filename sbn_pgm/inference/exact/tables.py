"""Tables of p(outputs | x) for given rows of inputs: plan once, then compute batch after batch.

Example:
    >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
    >>> checked = plan_table(net, rows=1, outputs=[0]).check()
    >>> prob_table(net, checked, np.array([[1]]), outputs=[0]).round(2)
    array([[0.21, 0.79]])
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sbn_pgm.inference.exact.engine import Device, log_probs, on_device, probs
from sbn_pgm.inference.exact.job import (
    EXAMPLES,
    MAX_COST,
    MAX_MEMORY,
    Job,
    RouteChoice,
    Tuning,
)
from sbn_pgm.inference.exact.outputs import Grid
from sbn_pgm.inference.exact.planning import LayeredPlan, make_plan
from sbn_pgm.inference.exact.progress import progress
from sbn_pgm.inference.exact.sections import Sections
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.coding import combinations

__all__ = ["example_inputs", "log_table", "needed_sections", "plan_table", "prob_table"]


def plan_table(
    net: Network,
    rows: int,
    outputs: Sequence[int],
    columns: int | None = None,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    route: RouteChoice = None,
) -> LayeredPlan:
    """The plan of `prob_table` or `log_table` for so many `rows` of inputs at a time.

    By default the table has a column for each combination of the outputs at the places `outputs`.
    """
    tuning = Tuning.of(route)
    job = Job(
        needed_sections(net, outputs, (), tuning),
        rows,
        columns or combinations([net.outputs[place] for place in outputs]),
        net.parameters,
        softmax=net.heads.softmax,
        examples=example_inputs(net, rows, {}),
        max_memory=max_memory,
        max_cost=max_cost,
        tuning=tuning,
    )
    return make_plan(job)


def prob_table(
    net: Network,
    checked: LayeredPlan,
    x: Floats | Ints,
    outputs: Sequence[int],
    device: Device = None,
) -> Floats:
    """p(outputs | x), rows × combinations, with an absolute error below 1e-12.

    The arguments are those of `log_table`. This is quicker where the logs are not needed.
    """
    grid, parameters = Grid(net.heads.select(outputs)), on_device(net.parameters, device)
    with progress(checked) as tick:
        return to_numpy(probs(checked, parameters, net.encoding.features(x), grid, tick))


def log_table(
    net: Network,
    checked: LayeredPlan,
    x: Floats | Ints,
    outputs: Sequence[int],
    fixed: Sequence[int] | None = None,
    device: Device = None,
) -> Floats:
    """log p(outputs | x), rows × combinations, with an error that is small against a row's total.

    Args:
        net: The network.
        checked: A plan from `plan_table` that fits.
        x: Input values, rows × inputs, without a missing discrete input.
        outputs: Ascending places of outputs. The others are summed out.
        fixed: For each of those a position that it is held at, or `MISSING` if it varies.
        device: A torch device to compute on, instead of NumPy.
    """
    grid, parameters = Grid(net.heads.select(outputs), fixed), on_device(net.parameters, device)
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

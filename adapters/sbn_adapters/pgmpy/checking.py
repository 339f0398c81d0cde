"""p(y|x) by pgmpy's own VariableElimination, within a budget."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.drafts import check_nodes
from sbn_adapters.pgmpy.nodes import Nodes
from sbn_adapters.pgmpy.ordering import Skeleton, overhead_seconds
from sbn_adapters.pgmpy.units import UnitNodes
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network, Real, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import combinations, flat_index

__all__ = ["check_budget", "pgmpy_rows"]

_QUICK_EXPORT = 2_500
"""An export of up to this many units takes about a second, so it is simply tried."""


def check_budget(net: Network, seconds: float, max_memory: float) -> None:
    """Refuse a large network whose p(y|x) pgmpy could not compute, without exporting it."""
    check_nodes(units := net.wiring.units - net.d)
    # The export and the planning take about twice as long as the query.
    if (least := 3 * overhead_seconds(units)) > seconds:
        raise TooLargeError(
            f"On {net.wiring.units:,} units pgmpy needs at least {least:.3g} s, "
            f"over the limit of {seconds:.3g} s."
        )
    if units > _QUICK_EXPORT:
        given = {v.name: 0.0 if isinstance(v, Real) else v.states[0] for v in net.inputs}
        nodes = UnitNodes(net.fix_inputs(given), ())
        nodes.row_plan(nodes.best_chains()).check(seconds, max_memory)


def pgmpy_rows(
    model: DiscreteBayesianNetwork,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    x: Ints,
    seconds: float,
    max_memory: float,
) -> Floats:
    """p(y|x) for as many of the first rows of positions `x` as fit into `seconds`.

    The model's prior must give every input combination some probability.
    """
    given, asked = [v.name for v in inputs], [v.name for v in outputs]
    skeleton = Skeleton.of(Nodes(model))
    row, joint = skeleton.plan(asked, given), skeleton.plan(given + asked, [])
    if joint.memory <= max_memory and joint.seconds <= min(seconds, len(x) * row.seconds):
        table = joint.run(VariableElimination(model), {})
        table = table.reshape(combinations(inputs), -1)[flat_index(inputs, x)]
        return table / table.sum(axis=1, keepdims=True)
    row.check(seconds, max_memory)
    engine, start = VariableElimination(model), perf_counter()
    rows: list[Floats] = []
    for positions in x.tolist():
        case = {v.name: v.states[k] for v, k in zip(inputs, positions, strict=True)}
        rows.append(row.run(engine, case).ravel())
        if (perf_counter() - start) * (1 + 1 / len(rows)) > seconds:
            break
    return np.array(rows)

"""p(y|x) by pgmpy's own VariableElimination, within a budget."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.nodes import Nodes
from sbn_adapters.pgmpy.ordering import Skeleton
from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import combinations, flat_index

__all__ = ["pgmpy_rows"]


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

"""p(y|x) by pgmpy's own VariableElimination, within a budget."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.utils import compat_fns

from sbn_adapters.pgmpy.nodes import Node, Nodes
from sbn_adapters.pgmpy.ordering import Elimination, Skeleton
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import combinations, flat_index

__all__ = ["eliminate", "pgmpy_rows", "require_affordable"]


def pgmpy_rows(
    model: DiscreteBayesianNetwork,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    x: Ints,
    seconds: float,
    max_memory: float,
) -> Floats:
    """p(y|x) for as many of the first rows of positions `x` as fit into `seconds`, by estimate.

    The model's prior must give every input combination some probability.
    """
    given, asked = [v.name for v in inputs], [v.name for v in outputs]
    skeleton = Skeleton.of(Nodes(model))
    row, joint = skeleton.plan(asked, given), skeleton.plan(given + asked, [])
    if joint.memory <= max_memory and joint.seconds <= min(seconds, len(x) * row.seconds):
        table = eliminate(VariableElimination(model), given + asked, {}, joint)
        table = table.reshape(combinations(inputs), -1)[flat_index(inputs, x)]
        return table / table.sum(axis=1, keepdims=True)
    require_affordable(row, seconds, max_memory)
    engine = VariableElimination(model)
    cases = [
        {v.name: v.states[position] for v, position in zip(inputs, positions, strict=True)}
        for positions in x[: int(min(len(x), seconds / row.seconds))].tolist()
    ]
    return np.array([eliminate(engine, asked, case, row).ravel() for case in cases])


def eliminate(
    engine: VariableElimination,
    variables: list[Node],
    evidence: Mapping[Any, Any],
    plan: Elimination,
) -> Floats:
    """p(variables | evidence), with an axis for each variable in the order asked for."""
    factor = engine.query(variables, evidence, elimination_order=plan.order, show_progress=False)
    # With an explicit order pgmpy returns the axes in an order of its own.
    return compat_fns.to_numpy(factor.values).transpose(*map(factor.variables.index, variables))


def require_affordable(
    plan: Elimination, seconds: float, max_memory: float, advice: str = ""
) -> None:
    """Refuse a query that is estimated to need more than the budget."""
    if plan.memory > max_memory:
        need = f"{plan.memory / 2**30:.3g} GiB, over the limit of {max_memory / 2**30:.3g} GiB"
    elif plan.seconds > seconds:
        need = f"{plan.seconds:.3g} s, over the limit of {seconds:.3g} s"
    else:
        return
    raise TooLargeError(
        f"Variable elimination would build tables of 2^{math.log2(plan.largest):.0f} entries and "
        f"need about {need}. {advice}".strip()
    )

"""p(y|x) by pgmpy's own VariableElimination, within a budget."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.ordering import NODE_SECONDS, plan_query
from sbn_adapters.pgmpy.tables import family_of
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import combinations, flat_index

__all__ = ["check_budget", "pgmpy_rows", "unlinked"]

_MANY_LINKS = 12
"""A node with more outputs than this as parents has a table that is slow to export for each row."""


def check_budget(net: Network, seconds: float) -> None:
    """Refuse a network of so many units that even its export would take too long."""
    # The export and the planning take about twice as long as the query.
    if (least := 3 * NODE_SECONDS * (net.wiring.units - net.d)) > seconds:
        raise TooLargeError(
            f"On {net.wiring.units:,} units pgmpy needs at least {least:.3g} s, "
            f"over the limit of {seconds:.3g} s."
        )


def unlinked(net: Network, y: Ints) -> Network:
    """A network with the same p(y|x) for one row `y`, whose nodes have few outputs as parents.

    If some node has many, what the outputs add to each logit in that row joins its bias.
    """
    wiring, first = net.wiring, net.wiring.starts[-2]
    if net.graph.edges[:, net.graph.first_output :].sum(axis=1).max() <= _MANY_LINKS:
        return net
    features, parameters = (
        net.heads.features(y),
        net.parameters.copy(),
    )
    parameters[wiring.connections :] += (net.weights[:, first:] @ features)[net.d :]
    parameters[np.flatnonzero(wiring.parents >= first)] = 0
    return Network.from_parameters(net.graph, parameters)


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
    families = [*map(family_of, model.cpds)]
    row, joint = plan_query(families, asked, given), plan_query(families, given + asked, [])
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

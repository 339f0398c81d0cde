"""p(y|x) of a network's export, by pgmpy's own VariableElimination."""

from contextlib import suppress

import numpy as np

from sbn_adapters.check.reference import Batches, Cases, cells
from sbn_adapters.pgmpy import to_pgmpy
from sbn_adapters.pgmpy.ordering import NODE_SECONDS, plan_query
from sbn_adapters.pgmpy.tables import double_precision, family_of
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import combinations, flat_index

# isort: split
# The adapter must be the first to import pgmpy, since it does so without warnings.
from pgmpy.inference import VariableElimination

__all__ = ["answers"]

_MANY_LINKS = 12
"""A node with more outputs than this as parents has a table that is slow to export for each row."""
_FEW_COMBINATIONS = 2**12
"""With more combinations of the inputs than this, and few rows, an export for each row is less."""


def answers(net: Network, cases: Cases, seconds: float, max_memory: float) -> Batches:
    """pgmpy's answers, if one query is within the limits.

    The prior must give every input combination some probability.
    """
    # The export and the planning take about twice as long as the query.
    if (least := 3 * NODE_SECONDS * (net.wiring.units - net.d)) > seconds:
        raise TooLargeError(
            f"On {net.wiring.units:,} units pgmpy needs at least {least:.3g} s, "
            f"over the limit of {seconds:.3g} s."
        )
    inputs, limits, exported = net.compact_prior.variables, (seconds, max_memory), None
    are_few = inputs == net.inputs and combinations(inputs) <= max(len(cases.x), _FEW_COMBINATIONS)
    with double_precision():
        if cases.y is None and are_few:
            # If the inputs are what makes the export too large, fixing them may still work.
            with suppress(TooLargeError):
                yield from _tables(net, cases.x.astype(np.int64), *limits)
                return
        for row, values in enumerate(cases.x):
            fixed = net.fix_inputs(cells(net.inputs, values))
            if cases.y is None:
                yield from _tables(fixed, np.empty((1, 0), dtype=np.int64), *limits)
                continue
            if (source := _unlinked(fixed, cases.y[row])) is not exported:
                model, exported = to_pgmpy(source), source
            prob = model.get_state_probability(cells(net.outputs, cases.y[row]), *limits)
            yield np.array([np.log(prob) if prob else -np.inf])


def _tables(net: Network, x: Ints, seconds: float, max_memory: float) -> Batches:
    """p(y|x) for rows of positions: all from one joint distribution, or each from a query."""
    inputs, model = net.compact_prior.variables, to_pgmpy(net)
    given, asked = [v.name for v in inputs], [v.name for v in net.outputs]
    engine, families = VariableElimination(model), [*map(family_of, model.cpds)]
    row, joint = plan_query(families, asked, given), plan_query(families, given + asked)
    if joint.memory <= max_memory and joint.seconds <= min(seconds, len(x) * row.seconds):
        table = joint.run(engine, {}).reshape(combinations(inputs), -1)[flat_index(inputs, x)]
        yield table / table.sum(axis=1, keepdims=True)
    else:
        row.check(seconds, max_memory)
        yield from (row.run(engine, cells(inputs, positions)).reshape(1, -1) for positions in x)


def _unlinked(net: Network, y: Ints) -> Network:
    """A network with the same p(y|x) for one row `y`, whose nodes have few outputs as parents.

    If some node has many, what the outputs add to each logit in that row joins its bias.
    """
    wiring, first, parameters = net.wiring, net.wiring.starts[-2], net.parameters.copy()
    if net.graph.edges[:, net.graph.first_output :].sum(axis=1).max() <= _MANY_LINKS:
        return net
    parameters[wiring.connections :] += (net.weights[:, first:] @ net.heads.features(y))[net.d :]
    parameters[np.flatnonzero(wiring.parents >= first)] = 0
    return Network.from_parameters(net.graph, parameters)

"""p(x) as the first nodes of a model, and back.

Inputs that depend on each other get a common parent with a state for each listed combination. That
holds p(x) bit for bit and stays sparse, and the chain rule does neither. For a mixed prior the
parent has one more state, in which the inputs are independent, and a root that chooses the part.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sbn_adapters.pgmpy.drafts import Draft, table_draft
from sbn_adapters.pgmpy.nodes import PRIOR, SOURCE, SOURCES, Nodes, prior_states
from sbn_adapters.pgmpy.tables import check_columns, one_hot, table_of
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import IndependentPrior, JointPrior, Prior, Variable
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows

__all__ = ["ROWS", "exported_prior", "prior_drafts"]

MAX_PRIOR_ROWS = 2**20
ROWS = "prior_rows"
"""The key in `model.graph` for the number of observations behind a mixed prior."""


def prior_drafts(prior: Prior, fresh: Callable[[str], str]) -> list[Draft]:
    """The inputs, after any nodes that tie them together. `fresh` makes a name unique."""
    inputs = prior.variables
    listed = prior
    if prior.is_independent or _is_independent(prior):
        pairs = zip(inputs, prior.marginals, strict=True)
        return [table_draft({v.name: v.states}, np.array, marginal) for v, marginal in pairs]
    if (rows := len(listed.probs)) > MAX_PRIOR_ROWS:
        raise TooLargeError(
            f"The prior has {rows:,} input combinations, and pgmpy needs a state for each; the "
            f"limit is {MAX_PRIOR_ROWS:,}. net.with_prior(None) has the same p(y|x) with a "
            "uniform prior."
        )
    parent = {fresh(PRIOR): prior_states(rows, mixed=prior.share < 1)}
    if prior.share < 1:
        source = {fresh(SOURCE): SOURCES}
        choice = np.column_stack([np.append(np.zeros(rows), 1), np.append(listed.probs, 0)])
        drafts = [
            table_draft(source, np.array, [1 - prior.share, prior.share]),
            table_draft(parent | source, np.array, choice),
        ]
        last_columns = [[marginal] for marginal in prior.tree.marginals()]
    else:
        drafts, last_columns = [table_draft(parent, np.array, listed.probs)], [[]] * len(inputs)
    for v, positions, last in zip(inputs, listed.positions.T, last_columns, strict=True):
        drafts.append(table_draft({v.name: v.states} | parent, _input_table, v, positions, last))
    return drafts


def exported_prior(nodes: Nodes, inputs: Sequence[Variable], rows: float | None) -> Prior | None:
    """The prior that `prior_drafts` wrote, from `rows` observations; None for any other nodes."""
    parents = [nodes.parents[variable.name] for variable in inputs]
    for node in filter(None, [nodes.source, nodes.prior]):
        check_columns(nodes.cpds[node])
    tables = [table_of(nodes.cpds[variable.name]) for variable in inputs]
    if not any(parents):
        independent = IndependentPrior(inputs, map(_normalised, tables))
        if rows and _has_no_zeros(independent):
            return Prior(inputs, independent.tree, rows=rows)
        return independent
    if any(own != [nodes.prior] for own in parents):
        return None
    choice = table_of(nodes.cpds[nodes.prior])
    if not nodes.parents[nodes.prior]:
        return _listed(inputs, tables, choice)
    share = _normalised(table_of(nodes.cpds[nodes.source]))[1]
    if choice[-1].tolist() != [1, 0] or not 0 < share < 1:
        return None
    independent = IndependentPrior(inputs, [_normalised(table[:, -1]) for table in tables])
    listed = _listed(inputs, [table[:, :-1] for table in tables], choice[:-1, 1])
    if listed is None or not _has_no_zeros(independent):
        return None
    # A file does not keep the number of observations, which is at least that of the combinations.
    return Prior(
        inputs,
        independent.tree,
        listed.positions,
        listed.probs,
        share,
        None,
        rows or len(listed.probs),
    )


def _is_independent(prior: Prior) -> bool:
    return prior.share == 1 and (
        len(prior.variables) < 2 or prior == IndependentPrior(prior.variables, prior.marginals)
    )


def _has_no_zeros(prior: IndependentPrior) -> bool:
    return all(marginal.all() for marginal in prior.marginals)


def _input_table(variable: Variable, positions: Ints, last_columns: list[Floats]) -> Floats:
    return np.column_stack([one_hot(positions, variable.size), *last_columns])


def _listed(inputs: Sequence[Variable], tables: list[Floats], probs: Floats) -> JointPrior | None:
    positions = np.column_stack([table.argmax(axis=0) for table in tables])
    certain = all((table.max(axis=0) == 1).all() for table in tables)
    if not certain or len(distinct_rows(positions)[0]) < len(positions):
        return None
    return JointPrior(inputs, positions, _normalised(probs))


def _normalised(table: Floats) -> Floats:
    # Probabilities that are right to rounding keep their bits.
    return table.ravel() / (table.sum() if abs(table.sum() - 1) > 1e-12 else 1)

"""p(x) as the first nodes of a model, and back.

The prior's tree is a Bayesian network as it stands. Listed combinations are the states of one more
parent of all inputs, which holds them bit for bit and stays sparse, and the chain rule does
neither. In a mixture that parent has a last state for the tree, and a root that chooses the part.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sbn_adapters.pgmpy.nodes import Nodes
from sbn_adapters.pgmpy.tables import Draft, Node, one_hot, table_draft, values_of
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import IndependentPrior, Prior, Variable
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.tree import ROOT, Tree

__all__ = ["exported_prior", "factorised", "prior_drafts"]

MAX_PRIOR_ROWS = 2**20
_LISTED, _SOURCE = "input_combination", "input_source"


def factorised(prior: Prior) -> Prior:
    """The prior, or the product of its marginals if it only lists that, but for rounding."""
    if prior.share < 1:
        return prior
    product = IndependentPrior(prior.variables, prior.marginals)
    return product if product == prior else prior


def prior_drafts(prior: Prior, fresh: Callable[[str], str]) -> list[Draft]:
    """The inputs, and any nodes that tie them together. `fresh` makes a name unique."""
    tree, rows, is_mixed = prior.tree, len(prior.probs), 0 < prior.share < 1
    if rows > MAX_PRIOR_ROWS:
        raise TooLargeError(
            f"The prior has {rows:,} input combinations, and pgmpy needs a state for each; the "
            f"limit is {MAX_PRIOR_ROWS:,}. net.with_prior(None) has the same p(y|x)."
        )
    scopes: list[dict[Node, Sequence[Any]]] = [{v.name: v.states} for v in prior.variables]
    for number, table in enumerate(tree.tables[len(scopes) :], start=1):
        scopes.append({fresh(f"input_group{number}"): _numbered("group", table.shape[1])})
    listed, drafts = {fresh(_LISTED): _numbered("row", rows) + ["independent"] * is_mixed}, []
    if is_mixed:
        source = {fresh(_SOURCE): ["independent", "listed"]}
        choice = np.column_stack([np.append(np.zeros(rows), 1), np.append(prior.probs, 0)])
        drafts.append(table_draft(source, np.array, [1 - prior.share, prior.share]))
        drafts.append(table_draft(listed | source, np.array, choice))
    elif rows:
        drafts.append(table_draft(listed, np.array, prior.probs))
    for node, (scope, table) in enumerate(zip(scopes, tree.tables, strict=True)):
        parent = {} if tree.parents[node] == ROOT else scopes[tree.parents[node]]
        if rows and node < len(prior.variables):
            parts = table, prior.positions[:, node], is_mixed
            drafts.append(table_draft(scope | listed | parent, _input_table, *parts))
        else:
            drafts.append(table_draft(scope | parent, np.transpose, table))
    return drafts


def exported_prior(nodes: Nodes, inputs: Sequence[Variable], rows: float | None) -> Prior | None:
    """The prior that `prior_drafts` wrote, from `rows` observations; None for any other nodes."""
    added = {str(node).rstrip("_"): node for node in nodes.having("prior")}
    listed, source = added.pop(_LISTED, None), added.pop(_SOURCE, None)
    names = [*(variable.name for variable in inputs), *added.values()]
    places = {name: place for place, name in enumerate(names)}
    probs, share = np.zeros(0), float(listed is not None)
    if listed is not None:
        probs = values_of(nodes.cpds[listed])
        if nodes.parents[listed] != [source] * (source is not None):
            return None
        if source is not None:
            if probs[-1].tolist() != [1, 0]:
                return None
            probs, share = probs[:-1, 1], _normalised(values_of(nodes.cpds[source]))[1]
    parents, tables, positions = [], [], []
    for place, name in enumerate(names):
        cpd, is_listed = nodes.cpds[name], listed is not None and place < len(inputs)
        others = [parent for parent in nodes.parents[name] if parent != listed]
        if (
            len(others) > 1
            or not set(others) <= set(places)
            or is_listed != (listed in cpd.scope())
        ):
            return None
        sizes = len(nodes.states[others[0]]) if others else 1, cpd.variable_card
        table = nodes.table(name, [*[listed] * is_listed, *others, name]).reshape(-1, *sizes)
        if is_listed:
            positions.append(table[: len(probs), 0].argmax(axis=1))
            if (table[: len(probs)] != one_hot(positions[-1], sizes[1]).T[:, None]).any():
                return None
        parents.append(places[others[0]] if others else ROOT)
        tables.append(_normalised(table[-1]))
    listing = np.reshape(positions, (len(positions), len(probs))).T.astype(np.int64)
    if share and len(distinct_rows(listing)[0]) < len(probs):
        return None
    return Prior(inputs, Tree(parents, tables), listing, _normalised(probs), share, None, rows)


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def _input_table(table: Floats, positions: Ints, is_mixed: bool) -> Floats:
    """States × (the listed combinations, and in a mixture the tree) × the parent's states."""
    certain = one_hot(positions, table.shape[1])[..., None].repeat(len(table), axis=2)
    return np.hstack([certain, table.T[:, None]]) if is_mixed else certain


def _normalised(probs: Floats) -> Floats:
    # Probabilities that are right to rounding keep their bits.
    totals = probs.sum(axis=-1, keepdims=True)
    return probs / np.where(abs(totals - 1) > 1e-12, totals, 1)

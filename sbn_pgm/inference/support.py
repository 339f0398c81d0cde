"""Evidence that the target of a construction rules out.

No finite weights give probability 0, so a network has a posterior even for evidence that its
target rules out. That posterior describes how the units misfire, and says nothing of the target.
A construction with the default margins stands for its target, so it records where the target is 0,
and such evidence is refused, whether it is hard, soft or set by `do`. Any other network is taken as
it is.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.inference.exact.elimination import Elimination, Findings
from sbn_pgm.inference.questions import Question
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.column import place
from sbn_pgm.model.prior import ConditionalTable, ImpossibleInputsError
from sbn_pgm.model.variable import discrete

__all__ = ["check_question", "check_rows", "naming_rows", "ruled_out"]

_MAX_ROW_COST = 1e11
"""Deciding whether evidence is possible is NP-hard. A row that takes more operations is refused
only if its contradiction shows in one table at a time."""

Likelihoods = Mapping[int, Floats] | None


def check_question(question: Question) -> None:
    """Refuse a question whose evidence the target rules out.

    One that names a hidden unit of a layered construction is about the weights, and passes.
    """
    net, graph = question.net, question.net.graph
    if net.construction is None or net.construction.support is None:
        return
    soft, hidden = question.likelihoods, range(graph.first_hidden, graph.first_output)
    if not net.supports and any(n in hidden for n in (*question.nodes, *question.observed, *soft)):
        return
    x = np.array([[question.observed.get(node, np.nan) for node in range(hidden.start)]])
    y = np.array(
        [[question.observed.get(n, MISSING) for n in range(hidden.stop, graph.node_count)]]
    )
    check_rows(net, x, y, None, {node: soft[node] for node in soft if node not in hidden})


def check_rows(
    net: Network, x: Floats, y: Ints, index: pd.Index | None = None, likelihoods: Likelihoods = None
) -> None:
    """Refuse the first row that is `ruled_out`, naming it by its label in `index` if given."""
    if not (refused := ruled_out(net, x, y, likelihoods)).any():
        return
    row = int(refused.argmax())
    cells = zip(discrete(net.inputs) + net.outputs, _positions(x, y)[row], strict=True)
    evidence: dict[object, object] = {
        variable.name: variable.states[position]
        for variable, position in cells
        if position != MISSING
    }
    for node, weights in (likelihoods or {}).items():
        variable = net.graph.variable(node)
        evidence[variable.name] = list(compress(variable.states, weights))  # type: ignore[union-attr]
    where = "" if index is None else f" in row {index[row]}"
    raise ValueError(
        f"The evidence{where} is impossible: the target of this construction rules out "
        f"{evidence}, by giving it probability 0. If it is only rare, smooth the target."
    )


@contextmanager
def naming_rows(net: Network, x: Floats, index: pd.Index) -> Iterator[None]:
    """Name the row of `x` whose inputs the prior rules out, which the routes cannot tell."""
    try:
        yield
    except ImpossibleInputsError as error:
        columns = [*map(net.graph.node, error.positions)]
        is_such = (x[:, columns] == [*error.positions.values()]).all(axis=1)
        # A row without gaps needs no prior.
        is_such &= np.isnan(x).any(axis=1)
        raise ValueError(f"In {place(index, is_such)}: {error}") from None


def ruled_out(
    net: Network, x: Floats, y: Ints, likelihoods: Likelihoods = None
) -> NDArray[np.bool_]:
    """For each row, whether the target gives its outputs probability 0 given its inputs.

    Missing inputs range over what the prior allows. A row whose inputs the prior alone rules out
    is not marked, because that is no matter of the target.

    Args:
        net: Any network. Only a construction with the default margins rules anything out.
        x: Input values, rows × inputs, with NaN where missing.
        y: Output positions, rows × outputs, with `MISSING` where not given.
        likelihoods: Soft evidence on inputs and outputs, by node, which all rows share.

    Example:
        >>> from sbn_pgm import construct
        >>> net = construct([[1.0, 0.0], [0.5, 0.5]])
        >>> ruled_out(net, np.array([[0.0], [1.0], [np.nan]]), np.array([[1], [1], [1]]))
        array([ True, False, False])
    """
    refused = np.zeros(len(x), dtype=bool)
    if net.construction is None or net.construction.support is None:
        return refused
    if net.construction.edges is not None:
        return _ruled_out_by_node(
            net, replace(Findings.of_rows(net.graph, x, y), likelihoods=likelihoods or {})
        )
    # Variables of one state say nothing, and could be more than an array has axes.
    sizes = np.array([variable.size for variable in discrete(net.inputs) + net.outputs])
    cells, input_axes = _positions(x, y)[:, sizes > 1], int((sizes[: x.shape[1]] > 1).sum())
    nodes = np.r_[: net.graph.first_hidden, net.graph.first_output : net.graph.node_count][
        sizes > 1
    ]
    sizes = sizes[sizes > 1]
    support = net.construction.support.reshape(sizes)
    for node, weights in (likelihoods or {}).items():
        support = support & (weights > 0).reshape(np.where(nodes == node, sizes, 1))
    allowed = (net.prior > 0).reshape(*sizes[:input_axes], *[1] * (len(sizes) - input_axes))
    supported_and_allowed = support & allowed

    first_rows, distinct = distinct_rows(cells)
    cells, refused = cells[first_rows], refused[first_rows]
    first_of_pattern, patterns = distinct_rows(cells == MISSING)
    by_pattern = np.split(np.argsort(patterns), np.bincount(patterns).cumsum())
    for first, rows in zip(first_of_pattern, by_pattern, strict=False):
        axes = np.flatnonzero(cells[first] != MISSING)
        given_inputs = axes[axes < input_axes]
        if len(given_inputs) == input_axes:
            refused[rows] = ~_any_true(support, axes, cells[rows])
        else:
            possible = _any_true(supported_and_allowed, axes, cells[rows])
            refused[rows] = ~possible & _any_true(allowed, given_inputs, cells[rows])
    return refused[distinct]


def _ruled_out_by_node(net: Network, findings: Findings) -> NDArray[np.bool_]:
    """Which rows have probability 0 in a simpler network with the same zeros. In that, a node
    without a zero has no parents, and each node's possible states are equally likely."""
    graph, tables = net.graph, {}
    for node in range(graph.first_output, graph.node_count):
        parents, table = net.supports.get(node) or ((), np.ones(graph.sizes[node]))
        with np.errstate(divide="ignore"):
            logs = np.log(table / table.sum(axis=-1, keepdims=True))
        tables[node] = ConditionalTable(tuple(map(int, parents)), logs)
    way = Elimination(graph, findings, tables=tables, max_row_cost=_MAX_ROW_COST, max_cost=np.inf)
    refused = way.run(net.parameters).log_probs == -np.inf
    if way.unreached.any():
        rest = replace(findings, values=findings.values[way.unreached])
        refused[way.unreached] = _contradicted(net, rest)
    return refused


def _contradicted(net: Network, findings: Findings) -> NDArray[np.bool_]:
    """Which rows leave a node no state, as each table in turn strikes out the states that have no
    possible entry left in it. That is arc consistency (Mackworth, 1977)."""
    left = {}
    for node, cells in zip(findings.nodes.tolist(), findings.values.T[..., None], strict=True):
        is_open = np.isnan(cells) | (cells == np.arange(net.graph.sizes[node]))
        left[node] = is_open & (findings.likelihoods.get(node, 1) > 0)
    count = None
    while count != (count := sum(states.sum() for states in left.values())):
        for node, (parents, table) in net.supports.items():
            family = list(enumerate([*parents.tolist(), node]))
            operands: list[Any] = [table, range(len(family))]
            operands += [part for axis, member in family for part in (left[member], [..., axis])]
            for axis, member in family:
                kept: Any = [..., axis]
                left[member] = np.einsum(*operands, kept)
    return np.any([~states.any(axis=1) for states in left.values()], axis=0)


def _positions(x: Floats, y: Ints) -> Ints:
    return np.hstack([np.nan_to_num(x, nan=MISSING).astype(np.int64), y])


def _any_true(table: NDArray[np.bool_], axes: Ints, cells: Ints) -> NDArray[np.bool_]:
    """For each row of `cells`, whether `table` is true anywhere at its positions on `axes`."""
    if not len(axes):
        return np.full(len(cells), table.any())
    chosen = np.moveaxis(table, axes.tolist(), range(len(axes)))[tuple(cells[:, axes].T)]
    return chosen.reshape(len(cells), -1).any(axis=1)

"""Hidden units that serve one output alone, summed out once into a table.

Such units are a *piece*: a layered network from the output's other ancestors to the output. Those
of a construction can be hundreds wide, which the routes through layers manage and elimination does
not. Pieces are found from the graph alone, so a network needs no record to have them.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.elimination.contraction import Term
from sbn_pgm.inference.exact.elimination.factors import LogisticFactor
from sbn_pgm.inference.exact.layers.engine import log_probs
from sbn_pgm.inference.exact.layers.job import Evaluation
from sbn_pgm.inference.exact.layers.outputs import Grid
from sbn_pgm.inference.exact.layers.sections import Sections
from sbn_pgm.inference.exact.layers.tables import plan_table
from sbn_pgm.inference.exact.planning import MAX_COST
from sbn_pgm.model import Graph, Network, Wiring
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.construction import Support
from sbn_pgm.model.prior import ConditionalTable

__all__ = ["Piece", "node_tables", "pieces_of", "source_table"]

_ENTRIES_PER_SQUARED_UNIT = 16
"""No construction holds a larger table than this times the square of its hidden units. Fewer units
under more parents are cheaper to eliminate for the rows at hand."""
_MAX_COST_UNDER_INPUTS = 4e9
"""Rows observe the inputs, so a table over inputs is worth only this many operations."""
_MAX_ROWS = 2**16
"""The rows of a table that are summed at a time."""
_MAX_NAMED = 6
"""Each named hidden unit doubles the work on its piece. With more, the piece is eliminated."""
_MAX_SMALL = 1024
"""A logistic node gets a table too if that has at most this many entries."""
_MAX_SIBLINGS = 16
"""But not if more outputs than this have the same parents: one matrix product scores them all."""


@dataclass(frozen=True, eq=False)
class Piece:
    """The hidden units that serve one output alone."""

    parents: Ints
    """The nodes that they read."""
    hidden: Ints
    """Their own nodes, layer by layer."""
    network: Network
    """The layered network from `parents` through `hidden` to the output."""


def pieces_of(net: Network) -> dict[int, Piece]:
    """The piece of each output node that has one. A layered network is not cut into pieces."""
    whole, cut = net.cache.get("before do", (None, ()))
    if whole is not None:
        return {node: piece for node, piece in pieces_of(whole).items() if node not in cut}
    if "pieces" not in net.cache:
        net.cache["pieces"] = {} if net.is_layered else _find_pieces(net)
    return net.cache["pieces"]


def node_tables(
    net: Network, nodes: Sequence[int] | None = None, zeros: bool = True
) -> dict[int, ConditionalTable]:
    """The tables that take the place of the pieces. Each entry is accurate however small it is.

    Logistic nodes with small tables have them too, and so do all with a zero in their source.

    Args:
        net: Any network. The tables are kept in its cache.
        nodes: What a question names, by default all outputs. Their ancestors get tables, and so
            do the hidden units among them.
        zeros: Whether to give probability 0 to what the source of a construction rules out, rather
            than the leak. A piece in which a unit is named takes its weights as they are.

    Example:
        >>> weights = {"a": {}, "h": {"a": 9.0}, "b": {"h": -9.0}}
        >>> table = node_tables(Network.from_graph(weights, hidden=["h"]))[2]
        >>> table.parents, np.exp(table.log_probs).round(2).tolist()
        ((1,), [[0.75, 0.25], [1.0, 0.0]])
    """
    graph, pieces = net.graph, pieces_of(net)
    nodes = range(graph.first_output, graph.node_count) if nodes is None else nodes
    named = _named_hidden(graph, pieces, nodes)
    tables: dict[int, ConditionalTable | None] = {}
    zeros = zeros and bool(net.supports)
    opened = {node for node in pieces if named and named & {*pieces[node].hidden.tolist()}}
    for node in opened:
        tables |= _with_hidden(node, pieces[node], named)
    waiting, seen = [] if net.is_layered else [*nodes], set(nodes)
    while waiting:
        if (node := waiting.pop()) not in opened and node not in tables:
            tables[node] = _kept_table(net, node, zeros)
        table = tables.get(node)
        parents = set(table.parents if table else graph.parents(node).tolist())
        waiting += parents - seen
        seen |= parents
    return {node: table for node, table in tables.items() if table}


def source_table(net: Network, node: int, parents: Ints) -> Floats:
    """The logs of a node's table, with its source's zeros, over its `parents` in that source.

    Example:
        >>> net = Network.from_graph({"a": {}, "b": {"a": 0.0}})
        >>> np.exp(source_table(net, 1, np.array([0]))).tolist()
        [[0.5, 0.5], [0.5, 0.5]]
    """
    if (table := _kept_table(net, node, zeros=True)) is None:
        if not set(net.graph.parents(node)) <= set(parents):
            name = net.graph.variable(node).name
            raise TooLargeError(
                f"The hidden units of {name!r} are too many to sum. Build the network with larger "
                "weights, or with method='deep' and j=0."
            )
        table = _logistic_table(net, node)
    nodes = [*parents.tolist(), node]
    logs = Term((*table.parents, node), table.log_probs[..., None]).aligned(nodes)[..., 0]
    return np.broadcast_to(logs, net.graph.sizes[nodes])


def _kept_table(net: Network, node: int, zeros: bool) -> ConditionalTable | None:
    whole, cut = net.cache.get("before do", (None, ()))
    if whole is not None and node not in cut:
        return _kept_table(whole, node, zeros)
    if (key := (node, zeros and node in net.supports)) not in net.cache:
        support = net.supports[node] if key[1] else None
        net.cache[key] = _table(net, node, pieces_of(net).get(node), support)
    return net.cache[key]


def _named_hidden(graph: Graph, pieces: dict[int, Piece], nodes: Sequence[int]) -> set[int]:
    """The hidden `nodes`, and the units of pieces that those outside the pieces depend on."""
    hidden = range(graph.first_hidden, graph.first_output)
    named = set(waiting := [node for node in nodes if node in hidden])
    inside = {node for piece in pieces.values() for node in piece.hidden.tolist()} if named else ()
    while waiting and inside:
        if (node := waiting.pop()) not in inside:
            parents = {parent for parent in graph.parents(node).tolist() if parent in hidden}
            waiting += parents - named
            named |= parents
    return named


def _find_pieces(net: Network) -> dict[int, Piece]:
    graph, edges = net.graph, net.graph.edges.tocoo()
    is_hidden = np.zeros(graph.node_count, dtype=bool)
    is_hidden[graph.first_hidden : graph.first_output] = True
    if not (through := is_hidden[edges.col]).any():
        return {}
    # A search back from the outputs, through hidden nodes only, finds whom each one serves.
    ends = edges.row[through], edges.col[through]
    heights, _, owners = csgraph.dijkstra(
        sparse.csr_array((edges.data[through], ends), edges.shape),
        indices=np.arange(graph.first_output, graph.node_count),
        unweighted=True,
        min_only=True,
        return_predecessors=True,
    )
    live = owners[edges.row] >= 0
    child, parent = edges.row[live], edges.col[live]
    tops = np.zeros(graph.node_count)
    np.maximum.at(tops, owners[child], heights[child])
    np.maximum.at(tops, owners[parent[is_hidden[parent]]], heights[parent[is_hidden[parent]]])
    # In a piece each layer of binary units reads the next one up, and the top one reads states.
    is_step = (owners[parent] == owners[child]) & (heights[parent] == heights[child] + 1)
    sizes = graph.sizes[parent]
    is_coded = (parent < graph.first_hidden) & (not graph.encoding.one_hot)
    is_entry = (heights[child] == tops[owners[child]]) & (sizes > 0) & ~(is_coded & (sizes > 2))
    stray = ~np.where(is_hidden[parent], is_step & (sizes == 2), is_entry)
    spoilt = np.union1d(owners[child[stray]], owners[parent[stray & is_hidden[parent]]])

    hidden = np.flatnonzero(is_hidden & (owners >= 0) & ~np.isin(owners, spoilt))
    hidden = hidden[np.lexsort((-heights[hidden], owners[hidden]))]
    served, starts = np.unique(owners[hidden], return_index=True)
    pieces = {
        node: _piece(net, node, group, np.bincount(heights[group].astype(int))[:0:-1])
        for node, group in zip(served.tolist(), np.split(hidden, starts[1:]), strict=False)
    }
    return {node: piece for node, piece in pieces.items() if piece is not None}


def _piece(net: Network, node: int, hidden: Ints, widths: Ints) -> Piece | None:
    """The piece of these hidden nodes, unless its table would be too large for so few."""
    graph = net.graph
    units = graph.units_of([*hidden, node])
    weights = net.weights[units]
    parents = np.setdiff1d(graph.node_of[weights.indices], hidden)
    if math.prod(graph.sizes[parents].tolist()) > _ENTRIES_PER_SQUARED_UNIT * len(hidden) ** 2:
        return None
    inputs = graph.units_of(parents)
    weights = weights[:, np.append(inputs, units)].sorted_indices().tocoo()
    widths = np.r_[len(inputs), widths, len(units) - len(hidden)]
    sides = ([graph.variable(n) for n in side] for side in (parents, [node], hidden))
    piece = Graph(Wiring(widths, len(inputs) + weights.row, weights.col), *sides)  # type: ignore[arg-type]
    parameters = np.append(weights.data, net.biases[units - net.d])
    return Piece(parents, hidden, Network.from_parameters(piece, parameters))


def _table(
    net: Network, node: int, piece: Piece | None, support: Support | None
) -> ConditionalTable | None:
    """The table of a node, or None if it is better left to its units, or too large to sum."""
    graph = net.graph
    parents = graph.parents(node) if piece is None else piece.parents
    shape = graph.sizes[[*parents, node]]
    if piece is None and (parents >= graph.first_output).sum() < len(parents):
        support = None
    if piece is None and support is None and not _is_small(net, node, parents):
        return None
    allowed = np.ones(shape, dtype=bool)
    if support is not None:
        # A parent of the source that has no connection left makes no difference to the table.
        family, table = support
        table = table[tuple(slice(None) if parent in parents else 0 for parent in family)]
        allowed = table.transpose(*np.argsort(family[np.isin(family, parents)]), -1)
    if piece is None:
        found = _logistic_table(net, node)
        return found._replace(log_probs=np.where(allowed, found.log_probs, -np.inf))
    max_cost = _MAX_COST_UNDER_INPUTS if (parents < graph.first_hidden).any() else MAX_COST
    try:
        logs = _summed(piece.network, allowed.reshape(-1, shape[-1]), {}, max_cost)
    except TooLargeError:
        return None
    logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
    return ConditionalTable(tuple(parents.tolist()), logs.reshape(shape))


def _logistic_table(net: Network, node: int) -> ConditionalTable:
    parents = net.graph.parents(node).tolist()
    factor = LogisticFactor(net.graph, [node], parents, {*parents, node})
    logs = factor.table(np.append(net.parameters, 0))
    return ConditionalTable(tuple(parents), logs.reshape(net.graph.sizes[[*parents, node]]))


def _is_small(net: Network, node: int, parents: Ints) -> bool:
    """Whether rows are quicker looked up in a logistic node's table than computed from weights."""
    graph = net.graph
    sizes = graph.sizes[[*parents, node]].tolist()
    if node < graph.first_hidden or sizes[-1] == 1 or not 0 < math.prod(sizes) <= _MAX_SMALL:
        return False
    if "siblings" not in net.cache:
        families = np.split(graph.edges.indices, graph.edges.indptr[1:-1])[graph.first_output :]
        net.cache["siblings"] = Counter(tuple(family.tolist()) for family in families)
    return not len(parents) or net.cache["siblings"][tuple(parents.tolist())] <= _MAX_SIBLINGS


def _summed(
    piece: Network, wanted: NDArray[np.bool_], clamps: dict[int, int], max_cost: float = MAX_COST
) -> Floats:
    """log p(output, clamps | parents) in the `wanted` cells, and −∞ in the others."""
    starts, sections = range(0, len(wanted), _MAX_ROWS), Sections.of(piece.graph, hidden=clamps)
    rows = min(len(wanted), _MAX_ROWS)
    route = plan_table(piece, rows, sections, repeats=len(starts), max_cost=max_cost)
    route.plan.check()
    evaluation = Evaluation(route.job, piece.parameters, Grid(piece.heads), observed=clamps)
    x, logs = all_positions(piece.compact_prior.variables), np.full(wanted.shape, -np.inf)
    for span in (slice(start, start + rows) for start in starts):
        cells: Any = wanted[span].nonzero()
        logs[span][cells] = log_probs(route, evaluation, piece.encoding.features(x[span]), cells)
    return logs


def _with_hidden(node: int, piece: Piece, named: Collection[int]) -> dict[int, ConditionalTable]:
    """Tables for the named units of a piece, each given those before it, and for its output."""
    places = [place for place, hidden in enumerate(piece.hidden.tolist()) if hidden in named]
    if len(places) > _MAX_NAMED:
        return {}
    net = piece.network
    *sizes, states = (variable.size for variable in (*net.compact_prior.variables, *net.outputs))
    wanted, units = np.ones((np.prod(sizes, dtype=int), states), dtype=bool), np.add(places, net.d)
    runs = [
        _summed(net, wanted, dict(zip(units.tolist(), values, strict=True)))
        for values in product((0, 1), repeat=len(places))
    ]
    joint = np.stack(runs, axis=1).reshape(*sizes, *[2] * len(places), states)
    family, tables = [*piece.parents.tolist(), *piece.hidden[places].tolist(), node], {}
    while len(family) > len(sizes):
        totals, child = np.logaddexp.reduce(joint, axis=-1), family.pop()
        tables[child], joint = ConditionalTable(tuple(family), joint - totals[..., None]), totals
    return tables

"""A distribution over discrete nodes that have at most one parent each.

In such a forest every sum takes one pass from the leaves to the roots, and a draw one more pass
back. `positions` are rows × the first nodes, with `MISSING` for a gap. Any later node is latent.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter

import numpy as np
from numpy.typing import ArrayLike

from sbn_pgm.model.arrays import Floats, Ints, Value, read_only
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.uniforms import Uniforms, pick

__all__ = ["ROOT", "Tree", "spanning_forest"]

ROOT = -1
"""The parent of a node that has none."""


class Tree(Value):
    """p(nodes) = Π tables[node][state of the parent, state]. A root's table has one row."""

    parents: Ints
    tables: tuple[Floats, ...]
    order: tuple[int, ...]
    """The nodes, each after its parent."""
    _compared = "order", "parents", "tables"

    def __init__(self, parents: ArrayLike, tables: Iterable[Floats]) -> None:
        parents, tables = np.array(parents, dtype=np.int64), tuple(map(read_only, tables))
        above = {node: [parent] for node, parent in enumerate(parents.tolist())}
        order = [node for node in TopologicalSorter(above).static_order() if node != ROOT]
        sizes = np.array([table.shape[1] for table in tables] + [1])
        if len(order) != len(tables) or sizes[parents].tolist() != [*map(len, tables)]:
            raise ValueError("Expected a tree whose tables have a row for each state of a parent.")
        self._set(parents=parents, tables=tables, order=tuple(order))

    def marginals(self) -> list[Floats]:
        """The probabilities of each node's states."""
        found = {ROOT: np.ones(1)}
        for node in self.order:
            found[node] = found[self.parents[node]] @ self.tables[node]
        return [found[node] for node in range(len(self.tables))]

    def dense(self, count: int) -> Floats:
        """The probability of each combination of the first `count` nodes, in table order."""
        # Nodes of one state get no axis, since there could be more of them than an array has.
        axes = [node for node in range(count) if self.tables[node].shape[1] > 1]
        below: dict[int, Floats] = {}
        ones = np.ones([1] * (len(axes) + 1))
        for node in reversed(self.order):
            table, parent = self.tables[node], int(self.parents[node])
            # The last axis of a message is over the states of the node that gets it.
            terms = below.pop(node, ones)[..., None, :] * table
            if node in axes:
                message = terms.swapaxes(axes.index(node), -1)[..., 0]
            else:
                message = terms.sum(axis=-1)
            below[parent] = message * below.get(parent, 1.0)
        return below.get(ROOT, ones).ravel()

    def upward(
        self, positions: Ints, log_likelihoods: Floats | None = None
    ) -> tuple[Floats, dict[int, Floats]]:
        """The log probability of each row, and the likelihoods of each node with a gap.

        Those are rows × states: p(what is seen at the node and below | state), up to a factor.
        `log_likelihoods`, rows × states, is soft evidence on the last node.
        """
        cells, rows = self._cells(positions), np.arange(len(positions))
        is_open, is_seen = (cells == MISSING).any(axis=1), (cells != MISSING).any(axis=1)
        totals = np.zeros(len(rows))
        logs = {} if log_likelihoods is None else {len(self.tables) - 1: log_likelihoods}
        likelihoods = {}
        with np.errstate(divide="ignore"):
            for node in reversed(self.order):
                table, parent, seen = self.tables[node], self.parents[node], cells[node]
                if not is_seen[node] and node not in logs:
                    likelihoods[node] = np.ones((len(rows), table.shape[1]))
                    continue
                if is_open[node]:
                    allowed = (seen[:, None] == np.arange(table.shape[1])) | (seen < 0)[:, None]
                    scores = np.where(allowed, logs.pop(node, 0.0), -np.inf)
                    # Scaling to a peak of 1 keeps the evidence of many nodes from underflowing.
                    peaks = np.nan_to_num(scores.max(axis=1), neginf=0.0)
                    likelihoods[node] = np.exp(scores - peaks[:, None])
                    totals += peaks
                    message, picks = np.log(likelihoods[node] @ table.T), rows
                else:
                    message, picks = np.log(table.T), seen
                if is_open[parent]:
                    logs[parent] = logs.get(parent, 0.0) + message[picks]
                else:
                    totals += message[picks, cells[parent]]
        return totals, likelihoods

    def downward(
        self,
        positions: Ints,
        likelihoods: Mapping[int, Floats],
        draws: int,
        uniforms: Uniforms,
        used: Ints,
    ) -> Ints:
        """Nodes × rows × draws: the rows with their gaps drawn, from the result of `upward`.

        Each row has `used` some dimensions of the `uniforms` already, and takes one for each gap.
        """
        cells, used = self._cells(positions), used.copy()
        drawn = cells[..., None].repeat(draws, axis=2)
        for node in self.order:
            if len(rows := np.flatnonzero(cells[node] == MISSING)):
                table, parent = self.tables[node], self.parents[node]
                weights = (table * likelihoods[node][rows, None]).reshape(-1, table.shape[1])
                cases = len(table) * np.arange(len(rows))[:, None]
                cases = cases if parent == ROOT else cases + drawn[parent, rows]
                drawn[node, rows] = pick(weights, cases, uniforms(used[rows]))
                used[rows] += 1
        return drawn[:-1]

    def posterior(self, node: int, likelihoods: Floats) -> Floats:
        """Rows × the parent's states × states: the node's table given each row's evidence."""
        joint = self.tables[node] * likelihoods[:, None]
        totals = joint.sum(axis=2, keepdims=True)
        # Any distribution serves for a state of the parent that the evidence rules out.
        return np.divide(joint, totals, out=joint + self.tables[node], where=totals > 0)

    def conditioned(self, row: Ints, log_likelihoods: Floats | None = None) -> "Tree":
        """The tree given one row of positions. The nodes that the row holds become barren."""
        cells, parents, tables = self._cells(row)[:, 0], self.parents.copy(), list(self.tables)
        for node, likelihoods in self.upward(row, log_likelihoods)[1].items():
            if not (likelihoods == 1).all():
                tables[node] = self.posterior(node, likelihoods)[0]
            if (state := cells[parents[node]]) != MISSING:
                parents[node], tables[node] = ROOT, tables[node][[state]]
        for node in np.flatnonzero(cells[:-1] != MISSING).tolist():
            parents[node], tables[node] = ROOT, np.eye(1, tables[node].shape[1], cells[node])
        return Tree(parents, tables)

    def keeping(self, first: Collection[int], last: Collection[int] = ()) -> "Tree":
        """The tree of these nodes. Their other ancestors stay as latent nodes between them."""
        needed = {*first, *last}
        for node in reversed(self.order):
            if node in needed:
                needed.add(int(self.parents[node]))
        nodes = [*first, *sorted(needed.difference(first, last, [ROOT])), *last]
        numbers = np.full(len(self.tables) + 1, ROOT)
        numbers[nodes] = range(len(nodes))
        return Tree(numbers[self.parents[nodes]], [self.tables[node] for node in nodes])

    def _cells(self, positions: Ints) -> Ints:
        """Nodes × rows, and at index `ROOT` the one state of the roots' parent."""
        cells = np.full((len(self.tables) + 1, len(positions)), MISSING)
        cells[: positions.shape[1]], cells[ROOT] = positions.T, 0
        return cells


def spanning_forest(scores: Floats, roots: Sequence[int] = ()) -> tuple[Ints, list[int]]:
    """The parents in the forest whose edges have the highest positive `scores`, by Prim's method,
    and an order that has each node after its parent. The `roots` get no parent."""
    parents, best, order = np.full(len(scores), ROOT), np.zeros(len(scores)), []
    best[list(roots)] = np.inf
    for _ in scores:
        order.append(node := int(best.argmax()))
        best[node] = -1
        closer = (best >= 0) & (scores[node] > best)
        parents[closer], best[closer] = node, scores[node, closer]
    return parents, order

"""Filling a table's missing cells with draws given the rest of their rows, for Monte Carlo EM.

Counting only the cells that are there is biased if other cells decide which are missing, as when a
test is skipped for the healthy. Draws from the whole graph are not.
"""

from collections.abc import Hashable, Mapping, Sequence

import networkx as nx
import numpy as np
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD

from sbn_adapters.pgmpy.tables import values_of
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING

__all__ = ["Gaps"]

_CHAINS = 10_000
"""The rows with gaps are copied until they are about this many, so that the draws average out."""


class Gaps:
    """Gibbs chains over the missing cells that have a filled cell among their descendants.

    Any other missing cell sums out to 1 whatever the CPDs are, and stays missing.

    Args:
        graph: The graph.
        positions: Each node's column, with `MISSING` in its gaps.
        counts: How many observations each row stands for.

    Attributes:
        open: For each node with cells to fill, parents first, the rows of `positions` to fill.
        positions: The columns, with each row that has such a cell copied for several chains.
        counts: The observations for each of those rows.
    """

    def __init__(self, graph: DAG, positions: Mapping[Hashable, Ints], counts: Floats) -> None:
        self._graph, self._rng = graph, np.random.default_rng(0)
        order = list(nx.topological_sort(graph))
        matters: dict[Hashable, np.ndarray] = {}
        for node in reversed(order):
            below = [matters[child] for child in graph.succ[node]]
            matters[node] = np.any([positions[node] != MISSING, *below], axis=0) & (counts > 0)
        gaps = {node: matters[node] & (positions[node] == MISSING) for node in order}
        self.open: dict[Hashable, Ints] = {}
        self.positions, self.counts = dict(positions), counts
        if not (lacking := np.any(list(gaps.values()), axis=0)).any():
            return
        # The distinct rows are sorted, so that the order of the user's rows changes nothing.
        table = np.column_stack([positions[node] for node in order])
        _, first, numbers = np.unique(table, axis=0, return_index=True, return_inverse=True)
        totals, lacking = np.bincount(numbers, counts), np.bincount(numbers, lacking) > 0
        copies = np.where(lacking, np.ceil(_CHAINS * totals / totals[lacking].sum()), totals > 0)
        picks = np.arange(len(first)).repeat(copies.astype(np.int64))
        self.counts = totals[picks] / copies[picks]
        self.positions = {node: positions[node][first[picks]] for node in order}
        for node in order:
            if (own := np.bincount(numbers, gaps[node]) > 0).any():
                self.open[node] = np.flatnonzero(own[picks])

    def sweep(self, cpds: Sequence[TabularCPD]) -> None:
        """Draw each open cell given the others. The first sweep looks at the parents alone."""
        tables = {cpd.variable: (cpd.variables, values_of(cpd)) for cpd in cpds}
        for node, rows in self.open.items():
            started = self.positions[node][rows[0]] != MISSING
            states = np.arange(len(tables[node][1]))[:, None]
            logs = self._rng.gumbel(size=(len(states), len(rows)))  # The largest is then a draw.
            for owner in node, *(self._graph.succ[node] if started else ()):
                names, table = tables[owner]
                cells = [states if name == node else self.positions[name][rows] for name in names]
                with np.errstate(divide="ignore"):
                    logs += np.where(cells[0] == MISSING, 0, np.log(table[tuple(cells)]))
            self.positions[node][rows] = logs.argmax(axis=0)

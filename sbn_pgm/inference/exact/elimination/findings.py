"""What some rows observe, and which nodes of the graph that leaves to be summed out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.model import Graph
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.prior import ConditionalTable

__all__ = ["Dependencies", "Findings", "Mask", "Patterns"]

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Findings:
    """The evidence of some rows. A node without a column is observed in none of them."""

    nodes: Ints
    """The node of each column. Every real input has one."""
    values: Floats
    """Rows × columns: the position of a state or the number of a real input; NaN for a gap."""
    likelihoods: Mapping[int, Floats] = field(default_factory=dict)
    """Soft evidence that all rows share: for a node, a weight of at most 1 for each state."""

    @classmethod
    def of_rows(cls, graph: Graph, x: Floats | Ints, y: Ints) -> "Findings":
        """The findings of input values and output positions."""
        values = np.empty((len(x), x.shape[1] + y.shape[1]), order="F")
        values[:, : x.shape[1]], values[:, x.shape[1] :] = x, y
        if y.min(initial=0) == MISSING:
            values[:, x.shape[1] :][y == MISSING] = np.nan
        return cls(np.r_[: graph.first_hidden, graph.first_output : graph.node_count], values)

    def __len__(self) -> int:
        return len(self.values)


class Dependencies:
    """The parents of each node, where `tables` take the place of some nodes' logistic units.

    The tables of a prior make the inputs depend on each other, and may bring more nodes, which
    are numbered after the graph's. Without a table an input is only ever conditioned on.
    """

    def __init__(self, graph: Graph, tables: Mapping[int, ConditionalTable]) -> None:
        self.graph, self.tables = graph, tables
        extra = [tables[n].log_probs.shape[-1] for n in sorted(tables) if n >= graph.node_count]
        self.sizes: list[int] = graph.sizes.tolist() + extra
        """The number of states of each node; 0 for a real input."""
        self.bits: Floats = np.log2(np.maximum(self.sizes, 1))
        starts, parents = graph.edges.indptr.tolist(), graph.edges.indices.tolist()
        self.parents: list[Sequence[int]] = [
            tables[node].parents if node in tables else parents[starts[node] : starts[node + 1]]
            for node in range(len(self.sizes))
        ]
        nodes = [*tables, *range(graph.first_hidden, graph.node_count)]
        order = TopologicalSorter({node: self.parents[node] for node in nodes}).static_order()
        self.order: list[int] = [n for n in order if n >= graph.first_hidden or n in tables]
        """The nodes that have a factor, each after its parents."""


class Patterns:
    """The distinct patterns of gaps among some rows, and the nodes that matter to each.

    A node matters if it is asked for, has evidence, or is an ancestor of such a node. Any other
    sums out to 1, whatever its parents are. The masks are nodes × patterns.
    """

    def __init__(
        self, dependencies: Dependencies, findings: Findings, asked: Sequence[int]
    ) -> None:
        gaps = np.isnan(findings.values)
        first, self.numbers = np.zeros(1, np.int64), np.zeros(len(gaps), np.int64)
        if len(gaps) > 1 and gaps.any():
            first, self.numbers = distinct_rows(np.packbits(gaps, axis=1))
        self.counts: Ints = np.bincount(self.numbers, minlength=1)
        """The rows of each pattern. `numbers` has the pattern of each row."""
        self.observed: Mask = np.zeros((len(dependencies.sizes), len(first)), dtype=bool)
        self.observed[findings.nodes] = ~gaps[first].T if len(gaps) else True
        self.needed: Mask = self.observed.copy()
        self.needed[[*asked, *findings.likelihoods]] = True
        for node in reversed(dependencies.order):
            if (parents := dependencies.parents[node]) and self.needed[node].any():
                self.needed[list(parents)] |= self.needed[node]
        self.open: Mask = self.needed & ~self.observed & (dependencies.bits > 0)[:, None]
        """The nodes that must be summed out."""

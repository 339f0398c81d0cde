"""What some rows observe, and which nodes of the graph that leaves to be summed out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.exact.planning import state_count
from sbn_pgm.model import Graph
from sbn_pgm.model.arrays import Floats, Ints, as_run, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.prior import ConditionalTable

__all__ = ["Findings", "Mask", "Patterns"]

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Findings:
    """The evidence of some rows. A node without a column is observed in none of them."""

    nodes: Ints
    """The node of each column. Every real input has one."""
    values: Floats
    """Rows × columns: the position of a state or the number of a real input; NaN for a gap."""
    likelihoods: Mapping[int, Any] = field(default_factory=dict)
    """Soft evidence: for a node, a weight of at most 1 for each state, which all rows share; or a
    function from the rows' real inputs to the logs of their own weights."""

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

    def take(self, rows: Ints) -> "Findings":
        """The findings of some of the rows."""
        return Findings(self.nodes, self.values[as_run(rows)], self.likelihoods)


class Patterns:
    """The distinct patterns of gaps among some rows, and the nodes that matter to each.

    A node matters if it is `asked` for, has evidence, or is an ancestor of such a node. Any other
    sums out to 1, whatever its parents are. The masks are `places` × patterns.

    `tables` take the place of some nodes' logistic units. Those of a prior make the inputs depend
    on each other, and may bring more nodes, which are numbered after the graph's. Without a table
    an input is only ever conditioned on.
    """

    def __init__(
        self,
        graph: Graph,
        tables: Mapping[int, ConditionalTable],
        findings: Findings,
        asked: Sequence[int],
    ) -> None:
        self.graph, self.tables, self.findings = graph, tables, findings
        self.columns = {node: column for column, node in enumerate(findings.nodes.tolist())}
        extra = [tables[n].log_probs.shape[-1] for n in sorted(tables) if n >= graph.node_count]
        self.sizes: list[int] = graph.sizes.tolist() + extra
        """The number of states of each node; 0 for a real input."""
        self.parents: dict[int, Sequence[int]] = {}
        self.places: dict[int, int] = {}
        """The nodes that matter to any row, each after its parents, and the place of each."""
        always = [*asked, *findings.likelihoods]
        waiting = [*self.columns, *always]
        while waiting:
            if (node := waiting[-1]) in self.parents:
                self.places.setdefault(waiting.pop(), len(self.places))
            else:
                parents = tables[node].parents if node in tables else graph.parents(node).tolist()
                self.parents[node] = parents
                waiting += [parent for parent in parents if parent not in self.parents]
        self.bits: Floats = np.log2([self.sizes[node] or 1 for node in self.places])
        """For each place, the bits that its node's states take."""

        gaps = np.isnan(findings.values)
        first, self.numbers = np.zeros(1, np.int64), np.zeros(len(gaps), np.int64)
        if (has_gaps := gaps.any()) and len(gaps) > 1:
            first, self.numbers = distinct_rows(np.packbits(gaps, axis=1))
        self.counts: Ints = np.bincount(self.numbers, minlength=1)
        """The rows of each pattern. `numbers` has the pattern of each row."""
        self.observed: Mask = np.zeros((len(self.places), len(first)), dtype=bool)
        self.observed[self._places_of(self.columns)] = ~gaps[first].T if has_gaps else True
        self.needed: Mask = self.observed | (not has_gaps)
        self.needed[self._places_of(always)] = True
        for node, place in reversed(self.places.items()) if has_gaps else ():
            self.needed[self._places_of(self.parents[node])] |= self.needed[place]
        self.open: Mask = self.needed & ~self.observed & (self.bits > 0)[:, None]
        """The nodes that must be summed out."""

    def nodes(self, mask: Mask, rows: Ints) -> list[int]:
        """The nodes that one of the masks marks in any of these rows."""
        is_present = np.bincount(self.numbers[rows], minlength=len(self.counts)) > 0
        return list(compress(self.places, (mask @ is_present).tolist()))

    def gaps(self, nodes: Iterable[int], rows: Ints) -> Mask:
        """Nodes × rows: where a node is open."""
        return self.open[self._places_of(nodes)][:, self.numbers[rows]]

    def ways(self, nodes: Sequence[int], rows: Ints) -> Floats:
        """For each row, the number of ways to fill its gaps in some nodes."""
        places = self._places_of(nodes)
        return np.rint(state_count(self.bits[places] @ self.open[places]))[self.numbers[rows]]

    def largest_factors(self) -> Floats:
        """For each pattern, the most combinations that the open parents of one node have."""
        most = np.zeros(len(self.counts))
        for node, place in self.places.items():
            parents = self._places_of(self.parents[node])
            bits = self.bits[parents] @ self.open[parents]
            np.maximum(most, bits, out=most, where=self.needed[place])
        return state_count(most)

    def _places_of(self, nodes: Iterable[int]) -> list[int]:
        return [self.places[node] for node in nodes]

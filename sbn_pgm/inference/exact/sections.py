"""The structure that the engine reads from a wiring.

Given x, the hidden units that matter to a question fall into connected *sections*. The units of
one section in one layer form a *slot*, so a section is a chain of slots. A unit with a single
parent can be a *copy* (at most one per parent), whatever its weights: it acts on one axis alone.

A slot's states are numbered in two orders of its units. In *child order* its copies come first. In
*parent order* the units that the next slot copies come first, in the order of their copies;
without such copies the two orders are the same.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from sbn_pgm.model import Wiring
from sbn_pgm.model.arrays import Ints

__all__ = ["Sections"]

_SMALL_STEP = 12
"""A table of 2^12 entries is quicker than more calls, so copies are used only to get there."""


def _ancestors(wiring: Wiring, units: Ints) -> NDArray[np.bool_]:
    """A mask of `units` and all their ancestors. The other units sum out to 1."""
    root = wiring.units
    graph = _graph(
        np.concatenate([wiring.children, np.full(len(units), root)]),
        np.concatenate([wiring.parents, units]),
        root + 1,
    )
    mask = np.zeros(root + 1, dtype=bool)
    mask[csgraph.breadth_first_order(graph, root, return_predecessors=False)] = True
    return mask[:root]


class Sections:
    """The sections of the ancestors of some output units and some hidden units.

    The matrices `entry`, `blocks` and `readout` hold places in a vector of parameters that has a 0
    appended. Their rows are units, their columns parents and, last, the bias.
    """

    def __init__(self, wiring: Wiring, outputs: Ints, hidden: Sequence[int] = ()) -> None:
        self.wiring, self.outputs = wiring, outputs
        self.needed = _ancestors(wiring, np.array([*outputs, *hidden], dtype=np.int64))
        inputs, stop = wiring.widths[0], wiring.starts[-2]
        self._edges = edges = np.flatnonzero(self.needed[wiring.children])
        children, parents = wiring.children[edges], wiring.parents[edges]
        self._inner = inner = (parents >= inputs) & (children < stop)
        children, parents = children[inner], parents[inner]
        graph = _graph(children, parents, wiring.units)
        labels = csgraph.connected_components(graph, directed=False)[1].astype(np.int64)

        units = inputs + np.flatnonzero(self.needed[inputs:stop])
        keys = labels[units] * len(wiring.widths) + wiring.layer_of(units)
        _, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
        self.slot_of, self.child_place, self.parent_place = np.zeros((3, wiring.units), np.int64)
        self.slot_of[units] = numbers

        alone = np.diff(graph.indptr)[children] == 1
        copy_of = np.full(wiring.units, wiring.units)
        np.minimum.at(copy_of, parents[alone], children[alone])
        copied = np.flatnonzero(copy_of < wiring.units)
        copied = copied[np.argsort(self.slot_of[copied], kind="stable")]
        before = self.slot_of[copied]
        later = np.searchsorted(before, before, side="right") - np.arange(len(copied))
        copy_of[copied[later > counts[before] + counts[before + 1] - _SMALL_STEP]] = wiring.units
        is_copy = np.zeros(wiring.units + 1, dtype=bool)
        is_copy[copy_of] = True
        by_child = np.lexsort((~is_copy[units], numbers))
        by_parent = np.lexsort((~is_copy[units], copy_of[units], numbers))
        self.units: Ints = units[by_child]
        """The needed hidden units, slot by slot, in child order."""
        self.slot_starts: Ints = _offsets(counts)
        self.widths: Ints = counts
        slots = numbers[by_child]
        self.copies: Ints = np.bincount(slots[is_copy[self.units]], minlength=len(self.widths))
        self.starts: Ints = _run_starts(labels[self.units[self.slot_starts[:-1]]])
        """Section i has the slots from `starts[i]` up to `starts[i + 1]`."""
        self.firsts, self.lasts = self.starts[:-1], self.starts[1:] - 1
        self.parent_widths: Ints = np.roll(self.widths, 1)
        self.parent_widths[self.firsts] = 0

        places = np.arange(len(units)) - self.slot_starts[slots]
        self.child_place[self.units] = places
        self.parent_place[units[by_parent]] = places
        self.units_by_parent: Ints = units[by_parent]

        self._outer = wiring.children[edges] >= stop
        feeding = np.zeros(len(self.widths), dtype=bool)
        if len(wiring.widths) > 2:
            feeding[self.slot_of[wiring.parents[edges[self._outer]]]] = True
        self.feeding: Ints = np.flatnonzero(feeding[self.lasts])
        """The sections that feed an output."""
        self.entry_starts: Ints = _offsets(self.widths[self.firsts])
        self.exit_starts: Ints = _offsets(self.widths[self.lasts[self.feeding]])
        self.block_starts: Ints = _offsets(self.widths * (self.parent_widths + 1))

    def __len__(self) -> int:
        return len(self.firsts)

    @cached_property
    def entry(self) -> Ints:
        """From the inputs to each section's first slot; section i starts at `entry_starts[i]`."""
        wiring = self.wiring
        units = self.units[self.parent_widths[self.slot_of[self.units]] == 0]
        return self._matrix(units, np.arange(wiring.widths[0]), ~self._inner & ~self._outer)

    @cached_property
    def readout(self) -> Ints:
        """To the outputs, from the inputs if nothing is hidden, else from the feeding sections.

        Section `feeding[i]` has its last slot in the columns from `exit_starts[i]`.
        """
        if len(self.wiring.widths) == 2:
            exits = np.arange(self.wiring.widths[0])
        else:
            exits = self.units[np.isin(self.slot_of[self.units], self.lasts[self.feeding])]
        return self._matrix(self.outputs, exits, self._outer)

    @cached_property
    def blocks(self) -> Ints:
        """A matrix per slot, flattened from `block_starts[slot]`, from the slot before it."""
        wiring, edges = self.wiring, self._edges[self._inner]
        places = np.full(self.block_starts[-1], wiring.size)
        rows = np.zeros(wiring.units, dtype=np.int64)
        slots = self.slot_of[self.units]
        parents = self.parent_widths[slots]
        rows[self.units] = self.block_starts[slots] + self.child_place[self.units] * (parents + 1)
        places[rows[wiring.children[edges]] + self.parent_place[wiring.parents[edges]]] = edges
        places[rows[self.units] + parents] = wiring.bias_index(self.units)
        return places

    def _matrix(self, units: Ints, parents: Ints, chosen: NDArray[np.bool_]) -> Ints:
        wiring, edges = self.wiring, self._edges[chosen]
        number = np.zeros(wiring.units, dtype=np.int64)
        number[units], number[parents] = np.arange(len(units)), np.arange(len(parents))
        places = np.full((len(units), len(parents) + 1), wiring.size)
        places[number[wiring.children[edges]], number[wiring.parents[edges]]] = edges
        places[:, -1] = wiring.bias_index(units)
        return places


def _graph(children: Ints, parents: Ints, size: int) -> sparse.csr_array:
    rows = _offsets(np.bincount(children, minlength=size)).astype(np.int32)
    return sparse.csr_array((np.ones(len(parents)), parents.astype(np.int32), rows), (size, size))


def _offsets(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)])


def _run_starts(values: Ints) -> Ints:
    """Where each run of equal values starts, and last the length."""
    edges = np.ones(len(values) + 1, dtype=bool)
    edges[1:-1] = values[1:] != values[:-1]
    return np.flatnonzero(edges)

"""The structure that the engine reads from a wiring.

Given x, the hidden units that matter to a question fall into connected *sections*, which are
independent of one another. The units of one section in one layer form a *slot*, so a section is a
sequence of slots. A unit with a single parent can be treated as a *copy* (at most one per parent),
whatever its weights, because it acts on one axis of a table alone.

A slot's states are numbered in two orders of its units. In *child order* its copies come first. In
*parent order* the units that the next slot copies come first, in the order of their copies.
Without such copies the two orders are the same.

Example:
    Hidden units 1, 2 and 4 form one section with two slots, and units 3 and 5 form another.

        0 ─┬─ 1 ─┬─ 4 ─┬─ 6
           ├─ 2 ─┘     │
           └─ 3 ─── 5 ─┘

    >>> wiring = Wiring([1, 3, 2, 1], [1, 2, 3, 4, 4, 5, 6, 6], [0, 0, 0, 1, 2, 3, 4, 5])
    >>> sections = Sections(wiring, outputs=np.array([6]))
    >>> sections.units, sections.widths, sections.starts
    (array([1, 2, 4, 3, 5]), array([2, 1, 1, 1]), array([0, 2, 4]))

    The output reads unit 4 through parameter 6 and unit 5 through parameter 7, and its bias is 13.

    >>> sections.readout
    array([[ 6,  7, 13]])

    A question about unit 5 alone needs only the second section.

    >>> Sections(wiring, outputs=np.array([], dtype=int), hidden=[5]).units
    array([3, 5])
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from sbn_pgm.model import Wiring
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["MAX_TABLE_BITS", "Sections", "state_count"]

MAX_TABLE_BITS = 10
"""A table of 2^10 entries is quicker than the further calls that copies take."""

_WIDEST = 200
_MAX_REMEMBERED = 2**14
"""A wiring of more parameters takes far longer to compute than to read, and much memory to keep."""


def state_count(widths: Ints | Floats) -> Floats:
    """2^widths as floats, capped so that every estimate stays finite."""
    return np.exp2(np.minimum(widths, _WIDEST))


class Sections:
    """The sections of the ancestors of some output units and some hidden units.

    The matrices `entry`, `steps` and `readout` hold places in a vector of parameters that has a 0
    appended. Their rows are units, and their columns are parents and, last, the bias.

    Args:
        wiring: The network's connections.
        outputs: The numbers of the output units that matter.
        hidden: The numbers of the hidden units that are asked for or given.
        max_table_bits: Copies are used only to bring a slot's table down to 2^this entries.
    """

    def __init__(
        self,
        wiring: Wiring,
        outputs: Ints,
        hidden: Sequence[int] = (),
        max_table_bits: int = MAX_TABLE_BITS,
    ) -> None:
        self.wiring, self.outputs = wiring, outputs
        self.layouts: dict[object, Any] | None = {} if wiring.size <= _MAX_REMEMBERED else None
        """Where `Propagation` keeps the index arrays that it derives, if the wiring is small."""
        self.needed = _ancestors(wiring, np.array([*outputs, *hidden], dtype=np.int64))
        """A mask of the units that matter. The others sum out to 1."""
        first_hidden, first_output = wiring.widths[0], wiring.starts[-2]
        edges = np.flatnonzero(self.needed[wiring.children])
        from_input = wiring.parents[edges] < first_hidden
        to_output = wiring.children[edges] >= first_output
        self._entry_edges, self._output_edges = edges[from_input & ~to_output], edges[to_output]
        self._inner_edges = edges[~from_input & ~to_output]
        children, parents = wiring.children[self._inner_edges], wiring.parents[self._inner_edges]
        graph = _graph(children, parents, wiring.units)
        section_of = csgraph.connected_components(graph, directed=False)[1].astype(np.int64)

        units = first_hidden + np.flatnonzero(self.needed[first_hidden:first_output])
        keys = section_of[units] * len(wiring.widths) + wiring.layer_of(units)
        _, slots, widths = np.unique(keys, return_inverse=True, return_counts=True)
        self.widths: Ints = widths
        """The number of units in each slot. Slots are numbered section by section."""
        self.slot_starts: Ints = _offsets(widths)
        """Slot i has the entries of `units` from `slot_starts[i]` up to `slot_starts[i + 1]`."""
        self.slot_of: Ints = np.zeros(wiring.units, dtype=np.int64)
        """The slot of each needed hidden unit, by the unit's number."""
        self.slot_of[units] = slots

        has_one_parent = np.diff(graph.indptr)[children] == 1
        copy_of = self._copies(children[has_one_parent], parents[has_one_parent], max_table_bits)
        is_copy = np.zeros(wiring.units + 1, dtype=bool)
        is_copy[copy_of] = True
        self.units: Ints = units[np.lexsort((~is_copy[units], slots))]
        """The needed hidden units, slot by slot, in child order."""
        self.units_by_parent: Ints = units[np.lexsort((~is_copy[units], copy_of[units], slots))]
        """The same in parent order."""
        self.copies: Ints = np.bincount(slots[is_copy[units]], minlength=len(widths))
        """The number of copies in each slot."""
        self.child_place, self.parent_place = np.zeros((2, wiring.units), dtype=np.int64)
        places = np.arange(len(units)) - self.slot_starts[self.slot_of[self.units]]
        self.child_place[self.units] = self.parent_place[self.units_by_parent] = places

        self.starts: Ints = _run_starts(section_of[self.units[self.slot_starts[:-1]]])
        """Section i has the slots from `starts[i]` up to `starts[i + 1]`."""
        self.firsts, self.lasts = self.starts[:-1], self.starts[1:] - 1
        self.parent_widths: Ints = widths[np.arange(-1, len(widths) - 1)]
        """The width of the slot before each, or 0 for a first slot, which reads the inputs."""
        self.parent_widths[self.firsts] = 0
        self._feeds_output = feeds_output = np.zeros(len(widths), dtype=bool)
        if len(wiring.widths) > 2:
            feeds_output[self.slot_of[wiring.parents[self._output_edges]]] = True
        self.feeding: Ints = np.flatnonzero(feeds_output[self.lasts])
        """The sections that feed an output. The others matter only through hidden evidence."""
        self.entry_starts: Ints = _offsets(widths[self.firsts])
        self.exit_starts: Ints = _offsets(widths[self.lasts[self.feeding]])
        self.step_starts: Ints = _offsets(widths * (self.parent_widths + 1))

    @staticmethod
    def of(
        wiring: Wiring,
        outputs: Ints,
        hidden: Sequence[int] = (),
        max_table_bits: int = MAX_TABLE_BITS,
    ) -> "Sections":
        """As the constructor, but those of small wirings are remembered. Reading one takes as long
        as answering a question on it, and its weights play no part."""
        make = _remembered if wiring.size <= _MAX_REMEMBERED else _remembered.__wrapped__
        return make(wiring, tuple(outputs.tolist()), tuple(hidden), max_table_bits)

    def __len__(self) -> int:
        return len(self.firsts)

    def totals(self, per_slot: Floats) -> Floats:
        """For each section, the sum of a quantity over its slots."""
        return np.add.reduceat(per_slot, self.firsts)

    @cached_property
    def entry(self) -> Ints:
        """From the inputs to the first slots. Section i has the rows from `entry_starts[i]`."""
        units = self.units[self.parent_widths[self.slot_of[self.units]] == 0]
        return self._matrix(units, np.arange(self.wiring.widths[0]), self._entry_edges)

    @cached_property
    def readout(self) -> Ints:
        """To the outputs, from the inputs if nothing is hidden, else from the feeding sections.

        Section `feeding[i]` has its last slot in the columns from `exit_starts[i]`.
        """
        if len(self.wiring.widths) == 2:
            exits = np.arange(self.wiring.widths[0])
        else:
            exits = self.units[self._feeds_output[self.slot_of[self.units]]]
        return self._matrix(self.outputs, exits, self._output_edges)

    @cached_property
    def steps(self) -> Ints:
        """Into each slot from the one before it: a matrix, flattened, from `step_starts[slot]`.

        The rows are in child order and the columns in parent order.
        """
        return self._steps(self.parent_place)

    @cached_property
    def child_order_steps(self) -> Ints:
        """As `steps`, with the columns in child order too, for a route that ignores copies."""
        return self._steps(self.child_place)

    def _steps(self, column_of: Ints) -> Ints:
        wiring, edges = self.wiring, self._inner_edges
        slots = self.slot_of[self.units]
        parents = self.parent_widths[slots]
        rows = np.zeros(wiring.units, dtype=np.int64)
        rows[self.units] = self.step_starts[slots] + self.child_place[self.units] * (parents + 1)
        places = np.full(self.step_starts[-1], wiring.size)
        places[rows[wiring.children[edges]] + column_of[wiring.parents[edges]]] = edges
        places[rows[self.units] + parents] = wiring.bias_index(self.units)
        return places

    def _copies(self, children: Ints, parents: Ints, max_table_bits: int) -> Ints:
        """For each unit, the child that is treated as its copy, or else the number of units.

        The candidates are the `children`, each of which has only its entry of `parents`.
        """
        none = self.wiring.units
        copy_of = np.full(none, none)
        np.minimum.at(copy_of, parents, children)
        copied = np.flatnonzero(copy_of < none)
        copied = copied[np.argsort(self.slot_of[copied], kind="stable")]
        slots = self.slot_of[copied]
        # Each copy halves the next slot's table, so a slot keeps as many as it has bits to lose.
        rank_from_last = np.searchsorted(slots, slots, side="right") - np.arange(len(copied))
        excess_bits = self.widths[slots] + self.widths[slots + 1] - max_table_bits
        copy_of[copied[rank_from_last > excess_bits]] = none
        return copy_of

    def _matrix(self, units: Ints, parents: Ints, edges: Ints) -> Ints:
        wiring = self.wiring
        place = np.zeros(wiring.units, dtype=np.int64)
        place[units], place[parents] = np.arange(len(units)), np.arange(len(parents))
        places = np.full((len(units), len(parents) + 1), wiring.size)
        places[place[wiring.children[edges]], place[wiring.parents[edges]]] = edges
        places[:, -1] = wiring.bias_index(units)
        return places


@lru_cache(maxsize=16)
def _remembered(
    wiring: Wiring, outputs: tuple[int, ...], hidden: tuple[int, ...], max_table_bits: int
) -> Sections:
    return Sections(wiring, np.array(outputs, dtype=np.int64), hidden, max_table_bits)


def _ancestors(wiring: Wiring, units: Ints) -> NDArray[np.bool_]:
    """A mask of `units` and all their ancestors."""
    mask = np.zeros(wiring.units + 1, dtype=bool)
    mask[wiring.parents] = mask[units] = True
    if mask[wiring.widths[0] : -1].all():
        # Every unit is wanted or has a child, so every path ends in a wanted unit.
        return mask[:-1]
    # One search finds them all, from an extra unit that has `units` as its parents.
    root = wiring.units
    graph = _graph(
        np.concatenate([wiring.children, np.full(len(units), root)]),
        np.concatenate([wiring.parents, units]),
        root + 1,
    )
    mask[:] = False
    mask[csgraph.breadth_first_order(graph, root, return_predecessors=False)] = True
    return mask[:root]


def _graph(children: Ints, parents: Ints, size: int) -> sparse.csr_array:
    """The graph with an arc from each of the ascending `children` to its entry of `parents`."""
    rows = _offsets(np.bincount(children, minlength=size)).astype(np.int32)
    return sparse.csr_array((np.ones(len(parents)), parents.astype(np.int32), rows), (size, size))


def _offsets(lengths: Ints) -> Ints:
    """Where each of some consecutive runs starts, and last where they end."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def _run_starts(values: Ints) -> Ints:
    """Where each run of equal values starts, and last the length."""
    is_start = np.ones(len(values) + 1, dtype=bool)
    is_start[1:-1] = values[1:] != values[:-1]
    return np.flatnonzero(is_start)

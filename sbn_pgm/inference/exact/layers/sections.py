"""The structure that the engine reads from a wiring.

Given x, the hidden units that matter to a question fall into connected *sections*, which are
independent of one another. The units of one section in one layer form a *slot*, so a section is a
sequence of slots. A unit with a single parent can be treated as a *copy* (at most one per parent),
whatever its weights, because it acts on one axis of a table alone. A slot's copies come first among
its units, whose order numbers its states.

Example:
    Hidden units 1, 2 and 4 form one section with two slots, and units 3 and 5 form another.

        0 ─┬─ 1 ─┬─ 4 ─┬─ 6
           ├─ 2 ─┘     │
           └─ 3 ─── 5 ─┘

    >>> wiring = Wiring([1, 3, 2, 1], [1, 2, 3, 4, 4, 5, 6, 6], [0, 0, 0, 1, 2, 3, 4, 5])
    >>> sections = Sections(wiring, outputs=[6])
    >>> sections.units, sections.widths, sections.starts
    (array([1, 2, 4, 3, 5]), array([2, 1, 1, 1]), array([0, 2, 4]))

    The output reads unit 4 through parameter 6 and unit 5 through parameter 7, and its bias is 13.

    >>> sections.readout
    array([[ 6,  7, 13]])

    A question about unit 5 alone needs only the second section.

    >>> Sections(wiring, outputs=[], hidden=[5]).units
    array([3, 5])
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from sbn_pgm.model import Graph, Wiring
from sbn_pgm.model.arrays import Ints

__all__ = ["Sections"]

_MAX_TABLE_BITS = 10
"""Copies are used only to bring a slot's table down to 2^this entries. Such a table is quicker than
the further calls that more copies take."""
_MAX_REMEMBERED = 2**14
"""A wiring of more parameters takes far longer to compute than to read, and much memory to keep."""


class Sections:
    """The sections of the ancestors of some output units and some hidden units.

    The matrices `entry`, `steps` and `readout` hold places in a vector of parameters that has a 0
    appended. Their rows are units, and their columns are parents and, last, the bias.

    Args:
        wiring: The network's connections.
        outputs: The numbers of the output units that matter.
        hidden: The numbers of the hidden units that are asked for or given.
    """

    def __init__(self, wiring: Wiring, outputs: Sequence[int], hidden: Sequence[int] = ()) -> None:
        self.wiring, self.outputs = wiring, np.array(outputs, dtype=np.int64)
        self.needed = needed = _ancestors(wiring, [*outputs, *hidden])
        """A mask of the units that matter. The others sum out to 1."""
        first_hidden, first_output = wiring.widths[0], wiring.starts[-2]
        edges = np.flatnonzero(needed[wiring.children] & (wiring.parents >= first_hidden))
        self._edges, to_outputs = np.split(edges, [(wiring.children[edges] < first_output).sum()])
        children, parents = wiring.children[self._edges], wiring.parents[self._edges]
        parent_counts = np.bincount(children, minlength=wiring.units)
        arcs = np.ones(len(parents)), parents.astype(np.int32), _offsets(parent_counts, np.int32)
        graph = sparse.csr_array(arcs, (wiring.units, wiring.units))
        section_of = csgraph.connected_components(graph, directed=False)[1].astype(np.int64)

        units = first_hidden + np.flatnonzero(needed[first_hidden:first_output])
        keys = section_of[units] * len(wiring.widths) + wiring.layer_of(units)
        keys, slots, widths = np.unique(keys, return_inverse=True, return_counts=True)
        self.widths: Ints = widths
        """The number of units in each slot. Slots are numbered section by section."""
        self.slot_starts = _offsets(widths)
        """Slot i has the entries of `units` from `slot_starts[i]` up to `slot_starts[i + 1]`."""
        self.slot_of, self.place_of = np.zeros((2, wiring.units), dtype=np.int64)
        """The slot of each needed hidden unit, by the unit's number, and its place in that."""
        self.slot_of[units] = slots

        has_one_parent = parent_counts[children] == 1
        copy_of = self._copies(children[has_one_parent], parents[has_one_parent])
        is_copy = np.zeros(wiring.units + 1, dtype=bool)
        is_copy[copy_of] = True
        self.units: Ints = units[np.lexsort((~is_copy[units], slots))]
        """The needed hidden units, slot by slot."""
        self.copies: Ints = np.bincount(slots[is_copy[units]], minlength=len(widths))
        """The number of copies in each slot."""
        slots = self.slot_of[self.units]
        self.place_of[self.units] = places = np.arange(len(units)) - self.slot_starts[slots]
        self.copied_first: Ints = places[np.lexsort((copy_of[self.units], slots))]
        """Slot by slot, the places of the units that are copied, in their copies' order, and then
        those of the others."""

        self.firsts = np.unique(keys // len(wiring.widths), return_index=True)[1]
        self.starts: Ints = np.append(self.firsts, len(widths))
        """Section i has the slots from `starts[i]` up to `starts[i + 1]`."""
        self.parent_widths: Ints = widths[np.arange(-1, len(widths) - 1)]
        """The width of the slot before each, or 0 for a first slot, which reads the inputs."""
        self.parent_widths[self.firsts] = 0
        self._is_exit = np.bincount(self.slot_of[wiring.parents[to_outputs]], None, len(widths)) > 0
        self.exit_widths: Ints = (widths * self._is_exit)[self.starts[1:] - 1]
        """The width of each section's last slot, or 0 if that feeds no output. Such a section
        matters only through its hidden evidence."""
        self.entry_starts = _offsets(widths[self.firsts])
        self.exit_starts = _offsets(self.exit_widths)
        self.step_starts = _offsets(widths * (self.parent_widths + 1))

    @staticmethod
    def of(graph: Graph, outputs: Ints | None = None, hidden: Iterable[int] = ()) -> "Sections":
        """The sections for the outputs at some places, by default all, and some hidden units.

        Those of small wirings are remembered. Reading one takes as long as answering a question on
        it, and its weights play no part.
        """
        wiring = graph.wiring
        units = np.arange(wiring.widths[-1]) if outputs is None else graph.heads.units(outputs)
        make = _remembered if wiring.size <= _MAX_REMEMBERED else Sections
        return make(wiring, tuple((wiring.starts[-2] + units).tolist()), tuple(hidden))

    def __len__(self) -> int:
        return len(self.firsts)

    @cached_property
    def entry(self) -> Ints:
        """From the inputs to the first slots. Section i has the rows from `entry_starts[i]`."""
        units = self.units[self.parent_widths[self.slot_of[self.units]] == 0]
        return self._matrix(units, np.arange(self.wiring.widths[0]))

    @cached_property
    def readout(self) -> Ints:
        """To the outputs: from the last slots or, if there are no sections, from the inputs.

        Section i has the columns from `exit_starts[i]`.
        """
        exits = self.units[self._is_exit[self.slot_of[self.units]]]
        return self._matrix(self.outputs, exits if len(self) else np.arange(self.wiring.widths[0]))

    @cached_property
    def steps(self) -> Ints:
        """Into each slot from the one before it: a matrix, flattened, from `step_starts[slot]`."""
        wiring, edges, slots = self.wiring, self._edges, self.slot_of[self.units]
        parents = self.parent_widths[slots]
        rows = np.zeros(wiring.units, dtype=np.int64)
        rows[self.units] = self.step_starts[slots] + self.place_of[self.units] * (parents + 1)
        places = np.full(self.step_starts[-1], wiring.size)
        places[rows[wiring.children[edges]] + self.place_of[wiring.parents[edges]]] = edges
        places[rows[self.units] + parents] = wiring.bias_index(self.units)
        return places

    def _copies(self, children: Ints, parents: Ints) -> Ints:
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
        excess_bits = self.widths[slots] + self.widths[slots + 1] - _MAX_TABLE_BITS
        copy_of[copied[rank_from_last > excess_bits]] = none
        return copy_of

    def _matrix(self, units: Ints, parents: Ints) -> Ints:
        """`parents` must have all those of the `units`. `Wiring.places` would search for each
        entry, with several arrays of the matrix's size that the plan does not allow for."""
        wiring, place = self.wiring, np.zeros(self.wiring.units, dtype=np.int64)
        place[units], place[parents] = np.arange(len(units)), np.arange(len(parents))
        edges = np.flatnonzero(np.isin(wiring.children, units, kind="table"))
        places = np.full((len(units), len(parents) + 1), wiring.size)
        places[place[wiring.children[edges]], place[wiring.parents[edges]]] = edges
        places[:, -1] = wiring.bias_index(units)
        return places


_remembered = lru_cache(maxsize=16)(Sections)


def _ancestors(wiring: Wiring, units: list[int]) -> NDArray[np.bool_]:
    """A mask of `units` and all their ancestors."""
    mask = np.zeros(wiring.units, dtype=bool)
    mask[wiring.parents] = mask[units] = True
    if mask[wiring.widths[0] :].all():
        # Every unit is wanted or has a child, so every path ends in a wanted unit.
        return mask
    mask = np.isin(np.arange(wiring.units), units)
    for stop, start in pairwise(np.searchsorted(wiring.children, wiring.starts[::-1]).tolist()):
        mask[wiring.parents[start:stop][mask[wiring.children[start:stop]]]] = True
    return mask


def _offsets(lengths: Ints, dtype: type = np.int64) -> Ints:
    """Where each of some consecutive runs starts, and last where they end."""
    offsets: Ints = np.zeros(len(lengths) + 1, dtype=dtype)
    lengths.cumsum(out=offsets[1:])
    return offsets

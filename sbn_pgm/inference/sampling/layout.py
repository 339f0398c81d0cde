"""Where the units of a chain stand in the arrays of the kernels, sixteen to a SIMD vector."""

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.exact.layers.particles import ranges
from sbn_pgm.inference.sampling.kernels.lanes import LANES
from sbn_pgm.inference.sampling.kernels.sparse import FREE, SPARE
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING

__all__ = ["Layout", "aligned_zeros", "padded"]


def padded(count: int) -> int:
    """`count` rounded up to the two vectors that the kernels take at a time."""
    return count + -count % (2 * LANES)


def aligned_zeros(rows: int, columns: int, dtype: type = np.float32) -> np.ndarray:
    """Zeros that start at a cache line, since a vector that straddles two takes twice as long."""
    size = rows * columns * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return np.ndarray((rows, columns), dtype, buffer, -buffer.ctypes.data % 64)


class Layout:
    """A *column* for each unit. Sigmoid units come first, in their order. Then come *blocks* of
    sixteen softmax nodes, a lane for each node and a vector for each state.

    An *absent* node has the logit −∞ and the value 0, so it is never on and never matters. Each
    softmax has an extra first state without weights, which takes all the probability when its node
    is absent.

    Args:
        sizes: The states of each node.
        widths: Its units: one for each state of a softmax, and else the bits of its code.
        tiers: Its tier, ascending. Annealing gives each tier a power of its own.
    """

    def __init__(self, sizes: Ints, widths: Ints, tiers: Ints) -> None:
        self.sizes, self.widths, self.tiers = sizes, widths, tiers
        self.is_softmax = (widths == sizes) & (sizes > 2)
        self.options: Ints = np.where(self.is_softmax, sizes, 1 << widths * ~self.is_softmax)
        """The values that a node's units can take. A code may have more than its node has states,
        and the *spare* ones count as the last state."""
        self.starts: Ints = np.append(0, widths.cumsum())
        """Node i has the units from `starts[i]` up to `starts[i + 1]`."""
        self.owners: Ints = np.arange(len(sizes)).repeat(widths)
        self._ranks = np.arange(len(self.owners)) - self.starts[self.owners]
        self._one_hot = self.is_softmax[self.owners]
        self._shifts = np.where(self._one_hot, 0, widths[self.owners] - 1 - self._ranks)
        softmaxes = np.flatnonzero(self.is_softmax)
        self._softmaxes = softmaxes = softmaxes[np.argsort(-sizes[softmaxes], kind="stable")]
        self.columns: Ints = np.cumsum(~self._one_hot) - 1
        """The column of each unit."""
        lengths = LANES * (sizes[softmaxes[::LANES]] + 1)
        self.blocks: Ints = np.cumsum([padded(int((~self._one_hot).sum())), *lengths])
        """The columns at which the blocks start, and at which the last one ends."""
        self.width = padded(int(self.blocks[-1]))
        self.spans: Ints = np.zeros((self.width, 2), np.int64)
        """For each column of a softmax, its node's first column and the one after its last."""
        self._extras = (self.blocks[:-1, None] + np.arange(LANES)).ravel()
        for node, first in zip(softmaxes, self._extras, strict=False):
            columns = first + LANES * np.arange(1, sizes[node] + 1)
            self.columns[self.starts[node] : self.starts[node + 1]] = columns
            self.spans[columns] = first, columns[-1] + 1
        self.index: Ints | slice = self.columns if len(softmaxes) else slice(len(self.owners))
        """`columns` in the form that indexes fastest."""
        self._is_binary = bool((widths == 1).all())
        self.column_tiers = self.spread(tiers[None, self.owners], np.int64)[0]
        self.scored_units: Ints = np.flatnonzero(~self._one_hot | (self._ranks == 0))
        """A unit for each factor of the probability: every sigmoid, and one of each softmax."""

    def spread(self, values: np.ndarray, dtype: type) -> np.ndarray:
        """Rows × columns with zeros for padding, from rows × units."""
        spread = aligned_zeros(len(values), self.width, dtype)
        spread[:, self.index] = values
        return spread

    def units_of(self, nodes: Ints) -> Ints:
        """The units of each of `nodes` in turn."""
        return ranges(self.starts[nodes], self.widths[nodes])[1]

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Rows × units, from a value for each node."""
        return values if self._is_binary else values[:, self.owners]

    def values(self, positions: np.ndarray) -> NDArray[np.bool_]:
        """Rows × units: which are on. A node whose position is `MISSING` has none."""
        spelt = self.by_unit(positions)
        if self._is_binary:
            return spelt == 1
        return np.where(self._one_hot, spelt == self._ranks, spelt.clip(0) >> self._shifts & 1 == 1)

    def encode(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns' values and which columns are absent, from the positions of the nodes,
        which are `MISSING` for absent ones."""
        values = self.spread(self.values(positions), np.uint8)
        present = self.spread(self.by_unit(positions != MISSING), np.bool_)
        missing = np.ones((len(positions), len(self._extras)), dtype=bool)
        missing[:, : len(self._softmaxes)] = positions[:, self._softmaxes] == MISSING
        values[:, self._extras] = present[:, self._extras] = missing
        return values, ~present

    def decode(self, values: np.ndarray) -> np.ndarray:
        """The positions of the nodes, each of which must have a unit. Absent ones get 0."""
        if self._is_binary:
            return values[:, self.index].view(np.int8)
        worth = np.where(self._one_hot, self._ranks, 1 << self._shifts)
        spelt = np.add.reduceat(values[:, self.index] * worth, self.starts[:-1], axis=1)
        return np.minimum(spelt, self.sizes - 1)

    def freedoms(self, free: NDArray[np.bool_], positions: np.ndarray) -> np.ndarray:
        """Rows × nodes: `FREE`, or `SPARE` for a held node whose state has several codes, or 0."""
        freedoms = (free * FREE).astype(np.uint8)
        if (has_spare := self.options > self.sizes).any():
            return np.where(has_spare & ~free & (positions == self.sizes - 1), SPARE, freedoms)
        return freedoms

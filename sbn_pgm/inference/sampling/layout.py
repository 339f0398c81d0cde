"""Where the children of a layer stand in the arrays of the kernels, sixteen to a SIMD vector."""

import numpy as np

from sbn_pgm.inference.sampling.kernels.lanes import LANES
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import OutputHeads

__all__ = ["ChildLayout", "aligned_zeros", "padded"]


def padded(count: int) -> int:
    """`count` rounded up to the two vectors that the kernels take at a time."""
    return count + -count % (2 * LANES)


def aligned_zeros(rows: int, columns: int, dtype: type = np.float32) -> np.ndarray:
    """Zeros that start at a cache line, since a vector that straddles two takes twice as long."""
    size = rows * columns * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return np.ndarray((rows, columns), dtype, buffer, -buffer.ctypes.data % 64)


class ChildLayout:
    """Sigmoid units come first. Then come *blocks* of sixteen softmax heads, a lane for each head
    and a vector for each state.

    A column that is padding or a missing output has the logit −∞ and the value 0, so it is never
    on and never matters. Each softmax has an extra first state without weights, which takes all
    the probability when its output is missing.

    Args:
        units: The number of children.
        heads: Their heads, if they are the output layer.
    """

    def __init__(self, units: int, heads: OutputHeads | None = None) -> None:
        self.heads = heads
        softmaxes = np.array(heads.joint_heads if heads and heads.softmax else [], dtype=np.int64)
        sizes = heads.widths[softmaxes] if heads else softmaxes
        by_size = np.argsort(-sizes, kind="stable")
        self._softmaxes, sizes = softmaxes[by_size], sizes[by_size]
        self.sigmoids = units - int(sizes.sum())
        """The number of sigmoid units."""
        self.blocks: Ints = np.cumsum([padded(self.sigmoids), *(LANES * (sizes[::LANES] + 1))])
        """The columns at which the blocks start, and at which the last one ends."""
        self.width = padded(int(self.blocks[-1]))
        self.columns: Ints = np.arange(units)
        """The column of each child."""
        self.spans: Ints = np.zeros((self.width, 2), np.int64)
        """For each column of a softmax, its head's first column and the one after its last."""
        self._extras = (self.blocks[:-1, None] + np.arange(LANES)).ravel()
        if heads and heads.softmax:
            self.columns[heads.sigmoid_units] = np.arange(self.sigmoids)
            for place, first, size in zip(self._softmaxes, self._extras, sizes, strict=False):
                own = self.columns[heads.slices[place]] = first + LANES * np.arange(1, size + 1)
                self.spans[own] = first, own[-1] + 1
        self.index: Ints | slice = self.columns if len(sizes) else slice(units)
        """`columns` in the form that indexes fastest."""

    def spread(self, values: np.ndarray, dtype: type) -> np.ndarray:
        """Rows × columns with zeros for padding, from rows × children."""
        spread = aligned_zeros(len(values), self.width, dtype)
        spread[:, self.index] = values
        return spread

    def observe(self, y: Ints) -> tuple[np.ndarray, np.ndarray]:
        """The values of the columns for the positions `y`, and which of them are absent."""
        assert self.heads is not None
        heads, seen = self.heads, y != MISSING
        if (heads.widths == 1).all():
            on, present = y == 1, seen
        else:
            positions, widths = y[:, heads.owners], heads.widths[heads.owners]
            present, bits = seen[:, heads.owners], positions >> (widths - 1 - heads.ranks) & 1
            one_hot = heads.softmax & (widths > 2)
            on = present & np.where(one_hot, positions == heads.ranks, bits == 1)
        values, present = self.spread(on, np.uint8), self.spread(present, np.bool_)
        missing = np.ones((len(y), len(self._extras)), dtype=bool)
        missing[:, : len(self._softmaxes)] = ~seen[:, self._softmaxes]
        values[:, self._extras] = present[:, self._extras] = missing
        return values, ~present

"""From the logits of the output layer to distributions over the outputs.

Logits are NumPy arrays or torch tensors whose last axis runs over units. An array `y` of positions
is rows × outputs, with `MISSING` for an output that is summed out.
"""

from collections.abc import Sequence

import numpy as np

from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.backend import (
    Array,
    concatenate,
    constant,
    log_sigmoid,
    logsumexp,
    sum_log_sigmoid,
)
from sbn_pgm.model.coding import MISSING, bit_table
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.variable import Variable

__all__ = ["OutputHeads", "log_probs"]


def log_probs(logits: Array, size: int) -> Array:
    """log p(each of one variable's `size` states), from the logits of its units, [..., units].

    With a unit for each state it is a softmax. Otherwise independent sigmoid units spell the
    position in a binary code, and unused codes count as the last state.
    """
    if logits.shape[-1] == size:
        return logits - logsumexp(logits)
    if size == 2:
        return log_sigmoid(concatenate([-logits, logits]))
    bits = constant(bit_table(logits.shape[-1]).T, logits)
    codes = log_sigmoid(logits) @ bits + log_sigmoid(-logits) @ (1 - bits)
    return concatenate([codes[..., : size - 1], logsumexp(codes[..., size - 1 :])])


class OutputHeads(Encoding):
    """The heads of all outputs, which are independent given the logits.

    log p(y | logits) is the dot product of `indicators(y)` and `terms(logits)`. One matrix product
    therefore scores every row of `y` under every vector of logits.

    Example:
        >>> heads = OutputHeads([Variable("size", ["S", "M", "L"]), Variable("sold")], softmax=True)
        >>> np.exp(heads.log_prob(np.zeros((2, 4)), np.array([[2, 1], [2, MISSING]]))).round(3)
        array([0.167, 0.333])
    """

    variables: tuple[Variable, ...]

    def __init__(self, variables: Sequence[Variable], softmax: bool = True) -> None:
        super().__init__(variables, softmax)
        self.softmax = self.one_hot
        """Whether any head is a softmax."""
        # Where every pattern of a head's units is one state, the units can be scored apart.
        factorises = self.widths == np.log2(self.sizes)
        self.sigmoid_units: Ints = np.flatnonzero(factorises[self.owners])
        """The units that are scored one by one."""
        self.joint_heads: list[int] = np.flatnonzero(~factorises).tolist()
        """The places of the other heads, whose units are scored together."""

    def select(self, places: Sequence[int]) -> "OutputHeads":
        """The heads at the ascending `places` alone; their logits are those of `units(places)`."""
        return OutputHeads([self.variables[place] for place in places], self.softmax)

    def terms(self, logits: Array) -> Array:
        """[..., terms]: log p(off) and log p(on) of the sigmoid units, then the other states'."""
        sigmoids = logits[..., self.sigmoid_units] if self.joint_heads else logits
        joint = [log_probs(logits[..., self.slices[i]], self.sizes[i]) for i in self.joint_heads]
        return concatenate([log_sigmoid(-sigmoids), log_sigmoid(sigmoids), *joint])

    def indicators(self, y: Ints) -> Array:
        """Booleans, [..., terms]: which of `terms` each row of positions adds up."""
        owners = self.owners[self.sigmoid_units]
        shifts = self.widths[owners] - 1 - self.ranks[self.sigmoid_units]
        positions = y[..., owners]
        seen, on = positions != MISSING, (positions >> shifts.astype(y.dtype) & 1).astype(bool)
        joint = [y[..., [i]] == np.arange(self.sizes[i]) for i in self.joint_heads]
        return np.concatenate([seen & ~on, seen & on, *joint], axis=-1)

    def log_prob(self, logits: Array, y: Ints) -> Array:
        """log p(y | logits) case by case; the leading axes of the two broadcast."""
        if self.joint_heads or (self.widths != 1).any():
            return (self.terms(logits) * constant(self.indicators(y), logits)).sum(-1)
        # With two states for every output, only the observed one needs its logarithm.
        agreements = logits * constant(2 * y - 1, logits)
        if y.min(initial=0) == MISSING:
            agreements = agreements + constant(np.where(y == MISSING, np.inf, 0), logits)
        return sum_log_sigmoid(agreements)

    def state_log_probs(self, logits: Floats) -> Floats:
        """log p of each state of the first output, then of the second, and so on: [..., states]."""
        starts = np.append(0, self.sizes.cumsum())
        logs, single = np.empty((*logits.shape[:-1], starts[-1])), self.widths == 1
        # Slices are several times quicker than lists of columns.
        binary, offs = logits[..., as_run(np.flatnonzero(single[self.owners]))], starts[:-1][single]
        off, on = (np.s_[::2], np.s_[1::2]) if single.all() else (offs, offs + 1)
        likelier = -np.log1p(np.exp(-np.abs(binary)))
        logs[..., off], logs[..., on] = likelier - binary.clip(0), likelier + binary.clip(max=0)
        for place in np.flatnonzero(~single).tolist():
            states = slice(starts[place], starts[place + 1])
            logs[..., states] = log_probs(logits[..., self.slices[place]], self.sizes[place])
        return logs

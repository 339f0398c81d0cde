"""From the logits of the output layer to distributions over the outputs.

Logits are NumPy arrays or torch tensors whose last axis runs over units. An array `y` of positions
is rows × outputs, with `MISSING` for an output that is summed out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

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
from sbn_pgm.model.units import UnitLayout
from sbn_pgm.model.variable import Variable

__all__ = ["BinaryCodeHead", "Head", "OutputHeads", "SoftmaxHead"]


@dataclass(frozen=True)
class BinaryCodeHead:
    """Independent sigmoid units spell the position. Unused codes count as the last state."""

    variable: Variable

    @property
    def factorises(self) -> bool:
        """Whether every state is one pattern of the units, so that they can be scored apart."""
        return self.variable.size == 2**self.variable.bits

    def log_probs(self, logits: Array) -> Array:
        """log p(each state), [..., states], from the logits of the head's units, [..., units]."""
        if self.variable.size == 2:
            return log_sigmoid(concatenate([-logits, logits]))
        bits, last = constant(bit_table(self.variable.bits).T, logits), self.variable.size - 1
        codes = log_sigmoid(logits) @ bits + log_sigmoid(-logits) @ (1 - bits)
        return concatenate([codes[..., :last], logsumexp(codes[..., last:])])


@dataclass(frozen=True)
class SoftmaxHead:
    """A logit for each state."""

    variable: Variable
    factorises = False

    def log_probs(self, logits: Array) -> Array:
        """As `BinaryCodeHead.log_probs`."""
        return logits - logsumexp(logits)


Head = BinaryCodeHead | SoftmaxHead


class OutputHeads(UnitLayout):
    """The heads of all outputs, which are independent given the logits.

    log p(y | logits) is the dot product of `indicators(y)` and `terms(logits)`. One matrix product
    therefore scores every row of `y` under every vector of logits.

    Example:
        >>> heads = OutputHeads([Variable("size", ["S", "M", "L"]), Variable("sold")], softmax=True)
        >>> np.exp(heads.log_prob(np.zeros((2, 4)), np.array([[2, 1], [2, MISSING]]))).round(3)
        array([0.167, 0.333])
    """

    def __init__(self, variables: Sequence[Variable], softmax: bool) -> None:
        super().__init__(variables, softmax)
        self.variables = tuple(variables)
        self.sizes: Ints = np.array([variable.size for variable in variables], dtype=np.int64)
        self.heads: list[Head] = [
            SoftmaxHead(v) if softmax and v.size > 2 else BinaryCodeHead(v) for v in variables
        ]
        self.softmax = any(isinstance(head, SoftmaxHead) for head in self.heads)
        """Whether any head is a softmax."""
        factorises = np.array([head.factorises for head in self.heads], dtype=bool)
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
        joint = [self.heads[i].log_probs(logits[..., self.slices[i]]) for i in self.joint_heads]
        return concatenate([log_sigmoid(-sigmoids), log_sigmoid(sigmoids), *joint])

    def indicators(self, y: Ints) -> Array:
        """Booleans, [..., terms]: which of `terms` each row of positions adds up."""
        owners = self.owners[self.sigmoid_units]
        shifts = self.widths[owners] - 1 - self.ranks[self.sigmoid_units]
        positions = y[..., owners]
        seen, on = positions != MISSING, (positions >> shifts.astype(y.dtype) & 1).astype(bool)
        joint = [y[..., [i]] == np.arange(self.variables[i].size) for i in self.joint_heads]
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
        starts = np.cumsum([0, *(variable.size for variable in self.variables)])
        logs, single = np.empty((*logits.shape[:-1], starts[-1])), self.widths == 1
        # Slices are several times quicker than lists of columns.
        binary, offs = logits[..., as_run(np.flatnonzero(single[self.owners]))], starts[:-1][single]
        off, on = (np.s_[::2], np.s_[1::2]) if single.all() else (offs, offs + 1)
        likelier = -np.log1p(np.exp(-np.abs(binary)))
        logs[..., off], logs[..., on] = likelier - binary.clip(0), likelier + binary.clip(max=0)
        for place in np.flatnonzero(~single).tolist():
            states = slice(starts[place], starts[place + 1])
            logs[..., states] = self.heads[place].log_probs(logits[..., self.slices[place]])
        return logs

"""The output states that make the columns of a table, and their probability given the logits."""

from collections.abc import Sequence

import numpy as np

from sbn_pgm.inference.exact.arithmetic import Arithmetic
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.backend import Array, constant
from sbn_pgm.model.coding import MISSING, combinations
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Columns", "Grid", "Listed"]


class Listed:
    """A column for each row of `positions`, columns × outputs. A missing output is summed out."""

    is_exhaustive = False
    """Whether the columns are known to cover every output state once, so that they sum to 1."""

    def __init__(self, heads: OutputHeads, positions: Ints) -> None:
        self.count, self._heads = len(positions), heads
        self._indicators = heads.indicators(positions)

    def probs(self, logits: Array, arithmetic: Arithmetic) -> Array:
        """p(column | logits), columns × cases, from the outputs' logits, units × cases."""
        terms = self._heads.terms(logits.T).T
        return arithmetic.from_log(constant(self._indicators, logits) @ terms)


class Grid:
    """Every combination of the outputs' states. One with a position in `fixed` has only that."""

    def __init__(self, heads: OutputHeads, fixed: Sequence[int] | None = None) -> None:
        positions = [MISSING] * len(heads.variables) if fixed is None else fixed
        self._heads = heads
        self._free = [place for place, position in enumerate(positions) if position == MISSING]
        self.count = combinations([heads.variables[place] for place in self._free])
        self.is_exhaustive = len(self._free) == len(positions)
        self._fixed = None if self.is_exhaustive else Listed(heads, np.array([positions]))

    def probs(self, logits: Array, arithmetic: Arithmetic) -> Array:
        """As `Listed.probs`."""
        if self._fixed is None and not self._heads.joint_heads:
            return arithmetic.joint(logits)
        factors = [] if self._fixed is None else [self._fixed.probs(logits, arithmetic)]
        for place in self._free:
            head, own = self._heads.heads[place], logits[self._heads.slices[place]]
            if head.factorises:
                factors.append(arithmetic.joint(own))
            else:
                factors.append(arithmetic.from_log(head.log_probs(own.T).T))
        return arithmetic.outer(factors)


Columns = Grid | Listed

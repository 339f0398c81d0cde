"""The output states that make the columns of a table, and their probability given the logits."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.inference.arithmetic import Arithmetic, Log
from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING

__all__ = ["Columns", "Grid", "Listed"]


class Grid:
    """Every combination of the variables' states; one with a position in `fixed` has only that."""

    def __init__(self, variables: Sequence[Variable], fixed: Sequence[int] | None = None) -> None:
        self.variables = variables
        self._kept = [
            slice(0, variable.size) if position == MISSING else slice(position, position + 1)
            for variable, position in zip(
                variables, fixed or [MISSING] * len(variables), strict=True
            )
        ]
        self.count = math.prod(kept.stop - kept.start for kept in self._kept)

    def probs(self, logits: Tensor, arithmetic: Arithmetic) -> Tensor:
        """Columns × cases, from the logits of the variables' units, units × cases."""
        if self.count == 1 << len(logits) and all(v.size == 1 << v.bits for v in self.variables):
            return arithmetic.joint(logits)
        tables = _state_log_probs(self.variables, logits).split([v.size for v in self.variables])
        return arithmetic.outer(
            [arithmetic.from_log(t[kept]) for t, kept in zip(tables, self._kept, strict=True)]
        )


class Listed:
    """A column for each row of `positions`; a missing variable is summed out."""

    def __init__(self, variables: Sequence[Variable], positions: Ints) -> None:
        self.variables, self._positions, self.count = variables, positions, len(positions)

    def probs(self, logits: Tensor, arithmetic: Arithmetic) -> Tensor:
        """As `Grid.probs`."""
        chosen = self._chosen.to(logits.device)
        return arithmetic.from_log(chosen @ _state_log_probs(self.variables, logits))

    @cached_property
    def _chosen(self) -> Tensor:
        starts = np.cumsum([0, *(variable.size for variable in self.variables)])
        rows, columns = np.nonzero(self._positions != MISSING)
        chosen = np.zeros((self.count, starts[-1]))
        chosen[rows, starts[columns] + self._positions[rows, columns]] = 1
        return torch.from_numpy(chosen)


Columns = Grid | Listed


def _state_log_probs(variables: Sequence[Variable], logits: Tensor) -> Tensor:
    """The log probability of each state of each variable in turn, by cases."""
    if all(variable.size == 2 for variable in variables):
        return Log().joint(logits.unsqueeze(1)).flatten(0, 1)
    tables = []
    for variable, own in zip(variables, logits.split([v.bits for v in variables]), strict=True):
        codes = Log().joint(own)
        # The unused codes count as the last state.
        tables += [codes[: variable.size - 1], codes[variable.size - 1 :].logsumexp(0, True)]
    return torch.cat(tables)

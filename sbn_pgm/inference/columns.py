"""The output states that make the columns of a table, and their probability given the logits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sbn_pgm.inference.arithmetic import Arithmetic
from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING, combinations, last_state_patterns, to_bits

__all__ = ["Columns", "Grid", "Listed"]


class Listed:
    """A column for each row of `positions`; a missing variable is summed out."""

    def __init__(self, variables: Sequence[Variable], positions: Ints) -> None:
        self.count = len(positions)
        bits = np.array([variable.bits for variable in variables], dtype=np.int64)
        sizes = np.array([variable.size for variable in variables], dtype=np.int64)
        # A last state that has several codes is no single pattern of bits, so it gets a term.
        several = (positions == sizes - 1) & (sizes < 2**bits)
        single = ((positions != MISSING) & ~several).repeat(bits, axis=1)
        patterns = np.where(single, to_bits(variables, positions.clip(0)), MISSING)
        used = np.flatnonzero(several.any(axis=0)).tolist()
        self._terms = torch.cat([_terms(patterns), torch.tensor(several[:, used]).double()], dim=1)
        self._last_states = [
            (slice(bits[:i].sum(), bits[: i + 1].sum()), _terms(last_state_patterns(variables[i])))
            for i in used
        ]

    def probs(self, logits: Tensor, arithmetic: Arithmetic) -> Tensor:
        """Columns × cases, from the logits of the variables' units, units × cases."""
        units, device = logsigmoid(torch.stack([-logits, logits])), logits.device
        lasts = [
            (terms.to(device) @ units[:, own].flatten(0, 1)).logsumexp(0, keepdim=True)
            for own, terms in self._last_states
        ]
        return arithmetic.from_log(self._terms.to(device) @ torch.cat([*units, *lasts]))


class Grid:
    """Every combination of the variables' states; one with a position in `fixed` has only that."""

    def __init__(self, variables: Sequence[Variable], fixed: Sequence[int] | None = None) -> None:
        positions = [MISSING] * len(variables) if fixed is None else fixed
        self._bits = [variable.bits for variable in variables]
        self._free = {i: v for i, v in enumerate(variables) if positions[i] == MISSING}
        self.count = combinations(list(self._free.values()))
        all_free = variables and len(self._free) == len(variables)
        self._fixed = None if all_free else Listed(variables, np.array([positions], dtype=np.int64))

    def probs(self, logits: Tensor, arithmetic: Arithmetic) -> Tensor:
        """As `Listed.probs`."""
        if self._fixed is None and self.count == 1 << len(logits):
            return arithmetic.joint(logits)
        factors = [] if self._fixed is None else [self._fixed.probs(logits, arithmetic)]
        units = logits.split(self._bits) if self._free else ()
        for place, variable in self._free.items():
            plain, last = arithmetic.joint(units[place]).tensor_split([variable.size - 1])
            factors.append(torch.cat([plain, arithmetic.sum(last, 0)[None]]))
        return arithmetic.outer(factors)


Columns = Grid | Listed


def _terms(patterns: Ints) -> Tensor:
    """The matrix that sums each pattern's log probability from all log p(0), then all log p(1)."""
    return torch.from_numpy(np.hstack([patterns == 0, patterns == 1]).astype(np.float64))

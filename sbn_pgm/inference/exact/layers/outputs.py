"""The output states that make the columns of a table, and their probability given the logits."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sbn_pgm.inference.exact.arithmetic import Arithmetic, Log
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, concatenate, constant, log_sigmoid
from sbn_pgm.model.coding import MISSING, bit_table, combinations
from sbn_pgm.model.heads import OutputHeads, log_probs
from sbn_pgm.model.variable import Variable

__all__ = ["Columns", "Grid", "Listed"]

_MAX_TABULATED_STATES = 16


class Listed:
    """A column for each row of `positions`, columns × outputs. A missing output is summed out."""

    def __init__(self, heads: OutputHeads, positions: Ints) -> None:
        self.count = len(positions)
        coded = [] if heads.softmax else heads.joint_heads
        large = [place for place in coded if heads.sizes[place] > _MAX_TABULATED_STATES]
        others = [place for place in range(len(heads.sizes)) if place not in large]
        self._large_codes = [
            (heads.slices[place], _LargeCode(heads.variables[place], positions[:, place]))
            for place in large
        ]
        self._heads = heads.select(others) if large else heads
        self._units = heads.units(others) if large else slice(None)
        self._indicators = self._heads.indicators(positions[:, others])

    def probs(self, logits: Array, arithmetic: Arithmetic) -> Array:
        """p(column | logits), columns × cases, from the outputs' logits, units × cases."""
        logs = constant(self._indicators, logits) @ self._heads.terms(logits[self._units].T).T
        for units, code in self._large_codes:
            logs = logs + code.log_probs(logits[units])
        return arithmetic.from_log(logs)


class _LargeCode:
    """Some `positions` of a binary-coded output, scored without a table of all its states.

    Each state is one pattern of bits, except the last, which also takes every larger code. Those
    share the first bits of the last state, up to one of its zeros, which is a one in them.
    """

    def __init__(self, variable: Variable, positions: Ints) -> None:
        last, bits = variable.size - 1, variable.bits
        spelt, (last_bits,) = bit_table(bits, positions), bit_table(bits, np.array([last]))
        is_single = ((positions != MISSING) & (positions != last))[:, None]
        self._patterns = np.hstack([1 - spelt, spelt]) * is_single
        """Positions × 2 bits: which of the units must be off, and then which must be on."""
        self._is_last = (positions == last)[:, None]
        cuts, places = np.append(np.flatnonzero(last_bits == 0), bits)[:, None], np.arange(bits)
        off, on = ((places < cuts) & (last_bits == value) for value in (0, 1))
        self._last_patterns = np.hstack([off, on | (places == cuts)])

    def log_probs(self, logits: Array) -> Array:
        """Positions × cases, from the logits of the output's units, units × cases."""
        terms = log_sigmoid(concatenate([-logits, logits], axis=0))
        last = Log().sum(constant(self._last_patterns, logits) @ terms, 0)
        return constant(self._patterns, logits) @ terms + constant(self._is_last, logits) * last


class Grid:
    """Every combination of the outputs' states. One with a position in `fixed` has only that.

    `likelihoods` weighs the states of some outputs, by at most 1. Those of them that are `summed`
    make no columns.
    """

    def __init__(
        self,
        heads: OutputHeads,
        fixed: Sequence[int] | None = None,
        likelihoods: Mapping[int, Floats] | None = None,
        summed: Collection[int] = (),
    ) -> None:
        positions = [MISSING] * len(heads.variables) if fixed is None else fixed
        self._heads, self._summed = heads, summed
        self._free = [place for place, position in enumerate(positions) if position == MISSING]
        self.count = combinations([heads.variables[i] for i in self._free if i not in summed])
        with np.errstate(divide="ignore"):
            self._log_weights = {i: np.log(weights) for i, weights in (likelihoods or {}).items()}
        is_free = len(self._free) == len(positions)
        self._is_plain = is_free and not likelihoods
        self._fixed = None if is_free else Listed(heads, np.array([positions]))

    def probs(self, logits: Array, arithmetic: Arithmetic) -> Array:
        """As `Listed.probs`."""
        if self._is_plain and not self._heads.joint_heads:
            return arithmetic.joint(logits)
        factors = [] if self._fixed is None else [self._fixed.probs(logits, arithmetic)]
        for place in self._free:
            size, units = self._heads.sizes[place], logits[self._heads.slices[place]]
            if place not in self._heads.joint_heads:
                factor = arithmetic.joint(units)
            else:
                factor = arithmetic.from_log(log_probs(units.T, size).T)
            if place in self._log_weights:
                weights = arithmetic.from_log(constant(self._log_weights[place], logits))
                factor = arithmetic.mul(factor, weights[:, None])
            factors.append(arithmetic.sum(factor, 0)[None] if place in self._summed else factor)
        return arithmetic.outer(factors)


Columns = Grid | Listed

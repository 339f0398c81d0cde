"""Tests of samples against probabilities or other samples, with a bound on false alarms.

With many outputs no combination is drawn twice, so counting combinations alone could never fail.
The tests count *events*: sets of combinations, fixed before any sample is seen.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import rel_entr

from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import combinations, flat_index

__all__ = ["FALSE_ALARMS", "Events", "alike", "consistent", "resolution"]

FALSE_ALARMS = 1e-9
"""The most often that a check rejects samples that have the right distribution."""

_MAX_COMBINATIONS = 2**12
"""Up to this many combinations of the outputs, each is an event even without a table."""
_MAX_PAIRED_STATES = 1024
_LIKELY_MASSES = (0.25, 0.5, 0.75, 0.9, 0.99)
_CHUNK_ENTRIES = 2**21


class Events:
    """The events that are counted for one input.

    They are each state of each output; each pair of states, which shows how outputs depend on each
    other; and each combination, if there are few or their probabilities are known. With those
    probabilities also the sets of the likeliest combinations that hold a given mass, which tell a
    table of many small entries from any other.
    """

    def __init__(self, outputs: Sequence[Variable], rng: np.random.Generator) -> None:
        self.outputs = outputs
        sizes = [variable.size for variable in outputs]
        self._owners = np.repeat(np.arange(len(sizes)), sizes)
        self._positions = np.concatenate([np.arange(size) for size in sizes])
        # Pairs with an output's first state follow from the other pairs and the single states.
        self._paired = rng.permutation(np.flatnonzero(self._positions))[:_MAX_PAIRED_STATES]
        first, second = np.triu_indices(len(self._paired), 1)
        apart = self._owners[self._paired[first]] != self._owners[self._paired[second]]
        self._pairs = first[apart], second[apart]

    def counts(self, y: Ints, table: Floats | None = None) -> Floats:
        """How many of the samples `y`, cases × outputs, fall in each event.

        `table` has the probability of each combination, if it is known.
        """
        if table is None and combinations(self.outputs) > _MAX_COMBINATIONS:
            return self._of_states(y, np.ones(len(y)))
        cells = np.bincount(flat_index(self.outputs, y), minlength=combinations(self.outputs))
        return self._of_cells(cells.astype(np.float64), table)

    def probs(self, table: Floats) -> Floats:
        """The probability of each event, from that of each combination."""
        return self._of_cells(table, table)

    def _of_cells(self, masses: Floats, table: Floats | None) -> Floats:
        """The mass of each event, from the mass of each combination."""
        used = np.flatnonzero(masses)
        y = np.transpose(np.unravel_index(used, [variable.size for variable in self.outputs]))
        parts = [masses, self._of_states(y, masses[used])]
        if table is not None:
            order = np.argsort(-table, kind="stable")
            parts.append(masses[order].cumsum()[table[order].cumsum().searchsorted(_LIKELY_MASSES)])
        return np.concatenate(parts)

    def _of_states(self, y: Ints, weights: Floats) -> Floats:
        """The total weight of the rows of `y` in each state and in each pair of states."""
        singles, pairs = np.zeros(len(self._owners)), np.zeros((len(self._paired),) * 2)
        span = max(1, _CHUNK_ENTRIES // len(singles))
        for start in range(0, len(y), span):
            shares = weights[start : start + span]
            indicators = y[start : start + span, self._owners] == self._positions
            paired = indicators[:, self._paired].astype(np.float64)
            singles += shares @ indicators
            pairs += (paired.T * shares) @ paired
        return np.concatenate([singles, pairs[self._pairs]])


def consistent(
    counts: Floats, trials: Floats | int, probs: Floats | float, tolerance: float, tests: int
) -> bool:
    """Whether each count in its `trials` may come from a probability within `tolerance` of `probs`.

    By Chernoff's bound a binomial frequency q has n·KL(q ‖ p) > t with probability at most 2e^(−t),
    for every n and p, and the union bound covers all `tests` counts of a check. Unlike χ², this
    holds for rare events.
    """
    seen = counts / np.maximum(trials, 1)
    nearest = np.clip(seen, probs - tolerance, probs + tolerance).clip(0, 1)
    divergence = rel_entr(seen, nearest) + rel_entr(1 - seen, 1 - nearest)
    return bool((trials * divergence <= _threshold(tests)).all())


def alike(first: Floats, second: Floats, samples: int, tests: int) -> bool:
    """Whether two sets of counts, in `samples` samples each, may come from one distribution.

    If so, the samples in an event are split between the two like draws without replacement, which
    Hoeffding showed to obey the bound for fair coins. So are the samples outside it, and those are
    tested where they are fewer.
    """
    outside = first + second > samples
    first, second = (np.where(outside, samples - counts, counts) for counts in (first, second))
    return consistent(first, first + second, 0.5, 0, tests)


def resolution(samples: int, tests: int) -> float:
    """A gap that always fails `consistent`, by Pinsker's inequality; `alike` needs twice that."""
    return math.sqrt(_threshold(tests) / (2 * samples))


def _threshold(tests: int) -> float:
    return math.log(2 * tests / FALSE_ALARMS)

"""The distinct values that the output logits take as the sections are added one by one.

The output layer sees only the sum of the sections' contributions. Adding the largest first, equal
sums merge, and a logit that stays beyond ±`reach` whatever follows is *settled* at ±∞.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import bit_table

__all__ = ["LOG_SLACK", "RunningSums", "Sums"]

LOG_SLACK = -37.0
"""The log of the absolute error that a first pass allows for settling and dropping: 9e-17."""

Sums = NDArray[np.complex128]
"""States × outputs. A value is its real part plus its imaginary part; see `_split`."""


class RunningSums:
    """The running sums of a `readout` matrix whose section i starts at column `starts[i]`.

    Settling and dropping together move a row of probabilities by at most exp(`log_slack`).
    """

    def __init__(self, readout: Floats, starts: Ints, log_slack: float = LOG_SLACK) -> None:
        self.reach = float(np.log(2 * len(readout))) - log_slack
        self._log_share = log_slack - np.log(2 * len(starts))
        self._readout, self._starts = readout, starts
        largest = np.maximum.reduceat(np.abs(readout[:, :-1]).max(axis=0), starts[:-1])
        self.order: list[int] = np.argsort(-largest, kind="stable").tolist()
        """The sections in the order in which they are added, one a step."""
        parts = _split(readout).T
        self.start: Sums = parts[-1:]
        weights = [parts[a:b] for a, b in pairwise(starts.tolist())]
        self._weights = [weights[section] for section in self.order]
        falls, rises = (
            np.add.reduceat(np.where(side, parts, 0)[:-1], starts[:-1])[self.order].cumsum(axis=0)
            for side in (readout.T < 0, readout.T > 0)
        )
        # After each step: the extremes of what has been added, and of what is still to come.
        self._least, self._most = self.start + falls, self.start + rises
        self._fall, self._rise = falls[-1] - falls, rises[-1] - rises

    def log_cut(self, pairs: int) -> float:
        """The log mass below which each of a step's `pairs` of state and outcome may be dropped."""
        return float(self._log_share - np.log(pairs))

    def add(self, step: int, found: Sums, sums: Sums, outcomes: Ints) -> tuple[Sums, Ints]:
        """Add an outcome of the step's section to each of `sums`.

        Returns `found` extended by the new distinct results, and each result's place in it.
        """
        weights = self._weights[step]
        sums = sums + (bit_table(len(weights), outcomes)[:, :, None] * weights).sum(axis=1)
        sums[_value(sums + self._fall[step]) > self.reach] = np.inf
        sums[_value(sums + self._rise[step]) < -self.reach] = -np.inf
        sums = np.concatenate([found, sums])
        first, numbers = distinct_rows(_value(sums))
        return sums[first], numbers[len(found) :]

    def logits(self, sums: Sums) -> Floats:
        """The final sums as finite logits, outputs × states."""
        return np.clip(_value(sums), -2 * self.reach, 2 * self.reach).T

    def bounds(self) -> Floats:
        """An upper bound on the number of states after each step, from the weights alone."""
        weights = np.abs(self._readout[:, :-1])
        unit = np.where(weights > 0, weights, np.inf).min(axis=1)
        least, most = _value(self._least), _value(self._most)
        top, bottom = self.reach - _value(self._fall), -self.reach - _value(self._rise)
        with np.errstate(over="ignore"):
            span = np.maximum(np.minimum(most, top) - np.maximum(least, bottom), 0)
            values = np.floor(span / unit + 1e-9) + 1 + (most > top) + (least < bottom)
            values[:, (weights % unit[:, None]).any(axis=1)] = np.inf
            unmerged = np.exp2(np.diff(self._starts)[self.order].cumsum())
            return np.minimum(values.prod(axis=1), unmerged)

    def trace(self, masses: Sequence[Floats], most: float) -> Floats | None:
        """The number of states after each step for one input, or None once it passes `most`."""
        sums, mass, counts = self.start, np.ones(1), []
        for step, section in enumerate(self.order):
            if len(mass) * len(masses[section]) > 16 * most:
                return None
            pairs = np.outer(mass, masses[section])
            states, outcomes = np.nonzero(pairs > np.exp(self.log_cut(pairs.size)))
            if len(states) > 4 * most:
                return None
            sums, numbers = self.add(step, sums[:0], sums[states], outcomes)
            mass = np.bincount(numbers, pairs[states, outcomes])
            counts.append(len(mass))
            if len(mass) > most:
                return None
        return np.array(counts, dtype=np.float64)


def _split(readout: Floats) -> Sums:
    """Each weight as a coarse and a fine part, on grids on which sums are exact in any order.

    Plain sums would round differently along different paths, so that equal ones fail to merge,
    and weights of 2^31 γ that cancel would leave an error of 1e-5 in the logit.
    """
    exponent = np.frexp(np.abs(readout).sum(axis=1, keepdims=True) + 1)[1]
    coarse = np.ldexp(np.rint(np.ldexp(readout, 51 - exponent)), exponent - 51)
    shift = 102 - exponent - readout.shape[1].bit_length()
    fine = np.ldexp(np.rint(np.ldexp(readout - coarse, shift)), -shift)
    return coarse + 1j * fine


def _value(sums: Sums) -> Floats:
    return sums.real + sums.imag

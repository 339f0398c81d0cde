"""The distinct values that the output logits take as the sections are added one by one.

The output layer sees only the sum of the sections' contributions. The largest are added first, and
equal sums merge. A logit that stays beyond ±`certain_logit`, whatever follows, is *settled* at ±∞.
An *outcome* of a section is a state of its last slot.

Example:
    Three hidden units with equal weights have eight joint states, but only four sums.

    >>> LogitSums(np.array([[2.0, 2.0, 2.0, -3.0]]), starts=np.arange(4)).bounds()
    array([2., 3., 4.])
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.exact.layers.job import LOG_SLACK
from sbn_pgm.inference.exact.planning import state_count
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import bit_table

__all__ = ["LogitSums", "Sums", "on_lattice"]

Sums = NDArray[np.complex128]
"""States × outputs. Each value is held in two parts, as its real plus its imaginary part."""


class LogitSums:
    """The running sums of `readout`, outputs × (parents + 1), a section a step.

    Section i starts at column `starts[i]`. Settling and dropping together move a row of
    probabilities by at most exp(`log_slack`).
    """

    def __init__(self, readout: Floats, starts: Ints, log_slack: float = LOG_SLACK) -> None:
        starts = np.unique(starts)  # A section that feeds no output has no column.
        self.certain_logit = float(np.log(2 * len(readout))) - log_slack
        self.log_step_slack = log_slack - np.log(2 * len(starts))
        self.readout, self._starts = readout, starts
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
        # For each step, these are the extremes of what has been added, and of what is to come.
        self._least, self._most = self.start + falls, self.start + rises
        self._fall, self._rise = falls[-1] - falls, rises[-1] - rises

    def worth_keeping(self, logs: Floats, fraction: float = 1.0) -> tuple[Ints, ...]:
        """Which pairs of state and outcome to keep, from the logs of their masses.

        The lightest are dropped, as many as fit in this `fraction` of one step's slack.
        """
        slack = self.log_step_slack + np.log(fraction)
        light = np.sort(logs[(logs < slack) & (logs > slack - np.log(2 * logs.size))])
        # Those lighter still take less than half of the slack together.
        dropped = np.searchsorted(np.exp(light - slack).cumsum(), 0.5)
        return np.nonzero(logs >= (light[dropped] if dropped < len(light) else slack))

    def add(self, step: int, found: Sums, sums: Sums, outcomes: Ints) -> tuple[Sums, Ints]:
        """Add an outcome of the step's section to each of `sums`.

        Returns `found` extended by the new distinct results, and each result's place in it.
        """
        weights = self._weights[step]
        sums = sums + (bit_table(len(weights)) @ weights).take(outcomes, axis=0)
        np.putmask(sums, _value(sums + self._fall[step]) > self.certain_logit, np.inf)
        np.putmask(sums, _value(sums + self._rise[step]) < -self.certain_logit, -np.inf)
        sums = np.concatenate([found, sums])
        first, numbers = distinct_rows(_value(sums))
        return sums.take(first, axis=0), numbers[len(found) :]

    def logits(self, sums: Sums) -> Floats:
        """The final sums as finite logits, outputs × states."""
        return np.clip(_value(sums), -2 * self.certain_logit, 2 * self.certain_logit).T

    def bounds(self) -> Floats:
        """An upper bound on the number of states after each step, from the weights alone."""
        unit = _least_weights(self.readout)
        least, most = _value(self._least), _value(self._most)
        top, bottom = (
            self.certain_logit - _value(self._fall),
            -self.certain_logit - _value(self._rise),
        )
        with np.errstate(over="ignore"):
            span = np.maximum(np.minimum(most, top) - np.maximum(least, bottom), 0)
            values = np.floor(span / unit + 1e-9) + 1 + (most > top) + (least < bottom)
            values[:, ~on_lattice(self.readout)] = np.inf
            unmerged = state_count(np.diff(self._starts)[self.order].cumsum())
            return np.minimum(values.prod(axis=1), unmerged)


def on_lattice(readout: Floats) -> NDArray[np.bool_]:
    """For each output, whether its weights are multiples of the least one."""
    return (np.abs(readout[:, :-1]) % _least_weights(readout)[:, None]).max(axis=1) == 0


def _least_weights(readout: Floats) -> Floats:
    weights = np.abs(readout[:, :-1])
    return np.where(weights > 0, weights, np.inf).min(axis=1)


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

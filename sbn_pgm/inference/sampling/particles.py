"""Weighted draws, and the estimate of p(evidence) that they give for each row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.model.arrays import Floats, Ints, as_run

__all__ = ["MARKOV_NATS", "Particles"]

MARKOV_NATS = 2.5
"""However unsure an estimate is, it is seldom more than this too high: by Markov's inequality, it
is d nats too high with a probability below e^−d."""
_MANY_PARTICLES = 32
_LUCKY_NATS = 10.0
"""An estimate is this much too high less than once in 20,000 runs."""


@dataclass(frozen=True, eq=False)
class Particles:
    """Independent weighted draws for some rows. The fields and the `weights` have an entry for each
    draw, and the other properties one for each row."""

    rows: Ints
    """The row of the evidence that each belongs to, ascending."""
    log_weights: Floats
    """The sum of their exponentials is a row's estimate."""
    surprises: Floats
    """The nats of the least likely value of a unit, given its parents. A large one is a *leak*:
    the draw explains the evidence by a unit that goes against its logit."""
    records: np.ndarray
    """Particles × reads × what a `Recorder` read."""

    def take(self, chosen: Any) -> "Particles":
        """Some of the draws, by any NumPy index."""
        fields = self.rows, self.log_weights, self.surprises, self.records
        return Particles(*(field[chosen] for field in fields))

    @staticmethod
    def join(parts: list["Particles"]) -> "Particles":
        """The draws of all the parts, in any order of rows. A single read stands for any number."""
        parts = [part for part in parts if len(part.rows)]
        reads = max(part.records.shape[1] for part in parts)
        fields = [
            (p.rows, p.log_weights, p.surprises, p.records.repeat(reads // p.records.shape[1], 1))
            for p in parts
        ]
        joined = Particles(*map(np.concatenate, zip(*fields, strict=True)))
        return joined.take(as_run(np.argsort(joined.rows, kind="stable")))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """For each particle, a value of its row."""
        return values.repeat(self.counts)

    def of_rows(self, chosen: NDArray[np.bool_]) -> "Particles":
        """The particles of some of the rows."""
        return self.take(self.spread(chosen))

    def pick(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """The number of a particle, drawn by its weight, for each of these rows of the evidence."""
        places, totals = self.rows[self._starts].searchsorted(rows), self.weights.cumsum()
        # The weights of a row add up to 1, so those of the k-th row fill the interval from k.
        picks = totals.searchsorted(places + rng.random(len(rows)), side="right")
        return picks.clip(self._starts[places], (self._starts + self.counts - 1)[places])

    def log_mass(self, chosen: NDArray[np.bool_]) -> Floats:
        """The part of each row's estimate that comes from the `chosen` particles."""
        with np.errstate(divide="ignore"):
            return self.estimates + np.log(self._total(self.weights * chosen))

    @cached_property
    def counts(self) -> Ints:
        """The number of particles."""
        return np.diff(self._starts, append=len(self.rows))

    @cached_property
    def estimates(self) -> Floats:
        """log p(evidence)."""
        return np.logaddexp.reduceat(self.log_weights, self._starts)

    @cached_property
    def weights(self) -> Floats:
        """Those of a row add up to 1."""
        weights = np.exp(self.log_weights - self.spread(self.estimates))
        return weights / self.spread(self._total(weights))

    @cached_property
    def effective(self) -> Floats:
        """The number of equally weighted particles that would be as good."""
        return 1 / self._total(self.weights**2)

    @cached_property
    def noise(self) -> Floats:
        """The jackknife's standard error of the estimates, with Student's widening for few chains.

        Unlike the usual formula, which never passes 1, it grows with the largest weight's lead.
        """
        others = np.log(np.maximum(1 - self.weights, 1e-16))
        squares = self._total((others - self.spread(self._total(others) / self.counts)) ** 2)
        variance = squares * (self.counts - 1) ** 2 / (self.counts * np.maximum(self.counts - 3, 1))
        # Equal weights prove little: one more particle could have been quite different.
        return np.where(self.counts > 1, np.sqrt(variance + self.counts**-2.0), np.inf)

    @property
    def lower(self) -> Floats:
        """A value that the truth is unlikely to be below."""
        return self.estimates - np.minimum(2 * self.noise, MARKOV_NATS)

    @property
    def selection_penalty(self) -> Floats:
        """min(2 standard errors, a cap), taken off an estimate before it is compared with another.

        Where one particle outweighs very many, a run whose particles agree is the better guide even
        if it is lower. Among a few particles, such a lead is usual.
        """
        most = np.where(self.counts < _MANY_PARTICLES, MARKOV_NATS, _LUCKY_NATS)
        return np.minimum(2 * self.noise, most)

    def beats(self, other: "Particles") -> NDArray[np.bool_]:
        """For each row, whether this estimate is the higher one after the penalties."""
        return self.estimates - self.selection_penalty > other.estimates - other.selection_penalty

    @property
    def variance(self) -> Floats:
        """The variance of one weight, relative to its mean."""
        return self.counts / self.effective - 1

    @cached_property
    def surprise_range(self) -> tuple[Floats, Floats]:
        """The least and the greatest surprise, among the particles whose weights count."""
        surprises = np.where(self.weights > 1e-12, self.surprises, np.nan)
        return np.fmin.reduceat(surprises, self._starts), np.fmax.reduceat(surprises, self._starts)

    @cached_property
    def _starts(self) -> Ints:
        return np.flatnonzero(np.diff(self.rows, prepend=-1))

    def _total(self, values: np.ndarray) -> Floats:
        return np.add.reduceat(values, self._starts)

"""Weighted draws, and the estimate of p(evidence) that they give for each row."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["MARKOV_NATS", "Particles", "WeightedSample"]

MARKOV_NATS = 2.5
"""However unsure an estimate is, it is seldom more than this too high: by Markov's inequality, it
is d nats too high with a probability below e^−d."""
_MANY_PARTICLES = 32
_LUCKY_NATS = 10.0
"""An estimate is this much too high less than once in 20,000 runs."""


class Particles(NamedTuple):
    """Independent weighted draws, with an entry for each."""

    rows: Ints
    """The row of the evidence that each belongs to, ascending."""
    log_weights: Floats
    """Their exponentials have the mean p(the row's evidence | its given inputs)."""
    surprises: Floats
    """The nats of the least likely value of a unit, given its parents. A large one is a *leak*:
    the draw explains the evidence by a unit that goes against its logit."""
    records: np.ndarray
    """Particles × draws × what a `Recorder` read."""

    def take(self, chosen: Any) -> "Particles":
        """Some of the draws, by any NumPy index."""
        return Particles(*(field[chosen] for field in self))

    @staticmethod
    def join(parts: list["Particles"]) -> "Particles":
        """The draws of all the parts."""
        return Particles(*map(np.concatenate, zip(*parts, strict=True)))


class WeightedSample:
    """Particles for each of some rows, whose weights add up to the estimate of p(evidence).

    Its arrays have an entry for each of `rows`.
    """

    def __init__(self, particles: Particles) -> None:
        self.particles = particles
        self._starts = np.flatnonzero(np.diff(particles.rows, prepend=-1))
        self.rows: Ints = particles.rows[self._starts]
        self.counts: Ints = np.diff(self._starts, append=len(particles.rows))
        peaks = np.maximum.reduceat(particles.log_weights, self._starts)
        weights = np.exp(particles.log_weights - self.spread(peaks))
        self.estimates: Floats = peaks + np.log(self.total(weights))
        self.weights: Floats = weights / self.spread(self.total(weights))
        """For each particle; those of a row add up to 1."""
        self.effective: Floats = 1 / self.total(self.weights**2)

    @classmethod
    def merge(cls, parts: list[Particles]) -> "WeightedSample":
        """The sample of all these particles, whose rows may come in any order."""
        particles = Particles.join(parts)
        return cls(particles.take(np.argsort(particles.rows, kind="stable")))

    def total(self, values: np.ndarray) -> Floats:
        """Each row's sum of a value of its particles."""
        return np.add.reduceat(values, self._starts)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """For each particle, a value of its row."""
        return values.repeat(self.counts)

    def of_rows(self, chosen: NDArray[np.bool_]) -> Particles:
        """The particles of some of the rows."""
        return self.particles.take(self.spread(chosen))

    def pick(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """The number of a particle, drawn by its weight, for each of these rows of the evidence."""
        places, totals = self.rows.searchsorted(rows), self.weights.cumsum()
        # The weights of a row add up to 1, so those of the k-th row fill the interval from k.
        picks = totals.searchsorted(places + rng.random(len(rows)), side="right")
        return picks.clip(self._starts[places], (self._starts + self.counts - 1)[places])

    def log_mass(self, chosen: NDArray[np.bool_]) -> Floats:
        """The part of each row's estimate that comes from the `chosen` particles."""
        with np.errstate(divide="ignore"):
            return self.estimates + np.log(self.total(self.weights * chosen))

    @cached_property
    def noise(self) -> Floats:
        """The jackknife's standard error of the estimates, with Student's widening for few chains.

        Unlike the usual formula, which never passes 1, it grows with the largest weight's lead.
        """
        others = np.log(np.maximum(1 - self.weights, 1e-16))
        squares = self.total((others - self.spread(self.total(others) / self.counts)) ** 2)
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

    def beats(self, other: "WeightedSample") -> NDArray[np.bool_]:
        """For each row, whether this estimate is the higher one after the penalties."""
        return self.estimates - self.selection_penalty > other.estimates - other.selection_penalty

    @property
    def variance(self) -> Floats:
        """The variance of one weight, relative to its mean."""
        return self.counts / self.effective - 1

    @cached_property
    def surprises(self) -> tuple[Floats, Floats]:
        """The least and the greatest surprise, among the particles whose weights count."""
        surprises = np.where(self.weights > 1e-12, self.particles.surprises, np.nan)
        return np.fmin.reduceat(surprises, self._starts), np.fmax.reduceat(surprises, self._starts)

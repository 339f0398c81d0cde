"""Spending a budget of sweeps on each row's evidence, and judging how far to trust the result.

Every path gives an estimate of p(evidence) whose mean is right, but a path that misses the states
which matter gives a low one, and its weights need not show it. An estimate is hardly ever far too
high: by Markov's inequality, it is d nats too high with a probability below e^−d. So short *scouts*
go down all paths, a main run follows the most promising, and a row is run again on another path if
that one's scout is credibly higher.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.sampling.evidence import Evidence, Particles, Recorder
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Sample", "Weighed", "weigh"]

_SCOUT_STEPS = 100
"""The longest schedule of a scout."""
_MIN_CHAINS = 4
"""The fewest from which a variance is taken."""
_RELIABLE = 8.0
"""The effective samples from which the spread of the weights is believed."""
_MARKOV_NATS = 2.5
"""However unsure an estimate is, it is seldom more than this too high."""
_UNLIKE_NATS = 5.0
"""Particles whose surprises differ by this explain the evidence in different ways."""
_LEAK_NATS = 20.0
"""A surprise from which on a better explanation may have been missed."""


class Sample:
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

    def total(self, values: np.ndarray) -> Floats:
        """Each row's sum of a value of its particles."""
        return np.add.reduceat(values, self._starts)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """For each particle, a value of its row."""
        return values.repeat(self.counts)

    def of_rows(self, chosen: NDArray[np.bool_]) -> Particles:
        """The particles of some of the rows."""
        return self.particles.take(self.spread(chosen))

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
        return self.estimates - np.minimum(2 * self.noise, _MARKOV_NATS)

    @property
    def variance(self) -> Floats:
        """The variance of one weight, relative to its mean."""
        return self.counts / self.effective - 1

    @cached_property
    def surprises(self) -> tuple[Floats, Floats]:
        """The least and the greatest surprise, among the particles whose weights count."""
        surprises = np.where(self.weights > 1e-12, self.particles.surprises, np.nan)
        return np.fmin.reduceat(surprises, self._starts), np.fmax.reduceat(surprises, self._starts)


@dataclass(frozen=True)
class Weighed:
    """The result for some rows."""

    sample: Sample
    gains: Floats
    """How much higher the estimate is than with a shorter schedule; 0 without annealing."""
    biases: Floats
    """The nats by which the estimate is seen to fall short, or may; infinite if nothing explains
    the evidence and the chains could not search for more."""


def weigh(
    evidence: Evidence,
    rows: Ints,
    sweeps: int,
    rng: np.random.Generator,
    recorder: Recorder | None = None,
    most: float = np.inf,
    bar: Any = None,
) -> Weighed:
    """Weighted particles for the ascending `rows` of the evidence.

    Args:
        evidence: What is known.
        rows: Which of its rows to weigh.
        sweeps: The budget of a row, in which a forward draw counts as a sweep. A row that is run
            again takes up to twice as many.
        rng: The source of randomness.
        recorder: What to keep of the particles. With one, many chains are preferred to long ones.
        most: The most particles of a row in one run.
        bar: A progress bar that counts sweeps.
    """
    end = 0 if bar is None else bar.n + sweeps * len(rows)

    def tick(done: float) -> None:
        if bar is not None:
            bar.update(min(done, max(0, end - bar.n)))

    runner = _Runner(evidence, rng, recorder, most, tick)
    if evidence.is_empty:
        sample = runner.run(rows, Path.FORWARD, 1, sweeps)
        return Weighed(sample, np.zeros(len(rows)), np.zeros(len(rows)))
    steps = int(np.clip(sweeps // 25, 2, _SCOUT_STEPS))
    scouts = {path: runner.scout(rows, path, steps, sweeps) for path in Path}
    forward, outputs = scouts[Path.FORWARD], scouts[Path.OUTPUTS]
    affordable = forward.variance <= np.maximum(steps * outputs.variance, 20)
    paths = np.where(affordable & (forward.effective >= _RELIABLE), Path.FORWARD, Path.OUTPUTS)
    main = runner.follow(scouts, paths, np.ones(len(rows), bool), steps, sweeps)

    lowers = np.array([np.where(paths == path, -np.inf, scouts[path].lower) for path in Path])
    beaten = lowers.max(axis=0) > main.lower
    rivals = np.where(beaten, lowers.argmax(axis=0), Path.TOGETHER)
    searched = _searched(scouts[Path.TOGETHER], main) | _searched(scouts[Path.BACKWARD], main)
    if (again := beaten | ((main.surprises[0] > _LEAK_NATS) & ~searched)).any():
        second, better = runner.follow(scouts, rivals, again, steps, sweeps), again.copy()
        better[again] = second.lower > main.lower[again]
        paths[better] = rivals[better]
        main = _merge([main.of_rows(~better), second.of_rows(better[again])])
        cooled = np.isin(rivals[again], [Path.TOGETHER, Path.BACKWARD])
        searched[again] = (searched & ~better)[again] | (cooled & _searched(second, main, again))

    gains, biases = np.zeros(len(rows)), np.zeros(len(rows))
    for path, scout in scouts.items():
        biases = np.maximum(biases, scout.lower - main.estimates)
        if path.anneals:
            own, gaps = paths == path, main.estimates - scout.estimates
            gains[own] = gaps[own]
            biases[own] = np.maximum(biases, gaps - np.hypot(scout.noise, main.noise))[own]
    main = _with_unlike_particles(main, list(scouts.values()))
    biases[(main.surprises[0] > _LEAK_NATS) & ~searched] = np.inf
    return Weighed(main, gains, biases)


@dataclass(frozen=True)
class _Runner:
    evidence: Evidence
    rng: np.random.Generator
    recorder: Recorder | None
    most: float
    tick: Callable[[float], object]

    def run(self, rows: Ints, path: Path, steps: int, chains: int) -> Sample:
        chains = int(min(chains, self.most))
        drawn = self.evidence.draw(
            rows.repeat(chains), path, steps, self.rng, self.recorder, self.tick
        )
        return Sample(drawn._replace(log_weights=drawn.log_weights - np.log(chains)))

    def scout(self, rows: Ints, path: Path, steps: int, sweeps: int) -> Sample:
        if not path.anneals:
            return self.run(rows, path, 1, max(1, sweeps // 32))
        fewest = _MIN_CHAINS if path == Path.OUTPUTS else 1
        return self.run(rows, path, steps, max(fewest, sweeps // (16 * steps)))

    def follow(
        self,
        scouts: dict[Path, Sample],
        paths: Ints,
        chosen: NDArray[np.bool_],
        scout_steps: int,
        sweeps: int,
    ) -> Sample:
        """The main run of the `chosen` rows, each on its own path."""
        parts, budget = [], max(_MIN_CHAINS, int(0.7 * sweeps))
        for path, scout in scouts.items():
            if not (own := chosen & (paths == path)).any():
                continue
            steps = 1
            if path.anneals:
                # The variance of a log weight falls in proportion to the length of the schedule.
                variances = np.where(scout.counts < _MIN_CHAINS, np.inf, scout.variance)[own]
                wanted = scout_steps * variances.mean() * (2 if self.recorder else 8)
                longest = budget / max(_MIN_CHAINS, np.sqrt(budget) / 8)
                steps = max(1, int(min(max(wanted, scout_steps / 4), longest)))
            parts.append(self.run(scout.rows[own], path, steps, budget // steps).particles)
        return _merge(parts)


def _merge(parts: list[Particles]) -> Sample:
    particles = Particles.join(parts)
    return Sample(particles.take(np.argsort(particles.rows, kind="stable")))


def _searched(
    run: Sample, main: Sample, rows: NDArray[np.bool_] | slice = slice(None)
) -> NDArray[np.bool_]:
    """Whether chains that began from uniform units agree with each other, and with `main`."""
    agreed = run.effective >= np.minimum(_RELIABLE / 2, run.counts / 2 + 0.6)
    return agreed & (run.estimates + _MARKOV_NATS > main.estimates[rows])


def _with_unlike_particles(main: Sample, scouts: list[Sample]) -> Sample:
    """`main`, and the scouts' particles of kinds that it has none of.

    Two explanations of about equal mass, such as a leak and a rare cause, may each be found by one
    path alone. The paths then agree, and both are wrong; their masses have to be added.
    """
    parts = [main.particles]
    for sign, edge in zip((-1, 1), main.surprises, strict=True):
        unlike = [
            sign * (own.particles.surprises - own.spread(edge)) > _UNLIKE_NATS for own in scouts
        ]
        with np.errstate(divide="ignore"):
            shares = [
                np.log(own.total(own.weights * mask))
                for own, mask in zip(scouts, unlike, strict=True)
            ]
        masses = np.array(shares) + [own.estimates for own in scouts]
        matters = masses.max(axis=0) > main.estimates + np.log(np.minimum(main.noise, 1) / 10)
        for number, (scout, mask) in enumerate(zip(scouts, unlike, strict=True)):
            best = matters & (masses.argmax(axis=0) == number)
            parts.append(scout.particles.take(mask & scout.spread(best)))
    return _merge(parts)

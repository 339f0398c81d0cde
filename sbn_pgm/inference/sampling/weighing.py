"""Spending a budget of sweeps on each row's evidence, and judging how far to trust the result.

Every `Path` gives an estimate of p(evidence) whose mean is right. A path that misses the states
which matter gives a low one, and its weights need not show it; but an estimate is hardly ever far
too high. So the paths check each other:

1. A short run, a *scout*, goes down each path.
2. The main run takes forward draws if their weights are even enough, and else anneals the outputs.
   For a posterior, those draws are clipped.
3. A row gets another long run if a scout's estimate is credibly higher, or if the main run explains
   the evidence only by a leak. The better of the two runs is kept.
4. Explanations that only the other runs found are added to it.
5. What the other runs suggest that it still lacks is reported as its bias.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.exact.planning import Tick
from sbn_pgm.inference.sampling.evidence import KEEP_NOTHING, Evidence, Recorder
from sbn_pgm.inference.sampling.particles import MARKOV_NATS, Particles
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Weighed", "Weighing"]

_SCOUT_STEPS = 100
"""The longest schedule of a scout."""
_MAIN_SHARE = 0.7
"""The share of the budget that goes to the main run. The scouts have the rest."""
_LOG_LIKELY = -1.0
"""Evidence that is more probable than this cannot favour any state by much."""
_MIN_CHAINS = 4
"""The fewest from which a variance is taken."""
_RELIABLE = 8.0
"""The effective samples from which the spread of the weights is believed."""
_UNLIKE_NATS = 5.0
"""Particles whose surprises differ by this explain the evidence in different ways."""
_LEAK_NATS = 20.0
"""A surprise from which on a better explanation may have been missed."""
_ROUNDING_NATS = 1e-8
"""What float32 was measured to take from a log weight, for each unit and sweep."""
_FROM_UNIFORM = Path.TOGETHER, Path.BACKWARD
"""The paths that can reach any state, however rare forward draws make it."""


class Weighed(NamedTuple):
    """The result for some rows."""

    sample: Particles
    shortfalls: Floats
    """What longer schedules would still add, judging by a shorter one; 0 without annealing. For one
    row this is mostly noise, but its mean over rows is not."""
    biases: Floats
    """The nats by which the estimate is seen to fall short, or may; infinite if nothing explains
    the evidence and the chains could not search for more."""

    @property
    def doubts(self) -> Floats:
        """The error that this bias adds to a posterior probability: the mass that the estimate of
        the evidence lacks could belong to any state."""
        return np.where(np.isinf(self.biases), np.inf, -np.expm1(-self.biases) / 2)


@dataclass
class Weighing:
    """The runs for the ascending `rows` of some evidence. Every array and every sample here has an
    entry for each row.

    Args:
        evidence: What is known.
        rows: Which of its rows to weigh.
        sweeps: The budget of a row, in which a forward draw counts as a sweep. A row that is run
            again takes up to 2.4 times as many.
        rng: The source of randomness.
        recorder: What to keep of the particles. If anything, a posterior is wanted, and many
            chains are preferred to long ones.
        max_particles: The most particles of a row in one run.
        tick: Is told of the sweeps as they are done.
    """

    evidence: Evidence
    rows: Ints
    sweeps: int
    rng: np.random.Generator
    recorder: Recorder = KEEP_NOTHING
    max_particles: float = np.inf
    tick: Tick = float

    def weigh(self) -> Weighed:
        """Weighted particles for the rows."""
        if not self.evidence.has_evidence[self.rows].any():
            sample = self._run(self.rows, Path.FORWARD, 1, self.sweeps, self.recorder)
            return Weighed(sample, np.zeros(len(self.rows)), np.zeros(len(self.rows)))
        self._start()
        self._follow_higher_scouts()
        self._look_past_leaks()
        return self._result()

    def _run(self, rows: Ints, path: Path, steps: int, count: int, recorder: Recorder) -> Particles:
        """So many chains for each of some rows, whose weights add up to the estimate."""
        chains = int(min(count, self.max_particles))
        drawn = self.evidence.draw(rows.repeat(chains), path, steps, self.rng, recorder, self.tick)
        return replace(drawn, log_weights=drawn.log_weights - np.log(chains))

    def _start(self) -> None:
        """Send out the scouts, and make the main run."""
        self._scout_steps = int(np.clip(self.sweeps // 25, 2, _SCOUT_STEPS))
        self._wants_posterior = self.recorder is not KEEP_NOTHING
        self.scouts = [*map(self._scout, Path)]
        # However even their weights are, plain forward draws may miss a rare state that the
        # evidence favours. That hardly moves p(evidence), but a posterior would call the state
        # impossible. So it takes clipped draws or, as inputs cannot be clipped, chains.
        cheapest = Path.CLIPPED if self._wants_posterior else Path.FORWARD
        forward, outputs = self.scouts[cheapest], self.scouts[Path.OUTPUTS]
        self._is_allowed = np.ones((len(Path), len(self.rows)), dtype=bool)
        if self._wants_posterior:
            meets_inputs = self.sweeps * self.evidence.rarest_input >= _RELIABLE
            self._is_allowed[Path.FORWARD] = False
            self._is_allowed[Path.CLIPPED] = meets_inputs | (forward.estimates > _LOG_LIKELY)
        cheaper = forward.variance <= np.maximum(self._scout_steps * outputs.variance, 20)
        even = cheaper & (forward.effective >= _RELIABLE) & self._is_allowed[cheapest]
        self.paths: Ints = np.where(even, cheapest, Path.OUTPUTS)
        """The path of the best long run."""
        particles, self.steps = self._follow(self.paths, np.ones(len(self.rows), bool))
        self.best = Particles.join(particles)
        self.runs = [(np.full(len(self.rows), path), self.scouts[path]) for path in Path]
        """The paths and samples of the scouts and of all long runs. The path is −1 for a row that
        a long run left out; its particles then stand in from an earlier one."""
        self.runs.append((self.paths, self.best))

    def _follow_higher_scouts(self) -> None:
        """Run a row again on another path whose scout is credibly higher."""
        estimates = np.array([scout.estimates for scout in self.scouts])
        higher = np.array(
            [(run.lower > self.best.lower) | run.beats(self.best) for run in self.scouts]
        )
        higher &= self._is_allowed
        higher[self.paths, np.arange(len(self.paths))] = False
        paths = _surest(np.where(higher, estimates, -np.inf), self.scouts)
        self._run_again(paths, np.logical_or.reduce(higher))

    def _look_past_leaks(self) -> None:
        """Run a row again if a scout explained it with less surprise, or if none searched well.

        Such a scout counts even if its estimate is low, as a short schedule in a wide network
        loses many nats.
        """
        masses = np.array([scout.log_mass(self._unlike(scout, -1)) for scout in self.scouts])
        found = masses.max(axis=0) > -np.inf
        paths = np.where(found, _surest(masses, self.scouts), Path.TOGETHER)
        self._run_again(paths, found | self._unexplained(self.best))

    def _result(self) -> Weighed:
        """The best run, with what the others add to it and say about it."""
        best, (shortfalls, biases) = self.best, np.zeros((2, len(self.paths)))
        # If the bias falls only as the root of a schedule's length, the best run still lacks this
        # share of what it gained over its scout, if it is the longer of the two.
        ratios = self.steps / self._scout_steps
        share = (ratios > 1) / np.maximum(np.sqrt(ratios) - 1, 1)
        rounding = _ROUNDING_NATS * self.steps * self.evidence.net.wiring.units
        for path, scout in zip(Path, self.scouts, strict=True):
            if path.anneals:
                taken, gains = self.paths == path, best.estimates - scout.estimates
                beyond_noise = np.maximum(gains - np.hypot(scout.noise, best.noise), 0)
                shortfalls[taken] = (share * gains)[taken]
                biases[taken] = np.maximum(share * beyond_noise, rounding)[taken]
        sample = self._with_unlike_particles()
        for _, run in self.runs:
            # The mass of a less surprising explanation rests on few particles. Three standard
            # errors should reach the total that results if it is three of its own too low.
            upper = run.log_mass(self._unlike(run, -1)) + 3 * np.minimum(run.noise, MARKOV_NATS)
            hidden = (np.logaddexp(best.estimates, upper) - sample.estimates) / 3
            biases = np.max([biases, hidden, run.lower - sample.estimates], axis=0)
        # A leak that is a small part of the estimate, such as a stray pixel, can hide about its own
        # nats. Where it is most of the estimate, the runs have said nothing of the truth.
        leaks = sample.surprise_range[0]
        doubts = np.where(2 * leaks < -sample.estimates, np.maximum(leaks, biases), np.inf)
        biases = np.where(self._unexplained(sample), doubts, biases)
        return Weighed(sample, shortfalls, biases)

    def _scout(self, path: Path) -> Particles:
        steps, chains = 1, max(1, self.sweeps // 32)
        if path.anneals:
            fewest, steps = _MIN_CHAINS if path == Path.OUTPUTS else 1, self._scout_steps
            chains = max(fewest, self.sweeps // (16 * steps))
        return self._run(self.rows, path, steps, chains, self.recorder._replace(reads=1))

    def _follow(self, paths: Ints, chosen: NDArray[np.bool_]) -> tuple[list[Particles], Ints]:
        """A long run of the `chosen` rows, each on its own path: the particles, and its steps."""
        particles, lengths = [], np.ones(len(paths), np.int64)
        budget = max(_MIN_CHAINS, int(_MAIN_SHARE * self.sweeps))
        for path, scout in zip(Path, self.scouts, strict=True):
            if (taken := chosen & (paths == path)).any():
                lengths[taken] = steps = self._steps(scout, taken, budget) if path.anneals else 1
                particles.append(
                    self._run(self.rows[taken], path, steps, budget // steps, self.recorder)
                )
        return particles, lengths

    def _steps(self, scout: Particles, chosen: NDArray[np.bool_], budget: int) -> int:
        """The schedule's length for a long run of the `chosen` rows of an annealed scout."""
        # The variance of a log weight falls in proportion to the length of the schedule. The aim is
        # 1/8, or 1/2 for a posterior, which gains more from having many chains.
        variances = np.where(scout.counts < _MIN_CHAINS, np.inf, scout.variance)[chosen]
        wanted = self._scout_steps * variances.mean() * (2 if self._wants_posterior else 8)
        # A larger budget buys both longer and more chains.
        longest = budget / max(_MIN_CHAINS, np.sqrt(budget) / 8)
        return max(1, int(min(max(wanted, self._scout_steps / 4), longest)))

    def _run_again(self, paths: Ints, chosen: NDArray[np.bool_]) -> None:
        if not chosen.any():
            return
        particles, steps = self._follow(paths, chosen)
        run = Particles.join([self.best.of_rows(~chosen), *particles])
        self.runs.append((np.where(chosen, paths, -1), run))
        better = run.beats(self.best)
        self.paths, self.steps = np.where(better, [paths, steps], [self.paths, self.steps])
        self.best = Particles.join([self.best.of_rows(~better), run.of_rows(better)])

    def _unlike(self, run: Particles, sign: int) -> NDArray[np.bool_]:
        """The particles with much more (`sign` 1) or less (−1) surprise than any of the best."""
        edge = self.best.surprise_range[sign > 0]
        return sign * (run.surprises - run.spread(edge)) > _UNLIKE_NATS

    def _unexplained(self, sample: Particles) -> NDArray[np.bool_]:
        """Whether a row is all leaks, and chains from uniform units have not confirmed that.

        It takes two runs that reach the same estimate, or one whose chains agree among themselves.
        """
        votes = np.zeros(len(self.paths))
        for paths, run in self.runs:
            reached = np.isin(paths, _FROM_UNIFORM) & (
                run.estimates + MARKOV_NATS > sample.estimates
            )
            agreed = run.effective >= np.minimum(_RELIABLE / 2, run.counts / 2 + 0.6)
            votes += reached * (1 + agreed)
        return (sample.surprise_range[0] > _LEAK_NATS) & (votes < 2)

    def _with_unlike_particles(self) -> Particles:
        """The best run, and the other runs' particles of kinds that it has none of.

        Two explanations of about equal mass, such as a leak and a rare cause, may each be found by
        one path alone. The paths then agree, and both are wrong; their masses have to be added.
        """
        best, runs = self.best, [run for _, run in self.runs]
        parts = [best]
        for sign in -1, 1:
            masks = [self._unlike(run, sign) for run in runs]
            masses = np.array([run.log_mass(mask) for run, mask in zip(runs, masks, strict=True)])
            matters = masses.max(axis=0) > best.estimates + np.log(np.minimum(best.noise, 1) / 10)
            source = _surest(masses, runs)
            for number, (run, mask) in enumerate(zip(runs, masks, strict=True)):
                parts.append(run.take(mask & run.spread(matters & (source == number))))
        return Particles.join(parts)


def _surest(log_masses: Floats, runs: list[Particles]) -> Ints:
    """For each row, the run with the most mass, runs × rows, less its `selection_penalty`."""
    return (log_masses - [run.selection_penalty for run in runs]).argmax(axis=0)

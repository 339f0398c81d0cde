"""The spectrum route: running sums, with one output carried as a characteristic function.

That serves an output whose sums never merge. σ(z) = ½ + ∫₀^∞ sin(tz) / sinh(πt) dt, and
E exp(itz) is a product over independent sections. The midpoint rule with step h is off by about
exp(|z| − 2π/h), and the integrand is below rounding from t = 12. So some 2 max|z| frequencies stand
in for any number of distinct sums. The result is right to rounding in absolute terms only.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from sbn_pgm.inference.exact.arithmetic import Linear, Log
from sbn_pgm.inference.exact.layers.all_states import AllStates
from sbn_pgm.inference.exact.layers.evaluation import Evaluation
from sbn_pgm.inference.exact.layers.job import LOG_SLACK, Job
from sbn_pgm.inference.exact.layers.logit_sums import LogitSums, on_lattice
from sbn_pgm.inference.exact.layers.running_sums import (
    RunningSums,
    SumCounter,
    convolve,
    too_many_sums,
)
from sbn_pgm.inference.exact.planning import Tick
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, concatenate, constant, namespace, to_numpy
from sbn_pgm.model.coding import bit_table

__all__ = ["Spectrum"]

_HIGHEST_FREQUENCY = 12.0
_LOG_ROUNDING = -34.5
"""The log of the absolute error that rounding leaves in the quadrature: 1e-15."""


class Spectrum(RunningSums):
    """The route that carries `output` at about so many `frequencies`, beside `counts` sums."""

    name = "spectrum"

    def __init__(
        self, all_states: AllStates, counts: Floats, output: int, frequencies: int
    ) -> None:
        super().__init__(all_states, counts, values_per_mass=2 * frequencies)
        self._output = output

    @classmethod
    def planned(cls, all_states: AllStates, counter: SumCounter) -> "Spectrum | None":
        """The route, if exactly one output has weights that are not multiples of one number."""
        irregular = np.flatnonzero(~on_lattice(counter.readout)).tolist()
        if len(irregular) != 1 or not counter.log_masses:
            return None
        starts = all_states.job.sections.exit_starts
        quadrature = _Quadrature(counter.readout, starts, irregular[0], counter.log_masses)
        counts = counter.counts(quadrature.other_outputs)
        return None if counts is None else cls(all_states, counts, irregular[0], quadrature.count)

    def _logit_masses(
        self, evaluation: Evaluation, masses: Sequence[Array], tick: Tick
    ) -> Iterator[tuple[Array, Array]]:
        """Each sum of the other outputs comes twice, with this output settled off and on."""
        job, like, inputs = evaluation.job, masses[0], masses[0].shape[1]
        xp, starts = namespace(like), job.sections.exit_starts
        log_masses = [np.log(to_numpy(mass)) for mass in masses]
        quadrature = _Quadrature(to_numpy(evaluation.readout), starts, self._output, log_masses)
        if quadrature.count * inputs > job.max_message_size:
            raise too_many_sums()
        frequencies, weights = (constant(part, like) for part in quadrature.nodes_and_weights())

        def waves(section: int, batch: slice) -> Array:
            angles = constant(quadrature.terms[section], like)[:, None, None] * frequencies
            return masses[section][:, batch, None] * xp.exp(1j * angles)

        sums = LogitSums(quadrature.other_outputs, starts)
        for logits, mass in convolve(sums, waves, inputs, Linear(), job, tick):
            half, excess = mass[:, :, 0].real / 2, mass.imag @ weights
            logits = concatenate([logits, logits])
            logits[self._output, : len(mass)] = -sums.certain_logit
            logits[self._output, len(mass) :] = sums.certain_logit
            yield logits, concatenate([half - excess, half + excess], axis=0).clip(min=0)

    def _log_error(self, job: Job) -> float:
        return _LOG_ROUNDING


class _Quadrature:
    """The frequencies for one output of `readout`, given each section's outcomes × inputs."""

    def __init__(
        self, readout: Floats, starts: Ints, output: int, log_masses: Sequence[Floats]
    ) -> None:
        weights = readout[output]
        self.terms = [bit_table(b - a) @ weights[a:b] for a, b in pairwise(starts.tolist())]
        """What each outcome of each section adds to the logit. The first includes the bias."""
        self.terms[0] += weights[-1]
        self.other_outputs = np.where(np.arange(len(readout))[:, None] == output, 0.0, readout)
        """The readout that is left to the running sums."""
        self._step = 2 * np.pi / (self._largest_logit(log_masses) - LOG_SLACK)
        self.count = int(_HIGHEST_FREQUENCY / self._step) + 2

    def nodes_and_weights(self) -> tuple[Floats, Floats]:
        """Frequencies t, the first being 0, and weights w such that σ(z) = ½ + Σ w sin(tz)."""
        frequencies = (np.arange(self.count - 1) + 0.5) * self._step
        return np.append(0, frequencies), np.append(0, self._step / np.sinh(np.pi * frequencies))

    def _largest_logit(self, log_masses: Sequence[Floats]) -> float:
        """A bound that |z| passes with negligible probability, by Chernoff's inequality."""
        slopes = np.outer([-1, 1], 4.0 ** np.arange(-12, 2))[:, :, None]
        log_moments = sum(
            Log().sum(slopes[..., None] * terms[:, None] + logs, 2)
            for terms, logs in zip(self.terms, log_masses, strict=True)
        )
        return float(((log_moments - LOG_SLACK) / np.abs(slopes)).min(axis=1).max())

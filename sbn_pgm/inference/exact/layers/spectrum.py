"""The spectrum route: running sums, with one output carried as a characteristic function.

That serves an output whose sums never merge. σ(z) = ½ + ∫₀^∞ sin(tz) / sinh(πt) dt, and
E exp(itz) is a product over independent sections. The midpoint rule with step h is off by about
exp(|z| − 2π/h), and the integrand is below rounding from t = 12. So some 2 max|z| frequencies stand
in for any number of distinct sums. The result is right to rounding in absolute terms only.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sbn_pgm.inference.exact.arithmetic import Log
from sbn_pgm.inference.exact.layers.all_states import AllStates
from sbn_pgm.inference.exact.layers.job import LOG_SLACK, Evaluation, OutgrownError, Route
from sbn_pgm.inference.exact.layers.logit_sums import LogitSums, on_lattice
from sbn_pgm.inference.exact.layers.running_sums import (
    TOO_MANY_SUMS,
    RunningSums,
    convolved,
    count_sums,
)
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import Array, concatenate, constant, namespace, to_numpy
from sbn_pgm.model.coding import bit_table

__all__ = ["Spectrum"]

_HIGHEST_FREQUENCY = 12.0
_LOG_ROUNDING = -34.5
"""The log of the absolute error that rounding leaves in the quadrature: 1e-15."""


class Spectrum(RunningSums):
    """The route, for a job in which one output's weights are not multiples of one number."""

    name = "spectrum"

    @classmethod
    def planned(cls, all_states: AllStates, rival_cost: float) -> Route | None:
        """The route, if no other fits: as it cannot vouch for tiny probabilities, it comes last."""
        job = all_states.job
        if rival_cost < math.inf or job.log_slack < LOG_SLACK or not cls._may_merge(all_states):
            return None
        if (~on_lattice(job.trial.readout)).sum() != 1 or not all_states.probe:
            return None
        quadrature = _Quadrature(job.trial, all_states.probe)
        counts = count_sums(all_states, quadrature.other_outputs)
        return None if counts is None else cls(all_states, counts, 2 * quadrature.count)

    def _logit_masses(
        self, evaluation: Evaluation, masses: Sequence[Array]
    ) -> tuple[Array, Array, float]:
        """Each sum of the other outputs comes twice, with this output settled off and on."""
        quadrature, like = _Quadrature(evaluation, masses), masses[0]
        if quadrature.count * like.shape[1] > self.job.max_message_size:
            raise OutgrownError(TOO_MANY_SUMS)
        frequencies, weights = (constant(part, like) for part in quadrature.nodes_and_weights())
        sums, xp = quadrature.other_outputs, namespace(like)

        def waves(section: int) -> Array:
            angles = constant(quadrature.terms[section], like)[:, None, None] * frequencies
            return masses[section][:, :, None] * xp.exp(1j * angles)

        logits, mass = convolved(evaluation, sums, map(waves, sums.order))
        half, excess = mass[:, :, 0].real / 2, mass.imag @ weights
        logits = concatenate([logits, logits])
        logits[quadrature.output, : len(mass)] = -sums.certain_logit
        logits[quadrature.output, len(mass) :] = sums.certain_logit
        return logits, concatenate([half - excess, half + excess], 0).clip(min=0), _LOG_ROUNDING


class _Quadrature:
    """The frequencies for the irregular `output`, given the sections' outcomes × inputs."""

    def __init__(self, evaluation: Evaluation, masses: Sequence[Array]) -> None:
        readout, starts = to_numpy(evaluation.readout), evaluation.job.sections.exit_starts
        self.output = int(on_lattice(readout).argmin())
        weights, ends = readout[self.output], pairwise(np.unique(starts).tolist())
        self.terms = [bit_table(stop - start) @ weights[start:stop] for start, stop in ends]
        """What each outcome of each section adds to the logit. The first includes the bias."""
        self.terms[0] += weights[-1]
        is_other = np.arange(len(readout))[:, None] != self.output
        self.other_outputs = LogitSums(readout * is_other, starts)
        """What is left to the running sums."""
        with np.errstate(divide="ignore"):
            log_masses = [np.log(to_numpy(mass)) for mass in masses]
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

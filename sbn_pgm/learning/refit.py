"""Coefficients and effects with their errors, from a second fit of the same structure.

A prior that predicts well shrinks weights towards 0, which can erase a lone effect, and squashed
features have no slope in the user's units. So the structure is fitted again, with linear features
and a weak prior, and the errors are those of the normal distribution with the curvature there.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import complete
from sbn_pgm.learning.coefficients import COLLINEAR, MAX_VALUES, contrasts, has_codes
from sbn_pgm.learning.effects import Margins
from sbn_pgm.learning.information import information
from sbn_pgm.learning.losses import Loss, exact_loss
from sbn_pgm.learning.parameterization import Parameterization, Weights
from sbn_pgm.learning.polish import polish
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.model import Graph, Observations, Prior, Real
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import check_table_size
from sbn_pgm.model.smoothing import estimate_prior

__all__ = ["Refit", "interval_prior"]

_WEIGHT_SCALE, _BIAS_SCALE = 2.5, 10.0
"""Cauchy scales: a weight's is for a standard deviation of a real parent, or half a binary step."""
_HIDDEN_SPREAD = 1.0
"""The same for the whole logit of an unnamed hidden unit, which could otherwise learn noise."""
_MAX_SECONDS = 600
"""A refit with hidden units or gaps that is predicted to take longer is refused."""
_FILLINGS = 32
"""The completions for each row with a gap among its inputs, where not all can be listed."""
_RELEARNINGS, _RESAMPLES = 3, 12
"""Where inputs have gaps: the steps of EM for their model, and the resamples for its error."""
_STEPS = 200
"""The most steps in one round. Without a prior, hidden units may never come to rest."""
_DIFFERENCE = 1e-7
"""The step of finite differences, and about their error in nats a row."""
_FLAT, _LOADING = 1e-3, 0.01
"""A direction with less information than this is flat: its standard error is over 30 in the logit.
A coefficient is not identified if flat directions make up this share of its length."""
_OTHERWISE = "hidden=[] gives coefficients and effects, and posterior=True intervals for p(y|x)."


class _Peak(NamedTuple):
    """The best values under one prior, with the rows' information and the values' covariance."""

    values: Floats
    hessian: Floats
    covariance: Floats


def interval_prior(weights: Weights, count: float) -> WeightPrior:
    """Cauchy distributions, wide enough to leave an estimate where the rows put it."""
    wiring, standard = weights.wiring, weights.standard
    is_inward = (wiring.parents < wiring.widths[0]) & (wiring.children < wiring.starts[-2])
    tight = _HIDDEN_SPREAD / np.sqrt(max(1, wiring.widths[0]))
    scales = np.where(is_inward & (not weights.causal), tight, _WEIGHT_SCALE)
    size, scales = len(weights.start), scales / standard.spreads[wiring.parents]
    scales = np.pad(scales, (0, size - len(scales)), constant_values=_BIAS_SCALE)
    return WeightPrior(np.zeros(size), scales, np.ones(size), count)


class Refit:
    """The second fit. Nothing is computed until it is asked for, and nothing twice.

    Args:
        fitted: What the first fit trained.
        values: Where it ended.
        rows: Its training rows.
        input_prior: p(x), under which gaps in the inputs are summed out.
        has_prior: Whether it had a prior. If not, the second has none either.
    """

    def __init__(
        self,
        fitted: Parameterization,
        values: Floats,
        rows: Observations,
        input_prior: Prior,
        has_prior: bool,
    ) -> None:
        if not isinstance(fitted, Weights) or has_codes(fitted.graph):
            raise ValueError(
                "Expected a fit of weights on one-hot states, got one of a construction's logits "
                f"or of binary codes, which have no reference state. Without start=, {_OTHERWISE}"
            )
        if (size := fitted.wiring.size) > MAX_VALUES:
            raise TooLargeError(
                f"Expected at most {MAX_VALUES:,} weights and biases for standard errors, got "
                f"{size:,}. Fit fewer outputs or inputs at a time: {_OTHERWISE}"
            )
        inputs = tuple(replace(v, squash=None) if isinstance(v, Real) else v for v in rows.inputs)
        x = rows.x.toarray() if sparse.issparse(rows.x) else rows.x
        self.rows, self._input_prior = replace(rows, inputs=inputs, x=x), input_prior
        self.graph: Graph = fitted.graph.with_wiring(fitted.wiring, inputs)
        self._weights = Weights(self.graph, self.rows, causal=fitted.causal)
        self._weights.start = self._weights.values(fitted.parameters(values))
        self._count, self.has_prior = float(rows.counts.sum()), has_prior
        self._is_regression = not (self.graph.hidden or rows.has_gaps.any())

    def coefficients(self, level: float) -> pd.DataFrame:
        """The frame of `FitResult.coefficients`."""
        table, slopes = self._contrasts
        peak = self._weak if self.has_prior else self._plain
        table = table.assign(estimate=slopes @ peak.values)
        errors = np.where(self.reasons == "", _errors(slopes, peak.covariance), np.nan)
        return _with_interval(table.assign(standard_error=errors), errors, level)

    def effects(self, x: Floats, counts: Floats, level: float) -> pd.DataFrame:
        """The frame of `FitResult.effects`, averaged over these rows."""
        # Without a prior, a state that always or never occurs would seem to be known exactly.
        peak = self._weak if self.has_prior or (self.reasons != "").any() else self._plain
        filled = complete(self.graph.encoding, self._input_prior, x, _FILLINGS // 4)
        shares = np.exp(filled.log_weights) * counts[filled.rows] / counts.sum()
        parameters = self._weights.parameters(peak.values)
        margins = Margins(self.graph, parameters, filled.x, shares, self._count)
        table, slopes = margins.effects()
        errors = _errors(slopes @ self._weights.matrix, peak.covariance)
        # The training rows say nothing of an input that was constant, or a state that never came.
        errors[self._weights.standard.variances[margins.input_units] == 0] = np.nan
        table = _with_interval(table, errors, level)
        limits = np.where(table["input_state"].notna(), 1, np.inf)
        table["low"], table["high"] = table["low"].clip(-limits), table["high"].clip(None, limits)
        table.attrs["exact"] = margins.is_exact and not filled.drawn
        return table

    @cached_property
    def reasons(self) -> np.ndarray:
        """For each coefficient, why the rows cannot identify it; empty if they can.

        A prior hides this, so it is judged without one. Unnamed hidden units would then run off to
        fit noise, so there a direction is flat where the rows say less about it than the prior.
        """
        error = _DIFFERENCE**2 if self._is_regression else _DIFFERENCE
        least = _FLAT + error * self._count
        if self.graph.hidden and self.has_prior and not self._weights.causal:
            peak, least = self._weak, max(least, 2 / _WEIGHT_SCALE**2)
        else:
            peak = self._plain
        reasons = np.where(self._is_flat(peak.hessian, least), "hidden", "").astype(object)
        for reason, values in ("separation", peak.values), ("collinearity", 0 * peak.values):
            if (reasons != "").any():
                observed = self._count * information(self._first_loss(), values)
                reasons[(reasons != "") & self._is_flat(observed, _FLAT)] = reason
        return reasons

    @cached_property
    def _contrasts(self) -> tuple[pd.DataFrame, Floats]:
        table, matrix = contrasts(self.graph)
        return table, matrix @ self._weights.matrix

    @cached_property
    def _basis(self) -> Floats:
        """The directions, as columns, in which flatness is judged.

        Parents such as a year and its square hardly differ, yet the rows tell them apart, so their
        difference is stretched. Not under a prior, which would decide that difference by itself.
        """
        if self.has_prior or self.graph.hidden:
            return np.eye(len(self._weights.start))
        design = self._count * information(self._first_loss(), 0 * self._weights.start)
        curvatures, axes = np.linalg.eigh(design)
        return (
            axes / np.where(curvatures > COLLINEAR * self._count, curvatures.clip(0, 1), 1) ** 0.5
        )

    def _first_loss(self) -> Loss:
        """It is not kept, since its tables would stay in the result and in a pickle of that."""
        return self._loss(self.rows, self._input_prior)

    @cached_property
    def _weak(self) -> _Peak:
        return self._peak(interval_prior(self._weights, self._count))

    @cached_property
    def _plain(self) -> _Peak:
        return self._peak(WeightPrior.normal(self._weights.centre, np.inf, self._count))

    def _loss(self, rows: Observations, input_prior: Prior) -> Loss:
        extra = _FILLINGS * max(256, int(np.isnan(rows.x).any(axis=1).sum()))
        with suppress(TooLargeError):
            loss = exact_loss(self._weights, rows, input_prior, extra)
            seconds = loss.seconds * (_STEPS + self.graph.wiring.size)
            if self._is_regression or seconds <= _MAX_SECONDS:
                return loss
        raise TooLargeError(
            "Expected hidden units and gaps that can be summed out exactly within minutes, for "
            f"standard errors. Use fewer hidden units or rows: {_OTHERWISE}"
        )

    def _relearnt(self, loss: Loss, values: Floats) -> Prior:
        """p(x) after a step of EM. The cells that are there mislead, if outputs decide the gaps."""
        shares, cases = loss.posterior(values), self.rows.take(loss.filled.rows)
        counts, individuals = cases.counts * shares, cases.individuals * shares
        return estimate_prior(cases.inputs, loss.filled.x, counts, None, individuals)

    def _input_scatter(self, values: Floats) -> Floats:
        """The covariance of the gradient that comes from estimating p(x), by Bayesian bootstrap."""
        rows, rng, gradients = self.rows, np.random.default_rng(0), []
        lacking = rows.take(np.flatnonzero(np.isnan(rows.x).any(axis=1)))
        for _ in range(_RESAMPLES):
            counts = rows.counts * rng.gamma(rows.individuals, 1 / rows.individuals)
            drawn = estimate_prior(rows.inputs, rows.x, counts, None, rows.individuals)
            gradients.append(self._loss(lacking, drawn)(values)[1] * lacking.counts.sum())
        return np.atleast_2d(np.cov(gradients, rowvar=False))

    def _peak(self, prior: WeightPrior) -> _Peak:
        """The covariance is the inverse curvature or, with sampling weights, Huber's sandwich."""
        rows, values, loss = self.rows, self._weights.start, self._first_loss()
        lacks_inputs = bool(np.isnan(rows.x).any())
        values = polish(loss, prior, values, tolerance=1e-3 / self._count, steps=_STEPS)
        for _ in range(_RELEARNINGS * lacks_inputs):
            loss = self._loss(rows, self._relearnt(loss, values))
            values = polish(loss, prior, values, tolerance=0.01 / self._count, steps=_STEPS)
        # This round is scaled by the curvature near the peak, and so gets the last digits.
        values = polish(loss, prior, values, tolerance=1e-14, steps=_STEPS)
        basis, steps = self._basis, _DIFFERENCE * self._basis.T
        if self._is_regression:
            hessian = self._count * information(loss, values)
        else:
            gradient = loss(values)[1]
            changes = np.array([loss(values + step)[1] - gradient for step in steps])
            changes = np.linalg.solve(steps, changes)
            hessian = (changes + changes.T) * self._count / 2
        precisions = np.diag(self._count * prior.curvatures(values))
        curvatures, axes = np.linalg.eigh(basis.T @ (hessian + precisions) @ basis)
        axes = basis @ axes
        covariance = inverse = (axes / np.maximum(np.abs(curvatures), _FLAT)) @ axes.T
        if rows.sampling_weights is not None:
            check_table_size(len(values) * len(rows.y), "The rows' scores", "Fit fewer inputs.")
            logs = loss.log_probs(values)
            scores = np.linalg.solve(steps, [loss.log_probs(values + s) - logs for s in steps])
            scatter = (scores * rows.counts * rows.sampling_weights) @ scores.T
            covariance = inverse @ (scatter + precisions) @ inverse
        if lacks_inputs:
            covariance = covariance + inverse @ self._input_scatter(values) @ inverse
        return _Peak(values, hessian, covariance)

    def _is_flat(self, hessian: Floats, least: float) -> np.ndarray:
        """For each coefficient, whether it leans on a direction with less information."""
        slopes, basis = self._contrasts[1], self._basis
        curvatures, axes = np.linalg.eigh(basis.T @ hessian @ basis)
        flat = np.linalg.qr(basis @ axes[:, curvatures < least])[0]
        return np.linalg.norm(slopes @ flat, axis=1) > _LOADING * np.linalg.norm(slopes, axis=1)


def _errors(slopes: Floats, covariance: Floats) -> Floats:
    """The standard errors of quantities with these gradients, by the delta method."""
    return np.sqrt(((slopes @ covariance) * slopes).sum(axis=1))


def _with_interval(table: pd.DataFrame, errors: Floats, level: float) -> pd.DataFrame:
    margins = ndtri((1 + level) / 2) * errors
    table = table.assign(low=table["estimate"] - margins, high=table["estimate"] + margins)
    table.attrs["level"] = level
    return table

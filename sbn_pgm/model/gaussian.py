"""A normal distribution over the real inputs, whose mean may depend on the discrete ones.

With z the standardised values (0 in the gaps m), Λ their precision, Λ_mm = LLᵀ, μ the standardised
mean of a group, and s = L⁻¹ (Λ(z − μ))_m:

    log p(observed values | group) = zᵀΛμ − μᵀΛμ / 2 + sᵀs / 2 + a constant,
    z_m = L⁻ᵀ(ε − s), for standard normal ε.

So a row costs the cube of its number of gaps, and not of the number of inputs.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from sbn_pgm.model.arrays import Floats, Ints, Value, finite
from sbn_pgm.model.uniforms import Uniforms
from sbn_pgm.model.variable import Name

__all__ = ["FARTHEST", "Gaussian"]

FARTHEST = 10.0
"""In scales. A wilder value says no more about the other inputs than one this far out."""
_CHUNK_VALUES = 2**21


class Gaussian(Value):
    """Real inputs are `centres` + `scales` × N(`shifts`[group], `covariance`).

    The group is a latent node of the prior. Without a `covariance` the inputs are independent.
    """

    names: tuple[Name, ...]
    centres: Floats
    scales: Floats
    shifts: Floats
    """Groups × inputs."""
    covariance: Floats | None
    _compared = "names", "centres", "scales", "shifts", "covariance"

    def __init__(
        self,
        names: Sequence[Name],
        centres: ArrayLike,
        scales: ArrayLike,
        shifts: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
    ) -> None:
        count, what = len(names), "numbers in the model of the real inputs"
        shifts = np.zeros((1, count)) if shifts is None else shifts
        self._set(names=tuple(names), centres=finite(centres, what), scales=finite(scales, what))
        self._set(shifts=finite(shifts, what))
        self._set(covariance=None if covariance is None else finite(covariance, what))
        shapes = {self.centres.shape, self.scales.shape, self.shifts.shape[1:]}
        if self.covariance is None:
            is_valid = not self.shifts.any()
        else:
            is_valid = self.covariance.shape == (count, count)
        if shapes != {(count,)} or not is_valid or (self.scales <= 0).any():
            raise ValueError(f"Expected a centre, a scale and a covariance for {count} inputs.")

    def log_likelihoods(self, values: Floats) -> Floats:
        """Rows × groups: log p(the observed values | group), up to a constant in each row."""
        pulls = self._pulls
        logs = self._standardised(values) @ pulls.T - (pulls * self.shifts).sum(axis=1) / 2
        for rows, _, _, whitened in self._gaps(values):
            logs[rows] += (whitened**2).sum(axis=2) / 2
        return logs

    def draw(self, values: Floats, groups: Ints, uniforms: Uniforms) -> Floats:
        """Rows × draws × inputs: the values with their gaps drawn, given rows × draws of groups."""
        drawn = values[:, None].repeat(groups.shape[1], axis=1)
        for rows, columns, inverses, whitened in self._gaps(values):
            (count, gaps), each = columns.shape, np.arange(len(rows))[:, None]
            # A uniform number can round to 0 or 1, whose normal quantiles are infinite.
            noise = ndtri(uniforms(np.tile(np.arange(gaps), count)).clip(1e-16, 1 - 1e-16))
            z = noise.reshape(count, gaps, -1)
            if inverses is not None:
                z = inverses.mT @ (z - whitened[each, groups[rows]].mT)
            cells = self.centres[columns, None] + self.scales[columns, None] * z
            drawn[rows[:, None], :, columns] = cells
        return drawn

    def conditioned(self, row: Floats, kept: NDArray[np.bool_]) -> "Gaussian | None":
        """The distribution of the `kept` inputs, given the values in `row` that are not NaN."""
        if not kept.any():
            return None
        shifts, covariance, seen = self.shifts[:, kept], self.covariance, ~np.isnan(row)
        if covariance is not None:
            across = covariance[np.ix_(seen, kept)]
            slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], across)
            shifts = shifts + (self._standardised(row) - self.shifts)[:, seen] @ slopes
            covariance = covariance[np.ix_(kept, kept)] - across.T @ slopes
        names = [name for name, is_kept in zip(self.names, kept, strict=True) if is_kept]
        return Gaussian(names, self.centres[kept], self.scales[kept], shifts, covariance)

    def pooled(self, probs: Floats) -> "Gaussian":
        """The one group with the mean and covariance of a mixture of these."""
        assert self.covariance is not None
        offsets = self.shifts - (mean := probs @ self.shifts)
        covariance = self.covariance + offsets.T * probs @ offsets
        return Gaussian(self.names, self.centres, self.scales, mean[None], covariance)

    @cached_property
    def _precision(self) -> NDArray[np.floating]:
        assert self.covariance is not None
        return np.linalg.inv(self.covariance)

    @cached_property
    def _pulls(self) -> Floats:
        """Λμ for each group."""
        return self.shifts @ self._precision

    def _standardised(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            z = (values - self.centres) / self.scales
        return np.where(np.isnan(z), 0.0, z.clip(-FARTHEST, FARTHEST))

    def _gaps(self, values: Floats) -> Iterator[tuple[Ints, Ints, Floats | None, Floats]]:
        """Rows with equally many gaps; the columns of those; L⁻¹; and s, rows × groups × gaps."""
        missing = np.isnan(values)
        counts = missing.sum(axis=1)
        for count in np.unique(counts[counts > 0]).tolist():
            alike = np.flatnonzero(counts == count)
            size = len(alike) * count * (count + len(self.shifts))
            for rows in np.array_split(alike, min(len(alike), 1 + size // _CHUNK_VALUES)):
                columns = missing[rows].nonzero()[1].reshape(len(rows), count)
                if self.covariance is None:
                    yield rows, columns, None, np.zeros(0)
                    continue
                # Rows that all lack the same inputs share one factorisation.
                distinct = columns[:1] if (columns == columns[0]).all() else columns
                blocks = self._precision[distinct[:, :, None], distinct[:, None]]
                inverses = np.linalg.inv(np.linalg.cholesky(blocks))
                pulls = self._standardised(values[rows]) @ self._precision
                offsets = np.take_along_axis(pulls, columns, 1)[:, None] - self._pulls.T[columns].mT
                yield rows, columns, inverses, offsets @ inverses.mT

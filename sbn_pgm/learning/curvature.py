"""A cheap model of the loss's second derivatives, for choosing priors and for scaling steps.

The Hessian in one unit's weights is taken to be the curvature in its bias × the covariance of its
parents, and units are taken to be independent. This is the Kronecker factorisation of Martens and
Grosse (2015), with a diagonal factor for the units.
"""

import numpy as np

from sbn_pgm.learning.losses import Loss
from sbn_pgm.model.arrays import Floats

__all__ = ["Curvature", "Whitening"]

_PROBES = 8
"""The most gradients that one layer's curvatures are measured with."""
_PROBE_STEP = 1e-3
_MAX_FEATURES = 1500
"""With more features than this, their correlations are ignored."""
_MAX_CELLS = 2**22
"""The covariance comes from evenly spaced rows with at most this many features in all."""
_HIDDEN_VARIANCE = 0.25


class Curvature:
    """The curvature of `loss` in each weight and bias, where it was last measured."""

    def __init__(self, loss: Loss) -> None:
        own, rows = loss.parameterization, loss.rows
        self._loss, self._wiring = loss, own.wiring
        every = 1 + len(rows.x) * own.wiring.widths[0] // _MAX_CELLS
        features, counts = own.encoding.features(rows.x[::every]), rows.counts[::every]
        inputs = slice(own.wiring.widths[0])
        features = np.nan_to_num(
            (features - own.standard.means[inputs]) / own.standard.scales[inputs]
        )
        features *= np.sqrt(counts / counts.sum())[:, None]
        variances = np.square(features).sum(axis=0)
        self.basis: Floats | None = None
        """Features × directions: the principal axes of the features, if they are used."""
        self.first_layer = int((own.wiring.parents < len(variances)).sum())
        """The number of weights in the first layer."""
        dense = self.first_layer == len(variances) * own.wiring.widths[1]
        if dense and 0 < len(variances) <= _MAX_FEATURES:
            variances, self.basis = np.linalg.eigh(features.T @ features)
        by_unit = np.r_[
            variances.clip(0), np.full(own.wiring.units - len(variances), _HIDDEN_VARIANCE)
        ]
        self.variances: Floats = by_unit[own.wiring.parents]
        """For each weight, the variance of its parent, or of the principal axis in its place."""
        self.of_biases: Floats = np.full(own.wiring.size - own.wiring.connections, 0.25)

    @property
    def of_weights(self) -> Floats:
        """The curvature in each weight; in the first layer, along the axes of `basis`."""
        return self.of_biases[self._wiring.children - self._wiring.widths[0]] * self.variances

    def measure(self, values: Floats) -> None:
        """Measure the curvature in the biases at `values`, by differences of gradients."""
        wiring, gradient = self._wiring, self._loss(values)[1]
        biases = np.arange(wiring.connections, wiring.size)
        for layer in np.split(biases, np.cumsum(wiring.widths[1:-1])):
            for probe in range(min(_PROBES, len(layer))):
                # Units that share a probe move opposite ways in turn, so that their effects on
                # each other tend to cancel.
                own = layer[probe::_PROBES]
                steps, moved = _PROBE_STEP * (-1.0) ** np.arange(len(own)), values.copy()
                moved[own] += steps
                slopes = (self._loss(moved)[1][own] - gradient[own]) / steps
                self.of_biases[own - wiring.connections] = slopes.clip(0)


class Whitening:
    """A linear map A such that the penalised loss at values + A u has a curvature near 1 in u.

    `precisions` is the curvature of the penalty. Without a `curvature`, A is the identity.
    """

    def __init__(self, curvature: Curvature | None, precisions: Floats) -> None:
        self._basis, self._size, self._scales = None, 0, np.ones(len(precisions))
        if curvature is not None:
            self._basis, self._size = curvature.basis, curvature.first_layer
            diagonal = np.concatenate([curvature.of_weights, curvature.of_biases])
            self._scales = (diagonal + precisions) ** -0.5

    def step(self, u: Floats) -> Floats:
        """A u."""
        return self._rotated(self._scales * u, transpose=True)

    def gradient(self, gradient: Floats) -> Floats:
        """The gradient in u, from that in the values."""
        return self._scales * self._rotated(gradient.copy(), transpose=False)

    def _rotated(self, vector: Floats, transpose: bool) -> Floats:
        if self._basis is not None:
            weights = vector[: self._size].reshape(-1, len(self._basis))
            weights[:] = weights @ (self._basis.T if transpose else self._basis)
        return vector

"""The centre and the scale of each unit as a parent, over the training rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sbn_pgm.model import Graph, Observations, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.observations import moments, sparse_moments

__all__ = ["Standardization", "standardization"]

_MUTING = 1e12
"""Divides the weights of a real input that was constant. Only the optimiser's jitter sets them, and
a new row's value may be any number of units away."""


class Standardization(NamedTuple):
    """Weights are trained on (parent − mean) / scale. Each field has an entry for every unit."""

    means: Floats
    scales: Floats
    """The standard deviation of a real input, and otherwise 1."""
    variances: Floats
    """Those of the standardised parents."""
    spreads: Floats
    """Half the usual change in a standardised parent: ½ if binary, and 1 if real, or more if it is
    linear and mostly 0. Priors go by this, or a rare word would get a huge weight."""

    def with_hidden(self, inputs: int, count: int) -> "Standardization":
        """With that many binary hidden units after the units of the inputs."""
        fields = zip(self, (0.5, 1.0, 0.25, 0.5), strict=True)
        return Standardization(
            *(np.insert(a, inputs, np.full(count, value)) for a, value in fields)
        )


def standardization(graph: Graph, rows: Observations) -> Standardization:
    """That of the graph's units. Hidden variables are taken to be uniform."""
    units, counts = graph.wiring.units, rows.counts
    means, scales, spreads = np.full(units, 0.5), np.ones(units), np.full(units, 0.5)
    if graph.named_hidden is not None:
        means = 1 / graph.sizes[graph.node_of].clip(2)
    starts, one_hot = graph.unit_starts, graph.encoding.one_hot
    for node, (output, y) in enumerate(
        zip(rows.outputs, rows.y.T, strict=True), graph.first_output
    ):
        seen = y != MISSING
        means[graph.units(node)] = _shares(output, graph.heads.softmax, y[seen], counts[seen])
    variances = means * (1 - means)
    if sparse.issparse(rows.x):
        inputs = slice(len(rows.inputs))
        means[inputs], scales[inputs], variances[inputs], spreads[inputs] = _sparse_reals(rows)
        return Standardization(means, scales, variances, spreads)
    for node, (variable, column) in enumerate(zip(graph.inputs, rows.x.T, strict=True)):
        span, seen = slice(starts[node], starts[node + 1]), ~np.isnan(column)
        values, weights = (column, counts) if seen.all() else (column[seen], counts[seen])
        if isinstance(variable, Variable):
            means[span] = _shares(variable, one_hot, values.astype(np.int64), weights)
            variances[span] = means[span] * (1 - means[span])
            continue
        mean, deviation = moments(values, weights)
        # Dividing a constant by its own size keeps its rounding errors small in the gradient.
        scale = deviation or max(abs(mean), variable.scale) * _MUTING
        spread: Any = _spread(weights @ (values != 0) / (weights.sum() or 1))
        if variable.squash and len(values):
            # It keeps its scale, or squashing would only blow up what is left of a long tail.
            features = Encoding([variable], one_hot).features(values[:, None])[:, 0]
            mean, spread = np.average(features, weights=weights), 1.0
            deviation = (
                np.sqrt(np.average(((features - mean) / scale) ** 2, weights=weights)) * scale
            )
        means[span], scales[span], spreads[span] = mean, scale, spread
        variances[span] = round((deviation / scale) ** 2, 12)
    return Standardization(means, scales, variances, spreads)


def _shares(variable: Variable, one_hot: bool, positions: np.ndarray, counts: Floats) -> Floats:
    """How often each unit of a variable is on."""
    tally = np.bincount(positions, counts, variable.size) / (counts.sum() or 1)
    if variable.size <= 2:
        return tally[1:]
    if one_hot:
        return tally
    return tally @ Encoding([variable], False).features(np.arange(variable.size)[:, None])


def _spread(nonzero: Floats) -> Floats:
    """The spread of a real input that differs from 0 in this share of the rows.

    For zeros and ones it is ½ in the input's own units, as for a binary input.
    """
    rare = np.clip(nonzero, 1e-12, 0.5)
    return 0.5 / np.sqrt(rare * (1 - rare))


def _sparse_reals(rows: Observations) -> tuple[Floats, Floats, Floats, Floats]:
    means, deviations = sparse_moments(rows.x, rows.counts)
    scales = np.where(deviations > 0, deviations, np.maximum(np.abs(means), 1) * _MUTING)
    return (
        means,
        scales,
        np.sign(deviations),
        _spread(rows.counts @ (rows.x != 0) / rows.counts.sum()),
    )

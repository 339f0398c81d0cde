"""The centre and the scale of each unit as a parent, over the training rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sbn_pgm.model import Graph, Observations, Real, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import MISSING, bit_table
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

    def of_rows(self, graph: Graph, rows: Observations) -> Floats:
        """Rows × the graph's standardised units; NaN for a hidden unit or a missing state."""
        x = rows.x.toarray() if sparse.issparse(rows.x) else rows.x
        hidden = np.full((len(x), sum(graph.wiring.widths[1:-1])), np.nan)
        outputs = graph.heads.features(np.where(rows.y == MISSING, np.nan, rows.y))
        return (np.hstack([graph.encoding.features(x), hidden, outputs]) - self.means) / self.scales

    def with_hidden(self, graph: Graph) -> "Standardization":
        """With the graph's binary hidden units put in after the units of the inputs."""
        places = np.full(sum(graph.wiring.widths[1:-1]), graph.wiring.widths[0])
        fields = zip(self, (0.5, 1.0, 0.25, 0.5), strict=True)
        return Standardization(*(np.insert(array, places, value) for array, value in fields))


def standardization(graph: Graph, rows: Observations) -> Standardization:
    """That of the graph's units. Variables that no row shows are taken to be uniform."""
    counts, means = rows.counts, 1 / graph.sizes[graph.node_of].clip(2)
    scales, spreads = np.ones_like(means), np.full_like(means, 0.5)
    variances, columns = means * (1 - means), dict(enumerate(rows.y.T, graph.first_output))
    if sparse.issparse(rows.x):
        span, (mean, deviation) = slice(len(rows.inputs)), sparse_moments(rows.x, counts)
        means[span], variances[span] = mean, np.sign(deviation)
        scales[span] = np.where(deviation > 0, deviation, np.maximum(np.abs(mean), 1) * _MUTING)
        spreads[span] = _spread(counts @ (rows.x != 0) / counts.sum())
    else:
        columns |= enumerate(rows.x.T)
    for node, column in columns.items():
        variable, span = graph.variable(node), graph.units(node)
        seen = column >= 0 if isinstance(variable, Variable) else ~np.isnan(column)
        values, weights = (column, counts) if seen.all() else (column[seen], counts[seen])
        if isinstance(variable, Real):
            means[span], scales[span], variances[span], spreads[span] = _of_real(
                variable, values, weights
            )
        elif weights.any():
            shares = np.bincount(values.astype(np.int64), weights, variable.size) / weights.sum()
            if (width := span.stop - span.start) < variable.size:
                shares = shares @ bit_table(width)[: variable.size]
            means[span], variances[span] = shares, shares * (1 - shares)
        else:
            variances[span] = 0
    return Standardization(means, scales, variances, spreads)


def _of_real(variable: Real, values: Floats, counts: Floats) -> tuple[Any, ...]:
    """The four fields for one real input, from its values that are not missing."""
    mean, deviation = moments(values, counts)
    # Dividing a constant by its own size keeps its rounding errors small in the gradient.
    scale = deviation or max(abs(mean), variable.scale) * _MUTING
    if not (variable.squash and len(values)):
        nonzero = counts @ (values != 0) / (counts.sum() or 1)
        return mean, scale, np.sign(deviation), _spread(nonzero)
    # It keeps its scale, or squashing would only blow up what is left of a long tail.
    features = Encoding([variable]).features(values[:, None])[:, 0]
    mean = np.average(features, weights=counts)
    return mean, scale, round(np.average(((features - mean) / scale) ** 2, weights=counts), 12), 1


def _spread(nonzero: Floats) -> Floats:
    """The spread of a real input that differs from 0 in this share of the rows.

    For zeros and ones it is ½ in the input's own units, as for a binary input.
    """
    rare = np.clip(nonzero, 1e-12, 0.5)
    return 0.5 / np.sqrt(rare * (1 - rare))

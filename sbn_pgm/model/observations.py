"""Rows of data as arrays, with what each counts for."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, combinations, flat_index
from sbn_pgm.model.variable import Input, Real, Variable, discrete

__all__ = ["Observations", "moments", "sparse_moments"]

_ROUNDING = 1e-15
"""Values that differ by this share, as 0.1 + 0.2 and 0.3 do, are one value."""
_FENCE = 3
"""A value is wild beyond this many times the range of the central 80% of the distinct values."""
_FENCE_VALUES = 4096
_WILDEST = 1e9
"""In deviations. A value such as 1e30 saturates a unit no more than this, but stalls training."""


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows of inputs and outputs. A row stands for one or several equal individuals."""

    inputs: tuple[Input, ...]
    outputs: tuple[Variable, ...]
    x: Any
    """Rows × inputs: the position of a state, or a real number; NaN where missing. If all inputs
    are real and none is missing, it may be a `scipy.sparse.csr_array`."""
    y: Ints
    """Positions of the output states, rows × outputs; −1 where missing."""
    counts: Floats
    """What each row counts for in the likelihood: its individuals × their sampling weight."""
    dropped_rows: int = 0
    """Rows of the source that were left out for a missing cell."""
    sampling_weights: Floats | None = None
    """The weight w of one individual of each row, or None where all are 1. They are scaled so that
    the counts add up to the effective sample size, (Σ w)² / Σ w² over the individuals."""
    records: Floats | None = None
    """If the counts may be a survey's weights: how many rows of the source each row stands for."""

    @property
    def individuals(self) -> Floats:
        """How many observations each row stands for, whatever their weight."""
        weights = self.sampling_weights
        return self.counts if weights is None else (self.counts / weights).round(6)

    @property
    def has_gaps(self) -> NDArray[np.bool_]:
        """For each row, whether an input or an output is missing."""
        outputs = (self.y == MISSING).any(axis=1)
        return outputs if sparse.issparse(self.x) else outputs | np.isnan(self.x).any(axis=1)

    @property
    def cautious(self) -> "Observations":
        """The rows, with counts that may be a survey's weights taken for such."""
        if self.records is None:
            return self
        rows = replace(self, counts=self.records, records=None)
        return rows.with_sampling_weights(self.counts / self.records)

    def cell_counts(self) -> Floats:
        """Input combinations × output combinations: the counts of the rows that have no gaps."""
        inputs, whole = discrete(self.inputs), ~self.has_gaps
        cells = np.zeros((combinations(inputs), combinations(self.outputs)))
        x, y = self.x[whole].astype(np.int64), self.y[whole]
        np.add.at(cells, (flat_index(inputs, x), flat_index(self.outputs, y)), self.counts[whole])
        return cells

    def take(self, rows: Ints | slice) -> "Observations":
        """Some of the rows."""
        names = "x", "y", "counts", "sampling_weights", "records"
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{name: a[rows] for name, a in arrays.items() if a is not None})

    def with_counts(self, counts: Floats) -> "Observations":
        """The rows with other counts, less those that then count for nothing."""
        return replace(self, counts=counts).take(np.flatnonzero(counts > 0))

    def with_sampling_weights(self, weights: Floats) -> "Observations":
        """The rows, whose individuals have these positive weights. Only their ratios matter."""
        individuals, weights = self.individuals, weights / weights.max()
        weights *= (individuals @ weights) / (individuals @ weights**2)
        return replace(self, counts=individuals * weights, sampling_weights=weights)

    def with_moments(self) -> "Observations":
        """The same rows, whose real inputs know their mean and standard deviation.

        An input that has a mean already, from the user or from a start network, is left as it is.
        In the others, values beyond `_WILDEST` are pulled in, in place.
        """
        inputs, known = list(self.inputs), None
        if sparse.issparse(self.x):
            known = np.transpose(sparse_moments(self.x, self.counts)).tolist()
        for place, variable in enumerate(inputs):
            if isinstance(variable, Real) and variable.mean is None:
                mean, deviation = known[place] if known else moments(self.x[:, place], self.counts)
                inputs[place] = replace(variable, mean=mean, scale=deviation or 1.0)
                if not known and (reach := _WILDEST * deviation):
                    np.clip(column := self.x[:, place], mean - reach, mean + reach, out=column)
        return replace(self, inputs=tuple(inputs))


def sparse_moments(x: sparse.csr_array, counts: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation of each column."""
    shares = counts / counts.sum()
    means = shares @ x
    variances = shares @ x.power(2) - means**2
    return means, np.sqrt(variances * (variances > 1e-12 * means**2))


def moments(column: Floats, counts: Floats) -> tuple[float, float]:
    """The mean and standard deviation of the values that are not NaN.

    Wild values are first pulled in to a fence far outside the others, so that a code such as
    999999 among ages cannot move either figure much.
    """
    if (missing := np.isnan(column)).any():
        column, counts = column[~missing], counts[~missing]
    if not len(column) or math.isclose(column.min(), column.max(), rel_tol=_ROUNDING):
        return float(column[0]) if len(column) else 0.0, 0.0
    distinct = np.unique(column[:: 1 + len(column) // _FENCE_VALUES])
    outer = math.ceil((len(distinct) - 1) / 10)
    if (low := float(distinct[outer])) < (high := float(distinct[-1 - outer])):
        column = column.clip(low - _FENCE * (high - low), high + _FENCE * (high - low))
    # Squares of very large or very small numbers would leave the range of float64.
    size = max(-column.min(), column.max())
    column, total = column / size, counts.sum()
    mean = column @ counts / total
    variance = np.square(column - mean) @ counts / total
    return float(mean * size), float(np.sqrt(variance) * size)

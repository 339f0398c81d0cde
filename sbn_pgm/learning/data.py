"""The rows that `fit` learns from: distinct, sorted and counted."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from sbn_pgm.errors import DataWarning, listing
from sbn_pgm.files.tables import Observations, read_observations
from sbn_pgm.model import Kernel, Real
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.coding import MISSING, all_positions, combinations

__all__ = [
    "degrees_of_freedom",
    "entropy",
    "hold_out",
    "kernel_rows",
    "moments",
    "table_rows",
    "with_moments",
]


def table_rows(source: Any, inputs: Any, outputs: Any, **reading: Any) -> Observations:
    """The rows of a file or a DataFrame, with a warning if some had to be dropped."""
    rows = read_observations(source, inputs, outputs, **reading)
    if (rows.y == MISSING).all():
        names = listing(variable.name for variable in rows.outputs)
        raise ValueError(f"Expected a value of {names} in some row, got only missing cells.")
    if rows.dropped_rows:
        message = f"Dropped {rows.dropped_rows} row(s) with a missing count."
        warnings.warn(message, DataWarning, stacklevel=4)
    return rows


def kernel_rows(kernel: Kernel) -> Observations:
    """A row for each possible cell, weighted by p(x) p(y|x).

    An input that the prior excludes weighs as much as the rarest other, so it is matched too.
    """
    prior = kernel.prior
    joint = np.maximum(prior, prior[prior > 0].min())[:, None] * kernel.probs
    rows, columns = joint.nonzero()
    x, y = all_positions(kernel.inputs)[rows], all_positions(kernel.outputs)[columns]
    return Observations(
        kernel.inputs, kernel.outputs, x.astype(np.float64), y, joint[rows, columns], 0
    )


def hold_out(
    rows: Observations, share: float, rng: np.random.Generator
) -> tuple[Observations, Observations]:
    """Training and held-out rows. Single observations are split, however they were counted."""
    if not 0 < share < 1:
        raise ValueError(f"Expected a table or a share between 0 and 1 to hold out, got {share}.")
    if (fractional := rows.counts % 1 != 0).any():
        raise ValueError(
            f"Expected whole counts to hold out a share of, got {rows.counts[fractional][0]}. "
            "Pass a second table as held_out."
        )
    held = rng.binomial(rows.counts.astype(np.int64), share).astype(np.float64)
    if not 0 < held.sum() < rows.counts.sum():
        raise ValueError(
            f"Expected rows on both sides, but a share of {share} held out {held.sum():g} "
            f"of {rows.counts.sum():g}."
        )
    kept, out = (
        replace(rows, x=rows.x[counts > 0], y=rows.y[counts > 0], counts=counts[counts > 0])
        for counts in (rows.counts - held, held)
    )
    return kept, out


def with_moments(rows: Observations) -> Observations:
    """The same rows, whose real inputs know their mean and standard deviation.

    An input that has a mean already, from the user or from a start network, is left as it is.
    """
    inputs = list(rows.inputs)
    for place, variable in enumerate(inputs):
        if isinstance(variable, Real) and variable.mean is None:
            mean, deviation = moments(rows.x[:, place], rows.counts)
            inputs[place] = Real(variable.name, mean, deviation or 1.0)
    return replace(rows, inputs=tuple(inputs))


def moments(column: Floats, counts: Floats) -> tuple[float, float]:
    """The mean and standard deviation of the values that are not NaN."""
    seen = ~np.isnan(column)
    values, weights = column[seen], counts[seen]
    if not len(values) or values.min() == values.max():
        return float(values[0]) if len(values) else 0.0, 0.0
    # Squares of very large or very small numbers would leave the range of float64.
    size = np.abs(values).max()
    mean = np.average(values / size, weights=weights)
    variance = np.average((values / size - mean) ** 2, weights=weights)
    return float(mean * size), float(np.sqrt(variance) * size)


def degrees_of_freedom(rows: Observations) -> int:
    """The number of free probabilities in p(y|x), for the inputs that occur."""
    return len(distinct_rows(rows.x)[0]) * (combinations(rows.outputs) - 1)


def entropy(rows: Observations) -> float:
    """The loss of the empirical table, in nats a row, which no network can beat on these rows."""
    _, groups = distinct_rows(np.hstack([rows.x, rows.y == MISSING]))
    totals = np.bincount(groups, rows.counts)[groups]
    return float(np.average(np.log(totals) - np.log(rows.counts), weights=rows.counts))

"""A node's table from counts, under a Dirichlet prior whose strength is chosen from them."""

import numpy as np
from scipy.special import gammaln, softmax

from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import combinations, flat_index
from sbn_pgm.model.variable import discrete

__all__ = ["fewest_rows", "smoothed_table", "table_loss"]

_PSEUDO_COUNTS = np.geomspace(0.01, 30, 25)
_USUAL, _SPREAD = 0.4, 1.0
"""The median of the pseudo-count of a cell before any data, and the deviation of its logarithm."""


def smoothed_table(rows: Observations) -> Floats:
    """p(output | inputs), as states × input combinations, from the rows without a gap."""
    whole, columns, numbers = _columns(rows)
    size = rows.outputs[0].size
    table = np.full((size, combinations(discrete(rows.inputs))), 1 / size)
    table[:, columns] = _posterior_mean(_tally(rows, whole, numbers, rows.counts)).T
    return table


def table_loss(rows: Observations, folds: Floats) -> float:
    """−log p in nats for each observation in `folds`, folds × rows, under the table of the rest."""
    whole, _, numbers = _columns(rows)
    counts, loss = _tally(rows, whole, numbers, rows.counts), 0.0
    for fold in folds:
        held = _tally(rows, whole, numbers, fold)
        loss -= (held * np.log(_posterior_mean((counts - held).clip(0)))).sum()
    return loss / folds.sum()


def fewest_rows(rows: Observations) -> float:
    """The number of observations of the rarest combination of inputs."""
    whole, columns, numbers = _columns(rows)
    if len(columns) < combinations(discrete(rows.inputs)):
        return 0.0
    return float(np.bincount(numbers, rows.counts[whole]).min())


def _columns(rows: Observations) -> tuple[Ints, Ints, Ints]:
    """The rows without a gap, the table's columns that they meet, and each row's among those."""
    whole = np.flatnonzero(~np.isnan(rows.x).any(axis=1))
    columns = flat_index(discrete(rows.inputs), rows.x[whole].astype(np.int64))
    return whole, *np.unique(columns, return_inverse=True)


def _tally(rows: Observations, whole: Ints, numbers: Ints, counts: Floats) -> Floats:
    """Columns × states."""
    table = np.zeros((numbers.max(initial=-1) + 1, rows.outputs[0].size))
    np.add.at(table, (numbers, rows.y[whole, 0]), counts[whole])
    return table


def _posterior_mean(counts: Floats) -> Floats:
    """Columns × states: the mean over all pseudo-counts, each weighted by its evidence."""
    cell, totals = _PSEUDO_COUNTS[:, None], counts.sum(axis=1)
    column = cell * counts.shape[1]
    log_weights = (
        (gammaln(cell + counts[counts > 0]) - gammaln(cell)).sum(axis=1)
        - (gammaln(column + totals) - gammaln(column)).sum(axis=1)
        - (np.log(_PSEUDO_COUNTS / _USUAL) / _SPREAD) ** 2 / 2
    )
    shares = softmax(log_weights)[:, None] / (column + totals)
    return counts * shares.sum(axis=0)[:, None] + (shares * cell).sum(axis=0)[:, None]

"""Sorting the rows of a table, so that no result depends on the order in which they came."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["row_ranks", "tally_rows"]


def row_ranks(columns: Sequence[NDArray[Any]]) -> Ints:
    """Each row's number among the distinct rows, when these are sorted by column after column.

    A column holds real numbers, or positions from −1 up. The columns are packed into one integer
    key, which is replaced by its rank whenever it is full. Once the ranks tell all rows apart,
    the other columns are never looked at.
    """
    rows = len(columns[0])
    keys, size = np.zeros(rows, dtype=np.int64), 1
    twins = None
    for column in columns:
        real = column.dtype.kind == "f"
        # A real column takes a sort, so it pays to see first whether the rows are told apart.
        full = size > 1 if real else size * (int(column.max()) + 2) > 2**62
        if full and twins is None:
            keys, size = _ranks(keys)
            if size == rows:
                return keys
            twins = _examples(keys)[keys]
        if twins is not None and np.array_equal(column[twins], column, equal_nan=real):
            continue  # The column splits no group of equal rows.
        digits, base = _ranks(column) if real else (column, int(column.max()) + 2)
        keys *= base
        keys += digits
        size, twins = size * base, None
    return _ranks(keys)[0]


def tally_rows(columns: Sequence[NDArray[Any]], counts: Floats) -> tuple[Ints, Floats]:
    """One row for each distinct row with a positive count, in sorted order, and its total count."""
    ranks = row_ranks(columns)
    # Adding the smallest first makes even the rounding independent of the order of rows.
    ascending = np.argsort(counts, kind="stable")
    totals = np.bincount(ranks[ascending], counts[ascending]).astype(np.float64)
    return _examples(ranks)[totals > 0], totals[totals > 0]


def _ranks(values: NDArray[Any]) -> tuple[Ints, int]:
    ranks, distinct = pd.factorize(values, sort=True, use_na_sentinel=False)
    return ranks.astype(np.int64, copy=False), len(distinct)


def _examples(ranks: Ints) -> Ints:
    """One row of each rank."""
    rows = np.empty(ranks.max() + 1, dtype=np.int64)
    rows[ranks] = np.arange(len(ranks))
    return rows

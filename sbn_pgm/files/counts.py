"""What each row counts for, and columns of counts that the user did not name."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.errors import DataWarning
from sbn_pgm.files.ranks import row_ranks
from sbn_pgm.model import Name
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.cells import fold
from sbn_pgm.model.column import Column

__all__ = ["Weight", "numbers_rows", "read_counts", "read_weights", "refuse_unnamed_counts"]

Weight = Name | Literal[False] | None
"""The column of counts; False if the user says that there is none."""

_COUNT_NAMES = {"freq", "frequency", "count", "counts"}
_ID_NAME = re.compile(r"(.*[ _.])?(id|index)|rownames|unnamed: 0|")
_DECORATED_COUNT = re.compile(r"[<>≤≥~(\[n=$€£ ]*[0-9][0-9.,' ]*[%‰*†‡kK)\] ]*([(\[].*[)\]]| \w+)?")
_TELLING_REPEATS = 7
"""Where this many pairs of equal rows are expected, none occurs one time in a thousand."""
_MOST_FACTORS = 24
_SMALL_COUNT = 5
_SURVEY_ROWS = 32
"""No survey has as few rows as this."""


def read_counts(column: Column) -> Floats:
    """A count for each row, or NaN where it is missing."""
    counts = column.numbers()
    if (rows := counts < 0).any():
        raise column.refusal(rows, "is negative. Expected a count of 0 or more")
    return counts


def refuse_unnamed_counts(
    inputs: Sequence[Column], outputs: Sequence[Column], unused: Sequence[Column]
) -> None:
    """Refuse what looks like a frequency table: one row per combination, beside unused counts.

    The combinations may involve unused columns too. Only the first rows are looked at.
    """
    suspects = [column for column in unused if _may_be_counts(column)]
    if not suspects:
        return
    suspects.sort(key=lambda column: fold(column.name) not in _COUNT_NAMES)
    rows = len(suspects[0].values)
    given, drawn = ([Column("", c.values.head(rows)).codes for c in s] for s in (inputs, outputs))
    factors = _factors(unused, rows)
    words = [codes for column, codes in factors.items() if column not in suspects]
    for suspect in suspects if len(factors) <= _MOST_FACTORS else suspects[:1]:
        named = fold(suspect.name) in _COUNT_NAMES
        others = [codes for column, codes in factors.items() if column is not suspect]
        if any(_lists_combinations(given + more, drawn, named) for more in ([], words, others)):
            raise ValueError(
                f"The table has one row for each combination, so column {suspect.name!r} may hold "
                f"counts. If so, pass weight={suspect.name!r} (--weight). If each row counts "
                "once, pass weight=False (--no-weight)."
            )
    if fold(name := suspects[0].name) in _COUNT_NAMES:
        message = f"Each row counts once. If {name!r} holds counts, name it as the weight."
        warnings.warn(message, DataWarning, stacklevel=4)


def read_weights(
    given: list[NDArray[Any]],
    drawn: list[NDArray[Any]],
    weights: Floats,
    name: Name = "",
    unused: Sequence[Column] = (),
) -> tuple[Floats, Floats | None, Floats | None]:
    """The counts, sampling weights and `Observations.records` that a column of weights stands for.

    On rows of individuals, fractions are a survey's weights, and large whole numbers may be.

    Args:
        given: Each input's column: real numbers, or else positions in an integer type.
        drawn: Each output's column of positions.
        weights: One for each row.
        name: What the user calls them.
        unused: Other columns of the table, which may tell its combinations apart.
    """
    has_fractions = bool((weights % 1).any())
    is_doubtful = np.median(weights) > _SMALL_COUNT and fold(name) not in _COUNT_NAMES
    if not (has_fractions or is_doubtful):
        return weights, None, None
    rows = len(weights)
    others = [codes for codes in _factors(unused, rows).values() if len(codes) == rows]
    # Where every input is discrete, a table may list a single outcome for each combination.
    is_filled = all(column.dtype.kind != "f" for column in given) and (
        2 * rows >= math.prod(len(pd.unique(column)) for column in given + drawn)
    )
    if (
        _lists_combinations(given, drawn, is_filled)
        or (others and _lists_combinations(given + others, drawn, False))
        # A small table repeats its combinations once a column is dropped.
        or (is_filled and rows <= _SURVEY_ROWS and not has_fractions)
    ):
        return weights, None, None
    if has_fractions:
        return np.sign(weights), weights, None
    warnings.warn(
        f"The weights are ambiguous: they count as {weights.sum():,.0f} observations, but the "
        f"{rows:,} rows look like one individual each. If these are a survey's weights, pass them "
        "as sampling_weight (--sampling-weight), or the fit will be far too certain.",
        DataWarning,
        stacklevel=5,
    )
    return weights, None, np.sign(weights)


def numbers_rows(column: Column) -> bool:
    """Whether the column holds row numbers: whole ones, which never repeat although measurements
    in so narrow a range would, or which rise by 1 from the start or under a name such as id."""
    numbers, rows = column.loose_numbers(), len(column.values)
    if rows < 3 or not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    steps = np.diff(numbers)
    if _ID_NAME.fullmatch(fold(column.name)) and (steps > 0).all():
        return True
    is_telling = rows * (rows - 1) / 2 > _TELLING_REPEATS * (np.ptp(numbers) + 1)
    return bool(
        ((steps == 1).all() and numbers[0] in (0, 1))
        or (is_telling and len(np.unique(numbers)) == rows)
    )


def _factors(unused: Sequence[Column], rows: int) -> dict[Column, NDArray[Any]]:
    """The codes of the unused columns that repeat their values."""
    return {c: c.codes for c in unused if 1 < c.values.astype(str).nunique() <= rows / 2}


def _may_be_counts(column: Column) -> bool:
    if _ID_NAME.fullmatch(fold(column.name)):
        return False
    numbers = column.loose_numbers()
    if (is_text := np.isinf(numbers)).any():
        # Counts come as 30%, 30 cases, <5 or 12*, and some are suppressed by a letter or a word.
        is_count = ~is_text | column.spread(map(_DECORATED_COUNT.fullmatch, column.texts))
        return bool(is_count[~np.isnan(numbers)].mean() >= 0.5)
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or numbers.min() < 0:
        return False
    if fold(column.name) in _COUNT_NAMES:
        return True
    numbering = len(numbers) > 2 and (np.diff(np.sort(numbers)) == 1).all()
    return not numbering and not np.isin(numbers, (0, 1)).all()


def _lists_combinations(given: list[NDArray[Any]], drawn: list[NDArray[Any]], named: bool) -> bool:
    """Whether no row repeats, although rows that were observations would."""
    rows = len(drawn[0])
    if row_ranks(given + drawn).max() + 1 < rows:
        return False
    if named:
        return True
    # An experiment or a panel has one row for each condition too, but with a single outcome.
    conditions = row_ranks(given) if given else np.zeros(rows, dtype=np.int64)
    if (np.bincount(conditions)[conditions] > 1).mean() < 0.5:
        return False
    tallies = [np.unique(codes, return_counts=True)[1] for codes in given + drawn]
    combinations = math.prod(map(len, tallies))
    pairs = rows * (rows - 1) / 2
    expected_repeats = pairs * math.prod(tally @ (tally - 1) / 2 / pairs for tally in tallies)
    return bool(2 * rows > combinations or expected_repeats > _TELLING_REPEATS)

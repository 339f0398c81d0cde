"""Rows that are not observations: a second header, a row of units, or totals.

Totals would be counted twice. They are known by their sums.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.errors import listing
from sbn_pgm.files.ranks import row_ranks
from sbn_pgm.files.sources import Table
from sbn_pgm.files.states import GIVE_STATES
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.cells import TOTAL, answer, fold, is_missing
from sbn_pgm.model.column import Column, Mask, place

__all__ = ["refuse_repeated_header", "refuse_strays", "refuse_totals"]

_MOST_COLUMNS, _MOST_PATTERNS = 32, 64
_ROUNDING = 2e-3
"""A total that is labelled as one may be off by this share, as sums of rounded numbers are."""
_PLAINLY_TOTAL = re.compile(r"tota|sum|gesamt", re.IGNORECASE)
_SUPPRESSION, _ADJUSTMENT = 0.1, 0.03
"""Among counts, where small ones are changed or left out, a total may be off by the first share
under such a word, and by the second under one that may be a state, such as All. Both is a state
too often for that."""
_CHANCE = 0.05
"""A total under any other name may be rounded only if a true state comes so close less often."""


def refuse_repeated_header(table: Table, free: Sequence[Column]) -> None:
    """Refuse the header of a second table that was pasted below the first.

    `free` are the columns whose states are read from the data.
    """
    place_of = {name: i for i, name in enumerate(table.names) if not name.isdigit()}
    columns = table.columns + [label for label in table.labels if label.name != ""]
    found = []
    for column in columns:
        if column.numeric:
            return
        found.append(np.array([place_of.get(cell, -1) for cell in column.texts]))
        if not free or found[-1].max() < 0:
            return
    names = np.sort([places[c.codes] for places, c in zip(found, columns, strict=True)], axis=0)
    rows = (names[0] >= 0) & (np.diff(names, axis=0) > 0).all(axis=0)
    # A column called smoker may have the state smoker, but then other rows have it too.
    if rows.any() and not all(np.isin(c.codes[rows], c.codes[~rows]).all() for c in columns):
        raise ValueError(
            f"The header is repeated on {place(table.lines, rows)}. Remove it or, if those "
            f"cells are states, {GIVE_STATES}."
        )


def refuse_strays(table: Table, free: Sequence[Column]) -> None:
    """Refuse a row of units or sums that has no label to tell it by.

    Its cells occur in no other row, and one of them spoils what would be a yes/no column.
    """
    if len(free) < 2 or len(table.lines) < 20:
        return
    alone, spoils = np.ones(len(table.lines), dtype=bool), np.zeros(len(table.lines), dtype=bool)
    for column in free:
        once = np.bincount(column.codes, minlength=len(column.texts)) == 1
        alone &= once[column.codes]
        if not alone.any():
            return
        odd = column.spread([answer(c) is None and not is_missing(c) for c in column.texts])
        spoils |= odd & (odd.sum() == 1)
    if (rows := alone & spoils).any():
        cells = listing(column.text_at(rows) for column in free)
        raise ValueError(
            f"{cells} on {place(table.lines, rows)} look like units or totals. Remove them or, "
            f"if they are states, {GIVE_STATES}."
        )


def refuse_totals(
    table: Table, columns: Sequence[Column], free: Sequence[Column], counts: Floats | None
) -> None:
    """Refuse a table that has a row of totals.

    Args:
        table: The table.
        columns: Its inputs and outputs.
        free: Those of them whose states are read from the data.
        counts: What each row counts for, if a column says so.
    """
    worded = [column for column in [*free, *table.labels] if not column.numeric]
    labelled = {c: rows for c in worded if (rows := c.spread(map(TOTAL.fullmatch, c.texts))).any()}
    if counts is None:
        found = _column_sums(columns, labelled) if free or labelled else iter(())
    else:
        found = _count_sums(columns, free, labelled, np.nan_to_num(counts))
    for column, rows in found:
        otherwise = f" or, if it is a state, {GIVE_STATES}" if column in free else ""
        raise ValueError(
            f"{column.text_at(rows)!r} on {place(table.lines, rows)} looks like a row of totals. "
            f"Remove it{otherwise}."
        )


def _column_sums(
    columns: Sequence[Column], labelled: dict[Column, Mask]
) -> Iterator[tuple[Column, Mask]]:
    """Among observations: a row that holds the sums or the means of the columns."""
    for label, rows in labelled.items():
        others = [column for column in columns if column is not label]
        bare = rows.sum() == 1 and others and all(is_missing(c.text_at(rows)) for c in others)
        votes = [_summarises(column, rows, labelled=True) for column in others[:_MOST_COLUMNS]]
        if bare or votes.count(True) > votes.count(False) / 2:
            yield label, rows
    last = np.zeros(len(columns[0].values), dtype=bool)
    last[-1] = True
    if len(last) > 8 and len(columns) > 1 and all(_summarises(c, last, False) for c in columns):
        yield columns[0], last


def _summarises(column: Column, rows: Mask, labelled: bool) -> bool | None:
    """Whether `rows` hold the sum or the mean of the others, or None if the column cannot tell."""
    numbers = column.loose_numbers()
    stated, rest = numbers[rows], numbers[~rows & ~np.isnan(numbers)]
    if len(rest) < 2 * len(stated) or not np.isfinite(stated).all():
        return None
    if np.isinf(rest).all():
        return labelled  # A number under a column of words has counted them.
    if np.isinf(rest).any() or stated[-1] in rest:
        return None
    # Subtotals beside a grand total count everything twice.
    sums = stated.sum() / np.array([1, 2])
    mean = labelled and len(stated) == 1 and len(rest) > 8 and np.isclose(stated[0], rest.mean())
    return bool(mean or np.isclose(sums, rest.sum(), rtol=_ROUNDING if labelled else 1e-9).any())


def _count_sums(
    columns: Sequence[Column], free: Sequence[Column], labelled: dict[Column, Mask], counts: Floats
) -> Iterator[tuple[Column, Mask]]:
    """In a frequency table: rows whose counts are the sums of the rows that they stand for."""
    if len(columns) > _MOST_COLUMNS and not labelled:
        return  # So many columns are those of weighted observations.
    keys = {c: c.loose_numbers() if c.numeric else c.codes for c in columns}
    blank = {
        c: np.isnan(keys[c]) if c.numeric else c.spread(map(is_missing, c.texts)) for c in keys
    }
    # A label such as Total, or an empty cell, stands for every state of its column.
    wild = {c: blank[c] | labelled.get(c, False) for c in columns}
    for label, marked in labelled.items():
        alone = marked & np.all([blank[c] for c in columns if c is not label], axis=0)
        # A respondent who answered Both, as others did, may have left the other questions open.
        also_state = np.isin(label.codes, label.codes[marked & ~alone])
        alone &= ~also_state | (counts > counts.sum() / 8)
        if len(columns) > 1 and alone.any():
            yield label, alone
    has_label = np.any([np.zeros(len(counts), dtype=bool), *labelled.values()], axis=0)
    has_blank = np.any(list(blank.values()), axis=0)
    patterns = row_ranks(list(wild.values()))
    for marked in (has_label, has_label | has_blank):
        for pattern in np.unique(patterns[marked])[-_MOST_PATTERNS:]:
            rows = marked & (patterns == pattern)
            at = int(rows.argmax())
            # Empty cells mostly are missing values, so their rows must account for all the others.
            if not has_label[at] and counts[rows].sum() < (1 - _ROUNDING) * counts[~marked].sum():
                continue
            group = _groups([keys[c] for c in columns if not wild[c][at]], len(counts))
            label = next(c for c, marks in (*labelled.items(), *blank.items()) if marks[at])
            slack = _ROUNDING if fold(label.text_at(rows)) in ("", "both") else _ADJUSTMENT
            slack = _SUPPRESSION if _PLAINLY_TOTAL.search(label.text_at(rows)) else slack
            if _add_up(group, rows, ~marked, counts, slack):
                yield label, rows
    # A total under any other name comes first or last among the states of its column.
    for column in free:
        states = pd.unique(column.codes)
        for code in (states[-1], states[0]) if len(states) > 2 else ():
            rows = column.codes == code
            if np.isclose(counts[rows].sum(), counts[~rows].sum(), rtol=_SUPPRESSION):
                group = _groups([keys[c] for c in columns if c is not column], len(counts))
                if _add_up_beyond_chance(group, rows, counts):
                    yield column, rows


def _groups(keys: list[NDArray[Any]], rows: int) -> Ints:
    return row_ranks(keys) if keys else np.zeros(rows, dtype=np.int64)


def _add_up(group: Ints, totals: Mask, parts: Mask, counts: Floats, slack: float) -> bool:
    """Whether `totals` count as much as `parts`, in each group of rows that has a total."""
    stated = np.bincount(group, counts * totals)
    summed, terms = (np.bincount(group, values)[stated > 0] for values in (counts * parts, parts))
    fewer = np.bincount(group, totals)[stated > 0] < terms
    rounding = np.minimum(_rounding(counts, terms), summed / 3)
    # Subtotals beside a grand total count everything a second and a third time.
    return bool(fewer.any()) and any(
        (abs(stated[stated > 0] / times - summed) <= slack * summed + rounding).all()
        for times in (1, 2, 3)
    )


def _add_up_beyond_chance(group: Ints, totals: Mask, counts: Floats) -> bool:
    """As `_add_up`, but small counts and fixed shares such as 1 : 1 : 2 prove nothing."""
    stated, rest = np.bincount(group, counts * totals), np.bincount(group, counts * ~totals)
    parts = ~totals & (counts > 0)
    shares = counts[parts] / rest[group[parts]]
    varied = len(np.unique(shares.round(9))) > 2 and np.ptp(stated[stated > 0]) > 0
    rounding = _rounding(counts, np.bincount(group, ~totals))
    # A true state with half of n observations differs from the rest by about √n. This is how often
    # it would come as close as rounding in every group.
    chance = (0.8 * rounding / np.sqrt(stated + rest + 1)).clip(max=1).prod()
    adds_up = np.allclose(stated, rest, atol=rounding * (chance < _CHANCE))
    return bool(varied and stated.sum() >= 20 and adds_up)


def _rounding(counts: Floats, terms: NDArray[Any]) -> Floats:
    """How far a total of so many `terms` may be from their sum. Statistical offices round every
    count to a multiple of 3, 5 or 10, and the totals separately."""
    step = 0 if (counts % 1).any() else np.gcd.reduce(counts.astype(np.int64))
    return (step > 2) * step * (terms + 1) / 2

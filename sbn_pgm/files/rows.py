"""Rows that are not observations: a second header, or a row of units."""

from collections.abc import Sequence

import numpy as np

from sbn_pgm.errors import listing
from sbn_pgm.files.sources import Table
from sbn_pgm.files.states import GIVE_STATES
from sbn_pgm.model.cells import answer, is_missing
from sbn_pgm.model.column import Column, place

__all__ = ["refuse_repeated_header", "refuse_strays"]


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

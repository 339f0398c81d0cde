"""What the first rows of a file show: the header, the wanted columns, and the decimal mark."""

from collections.abc import Sequence
from typing import Any

from sbn_pgm.errors import listing
from sbn_pgm.model import Name
from sbn_pgm.model.cells import as_text, clean, fold, is_missing, readings
from sbn_pgm.model.schema import find_columns

__all__ = ["HEAD", "Header", "Row", "decimal_mark", "find_header", "header_merit", "wanted_places"]

Header = bool | Sequence[Name] | None
Row = tuple[int, list[Any]]
"""A line number and the cells of that line."""

HEAD = 100
"""The header must be among this many lines."""
_MARK_COLUMNS = 32
_NO_HEADER = "For a file without a header, pass header=False (--no-header)."


def header_merit(rows: Sequence[Row], wanted: Sequence[Name]) -> tuple[int, int, int]:
    """Of the row most like a header: the wanted names in it, its filled cells, and its place."""
    names = set(map(fold, wanted))
    best = -1, 0, 0
    for place, (_, row) in enumerate(rows):
        filled = len(row) - row.count("")
        if (len(names), filled) > best[:2]:
            found = len(names & {fold(cell) for cell in row})
            best = max(best, (found, filled, place), key=lambda merit: merit[:2])
    return best


def find_header(
    head: list[Row], wanted: Sequence[Name], header: Header, unit: str
) -> tuple[list[str], list[Row]]:
    """The names of the columns, and the rows of `head` that are data.

    Args:
        head: The first rows that are not blank.
        wanted: Names that the header should have.
        header: As in `read_table`.
        unit: "line" for a text file, "row" for a sheet.
    """
    if not head:
        raise ValueError("Expected a table, got an empty file.")
    if not header:
        width = len(head[0][1]) if unit == "line" else max(len(row) for _, row in head)
        return [str(place) for place in range(width)], head
    if header is not True:
        return [str(name) for name in header], head

    found, _, at = header_merit(head, wanted)
    names = [clean(as_text(cell)) for cell in head[at][1]]
    above, below = head[:at], head[at + 1 :]
    if all(name.isdigit() and name in _cells(above + below, i) for i, name in enumerate(names)):
        raise ValueError(f"Expected a header, got {listing(names)}. {_NO_HEADER}")
    if not found:
        wanted_places(names, wanted, headed=True)
    keys = set(map(fold, wanted))
    places = [i for i, name in enumerate(names) if fold(name) in keys]
    for line, row in above:
        if places and all(_cells([(line, row)], i) & _cells(below, i) - {""} for i in places):
            raise ValueError(f"Expected the header above the data, got data on {unit} {line}.")
    return names, below


def wanted_places(names: Sequence[Any], wanted: Sequence[Name], headed: bool) -> list[int]:
    """The place of each wanted column. `headed` says that `names` are a line of a file."""
    try:
        places = find_columns(names, wanted)
    except ValueError as error:
        if headed and (any(str(n).isdigit() for n in wanted) or all(map(str.isdigit, names))):
            raise ValueError(f"{error} {_NO_HEADER}") from None
        raise
    if len(set(places)) < len(places):
        twice = next(name for name, i in zip(wanted, places, strict=True) if places.count(i) > 1)
        raise ValueError(f"Expected each column in one role, got {twice!r} twice.")
    return places


def decimal_mark(names: list[str], data: list[Row], wanted: Sequence[Name]) -> str | None:
    """The one mark that the text in the wanted columns of numbers shows, as 0,5 does."""
    keys, shown = set(map(fold, wanted)), set()
    for place in [i for i, name in enumerate(names) if fold(name) in keys][:_MARK_COLUMNS]:
        texts = {row[place] for _, row in data if place < len(row) and isinstance(row[place], str)}
        found = [readings(text) for text in texts if not is_missing(text)]
        if 2 * found.count({}) < len(found):
            shown |= {mark for by_mark in found if len(by_mark) == 1 for mark in by_mark}
    return shown.pop() if len(shown) == 1 else None


def _cells(rows: Sequence[Row], place: int) -> set[str]:
    return {as_text(row[place]) for _, row in rows if place < len(row)}

"""The wanted columns of a text file, a workbook or a DataFrame, as text."""

import csv
import os
import re
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing, unknown
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.writing import unguard
from sbn_pgm.model import Name
from sbn_pgm.model.cells import as_text, clean, fold
from sbn_pgm.model.column import Column, Mask, place
from sbn_pgm.model.schema import find_columns

__all__ = ["WORKBOOKS", "Header", "Table", "read_columns"]

Header = bool | Sequence[Name] | None
Row = tuple[int, list[str]]
"""A line number and the cells of that line."""

WORKBOOKS = (".xlsx", ".xlsm")
_SEPARATORS = ",;\t|"
_HEAD = 100
"""The header must be among this many lines."""
_CHUNK = 256
_NO_HEADER = "For a file without a header, pass header=False (--no-header)."


@dataclass(frozen=True)
class Table:
    """The rows below the header, less the blank ones."""

    columns: list[Column]
    """The wanted columns, in the order in which they were asked for."""
    labels: list[Column]
    """Leading columns that were not asked for. They may still mark a row as a total."""
    names: list[str]
    lines: pd.Index
    """Each row's line number, or its label in a DataFrame."""

    def place(self, rows: Mask) -> str:
        """Where the first of `rows` stands, as in "line 12"."""
        return place(self.lines, rows)


def read_columns(
    source: FilePath | pd.DataFrame,
    wanted: Sequence[Name],
    header: Header,
    sheet: str | None,
    encoding: str,
) -> Table:
    """The columns called `wanted`. Case and surrounding spaces count only if ambiguous."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, wanted)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"Expected a path or a DataFrame, got a {type(source).__name__}.")
    path = Path(source).expanduser()
    if path.suffix.lower() in WORKBOOKS:
        return _from_workbook(path, wanted, header, sheet)
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".gz", ".zip"):
        raise ValueError(f"Expected a CSV, TSV or xlsx file, got {path.name}. Save it as one.")
    try:
        file = path.open(encoding=encoding, newline="")
    except LookupError:
        raise ValueError(f"Expected an encoding such as cp1252, got {encoding!r}.") from None
    try:
        with file:
            return _from_text(file, wanted, header)
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not {encoding.upper()} text. Save it as 'CSV UTF-8', or give its "
            "encoding, such as cp1252 or utf-16."
        ) from None


def _from_frame(frame: pd.DataFrame, wanted: Sequence[Name]) -> Table:
    names = [str(label) for label in frame.columns]
    places = _places(names, wanted)
    columns = [Column(name, frame.iloc[:, i]) for name, i in zip(wanted, places, strict=True)]
    leading = {"": frame.index} | ({} if 0 in places else {names[0]: frame.iloc[:, 0]})
    labels = [
        Column(name, pd.Series(values))
        for name, values in leading.items()
        if values.dtype.kind == "O" and not isinstance(values, pd.MultiIndex)
    ]
    return Table(columns, labels, names, frame.index)


def _from_text(file: Iterator[str], wanted: Sequence[Name], header: Header) -> Table:
    head = list(islice(file, _HEAD))
    if head:
        head[0] = re.sub(r'^\ufeff?("?sep=.?"?(?=\s*$))?', "", head[0])

    def merit(separator: str) -> tuple[int, int]:
        rows = [row for _, row in _split(head, separator, strict=False)]
        if header is True:
            return max((_merit(row, wanted) for row in rows), default=(0, 0))
        # A separator splits every row. So may a decimal comma, which therefore ranks lower.
        splits = min(map(len, rows), default=0) > 1
        return splits * (1 + (separator in ";\t")), sum(map(len, rows))

    separator = max(_SEPARATORS, key=merit)
    table = _from_rows(_split(chain(head, file), separator), wanted, header, text=True)
    decimal = "." if separator == "," else None
    return replace(table, columns=[replace(c, decimal=decimal) for c in table.columns])


def _split(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[Row]:
    # The csv module skips spaces before an opening quote, but not those after a closing one.
    padding = re.compile(rf'(?<!")" +(?=[{separator}\r\n]|$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"Expected matching quotes on line {line}, but: {error}.") from None


def _from_workbook(path: Path, wanted: Sequence[Name], header: Header, sheet: str | None) -> Table:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it skips.
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                sheets = {page.title: page for page in book.worksheets}
                if sheet is None:
                    sheet = _only_sheet(sheets, wanted if header is True else ())
                if sheet not in sheets:
                    raise unknown("sheet", sheet, sheets)
                return _from_rows(_sheet_rows(sheets[sheet]), wanted, header, text=False)
    except (BadZipFile, zlib.error, EOFError, KeyError, ParseError) as error:
        raise ValueError(f"Expected an xlsx workbook in {path.name}, but: {error}.") from None


def _only_sheet(sheets: dict[str, Any], wanted: Sequence[Name]) -> str:
    found = {
        title: max((_merit(row, wanted)[0] for _, row in islice(rows, _HEAD)), default=-1)
        for title, rows in zip(sheets, map(_sheet_rows, sheets.values()), strict=True)
    }
    complete = [title for title in found if found[title] == len(wanted)]
    if len(complete) > 1:
        raise ValueError(f"Expected the table on one sheet, got {listing(complete)}. Name a sheet.")
    return max(found, key=found.__getitem__)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state too small a range, which would cut rows off.
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        row = [as_text(value) for value in values]
        if "".join(row).strip():
            yield line, row


def _merit(row: list[str], wanted: Sequence[Name]) -> tuple[int, int]:
    """How much a row looks like the header: the wanted names in it, then its filled cells."""
    keys = [fold(unguard(cell)) for cell in row]
    return sum(fold(name) in keys for name in wanted), sum(map(bool, keys))


def _from_rows(rows: Iterator[Row], wanted: Sequence[Name], header: Header, text: bool) -> Table:
    unit = "line" if text else "row"
    head, above = list(islice(rows, _HEAD)), []
    if not head:
        raise ValueError("Expected a table, got an empty file.")
    if header is True:
        at = max(range(len(head)), key=lambda i: _merit(head[i][1], wanted))
        names = [clean(unguard(cell)) for cell in head[at][1]]
        above, head = head[:at], head[at + 1 :]
        if all(
            name.isdigit() and any([name] == row[i : i + 1] for _, row in above + head)
            for i, name in enumerate(names)
        ):
            raise ValueError(f"Expected a header, got {listing(names)}. {_NO_HEADER}")
    elif header:
        names = [str(name) for name in header]
    else:
        width = len(head[0][1]) if text else max(len(row) for _, row in head)
        names = [str(place) for place in range(width)]
    places = _places(names, wanted, headed=header is True)
    named = [place for place, name in enumerate(names) if name]
    kept = places + sorted({0, named[0]} - set(places))

    # Coding the cells chunk by chunk keeps four bytes for each, not a string.
    coders: list[dict[str, int]] = [defaultdict(count().__next__) for _ in kept]
    blocks = [np.empty((len(kept) + 1, 0), dtype=np.int32)]
    rows = _even(chain(head, rows), len(names), named[-1] + 1, text)
    while chunk := list(islice(rows, _CHUNK)):
        numbers, cells = zip(*chunk, strict=True)
        by_column = list(zip(*cells, strict=False))
        codes = (
            map(coder.__getitem__, by_column[i]) for coder, i in zip(coders, kept, strict=True)
        )
        blocks.append(np.fromiter(chain(*codes, numbers), np.int32).reshape(-1, len(chunk)))
    *coded, lines = np.concatenate(blocks, axis=1)

    for line, row in above:
        if len(row) > max(kept) and all(
            row[i] in coder for coder, i in zip(coders, places, strict=False)
        ):
            raise ValueError(f"Expected the header above the data, got data on {unit} {line}.")
    titles = [*wanted, *(names[place] for place in kept[len(places) :])]
    index = pd.Index(lines, name=unit)
    columns = [
        Column(
            title,
            pd.Series(
                np.array([unguard(c) if text else c for c in coder], dtype=object)[codes], index
            ),
        )
        for title, coder, codes in zip(titles, coders, coded, strict=True)
    ]
    return Table(columns[: len(places)], columns[len(places) :], names, index)


def _even(rows: Iterable[Row], width: int, named: int, text: bool) -> Iterator[Row]:
    """The rows at the header's width. In text, another width may mean that cells have shifted."""
    for line, row in rows:
        if len(row) != width:
            if text and (len(row) < named or "".join(row[named:]).strip()):
                raise ValueError(
                    f"Expected {named} cells on line {line}, got {len(row)}: {listing(row)}. "
                    "Quote cells that hold the separator, and remove notes among the data."
                )
            row = row + [""] * (width - len(row))
        yield line, row


def _places(names: list[str], wanted: Sequence[Name], headed: bool = False) -> list[int]:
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

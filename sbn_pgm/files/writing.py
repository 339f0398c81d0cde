"""Tables for spreadsheets, in which text stays text and numbers stay numbers."""

import csv
import datetime
import io
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.atomic import FilePath, replacing
from sbn_pgm.model.cells import as_state, as_text, version_twins
from sbn_pgm.model.column import Column

__all__ = ["check_table_file", "spelt_out", "unguard", "write_chunks", "write_table", "write_text"]

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT = 2**20 - 1, 2**14, 2**15 - 1
_CHUNK_CELLS = 2**20
_FORMULA = re.compile(r"['\s]*[=+\-@]")
_SIGNED = r"[-+][0-9.,]*(?:[eE][-+]?[0-9]+)?%?"
_SIGNED_NUMBER = re.compile(_SIGNED)
_MAY_BE_FORMULA = re.compile(rf"\0(?!{_SIGNED}\0)['\s=+\-@]")
_LABEL = re.compile(r"\+.*|0[0-9].*|-?[0-9]{16,}")
"""Text that a spreadsheet's number would spoil, such as a postcode or a long identifier."""
_PLAIN_TIME = re.compile(r"(19(?!00)|[2-9]\d)\d\d-\d\d-\d\d( [\d:]{8})?|[\d:]{8}")
"""A sheet has no time zones, rounds parts of a second, and starts in 1900."""


def write_table(frame: pd.DataFrame, path: FilePath) -> None:
    """Write the columns of `frame`, such as a sample, to a file, atomically.

    Text that starts with =, +, - or @ is marked, so that no spreadsheet runs it as a formula;
    `read_table` removes the mark. None and NaN are written as empty cells.

    Args:
        frame: The table. Its index is not written.
        path: A .csv, .tsv or .xlsx file.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "rows.csv")
        ...     write_table(pd.DataFrame({"sign": ["=", "a"], "n": [-1, 2]}), path)
        ...     path.read_text().split()
        ['sign,n', "'=,-1", 'a,2']
    """
    check_table_file(path, *frame.shape)
    rows = max(_CHUNK_CELLS // max(frame.shape[1], 1), 1)
    frame = frame.reset_index(drop=True)
    write_chunks((frame.iloc[i : i + rows] for i in range(0, len(frame) or 1, rows)), path)


def write_chunks(frames: Iterable[pd.DataFrame], path: FilePath) -> None:
    """As `write_table`, for frames with the same columns, of which one is in memory at a time.

    A frame whose index is called "line" holds the cells of a text file, as `read_chunks` gives
    them. In it, text such as "-0.5" is a number. If `frames` raises, the old file is kept.
    """
    suffix = check_table_file(path)
    with replacing(path) as file:
        if suffix == ".xlsx":
            _write_workbook(frames, file, path)
        else:
            write_text(frames, file, _SEPARATORS[suffix])


def check_table_file(path: FilePath, rows: int = 0, columns: int = 0) -> str:
    """The suffix of `path`, once it is known to name a format that holds such a table."""
    suffix = Path(path).suffix.lower()
    if suffix not in (*_SEPARATORS, ".xlsx"):
        raise ValueError(f"Expected a .csv, .tsv or .xlsx file name, got {Path(path).name!r}.")
    if suffix == ".xlsx" and (rows > _MAX_ROWS or columns > _MAX_COLUMNS):
        raise TooLargeError(
            f"A sheet holds {_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns, got {rows:,} and "
            f"{columns:,}. Write a .csv file."
        )
    return suffix


def write_text(frames: Iterable[pd.DataFrame], file: IO[bytes], separator: str = ",") -> None:
    """Write CSV text in UTF-8, with an apostrophe before text that looks like a formula."""
    for number, frame in enumerate(frames):
        lines: list[str] = []
        # With its own line end, CR LF, the writer quotes a cell that holds either character.
        writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=separator)
        if not number:
            writer.writerow(guard(str(name)) for name in frame.columns)
        writer.writerows(zip(*(_text_cells(Column(*item)) for item in frame.items()), strict=True))
        file.write("".join(line[:-2] + "\n" for line in lines).encode())
    file.flush()


def spelt_out(states: pd.DataFrame) -> pd.DataFrame:
    """A frame of states for a file, in which the state None must not pass for a gap."""
    for place in np.flatnonzero(states.dtypes == np.dtype(object)):
        states.isetitem(place, states.iloc[:, place].fillna("None"))
    return states


def guard(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    """The inverse of `guard`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _text_cells(column: Column) -> list[Any]:
    values = column.values
    if values.dtype == np.float64 and not values.hasnans:
        return values.tolist()
    from_text = values.index.name == "line"
    if from_text and values.dtype == object:
        cells = values.tolist()
        with suppress(TypeError):  # Cells that are not all text take the way below.
            if not _MAY_BE_FORMULA.search("\0".join(["", *cells, ""])):
                return cells

    def text(cell: object) -> str:
        written = as_text(cell)
        is_number = isinstance(cell, int | float | np.number) or (
            from_text and _SIGNED_NUMBER.fullmatch(written)
        )
        return written if is_number else guard(written)

    return np.fromiter(map(text, column.cells), object).take(column.codes).tolist()


def _write_workbook(frames: Iterable[pd.DataFrame], file: IO[bytes], path: FilePath) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    rows = 0
    try:
        for number, frame in enumerate(frames):
            check_table_file(path, rows := rows + len(frame), frame.shape[1])
            if not number:
                sheet.append([_sheet_cell(sheet, name) for name in frame.columns])
            columns = [_sheet_values(Column(name, values)) for name, values in frame.items()]
            for row in zip(*columns, strict=True):
                sheet.append([_sheet_cell(sheet, value) for value in row])
    finally:
        # Only saving removes openpyxl's temporary file, so it is done even after an error. It goes
        # to memory, since an archive that fails halfway prints a traceback when it is collected.
        book.save(content := io.BytesIO())
    file.write(content.getbuffer())


def _sheet_values(column: Column) -> list[Any]:
    """The cells of a text file become numbers, if the whole column can without loss."""
    cells = column.cells
    if column.values.index.name == "line" and not column.numeric:
        (numbers, ambiguous), texts = column.parsed, column.texts
        are_labels = any(map(_LABEL.fullmatch, texts)) or version_twins(texts)
        if not (are_labels or ambiguous.any() or np.isinf(numbers).any()):
            cells = [cell if math.isnan(n) else n for cell, n in zip(cells, numbers, strict=True)]
    return [cells[code] for code in column.codes]


def _sheet_cell(sheet: Any, value: Any) -> Any:
    """The value in a type that a sheet holds exactly, which is text if there is no other."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if isinstance(value, datetime.date | datetime.time) and _PLAIN_TIME.fullmatch(str(value)):
        return value
    value = as_state(value)
    if isinstance(value, int) and abs(value) >= 10**15:
        value = str(value)
    if isinstance(value, float) and float(f"{value:.16g}") != value:
        cell = WriteOnlyCell(sheet, repr(value))
        cell.data_type = "n"  # openpyxl would write 16 digits, where this number needs 17.
        return cell
    if not isinstance(value, str) or not value:
        return None if value == "" else value
    if ILLEGAL_CHARACTERS_RE.search(value):
        raise ValueError(f"A sheet cannot hold the control character in {value!r}. Use .csv.")
    if len(value) > _MAX_TEXT:
        raise ValueError(f"A cell holds {_MAX_TEXT:,} characters, got {len(value):,}. Use .csv.")
    cell = WriteOnlyCell(sheet, value)
    cell.data_type = "s"  # openpyxl takes "=…" for a formula and "#N/A" for an error.
    if guard(value) != value:
        cell.quotePrefix = True  # Keeps it text when somebody edits the cell.
    return cell

"""Tables for spreadsheets, in which text stays text."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.atomic import FilePath, write_atomically

__all__ = ["check_table_file", "table_text", "unguard", "write_table"]

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_MAX_ROWS, _MAX_COLUMNS = 2**20 - 1, 2**14
_FORMULA = re.compile(r"['\s]*[=+\-@]")


def guard(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    """The inverse of `guard`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_table(frame: pd.DataFrame, path: FilePath) -> None:
    """Write the columns of `frame`, such as a sample, to a .csv, .tsv or .xlsx file, atomically.

    Text that starts with =, +, - or @ is marked, so that no spreadsheet runs it as a formula;
    `read_table` removes the mark. None is written as the state "None".
    """
    suffix = check_table_file(path, *frame.shape)
    data = (
        _workbook(frame) if suffix == ".xlsx" else table_text(frame, _SEPARATORS[suffix]).encode()
    )
    write_atomically(path, data)


def check_table_file(path: FilePath, rows: int, columns: int) -> str:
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


def table_text(frame: pd.DataFrame, separator: str = ",") -> str:
    """The CSV text of `frame`, with an apostrophe before text that looks like a formula."""
    safe = pd.DataFrame({i: _guarded(column) for i, (_, column) in enumerate(frame.items())})
    header = [guard(str(name)) for name in frame.columns]
    return safe.to_csv(sep=separator, header=header, index=False, lineterminator="\n")


def _guarded(column: pd.Series) -> Any:
    if column.dtype.kind != "O":
        return column.to_numpy()
    values = column.to_numpy(dtype=object)
    texts: dict[Any, str] = {cell: guard(cell) for cell in set(values) if isinstance(cell, str)}
    texts[None] = "None"
    return pd.Series([texts.get(cell, cell) for cell in values], dtype=object)


def _workbook(frame: pd.DataFrame) -> bytes:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    texts = [frame.columns, *(column.unique() for _, column in frame.items())]
    for text in (value for values in texts for value in values if isinstance(value, str)):
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"A sheet cannot hold the control character in {text!r}. Use .csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cells(values: Iterable[object]) -> Iterable[object]:
        for value in values:
            if isinstance(value, str):
                cell = WriteOnlyCell(sheet, value)
                cell.data_type = "s"  # openpyxl takes "=…" for a formula and "#N/A" for an error.
                if guard(value) != value:
                    cell.quotePrefix = True  # Keeps it text when somebody edits the cell.
                yield cell
            else:
                yield "None" if value is None else None if pd.isna(value) else value

    sheet.append(list(cells(frame.columns)))
    for row in frame.itertuples(index=False, name=None):
        sheet.append(list(cells(row)))
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()

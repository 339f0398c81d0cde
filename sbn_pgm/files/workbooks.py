"""Reading a sheet of an xlsx workbook."""

import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pandas as pd

from sbn_pgm.errors import listing, unknown
from sbn_pgm.files.headers import HEAD, Header, Row, decimal_mark, find_header, header_merit
from sbn_pgm.model import Name

__all__ = ["SheetReader", "open_sheet"]


@contextmanager
def open_sheet(
    path: Path, wanted: Sequence[Name], header: Header, sheet: str | None
) -> Iterator["SheetReader"]:
    """A reader of the sheet called `sheet`, or else of the one that has the wanted columns."""
    import openpyxl

    try:
        with path.open("rb") as file:
            with _quietly():
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                sheets = {page.title: page for page in book.worksheets}
                if not sheets:
                    raise ValueError(
                        f"Found no sheet in {path.name}. If it is a Strict Open XML Spreadsheet "
                        "(strict OOXML), save it as an ordinary Excel Workbook or as CSV."
                    )
                if sheet is None:
                    sheet = _only_sheet(sheets, wanted if header is True else ())
                if sheet not in sheets:
                    raise unknown("sheet", sheet, sheets)
                yield SheetReader(_rows(sheets[sheet]), wanted, header)
    except (BadZipFile, zlib.error, EOFError, KeyError, ParseError) as error:
        raise ValueError(f"Expected an xlsx workbook in {path.name}, but: {error}.") from None


class SheetReader:
    """The rows below the header, less the blank ones, a chunk at a time."""

    def __init__(self, rows: Iterator[Row], wanted: Sequence[Name], header: Header) -> None:
        self.names, data = find_header(_take(rows, HEAD), wanted, header, "row")
        self.names += [""] * (max((len(row) for _, row in data), default=0) - len(self.names))
        self.decimal = decimal_mark(self.names, data, wanted)
        self._rows = chain(data, rows)

    def read(self, rows: int, places: Sequence[int], numeric: Collection[int] = ()) -> pd.DataFrame:
        """The next rows, with the columns at `places` under those numbers, in their own types."""
        chunk = _take(self._rows, rows)
        cells = [[row[i] if i < len(row) else "" for i in places] for _, row in chunk]
        index = pd.Index([number for number, _ in chunk], name="row")
        return pd.DataFrame(cells, index, list(places), dtype=object)


def _only_sheet(sheets: dict[str, Any], wanted: Sequence[Name]) -> str:
    found = {
        title: header_merit(_take(_rows(sheet), HEAD), wanted)[0] for title, sheet in sheets.items()
    }
    best = [title for title in found if found[title] == max(found.values())]
    if len(best) > 1 and found[best[0]] >= bool(wanted):
        raise ValueError(f"Expected the table on one sheet, got {listing(best)}. Name a sheet.")
    return best[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state too small a range, which would cut rows off.
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        row = ["" if value is None else value for value in values]
        while row and not str(row[-1]).strip():
            row.pop()
        if row:
            yield number, row


def _take(rows: Iterator[Row], count: int) -> list[Row]:
    with _quietly():
        return list(islice(rows, count))


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it skips.
        yield

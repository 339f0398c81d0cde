"""CSV and TSV files. pandas parses the cells, of lines that are checked and numbered here.

Left to itself pandas pads a short line, shifts the columns of a long one, and lets a stray quote
swallow rows, all in silence, and it does not say which line a row came from.
"""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing
from sbn_pgm.files.headers import HEAD, Header, Row, decimal_mark, find_header, header_merit
from sbn_pgm.files.writing import unguard
from sbn_pgm.model import Name
from sbn_pgm.model.cells import MISSING_TEXT, fold

__all__ = ["TextReader", "open_text"]

_SEPARATORS = ",;\t|"
_MOST_CHARACTERS = 2**25
"""A chunk ends here, however few rows it has."""
_PADDED_QUOTE = re.compile(r'(?<!")" +(?=[,;\t|\n]|$)')
# Before version 3.1, pandas rounds the last digit of a number correctly only when asked.
_EXACT: dict[str, Any] = (
    {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}
)


@contextmanager
def open_text(
    path: Path, wanted: Sequence[Name], header: Header, encoding: str
) -> Iterator["TextReader"]:
    """A reader of the file, which may be gzipped."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"Expected an encoding such as cp1252, got {encoding!r}.") from None
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield TextReader(file, wanted, header)
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not {encoding.upper()} text. Save it as 'CSV UTF-8', or give its "
            "encoding, such as cp1252 or utf-16."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ValueError(f"Expected gzipped text in {path.name}, but: {error}.") from None


class TextReader:
    """The rows below the header, less the blank ones, a chunk at a time."""

    def __init__(self, file: Iterator[str], wanted: Sequence[Name], header: Header) -> None:
        lines = list(islice(file, HEAD))
        if lines:
            lines[0] = re.sub(r'^\ufeff?("?sep=.?"?(?=\s*$))?', "", lines[0])
        self._separator, head = _split_head(lines, wanted, header)
        self.names, data = find_header(head, wanted, header, "line")
        if header is True and self._has_row_names(data, lines):
            self.names.insert(0, "")
        self.decimal = decimal_mark(self.names, data, wanted) or (
            "." if self._separator == "," else None
        )
        start = data[0][0] if data else head[-1][0] + "".join(head[-1][1]).count("\n") + 1
        self._records = self._checked(chain(lines[start - 1 :], file), start)

    def read(self, rows: int, places: Sequence[int], numeric: Collection[int] = ()) -> pd.DataFrame:
        """The next rows, as text, with the columns at `places` under those numbers.

        Columns in `numeric` come as numbers if all their cells are plain numbers or missing.
        """
        numbers, records, size = [], [], 0
        for number, record in islice(self._records, rows):
            numbers.append(number)
            records.append(record)
            if (size := size + len(record)) > _MOST_CHARACTERS:
                break
        if not records:
            return pd.DataFrame()
        data = "".join(records).encode().replace(b"\0", b"")
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=self._separator,
            header=None,
            usecols=list(places),
            dtype={place: object for place in places if place not in numeric},
            na_values=dict.fromkeys(numeric, MISSING_TEXT),
            keep_default_na=False,
            na_filter=bool(numeric),
            # While the mark is in doubt, a cell with either one must stay text.
            decimal=self.decimal or "\a",
            skipinitialspace=b" " in data,  # Looking for spaces slows the parser by a quarter.
            skip_blank_lines=False,
            low_memory=False,
            **_EXACT,
        )
        if b"'" in data:
            for place in set(places) - set(numeric):
                frame[place] = pd.Series(map(unguard, frame[place].tolist()), dtype=object)
        frame.index = pd.Index(np.array(numbers), name="line")
        return frame

    def _checked(self, lines: Iterator[str], number: int) -> Iterator[tuple[int, str]]:
        """The number and the text of each row, with as many cells as the header."""
        separator, width = self._separator, len(self.names)
        blank = separator + " \t\n\0\x1a\N{NO-BREAK SPACE}"
        blank_or_quote = blank + '"'
        for line in lines:
            if separator == " " or _plain_width(line, separator) != width:
                cells, spanned = _split_row(line, lines, separator, number)
                if len(spanned) > 1:
                    self._refuse_swallowed_rows(spanned, number)
                if any(cell.strip(blank) for cell in cells):
                    even = len(cells) == width and separator != " "
                    yield number, "".join(spanned) if even else self._evened(cells, number)
                number += len(spanned)
            else:
                if line.lstrip(blank_or_quote):
                    yield number, line
                number += 1

    def _evened(self, cells: list[str], number: int) -> str:
        """The row at the header's width, if only empty cells at its end make the difference."""
        width = len(self.names)
        named = max((place + 1 for place, name in enumerate(self.names) if name), default=0)
        if len(cells) != width and (len(cells) < named or "".join(cells[named:]).strip()):
            raise ValueError(
                f"Expected {named} cells on line {number}, got {len(cells)}: {listing(cells)}. "
                "Quote cells that hold the separator, and remove notes among the data."
            )
        cells = cells[:width] + [""] * (width - len(cells))
        return self._separator.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"

    def _refuse_swallowed_rows(self, spanned: list[str], number: int) -> None:
        """Refuse a quoted cell of several lines, if those look like rows of their own."""
        rows = [[cell.strip() for cell in line.split(self._separator)] for line in spanned]
        rows = [row for row in rows if any(row)]
        ditto = '"' in rows[0] and '"' in rows[-1]
        whole = all(len(row) == len(self.names) > 1 for row in rows)
        if ditto or (whole and max(len(rows), len(self.names)) > 2):
            raise ValueError(
                f"A quote on line {number} joins lines {number} to {number + len(spanned) - 1} "
                "into one row. Write out ditto marks, and remove stray quotes."
            )

    def _has_row_names(self, data: list[Row], lines: list[str]) -> bool:
        """Whether each row starts with a name that the header leaves out, as R writes tables."""
        if not data or any(len(row) != len(self.names) + 1 for _, row in data):
            return False
        if len({row[0] for _, row in data}) < len(data) or not any(row[-1] for _, row in data):
            return False
        # Without R's quotes, the extra cell may come from a decimal comma or an unnamed note.
        quoted = all(lines[number - 1].startswith('"') for number, _ in data)
        return fold(self.names[0]) != "id" and (quoted or self._separator != ",")


def _split_head(lines: list[str], wanted: Sequence[Name], header: Header) -> tuple[str, list[Row]]:
    """The separator that best brings out the header, and the first rows as it splits them."""
    heads = {separator: list(_loose_rows(lines, separator)) for separator in _SEPARATORS}

    def merit(separator: str) -> tuple[int, int]:
        if header is True:
            return header_merit(heads[separator], wanted)[:2]
        # A separator splits every row. So may a decimal comma, which therefore ranks lower.
        widths = [len(row) for _, row in heads[separator]]
        return (min(widths, default=0) > 1) * (1 + (separator in ";\t")), sum(widths)

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    if header is True and not merits[best][0]:
        heads[" "] = list(_loose_rows(lines, " "))  # As R writes tables by default.
        best = " " if merit(" ")[0] == len(wanted) else best
    return best, heads[best]


def _loose_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank. A fault is left for the reading proper to report."""
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    with suppress(csv.Error):
        for row in reader:
            if "".join(row).strip():
                yield number, [unguard(cell) for cell in row]
            number = reader.line_num + 1


def _plain_width(line: str, separator: str) -> int | None:
    """The number of cells in the line, or None unless its quotes are around whole cells."""
    if '"' not in line:
        return line.count(separator) + 1
    pieces = line.rstrip("\n").split('"')
    cells = '"'.join(pieces[::2]).split(separator)  # A lone quote stands for each quoted stretch.
    return len(cells) if 2 * cells.count('"') == len(pieces) - 1 else None


def _split_row(
    line: str, rest: Iterator[str], separator: str, number: int
) -> tuple[list[str], list[str]]:
    """The cells of the row that starts with `line`, and the lines that it spans."""
    spanned: list[str] = []

    def feed() -> Iterator[str]:
        for text in chain([line], rest):
            spanned.append(text)
            # The csv module skips spaces before an opening quote, but not after a closing one.
            yield _PADDED_QUOTE.sub('"', text) if '" ' in text else text

    try:
        cells = next(csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise ValueError(f"Expected matching quotes on line {number}, but: {error}.") from None
    return cells, spanned

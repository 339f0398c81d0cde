"""A text file, a workbook or a DataFrame: as chunks of rows, or as the wanted columns."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.formats import WORKBOOKS, loaded
from sbn_pgm.files.headers import Header, wanted_places
from sbn_pgm.files.states import looks_real
from sbn_pgm.files.text import TextReader, open_text
from sbn_pgm.files.workbooks import SheetReader, open_sheet
from sbn_pgm.model import Name
from sbn_pgm.model.cells import TOTAL, as_text
from sbn_pgm.model.column import Column

__all__ = ["Header", "Table", "read_chunks", "read_columns"]

_SAMPLE_CELLS, _CHUNK_CELLS, _CHUNK_ROWS = 2**14, 2**20, 2**15


@dataclass(frozen=True)
class Table:
    """The rows below the header, less the blank ones."""

    columns: list[Column]
    """The wanted columns, in the order in which they were asked for."""
    labels: list[Column]
    """Leading columns that were not asked for. They may still mark a row as a total."""
    unused: list[Column]
    """The first rows of every column that was not asked for. One of them may hold counts."""
    names: list[str]
    lines: pd.Index
    """Each row's line number, or its label in a DataFrame."""


def read_chunks(
    source: FilePath | pd.DataFrame, names: Sequence[Name], rows: int | None = None, **reading: Any
) -> Iterator[pd.DataFrame]:
    """All the columns of a table, a chunk of rows at a time, with their cells as written.

    The index holds line numbers and is called "line", or "row" for a workbook, so that an error
    can say where a cell stands. An empty cell is "". `attrs["decimal"]` is the file's decimal
    mark, which the schema goes by.

    Args:
        source: A CSV, TSV or xlsx file, or a DataFrame.
        names: Columns by which to find the header and the sheet. At least one must be there.
        rows: The most rows in a chunk. By default, about a million cells.
        reading: The `header`, `sheet` and `encoding` of `read_table`.
    """
    if isinstance(source := loaded(source), pd.DataFrame):
        rows = rows or _chunk_rows(_with_rows(source).shape[1])
        yield from (source.iloc[start : start + rows] for start in range(0, len(source), rows))
        return
    with _open(source, names, **reading) as reader:
        places = range(len(reader.names))
        rows = rows or _chunk_rows(len(places))
        chunk = _with_rows(reader.read(rows, places))
        while len(chunk):
            chunk.columns = pd.Index(reader.names, dtype=object)
            chunk.attrs["decimal"] = reader.decimal
            yield chunk
            chunk = reader.read(rows, places)


def read_columns(
    source: FilePath | pd.DataFrame,
    wanted: Sequence[Name],
    maybe_real: Collection[Name] = (),
    **reading: Any,
) -> Table:
    """The columns called `wanted`. Those in `maybe_real` are kept as numbers if they look real."""
    if isinstance(source := loaded(source), pd.DataFrame):
        return _from_frame(_with_rows(source), wanted)
    with _open(source, wanted, **reading) as reader:
        names = reader.names
        places = wanted_places(names, wanted, headed=reading.get("header", True) is True)
        leading = {0, next((i for i, name in enumerate(names) if name), 0)} - set(places)
        titles = dict(zip(places, wanted, strict=True)) | {i: names[i] for i in sorted(leading)}
        stores = {
            i: _Store(title, reader.decimal, maybe_real=title in maybe_real)
            for i, title in titles.items()
        }
        chunk = _with_rows(reader.read(_sample_rows(len(names)), range(len(names))))
        unused = _unused(chunk, names, places, reader.decimal)
        indexes = []
        while len(chunk):
            indexes.append(chunk.index)
            for i, store in stores.items():
                # A leading column may hold identifiers, which are not worth their memory.
                store.add(_only_labels(chunk[i], names) if i in leading else chunk[i])
            numeric = {i for i in places if stores[i].real}
            # Each column of a chunk has a fixed cost, so wide tables take more cells at a time.
            chunk = reader.read(max(_chunk_rows(len(names)), 2**12), list(stores), numeric)
    lines = indexes[0].append(indexes[1:])
    columns = [store.column(lines) for store in stores.values()]
    return Table(columns[: len(places)], columns[len(places) :], unused, names, lines)


class _Store:
    """One column of a file as it is read: a small code for each cell, or else a real number."""

    def __init__(self, name: Name, decimal: str | None, maybe_real: bool) -> None:
        self._name, self._decimal, self._maybe_real = name, decimal, maybe_real
        self._code_of: dict[str | float, int] = defaultdict(count().__next__)
        self._parts: list[NDArray[Any]] = []
        self._indexes: list[pd.Index] = []
        self.real = False

    def add(self, values: pd.Series) -> None:
        """Append the cells of a chunk."""
        column = Column(self._name, values, self._decimal)
        if not self.real and self._maybe_real and looks_real(column) and _all_numbers(column):
            if self._parts:
                self._parts = [self.column(self._indexes[0].append(self._indexes[1:])).numbers()]
            self.real = True
        if self.real:
            self._parts.append(np.array(column.numbers()))
        else:
            codes = np.array([self._code_of[_key(cell)] for cell in column.cells])
            codes = codes.astype(np.min_scalar_type(-len(self._code_of)))
            self._parts.append(codes.take(column.codes))
            self._indexes.append(values.index)

    def column(self, lines: pd.Index) -> Column:
        """All the cells so far, which the store then lets go of."""
        values: Any = np.concatenate(self._parts)
        self._parts = []
        if not self.real:
            values = pd.Categorical.from_codes(values, pd.Index(list(self._code_of), dtype=object))
        return Column(self._name, pd.Series(values, lines, copy=False), self._decimal)


def _open(
    path: Path,
    wanted: Sequence[Name],
    header: Header = True,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> AbstractContextManager[TextReader | SheetReader]:
    if path.suffix.lower() in WORKBOOKS:
        return open_sheet(path, wanted, header, sheet)
    return open_text(path, wanted, header, encoding)


def _key(cell: object) -> str | float:
    """As text, True and 1 stay apart. A sheet's 1.234 stays a number, which is not ambiguous."""
    return cell if isinstance(cell, float) and cell == cell else as_text(cell)


def _all_numbers(column: Column) -> bool:
    """Stray text is left as it is, so that a total or a second header can be called by its name."""
    numbers, ambiguous = column.parsed
    return not (np.isinf(numbers).any() or ambiguous.any())


def _only_labels(values: pd.Series, names: list[str]) -> pd.Series:
    """With every cell emptied that marks neither a total nor a repeated header."""
    cells = [cell if isinstance(cell, str) else "" for cell in values.tolist()]
    labels = {*names, *filter(TOTAL.fullmatch, {cell for cell in cells if not cell.isdigit()})}
    return pd.Series([cell if cell in labels else "" for cell in cells], dtype=object)


def _with_rows(frame: pd.DataFrame) -> pd.DataFrame:
    if not len(frame):
        raise ValueError("Expected rows of data below the header, got none.")
    return frame


def _from_frame(frame: pd.DataFrame, wanted: Sequence[Name]) -> Table:
    names = [str(label) for label in frame.columns]
    places = wanted_places(list(frame.columns), wanted, headed=False)
    decimal = frame.attrs.get("decimal", ".")
    columns = [Column(n, frame.iloc[:, i], decimal) for n, i in zip(wanted, places, strict=True)]
    leading = {"": frame.index} | ({} if 0 in places else {names[0]: frame.iloc[:, 0]})
    labels = [
        Column(name, pd.Series(values))
        for name, values in leading.items()
        if values.dtype.kind == "O" and not isinstance(values, pd.MultiIndex)
    ]
    unused = _unused(frame.iloc[: _sample_rows(len(names))], names, places, decimal)
    return Table(columns, labels, unused, names, frame.index)


def _unused(
    sample: pd.DataFrame, names: list[str], places: list[int], decimal: str | None
) -> list[Column]:
    others = sorted(set(range(len(names))) - set(places))
    return [Column(names[i], sample.iloc[:, i], decimal) for i in others]


def _sample_rows(width: int) -> int:
    return min(max(_SAMPLE_CELLS // width, 64), 2**12)


def _chunk_rows(width: int) -> int:
    return min(max(_CHUNK_CELLS // max(width, 1), 1), _CHUNK_ROWS)

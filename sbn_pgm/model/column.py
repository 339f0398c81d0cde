"""A column of a user's table, as its distinct cells or as numbers."""

import math
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.cells import (
    GAP_MARK,
    MISSING_TEXT,
    are_values,
    as_text,
    clean,
    marks_gap,
    readings,
)

__all__ = ["Column", "Mask", "place"]

Mask = NDArray[np.bool_]

_NUMBER_TYPES = ("floating", "integer", "mixed-integer-float", "boolean")


def place(index: pd.Index, rows: Mask) -> str:
    """Where the first of `rows` stands: "line 12" if the index is called line, else "row 12"."""
    return f"{'line' if index.name == 'line' else 'row'} {index[int(rows.argmax())]}"


@dataclass(frozen=True, eq=False)
class Column:
    """Row r holds `cells[codes[r]]`, so that each distinct cell is interpreted only once."""

    name: Any
    values: pd.Series
    decimal: str | None = "."
    """The decimal mark of the table that it comes from, or None if that is in doubt."""

    @property
    def numeric(self) -> bool:
        """Whether the cells are stored as numbers."""
        return self.values.dtype.kind in "biuf"

    @property
    def codes(self) -> NDArray[np.integer]:
        """For each row, the place of its cell in `cells`."""
        return self._distinct[0]

    @property
    def cells(self) -> list[Any]:
        """The distinct cells. Some may be in no row."""
        return self._distinct[1]

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells as text, without the spaces around them. Among numbers or answers, a
        mark such as - or .a is an empty cell."""
        texts = [clean(as_text(cell)) for cell in self.cells]
        marks = set() if self.numeric else set(filter(GAP_MARK.fullmatch, texts)) - MISSING_TEXT
        if marks and are_values(set(texts) - marks - MISSING_TEXT):
            return ["" if text in marks else text for text in texts]
        return texts

    def spread(self, flags: Iterable[object]) -> Mask:
        """A flag for each row, from a flag for each distinct cell."""
        return np.fromiter(map(bool, flags), bool).take(self.codes)

    def numbers(self) -> Floats:
        """A finite number for each row, or NaN where the cell is missing."""
        numbers = self.loose_numbers()
        if (
            not self.numeric
            and self._plain_objects is None
            and (rows := self.spread(self.parsed[1])).any()
        ):
            raise self.refusal(
                rows,
                "is ambiguous. Write numbers without a thousands separator, and fractions with a "
                "fourth decimal",
            )
        if (rows := np.isinf(numbers)).any():
            raise self.refusal(rows, "is not a number. Expected a finite number or an empty cell")
        return numbers

    def loose_numbers(self) -> Floats:
        """As `numbers`, but with inf for text, and the likelier reading of a cell like 1,500."""
        if self.numeric:
            return self.values.to_numpy(dtype=np.float64, na_value=np.nan)
        return (
            self.parsed[0].take(self.codes) if self._plain_objects is None else self._plain_objects
        )

    def text_at(self, rows: Mask) -> str:
        """The text of the first of `rows`."""
        return clean(as_text(self.values.iloc[int(rows.argmax())]))

    def refusal(self, rows: Mask, problem: str) -> ValueError:
        """The error for the first of `rows`."""
        text, where = self.text_at(rows), place(self.values.index, rows)
        return ValueError(f"The cell {text!r} in column {self.name!r}, {where}, {problem}.")

    @cached_property
    def parsed(self) -> tuple[Floats, Mask]:
        """For each distinct cell its number (NaN if missing, inf if text), and if that is in doubt.

        A cell such as 1,500 has two readings. Another, such as 0,5, may show the decimal mark.
        """
        if (plain := _plain_numbers(self.texts, self.decimal)) is not None:
            return plain, np.zeros(len(plain), dtype=bool)
        found = [
            dict.fromkeys(".,", cell)
            if isinstance(cell, float) and cell == cell
            else readings(text)
            for cell, text in zip(self.cells, self.texts, strict=True)
        ]
        shown = {mark for by_mark in found if len(by_mark) == 1 for mark in by_mark}
        numbers, ambiguous = np.empty(len(found)), np.zeros(len(found), dtype=bool)
        for code, (text, by_mark) in enumerate(zip(self.texts, found, strict=True)):
            if len(set(by_mark.values())) < 2:
                numbers[code] = next(
                    iter(by_mark.values()), math.nan if marks_gap(text) else math.inf
                )
            elif len(shown) == 1:
                numbers[code] = by_mark[min(shown)]
            else:
                numbers[code] = by_mark[self.decimal or "."]
                ambiguous[code] = self.decimal is None or self.decimal not in text
        return numbers, ambiguous

    @cached_property
    def _plain_objects(self) -> Floats | None:
        """The rows of a column of objects as numbers, if that needs none of our rules."""
        if self.values.dtype != object:
            return None
        if pd.api.types.infer_dtype(self.values) in _NUMBER_TYPES:
            return self.values.to_numpy(dtype=np.float64, na_value=np.nan)
        return _plain_numbers(self.values.tolist(), self.decimal)

    @cached_property
    def _distinct(self) -> tuple[NDArray[np.integer], list[Any]]:
        values = self.values
        if isinstance(values.dtype, pd.CategoricalDtype):
            codes, distinct = values.cat.codes.to_numpy(), values.cat.categories
        elif values.dtype == object:
            return _distinct_objects(values.to_numpy())
        elif self.numeric and (small := _small_whole_numbers(values.to_numpy())):
            return small
        else:
            codes, distinct = pd.factorize(values)
        # NumPy's scalars print a float32 as 0.1, where Python's would print 0.10000000149.
        cells = [*(distinct.to_numpy() if distinct.dtype.kind == "f" else distinct), math.nan]
        return np.where(codes < 0, len(cells) - 1, codes).astype(_code_type(cells)), cells


def _plain_numbers(cells: list[Any], decimal: str | None) -> Floats | None:
    """The cells at the speed of `float`, or None unless all are text that plainly is a number."""
    try:
        cells = ["nan" if cell in MISSING_TEXT or cell != cell else cell for cell in cells]
        text = "\0".join(cells)
        if "_" in text or any(mark in text for mark in ".," if mark != decimal):
            return None
        cells = text.replace(",", ".").split("\0") if decimal == "," else cells
        numbers = np.fromiter(map(float, cells), np.float64)
    except (TypeError, ValueError):
        return None
    # float also takes "Nan", which is a name.
    return numbers if np.isnan(numbers).sum() == cells.count("nan") else None


def _distinct_objects(values: NDArray[Any]) -> tuple[NDArray[np.integer], list[Any]]:
    if pd.api.types.infer_dtype(values, skipna=False) == "string":
        numbers, texts = pd.factorize(values)
        return numbers.astype(_code_type(texts)), texts.tolist()
    # These codes tell True from 1 and None from NaN, which pandas' do not.
    seen: dict[tuple[type, str], tuple[int, Any]] = {}
    codes = [seen.setdefault((type(cell), str(cell)), (len(seen), cell))[0] for cell in values]
    cells = [cell for _, cell in seen.values()]
    return np.array(codes, dtype=_code_type(cells)), cells


def _small_whole_numbers(values: NDArray[Any]) -> tuple[NDArray[np.integer], list[Any]] | None:
    """Numbers from 0 to 255 as their own codes, which is much quicker than hashing them."""
    if values.dtype.kind not in "biuf" or not len(values):
        return None
    with np.errstate(invalid="ignore"):
        codes = values.astype(np.uint8)
    if not np.array_equal(codes, values):
        return None
    return codes, np.arange(int(codes.max()) + 1).astype(values.dtype).tolist()


def _code_type(cells: Sized) -> np.dtype:
    return np.min_scalar_type(len(cells))

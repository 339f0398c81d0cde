"""What the text of one cell means. Every source is read as text, so that all of them agree."""

import datetime
import math
import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.model import Name
from sbn_pgm.model.schema import MISSING_TEXT

__all__ = [
    "NONE",
    "Column",
    "Mask",
    "as_text",
    "clean",
    "guard",
    "is_missing",
    "key",
    "number",
    "unguard",
]

Mask = NDArray[np.bool_]

NONE = "\N{ZERO WIDTH SPACE}"
"""A DataFrame's None. It reads as an empty cell, unless None is known to be a state."""

_MISSING = {*MISSING_TEXT, "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"}
_PADDING = " \0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
# No plus sign and no leading zero: "+1" and "007" are labels.
_NUMBER = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"['\s]*[=+\-@]")


@dataclass(frozen=True)
class Column:
    """A column as its distinct cells: row r holds `cells[codes[r]]`."""

    name: Name
    cells: list[str]
    codes: NDArray[np.integer]
    ordered: bool = False
    """Whether `cells` are the user's own list of states, as in a pandas Categorical."""

    def spread(self, values: list[bool]) -> Mask:
        """A value per row, from a value per distinct cell."""
        return np.array(values, dtype=bool)[self.codes]


def as_text(value: object) -> str:
    """A spreadsheet's or a DataFrame's value as a CSV file would hold it."""
    if isinstance(value, str):
        return value
    if pd.isna(value) is True:
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def clean(cell: str) -> str:
    """The cell without the spaces around it, and with its accents composed."""
    return unicodedata.normalize("NFC", cell.strip().strip(_PADDING))


def key(cell: object) -> str:
    """The text that all spellings of one name or state share."""
    return " ".join(unicodedata.normalize("NFKC", clean(str(cell))).casefold().split())


def is_missing(cell: str) -> bool:
    """Whether the cell says that there is no answer."""
    return clean(cell) in _MISSING


def number(text: str) -> int | float | None:
    """The finite number that `text` spells, as an int if it is whole."""
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        return None
    if text.lstrip("-").isdigit():
        return int(text)
    return int(value) if value.is_integer() else value


def guard(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    """The inverse of `guard`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

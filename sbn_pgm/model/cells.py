"""What one cell means: a missing value, a number, a yes or no, or a spelling of a state."""

import datetime
import math
import re
import unicodedata
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

__all__ = [
    "ANSWERS",
    "Spellings",
    "answer",
    "as_text",
    "clean",
    "fold",
    "is_missing",
    "meaning",
    "number",
    "readings",
]

ANSWERS = (("no", "yes"), ("false", "true"), ("n", "y"), (0, 1))
"""The meanings of a negative and a positive answer."""

_ANSWER = {word: bit for pair in ANSWERS for bit, word in enumerate(pair)}
_MISSING = {"", "?", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"}
_MISSING |= {"NULL", "null", "#NULL!", "\\N"}  # As databases and SPSS write it.
_PADDING = " \0\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
# No plus sign and no leading zero: "+1" and "007" are labels.
_NUMBER = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WRITTEN = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?[0-9])([0-9]*|[1-9][0-9]{{0,2}}([{other} '’][0-9]{{3}})+)"
        rf"([{mark}][0-9]*)?(e[-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}


def as_text(cell: object) -> str:
    """A spreadsheet's or a DataFrame's value as a CSV file would hold it."""
    if isinstance(cell, str):
        return str(cell)
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, datetime.datetime | np.datetime64):
        return str(pd.Timestamp(cell)).removesuffix(" 00:00:00")
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(cell))
    return str(cell)


def clean(text: str) -> str:
    """The text without the spaces around it, and with its accents composed."""
    return unicodedata.normalize("NFC", text.strip().strip(_PADDING))


def fold(value: object) -> str:
    """The text that spellings of one name or state share, whatever their case and spaces."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFKC", clean(str(value))).replace("\N{MINUS SIGN}", "-")
    return " ".join(text.casefold().split())


def is_missing(cell: object) -> bool:
    """Whether the cell says that nothing was observed."""
    return clean(as_text(cell)) in _MISSING


def number(text: str) -> int | float | None:
    """The finite number that `text` spells plainly, as an int if it is whole."""
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        return None
    if text.lstrip("-").isdigit():
        return int(text)
    return int(value) if value.is_integer() else value


def readings(text: str) -> dict[str, float]:
    """The number in `text` under each decimal mark that fits it.

    Example:
        >>> readings("0,5"), readings("1,500")
        ({',': 0.5}, {'.': 1500.0, ',': 1.5})
    """
    text = fold(text)
    return {
        mark: float(re.sub(rf"[^-+e0-9{mark}]", "", text).replace(",", "."))
        for mark, pattern in _WRITTEN.items()
        if pattern.fullmatch(text)
    }


def meaning(text: str) -> str | int | float:
    """The number in a cell, or else its folded text without a closing full stop."""
    folded = fold(text)
    value = number(folded)
    return (folded.rstrip(".") or folded) if value is None else value


def answer(text: str) -> int | None:
    """1 for yes, y, true or 1 in any spelling, 0 for their opposites, else None."""
    return _ANSWER.get(meaning(text))


class Spellings:
    """The rules by which a cell is matched to one of a variable's states.

    They run from strict to loose, and the first under which the cell is like any state decides.
    """

    def __init__(self, states: Sequence[Hashable]) -> None:
        self._exact = {state: position for position, state in enumerate(states)}
        self._alike: dict[tuple[str, Hashable], list[int]] = {}
        for position, state in enumerate(states):
            for key in _keys(str(state)):
                self._alike.setdefault(key, []).append(position)
        # In a column of 0, 1 and 2, "yes" is not the 1.
        self._answers = all(state is None or answer(str(state)) is not None for state in states)

    def find(self, cell: object) -> int | None:
        """The position of the state that `cell` spells, or None if there is not exactly one."""
        if isinstance(cell, Hashable) and cell is not pd.NA and cell in self._exact:
            return self._exact[cell]
        text = as_text(cell)
        if is_missing(text):
            return self._exact.get(clean(text)) if isinstance(cell, str) else None
        for key in _keys(text):
            if key in self._alike and (key[0] != "answer" or self._answers):
                return _only(self._alike[key])
        return _only([self._exact[n] for n in set(readings(text).values()) if n in self._exact])


def _keys(text: str) -> list[tuple[str, Hashable]]:
    keys: list[tuple[str, Hashable]] = [
        ("text", clean(text)),
        ("folded", fold(text)),
        ("meaning", meaning(text)),
    ]
    return keys if answer(text) is None else [*keys, ("answer", answer(text))]


def _only(positions: list[int]) -> int | None:
    return positions[0] if len(positions) == 1 else None

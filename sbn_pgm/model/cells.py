"""What one cell means: a missing value, a number, a yes or no, or a spelling of a state."""

import datetime
import math
import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

__all__ = [
    "ANSWERS",
    "GAP_MARK",
    "MISSING_TEXT",
    "TOTAL",
    "Spellings",
    "answer",
    "are_values",
    "as_state",
    "as_text",
    "clean",
    "fold",
    "is_missing",
    "marks_gap",
    "meaning",
    "number",
    "readings",
    "version_twins",
]

ANSWERS = (("no", "yes"), ("false", "true"), ("n", "y"), (0, 1))
"""The meanings of a negative and a positive answer."""

_ANSWER = {word: bit for pair in ANSWERS for bit, word in enumerate(pair)}
MISSING_TEXT = {"", "?", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"}
MISSING_TEXT |= {"NULL", "null", "#NULL!", "\\N"}  # As databases and SPSS write it.
GAP_MARK = re.compile(
    r"[-–—_.:?*]+|\.+[a-z_]|\[[a-z]\]|[(<#]?(null|(?-i:NAN)|n[./]?\s?a\.?|missing)[)>]?",
    re.IGNORECASE,
)
"""How statistical offices, Stata, SAS and people mark a gap. Among words these may be states."""
TOTAL = re.compile(
    r"\W*(all|any|both|overall|combined|sum|summe|totaa?l[ei]?|(ins)?gesamt|mean|average"
    r"|(all|both|(sub-?)?totals?)\W.*|(.*\W)?(sub-?)?totals?)\W*",
    re.IGNORECASE,
)
"""Labels that a row of totals may have. They may just as well be states."""

_VERSION = re.compile(r"[0-9]+(\.(0|[1-9][0-9]*))?")
_MIDNIGHT = re.compile(r"((?<=\d{4}-\d\d-\d\d)|(?<=\d days))[ t]00:00(:00(\.0+)?)?$")
_ROUNDING = 1e-14
"""A spreadsheet keeps 15 digits of a fraction, and so changes it by less than this share."""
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
    if isinstance(cell, bytes):
        return cell.decode()
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, datetime.datetime | np.datetime64):
        return str(pd.Timestamp(cell)).removesuffix(" 00:00:00")
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(cell))
    return str(cell)


def as_state(cell: object) -> str | int | float | None:
    """A value of any type as a state: a finite number, a boolean or None, or else its text."""
    if isinstance(cell, float | np.floating):
        # By way of text, a float32 of 0.1 becomes 0.1 and not 0.10000000149.
        return float(str(cell)) if math.isfinite(cell) else as_text(cell)
    if isinstance(cell, np.integer | np.bool_) and not isinstance(cell, np.timedelta64):
        return cell.item()
    return cell if cell is None or isinstance(cell, int) else as_text(cell)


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
    return clean(as_text(cell)) in MISSING_TEXT


def marks_gap(cell: object) -> bool:
    """Whether the cell is missing if it stands among numbers, or among answers such as yes."""
    return is_missing(cell) or bool(GAP_MARK.fullmatch(clean(as_text(cell))))


def are_values(texts: Iterable[str]) -> bool:
    """Whether these are numbers or answers, and more than one: beside 1 alone, a dash may be 0."""
    values = {
        meaning(text) if readings(text) or answer(text) is not None else None for text in texts
    }
    return None not in values and len(values) > 1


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


def version_twins(texts: Collection[str]) -> tuple[str, str] | None:
    """Two cells such as 3.1 and 3.10, if all could be versions, which 3.05 or -1 could not."""
    if not all(_VERSION.fullmatch(text) or is_missing(text) for text in texts):
        return None
    seen = set(texts)
    twins = [(text.rstrip("0"), text) for text in seen if "." in text and text.endswith("0")]
    return min((pair for pair in twins if pair[0] in seen), default=None)


def meaning(text: str) -> str | int | float:
    """The number in a cell, or else its folded text without a closing full stop or midnight."""
    folded = fold(text)
    value = number(folded)
    return _MIDNIGHT.sub("", folded.rstrip(".") or folded) if value is None else value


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
            return self._exact.get(clean(text)) if isinstance(cell, str | bytes) else None
        for key in _keys(text):
            if key in self._alike and (key[0] != "answer" or self._answers):
                return _only(self._alike[key])
        numbers = set(readings(text).values())
        # A float32 that was widened on its way here, as by `to_dict`, has gained digits.
        numbers |= {float(str(np.float32(n))) for n in numbers if _is_float32(n)}
        same = [self._exact[n] for n in numbers if n in self._exact]
        return _only(same or self._rounded_to(numbers))

    def is_gap(self, cell: object) -> bool:
        """Whether a cell that spells no state says that nothing was observed."""
        return is_missing(cell) or (marks_gap(cell) and are_values(map(str, self._exact)))

    def _rounded_to(self, numbers: Collection[float]) -> list[int]:
        return [
            position
            for state, position in self._exact.items()
            if isinstance(state, float)
            and any(math.isclose(state, n, rel_tol=_ROUNDING) for n in numbers)
        ]


def _is_float32(value: float) -> bool:
    fraction = not value.is_integer() and abs(value) < 2**24
    return fraction and math.isclose(np.float32(value), value, rel_tol=_ROUNDING)


def _keys(text: str) -> list[tuple[str, Hashable]]:
    keys: list[tuple[str, Hashable]] = [
        ("text", clean(text)),
        ("folded", fold(text)),
        ("meaning", meaning(text)),
    ]
    return keys if answer(text) is None else [*keys, ("answer", answer(text))]


def _only(positions: list[int]) -> int | None:
    return positions[0] if len(positions) == 1 else None

"""From the cells of a column to a variable's states, in a way that ignores the order of rows."""

import math
import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing
from sbn_pgm.model import Name, State, Variable
from sbn_pgm.model.cells import (
    ANSWERS,
    answer,
    fold,
    is_missing,
    meaning,
    number,
    readings,
    version_twins,
)
from sbn_pgm.model.column import Column, Mask

__all__ = ["GIVE_STATES", "find_states", "looks_real"]

GIVE_STATES = "list the states with Variable(name, states) or --states"

_MOST_FRACTIONS, _MOST_NUMBERS, _MOST_STATES = 16, 64, 256
_FEW = 16
"""A column with no more states than this may be a truth table's, even if no state repeats."""

_DECIMAL_COMMA = re.compile(r"-?(0|[1-9][0-9.]*),[0-9]+(e[-+]?[0-9]+)?")
_DECORATED = re.compile(r"[-($€£ ]*[0-9][0-9.,]* ?[-)%$€£]?")
_AMOUNT = re.compile(r"-?([$€£] ?-?[0-9][0-9.,]*|[0-9][0-9.,]* ?[%$€£])")
_CODE = re.compile(r"0[0-9]+")
_ERROR = re.compile(r"#(DIV/0!|NAME\?|NUM!|REF!|VALUE!|SPILL!)")
_DITTO = re.compile(r"""-?["“”„〃″]-?|''|ditto""", re.IGNORECASE)
_DIGITS = r"\d{1,3}(?:,\d{3})+(?!\d)|\d+(?:\.\d+)?"
_RANGE = re.compile(
    r"(?P<below><|≤|under |below |less than |up to )?(?P<above>>|≥|over |above |more than )?"
    rf"[=(\[$€£ ]*(?P<start>-?(?:{_DIGITS}))"
)


def looks_real(column: Column) -> bool:
    """Whether the column holds fractions or over 16 different numbers, and hardly anything else."""
    # The first rows nearly always settle it, which saves hashing a million reals.
    if column.numeric and column.values.iloc[:256].nunique() > _FEW:
        return True
    numbers = column.parsed[0] if not column.numeric else pd.to_numeric(column.cells, "coerce")
    distinct, words = np.unique(numbers[np.isfinite(numbers)]), np.isinf(numbers).sum()
    if len(distinct) <= max(_FEW, 4 * words) and (
        words or not (distinct % 1).any() or (not column.numeric and column.parsed[1].any())
    ):
        return False
    return column.numeric or not (
        any(map(_CODE.fullmatch, column.texts)) or version_twins(column.texts)
    )


def find_states(
    column: Column, rows: Mask, *, ordered: bool, repeats: bool = True, for_fit: bool = True
) -> Variable:
    """The variable that `rows` of the column show.

    Args:
        column: Its cells.
        rows: The rows that count.
        ordered: Whether the cells are the user's own list of states, as in a pandas Categorical.
        repeats: Whether a column of states would be expected to repeat its values.
        for_fit: Whether it is an input of `fit`. Up to 16 values are then states even if they look
            like measurements, and whole numbers stand for the nearest of them too.
    """
    tally = np.bincount(column.codes[rows], minlength=len(column.cells)).tolist()
    seen: Counter[str] = Counter()
    for text, times in zip(column.texts, tally, strict=True):
        if (times or ordered) and not is_missing(text):
            seen[text] += times
    if not seen:
        raise ValueError(f"Expected states in column {column.name!r}, got only missing cells.")
    for text in sorted(seen):
        if _ERROR.fullmatch(text) or (_DITTO.fullmatch(text) and not ordered):
            problem = "is a spreadsheet error" if text[0] == "#" else "looks like a ditto mark"
            found = column.spread(cell == text for cell in column.texts)
            raise column.refusal(found, f"{problem}. Write the value that it stands for")

    if is_pair := all(answer(text) is not None for text in seen):
        states = _pair(seen)
    else:
        state_of = _numbers(column, seen, ordered) or _words(column.name, seen, ordered)
        states = list(dict.fromkeys(state_of.values()))
    if not (ordered or is_pair):
        if len(states) > _FEW and for_fit:
            _refuse_amounts(column.name, states)
        if len(states) > _FEW or not for_fit:
            _refuse_measurements(column.name, states, seen.total() if repeats else 0)
        states.sort(key=_natural)
    is_whole = all(type(state) is int for state in states)
    return Variable(column.name, states, nearest=for_fit and is_whole and not ordered)


def _pair(seen: Counter[str]) -> list[State]:
    """The negative and the positive state of a yes/no column, even if only one occurs."""
    pair = next(pair for pair in ANSWERS if any(meaning(text) in pair for text in seen))
    if pair[0] in ("false", 0):
        return [False, True] if pair[0] == "false" else [0, 1]
    spellings = [[text for text in seen if meaning(text) == word] for word in pair]
    model = _commonest(spellings[0] + spellings[1], seen)
    style = str.upper if model.isupper() else str.title if model.istitle() else str.lower
    return [
        _commonest(found, seen) if found else style(str(word))
        for word, found in zip(pair, spellings, strict=True)
    ]


def _commonest(spellings: list[str], seen: Counter[str]) -> str:
    return max(spellings, key=lambda text: (seen[text], text))


def _numbers(column: Column, seen: Counter[str], ordered: bool) -> dict:
    """Each spelling's value in a column of numbers, and nothing for any other column."""
    values: dict[str, Any] = {text: number(fold(text)) for text in seen}
    if None in values.values():
        numbers, ambiguous = column.parsed
        for text, value, unsure in zip(column.texts, numbers.tolist(), ambiguous, strict=True):
            if values.get(text, 0) is None:
                if unsure or not math.isfinite(value) or not _DECIMAL_COMMA.fullmatch(fold(text)):
                    return {}
                values[text] = int(value) if value.is_integer() else value
    if twins := version_twins(seen):
        if ordered:
            return {}
        raise ValueError(
            f"Column {column.name!r} has {listing(twins)}, which may be one number or two "
            f"versions. Use one spelling, or {GIVE_STATES}."
        )
    if any(isinstance(value, float) for value in values.values()):
        return {text: float(value) for text, value in values.items()}
    return values


def _words(name: Name, seen: Counter[str], ordered: bool) -> dict:
    """Each spelling's state: the commonest of those that differ from it only in case or spaces."""
    groups = defaultdict(list)
    for text in seen:
        groups[fold(text).rstrip(".") or text].append(text)
    state_of = {}
    for word in sorted(groups):
        spellings = groups[word]
        if len(spellings) == 1 or answer(word) is not None or _same_word(spellings):
            state_of.update(dict.fromkeys(spellings, _commonest(spellings, seen)))
        elif ordered:
            state_of.update({text: text for text in spellings})
        else:
            raise ValueError(
                f"Column {name!r} has {listing(sorted(spellings))}, which may be one state "
                f"or several. Use one spelling, or {GIVE_STATES}."
            )
    return {text: state_of[text] for text in seen}


def _same_word(spellings: list[str]) -> bool:
    # Male and male are one word. AA, Aa and aa, or AaBb and aabb, are genotypes.
    letters = {"".join(filter(str.isalpha, text)) for text in spellings}
    return len(letters) == 1 or all(
        (len(text) > 2 or text[0].isdigit())
        and text in (text.lower(), text.upper(), text.title(), text.capitalize())
        for text in spellings
    )


def _natural(text: State) -> tuple:
    """Sorts "<5", "5-9", "10-14", "65+" by value, and "item 2" before "item 10"."""
    if not isinstance(text, str):
        return (text,)
    folded = fold(text)
    pieces = re.split(f"({_DIGITS})", folded)
    parts = [float(p.replace(",", "")) if i % 2 else p for i, p in enumerate(pieces)]
    if match := _RANGE.match(folded):
        side = bool(match["above"]) - bool(match["below"])
        return 0, float(match["start"].replace(",", "")), side, parts, text
    return 1, 0, 0, parts, text


def _refuse_amounts(name: Name, states: list) -> None:
    """Refuse an input that would be real but for its signs. As states, amounts have no order."""
    if all(_AMOUNT.fullmatch(str(state)) for state in states):
        raise ValueError(
            f"Column {name!r} has {len(states):,} different amounts. For a real input, write them "
            f"plainly, unlike {min(states)!r}. Otherwise {GIVE_STATES}."
        )


def _refuse_measurements(name: Name, states: list, rows: int) -> None:
    size = len(states)
    numeric = not isinstance(states[0], str)
    with_comma = sum(bool(_DECIMAL_COMMA.fullmatch(str(state))) for state in states)
    fractions = isinstance(states[0], float) or with_comma > size / 2
    decorated = [s for s in states if isinstance(s, str) and not readings(s)]
    if size > _FEW and decorated and all(_DECORATED.fullmatch(state) for state in decorated):
        advice = f"If they are numbers, write them plainly, unlike {decorated[0]!r}. "
    else:
        advice = ""
    if not fractions and size > _FEW and size > 0.9 * rows > 0:
        raise ValueError(
            f"Column {name!r} looks like an identifier: it has {size:,} values in {rows:,} rows. "
            f"{advice}Leave it out, group its values, or {GIVE_STATES}."
        )
    most = _MOST_FRACTIONS if fractions else _MOST_NUMBERS if numeric else _MOST_STATES
    if size > most or (fractions and size == rows > 4):
        kind = "looks continuous" if numeric or fractions else "looks like free text or identifiers"
        raise ValueError(
            f"Column {name!r} {kind}: it has {size:,} different values. "
            f"{advice}Group them into a few bins, as pandas.cut does, or {GIVE_STATES}."
        )

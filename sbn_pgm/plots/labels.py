"""Users' names and states as labels that fit into a picture."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sbn_pgm.model import Input, Name, State, Variable
from sbn_pgm.model.schema import to_states

__all__ = ["equations", "names", "short", "state_labels", "text_width", "wrapped"]

_LETTER_WIDTH = 0.6
"""The width of a typical letter, as a share of the font size."""


def short(item: object, most: int = 36) -> str:
    """`item` as text of at most `most` letters. Both ends are kept, as either may set it apart."""
    text = str(item)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 + most // 2 - most :]}"


def text_width(labels: Iterable[str], fontsize: float) -> float:
    """About how wide the widest line of `labels` is, in points."""
    lines = (line for label in labels for line in label.split("\n"))
    letters = (len(line) + 0.15 * sum(map(str.isupper, line)) for line in lines)
    return _LETTER_WIDTH * fontsize * max(letters, default=0)


def wrapped(text: str, room: float, fontsize: float) -> str:
    """`text` on at most three lines of about `room` points."""
    letters = max(20, int(room / (_LETTER_WIDTH * fontsize)))
    # No-break spaces keep a name on the line of its value.
    text = text.replace(" = ", "\xa0=\xa0")
    text = textwrap.fill(text, letters, max_lines=3, placeholder=" …", break_on_hyphens=False)
    return text.replace("\xa0=\xa0", " = ")


def names(variables: Sequence[Input]) -> str:
    """As in "Breathless, Wheeze"."""
    labels = [short(variable.name) for variable in variables]
    if len(labels) > 12:
        labels[3:] = [f"… ({len(labels):,} in all)"]
    return ", ".join(labels)


def equations(values: Mapping[Name, State]) -> str:
    """As in "sex = f, age = 31.5"."""
    if len(values) > 8:
        return f"the given values of {len(values):,} inputs"
    return ", ".join(f"{short(name)} = {_state_text(value)}" for name, value in values.items())


def state_labels(
    variables: Sequence[Variable], numbers: Iterable[int], separator: str = ", "
) -> list[str]:
    """Labels for the combinations of states that have these `numbers` in table order."""
    if not variables:
        return [""]
    places = np.unravel_index(list(numbers), [variable.size for variable in variables])
    rows = to_states(variables, np.column_stack(places))
    return [separator.join(map(_state_text, row)) for row in rows]


def _state_text(state: State) -> str:
    # Twelve digits hide the rounding in a value such as 0.1 + 0.2, and write 40.0 as 40.
    return f"{state:.12g}" if isinstance(state, float) else short(state)

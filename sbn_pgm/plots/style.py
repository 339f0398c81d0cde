"""The look that all pictures share. Nothing here changes matplotlib's own settings."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from sbn_pgm.model import Variable
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.schema import to_states

__all__ = [
    "BLUE",
    "GREEN",
    "GREY",
    "INK",
    "ORANGE",
    "PALE",
    "PLAIN",
    "PURPLE",
    "RED",
    "axes",
    "names",
    "points",
    "spaced",
    "state_labels",
]

BLUE, ORANGE, GREEN, RED, PURPLE = "#2a6fb0", "#e8912d", "#2a9d78", "#c8453c", "#8559a5"
INK, GREY, PALE = "#26313d", "#9aa5b1", "#eef1f5"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which a user's `$` stays a dollar sign."""


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    """`ax`, or the axes of a new figure of this many inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def points(ax: Axes) -> tuple[float, float]:
    """The width and the height of `ax`, in the unit of font sizes."""
    box = ax.get_window_extent()
    return box.width * 72 / ax.figure.dpi, box.height * 72 / ax.figure.dpi


def spaced(count: int, room: float, each: float) -> range:
    """As many of `count` labels as fit into `room`, evenly spaced."""
    return range(0, count, max(1, math.ceil(count * each / max(room, each))))


def names(variables: Sequence[Variable]) -> str:
    """As in "Breathless, Wheeze"."""
    return ", ".join(str(variable.name) for variable in variables)


def state_labels(variables: Sequence[Variable], joint: str = ", ") -> list[str]:
    """A label for each combination of states, in table order."""
    if all(len(str(state)) == 1 for variable in variables for state in variable.states):
        joint = ""
    return [joint.join(map(str, row)) for row in to_states(variables, all_positions(variables))]

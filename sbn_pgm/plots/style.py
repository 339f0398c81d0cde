"""The look that all pictures share. Nothing here changes matplotlib's own settings."""

import math
from typing import Any

from matplotlib.axes import Axes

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
    "label_above",
    "points",
    "spaced",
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


def label_above(ax: Axes, text: str, at: tuple[float, float], rise: float, fontsize: float) -> None:
    """Write `text` `rise` points above a place, on a patch that hides the lines behind it."""
    ax.annotate(
        text,
        at,
        (0, rise),
        textcoords="offset points",
        ha="center",
        va="bottom",
        color=INK,
        fontsize=fontsize,
        bbox={"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.8, "linewidth": 0},
    )


def points(ax: Axes) -> tuple[float, float]:
    """The width and the height of `ax`, in the unit of font sizes."""
    box = ax.get_window_extent()
    return box.width * 72 / ax.figure.dpi, box.height * 72 / ax.figure.dpi


def spaced(count: int, room: float, each: float) -> range:
    """The numbers of as many of `count` labels as fit into `room`, if one takes `each`."""
    return range(0, count, max(1, math.ceil(count * each / max(room, each))))

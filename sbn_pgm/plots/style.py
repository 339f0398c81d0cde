"""The look that all pictures share. Nothing here changes matplotlib's own settings."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sbn_pgm.plots.labels import text_width

__all__ = [
    "BLUE",
    "GREEN",
    "GREY",
    "INK",
    "ORANGE",
    "PALE",
    "PALETTE",
    "PLAIN",
    "PURPLE",
    "RED",
    "axes",
    "finish",
    "label_above",
    "legend_above",
    "points",
    "spaced",
]

BLUE, ORANGE, GREEN, RED, PURPLE = "#2a6fb0", "#e8912d", "#2a9d78", "#c8453c", "#8559a5"
INK, GREY, PALE = "#26313d", "#9aa5b1", "#eef1f5"
PALETTE = BLUE, ORANGE, GREEN, RED, PURPLE, GREY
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


def finish(ax: Axes, across: str, up: str, beside: bool = False) -> Axes:
    """Label a chart, and give its lines a legend, which may stand `beside` it."""
    ax.set_xlabel(across, fontsize=9)
    ax.set_ylabel(up, fontsize=9)
    ax.grid(color=PALE)
    ax.tick_params(labelsize=8, colors=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    # The labels go in afterwards: matplotlib would hide one that starts with an underscore.
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    where: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    legend = ax.legend(lines, ["line"] * len(lines), frameon=False, fontsize=8.5, **where)
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), **PLAIN)
    return ax


def legend_above(ax: Axes, handles: Sequence[Artist]) -> Axes:
    """Put a legend above the picture, on as few lines as fit."""
    across = points(ax)[0]
    lines = math.ceil(sum(text_width([str(h.get_label())], 8.5) + 18 for h in handles) / across)
    ax.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=math.ceil(len(handles) / lines),
        frameon=False,
        fontsize=8.5,
        handlelength=1.2,
        handletextpad=0.4,
        columnspacing=1.2,
    )
    return ax


def points(ax: Axes) -> tuple[float, float]:
    """The width and the height of `ax`, in the unit of font sizes."""
    box = ax.get_window_extent()
    return box.width * 72 / ax.figure.dpi, box.height * 72 / ax.figure.dpi


def spaced(count: int, room: float, each: float) -> range:
    """The numbers of as many of `count` labels as fit into `room`, if one takes `each`."""
    return range(0, count, max(1, math.ceil(count * each / max(room, each))))

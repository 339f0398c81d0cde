"""The picture of a network."""

import math
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation
from numpy.typing import NDArray

from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.checks import check_network
from sbn_pgm.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE,
    PLAIN,
    PURPLE,
    RED,
    axes,
    points,
)

__all__ = ["block_starts", "network", "roles"]

_MAX_DRAWN = 200_000
# The marker, its fill, its outline, and its diameter as a share of the full one.
_LOOKS = {
    "input": ("o", INK, INK, 1.0),
    "gate": ("D", PURPLE, "white", 0.9),
    "sharing unit": ("o", ORANGE, "white", 1.1),
    "hidden unit": ("o", "white", INK, 0.95),
    "copy": ("o", "white", GREY, 0.6),
    "constant": ("s", GREY, "white", 0.6),
    "output": ("o", GREEN, GREEN, 1.0),
}


def network(net: Network, *, ax: Axes | None = None) -> Axes:
    """The units from left to right, marked by their role, with a shaded band for each section."""
    check_network(net)
    if net.wiring.size > _MAX_DRAWN:
        raise TooLargeError(
            f"Expected at most {_MAX_DRAWN:,} units and connections to draw, got "
            f"{net.wiring.size:,}. Draw the same construction for fewer variables."
        )
    depth, tallest = len(net.widths) - 1, max(net.widths)
    ax = axes(
        ax,
        min(max(2.5 + 0.42 * depth + 0.05 * min(tallest, 64), 8), 18),
        min(max(1.6 + 0.24 * tallest, 3.2), 11),
    )
    role, sections = roles(net), _sections(net)
    x, y = _layout(net, sections)
    across, down = points(ax)
    size = min(12.0, 0.7 * across / (np.ptp(x) + 1), 0.72 * down * _lanes(net) / (np.ptp(y) + 1.5))
    end_size = max(size, min(9.0, 0.5 * down / max(net.d, net.s)))

    handles: list[Line2D | Patch] = []
    for name, (marker, fill, outline, share) in _LOOKS.items():
        if (own := role == name).any():
            look: dict = {"marker": marker, "linestyle": "", "mfc": fill, "mec": outline}
            diameter = share * (end_size if name in ("input", "output") else size)
            ax.plot(x[own], y[own], ms=diameter, mew=min(0.9, size / 8), label=name, **look)
            handles.append(Line2D([], [], ms=9 * share, mew=0.9, label=name, **look))
    for first, last in sections:
        side, rim = 0.4 if depth > 2 else 0.14, 0.55 * _lanes(net)
        corner, extent = (1 - side, y[first] - rim), (depth - 2 + 2 * side, last - first + 2 * rim)
        level = 0 if _lanes(net) == 1 else 1.5  # Staggered units are clearer above the lines.
        ax.add_patch(Rectangle(corner, *extent, color=PALE, linewidth=0, zorder=level))
    if sections:
        handles.append(Patch(facecolor=PALE, edgecolor=GREY, linewidth=0.4, label="section"))
    handles += _draw_connections(ax, net, np.column_stack([x, y]), role, size)
    _name_variables(ax, net, x, y, end_size)

    hidden = [int(t) for t in MaxNLocator(12, integer=True).tick_values(1, depth) if 0 < t < depth]
    ax.set_xticks(hidden)
    pad = 0.1 + 0.012 * np.ptp(x)
    ax.set(xlim=(min(x.min(), 0.6) - pad, x.max() + pad), yticks=[])
    ax.set_ylim(y.max() + 0.8 * _lanes(net), y.min() - 0.8 * _lanes(net))
    ax.set_xlabel("hidden layer" if hidden else "", color=INK, fontsize=9)
    ax.tick_params(length=0, labelsize=8, colors=INK)
    ax.spines[:].set_visible(False)
    ax.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=math.ceil(len(handles) / math.ceil(56 * len(handles) / max(across, 170))),
        frameon=False,
        fontsize=8.5,
        handlelength=1.2,
        handletextpad=0.4,
        columnspacing=1.2,
    )
    return ax


def roles(net: Network) -> NDArray[np.str_]:
    """The role of each unit. Gates and sharing units are known only in a construction."""
    wiring, made = net.wiring, net.construction
    role = np.full(wiring.units, "hidden unit", dtype="U12")
    fan_in = np.bincount(wiring.children, minlength=wiring.units)
    total = np.bincount(wiring.children, net.parameters[: wiring.connections], wiring.units)
    bias = np.concatenate([np.zeros(net.d), net.parameters[wiring.connections :]])
    role[fan_in == 0] = "constant"
    role[(fan_in == 1) & (total > 0) & np.isclose(total, -2 * bias)] = "copy"
    if made is not None and made.moves is not None:
        blocks = block_starts(net)
        layer, unit, _ = made.moves.T
        role[net.d + blocks] = "gate"
        role[(wiring.starts[layer] + unit)[:, None] + blocks] = "sharing unit"
    elif made is not None:
        role[:] = "sharing unit"
    role[: net.d], role[-net.s :] = "input", "output"
    return role


def block_starts(net: Network) -> Ints:
    """Where each block of a construction starts within a hidden layer."""
    made = net.construction
    if made is None or len(net.widths) < 3:
        return np.zeros(0, dtype=np.int64)
    if made.j is not None:
        return np.arange(0, net.widths[1], net.widths[1] >> made.j)
    if made.method == "shallow":
        return np.arange(0, net.widths[1], 2**net.s - 1)
    # A block for each input, and after them the units that pairs of inputs share.
    starts = np.unique(np.arange(2**net.d + 1) * (2 ** (net.s - 1) - 1))
    return starts[starts < net.widths[1]]


def _sections(net: Network) -> list[tuple[int, int]]:
    """The first and the last unit of each block, in hidden layer 1."""
    edges = [*block_starts(net).tolist(), net.widths[1]]
    return [(net.d + start, net.d + stop - 1) for start, stop in pairwise(edges)]


def _lanes(net: Network) -> int:
    """A single hidden layer that is too tall for one column is staggered over several."""
    return max(1, min(8, math.ceil(net.widths[1] / 64))) if len(net.widths) == 3 else 1


def _layout(net: Network, sections: list[tuple[int, int]]) -> tuple[Floats, Floats]:
    depth, starts = len(net.widths) - 1, block_starts(net)
    heights = [np.arange(width, dtype=float) for width in net.widths]
    for hidden in heights[1:-1] if sections else ():
        hidden += (1.6 * _lanes(net) - 1) * np.searchsorted(starts, hidden, side="right")
    span = max(np.ptp(own) for own in heights if len(own))
    for ends in heights[0], heights[-1]:
        ends *= max(1, 0.8 * span / (len(ends) + 1))
    x = np.repeat(np.arange(depth + 1.0), net.widths)
    if (lanes := _lanes(net)) > 1:
        x[net.d : -net.s] += np.resize(np.linspace(-0.1, 0.1, lanes), net.widths[1])
    # In a deep network the fans at both ends need more than one layer's room.
    room = depth / 25 + span / 30 if depth > 3 else 0
    x[: net.d] -= room
    x[-net.s :] += room
    return x, np.concatenate([own - (own[0] + own[-1]) / 2 for own in heights if len(own)])


def _draw_connections(
    ax: Axes, net: Network, places: Floats, role: NDArray[np.str_], size: float
) -> list[Line2D]:
    wiring = net.wiring
    weights = net.parameters[: wiring.connections]
    lines = np.stack([places[wiring.parents], places[wiring.children]], axis=1)
    layers = wiring.layer_of(wiring.children)
    # The more lines cross between two layers, the fainter each of them.
    crowd = np.bincount(
        layers, np.abs(lines[:, 0, 1] - lines[:, 1, 1]) / (np.ptp(places[:, 1]) + 1)
    )
    alpha = np.clip(2.2 / np.sqrt(crowd[layers] + 1), 0.06, 0.7)
    if net.construction is None and len(weights):
        alpha *= 0.3 + 0.7 * np.minimum(np.abs(weights) / np.quantile(np.abs(weights), 0.9), 1)
    copies, handles = role[wiring.children] == "copy", []
    for label, color, own in (
        ("copying", GREY, copies),
        ("weight > 0", BLUE, ~copies & (weights > 0)),
        ("weight < 0", RED, ~copies & (weights < 0)),
    ):
        if own.any():
            width = float(np.clip(size / 11, 0.35, 1))
            drawn = LineCollection(list(lines[own]), colors=color, linewidths=width, zorder=1)
            drawn.set_alpha(alpha[own])
            ax.add_collection(drawn)
            handles += [Line2D([], [], color=color, linewidth=1.2, label=label)] * (color != GREY)
    return handles


def _name_variables(ax: Axes, net: Network, x: Floats, y: Floats, size: float) -> None:
    for variables, unit, side in (net.inputs, 0, -1), (net.outputs, len(x) - net.s, 1):
        room = points(ax)[1] / (sum(variable.bits for variable in variables) + 1)
        for variable in variables:
            first, unit = unit, unit + variable.bits
            if variable.bits == 0 or room < 4:
                continue
            ax.annotate(
                str(variable.name),
                (x[first], y[first:unit].mean()),
                (side * (size / 2 + (10 if variable.bits > 1 else 4)), 0),
                textcoords="offset points",
                ha="right" if side < 0 else "left",
                va="center",
                color=INK,
                fontsize=min(10, room),
                **PLAIN,
            )
            if variable.bits > 1:
                shift = ScaledTranslation(side * (size / 2 + 5) / 72, 0, ax.figure.dpi_scale_trans)
                ends = [first, unit - 1]
                ax.plot(x[ends], y[ends], color=GREY, clip_on=False, transform=ax.transData + shift)

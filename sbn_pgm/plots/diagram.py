"""The picture of a network."""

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
from sbn_pgm.model import Network, Real, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.checks import check_network
from sbn_pgm.plots.graph import draw_graph
from sbn_pgm.plots.labels import short
from sbn_pgm.plots.layout import Layout, lay_out
from sbn_pgm.plots.roles import roles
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
    label_above,
    legend_above,
    points,
)

__all__ = ["network"]

_MAX_DRAWN = 200_000
_MAX_LINES = 600
"""The most connections drawn into one layer of a network that was not constructed."""
_MAX_NAMED = 48
"""With more hidden units than this, their names would hide the picture."""
_SMALLEST_FONT = 6.5
# The marker, its fill, its outline, and its diameter as a share of the full one.
_LOOKS = {
    "input": ("o", INK, INK, 1.0),
    "real input": ("s", INK, INK, 0.9),
    "gate": ("D", PURPLE, "white", 0.9),
    "row unit": ("D", PURPLE, "white", 0.9),
    "sharing unit": ("o", ORANGE, "white", 1.1),
    "choice unit": ("o", ORANGE, "white", 1.1),
    "hidden unit": ("o", "white", INK, 0.95),
    "copy": ("o", "white", GREY, 0.6),
    "constant": ("s", GREY, "white", 0.6),
    "output": ("o", GREEN, GREEN, 1.0),
    "softmax output": ("^", GREEN, GREEN, 1.0),
}


def network(net: Network, *, ax: Axes | None = None) -> Axes:
    """The units from left to right, marked by their role, and named where there is room.

    Each block of a construction has a shaded band. In any other layered network fainter lines are
    smaller weights, and only the 600 largest into each layer are drawn. A graph without layers, or
    with named hidden variables, has a box for each variable and arrows coloured by their signs.

    Args:
        net: The network.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> ax = network(Network([([[4.0], [-4.0]], [-2.0, 2.0]), ([[3.0, -3.0]], [0.0])]))
        >>> sorted(name.get_text() for name in ax.texts)
        ['h1_1', 'h1_2', 'x1', 'y1']
    """
    check_network(net)
    is_whole_model = net.causal and net.construction is not None
    if not net.is_layered or net.graph.named_hidden or is_whole_model:
        return draw_graph(net, ax)
    shown, strength = _shown_connections(net)
    if (marks := len(shown) + net.wiring.units) > _MAX_DRAWN:
        raise TooLargeError(
            f"Expected at most {_MAX_DRAWN:,} units and connections to draw, got {marks:,}. "
            "Draw the same kind of network for fewer variables."
        )
    ax = axes(ax, *_inches(net))
    role, layout = roles(net), lay_out(net)
    margin = 0.8 * layout.lanes + 0.01 * np.ptp(layout.y)
    across, down = points(ax)
    # From here on lengths are in points: between two layers, and between two units of each layer.
    stride = across / (np.ptp(layout.x) + 1)
    pitch = layout.pitch * down / (np.ptp(layout.y) + 2 * margin)
    sizes = np.clip(0.72 * pitch, 2, 12)
    sizes[1:-1] = np.minimum(sizes[1:-1], 0.7 * stride)

    handles = [
        *_draw_units(ax, layout, role, np.repeat(sizes, net.widths)),
        *_draw_blocks(ax, net, layout),
        *_draw_connections(ax, net, layout, role, shown, strength, sizes.min()),
    ]
    _name_variables(ax, net, layout, 0, pitch[0], sizes[0])
    _name_variables(ax, net, layout, -1, pitch[-1], sizes[-1])
    has_room = stride >= 30 and pitch[1:-1].min(initial=np.inf) >= 21
    if has_room and sum(net.widths[1:-1]) <= _MAX_NAMED:
        for unit, name in enumerate(map(str, net.hidden_names), start=net.d):
            label_above(ax, name, (layout.x[unit], layout.y[unit]), 7, _SMALLEST_FONT)

    pad = 0.1 + 0.012 * np.ptp(layout.x)
    left = min(layout.x[0], 0.6) if net.d or len(layout.blocks) else 1
    ax.set(xlim=(left - pad, layout.x.max() + pad), yticks=[])
    ax.set_ylim(layout.y.max() + margin, layout.y.min() - margin)
    _label_layers(ax, net, len(shown))
    return legend_above(ax, handles)


def _inches(net: Network) -> tuple[float, float]:
    depth, tallest = len(net.widths) - 1, max(net.widths)
    width = min(max(3 + 0.62 * depth + 0.05 * min(tallest, 64), 8.6), 18)
    return width, min(max(1.5 + 0.38 * tallest, 3.2), 6.5 + 0.05 * tallest, 11)


def _shown_connections(net: Network) -> tuple[Ints, Floats]:
    """The connections to draw, and the strength of each from 0 to 1 within its layer."""
    wiring = net.wiring
    if net.construction is not None:
        return np.arange(wiring.connections), np.ones(wiring.connections)
    # A real input's weight is in its own units. Two standard deviations compare with off and on.
    steps = np.ones(wiring.units)
    input_steps = np.array([2 * v.scale if isinstance(v, Real) else 1 for v in net.inputs])
    steps[: net.d] = input_steps[net.encoding.owners]
    effects = np.abs(net.parameters[: wiring.connections]) * steps[wiring.parents]
    shown, strength = [np.zeros(0, dtype=np.int64)], [np.zeros(0)]
    for start, stop in pairwise(np.unique(np.searchsorted(wiring.children, wiring.starts))):
        largest = start + np.argsort(effects[start:stop], kind="stable")[-_MAX_LINES:]
        shown.append(largest)
        strength.append(np.minimum(effects[largest] / np.quantile(effects[largest], 0.95), 1))
    return np.concatenate(shown), np.concatenate(strength)


def _draw_units(ax: Axes, layout: Layout, role: NDArray[np.str_], sizes: Floats) -> list[Line2D]:
    handles = []
    for name, (marker, fill, outline, share) in _LOOKS.items():
        look: dict = {"marker": marker, "linestyle": "", "mfc": fill, "mec": outline, "label": name}
        for size in np.unique(sizes[role == name]):
            alike = (role == name) & (sizes == size)
            ax.plot(
                layout.x[alike], layout.y[alike], ms=share * size, mew=min(0.9, size / 8), **look
            )
        if name in role:
            handles.append(Line2D([], [], ms=9 * share, mew=0.9, **look))
    return handles


def _draw_blocks(ax: Axes, net: Network, layout: Layout) -> list[Patch]:
    if not len(layout.blocks):
        return []
    depth, heights = len(net.widths) - 1, layout.y[net.d :]
    side, rim = 0.4 if depth > 2 else 0.14, 0.62 * layout.lanes
    level = 0 if layout.lanes == 1 else 1.5  # Staggered units are clearer above the lines.
    for start, stop in pairwise([*layout.blocks, net.widths[1]]):
        corner = 1 - side, heights[start] - rim
        extent = depth - 2 + 2 * side, stop - 1 - start + 2 * rim
        ax.add_patch(Rectangle(corner, *extent, color=PALE, linewidth=0, zorder=level))
    return [Patch(facecolor=PALE, edgecolor=GREY, linewidth=0.4, label="block")]


def _draw_connections(
    ax: Axes,
    net: Network,
    layout: Layout,
    role: NDArray[np.str_],
    shown: Ints,
    strength: Floats,
    unit_size: float,
) -> list[Line2D]:
    parents, children = net.wiring.parents[shown], net.wiring.children[shown]
    places, weights = np.column_stack([layout.x, layout.y]), net.parameters[shown]
    lines, layers = np.stack([places[parents], places[children]], 1), net.wiring.layer_of(children)
    # The more lines cross between two layers, the fainter each of them.
    slopes = np.abs(layout.y[parents] - layout.y[children]) / (np.ptp(layout.y) + 1)
    crowd = np.bincount(layers, slopes * strength**2)[layers]
    alpha = np.clip(3 / np.sqrt(crowd + 1), 0.06, 0.75) * (0.12 + 0.88 * strength)
    width = float(np.clip(unit_size / 11, 0.35 if net.construction else 0.6, 1))
    copies, handles = role[children] == "copy", []
    for label, color, chosen in (
        (None, GREY, copies),
        ("weight > 0", BLUE, ~copies & (weights > 0)),
        ("weight < 0", RED, ~copies & (weights < 0)),
    ):
        if chosen.any():
            drawn = LineCollection(list(lines[chosen]), colors=color, linewidths=width, zorder=1)
            drawn.set_alpha(alpha[chosen])
            ax.add_collection(drawn)
            if label:
                handles.append(Line2D([], [], color=color, linewidth=1.2, label=label))
    return handles


def _label_layers(ax: Axes, net: Network, shown: int) -> None:
    depth, notes = len(net.widths) - 1, []
    if net.construction is None and depth <= 6:
        kinds = ["input", *(f"hidden layer {layer}" for layer in range(1, depth)), "output"]
        labels = [
            f"{kind}\n{width:,} unit{'s' * (width != 1)}"
            for kind, width in zip(kinds, net.widths, strict=True)
        ]
        first = 0 if net.d else 1
        ax.set_xticks(range(first, depth + 1), labels[first:])
    else:
        ticks = MaxNLocator(12, integer=True).tick_values(1, depth)
        ax.set_xticks([int(tick) for tick in ticks if 0 < tick < depth])
        notes += ["hidden layer"] * (depth > 1)
    if shown < net.wiring.connections:
        notes.append(f"The {shown:,} largest of {net.wiring.connections:,} weights are drawn.")
    ax.set_xlabel("\n".join(notes), color=INK, fontsize=9)
    ax.tick_params(length=0, labelsize=8, colors=INK)
    ax.spines[:].set_visible(False)


def _name_variables(
    ax: Axes, net: Network, layout: Layout, layer: int, pitch: float, size: float
) -> None:
    """Name the inputs (`layer` 0) or outputs (−1), leaving out names that would overlap."""
    side, units = (-1, net.encoding) if layer == 0 else (1, net.heads)
    start = 0 if layer == 0 else net.wiring.units - net.s
    fontsize = float(np.clip(0.9 * pitch, _SMALLEST_FONT, 10))
    # Each label is a text, and the first and the last unit that it stands for.
    labels: list[tuple[str, int, int]] = []
    for variable, span in zip(units.variables, units.slices, strict=True):
        name, first, count = short(variable.name), start + span.start, span.stop - span.start
        if isinstance(variable, Variable) and count == variable.size and pitch >= fontsize:
            states = enumerate(variable.states, start=first)
            labels += [(f"{name} = {short(state)}", unit, unit) for unit, state in states]
        elif count:
            labels.append((name, first, first + count - 1))
    free_from = -np.inf
    for text, first, last in labels:
        if (middle := pitch * (first + last) / 2) < free_from:
            continue
        free_from = middle + (fontsize if pitch >= fontsize else 1.3 * fontsize)
        ends = [first, last]
        ax.annotate(
            text,
            (layout.x[first], layout.y[ends].mean()),
            (side * (size / 2 + (10 if last > first else 4)), 0),
            textcoords="offset points",
            ha="right" if side < 0 else "left",
            va="center",
            color=INK,
            fontsize=fontsize,
            **PLAIN,
        )
        if last > first:
            shift = ScaledTranslation(side * (size / 2 + 5) / 72, 0, ax.figure.dpi_scale_trans)
            bracket: dict = {"color": GREY, "clip_on": False, "transform": ax.transData + shift}
            ax.plot(layout.x[ends], layout.y[ends], **bracket)

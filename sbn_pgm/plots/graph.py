"""The picture of a network on any graph: a named box for each variable, and signed arrows."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Patch
from matplotlib.path import Path

from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network, Real
from sbn_pgm.model.arrays import Floats
from sbn_pgm.plots.columns import arrange, columns_by_depth
from sbn_pgm.plots.labels import short, text_width
from sbn_pgm.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    PALE,
    PLAIN,
    PURPLE,
    RED,
    axes,
    legend_above,
    points,
)

__all__ = ["draw_graph"]

_MAX_NODES = 2000
_MAX_NUMBERED = 24
"""With more edges than this, their weights would hide the picture."""
_DENSE = 4
"""A graph with more edges for each node is drawn as inputs, hidden units and outputs."""
_DENSE_EDGES, _DENSE_INPUTS = 120, 24
"""Such a picture has at most the strongest so many edges, from so many inputs."""
# Lengths are in points, before the picture is scaled to its axes.
_FONT, _ROW, _GAP = 9.0, 27.0, 52.0
_BOXES = {
    "input": (PALE, INK, "-"),
    "hidden": ("white", INK, "--"),
    "output": ("#dff2ea", GREEN, "-"),
}
_COLORS = {
    "weight > 0": BLUE,
    "weight < 0": RED,
    "both signs": PURPLE,
    "through hidden units": GREY,
}


class _Edge(NamedTuple):
    parent: int
    child: int
    kind: str
    strength: float
    """The most that it changes a logit."""
    weight: float | None = None
    """Its weight, if it has only one."""


def draw_graph(net: Network, ax: Axes | None) -> Axes:
    """The picture that `plots.network` describes for a network without layers."""
    graph, (edges, folded) = net.graph, _edges(net)
    nodes = [n for n in range(graph.node_count) if not (folded and _role(net, n) == "hidden")]
    count = len(edges)
    is_dense = count > _DENSE * len(nodes) or not (net.causal or folded)
    if is_dense:
        edges = _strongest(edges, graph.first_hidden)
        parents = {edge.parent for edge in edges}
        is_crowded = graph.first_hidden > _DENSE_INPUTS
        nodes = [n for n in nodes if n >= graph.first_hidden or n in parents or not is_crowded]
    if len(nodes) > _MAX_NODES:
        raise TooLargeError(f"Expected at most {_MAX_NODES:,} nodes to draw, got {len(nodes):,}.")
    number = {node: place for place, node in enumerate(nodes)}
    pairs = [(number[edge.parent], number[edge.child]) for edge in edges]
    roles = [_role(net, node) for node in nodes]
    if is_dense:
        columns = np.unique([[*_BOXES].index(role) for role in roles], return_inverse=True)[1]
    else:
        columns = columns_by_depth(len(nodes), pairs)
    column_of, heights, routes = arrange(columns, pairs, 0.03 if is_dense else 0.3)

    labels = [short(graph.variable(n).name, 28) + _unit_note(folded[n]) for n in nodes]
    widths = np.zeros(column_of.max() + 1)
    np.maximum.at(widths, columns, [text_width([label], _FONT) + 10 for label in labels])
    spans = widths + _GAP * (3 if is_dense else 1)
    row = _ROW + _FONT * bool(folded)
    places = np.column_stack([(spans.cumsum() - spans / 2)[column_of], row * heights])
    paths = [_path(places[route], widths[column_of[route]] / 2) for route in routes]
    sides = np.column_stack([widths[column_of] / 2 + 4, np.full(len(places), row / 2)])
    corners = np.vstack([places - sides, places + sides, *(path.vertices for path in paths)])
    low, high = corners.min(axis=0), corners.max(axis=0)
    inches, is_new = (high - low) / 72 + (0.3, 0.9), ax is None
    ax = axes(ax, *np.maximum(inches * min(1, 40 / inches.max()), (6.5, 2)))
    # On a figure of its own the picture will fill all but the legend's room.
    figure = np.array(ax.figure.bbox.size) * 72 / ax.figure.dpi
    room = figure - (8, 40) if is_new else np.array(points(ax))
    scale = min(*(room / (high - low)), 1.25)
    margins = room / scale / 2
    middle = (low + high) / 2
    ax.set(xlim=middle[0] + margins[0] * np.array([-1, 1]), xticks=[], yticks=[])
    ax.set_ylim(middle[1] + margins[1], middle[1] - margins[1])
    ax.spines[:].set_visible(False)

    for label, role, (x, y), width in zip(labels, roles, places, widths[columns], strict=False):
        fill, outline, dashes = _BOXES[role]
        height = _FONT * (1.9 + 1.1 * label.count("\n"))
        box = FancyBboxPatch(
            (x - width / 2, y - height / 2), width, height, "round,pad=0,rounding_size=5"
        )
        box.set(
            facecolor=fill, edgecolor=outline, linestyle=dashes, linewidth=0.9 * scale, zorder=2
        )
        ax.add_artist(box)
        ax.text(x, y, label, ha="center", va="center", color=INK, fontsize=_FONT * scale, **PLAIN)
    _draw_edges(ax, edges, paths, scale)
    if len(edges) < count:
        note = f"The {len(edges):,} strongest of {count:,} edges are drawn, with their inputs."
        ax.set_xlabel(note, color=INK, fontsize=9)
    boxes = [
        Patch(fc=f, ec=e, ls=d, label=role) for role, (f, e, d) in _BOXES.items() if role in roles
    ]
    kinds = {edge.kind for edge in edges}
    lines = [
        Line2D([], [], color=color, label=kind) for kind, color in _COLORS.items() if kind in kinds
    ]
    return legend_above(ax, [*boxes, *lines])


def _role(net: Network, node: int) -> str:
    if node < net.graph.first_hidden:
        return "input"
    return "hidden" if node < net.graph.first_output else "output"


def _signs(weights: Floats) -> str:
    if weights.min() >= 0:
        return "weight > 0"
    return "both signs" if weights.max() > 0 else "weight < 0"


def _unit_note(count: int) -> str:
    return f"\n{count:,} unit{'s' * (count > 1)}" if count else ""


def _edges(net: Network) -> tuple[list[_Edge], Counter[int]]:
    """The edges in topological order and, in a construction, the hidden units of each variable.

    Those units are folded into their variable, whose parents are then the variables that they read.
    """
    graph, weights, edges, folded = net.graph, net.weights, [], Counter[int]()
    order = graph.order[graph.first_hidden :].tolist()
    if net.construction is not None:
        served = {node: node for node in order if _role(net, node) == "output"}
        for node in reversed(order):
            hidden = [p for p in graph.parents(node).tolist() if _role(net, p) == "hidden"]
            served |= dict.fromkeys(hidden, served[node]) if node in served else {}
        folded.update(output for node, output in served.items() if node != output)
        pairs = {
            (p, served[n])
            for n in served
            for p in graph.parents(n).tolist()
            if served.get(p, p) == p
        }
        edges = [
            _Edge(*pair, "through hidden units", 1) for pair in sorted(pairs) if folded[pair[1]]
        ]
        order = [node for node in order if _role(net, node) == "output" and not folded[node]]
    for child in order:
        rows = weights[graph.units(child)].toarray()
        for parent in graph.parents(child).tolist():
            # Signs are those against the first state of either variable.
            block, variable = rows[:, graph.units(parent)], graph.variable(parent)
            block = block[1:] - block[:1] if len(block) == graph.sizes[child] else block
            if block.shape[1] == graph.sizes[parent]:
                block = block[:, 1:] - block[:, :1]
            # Two standard deviations of a real input compare with off and on.
            step = 2 * variable.scale if isinstance(variable, Real) else 1
            weight = block.item() if block.size == 1 else None
            edges.append(_Edge(parent, child, _signs(block), step * np.abs(block).max(), weight))
    return sorted(edges, key=lambda edge: graph.depths[edge.child]), folded


def _strongest(edges: list[_Edge], inputs: int) -> list[_Edge]:
    edges = sorted(edges, key=lambda edge: -edge.strength)
    shown = [*dict.fromkeys(edge.parent for edge in edges if edge.parent < inputs)][:_DENSE_INPUTS]
    return [edge for edge in edges if edge.parent >= inputs or edge.parent in shown][:_DENSE_EDGES]


def _path(places: Floats, half_widths: Floats) -> Path:
    """From the right side of one box to the left side of another, level across each waypoint's
    column. Within one column it is an arc on the right."""
    sides = np.column_stack([half_widths, np.zeros(len(places))])
    if places[0, 0] == places[-1, 0]:
        start, stop = places + sides
        bulge = np.array([14 + 5 * abs(stop[1] - start[1]) ** 0.6, 0])
        return Path([start, start + bulge, stop + bulge, stop], [Path.MOVETO, *[Path.CURVE4] * 3])
    vertices: list[Floats] = []
    codes: list[np.uint8] = []
    for (start, stop), (before, after) in zip(pairwise(places), pairwise(sides), strict=True):
        start, stop = start + before, stop - after
        pull = np.array([0.4 * (stop[0] - start[0]), 0])
        # The end keeps some slope, so that the heads of several arrows can be told apart.
        vertices += [start, start + pull, stop - pull - 0.2 * (stop - start) * (0, 1), stop]
        codes += [Path.LINETO if codes else Path.MOVETO, *[Path.CURVE4] * 3]
    return Path(vertices, codes)


def _draw_edges(ax: Axes, edges: list[_Edge], paths: list[Path], scale: float) -> None:
    strengths = [edge.strength for edge in edges if edge.kind != "through hidden units"]
    strong = np.quantile(strengths, 0.9) if any(strengths) else 1
    for edge, path in zip(edges, paths, strict=True):
        share = (
            min(1, edge.strength / (strong or 1)) if edge.kind != "through hidden units" else 0.5
        )
        color = _COLORS[edge.kind]
        arrow = FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=9 * scale, color=color)
        arrow.set(linewidth=(0.6 + share) * scale, alpha=0.55 + 0.4 * share, zorder=1)
        ax.add_artist(arrow)
        if edge.weight is not None and len(edges) <= _MAX_NUMBERED:
            x, y = np.array([1, 3, 3, 1]) / 8 @ np.asarray(path.vertices)[:4]
            text = ax.text(x, y, f"{edge.weight:+.2g}".replace("-", "−"), ha="center", va="center")
            text.set(color=color, fontsize=7.5 * scale, bbox={"fc": "white", "lw": 0, "pad": 0.8})

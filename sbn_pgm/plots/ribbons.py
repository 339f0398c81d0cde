"""How probability moves through the layers, for one input."""

from itertools import accumulate
from operator import mul

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from sbn_pgm.errors import TooLargeError, listing
from sbn_pgm.inference.questions import Given
from sbn_pgm.model import Network, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.schema import encode_inputs
from sbn_pgm.plots.labels import equations, names, text_width, wrapped
from sbn_pgm.plots.masses import is_deep, joint_mass, moving_mass
from sbn_pgm.plots.selection import Outputs, select_cases, select_outputs
from sbn_pgm.plots.style import BLUE, INK, ORANGE, PLAIN, axes, label_above, points, spaced

__all__ = ["flow"]

_MAX_COMBINATIONS = 2**12
_MAX_DEEP_COMBINATIONS = 2**8
"""A deep construction has a row for each combination in every layer."""


def flow(
    net: Network, given: Given = None, *, outputs: Outputs = None, ax: Axes | None = None
) -> Axes:
    """Ribbons as thick as the probability that passes from state to state, for one input.

    In a deep construction a row is the output that the working bits spell so far, and the mass
    that changes rows is coloured. In any other network the rows of a hidden layer are its
    likeliest states, with the rest in the last row. Without layers, all hidden units count as one.

    Args:
        net: The network.
        given: A value for each input.
        outputs: The outputs to end in; the others are summed out. By default all, or the first few
            if they have over 4,096 combinations.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> net = Network([([[4.0], [-4.0]], [-2.0, 2.0]), ([[3.0, -3.0]], [0.0])])
        >>> [row.get_text() for row in flow(net, {"x1": 1}).get_yticklabels()]
        ['0   15.5%', '1   84.5%']
    """
    check_network(net)
    cases = select_cases(net.inputs, given)
    if cases.varied:
        left_open = listing(variable.name for variable in cases.varied)
        raise ValueError(f"Expected one value for each input in given, also for {left_open}.")
    kept = _few_outputs(net, outputs)
    if net.is_layered:
        # Outputs have no children here, so to sum one out is to drop its units.
        units = net.heads.units([net.outputs.index(variable) for variable in kept])
        *hidden, (weight, bias) = net.layers
        shown = (
            net
            if outputs is None and kept == net.outputs
            else Network([*hidden, (weight[units], bias[units])], net.inputs, kept)
        )
        steps = moving_mass(shown, encode_inputs(net.inputs, cases.to_frame())[0])
    else:
        shown, steps = net, joint_mass(net, cases.fixed, kept)
    # For each layer, the input included, the mass of each of its rows.
    masses = [np.ones(1), *(step.mass.sum(axis=0) for step in steps)]
    count = max(map(len, masses))
    width = 0.45 * len(steps) if is_deep(shown) else 1.4 * len(steps)
    width += text_width(steps[-1].labels, 8) / 72
    ax = axes(ax, min(max(3 + width, 6.5), 16), min(max(1.5 + 0.33 * count, 3.2), 9))
    across, down = points(ax)

    scale, tops = _stack(masses, is_deep(shown))
    for layer, step in enumerate(steps):
        _draw_step(ax, layer, scale * step.mass, tops[layer], tops[layer + 1], is_deep(shown))
    layers = np.repeat(np.arange(len(masses)), [len(mass) for mass in masses])
    top, extent = np.concatenate(tops), scale * np.concatenate(masses)
    ax.vlines(layers, top, top + extent, color=INK, linewidth=min(2.5, across / len(steps) / 12))
    for layer, step in enumerate(steps[:-1], start=1):
        if text_width(step.labels, 7) < across / len(steps):
            for label, height in zip(step.labels, tops[layer], strict=False):
                label_above(ax, label, (layer, height), 2.5, 7)

    rows, middles = spaced(len(masses[-1]), down, 11), tops[-1] + scale * masses[-1] / 2
    labels = [f"{steps[-1].labels[row]}   {masses[-1][row]:.1%}" for row in rows]
    ax.set_yticks(middles[rows], labels, **PLAIN)
    rest = f" ({len(kept)} of {len(net.outputs):,} outputs)"
    label = names(kept) + rest * (kept != net.outputs)
    ax.set_ylabel(wrapped(label, down, 9), fontsize=9, **PLAIN)
    ax.yaxis.set(ticks_position="right", label_position="right")
    _label_layers(ax, len(steps), across)
    ax.set_ylim((top + extent).max() + 0.3, top.min() - 0.5)
    title = "Where the probability goes" + f" for {equations(cases.fixed)}" * bool(cases.fixed)
    ax.set_title(wrapped(title, across, 10), fontsize=10, **PLAIN)
    return ax


def _few_outputs(net: Network, outputs: Outputs) -> tuple[Variable, ...]:
    if outputs is None and not is_deep(net) and combinations(net.outputs) > _MAX_COMBINATIONS:
        counts = accumulate((variable.size for variable in net.outputs), mul)
        leading = max(1, sum(count <= 16 for count in counts))
        outputs = [variable.name for variable in net.outputs[:leading]]
    kept = select_outputs(net.outputs, outputs)
    most = _MAX_DEEP_COMBINATIONS if is_deep(net) and outputs is None else _MAX_COMBINATIONS
    if (count := combinations(kept)) > most:
        raise TooLargeError(
            f"Expected at most {most:,} combinations of outputs, got {count:,}. "
            "Choose a few with outputs."
        )
    return kept


def _stack(masses: list[Floats], deep: bool) -> tuple[float, list[Floats]]:
    """The thickness of a mass of 1 and the top of each row, in a height of 1 for each row."""
    count = max(map(len, masses))
    if not deep:
        # Rows follow one another, with equal gaps for their labels.
        scale = 0.4 * count
        gaps = [(count - scale) / len(m) * (np.arange(len(m)) + 0.5) for m in masses]
        return scale, [gap + scale * (m.cumsum() - m) for gap, m in zip(gaps, masses, strict=True)]
    # A row keeps its height through the layers, and the thickest neighbours just fail to touch.
    limits = [1.7 / (m[1:] + m[:-1]).max() for m in masses if len(m) > 1]
    scale = min([0.22 * count, *limits])
    return scale, [(np.arange(len(m)) + 0.5) * count / len(m) - scale * m / 2 for m in masses]


def _label_layers(ax: Axes, depth: int, room: float) -> None:
    ticks = MaxNLocator(max(1, int(room // 45)), integer=True).tick_values(0, depth)
    hidden = [int(tick) for tick in ticks if 0 < tick < 0.96 * depth]
    ax.set_xticks([0, *hidden, depth], ["input", *map(str, hidden), "output"])
    ax.set_xlabel("layer", fontsize=9)
    ax.set_xlim(-0.01 * depth, 1.01 * depth)
    ax.tick_params(length=0, labelsize=8, colors=INK)
    ax.spines[:].set_visible(False)


def _draw_step(ax: Axes, layer: int, step: Floats, left: Floats, right: Floats, deep: bool) -> None:
    starts = left[:, None] + step.cumsum(axis=1) - step
    ends = right + step.cumsum(axis=0) - step
    along = np.linspace(0, 1, 17)
    ease = along**2 * (3 - 2 * along)
    ribbons, colors = [], []
    for source, target in np.argwhere(step > 1e-4 * step.sum()):
        edge = starts[source, target] + ease * (ends[source, target] - starts[source, target])
        outline = np.append(edge, edge[::-1] + step[source, target])
        ribbons.append(np.column_stack([layer + np.append(along, along[::-1]), outline]))
        colors.append(ORANGE if deep and layer and source != target else BLUE)
    ax.add_collection(PolyCollection(ribbons, color=colors, alpha=0.6, linewidths=0.3))

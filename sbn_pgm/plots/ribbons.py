"""How probability moves through the layers, for one input."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator
from scipy import sparse
from scipy.special import expit

from sbn_pgm.errors import TooLargeError, listing
from sbn_pgm.inference.questions import Question
from sbn_pgm.model import Name, Network
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import combinations, flat_index, from_bits, to_bits
from sbn_pgm.model.network import Layer
from sbn_pgm.plots.diagram import block_starts
from sbn_pgm.plots.style import BLUE, INK, ORANGE, PLAIN, axes, names, points, spaced, state_labels

__all__ = ["flow", "moving_mass"]

_FAINT = 1e-8
"""A step from one state to another is followed only if it carries more than this."""
_MAX_BITS, _MAX_ROWS, _LIKELIEST = 2**26, 256, 8
_TOO_SPREAD = "The mass spreads over too many states to follow. Draw a narrower network."


def flow(
    net: Network, given: Mapping[Name, object] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Ribbons as thick as the probability that passes from state to state, for the inputs `given`.

    In a deep construction a row is the output that the working bits spell so far, and the mass
    that changes rows is coloured. In any other network the rows of a hidden layer are its
    likeliest states, with the rest in the last row.
    """
    question = Question(net, (), given)
    if len(question.inputs) < len(net.inputs) or question.hidden or question.outputs:
        raise ValueError(
            f"Expected a state for each input ({names(net.inputs)}) and nothing else, "
            f"got {listing(given or ()) or 'none'}."
        )
    if (count := combinations(net.outputs)) > _MAX_ROWS:
        raise TooLargeError(f"Expected at most {_MAX_ROWS} output combinations, got {count:,}.")
    x = np.array([list(question.inputs.values())], dtype=np.int64)
    steps, captions = moving_mass(net, x)
    ax = axes(ax, min(max(3 + 0.45 * len(steps), 6.5), 16), min(max(1.5 + 0.3 * count, 3.2), 9))
    masses = [np.ones(1), *(step.sum(axis=0) for step in steps)]
    heights = [(np.arange(len(mass)) + 0.5) * count / len(mass) - 0.5 for mass in masses]
    # The thickest pair of neighbours just fails to touch.
    scale = min(
        [0.22 * count]
        + [1.7 * count / len(m) / (m[1:] + m[:-1]).max() for m in masses if len(m) > 1]
    )
    tops = [height - scale * mass / 2 for height, mass in zip(heights, masses, strict=True)]
    for layer, step in enumerate(steps):
        _draw_step(ax, layer, scale * step, tops[layer], tops[layer + 1], _is_deep(net))
    layers = np.repeat(np.arange(len(masses)), [len(mass) for mass in masses])
    top, extent = np.concatenate(tops), scale * np.concatenate(masses)
    across, down = points(ax)
    ax.vlines(layers, top, top + extent, color=INK, linewidth=min(2.5, across / len(steps) / 12))
    for layer, own in enumerate(captions, start=1):
        for caption, height in zip(own, tops[layer], strict=False):
            ax.text(layer, height, caption, ha="center", va="bottom", fontsize=7, color=INK)

    ticks, labels = spaced(count, down, 11), state_labels(net.outputs)
    ax.set_yticks(ticks, [f"{labels[i]}   {masses[-1][i]:.1%}" for i in ticks], **PLAIN)
    ax.set_ylabel(names(net.outputs), fontsize=9, **PLAIN)
    ax.yaxis.set(ticks_position="right", label_position="right")
    depth = len(steps)
    locator = MaxNLocator(max(1, int(across // 45)), integer=True)
    hidden = [int(t) for t in locator.tick_values(0, depth) if 0 < t < 0.96 * depth]
    ax.set_xticks([0, *hidden, depth], ["input", *map(str, hidden), "output"])
    ax.set_xlabel("layer", fontsize=9)
    ax.set(xlim=(-0.01 * depth, 1.01 * depth), ylim=((top + extent).max() + 0.3, top.min() - 0.3))
    ax.tick_params(length=0, labelsize=8, colors=INK)
    ax.spines[:].set_visible(False)
    case = ", ".join(f"{v.name} = {v.states[i]}" for v, i in zip(net.inputs, x[0], strict=True))
    ax.set_title(f"Where the probability goes{' for ' * bool(case)}{case}", fontsize=10, **PLAIN)
    return ax


def moving_mass(net: Network, x: Ints) -> tuple[list[Floats], list[list[str]]]:
    """For each layer the mass from each row of the layer before to each of its own, and captions
    for the rows of the hidden layers where they need any."""
    states, mass, rows = to_bits(net.inputs, x).astype(bool), np.ones(1), np.zeros(1, np.int64)
    steps: list[Floats] = []
    captions = []
    for layer in net.layers:
        sources, bits, moved = _successors(layer, states, mass)
        first, numbers = distinct_rows(np.packbits(bits, axis=1))
        states, mass, before = bits[first], np.bincount(numbers, moved).astype(float), rows[sources]
        if layer is net.layers[-1] or _is_deep(net):
            blocks = 1 if layer is net.layers[-1] else len(block_starts(net))
            spelt = states.reshape(len(states), blocks, -1)[:, :, : net.s].max(axis=1)
            rows = flat_index(net.outputs, from_bits(net.outputs, spelt))
            count = combinations(net.outputs)
        else:
            order = np.argsort(-mass, kind="stable")
            rows = np.minimum(np.argsort(order), _LIKELIEST)
            count = int(rows.max()) + 1
            captions.append([*map(_caption, states[order[:_LIKELIEST]]), "others"][:count])
        shape = steps[-1].shape[1] if steps else 1, count
        steps.append(sparse.coo_array((moved, (before, rows[numbers])), shape).toarray())
    if mass.sum() < 0.9995:
        raise TooLargeError(_TOO_SPREAD)
    return steps, captions


def _is_deep(net: Network) -> bool:
    return net.construction is not None and net.construction.j is not None


def _caption(state: np.ndarray) -> str:
    if len(state) <= 10:
        return "".join("01"[int(bit)] for bit in state)
    return "on: " + (listing((np.flatnonzero(state) + 1).tolist(), 5) or "none")


def _successors(layer: Layer, states: np.ndarray, mass: Floats) -> tuple[Ints, np.ndarray, Floats]:
    """Every step that is not faint: its source among `states`, the new state, and its mass."""
    logits = states @ layer.weight.T + layer.bias
    # From each source's likeliest successor, flip one unit after another. Mass only shrinks.
    sources, bits, odds = np.arange(len(states)), logits > 0, np.exp(-np.abs(logits))
    moved = mass * expit(np.abs(logits)).prod(axis=1)
    for unit in np.flatnonzero(odds.max(axis=0) > _FAINT):
        flipped = moved * odds[sources, unit]
        kept = flipped > _FAINT
        if (len(bits) + kept.sum()) * max(bits.shape[1], 16) > _MAX_BITS:
            raise TooLargeError(_TOO_SPREAD)
        bits = np.concatenate([bits, bits[kept] ^ (np.arange(bits.shape[1]) == unit)])
        sources, moved = np.append(sources, sources[kept]), np.append(moved, flipped[kept])
    return sources, bits, moved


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

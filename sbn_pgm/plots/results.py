"""Pictures for a paper: effects with their intervals, and the profiles of latent classes."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sbn_pgm.errors import TooLargeError, listing
from sbn_pgm.inference import query
from sbn_pgm.inference.questions import Given
from sbn_pgm.model import Name, Network
from sbn_pgm.model.checks import check_network
from sbn_pgm.plots.labels import short, text_width
from sbn_pgm.plots.style import GREY, PALE, PALETTE, PLAIN, axes, finish

__all__ = ["effects", "profiles"]

_MAX_ROWS = 400
_EFFECT_COLUMNS = "input", "input_state", "output", "output_state", "estimate", "low", "high"
_MARKERS = "osD^vP"


def effects(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """A forest plot: a row for each input, with each output's effect and its interval.

    Args:
        table: What `result.effects(frame)` gives, or some of its rows.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> row = {"input": "age", "input_state": None, "output": "ill", "output_state": "yes"}
        >>> ax = effects(pd.DataFrame([row | {"estimate": 0.02, "low": 0.01, "high": 0.03}]))
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['age']
    """
    if lacking := [name for name in _EFFECT_COLUMNS if name not in getattr(table, "columns", ())]:
        raise ValueError(f"Expected the frame of result.effects, but it lacks {listing(lacking)}.")
    if len(table) > _MAX_ROWS:
        raise TooLargeError(
            f"Expected at most {_MAX_ROWS} effects to draw, got {len(table):,}. Select some rows."
        )
    (rows, inputs), (series, outputs) = (
        pd.factorize(np.array([*map(_label, table[side], table[f"{side}_state"])], dtype=object))
        for side in ("input", "output")
    )
    ax = axes(ax, 6.5 + text_width(inputs, 8) / 72, 1.2 + 0.1 * len(inputs) + 0.16 * len(table))
    ax.axvline(0, color=GREY, linewidth=0.9)
    for row in range(0, len(inputs), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=PALE, linewidth=0, zorder=0)
    heights = rows + 0.7 * ((series + 0.5) / max(len(outputs), 1) - 0.5)
    looks = zip(outputs, cycle(PALETTE), cycle(_MARKERS[:-1]), strict=False)
    for number, (output, color, marker) in enumerate(looks):
        shown, at = table[series == number], heights[series == number]
        ax.hlines(at, shown["low"], shown["high"], color=color, linewidth=1.3)
        ax.plot(shown["estimate"], at, marker, color=color, markersize=4.5, label=output)
    ax.set_yticks(range(len(inputs)), inputs, **PLAIN)
    ax.set_ylim(max(len(inputs), 1) - 0.5, -0.5)
    return finish(ax, "average change in probability", "", beside=True)


def profiles(net: Network, hidden: Name, given: Given = None, *, ax: Axes | None = None) -> Axes:
    """A line for each state of a hidden variable, through the probabilities of the outputs' states.

    Args:
        net: The network.
        hidden: The name of the variable whose states are the classes.
        given: Values of inputs. The others follow the network's model of them.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> net = Network.from_graph({"a": {"type": 3}, "b": {"type": -2}}, hidden=["type"])
        >>> [line.get_ydata().round(2).tolist() for line in profiles(net, "type").lines]
        [[0.5, 0.5], [0.95, 0.12]]
    """
    check_network(net)
    shares = query(net, hidden, given)
    items = [variable for variable in net.outputs if variable.name != shares.index.name]
    # Of two states the second says it all.
    labels = [_label(v.name, state) for v in items for state in v.states[int(v.size == 2) :]]
    if len(labels) > _MAX_ROWS:
        raise TooLargeError(f"Expected at most {_MAX_ROWS} states to draw, got {len(labels):,}.")
    tables = [query(net, [hidden, v.name], given).to_numpy().reshape(-1, v.size) for v in items]
    probs = np.hstack([(t / t.sum(1, keepdims=True))[:, int(t.shape[1] == 2) :] for t in tables])
    ax = axes(ax, 5 + 0.22 * len(labels), 3.8)
    looks = zip(shares.items(), probs, cycle(PALETTE), cycle(_MARKERS), strict=False)
    for (state, share), line, color, marker in looks:
        label = f"{_label(shares.index.name, state)} ({share:.0%})"
        ax.plot(line, marker=marker, color=color, markersize=4.5, linewidth=1.3, label=label)
    ax.set_xticks(
        range(len(labels)), labels, rotation=40, ha="right", rotation_mode="anchor", **PLAIN
    )
    ax.set_ylim(-0.03, 1.03)
    return finish(ax, "", "probability", beside=True)


def _label(name: object, state: object) -> str:
    return short(name) if pd.isna(state) else f"{short(name)} = {short(state)}"

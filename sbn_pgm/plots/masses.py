"""The probability that passes between the states of neighbouring layers, for one input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference import query
from sbn_pgm.inference.questions import Given
from sbn_pgm.model import Layer, Network, Variable
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import all_positions, bit_table, combinations, states_of_codes
from sbn_pgm.plots.labels import state_labels
from sbn_pgm.plots.roles import block_starts

__all__ = ["Step", "is_deep", "joint_mass", "moving_mass"]

_FAINT = 1e-8
"""A move from one state to another is followed only if it carries more than this."""
_MAX_VALUES = 2**26
_LIKELIEST_HIDDEN, _LIKELIEST_OUTPUTS = 8, 16
_TOO_SPREAD = "The mass spreads over too many states to follow. Draw a narrower network."

States = NDArray[np.bool_]


@dataclass(frozen=True)
class Step:
    """The way into one layer, whose states are gathered in rows."""

    mass: Floats
    """Rows of the layer before × rows of this layer."""
    labels: list[str]
    """A label for each row; none in the hidden layers of a deep construction."""


def is_deep(net: Network) -> bool:
    """Whether `net` is a deep construction, whose hidden layers spell an output."""
    return not net.causal and getattr(net.construction, "method", None) == "deep"


def moving_mass(net: Network, x: Floats) -> list[Step]:
    """A step into each layer, for `x`, which has a position or a number for each input."""
    # The states of the latest layer that are followed, with the mass and the row of each.
    states, mass, rows = net.encoding.features(x[None]), np.ones(1), np.zeros(1, np.int64)
    steps: list[Step] = []
    count = 1
    for layer in net.layers[:-1]:
        sources, bits, moved = _successors(layer, states, mass)
        if moved.sum() < 0.9995:
            raise TooLargeError(_TOO_SPREAD)
        first, numbers = distinct_rows(np.packbits(bits, axis=1))
        states, mass, before = bits[first], np.bincount(numbers, moved).astype(float), rows[sources]
        if is_deep(net):
            blocks = states.reshape(len(states), len(block_starts(net)), -1)
            codes = blocks[..., : net.s].max(axis=1) @ 2 ** np.arange(net.s)[::-1]
            rows = states_of_codes(net.outputs)[codes]
            labels, shape = [], (count, combinations(net.outputs))
        else:
            rows, kept = _gather(mass, _LIKELIEST_HIDDEN)
            labels = [*map(_state_label, states[kept]), "others"][: rows.max() + 1]
            shape = count, len(labels)
        steps.append(
            Step(sparse.coo_array((moved, (before, rows[numbers])), shape).toarray(), labels)
        )
        count = shape[1]
    weights = sparse.csc_array((mass, (rows, np.arange(len(mass)))), (count, len(mass)))
    return [*steps, _output_step(net, states, weights)]


def joint_mass(net: Network, given: Given, outputs: Sequence[Variable]) -> list[Step]:
    """The steps of a network without layers: into its hidden variables together, and on."""
    hidden = () if net.construction else net.hidden
    table = query(net, [variable.name for variable in (*hidden, *outputs)], given).to_numpy()
    table = table.reshape(combinations(hidden), -1)
    rows, kept = _gather(table.sum(axis=1), _LIKELIEST_HIDDEN)
    if net.graph.named_hidden is None:
        labels = [*map(_state_label, bit_table(len(hidden), kept).astype(bool))]
    else:
        labels = state_labels(hidden, kept)
    table = (np.arange(rows.max() + 1)[:, None] == rows) @ table
    into_hidden = Step(table.sum(axis=1)[None], [*labels, "others"][: len(table)])
    return [into_hidden] * bool(hidden) + [_labelled_step(outputs, table, 2 * _LIKELIEST_OUTPUTS)]


def _output_step(net: Network, states: States | Floats, weights: sparse.csc_array) -> Step:
    """`weights` is the last hidden layer's rows × its `states`."""
    weight, bias = net.layers[-1]
    indicators = net.heads.indicators(all_positions(net.outputs)).T.astype(float)
    table, span = np.zeros((weights.shape[0], indicators.shape[1])), 2**22 // indicators.shape[1]
    for start in range(0, len(states), span):
        chunk = slice(start, start + span)
        terms = net.heads.terms(states[chunk] @ weight.T + bias)
        table += weights[:, chunk] @ np.exp(terms @ indicators)
    most = table.shape[1] if is_deep(net) else 2 * _LIKELIEST_OUTPUTS
    return _labelled_step(net.outputs, table, most)


def _labelled_step(outputs: Sequence[Variable], table: Floats, most: int) -> Step:
    """The step into the outputs. If they have over `most` states, the unlikely ones share a row."""
    if table.shape[1] <= most:
        return Step(table, state_labels(outputs, range(table.shape[1])))
    rows, kept = _gather(table.sum(axis=0), _LIKELIEST_OUTPUTS)
    labels = [*state_labels(outputs, kept), "others"]
    return Step(table @ (rows[:, None] == np.arange(len(labels))), labels)


def _gather(mass: Floats, most: int) -> tuple[Ints, Ints]:
    """Each state's row, and the `most` likeliest, which have a row each. The rest share one."""
    order = np.argsort(-mass, kind="stable")
    return np.minimum(np.argsort(order), most), order[:most]


def _state_label(state: States) -> str:
    """The units that are on, by their numbers in the layer."""
    on = [str(unit + 1) for unit in np.flatnonzero(state)]
    listed = ", ".join(on if len(on) <= 8 else [*on[:6], "…", on[-1]])
    return f"{listed or 'none'} on"


def _successors(layer: Layer, states: States | Floats, mass: Floats) -> tuple[Ints, States, Floats]:
    """Every move that is not faint: its source among `states`, the new state, and its mass."""
    logits = states @ layer.weight.T + layer.bias
    # From each source's likeliest successor, flip one unit after another. Mass only shrinks.
    sources, bits, odds = np.arange(len(states)), logits > 0, np.exp(-np.abs(logits))
    moved = mass * expit(np.abs(logits)).prod(axis=1)
    for unit in np.flatnonzero(odds.max(axis=0) > _FAINT):
        flipped = moved * odds[sources, unit]
        kept = flipped > _FAINT
        if (len(bits) + kept.sum()) * max(bits.shape[1], 16) > _MAX_VALUES:
            raise TooLargeError(_TOO_SPREAD)
        bits = np.concatenate([bits, bits[kept] ^ (np.arange(bits.shape[1]) == unit)])
        sources, moved = np.append(sources, sources[kept]), np.append(moved, flipped[kept])
    return sources, bits, moved

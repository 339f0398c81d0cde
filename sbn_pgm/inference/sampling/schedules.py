"""Annealing schedules: how the power β of each tier's probability rises from 0 to 1.

The *tiers* of a layered network are its layers. In another graph the nodes with evidence make the
last tier, and any other node's tier is its depth. Tier 0 holds the inputs, and always has β = 1.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np
from scipy import sparse

from sbn_pgm.model.arrays import Floats

__all__ = ["Path", "Ramp"]

_FIRST_EFFECT = 4.0
"""Weights of the size s start to matter once β reaches 1 / (this × s)."""
_FROZEN = 2000.0
"""At this many times that β, they have settled all that they can."""


class Path(IntEnum):
    """The order in which the tiers are brought in. Each finds states that the others miss."""

    FORWARD = 0
    """No annealing: draws from p(h|x), weighted by the evidence. Best where that says little."""
    OUTPUTS = 1
    """From p(h|x), raising only the last tier's β. Best for trained networks."""
    TOGETHER = 2
    """From uniform hidden units, raising every β at once. It gets through saturated units."""
    BACKWARD = 3
    """The last tier first and the first one last. It finds rare causes of the evidence."""
    CLIPPED = 4
    """As `FORWARD`, with the logits clipped so that about every third draw takes one rare turn.
    It finds the rare moves of deep constructions, whose gates stop every Markov chain."""

    @property
    def anneals(self) -> bool:
        """Whether the path is walked by Markov chains."""
        return self not in (Path.FORWARD, Path.CLIPPED)


class Ramp:
    """β as a function of time, spaced to suit the sizes of a network's weights.

    β grows linearly until the largest weights matter and geometrically from there on. It skips the
    ranges where all weights are either settled or still without effect.

    Args:
        weights: Dense or sparse matrices, children × parents.
        biases: Those of the nodes that move.
        tiers: The number of tiers after that of the inputs.
    """

    def __init__(self, weights: Iterable[Any], biases: Iterable[Floats], tiers: int) -> None:
        self._tiers = tiers
        sizes = [np.ones(1), *map(np.abs, biases), *map(_column_norms, weights)]
        octaves = np.unique(np.log2(np.maximum(np.concatenate(sizes), 1)).round())
        log_sizes = octaves * np.log(2) + np.log(_FIRST_EFFECT)
        self._log_betas = np.linspace(-log_sizes[-1] - 10, 0, 4096)
        effects = np.exp(np.minimum(self._log_betas[:, None] + log_sizes, 50))
        pace = (effects / (1 + effects) * (effects < _FROZEN)).max(axis=1)
        self._times = pace.cumsum() / pace.sum()

    def schedule(self, path: Path, steps: int) -> tuple[Floats, Floats]:
        """Each tier's β at the start, which is 0 or 1; and steps × tiers, whose last row is 1."""
        times = np.linspace(0, 1, steps + 1)[:, None].repeat(1 + self._tiers, axis=1)
        if path == Path.BACKWARD:
            lag = min(self._tiers - 1, 2)
            times[:, 1:] = times[:, 1:] * (1 + lag) - np.linspace(lag, 0, self._tiers)
        times[:, : -1 if path == Path.OUTPUTS else 1] = 1
        return 1.0 * (times[0] == 1), np.exp(np.interp(times[1:], self._times, self._log_betas))


def _column_norms(weight: Any) -> Floats:
    """The length of each parent's weights, without the overflow of their squares."""
    entries, norms = sparse.coo_array(weight), np.zeros(weight.shape[1])
    np.hypot.at(norms, entries.col, entries.data)
    return norms

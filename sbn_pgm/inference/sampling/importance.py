"""Draws of the hidden units, weighted by the evidence."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit

from sbn_pgm.inference.sampling.forward import ForwardSampler, Seed
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING

__all__ = ["Draws", "ImportanceSampler"]


class Draws(NamedTuple):
    """An entry, a row or a column for each case."""

    logits: Floats
    """Of the output units, units × cases."""
    asked: Ints
    """The hidden units that were asked for, cases × units."""
    log_weights: Floats
    surprise: Floats
    """The most nats by which other hidden values could have made one observation likelier."""


class ImportanceSampler:
    """Importance sampling from the network with its hidden logits clipped.

    Clipping lets about every third draw take one rare turn, such as a move of probability 1e-8,
    which plain draws would never show. The weights undo it, and grow by less than a half.
    """

    def __init__(self, net: Network, seed: Seed) -> None:
        self.net, self.sampler = net, ForwardSampler(net, seed)
        wiring = net.wiring
        self._clip = max(4.0, np.log(max(1, wiring.units - net.d - net.s)) + 1)
        sizes = np.abs(net.parameters[: wiring.connections]) * (wiring.parents >= net.d)
        self._swings = np.bincount(wiring.children, sizes, wiring.units)

    def draw(self, x: Floats | Ints, hidden: Mapping[int, int], y: Ints) -> Draws:
        """A draw for each row of the positions `x` and `y`; outputs may be missing.

        `hidden` maps a unit to its observed value, or to `MISSING` if it is asked for.
        """
        net, starts = self.net, self.net.wiring.starts
        values = net.encoding.features(x).T
        log_weights, surprise, asked = np.zeros(len(x)), np.zeros(len(x)), []

        def observe(logs: Floats, units: slice) -> None:
            log_weights[:] += logs
            np.maximum(surprise, np.minimum(-logs, self._swings[units].sum()), out=surprise)

        for layer in range(1, len(net.widths) - 1):
            logits = self.sampler.logits(layer, values)
            values, ratios = self._propose(logits)
            for unit, value in hidden.items():
                if 0 <= (place := unit - starts[layer]) < len(values):
                    if value == MISSING:
                        asked.append(values[place])
                        continue
                    values[place], ratios[place] = value, 0
                    observe(log_expit((2 * value - 1) * logits[place]), slice(unit, unit + 1))
            log_weights += ratios.sum(axis=0)

        logits, heads = self.sampler.logits(-1, values), net.heads
        for head, own, positions in zip(heads.heads, heads.slices, y.T, strict=True):
            logs = head.log_probs(logits[own].T)[np.arange(len(y)), positions]
            observe(logs * (positions != MISSING), slice(*starts[-2] + [own.start, own.stop]))
        units = np.array(asked, dtype=np.int64).reshape(len(asked), len(x)).T
        return Draws(logits, units, log_weights, surprise)

    def _propose(self, logits: Floats) -> tuple[Floats, Floats]:
        """Values drawn under the clipped logits, and the log of true over clipped probability."""
        values = self.sampler.draw(logits.clip(-self._clip, self._clip))
        sizes = np.maximum(np.abs(logits), self._clip)
        turned = (values > 0) != (logits > 0)
        ratios = np.log((1 + np.exp(-self._clip)) / (1 + np.exp(-sizes)))
        return values, ratios - turned * (sizes - self._clip)

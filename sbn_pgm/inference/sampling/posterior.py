"""Weighted draws of the hidden units, given each row's inputs and observed outputs."""

from typing import TYPE_CHECKING

import numpy as np

from sbn_pgm.inference.sampling.evidence import KEEP_STATES, Evidence
from sbn_pgm.inference.sampling.particles import Particles
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.inference.sampling.weighing import weigh
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.engine import Device

__all__ = ["draw_output_logits"]

_SWEEPS_OF_A_DRAW = 8
"""A row with observed outputs gets this many sweeps for each draw that was asked for."""


def draw_output_logits(
    net: Network, x: Floats, y: Ints, count: int, rng: np.random.Generator, device: "Device" = None
) -> tuple[Floats, Floats]:
    """The output logits under independent draws for each row, and the draws' log weights.

    Any input or output may be missing. The results are rows × draws × units and rows × draws. A row
    has about `count` draws, or fewer where each takes a chain; the rest have the weight 0.
    """
    evidence, observed = Evidence(net, x, y, device=device), (y != MISSING).any(axis=1)
    parts = []
    if observed.any():
        sweeps = _SWEEPS_OF_A_DRAW * count
        weighed = weigh(evidence, np.flatnonzero(observed), sweeps, rng, KEEP_STATES, count)
        parts.append(weighed.sample.particles)
    if not observed.all():
        rows = np.flatnonzero(~observed).repeat(count)
        parts.append(evidence.draw(rows, Path.FORWARD, 1, rng, KEEP_STATES))
    rows, log_weights, _, states = Particles.join(parts)
    starts, counts = np.unique(rows, return_index=True, return_counts=True)[1:]
    ranks = np.arange(len(rows)) - starts[rows]
    logits, logs = np.zeros((len(x), counts.max(), net.s)), np.full((len(x), counts.max()), -np.inf)
    logits[rows, ranks] = evidence.forward.output_logits(states["x"][:, 0], states["hidden"][:, 0])
    logs[rows, ranks] = log_weights
    return logits, logs

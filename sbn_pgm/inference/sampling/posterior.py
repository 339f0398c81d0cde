"""Weighted draws of all the nodes that rows leave open, past the reach of exact inference."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.sampling.evidence import KEEP_STATES, Evidence
from sbn_pgm.inference.sampling.particles import Particles
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.inference.sampling.weighing import weigh
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.engine import Device

__all__ = ["Draws", "draw_posterior"]

_SWEEPS_OF_A_DRAW = 32
"""A row with evidence gets this many sweeps for each draw that was asked for."""


class Draws(NamedTuple):
    """Independent weighted draws for each row."""

    x: Floats
    """Rows × draws × inputs, with the gaps filled."""
    positions: np.ndarray
    """Rows × draws × nodes. The columns of the inputs mean nothing."""
    log_weights: Floats
    """Rows × draws. A row with fewer draws than another repeats one, with the weight 0."""
    doubts: Floats
    """For each row, the error in a probability that the spread of its draws does not show."""


def draw_posterior(
    net: Network, findings: Findings, count: int, rng: np.random.Generator, device: "Device" = None
) -> Draws:
    """About `count` draws for each row of `findings`, or fewer where each takes a long chain."""
    evidence, doubts, parts = Evidence(net, findings, device=device), np.zeros(len(findings)), []
    if len(rows := np.flatnonzero(evidence.has_evidence)):
        weighed = weigh(evidence, rows, _SWEEPS_OF_A_DRAW * count, rng, KEEP_STATES, count)
        parts, doubts[rows] = [weighed.sample.particles], weighed.doubts
    if len(rows := np.flatnonzero(~evidence.has_evidence)):
        parts.append(evidence.draw(rows.repeat(count), Path.FORWARD, 1, rng, KEEP_STATES))
    rows, log_weights, _, states = Particles.join(parts)
    starts, counts = np.unique(rows, return_index=True, return_counts=True)[1:]
    ranks = np.arange(counts.max())
    is_drawn = ranks < counts[:, None]
    picks = starts[:, None] + ranks * is_drawn
    states, log_weights = states[picks, 0], np.where(is_drawn, log_weights[picks], -np.inf)
    return Draws(states["x"], states["positions"], log_weights, doubts)

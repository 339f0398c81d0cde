"""Weighted draws of all the nodes that rows leave open, past the reach of exact inference."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.sampling.evidence import Evidence, Recorder
from sbn_pgm.inference.sampling.particles import Particles
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.inference.sampling.weighing import weigh
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.planning import Device

__all__ = ["Draws", "draw_posterior"]


class Draws(NamedTuple):
    """Weighted draws for each row. Runs of `reads` come from one chain, and are not independent."""

    x: Floats
    """Rows × draws × inputs, with the gaps filled."""
    positions: np.ndarray
    """Rows × draws × nodes. The columns of the inputs mean nothing."""
    log_weights: Floats
    """Rows × draws. A row with fewer draws than another repeats one, with the weight 0."""
    doubts: Floats
    """For each row, the error in a probability that the spread of its draws does not show."""
    is_annealed: np.ndarray
    """For each row, whether chains made its draws, so that more `reads` would tell more."""
    reads: int


def draw_posterior(
    net: Network,
    findings: Findings,
    count: int,
    sweeps: int,
    rng: np.random.Generator,
    device: "Device" = None,
    reads: int = 1,
) -> Draws:
    """`count` chains for each row, or as many as its `sweeps` allow, each read `reads` times."""
    evidence, doubts, parts = Evidence(net, findings, device=device), np.zeros(len(findings)), []
    recorder, steps = Recorder(np.copy, reads), np.ones(len(findings))
    if len(rows := np.flatnonzero(evidence.has_evidence)):
        weighed = weigh(evidence, rows, sweeps, rng, recorder, count)
        parts, doubts[rows], steps[rows] = [weighed.sample.particles], weighed.doubts, weighed.steps
    if len(rows := np.flatnonzero(~evidence.has_evidence)):
        parts.append(evidence.draw(rows.repeat(count), Path.FORWARD, 1, rng, recorder))
    rows, log_weights, _, states = Particles.join(parts)
    starts, counts = np.unique(rows, return_index=True, return_counts=True)[1:]
    ranks = np.arange(counts.max())
    is_drawn = ranks < counts[:, None]
    picks = starts[:, None] + ranks * is_drawn
    states = states[picks].reshape(len(picks), -1)
    log_weights = np.where(is_drawn, log_weights[picks], -np.inf).repeat(reads, axis=1)
    return Draws(states["x"], states["positions"], log_weights, doubts, steps > 1, reads)

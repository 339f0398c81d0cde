"""Where the units of a network stand in its picture."""

import math
from dataclasses import dataclass

import numpy as np

from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.plots.roles import block_starts

__all__ = ["Layout", "lay_out"]


@dataclass(frozen=True)
class Layout:
    """Layers stand 1 apart from left to right, and their units at least 1 apart downwards."""

    x: Floats
    y: Floats
    """An entry for each unit, numbered as in `net.wiring`."""
    pitch: Floats
    """For each layer, how far down the next unit in the same column is."""
    lanes: int
    """The columns over which the one hidden layer of a tall construction is staggered."""
    blocks: Ints
    """Where each block of a construction starts within a hidden layer."""


def lay_out(net: Network) -> Layout:
    """Centre the layers, leave gaps between blocks, and spread short layers over the height."""
    depth, blocks = len(net.widths) - 1, block_starts(net)
    lanes = min(8, math.ceil(net.widths[1] / 64)) if depth == 2 and len(blocks) else 1
    heights = [np.arange(width, dtype=float) for width in net.widths]
    for hidden in heights[1:-1] if len(blocks) else ():
        hidden += (1.6 * lanes - 1) * np.searchsorted(blocks, hidden, side="right")
    span = max(np.ptp(layer) for layer in heights if len(layer))
    pitch = np.maximum(1, 0.9 * span / (np.array(net.widths) + 0.5))
    pitch[1:-1] = 1 if len(blocks) else pitch[1:-1]
    centred = zip(heights, pitch, strict=True)
    y = np.concatenate(
        [(layer - (layer[0] + layer[-1]) / 2) * by for layer, by in centred if len(layer)]
    )

    x = np.repeat(np.arange(depth + 1.0), net.widths)
    if lanes > 1:
        x[net.d : -net.s] += np.resize(np.linspace(-0.1, 0.1, lanes), net.widths[1])
        pitch[1] = lanes
    # Between blocks and the ends the lines fan out, and need more than one layer's room.
    room = depth / 25 + span / 30 if depth > 3 and len(blocks) else 0
    x[: net.d] -= room
    x[-net.s :] += room
    return Layout(x, y, pitch, lanes, blocks)

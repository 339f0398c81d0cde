"""Weighted draws of the hidden units, given each row's inputs and observed outputs."""

import numpy as np

from sbn_pgm.inference.completion import complete
from sbn_pgm.inference.sampling.importance import ImportanceSampler
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["draw_output_logits"]


def draw_output_logits(
    net: Network, x: Floats, y: Ints, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The output logits under `count` independent draws for each row, and the draws' log weights.

    Any input or output may be missing. The results are rows × draws × units and rows × draws.
    """
    cases = np.arange(len(x)).repeat(count)
    filled = complete(net.encoding, net.compact_prior, x[cases], 1, rng)
    draws = ImportanceSampler(net, rng).draw(filled.x, {}, y[cases])
    return draws.logits.T.reshape(len(x), count, -1), draws.log_weights.reshape(len(x), count)

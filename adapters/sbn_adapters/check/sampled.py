"""A test of counts against probabilities, with a guaranteed rate of false alarms."""

import math

import numpy as np
from scipy.special import rel_entr

from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["FALSE_ALARMS", "consistent", "resolution"]

FALSE_ALARMS = 1e-9
"""The most often that `consistent` rejects counts that were drawn from the probabilities."""


def consistent(counts: Ints, probs: Floats, tolerance: float) -> bool:
    """Whether each row of `counts` may come from probabilities within `tolerance` of `probs`.

    By Chernoff's bound a binomial frequency q has n·KL(q ‖ p) > t with probability at most 2e^(−t),
    for every n and p, and the union bound covers all cells. Unlike χ², this holds for rare cells.
    """
    samples = counts.sum(axis=1, keepdims=True)
    seen = counts / samples
    nearest = np.clip(seen, probs - tolerance, probs + tolerance).clip(0, 1)
    divergence = rel_entr(seen, nearest) + rel_entr(1 - seen, 1 - nearest)
    return bool((samples * divergence <= _threshold(counts.size)).all())


def resolution(samples: int, cells: int) -> float:
    """A gap between frequency and probability that always fails, by Pinsker's inequality."""
    return math.sqrt(_threshold(cells) / (2 * samples))


def _threshold(cells: int) -> float:
    return math.log(2 * cells / FALSE_ALARMS)

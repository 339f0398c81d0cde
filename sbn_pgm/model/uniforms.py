"""The uniform numbers behind draws: independent ones, or quasi-random ones that rows share."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Uniforms", "pick", "stratified", "uniforms"]

Uniforms = Callable[[Ints], Floats]
"""Gives rows × draws of uniform numbers, from the dimension that each row is at."""

_DIMENSIONS = 64
"""The dimensions of one Sobol sequence. Later ones come from further, shuffled sequences."""


def uniforms(draws: int, rng: np.random.Generator | None = None) -> Uniforms:
    """Numbers from `rng` or, without one, evenly spread numbers that depend on no row."""
    if rng is not None:
        return lambda dimensions: rng.random((len(dimensions), draws))

    def quasi_random(dimensions: Ints) -> Floats:
        distinct, which = np.unique(dimensions, return_inverse=True)
        numbers = [_sobol(draws, d // _DIMENSIONS)[d % _DIMENSIONS] for d in distinct.tolist()]
        return np.reshape(numbers, (-1, draws))[which]

    return quasi_random


def stratified(draws: int, rng: np.random.Generator) -> Uniforms:
    """Random numbers of which each row has one in each of `draws` equal intervals.

    The log of a mean over a few independent draws is biased, which would shrink fitted weights.
    """

    def numbers(dimensions: Ints) -> Floats:
        strata = rng.permuted(np.tile(np.arange(draws), (len(dimensions), 1)), axis=1)
        return (strata + rng.random(strata.shape)) / draws

    return numbers


def pick(weights: Floats, cases: Ints | int, numbers: Floats) -> Ints:
    """For each of the uniform `numbers`, a column drawn by the row of `weights` in `cases`."""
    running = weights.cumsum(axis=1)
    running /= np.maximum(running[:, -1:], np.finfo(float).tiny)
    if weights.shape[1] == 2:
        return (numbers >= running[cases, 0]).astype(np.int64)
    # Case k takes the stretch from k to k + 1, so that one search serves them all. The numbers are
    # shrunk a little so that rounding never carries one into the next stretch.
    running += np.arange(len(weights))[:, None]
    found = np.searchsorted(running.ravel(), cases + numbers * (1 - 1e-9), side="right")
    return np.minimum(found - cases * weights.shape[1], weights.shape[1] - 1)


@lru_cache(maxsize=16)
def _sobol(draws: int, block: int) -> Floats:
    """Dimensions × draws. In each dimension they are the midpoints of equal intervals."""
    from scipy.stats import qmc  # It takes a third of a second to import.

    rng = np.random.default_rng(block)
    points = qmc.Sobol(_DIMENSIONS, seed=rng).random_base2((draws - 1).bit_length())[:draws]
    return (rng.permutation(points).T.argsort().argsort() + 0.5) / draws

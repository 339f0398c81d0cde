"""The sum over all states of the first hidden layer, row by row, compiled with numba."""

import numba
import numpy as np

from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["sum_states"]

_TINY = 1e-300
"""Keeps a sum that has underflowed from dividing by zero."""


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def sum_states(
    odds: Floats, messages: Floats, patterns: Ints, weights: Floats, reached: Floats
) -> tuple[Floats, Floats]:
    """p(y|x) = Σ_h p(h|x) p(y|h) for each row, with the posterior p(h|x, y) in two summaries.

    p(h|x) is the product of a factor for the leading units and one for the others. So a state
    costs three multiply-adds, and no exponential.

    Args:
        odds: Rows × units: p(on | x) / p(off | x). A state's number has the first unit as its
            highest bit.
        messages: Patterns × states: p(y|h) for each distinct y, times any constant for that y.
        patterns: Each row's place in `messages`.
        weights: What each row counts for in the summaries.
        reached: Patterns × states, to be filled with Σ weight × p(h|x) / the first result, over
            the rows of each pattern.

    Returns:
        p(y|x) times that constant, for each row. Then weight × (p(on | x) − p(on | x, y)), rows ×
        units.
    """
    rows, units = odds.shape
    leading = units // 2 - 1 if units > 3 else 0
    high, low = np.empty(2**leading), np.empty(2 ** (units - leading))
    high_sums, low_sums = np.empty_like(high), np.empty_like(low)
    probs, residuals = np.empty(rows), np.empty((rows, units))
    reached[:] = 0
    for row in range(rows):
        _product(odds[row, :leading], high)
        _product(odds[row, leading:], low)
        message, total = messages[patterns[row]].reshape(len(high), len(low)), 0.0
        low_sums[:] = 0
        for a in range(len(high)):
            factor, inner = high[a], 0.0
            for b in range(len(low)):
                inner += message[a, b] * low[b]
                low_sums[b] += message[a, b] * factor
            high_sums[a] = inner * factor
            total += inner * factor
        probs[row] = max(total, _TINY)
        share = weights[row] / probs[row]
        sums = reached[patterns[row]].reshape(len(high), len(low))
        for a in range(len(high)):
            factor = share * high[a]
            for b in range(len(low)):
                sums[a, b] += factor * low[b]
        for b in range(len(low)):
            low_sums[b] *= low[b]
        _marginals(high_sums, residuals[row, :leading])
        _marginals(low_sums, residuals[row, leading:])
        for unit in range(units):
            prior = odds[row, unit] / (1 + odds[row, unit])
            residuals[row, unit] = weights[row] * prior - share * residuals[row, unit]
    return probs, residuals


@numba.njit(inline="always")
def _product(odds: Floats, probs: Floats) -> None:
    """Fill `probs` with the probability of each state of independent units."""
    probs[0], size = 1.0, 1
    for unit in range(len(odds) - 1, -1, -1):
        off = 1 / (1 + odds[unit])
        on = odds[unit] * off
        for state in range(size):
            probs[size + state] = probs[state] * on
            probs[state] *= off
        size *= 2


@numba.njit(inline="always")
def _marginals(masses: Floats, on: Floats) -> None:
    """Fill `on` with the mass of the states in which each unit is on. Overwrites `masses`."""
    size = len(masses)
    for unit in range(len(on)):
        size //= 2
        total = 0.0
        for state in range(size):
            total += masses[size + state]
            masses[state] += masses[size + state]
        on[unit] = total

"""The sums over the states of hidden units, compiled with numba."""

from functools import partial

import numba
import numpy as np

from sbn_pgm.inference.sampling.kernels.common import compiled
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["sigmoid_sums", "subtract_normalisers", "sum_states"]

_TINY = 1e-300
"""Keeps a sum that has underflowed from dividing by zero."""
_MAX_EXPONENT = 700.0
"""e to this power is within float64."""
_vectorised = partial(compiled, fastmath=True)


def subtract_normalisers(logs: Floats, odds: Floats, factors: Floats) -> None:
    """Take Σ log(1 + odds × factor) over the units off `logs`, members × states × cases.

    `odds` is members × units × cases, and `factors` is members × units × states.
    """
    # One logarithm serves as many units as keep their product within float64.
    largest = np.log(2 + float(odds.max(initial=0)) * float(factors.max(initial=0)))
    count = int(_MAX_EXPONENT // np.fmin(largest, _MAX_EXPONENT))
    for start in range(0, odds.shape[1], count):
        products = _normalisers(odds, factors, start, count)
        logs -= np.log(products, out=products)


@_vectorised
def _normalisers(odds: Floats, factors: Floats, start: int, count: int) -> Floats:
    """Π (1 + odds × factor) over `count` units from `start`, in float64."""
    members, units, cases = odds.shape
    products = np.ones((members, factors.shape[2], cases))
    for member in range(members):
        for state in range(factors.shape[2]):
            product = products[member, state]
            for unit in range(start, min(start + count, units)):
                row, factor = odds[member, unit], factors[member, unit, state]
                for case in range(cases):
                    product[case] *= 1 + row[case] * factor
    return products


@_vectorised
def sigmoid_sums(odds: Floats, factors: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """mass × σ(log odds + log factor), summed over the states and over the cases.

    `masses` is members × states × cases. The results are shaped as `odds` and as `factors`.
    """
    members, units, cases = odds.shape
    by_case, by_state, one = np.zeros_like(odds), np.empty_like(factors), odds.dtype.type(1)
    for member in range(members):
        for unit in range(units):
            row, sums = odds[member, unit], by_case[member, unit]
            for state in range(factors.shape[2]):
                mass, factor, total = masses[member, state], factors[member, unit, state], one - one
                for case in range(cases):
                    term = mass[case] * (row[case] * factor) / (one + row[case] * factor)
                    sums[case] += term
                    total += term
                by_state[member, unit, state] = total
    return by_case, by_state


@_vectorised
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

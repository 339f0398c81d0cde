"""The sweep of units whose weights are moderate: one multiply-add a connection, in float32.

Let a unit have the logit z, and children k with values c_k and weights w_k. Let off_k and on_k be
in proportion to the probabilities of child k's two values, with N = Π (off_k + on_k). With
g_k = exp(w_k), the odds of switching the unit

    on  are exp(z + Σ c_k w_k) · N / Π (off_k + on_k g_k),
    off are exp(−z − Σ c_k w_k + Σ w_k) · N / Π (on_k + off_k g_k).

So one table of g serves both directions. A flip multiplies each on_k, or each off_k, by g_k, and
the product in the denominator becomes the new N. A softmax child has a mass p_j for each state j,
and its factor is Σ p_j g_j or Σ p_j / g_j. The masses are *renewed* from the children's logits
whenever one more flip could take them out of the range of float32.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from sbn_pgm.inference.sampling.kernels.common import LOG_2, Step, compiled, log, threshold
from sbn_pgm.inference.sampling.kernels.lanes import (
    LANES,
    double,
    exp,
    fill,
    frexp,
    lane_product,
    lane_sum,
    load,
    maximum,
    single,
    store,
)

__all__ = ["MAX_WEIGHT", "DenseTables", "add_products", "sweep_dense", "tabulate"]

_MAX_DRIFT = 42.0
"""The nats that a mass may move between renewals, so that a product of two fits in a float32."""
MAX_WEIGHT = _MAX_DRIFT / 2
"""The largest weight for this kernel. Two states of a softmax can drift apart by twice it."""
_LOG_FLOOR = -64.0
"""Masses stay above e to this. That is negligible after any drift, and avoids slow denormals."""
_FLOOR = math.exp(_LOG_FLOOR)
_OFF, _ON = 0, 1


class DenseTables(NamedTuple):
    """The weights of some units that do not feed each other, and whose children share one β."""

    units: np.ndarray
    """Their columns in a `Layout`."""
    start: int
    """The first of a run of its columns that holds all their children. The rest count from it."""
    child: int
    """The column of one of the children."""
    weights: np.ndarray
    """Those units × columns."""
    drifts: np.ndarray
    """For each unit, the most that its flip can move the log-odds of a child."""
    blocks: np.ndarray
    """As `Layout.blocks`."""
    growth: np.ndarray
    """exp(weights)."""
    sums: np.ndarray
    """Each unit's total weight to its sigmoid children. It is taken from the rounded `growth`, so
    that switching a unit on and off again gains nothing; or annealing would add up that error."""


@compiled
def tabulate(tables: DenseTables) -> None:
    """Fill in what follows from the weights."""
    _, _, _, weights, _, blocks, growth, sums = tables
    for unit in range(len(weights)):
        mantissas, exponents = fill(1), fill(0)
        for column in range(0, weights.shape[1], LANES):
            factors = exp(load(weights, unit, column))
            store(growth, unit, column, factors)
            if column < blocks[0]:
                mantissas, exponent = frexp(mantissas * factors)
                exponents = exponents + exponent
        sums[unit] = _log_of_product(mantissas, exponents)


@compiled
def add_products(out: Any, start: int, left: Any, right: Any) -> None:
    """Add `left @ right` to the columns of `out` from `start` on, where `left` is of 0 and 1.

    Unlike BLAS, this starts no threads that would compete with those of the sweep, and its
    rounding does not depend on how the chains are shared out.
    """
    rows = np.empty(left.shape[1], np.uint64)
    for chain in range(len(left)):
        count = np.uint64(0)
        for inner in range(left.shape[1]):
            rows[count] = inner
            count += np.uint64(left[chain, inner] != 0)
        for column in range(0, right.shape[1], 2 * LANES):
            a = b = fill(0)
            for entry in range(count):
                a = a + load(right, rows[entry], column)
                b = b + load(right, rows[entry], column + LANES)
            at = start + column
            store(out, chain, at, load(out, chain, at) + double(a))
            store(out, chain, at + LANES, load(out, chain, at + LANES) + double(b))


@compiled
def sweep_dense(step: Step, tables: DenseTables, pulls: np.ndarray, masses: np.ndarray) -> None:
    """Draw each of the units anew, in every chain. `pulls` is Σ c_k w_k, chains × those units.

    `masses` is working space: two rows, off and on, by columns. A softmax uses the first.
    """
    states, logits, free, _, betas, child_betas, _, streams, gains, posterior_logits = step
    units, start, child, weights, drifts, blocks, growth, sums = tables
    for chain in range(len(states)):
        # The drift is the most that a mass has moved since the last renewal.
        drift, log_normaliser = np.inf, 0.0
        for place in range(len(units)):
            unit = np.uint64(units[place])
            if not free[min(chain, len(free) - 1), unit]:
                continue
            if drift + drifts[place] > _MAX_DRIFT:
                _renew(masses, logits, chain, start, blocks)
                drift, log_normaliser = 0.0, 0.0
            value = np.int64(states[chain, unit])
            log_product = _log_of_product(*_product(masses, value, growth, place, blocks))
            sign = 1 - 2 * value
            linear = sign * pulls[chain, place] + value * sums[place]
            log_ratio = linear + log_normaliser - log_product
            log_odds = betas[unit] * sign * logits[chain, unit] + child_betas[child] * log_ratio
            posterior_logits[chain, unit] = sign * log_odds
            if threshold(streams, chain) < log_odds:
                states[chain, unit] = 1 - value
                gains[chain] += log_odds
                _grow(masses, value, growth, place, blocks)
                for column in range(0, weights.shape[1], LANES):
                    at, change = start + column, double(load(weights, place, column)) * sign
                    store(logits, chain, at, load(logits, chain, at) + change)
                drift, log_normaliser = drift + drifts[place], log_product


@register_jitable(forceinline=True, _nrt=False)
def _product(masses: Any, value: Any, growth: Any, unit: int, blocks: Any) -> Any:
    """The product over the children for a unit with this `value`, as mantissas and exponents."""
    kept, grown = value, 1 - value
    left, right, exponents = fill(1), fill(1), fill(0)
    for a in range(0, blocks[0], 2 * LANES):
        b = a + LANES
        first = load(masses, kept, a) + load(masses, grown, a) * load(growth, unit, a)
        second = load(masses, kept, b) + load(masses, grown, b) * load(growth, unit, b)
        # Moving the exponents out makes room for the next factors. The two running products take
        # turns, so that neither waits for its last step.
        mantissa, exponent = frexp(left * (first * second))
        left, right, exponents = right, mantissa, exponents + exponent
    for block in range(1, len(blocks)):
        factor = fill(0)
        for column in range(blocks[block - 1], blocks[block], LANES):
            factor = factor + _moved(load(masses, _OFF, column), load(growth, unit, column), value)
        left, left_exponent = frexp(left * factor)
        exponents = exponents + left_exponent
    return left * right, exponents


@register_jitable(forceinline=True)
def _log_of_product(mantissas: Any, exponents: Any) -> float:
    return LOG_2 * lane_sum(exponents) + log(lane_product(mantissas))


@register_jitable(forceinline=True)
def _moved(mass: Any, growth: Any, value: int) -> Any:
    """The mass of a softmax state after the flip of a unit that now has this `value`."""
    return mass / growth if value else mass * growth


@register_jitable(forceinline=True, _nrt=False)
def _grow(masses: Any, value: Any, growth: Any, unit: int, blocks: Any) -> None:
    """Change the masses for the flip of a unit that had this `value`."""
    for column in range(0, blocks[0], LANES):
        grown = load(masses, 1 - value, column) * load(growth, unit, column)
        store(masses, 1 - value, column, maximum(grown, _FLOOR))
    for column in range(blocks[0], blocks[-1], LANES):
        grown = _moved(load(masses, _OFF, column), load(growth, unit, column), value)
        store(masses, _OFF, column, maximum(grown, _FLOOR))


@register_jitable(_nrt=False)
def _renew(masses: Any, logits: Any, chain: int, start: int, blocks: Any) -> None:
    """Set the masses to the children's probabilities."""
    for column in range(0, blocks[-1], LANES):
        store(masses, _OFF, column, single(load(logits, chain, start + column)))
    # Short loops, one after the other, let the processor overlap more of their steps.
    for column in range(0, blocks[0], LANES):
        against = maximum(0 - maximum(load(masses, _OFF, column), _LOG_FLOOR), _LOG_FLOOR)
        store(masses, _OFF, column, exp(against))
    for column in range(0, blocks[0], LANES):
        on = 1 / (1 + load(masses, _OFF, column))
        store(masses, _OFF, column, on * load(masses, _OFF, column))
        store(masses, _ON, column, on)
    for block in range(1, len(blocks)):
        columns = range(blocks[block - 1], blocks[block], LANES)
        peak, total = fill(-np.inf), fill(0)
        for column in columns:
            peak = maximum(peak, load(masses, _OFF, column))
        for column in columns:
            odds = exp(maximum(load(masses, _OFF, column) - peak, _LOG_FLOOR))
            store(masses, _OFF, column, odds)
            total = total + odds
        for column in columns:
            store(masses, _OFF, column, load(masses, _OFF, column) / total)

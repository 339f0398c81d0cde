"""The sweep of units with few children or with weights of any size, in float64 logarithms.

Each unit is flipped on trial, and the log-probability of its children is compared before and after.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from sbn_pgm.inference.sampling.kernels.common import Step, compiled, draw_thresholds
from sbn_pgm.inference.sampling.kernels.lanes import LANES

__all__ = ["GIANT", "Compressed", "SparseTables", "sweep_sparse"]

GIANT = 2.0**30
"""A larger weight rounds away the rest of a logit, so it cannot be subtracted again."""


class Compressed(NamedTuple):
    """The three arrays of a matrix in compressed sparse rows."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class SparseTables(NamedTuple):
    """The weights of a layer, with its children in the columns of a `ChildLayout`."""

    units: np.ndarray
    """The numbers of the units to sweep."""
    children: Compressed
    """Units × columns. In a row, the columns of one softmax stand together."""
    parents: Compressed
    """Columns × units."""
    bias: np.ndarray
    spans: np.ndarray
    """`ChildLayout.spans`."""


@compiled
def sweep_sparse(step: Step, tables: SparseTables, thresholds: Any, saved: Any) -> None:
    """Draw each of the units anew, in every chain.

    The last two arguments are scratch space: 1 × those units, and one row of child logits.
    """
    states, free, logits, values, child_logits, beta, child_beta, streams, gains, posterior = step
    units, (starts, columns, weights), parents, bias, spans = tables
    for chain in range(len(states)):
        draw_thresholds(streams, chain, thresholds, np.int64(0))
        for place, unit in enumerate(units):
            if not free[chain if len(free) > 1 else 0, unit]:
                continue
            sign, own = 1 - 2 * np.int64(states[chain, unit]), range(starts[unit], starts[unit + 1])
            before = _log_prob(own, columns, spans, values, child_logits, chain)
            states[chain, unit] ^= 1
            for entry in own:
                child = columns[entry]
                logit = saved[child] = child_logits[chain, child]
                if abs(weights[entry]) < GIANT or logit == -np.inf:
                    logit += sign * weights[entry]
                else:
                    logit = 0.0
                    for other in range(parents.starts[child], parents.starts[child + 1]):
                        logit += parents.values[other] * states[chain, parents.columns[other]]
                    logit += bias[child]
                child_logits[chain, child] = logit
            after = _log_prob(own, columns, spans, values, child_logits, chain)
            log_odds = beta * sign * logits[chain, unit] + child_beta * (after - before)
            posterior[chain, unit] = sign * log_odds
            if thresholds[0, place] < log_odds:
                gains[chain] += log_odds
            else:
                states[chain, unit] ^= 1
                for entry in own:
                    child_logits[chain, columns[entry]] = saved[columns[entry]]


@register_jitable(forceinline=True, _nrt=False, error_model="numpy")
def _log_prob(
    entries: range,
    columns: Any,
    spans: Any,
    values: Any,
    logits: Any,
    chain: int,
) -> float:
    """log p(the values of one unit's children | their logits)."""
    # The normalisers are multiplied up, so that many children share one logarithm.
    total, normaliser, last_softmax = 0.0, 1.0, -1
    for entry in entries:
        child = np.uint64(columns[entry])
        first, stop = spans[child, 0], spans[child, 1]
        if first == stop:
            logit = logits[chain, child]
            agreement = logit if values[chain, child] else -logit
            total += min(agreement, 0.0)
            if abs(logit) < 37:
                normaliser *= 1 + math.exp(-abs(logit))
        elif first != last_softmax:
            last_softmax, peak, observed, mass = first, -np.inf, 0.0, 0.0
            for state in range(first, stop, LANES):
                logit = logits[chain, state]
                peak = max(peak, logit)
                observed = logit if values[chain, state] else observed
            for state in range(first, stop, LANES):
                mass += math.exp(logits[chain, state] - peak)
            total += observed - peak
            normaliser *= mass
        if normaliser > 1e200:
            total, normaliser = total - math.log(normaliser), 1.0
    return total - math.log(normaliser)

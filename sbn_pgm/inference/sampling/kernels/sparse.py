"""The sweep of any node, with few children or with weights of any size, in float64 logarithms.

Each value of a node is set on trial, and scored by the log-probability of the node's children.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from sbn_pgm.inference.sampling.kernels.common import Step, compiled, threshold
from sbn_pgm.inference.sampling.kernels.lanes import LANES

__all__ = ["FREE", "SPARE", "Compressed", "SparseTables", "log_probs", "sweep_sparse"]

FREE, SPARE = 1, 2
"""In `Step.free`: a node may take any value, or any of the codes of its last state."""
_GIANT = 2.0**30
"""A larger weight rounds away the rest of a logit, so it cannot be subtracted again."""


class Compressed(NamedTuple):
    """The three arrays of a matrix in compressed sparse rows."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class SparseTables(NamedTuple):
    """Some nodes, in the order in which they are drawn, in the columns of a `Layout`."""

    nodes: np.ndarray
    """For each: its first column, its units, its options and its states."""
    blankets: Compressed
    """Nodes × the columns of their children, with one column for a whole softmax."""
    children: Compressed
    """The weights, as parents' columns × children's columns."""
    parents: Compressed
    """The same, transposed."""
    likelihoods: np.ndarray
    """Nodes × the most states of any with soft evidence: the logs of that, and 0 for the others."""
    spans: np.ndarray


@compiled
def sweep_sparse(step: Step, tables: SparseTables, first: int, stop: int) -> None:
    """Draw each of the nodes from `first` up to `stop` anew, in every chain."""
    values, logits, free, offsets, betas, child_betas, soft_beta, streams, gains, posterior = step
    nodes, (starts, blankets, _), children, parents, likelihoods, spans = tables
    for chain in range(len(values)):
        for node in range(first, stop):
            column, units = nodes[node, 0], nodes[node, 1]
            options, last = nodes[node, 2], nodes[node, 3] - 1
            freedom = free[min(chain, len(free) - 1), column]
            if not freedom:
                continue
            one_hot, was = spans[column, 1] > 0, 0
            for rank in range(units):
                if values[chain, column + rank * (LANES if one_hot else 1)]:
                    was += rank if one_hot else 1 << (units - 1 - rank)
            blanket = range(starts[node], starts[node + 1])
            before = _log_prob(blanket, blankets, spans, values, logits, child_betas, chain)
            # The options come one by one, and each replaces the choice so far with the probability
            # of its share in their total. All logs are relative to the value that the node had.
            chosen, chosen_gain, log_total, logit_gain = was, 0.0, 0.0, 0.0
            count = options - (last if freedom == SPARE else 0)
            for turn in range(1, count + 1):
                option = was + turn - (count if was + turn >= options else 0)
                option = option if turn < count else chosen
                for rank in range(units):
                    unit = column + rank * (LANES if one_hot else 1)
                    value = option == rank if one_hot else option >> (units - 1 - rank) & 1
                    if value != values[chain, unit]:
                        logit_gain += logits[chain, unit] if value else -logits[chain, unit]
                        _flip(unit, children, parents, values, logits, offsets, chain)
                if turn == count:
                    break
                after = _log_prob(blanket, blankets, spans, values, logits, child_betas, chain)
                if one_hot:
                    logit_gain = logits[chain, column + option * LANES]
                    logit_gain -= logits[chain, column + was * LANES]
                gain = betas[column] * logit_gain + (after - before)
                if last < likelihoods.shape[1]:
                    new, old = min(option, last), min(was, last)
                    gain += soft_beta * (likelihoods[node, new] - likelihoods[node, old])
                posterior[chain, column] = -gain if was else gain
                if threshold(streams, chain) < gain - log_total:
                    chosen, chosen_gain = option, gain
                if turn + 1 < count:
                    log_total = np.logaddexp(log_total, gain)
            gains[chain] += chosen_gain


@compiled
def log_probs(values: Any, logits: Any, spans: Any, columns: Any, out: Any) -> None:
    """Fill `out`, chains × `columns`, with log p(the value of each column, or of its softmax)."""
    betas = np.ones(len(spans))
    for chain in range(len(values)):
        for entry in range(len(columns)):
            alone = range(entry, entry + 1)
            out[chain, entry] = _log_prob(alone, columns, spans, values, logits, betas, chain)


@register_jitable(forceinline=True, _nrt=False, error_model="numpy")
def _flip(
    unit: int, children: Any, parents: Any, values: Any, logits: Any, offsets: Any, chain: int
) -> None:
    """Change the value of one column, and the logits of its children."""
    values[chain, unit] ^= 1
    sign = 2.0 * values[chain, unit] - 1
    for entry in range(children.starts[unit], children.starts[unit + 1]):
        child, weight = np.uint64(children.columns[entry]), children.values[entry]
        logit = logits[chain, child]
        if abs(weight) < _GIANT or logit == -np.inf:
            logit += sign * weight
        else:
            logit = 0.0
            for other in range(parents.starts[child], parents.starts[child + np.uint64(1)]):
                logit += parents.values[other] * values[chain, parents.columns[other]]
            logit += offsets[chain, child]
        logits[chain, child] = logit


@register_jitable(forceinline=True, _nrt=False, error_model="numpy")
def _log_prob(
    entries: range, columns: Any, spans: Any, values: Any, logits: Any, betas: Any, chain: int
) -> float:
    """Σ β log p(the value of a column, or of its softmax | its logits)."""
    # The normalisers are multiplied up, so that many children of one β share a logarithm.
    total, normaliser, beta = 0.0, 1.0, 0.0
    for entry in entries:
        child = np.uint64(columns[entry])
        if normaliser > 1e200 or (betas[child] != beta and normaliser > 1):
            total, normaliser = total - beta * math.log(normaliser), 1.0
        first, stop, beta = spans[child, 0], spans[child, 1], betas[child]
        if first == stop:
            logit = logits[chain, child]
            total += beta * min(logit if values[chain, child] else -logit, 0.0)
            if abs(logit) < 37:
                normaliser *= 1 + math.exp(-abs(logit))
        else:
            peak, observed, mass = -np.inf, 0.0, 0.0
            for state in range(first, stop, LANES):
                logit = logits[chain, state]
                peak = max(peak, logit)
                observed = logit if values[chain, state] else observed
            for state in range(first, stop, LANES):
                mass += math.exp(logits[chain, state] - peak)
            total += beta * (observed - peak)
            normaliser *= mass
    return total - beta * math.log(normaliser) if normaliser > 1 else total

"""The normal distribution of real inputs, estimated from rows with gaps and wild values.

The sample covariance is shrunk towards that of a Chow–Liu tree. Shrinking towards independence
would blur the one near copy among many unrelated inputs, which is what fills a gap best.

Many inputs that are not normal, or more dependent than the tree says, would add up to a false
certainty about the discrete ones. So their covariance with those is scaled down as far as held-out
rows demand, which leaves the covariance among the real inputs as it is.
"""

import numpy as np
from scipy.special import log_softmax

from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.gaussian import Gaussian
from sbn_pgm.model.observations import moments
from sbn_pgm.model.tree import ROOT, spanning_forest
from sbn_pgm.model.uniforms import uniforms

__all__ = ["FEWEST", "estimate_gaussian", "standardised"]

FEWEST = 5
"""Nothing is stored that fewer observations than this have in common."""
_WILD = 6.0
"""A value this many deviations out is taken for a gap."""
_LEAST_VARIANCE = 1e-6
"""The share of its variance that an input keeps, even beside an exact copy."""
_MAX_ROUNDS, _MAX_WORK = 4, 2e9
"""Of drawing the gaps. A round's work is the cube of each row's number of gaps."""
_TRUSTS = 1 - np.r_[0, np.geomspace(2**-10, 1, 21)]
"""The factors that are tried on the covariance of discrete and real inputs, from 1 down to 0."""
_FOLDS, _HELD_OUT = 4, 1024
"""Folds are held out until they have had this many rows."""
_SLACK = 3.0
"""The largest factor is taken whose held-out loss is within this many nats of the best."""
_MAX_COPIES = 2**13
"""About how many rows the repeats of those with gaps may add."""


def standardised(
    values: Floats, weights: Floats, observations: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each column's centre and scale, and the values in those units, with gaps for wild ones."""
    centres, scales = np.array([moments(column, weights) for column in values.T]).T
    scales = np.where(scales > 0, scales, 1e-12 * np.maximum(np.abs(centres), 1))
    with np.errstate(over="ignore"):
        z = np.where(np.abs(z := (values - centres) / scales) < _WILD, z, np.nan)
    # The covariances of a column in which only a few rows differ would be those rows.
    ordered, seen = np.sort(z, axis=0), (~np.isnan(z)).sum(axis=0)
    differing = observations @ (np.abs(z - ordered[seen // 2, np.arange(len(seen))]) > 0)
    return centres, scales, np.where(differing < FEWEST, 0.0, z)


def estimate_gaussian(
    table: Floats, given: Floats, weights: Floats, observations: Floats
) -> tuple[Floats, Floats]:
    """The means and the covariance of the last columns of `table`, given the first ones.

    Args:
        table: Rows × columns of moderate numbers, with NaN for a gap.
        given: Values of the first columns, for each row of which a mean is found.
        weights: What each row weighs.
        observations: How many individuals each row stands for.
    """
    # Equal rows with a gap come as one, but a single draw cannot stand for them all.
    repeats = observations * np.isnan(table).any(axis=1)
    copies = np.ceil(repeats / max(1, repeats.sum() / _MAX_COPIES)).clip(1).astype(np.int64)
    table, weights, observations = (
        array.repeat(copies, axis=0) for array in (table, weights / copies, observations / copies)
    )
    columns, rng, gaps = table.shape[1], np.random.default_rng(0), np.isnan(table)
    filled, (mean, covariance) = table, _shrunk(table, weights, observations)
    # Gaps leave only the tree, which stochastic EM then improves on.
    work = (gaps.sum(axis=1) ** 3.0).sum() + columns**3 / 10
    for _ in range(int(min(_MAX_ROUNDS, _MAX_WORK // work)) if gaps.any() else 0):
        model = Gaussian(range(columns), np.zeros(columns), np.ones(columns), [mean], covariance)
        filled = model.draw(table, np.zeros((len(table), 1), np.int64), uniforms(1, rng))[:, 0]
        mean, covariance = _shrunk(filled, weights, observations * ~gaps.all(axis=1))
    first, last = np.s_[: given.shape[1]], np.s_[given.shape[1] :]
    across = covariance[first, last]
    if given.size:
        across = across * _trust(table[:, first], filled, weights, observations)
    slopes = np.linalg.solve(covariance[first, first], across)
    means = mean[last] + (given - mean[first]) @ slopes
    return means, covariance[last, last] - across.T @ slopes


def _trust(given: Floats, table: Floats, weights: Floats, observations: Floats) -> float:
    """The factor t under which the last columns z of held-out rows best predict the first, f.

    With covariances C of f, T of z and K between them, and R = C − t² K T⁻¹ Kᵀ, the likelihood of
    f is N(f; t K T⁻¹ z, R) / N(f; 0, C). The columns f are `given` with their gaps.
    """
    known = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(given).any(axis=1)))
    examples, groups = distinct_rows(given[known])
    log_shares, losses = np.log(np.bincount(groups, weights[known])), np.zeros(len(_TRUSTS))
    first, last = np.s_[: given.shape[1]], np.s_[given.shape[1] :]
    span = int(np.clip(len(known) // _FOLDS, 1, _HELD_OUT))
    for start in range(0, min(len(known), _HELD_OUT, _FOLDS * span), span):
        held, truth = known[start : start + span], groups[start : start + span]
        # A row gives up one individual. A table of counts would otherwise lose whole cells.
        kept = 1 - np.bincount(held, minlength=len(table)) / observations.clip(1)
        mean, covariance = _shrunk(table, weights * kept, observations * kept)
        among, across = covariance[first, first], covariance[first, last]
        slopes, f = np.linalg.solve(covariance[last, last], across.T), given[known[examples]]
        guesses, f = np.nan_to_num(table[held] - mean)[:, last] @ slopes, f - mean[first]
        pulls = np.linalg.solve(among, f.T)
        for place, trust in enumerate(_TRUSTS):
            tighter = np.linalg.solve(among - trust**2 * across @ slopes, f.T)
            logs = trust * guesses @ tighter - (f.T * (tighter - pulls)).sum(axis=0) / 2
            logs = log_softmax(logs + log_shares, axis=1)[np.arange(len(held)), truth]
            losses[place] -= logs @ weights[held]
    return float(_TRUSTS[np.argmax(losses <= losses.min() + _SLACK)])


def _shrunk(table: Floats, weights: Floats, observations: Floats) -> tuple[Floats, Floats]:
    """The mean and the shrunk covariance; with gaps, the tree of the pairs' correlations."""
    is_seen, count = ~np.isnan(table), table.shape[1]
    totals = (weights @ is_seen).clip(1e-300)
    mean = weights @ np.nan_to_num(table) / totals
    offsets = np.nan_to_num(table - mean) * np.sqrt(weights)[:, None]
    products = offsets.T @ offsets
    squares, sizes = np.diag(products)[:, None], observations.sum()
    # With at least half as many inputs as rows, the sample covariance would tell the rows.
    shrinkage = min(1.0, 2 * count / np.clip(sizes, 1, len(table)))
    if not is_seen.all():
        squares, sizes, shrinkage = (offsets**2).T @ is_seen, is_seen.T * observations @ is_seen, 1
    correlations = (products / np.sqrt(squares * squares.T).clip(1e-300)).clip(-1, 1)
    scores = (sizes * correlations**2 - 2 * np.log(count)) * (sizes >= FEWEST)
    (parents, order), tree = spanning_forest(scores), np.eye(count)
    for node in order:
        if (parent := parents[node]) != ROOT:
            tree[node] = tree[:, node] = correlations[node, parent] * tree[parent]
            tree[node, node] = 1
    blend = shrinkage * tree + (1 - shrinkage) * correlations
    np.fill_diagonal(blend, 1 + _LEAST_VARIANCE)
    variances = np.diag(products) / totals
    deviations = np.sqrt(np.where(variances > 1e-12, variances, 1.0))
    return mean, blend * np.outer(deviations, deviations)

"""A prior p(x) from observed rows, which are too few to rule any combination out.

The estimate is that of a Dirichlet process: (count(x) + α q(x)) / (rows + α), where q takes the
inputs to be independent. α is chosen by how well each observation is predicted from the others.
"""

from collections.abc import Sequence

import numpy as np

from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.prior import IndependentPrior, Prior
from sbn_pgm.model.variable import Input, Variable, discrete

__all__ = ["estimate_prior"]

_UNSEEN_COUNT = 0.5
"""What a state that never occurred counts for."""
_SURVEY_ROWS = 32
"""Fewer combinations than this are a table of shares, even if most others never occur."""
_EVIDENCE = 5.0
"""The nats by which the listed combinations must beat independence; less is taken for chance."""


def estimate_prior(
    inputs: Sequence[Input],
    x: Floats,
    counts: Floats,
    earlier: Prior | None = None,
    observations: Floats | None = None,
) -> Prior:
    """The prior over the discrete `inputs`, from their values `x`, in which some may be missing.

    Args:
        inputs: The variables of the columns of `x`. Real ones are left out of the prior.
        x: Rows × inputs.
        counts: How often each row occurred.
        earlier: The prior of a network that is trained further. Its rows are pooled with these.
    """
    variables = discrete(inputs)
    if not variables:
        return IndependentPrior(variables)
    x = x[:, [isinstance(variable, Variable) for variable in inputs]]
    tallies: list[Floats] = [
        np.bincount(column[seen].astype(np.int64), counts[seen], variable.size).astype(np.float64)
        for variable, column, seen in zip(variables, x.T, ~np.isnan(x.T), strict=True)
    ]
    whole, total = ~np.isnan(x).any(axis=1), float(counts.sum())
    positions, weights = x[whole].astype(np.int64), counts[whole]
    if earlier is not None and (rows := _earlier_rows(earlier, total)):
        tallies = [own + rows * old for own, old in zip(tallies, earlier.marginals, strict=True)]
        if earlier.share:
            positions = np.vstack([positions, earlier.positions])
            weights = np.append(weights, rows * earlier.probs)
        total += rows
    # Weights may be fractions of any size, so the smallest stands for one observation if below 1.
    one = min(1.0, float(counts.min()))
    tallies = [np.where(tally > 0, tally, _UNSEEN_COUNT * one) for tally in tallies]
    independent = IndependentPrior(variables, [tally / tally.sum() for tally in tallies])
    if len(variables) == 1 or not len(weights):
        return Prior(variables, independent.tree, rows=total)
    first, numbers = distinct_rows(positions)
    positions, weights = positions[first], np.bincount(numbers, weights).astype(np.float64)
    repeats = weights / one
    if _SURVEY_ROWS <= len(weights) < combinations(variables) // 2 and (counts % 1).any():
        # These are a survey's weights, under which a heavy row is still a single observation.
        repeats = np.maximum(1, np.floor(weights / np.quantile(counts, 0.95) + 1e-9))
    share = _listed_share(repeats, independent.log_prob(positions))
    return Prior(variables, independent.tree, positions, weights / weights.sum(), share, rows=total)


def _earlier_rows(prior: Prior, rows: float) -> float:
    """How many observations an earlier prior stands for. One without counts weighs as the new."""
    if prior.rows:
        return prior.rows
    return 0.0 if prior == IndependentPrior(prior.variables) else rows


def _listed_share(counts: Floats, log_independent: Floats) -> float:
    """rows / (rows + α), for the α of the best leave-one-out likelihood; 0 for independence."""
    rows = counts.sum()
    others = np.maximum(counts - 1, 0)
    scores = {}
    with np.errstate(divide="ignore"):
        for alpha in np.geomspace(1, 100 * max(rows, 1), 40):
            logs = np.logaddexp(np.log(others), np.log(alpha) + log_independent)
            scores[float(alpha)] = counts @ logs - rows * np.log(max(rows - 1, 0) + alpha)
    best = max(scores, key=scores.__getitem__)
    return float(rows / (rows + best)) if scores[best] > counts @ log_independent + _EVIDENCE else 0

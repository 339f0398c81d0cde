"""Logistic and softmax regression: a network without hidden layers, fitted without Pyro."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sbn_pgm.learning.curvature import Curvature
from sbn_pgm.learning.family import family_graph
from sbn_pgm.learning.losses import completions, exact_loss
from sbn_pgm.learning.optimizers import QuasiNewton, descend, solve_convex
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.learning.regularization import WeightPrior
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.smoothing import estimate_prior

__all__ = ["LogisticFit", "fit_logistic"]


class LogisticFit(NamedTuple):
    """What `fit_logistic` returns. Losses are −log p(y|x) in nats a row."""

    weight: Floats
    """Output units × features, for one-hot inputs and softmax outputs of over two states."""
    bias: Floats
    weight_scale: float
    """The standard deviation of the prior on the weights."""
    loss: float
    cross_validated_loss: float | None
    """The mean over the observations in `folds`, each scored by a fit to the rest."""


def fit_logistic(
    rows: Observations, weight_scale: float | None = None, folds: Floats | None = None
) -> LogisticFit:
    """The most probable weights under a normal prior.

    Args:
        rows: The observations. Missing outputs and discrete inputs are summed out.
        weight_scale: The prior's standard deviation. By default it is chosen from the rows, and
            all weights and biases are finite, also for states that never occur.
        folds: Folds × rows: how much of each row's count each fold holds out.

    Example:
        >>> from sbn_pgm import Variable
        >>> x, y = np.array([[0.0], [0], [1], [1]]), np.array([[0], [1], [0], [1]])
        >>> counts = np.array([50.0, 50, 10, 90])
        >>> rows = Observations((Variable("x"),), (Variable("y"),), x, y, counts, 0)
        >>> np.exp(fit_logistic(rows, weight_scale=np.inf).weight).round(2)  # The odds ratio.
        array([[9.]])
    """
    own = Weights(family_graph(rows.inputs, rows.outputs, [], direct=True), rows)
    own.randomize(rows, np.random.default_rng(0))
    has_gaps = np.isnan(rows.x).any()
    input_prior = estimate_prior(rows.inputs, rows.x, rows.counts) if has_gaps else None
    loss = exact_loss(own, rows, completions(own, rows, input_prior))
    count, curvature = rows.counts.sum(), Curvature(loss)
    prior = WeightPrior(own, count, weight_scale)
    values = solve_convex(partial(descend, loss, prior), prior, curvature, own.start, 1e-10)

    scores, totals = [], []
    for held in [] if folds is None else folds:
        if 0 < (total := held.sum()) < count:
            rest = loss.with_counts((rows.counts - held).clip(0))
            stronger = prior.with_count(count - total)
            fitted = descend(rest, stronger, values, QuasiNewton(curvature, stronger, 1e-6), 100)
            scores.append(loss.with_counts(held)(fitted)[0])
            totals.append(total)
    weight, bias = np.split(own.parameters(values), [own.wiring.connections])
    return LogisticFit(
        weight=weight.reshape(own.wiring.widths[::-1]),
        bias=bias,
        weight_scale=float(prior.scales[0]),
        loss=loss(values)[0],
        cross_validated_loss=float(np.average(scores, weights=totals)) if scores else None,
    )

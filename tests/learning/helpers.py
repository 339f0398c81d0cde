import numpy as np

import sbn_pgm as sbn
from sbn_pgm.learning.family import family_graph
from sbn_pgm.learning.losses import ShallowLoss, completions
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model import Observations


def observations(inputs, outputs, x, y, counts=None):
    counts = np.ones(len(y)) if counts is None else np.array(counts, dtype=float)
    x, y = np.array(x, dtype=float), np.array(y, dtype=np.int64)
    return Observations(tuple(inputs), tuple(outputs), x, y, counts, 0)


def random_weights(rows, hidden, rng):
    graph = family_graph(rows.inputs, rows.outputs, hidden, direct=not hidden)
    return Weights(graph, rows).randomize(rows, rng)


def regression(rows=300, features=4):
    """The loss of logistic regression on correlated features, and its Hessian at given values."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features)) + 2 * rng.normal(size=(rows, 1))
    y = x[:, :1] - x[:, 1:2] + rng.logistic(size=(rows, 1)) > 0
    table = observations([sbn.Real(f"x{i}") for i in range(features)], [sbn.Variable("y")], x, y)
    weights = random_weights(table, [], rng)
    design = np.c_[(x - x.mean(axis=0)) / x.std(axis=0), np.ones(rows)]

    def hessian(values):
        return (design.T / (2 + 2 * np.cosh(design @ values))) @ design / rows

    return ShallowLoss(weights, table, completions(weights, table, None)), hessian

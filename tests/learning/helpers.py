import numpy as np

from sbn_pgm.learning.family import family_graph
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model import Observations


def observations(inputs, outputs, x, y, counts=None):
    counts = np.ones(len(y)) if counts is None else np.array(counts, dtype=float)
    x, y = np.array(x, dtype=float), np.array(y, dtype=np.int64)
    return Observations(tuple(inputs), tuple(outputs), x, y, counts, 0)


def random_weights(rows, hidden, rng):
    graph = family_graph(rows.inputs, rows.outputs, hidden, direct=not hidden)
    return Weights(graph, rows).randomize(rng)

"""The seeded networks that the inference benchmarks run on."""

from itertools import pairwise

import numpy as np

import sbn_pgm as sbn


def target(d: int, s: int) -> sbn.Kernel:
    return sbn.Kernel(np.random.default_rng(0).dirichlet(np.ones(2**s), 2**d))


def deep(d: int, s: int, j: int, eps: float = 1e-6, schedule: str = "overlaid") -> sbn.Network:
    return sbn.construct(target(d, s), "deep", j=j, schedule=schedule, eps=eps)


def shallow(d: int, s: int, eps: float = 1e-6) -> sbn.Network:
    return sbn.construct(target(d, s), "shallow", eps=eps)


def dense(*widths: int) -> sbn.Network:
    rng = np.random.default_rng(0)
    return sbn.Network([(rng.normal(size=(n, m)), rng.normal(size=n)) for m, n in pairwise(widths)])


def shuffled(net: sbn.Network) -> sbn.Network:
    """The same p(y|x), with the units of each hidden layer in random order."""
    rng = np.random.default_rng(0)
    orders = [np.arange(net.d), *map(rng.permutation, net.widths[1:-1]), np.arange(net.s)]
    return sbn.Network(
        (layer.weight[rows][:, columns], layer.bias[rows])
        for layer, (columns, rows) in zip(net.layers, pairwise(orders), strict=True)
    )

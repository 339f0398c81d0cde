"""Plain enumeration in logs, sharing no code with the engine, and random things to try it on."""

import itertools

import numpy as np
from hypothesis import strategies as st
from scipy.special import log_expit, logsumexp

import sbn_pgm as sbn


def states(width):
    return np.array(list(itertools.product([0, 1], repeat=width))).reshape(2**width, width)


def log_transition(layer, parents):
    """log p(each state of the layer | each row of parents)."""
    logits = parents @ layer.weight.toarray().T + layer.bias
    units = states(len(layer.bias))
    return log_expit(logits) @ units.T + log_expit(-logits) @ (1 - units).T


def input_bits(net):
    rows = itertools.product(*(states(v.bits)[: v.size].tolist() for v in net.inputs))
    return np.array([list(itertools.chain(*row)) for row in rows], dtype=float, ndmin=2)


def enumerate_log_probs(net, clamp=None):
    """log p(y, clamp | x) as inputs × outputs; `clamp` maps hidden units' names to 0 or 1."""
    table, parents = None, input_bits(net)
    for number, layer in enumerate(net.layers, start=1):
        step = log_transition(layer, parents)
        table = (
            step if table is None else np.array([logsumexp(r[:, None] + step, 0) for r in table])
        )
        parents = states(len(layer.bias))
        for unit in range(len(layer.bias)):
            if (name := f"h{number}_{unit + 1}") in (clamp or {}):
                table[:, parents[:, unit] != clamp[name]] = -np.inf
    table = table.reshape(len(table), *(2**v.bits for v in net.outputs))
    for axis, variable in enumerate(net.outputs, start=1):
        table = np.logaddexp.reduceat(table, np.arange(variable.size), axis=axis)
    return table.reshape(len(table), -1)


def enumerate_probs(net):
    """p(y|x), for layers up to about 10 wide."""
    return np.exp(enumerate_log_probs(net))


def random_network(widths, seed=0, density=1.0, scale=1.5, **variables):
    rng = np.random.default_rng(seed)
    return sbn.Network(
        [
            (rng.normal(0, scale, (n, m)) * (rng.random((n, m)) < density), rng.normal(0, scale, n))
            for m, n in itertools.pairwise(widths)
        ],
        **variables,
    )


def random_kernel(d, s, seed=0):
    return sbn.Kernel(np.random.default_rng(seed).dirichlet(np.ones(2**s), 2**d))


seeds = st.integers(0, 2**32 - 1)


@st.composite
def networks(draw, max_width=5, max_depth=3, scales=(1.5,)):
    """Dense and sparse networks over variables with one to five states, with any prior."""
    sizes = draw(st.lists(st.integers(1, 5), max_size=2))
    inputs = [sbn.Variable(f"in{i}", [f"s{k}" for k in range(n)]) for i, n in enumerate(sizes)]
    sizes = [draw(st.integers(2, 5)), *draw(st.lists(st.integers(1, 3), max_size=2))]
    outputs = [sbn.Variable(f"out{i}", range(n)) for i, n in enumerate(sizes)]
    hidden = draw(st.lists(st.integers(1, max_width), max_size=max_depth))
    seed = draw(seeds)
    rows = int(np.prod([v.size for v in inputs]))
    return random_network(
        [sum(v.bits for v in inputs), *hidden, sum(v.bits for v in outputs)],
        seed,
        density=draw(st.sampled_from([1.0, 0.6, 0.3])),
        scale=draw(st.sampled_from(scales)),
        inputs=inputs,
        outputs=outputs,
        prior=np.random.default_rng(seed).dirichlet(np.ones(rows)) if draw(st.booleans()) else None,
    )

"""Plain enumeration in logs, sharing no code with the engine, and random things to try it on."""

import itertools

import numpy as np
import pandas as pd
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


def input_features(net, rows=None):
    """The features of rows of positions and real values; by default of all discrete inputs."""
    if rows is None:
        rows = itertools.product(*(range(v.size) for v in net.inputs))
    one_hot = net.d > sum(getattr(v, "bits", 1) for v in net.inputs)

    def features(variable, value):
        if isinstance(variable, sbn.Real):
            return [value]
        table = np.eye(variable.size) if one_hot and variable.size > 2 else states(variable.bits)
        return table[int(value)]

    return np.array([np.concatenate([[], *map(features, net.inputs, row)]) for row in rows])


def log_outputs(net, parents):
    """log p(each combination of outputs | each row of parents)."""
    logits = parents @ net.layers[-1].weight.toarray().T + net.layers[-1].bias
    softmax, table = net.s > sum(v.bits for v in net.outputs), np.zeros((len(parents), 1))
    for variable in net.outputs:
        if softmax and variable.size > 2:
            own, logits = np.hsplit(logits, [variable.size])
            own = own - logsumexp(own, axis=1, keepdims=True)
        else:
            own, logits = np.hsplit(logits, [variable.bits])
            codes = states(variable.bits)
            own = log_expit(own) @ codes.T + log_expit(-own) @ (1 - codes).T
            own = np.logaddexp.reduceat(own, np.arange(variable.size), axis=1)
        table = (table[:, :, None] + own[:, None, :]).reshape(len(parents), -1)
    return table


def enumerate_log_probs(net, clamp=None, rows=None):
    """log p(y, clamp | x) as inputs × outputs; `clamp` maps hidden units' names to 0 or 1."""
    table, parents = None, input_features(net, rows)
    for number, layer in enumerate(net.layers, start=1):
        last = number == len(net.layers)
        step = log_outputs(net, parents) if last else log_transition(layer, parents)
        table = (
            step if table is None else np.array([logsumexp(r[:, None] + step, 0) for r in table])
        )
        if last:
            return table
        parents = states(len(layer.bias))
        for unit in range(len(layer.bias)):
            if (name := f"h{number}_{unit + 1}") in (clamp or {}):
                table[:, parents[:, unit] != clamp[name]] = -np.inf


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


def random_frame(net, count, seed=0):
    """Random rows as a DataFrame, with their input values and their columns of p(y|x)."""
    rng, cells, values = np.random.default_rng(seed), {}, []
    for v in net.inputs + net.outputs:
        real = isinstance(v, sbn.Real)
        values.append(rng.normal(0, 2, count) if real else rng.integers(v.size, size=count))
        cells[v.name] = values[-1] if real else [v.states[k] for k in values[-1]]
    x = np.array(values[: len(net.inputs)], dtype=float).reshape(len(net.inputs), count).T
    columns = np.ravel_multi_index(values[len(net.inputs) :], [v.size for v in net.outputs])
    return pd.DataFrame(cells), x, columns


seeds = st.integers(0, 2**32 - 1)


@st.composite
def networks(draw, max_width=5, max_depth=3, scales=(1.5,), categorical=False, reals=False):
    """Dense and sparse networks over variables with one to five states, with any prior.

    `categorical` allows one-hot inputs and softmax outputs, and `reals` adds real inputs.
    """
    sizes = draw(st.lists(st.integers(1, 5), max_size=2))
    inputs = [sbn.Variable(f"in{i}", [f"s{k}" for k in range(n)]) for i, n in enumerate(sizes)]
    sizes = [draw(st.integers(2, 5)), *draw(st.lists(st.integers(1, 3), max_size=2))]
    outputs = [sbn.Variable(f"out{i}", range(n)) for i, n in enumerate(sizes)]
    hidden = draw(st.lists(st.integers(1, max_width), max_size=max_depth))
    seed = draw(seeds)
    rows = int(np.prod([v.size for v in inputs]))
    for number in range(draw(st.integers(1, 2)) if reals else 0):
        inputs.insert(draw(st.integers(0, len(inputs))), sbn.Real(f"real{number}", 0.5, 2.0))

    def width(variables):
        per_state = categorical and draw(st.booleans())
        sizes = [getattr(v, "size", 2) for v in variables]
        return sum(size if per_state and size > 2 else (size - 1).bit_length() for size in sizes)

    return random_network(
        [width(inputs), *hidden, width(outputs)],
        seed,
        density=draw(st.sampled_from([1.0, 0.6, 0.3])),
        scale=draw(st.sampled_from(scales)),
        inputs=inputs,
        outputs=outputs,
        prior=np.random.default_rng(seed).dirichlet(np.ones(rows)) if draw(st.booleans()) else None,
    )

"""Seeded networks that are hard to sample, with rows whose exact log-probability is known.

benchmarks/estimates.py and the tests both measure the standard errors on them.
"""

from collections.abc import Callable, Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import expit

import sbn_pgm as sbn
from sbn_pgm.inference.sampling.gibbs import sweep_layers

ROWS = 4


class Case(NamedTuple):
    net: sbn.Network
    frame: pd.DataFrame
    log_probs: np.ndarray
    first_part: "Case | None" = None
    """In a network of independent parts, the one whose units come first."""


def solved(net: sbn.Network, frame: pd.DataFrame) -> Case:
    return Case(net, frame, sbn.log_prob(net, frame))


def random_layers(widths: Sequence[int], scale: float, rng: np.random.Generator) -> list:
    return [(rng.normal(0, scale, (n, m)), rng.normal(0, scale, n)) for m, n in pairwise(widths)]


def some_rows(net: sbn.Network, rng: np.random.Generator) -> pd.DataFrame:
    """Half are the network's own samples and half are uniform. A tenth of the cells are missing."""
    frame = sbn.sample(net, ROWS, seed=rng).astype(object)
    for variable in net.outputs:
        frame.loc[ROWS // 2 :, variable.name] = rng.choice(variable.states, ROWS - ROWS // 2)
    return frame.mask(rng.random(frame.shape) < 0.1)


def random(rng: np.random.Generator, scales: Sequence[float] = (0.5, 1, 2)) -> Case:
    """One to three hidden layers under two- and three-state outputs, with either kind of head."""
    outputs = [sbn.Variable(f"y{i}", range(rng.choice([2, 3]))) for i in range(rng.integers(2, 30))]
    softmax = rng.random() < 0.5
    width = sum(3 if softmax and v.size == 3 else v.bits for v in outputs)
    widths = [3, *rng.integers(4, 10, rng.integers(1, 4)), width]
    net = sbn.Network(random_layers(widths, rng.choice(scales), rng), outputs=outputs)
    return solved(net, some_rows(net, rng))


def graph(rng: np.random.Generator) -> Case:
    """A sparse graph of 40 nodes of two or three states, in which any may be hidden."""
    nodes = [sbn.Variable(f"n{i}", range(rng.choice([2, 2, 3]))) for i in range(40)]
    scale, weights, is_hidden = rng.choice([1, 2, 4]), {}, rng.permutation(40) < 20
    for number, node in enumerate(nodes):
        parents = [nodes[i] for i in rng.permutation(number)[:3]]
        shape = () if node.size == 2 else (node.size,)
        weights[node.name] = {p.name: rng.normal(0, scale, (p.size, *shape)) for p in parents}
    sides = {"outputs": compress(nodes, ~is_hidden), "hidden": compress(nodes, is_hidden)}
    net = sbn.Network.from_graph(weights, **{name: list(side) for name, side in sides.items()})
    return solved(net, some_rows(net, rng))


def saturated(rng: np.random.Generator) -> Case:
    """The same, with weights so large that most units are all but deterministic."""
    return random(rng, scales=(5, 10, 30))


def trained(rng: np.random.Generator, hidden: Sequence[int] | None = None) -> Case:
    """Fitted by stochastic EM to noisy copies of 20 patterns of 64 bits, and given new copies."""
    patterns = rng.random((20, 64)) < 0.3
    y = (patterns[rng.integers(20, size=200 + ROWS)] ^ (rng.random((200 + ROWS, 64)) < 0.05)) * 1
    hidden = hidden or [[12], [6, 10]][rng.integers(2)]
    layers, seen = random_layers([0, *hidden, 64], 0.3, rng), y[ROWS:]
    heads, states = sbn.Network(layers).heads, np.zeros((len(seen), sum(hidden)), np.uint8)
    for _ in range(150):
        weights, biases = zip(*layers, strict=True)
        sweep_layers(weights[1:], biases, heads, seen, states, rng)
        values = [seen[:, :0], *np.hsplit(states, np.cumsum(hidden[:-1], dtype=int)), seen]
        for (weight, bias), (parents, children) in zip(layers, pairwise(values), strict=True):
            errors = children - expit(parents @ weight.T + bias)
            weight += 2 * errors.T @ parents / len(seen)
            bias += errors.mean(axis=0)
    net = sbn.Network(layers)
    return solved(net, pd.DataFrame(y[:ROWS], columns=[v.name for v in net.outputs]))


def needle_of(causes: int, bias: float, scale: float = 1) -> Case:
    """The output is on if all the rare causes are, or else by a leak of e^(−25 × scale)."""
    gate = np.full((1, causes), 40.0 * scale), [(20 - 40 * causes) * scale]
    first = np.zeros((causes, 1)), np.full(causes, bias)
    net = sbn.Network([first, gate, ([[45 * scale]], [-25 * scale])])
    return solved(net, pd.DataFrame({"x1": [0], "y1": [1]}))


def needle(rng: np.random.Generator) -> Case:
    """The causes together are about as unlikely as the leak, or much less so."""
    causes, scale = int(rng.integers(2, 15)), rng.choice([0.5, 1, 1, 4])
    nats = 25 * scale * rng.choice([rng.uniform(0.4, 0.9), rng.uniform(0.9, 1.05)])
    return needle_of(causes, -np.log(np.expm1(nats / causes)), scale)


def construction(rng: np.random.Generator) -> Case:
    """A default construction of a target with probabilities down to about 1e-8."""
    probs = rng.dirichlet(np.full(8, 0.15), 4) + 1e-8
    target = sbn.Kernel(probs / probs.sum(axis=1, keepdims=True))
    net = sbn.construct(target, str(rng.choice(["shallow", "deep", "lookup"])))
    return solved(net, some_rows(net, rng))


def side_by_side(cases: Sequence[Case], rng: np.random.Generator) -> Case:
    """One network of equally deep ones, which multiplies their probabilities.

    Weights of 1e-7 join all the parts, so that exact inference cannot take them apart. They move a
    log-probability by less than 1e-3.
    """
    layers = []
    for own in zip(*(case.net.layers for case in cases), strict=True):
        weight = block_diag(*(layer.weight.toarray() for layer in own))
        bias = np.concatenate([layer.bias for layer in own])
        layers.append((weight + rng.normal(0, 1e-7, weight.shape), bias))
    net, rows = sbn.Network(layers), min(len(case.frame) for case in cases)
    inputs = [case.frame.iloc[:rows, : case.net.d] for case in cases]
    outputs = [case.frame.iloc[:rows, case.net.d :] for case in cases]
    frame = pd.concat(inputs + outputs, axis=1)
    frame.columns = [variable.name for variable in net.inputs + net.outputs]
    return Case(net, frame, np.sum([case.log_probs[:rows] for case in cases], axis=0), cases[0])


def wide_trained(rng: np.random.Generator) -> Case:
    """Twelve copies of a trained network, on rows of their own: 144 units under 768 outputs."""
    net, frame, log_probs, _ = trained(rng, [12])
    orders = [rng.permutation(ROWS) for _ in range(12)]
    return side_by_side(
        [Case(net, frame.iloc[i].reset_index(drop=True), log_probs[i]) for i in orders], rng
    )


def wide_needle(rng: np.random.Generator, inner: Case | None = None) -> Case:
    """A needle beside 64 random units in each hidden layer."""
    others = [sbn.Network(random_layers([1, 8, 8, 4], 1, rng)) for _ in range(8)]
    cases = [solved(net, sbn.sample(net, 1, seed=rng)) for net in others]
    return side_by_side([inner or needle(rng), *cases], rng)


NEEDLES = (3, -5), (4, -5), (6, -3), (8, -2)
"""Causes and their bias, in needles that forward draws miss without showing any doubt."""
FAMILIES: dict[str, Callable[[np.random.Generator], Case]] = {
    kind.__name__: kind
    for kind in (random, saturated, trained, needle, construction, wide_trained, wide_needle, graph)
}


def log_prob_errors(case: Case, samples: int | None, seed: int) -> pd.DataFrame:
    """The error and the standard error of each row's estimate."""
    result = sbn.estimate_log_prob(
        case.net, case.frame, samples=samples, seed=seed, force_sampling=True
    )
    return result.assign(error=result["estimate"] - case.log_probs)


def query_errors(case: Case, samples: int, seed: int) -> pd.DataFrame:
    """The same for the joint posterior of the first and the last hidden unit, given the last row.

    In a network of independent parts they are units of the first, which gives the exact answer.
    """
    part = case.first_part or case
    names = [part.net.hidden_names[0], part.net.hidden_names[-1]]
    options = {"samples": samples, "seed": seed, "force_sampling": True}
    result = sbn.estimate_query(case.net, names, case.frame.iloc[-1], **options)
    exact = sbn.query(part.net, names, part.frame.iloc[-1])
    return result.assign(error=result["estimate"] - exact)


def covered(errors: pd.DataFrame) -> pd.Series:
    """Whether each truth is within three standard errors. An infinite one counts as a miss."""
    limits = 3 * errors["standard_error"]
    return (errors["error"].abs() <= limits) & np.isfinite(limits)

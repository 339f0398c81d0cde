"""Gibbs sweeps on bare weights, for training, where the weights change at every step."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from sbn_pgm.inference.sampling.schedules import Path, Ramp
from sbn_pgm.inference.sampling.threads import in_threads, thread_count
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, to_numpy
from sbn_pgm.model.heads import OutputHeads

if TYPE_CHECKING:
    from sbn_pgm.inference.sampling.links import Link

__all__ = ["anneal", "sweep"]

Layers = Sequence[tuple[Array, Array]]

_WORK_OF_A_THREAD = 4e6
"""The multiply-adds, about half a millisecond, that are worth starting a thread for."""
_CHAINS_OF_A_JOB = 256
"""More chains than this are swept in several jobs, which bounds the memory for their logits."""


def sweep(
    layers: Layers,
    heads: OutputHeads,
    features: Array,
    y: Ints,
    states: np.ndarray,
    rng: np.random.Generator,
    *,
    sweeps: int | Sequence[int] = 1,
    probs: np.ndarray | None = None,
    device: Any = None,
    threads: int | None = None,
) -> None:
    """Advance a Markov chain for each row, in place, leaving p(hidden units | x, y) invariant.

    Args:
        layers: A (weight, bias) pair for each layer, the output layer last. A weight is
            units × parents, as a NumPy array, a SciPy sparse array or a tensor.
        heads: The heads of the output layer.
        features: The inputs' features, rows × features.
        y: The outputs' positions, rows × outputs. They may be `MISSING`.
        states: The hidden units, layer after layer: rows × units, of one byte each.
        rng: The source of randomness. The result does not depend on the number of threads.
        sweeps: How often each unit is drawn; or that number for each hidden layer.
        probs: An array like `states`, which receives each unit's probability of being on given
            all the others, at the moment of its last draw.
        device: A torch device for the matrix products.
        threads: By default one for each core.

    Example:
        >>> from sbn_pgm import Network
        >>> net = Network([(np.zeros((1, 0)), [0.0]), ([[60.0]], [-30.0])])  # y1 copies h1_1.
        >>> y, states = np.array([[1], [0]]), np.zeros((2, 1), np.uint8)
        >>> sweep(net.layers, net.heads, np.zeros((2, 0)), y, states, np.random.default_rng(0))
        >>> states.ravel().tolist()
        [1, 0]
    """
    from sbn_pgm.inference.sampling.chains import Chains, new_streams

    links, features = _links(_on_cpu(layers), heads, device), to_numpy(features)
    units = _hidden_slices(links)
    counts, streams = np.broadcast_to(sweeps, len(units)), new_streams(len(y), rng)

    def advance(rows: slice) -> None:
        hidden = [states[rows, own] for own in units]
        chains = Chains(links, links[0].logits(features[rows]), hidden, y[rows], streams[rows])
        for remaining in range(counts.max(initial=0), 0, -1):
            for layer in np.flatnonzero(counts >= remaining).tolist():
                chains.sweep(layer)
        for layer, own in enumerate(units):
            states[rows, own] = chains.hidden(layer)
            if probs is not None:
                probs[rows, own] = expit(chains.posterior_logits[layer])

    cost = sum(count * link.cost for count, link in zip(counts, links[1:], strict=True))
    _share_out(advance, len(y), cost, threads)


def anneal(
    layers: Layers,
    heads: OutputHeads,
    features: Array,
    y: Ints,
    rng: np.random.Generator,
    *,
    steps: int,
    device: Any = None,
    threads: int | None = None,
) -> tuple[np.ndarray, Floats]:
    """One run of annealed importance sampling for each row, in `steps` sweeps.

    The other arguments are those of `sweep`. Returns the end states, rows × hidden units, and log
    weights whose exponentials have the mean p(y|x).

    Example:
        >>> from sbn_pgm import Network
        >>> net = Network([(np.zeros((1, 0)), [0.0]), ([[4.0]], [-2.0])])  # p(y1 = 1) is 1/2.
        >>> x, y, rng = np.zeros((5000, 0)), np.ones((5000, 1), int), np.random.default_rng(0)
        >>> _, log_weights = anneal(net.layers, net.heads, x, y, rng, steps=20)
        >>> print(np.exp(log_weights).mean().round(1))
        0.5
    """
    from sbn_pgm.inference.sampling.chains import Chains, new_streams

    layers, features = _on_cpu(layers), to_numpy(features)
    links = _links(layers, heads, device)
    units, betas = _hidden_slices(links), Ramp(layers).betas(Path.OUTPUTS, steps)
    noise = rng.random((len(y), sum(link.parents for link in links[1:])), dtype=np.float32)
    states, log_weights = np.empty(noise.shape, np.uint8), np.empty(len(y))
    streams = new_streams(len(y), rng)

    def run(rows: slice) -> None:
        logits = first_logits = links[0].logits(features[rows])
        for own, link in zip(units, links[1:], strict=True):
            states[rows, own] = noise[rows, own] < expit(logits[:, : link.parents])
            logits = link.logits(states[rows, own])
        hidden = [states[rows, own] for own in units]
        chains = Chains(links, first_logits, hidden, y[rows], streams[rows])
        log_start = sum(chains.log_prob(layer) for layer in range(len(units)))
        log_weights[rows] = chains.anneal(betas) - log_start
        for layer, own in enumerate(units):
            states[rows, own] = chains.hidden(layer)

    _share_out(run, len(y), sum(link.cost for link in links[1:]), threads)
    return states, log_weights


def _hidden_slices(links: list["Link"]) -> list[slice]:
    ends = np.cumsum([0, *(link.parents for link in links[1:])])
    return [slice(*pair) for pair in pairwise(ends.tolist())]


def _share_out(job: Callable[[slice], None], rows: int, cost: float, threads: int | None) -> None:
    """Call `job` on slices of the rows, in as many threads as their work is worth."""
    threads = threads or int(np.clip(rows * cost // _WORK_OF_A_THREAD, 1, thread_count()))
    span = min(_CHAINS_OF_A_JOB, max(1, -(-rows // threads)))
    in_threads(job, [slice(start, start + span) for start in range(0, rows, span)], threads)


def _on_cpu(layers: Layers) -> Layers:
    return [(w if sparse.issparse(w) else to_numpy(w), to_numpy(bias)) for w, bias in layers]


def _links(layers: Layers, heads: OutputHeads, device: Any) -> list["Link"]:
    from sbn_pgm.inference.sampling.links import Link

    hidden = [Link(*layer, device=device) for layer in layers[:-1]]
    return [*hidden, Link(*layers[-1], heads, device)]

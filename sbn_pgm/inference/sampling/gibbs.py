"""Gibbs sweeps on bare layers, for training, where the weights change at every step."""

from collections.abc import Callable, Sequence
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
    from sbn_pgm.inference.sampling.chains import Chains

__all__ = ["LayerChains"]

_WORK_OF_A_THREAD = 4e6
"""The multiply-adds, about half a millisecond, that are worth starting a thread for."""
_CHAINS_OF_A_JOB = 256
"""More chains than this are swept in several jobs, which bounds the memory for their logits."""


class LayerChains:
    """A Markov chain for each row, which leaves p(hidden units | x, y) invariant.

    The results do not depend on the number of threads.

    Args:
        layers: A (weight, bias) pair for each layer, the output layer last. A weight is
            units × parents, as a NumPy array, a SciPy sparse array or a tensor. A bias may be
            rows × units, which is how direct weights and links from observed outputs come in.
        heads: The heads of the output layer.
        features: The inputs' features, rows × features, of the same kind as the weights.
        y: The outputs' positions, rows × outputs. They may be `MISSING`.
        device: A torch device for the matrix products.
        threads: By default one for each core.

    Example:
        >>> from sbn_pgm import Network
        >>> net = Network([(np.zeros((1, 0)), [0.0]), ([[60.0]], [-30.0])])  # y1 copies h1_1.
        >>> y, states, rng = np.array([[1], [0]]), np.zeros((2, 1), "u1"), np.random.default_rng(0)
        >>> LayerChains(net.layers, net.heads, np.zeros((2, 0)), y).sweep(states, rng)
        >>> states.ravel().tolist()
        [1, 0]
    """

    def __init__(
        self,
        layers: Sequence[tuple[Array, Array]],
        heads: OutputHeads,
        features: Array,
        y: Ints,
        *,
        device: Any = None,
        threads: int | None = None,
    ) -> None:
        from sbn_pgm.inference.sampling.layout import Layout
        from sbn_pgm.inference.sampling.moves import Block, Moves

        (first, first_bias), *later = layers
        self._weights = [w if sparse.issparse(w) else to_numpy(w) for w, _ in later]
        biases = [features @ first.T + first_bias, *(bias for _, bias in later)]
        self._biases = [np.atleast_2d(to_numpy(bias)) for bias in biases]
        widths = [weight.shape[1] for weight in self._weights]
        self._y, self._threads, self._units, ends = y, threads, sum(widths), np.cumsum([0, *widths])
        layout = Layout(
            np.append(np.full(self._units, 2), [v.size for v in heads.variables]),
            np.append(np.ones(self._units, np.int64), heads.widths),
            np.arange(1, len(layers) + 1).repeat([*widths, len(heads.widths)]),
        )
        nodes = map(np.arange, ends, ends[1:])
        blocks = map(Block, nodes, ends[1:], self._weights)
        sizes = np.concatenate([bias[0] for bias in self._biases])
        self._moves = Moves(layout, blocks, sizes, device=device)

    def sweep(
        self,
        states: np.ndarray,
        rng: np.random.Generator,
        sweeps: int | Sequence[int] = 1,
        probs: np.ndarray | None = None,
    ) -> None:
        """Advance the chains in place.

        Args:
            states: The hidden units, layer after layer: rows × units, of one byte each.
            rng: The source of randomness.
            sweeps: How often each unit is drawn; or at least that number for each hidden layer.
            probs: An array like `states`, which receives each unit's probability of being on given
                all the others, at the moment of its last draw.
        """
        counts, betas = np.broadcast_to(sweeps, len(self._weights)), np.ones(len(self._biases) + 1)

        def advance(rows: slice, chains: "Chains") -> None:
            for remaining in range(counts.max(initial=0), 0, -1):
                chains.sweep(betas, 1 + np.flatnonzero(counts >= remaining))
            if probs is not None:
                probs[rows] = expit(chains.posterior_logits[:, : self._units])

        self._run(advance, states, rng, counts.max(initial=0))

    def anneal(self, rng: np.random.Generator, steps: int) -> tuple[np.ndarray, Floats]:
        """One run of annealed importance sampling for each row, in `steps` sweeps.

        Returns the end states, rows × hidden units, and log weights whose exponentials have the
        mean p(y|x).
        """
        ramp = Ramp(self._weights, [bias[0] for bias in self._biases[:-1]], len(self._biases))
        schedule = ramp.schedule(Path.OUTPUTS, steps)
        states, log_weights = (
            np.zeros((len(self._y), self._units), np.uint8),
            np.empty(len(self._y)),
        )

        def run(rows: slice, chains: "Chains") -> None:
            log_weights[rows] = chains.anneal(*schedule)

        self._run(run, states, rng, steps)
        return states, log_weights

    def _run(
        self,
        work: Callable[[slice, "Chains"], None],
        states: np.ndarray,
        rng: np.random.Generator,
        sweeps: int,
    ) -> None:
        """Call `work` on slices of the rows, in as many threads as their `sweeps` are worth."""
        from sbn_pgm.inference.sampling.chains import Chains, new_streams

        moves, count = self._moves, len(states)
        streams, free = new_streams(count, rng), moves.layout.tiers[None] < len(self._biases)

        def job(rows: slice) -> None:
            positions = np.hstack([states[rows].view(np.int8), self._y[rows]])
            biases = [bias[rows] if len(bias) > 1 else bias for bias in self._biases]
            biases = [np.broadcast_to(bias, (len(positions), bias.shape[1])) for bias in biases]
            offsets = moves.layout.spread(np.hstack(biases), np.float64)
            work(rows, chains := Chains(moves, offsets, positions, free, streams[rows]))
            states[rows] = chains.values[:, : self._units]

        worth = int(np.clip(count * sweeps * moves.cost // _WORK_OF_A_THREAD, 1, thread_count()))
        threads = self._threads or worth
        span = min(_CHAINS_OF_A_JOB, max(1, -(-count // threads)))
        in_threads(job, [slice(start, start + span) for start in range(0, count, span)], threads)

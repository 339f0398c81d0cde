"""Gibbs sweeps on bare layers, for training, where the weights change at every step."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from sbn_pgm.inference.sampling.schedules import Path, Ramp
from sbn_pgm.inference.sampling.threads import in_threads, thread_count
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, to_numpy
from sbn_pgm.model.heads import OutputHeads

if TYPE_CHECKING:
    from sbn_pgm.inference.sampling.chains import Chains
    from sbn_pgm.inference.sampling.layout import Layout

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
        links: Output units × output units, if the `gaps` are to be drawn.
        gaps: Which outputs are part of the chains' states. Sweeps change them in `y`.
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
        links: Array | None = None,
        gaps: NDArray[np.bool_] | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        from sbn_pgm.inference.sampling.moves import Block, Moves

        (first, first_bias), *later = layers
        self._weights = [w if sparse.issparse(w) else to_numpy(w) for w, _ in later]
        biases = [features @ first.T + first_bias, *(bias for _, bias in later)]
        self._biases = [np.atleast_2d(to_numpy(bias)) for bias in biases]
        widths = [weight.shape[1] for weight in self._weights]
        self._y, self._threads, self._units, ends = y, threads, sum(widths), np.cumsum([0, *widths])
        layout = _layout(heads, *widths)
        blocks = [*map(Block, map(np.arange, ends, ends[1:]), ends[1:], self._weights)]
        self._free = layout.tiers[None] < len(layers)
        if links is not None and gaps is not None:
            self._free = np.hstack([np.ones((len(y), self._units), bool), gaps])
            outputs = np.arange(self._units, len(layout.sizes))
            blocks.append(Block(outputs, self._units, to_numpy(links)))
        sizes = np.concatenate([bias[0] for bias in self._biases])
        self._moves = Moves(layout, blocks, sizes)

    def sweep(
        self,
        states: np.ndarray,
        rng: np.random.Generator,
        sweeps: int = 1,
        probs: np.ndarray | None = None,
    ) -> None:
        """Advance the chains in place.

        Args:
            states: The hidden units, layer after layer: rows × units, of one byte each.
            rng: The source of randomness.
            sweeps: How often each unit is drawn.
            probs: An array like `states`, which receives each unit's probability of being on given
                all the others, at the moment of its last draw.
        """

        def advance(rows: slice, chains: "Chains") -> None:
            chains.run(np.ones((sweeps, len(self._biases) + 1)))
            if probs is not None:
                probs[rows] = expit(chains.posterior_logits[:, : self._units])

        self._run(advance, states, rng, sweeps)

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
        streams, has_gaps = new_streams(count, rng), self._free[:, self._units :].any()

        def job(rows: slice) -> None:
            layout, y = moves.layout, self._y[rows]
            positions = np.hstack([states[rows].view(np.int8), y])
            offsets, free, start = np.zeros((len(y), layout.width)), self._free, 0
            for bias in self._biases:
                units = slice(start, start := start + bias.shape[1])
                columns = units if isinstance(layout.index, slice) else layout.columns[units]
                offsets[:, columns] = bias[rows] if len(bias) > 1 else bias
            free = free[rows] if len(free) > 1 else free
            work(rows, chains := Chains(moves, offsets, positions, free, streams[rows]))
            states[rows] = chains.values[:, : self._units]
            if has_gaps:
                y[:] = chains.positions[:, self._units :]

        worth = int(np.clip(count * sweeps * moves.cost // _WORK_OF_A_THREAD, 1, thread_count()))
        threads = self._threads or worth
        span = min(_CHAINS_OF_A_JOB, max(1, -(-count // threads)))
        in_threads(job, [slice(start, start + span) for start in range(0, count, span)], threads)


@lru_cache(maxsize=1)
def _layout(heads: OutputHeads, *widths: int) -> "Layout":
    """That of these hidden layers and the outputs. Every step of a run asks for the same one."""
    from sbn_pgm.inference.sampling.layout import Layout

    ones, tiers = np.ones(sum(widths), np.int64), np.arange(1, len(widths) + 2)
    sizes, units = np.append(2 * ones, heads.sizes), np.append(ones, heads.widths)
    return Layout(sizes, units, tiers.repeat([*widths, len(heads.widths)]))

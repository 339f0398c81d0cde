"""Gibbs sweeps on bare layers, for training, where the weights change at every step."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from sbn_pgm.inference.sampling.schedules import Path, Ramp
from sbn_pgm.inference.threads import in_threads, thread_count
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.backend import Array, to_numpy
from sbn_pgm.model.heads import OutputHeads

__all__ = ["sweep_layers"]

_WORK_OF_A_THREAD = 4e6
"""The multiply-adds, about half a millisecond, that are worth starting a thread for."""
_CHAINS_OF_A_JOB = 256
"""More chains than this are swept in several jobs, which bounds the memory for their logits."""


def sweep_layers(
    weights: Sequence[Array],
    biases: Sequence[Array],
    heads: OutputHeads,
    y: Ints,
    states: np.ndarray,
    rng: np.random.Generator,
    sweeps: int = 1,
    *,
    links: Array | None = None,
    gaps: NDArray[np.bool_] | None = None,
    anneal: bool = False,
) -> np.ndarray:
    """Advance a Markov chain for each row, which leaves p(hidden units | x, y) invariant.

    Returns each hidden unit's probability of being on given all the others, at the moment of its
    last draw. The results do not depend on the number of threads.

    Args:
        weights: Those out of each hidden layer, children × parents, as arrays or tensors.
        biases: Those of each hidden layer and of the outputs. A bias may be rows × units, which is
            how the inputs and the links from observed outputs come in.
        heads: The heads of the output layer.
        y: The outputs' positions, rows × outputs. They may be `MISSING`.
        states: The hidden units, layer after layer: rows × units, of one byte each. They change.
        rng: The source of randomness.
        sweeps: How often each unit is drawn.
        links: Output units × output units, if the `gaps` are to be drawn.
        gaps: Which outputs are part of the chains' states. Sweeps change them in `y`.
        anneal: Whether to start afresh from p(h|x), and to bring in the outputs over the sweeps.

    Example:
        >>> from sbn_pgm import Variable
        >>> y, states, rng = np.array([[1], [0]]), np.zeros((2, 1), "u1"), np.random.default_rng(0)
        >>> copy = [np.array([[60.0]])], [np.zeros(1), np.array([-30.0])]  # y copies the unit.
        >>> probs = sweep_layers(*copy, OutputHeads([Variable("y")]), y, states, rng)
        >>> states.ravel().tolist()
        [1, 0]
    """
    from sbn_pgm.inference.sampling.chains import Chains, new_streams
    from sbn_pgm.inference.sampling.moves import Block, Moves

    weights, biases = [*map(to_numpy, weights)], [np.atleast_2d(to_numpy(b)) for b in biases]
    widths = [weight.shape[1] for weight in weights]
    layout, ends, (count, units) = _layout(heads, *widths), np.cumsum([0, *widths]), states.shape
    blocks = [*map(Block, map(np.arange, ends, ends[1:]), ends[1:], weights)]
    # An output of a single state has no unit, and so no place in the layout.
    free, laid_out = layout.tiers[None] < len(biases), heads.widths > 0
    if links is not None and gaps is not None:
        free = np.hstack([np.ones(states.shape, bool), gaps[:, laid_out]])
        blocks.append(Block(np.arange(units, len(layout.sizes)), units, to_numpy(links)))
    moves = Moves(layout, blocks, np.concatenate([bias[0] for bias in biases]))
    streams, probs = new_streams(count, rng), np.empty(states.shape)

    def job(rows: slice) -> None:
        positions = np.hstack([states[rows].view(np.int8), y[rows, laid_out]])
        offsets = np.hstack([np.broadcast_to(b, (count, b.shape[1]))[rows] for b in biases])
        is_free = free[rows] if len(free) > 1 else free
        chains = Chains(moves, offsets, positions, is_free, streams[rows])
        if anneal:
            ramp = Ramp(weights, [bias[0] for bias in biases[:-1]], len(biases))
            chains.anneal(*ramp.schedule(Path.OUTPUTS, sweeps))
        else:
            chains.run(np.ones((sweeps, len(biases) + 1)))
        states[rows] = chains.values[:, :units]
        probs[rows] = expit(chains.posterior_logits[:, :units])
        if links is not None:
            y[rows, laid_out] = chains.positions[:, units:]

    threads = int(np.clip(count * sweeps * moves.cost // _WORK_OF_A_THREAD, 1, thread_count()))
    span = min(_CHAINS_OF_A_JOB, max(1, -(-count // threads)))
    in_threads(job, [slice(start, start + span) for start in range(0, count, span)])
    return probs


@lru_cache(maxsize=1)
def _layout(heads: OutputHeads, *widths: int) -> Any:
    """That of these hidden layers and the outputs. Every step of a run asks for the same one."""
    from sbn_pgm.inference.sampling.layout import Layout

    ones, tiers = np.ones(sum(widths), np.int64), np.arange(1, len(widths) + 2)
    sizes, units = np.append(2 * ones, heads.sizes), np.append(ones, heads.widths)
    tiers = tiers.repeat([*widths, len(heads.widths)])
    return Layout(sizes[units > 0], units[units > 0], tiers[units > 0])

"""Forward sampling on any graph: each node is drawn given its parents, many cases at a time.

Nodes of one depth are independent given those before them, so they are drawn together, as a
*stage*. The stages of a layered network are its layers.
"""

import copy
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from sbn_pgm.inference.exact.layers.particles import ranges
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import log_probs
from sbn_pgm.model.uniforms import Uniforms
from sbn_pgm.progress import progress_bar

__all__ = ["ForwardSampler", "Seed", "Stage", "fastest_form"]

Seed = int | np.random.Generator | None

_SURE = 5.0
"""A unit whose logit is further from 0 than this is nearly sure."""
_RARE = float(expit(-_SURE))


class Stage(NamedTuple):
    """The nodes of one depth. Their logits are units × cases, and their positions nodes × cases."""

    nodes: Ints
    """Those of two states come first, and have one unit each."""
    binaries: int
    heads: list[tuple[int, slice]]
    """For each of the other nodes, its number of states and its units among the stage's logits."""
    weight: Any
    bias: Floats
    reads: slice
    """Where the parents' values stand in the sampler's buffer."""
    writes: slice

    def agreements(self, logits: Floats, positions: np.ndarray) -> Floats:
        """The log-odds of each node's position given its parents, nodes × cases."""
        odds, binary = np.empty(positions.shape), slice(self.binaries)
        np.multiply(logits[binary], 2 * positions[binary] - 1, out=odds[binary])
        for row, (size, units) in enumerate(self.heads, self.binaries):
            logs = log_probs(logits[units].T, size)[np.arange(len(positions[row])), positions[row]]
            with np.errstate(divide="ignore"):
                odds[row] = logs - np.log(np.abs(np.expm1(logs)))
        return odds

    def clipped(self, logits: Floats, clip: float) -> Floats:
        """The logits, changed so that no unit's value is over `clip` nats behind another."""
        if clip == np.inf:
            return logits
        result = logits.clip(-clip, clip)
        for size, units in self.heads:
            if len(logits[units]) == size:
                result[units] = np.maximum(logits[units] - logits[units].max(axis=0), -clip)
        return result


class ForwardSampler:
    """Forward sampling of one network from one random stream.

    Args:
        net: The network.
        seed: Makes the draws repeatable.
        nodes: If given, only these nodes and their ancestors are drawn.
        blas: Whether dense stages are multiplied by BLAS. That is quicker, but its threads go on
            spinning after each product, which slows any Markov chains that run beside them.

    Example:
        >>> net = Network.from_graph({"a": {"x": 80}, "b": {"a": -80}}, {"a": -40, "b": 40}, ["x"])
        >>> ForwardSampler(net, seed=0).outputs(np.array([[0], [1]]))
        array([[0, 1],
               [1, 0]])
    """

    def __init__(
        self, net: Network, seed: Seed, nodes: Sequence[int] | Ints | None = None, blas: bool = True
    ) -> None:
        self.net, self.rng, graph = net, np.random.default_rng(seed), net.graph
        # Cutting a deep network into stages takes as long as thousands of draws, so they are kept.
        wanted, latest = None if nodes is None else tuple(nodes), net.cache.get(("stages", blas))
        if latest is None or latest[0] != wanted:
            latest = net.cache["stages", blas] = wanted, list(_stages(net, nodes, blas))
        self.stages: list[Stage] = latest[1]
        self.dtype = np.min_scalar_type(-int(graph.sizes.max()))
        """The smallest type that holds every position."""
        self._width = max([net.d, 1, *(stage.writes.stop for stage in self.stages)])
        self.chunk = max(16, (2**16 if net.is_layered else 2**19) // self._width)
        """The number of cases that keeps the buffer in the cache."""

    def with_rng(self, rng: np.random.Generator) -> "ForwardSampler":
        """A sampler on the same arrays with another random stream, for another thread."""
        twin = copy.copy(self)
        twin.rng = rng
        return twin

    def outputs(self, x: Floats | Ints) -> Ints:
        """Output positions, cases × outputs, drawn for the input values `x`, cases × inputs."""
        graph = self.net.graph
        return self.draw(x, np.arange(graph.first_output, graph.node_count)).astype(np.int64)

    def draw(self, x: Floats | Ints, nodes: Ints, known: np.ndarray | None = None) -> np.ndarray:
        """The positions of some hidden or output `nodes`, cases × those. See `walk`."""
        drawn = np.empty((len(nodes), len(x)), self.dtype)
        places = np.full(self.net.graph.node_count, -1)
        places[nodes] = np.arange(len(nodes))
        wanted = [np.flatnonzero(places[stage.nodes] >= 0) for stage in self.stages]
        with progress_bar(len(x), "Sampling") as bar:
            for start in range(0, len(x), self.chunk):
                cases = slice(start, start + self.chunk)
                steps = self.walk(x[cases], None if known is None else known[cases])
                for (stage, _, positions), rows in zip(steps, wanted, strict=True):
                    if len(rows):
                        drawn[places[stage.nodes[rows]], cases] = positions[rows]
                bar.update(len(x[cases]))
        return drawn.T

    def walk(
        self,
        x: Floats | Ints,
        known: np.ndarray | None = None,
        clip: float = np.inf,
        shared: Uniforms | None = None,
    ) -> Iterator[tuple[Stage, Floats, np.ndarray]]:
        """Each stage in turn, with its logits and its positions.

        Args:
            x: Input values without gaps, cases × inputs.
            known: Cases × all nodes, or one row for all cases: a position to keep, or `MISSING`
                for a node to draw. Its columns of inputs are not read.
            clip: The nodes are drawn as if their logits were `Stage.clipped` to this.
            shared: Each node's numbers for a run of cases, which all such runs then share.
        """
        values = np.empty((self._width, len(x)))
        values[: self.net.d] = self.net.encoding.features(x).T
        for stage in self.stages:
            logits = stage.weight @ values[stage.reads]
            logits += stage.bias
            positions = np.empty((len(stage.nodes), len(x)), self.dtype)
            kept = None if known is None else known.T[stage.nodes]
            gaps = np.True_ if kept is None else kept == MISSING
            if gaps.any():
                self._draw_stage(stage, stage.clipped(logits, clip), shared, positions)
            if kept is not None and not gaps.all():
                np.copyto(positions, kept, where=~gaps, casting="unsafe")
            units = values[stage.writes]
            units[: stage.binaries] = positions[: stage.binaries]
            for row, (_, span) in enumerate(stage.heads, stage.binaries):
                # Only a softmax can have children, so a binary code is never read from here.
                units[span] = positions[row] == np.arange(span.stop - span.start)[:, None]
            yield stage, logits, positions

    def bernoulli(self, logits: Floats) -> np.ndarray:
        """True with probability σ(logit).

        Most units of a construction are nearly sure, so they take their likelier value without a
        random number each. A rare few are then picked to be tested for the other value, and the
        test is scaled so that the two steps together give exactly σ(−|logit|).
        """
        flat = logits.ravel()
        open_ = np.flatnonzero(np.abs(flat) < _SURE)
        if 2 * len(open_) >= len(flat):
            return self.rng.random(logits.shape) < expit(logits)
        values = flat > 0
        count = self.rng.binomial(len(flat), _RARE)
        picked = self.rng.choice(len(flat), count, replace=False, shuffle=False)
        values[picked] ^= self.rng.random(count) * _RARE < expit(-np.abs(flat[picked]))
        values[open_] = self.rng.random(len(open_)) < expit(flat[open_])
        return values.reshape(logits.shape)

    def _draw_stage(
        self, stage: Stage, logits: Floats, shared: Uniforms | None, out: np.ndarray
    ) -> None:
        binary, cases = logits[: stage.binaries], out.shape[1]
        if shared is None:
            out[: stage.binaries] = self.bernoulli(binary)
            levels = self.rng.random((len(stage.heads), cases))
        else:
            noise, levels = np.vsplit(shared(stage.nodes), [stage.binaries])
            noise, levels = (np.tile(a, cases // a.shape[1]) for a in (logit(noise), levels))
            out[: stage.binaries] = noise < binary
        for row, (size, units) in enumerate(stage.heads):
            totals = np.exp(log_probs(logits[units].T, size))[:, :-1].cumsum(axis=1).T
            out[stage.binaries + row] = (totals <= levels[row]).sum(axis=0)


def fastest_form(weight: Any) -> Any:
    """A sparse matrix as it is, or dense if that multiplies faster."""
    return weight.toarray() if weight.shape[0] * weight.shape[1] <= 16 * weight.nnz else weight


def _stages(net: Network, wanted: Sequence[int] | Ints | None, blas: bool) -> Iterator[Stage]:
    graph = net.graph
    is_drawn = graph.depths > 0
    nodes = np.flatnonzero(is_drawn if wanted is None else is_drawn & graph.ancestors(wanted))
    nodes = nodes[np.lexsort((graph.sizes[nodes] != 2, graph.depths[nodes]))]
    widths = np.diff(graph.unit_starts)[nodes]
    starts, units = np.append(0, widths.cumsum()), ranges(graph.unit_starts[nodes], widths)[1]
    weights, biases = net.weights[units], net.biases[units - net.d, None]
    slots = np.arange(net.wiring.units)
    for first, stop in pairwise(np.flatnonzero(np.diff(graph.depths[nodes], prepend=0, append=0))):
        low, high = int(starts[first]), int(starts[stop])
        offsets = weights.indptr[low : high + 1]
        entries = slice(offsets[0], offsets[-1])
        parents = slots[weights.indices[entries]]
        reads = slice(parents.min(), parents.max() + 1) if len(parents) else slice(0, 0)
        parts = weights.data[entries], parents - reads.start, offsets - offsets[0]
        weight = sparse.csr_array(parts, shape=(high - low, reads.stop - reads.start))
        # A layer is read by the next alone, and so takes the place of the one before it.
        writes = slice(0, high - low) if net.is_layered else slice(net.d + low, net.d + high)
        slots[units[low:high]] = np.arange(writes.start, writes.stop)
        binaries = int((graph.sizes[nodes[first:stop]] == 2).sum())
        heads = [
            (int(graph.sizes[nodes[i]]), slice(starts[i] - low, starts[i + 1] - low))
            for i in range(first + binaries, stop)
        ]
        weight = fastest_form(weight) if blas else weight
        yield Stage(nodes[first:stop], binaries, heads, weight, biases[low:high], reads, writes)

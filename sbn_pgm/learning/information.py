"""The loss's second derivatives, node by node, for scaling steps and for standard errors.

If every variable were observed, each node would be a regression on its parents z, and the Hessian
would have one block for each: the mean of (diag(p) − p pᵀ) ⊗ z zᵀ over the rows, where p holds the
probabilities of the node's units. That is Fisher's information. Hidden variables and gaps are drawn
here, so with them the blocks only guide the steps, as they do in EM.
"""

from collections.abc import Iterable

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit, softmax

from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING

__all__ = ["Curvature", "Whitening", "block_matrix"]

Block = tuple[Ints, Floats]
"""The places of some values, and a square matrix over them or only its diagonal."""

_FEWEST_CASES, _MOST_CASES, _MOST_CELLS = 1024, 8192, 2**23
"""Few rows are repeated so that draws average out, and of many only evenly spaced ones are used."""
_MOST_ENTRIES = 2**22
"""Blocks are kept whole while they have about this many entries together."""
_WILD = 100.0
"""A standardised value is cut here. Its row saturates at once, and must not shorten every step."""
_PROBES, _PROBE_STEP = 8, 1e-3
"""The most gradients that the hidden units' curvatures are measured with, and their distance."""
_LEAST_CURVATURE = 1e-9
"""Keeps a direction in which the loss is flat from getting endless steps."""


class Curvature:
    """The curvature of a loss on `Weights`, in nats a row, where it was last measured.

    Args:
        loss: The loss.
        exact: Whether to use every row as it is, and to keep every block whole.
    """

    def __init__(self, loss: Loss, exact: bool = False) -> None:
        weights, rows = loss.parameterization, loss.rows
        assert isinstance(weights, Weights), "A construction's logits are no weights."
        self._loss, self._weights, self._exact, graph = loss, weights, exact, weights.graph
        most = min(_MOST_CASES, _MOST_CELLS // graph.wiring.units + 1)
        every = 1 if exact else -(-len(rows.y) // most)
        picks = np.arange(0, len(rows.y), every)
        if not exact and (graph.first_output > graph.first_hidden or rows.has_gaps.any()):
            picks = picks.repeat(-(-min(_FEWEST_CASES, most) // len(picks)))
        x, self._y = rows.x[picks], rows.y[picks]
        self._features = graph.encoding.features(x.toarray() if sparse.issparse(x) else x)
        self._shares = rows.counts[picks] / rows.counts[picks].sum()
        # A rare state may be in none of the rows that are used, so it counts as half of one.
        self._damping = (every > 1) / (8 * len(picks))
        self.blocks: list[Block] = []

    def measure(self, values: Floats) -> "Curvature":
        """Set the `blocks` to those at `values`."""
        graph, standard, rng = self._weights.graph, self._weights.standard, np.random.default_rng(0)
        wiring, inputs = graph.wiring, slice(graph.wiring.widths[0])
        folded = np.append(self._weights.project(values)[: wiring.size], 0)
        # The standardised value of every unit in every case, and a last row of ones for the biases.
        units = np.ones((wiring.units + 1, len(self._y)))
        units[inputs] = np.nan_to_num(
            (self._features - standard.means[inputs]) / standard.scales[inputs]
        ).T
        nodes, self.blocks = graph.order[graph.first_hidden :].tolist(), []
        for node in (node for node in nodes if graph.sizes[node] > 1):
            children, parents = graph.units_of([node]), graph.units_of(graph.parents(node))
            places = np.c_[wiring.places(children, parents), wiring.bias_index(children)]
            design = units[np.append(parents, -1)]
            is_softmax = len(children) == graph.sizes[node]
            logits = folded[places] @ design
            probs = softmax(logits, axis=0) if is_softmax else expit(logits)
            states = self._states(node, probs, rng)
            units[children] = states - standard.means[children, None]
            is_whole = self._exact or places.size**2 * len(nodes) <= _MOST_ENTRIES
            design = design if self._exact else design.clip(-_WILD, _WILD)
            block, kept = self._block(design, probs, is_softmax, is_whole), places < wiring.size
            block = block[kept.ravel()][:, kept.ravel()] if is_whole else block[kept.ravel()]
            self.blocks.append((places[kept], block))
        if graph.named_hidden is None and not self._exact:
            self._calibrate(values)
        if trends := self._weights.trends.shape[1]:
            diagonal = block_matrix(self.blocks, wiring.size).diagonal()[: wiring.connections]
            self.blocks.append(
                (wiring.size + np.arange(trends), diagonal @ self._weights.trends**2)
            )
        return self

    def _states(self, node: int, probs: Floats, rng: np.random.Generator) -> Floats:
        """The node's units in each case, as observed or else drawn. Codes are never read."""
        output = node - self._weights.graph.first_output
        positions = self._y[:, output] if output >= 0 else np.full(len(self._y), MISSING)
        if (gaps := positions == MISSING).any():
            ends = (1 - probs) if len(probs) == 1 else probs[:-1].cumsum(axis=0)
            positions = np.where(gaps, (ends <= rng.random(len(gaps))).sum(axis=0), positions)
        return positions == np.arange(len(probs))[:, None] + (len(probs) == 1)

    def _block(self, design: Floats, probs: Floats, is_softmax: bool, is_whole: bool) -> Floats:
        """One node's block, from its parents × cases and its units × cases."""
        variances = probs * (1 - probs) * self._shares
        if not is_whole:
            return (variances @ np.square(design).T).ravel() + self._damping
        count, size = len(probs), len(design)
        block = np.zeros((count, size, count, size))
        for unit, variance in enumerate(variances):
            block[unit, :, unit] = (design * variance) @ design.T + self._damping * np.eye(size)
            for other in range(unit if is_softmax else 0):
                shared = (design * (probs[unit] * probs[other] * self._shares)) @ design.T
                block[unit, :, other] = block[other, :, unit] = -shared
        return block.reshape(count * size, -1)

    def _calibrate(self, values: Floats) -> None:
        """Scale the block of each unnamed hidden unit to the loss's true curvature in its bias.

        The outputs tell little about such a unit, far less than seeing it would.
        """
        wiring = self._weights.wiring
        last = wiring.size - wiring.widths[-1]
        hidden = [(places, block) for places, block in self.blocks if places[-1] < last]
        gradient = self._loss(values)[1] if hidden else values
        for probe in range(min(_PROBES, len(hidden))):
            # Units that share a probe move opposite ways in turn, so that their effects on each
            # other tend to cancel.
            biases = [places[-1] for places, _ in hidden[probe::_PROBES]]
            steps, moved = _PROBE_STEP * (-1.0) ** np.arange(len(biases)), values.copy()
            moved[biases] += steps
            slopes = (self._loss(moved)[1][biases] - gradient[biases]) / steps
            for slope, (_, block) in zip(slopes, hidden[probe::_PROBES], strict=True):
                block *= np.clip(slope / max(block.flat[-1], _LEAST_CURVATURE), 0.01, 1)


class Whitening:
    """A linear map A such that the penalised loss at values + A u has a curvature near 1 in u.

    `precisions` is the curvature of the penalty. Without a `curvature`, A is the identity.
    """

    def __init__(self, curvature: Curvature | None, precisions: Floats) -> None:
        roots: list[Block] = [(np.arange(len(precisions)), np.ones(len(precisions)))]
        if curvature is not None:
            extra = precisions + _LEAST_CURVATURE
            roots = [(p, _inverse_root(block, extra[p])) for p, block in curvature.blocks]
        self.matrix = block_matrix(roots, len(precisions))
        self._transpose = self.matrix.T

    def step(self, u: Floats) -> Floats:
        """A u."""
        return self.matrix @ u

    def gradient(self, gradient: Floats) -> Floats:
        """The gradient in u, from that in the values."""
        return self._transpose @ gradient


def block_matrix(blocks: Iterable[Block], size: int) -> sparse.csr_array:
    """The square matrix that holds these blocks."""
    parts = []
    for places, block in blocks:
        where = block.nonzero()
        parts.append((block[where], places[where[0]], places[where[-1]]))
    entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((entries, (rows, columns)), shape=(size, size))


def _inverse_root(block: Floats, extra: Floats) -> Floats:
    """A triangular A such that A Aᵀ is the inverse of the block with `extra` on its diagonal."""
    if block.ndim == 1:
        return (block + extra) ** -0.5
    return linalg.lapack.dtrtri(np.linalg.cholesky(block + np.diag(extra)).T)[0]

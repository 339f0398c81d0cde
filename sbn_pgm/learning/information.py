"""The loss's second derivatives, node by node, for scaling steps and for standard errors.

If every variable were observed, each node would be a regression on its parents z, and the Hessian
would have one block for each: the mean of (diag(p) − p pᵀ) ⊗ z zᵀ over the rows, where p holds the
probabilities of the node's units. That is Fisher's information. Hidden variables and gaps are drawn
here, so with them the blocks only guide the steps, as they do in EM.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit, softmax

from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING

__all__ = ["information", "whitening"]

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


def information(loss: Loss, values: Floats) -> Floats:
    """The matrix of those blocks, in nats a row, from all rows as they are."""
    return _block_matrix(_blocks(loss, values, exact=True), len(values)).toarray()


def whitening(loss: Loss, values: Floats, precisions: Floats) -> sparse.csr_array:
    """A matrix A such that the loss at values + A u, with a penalty of these `precisions`, has a
    curvature near 1 in u. So A Aᵀ is about the inverse of the Hessian."""
    weights, blocks = loss.parameterization, _blocks(loss.parts[0], values, exact=False)
    assert isinstance(weights, Weights)
    if weights.graph.named_hidden is None:
        _calibrate(loss.parts[0], values, blocks)
    if len(trends := np.arange(weights.wiring.size, len(values))):
        diagonal = _block_matrix(blocks, len(values)).diagonal()[: weights.wiring.connections]
        blocks.append((trends, diagonal @ weights.trends**2))
    extra = precisions + _LEAST_CURVATURE
    return _block_matrix([(p, _inverse_root(block, extra[p])) for p, block in blocks], len(values))


def _blocks(loss: Loss, values: Floats, exact: bool) -> list[Block]:
    """Each node's block. Unless `exact` it is from a sample, and may be only the diagonal."""
    weights, rows, rng = loss.parameterization, loss.rows, np.random.default_rng(0)
    assert isinstance(weights, Weights), "A construction's logits are no weights."
    graph, wiring, standard = weights.graph, weights.wiring, weights.standard
    most = min(_MOST_CASES, _MOST_CELLS // wiring.units + 1)
    every = 1 if exact else -(-len(rows.y) // most)
    picks = np.arange(0, len(rows.y), every)
    if not exact and (graph.first_output > graph.first_hidden or rows.has_gaps.any()):
        picks = picks.repeat(-(-min(_FEWEST_CASES, most) // len(picks)))
    # A rare state may be in none of the rows that are used, so it counts as half of one.
    rows, damping = rows.take(picks), (every > 1) / (8 * len(picks))
    # The standardised value of every unit in every case, and a last row of ones for the biases.
    units = np.r_[np.nan_to_num(standard.of_rows(graph, rows)).T, [np.ones(len(picks))]]
    folded = np.append(weights.project(values)[: wiring.size], 0)
    shares = rows.counts / rows.counts.sum()
    nodes, blocks = graph.order[graph.first_hidden :].tolist(), []
    for node in (node for node in nodes if graph.sizes[node] > 1):
        children, parents = graph.units_of([node]), graph.units_of(graph.parents(node))
        places = np.c_[wiring.places(children, parents), wiring.bias_index(children)]
        design, is_softmax = units[np.append(parents, -1)], len(children) == graph.sizes[node]
        logits = folded[places] @ design
        probs = softmax(logits, axis=0) if is_softmax else expit(logits)
        output = node - graph.first_output
        if np.any(gaps := output < 0 or rows.y[:, output] == MISSING):
            drawn = _drawn(probs, rng) - standard.means[children, None]
            units[children] = np.where(gaps, drawn, units[children])
        design, kept = design if exact else design.clip(-_WILD, _WILD), places.ravel() < wiring.size
        if exact or places.size**2 * len(nodes) <= _MOST_ENTRIES:
            block = _block(design, probs, shares, is_softmax) + damping * np.eye(places.size)
            blocks.append((places.ravel()[kept], block[kept][:, kept]))
        else:
            diagonal = (probs * (1 - probs) * shares) @ np.square(design).T + damping
            blocks.append((places.ravel()[kept], diagonal.ravel()[kept]))
    return blocks


def _drawn(probs: Floats, rng: np.random.Generator) -> Floats:
    """Which of a node's units are on in each case, given units × cases of probabilities."""
    ends = 1 - probs if len(probs) == 1 else probs[:-1].cumsum(axis=0)
    positions = (ends <= rng.random(probs.shape[1])).sum(axis=0)
    return positions == np.arange(len(probs))[:, None] + (len(probs) == 1)


def _block(design: Floats, probs: Floats, shares: Floats, is_softmax: bool) -> Floats:
    """One node's whole block, from its parents × cases and its units × cases."""
    block = np.zeros((len(probs), len(design)) * 2)
    for unit, on in enumerate(probs):
        for other in range(0 if is_softmax else unit, unit + 1):
            covariances = on * ((unit == other) - probs[other]) * shares
            block[unit, :, other] = block[other, :, unit] = (design * covariances) @ design.T
    return block.reshape(len(probs) * len(design), -1)


def _calibrate(loss: Loss, values: Floats, blocks: list[Block]) -> None:
    """Scale the block of each unnamed hidden unit to the loss's true curvature in its bias.

    The outputs tell little about such a unit, far less than seeing it would.
    """
    wiring = loss.parameterization.wiring
    hidden = [(p, block) for p, block in blocks if p[-1] < wiring.size - wiring.widths[-1]]
    gradient = loss(values)[1] if hidden else values
    for probe in range(min(_PROBES, len(hidden))):
        # Units that share a probe move opposite ways in turn, so that their effects on each other
        # tend to cancel.
        biases = [places[-1] for places, _ in hidden[probe::_PROBES]]
        steps, moved = _PROBE_STEP * (-1.0) ** np.arange(len(biases)), values.copy()
        moved[biases] += steps
        slopes = (loss(moved)[1][biases] - gradient[biases]) / steps
        for slope, (_, block) in zip(slopes, hidden[probe::_PROBES], strict=True):
            block *= np.clip(slope / max(block.flat[-1], _LEAST_CURVATURE), 0.01, 1)


def _block_matrix(blocks: list[Block], size: int) -> sparse.csr_array:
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

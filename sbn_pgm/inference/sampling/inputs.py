"""Open inputs: drawing them from the prior, and that prior's tree as logistic nodes of a chain."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sbn_pgm.inference.completion import draw_gaps
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.tree import ROOT
from sbn_pgm.model.uniforms import Uniforms, uniforms

__all__ = ["InputNodes", "Proposal", "fill_from_prior", "floored_log"]

_LOG_ZERO = -1e6
"""Stands for the log of 0, since the chains add up differences of logs."""
_PROPOSED_VALUES = 2**20
"""Proposals for many steps are drawn at once, up to this many values."""


def floored_log(probs: Floats) -> Floats:
    """The logs, with a finite one for 0."""
    return np.log(probs, where=probs > 0, out=np.full(probs.shape, _LOG_ZERO))


def fill_from_prior(
    net: Network, x: Floats, rows: Ints, rng: np.random.Generator | Uniforms
) -> Floats:
    """`x[rows]` with its gaps drawn afresh for each; `rows` is ascending.

    A real gap stays if the prior does not cover the real inputs.
    """
    filled = x[rows]
    if len(gappy := np.flatnonzero(np.isnan(filled).any(axis=1))):
        # Draws for the same row share the work on its posterior.
        draws = int(np.gcd.reduce(np.bincount(rows[gappy] - rows[0])))
        numbers = uniforms(draws, rng) if isinstance(rng, np.random.Generator) else rng
        draw_gaps(net.encoding, net.compact_prior, filled, gappy[::draws], draws, numbers)
    return filled


class Proposal(NamedTuple):
    """A draw from the prior for each chain."""

    x: Floats
    positions: Ints
    """Chains × the nodes of `InputNodes`."""
    free: NDArray[np.bool_]
    """Which of those may move alone: the open inputs of a draw that came from the prior's tree."""


class InputNodes:
    """The discrete inputs with a gap in `x` and their neighbours in the prior's tree.

    A node of that tree is a logistic node, so sweeps can move the inputs one at a time. That cannot
    reach a listed combination, a latent node or a real input, for which there are `proposals`.
    """

    def __init__(self, net: Network, x: Floats) -> None:
        self._net, self._x, prior = net, x, net.compact_prior
        tree, self._columns = prior.tree, np.flatnonzero(~net.encoding.is_real)
        sizes = np.array([table.shape[1] for table in tree.tables], dtype=np.int64)
        gaps, is_open = np.isnan(x).sum(axis=0) > 0, np.zeros(len(sizes) + 1, dtype=bool)
        is_open[: len(self._columns)] = gaps[self._columns]
        is_near = is_open | np.append(is_open[tree.parents], False)
        is_near[tree.parents[is_open[:-1]]] = True
        self._nodes = np.flatnonzero(is_near[:-1] & (sizes > 1))
        self.sizes: Ints = sizes[self._nodes]
        self.widths: Ints = np.where(self.sizes > 2, self.sizes, 1)
        self.is_open = is_open[self._nodes]
        self.open_inputs: Ints = self._columns[self._nodes[self.is_open]]
        """The graph's node for each that `is_open`."""
        self.has_reals = prior.reals is not None and gaps[net.encoding.is_real].any()
        self._has_latents = len(sizes) > len(self._columns)
        has_rest = prior.share or self._has_latents
        self.needs_proposals = bool(self.has_reals or (has_rest and len(self._nodes)))

    def weights(self) -> tuple[sparse.csr_array, Floats]:
        """The weights among the nodes' units, children × parents, and their biases."""
        tree, ends = self._net.compact_prior.tree, self.widths.cumsum()
        units = dict(zip(self._nodes.tolist(), map(slice, ends - self.widths, ends), strict=True))
        weights, biases = sparse.lil_array((self.widths.sum(),) * 2), np.zeros(self.widths.sum())
        for node, children in units.items():
            logs = floored_log(tree.tables[node])
            logits = logs if logs.shape[1] > 2 else logs[:, 1:] - logs[:, :1]
            biases[children] = logits[0]
            if (parent := tree.parents[node]) != ROOT and parent in units:
                weights[children, units[parent]] = (logits - logits[0])[int(len(logs) == 2) :].T
        return weights.tocsr(), biases

    def start(self, x: Floats, rows: Ints, rng: np.random.Generator) -> Proposal:
        """The filled inputs `x` of these rows, with the prior's latent parts drawn given them."""
        prior, is_real = self._net.compact_prior, self._net.encoding.is_real
        positions, free = x[:, ~is_real].astype(np.int64), np.zeros((len(x), len(self.sizes)), bool)
        if len(self._nodes) and prior.share < 1:
            free[:, self.is_open] = np.isnan(self._x[:, self.open_inputs])[rows]
        if len(self._nodes) and (0 < prior.share < 1 or self._has_latents):
            values = x[:, is_real] if is_real.any() else None
            logs, likelihoods = prior.tree.upward(positions, prior.log_likelihoods(values))
            if 0 < prior.share < 1:
                in_tree = (1 - prior.share) * np.exp(logs - prior.log_prob(positions))
                free &= rng.random((len(x), 1)) < in_tree[:, None]
            unused = np.zeros(len(x), np.int64)
            positions = prior.tree.downward(
                positions, likelihoods, 1, lambda used: rng.random((len(used), 1)), unused
            )[..., 0].T
        return Proposal(x, positions[:, self._nodes], free)

    def proposals(self, rows: Ints, rng: np.random.Generator) -> Iterator[Proposal]:
        """Fresh draws of all the gaps in these rows, for ever."""
        steps = int(np.clip(_PROPOSED_VALUES // (len(rows) * self._x.shape[1]), 1, 64))
        while True:
            repeated = rows.repeat(steps)
            drawn = self.start(fill_from_prior(self._net, self._x, repeated, rng), repeated, rng)
            yield from (Proposal._make(part[i::steps] for part in drawn) for i in range(steps))

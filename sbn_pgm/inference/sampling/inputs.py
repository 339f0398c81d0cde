"""Open discrete inputs: drawing them from the prior, and moving them along with the chains."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit

from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.encodings import InputEncoding

if TYPE_CHECKING:
    from sbn_pgm.inference.sampling.chains import Chains

__all__ = ["InputMoves", "fill_from_prior"]

_PROPOSED_VALUES = 2**20
"""Proposals for many steps are drawn at once, up to this many values."""


def fill_from_prior(net: Network, x: Floats, rows: Ints, rng: np.random.Generator) -> Floats:
    """`x[rows]` with the gaps in its discrete inputs drawn afresh for each; `rows` is ascending."""
    filled, columns = x[rows], np.flatnonzero(~net.encoding.is_real)
    distinct, starts, counts = np.unique(rows, return_index=True, return_counts=True)
    gappy = np.isnan(x[distinct][:, columns]).any(axis=1)
    for row, start, count in zip(distinct[gappy], starts[gappy], counts[gappy], strict=True):
        cells = x[row, columns].tolist()
        given = {column: int(cell) for column, cell in enumerate(cells) if not np.isnan(cell)}
        filled[start : start + count, columns] = net.compact_prior.sample(count, given, rng)
    return filled


class InputMoves:
    """Markov moves of the open inputs of a batch of chains. Calling it with a β makes one round.

    Where the prior is independent, inputs move one at a time: two-state ones in the Gibbs sweep, as
    one more layer, and the others by Metropolis steps. Listed combinations are seldom neighbours,
    so a prior that has any also proposes whole new rows. The prior itself is not tempered.

    Args:
        net: The network.
        first_layer: The weight and bias of the chains' first layer.
        x: Input values with gaps, rows × inputs.
        rows: The ascending row of each chain.
        filled: The chains' input values. The moves change them in place.
        chains: The chains.
        rng: The source of randomness.
    """

    def __init__(
        self,
        net: Network,
        first_layer: tuple[Any, Floats],
        x: Floats,
        rows: Ints,
        filled: Floats,
        chains: "Chains",
        rng: np.random.Generator,
    ) -> None:
        from sbn_pgm.inference.sampling.kernels.sparse import GIANT
        from sbn_pgm.inference.sampling.links import Link, LinkState

        self._net, self._filled, self._chains, self._rng = net, filled, chains, rng
        (self._weight, self._bias), prior, encoding = first_layer, net.compact_prior, net.encoding
        self._open = np.isnan(x[rows]) & ~encoding.is_real
        self._features = encoding.features(filled)
        self._independent = self._from_independent_part(filled)
        """For each chain, whether its inputs are taken to come from the independent prior."""
        self._proposals = None if prior.is_independent else self._propose_rows(x, rows)
        self._marginals: dict[int, Floats] = {}
        if prior.share < 1 and (prior.tree.parents < 0).all():
            vectors = prior.tree.marginals()
            self._marginals = dict(zip(np.flatnonzero(~encoding.is_real), vectors, strict=True))
        sizes = np.bincount(encoding.owners, abs(self._weight).sum(axis=0), len(net.inputs))
        movable = [
            place
            for place, marginal in self._marginals.items()
            if self._open[:, place].any() and sizes[place] and np.count_nonzero(marginal) > 1
        ]
        self._binary = [i for i in movable if encoding.widths[i] == 1 and sizes[i] < GIANT]
        self._others = sorted(set(movable) - set(self._binary))
        self._binary_units = encoding.units(self._binary)
        if self._binary:
            link = Link(self._weight[:, self._binary_units], self._bias, chains.layouts[0].heads)
            self._link = LinkState(link, chains.values[0], chains.logits[0])
            logits = logit([self._marginals[place][1] for place in self._binary])
            self._prior_logits = np.tile(logits, (len(rows), 1))

    def __call__(self, beta: float) -> None:
        if self._proposals is not None:
            proposed, independent = next(self._proposals)
            accepted = self._try(proposed, self._net.encoding.features(proposed), beta)
            self._independent[accepted] = independent[accepted]
        if self._binary:
            self._sweep_binary(beta)
        for place in self._others:
            marginal, units = self._marginals[place], self._net.encoding.slices[place]
            states = self._rng.choice(len(marginal), len(self._filled), p=marginal)
            proposed, features = self._filled.copy(), self._features.copy()
            np.copyto(proposed[:, place], states, where=self._open[:, place] & self._independent)
            alone = InputEncoding([self._net.inputs[place]], self._net.encoding.one_hot)
            features[:, units] = alone.features(proposed[:, [place]])
            self._try(proposed, features, beta)

    def _sweep_binary(self, beta: float) -> None:
        before, logits = self._filled[:, self._binary], self._prior_logits
        states = np.array(before, np.uint8, order="C")
        free = np.ascontiguousarray(self._open[:, self._binary] & self._independent[:, None])
        scratch = np.empty_like(logits)
        self._chains.sweep_parents(0, self._link, states, free, logits, 1.0, beta, scratch)
        # The prior is in the start as in the end, so it has no part in the weights.
        self._chains.gains -= ((states - before) * logits).sum(axis=1)
        self._filled[:, self._binary] = self._features[:, self._binary_units] = states

    def _try(self, proposed: Floats, features: Floats, beta: float) -> Any:
        """A Metropolis step to inputs that the prior proposed; tells which chains took it."""
        chains, columns = self._chains, self._chains.layouts[0].index
        logits, current = features @ self._weight.T + self._bias, chains.logits[0][:, columns]
        gains = chains.log_prob(0, beta, logits) - chains.log_prob(0, beta)
        accepted = gains > -self._rng.standard_exponential(len(gains))
        chains.gains[accepted] += gains[accepted]
        renewed = accepted[:, None] & np.isfinite(current)  # A missing output stays at −∞.
        chains.logits[0][:, columns] = np.where(renewed, logits, current)
        self._filled[accepted], self._features[accepted] = proposed[accepted], features[accepted]
        return accepted

    def _propose_rows(self, x: Floats, rows: Ints) -> Iterator[tuple[Floats, Any]]:
        steps = int(np.clip(_PROPOSED_VALUES // self._filled.size, 1, 64))
        while True:
            proposed = fill_from_prior(self._net, x, rows.repeat(steps), self._rng)
            independent = self._from_independent_part(proposed)
            for step in range(steps):
                yield proposed[step::steps], independent[step::steps]

    def _from_independent_part(self, filled: Floats) -> Any:
        """Draw, given each row of inputs, which part of a mixed prior it came from."""
        prior = self._net.compact_prior
        if prior.share in (0, 1) or (prior.tree.parents >= 0).any():
            return np.full(len(filled), prior.is_independent)
        positions = filled[:, ~self._net.encoding.is_real].astype(np.int64)
        ratios = np.exp(prior.tree.upward(positions)[0] - prior.log_prob(positions))
        return self._rng.random(len(filled)) < (1 - prior.share) * ratios

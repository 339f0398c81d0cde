"""A batch of Markov chains over the unobserved nodes. Importing this module loads numba."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.sampling.kernels.common import Step
from sbn_pgm.inference.sampling.kernels.dense import sweep_dense
from sbn_pgm.inference.sampling.kernels.sparse import FREE, log_probs, sweep_sparse
from sbn_pgm.inference.sampling.layout import aligned_zeros
from sbn_pgm.inference.sampling.moves import DenseMove, Moves
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Chains", "new_streams"]


def new_streams(count: int, rng: np.random.Generator) -> np.ndarray:
    """A stream of random numbers for each of `count` chains."""
    return rng.integers(2**64, size=count, dtype=np.uint64)


class Chains:
    """The values and logits of the nodes of a `Layout`, with a row for each chain.

    The chains are tempered: they leave Π p(node | its parents)^β invariant, with a β of the
    caller's choice for each tier. Soft evidence has the last β. Tier 0 is for open inputs: their
    prior is never tempered, and they start where the caller drew them.

    Args:
        moves: The nodes and the weights out of those that move.
        offsets: Chains × units: the rest of the logits, from biases and nodes that never move.
        positions: Chains × nodes, `MISSING` for an absent node.
        free: Which nodes may change; one row may stand for all chains.
        streams: From `new_streams`.
    """

    def __init__(
        self,
        moves: Moves,
        offsets: Floats,
        positions: np.ndarray,
        free: NDArray[np.bool_],
        streams: np.ndarray,
    ) -> None:
        self._moves, self._layout, self._streams = moves, moves.layout, streams
        self.values, self._absent = self._layout.encode(positions)
        self._offsets = self._layout.spread(offsets, np.float64)
        self._logits = self._logits_of(self.values, self._offsets)
        self.set_free(free, positions)
        self.posterior_logits = np.empty(self._offsets.shape)
        """Each two-state node's logit given all other nodes, when it was last drawn."""
        self.gains = np.zeros(len(offsets))
        """For each chain, the total that all moves so far added to its tempered log-probability."""
        self._pulls: dict[DenseMove, Floats] = {}
        self._masses = aligned_zeros(2, self._layout.width)

    @property
    def positions(self) -> np.ndarray:
        """Chains × nodes. That of an absent node means nothing."""
        return self._layout.decode(self.values)

    def set_free(self, free: NDArray[np.bool_], positions: np.ndarray) -> None:
        """Say which nodes may change from their `positions`."""
        self._freedoms = self._layout.freedoms(free, positions)
        self._free = self._layout.spread(self._layout.by_unit(self._freedoms), np.uint8)

    def anneal(
        self, start: Floats, betas: Floats, jump: Callable[[Floats], None] | None = None
    ) -> Floats:
        """Draw the free nodes afresh, and then `run`.

        A tier whose β at the `start` is 1 is drawn given its parents, and one with 0 uniformly. The
        result is the log weight of annealed importance sampling (Neal, 2001). That is usually
        summed over the changes of β, at the price of a likelihood each. Here it is what is left of
        the final log-probability without the gains of the moves, which the moves know anyway.
        """
        layout, freedoms = self._layout, self._freedoms
        # Without the children, a sweep in the order of the graph is a forward draw.
        self._sweep(start, np.zeros_like(start), self._free * (layout.column_tiers > 0))
        is_drawn = (start[layout.tiers] == 1) & (freedoms > 0) | (layout.tiers == 0)
        owners = layout.owners[layout.scored_units]
        wanted = is_drawn.any(axis=0)[owners]
        logs = self._log_probs(self.values, self._logits, layout.scored_units[wanted])
        ways = layout.options - np.where(freedoms == FREE, 0, layout.sizes - 1)
        log_start = (logs * is_drawn[:, owners[wanted]]).sum(axis=1)
        log_start -= np.log(ways, where=(freedoms > 0) & ~is_drawn, out=0.0 * ways).sum(axis=1)
        self.gains[:] = 0
        self.run(betas, jump)
        return self.log_prob(betas[-1]) - self.gains - log_start

    def run(self, betas: Floats, jump: Callable[[Floats], None] | None = None) -> None:
        """Call `jump` and draw each free node anew, for each row of `betas`, steps × tiers."""
        for row in betas:
            if jump is not None:
                jump(row)
            self._sweep(row, row, self._free)

    def log_prob(self, betas: Floats) -> Floats:
        """The tempered log-probability of each chain."""
        return np.add(*self._tempered(self.values, self._logits, betas, self._layout.scored_units))

    def propose(
        self, positions: np.ndarray, offsets: Floats, units: Ints, betas: Floats, slack: Floats
    ) -> NDArray[np.bool_]:
        """A Metropolis step to inputs that their prior proposed; tells which chains took it.

        Args:
            positions: Chains × nodes, with new ones in tier 0.
            offsets: The offsets that go with them.
            units: The scored units whose probability that can change.
            betas: The β of each tier.
            slack: Exponential noise: how many nats each chain is willing to lose.
        """
        layout, values = self._layout, self.values.copy()
        inputs = slice(layout.starts[layout.tiers.searchsorted(1)])
        values[:, layout.columns[inputs]] = layout.values(positions)[:, inputs]
        logits = self._logits_of(values, offsets := layout.spread(offsets, np.float64))
        prior, rest = self._tempered(values, logits, betas, units)
        old_prior, old_rest = self._tempered(self.values, self._logits, betas, units)
        accepted = rest - old_rest > -slack
        self.gains[accepted] += (prior - old_prior + (rest - old_rest))[accepted]
        for old, new in (self.values, values), (self._logits, logits), (self._offsets, offsets):
            np.copyto(old, new, where=accepted[:, None])
        return accepted

    def _sweep(self, betas: Floats, child_betas: Floats, free: np.ndarray) -> None:
        moves, columns = self._moves, self._layout.column_tiers
        tempering = betas[columns], child_betas[columns], float(child_betas[-1])
        state = self.values, self._logits, free, self._offsets
        step = Step(*state, *tempering, self._streams, self.gains, self.posterior_logits)
        for move in moves.order:
            if isinstance(move, slice):
                sweep_sparse(step, moves.sparse, move.start, move.stop)
                continue
            if move not in self._pulls or move.child_tier in moves.moving_tiers:
                self._pulls[move] = move.pulls(self.values)
            sweep_dense(step, move.tables, self._pulls[move], self._masses)

    def _logits_of(self, values: np.ndarray, offsets: Floats) -> Floats:
        logits = self._moves.logits(values, offsets)
        np.putmask(logits, self._absent, -np.inf)
        return logits

    def _log_probs(self, values: np.ndarray, logits: Floats, units: Ints) -> Floats:
        logs = np.empty((len(values), len(units)))
        log_probs(values, logits, self._layout.spans, self._layout.columns[units], logs)
        return logs

    def _tempered(
        self, values: np.ndarray, logits: Floats, betas: Floats, units: Ints
    ) -> tuple[Floats, Floats]:
        """Σ β log p over some scored units and the soft evidence: that of tier 0, and the rest."""
        tiers = self._layout.tiers[self._layout.owners[units]]
        logs, inputs = self._log_probs(values, logits, units) * betas[tiers], (tiers == 0).sum()
        rest = logs[:, inputs:].sum(axis=1)
        if likelihoods := self._moves.likelihoods:
            positions = self._layout.decode(values)
            rest += betas[-1] * sum(soft[positions[:, node]] for node, soft in likelihoods.items())
        return logs[:, :inputs].sum(axis=1), rest

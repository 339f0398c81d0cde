"""Persistent chains (Neal, 1992): a stored state of the hidden units for every training row.

The gradient of log p(y|x) is the mean gradient of log p(h, y|x) over the posterior p(h|x, y). The
weights move slowly, so a few Gibbs sweeps from where a row's chain last stood give a fair draw.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sbn_pgm.inference.sampling.gibbs import sweep_layers
from sbn_pgm.learning.chains.batches import Batch, Table
from sbn_pgm.learning.chains.layers import Layers, Matrices, sent
from sbn_pgm.learning.chains.schedule import Schedule
from sbn_pgm.learning.chains.warmup import Estimate
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.coding import MISSING

__all__ = ["Chains"]

_SWEEPS = 3
"""The Gibbs sweeps of each chain in a step."""
_STARTING_STEPS = 30
"""The steps of annealing that give a chain its first state."""


class Chains:
    """The chains of a table, at one bit for each hidden unit.

    Args:
        table: The rows.
        schedule: The settings.
        warm_up: New chains begin at its draws. None anneals them instead, as trained weights need,
            under which a forward draw would get stuck.
        rng: The source of randomness.
    """

    def __init__(
        self,
        table: Table,
        schedule: Schedule,
        warm_up: Callable[[Layers], Estimate] | None,
        rng: np.random.Generator,
    ) -> None:
        self._table, self._warm_up, self._rng = table, warm_up, rng
        self._units, self._jumps = sum(schedule.dense.widths[1:-1]), schedule.jumps
        self._states = np.zeros((len(table.rows), -(-self._units // 8)), dtype=np.uint8)
        self._completions = np.full(len(table.rows), -1)
        """The completion of its row at which each chain stands; −1 before its first step."""
        is_filled = schedule.dense.has_links and (table.y == MISSING).any()
        self._filled = table.y.clip(0)[table.rows] if is_filled else None
        """A missing output that others are linked to is part of the chain's state."""

    def estimate(self, matrices: Matrices, batch: Batch) -> Estimate:
        """Move the chains of a batch, and give log p(h, y | x) at their new states. With the
        entropy of their last draws it is a true bound."""
        table, last = self._table, len(matrices.biases)
        y = table.y[batch.rows] if self._filled is None else self._filled[batch.chains]
        completions, states = self._before_sweeps(matrices, batch, y)
        layers = table.layers(matrices, completions, y, drops=True)
        if self._filled is None:
            probs = self._sweep(layers, states, _SWEEPS)
        else:
            # The sweeps keep track of the links, which are no longer a fixed offset.
            weights, gaps = dict(matrices.weights), table.y[batch.rows] == MISSING
            links = weights.pop((last, last))
            unlinked = Layers(matrices._replace(weights=weights), table.heads, layers.features, y)
            probs = self._sweep(unlinked, states, _SWEEPS, links=links, gaps=gaps)
            self._filled[batch.chains] = y
            layers = Layers(matrices, table.heads, layers.features, y)
        self._states[batch.chains] = np.packbits(states, axis=1)
        self._completions[batch.chains] = completions
        # The clip keeps 0 × log 0 at 0.
        both = np.hstack([probs, 1 - probs], dtype=np.float32)
        entropy = sent(-(both * np.log(both.clip(1e-30))).sum(axis=1), batch.weights)
        hidden = sent(states, entropy)
        log_joint = torch.add(*layers.log_probs(hidden, sent(probs, entropy)))
        return Estimate(log_joint, log_joint + entropy, hidden)

    def _sweep(self, layers: Layers, states: np.ndarray, sweeps: int, **options: Any) -> np.ndarray:
        network = layers.weights, layers.biases, layers.heads
        return sweep_layers(*network, layers.y, states, self._rng, sweeps, **options)

    @torch.no_grad()
    def _before_sweeps(self, matrices: Matrices, batch: Batch, y: Ints) -> tuple[Ints, np.ndarray]:
        """The completions and the states of a batch: started if new, and after Metropolis steps.

        Those go to another completion of the inputs, and for a *jump* to a forward draw of all
        hidden units too. Sweeps alone cannot move units that all but copy each other.
        """
        table, completions = self._table, self._completions[batch.chains]
        states = np.unpackbits(self._states[batch.chains], axis=1, count=self._units)
        if (new := completions < 0).any():
            completions[new] = table.draw_completions(batch.rows[new])
            layers = table.layers(matrices, completions[new], y[new])
            if self._warm_up is None:
                self._sweep(layers, started := states[new], _STARTING_STEPS, anneal=True)
                states[new] = started
            else:
                states[new] = to_numpy(self._warm_up(layers).hidden)
        for is_jump in [True] * self._jumps + [False] * table.has_gaps:
            proposed, hidden = table.draw_completions(batch.rows), sent(states, batch.weights)
            layers = table.layers(matrices, proposed, y)
            log_prior, logs = table.layers(matrices, completions, y).log_probs(hidden, hidden)
            if is_jump:
                (hidden,), (new_logs,) = layers.forward_draws(1)
            else:
                logs, new_logs = log_prior + logs, torch.add(*layers.log_probs(hidden, hidden))
            accepted = to_numpy(logs - new_logs) < self._rng.exponential(size=len(y))
            completions[accepted], states[accepted] = proposed[accepted], to_numpy(hidden)[accepted]
        return completions, states

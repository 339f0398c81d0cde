"""Persistent chains (Neal, 1992): a stored state of the hidden units for every training row.

The gradient of log p(y|x) is the mean gradient of log p(h, y|x) over the posterior p(h|x, y). The
weights move slowly, so a few Gibbs sweeps from where a row's chain last stood give a fair draw.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout

from sbn_pgm.inference.sampling.gibbs import LayerChains
from sbn_pgm.learning.chains.batches import (
    Layers,
    Outputs,
    layers_given,
    log_joint,
    logits_of,
    sent,
    shares,
    shuffled,
)
from sbn_pgm.learning.chains.rows import LayerView, TensorRows
from sbn_pgm.learning.chains.schedule import Schedule
from sbn_pgm.learning.chains.warmup import forward_draws
from sbn_pgm.learning.layers import Matrices
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING, check_table_size

__all__ = ["Batch", "Chains", "Draw", "Starter"]

_STARTING_STEPS = 30
"""The steps of annealing that give a chain its first state."""

Starter = Callable[[Layers, Tensor, Outputs], np.ndarray]
"""Gives new chains their states, chains × hidden units, from their features and outputs."""


class Batch(NamedTuple):
    """The chains of one step."""

    chains: Ints
    rows: Ints
    """The row of each chain."""
    weights: Tensor
    """What each chain counts for. On average they sum to 1."""
    outputs: Outputs


class Draw(NamedTuple):
    """The new states of a batch."""

    features: Tensor
    """Chains × features, with any missing inputs filled in."""
    hidden: Tensor
    """Chains × the units of all hidden layers."""
    probs: Tensor
    """Each unit's probability of being on, given all others, when it was last drawn."""
    entropy: Tensor
    """For each chain, the entropy of those last draws."""
    outputs: Outputs
    """Under links, with the missing ones filled in."""


class Chains:
    """The chains of a table, at one bit for each hidden unit."""

    def __init__(
        self, table: TensorRows, view: LayerView, schedule: Schedule, rng: np.random.Generator
    ) -> None:
        units = sum(view.widths[1:-1])
        self._table, self._units, self._schedule, self._rng = table, units, schedule, rng
        self._parts = shares(table.counts, schedule.parts)
        self._batches = shuffled(len(self._parts.rows), schedule.batch_size, rng)
        count, size = len(self._parts.rows) * schedule.particles, -(-units // 8)
        cells = min(schedule.batch_size, len(self._parts.rows)) * schedule.particles * table.units
        advice = "Lower batch_size or particles."
        check_table_size(max(cells, count * (size + 8) // 8), "The chains' states", advice)
        self._states = np.zeros((count, size), dtype=np.uint8)
        self._completions = np.full(count, -1)
        """The completion of its row at which each chain stands; −1 before its first step."""
        self._filled = None
        """A missing output that others are linked to is part of the chain's state."""
        if view.has_links and (table.y == MISSING).any():
            self._filled = table.y.clip(0)[self._parts.rows.repeat(schedule.particles)]

    def next_batch(self) -> Batch:
        """Each chain comes once in an epoch."""
        parts, particles = next(self._batches), self._schedule.particles
        chains = (parts[:, None] * particles + np.arange(particles)).ravel()
        rows = self._parts.rows[chains // particles]
        outputs = self._table.outputs(self._table.y[rows])
        weights = sent(self._parts.weights[chains // particles] / len(chains), outputs.values)
        return Batch(chains, rows, weights, outputs)

    def drawn_features(self, batch: Batch) -> Tensor:
        """The features of a batch, with missing inputs drawn from their prior."""
        return self._dropped(
            self._table.features(self._table.draw_completions(batch.rows, self._rng))
        )

    @torch.no_grad()
    def advance(self, matrices: Matrices, batch: Batch, starter: Starter) -> Draw:
        """Move the chains of a batch. New ones begin at a draw of `starter`."""
        table, completions, outputs = self._table, self._completions[batch.chains], batch.outputs
        if self._filled is not None:
            outputs = table.outputs(self._filled[batch.chains])
        states = np.unpackbits(self._states[batch.chains], axis=1, count=self._units)
        if (new := completions < 0).any():
            completions[new] = table.draw_completions(batch.rows[new], self._rng)
            given = table.features(completions[new]), table.outputs(outputs.y[new])
            states[new] = starter(layers_given(matrices, *given), *given)
        if self._schedule.jumps and self._units:
            self._propose(matrices, batch.rows, outputs, completions, states, redraw=True)
        if table.has_gaps:
            self._propose(matrices, batch.rows, outputs, completions, states, redraw=False)
        features = self._dropped(table.features(completions))
        probs, y = np.ones(states.shape, dtype=np.float32), outputs.y
        links = None
        if self._filled is not None:
            # The sweeps then keep track of the links, which are no longer a fixed offset.
            matrices, links = matrices._replace(links=None), matrices.links
        layers, gaps = layers_given(matrices, features, outputs), batch.outputs.y == MISSING
        chains = LayerChains(layers, table.heads, features, y, links, gaps)
        chains.sweep(states, self._rng, self._schedule.sweeps, probs)
        if self._filled is not None:
            self._filled[batch.chains], outputs = y, table.outputs(y)
        self._states[batch.chains] = np.packbits(states, axis=1)
        self._completions[batch.chains] = completions
        # The clip keeps 0 × log 0 at 0.
        both = np.hstack([probs, 1 - probs])
        entropy = -(both * np.log(both.clip(1e-30))).sum(axis=1)
        tensors = [sent(array, features) for array in (states, probs, entropy)]
        return Draw(features, tensors[0], tensors[1], tensors[2], outputs)

    def annealed(self, layers: Layers, features: Tensor, outputs: Outputs) -> np.ndarray:
        """A `Starter` for trained weights, under which a forward draw would get stuck."""
        heads, steps = self._table.heads, _STARTING_STEPS
        return LayerChains(layers, heads, features, outputs.y).anneal(self._rng, steps)[0]

    def _dropped(self, features: Tensor) -> Tensor:
        return dropout(features, self._schedule.dropout) if self._schedule.dropout else features

    def _propose(
        self,
        matrices: Matrices,
        rows: Ints,
        outputs: Outputs,
        completions: Ints,
        states: np.ndarray,
        redraw: bool,
    ) -> None:
        """A Metropolis step to another completion of the inputs, and with `redraw` to a forward
        draw of all hidden units. Sweeps alone cannot move units that all but copy each other."""
        proposed = self._table.draw_completions(rows, self._rng)
        features = [*map(self._table.features, (proposed, completions))]
        layers = [layers_given(matrices, part, outputs) for part in features]
        hidden = sent(states, features[0])
        if redraw:
            (drawn,), (logits,) = forward_draws(layers[0], features[0], 1)
            last = hidden[:, hidden.shape[1] - layers[1][-1][0].shape[1] :]
            logs = [*map(outputs.log_prob, (logits, logits_of(last, layers[1][-1])))]
        else:
            pairs = zip(layers, features, strict=True)
            drawn, logs = hidden, [log_joint(*pair, hidden, hidden, outputs) for pair in pairs]
        accepted = (logs[1] - logs[0]).cpu().numpy() < self._rng.exponential(size=len(rows))
        completions[accepted], states[accepted] = proposed[accepted], drawn.cpu().numpy()[accepted]

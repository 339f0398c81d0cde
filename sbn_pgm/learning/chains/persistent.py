"""Persistent chains (Neal, 1992): a stored state of the hidden units for every training row.

The gradient of log p(y|x) is the mean gradient of log p(h, y|x) over the posterior p(h|x, y). The
weights move slowly, so a few Gibbs sweeps from where a row's chain last stood give a fair draw.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, linear

from sbn_pgm.inference.sampling.gibbs import LayerChains
from sbn_pgm.learning.chains.batches import Layers, Outputs, log_bernoulli, sent, shares, shuffled
from sbn_pgm.learning.chains.rows import TensorRows
from sbn_pgm.learning.chains.schedule import Schedule
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import check_table_size

__all__ = ["Batch", "Chains", "Draw", "Starter", "forward_draw"]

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


class Chains:
    """The chains of a table, at one bit for each hidden unit."""

    def __init__(
        self, table: TensorRows, units: int, schedule: Schedule, rng: np.random.Generator
    ) -> None:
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

    def next_batch(self) -> Batch:
        """Each chain comes once in an epoch."""
        parts, particles = next(self._batches), self._schedule.particles
        chains = (parts[:, None] * particles + np.arange(particles)).ravel()
        rows = self._parts.rows[chains // particles]
        outputs = self._table.outputs(rows)
        weights = sent(self._parts.weights[chains // particles] / len(chains), outputs.values)
        return Batch(chains, rows, weights, outputs)

    def drawn_features(self, batch: Batch) -> Tensor:
        """The features of a batch, with missing inputs drawn from their prior."""
        return self._dropped(
            self._table.features(self._table.draw_completions(batch.rows, self._rng))
        )

    @torch.no_grad()
    def advance(self, layers: Layers, batch: Batch, starter: Starter) -> Draw:
        """Move the chains of a batch. New ones begin at a draw of `starter`."""
        layers = [(weight.detach(), bias.detach()) for weight, bias in layers]
        table, completions = self._table, self._completions[batch.chains]
        states = np.unpackbits(self._states[batch.chains], axis=1, count=self._units)
        if (new := completions < 0).any():
            completions[new] = table.draw_completions(batch.rows[new], self._rng)
            given = table.features(completions[new]), table.outputs(batch.rows[new])
            states[new] = starter(layers, *given)
        if self._schedule.jumps and self._units:
            self._jump(layers, batch, completions, states)
        if table.has_gaps:
            self._refill(layers, batch, completions, states)
        features = self._dropped(table.features(completions))
        probs = np.ones(states.shape, dtype=np.float32)
        if self._units:
            fetched, *parts = _fetched([features, *(part for layer in layers for part in layer)])
            pairs, y = list(zip(parts[::2], parts[1::2], strict=True)), batch.outputs.y
            sweeps = self._schedule.sweeps
            LayerChains(pairs, table.heads, fetched, y).sweep(states, self._rng, sweeps, probs)
        self._states[batch.chains] = np.packbits(states, axis=1)
        self._completions[batch.chains] = completions
        # The clip keeps 0 × log 0 at 0.
        both = np.hstack([probs, 1 - probs])
        entropy = -(both * np.log(both.clip(1e-30))).sum(axis=1)
        return Draw(features, *(sent(array, features) for array in (states, probs, entropy)))

    def annealed(self, layers: Layers, features: Tensor, outputs: Outputs) -> np.ndarray:
        """A `Starter` for trained weights, under which a forward draw would get stuck."""
        heads, steps = self._table.heads, _STARTING_STEPS
        return LayerChains(layers, heads, features, outputs.y).anneal(self._rng, steps)[0]

    def _dropped(self, features: Tensor) -> Tensor:
        return dropout(features, self._schedule.dropout) if self._schedule.dropout else features

    def _jump(self, layers: Layers, batch: Batch, completions: Ints, states: np.ndarray) -> None:
        """A Metropolis step to a fresh forward draw of the missing inputs and all hidden units.

        Sweeps change one unit at a time, so they cannot move units that all but copy each other.
        """
        proposed = self._table.draw_completions(batch.rows, self._rng)
        features = self._table.features(proposed)
        drawn, last = forward_draw(layers, features, batch.outputs), layers[-1][0].shape[1]
        parents = sent(np.stack([drawn[:, -last:], states[:, -last:]]), features)
        accepted = self._accept(batch.outputs.log_prob(linear(parents, *layers[-1])))
        completions[accepted], states[accepted] = proposed[accepted], drawn[accepted]

    def _refill(self, layers: Layers, batch: Batch, completions: Ints, states: np.ndarray) -> None:
        """A Metropolis step to another completion of the inputs, given the first layer."""
        proposed = self._table.draw_completions(batch.rows, self._rng)
        features = torch.stack([self._table.features(own) for own in (proposed, completions)])
        logits = linear(features, *layers[0])
        if len(layers) == 1:
            logs = batch.outputs.log_prob(logits)
        else:
            logs = log_bernoulli(logits, torch.from_numpy(states[:, : logits.shape[-1]]).to(logits))
        accepted = self._accept(logs)
        completions[accepted] = proposed[accepted]

    def _accept(self, logs: Tensor) -> np.ndarray:
        """Which proposals to take, from their log-likelihoods above those of the current states."""
        return (logs[1] - logs[0]).cpu().numpy() < self._rng.exponential(size=logs.shape[1])


def forward_draw(layers: Layers, features: Tensor, outputs: Outputs) -> np.ndarray:
    """A `Starter` that draws from p(h | x), without looking at the outputs."""
    units = [features[:, :0]]
    for layer in layers[:-1]:
        probs = linear(features, *layer).sigmoid_()
        units.append(features := torch.rand_like(probs).lt_(probs))
    return torch.cat(units, 1).to(torch.uint8).cpu().numpy()


def _fetched(tensors: list[Tensor]) -> list[Tensor]:
    """The tensors on the CPU, by a single copy, since each copy waits for the device."""
    if tensors[0].is_cpu:
        return tensors
    parts = torch.cat([own.ravel() for own in tensors]).cpu().split([t.numel() for t in tensors])
    return [part.view(own.shape) for part, own in zip(parts, tensors, strict=True)]

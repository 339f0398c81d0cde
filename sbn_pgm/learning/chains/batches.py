"""Rows as minibatches of tensors, and the log-probability of a batch with its hidden units."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, softplus

from sbn_pgm.inference.mixtures import state_indicators
from sbn_pgm.learning.layers import Matrices
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import OutputHeads

__all__ = [
    "Layers",
    "Outputs",
    "Shares",
    "layers_given",
    "log_bernoulli",
    "log_joint",
    "logits_of",
    "sent",
    "shares",
    "shuffled",
]

Layers = Sequence[tuple[Tensor, Tensor]]
"""The weight (units × parents) and the bias of each layer, the output layer last. Its bias may be
rows × units, with what direct weights and links add."""


class Shares(NamedTuple):
    """Rows cut into parts of similar weight, so that a large count does not rest on one chain."""

    rows: Ints
    """The row of each part."""
    weights: Floats
    """The weight of each part; their mean is 1."""


def shares(counts: Floats, parts: int) -> Shares:
    """Cut the rows so that no part has more than 1 / `parts` of the total count.

    Example:
        >>> shares(np.array([1.0, 5.0]), 3).rows
        array([0, 1, 1, 1])
    """
    # The slack keeps rounding from cutting each of many equal rows in two.
    cuts = np.ceil(counts / counts.sum() * parts - 1e-9).astype(np.int64).clip(1)
    rows = np.repeat(np.arange(len(counts)), cuts)
    return Shares(rows, (counts / cuts)[rows] * (len(rows) / counts.sum()))


def shuffled(count: int, batch_size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Batches of at most `batch_size` numbers below `count`, for ever; each once in an epoch."""
    while True:
        yield from np.array_split(rng.permutation(count), -(-count // batch_size))


def sent(array: np.ndarray, like: Tensor) -> Tensor:
    """`array` with the dtype and device of `like`, without waiting for that device."""
    return torch.from_numpy(array).to(like.device, non_blocking=True).to(like.dtype)


class Outputs:
    """The outputs `y` of a batch, rows × outputs, with the dtype and device of `like`."""

    def __init__(self, heads: OutputHeads, y: Ints, like: Tensor) -> None:
        self.y, self._heads = y, heads
        self._is_binary = bool((heads.widths == 1).all())
        self.seen: Tensor | None = None
        """Which entries of `values` are observed; None for all."""
        if self._is_binary:
            values, seen = y == 1, y != MISSING
        else:
            values = state_indicators(heads.variables, y)
            seen = (y != MISSING).repeat([variable.size for variable in heads.variables], axis=1)
            self._indicators = sent(heads.indicators(y), like)
        self.values = sent(values, like)
        """Rows × columns of 0 and 1: the outputs if all are binary, and else one-hot."""
        if not seen.all():
            self.seen = sent(seen, like)

    @cached_property
    def units(self) -> Tensor:
        """Rows × output units, as links read them."""
        if self._is_binary:
            return self.values
        heads = self._heads
        on = heads.ranks + (heads.widths == 1)[heads.owners]
        return sent(self.y[:, heads.owners] == on, self.values)

    def log_prob(self, logits: Tensor) -> Tensor:
        """log p(y | logits), [..., rows], from logits [..., rows, units]."""
        if self._is_binary:
            # This does a third of the work of the heads, which score both states of every unit.
            return log_bernoulli(logits, self.values, self.seen)
        return (self._heads.terms(logits) * self._indicators).sum(-1)


def layers_given(matrices: Matrices, features: Tensor, outputs: Outputs) -> Layers:
    """The layers for some rows: observed parents only add to the bias of an output."""
    (*hidden, (weight, bias)), direct, links = matrices
    bias = bias if direct is None else linear(features, direct, bias)
    return [*hidden, (weight, bias if links is None else linear(outputs.units, links) + bias)]


def logits_of(parents: Tensor, layer: tuple[Tensor, Tensor]) -> Tensor:
    """The logits of a layer, [..., rows, units]."""
    weight, bias = layer
    return linear(parents, weight, bias) if bias.ndim == 1 else linear(parents, weight) + bias


def log_bernoulli(logits: Tensor, units: Tensor, seen: Tensor | None = None) -> Tensor:
    """log p(units | logits), summed over the last axis, where `seen` is 1."""
    logs = units * logits - softplus(logits)
    return (logs if seen is None else logs * seen).sum(-1)


def log_joint(
    layers: Layers, features: Tensor, hidden: Tensor, probs: Tensor, outputs: Outputs
) -> Tensor:
    """log p(h, y | x) for each row; `hidden` and `probs` are rows × all hidden units.

    A unit's own term is linear in its value, so that term takes its posterior probability in
    `probs` instead. The mean stays the same, and the gradient is less noisy.
    """
    parents, logs, start = features, features.new_zeros(len(features)), 0
    for weight, bias in layers[:-1]:
        span = slice(start, start := start + len(bias))
        logs = logs + log_bernoulli(linear(parents, weight, bias), probs[:, span])
        parents = hidden[:, span]
    return logs + outputs.log_prob(logits_of(parents, layers[-1]))

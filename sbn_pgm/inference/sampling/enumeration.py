"""Exact posterior draws from lists of each layer's states, at any depth.

The layers form a Markov chain. A backward pass gives each state the probability of the evidence
that follows it, and a forward pass then draws the layers in turn, weighted by that.

A layer's states are numbered: the inputs by their place in the prior's support, and a hidden layer
by the binary code of its *free* units, which are not observed but lead to something that is.
"""

from itertools import pairwise

import numpy as np
from scipy.special import log_expit, logsumexp

from sbn_pgm.inference.mixtures import normalised
from sbn_pgm.inference.sampling.evidence import Evidence
from sbn_pgm.inference.sampling.layered import hidden_slices
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import bit_table

__all__ = ["LayerLists"]

_MAX_STATES = 2**18
_CHUNK_VALUES = 2**21
_VALUE_COST = 150
"""The work for one logit, or for one pair of states, in the units of `Evidence.forward_cost`."""


class LayerLists:
    """The states of every layer for the single row of `evidence`. The inputs are layer 0."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._net = evidence, evidence.net
        self._slices, prior = hidden_slices(evidence.net), evidence.net.compact_prior
        self._free = [(evidence.relevant & ~evidence.held)[own] for own in self._slices]
        self._given = {i: int(cell) for i, cell in enumerate(evidence.x[0]) if not np.isnan(cell)}
        inputs = prior.support_size(range(len(prior.variables)), self._given)
        self._sizes = [inputs, *(2 ** int(free.sum()) for free in self._free)]

    @property
    def cost(self) -> float:
        """The work of `filter`; infinite if a list would be too long."""
        if max(self._sizes) > _MAX_STATES:
            return np.inf
        shapes = zip(pairwise([*self._sizes, 1]), pairwise(self._net.widths), strict=True)
        return sum(m * (_VALUE_COST * (n + a + b) + a * b / 4) for (m, n), (a, b) in shapes)

    def filter(self) -> None:
        """The backward pass: log p(later evidence | state) for each state of each layer."""
        prior = self._net.compact_prior
        self._x, log_priors = prior.support(range(len(prior.variables)), self._given)
        self._sizes[0], self._messages = len(self._x), {}
        for layer in reversed(range(len(self._sizes))):
            parts = self._chunked(layer, np.arange(self._sizes[layer]))
            logs = [logsumexp(self._next_logs(layer, part), axis=1) for part in parts]
            self._messages[layer] = np.concatenate(logs)
        self._input_probs = normalised(log_priors + self._messages[0])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The forward pass, after `filter`: `count` draws of `Evidence.state_type`."""
        evidence, rows = self._evidence, np.zeros(count, np.int64)
        numbers = rng.choice(len(self._x), count, p=self._input_probs)
        states = evidence.start(rows, rng)
        states["x"] = self._x[numbers]
        for layer, (units, free) in enumerate(zip(self._slices, self._free, strict=True)):
            numbers = self._draw_next(layer, numbers, rng)
            states["hidden"][:, units][:, free] = bit_table(int(free.sum()), numbers)
        # The units that lead to no evidence are drawn as if there were none.
        evidence.fill(rows, states, evidence.relevant, evidence.forward.with_rng(rng))
        return states

    def _draw_next(self, layer: int, numbers: Ints, rng: np.random.Generator) -> Ints:
        """A state of the next layer for each of these states. Equal ones share their table."""
        order, drawn = np.argsort(numbers, kind="stable"), []
        distinct, counts = np.unique(numbers, return_counts=True)
        for part in self._chunked(layer, np.arange(len(distinct))):
            table = normalised(self._next_logs(layer, distinct[part]))
            pairs = zip(counts[part], table, strict=True)
            drawn += [rng.choice(len(probs), count, p=probs) for count, probs in pairs]
        return np.concatenate(drawn)[np.argsort(order)]

    def _next_logs(self, layer: int, numbers: Ints) -> Floats:
        """log p(next state, later evidence | state), as these states × those of the next layer."""
        evidence = self._evidence
        logits = evidence.forward.logits(layer + 1, self._values(layer, numbers).T).T
        if layer == len(self._slices):
            return self._net.heads.log_prob(logits, evidence.y.repeat(len(numbers), 0))[:, None]
        units, free = self._slices[layer], self._free[layer]
        held, bits = evidence.held[units], bit_table(int(free.sum())).T
        observed = log_expit(logits[:, held] * (2 * evidence.known[units][held] - 1))
        logs = log_expit(logits[:, free]) @ bits + log_expit(-logits[:, free]) @ (1 - bits)
        return logs + observed.sum(axis=1, keepdims=True) + self._messages[layer + 1]

    def _values(self, layer: int, numbers: Ints) -> Floats:
        """States × units. A unit that leads to no evidence is 0, since its value cannot matter."""
        if layer == 0:
            return self._net.encoding.features(self._x[numbers])
        known, free = self._evidence.known[self._slices[layer - 1]], self._free[layer - 1]
        values = np.tile(known == 1, (len(numbers), 1)).astype(np.float64)
        values[:, free] = bit_table(int(free.sum()), numbers)
        return values

    def _chunked(self, layer: int, numbers: Ints) -> list[Ints]:
        per_state = max([*self._sizes, 1][layer + 1], *self._net.widths[layer : layer + 2])
        span = max(1, _CHUNK_VALUES // per_state)
        return [numbers[start : start + span] for start in range(0, len(numbers), span)]

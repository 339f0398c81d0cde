"""The distributions of sites, and the step between the nodes' states and their units.

The features and the heads are computed here again, in torch, so that `cross_check` has a second
opinion on them. A node's value is the position of its state, or the number of a real input.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sbn_pgm.model import Graph
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING, bit_table

__all__ = ["Bernoulli", "Coding", "Guided", "Linked", "held"]

_CERTAIN_LOGIT = 40.0
"""Past this a unit errs less often than 2^−53, which is finer than a uniform float64 can tell."""
_MANY_DRAWS = 2**13
"""From this many draws on, it pays to look for units that are certain."""


class Bernoulli(dist.Bernoulli):
    """Pyro's Bernoulli, scoring values of any dtype at the precision of its logits."""

    # Any logit is valid but NaN, which sampling refuses and the losses warn of.
    arg_constraints: dict[str, Any] = {}  # noqa: RUF012

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        if shape.numel() < _MANY_DRAWS:
            return super().sample(sample_shape)
        # Nearly all units of a construction are certain, and need no random number.
        logits = self.logits.detach().expand(shape).flatten()
        uncertain = logits.abs() < _CERTAIN_LOGIT
        if 4 * uncertain.count_nonzero() > len(logits):
            return super().sample(sample_shape)
        values, places = logits.sign().clamp_(min=0), uncertain.nonzero()[:, 0]
        values[places] = logits[places].sigmoid().bernoulli()
        return values.view(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self.logits.dtype)
        # This test of 0 or 1 takes a fraction of the time of the full one, which words the error.
        if self._validate_args and not torch.equal(value * value, value):
            self._validate_sample(value)
        return logsigmoid((2 * value - 1) * self.logits)


class Linked(dist.TorchDistribution):
    """Nodes along the last batch axis that may have each other as parents.

    Args:
        given: From the values of all the nodes to the distribution of each given its parents.
        depths: For each node, a number above those of its parents.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    support = dist.constraints.nonnegative_integer

    def __init__(self, given: Callable[[Tensor], Any], depths: Tensor) -> None:
        self.given, self.depths = given, depths
        super().__init__(given(torch.zeros_like(depths)).batch_shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Linked":
        return Linked(lambda values: self.given(values).expand(batch_shape), self.depths)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws = [self._draw() for _ in range(torch.Size(sample_shape).numel())]
        return torch.stack(draws).reshape(self.shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.given(value).log_prob(value)

    def _draw(self) -> Tensor:
        values = torch.zeros_like(self.depths)
        for depth in self.depths.unique():
            values = self.given(values).sample().where(self.depths == depth, values)
        return values


class Guided(dist.MaskedDistribution):
    """The distribution of a site that needs its value from a guide or a condition.

    Enumeration passes over a vector or a real number, so `infer_discrete` would draw it from the
    prior, and `TraceEnum_ELBO` would score that one draw, as if either had summed over it.
    """

    def __call__(self, sample_shape: Any = ()) -> Tensor:
        raise NotImplementedError(
            "Pyro cannot enumerate a whole layer, or a missing real input. Use module.guide or "
            "module.distribution(x), give it a site in your guide or, for a layer, sites='units'."
        )

    # MCMC asks for this first, and would advise enumerating the site.
    support = property(__call__)


def held(states: Any, cells: Tensor) -> Any:
    """The distribution `states`, but certain of `cells` wherever those are not −1."""
    if isinstance(states, Linked):
        return Linked(lambda values: held(states.given(values), cells), states.depths)
    logits, gaps = states.logits, cells == MISSING
    if isinstance(states, Bernoulli):
        return Bernoulli(logits=logits.where(gaps, (cells.to(logits) - 0.5) * torch.inf))
    certain = cells[..., None] == torch.arange(logits.shape[-1], device=logits.device)
    # Logits, since Categorical clamps probabilities away from 0.
    return dist.Categorical(logits=logits.where(gaps[..., None], certain.to(logits).log()))


class Coding:
    """How the values of some `nodes`, [..., nodes], relate to their units, [..., units]."""

    def __init__(self, graph: Graph, nodes: Ints) -> None:
        self.sizes = graph.sizes[nodes]
        self.widths = widths = graph.unit_starts[nodes + 1] - graph.unit_starts[nodes]
        self.is_plain = bool((widths == 1).all())
        """Whether each node has one unit, which holds its value."""
        if not self.is_plain:
            owners = np.repeat(np.arange(len(nodes)), widths)
            ranks = np.arange(len(owners)) - (widths.cumsum() - widths)[owners]
            one_hot, single = (widths == self.sizes)[owners], (widths == 1)[owners]
            place_values = 2 ** np.where(one_hot, 0, widths[owners] - 1 - ranks)
            self._spelling = [*map(torch.from_numpy, (ranks, place_values, one_hot, single))]
            self._owners = owners
        inputs = [graph.inputs[node] for node in nodes[nodes < graph.first_hidden]]
        squashes = [getattr(variable, "squash", None) for variable in inputs]
        self._squashes = [(*(squash or (0, 1)), bool(squash)) for squash in squashes]
        self._is_squashed = any(squashes)

    def features(self, values: Tensor) -> Tensor:
        """The values of the units: a node's own, as `Real.squash` has the network read it; or
        one-hot; or the bits of its binary code."""
        if self._is_squashed:
            centres, radii, is_squashed = values.new_tensor(self._squashes).T
            squashed = centres + radii * ((values - centres) / (values - centres).hypot(radii))
            values = squashed.where(is_squashed.bool(), values)
        if self.is_plain:
            return values
        ranks, place_values, one_hot, single = (part.to(values.device) for part in self._spelling)
        values = values[..., self._owners]
        spelt = torch.where(one_hot, values == ranks, values.detach() // place_values % 2)
        return values.where(single, spelt)

    def distribution(self, logits: Tensor, is_vector: bool = True) -> Any:
        """The nodes' distributions from the logits of their units: along the last batch axis if
        `is_vector`, and otherwise that of the one node."""
        if self.is_plain:
            return Bernoulli(logits=logits if is_vector else logits.squeeze(-1))
        logits = self._state_logits(logits)
        return dist.Categorical(logits=logits if is_vector else logits.squeeze(-2))

    def _state_logits(self, logits: Tensor) -> Tensor:
        """[..., nodes, states], with −∞ for the states that pad a node to the largest size."""
        # They are picked from a list: −∞, 0, each unit's logit, and the states of binary codes.
        # Nothing is written in place, which would hide from TraceGraph_ELBO what a site depends on.
        listed = [logits.new_tensor([-torch.inf, 0]).expand(*logits.shape[:-1], 2), logits]
        states, sizes = np.arange(self.sizes.max()), self.sizes[:, None]
        starts = self.widths.cumsum() - self.widths
        picks = 2 + starts[:, None] + states - (sizes == 2)
        picks[self.sizes <= 2, 0] = 1
        for node in np.flatnonzero((self.widths > 1) & (self.widths < self.sizes)):
            picks[node] = sum(part.shape[-1] for part in listed) + states
            units = logits[..., starts[node] : starts[node] + self.widths[node]]
            listed.append(_coded_states(units, int(self.sizes[node])))
        return torch.cat(listed, dim=-1)[..., np.where(states < sizes, picks, 0)]


def _coded_states(logits: Tensor, size: int) -> Tensor:
    """The log probabilities of a binary code's states. Unused codes count as the last state."""
    bits = logits.new_tensor(bit_table(logits.shape[-1]).T)
    codes = logsigmoid(logits) @ bits + logsigmoid(-logits) @ (1 - bits)
    used, rest = codes.tensor_split([size - 1], dim=-1)
    return torch.cat([used, rest.logsumexp(-1, keepdim=True)], dim=-1)

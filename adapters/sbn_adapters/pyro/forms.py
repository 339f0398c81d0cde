"""The two ways to write a network's units as sample sites: one by one, or a layer at a time.

Neither computes with our engine or output heads, so `cross_check` can hold them against those.
`weights` and `biases` are in the order of the wiring, and may have batch axes before the last.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear, logsigmoid

from sbn_adapters.pyro.inputs import InputSites
from sbn_adapters.pyro.sites import (
    Bernoulli,
    Run,
    check_enumerated,
    is_enumerating,
    site_names,
    unused_name,
)
from sbn_pgm.model import Network, Variable
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import bit_table
from sbn_pgm.model.graph import hidden_name
from sbn_pgm.model.heads import OutputHeads

__all__ = ["LayerSites", "UnitSites"]

_DENSE_ADVANTAGE = 16
"""How many entries of a dense matrix product take as long as one connection of a sparse one."""


class UnitSites:
    """A site for every hidden unit and every variable, all marked for parallel enumeration."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.names = site_names([variable.name for variable in net.inputs + net.outputs])
        self._inputs = InputSites(net, self.names[: len(net.inputs)])
        ends = np.searchsorted(net.wiring.children, np.arange(net.d + 1, net.wiring.units))
        self._parents = [tuple(own.tolist()) for own in np.split(net.wiring.parents, ends)]

    def __call__(
        self, run: Run, x: Tensor | None, y: Tensor | None, weights: Tensor, biases: Tensor
    ) -> None:
        widths, units = self.net.widths, self._inputs.units(run, x, biases)
        own_weights = weights.split([len(parents) for parents in self._parents], dim=-1)
        terms = zip(self._parents, own_weights, biases.unbind(-1), strict=True)
        # markov recycles the tensor dimensions of enumeration, so depth is not limited by them.
        # It takes time quadratic in the width, which other runs are spared.
        layers = range(1, len(widths))
        for layer in pyro.markov(layers) if is_enumerating() else layers:
            stacks: dict[tuple[int, ...], Tensor] = {}
            logits = [_unit_logit(units, *next(terms), stacks) for _ in range(widths[layer])]
            if layer == len(widths) - 1:
                self._outputs(run, y, logits)
                continue
            for number, logit in enumerate(logits, start=1):
                name = hidden_name(layer, number)
                unit = run.sample(name, Bernoulli(logits=logit), enumerate="parallel")
                units.append(unit.to(biases.dtype))

    def _outputs(self, run: Run, y: Tensor | None, logits: list[Tensor]) -> None:
        for place, variable in enumerate(self.net.outputs):
            own, observed = logits[self.net.heads.slices[place]], None
            if y is not None:
                observed = y[..., place]
            if variable.size == 1:
                states: Any = dist.Categorical(logits=logits[0].new_zeros(1))
                observed = logits[0].new_zeros(()).long() if y is None else observed
            elif variable.size == 2:
                states = Bernoulli(logits=own[0])
            else:
                stack = torch.stack(torch.broadcast_tensors(*own), dim=-1)
                states = dist.Categorical(logits=_state_logits(variable, stack))
            run.leaf(str(variable.name), states, observed, enumerate="parallel")


class LayerSites:
    """A vector site for each hidden layer, h1, h2, …, and one called y for all outputs."""

    def __init__(self, net: Network) -> None:
        self.net, wiring = net, net.wiring
        self._hidden = [f"h{layer}" for layer in range(1, len(net.widths) - 1)]
        self.names = [*self._hidden, "y"]
        inputs = site_names([variable.name for variable in net.inputs])
        for name in inputs:
            clashes = name in self.names
            self.names.append(unused_name(name, self.names + inputs) if clashes else name)
        self._inputs = InputSites(net, self.names[len(self._hidden) + 1 :])
        ends = np.searchsorted(wiring.children, wiring.starts[1:]).tolist()
        self._connections = np.diff(ends).tolist()
        self._layers = [
            _Layer(
                wiring.children[start:stop] - wiring.starts[number + 1],
                wiring.parents[start:stop] - wiring.starts[number],
                (net.widths[number + 1], net.widths[number]),
            )
            for number, (start, stop) in enumerate(pairwise(ends))
        ]
        self._outputs = _Outputs(net.heads)

    def __call__(
        self, run: Run, x: Tensor | None, y: Tensor | None, weights: Tensor, biases: Tensor
    ) -> None:
        values = self._inputs.layer(run, x, biases)
        own_weights = weights.split(self._connections, dim=-1)
        own_biases = biases.split(self.net.widths[1:], dim=-1)
        *hidden, (last, *parameters) = zip(self._layers, own_weights, own_biases, strict=True)
        kind = _GuidedBernoulli if y is not None and is_enumerating() else Bernoulli
        for name, (layer, *own) in zip(self._hidden, hidden, strict=True):
            units = kind(logits=layer.logits(values, *own)).to_event(1)
            values = run.sample(name, units).to(biases.dtype)
        run.leaf("y", self._outputs.distribution(last.logits(values, *parameters)), y, event_dim=1)


class _GuidedBernoulli(Bernoulli):
    """A layer that needs its value from a guide or a condition.

    Enumeration passes over a vector site, so `infer_discrete` would draw it from the prior, and
    `TraceEnum_ELBO` would score that one draw, as if either had summed over the layer.
    """

    def sample(self, sample_shape: Any = ()) -> Tensor:
        raise NotImplementedError(
            "Pyro cannot enumerate a whole layer. Give each hidden layer a site in your guide, or "
            "use sites='units' or model.distribution(x)."
        )


class _Outputs:
    """The distributions of all outputs' positions, with the outputs as the last batch axis."""

    def __init__(self, heads: OutputHeads) -> None:
        sizes = [variable.size for variable in heads.variables]
        self.binary = set(sizes) == {2}
        self.coded: list[tuple[Variable, slice]] = []
        """The outputs of over two states that have a binary code, and their units."""
        # The logits of the states are picked from a list: −∞ for the states that pad an output
        # to the largest size, 0, the logit of each unit, and then the states of the coded outputs.
        picks, listed = np.zeros((len(sizes), max(sizes)), dtype=np.int64), 2 + heads.width
        for own, variable, units in zip(picks, heads.variables, heads.slices, strict=True):
            if variable.size <= 2:
                own[: variable.size] = [1, 2 + units.start][: variable.size]
            elif heads.softmax:
                own[: variable.size] = 2 + np.arange(units.start, units.stop)
            else:
                own[: variable.size] = listed + np.arange(variable.size)
                listed += variable.size
                self.coded.append((variable, units))
        self.picks = torch.from_numpy(picks)

    def distribution(self, logits: Tensor) -> Any:
        """From the logits of the output layer, [..., units]."""
        if self.binary:
            return Bernoulli(logits=logits)
        # Nothing is written in place, which would hide from TraceGraph_ELBO what y depends on.
        constants = logits.new_tensor([-torch.inf, 0]).expand(*logits.shape[:-1], 2)
        coded = [_state_logits(variable, logits[..., units]) for variable, units in self.coded]
        listed = torch.cat([constants, logits, *coded], dim=-1)
        return dist.Categorical(logits=listed[..., self.picks.to(logits.device)])


class _Layer:
    """The connections into one layer, with units and parents numbered within their layers."""

    def __init__(self, children: Ints, parents: Ints, shape: tuple[int, int]) -> None:
        self.shape, self.entries = shape, shape[0] * shape[1]
        self.sparse = self.entries > _DENSE_ADVANTAGE * len(parents) > 0
        self.cells = torch.from_numpy(children * shape[1] + parents)
        """Where each connection stands in the flattened matrix of units × parents."""
        if self.sparse:
            self.parents = torch.from_numpy(parents)
            self.offsets = torch.from_numpy(np.searchsorted(children, np.arange(shape[0])))

    def logits(self, parents: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        """[..., units], from the parents' values, [..., parents], and a weight per connection."""
        device = weights.device
        if self.sparse and weights.dim() == 1:
            # With each unit as a bag of its parents' rows, this is a sparse matrix product.
            sums = embedding_bag(
                self.parents.to(device),
                parents.reshape(-1, self.shape[1]).T.contiguous(),
                self.offsets.to(device),
                mode="sum",
                per_sample_weights=weights,
            )
            return sums.T.reshape(*parents.shape[:-1], -1) + bias
        if len(self.cells) < self.entries:
            matrix = weights.new_zeros(*weights.shape[:-1], self.entries)
            weights = matrix.index_copy(-1, self.cells.to(device), weights)
        weights = weights.unflatten(-1, self.shape)
        if weights.dim() == 2 and bias.dim() == 1:
            return linear(parents, weights, bias)
        return torch.einsum("...p,...up->...u", parents, weights) + bias


def _unit_logit(
    units: Sequence[Tensor],
    parents: tuple[int, ...],
    weights: Tensor,
    bias: Tensor,
    stacks: dict[tuple[int, ...], Tensor],
) -> Tensor:
    """One unit's logit, from its own parents alone so that its table stays small.

    `stacks` keeps the stacked values of parents for other units that have the same ones.
    """
    if parents not in stacks:
        values = [units[parent] for parent in parents]
        if len(shapes := {value.shape for value in values}) != 1:
            # Enumerated parents lie along different axes; adding them in turn builds one table.
            check_enumerated(*shapes)
            return sum(map(torch.mul, values, weights.unbind(-1)), bias)
        stacks[parents] = torch.stack(values, dim=-1)
    return (stacks[parents] * weights).sum(-1) + bias


def _state_logits(variable: Variable, logits: Tensor) -> Tensor:
    """A logit for each state of an output with over two, from the logits of its units.

    The units are a softmax already, or spell a binary code whose unused values count as the last
    state.
    """
    if logits.shape[-1] == variable.size:
        return logits
    bits = logits.new_tensor(bit_table(variable.bits).T)
    codes = logsigmoid(logits) @ bits + logsigmoid(-logits) @ (1 - bits)
    used, rest = codes.tensor_split([variable.size - 1], dim=-1)
    return torch.cat([used, rest.logsumexp(-1, keepdim=True)], dim=-1)

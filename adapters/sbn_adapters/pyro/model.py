"""A network as a Pyro model with a sample site for every hidden unit and every variable."""

import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, PyroParam, pyro_method
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from sbn_adapters.pyro.distribution import NetworkDistribution
from sbn_adapters.pyro.positions import as_positions, state_log_probs
from sbn_pgm.errors import listing
from sbn_pgm.model import IndependentPrior, Network, Variable
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.network import hidden_name

__all__ = ["NetworkModule", "from_pyro", "to_pyro"]


def to_pyro(net: Network) -> "NetworkModule":
    """The network as a `PyroModule` with its own float64 parameters; see `NetworkModule`."""
    check_network(net)
    return NetworkModule(net)


def from_pyro(module: "NetworkModule") -> Network:
    """The module's network with its current parameters.

    Once a parameter has changed, the error bound and the record of the construction are dropped.
    """
    if not isinstance(module, NetworkModule):
        raise ValueError(f"Expected a module from to_pyro, got a {type(module).__name__}.")
    net = module.source
    parameters = torch.cat([module.weights, module.biases]).detach().cpu().numpy()
    if np.array_equal(parameters, net.parameters):
        return net
    return Network.from_parameters(
        net.wiring, parameters, net.inputs, net.outputs, net.compact_prior
    )


class NetworkModule(PyroModule):
    """A sigmoid belief network as a Pyro model.

    Hidden units are Bernoulli sites called h1_1, h1_2, …. Each input and output is one site under
    its own name, whose value is the position of a state. All are marked for parallel enumeration.
    The parameters are `weights`, one per connection in the order of the wiring, and `biases`.
    """

    def __init__(self, net: Network) -> None:
        super().__init__()
        names = [str(variable.name) for variable in net.inputs + net.outputs]
        if len(set(names)) < len(names):
            raise ValueError(f"Expected names that differ as text, got {listing(names)}.")
        self.source = net
        self._scope = _new_scope()
        self._plate = "rows"
        while self._plate in names:
            self._plate += "_"
        wiring = net.wiring
        weights, biases = torch.tensor(net.parameters).tensor_split([wiring.connections])
        self.weights: Any = PyroParam(weights.clone())
        self.biases: Any = PyroParam(biases.clone())
        ends = np.searchsorted(wiring.children, np.arange(net.d + 1, wiring.units))
        self._parents = [tuple(own.tolist()) for own in np.split(wiring.parents, ends)]

    def forward(
        self, x: Any = None, y: Any = None, *, rows: int | None = None, prefix: str = ""
    ) -> dict[str, Tensor]:
        """Run the model, and return the value of every site.

        `x` and `y` are positions, rows × variables, or DataFrames of states; the rows form a plate
        at dim −1. With `x` the model is p(hidden, y | x); without, inputs follow the network's
        prior. `y` is observed, but for entries of −1. `rows` sizes the plate if neither is given.
        `prefix` goes before the name of every site, so that two networks can share one model.
        """
        net = self.source
        weights, biases = self.weights, self.biases
        if x is not None:
            x = as_positions(x, net.inputs, "x").to(biases.device)
        if y is not None:
            y = as_positions(y, net.outputs, "y", missing=True).to(biases.device)
        shapes = {tuple(side.shape[:-1]) for side in (x, y) if side is not None}
        shapes |= set() if rows is None else {(rows,)}
        if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
            raise ValueError(f"Expected one number of rows for x and y, got {sorted(shapes)}.")
        shape = shapes.pop() if shapes else ()

        own_weights = weights.split([len(parents) for parents in self._parents], dim=-1)
        terms = zip(self._parents, own_weights, biases.unbind(-1), strict=True)
        sites = _Sites(prefix)
        with pyro.plate(prefix + self._plate, shape[0], dim=-1) if shape else nullcontext():
            units = self._inputs(x, sites, biases)
            # markov recycles the tensor dimensions of enumeration, so depth is not limited by them.
            for layer in pyro.markov(range(1, len(net.widths))):
                stacks: dict[tuple[int, ...], Tensor] = {}
                logits = [_logit(units, *next(terms), stacks) for _ in range(net.widths[layer])]
                if layer == len(net.widths) - 1:
                    self._outputs(y, sites, logits)
                    continue
                for number, logit in enumerate(logits, start=1):
                    unit = sites.sample(hidden_name(layer, number), Bernoulli(logits=logit))
                    units.append(unit.to(biases.dtype))
        return sites.values

    @pyro_method
    def distribution(self, x: Any) -> NetworkDistribution:
        """p(y|x) with the hidden units summed out, under this module's trainable parameters."""
        return NetworkDistribution(self.source, x, torch.cat([self.weights, self.biases], dim=-1))

    def encode(self, frame: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """The positions (x, y) of a table of states. Missing outputs are −1."""
        net = self.source
        x = as_positions(frame, net.inputs, "x")
        return x, as_positions(frame, net.outputs, "y", missing=True)

    def _inputs(self, x: Tensor | None, sites: "_Sites", like: Tensor) -> list[Tensor]:
        """Sample or observe the inputs, and return the values of their units."""
        prior, units = self.source.compact_prior, []
        agree = like.new_ones(1)
        for column, variable in enumerate(self.source.inputs):
            name = str(variable.name)
            if x is not None:
                # Given inputs are sites too, so that graphs show them, but have log probability 0.
                certain = one_hot(x[..., column], variable.size).to(like.dtype)
                value = sites.sample(name, _categorical(certain), x[..., column])
            elif isinstance(prior, IndependentPrior):
                value = sites.sample(name, _categorical(like.new_tensor(prior.marginals[column])))
            else:
                # The chain rule, over the prior's combinations that agree with the inputs so far.
                states = torch.tensor(prior.positions[:, column], device=like.device)
                mass = agree * like.new_tensor(prior.probs)
                probs = mass.new_zeros(*mass.shape[:-1], variable.size).index_add(-1, states, mass)
                value = sites.sample(name, _categorical(probs))
                agree = agree * (states == value[..., None])
            shifts = reversed(range(variable.bits))
            units += [(value.long() >> shift & 1).to(like.dtype) for shift in shifts]
        return units

    def _outputs(self, y: Tensor | None, sites: "_Sites", logits: list[Tensor]) -> None:
        start = 0
        for column, variable in enumerate(self.source.outputs):
            name = str(variable.name)
            states = _output(variable, logits[start : start + variable.bits], logits[0])
            start += variable.bits
            if y is None:
                sites.sample(name, states)
            else:
                # An output has no children, so masking it is the same as summing it out.
                seen: Any = y[..., column] != MISSING
                with pyro.poutine.mask(mask=seen):
                    sites.sample(name, states, y[..., column].clamp(min=0))
                sites.values[name] = y[..., column]

    def _pyro_get_fullname(self, name: str) -> str:
        # The parameter store is global, and would hand one module the values of another with the
        # same name. PyroModule's own naming gives equal names to the parts of two outer modules.
        return f"{self._scope}.{name}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_scope": _new_scope()})

    def extra_repr(self) -> str:
        return repr(self.source)


class Bernoulli(dist.Bernoulli):
    """Pyro's Bernoulli, scoring values of any dtype at the precision of its logits."""

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self.logits.dtype)
        if self._validate_args:
            self._validate_sample(value)
        return logsigmoid((2 * value - 1) * self.logits)


class _Sites:
    """The sample statements of one run, and their values under the names without the prefix."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.values: dict[str, Tensor] = {}

    def sample(self, name: str, states: Any, observed: Tensor | None = None) -> Tensor:
        self.values[name] = pyro.sample(
            self.prefix + name, states, obs=observed, infer={"enumerate": "parallel"}
        )
        return self.values[name]


def _new_scope() -> str:
    return f"sbn_{uuid.uuid4().hex[:12]}"


def _logit(
    units: Sequence[Tensor],
    parents: tuple[int, ...],
    weights: Tensor,
    bias: Tensor,
    stacks: dict[tuple[int, ...], Tensor],
) -> Tensor:
    """One unit's logit, from its own parents alone so that its table stays small."""
    if parents not in stacks:
        values = [units[parent] for parent in parents]
        if len({value.shape for value in values}) != 1:
            # Enumerated parents lie along different axes; adding them in turn builds one table.
            return sum(map(torch.mul, values, weights.unbind(-1)), bias)
        stacks[parents] = torch.stack(values, dim=-1)
    return (stacks[parents] * weights).sum(-1) + bias


def _categorical(mass: Tensor) -> Any:
    # Logits, since Categorical clamps probabilities away from 0. A row without mass follows an
    # impossible value, which enumeration visits too; any distribution serves there.
    return dist.Categorical(logits=torch.where(mass.sum(-1, keepdim=True) > 0, mass.log(), 0))


def _output(variable: Variable, logits: Sequence[Tensor], like: Tensor) -> Any:
    """The distribution of an output's position. Unused codes count as its last state."""
    if variable.size == 2:
        return Bernoulli(logits=logits[0])
    units = torch.stack(torch.broadcast_tensors(*logits), dim=-1) if logits else like.new_zeros(0)
    return dist.Categorical(logits=state_log_probs(variable, units))

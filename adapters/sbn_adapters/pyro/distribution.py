"""A network as a Pyro distribution over y given x."""

from typing import Any

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from sbn_adapters.pyro.positions import as_positions
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.inference.sampling.forward import ForwardSampler
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import (
    MISSING,
    all_positions,
    check_table_size,
    combinations,
)

__all__ = ["NetworkDistribution"]


class NetworkDistribution(TorchDistribution):
    """p(y|x), with the hidden units summed out exactly.

    `x` holds positions, batch shape × inputs, and an event holds a position for each output.
    `log_prob` sums out outputs given as −1. `parameters`, in the order of `net.parameters`,
    replaces the network's own and receives gradients; its leading axes are batch axes too.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    has_enumerate_support = True

    def __init__(self, net: Network, x: Any, parameters: Tensor | None = None) -> None:
        if parameters is None:
            parameters = torch.tensor(net.parameters)
        if parameters.shape[-1:] != net.parameters.shape:
            raise ValueError(
                f"Expected {len(net.parameters)} parameters, got shape {tuple(parameters.shape)}."
            )
        self.net, self.parameters = net, parameters
        self.x = as_positions(x, net.inputs, "x")
        batch_shape = torch.broadcast_shapes(self.x.shape[:-1], parameters.shape[:-1])
        super().__init__(batch_shape, torch.Size([len(net.outputs)]), validate_args=False)

    @property
    def support(self) -> Any:
        last = torch.tensor([variable.size - 1 for variable in self.net.outputs])
        return constraints.independent(constraints.integer_interval(MISSING, last), 1)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "NetworkDistribution":
        x = self.x.expand(*batch_shape, self.x.shape[-1])
        return NetworkDistribution(self.net, x, self.parameters)

    def log_prob(self, value: Tensor) -> Tensor:
        net = self.net
        value = as_positions(value, net.outputs, "y", missing=True)
        shape = torch.broadcast_shapes(self.batch_shape, value.shape[:-1])
        x, y = _flat(self.x, shape), _flat(value, shape)
        log_probs = self.parameters.new_zeros(len(x))
        for rows, parameters in self._groups(shape):
            likelihood = Likelihood(
                net.wiring,
                net.inputs,
                net.outputs,
                x[rows],
                y[rows],
                start=parameters.detach().cpu().numpy(),
                trainable=np.full(len(parameters), parameters.requires_grad),
            )
            log_probs[rows] = likelihood(parameters).to(log_probs.dtype)
        return log_probs.reshape(shape)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Forward samples from torch's generator, at any width."""
        net, device = self.net, self.parameters.device
        shape = torch.Size(sample_shape) + self.batch_shape
        x, rng = _flat(self.x, shape), np.random.default_rng(int(torch.randint(2**62, ())))
        y = np.empty((len(x), len(net.outputs)), dtype=np.int64)
        for rows, parameters in self._groups(shape):
            values = parameters.cpu().numpy()
            own = Network.from_parameters(net.wiring, values, net.inputs, net.outputs)
            y[rows] = ForwardSampler(own, rng).outputs(x[rows])
        return torch.tensor(y, device=device).reshape(shape + self.event_shape)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every combination of output positions, in table order."""
        outputs = self.net.outputs
        check_table_size(
            combinations(outputs) * len(outputs), "The list of outputs", "Observe or sample them."
        )
        values = torch.tensor(all_positions(outputs), device=self.parameters.device)
        values = values.reshape(-1, *(1 for _ in self.batch_shape), len(outputs))
        return values.expand(-1, *self.batch_shape, -1) if expand else values

    def _groups(self, shape: torch.Size) -> list[tuple[Ints, Tensor]]:
        """Each vector of parameters, after the cases of a flattened `shape` that it serves."""
        vectors = self.parameters.double().reshape(-1, self.parameters.shape[-1])
        numbers = np.arange(len(vectors)).reshape(self.parameters.shape[:-1])
        order = np.argsort(np.broadcast_to(numbers, shape), axis=None, kind="stable")
        return list(zip(np.split(order, len(vectors)), vectors, strict=True)) if len(order) else []


def _flat(positions: Tensor, shape: torch.Size) -> Ints:
    columns = positions.shape[-1]
    return positions.expand(*shape, columns).reshape(shape.numel(), columns).cpu().numpy()

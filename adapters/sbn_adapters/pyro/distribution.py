"""A network as a Pyro distribution over y given x."""

import copy
import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from sbn_adapters.pyro.arguments import Columns, broadcast_shapes, torch_rng
from sbn_pgm.errors import EstimateWarning, TooLargeError
from sbn_pgm.inference.completion import complete, count_completions, has_real_gaps
from sbn_pgm.inference.exact.arithmetic import Log
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.exact.rows import log_prob_of_values
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.inference.predictor import Goal, predict_arrays
from sbn_pgm.inference.sampling.conditional import draw_given
from sbn_pgm.inference.sampling.forward import ForwardSampler
from sbn_pgm.model import Graph, Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import MISSING, all_positions, check_table_size, combinations

__all__ = ["NetworkDistribution"]

_LIKELY = -5.0
"""The log probability of a row from which forward draws soon hit it."""


class NetworkDistribution(TorchDistribution):
    """p(y|x), with the hidden units summed out exactly.

    An event holds the position of a state for each output. `log_prob` sums out those given as −1.

    Args:
        net: The network.
        x: Positions of states and real numbers, batch shape × inputs, or a DataFrame. Real inputs
            receive gradients. An input that is NaN is summed out under the prior, which for a
            real one takes draws, with an `EstimateWarning`.
        parameters: Replace `net.parameters`, in the same order, and receive gradients. Their
            leading axes are batch axes too. Results take their dtype, by default float64, and
            their device, by default that of `x`.
        validate_args: Whether `log_prob` refuses a value outside the support, as it does by
            default, or gives it log probability −∞.
        graph: The graph that `parameters` are for, if it has more connections than the network's.
        trainable: Which of them need gradients, by default all.

    Example:
        >>> from sbn_pgm import Real
        >>> net = Network([([[2.0]], [0.0])], [Real("score")])
        >>> score = torch.zeros(1, requires_grad=True)
        >>> NetworkDistribution(net, score).log_prob(torch.tensor([1])).backward()
        >>> score.grad
        tensor([1.])
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    has_enumerate_support = True

    def __init__(
        self,
        net: Network,
        x: Any,
        parameters: Tensor | None = None,
        validate_args: bool | None = None,
        *,
        graph: Graph | None = None,
        trainable: Any = True,
    ) -> None:
        check_network(net)
        inputs, self.graph = Columns(net.inputs, "x", net.compact_prior), graph or net.graph
        x = inputs.tensor(x, None if parameters is None else parameters.device)
        if parameters is None:
            parameters = torch.tensor(net.parameters, device=x.device)
        if parameters.shape[-1:] != (size := self.graph.wiring.size,):
            raise ValueError(f"Expected {size} parameters, got shape {tuple(parameters.shape)}.")
        self.net, self.parameters, self._trainable = net, parameters, trainable
        self.x = inputs.checked(x.double())
        self._outputs = Columns(net.outputs, "y")
        batch_shape = broadcast_shapes(x.shape[:-1], parameters.shape[:-1])
        super().__init__(batch_shape, torch.Size([len(net.outputs)]), validate_args=validate_args)

    @property
    def support(self) -> Any:
        last = self._outputs.bounds[1].to(self.x.device, torch.long)
        return constraints.independent(constraints.integer_interval(MISSING, last), 1)

    @property
    def mean(self) -> Tensor:
        """The expected position of each output: for two states, the probability of the second."""
        return self._moments()[0]

    @property
    def variance(self) -> Tensor:
        """The variance of each output's position."""
        return self._moments()[1]

    @property
    def mode(self) -> Tensor:
        """The most probable combination of positions."""
        x = to_numpy(_flat(self.x, self.batch_shape))
        modes = np.full((len(x), len(self.net.outputs)), MISSING)
        for cases, parameters in self._groups(self.batch_shape):
            net = self._network(parameters)
            modes[cases], exact, _ = predict_arrays(
                net, x[cases], Goal.MODE, seed=0, device=self.x.device
            )
            if not exact:
                raise TooLargeError(
                    "The exact mode of this network is out of reach; sbn.predict estimates it."
                )
        return self._events(modes, self.batch_shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "NetworkDistribution":
        expanded = copy.copy(self)
        expanded.x = self.x.expand(*batch_shape, -1)
        expanded._batch_shape = broadcast_shapes(self.batch_shape, batch_shape)
        return expanded

    def log_prob(self, value: Any) -> Tensor:
        """The exact log p(y|x) of positions, [..., outputs], or of the states in a DataFrame."""
        value = self._outputs.tensor(value, self.x.device)
        if (outside := self._outputs.outside(value)).any() and self._validate_args:
            self._outputs.checked(value)
        positions = value.nan_to_num(MISSING).long().masked_fill(outside, 0)
        shape = broadcast_shapes(self.batch_shape, value.shape[:-1])
        x, y = _flat(self.x, shape), to_numpy(_flat(positions, shape))
        log_probs = self.parameters.new_zeros(len(x))
        # The engine makes some tensors on the default device, which may be another one.
        with nullcontext() if x.device == torch.get_default_device() else x.device:
            for cases, parameters in self._groups(shape):
                log_probs[cases] = self._log_probs(x[cases], y[cases], parameters).to(log_probs)
        # No x is infinite. But TraceGraph_ELBO follows torch's operations to learn which sites a
        # term depends on, and would lose the trail of x where the engine turns to NumPy.
        impossible = outside.any(-1) | self.x.isinf().any(-1)
        return log_probs.reshape(shape).masked_fill(impossible, -torch.inf)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Forward samples, seeded from torch's generator, at any width."""
        net, shape = self.net, torch.Size(sample_shape) + self.batch_shape
        rng = torch_rng()
        x = complete(net.encoding, net.compact_prior, to_numpy(_flat(self.x, shape)), 1, rng).x
        y = np.empty((len(x), len(net.outputs)), dtype=np.int64)
        for cases, parameters in self._groups(shape):
            y[cases] = ForwardSampler(self._network(parameters), rng).outputs(x[cases])
        return self._events(y, shape)

    def posterior(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """`log_prob(y)`, and a draw of all nodes given x and `y`, batch shape × nodes."""
        logs, shape, graph, rng = self.log_prob(y), self.batch_shape, self.graph, torch_rng()
        x, y = _flat(self.x, shape), _flat(self._outputs.positions(y), shape)
        nodes, is_likely = np.empty((len(x), graph.node_count)), bool(logs.median() > _LIKELY)
        for cases, parameters in self._groups(shape):
            net, inputs, outputs = self._network(parameters), to_numpy(x[cases]), to_numpy(y[cases])
            findings = Findings.of_rows(graph, _with_reals(net, inputs, outputs, rng), outputs)
            filled, nodes[cases], _ = draw_given(net, findings, 1, rng, is_likely=is_likely)
            nodes[cases, : graph.first_hidden] = filled
        return logs, logs.new_tensor(nodes).reshape(*shape, -1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every combination of output positions, in table order."""
        outputs = self.net.outputs
        check_table_size(
            combinations(outputs) * len(outputs), "The list of outputs", "Observe or sample them."
        )
        values = self._events(all_positions(outputs), (-1, *(1 for _ in self.batch_shape)))
        return values.expand(-1, *self.batch_shape, -1) if expand else values

    def _log_probs(self, x: Tensor, y: Ints, parameters: Tensor) -> Tensor:
        """log p(y|x) of rows under one vector of parameters."""
        net, values, gradients = self.net, to_numpy(x), torch.is_grad_enabled()
        encoding, prior = net.encoding, net.compact_prior
        is_estimate = has_real_gaps(encoding, prior, values).any()
        if is_estimate:
            message = "Missing real inputs are averaged over draws, so this is an estimate."
            warnings.warn(message, EstimateWarning, stacklevel=3)
        to_inputs = gradients and x.requires_grad and bool(encoding.is_real.any())
        trainable = np.full(len(parameters), gradients and parameters.requires_grad)
        if not (to_inputs or trainable.any()):
            options: Any = {"device": x.device, "exact": not is_estimate}
            scores = log_prob_of_values(self._network(parameters), values, y, **options)
            return x.new_tensor(scores.log_probs)
        check_table_size(
            int(count_completions(encoding, prior, values).sum()),
            "The list of ways to fill the missing inputs",
            "Leave out the rows with the most gaps.",
        )
        filled, trainable = complete(encoding, prior, values), trainable & self._trainable
        options = {"start": to_numpy(parameters), "trainable": trainable}
        sides = self.graph, net.inputs, net.outputs, filled.x, y[filled.rows]
        likelihood, given = Likelihood(*sides, **options, input_gradients=to_inputs), x[filled.rows]
        filled_x = given.where(~given.isnan(), x.new_tensor(filled.x)) if to_inputs else None
        logs = likelihood(parameters, x=filled_x) + x.new_tensor(filled.log_weights)
        totals = x.new_full([len(x)], -torch.inf)
        return logs if len(logs) == len(x) else Log().add_at(totals, filled.rows, logs)

    def _moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance, from the probability of each output with the rest missing."""
        means, variances = [], []
        for place, variable in enumerate(self.net.outputs):
            y = np.full((variable.size, len(self.net.outputs)), np.nan)
            y[:, place] = np.arange(variable.size)
            events = self._events(y, (-1, *(1 for _ in self.batch_shape)))
            probs, positions = self.log_prob(events).exp(), events[..., place].long()
            means.append((probs * positions).sum(0))
            variances.append((probs * (positions - means[-1]) ** 2).sum(0))
        return torch.stack(means, dim=-1), torch.stack(variances, dim=-1)

    def _groups(self, shape: torch.Size) -> list[tuple[Ints, Tensor]]:
        """Each vector of parameters, after the cases of a flattened `shape` that it serves."""
        vectors = self.parameters.double().reshape(-1, self.parameters.shape[-1])
        numbers = np.arange(len(vectors)).reshape(self.parameters.shape[:-1])
        order = np.argsort(np.broadcast_to(numbers, shape), axis=None, kind="stable")
        return list(zip(np.split(order, len(vectors)), vectors, strict=True)) if len(order) else []

    def _network(self, parameters: Tensor) -> Network:
        net = self.net
        return Network.from_parameters(
            self.graph, to_numpy(parameters), net.compact_prior, causal=net.causal
        )

    def _events(self, positions: Ints, shape: tuple[int, ...]) -> Tensor:
        return torch.as_tensor(positions, device=self.x.device).reshape(*shape, *self.event_shape)


def _with_reals(net: Network, x: Floats, y: Ints, rng: np.random.Generator) -> Floats:
    """`x`, with real gaps filled by one of the draws that `log_prob` averages, chosen given `y`."""
    filled = complete(net.encoding, net.compact_prior, x, only_reals=True)
    if len(filled.x) == len(x):
        return filled.x
    logs = filled.log_weights + log_prob_of_values(net, filled.x, y[filled.rows]).log_probs
    return filled.x[np.lexsort((-logs - rng.gumbel(size=len(logs)), filled.rows))[filled.starts]]


def _flat(values: Tensor, shape: torch.Size) -> Tensor:
    """[..., columns] broadcast to the batch `shape`, as cases × columns."""
    columns = values.shape[-1]
    return values.expand(*shape, columns).reshape(shape.numel(), columns)

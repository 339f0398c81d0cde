"""What training may change: free *values*, from which a network's parameters follow."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from sbn_pgm.constructions.sharing import has_logits, sharing_parameters
from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.standardization import Standardization, standardization
from sbn_pgm.learning.starts import random_start, weight_sizes
from sbn_pgm.model import Graph, Network, Observations, Prior, Wiring
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Logits", "Parameterization", "Weights", "full_shape"]


class Parameterization(ABC):
    """The networks on `graph` whose parameters are a constant plus `matrix @ values`.

    Under a `max_weight`, `parameters` departs from that formula, and `matrix` is the derivative
    with the correction held still.
    """

    matrix: sparse.csr_array
    start: Floats
    centre: Floats
    """The mean of the prior on the values."""
    unit: float = 1.0
    """The size of a change that matters, which sets a default learning rate."""
    trainable: NDArray[np.bool_] | None = None
    """Which parameters the values can change, if not all."""
    max_weight: float | None = None
    """A construction's budget: no weight or bias gets larger."""
    is_bounded = False
    """Whether some values are not allowed, so that each step must be followed by `project`."""
    is_random = False
    """Whether the start is random, so that another one may be tried."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.wiring = graph, graph.wiring
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.encoding, self.heads = graph.encoding, graph.heads

    @abstractmethod
    def parameters(self, values: Floats) -> Floats:
        """The weights and biases for `values`."""

    @abstractmethod
    def project(self, values: Floats) -> Floats:
        """The allowed values that give the same network as `values`."""

    @abstractmethod
    def network(self, values: Floats, prior: Prior | None) -> Network:
        """The network for `values`, with that model of its inputs."""


class Weights(Parameterization):
    """A weight for each connection of any graph and a bias for each unit, and then any trends.

    The values are those for standardised parents. So a step in a weight does not shift its unit's
    mean logit as well, and the units of a real input do not matter.

    Args:
        graph: The connections, which all stay trainable, also where their weight is 0.
        rows: What the parents are standardised over.
        trends: Connections × trends: what each trend adds to the standardised weights.
        causal: Whether the user gave the edges.
    """

    def __init__(
        self,
        graph: Graph,
        rows: Observations | Standardization,
        trends: sparse.csr_array | None = None,
        *,
        causal: bool = False,
    ) -> None:
        super().__init__(graph)
        wiring, self.causal = graph.wiring, causal
        self.standard = rows if isinstance(rows, Standardization) else standardization(graph, rows)
        self.trends = sparse.csr_array((wiring.connections, 0)) if trends is None else trends
        self.start = self.centre = np.zeros(wiring.size + self.trends.shape[1])

    @classmethod
    def of(cls, net: Network, rows: Observations) -> "Weights":
        """Every connection and bias of `net`, starting from their present values."""
        graph, parameters = full_shape(net)
        weights = cls(graph, rows, causal=net.causal)
        weights.start = weights.centre = weights.values(parameters)
        # Small steps, so that what the network already knows survives the first few.
        weights.unit = weight_sizes(int(np.bincount(graph.wiring.children).max(initial=1))) / 2
        if net.construction is not None and net.construction.max_weight is not None:
            weights.max_weight, weights.is_bounded = net.construction.max_weight, True
        return weights

    def randomize(self, rng: np.random.Generator) -> "Weights":
        """Set `start` to a new `random_start`, and return these weights."""
        values = random_start(self.graph, self.standard, rng)
        self.start, self.is_random = np.pad(values, (0, self.trends.shape[1])), True
        return self

    @cached_property
    def sizes(self) -> Floats:
        """For each unit, the size of weight with which all inputs give a logit of about ± 1."""
        standard, inputs = self.standard, slice(self.wiring.widths[0])
        total = (standard.variances / standard.spreads**2)[inputs].sum()
        return 1 / (standard.spreads * np.sqrt(max(1, total)))

    @cached_property
    def trended(self) -> Ints:
        """For each trend, one of the connections that it adds to."""
        by_trend = self.trends.tocsc()
        return by_trend.indices[by_trend.indptr[:-1]]

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """It gives weight = value / scale, and bias = value − Σ weight × mean."""
        return self.folded(1 / self.standard.scales, self.standard.means / self.standard.scales)

    def folded(self, factors: Floats, offsets: Floats) -> sparse.csr_array:
        """Parameters × values, for parents whose standardised value is parent × factor − offset."""
        wiring, every = self.wiring, np.arange(self.wiring.size)
        biases = np.ones(wiring.size - wiring.connections)
        entries = np.concatenate([factors[wiring.parents], biases, -offsets[wiring.parents]])
        rows = np.concatenate([every, wiring.bias_index(wiring.children)])
        columns = np.concatenate([every, every[: wiring.connections]])
        square = sparse.csr_array((entries, (rows, columns)), (wiring.size, wiring.size))
        square.eliminate_zeros()
        if not self.trends.shape[1]:
            return square
        return sparse.hstack([square, square[:, : wiring.connections] @ self.trends], format="csr")

    def parameters(self, values: Floats) -> Floats:
        parameters, limit = self.matrix @ values, self.max_weight
        return parameters if limit is None else parameters.clip(-limit, limit)

    def values(self, parameters: Floats) -> Floats:
        """The values, with trends of 0, that give these weights and biases."""
        wiring, standard = self.wiring, self.standard
        weights, biases = np.split(parameters, [wiring.connections])
        children, means = wiring.children - wiring.widths[0], standard.means[wiring.parents]
        biases = biases + np.bincount(children, weights * means, len(biases))
        trends = np.zeros(self.trends.shape[1])
        return np.concatenate([weights * standard.scales[wiring.parents], biases, trends])

    def project(self, values: Floats) -> Floats:
        return self.values(self.parameters(values))

    def network(self, values: Floats, prior: Prior | None) -> Network:
        parameters = self.parameters(values)
        return Network.from_parameters(self.graph, parameters, prior, causal=self.causal)


class Logits(Parameterization):
    """The 2^d(2^s − 1) sharing logits of a construction (Theorems 2 and 13), which stays one."""

    is_bounded = True

    def __init__(self, net: Network) -> None:
        self.sharing = sharing = sharing_parameters(net)
        super().__init__(net.graph.with_wiring(sharing.wiring))
        self.matrix, self.trainable = sharing.matrix, sharing.trainable
        self.start = self.centre = sharing.logits
        self.max_weight, self._entries = sharing.max_weight, sharing.matrix.tocoo()

    def parameters(self, values: Floats) -> Floats:
        return self.sharing.parameters(values)

    def project(self, values: Floats) -> Floats:
        return values.clip(-self.sharing.margin, self.sharing.margin)

    def network(self, values: Floats, prior: Prior | None) -> Network:
        return self.sharing.network(values).with_prior(prior)

    def as_tensor(self, values: Tensor) -> Tensor:
        """`parameters` with gradients: [..., parameters] from [..., values], on their device."""
        arrays = self.sharing.base, self._entries.data, *np.array(self._entries.coords, np.int64)
        base, slopes, rows, columns = (torch.tensor(a, device=values.device) for a in arrays)
        terms = slopes.to(values) * values.index_select(-1, columns)
        linear = base.to(values).expand(*values.shape[:-1], -1).index_add(-1, rows, terms)
        if self.max_weight is None:
            return linear
        budgeted = np.apply_along_axis(self.parameters, -1, values.detach().cpu().double().numpy())
        return linear + (linear.new_tensor(budgeted) - linear.detach())


def full_shape(net: Network) -> tuple[Graph, Floats]:
    """The graph and the parameters of `net`, with every connection that its construction has.

    Equal probabilities in the target give weights of 0, which the network has dropped but which
    training may need.
    """
    wiring, record = net.wiring, net.construction
    if has_logits(net):
        try:
            shape = sharing_parameters(net).wiring
        except TooLargeError:  # A piece of a Bayesian network is too wide to find its table.
            return net.graph, net.parameters
        more = shape.children * shape.units + shape.parents
    elif record is not None and record.method == "shallow-tuned" and record.edges is None:
        # A tuned network has no logits: its hidden units read every input and feed the last output.
        shape = Wiring.dense(net.widths)
        more = shape.children * shape.units + shape.parents
        more = more[(shape.parents < net.d) | (shape.children == shape.units - 1)]
    else:
        return net.graph, net.parameters
    present = wiring.children * wiring.units + wiring.parents
    both = np.union1d(present, more)
    parameters = np.concatenate([np.zeros(len(both)), net.biases])
    parameters[np.searchsorted(both, present)] = net.parameters[: len(present)]
    return net.graph.with_wiring(Wiring(net.widths, *np.divmod(both, wiring.units))), parameters

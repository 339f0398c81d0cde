"""What training may change: free values, of which a network's parameters are an affine function."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sbn_pgm.constructions.sharing import Sharing, has_logits
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.tables import Observations
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.learning.data import moments
from sbn_pgm.learning.starts import random_start, weight_sizes
from sbn_pgm.model import Graph, Input, Network, Prior, Real, Variable, Wiring
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.heads import OutputHeads

__all__ = [
    "Affine",
    "Parameterization",
    "Standardization",
    "all_weights",
    "random_weights",
    "sharing_logits",
]

_MAX_CONNECTIONS = 2**22
_MUTING = 1e12
"""Divides the weights of a real input that was constant. Only the optimiser's jitter sets them, and
a new row's value may be any number of units away."""


class Standardization(NamedTuple):
    """The first layer is trained on (features − means) / scales. Only real inputs are scaled."""

    means: Floats
    scales: Floats
    variances: Floats
    """Those of the result, over the training rows."""


@dataclass(frozen=True, eq=False)
class Parameterization:
    """The networks with parameters `base + matrix @ values` on `wiring`.

    Under a budget for the weights, `parameters` departs from that formula, and `matrix` is the
    derivative with the correction held still.
    """

    wiring: Wiring
    inputs: tuple[Input, ...]
    outputs: tuple[Variable, ...]
    base: Floats
    matrix: sparse.csr_array
    start: Floats
    centre: Floats
    """The mean of the prior on the values."""
    weights: int
    """How many of the values, the first ones, are weights."""
    unit: float
    """The size of a change that matters, which sets a default learning rate."""
    sharing: Sharing | None = None
    """Set if the values are the sharing logits of a construction."""
    features: Standardization | None = None
    """Set otherwise. The values are then a weight for each connection and a bias for each unit,
    for standardised features and for hidden units less ½. So a step in a weight does not shift its
    unit's mean logit as well, and the units of a real input do not matter."""
    is_random: bool = False
    """Whether the start is random, on dense layers."""
    max_weight: float | None = None
    """Under free weights, the construction's budget: no weight or bias gets larger."""

    @property
    def feature_norm(self) -> float:
        """The root mean square length of a row's standardised features, and at least ½."""
        variance = 0 if self.features is None else self.features.variances.sum()
        return float(np.sqrt(max(variance, 0.25)))

    @property
    def limit(self) -> float:
        """The values stay within ± this."""
        return np.inf if self.sharing is None else self.sharing.margin

    @property
    def is_bounded(self) -> bool:
        """Whether some values are not allowed."""
        return self.sharing is not None or self.max_weight is not None

    @cached_property
    def encoding(self) -> InputEncoding:
        """The features of the inputs."""
        return InputEncoding.of_width(self.inputs, self.wiring.widths[0])

    @cached_property
    def heads(self) -> OutputHeads:
        """The heads of the outputs."""
        return OutputHeads.of_width(self.outputs, self.wiring.widths[-1])

    def parameters(self, values: Floats) -> Floats:
        """The weights and biases for `values`."""
        if self.sharing is not None:
            return self.sharing.parameters(values)
        parameters = self.base + self.matrix @ values
        if self.max_weight is not None:
            return parameters.clip(-self.max_weight, self.max_weight)
        return parameters

    def project(self, values: Floats) -> Floats:
        """The allowed values that give the same network as `values`."""
        if self.features is None:
            return values.clip(-self.limit, self.limit)
        return _standardize(self.wiring, self.features, self.parameters(values))

    def likelihood(self, x: Floats, y: Ints, device: torch.device | None = None) -> Likelihood:
        """The engine's log p(y|x), planned for the parameters that the values can change."""
        return Likelihood(
            self.wiring,
            self.inputs,
            self.outputs,
            x,
            y,
            start=self.parameters(self.start),
            trainable=None if self.sharing is None else self.sharing.trainable,
            device=device,
        )

    def network(self, values: Floats, prior: Prior | None) -> Network:
        """The network for `values`; a construction stays one."""
        if self.sharing is not None:
            return self.sharing.network(values).with_prior(prior)
        parameters = self.parameters(values)
        graph = Graph.of_wiring(self.wiring, self.inputs, self.outputs)
        return Network.from_parameters(graph, parameters, prior)


class Affine:
    """`Parameterization.parameters` for tensors, with gradients."""

    def __init__(self, parameterization: Parameterization, device: torch.device) -> None:
        self._own = parameterization
        base, matrix = parameterization.base, parameterization.matrix.tocoo()
        self._base, self._slopes, self._rows, self._columns = (
            torch.tensor(array, device=device)
            for array in (base, matrix.data, matrix.row.astype(int), matrix.col.astype(int))
        )

    def __call__(self, values: Tensor) -> Tensor:
        terms = self._slopes * values.index_select(0, self._columns)
        linear, own = self._base.index_add(0, self._rows, terms), self._own
        if (own.sharing or own).max_weight is None:
            return linear
        budgeted = linear.new_tensor(own.parameters(values.detach().cpu().numpy()))
        return linear + (budgeted - linear.detach())


def random_weights(
    rows: Observations, hidden: Sequence[int], rng: np.random.Generator
) -> Parameterization:
    """Dense layers from a random start, with one-hot inputs and softmax outputs."""
    encoding, heads = InputEncoding(rows.inputs, True), OutputHeads(rows.outputs, True)
    widths = [encoding.width, *hidden, heads.width]
    if (connections := sum(m * n for m, n in pairwise(widths))) > _MAX_CONNECTIONS:
        raise TooLargeError(
            f"Expected at most {_MAX_CONNECTIONS:,} connections to train, got {connections:,}. "
            "Use fewer or narrower hidden layers."
        )
    wiring, features = Wiring.dense(widths), _standardization(encoding, rows)
    features.scales[_constant_reals(encoding, features)] *= _MUTING
    return Parameterization(
        wiring,
        rows.inputs,
        rows.outputs,
        base=np.zeros(wiring.size),
        matrix=_unstandardize(wiring, features),
        start=random_start(rows, widths, features.variances > 0, rng),
        centre=np.zeros(wiring.size),
        weights=connections,
        unit=weight_sizes(max(widths[:-1])),
        features=features,
        is_random=True,
    )


def all_weights(net: Network, rows: Observations) -> Parameterization:
    """Every connection and bias of `net`, with the features standardised over `rows`."""
    wiring, parameters = net.wiring, net.parameters
    if has_logits(net):
        # Equal sharing logits give a weight of 0, which the network has dropped but may now need.
        wiring, parameters = _widened(net, Sharing(net).wiring)
    features = _standardization(net.encoding, rows)
    start = _standardize(wiring, features, parameters)
    return Parameterization(
        wiring,
        net.inputs,
        net.outputs,
        base=np.zeros(wiring.size),
        matrix=_unstandardize(wiring, features),
        start=start,
        centre=start,
        weights=wiring.connections,
        # Small steps, so that what the network already knows survives the first few.
        unit=weight_sizes(int(np.bincount(wiring.children).max(initial=1))) / 2,
        features=features,
        max_weight=None if net.construction is None else net.construction.max_weight,
    )


def sharing_logits(net: Network) -> Parameterization:
    """The 2^d(2^s − 1) sharing logits of a construction (Theorems 2 and 13)."""
    own = Sharing(net)
    return Parameterization(
        own.wiring,
        net.inputs,
        net.outputs,
        base=own.base,
        matrix=own.matrix,
        start=own.logits,
        centre=own.logits,
        weights=0,
        unit=1,
        sharing=own,
    )


def _standardization(encoding: InputEncoding, rows: Observations) -> Standardization:
    means, scales, variances = (np.ones(encoding.width) for _ in range(3))
    for place, (variable, own) in enumerate(zip(rows.inputs, encoding.slices, strict=True)):
        column = rows.x[:, place]
        if isinstance(variable, Variable):
            seen = ~np.isnan(column)
            tally = np.bincount(column[seen].astype(np.int64), rows.counts[seen], variable.size)
            occurring = np.flatnonzero(tally)
            states = InputEncoding([variable], encoding.one_hot).features(occurring[:, None])
            means[own] = tally[occurring] @ states / (tally[occurring].sum() or 1)
            variances[own] = means[own] * (1 - means[own])
        else:
            mean, deviation = moments(column, rows.counts)
            # Dividing a constant by its own size keeps its rounding errors small in the gradient.
            means[own], scales[own] = mean, deviation or max(abs(mean), variable.scale)
            variances[own] = deviation > 0
    return Standardization(means, scales, variances)


def _constant_reals(encoding: InputEncoding, features: Standardization) -> list[int]:
    """The features of real inputs that are the same in every row, also where they are missing."""
    return [
        own.start
        for variable, own in zip(encoding.variables, encoding.slices, strict=True)
        if isinstance(variable, Real)
        and not features.variances[own.start]
        and np.isclose(variable.mean or 0, features.means[own.start], atol=0)
    ]


def _of_parents(wiring: Wiring, features: Standardization) -> tuple[Floats, Floats]:
    """For each connection, the mean and the scale by which its parent is standardised."""
    others = wiring.units - wiring.widths[0]
    means = np.concatenate([features.means, np.full(others, 0.5)])
    scales = np.concatenate([features.scales, np.ones(others)])
    return means[wiring.parents], scales[wiring.parents]


def _standardize(wiring: Wiring, features: Standardization, parameters: Floats) -> Floats:
    """The values for these weights and biases."""
    means, scales = _of_parents(wiring, features)
    weights, biases = np.split(parameters, [wiring.connections])
    shifts = np.bincount(wiring.children - wiring.widths[0], weights * means, len(biases))
    return np.concatenate([weights * scales, biases + shifts])


def _unstandardize(wiring: Wiring, features: Standardization) -> sparse.csr_array:
    """The matrix that gives weight = value / scale, and bias = value − Σ weight × mean."""
    means, scales = _of_parents(wiring, features)
    every = np.arange(wiring.size)
    entries = np.concatenate([1 / scales, np.ones(wiring.size - len(scales)), -means / scales])
    rows = np.concatenate([every, wiring.bias_index(wiring.children)])
    columns = np.concatenate([every, every[: len(scales)]])
    return sparse.csr_array((entries, (rows, columns)), (wiring.size, wiring.size))


def _widened(net: Network, other: Wiring) -> tuple[Wiring, Floats]:
    """The network on its own connections and those of `other`."""
    own, more = (w.children * w.units + w.parents for w in (net.wiring, other))
    both = np.union1d(own, more)
    parameters = np.concatenate([np.zeros(len(both)), net.parameters[len(own) :]])
    parameters[np.searchsorted(both, own)] = net.parameters[: len(own)]
    return Wiring(net.widths, *np.divmod(both, other.units)), parameters

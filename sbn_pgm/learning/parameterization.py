"""What training may change: free values, of which a network's parameters are an affine function."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.tables import Observations
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.learning.data import moments
from sbn_pgm.model import Input, Network, Prior, Variable, Wiring
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.heads import OutputHeads

__all__ = [
    "Affine",
    "Parameterization",
    "all_weights",
    "has_sharing",
    "random_weights",
    "sharing_logits",
]

_MAX_CONNECTIONS = 2**22


class Standardization(NamedTuple):
    """The first layer is trained on (features − means) / scales. Only real inputs are scaled."""

    means: Floats
    scales: Floats


@dataclass(frozen=True, eq=False)
class Parameterization:
    """The networks with parameters `base + matrix @ values` on `wiring`.

    The prior on the values is centred at `centre`. The first `weights` of them are weights, and
    `unit` is the size of a change that matters, which sets the default learning rate.
    """

    wiring: Wiring
    inputs: tuple[Input, ...]
    outputs: tuple[Variable, ...]
    base: Floats
    matrix: sparse.csr_array
    start: Floats
    centre: Floats
    weights: int
    unit: float
    sharing: Sharing | None = None
    standardization: Standardization | None = None
    """Set for a random start, whose values are dense layers over standardised features."""

    @property
    def limit(self) -> float:
        """The values stay within ± this."""
        return np.inf if self.sharing is None else self.sharing.margin

    def parameters(self, values: Floats) -> Floats:
        """The weights and biases for `values`."""
        return self.base + self.matrix @ values

    def likelihood(self, x: Floats, y: Ints, device: torch.device | None = None) -> Likelihood:
        """The engine's log p(y|x), planned for the parameters that the values can change."""
        return Likelihood(
            self.wiring,
            self.inputs,
            self.outputs,
            x,
            y,
            start=self.parameters(self.start),
            trainable=np.diff(self.matrix.indptr) > 0,
            device=device,
        )

    def network(self, values: Floats, prior: Prior) -> Network:
        """The network for `values`; a construction stays one."""
        if self.sharing is not None:
            return self.sharing.network(values).with_prior(prior)
        parameters = self.parameters(values)
        return Network.from_parameters(self.wiring, parameters, self.inputs, self.outputs, prior)


class Affine:
    """`Parameterization.parameters` for tensors, with gradients."""

    def __init__(self, parameterization: Parameterization, device: torch.device) -> None:
        matrix = parameterization.matrix.tocoo()
        self._base, self._slopes, self._rows, self._columns = (
            torch.tensor(array, device=device)
            for array in (
                parameterization.base,
                matrix.data,
                matrix.row.astype(int),
                matrix.col.astype(int),
            )
        )

    def __call__(self, values: Tensor) -> Tensor:
        terms = self._slopes * values.index_select(0, self._columns)
        return self._base.index_add(0, self._rows, terms)


def random_weights(
    rows: Observations, hidden: Sequence[int], rng: np.random.Generator
) -> Parameterization:
    """Dense layers from a random start.

    Inputs are one-hot or real, and outputs of over two states have a softmax. The values are the
    weights and biases for standardised features and for hidden units less ½, so that a step in a
    weight does not shift the unit's mean logit as well.
    """
    encoding, heads = InputEncoding(rows.inputs, True), OutputHeads(rows.outputs, True)
    widths = [encoding.width, *hidden, heads.width]
    if (connections := sum(m * n for m, n in pairwise(widths))) > _MAX_CONNECTIONS:
        raise TooLargeError(
            f"Expected at most {_MAX_CONNECTIONS:,} connections to train, got {connections:,}. "
            "Use fewer or narrower hidden layers."
        )
    wiring = Wiring.dense(widths)
    means, spreads = np.full(wiring.units, 0.5), np.ones(wiring.units)
    for unit, column in enumerate(encoding.features(rows.x).T):
        means[unit], spread = moments(column, rows.counts)
        spreads[unit] = spread if encoding.is_real[encoding.owners[unit]] else 1
    slopes = np.r_[1 / spreads[wiring.parents], np.ones(wiring.size - connections)]
    places = wiring.bias_index(wiring.children), np.arange(connections)
    centring = sparse.csr_array((-(means / spreads)[wiring.parents], places), (wiring.size,) * 2)
    scales = _scales(wiring)
    start = np.zeros(wiring.size)
    start[:connections] = rng.normal(0, scales)
    start[-widths[-1] :] = _marginal_logits(rows, heads)
    zeros = np.zeros(wiring.size)
    return Parameterization(
        wiring,
        rows.inputs,
        rows.outputs,
        base=zeros,
        matrix=sparse.diags_array(slopes, format="csr") + centring,
        start=start,
        centre=zeros,
        weights=connections,
        unit=scales.min(initial=1),
        standardization=Standardization(means[: widths[0]], spreads[: widths[0]]),
    )


def all_weights(net: Network) -> Parameterization:
    """Every connection and bias of `net`."""
    wiring, start = net.wiring, net.parameters
    if has_sharing(net):
        # Equal sharing logits give a weight of 0, which the network has dropped but may now need.
        wiring, start = _widened(net, Sharing(net).wiring)
    zeros, matrix = np.zeros(wiring.size), sparse.eye_array(wiring.size, format="csr")
    # Small steps, so that what the network already knows survives the first few.
    unit = _scales(wiring).min(initial=1) / 2
    return Parameterization(
        wiring, net.inputs, net.outputs, zeros, matrix, start, start, wiring.connections, unit
    )


def has_sharing(net: Network) -> bool:
    """Whether `net` is a construction with sharing logits."""
    return net.construction is not None and net.construction.method in ("deep", "shallow")


def sharing_logits(net: Network) -> Parameterization:
    """The 2^d(2^s − 1) sharing logits of a construction (Theorems 2 and 13)."""
    own = Sharing(net)
    return Parameterization(
        own.wiring, net.inputs, net.outputs, own.base, own.matrix, own.logits, own.logits, 0, 1, own
    )


def _widened(net: Network, other: Wiring) -> tuple[Wiring, Floats]:
    """The network on its own connections and those of `other`."""
    own, more = (w.children * w.units + w.parents for w in (net.wiring, other))
    both = np.union1d(own, more)
    parameters = np.concatenate([np.zeros(len(both)), net.parameters[len(own) :]])
    parameters[np.searchsorted(both, own)] = net.parameters[: len(own)]
    return Wiring(net.widths, *np.divmod(both, other.units)), parameters


def _scales(wiring: Wiring) -> Floats:
    """For each connection, the size of weight that gives its unit logits of about ± 1."""
    parents = np.bincount(wiring.children)[wiring.children]
    return np.minimum(1, 2 / np.sqrt(parents))


def _marginal_logits(rows: Observations, heads: OutputHeads) -> Floats:
    """The output biases that give each output its frequencies."""
    shares, logits = rows.counts / rows.counts.sum(), np.zeros(heads.width)
    for variable, column, own in zip(rows.outputs, rows.y.T, heads.slices, strict=True):
        seen = column != MISSING
        logs = np.log(np.bincount(column[seen], shares[seen], variable.size) + 0.002)
        logits[own] = logs - logs.mean() if variable.size > 2 else np.diff(logs)
    return logits

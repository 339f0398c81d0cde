"""The trained values as dense layers of tensors, and the probabilities of a batch under them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, softplus

from sbn_pgm.learning.parameterization import Logits, Parameterization, Weights
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import check_table_size
from sbn_pgm.model.heads import OutputHeads

__all__ = ["DenseLayers", "Layers", "Matrices", "bernoulli", "log_bernoulli", "sent"]

_MAX_FLOAT32_VALUE = 1e3
"""Past this, float32 would lose the small differences between large weights."""


class Matrices(NamedTuple):
    """A network's parameters. Layer 0 is the inputs, and the last is the outputs."""

    weights: dict[tuple[int, int], Tensor]
    """Units × parents, for each pair of a layer and one that feeds it: the one before and, for the
    outputs, perhaps the inputs (direct weights) and the outputs themselves (links)."""
    biases: list[Tensor]
    """Those of each layer after the inputs."""


class DenseLayers:
    """Called with the values of a parameterization, gives `Matrices` for standardised features.

    Hidden nodes that make no layers of binary units are taken as outputs, joined by links.
    """

    def __init__(self, trained: Parameterization, device: torch.device) -> None:
        graph, wiring, self.device = trained.graph, trained.wiring, device
        depths = graph.depths[graph.first_hidden : graph.first_output]
        hidden = wiring.widths[1:-1] if graph.is_layered else np.bincount(depths)[1:].tolist()
        for layers in hidden, ():
            widths = wiring.widths[0], *layers, sum(wiring.widths[1:]) - sum(layers)
            starts, last = np.cumsum((0, *widths)), len(widths) - 1
            after, before = starts.searchsorted([wiring.children, wiring.parents], "right") - 1
            fits = (after == before + 1) | (after == last) & np.isin(before, (0, last))
            if fits.all() and widths[-1] == wiring.widths[-1]:
                break
        self.widths, self.sources = widths, before
        """The units of each layer, and the layer of each connection's parent."""
        pairs = {(layer + 1, layer) for layer in range(last)}
        self._pairs = sorted(pairs | {(last, int(n)) for n in np.unique(before[after == last])})
        self.has_links = (last, last) in self._pairs
        self._sizes = [widths[child] * widths[parent] for child, parent in self._pairs]
        firsts = np.zeros((last + 1, last + 1), dtype=np.int64)
        firsts[tuple(np.transpose(self._pairs))] = np.cumsum(self._sizes) - self._sizes
        rows, columns = wiring.children - starts[after], wiring.parents - starts[before]
        places = firsts[after, before] + rows * np.take(widths, before) + columns
        self._places = torch.tensor(places, device=device)
        """Where each connection stands among the entries of all the matrices, row by row."""
        self._is_full = graph.is_layered and sum(self._sizes) == wiring.connections

        self._logits = trained if isinstance(trained, Logits) else None
        self.means, self.scales = np.zeros(wiring.units), np.ones(wiring.units)
        if isinstance(trained, Weights):
            self.means, self.scales = trained.standard[:2]
        largest = np.abs(self._logits.sharing.base if self._logits else trained.start).max()
        self.dtype = torch.float64 if largest > _MAX_FLOAT32_VALUE else torch.float32
        self._centres = torch.tensor(self.means, dtype=self.dtype, device=device).split(widths)

    def __call__(self, values: Tensor) -> Matrices:
        widths, entries = self.widths, sum(self._sizes)
        check_table_size(entries, "The weights as dense matrices", "Use narrower layers.")
        values = self._logits.as_tensor(values.double()) if self._logits else values
        flat, *biases = values.to(self.dtype).split([len(self._places), *widths[1:]])
        if not self._is_full:
            flat = flat.new_zeros(entries).index_add_(0, self._places, flat)
        weights = {}
        for (child, parent), part in zip(self._pairs, flat.split(self._sizes), strict=True):
            weights[child, parent] = weight = part.reshape(widths[child], widths[parent])
            if parent:
                # The values are those for parents less their means, as the features are already.
                biases[child - 1] = biases[child - 1] - weight @ self._centres[parent]
        return Matrices(weights, biases)


class Layers:
    """The network as some rows see it. Their `features`, and their outputs `y` as links read them,
    only add to the biases.

    Attributes:
        weights: Units × parents, out of each hidden layer.
        biases: Those of each hidden layer and of the outputs, which may be rows × units.
    """

    def __init__(self, matrices: Matrices, heads: OutputHeads, features: Tensor, y: Ints) -> None:
        self.heads, self.features, self.y, last = heads, features, y, len(matrices.biases)
        self.weights = [matrices.weights[layer + 1, layer] for layer in range(1, last)]
        self.biases = list(matrices.biases)
        for (child, parent), weight in matrices.weights.items():
            if parent in (0, last):
                units = self.output_units() if parent else features
                self.biases[child - 1] = linear(units, weight) + self.biases[child - 1]

    def output_units(self) -> Tensor:
        """Rows × output units: 1 for those that are on."""
        heads = self.heads
        on = heads.ranks + (heads.widths == 1)[heads.owners]
        return sent(self.y[:, heads.owners] == on, self.features)

    def logits(self, hidden: list[Tensor]) -> list[Tensor]:
        """Those of each hidden layer and of the outputs, given the units of each hidden layer."""
        terms = zip(hidden, self.weights, self.biases[1:], strict=True)
        return [self.biases[0], *(linear(units, weight) + bias for units, weight, bias in terms)]

    def log_outputs(self, logits: Tensor) -> Tensor:
        """log p(y | logits), [..., rows], from the outputs' logits, [..., rows, units]."""
        return self.heads.log_prob(logits, self.y)

    def log_probs(self, hidden: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
        """log p(h | x) and log p(y | h, x) of each row; the arguments are rows × all hidden units.

        A unit's own term is linear in its value, so that term takes its posterior probability in
        `probs` instead. The mean stays the same, and the gradient is less noisy.
        """
        widths = [weight.shape[1] for weight in self.weights]
        *logits, last = self.logits([*hidden.split(widths, dim=1)])
        logs = map(log_bernoulli, logits, probs.split(widths, dim=1))
        return sum(logs, last.new_zeros(len(self.y))), self.log_outputs(last)

    def forward_draws(self, draws: int) -> tuple[Tensor, Tensor]:
        """Draws × rows × units from p(h | x), and log p(y | h, x) with gradients through them."""
        logits = self.biases[0].expand(draws, -1, -1)
        hidden = [logits[..., :0]]
        for weight, bias in zip(self.weights, self.biases[1:], strict=True):
            probs = logits.sigmoid()
            # The straight-through estimator: a draw has the gradient of its mean.
            hidden.append(bernoulli(probs) + (probs - probs.detach()))
            logits = linear(hidden[-1], weight) + bias
        return torch.cat(hidden, -1).detach(), self.log_outputs(logits)


def sent(array: np.ndarray, like: Tensor) -> Tensor:
    """`array` with the dtype and device of `like`, without waiting for that device."""
    return torch.from_numpy(array).to(like.device, non_blocking=True).to(like.dtype)


def bernoulli(probs: Tensor) -> Tensor:
    """Units that are on with these probabilities."""
    return torch.rand_like(probs).lt_(probs.detach())


def log_bernoulli(logits: Tensor, units: Tensor) -> Tensor:
    """log p(units | logits), summed over the last axis."""
    return (units * logits - softplus(logits)).sum(-1)

"""A vector of parameters as a dense matrix and a bias for each layer, for sampling in torch."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.model import Wiring
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import check_table_size

__all__ = ["DenseLayers", "dense_places"]


def dense_places(wiring: Wiring) -> Ints | slice:
    """Where each connection stands among the entries of all dense weight matrices, row by row."""
    sizes = [units * parents for parents, units in pairwise(wiring.widths)]
    if sum(sizes) == wiring.connections:
        return slice(None)
    before = wiring.layer_of(wiring.parents)
    rows = wiring.children - wiring.starts[before + 1]
    columns = wiring.parents - wiring.starts[before]
    return np.cumsum([0, *sizes])[before] + rows * np.array(wiring.widths)[before] + columns


class DenseLayers:
    """Called with parameters on `wiring`, gives each layer's weight (units × parents) and bias."""

    def __init__(self, wiring: Wiring, device: torch.device) -> None:
        self._wiring = wiring
        self._shapes = [(units, parents) for parents, units in pairwise(wiring.widths)]
        self._sizes = [units * parents for units, parents in self._shapes]
        self.entries = sum(self._sizes)
        check_table_size(self.entries, "The weights as dense matrices", "Use narrower layers.")
        self._places = torch.tensor(np.arange(self.entries)[dense_places(wiring)], device=device)

    def __call__(self, parameters: Tensor) -> list[tuple[Tensor, Tensor]]:
        weights, biases = parameters.tensor_split([self._wiring.connections])
        if len(weights) < self.entries:
            weights = weights.new_zeros(self.entries).index_copy(0, self._places, weights)
        matrices = map(torch.reshape, weights.split(self._sizes), self._shapes)
        return list(zip(matrices, biases.split(list(self._wiring.widths[1:])), strict=True))

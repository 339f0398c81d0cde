"""A vector of parameters as a dense matrix and a bias for each layer, for sampling in torch."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.model import Wiring
from sbn_pgm.model.coding import check_table_size

__all__ = ["DenseLayers"]


class DenseLayers:
    """Called with parameters on `wiring`, gives each layer's weight (units × parents) and bias."""

    def __init__(self, wiring: Wiring, device: torch.device) -> None:
        self._wiring = wiring
        self._shapes = [(units, parents) for parents, units in pairwise(wiring.widths)]
        self._sizes = [units * parents for units, parents in self._shapes]
        self.entries = sum(self._sizes)
        check_table_size(self.entries, "The weights as dense matrices", "Use narrower layers.")
        before = wiring.layer_of(wiring.parents)
        rows = wiring.children - wiring.starts[before + 1]
        columns = wiring.parents - wiring.starts[before]
        offsets = np.cumsum([0, *self._sizes])[before]
        places = offsets + rows * np.array(wiring.widths)[before] + columns
        self._places = torch.tensor(places, device=device)

    def __call__(self, parameters: Tensor) -> list[tuple[Tensor, Tensor]]:
        weights, biases = parameters.tensor_split([self._wiring.connections])
        if len(weights) < self.entries:
            weights = weights.new_zeros(self.entries).index_copy(0, self._places, weights)
        matrices = map(torch.reshape, weights.split(self._sizes), self._shapes)
        return list(zip(matrices, biases.split(list(self._wiring.widths[1:])), strict=True))

"""Rows and parameters in the form that the chains use: standardised, and on the device."""

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.learning.chains.batches import Outputs
from sbn_pgm.learning.layers import DenseLayers, Matrices
from sbn_pgm.learning.losses import completions
from sbn_pgm.learning.parameterization import Affine, Parameterization, Weights
from sbn_pgm.model import Observations, Prior
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import OutputHeads

__all__ = ["LayerView", "TensorRows"]

_MAX_FLOAT32_VALUE = 1e3
"""Past this, float32 would lose the small differences between large weights."""
_ROWS_AT_ONCE = 4096


class LayerView:
    """The dense matrices of a parameterization, which read its standardised features."""

    def __init__(self, parameterization: Parameterization, device: torch.device) -> None:
        self.parameterization, self.device = parameterization, device
        self._dense, self._affine = DenseLayers(parameterization.graph), None
        self.widths, units = self._dense.widths, parameterization.wiring.units
        self.has_links = self._dense.has_links
        if isinstance(parameterization, Weights):
            self.means, self.scales = parameterization.standard[:2]
        else:
            self._affine = Affine(parameterization, device)
            self.means, self.scales = np.zeros(units), np.ones(units)
        largest = np.abs(parameterization.base if self._affine else parameterization.start).max()
        self.dtype = torch.float64 if largest > _MAX_FLOAT32_VALUE else torch.float32

    def of_values(self, values: Tensor) -> Matrices:
        """The matrices for the parameterization's values."""
        if self._affine:
            return self._dense(self._affine(values.double()).to(self.dtype))
        # The values are those for hidden units less ½, and for outputs less their means.
        (first, *later), direct, links = self._dense(values.to(self.dtype))
        layers = [first, *((weight, bias - weight.sum(1) / 2) for weight, bias in later)]
        if links is not None:
            means = links.new_tensor(self.means[-len(links) :])
            layers[-1] = layers[-1][0], layers[-1][1] - links @ means
        return Matrices(layers, direct, links)


class TensorRows:
    """A table's features and outputs.

    A row with missing discrete inputs has several *completions*: every way to fill its gaps, or
    draws from `prior` where those are too many. Any other row is its own only completion.
    """

    def __init__(self, view: LayerView, rows: Observations, prior: Prior) -> None:
        graph = view.parameterization.graph
        self.counts, self.heads, self.units, y = (
            rows.counts,
            graph.heads,
            graph.wiring.units,
            rows.y,
        )
        if view.widths[-1] > graph.heads.width:
            # These hidden nodes are drawn as outputs that every row lacks.
            self.heads = OutputHeads(graph.hidden + graph.outputs, softmax=True)
            y = np.pad(y, ((0, 0), (len(graph.hidden), 0)), constant_values=MISSING)
        self.y = y.astype(np.min_scalar_type(-self.heads.sizes.max()))
        filled = completions(view.parameterization, rows, prior, max(2**15, len(rows.x)))
        self.has_gaps = len(filled.rows) > len(rows.counts)
        self._first = filled.starts
        self._last = np.append(self._first[1:], len(filled.rows)) - 1
        # The weights of a row's completions sum to 1, so those of row r fill the interval from r.
        self._cumulative = np.exp(filled.log_weights).cumsum()
        shape = len(filled.x), graph.encoding.width
        self._features = torch.empty(shape, dtype=view.dtype, device=view.device)
        for start in range(0, len(filled.x), _ROWS_AT_ONCE):
            block = graph.encoding.features(filled.x[start : start + _ROWS_AT_ONCE])
            block = (block - view.means[: shape[1]]) / view.scales[: shape[1]]
            self._features[start : start + _ROWS_AT_ONCE] = torch.from_numpy(block)

    def draw_completions(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """A completion of each of `rows`, drawn from the prior."""
        if not self.has_gaps:
            return rows
        drawn = np.searchsorted(self._cumulative, rows + rng.random(len(rows)), side="right")
        return drawn.clip(self._first[rows], self._last[rows])

    def features(self, chosen: Ints) -> Tensor:
        """Completions × features."""
        return self._features.index_select(
            0, torch.from_numpy(chosen).to(self._features.device, non_blocking=True)
        )

    def outputs(self, y: Ints) -> Outputs:
        """Output positions as tensors."""
        return Outputs(self.heads, y, self._features)

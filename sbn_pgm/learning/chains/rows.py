"""Rows and parameters in the form that the chains use: standardised, and on the device."""

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.learning.chains.batches import Layers, Outputs
from sbn_pgm.learning.layers import DenseLayers
from sbn_pgm.learning.losses import completions
from sbn_pgm.learning.parameterization import Affine, Logits, Parameterization, Weights
from sbn_pgm.model import Observations, Prior
from sbn_pgm.model.arrays import Ints

__all__ = ["LayerView", "TensorRows", "most_completions"]

_MAX_FLOAT32_VALUE = 1e3
"""Past this, float32 would lose the small differences between large weights."""
_ROWS_AT_ONCE = 4096


class LayerView:
    """The dense layers of a parameterization, which read its standardised features."""

    def __init__(self, parameterization: Parameterization, device: torch.device) -> None:
        self.parameterization, self.device = parameterization, device
        self._dense = DenseLayers(parameterization.wiring, device)
        self._affine = (
            Affine(parameterization, device) if isinstance(parameterization, Logits) else None
        )
        largest = np.abs(parameterization.base if self._affine else parameterization.start).max()
        self.dtype = torch.float64 if largest > _MAX_FLOAT32_VALUE else torch.float32

    def of_values(self, values: Tensor) -> Layers:
        """The layers for the parameterization's values."""
        if self._affine:
            return self.of_parameters(self._affine(values.double()))
        # The values are those for hidden units less ½.
        first, *later = self._dense(values)
        return [first, *((weight, bias - weight.sum(1) / 2) for weight, bias in later)]

    def of_parameters(self, parameters: Tensor) -> Layers:
        """The layers for a network's own weights and biases, in float64."""
        layers = self._dense(parameters)
        if isinstance(self.parameterization, Weights):
            weight, bias = layers[0]
            means, scales = (
                weight.new_tensor(array[: weight.shape[1]])
                for array in self.parameterization.standard[:2]
            )
            layers[0] = weight * scales, bias + weight @ means
        return [(weight.to(self.dtype), bias.to(self.dtype)) for weight, bias in layers]


def most_completions(rows: Observations) -> int:
    """About how many completions `TensorRows` keeps beyond one for each row."""
    return max(2**15, len(rows.x))


class TensorRows:
    """A table's features and outputs.

    A row with missing discrete inputs has several *completions*: every way to fill its gaps, or
    draws from `prior` where those are too many. Any other row is its own only completion.
    """

    def __init__(self, view: LayerView, rows: Observations, prior: Prior) -> None:
        own = view.parameterization
        self.counts, self.heads, self.units = rows.counts, own.heads, own.wiring.units
        self._y = rows.y.astype(np.min_scalar_type(-max(v.size for v in rows.outputs)))
        filled = completions(own, rows, prior, most_completions(rows))
        self.has_gaps = len(filled.rows) > len(rows.counts)
        self._first = filled.starts
        self._last = np.append(self._first[1:], len(filled.rows)) - 1
        self.completed_rows, self.weights = filled.rows, np.exp(filled.log_weights)
        """The row of each completion, and its probability given that row."""
        # The weights of a row's completions sum to 1, so those of row r fill the interval from r.
        self._cumulative = self.weights.cumsum()
        shape = len(filled.x), own.encoding.width
        self._features = torch.empty(shape, dtype=view.dtype, device=view.device)
        for start in range(0, len(filled.x), _ROWS_AT_ONCE):
            block = own.encoding.features(filled.x[start : start + _ROWS_AT_ONCE])
            if isinstance(own, Weights):
                block = (block - own.standard.means[: shape[1]]) / own.standard.scales[: shape[1]]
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

    def outputs(self, rows: Ints) -> Outputs:
        """The outputs of `rows`."""
        return Outputs(self.heads, self._y[rows], self._features)

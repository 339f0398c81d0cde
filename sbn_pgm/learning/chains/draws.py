"""The likelihood of a small table with few outputs, from forward draws that its rows share.

Chains match such a table only to about 0.02, since their noise does not fall as the fit improves.
Here all rows with the same inputs share draws of the hidden units. Where the network is right, the
pulls of those rows on each draw cancel, and with them most of the noise.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from sbn_pgm.learning.chains.batches import Layers, log_bernoulli
from sbn_pgm.learning.chains.rows import TensorRows
from sbn_pgm.model.arrays import distinct_rows

__all__ = ["SharedDraws"]


class SharedDraws:
    """Called with layers, estimates the mean log p(y|x) of `table` from `draws` for each input."""

    def __init__(self, table: TensorRows, draws: int) -> None:
        rows, self._draws, self._heads = table.completed_rows, draws, table.heads
        features, y = table.features(np.arange(len(rows))), table.outputs(rows).y
        first_x, inputs = distinct_rows(features.cpu().double().numpy())
        first_y, patterns = distinct_rows(y)
        self._features = features[first_x]
        self._indicators = features.new_tensor(table.heads.indicators(y[first_y]))
        shares = table.counts / table.counts.sum()
        self._rows, self._cells, self._weights, self._shares = (
            torch.tensor(array, device=features.device)
            for array in (rows, inputs * len(first_y) + patterns, table.weights, shares)
        )

    def __call__(self, layers: Layers) -> Tensor:
        logits = linear(self._features, *layers[0])[:, None]  # Inputs × draws × units.
        log_prior = logits.new_zeros(len(logits), self._draws)
        for layer in layers[1:]:
            units = logits.new_empty(*log_prior.shape, logits.shape[-1])
            units.uniform_().lt_(logits.detach().sigmoid())
            log_prior = log_prior + log_bernoulli(logits, units)
            logits = linear(units, *layer)
        # Each weight is 1 / draws, and its gradient is the draw's score less the mean score.
        log_weights = (log_prior - log_prior.detach()).log_softmax(1)[..., None]
        logs = (self._heads.terms(logits) @ self._indicators.T + log_weights).logsumexp(1)
        logs = logs.double().ravel()[self._cells]
        zeros = torch.zeros_like(self._shares)
        peaks = zeros.scatter_reduce(0, self._rows, logs.detach(), "amax", include_self=False)
        sums = zeros.index_add(0, self._rows, (logs - peaks[self._rows]).exp() * self._weights)
        return (sums.log() + peaks) @ self._shares

"""The loss of a network on a sample of rows, by annealed importance sampling."""

import numpy as np
import torch
from scipy.special import logsumexp

from sbn_pgm.inference.sampling.gibbs import LayerChains
from sbn_pgm.learning.chains.batches import Layers
from sbn_pgm.learning.chains.rows import TensorRows

__all__ = ["Scorer"]

_SHORTEST, _LONGEST = 30, 200
"""Within these limits, an annealing run has three steps for each output."""
_UNIT_RUNS, _FEWEST, _MOST = 2**17, 512, 8192
"""The rows share `_UNIT_RUNS` / units runs evenly, but no fewer and no more than these."""


class Scorer:
    """Called with layers, estimates −log p(y|x) in nats a row; on average the estimate is high.

    Every call has the same rows and random numbers, so that scores can be compared.

    Args:
        table: The rows. Of a large table, a sample is scored.
        rng: Chooses the rows and the random numbers.
    """

    def __init__(self, table: TensorRows, rng: np.random.Generator) -> None:
        self._shares = table.counts / table.counts.sum()
        rows = np.arange(len(self._shares))
        runs = int(np.clip(_UNIT_RUNS // table.units, _FEWEST, _MOST))
        if len(rows) > (size := max(_FEWEST, runs // 4)):
            # Evenly spaced draws cover a sorted table better than independent ones.
            levels = (np.arange(size) + rng.random()) / size
            drawn = np.searchsorted(self._shares.cumsum()[:-1], levels, side="right")
            rows, counts = np.unique(drawn, return_counts=True)
            self._shares = counts / size
        rows = np.repeat(rows, runs // len(rows))
        self._features = table.features(table.draw_completions(rows, rng))
        self._y, self._heads = table.outputs(rows).y, table.heads
        self._steps = int(np.clip(3 * len(table.heads.variables), _SHORTEST, _LONGEST))
        self._seed = rng.integers(2**63)

    @torch.no_grad()
    def __call__(self, layers: Layers) -> float:
        rng = np.random.default_rng(self._seed)
        _, logs = LayerChains(layers, self._heads, self._features, self._y).anneal(rng, self._steps)
        logs = logs.reshape(len(self._shares), -1)
        return float((np.log(logs.shape[1]) - logsumexp(logs, axis=1)) @ self._shares)

"""The loss of a network on a sample of rows, by annealed importance sampling."""

import numpy as np
from scipy.special import logsumexp

from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.sampling.evidence import Evidence
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.model import Network, Observations

__all__ = ["annealed_loss"]

_SHORTEST, _LONGEST = 30, 200
"""Within these limits, an annealing run has three steps for each output."""
_UNIT_RUNS, _FEWEST, _MOST = 2**17, 512, 8192
"""The rows share `_UNIT_RUNS` / units runs evenly, but no fewer and no more than these."""


def annealed_loss(net: Network, table: Observations, seed: int) -> float:
    """An estimate of −log p(y|x) in nats a row, which is high on average.

    Of a large table a sample is scored. With one `seed`, the scores of two networks have the same
    rows and random numbers, so that they can be compared.
    """
    rng, shares = np.random.default_rng(seed), table.counts / table.counts.sum()
    rows, runs = (
        np.arange(len(shares)),
        int(np.clip(_UNIT_RUNS // net.wiring.units, _FEWEST, _MOST)),
    )
    if len(rows) > (size := max(_FEWEST, runs // 4)):
        # Evenly spaced draws cover a sorted table better than independent ones.
        levels = (np.arange(size) + rng.random()) / size
        drawn = np.searchsorted(shares.cumsum()[:-1], levels, side="right")
        rows, counts = np.unique(drawn, return_counts=True)
        shares = counts / size
    evidence = Evidence(net, Findings.of_rows(net.graph, table.x[rows], table.y[rows]), ())
    steps = int(np.clip(3 * len(net.outputs), _SHORTEST, _LONGEST))
    drawn_rows = np.arange(len(rows)).repeat(runs // len(rows))
    logs = evidence.draw(drawn_rows, Path.OUTPUTS, steps, rng).log_weights.reshape(len(rows), -1)
    return float((np.log(logs.shape[1]) - logsumexp(logs, axis=1)) @ shares)

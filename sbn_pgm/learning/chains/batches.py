"""The training rows as minibatches: standardised, and on the device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout

from sbn_pgm.learning.chains.layers import Layers, Matrices, sent
from sbn_pgm.learning.chains.schedule import Schedule
from sbn_pgm.learning.losses import completions
from sbn_pgm.learning.problem import Problem
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.coding import MISSING, check_table_size
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Batch", "Table"]

_ROWS_AT_ONCE = 4096


class Batch(NamedTuple):
    """The chains of one step."""

    chains: Ints
    rows: Ints
    """The row of each chain."""
    weights: Tensor
    """What each chain counts for. On average they sum to 1."""


class Table:
    """A table's features and outputs, and the chains that stand for its rows.

    A row with missing discrete inputs has several *completions*: every way to fill its gaps, or
    draws from the prior where those are too many. Any other row is its own only completion.
    """

    def __init__(self, problem: Problem, schedule: Schedule, rng: np.random.Generator) -> None:
        trained, rows, dense = problem.parameterization, problem.rows, schedule.dense
        graph, self._schedule, self._rng = trained.graph, schedule, rng
        self.heads, y = graph.heads, rows.y
        if dense.widths[-1] > graph.heads.width:
            # These hidden nodes are drawn as outputs that every row lacks.
            self.heads = OutputHeads(graph.hidden + graph.outputs, softmax=True)
            y = np.pad(y, ((0, 0), (len(graph.hidden), 0)), constant_values=MISSING)
        self.y = y.astype(np.min_scalar_type(-self.heads.sizes.max()))

        filled = completions(trained, rows, problem.input_prior, max(2**15, len(rows.x)))
        self.has_gaps = len(filled.rows) > len(rows.counts)
        self._first, self._last = filled.starts, np.append(filled.starts[1:], len(filled.rows)) - 1
        # The weights of a row's completions sum to 1, so those of row r fill the interval from r.
        self._cumulative, d = np.exp(filled.log_weights).cumsum(), graph.encoding.width
        self._features = torch.empty(len(filled.x), d, dtype=dense.dtype, device=dense.device)
        for start in range(0, len(filled.x), _ROWS_AT_ONCE):
            span = slice(start, start + _ROWS_AT_ONCE)
            block = (graph.encoding.features(filled.x[span]) - dense.means[:d]) / dense.scales[:d]
            self._features[span] = torch.from_numpy(block)

        # Rows are cut into parts of similar weight, so that a large count does not rest on one
        # chain. The slack keeps rounding from cutting each of many equal rows in two.
        shares = rows.counts / rows.counts.sum()
        cuts = np.ceil(shares * schedule.parts - 1e-9).astype(np.int64).clip(1)
        parts, particles = int(cuts.sum()), schedule.particles
        cells = min(schedule.batch_size, parts) * graph.wiring.units
        stored = parts * (sum(dense.widths[1:-1]) // 64 + 2)
        advice = "Lower batch_size or particles."
        check_table_size(particles * max(cells, stored), "The chains' states", advice)
        self.rows = np.arange(len(cuts)).repeat(cuts * particles)
        """The row of each chain. Those of one part are adjacent."""
        self._weights = shares / cuts * parts
        self.batches = self._batches(parts, particles)
        """Each chain comes once in an epoch, for ever."""

    def draw_completions(self, rows: Ints) -> Ints:
        """A completion of each of `rows`, drawn from the prior."""
        if not self.has_gaps:
            return rows
        drawn = np.searchsorted(self._cumulative, rows + self._rng.random(len(rows)), side="right")
        return drawn.clip(self._first[rows], self._last[rows])

    def layers(self, matrices: Matrices, chosen: Ints, y: Ints, drops: bool = False) -> Layers:
        """The network for the `chosen` completions and outputs `y`; if it `drops`, with dropout."""
        places = torch.from_numpy(chosen).to(self._features.device, non_blocking=True)
        features = dropout(self._features.index_select(0, places), self._schedule.dropout, drops)
        return Layers(matrices, self.heads, features, y)

    def _batches(self, parts: int, particles: int) -> Iterator[Batch]:
        count = -(-parts // self._schedule.batch_size)
        while True:
            for chosen in np.array_split(self._rng.permutation(parts), count):
                chains = (chosen[:, None] * particles + np.arange(particles)).ravel()
                weights = self._weights[rows := self.rows[chains]] / len(chains)
                yield Batch(chains, rows, sent(weights, self._features))

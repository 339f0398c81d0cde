"""The loss of a network that was built node by node, with its pieces as tables."""

import math
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from sbn_pgm.constructions.sharing import JoinedSharing
from sbn_pgm.inference.completion import Completions
from sbn_pgm.inference.exact.elimination import Elimination, Findings
from sbn_pgm.learning.losses.base import SECONDS_PER_OPERATION, Loss
from sbn_pgm.learning.parameterization import Logits
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.prior import ConditionalTable

__all__ = ["JoinedLoss"]


class JoinedLoss(Loss):
    """By elimination, whose parameters are the network's, a 0, and the logs of the tables."""

    def __init__(self, logits: Logits, rows: Observations, filled: Completions) -> None:
        super().__init__(logits, rows, filled)
        assert isinstance(logits.sharing, JoinedSharing)
        self._sharing, graph = logits.sharing, logits.graph
        start, tables = graph.wiring.size + 1, {}
        for node, parents in self._sharing.families.items():
            shape = graph.sizes[[*parents, node]]
            places: Any = np.arange(start, start := start + math.prod(shape)).reshape(shape)
            tables[node] = ConditionalTable(tuple(parents.tolist()), places)
        findings = Findings.of_rows(graph, rows.x, rows.y)
        self._way = Elimination(graph, findings, tables=tables, gradients=True)
        self.seconds = SECONDS_PER_OPERATION * self._way.plan.check().cost

    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        sharing = self._sharing
        logs, slopes = self._way.gradient(self._parameters(values), self._shares)
        of_weights, _, counts = np.split(slopes, [sharing.wiring.size, sharing.wiring.size + 1])
        moved, kept = np.split(counts @ sharing.paths, 2)
        return logs, kept * expit(values) - moved * expit(-values) - of_weights @ sharing.matrix

    def _forward(self, values: Floats) -> Floats:
        return self._way.run(self._parameters(values)).log_probs

    def _parameters(self, values: Floats) -> Floats:
        tables = self._sharing.paths @ log_expit(np.concatenate([values, -values]))
        return np.concatenate([self._sharing.parameters(values), [0], tables])

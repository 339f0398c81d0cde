"""What every exact loss offers, and the two that serve any network."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from sbn_pgm.inference.completion import Completions
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.learning.parameterization import Parameterization
from sbn_pgm.model import Graph, Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import check_table_size

__all__ = [
    "SECONDS_PER_OPERATION",
    "EngineLoss",
    "Loss",
    "SplitLoss",
    "as_they_are",
    "checked_features",
]

SECONDS_PER_OPERATION = 1.5e-10
"""Of the engine, which also takes `_SECONDS_PER_CALL`."""
_SECONDS_PER_CALL = 1.5e-3


def as_they_are(rows: Observations) -> Completions:
    """Each row as its own only completion."""
    count = len(rows.y)
    return Completions(rows.x, np.arange(count), np.zeros(count), np.zeros(count, dtype=bool))


def checked_features(graph: Graph, x: Floats) -> Floats:
    """Rows × the features of their inputs, unless that table would be too large."""
    advice = "Use fewer rows, or merge rare states of the inputs."
    check_table_size(len(x) * graph.wiring.widths[0] // 4, "The rows' features", advice)
    return graph.encoding.features(x)


class Loss(ABC):
    """Called with the values of a parameterization, gives the loss on `rows` and its gradient.

    The loss is −log p(y|x) in nats a row. A row with gaps is the sum over its completions.
    """

    seconds: float
    """The predicted time of a call on one core. It comes from the sizes, and never from a clock."""
    takes_members = False
    """Whether `_evaluate` takes several sets of values at once; see `with_counts`."""

    def __init__(
        self, parameterization: Parameterization, rows: Observations, filled: Completions
    ) -> None:
        self.parameterization, self.rows, self.filled = parameterization, rows, filled
        self.is_exact = not filled.drawn
        """Whether every completion of every row is listed."""
        self._shares = rows.counts / rows.counts.sum()

    def __call__(self, values: Floats) -> tuple[float, Floats]:
        if values.ndim > 1 and not self.takes_members:
            members = zip(values.astype(np.float64), self._shares, strict=True)
            losses, gradients = zip(*(self.with_counts(s)(v) for v, s in members), strict=True)
            return sum(losses), np.array(gradients, values.dtype)
        # A run that diverges is reported by its loss, so NumPy need not warn about it as well.
        with np.errstate(all="ignore"):
            logs, gradient = self._evaluate(values)
            return -float(np.vdot(self.filled.average(logs.T).T, self._shares)), gradient

    def value(self, values: Floats) -> float:
        """The loss alone."""
        return -float(self.log_probs(values) @ self._shares)

    def log_probs(self, values: Floats) -> Floats:
        """log p(y|x) of each row."""
        with np.errstate(all="ignore"):
            return self.filled.average(self._forward(values))

    def posterior(self, values: Floats) -> Floats:
        """The probability of each completion given its whole row."""
        return self._weights(self._forward(values), np.ones(len(self._shares)))

    def with_counts(self, counts: Floats) -> "Loss":
        """The loss on the same rows with other counts, which may be 0.

        With members × rows of counts, it takes members × values, and sums the members' losses.
        """
        other = copy.copy(self)
        other._shares = counts / counts.sum(axis=-1, keepdims=True)
        return other

    @property
    def parts(self) -> Sequence["Loss"]:
        """The losses on minibatches of the rows."""
        return [self]

    @abstractmethod
    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        """log p(y|x) of each completion, and the loss's gradient."""

    def _forward(self, values: Floats) -> Floats:
        """The first of those alone."""
        return self._evaluate(values)[0]

    def _weights(self, logs: Floats, shares: Floats) -> Floats:
        """What each completion counts for: its row's share × its probability given the whole row,
        outputs included. Both arguments may have a first axis of members."""
        filled = self.filled
        if logs.shape == shares.shape:
            return shares
        totals = filled.average(logs.T).T.take(filled.rows, axis=-1)
        return shares.take(filled.rows, axis=-1) * np.exp(logs + filled.log_weights - totals)


class EngineLoss(Loss):
    """By the inference engine: any graph, on any device."""

    def __init__(
        self,
        parameterization: Parameterization,
        rows: Observations,
        filled: Completions,
        device: torch.device | None = None,
    ) -> None:
        super().__init__(parameterization, rows, filled)
        graph, start = parameterization.graph, parameterization.parameters(parameterization.start)
        cases = graph.inputs, graph.outputs, filled.x, rows.y[filled.rows]
        self._likelihood = Likelihood(
            graph, *cases, start=start, trainable=parameterization.trainable, device=device
        )
        operations = self._likelihood.plan.cost
        self.seconds = _SECONDS_PER_CALL + SECONDS_PER_OPERATION * operations

    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        weights, parameterization = self._shares, self.parameterization
        if len(self.filled.rows) > len(weights):
            weights = self._weights(self._forward(values), weights)
        logs, gradient = self._likelihood.gradient(parameterization.parameters(values), -weights)
        return logs, gradient @ parameterization.matrix

    def _forward(self, values: Floats) -> Floats:
        parameters = self.parameterization.parameters(values)
        return self._likelihood(torch.from_numpy(parameters)).cpu().numpy()


class SplitLoss(Loss):
    """The loss on a large table, from n `parts`, of which part i has the rows i, i + n, ….

    Each part is a minibatch, and its temporary arrays fit the processor's cache.
    """

    def __init__(self, rows: Observations, parts: Sequence[Loss]) -> None:
        super().__init__(parts[0].parameterization, rows, as_they_are(rows))
        self._parts, self.seconds = parts, sum(part.seconds for part in parts)
        self.is_exact = all(part.is_exact for part in parts)

    @property
    def parts(self) -> Sequence[Loss]:
        return self._parts

    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        logs, total, count = np.empty(len(self._shares)), np.zeros(len(values)), len(self._parts)
        for number, part in enumerate(self._parts):
            shares = self._shares[number::count]
            completed, gradient = part.with_counts(shares)._evaluate(values)
            logs[number::count] = part.filled.average(completed)
            total += shares.sum() * gradient
        return logs, total

"""The exact loss, −log p(y|x) in nats a row, and its gradient."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import torch
from scipy.special import expit

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import Completions, complete, count_completions
from sbn_pgm.learning.layers import dense_places
from sbn_pgm.learning.parameterization import Logits, Parameterization
from sbn_pgm.model import IndependentPrior, Observations, Prior
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.backend import log_sigmoid
from sbn_pgm.model.coding import bit_table, check_table_size
from sbn_pgm.model.heads import BinaryCodeHead
from sbn_pgm.model.variable import discrete

__all__ = ["DenseLoss", "EngineLoss", "Loss", "completions", "exact_loss", "final_loss"]

_MAX_STATES = 2**24
"""The most entries in one of the tables over hidden states that `DenseLoss` holds."""
_MAX_LOGIT_SUM = 650.0
"""The probability of a layer's state stays above e to the minus this, within float64."""
_MAX_START = 30.0
"""A start with a larger value can have probabilities that only the engine keeps from underflow."""
_FINAL_SECONDS = 0.3
"""What the one evaluation of `final_loss` is planned to take."""

# What `seconds` is predicted from. The figures are for one core, and only their ratios matter much.
_SECONDS_PER_DENSE_CALL = 6e-5
_SECONDS_PER_PRODUCT = 1e-10
"""A multiply-add within a matrix product."""
_SECONDS_PER_UNIT = 3e-8
"""A unit's probability and residual, in one row or under one state of its parents."""
_SECONDS_PER_STATE = 6e-10
"""A state of the first hidden layer in one row."""
_SECONDS_PER_MESSAGE = 1e-8
"""An entry of a table over hidden states."""
_SECONDS_PER_ENGINE_CALL = 1.5e-3
_SECONDS_PER_ENGINE_OPERATION = 1.5e-10


class Loss(ABC):
    """Called with the values of a parameterization, gives the loss on `rows` and its gradient."""

    seconds: float
    """The predicted time of a call. It comes from the sizes, and never from a clock."""

    def __init__(
        self, parameterization: Parameterization, rows: Observations, filled: Completions
    ) -> None:
        self.parameterization, self.rows, self.filled = parameterization, rows, filled
        self._shares = rows.counts / rows.counts.sum()
        self._transpose = parameterization.matrix.T.tocsr()

    def __call__(self, values: Floats) -> tuple[float, Floats]:
        # A run that diverges is reported by its loss, so NumPy need not warn about it as well.
        with np.errstate(all="ignore"):
            logs, gradient = self._evaluate(self.parameterization.parameters(values))
            return -float(self.filled.average(logs) @ self._shares), self._transpose @ gradient

    def value(self, values: Floats) -> float:
        """The loss alone."""
        return -float(self.log_probs(values) @ self._shares)

    def log_probs(self, values: Floats) -> Floats:
        """log p(y|x) of each row."""
        with np.errstate(all="ignore"):
            return self.filled.average(self._forward(self.parameterization.parameters(values)))

    def with_counts(self, counts: Floats) -> "Loss":
        """The loss on the same rows with other counts, which may be 0."""
        other = copy.copy(self)
        other._shares = counts / counts.sum()
        return other

    @abstractmethod
    def _evaluate(self, parameters: Floats) -> tuple[Floats, Floats]:
        """log p(y|x) of each completion, and the loss's gradient in the weights and biases."""

    def _forward(self, parameters: Floats) -> Floats:
        """The first of those alone."""
        return self._evaluate(parameters)[0]

    def _weights(self, logs: Floats) -> Floats:
        """What each completion counts for: its row's share × its probability given the row."""
        filled = self.filled
        if len(logs) == len(self._shares):
            return self._shares
        posterior = np.exp(logs + filled.log_weights - filled.average(logs)[filled.rows])
        return self._shares[filled.rows] * posterior


class EngineLoss(Loss):
    """By the inference engine and torch's gradients: any wiring, on any device."""

    def __init__(
        self,
        parameterization: Parameterization,
        rows: Observations,
        filled: Completions,
        device: torch.device | None = None,
    ) -> None:
        super().__init__(parameterization, rows, filled)
        self._likelihood = parameterization.likelihood(filled.x, rows.y[filled.rows], device)
        operations = self._likelihood.plan.cost
        self.seconds = _SECONDS_PER_ENGINE_CALL + _SECONDS_PER_ENGINE_OPERATION * operations

    def _evaluate(self, parameters: Floats) -> tuple[Floats, Floats]:
        leaf = torch.from_numpy(parameters).requires_grad_()
        result = self._likelihood(leaf)
        logs = result.detach().cpu().numpy()
        (gradient,) = torch.autograd.grad(result, leaf, result.new_tensor(-self._weights(logs)))
        return logs, gradient.numpy()

    def _forward(self, parameters: Floats) -> Floats:
        return self._likelihood(torch.from_numpy(parameters)).cpu().numpy()


class DenseLoss(Loss):
    """By listing the states of each hidden layer, with the gradient in closed form.

    The gradient in a unit's logit is its probability less its posterior mean. On small networks
    this is many times quicker than the engine.
    """

    def __init__(
        self, parameterization: Parameterization, rows: Observations, filled: Completions
    ) -> None:
        super().__init__(parameterization, rows, filled)
        wiring, self._heads = parameterization.wiring, parameterization.heads
        advice = "Use fewer rows, or merge rare states of the inputs."
        check_table_size(len(filled.x) * max(wiring.widths) // 4, "The rows' features", advice)
        self._features = parameterization.encoding.features(filled.x)
        self._states = [bit_table(width).astype(np.float64) for width in wiring.widths[1:-1]]
        y = rows.y[filled.rows]
        if self._states:
            first, self._patterns = distinct_rows(y)
            y = y[first]
        self._indicators = self._heads.indicators(y).astype(np.float64)
        if self._states:
            # These tables can take megabytes, which cost as much to get anew as to fill.
            self._last_message = np.empty((len(y), len(self._states[-1])))
            self._reached = np.empty((len(y), len(self._states[0])))
        self._shapes = [(units, parents) for parents, units in pairwise(wiring.widths)]
        self._places = dense_places(wiring)
        self.seconds = self.predict_seconds(wiring.widths, len(filled.x), len(y))

    @staticmethod
    def predict_seconds(widths: Sequence[int], rows: int, patterns: int) -> float:
        """The time of a call, with that many distinct y; infinite if the tables are too large."""
        features, first, outputs = widths[0], widths[1], widths[-1]
        seconds = _SECONDS_PER_DENSE_CALL * (len(widths) - 1)
        seconds += rows * first * (2 * features * _SECONDS_PER_PRODUCT + _SECONDS_PER_UNIT)
        if not (states := [2 ** min(width, 64) for width in widths[1:-1]]):
            return seconds
        pairs = [before * after for before, after in pairwise(states)]
        tables = [*pairs, *(patterns * count for count in states)]
        if max(*tables, max(states) * max(widths[1:])) > _MAX_STATES:
            return np.inf
        products = patterns * (3 * sum(pairs) + 4 * outputs * states[-1])
        units = sum(count * width for count, width in zip(states, widths[2:], strict=True))
        seconds += products * _SECONDS_PER_PRODUCT + units * _SECONDS_PER_UNIT
        return seconds + rows * states[0] * _SECONDS_PER_STATE + sum(tables) * _SECONDS_PER_MESSAGE

    def _evaluate(self, parameters: Floats) -> tuple[Floats, Floats]:
        layers = self._layers(parameters)
        parents = [self._features, *self._states]
        logits = [
            own @ weight.T + bias for own, (weight, bias) in zip(parents, layers, strict=True)
        ]
        logs, residuals = self._with_hidden(logits) if self._states else self._logistic(logits[0])
        weights = [(own.T @ before).ravel() for own, before in zip(residuals, parents, strict=True)]
        biases = [np.ones(len(own)) @ own for own in residuals]
        return logs, np.concatenate([np.concatenate(weights)[self._places], *biases])

    def _layers(self, parameters: Floats) -> list[tuple[Floats, Floats]]:
        bias = self.parameterization.wiring.connections
        matrices = np.zeros(sum(units * parents for units, parents in self._shapes))
        matrices[self._places] = parameters[:bias]
        layers, start = [], 0
        for units, parents in self._shapes:
            weight = matrices[start : start + units * parents].reshape(units, parents)
            layers.append((weight, parameters[bias : bias + units]))
            start, bias = start + units * parents, bias + units
        return layers

    def _logistic(self, logits: Floats) -> tuple[Floats, list[Floats]]:
        terms = self._heads.terms(logits)
        logs = np.einsum("ij,ij->i", terms, self._indicators)
        return logs, [
            self._output_residuals(terms, self._indicators * self._weights(logs)[:, None])
        ]

    def _with_hidden(self, logits: list[Floats]) -> tuple[Floats, list[Floats]]:
        # numba is slow to load, and networks without hidden layers do not need it.
        from sbn_pgm.learning.state_sums import sum_states

        # Upwards: p(y | a layer's state), patterns × states, over its peak at the last layer.
        terms = self._heads.terms(logits[-1])
        last = np.matmul(self._indicators, terms.T, out=self._last_message)
        peaks = last.max(axis=1, keepdims=True)
        messages = [np.exp(np.subtract(last, peaks, out=last), out=last)]
        transitions: list[Floats] = []
        for own, states in zip(logits[-2:0:-1], self._states[:0:-1], strict=True):
            all_off = log_sigmoid(-own).sum(axis=1, keepdims=True)
            transitions.insert(0, np.exp(own @ states.T + all_off))
            messages.insert(0, messages[0] @ transitions[0].T)

        limit = _MAX_LOGIT_SUM / logits[0].shape[1]
        arguments = np.exp(logits[0].clip(-limit, limit)), messages[0], self._patterns
        reached = self._reached
        probs, first = sum_states(*arguments, self._shares[self.filled.rows], reached)
        logs = np.log(probs) + peaks[self._patterns, 0]
        if len(logs) > len(self._shares):
            # The weights of a row's completions depend on their probabilities, known only now.
            _, first = sum_states(*arguments, self._weights(logs), reached)

        # Downwards: `reached` × `message` is the posterior mass of a pattern and a state.
        residuals = [first]
        for layer, transition in enumerate(transitions, start=1):
            masses = transition * (reached.T @ messages[layer])
            expected = masses.sum(axis=1, keepdims=True) * expit(logits[layer])
            residuals.append(expected - masses @ self._states[layer])
            reached = reached @ transition
        reached *= messages[-1]
        return logs, [*residuals, self._output_residuals(terms, reached.T @ self._indicators)]

    def _output_residuals(self, terms: Floats, masses: Floats) -> Floats:
        """The gradient of −Σ masses × terms in the logits; both arguments are cases × terms."""
        heads, count = self._heads, len(self._heads.sigmoid_units)
        residuals, probs = np.empty((len(terms), heads.width)), np.exp(terms)
        off, on, start = slice(count), slice(count, 2 * count), 2 * count
        residuals[:, heads.sigmoid_units] = (
            masses[:, off] * probs[:, on] - masses[:, on] * probs[:, off]
        )
        for place in heads.joint_heads:
            own = slice(start, start := start + heads.variables[place].size)
            seen = masses[:, own].sum(axis=1, keepdims=True)
            residuals[:, heads.slices[place]] = seen * probs[:, own] - masses[:, own]
        return residuals


def completions(
    parameterization: Parameterization,
    rows: Observations,
    prior: Prior | None,
    extra: int | None = None,
) -> Completions:
    """The rows with their missing discrete inputs filled in every way, or by draws.

    Rows with the most ways get draws, so that there are about `extra` more completions than rows:
    by default 2,048 or the number of rows. The draws are always the same, so the loss is a plain
    function of the values.
    """
    encoding, most = parameterization.encoding, 2**20
    prior = prior or IndependentPrior(discrete(rows.inputs))
    counts = count_completions(encoding, prior, rows.x)
    room = len(counts) + (extra or max(2048, len(counts)))
    while most > 4 and np.minimum(counts, most).sum() > room:
        most //= 2
    return complete(encoding, prior, rows.x, most, np.random.default_rng(0))


def exact_loss(
    parameterization: Parameterization,
    rows: Observations,
    filled: Completions,
    device: torch.device | None = None,
) -> Loss:
    """The quicker of the two losses. Raises `TooLargeError` if neither can be computed."""
    widths, heads, dense = parameterization.wiring.widths, parameterization.heads, np.inf
    has_hidden = len(widths) > 2
    is_extreme = (
        isinstance(parameterization, Logits) or np.abs(parameterization.start).max() > _MAX_START
    )
    has_spare_codes = any(isinstance(heads.heads[i], BinaryCodeHead) for i in heads.joint_heads)
    if (device is None or device.type == "cpu") and not (
        has_spare_codes or (has_hidden and is_extreme) or not parameterization.graph.is_layered
    ):
        dense = DenseLoss.predict_seconds(widths, len(filled.x), len(distinct_rows(rows.y)[0]))
    if dense > 3 * _SECONDS_PER_ENGINE_CALL and (has_hidden or dense == np.inf):
        try:
            engine = EngineLoss(parameterization, rows, filled, device)
        except TooLargeError:
            if dense == np.inf:
                raise
        else:
            if engine.seconds < dense:
                return engine
    return DenseLoss(parameterization, rows, filled)


def final_loss(
    loss: Loss, prior: Prior, values: Floats, device: torch.device
) -> tuple[float, bool]:
    """The loss at `values`, with far more completions than each step of training can afford, and
    whether those were all of them."""
    if loss.filled.drawn:
        own, rows = loss.parameterization, loss.rows
        extra = len(loss.filled.x) * min(_FINAL_SECONDS / loss.seconds, 2**10)
        extra = min(extra, _MAX_STATES / max(own.wiring.widths))
        with suppress(TooLargeError):
            filled = completions(own, rows, prior, max(int(extra), len(loss.filled.x)))
            loss = exact_loss(own, rows, filled, device)
    return loss.value(values), not loss.filled.drawn

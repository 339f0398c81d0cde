"""The loss of hidden layers, by listing the states of each, with the gradient in closed form."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import expit

from sbn_pgm.inference.completion import Completions
from sbn_pgm.learning.layers import DenseLayers
from sbn_pgm.learning.losses.base import Loss
from sbn_pgm.learning.parameterization import Parameterization
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.backend import log_sigmoid
from sbn_pgm.model.coding import bit_table, check_table_size

__all__ = ["DenseLoss"]

_MAX_STATES = 2**24
"""The most entries in one of the tables over hidden states."""
_MAX_LOGIT_SUM = 650.0
"""The probability of a layer's state stays above e to the minus this, within float64."""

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


class DenseLoss(Loss):
    """For a layered network with hidden units. Rows with equal outputs share most of the work.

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
        first, self._patterns = distinct_rows(y := rows.y[filled.rows])
        self._indicators = self._heads.indicators(y := y[first]).astype(np.float64)
        # These tables can take megabytes, which cost as much to get anew as to fill.
        self._last_message = np.empty((len(y), len(self._states[-1])))
        self._reached = np.empty((len(y), len(self._states[0])))
        self._transpose = parameterization.matrix.T.tocsr()
        self._dense = DenseLayers(parameterization.graph)
        self.seconds = self.predict_seconds(wiring.widths, len(filled.x), len(y))

    @staticmethod
    def predict_seconds(widths: Sequence[int], rows: int, patterns: int) -> float:
        """The time of a call, with that many distinct y; infinite if the tables are too large."""
        features, first, outputs = widths[0], widths[1], widths[-1]
        seconds = _SECONDS_PER_DENSE_CALL * (len(widths) - 1)
        seconds += rows * first * (2 * features * _SECONDS_PER_PRODUCT + _SECONDS_PER_UNIT)
        states = [2 ** min(width, 64) for width in widths[1:-1]]
        pairs = [before * after for before, after in pairwise(states)]
        tables = [*pairs, *(patterns * count for count in states)]
        if max(*tables, max(states) * max(widths[1:])) > _MAX_STATES:
            return np.inf
        products = patterns * (3 * sum(pairs) + 4 * outputs * states[-1])
        units = sum(count * width for count, width in zip(states, widths[2:], strict=True))
        seconds += products * _SECONDS_PER_PRODUCT + units * _SECONDS_PER_UNIT
        return seconds + rows * states[0] * _SECONDS_PER_STATE + sum(tables) * _SECONDS_PER_MESSAGE

    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        layers = self._dense(self.parameterization.parameters(values)).layers
        parents = [self._features, *self._states]
        logits = [z @ weight.T + bias for z, (weight, bias) in zip(parents, layers, strict=True)]
        logs, residuals = self._residuals(logits)
        weights = [(r.T @ z).ravel() for r, z in zip(residuals, parents, strict=True)]
        biases = [np.ones(len(layer)) @ layer for layer in residuals]
        gradient = np.concatenate([np.concatenate(weights)[self._dense.places], *biases])
        return logs, self._transpose @ gradient

    def _residuals(self, logits: list[Floats]) -> tuple[Floats, list[Floats]]:
        # numba is slow to load, and networks without hidden layers do not need it.
        from sbn_pgm.learning.losses.kernels import sum_states

        # Upwards: p(y | a layer's state), patterns × states, over its peak at the last layer.
        terms = self._heads.terms(logits[-1])
        last = np.matmul(self._indicators, terms.T, out=self._last_message)
        peaks = last.max(axis=1, keepdims=True)
        messages = [np.exp(np.subtract(last, peaks, out=last), out=last)]
        transitions: list[Floats] = []
        for layer_logits, states in zip(logits[-2:0:-1], self._states[:0:-1], strict=True):
            all_off = log_sigmoid(-layer_logits).sum(axis=1, keepdims=True)
            transitions.insert(0, np.exp(layer_logits @ states.T + all_off))
            messages.insert(0, messages[0] @ transitions[0].T)

        limit = _MAX_LOGIT_SUM / logits[0].shape[1]
        arguments = np.exp(logits[0].clip(-limit, limit)), messages[0], self._patterns
        reached = self._reached
        probs, first = sum_states(*arguments, self._shares[self.filled.rows], reached)
        logs = np.log(probs) + peaks[self._patterns, 0]
        if len(logs) > len(self._shares):
            # The weights of a row's completions depend on their probabilities, known only now.
            _, first = sum_states(*arguments, self._weights(logs, self._shares), reached)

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
            span = slice(start, start := start + heads.variables[place].size)
            seen = masses[:, span].sum(axis=1, keepdims=True)
            residuals[:, heads.slices[place]] = seen * probs[:, span] - masses[:, span]
        return residuals

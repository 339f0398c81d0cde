"""The loss of hidden layers, by listing the states of each, with the gradient in closed form."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.special import expit, log_softmax

from sbn_pgm.inference.completion import Completions
from sbn_pgm.learning.losses.base import Loss, checked_features
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.backend import log_sigmoid
from sbn_pgm.model.coding import MISSING, bit_table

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

    def __init__(self, weights: Weights, rows: Observations, filled: Completions) -> None:
        super().__init__(weights, rows, filled)
        self.seconds = self.predict_seconds(weights, rows, filled)
        wiring, heads = weights.wiring, weights.graph.heads
        self._states = [bit_table(width).astype(np.float64) for width in wiring.widths[1:-1]]
        parents = checked_features(weights.graph, filled.x), *self._states
        self._parents = [np.c_[table, np.ones(len(table))] for table in parents]
        layers = [np.arange(*ends) for ends in pairwise(wiring.starts)]
        self._places = [
            np.c_[wiring.places(b, a), wiring.bias_index(b)] for a, b in pairwise(layers)
        ]
        """For each layer, where its units' weights and last their biases stand."""
        first, self._patterns = distinct_rows(y := rows.y[filled.rows])
        seen, on = y[first][:, heads.owners] != MISSING, heads.features(y[first]) > 0
        self._indicators = np.c_[seen & on, seen & ~on].astype(np.float64)
        self._softmaxes = [heads.slices[place] for place in heads.joint_heads]
        # These tables can take megabytes, which cost as much to get anew as to fill.
        self._last_message = np.empty((len(first), len(self._states[-1])))
        self._reached = np.empty((len(first), len(self._states[0])))
        self._transpose = weights.matrix.T

    @staticmethod
    def predict_seconds(weights: Weights, rows: Observations, filled: Completions) -> float:
        """The time of a call; infinite if this loss does not serve the graph, or is too large."""
        widths, cases = weights.wiring.widths, len(filled.rows)
        if not weights.graph.is_layered or not sum(widths[1:-1]) or sparse.issparse(rows.x):
            return np.inf
        patterns, states = len(distinct_rows(rows.y)[0]), np.exp2(np.minimum(widths[1:-1], 64))
        pairs = states[:-1] * states[1:]
        tables = np.r_[pairs, patterns * states]
        if max(*tables, states.max() * max(widths[1:])) > _MAX_STATES:
            return np.inf
        products = patterns * (3 * pairs.sum() + 4 * widths[-1] * states[-1])
        products += 2 * cases * widths[0] * widths[1]
        return float(
            _SECONDS_PER_DENSE_CALL * (len(widths) - 1)
            + _SECONDS_PER_PRODUCT * products
            + _SECONDS_PER_UNIT * (cases * widths[1] + states @ widths[2:])
            + _SECONDS_PER_STATE * cases * states[0]
            + _SECONDS_PER_MESSAGE * tables.sum()
        )

    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        parameters = np.append(self.parameterization.parameters(values), 0)
        layers = list(zip(self._parents, self._places, strict=True))
        logs, residuals = self._residuals([z @ parameters[places].T for z, places in layers])
        gradient = np.empty_like(parameters)
        for (z, places), residual in zip(layers, residuals, strict=True):
            gradient[places] = residual.T @ z
        return logs, self._transpose @ gradient[:-1]

    def _residuals(self, logits: list[Floats]) -> tuple[Floats, list[Floats]]:
        # numba is slow to load, and networks without hidden layers do not need it.
        from sbn_pgm.learning.losses.kernels import sum_states

        # Upwards: p(y | a layer's state), patterns × states, over its peak at the last layer.
        log_on, log_off = log_sigmoid(logits[-1]), log_sigmoid(-logits[-1])
        for span in self._softmaxes:
            log_on[:, span], log_off[:, span] = log_softmax(logits[-1][:, span], axis=1), 0
        last = np.matmul(self._indicators, np.vstack([log_on.T, log_off.T]), out=self._last_message)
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
        on, off = np.hsplit(reached.T @ self._indicators, 2)
        return logs, [*residuals, (on + off) * np.exp(log_on) - on]

"""The loss of a graph in which no hidden unit feeds another, for many sets of weights at once.

Let z be what a row shows of the units, its inputs and its outputs, and h a state of the hidden
units. A hidden unit's logit is b = A z, and an output unit's is a + V h, with a = W z. So direct
weights and links cost one matrix product, and

    log p(h, y | x) = h · (b + Vᵀy) + y · a − Σ log(1 + exp b) − Σ log Z(h),

where the last sum is over the outputs: Z(h) = 1 + exp(a) exp(V h), or the softmax's sum of such
products. Only that term needs rows × states × outputs operations, and none is an exponential.

Arrays are members × units or states × cases, where a case is a completion of a row.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sbn_pgm.inference.completion import Completions
from sbn_pgm.learning.losses.base import Loss
from sbn_pgm.learning.losses.output_gaps import complete_outputs, count_output_completions
from sbn_pgm.learning.parameterization import Parameterization, Weights
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import MISSING, bit_table, check_table_size

__all__ = ["ShallowLoss"]

_MAX_ENTRIES = 2**25
"""The most entries in the weights as a matrix, or in a table of states × cases."""
_MAX_LOGIT, _MAX_SHIFT = 30.0, 50.0
"""Limits on a and on V h within exponentials, which keep their product within float32."""
_OUTPUTS_PER_LOG = 8
"""The product of this many normalisers stays within float64."""
_MAX_FEATURE = {np.dtype(np.float32): 100.0, np.dtype(np.float64): 1e100}
"""Only Adam works in float32, and one wild value would stall it for hundreds of steps."""

# What `seconds` is predicted from: a call, a multiply-add, and then an entry of each kind of array.
_SECONDS_PER_CALL, _SECONDS_PER_PRODUCT, _SECONDS_PER_SPARSE_PRODUCT = 1e-4, 5e-11, 1e-9
_SECONDS_PER_LOGIT, _SECONDS_PER_STATE, _SECONDS_PER_NORMALISER = 8e-9, 8e-9, 1e-9


class ShallowLoss(Loss):
    """By listing the states of the hidden units, in the precision of the given values."""

    parameterization: Weights

    def __init__(self, weights: Weights, rows: Observations, filled: Completions) -> None:
        self.seconds = self.predict_seconds(weights, rows, filled)
        filled, y = complete_outputs(weights.graph, filled, rows.y)
        super().__init__(weights, rows, filled)
        wiring, heads, inputs = weights.wiring, weights.heads, weights.wiring.widths[0]
        self._hidden = hidden = sum(wiring.widths[1:-1])
        self._states = bit_table(hidden)
        on_states = np.where(heads.widths[heads.owners] == 1, 1, heads.ranks)
        self._on = (y[:, heads.owners] == on_states).T
        self._seen = (y[:, heads.owners] != MISSING).T if (y == MISSING).any() else None
        self._softmaxes = [span for span in heads.slices if span.stop - span.start > 1]
        singles = np.flatnonzero(heads.widths[heads.owners] == 1)
        self._singles: Any = singles if self._softmaxes else slice(None)

        # The weights as a matrix have a row for each unit that is no input. Their columns are the
        # inputs, the outputs that have children, a column of ones, and last the hidden units.
        first_output = inputs + hidden
        self._linked = np.unique(wiring.parents[wiring.parents >= first_output]) - first_output
        self._shown = np.r_[:inputs, first_output + self._linked]
        columns = np.zeros(wiring.units + 1, dtype=np.int64)
        order = np.r_[self._shown, wiring.units, inputs:first_output]
        columns[order] = np.arange(len(order))
        self._shape = wiring.units - inputs, len(order)
        children = np.r_[wiring.children - inputs, : self._shape[0]]
        parents = np.r_[wiring.parents, np.full(self._shape[0], wiring.units)]
        self._places = children * len(order) + columns[parents]
        self._trended = np.flatnonzero(np.diff(weights.trends.indptr))
        self._trends = weights.trends[self._trended]
        self._features: dict[np.dtype, Any] = {}

    @staticmethod
    def predict_seconds(
        weights: Parameterization, rows: Observations, filled: Completions
    ) -> float:
        """The time of a call; infinite if this loss does not serve the graph, or is too large."""
        graph, wiring = weights.graph, weights.wiring
        (inputs, *_, outputs), hidden = wiring.widths, sum(wiring.widths[1:-1])
        is_hidden = np.zeros(wiring.units, dtype=bool)
        is_hidden[inputs : inputs + hidden] = True
        if (
            not isinstance(weights, Weights)
            or weights.max_weight is not None
            or hidden != graph.first_output - graph.first_hidden
            or (is_hidden[wiring.parents] & is_hidden[wiring.children]).any()
            or not (graph.heads.softmax or (graph.heads.widths <= 1).all())
        ):
            return np.inf
        cases = count_output_completions(graph, rows.y)[filled.rows].sum()
        units, states = hidden + outputs, 2.0 ** min(hidden, 64)
        if max(units * wiring.units, cases * max(states, units)) > _MAX_ENTRIES:
            return np.inf
        per_unit = 2 * _SECONDS_PER_PRODUCT * wiring.units
        if sparse.issparse(rows.x):
            per_unit = 2 * _SECONDS_PER_SPARSE_PRODUCT * (rows.x.nnz / len(rows.y) + outputs)
        per_state = bool(hidden) * (_SECONDS_PER_STATE + outputs * _SECONDS_PER_NORMALISER)
        per_case = units * (per_unit + _SECONDS_PER_LOGIT) + states * per_state
        return _SECONDS_PER_CALL + cases * per_case + wiring.size * _SECONDS_PER_LOGIT

    def batch(self, values: Floats, shares: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):
            logs, backward = self._run(values)
            loss = -np.vdot(self.filled.average(logs.T).T, shares)
            return float(loss), backward(self._weights(logs, shares))

    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        logs, backward = self._run(values[None])
        return logs[0], backward(self._weights(logs, self._shares[None].astype(values.dtype)))[0]

    def _forward(self, values: Floats) -> Floats:
        return self._run(values[None])[0][0]

    def _run(self, values: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """log p(y|x), members × cases, and a function from the cases' weights to the gradient."""
        hidden, dtype, shown = self._hidden, values.dtype, len(self._shown) + 1
        matrices, on = self._matrices(values), self._on.astype(dtype)
        logits = self._logits(matrices[..., :shown])
        # The values are those for hidden units less ½.
        states, couplings = self._states.astype(dtype) - 0.5, matrices[:, hidden:, shown:]
        logs = np.einsum("mur,ur->mr", logits[:, hidden:], on)
        shifts = (couplings @ states.T).clip(-_MAX_SHIFT, _MAX_SHIFT)
        normalisers, expectations = self._outputs(logits[:, hidden:], np.exp(shifts))
        if hidden:
            odds, excess = _odds(logits[:, :hidden])
            # These tables are the largest, so they are changed in place.
            joint = states @ logits[:, :hidden]
            joint += shifts.mT @ on
            joint -= normalisers
            peaks = joint.max(axis=1, keepdims=True)
            joint -= peaks
            np.exp(np.maximum(joint, -_MAX_SHIFT, out=joint), out=joint)
            totals = joint.sum(axis=1, keepdims=True)
            logs += (logits[:, :hidden] / 2 - np.log(1 + odds) - excess).sum(axis=1)
            logs += (np.log(totals) + peaks)[:, 0]
        else:
            logs -= normalisers[:, 0]

        def backward(weights: Floats) -> Floats:
            # The gradient in a logit is the unit's probability less its value, under the posterior.
            weights, slopes, residuals = weights[:, None], np.zeros_like(matrices), logits
            masses = np.multiply(joint, weights / totals, out=joint) if hidden else weights
            by_state = expectations(masses, residuals[:, hidden:])
            residuals[:, hidden:] -= on * weights
            if hidden:
                means = states.T @ masses
                residuals[:, :hidden] = (odds / (1 + odds) - 0.5) * weights - means
                slopes[:, hidden:, shown:] = by_state @ states - on @ means.mT
            slopes[..., :shown] = self._slopes(residuals)
            return self._gradient(slopes)

        return logs, backward

    def _outputs(
        self, logits: Floats, factors: Floats
    ) -> tuple[Floats, Callable[[Floats, Floats], Floats]]:
        """Σ log Z, members × states × cases, from a and from exp(V h) for each state.

        The function takes the mass of each state in each case. It sums mass × each unit's
        probability over the states into its second argument, and returns the sum over the cases.
        """
        singles, seen = self._singles, self._seen
        odds, excess = _odds(logits[:, singles], None if seen is None else seen[singles])
        if self._hidden:
            # numba is slow to load, and networks without hidden units do not need it.
            from sbn_pgm.learning.losses.kernels import sigmoid_normalisers, sigmoid_sums

            shifted = np.ascontiguousarray(factors[:, singles])
            total = np.zeros((len(odds), len(self._states), odds.shape[2]), odds.dtype)
            for start in range(0, odds.shape[1], _OUTPUTS_PER_LOG):
                products = sigmoid_normalisers(odds, shifted, start, _OUTPUTS_PER_LOG)
                total += np.log(products, out=products)
        else:
            total = np.log(sums := 1 + odds).sum(axis=1, keepdims=True)
        total += excess.sum(axis=1, keepdims=True)
        softmaxes = []
        for span in self._softmaxes:
            peaks = logits[:, span].max(axis=1, keepdims=True)
            terms = np.exp((logits[:, span] - peaks).clip(-_MAX_LOGIT))
            normalisers, counted = factors[:, span].mT @ terms, seen is None or seen[span.start]
            total += (np.log(normalisers) + peaks) * counted
            softmaxes.append((span, terms, counted / normalisers))

        def expectations(masses: Floats, by_case: Floats) -> Floats:
            by_state = np.zeros_like(factors)
            if self._hidden:
                by_case[:, singles], by_state[:, singles] = sigmoid_sums(odds, shifted, masses)
            else:
                by_case[:, singles] = odds / sums * masses
            for span, terms, inverses in softmaxes:
                by_case[:, span] = terms * (factors[:, span] @ (scaled := masses * inverses))
                by_state[:, span] = factors[:, span] * (terms @ scaled.mT)
            return by_state

        return total, expectations

    def _matrices(self, values: Floats) -> Floats:
        matrices, size = np.zeros((len(values), *self._shape), values.dtype), len(self._places)
        flat = matrices.reshape(len(values), -1)
        for matrix, member in zip(flat, values, strict=True):
            matrix[self._places] = member[:size]
        if len(self._trended):
            flat[:, self._places[self._trended]] += (self._trends @ values[:, size:].T).T
        return matrices

    def _gradient(self, slopes: Floats) -> Floats:
        """The gradient in the values, from that in `_matrices`."""
        gradient = slopes.reshape(len(slopes), -1).take(self._places, axis=1)
        if not len(self._trended):
            return gradient
        trends = self._trends.T @ gradient[:, self._trended].T
        return np.hstack([gradient, trends.T], dtype=gradient.dtype)

    def _logits(self, matrices: Floats) -> Floats:
        features, flat = self._design(matrices.dtype), matrices.reshape(-1, matrices.shape[2])
        if sparse.issparse(features):
            logits = np.ascontiguousarray((features @ flat.T).T)
            logits -= (flat @ self._offsets.astype(flat.dtype))[:, None]
        else:
            logits = flat @ features.T
        return logits.reshape(*matrices.shape[:2], -1)

    def _slopes(self, residuals: Floats) -> Floats:
        """The gradient in the argument of `_logits`, from that in its result."""
        features, flat = self._design(residuals.dtype), residuals.reshape(-1, residuals.shape[2])
        slopes = flat @ features
        if sparse.issparse(features):
            slopes -= np.outer(flat.sum(axis=1), self._offsets.astype(flat.dtype))
        return slopes.reshape(*residuals.shape[:2], -1)

    @cached_property
    def _offsets(self) -> Floats:
        """What centring takes off each feature. Sparse ones keep it, or they would be dense."""
        standard = self.parameterization.standard
        return np.append((standard.means / standard.scales)[self._shown], 0)

    def _design(self, dtype: np.dtype) -> Any:
        """Cases × the standardised units that they show, and a last column of ones."""
        if dtype not in self._features:
            weights, x, limit = self.parameterization, self.filled.x, _MAX_FEATURE[dtype]
            means, scales = (array[self._shown] for array in weights.standard[:2])
            others = np.c_[self._on[self._linked].T, np.ones(x.shape[0])]
            if sparse.issparse(x):
                features = sparse.hstack([x, others], format="csr")
                features.data /= np.append(scales, 1)[features.indices]
            else:
                advice = "Use fewer rows, or merge rare states of the inputs."
                check_table_size(len(x) * len(means) // 4, "The rows' features", advice)
                features = np.hstack([weights.encoding.features(x), others])
                features[:, :-1] = ((features[:, :-1] - means) / scales).clip(-limit, limit)
            self._features[dtype] = features.astype(dtype, copy=False)
        return self._features[dtype]


def _odds(logits: Floats, seen: NDArray[np.bool_] | None = None) -> tuple[Floats, Floats]:
    """exp(logit) within the limit, and by how much the logit is over it; both 0 if not `seen`."""
    odds = np.ascontiguousarray(logits.clip(-_MAX_LOGIT, _MAX_LOGIT))
    excess = np.zeros((len(logits), 1, logits.shape[2]), logits.dtype)
    if logits.max(initial=0) > _MAX_LOGIT:
        excess = (logits - odds).clip(0) * (seen is None or seen)
    np.exp(odds, out=odds)
    if seen is not None:
        odds *= seen
    return odds, excess

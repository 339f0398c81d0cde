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
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from sbn_pgm.inference.completion import Completions
from sbn_pgm.learning.losses.base import Loss, checked_features
from sbn_pgm.learning.losses.output_gaps import complete_outputs, count_output_completions
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats, as_run
from sbn_pgm.model.coding import MISSING, bit_table

__all__ = ["ShallowLoss"]

_MAX_ENTRIES = 2**25
"""The most entries in the weights as a matrix, or in a table of states × cases."""
_MAX_LOGITS = {np.dtype("float32"): (30.0, 50.0), np.dtype("float64"): (400.0, 300.0)}
"""Limits on a logit and on V h within exponentials, which keep their product within range."""
_MAX_FEATURE = {np.dtype("float32"): 100.0, np.dtype("float64"): 1e100}
"""Only Adam works in float32, and one wild value would stall it for hundreds of steps."""
_LONG_VECTOR = 2**13
"""Longer vectors are quicker to multiply one by one than to transpose for a single product."""
_PLACEMENTS: WeakKeyDictionary[Weights, dict[tuple[np.dtype, bool], Any]] = WeakKeyDictionary()
"""Each is as large as the weights, so the minibatches of a table share it."""

# What `seconds` is predicted from: a call, a multiply-add, and then an entry of each kind of array.
_SECONDS_PER_CALL, _SECONDS_PER_PRODUCT, _SECONDS_PER_SPARSE_PRODUCT = 1e-4, 5e-11, 1e-9
_SECONDS_PER_LOGIT, _SECONDS_PER_STATE, _SECONDS_PER_NORMALISER = 8e-9, 8e-9, 1e-9


class ShallowLoss(Loss):
    """By listing the states of the hidden units, in the precision of the given values."""

    parameterization: Weights
    takes_members = True

    def __init__(self, weights: Weights, rows: Observations, filled: Completions) -> None:
        self.seconds = self.predict_seconds(weights, rows, filled)
        filled, y = complete_outputs(weights.graph, filled, rows.y)
        super().__init__(weights, rows, filled)
        wiring, heads = weights.wiring, weights.graph.heads
        self._states = bit_table(sum(wiring.widths[1:-1]))
        self._on, self._seen = heads.features(y).T > 0, y[:, heads.owners].T != MISSING
        self._on &= self._seen
        self._sigmoids = as_run(heads.sigmoid_units)
        self._softmaxes = [heads.slices[place] for place in heads.joint_heads]
        linked = wiring.parents[wiring.parents >= wiring.starts[-2]]
        self._shown = np.union1d(np.arange(wiring.widths[0]), linked)
        """The inputs, and the outputs that have children."""
        self._features: dict[np.dtype, Any] = {}

    @staticmethod
    def predict_seconds(weights: Weights, rows: Observations, filled: Completions) -> float:
        """The time of a call; infinite if this loss does not serve the graph, or is too large."""
        wiring = weights.wiring
        (inputs, *_, outputs), hidden = wiring.widths, sum(wiring.widths[1:-1])
        is_hidden = np.repeat([False, True, False], [inputs, hidden, outputs])
        if weights.max_weight or (is_hidden[wiring.parents] & is_hidden[wiring.children]).any():
            return np.inf
        cases = count_output_completions(weights.graph, rows.y)[filled.rows].sum()
        units, states = hidden + outputs, 2.0 ** min(hidden, 64)
        if max(units * wiring.units, cases * max(states, units)) > _MAX_ENTRIES:
            return np.inf
        per_unit = 2 * _SECONDS_PER_PRODUCT * wiring.units
        if sparse.issparse(rows.x):
            per_unit = 2 * _SECONDS_PER_SPARSE_PRODUCT * (rows.x.nnz / len(rows.y) + outputs)
        per_state = bool(hidden) * (_SECONDS_PER_STATE + outputs * _SECONDS_PER_NORMALISER)
        per_case = units * (per_unit + _SECONDS_PER_LOGIT) + states * per_state
        return _SECONDS_PER_CALL + cases * per_case + wiring.size * _SECONDS_PER_LOGIT

    def _evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        features, transpose = self._design(values.dtype), self._placement(values.dtype)[1]
        logs, backward = self._sum_states(*self._logits(members := np.atleast_2d(values)))
        weights = self._weights(logs, np.atleast_2d(self._shares)).astype(values.dtype)
        residuals, of_couplings = backward(weights[:, None])
        slopes = residuals.reshape(-1, features.shape[0]) @ features
        slopes = np.concatenate([slopes.reshape(*residuals.shape[:2], -1), of_couplings], axis=2)
        gradient = _products(transpose, slopes.reshape(len(members), -1))
        return logs.reshape(*values.shape[:-1], -1), gradient.reshape(values.shape)

    def _forward(self, values: Floats) -> Floats:
        return self._sum_states(*self._logits(values[None]))[0][0]

    def _logits(self, values: Floats) -> tuple[Floats, Floats]:
        """The units' b and then a in each case, and all units' weights from the hidden ones."""
        features, placement = self._design(values.dtype), self._placement(values.dtype)[0]
        shown = features.shape[1]
        matrices = _products(placement, values).reshape(
            len(values), -1, shown + self._states.shape[1]
        )
        logits = np.ascontiguousarray(matrices[..., :shown].reshape(-1, shown) @ features.T)
        return logits.reshape(*matrices.shape[:2], -1), matrices[..., shown:].copy()

    def _sum_states(
        self, logits: Floats, couplings: Floats
    ) -> tuple[Floats, Callable[[Floats], tuple[Floats, Floats]]]:
        """log p(y|x), and a function from the cases' weights to the gradient in both arguments."""
        states, on = self._states.astype(logits.dtype), self._on.astype(logits.dtype)
        hidden, (limit, shift_limit) = states.shape[1], _MAX_LOGITS[logits.dtype]
        seen, sigmoids, outputs = self._seen, self._sigmoids, logits[:, hidden:]
        for span in self._softmaxes:
            outputs[:, span] -= outputs[:, span].max(axis=1, keepdims=True)
        logs = 0
        if not -limit < logits.min() <= logits.max() < limit:
            # Past the limit a unit is certain, and the state that it rules out loses the excess.
            excess = outputs - outputs.clip(-limit, limit)
            logs = (excess * on - excess.clip(0) * seen).sum(axis=1, keepdims=True)
            logits.clip(-limit, limit, out=logits)
        logs, odds = logs + np.einsum("muc,uc->mc", outputs, on)[:, None], np.exp(logits)
        hidden_odds, odds = odds[:, :hidden], odds[:, hidden:]
        shifts = (couplings[:, hidden:] @ states.T).clip(-shift_limit, shift_limit)
        factors = np.exp(shifts)
        seen_odds = np.multiply(odds[:, sigmoids], seen[sigmoids], order="C")
        if hidden:
            # numba is slow to load, and networks without hidden units do not need it.
            from sbn_pgm.learning.losses.kernels import sigmoid_sums, subtract_normalisers

            # These tables are the largest, so they are changed in place.
            joint = states @ logits[:, :hidden]
            joint += shifts.mT @ on
            subtract_normalisers(joint, seen_odds, factors[:, sigmoids].copy())
        else:
            joint = -np.log(sums := 1 + seen_odds).sum(axis=1, keepdims=True)
        normalisers = [factors[:, span].mT @ odds[:, span] for span in self._softmaxes]
        for span, total in zip(self._softmaxes, normalisers, strict=True):
            joint -= np.log(total) * seen[span.start]
        joint -= (peaks := joint.max(axis=1, keepdims=True))
        np.exp(np.maximum(joint, -shift_limit, out=joint), out=joint)
        totals = joint.sum(axis=1, keepdims=True)
        logs += np.log(totals) + peaks - np.log(1 + hidden_odds).sum(axis=1, keepdims=True)

        def backward(weights: Floats) -> tuple[Floats, Floats]:
            # The gradient in a logit is the unit's probability less its value, under the posterior.
            # It takes the place of the logit.
            by_state, slopes = np.zeros_like(factors), np.zeros_like(couplings)
            masses = np.multiply(joint, weights / totals, out=joint)
            if hidden:
                outputs[:, sigmoids], by_state[:, sigmoids] = sigmoid_sums(
                    seen_odds, factors[:, sigmoids].copy(), masses
                )
            else:
                outputs[:, sigmoids] = seen_odds / sums * masses
            for span, total in zip(self._softmaxes, normalisers, strict=True):
                scaled = masses * seen[span.start] / total
                outputs[:, span] = odds[:, span] * (factors[:, span] @ scaled)
                by_state[:, span] = factors[:, span] * (odds[:, span] @ scaled.mT)
            means = states.T @ masses
            logits[:, hidden:] -= on * weights
            logits[:, :hidden] = hidden_odds / (1 + hidden_odds) * weights - means
            slopes[:, hidden:] = by_state @ states - on @ means.mT
            return logits, slopes

        return logs[:, 0], backward

    def _design(self, dtype: np.dtype) -> Any:
        """Cases × the standardised units that they show, and a last column of ones."""
        if dtype not in self._features:
            weights, x, limit = self.parameterization, self.filled.x, _MAX_FEATURE[dtype]
            means, scales = (array[self._shown] for array in weights.standard[:2])
            linked = self._shown[weights.wiring.widths[0] :] - weights.wiring.starts[-2]
            others = np.c_[self._on[linked].T, np.ones(x.shape[0])]
            if sparse.issparse(x):
                features = sparse.hstack([x, others], format="csr")
                features.data /= np.append(scales, 1)[features.indices]
            else:
                features = np.hstack([checked_features(weights.graph, x), others])
                features[:, :-1] = ((features[:, :-1] - means) / scales).clip(-limit, limit)
            self._features[dtype] = features.astype(dtype, copy=False)
        return self._features[dtype]

    def _placement(self, dtype: np.dtype) -> tuple[Any, Any]:
        """The sparse map from the values to the entries of a matrix, and its transpose.

        The matrix has a row for each unit that is no input. Its columns are those of `_design`, and
        then the hidden units.
        """
        weights, is_sparse = self.parameterization, sparse.issparse(self.filled.x)
        if (dtype, is_sparse) not in (known := _PLACEMENTS.setdefault(weights, {})):
            wiring, inputs = weights.wiring, weights.wiring.widths[0]
            order = np.r_[self._shown, wiring.units, inputs : wiring.starts[-2]]
            columns, units = np.zeros(wiring.units + 1, dtype=np.int64), wiring.units - inputs
            columns[order] = np.arange(len(order))
            parents = np.r_[wiring.parents, np.full(units, wiring.units)]
            places = np.r_[wiring.children - inputs, :units] * len(order) + columns[parents]
            # The biases make up for units that are not centred: hidden ones, and sparse features.
            offsets = weights.standard.means / weights.standard.scales
            offsets[self._shown] *= is_sparse
            folded = weights.folded(np.ones_like(offsets), offsets).tocoo()
            entries = folded.data, (places[folded.row], folded.col)
            placement = sparse.csr_array(entries, (units * len(order), folded.shape[1]), dtype)
            known[dtype, is_sparse] = placement, placement.T
        return known[dtype, is_sparse]


def _products(matrix: Any, vectors: Floats) -> Floats:
    """A sparse matrix times each row of `vectors`."""
    if matrix.nnz > _LONG_VECTOR:
        return np.array([matrix @ vector for vector in vectors])
    return (matrix @ vectors.T).T

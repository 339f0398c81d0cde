"""The two forms in which the engine holds probabilities, behind one set of operations.

`Linear` is fast and has a tiny absolute error. `Log` keeps its relative accuracy at any size.
Both work on NumPy arrays and on torch tensors.
"""

import math
import sys
from collections.abc import Sequence

import numpy as np

from sbn_pgm.model import backend
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.backend import Array, constant, detached, full, log_sigmoid, namespace

__all__ = ["LOG_UNDERFLOW", "Arithmetic", "Linear", "Log", "state_logits"]

LOG_UNDERFLOW = -650.0
"""`Linear` can vouch for a probability above e to this power: underflow loses far less."""

_TINY = sys.float_info.min


def state_logits(weights: Array, start: int, stop: int) -> Array:
    """The logits of some units for their parents' states with the codes `start` up to `stop`.

    `weights` is [..., units, parents + 1], biases last. The result is [..., units, states].

    Example:
        >>> state_logits(np.array([[10.0, 1.0, 0.5]]), 0, 4)
        array([[ 0.5,  1.5, 10.5, 11.5]])
    """
    # A lowest bit that is always 1 multiplies the bias.
    codes = np.arange(2 * start + 1, 2 * stop + 1, 2)
    bits = (codes >> np.arange(weights.shape[-1] - 1, -1, -1)[:, None]) & 1
    rows = weights.reshape(-1, weights.shape[-1])
    return (rows @ constant(bits, weights)).reshape(*weights.shape[:-1], stop - start)


class Linear:
    """Probabilities as they are.

    Example:
        >>> Linear().joint(np.log([[3.0], [1.0]])).ravel()  # Two units, with odds of 3 and 1.
        array([0.125, 0.125, 0.375, 0.375])
    """

    zero, one, is_log = 0.0, 1.0, False

    def from_log(self, logs: Array) -> Array:
        return namespace(logs).exp(logs)

    def to_log(self, values: Array) -> Array:
        # The floor keeps gradients finite. What lies near it is computed again in `Log`.
        return namespace(values).log(values.clip(min=_TINY))

    def off_and_on(self, logits: Array) -> Array:
        """The probabilities that a unit is 0 and that it is 1: [..., cases] to [..., 2, cases]."""
        return backend.off_and_on(logits)

    def mul(self, a: Array, b: Array) -> Array:
        return a * b

    def sum(self, values: Array, axis: int) -> Array:
        return values.sum(axis)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def add(self, total: Array, values: Array) -> Array:
        """total + values. It may overwrite `total`."""
        total += values
        return total

    def add_at(self, total: Array, rows: Ints, values: Array) -> Array:
        """`total` with the rows of `values` added at `rows`. It may overwrite `total`."""
        return backend.add_at(total, rows, values)

    def outer(self, factors: Sequence[Array]) -> Array:
        """The joint of independent factors, each [..., states, cases]. The first varies slowest."""
        if len(factors) == 1:
            return factors[0]
        half = len(factors) // 2
        a, b = self.outer(factors[:half]), self.outer(factors[half:])
        product = self.mul(a[..., None, :], b[..., None, :, :])
        return product.reshape(*a.shape[:-2], a.shape[-2] * b.shape[-2], a.shape[-1])

    def joint(self, logits: Array) -> Array:
        """The probabilities of n independent units' states: [stack ×] n × cases, to 2^n rows."""
        if not logits.shape[-2]:
            return full((*logits.shape[:-2], 1, logits.shape[-1]), self.one, logits)
        return self.outer(list(self.off_and_on(logits.swapaxes(0, -2))))


class Log(Linear):
    """Probabilities as their logarithms."""

    zero, one, is_log = -math.inf, 0.0, True

    def from_log(self, logs: Array) -> Array:
        return logs

    def to_log(self, values: Array) -> Array:
        return values

    def off_and_on(self, logits: Array) -> Array:
        return log_sigmoid(namespace(logits).stack([-logits, logits], axis=-2))

    def mul(self, a: Array, b: Array) -> Array:
        return a + b

    def sum(self, values: Array, axis: int) -> Array:
        peak = _peak(values, axis)
        return _log(namespace(values).exp(values - peak).sum(axis)) + peak.squeeze(axis)

    def matmul(self, a: Array, b: Array) -> Array:
        xp, row_peaks, column_peaks = namespace(a), _peak(a, -1), _peak(b, -2)
        scaled = xp.exp(a - row_peaks) @ xp.exp(b - column_peaks)
        if scaled.min() > math.exp(LOG_UNDERFLOW):
            return xp.log(scaled) + row_peaks + column_peaks
        # Some entry owes its value to terms that underflowed, so shift each sum by its own peak.
        span = max(1, 2**18 // math.prod(scaled.shape))
        total = full(scaled.shape, self.zero, scaled)
        for start in range(0, a.shape[-1], span):
            terms = slice(start, start + span)
            total = self.add(total, self.sum(a[..., terms, None] + b[..., None, terms, :], -2))
        return total

    def add(self, total: Array, values: Array) -> Array:
        return self.sum(namespace(total).stack([total, values]), 0)

    def add_at(self, total: Array, rows: Ints, values: Array) -> Array:
        xp = namespace(total)
        peaks = _finite(backend.max_at(detached(total), rows, detached(values)))
        scaled = xp.exp(values - backend.take(peaks, rows))
        added = backend.add_at(xp.zeros_like(total), rows, scaled)
        return _log(xp.exp(total - peaks) + added) + peaks


Arithmetic = Linear | Log


def _peak(logs: Array, axis: int) -> Array:
    """The largest of the logs along an axis, by which they are shifted before exponentiation."""
    return _finite(namespace(logs).amax(detached(logs), axis=axis, keepdims=True))


def _finite(peaks: Array) -> Array:
    """The peaks with 0 for −∞, since shifting −∞ by itself would give NaN."""
    return namespace(peaks).where(peaks > -math.inf, peaks, 0.0)


def _log(values: Array) -> Array:
    """The logarithm, with a gradient of 0 rather than NaN at 0."""
    xp = namespace(values)
    return xp.where(values > 0, xp.log(values.clip(min=_TINY)), -math.inf)

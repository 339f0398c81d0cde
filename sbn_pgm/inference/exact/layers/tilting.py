"""The tilting route: the likelihood of rows that are all different, behind one hidden layer.

The other routes make a table of inputs × output states, of which such rows use one cell each. Here
each row takes one small matrix product instead. The outputs' log-probability is linear in their
logits W·h + b, apart from a term that all rows share:

    log p(y | h) = c(h) + t·(W·h + b).

c(h) is the mean of log p(y | h) over the rows, and t is a row's values of the output units less
their mean. The factor exp(t·W·h) splits over the hidden units, so it only *tilts* each p(h_i | x).
With the units in two halves, p(y | x) = exp(t·b) · highᵀ · exp(c) · low, where `high` and `low`
hold the tilted masses of each half's states. Rows share c if the same outputs are missing in them.
"""

import math

import numpy as np

from sbn_pgm.inference.exact.arithmetic import LOG_UNDERFLOW, Arithmetic, Linear, Log, state_logits
from sbn_pgm.inference.exact.layers.evaluation import Estimate, in_batches
from sbn_pgm.inference.exact.layers.job import SLOT_OVERHEAD, Job
from sbn_pgm.inference.exact.layers.sections import state_count
from sbn_pgm.inference.exact.planning import ELEMENTWISE, EXPONENTIAL, Tick
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.backend import (
    Array,
    concatenate,
    constant,
    detached,
    full,
    namespace,
    shared,
    take,
)
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import OutputHeads

__all__ = ["Tilting"]

_GROUP_OVERHEAD = 6 * SLOT_OVERHEAD
"""Operations for the Python calls of one group of rows."""
_TILTED_UNIT = 4 * EXPONENTIAL
"""Operations for the two tilted masses of one hidden unit in one row."""
_ROW_VALUE = 3 * ELEMENTWISE
"""Operations to write, multiply and add up one value of a row."""
_TERM = 3 * EXPONENTIAL
"""Operations for one term of the outputs' log-probability, such as log σ of a logit."""
_VALUES_PER_UNIT, _VALUES_PER_TERM = 10, 5
"""The values that are alive while the masses of one unit, or one such term, are computed."""
_WEIGHT_COPIES = 3
"""The weights are held as parameters, as their places, and as matrices."""
_MAX_HIDDEN_UNITS = 30
_MAX_READOUT = 1e4
"""The terms of the formula cancel. Up to this sum of absolute weights, that loses under 1e-11."""


class Tilting:
    """The route for the output positions `y`, rows × outputs, of a job that it `applies` to."""

    name = "tilting"

    def __init__(self, job: Job, heads: OutputHeads, y: Ints) -> None:
        sections = job.sections
        self._sections, self._heads = sections, heads
        self._is_direct = len(sections.wiring.widths) == 2
        missing = y == MISSING
        is_one_group = self._is_direct or not missing.any()
        groups = np.zeros(len(y), dtype=np.int64) if is_one_group else distinct_rows(missing)[1]
        self.order: Ints = np.argsort(groups, kind="stable")
        """The order in which `log_probs` takes the rows, which puts each group's together."""
        self._group_sizes: list[int] = np.bincount(groups).tolist()
        self._indicators = heads.indicators(y[self.order])

        rows, hidden, features = len(y), len(sections.units), sections.wiring.widths[0]
        states, terms = float(state_count(np.array(hidden))), self._indicators.shape[1]
        # The states of both halves: at most √(2 · states) and √states, with their partial products.
        half_states = 3 * math.sqrt(states)
        units_cost = hidden * (2 * features + 2 * heads.width + _TILTED_UNIT)
        row_cost = units_cost + 2 * states + _ROW_VALUE * (half_states + terms)
        row_size = 2 * (half_states + terms) + _VALUES_PER_UNIT * hidden
        if self._is_direct:
            row_cost += 2 * features * heads.width + _TERM * terms
        self._row_cost = row_cost
        self._batch = min(max(1, int(job.scratch_size / 2 / row_size)), job.tuning.batch_size)

        group_count = len(self._group_sizes)
        group_cost = _GROUP_OVERHEAD + states * (2 * terms + EXPONENTIAL)
        weights = _WEIGHT_COPIES * (hidden + heads.width) * (features + hidden + 1)
        data = rows * (2 * features + terms)
        self.estimate = Estimate(
            cost=rows * row_cost + group_count * group_cost + _TERM * states * terms,
            size=_VALUES_PER_TERM * states * terms + weights + data + self._batch * row_size,
            autograd_values=rows * row_size + 2 * states * (terms + group_count),
        )
        if not self._is_direct:
            self._centre(heads)

    @staticmethod
    def applies(job: Job, heads: OutputHeads, parameters: Floats | None) -> bool:
        """Whether the outputs are sigmoids and softmaxes, behind at most one hidden layer."""
        # A binary code with unused codes adds several of them up, which is not linear in logs.
        if heads.joint_heads and not heads.softmax:
            return False
        if (layers := len(job.sections.wiring.widths)) != 3:
            return layers == 2
        if not 0 < len(job.sections.units) <= _MAX_HIDDEN_UNITS:
            return False
        return parameters is None or (
            np.abs(np.append(parameters, 0.0)[job.sections.readout]).sum() <= _MAX_READOUT
        )

    def log_probs(self, parameters: Array, x: Array, tick: Tick) -> Array:
        """log p(y | x) for each row, from the features `x`, rows × features, both in `order`."""
        padded = concatenate([parameters, full([1], 0.0, parameters)])
        readout, parts = take(padded, self._sections.readout), []
        if self._is_direct:
            batches = in_batches(x, self._batch), in_batches(self._indicators, self._batch)
            for features, indicators in zip(*batches, strict=True):
                terms = self._heads.terms(features @ readout[:, :-1].T + readout[:, -1])
                parts.append((terms * constant(indicators, terms)).sum(1))
            return concatenate(parts)
        entry, hidden = take(padded, self._sections.entry), readout.shape[1] - 1
        terms = self._heads.terms(state_logits(readout, 0, 1 << hidden).T)
        deviations, start = shared(self._deviations, x), 0
        for size, mean_indicators in zip(self._group_sizes, self._mean_indicators, strict=True):
            common = (terms @ constant(mean_indicators, terms)).reshape(1 << hidden // 2, -1)
            group, start = slice(start, start + size), start + size
            batches = in_batches(x[group], self._batch), in_batches(deviations[group], self._batch)
            for features, batch_deviations in zip(*batches, strict=True):
                logits, tilts = (
                    entry[:, :-1] @ features.T + entry[:, -1:],
                    readout.T @ batch_deviations.T,
                )
                parts.append(_log_sums(logits, tilts[:-1], common) + tilts[-1])
                tick(self._row_cost * len(features))
        return concatenate(parts)

    def _centre(self, heads: OutputHeads) -> None:
        """Find each group's mean of the indicators, and each row's t, rows × output units."""
        sizes = np.array(self._group_sizes)
        totals = np.add.reduceat(self._indicators, sizes.cumsum() - sizes, dtype=np.float64)
        self._mean_indicators = totals / sizes[:, None]
        # After those of "off", the indicators are the values of the sigmoid and the softmax units.
        softmax_units = np.setdiff1d(np.arange(heads.width), heads.sigmoid_units)
        columns = len(heads.sigmoid_units) + np.argsort([*heads.sigmoid_units, *softmax_units])
        means = np.repeat(self._mean_indicators[:, columns], sizes, axis=0)
        self._deviations = self._indicators[:, columns] - means


def _log_sums(logits: Array, tilts: Array, common: Array) -> Array:
    """log Σ p(h | logits) · exp(tilts·h + common(h)) over the states h, for each row.

    `logits` and `tilts` are hidden units × rows, and `common` is high states × low states.
    """
    xp, high_units = namespace(logits), len(logits) // 2
    # Every factor is scaled to at most 1, so nothing overflows, and underflow shows in the result.
    peak, shifts = detached(common).max(), detached(tilts).clip(min=0)
    log_factors = xp.stack([-shifts, tilts - shifts], axis=1)

    def scaled(arithmetic: Arithmetic) -> Array:
        units = list(
            arithmetic.mul(arithmetic.off_and_on(logits), arithmetic.from_log(log_factors))
        )
        sums = arithmetic.matmul(
            arithmetic.from_log(common - peak), arithmetic.outer(units[high_units:])
        )
        if high_units:
            sums = arithmetic.mul(sums, arithmetic.outer(units[:high_units]))
        return arithmetic.to_log(arithmetic.sum(sums, 0))

    logs = scaled(Linear())
    if logs.min() < LOG_UNDERFLOW:
        logs = scaled(Log())
    return logs + (shifts.sum(0) + peak)

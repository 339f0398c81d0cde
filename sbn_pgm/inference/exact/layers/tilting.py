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
from functools import cached_property

import numpy as np

from sbn_pgm.inference.exact.arithmetic import LOG_UNDERFLOW, Arithmetic, Linear, Log, state_logits
from sbn_pgm.inference.exact.layers.job import LIVE_COPIES, SLOT_OVERHEAD, Job, Needs, in_batches
from sbn_pgm.inference.exact.planning import ELEMENTWISE, EXPONENTIAL, Tick
from sbn_pgm.model.arrays import Floats, Ints, as_run, distinct_rows
from sbn_pgm.model.backend import Array, concatenate, detached, full, namespace, shared, take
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
_VALUES_PER_UNIT = 10
"""The values that are alive while the masses of one unit are computed."""
_MAX_HIDDEN_UNITS = 30
_MAX_READOUT = 1e4
"""The terms of the formula cancel. Up to this sum of absolute weights, that loses under 1e-11."""


class Tilting:
    """The route for the output positions `y`, rows × outputs, of a job that it `applies` to."""

    def __init__(self, job: Job, heads: OutputHeads, y: Ints) -> None:
        self._sections, self._heads, self._y = job.sections, heads, y
        hidden, features = len(job.sections.units), job.sections.wiring.widths[0]
        has_groups = hidden and (y == MISSING).any()
        self._groups = distinct_rows(y == MISSING)[1] if has_groups else np.zeros(len(y), int)

        groups, states, terms = self._groups.max() + 1, 2.0**hidden, heads.indicators(y[0]).size
        # The states of both halves: at most √(2 · states) and √states, with their partial products.
        values = 3 * math.sqrt(states) + terms
        by_units = hidden * (2 * features + 2 * heads.width + _TILTED_UNIT) + 2 * states
        directly = 2 * features * heads.width + _TERM * terms
        self._row_cost = _ROW_VALUE * values + (by_units if hidden else directly)
        group_cost = _GROUP_OVERHEAD + states * (2 * terms + EXPONENTIAL)
        needs = Needs(
            row_cost=self._row_cost,
            row_size=(2 * values + _VALUES_PER_UNIT * hidden) / LIVE_COPIES,
            fixed_cost=groups * group_cost + _TERM * states * terms,
            fixed_size=LIVE_COPIES * states * terms + len(y) * terms,
            autograd_size=2 * states * (terms + groups),
        )
        self.plan, self._batch = job.priced("tilting", [needs])

    @staticmethod
    def applies(job: Job, heads: OutputHeads, parameters: Floats | None) -> bool:
        """Whether the outputs are sigmoids and softmaxes, behind at most one hidden layer."""
        sections = job.sections
        # A binary code with unused codes adds several of them up, which is not linear in logs.
        if not heads.width or (heads.joint_heads and not heads.softmax):
            return False
        if len(sections.wiring.widths) > 3 or len(sections.units) > _MAX_HIDDEN_UNITS:
            return False
        if parameters is None or not len(sections):
            return True
        return bool(np.abs(np.append(parameters, 0.0)[sections.readout]).sum() <= _MAX_READOUT)

    def log_probs(self, parameters: Array, x: Array, tick: Tick) -> Array:
        """log p(y | x) for each row, from the features `x`, rows × features."""
        padded = concatenate([parameters, full([1], 0.0, parameters)])
        readout, parts = take(padded, self._sections.readout), []
        if not len(self._sections):
            batches = in_batches(x, self._batch), in_batches(self._y, self._batch)
            for features, y in zip(*batches, strict=True):
                parts.append(self._heads.log_prob(features @ readout[:, :-1].T + readout[:, -1], y))
            return concatenate(parts)
        entry, hidden = take(padded, self._sections.entry), readout.shape[1] - 1
        terms = self._heads.terms(state_logits(readout, 0, 1 << hidden).T)
        for rows, mean_indicators, deviations in self._centred:
            common = (terms @ shared(mean_indicators, terms)).reshape(1 << hidden // 2, -1)
            sides = x[as_run(rows)], shared(deviations, x)
            for features, t in zip(*(in_batches(side, self._batch) for side in sides), strict=True):
                logits, tilts = entry[:, :-1] @ features.T + entry[:, -1:], readout.T @ t.T
                parts.append(_log_sums(logits, tilts[:-1], common) + tilts[-1])
                tick(self._row_cost * len(features))
        return take(concatenate(parts), self._groups.argsort(kind="stable").argsort())

    @cached_property
    def _centred(self) -> list[tuple[Ints, Floats, Floats]]:
        """For each group: its rows, their mean indicators, and their t, rows × output units."""
        indicators, units = self._heads.indicators(self._y), self._heads.features(self._y)
        order, ends = self._groups.argsort(kind="stable"), np.bincount(self._groups).cumsum()
        return [
            (rows, indicators[rows].mean(axis=0), units[rows] - units[rows].mean(axis=0))
            for rows in np.split(order, ends[:-1])
        ]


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

"""Runs a plan, and runs it again more finely for the rows whose answers it cannot vouch for.

The engine computes in the library of its parameters: NumPy for an array, and torch, with gradients
and on any device, for a tensor.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.arithmetic import LOG_UNDERFLOW, Arithmetic, Linear, Log
from sbn_pgm.inference.exact.layers.evaluation import Evaluation, Table
from sbn_pgm.inference.exact.layers.job import evenly_spaced
from sbn_pgm.inference.exact.layers.likely_states import LikelyStates
from sbn_pgm.inference.exact.layers.outputs import Columns, Grid
from sbn_pgm.inference.exact.layers.pricing import LayeredPlan, make_plan
from sbn_pgm.inference.exact.layers.spectrum import Spectrum
from sbn_pgm.inference.exact.layers.tilting import Tilting
from sbn_pgm.inference.exact.planning import ADVICE, Tick
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, detached, replaced_at, shared, take, to_numpy

__all__ = ["log_probs", "probs"]

_LOG_ACCURACY = -28.0
"""The log of the error that is allowed in an answer, relative to its evidence: 7e-13."""
_LOG_SPECTRUM_ACCURACY = -21.5
"""The same for the spectrum route, which has no finer pass to fall back on: 5e-10."""
_SLACK_STEP = 4
"""The log of the slack is lowered in multiples of this, so that plans can be used again."""


def probs(
    plan: LayeredPlan, parameters: Array, x: Floats, columns: Grid, tick: Tick = float
) -> Array:
    """p(column | x), inputs × columns, with a small absolute error. `x` is inputs × features."""
    while True:
        table, plan = _one_pass(
            plan, parameters, Linear(), shared(x, parameters), columns, {}, tick
        )
        if (excess := table.log_errors.max(initial=-np.inf) - _LOG_ACCURACY) <= 0:
            return table.values
        plan = _finer(plan, x, excess)


def log_probs(
    plan: LayeredPlan,
    parameters: Array,
    x: Array,
    columns: Columns,
    *,
    clamps: Mapping[int, int] | None = None,
    cells: tuple[Ints, Ints] | None = None,
    log_prior: Floats | None = None,
    log_evidence: float = -math.inf,
    tick: Tick = float,
) -> Array:
    """log p(column, clamps | x), inputs × columns, with an error that is small against each row.

    A first pass is quick, and good for absolute error only. Rows that it cannot vouch for run
    again, leaving out less, and in logs if they come near underflow, until it can.

    Args:
        plan: A plan that fits.
        parameters: The network's, as an array or a tensor.
        x: Inputs × features.
        columns: The output states.
        clamps: The observed values of hidden units.
        cells: Row and column numbers. Only those cells are returned, as a vector, and the error is
            small against each of them.
        log_prior: log p(x) of each row. The error need then be small only against the total of
            all rows under that prior.
        log_evidence: A larger total than that, which is enough for the error to be judged against.
        tick: Is told of the progress.
    """
    x, clamps = shared(x, parameters), clamps or {}
    # With nothing to sum over, logs are only added, which is quicker than taking them at the end.
    arithmetic: Arithmetic = Linear() if len(plan.job.sections) else Log()
    rows, logs = np.arange(len(x)), None
    while True:
        features = x if logs is None else take(x, rows)
        table, plan = _one_pass(plan, parameters, arithmetic, features, columns, clamps, tick)
        places, values = rows, table.values
        if cells is not None:
            places = np.flatnonzero(np.isin(cells[0], rows))
            flat = np.searchsorted(rows, cells[0][places]) * columns.count + cells[1][places]
            values = take(values.ravel(), flat)
        values = arithmetic.to_log(values)
        logs = values if logs is None else replaced_at(logs, places, values)

        if cells is not None:
            references = np.zeros(len(x))
            np.minimum.at(references, cells[0], to_numpy(logs))
        elif columns.is_exhaustive and not clamps:
            references = np.zeros(len(x))
        else:
            references = _totals(logs, log_prior, log_evidence)
        underflows = (references[rows] < LOG_UNDERFLOW) & (not arithmetic.is_log)
        is_spectrum = plan.route == Spectrum.name
        allowed = references[rows] + (_LOG_SPECTRUM_ACCURACY if is_spectrum else _LOG_ACCURACY)
        is_coarse = table.log_errors > allowed
        if not (is_doubtful := underflows | is_coarse).any():
            return logs
        if is_spectrum:
            raise TooLargeError(
                "These outputs are too unlikely for the only exact route that fits the limits, "
                f"which is accurate in absolute terms alone; infer still works. {ADVICE}"
            )
        rows = rows[is_doubtful]
        if is_coarse.any():
            excess = (table.log_errors[is_coarse] - allowed[is_coarse]).max()
            plan = _finer(plan, to_numpy(x)[rows], excess)
        # A route that drops states also gives 0 for what is merely below its slack.
        if (underflows & ~is_coarse).any() or plan.job.log_slack < LOG_UNDERFLOW:
            arithmetic = Log()


def _one_pass(
    plan: LayeredPlan,
    parameters: Array,
    arithmetic: Arithmetic,
    x: Array,
    columns: Columns,
    clamps: Mapping[int, int],
    tick: Tick,
) -> tuple[Table, LayeredPlan]:
    """The table, and the plan that made it. That is another one if `plan` had to give up."""
    assert not isinstance(plan.method, Tilting)
    evaluation = Evaluation(plan.job, parameters, arithmetic, columns, clamps, tick)
    try:
        # Underflow to 0, and its logarithm, are expected here. The caller judges their effect.
        with np.errstate(under="ignore", divide="ignore"):
            return plan.method.run(evaluation, x), plan
    except TooLargeError:
        # The likely states were counted for a few inputs, and others can have many more.
        if plan.route != LikelyStates.name:
            raise
        fallback = make_plan(replace(plan.job, rows=len(x), examples=None))
        if not fallback.fits or (fallback.route == Spectrum.name and arithmetic.is_log):
            raise
    return _one_pass(fallback, parameters, arithmetic, x, columns, clamps, tick)


def _totals(logs: Array, log_prior: Floats | None, log_evidence: float) -> Floats:
    """For each row of a table, the log of the probability that its error is judged against."""
    totals = to_numpy(Log().sum(detached(logs), 1))
    if log_prior is None:
        return totals
    log_evidence = max(log_evidence, np.logaddexp.reduce(totals + log_prior))
    return np.maximum(totals, log_evidence - np.log(len(totals)) - log_prior)


def _finer(plan: LayeredPlan, x: Floats, excess: float) -> LayeredPlan:
    """A plan for the features `x`, whose errors under `plan` were e^excess times too large."""
    job = plan.job
    # An answer below the slack may be far too small itself, so the slack falls by stages.
    log_slack = _SLACK_STEP * math.floor(
        max(job.log_slack - excess - 1, 2 * job.log_slack) / _SLACK_STEP
    )
    key = (log_slack, len(x))
    if key not in plan.refinements:
        trial_inputs = evenly_spaced(x)
        examples = None if job.examples is None else lambda: trial_inputs
        finer = replace(job, rows=len(x), examples=examples, log_slack=log_slack)
        plan.refinements[key] = make_plan(finer).check()
    return plan.refinements[key]

"""Chooses a route, runs it, and runs a finer one for the rows whose answers it cannot vouch for.

The engine computes in the library of its parameters: NumPy for an array, and torch, with gradients
and on any device, for a tensor.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.arithmetic import LOG_UNDERFLOW, Log
from sbn_pgm.inference.exact.layers.all_states import AllStates, Product
from sbn_pgm.inference.exact.layers.job import Evaluation, Job, Route, Table, evenly_spaced
from sbn_pgm.inference.exact.layers.likely_states import LikelyStates
from sbn_pgm.inference.exact.layers.running_sums import RunningSums
from sbn_pgm.inference.exact.layers.spectrum import Spectrum
from sbn_pgm.inference.exact.planning import ADVICE
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, replaced_at, shared, take, to_numpy

__all__ = ["best", "choose_route", "log_probs", "probs"]

_LOG_ACCURACY = -28.0
"""The log of the error that is allowed in an answer, relative to its evidence: 7e-13."""
_LOG_SPECTRUM_ACCURACY = -21.5
"""The same for the spectrum route, which has no finer pass to fall back on: 5e-10."""
_SLACK_STEP = 4
"""The log of the slack is lowered in multiples of this, so that plans can be used again."""


def choose_route(job: Job) -> Route:
    """The best route for a table. One that takes a trial to price is tried only if it may win."""
    all_states = AllStates(job)
    routes: list[Route] = [Product(all_states)]
    # A trial builds the matrices, so it must not start where those alone are past the limit.
    can_try = job.parameters is not None and 8 * job.matrices_size <= job.max_memory
    for kind in RunningSums, LikelyStates, Spectrum:
        if can_try and routes[-1].name != job.route:
            costs = [route.plan.cost / job.repeats for route in routes if route.plan.fits]
            rival_cost = math.inf if kind.name == job.route else min(costs, default=math.inf)
            routes += filter(None, [kind.planned(all_states, rival_cost)])
    return best(routes, job.route)


def best(ways: Sequence[Any], name: str | None) -> Any:
    """The route of that name, else the cheapest that fits, else the one of least memory."""
    named = [way for way in ways if way.plan.route == name]
    return min(named or ways, key=lambda w: (0, w.plan.cost) if w.plan.fits else (1, w.plan.memory))


def probs(route: Route, evaluation: Evaluation, x: Floats) -> Array:
    """p(column | x), inputs × columns, with a small absolute error. `x` is inputs × features."""
    while True:
        table, route = _one_pass(route, evaluation, shared(x, evaluation.parameters))
        if (excess := table.log_errors.max(initial=-np.inf) - _LOG_ACCURACY) <= 0:
            return table.values
        route = _finer(route, x, excess)


def log_probs(
    route: Route,
    evaluation: Evaluation,
    x: Array,
    cells: tuple[Ints, Ints] | None = None,
    references: Callable[[Floats], Floats] | None = None,
) -> Array:
    """log p(column, hidden evidence | x), for some `cells` or else as inputs × columns.

    A first pass is quick, and good for absolute error only. Rows that it cannot vouch for run
    again, leaving out less, and in logs if they come near underflow, until it can.

    Args:
        route: A route whose plan fits.
        evaluation: What to compute with.
        x: Inputs × features.
        cells: Row and column numbers. The error is small against each of these cells.
        references: Without `cells`, gives for the table so far the log of the probability that
            each row's error must be small against.
    """
    x, rows, logs = shared(x, evaluation.parameters), np.arange(len(x)), None
    if not len(route.job.sections):
        # With nothing to sum over, logs are only added, which is quicker than taking them later.
        evaluation = replace(evaluation, arithmetic=Log())
    while True:
        table, route = _one_pass(route, evaluation, x if logs is None else take(x, rows))
        places, values, arithmetic = rows, table.values, evaluation.arithmetic
        if cells is not None:
            places = np.flatnonzero(np.isin(cells[0], rows))
            flat = np.searchsorted(rows, cells[0][places]) * values.shape[1] + cells[1][places]
            values = take(values.ravel(), flat)
        values = arithmetic.to_log(values)
        logs = values if logs is None else replaced_at(logs, places, values)

        least = np.zeros(len(x)) if references is None else references(to_numpy(logs))
        if cells is not None:
            np.minimum.at(least, cells[0], to_numpy(logs))
        underflows = (least[rows] < LOG_UNDERFLOW) & (not arithmetic.is_log)
        is_spectrum = isinstance(route, Spectrum)
        allowed = least[rows] + (_LOG_SPECTRUM_ACCURACY if is_spectrum else _LOG_ACCURACY)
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
            route = _finer(route, to_numpy(x)[rows], excess)
        # A route that drops states also gives 0 for what is merely below its slack.
        if (underflows & ~is_coarse).any() or route.job.log_slack < LOG_UNDERFLOW:
            evaluation = replace(evaluation, arithmetic=Log())


def _one_pass(route: Route, evaluation: Evaluation, x: Array) -> tuple[Table, Route]:
    """The table, and the route that made it. That is another one if `route` had to give up."""
    try:
        # Underflow to 0, and its logarithm, are expected here. The caller judges their effect.
        with np.errstate(under="ignore", divide="ignore"):
            return route.run(replace(evaluation, job=route.job), x), route
    except TooLargeError:
        # The likely states were counted for a few inputs, and others can have many more.
        if not isinstance(route, LikelyStates):
            raise
        fallback = choose_route(replace(route.job, rows=len(x), examples=None))
        is_too_coarse = isinstance(fallback, Spectrum) and evaluation.arithmetic.is_log
        if not fallback.plan.fits or is_too_coarse:
            raise
    return _one_pass(fallback, evaluation, x)


def _finer(route: Route, x: Floats, excess: float) -> Route:
    """A route for the features `x`, whose errors under `route` were e^excess times too large."""
    job = route.job
    # An answer below the slack may be far too small itself, so the slack falls by stages.
    log_slack = max(job.log_slack - excess - 1, 2 * job.log_slack) // _SLACK_STEP * _SLACK_STEP
    if (key := (log_slack, len(x))) not in route.refinements:
        trial_inputs = evenly_spaced(x)
        examples = None if job.examples is None else lambda: trial_inputs
        finer = choose_route(replace(job, rows=len(x), examples=examples, log_slack=log_slack))
        finer.plan.check()
        route.refinements[key] = finer
    return route.refinements[key]

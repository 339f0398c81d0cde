"""p(y|x) by each engine, as far as a budget allows."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
import pandas as pd

from sbn_adapters.check.reference import Batches, Cases, choose_cases, exact_answers
from sbn_adapters.check.report import Report, Row
from sbn_adapters.check.sampled import FALSE_ALARMS, Events, alike, consistent, resolution
from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.sampling.forward import ForwardSampler
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import check_network

__all__ = ["cross_check"]

_MOST_SAMPLES, _USUAL_SAMPLES, _FEWEST_SAMPLES = 50_000, 4_000, 1_000
"""Forward samples for one input."""
_MAX_SAMPLED_CELLS = 2**23
"""The most positions of outputs that are drawn for one input."""
_PARTIAL_SHARE = 1 / 20
"""The share of `seconds` that Pyro spends on more inputs, where it cannot check all exactly."""
_LEAST_LOG = -650
_OUTPUT_SECONDS = 5e-8
"""The time to count one output of one sample into the events."""


def cross_check(
    net: Network,
    *,
    rows: pd.DataFrame | None = None,
    tolerance: float = 1e-10,
    seconds: float = 30,
    max_memory: float = 2**31,
    seed: int | None = 0,
) -> Report:
    """Compare our p(y|x) with pgmpy's on `to_pgmpy(net)` and Pyro's on `to_pyro(net)`.

    Costs are estimated first. An engine that would pass the budget checks only some inputs, or is
    not run, and its row of the report says so. If the outputs have too many combinations for a
    table, log p(y|x) is compared at some drawn ones. Where Pyro cannot enumerate, its forward
    samples are tested instead, against our table or our own samples; such a row says "sampled".

    Args:
        net: The network.
        rows: The inputs to check, a column for each. By default every combination is checked, or
            drawn rows if there are too many or an input is real.
        tolerance: The largest difference in any entry at which an exact engine agrees.
        seconds: Roughly the most time for each engine.
        max_memory: The bytes that our engine and pgmpy may take.
        seed: Picks the inputs of a partial check, and the samples.

    Example:
        >>> report = cross_check(Network([([[4.0], [-4.0]], [-2, 2]), ([[3.0, -3.0]], [0])]))
        >>> report.ok, [row.status for row in report.rows]
        (True, ['reference', 'agrees', 'agrees'])
    """
    check_network(net)
    if not (0 <= tolerance < 1 and 0 < seconds < math.inf and max_memory > 0):
        raise ValueError(
            "Expected a tolerance from 0 to 1, and positive, finite seconds and max_memory, "
            f"got {tolerance}, {seconds} and {max_memory}."
        )
    rng = np.random.default_rng(seed)
    cases = choose_cases(net, rows, rng)
    # p(y|x) does not depend on the prior, and under a uniform one every input is possible.
    net = net.with_prior(None)
    check, start = _Check(net, cases, None, tolerance, seconds, max_memory, rng), perf_counter()
    try:
        cases, answers = exact_answers(net, cases, seconds, max_memory, rng)
    except TooLargeError as error:
        return _without_exact_answer(check, str(error))
    ours = Row("sbn_pgm", "reference", "exact", None, perf_counter() - start, len(answers))
    check = replace(check, cases=cases, answers=answers)
    return Report((check.noted(ours), check.attempt("pgmpy", _pgmpy), check.attempt("Pyro", _pyro)))


@dataclass(frozen=True)
class _Check:
    """What the outside engines are held to: `answers` are ours for the cases, if we have them."""

    net: Network
    cases: Cases
    answers: Floats | None
    tolerance: float
    seconds: float
    max_memory: float
    rng: np.random.Generator

    @property
    def tables(self) -> Floats | None:
        """Our answers, if they are whole tables."""
        return self.answers if self.cases.y is None else None

    def attempt(self, engine: str, run: Callable[["_Check"], Row]) -> Row:
        """The engine's row, which says "not run" if the job is too large for it."""
        try:
            return self.noted(run(self))
        except TooLargeError as error:
            return Row(engine, "not run", note=str(error))

    def exact(self, engine: str, batches: Batches, share: float = 1) -> Row:
        """The row of an engine, from its answers. Without time for all it stops after a `share`."""
        assert self.answers is not None
        start, took, done, gaps = perf_counter(), 0.0, 0, []
        with closing(batches):
            for found in batches:
                gaps.append(np.abs(found - self.answers[done : done + len(found)]).max())
                step = perf_counter() - start - took
                took, done = took + step, done + len(found)
                rest = step * (len(self.answers) - done) / len(found)
                # The first batch has the export in its time, so it says little about the rest.
                is_partial = len(gaps) > 1 and took + rest > self.seconds
                if took + min(step, rest) > self.seconds * (share if is_partial else 1):
                    break
        difference = float(np.max(gaps))
        agrees = difference <= self.tolerance  # False for NaN
        return Row(engine, "agrees" if agrees else "differs", "exact", difference, took, done)

    def noted(self, row: Row) -> Row:
        """The row, with a note if it covers only some inputs."""
        cases = self.cases if row.method == "exact" else replace(self.cases, y=None)
        return replace(row, note=f"{cases.note(row.inputs_checked)} {row.note}".strip())


def _without_exact_answer(check: _Check, reason: str) -> Report:
    pyro = check.attempt("Pyro", _pyro_sampled)
    if pyro.status == "not run":
        ours = Row("sbn_pgm", "not run", note=reason)
    else:
        note = f"Our forward samples stand in for the exact answer. {reason}"
        ours = Row("sbn_pgm", "reference", "sampled", None, None, pyro.inputs_checked, note)
    pgmpy = Row("pgmpy", "not run", note="There is no exact answer of ours to compare with.")
    return Report((ours, pgmpy, pyro))


def _pgmpy(check: _Check) -> Row:
    from sbn_adapters.check.by_pgmpy import answers

    if check.answers is not None and check.answers.min() < _LEAST_LOG:
        raise TooLargeError("pgmpy has no log space, and these rows are too rare for float64.")
    return check.exact("pgmpy", answers(check.net, check.cases, check.seconds, check.max_memory))


def _pyro(check: _Check) -> Row:
    from sbn_adapters.check.by_pyro import answers

    try:
        return check.exact("Pyro", answers(check.net, check.cases, check.seconds), _PARTIAL_SHARE)
    except TooLargeError as error:
        row = _pyro_sampled(check)
        return replace(row, note=f"{row.note} {error}")


def _pyro_sampled(check: _Check) -> Row:
    from sbn_adapters.check import by_pyro

    net, rng, start = check.net, check.rng, perf_counter()
    rows, samples = _sample_sizes(check, by_pyro.sampling_seconds(net))
    module, events = by_pyro.module_of(net, "layers"), Events(net.outputs, rng)
    sampler = ForwardSampler(net, rng) if check.tables is None else None
    agrees, difference = True, 0.0
    for row, values in enumerate(check.cases.x[:rows]):
        x = np.broadcast_to(values, (samples, len(values)))
        table = None if check.tables is None else check.tables[row]
        counts = events.counts(by_pyro.samples(module, x, int(rng.integers(2**31))), table)
        tests = rows * len(counts)
        if sampler is not None:
            expected = events.counts(sampler.outputs(x))
            agrees &= alike(counts, expected, samples, tests)
        elif table is not None:
            expected = events.probs(table) * samples
            agrees &= consistent(counts, samples, expected / samples, check.tolerance, tests)
        difference = max(difference, float(np.abs(counts - expected).max()) / samples)
    gap = resolution(samples, tests) * (1 if sampler is None else 2)
    note = (
        f"Sampled {samples:,} times an input: a difference over {gap:.2g} fails, and false alarms "
        f"are rarer than {FALSE_ALARMS:.0e}."
    )
    took = perf_counter() - start
    return Row("Pyro", "agrees" if agrees else "differs", "sampled", difference, took, rows, note)


def _sample_sizes(check: _Check, pyro_seconds: float) -> tuple[int, int]:
    """The number of inputs to sample, and of samples for each, given Pyro's time for a sample."""
    outputs = len(check.net.outputs)
    each = (pyro_seconds + outputs * _OUTPUT_SECONDS) * (2 if check.tables is None else 1)
    if (affordable := int(check.seconds / each)) < _FEWEST_SAMPLES:
        raise TooLargeError(
            f"Pyro can neither enumerate this network nor draw {_FEWEST_SAMPLES:,} samples in "
            f"{check.seconds:g} s. Allow at least {math.ceil(_FEWEST_SAMPLES * each):,} seconds."
        )
    total = max(int(affordable * _PARTIAL_SHARE), min(affordable, _USUAL_SAMPLES))
    rows = min(len(check.cases.x), max(1, total // _USUAL_SAMPLES))
    most = min(_MOST_SAMPLES, max(_FEWEST_SAMPLES, _MAX_SAMPLED_CELLS // outputs))
    return rows, min(most, total // rows)

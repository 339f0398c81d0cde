"""p(y|x) by each engine, as far as a budget allows."""

import math
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from sbn_adapters.check.reference import Cases, choose_cases, exact_probs
from sbn_adapters.check.report import Report, Row
from sbn_adapters.check.sampled import FALSE_ALARMS, Events, alike, consistent, resolution
from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.sampling.forward import ForwardSampler
from sbn_pgm.model import Network, Real
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import check_network

__all__ = ["cross_check"]

_MOST_SAMPLES, _USUAL_SAMPLES, _FEWEST_SAMPLES = 50_000, 4_000, 1_000
"""Forward samples for one input."""
_MAX_SAMPLED_CELLS = 2**23
"""The most positions of outputs that are drawn for one input."""
_PARTIAL_SHARE = 1 / 20
"""The share of `seconds` that Pyro spends on more inputs, where it cannot check all exactly."""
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
    not run, and its row of the report says so. Where Pyro cannot enumerate, its forward samples
    are tested instead, against our probabilities or, if those are out of reach too, against our
    own samples; such a row says "sampled".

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
    check = _Check(net.with_prior(None), cases, None, tolerance, seconds, max_memory, rng)

    start = perf_counter()
    try:
        probs = exact_probs(net, cases.x, seconds, max_memory)
    except TooLargeError as error:
        return _without_exact_answer(check, str(error))
    ours = Row("sbn_pgm", "reference", "exact", None, perf_counter() - start, len(probs))
    check = replace(check, cases=replace(cases, x=cases.x[: len(probs)]), probs=probs)
    return Report((check.noted(ours), check.attempt("pgmpy", _pgmpy), check.attempt("Pyro", _pyro)))


@dataclass(frozen=True)
class _Check:
    """What the outside engines are held to: `probs` is our p(y|x) for the cases, if we have it."""

    net: Network
    cases: Cases
    probs: Floats | None
    tolerance: float
    seconds: float
    max_memory: float
    rng: np.random.Generator

    def attempt(self, engine: str, run: Callable[["_Check"], Row]) -> Row:
        """The engine's row, which says "not run" if the job is too large for it."""
        try:
            return self.noted(run(self))
        except TooLargeError as error:
            return Row(engine, "not run", note=str(error))

    def exact(self, engine: str, probs: Floats, start: float) -> Row:
        """The row of an engine that began at `start`, and found `probs` for the first cases."""
        assert self.probs is not None
        took = perf_counter() - start
        difference = float(np.abs(probs - self.probs[: len(probs)]).max())
        agrees = difference <= self.tolerance  # False for NaN
        return Row(engine, "agrees" if agrees else "differs", "exact", difference, took, len(probs))

    def noted(self, row: Row) -> Row:
        """The row, with a note if it covers only some inputs."""
        return replace(row, note=f"{self.cases.note(row.inputs_checked)} {row.note}".strip())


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
    from sbn_adapters.pgmpy import to_pgmpy
    from sbn_adapters.pgmpy.checking import check_budget, pgmpy_rows
    from sbn_adapters.pgmpy.tables import double_precision

    net, x, start = check.net, check.cases.x, perf_counter()
    limits = check.seconds, check.max_memory
    check_budget(net, *limits)
    with double_precision():
        if not net.encoding.is_real.any():
            # If the inputs are what makes the export too large, fixing them may still work.
            with suppress(TooLargeError):
                inputs, positions = net.compact_prior.variables, x.astype(np.int64)
                probs = pgmpy_rows(to_pgmpy(net), inputs, net.outputs, positions, *limits)
                return check.exact("pgmpy", probs, start)
        answers, no_inputs = [], np.empty((1, 0), dtype=np.int64)
        for values in x.tolist():
            given = {
                variable.name: value if isinstance(variable, Real) else variable.states[int(value)]
                for variable, value in zip(net.inputs, values, strict=True)
            }
            model = to_pgmpy(net, given=given)
            answers.append(pgmpy_rows(model, [], net.outputs, no_inputs, *limits))
            if (perf_counter() - start) * (1 + 1 / len(answers)) > check.seconds:
                break
    return check.exact("pgmpy", np.vstack(answers), start)


def _pyro(check: _Check) -> Row:
    try:
        return _pyro_exact(check)
    except TooLargeError as error:
        reason = str(error)
    row = _pyro_sampled(check)
    return replace(row, note=f"{row.note} {reason}")


def _pyro_exact(check: _Check) -> Row:
    from sbn_adapters.pyro.checking import Enumeration, pyro_table

    x, start = check.cases.x, perf_counter()
    enumeration = Enumeration.of(check.net)
    if (least := enumeration.seconds(1)) > check.seconds:
        raise TooLargeError(
            f"Pyro's enumeration would take about {least:.2g} s for one input; "
            f"the limit is {check.seconds:g} s."
        )
    if enumeration.seconds(len(x)) > check.seconds:
        budget = least + check.seconds * _PARTIAL_SHARE
        x = x[: bisect_right(range(1, len(x)), budget, key=enumeration.seconds)]
    return check.exact("Pyro", pyro_table(_module(check.net, "units"), x, enumeration), start)


def _pyro_sampled(check: _Check) -> Row:
    from sbn_adapters.pyro.checking import pyro_samples, sampling_seconds

    net, rng, start = check.net, check.rng, perf_counter()
    rows, samples = _sample_sizes(check, sampling_seconds(net))
    module, events = _module(net, "layers"), Events(net.outputs, rng)
    sampler = ForwardSampler(net, rng) if check.probs is None else None
    agrees, difference = True, 0.0
    for row, values in enumerate(check.cases.x[:rows]):
        x = np.broadcast_to(values, (samples, len(values)))
        table = None if check.probs is None else check.probs[row]
        counts = events.counts(pyro_samples(module, x, int(rng.integers(2**31))), table)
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


def _module(net: Network, sites: Any) -> Any:
    """The Pyro model on the CPU, whatever the user's default device is."""
    import torch

    from sbn_adapters.pyro import to_pyro

    with torch.device("cpu"):
        return to_pyro(net, sites=sites)


def _sample_sizes(check: _Check, pyro_seconds: float) -> tuple[int, int]:
    """The number of inputs to sample, and of samples for each, given Pyro's time for a sample."""
    outputs = len(check.net.outputs)
    each = (pyro_seconds + outputs * _OUTPUT_SECONDS) * (2 if check.probs is None else 1)
    if (affordable := int(check.seconds / each)) < _FEWEST_SAMPLES:
        raise TooLargeError(
            f"Pyro can neither enumerate this network nor draw {_FEWEST_SAMPLES:,} samples in "
            f"{check.seconds:g} s. Allow at least {math.ceil(_FEWEST_SAMPLES * each):,} seconds."
        )
    total = max(int(affordable * _PARTIAL_SHARE), min(affordable, _USUAL_SAMPLES))
    rows = min(len(check.cases.x), max(1, total // _USUAL_SAMPLES))
    most = min(_MOST_SAMPLES, max(_FEWEST_SAMPLES, _MAX_SAMPLED_CELLS // outputs))
    return rows, min(most, total // rows)

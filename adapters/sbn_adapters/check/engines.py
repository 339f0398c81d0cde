"""p(y|x) by each engine, as far as a budget allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from sbn_adapters.check.report import Report, Row
from sbn_adapters.check.sampled import FALSE_ALARMS, consistent, resolution
from sbn_pgm import inference
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import all_positions, combinations, flat_index

__all__ = ["cross_check"]

_MAX_CELLS = 2**22
_SOME_ROWS = 16
_OPERATIONS_A_SECOND = 1e10
_MOST_SAMPLES, _USUAL_SAMPLES, _FEWEST_SAMPLES = 50_000, 4_000, 1_000


def cross_check(
    net: Network,
    *,
    tolerance: float = 1e-10,
    seconds: float = 30,
    max_memory: float = 2**31,
    seed: int | None = 0,
) -> Report:
    """Compare our p(y|x) with pgmpy's on `to_pgmpy(net)` and Pyro's on `to_pyro(net)`.

    An exact engine agrees if no entry differs by more than `tolerance`. Where Pyro cannot
    enumerate, its forward samples are tested instead, and its row says "sampled". Costs are
    estimated first: an engine that would pass `seconds` or `max_memory` bytes checks input
    combinations picked by `seed`, or is not run, and its row says so.
    """
    check_network(net)
    if not (0 <= tolerance < 1 and 0 < seconds < math.inf and max_memory > 0):
        raise ValueError(
            "Expected a tolerance from 0 to 1, and positive, finite seconds and max_memory, "
            f"got {tolerance}, {seconds} and {max_memory}."
        )
    # p(y|x) does not depend on the prior, and under a uniform one every input is possible.
    net = net.with_prior(None)
    try:
        check = _reference(net, tolerance, seconds, max_memory, np.random.default_rng(seed))
    except TooLargeError as error:
        note = "There is no answer of ours to compare with."
        others = [Row(engine, "not run", note=note) for engine in ("pgmpy", "Pyro")]
        return Report((Row("sbn_pgm", "not run", note=str(error)), *others))
    ours = check.noted(Row("sbn_pgm", "reference", "exact", None, check.took, len(check.x)))
    return Report((ours, check.attempt("pgmpy", _pgmpy), check.attempt("Pyro", _pyro)))


@dataclass(frozen=True)
class _Check:
    """Our answer `probs` for the inputs `x`, which are shuffled so that any first few are fair."""

    net: Network
    x: Ints
    probs: Floats
    took: float
    tolerance: float
    seconds: float
    max_memory: float
    rng: np.random.Generator

    def attempt(self, engine: str, run: Callable[["_Check"], Row]) -> Row:
        try:
            return self.noted(run(self))
        except TooLargeError as error:
            return Row(engine, "not run", note=str(error))

    def exact(self, engine: str, probs: Floats, start: float) -> Row:
        took = perf_counter() - start
        difference = float(np.abs(probs - self.probs[: len(probs)]).max())
        agrees = difference <= self.tolerance  # False for NaN
        return Row(engine, "agrees" if agrees else "differs", "exact", difference, took, len(probs))

    def noted(self, row: Row) -> Row:
        if row.inputs_checked == (total := combinations(self.net.inputs)):
            return row
        part = f"Only {row.inputs_checked:,} of {total:,} input combinations, picked at random."
        return replace(row, note=f"{part} {row.note}".strip())


def _reference(
    net: Network, tolerance: float, seconds: float, max_memory: float, rng: np.random.Generator
) -> _Check:
    rows, columns = combinations(net.inputs), combinations(net.outputs)
    if columns > _MAX_CELLS:
        raise TooLargeError(
            f"One row of p(y|x) has 2^{math.log2(columns):.0f} entries; "
            f"the limit for a check is 2^{math.log2(_MAX_CELLS):.0f}."
        )
    max_cost = seconds * _OPERATIONS_A_SECOND
    whole = inference.plan(net, max_memory=max_memory, max_cost=max_cost)

    import torch  # noqa: F401  Loading it is no part of the engine's time.

    start = perf_counter()
    if whole.fits and rows * columns <= _MAX_CELLS:
        order = rng.permutation(rows)
        x = all_positions(net.inputs)[order]
        probs = inference.infer(net, max_memory=max_memory, max_cost=max_cost).probs[order]
    else:
        x = rng.integers([v.size for v in net.inputs], size=(_SOME_ROWS, len(net.inputs)))
        x = x[distinct_rows(x)[0]]
        names = [variable.name for variable in net.outputs]
        cases = [{v.name: v.states[k] for v, k in zip(net.inputs, row, strict=True)} for row in x]
        # A plan's cost can be far too high, so the first row is tried up to the usual limit.
        answers = []
        for case in cases[: _MAX_CELLS // columns]:
            answers.append(inference.query(net, names, case, max_memory=max_memory))
            if (perf_counter() - start) * (1 + 1 / len(answers)) > seconds:
                break
        x, probs = x[: len(answers)], np.array(answers)
    return _Check(net, x, probs, perf_counter() - start, tolerance, seconds, max_memory, rng)


def _pgmpy(check: _Check) -> Row:
    from sbn_adapters.pgmpy import to_pgmpy
    from sbn_adapters.pgmpy.checking import pgmpy_rows
    from sbn_adapters.pgmpy.ordering import overhead_seconds

    net, start = check.net, perf_counter()
    if (least := overhead_seconds(net.wiring.units)) > check.seconds:
        raise TooLargeError(
            f"On {net.wiring.units:,} nodes pgmpy needs at least {least:.3g} s, "
            f"over the limit of {check.seconds:.3g} s."
        )
    model = to_pgmpy(net)
    probs = pgmpy_rows(model, net.inputs, net.outputs, check.x, check.seconds, check.max_memory)
    return check.exact("pgmpy", probs, start)


def _pyro(check: _Check) -> Row:
    from sbn_adapters.pyro import to_pyro
    from sbn_adapters.pyro.checking import pyro_counts, pyro_table

    net, start = check.net, perf_counter()
    module = to_pyro(net)
    try:
        table = pyro_table(module, check.seconds)
        return check.exact("Pyro", table[flat_index(net.inputs, check.x)], start)
    except TooLargeError as error:
        reason = str(error)
    # Seconds for one sample: its units, its connections, and Pyro's overhead for each batch.
    units = net.wiring.units
    each = 3e-8 * units + 3e-9 * net.wiring.connections + 1e-11 * units**2
    total = int(check.seconds / 4 / each)
    if total < _FEWEST_SAMPLES:
        raise TooLargeError(f"{reason} There is time for only {total} forward samples.")
    rows = min(len(check.x), max(1, total // _USUAL_SAMPLES))
    samples = min(_MOST_SAMPLES, total // rows)
    counts = pyro_counts(module, check.x[:rows], samples, int(check.rng.integers(2**31)))
    probs = check.probs[:rows]
    return Row(
        "Pyro",
        "agrees" if consistent(counts, probs, check.tolerance) else "differs",
        "sampled",
        float(np.abs(counts / samples - probs).max()),
        perf_counter() - start,
        rows,
        f"Sampled {samples:,} times an input: a difference over "
        f"{resolution(samples, counts.size):.2g} fails, and false alarms are rarer than "
        f"{FALSE_ALARMS:.0e}. {reason}",
    )

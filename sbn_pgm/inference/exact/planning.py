"""What an exact computation will cost, and by which route, before anything runs.

Costs are in floating-point operations of a matrix product; slower work counts several times.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_expit

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.logit_sums import LOG_SLACK, RunningSums
from sbn_pgm.inference.exact.sections import Sections
from sbn_pgm.inference.exact.spectrum import Spectrum, irregular_output
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["ADVICE", "MAX_COST", "MAX_MEMORY", "Job", "Plan", "Route", "make_plan"]

MAX_MEMORY = 2**31
MAX_COST = 1e13
ADVICE = (
    "For a Monte Carlo estimate with its standard error, at any width, "
    "use estimate_query or estimate_log_prob."
)

_PASS = 30  # One element-wise pass over a value.
_CALL = 1e6  # The calls that one slot takes, however small it is.
_WIDEST = 200  # Wider slots count as this wide, which keeps the figures finite.


@dataclass(frozen=True)
class Job:
    """Tables of `rows` inputs by `columns` output states, `repeats` times over."""

    sections: Sections
    rows: int
    columns: int
    parameters: Floats | None
    """Their values, if those of the output layer are fixed: only then can equal sums merge."""
    repeats: int = 1
    gradients: bool = False
    max_memory: float = MAX_MEMORY
    max_cost: float = MAX_COST
    log_slack: float = LOG_SLACK
    """The log of the absolute error allowed for settling and dropping sums."""

    def __post_init__(self) -> None:
        limits = self.max_memory, self.max_cost
        if not all(isinstance(limit, Real) and limit > 0 for limit in limits):
            raise ValueError(
                f"Expected a positive max_memory (bytes) and max_cost (operations), "
                f"got {self.max_memory!r} and {self.max_cost!r}."
            )

    @property
    def room(self) -> int:
        """The most values in one array of masses; several are alive at a time."""
        return int(min(2**24, self.max_memory / 128)) + 1

    @property
    def block(self) -> int:
        """The most values in a scratch array: a power of two that stays in the cache."""
        return 1 << max(0, min(19, self.room.bit_length() - 4))


@dataclass(frozen=True)
class Route:
    """The choices that the engine follows."""

    backward: NDArray[np.bool_]
    """For each section, whether it runs from its last slot to its first."""
    through: bool
    """Whether a sole feeding section starts backward from the output states themselves."""
    merged: bool
    """Whether the sections meet in running sums, rather than in a plain product."""
    spectral: int | None
    """The output, if any, that is carried as a spectrum beside the running sums."""
    batch: int
    """The number of inputs taken at a time."""
    merging_cost: float
    """The cost of the running sums for one input."""


@dataclass(frozen=True)
class Plan:
    """The size of an exact computation.

    `cost` is in operations and `memory` in bytes at the peak, both estimated. `sections` counts
    the independent parts of the hidden layers, and `width` is the most units that one has in a
    layer. `fits` tells whether the plan is within its limits.
    """

    cost: float
    memory: float
    sections: int
    width: int
    job: Job = field(repr=False, compare=False)
    route: Route = field(repr=False, compare=False)

    @property
    def fits(self) -> bool:
        return self.memory <= self.job.max_memory and self.cost <= self.job.max_cost

    def check(self) -> "Plan":
        """The plan itself if it fits; otherwise raises `TooLargeError`."""
        if not self.fits:
            raise TooLargeError(
                f"Exact inference needs {_bytes(self.memory)} and about {self.cost:.1e} "
                f"operations, past max_memory = {_bytes(self.job.max_memory)} or max_cost = "
                f"{self.job.max_cost:.1e}. {ADVICE}"
            )
        return self

    def __repr__(self) -> str:
        return (
            f"<Plan: {self.sections} section(s), at most {self.width} wide; {self.cost:.1e} "
            f"operations, {_bytes(self.memory)}; {'fits' if self.fits else 'too large'}>"
        )


def make_plan(job: Job) -> Plan:
    """The cheapest route that fits the job's limits, or else the one that needs least memory."""
    chains = _Chains(job)
    plans = [chains.plan(None)]
    feeding = len(job.sections.feeding)
    cheap = plans[0].fits and plans[0].cost <= chains.cost + 10 * _CALL * feeding
    if job.parameters is not None and feeding > 1 and chains.feasible and not cheap:
        probe = _Probe(job, job.parameters, chains)
        if (states := probe.states(probe.readout)) is not None:
            plans.append(chains.plan(states))
        # A spectrum cannot vouch for tiny probabilities, so it is the last resort.
        resort = job.log_slack == LOG_SLACK and not any(plan.fits for plan in plans)
        output = irregular_output(probe.readout) if resort else None
        if output is not None and probe.log_masses:
            spectrum = Spectrum(probe.readout, job.sections.exit_starts, output, probe.log_masses)
            if (states := probe.states(spectrum.rest)) is not None:
                plans.append(chains.plan(states, output, 2 * spectrum.count))
    return min(plans, key=lambda plan: (0, plan.cost) if plan.fits else (1, plan.memory))


class _Chains:
    """The cost and size of propagating each section, in its better direction."""

    def __init__(self, job: Job) -> None:
        self.job, sections = job, job.sections
        self.rows, self.columns = float(min(job.rows, 2**_WIDEST)), min(job.columns, 2**_WIDEST)
        states, parents = _states(sections.widths), _states(sections.parent_widths)
        shared = _states(sections.widths - sections.copies)
        inner = sections.parent_widths > 0
        per_column = inner * (2 * parents * shared + 2 * _PASS * (parents + states))
        per_column += 16 * sections.copies * states
        tables = inner * parents * np.minimum(shared, 4 * np.sqrt(shared * self.rows))

        def total(values: Floats) -> Floats:
            return np.add.reduceat(values, sections.firsts)

        self.per_column, self.setup = total(per_column), total(3 * _PASS * tables + _CALL)
        self.entries, self.exits = states[sections.firsts], states[sections.lasts]
        widest = np.maximum.reduceat(states, sections.firsts)
        carried = np.ones(len(sections))
        carried[sections.feeding] = self.exits[sections.feeding]
        sole = len(sections.feeding) == 1 and carried.max() >= self.columns
        if sole:
            carried[sections.feeding] = self.columns
        back = carried * (self.per_column + 2 * self.rows * self.entries)
        forth = self.rows * (self.per_column + 2 * sole * self.exits * carried)
        self.backward = (back < forth) & (widest * carried <= job.room)
        self.backward &= sections.lasts > sections.firsts
        self.through = bool(sole and self.backward[sections.feeding[0]])
        columns = np.where(self.backward, carried, self.rows)
        self.cost = float(
            np.where(self.backward, back, self.rows * self.per_column).sum()
            + (self.setup + 2 * _PASS * self.rows * self.entries).sum()
        )
        self.per_row = float(
            np.where(self.backward, self.entries, widest).max(initial=0)
            + np.where(self.backward, carried, self.exits).sum() / 4
            + sections.wiring.widths[0]
            + sections.entry_starts[-1]
        )
        self.held = float(
            (self.backward * carried * self.entries).sum()
            + 5 * (self.backward * carried * widest).max(initial=0)
            + 2 * sections.entry_starts[-1] * (sections.wiring.widths[0] + 1)
            + 2 * len(sections.outputs) * sections.exit_starts[-1]
            + 10 * sections.wiring.size
        )
        self.taped = float((4 * total(states) * columns + 3 * total(tables)).sum())
        self.feasible = self.cost <= job.max_cost and 8 * self.held <= job.max_memory

    def plan(self, merged: Floats | None, spectral: int | None = None, depth: int = 1) -> Plan:
        """The whole plan, for running sums with `merged` states after each step or a product.

        A state takes `depth` values for each input.
        """
        job, sections, rows = self.job, self.job.sections, self.rows
        outputs, cost, taped = len(sections.outputs), self.cost, self.taped
        if merged is None:
            final = widest = 0.0 if self.through else float(_states(sections.exit_starts[-1]))
            held, merging = self.held, 0.0
        else:
            final, widest = merged[-1], merged.max() * depth
            pairs = merged.sum() * self.exits[sections.feeding].mean()
            merging = pairs * _PASS * (3 * rows * depth + 40 * outputs) + 10 * _CALL * len(merged)
            taped += 3 * pairs * rows * depth
            held = self.held + 12 * merged.max() * outputs
        cost += merging
        per_row = self.per_row + widest + self.columns + outputs
        batch = max(1, int(min(rows, job.room / per_row)))
        batches = math.ceil(rows / batch)
        emitted = (self.exits[sections.feeding].sum() if self.through else final * batches) + 1
        emitted *= self.columns + 10 * outputs
        cost += 2 * _PASS * emitted + rows * (2 * final + 10 * _PASS) * self.columns
        cost += 2 * _PASS * rows * widest + (batches - 1) * self.setup[~self.backward].sum()
        values = held + 5 * batch * per_row + 5 * rows * self.columns
        values += 4 * rows * sections.wiring.widths[0]
        values += 16 * min(job.block, cost / _PASS / 16)
        if job.gradients:
            values += job.repeats * (taped + 2 * emitted + 3 * rows * per_row)
        route = Route(
            self.backward, self.through, merged is not None, spectral, batch, merging / rows
        )
        width = int(sections.widths.max(initial=0))
        return Plan(float(cost * job.repeats), float(8 * values), len(sections), width, job, route)


class _Probe:
    """Counts running sums: by a bound where that is small, and else by trying one input."""

    def __init__(self, job: Job, parameters: Floats, chains: _Chains) -> None:
        self.job, self.chains, self.padded = job, chains, np.append(parameters, 0.0)
        self.readout = self.padded[job.sections.readout]
        self.one_layer = bool((job.sections.lasts == job.sections.firsts).all())

    def states(self, readout: Floats) -> Floats | None:
        """The number of sums after each step, or None if merging cannot keep them few."""
        job, starts = self.job, self.job.sections.exit_starts
        sums = RunningSums(readout, starts, job.log_slack)
        bounds = sums.bounds()
        if bounds.max() * len(readout) <= (job.block / 64 if self.one_layer else job.room / 2):
            return bounds
        # These caps keep a refusal within a second, and stop early where the product is better.
        most = min(job.max_memory / 2048 / max(4, len(readout)), float(_states(starts[-1])) / 16)
        counts = sums.trace(self.log_masses, most) if self.log_masses else None
        # Other inputs reach other sums; the engine splits its batch if they grow past its room.
        return None if counts is None else np.minimum(4 * counts, bounds)

    @cached_property
    def log_masses(self) -> list[Floats]:
        """Of the feeding sections' outcomes for one input, as columns; none if that takes long."""
        sections, entry = self.job.sections, self.padded[self.job.sections.entry]
        x = _busiest_input(entry)
        if self.one_layer:
            masses = list(log_expit((entry @ np.append(x, 1))[:, None] * [-1, 1]))
        elif self.chains.per_column.sum() + self.chains.setup.sum() < 5e9:
            from sbn_pgm.inference.exact.propagation import exit_log_masses

            masses = exit_log_masses(sections, self.padded, x, self.job.block)
        else:
            return []
        return [masses[section][:, None] for section in sections.feeding]


def _busiest_input(entry: Floats) -> Floats:
    """Of a few inputs, the one that leaves the first hidden layer least certain."""
    x = np.random.default_rng(0).integers(0, 2, (entry.shape[1] - 1, 32)).astype(np.float64)
    doubt = expit(-np.abs(entry[:, :-1] @ x + entry[:, -1:])).sum(axis=0)
    return x[:, doubt.argmax()]


def _states(widths: Ints) -> Floats:
    return np.exp2(np.minimum(widths, _WIDEST))


def _bytes(count: float) -> str:
    if count > 2**40:
        return "over 1 TiB"
    return f"{count / 2**30:.3g} GiB" if count >= 2**30 else f"{count / 2**20:.3g} MiB"

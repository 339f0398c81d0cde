"""The running-sums route: add the sections' contributions to the output logits one at a time.

The distribution of a sum of independent terms is a convolution. Where the outputs' weights are
multiples of one number, as in the constructions, the sums take few values however many sections
there are. `sbn_pgm.inference.exact.logit_sums` finds those values, and this module their masses.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.arithmetic import Arithmetic, Log
from sbn_pgm.inference.exact.layers.all_states import AllStates, Combining, ExitMasses
from sbn_pgm.inference.exact.layers.evaluation import Evaluation, Table, stacked
from sbn_pgm.inference.exact.layers.job import EMITTED_VALUE, SLOT_OVERHEAD, Job
from sbn_pgm.inference.exact.layers.logit_sums import LogitSums, Sums
from sbn_pgm.inference.exact.layers.outputs import Grid
from sbn_pgm.inference.exact.layers.propagation import Propagation
from sbn_pgm.inference.exact.layers.sections import state_count
from sbn_pgm.inference.exact.planning import ADVICE, ELEMENTWISE, Tick
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import Array, concatenate, constant, detached, full, take, to_numpy
from sbn_pgm.model.heads import OutputHeads

__all__ = ["STEP_OVERHEAD", "RunningSums", "SumCounter", "convolve", "too_many_sums"]

STEP_OVERHEAD = 10 * SLOT_OVERHEAD
"""Operations for the Python calls that adding one section takes."""
_MOVED_MASS = 5 * ELEMENTWISE
"""Operations to move the mass of one input along one pair of a sum and an outcome."""
_ADDED_LOGIT = 40 * ELEMENTWISE
"""Operations to add, settle and look up one output's logit for one such pair."""
_VALUES_PER_LOGIT = 12
"""The values that one output's logit in one sum takes, while equal sums are being merged."""
_AUTOGRAD_MASSES = 3
"""The values that autograd keeps for each mass that is moved."""
_GROWTH_OVER_TRIAL = 4
"""A batch of inputs is taken to reach this many times the sums that one input does."""
_MIN_SUMS_TO_SPLIT = 2**11
"""With fewer sums than this, halving a batch costs more in Python calls than it saves."""
_MAX_PROBE_COST = 5e9
"""The operations that the planner may spend on propagating one input."""


class RunningSums:
    """The route for the job of `all_states`, with about `counts[i]` sums after step i.

    A sum takes `values_per_mass` values for each input.
    """

    name = "running sums"

    def __init__(self, all_states: AllStates, counts: Floats, values_per_mass: int = 1) -> None:
        self._all_states = all_states
        sections, (rows, columns) = all_states.job.sections, all_states.job.shape
        outputs, most_sums = len(sections.outputs), float(counts.max())
        pairs = float(counts.sum() * all_states.exit_states[sections.feeding].mean())
        moving = _MOVED_MASS * pairs * values_per_mass
        adding = _ADDED_LOGIT * pairs * outputs + STEP_OVERHEAD * len(counts)
        emitted = all_states.emission_size(counts[-1])
        self.estimate, self._batch = all_states.estimate(
            Combining(
                row_cost=moving + 2 * counts[-1] * columns,
                row_size=most_sums * values_per_mass + outputs,
                batch_cost=adding + EMITTED_VALUE * emitted,
                fixed_size=_VALUES_PER_LOGIT * most_sums * outputs,
                autograd_values=_AUTOGRAD_MASSES * pairs * rows * values_per_mass + 2 * emitted,
            )
        )
        self._cost_per_input = moving + adding / self._batch

    def run(self, evaluation: Evaluation, x: Array) -> Table:
        """See `Route.run`."""
        batches = self._all_states.run(evaluation, x, self._batch)
        return stacked(self._table(evaluation, masses) for masses in batches)

    def _table(self, evaluation: Evaluation, exits: ExitMasses) -> Table:
        arithmetic, sections, inputs = evaluation.arithmetic, evaluation.sections, len(exits.x)
        masses, log_evidence = list(exits.feeding), full([inputs], 0.0, exits.x)
        if exits.evidence is not None:
            log_evidence = arithmetic.to_log(exits.evidence)
        # Each section is conditioned on its hidden evidence. What is then dropped is small against
        # that evidence, however rare it is.
        observed = np.searchsorted(sections.starts, list(evaluation.clamps), side="right") - 1
        for place in np.flatnonzero(np.isin(sections.feeding, observed)).tolist():
            logs = arithmetic.to_log(masses[place])
            total = Log().sum(logs, 0)
            masses[place], log_evidence = arithmetic.from_log(logs - total), log_evidence + total

        def tick(share: float) -> object:
            return evaluation.tick(share * self._cost_per_input * inputs)

        parts = [
            evaluation.mix(evaluation.emissions(logits), mass)
            for logits, mass in self._logit_masses(evaluation, masses, tick)
        ]
        values = arithmetic.mul(
            concatenate(parts, axis=0), arithmetic.from_log(log_evidence)[:, None]
        )
        return Table(values, to_numpy(log_evidence) + self._log_error(evaluation.job))

    def _logit_masses(
        self, evaluation: Evaluation, masses: Sequence[Array], tick: Tick
    ) -> Iterator[tuple[Array, Array]]:
        """The result of `convolve` for the feeding sections' masses, each outcomes × inputs."""
        job = evaluation.job
        return convolve(
            LogitSums(to_numpy(evaluation.readout), job.sections.exit_starts, job.log_slack),
            lambda section, inputs: masses[section][:, inputs],
            masses[0].shape[1],
            evaluation.arithmetic,
            job,
            tick,
        )

    def _log_error(self, job: Job) -> float:
        return job.log_slack


def convolve(
    logit_sums: LogitSums,
    masses: Callable[[int, slice], Array],
    inputs: int,
    arithmetic: Arithmetic,
    job: Job,
    tick: Tick,
) -> Iterator[tuple[Array, Array]]:
    """Yield the distinct logits, outputs × states, with their masses, states × inputs.

    Inputs are batched over one list of partial sums. A batch is halved when that list exceeds
    `max_message_size`, or when its inputs share too little of it. The batches come in order.

    Args:
        logit_sums: The sums to follow.
        masses: Gives a section's masses for a run of inputs, as outcomes × inputs. Each column sums
            to 1. A third axis, of frequencies, is carried along.
        inputs: The number of inputs.
        arithmetic: The form of the masses.
        job: The job, for its limits.
        tick: Is told each step's share of the whole work.
    """
    steps = len(logit_sums.order)
    pending: list[tuple[int, slice, Sums, Array | None]]
    pending = [(0, slice(0, inputs), logit_sums.start, None)]
    while pending:
        step, batch, sums, mass = pending.pop()
        section = masses(logit_sums.order[step], batch)
        mass = full((1, *section.shape[1:]), arithmetic.one, section) if mass is None else mass
        count = mass.shape[1]
        if result := _add_section(logit_sums, step, sums, mass, section, arithmetic, job):
            tick(count / inputs / steps)
            if step + 1 < steps:
                pending.append((step + 1, batch, *result))
            else:
                yield constant(logit_sums.logits(result[0]), mass.real), result[1]
        elif count > 1:
            for start, stop in (count // 2, count), (0, count // 2):
                half = slice(batch.start + start, batch.start + stop)
                pending.append((step, half, sums, _copy(mass[:, start:stop])))
        else:
            raise too_many_sums()


def too_many_sums() -> TooLargeError:
    """The refusal for sums that outgrow the memory during a run."""
    return TooLargeError(
        f"The output logits take more distinct values than max_memory allows. {ADVICE}"
    )


def _add_section(
    logit_sums: LogitSums,
    step: int,
    sums: Sums,
    mass: Array,
    section: Array,
    arithmetic: Arithmetic,
    job: Job,
) -> tuple[Sums, Array] | None:
    """The sums and masses after one more section, or None if the batch should be halved."""
    before, added = _at_frequency_zero(detached(mass)), _at_frequency_zero(detached(section))
    outputs, values_per_sum = sums.shape[1], math.prod(mass.shape[1:]) * mass.itemsize // 8
    if len(sums) > _MIN_SUMS_TO_SPLIT and _share_little(
        before, arithmetic, logit_sums.log_step_slack
    ):
        return None
    found, total = sums[:0], mass[:0]
    span = max(1, max(job.scratch_size // 2, sums.size) // (len(section) * outputs))
    pairs_at_a_time = max(1, job.scratch_size // 16 // values_per_sum)
    for start in range(0, len(sums), span):
        logs = arithmetic.to_log(arithmetic.matmul(before[start : start + span], added.T))
        states, outcomes = logit_sums.worth_keeping(to_numpy(logs), len(logs) / len(sums))
        states = states + start
        found, places = logit_sums.add(step, found, sums.take(states, axis=0), outcomes)
        if len(found) * (values_per_sum + 2 * outputs) > 2 * job.max_message_size:
            return None
        fresh = full((len(found) - len(total), *mass.shape[1:]), arithmetic.zero, mass)
        total = concatenate([total, fresh], axis=0) if len(total) else fresh
        for first in range(0, len(states), pairs_at_a_time):
            pairs = slice(first, first + pairs_at_a_time)
            moved = arithmetic.mul(take(mass, states[pairs]), take(section, outcomes[pairs]))
            total = arithmetic.add_at(total, places[pairs], moved)
    return found, total


def _copy(values: Array) -> Array:
    """The values in an array of their own, so that the one that they came from can be freed."""
    return values.ravel().reshape(values.shape)


def _at_frequency_zero(mass: Array) -> Array:
    """The masses themselves, which a characteristic function has at frequency 0."""
    return mass[:, :, 0].real if mass.ndim == 3 else mass


def _share_little(mass: Array, arithmetic: Arithmetic, log_slack: float) -> bool:
    """Whether, in a sample of the sums, the typical one matters to under 1/8 of the inputs."""
    matters = to_numpy(arithmetic.to_log(mass[:: 1 + len(mass) // 64])) > log_slack - np.log(
        len(mass)
    )
    return bool(matters.sum() * 8 < matters.any(axis=1).sum() * mass.shape[1])


class SumCounter:
    """Counts running sums for the planner: by a bound where that is small, else by one trial."""

    def __init__(self, all_states: AllStates, parameters: Floats) -> None:
        self._job, self._all_states, sections = all_states.job, all_states, all_states.job.sections
        no_columns = Grid(OutputHeads([], softmax=False))
        self._evaluation = Evaluation(self._job, parameters, Log(), no_columns, {}, float)
        self.readout: Floats = self._evaluation.readout
        self._is_shallow = bool((sections.lasts == sections.firsts).all())

    def counts(self, readout: Floats) -> Floats | None:
        """The number of sums after each step, or None if merging cannot keep them few."""
        job, starts = self._job, self._job.sections.exit_starts
        sums = LogitSums(readout, starts, job.log_slack)
        bounds = sums.bounds()
        # A trial is cheap with one hidden layer, so there only a very small bound will do.
        small = job.scratch_size / 128 if self._is_shallow else job.max_message_size / 2
        if bounds.max() * len(readout) <= small:
            return bounds
        # These caps keep a refusal within a second, and stop early where the product is better.
        most = min(
            job.max_memory / 2048 / max(4, len(readout)), float(state_count(starts[-1])) / 16
        )
        counts = sums.trace(self.log_masses, most) if self.log_masses else None
        if counts is None:
            return bounds if job.tuning.route == RunningSums.name else None
        # Other inputs reach other sums. If those are many more, the run halves its batch.
        return np.minimum(_GROWTH_OVER_TRIAL * counts, bounds)

    @cached_property
    def log_masses(self) -> list[Floats]:
        """A column for each feeding section's outcomes, for one input; none if that takes long."""
        sections, all_states = self._job.sections, self._all_states
        cost = all_states.column_costs.sum() + all_states.setup_costs.sum()
        if cost > _MAX_PROBE_COST and not self._is_shallow:
            return []
        propagation = Propagation(self._evaluation)
        carry = propagation.sweep(range(len(sections)), forward=True)
        masses = [carry(entry) for entry in propagation.enter(self._least_certain_input())]
        return [masses[section] for section in sections.feeding]

    def _least_certain_input(self) -> Floats:
        """Of a few inputs, the one that leaves the first hidden layer least certain, as a row."""
        entry = self._evaluation.weights(self._job.sections.entry)
        x = np.random.default_rng(0).integers(0, 2, (32, entry.shape[1] - 1)).astype(np.float64)
        doubt = expit(-np.abs(x @ entry[:, :-1].T + entry[:, -1])).sum(axis=1)
        return x[[doubt.argmax()]]

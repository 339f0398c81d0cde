"""The running-sums route: add the sections' contributions to the output logits one at a time.

The distribution of a sum of independent terms is a convolution. Where the outputs' weights are
multiples of one number, as in the constructions, the sums take few values however many sections
there are. `LogitSums` finds those values, and this module their masses. The inputs of a batch share
one list of sums.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from sbn_pgm.inference.exact.arithmetic import Log
from sbn_pgm.inference.exact.layers.all_states import AllStates
from sbn_pgm.inference.exact.layers.job import (
    SLOT_OVERHEAD,
    Evaluation,
    Needs,
    OutgrownError,
    Route,
    Table,
)
from sbn_pgm.inference.exact.layers.logit_sums import LogitSums, Sums, on_lattice
from sbn_pgm.inference.exact.planning import ADVICE, ELEMENTWISE, EXPONENTIAL, state_count
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import Array, concatenate, constant, detached, full, take, to_numpy

__all__ = ["TOO_MANY_SUMS", "RunningSums", "convolved", "count_sums"]

TOO_MANY_SUMS = f"The output logits take more distinct values than max_memory allows. {ADVICE}"

_STEP_OVERHEAD = 10 * SLOT_OVERHEAD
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
_IRREGULAR_GROWTH, _IRREGULAR_BATCH = 16, 64
"""The same if the sums lie on no lattice. Inputs then share few, so a batch has at most so many."""
_MAX_TRIAL_COST = 1e10
"""The operations that a trial may take, which keeps it well under a second."""


class RunningSums(Route):
    """The route for the job of `all_states`, with about `counts[i]` sums after step i.

    A sum takes `values_per_mass` values for each input.
    """

    name = "running sums"

    def __init__(self, all_states: AllStates, counts: Floats, values_per_mass: int = 1) -> None:
        self._all_states, job = all_states, all_states.job
        outputs, widths = len(job.sections.outputs), job.sections.exit_widths
        pairs = counts.sum() * state_count(widths[widths > 0]).mean()
        needs = Needs(
            row_cost=_MOVED_MASS * pairs * values_per_mass,
            row_size=counts.max() * values_per_mass,
            batch_cost=_ADDED_LOGIT * pairs * outputs + _STEP_OVERHEAD * len(counts),
            fixed_size=_VALUES_PER_LOGIT * counts.max() * outputs,
            autograd_size=_AUTOGRAD_MASSES * pairs * job.rows * values_per_mass,
        )
        most = math.inf if on_lattice(job.trial.readout).all() else _IRREGULAR_BATCH
        super().__init__(job, all_states.needs, needs, job.mixing(counts[-1]), max_batch=most)

    @classmethod
    def planned(cls, all_states: AllStates, rival_cost: float) -> Route | None:
        """The route, if it applies and may cost less than `rival_cost`."""
        job, starts = all_states.job, all_states.job.sections.exit_starts
        least_cost = all_states.cost + _STEP_OVERHEAD * np.count_nonzero(job.sections.exit_widths)
        if least_cost >= rival_cost or not cls._may_merge(all_states):
            return None
        counts = count_sums(all_states, LogitSums(job.trial.readout, starts, job.log_slack))
        return None if counts is None else cls(all_states, counts)

    @staticmethod
    def _may_merge(all_states: AllStates) -> bool:
        """Whether there are sums to merge, and the sections before them are within reach."""
        job, feeding = all_states.job, int(np.count_nonzero(all_states.job.sections.exit_widths))
        return not job.softmax and feeding > 1 and all_states.cost <= job.max_cost

    def _tabulator(self, evaluation: Evaluation) -> Callable[[Array], Table]:
        arithmetic, sections = evaluation.arithmetic, self.job.sections
        masses_of = self._all_states.masses(evaluation)
        observed = np.searchsorted(sections.starts, list(evaluation.clamps), side="right") - 1

        def table(x: Array) -> Table:
            masses, log_evidence = masses_of(x), full([len(x)], 0.0, x)
            # Each section is conditioned on its hidden evidence. What is then dropped is small
            # against that evidence, however rare it is.
            for section in set(observed.tolist()):
                total = Log().sum(logs := arithmetic.to_log(masses[section]), 0)
                masses[section] = arithmetic.from_log(logs - total)
                log_evidence = log_evidence + total
            feeding = list(compress(masses, sections.exit_widths))
            logits, mass, log_error = self._logit_masses(evaluation, feeding)
            values = evaluation.mix(evaluation.emissions(logits), mass)
            values = arithmetic.mul(values, arithmetic.from_log(log_evidence)[:, None])
            return Table(values, to_numpy(log_evidence) + log_error)

        return table

    def _logit_masses(
        self, evaluation: Evaluation, masses: Sequence[Array]
    ) -> tuple[Array, Array, float]:
        """From the feeding sections' masses: the distinct logits, outputs × sums; their masses,
        sums × inputs; and the log of a bound on the error."""
        job = self.job
        sums = LogitSums(to_numpy(evaluation.readout), job.sections.exit_starts, job.log_slack)
        return *convolved(evaluation, sums, (masses[i] for i in sums.order)), job.log_slack


def convolved(
    evaluation: Evaluation, logit_sums: LogitSums, masses: Iterable[Array]
) -> tuple[Array, Array]:
    """The logits and their masses after the last step of `_convolve`."""
    sums, mass = deque(_convolve(evaluation, logit_sums, masses), maxlen=1).pop()
    return constant(logit_sums.logits(sums), mass.real), mass


def count_sums(all_states: AllStates, logit_sums: LogitSums) -> Floats | None:
    """The number of sums after each step, or None if merging cannot keep them few.

    That is a bound where it is small, and otherwise comes from a trial on one input. A trial that
    takes too long is cut short. If all sums lie on a lattice, which limits their growth, the later
    steps are then taken to be like the largest so far.
    """
    job, sections, bounds = all_states.job, all_states.job.sections, logit_sums.bounds()
    # A trial is cheap with one hidden layer, so there only a very small bound will do.
    small = job.max_message_size / 2 if sections.parent_widths.any() else job.scratch_size / 128
    if bounds.max() * (outputs := len(sections.outputs)) <= small:
        return bounds
    # These caps keep a refusal within a second, and stop early where the product is better.
    most = min(job.max_memory / 2048 / max(4, outputs), state_count(sections.exit_starts[-1]) / 16)
    masses = [all_states.probe[section] for section in logit_sums.order if all_states.probe]
    counts, costs, is_regular = list[int](), list[float](), on_lattice(logit_sums.readout).all()
    with suppress(OutgrownError):
        for sums, _ in _convolve(replace(job.trial, tick=costs.append), logit_sums, masses, most):
            counts.append(len(sums))
            if len(sums) * 2.0 ** sections.exit_widths.max() > 16 * most:
                break
            if sum(costs) > _MAX_TRIAL_COST:
                counts += [max(counts)] * (len(bounds) - len(counts)) if is_regular else []
                break
    if len(counts) < len(bounds):
        return bounds if job.route == RunningSums.name else None
    # Other inputs reach other sums. If those outgrow the memory, the run halves its batch.
    growth = _GROWTH_OVER_TRIAL if is_regular else min(_IRREGULAR_GROWTH, job.rows)
    return np.minimum(growth * np.array(counts), bounds)


def _convolve(
    evaluation: Evaluation, logit_sums: LogitSums, masses: Iterable[Array], most: float = math.inf
) -> Iterator[tuple[Sums, Array]]:
    """After each step, the distinct sums with their masses, sums × inputs.

    Args:
        evaluation: What to compute with.
        logit_sums: The sums to follow.
        masses: Those of each step's section, outcomes × inputs. Each column sums to 1. A third
            axis, of frequencies, is carried along.
        most: With more sums than this, or than fit the memory, `OutgrownError` is raised.
    """
    job, arithmetic, sums, mass = evaluation.job, evaluation.arithmetic, logit_sums.start, None
    for step, section in enumerate(masses):
        mass = full((1, *section.shape[1:]), arithmetic.one, section) if mass is None else mass
        before, added = _at_frequency_zero(mass), _at_frequency_zero(section)
        outputs, values_per_sum = sums.shape[1], math.prod(mass.shape[1:]) * mass.itemsize // 8
        found, total = sums[:0], mass[:0]
        span = max(1, max(job.scratch_size // 2, sums.size) // (len(section) * outputs))
        pairs_at_a_time = max(1, job.scratch_size // 16 // values_per_sum)
        for start in range(0, len(sums), span):
            logs = arithmetic.to_log(arithmetic.matmul(before[start : start + span], added.T))
            states, outcomes = logit_sums.worth_keeping(to_numpy(logs), len(logs) / len(sums))
            states = states + start
            found, places = logit_sums.add(step, found, sums.take(states, axis=0), outcomes)
            if len(found) > min(most, 2 * job.max_message_size / (values_per_sum + 2 * outputs)):
                raise OutgrownError(TOO_MANY_SUMS)
            adding = len(states) * (_MOVED_MASS * values_per_sum + _ADDED_LOGIT * outputs)
            evaluation.tick(_STEP_OVERHEAD + EXPONENTIAL * len(logs) * len(section) + adding)
            fresh = full((len(found) - len(total), *mass.shape[1:]), arithmetic.zero, mass)
            total = concatenate([total, fresh], axis=0) if len(total) else fresh
            for first in range(0, len(states), pairs_at_a_time):
                pairs = slice(first, first + pairs_at_a_time)
                moved = arithmetic.mul(take(mass, states[pairs]), take(section, outcomes[pairs]))
                total = arithmetic.add_at(total, places[pairs], moved)
        sums, mass = found, total
        yield sums, mass


def _at_frequency_zero(mass: Array) -> Array:
    """The masses themselves, which a characteristic function has at frequency 0."""
    return detached(mass[:, :, 0].real if mass.ndim == 3 else mass)

"""The likely-states route: follow only the states that have some mass, however wide the layers.

A network with large weights, such as a default construction, has few likely states in a layer. For
each section, the inputs are first taken to the states of its first slot. Each distinct one of those
is a *source*, which is followed to the last slot once, for all inputs that reach it. The sections'
contributions to the output logits are then added up input by input.

Two things are left out, and both are added up into a bound on the error: the other value of each
unit that is all but certain, and branches that are lighter than a floor. Which states are likely is
found in NumPy. Their masses are in the library of the parameters, and so can have gradients.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.layers import particles
from sbn_pgm.inference.exact.layers.all_states import AllStates
from sbn_pgm.inference.exact.layers.job import (
    LOG_SLACK,
    SLOT_OVERHEAD,
    Evaluation,
    Job,
    Needs,
    OutgrownError,
    Route,
    Table,
)
from sbn_pgm.inference.exact.layers.particles import BRANCH, Particles, Step, Walk, distinct_states
from sbn_pgm.inference.exact.planning import ELEMENTWISE, MAX_COST, state_count
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, concatenate, constant, full, split, take, to_numpy

__all__ = ["LikelyStates"]

_STEP_OVERHEAD = 4 * SLOT_OVERHEAD
"""Operations for the Python calls of one step, in which some particles branch."""
_SECTION_OVERHEAD = 10 * SLOT_OVERHEAD
"""Operations for the Python calls that take the inputs into one section and out of it."""
_ENTRY = 40 * ELEMENTWISE
"""Operations to find the source of one input in one section, beside computing its logits."""
_FINAL_LOGIT = 30 * ELEMENTWISE
"""Operations to add up and look up one output's logit for one final particle."""
_GROWTH_OVER_TRIAL = 2
"""A batch is taken to reach this many times the distinct output logits of the trial."""
_PARTICLE_VALUES = 3
"""The values that a final particle takes beside its logits: its owner, mass and place."""
_AUTOGRAD_COPIES = 4
"""The values that autograd keeps for one branch, and for one weight of the steps."""
_MAX_SPARSE_MASSES = 2**18
"""The most entries of a matrix of masses, logits × inputs, that may be mostly zeros."""
_LOG_FLOOR = -4.0
"""A branch is dropped when its mass is below the job's slack times e to this power."""
_FIRST_TRIAL_SHARE = 1 / 400
"""The share of `max_cost`, or of its default if that is more, that the planner's trial may take.
By default that is under a second, so that a refusal is quick."""
_LATER_TRIAL_SHARE = 1 / 20
"""The same share when rare evidence makes a run that is under way plan again."""
_RIVAL_SHARE = 1 / 8
"""Nor may a trial take more than this share of what another route would."""


class LikelyStates(Route):
    """The route, priced by a trial on a few inputs. A run gives up past `budget` operations."""

    name = "likely states"

    def __init__(self, job: Job, x: Floats, trial_budget: float, budget: float) -> None:
        self._budget, sections = budget, job.sections
        slot_costs = (sections.widths + 1) * particles.logit_cost(sections.parent_widths + 1)
        # For each section, these are the operations to follow one source that never branches.
        source_costs = np.add.reduceat(slot_costs * (sections.parent_widths > 0), sections.firsts)
        trial = _Pass(job.trial, trial_budget + len(x) * source_costs.sum())
        final = trial.final_particles(x)

        # Inputs share their sources, of which a section has at most one for each first state.
        first_states = state_count(sections.widths[sections.firsts])
        is_shared = first_states < job.rows * trial.sources / len(x)
        walking = (trial.spent - (is_shared * trial.sources) @ source_costs) / len(x)
        shared = (is_shared * first_states) @ source_costs
        finals, outputs = len(final.owners) / len(x), len(sections.outputs)
        weights, branches = sections.steps.size, (job.rows * walking + shared) / BRANCH
        needs = Needs(
            row_cost=walking + finals * outputs * _FINAL_LOGIT,
            row_size=finals * (outputs + _PARTICLE_VALUES) + x.shape[1],
            batch_cost=shared + _overhead(job) + ELEMENTWISE * weights,
            fixed_size=weights,
            autograd_size=_AUTOGRAD_COPIES * (weights + branches),
        )
        distinct_logits = _GROWTH_OVER_TRIAL * len(distinct_states(final.states)[0])
        super().__init__(job, needs, job.mixing(distinct_logits))

    @classmethod
    def planned(cls, all_states: AllStates, rival_cost: float) -> Route | None:
        """The route, unless it does not apply or a short trial shows too many likely states.

        `rival_cost` is that of the best other route that fits, or infinite.
        """
        job, sections = all_states.job, all_states.job.sections
        # The trial itself needs the weights of the steps.
        is_too_large = 8 * sections.step_starts[-1] > job.max_memory / 2
        if job.examples is None or not len(sections) or not job.rows or is_too_large:
            return None
        trial_budget = job.max_cost
        if job.route != cls.name:
            if 2 * _overhead(job) > rival_cost or _is_soft(job):
                return None
            share = _FIRST_TRIAL_SHARE if job.log_slack == LOG_SLACK else _LATER_TRIAL_SHARE
            quick = share * max(job.max_cost, MAX_COST)
            trial_budget = min(quick, job.max_cost, _RIVAL_SHARE * rival_cost)
        try:
            return cls(job, job.examples(), trial_budget, min(job.max_cost, 2 * rival_cost))
        except TooLargeError:
            return None

    def _tabulator(self, evaluation: Evaluation) -> Callable[[Array], Table]:
        return _Pass(evaluation, self._budget).table


class _Pass:
    """The likely states of batches of inputs, within `budget` operations for them all."""

    def __init__(self, evaluation: Evaluation, budget: float) -> None:
        self._evaluation, self._budget, job = evaluation, budget, evaluation.job
        self.spent = 0.0
        self.sources = np.zeros(len(job.sections))
        """The number of sources that each section had in the last batch."""
        self._dropped = 0.0
        """A bound on the mass of the branches that were dropped for one input, in floors."""
        sizes = max(1, job.scratch_size // 4), job.max_message_size
        self._walk = Walk(_certain_logit(job), job.log_slack + _LOG_FLOOR, *sizes, self._spend)

    def table(self, x: Array) -> Table:
        """The table for `x`, inputs × features."""
        final = self.final_particles(to_numpy(x)).by_owner()
        first, numbers = distinct_states(final.states)
        parts = self._mixed(final, final.states[first], numbers, 0, len(x))
        walk, units = self._walk, len(self._evaluation.job.sections.units)
        log_error = np.logaddexp(
            math.log(units) - walk.certain_logit, walk.log_floor + np.log(self._dropped)
        )
        return Table(concatenate(list(parts), axis=0), np.full(len(x), log_error))

    def final_particles(self, x: Floats) -> Particles:
        """The likely output logits of each input, as particles whose states are those logits."""
        inputs, like, self._dropped = len(x), self._evaluation.parameters, 0.0
        states = np.hstack([x, np.ones((inputs, 1))])
        start = Particles(np.arange(inputs), states, full([inputs], 0.0, like))
        # Most sections do nothing for most inputs. So the sums are made in rounds, where round k
        # adds to each input the k-th section that does something for it.
        rounds: dict[int, list[Particles]] = defaultdict(list)
        sections_so_far, size = np.zeros(inputs, dtype=np.int64), 0
        for section, (entry, steps, readout) in enumerate(self._sections()):
            active, terms = self._terms(section, start, entry, steps, readout)
            ranks = sections_so_far[terms.owners]
            for rank in np.flatnonzero(np.bincount(sections_so_far[active])).tolist():
                rounds[rank].append(terms.select(np.flatnonzero(ranks == rank)))
            sections_so_far[active] += 1
            self._check_size(size := size + len(ranks))
        biases = to_numpy(self._evaluation.readout)[:, -1]
        sums = start._replace(states=np.tile(biases, (inputs, 1)))
        for rank in range(len(rounds)):
            terms = particles.joined(rounds.pop(rank)).by_owner()
            left, right = self._pairs(sums.owners, terms.owners, inputs)
            finished = sums.select(np.flatnonzero(sections_so_far[sums.owners] <= rank))
            sums = self._products(sums, left, terms, right, add_states=True)
            sums = sums.merged() if rank else sums
            sums = particles.joined([finished, sums]) if len(finished.owners) else sums
        return sums

    def _sections(self) -> Iterator[tuple[Step, list[Step], Step]]:
        """For each section, the step from the inputs, the later ones, and that to the outputs."""
        evaluation, sections = self._evaluation, self._evaluation.job.sections
        entries = _weights_in_runs(evaluation, sections.entry, sections.entry_starts)
        matrices = _weights_in_runs(evaluation, sections.steps, sections.step_starts)
        exits = np.hsplit(to_numpy(evaluation.readout), sections.exit_starts[1:])
        widths, clamps = sections.widths.tolist(), evaluation.clamps
        for section, (first, stop) in enumerate(pairwise(sections.starts.tolist())):
            next(matrices)  # A first slot has no slot before it.
            steps = [
                Step(next(matrices).reshape(widths[slot], -1), clamps.get(slot, ()))
                for slot in range(first + 1, stop)
            ]
            # The outputs' biases are left out, because they are added once for all sections.
            to_outputs = np.zeros((len(sections.outputs), widths[stop - 1] + 1))
            to_outputs[:, : sections.exit_widths[section]] = exits[section]
            yield Step(next(entries), clamps.get(first, ())), steps, Step(to_outputs)

    def _terms(
        self, section: int, start: Particles, entry: Step, steps: list[Step], readout: Step
    ) -> tuple[Ints, Particles]:
        """The inputs for which a section does something, and what it adds to their logits."""
        self._spend(_ENTRY * len(start.owners))
        entered, dropped_on_entry = self._walk.through([entry], start)
        first, source_of = distinct_states(entered.states)
        count = self.sources[section] = len(first)
        sources = Particles(
            np.arange(count), entered.states[first], full([count], 0.0, start.log_masses)
        )
        outcomes, dropped_later = self._walk.through(steps, sources, readout)
        self._dropped += dropped_on_entry + dropped_later

        is_active_source = np.zeros(count, dtype=bool)
        is_active_outcome = outcomes.states.any(axis=1) | (to_numpy(outcomes.log_masses) != 0)
        is_active_source[outcomes.owners[is_active_outcome]] = True
        is_active_input = np.zeros(len(start.owners), dtype=bool)
        is_active = is_active_source[source_of] | (to_numpy(entered.log_masses) != 0)
        is_active_input[entered.owners[is_active]] = True
        active = np.flatnonzero(is_active_input[entered.owners])
        entered, outcomes = entered.select(active), outcomes.by_owner()
        left, right = self._pairs(source_of[active], outcomes.owners, count)
        terms = self._products(entered, left, outcomes, right)
        # Equal terms would multiply the work of later rounds, if there are any.
        return np.flatnonzero(is_active_input), terms.merged() if len(self.sources) > 1 else terms

    def _pairs(self, keys: Ints, ascending_keys: Ints, count: int) -> tuple[Ints, Ints]:
        """The places of all pairs of equal keys in two lists, whose keys are below `count`."""
        lengths = np.bincount(ascending_keys, minlength=count)
        self._check_size(pairs := int(lengths[keys].sum()))
        self._spend(BRANCH * pairs)
        return particles.ranges((lengths.cumsum() - lengths)[keys], lengths[keys])

    def _products(
        self, a: Particles, left: Ints, b: Particles, right: Ints, add_states: bool = False
    ) -> Particles:
        """For each pair that is heavy enough: a's owner, b's state and their masses' product."""
        log_masses = take(a.log_masses, left) + take(b.log_masses, right)
        if (light := to_numpy(log_masses) < self._walk.log_floor).any():
            floors = np.exp(to_numpy(log_masses)[light] - self._walk.log_floor)
            self._dropped += np.bincount(a.owners[left[light]], floors).max()
            kept = np.flatnonzero(~light)
            left, right, log_masses = left[kept], right[kept], take(log_masses, kept)
        states = take(b.states, right)
        if add_states:
            states += take(a.states, left)
        return Particles(a.owners[left], states, log_masses)

    def _mixed(
        self, final: Particles, logits: Floats, numbers: Ints, start: int, stop: int
    ) -> Iterator[Array]:
        """The rows of the table for the inputs from `start` up to `stop`, a few at a time.

        Particle i of `final`, which is in the order of its owners, has `logits[numbers[i]]`.
        """
        evaluation, arithmetic, inputs = self._evaluation, self._evaluation.arithmetic, stop - start
        members = slice(*np.searchsorted(final.owners, [start, stop]).tolist())
        used, places = np.unique(numbers[members], return_inverse=True)
        if not len(used):
            yield full((inputs, evaluation.columns.count), arithmetic.zero, final.log_masses)
        elif inputs > 1 and len(used) * inputs > max(4 * len(places), _MAX_SPARSE_MASSES):
            # These inputs share too few logits for one matrix of masses to pay.
            yield from self._mixed(final, logits, numbers, start, start + inputs // 2)
            yield from self._mixed(final, logits, numbers, start + inputs // 2, stop)
        else:
            masses = arithmetic.add_at(
                full([len(used) * inputs], arithmetic.zero, final.log_masses),
                places * inputs + final.owners[members] - start,
                arithmetic.from_log(final.log_masses[members]),
            )
            emissions = evaluation.emissions(constant(logits[used].T, masses))
            yield evaluation.mix(emissions, masses.reshape(len(used), inputs))

    def _check_size(self, count: int) -> None:
        job = self._evaluation.job
        if count * (len(job.sections.outputs) + _PARTICLE_VALUES) > 2 * job.max_message_size:
            raise OutgrownError(particles.TOO_MANY_STATES)

    def _spend(self, operations: float) -> None:
        self.spent += operations
        if self.spent > self._budget:
            raise TooLargeError(particles.TOO_MANY_STATES)
        self._evaluation.tick(operations)


def _weights_in_runs(evaluation: Evaluation, places: Ints, starts: Ints) -> Iterator[Array]:
    """The weights for the rows of `places` from each of the `starts` up to the next."""
    lengths = np.diff(starts).tolist()
    if getattr(evaluation.parameters, "requires_grad", False):
        # Each `take` would cost the backward pass a whole vector of parameters.
        return iter(split(evaluation.weights(places), lengths))
    return map(evaluation.weights, split(places, lengths))


def _certain_logit(job: Job) -> float:
    """The logit past which all hidden units together err with at most half of the job's slack."""
    return math.log(2 * len(job.sections.units)) - job.log_slack


def _is_soft(job: Job) -> bool:
    """Whether most hidden units have weights too small to make them certain of anything."""
    wiring, units, sizes = job.sections.wiring, job.sections.units, np.abs(job.trial.parameters)
    weights = np.bincount(wiring.children, sizes[: wiring.connections], wiring.units)
    return bool(np.median(weights[units] + sizes[wiring.bias_index(units)]) < _certain_logit(job))


def _overhead(job: Job) -> float:
    """Operations for the Python calls of one pass."""
    return _STEP_OVERHEAD * len(job.sections.widths) + _SECTION_OVERHEAD * len(job.sections)

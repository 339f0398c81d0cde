"""Every state of every section, propagated: what that costs, and the masses that come out.

This is the first half of the product, running-sums and spectrum routes. They differ in how they
then combine the sections' last slots into the outputs.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sbn_pgm.inference.exact.arithmetic import state_logits
from sbn_pgm.inference.exact.layers.evaluation import Estimate, Evaluation, in_batches
from sbn_pgm.inference.exact.layers.job import CELL, SLOT_OVERHEAD, Job
from sbn_pgm.inference.exact.layers.propagation import Propagation, step_cost
from sbn_pgm.inference.exact.layers.sections import state_count
from sbn_pgm.inference.exact.planning import ELEMENTWISE, EXPONENTIAL
from sbn_pgm.model.backend import Array, concatenate, constant, full

__all__ = ["AllStates", "Combining", "ExitMasses", "joint_emissions"]

_TABLE_ENTRY = 3 * ELEMENTWISE
"""Operations to build one entry of a step's table."""
_AUTOGRAD_MESSAGES, _AUTOGRAD_TABLES = 4, 3
"""The arrays of a message's size, and of a table's, that autograd keeps for one step."""
_VALUES_PER_OUTPUT_UNIT = 10
"""The values that are written to turn one output's logit into its two probabilities."""
_LIVE_MESSAGES = 5
"""The messages, and the copies of the result, that are alive at a time."""
_BATCH_OVERHEAD = 0.05
"""The share of the time that may go into repeated work, for batches that stay in the cache."""


class Combining(NamedTuple):
    """What a route takes to get from the sections' last slots to the table."""

    row_cost: float
    """Operations for each input."""
    row_size: float
    """Values for each input of a batch."""
    batch_cost: float = 0.0
    """Operations for each batch."""
    fixed_cost: float = 0.0
    fixed_size: float = 0.0
    autograd_values: float = 0.0


class ExitMasses(NamedTuple):
    """What the sections make of one batch of inputs."""

    x: Array
    """Inputs × features."""
    feeding: list[Array]
    """For each feeding section, p(last slot, its hidden evidence | x), states × inputs."""
    evidence: Array | None
    """The probability of the hidden evidence in the other sections, if any, for each input."""


class AllStates:
    """The job's sections, each propagated in the direction that carries fewer columns.

    Forward, a section carries a column for each input. Backward, it carries one for each state of
    its last slot, or a single one if it feeds no output. A sole feeding section can also start
    from the columns of the table themselves.
    """

    def __init__(self, job: Job) -> None:
        self.job, sections = job, job.sections
        rows, columns = job.shape
        states, parents = state_count(sections.widths), state_count(sections.parent_widths)
        table_states = state_count(sections.widths - sections.copies)
        has_step = sections.parent_widths > 0
        # A wide step builds two halves of its table, each about √(states × columns) a parent state.
        table_sizes = (
            has_step * parents * np.minimum(table_states, 4 * np.sqrt(table_states * rows))
        )
        self.column_costs = sections.totals(
            has_step * step_cost(parents, table_states, sections.copies)
        )
        """For each section, the operations to carry one column through it."""
        self.setup_costs = sections.totals(_TABLE_ENTRY * table_sizes + SLOT_OVERHEAD)
        """For each section, the operations that do not depend on the columns."""
        entry_states, self.exit_states = states[sections.firsts], states[sections.lasts]
        most_states = np.maximum.reduceat(states, sections.firsts)

        backward_columns = np.ones(len(sections))
        backward_columns[sections.feeding] = self.exit_states[sections.feeding]
        is_sole = len(sections.feeding) == 1 and backward_columns.max() >= columns
        if is_sole:
            backward_columns[sections.feeding] = columns
        backward_costs = backward_columns * (self.column_costs + 2 * rows * entry_states)
        forward_costs = rows * (self.column_costs + 2 * is_sole * self.exit_states * columns)
        self.backward = (
            (backward_costs < forward_costs)
            & (most_states * backward_columns <= job.max_message_size)
            & (sections.lasts > sections.firsts)
        )
        """For each section, whether it runs from its last slot to its first."""
        self.starts_at_outputs = bool(is_sole and self.backward[sections.feeding[0]])
        """Whether the sole feeding section starts backward from the columns of the table."""

        features, entry_units = sections.wiring.widths[0], sections.entry_starts[-1]
        entering = entry_units * (2 * features + EXPONENTIAL) + ELEMENTWISE * entry_states.sum()
        carrying = np.where(self.backward, 2 * backward_columns * entry_states, self.column_costs)
        self._row_cost = float(entering + carrying.sum())
        self._batch_cost = float(np.where(self.backward, SLOT_OVERHEAD, self.setup_costs).sum())
        self._fixed_cost = float(
            (self.backward * (backward_columns * self.column_costs + self.setup_costs)).sum()
        )
        self.cost = rows * self._row_cost + self._batch_cost + self._fixed_cost
        """Operations for all sections, if the inputs make one batch."""

        current_message = np.where(self.backward, entry_states, most_states).max(initial=0)
        finished_messages = np.where(self.backward, backward_columns, self.exit_states).sum()
        self._row_size = float(
            _LIVE_MESSAGES * (current_message + features + entry_units) + finished_messages
        )
        backward_sizes = self.backward * backward_columns
        backward_messages = (backward_sizes * entry_states).sum()
        backward_messages += _LIVE_MESSAGES * (backward_sizes * most_states).max(initial=0)
        weight_matrices = entry_units * (features + 1)
        weight_matrices += len(sections.outputs) * sections.exit_starts[-1]
        # Each weight matrix is held twice, as places and as values.
        self._fixed_size = float(backward_messages + 2 * weight_matrices)
        carried = np.where(self.backward, backward_columns, rows)
        self._autograd_values = float(
            _AUTOGRAD_MESSAGES * sections.totals(states) @ carried
            + _AUTOGRAD_TABLES * table_sizes.sum()
        )
        self.is_feasible = self.cost <= job.max_cost and 8 * self._fixed_size <= job.max_memory

    def estimate(self, combining: Combining) -> tuple[Estimate, int]:
        """The estimate for a whole route, and the number of inputs in its batches."""
        job, (rows, columns) = self.job, self.job.shape
        row_cost = self._row_cost + combining.row_cost + CELL * columns
        row_size = self._row_size + _LIVE_MESSAGES * (combining.row_size + columns)
        batch_cost = self._batch_cost + combining.batch_cost + SLOT_OVERHEAD
        worthwhile = max(job.scratch_size / row_size, batch_cost / row_cost / _BATCH_OVERHEAD)
        fitting = _LIVE_MESSAGES * job.max_message_size / row_size
        batches = math.ceil(rows / max(1, int(min(worthwhile, fitting, job.tuning.batch_size))))
        batch = max(1, math.ceil(rows / max(1, batches)))

        cost = rows * row_cost + batches * batch_cost + self._fixed_cost + combining.fixed_cost
        results = _LIVE_MESSAGES * rows * columns
        size = self._fixed_size + combining.fixed_size + batch * row_size
        autograd_values = self._autograd_values + combining.autograd_values + rows * row_size
        return Estimate(cost, size + results + job.common_size(cost), autograd_values), batch

    def emission_size(self, states: float) -> float:
        """The values that are written to find p(column | state) for that many states."""
        return states * (
            self.job.shape[1] + _VALUES_PER_OUTPUT_UNIT * len(self.job.sections.outputs)
        )

    def run(self, evaluation: Evaluation, x: Array, batch: int) -> Iterator[ExitMasses]:
        """The masses for the features `x`, inputs × features, `batch` inputs at a time.

        If `starts_at_outputs`, the states of the sole feeding section are the table's columns.
        """
        propagation, arithmetic = Propagation(evaluation), evaluation.arithmetic
        feeding = set(self.job.sections.feeding.tolist())
        backward, forward = (
            np.flatnonzero(way).tolist() for way in (self.backward, ~self.backward)
        )
        carry = propagation.sweep(backward, forward=False)
        messages = {i: carry(self._last_message(evaluation, i, i in feeding)).T for i in backward}
        for features in in_batches(x, batch):
            carry = propagation.sweep(forward, forward=True)
            masses, evidence = [], None
            for section, entry in enumerate(propagation.enter(features)):
                if section in messages:
                    mass = arithmetic.matmul(messages[section], entry)
                else:
                    mass = carry(entry)
                if section in feeding:
                    masses.append(mass)
                else:
                    total = arithmetic.sum(mass, 0)
                    evidence = total if evidence is None else arithmetic.mul(evidence, total)
            yield ExitMasses(features, masses, evidence)

    def _last_message(self, evaluation: Evaluation, section: int, is_feeding: bool) -> Array:
        """The message with which a section starts backward, last slot's states × columns."""
        states, arithmetic = int(self.exit_states[section]), evaluation.arithmetic
        if not is_feeding:
            return full((states, 1), arithmetic.one, evaluation.parameters)
        if self.starts_at_outputs:
            return concatenate([probs.T for probs in joint_emissions(evaluation)], axis=0)
        identity = np.where(np.eye(states, dtype=bool), arithmetic.one, arithmetic.zero)
        return constant(identity, evaluation.parameters)


def joint_emissions(evaluation: Evaluation) -> Iterator[Array]:
    """p(column | state) for the joint states of all feeding sections, a span at a time."""
    states, span = 1 << (evaluation.readout.shape[1] - 1), evaluation.span
    for start in range(0, states, span):
        yield evaluation.emit(state_logits(evaluation.readout, start, min(states, start + span)))

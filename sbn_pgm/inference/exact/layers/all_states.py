"""Every state of every section, propagated; and the product route, which sums over them all.

`AllStates` is the first half of the product, running-sums and spectrum routes. They differ in how
they then combine the sections' last slots into the outputs.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.special import expit

from sbn_pgm.inference.exact.arithmetic import state_logits
from sbn_pgm.inference.exact.layers.job import (
    LIVE_COPIES,
    SLOT_OVERHEAD,
    Evaluation,
    Job,
    Needs,
    Route,
    Table,
)
from sbn_pgm.inference.exact.layers.propagation import carry, enter
from sbn_pgm.inference.exact.planning import ELEMENTWISE, EXPONENTIAL, state_count
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import Array, concatenate, constant, full

__all__ = ["AllStates", "Product"]

_TABLE_ENTRY = 3 * ELEMENTWISE
"""Operations to build one entry of a step's table."""
_MASS = 2 * ELEMENTWISE
"""Operations to write and read one mass."""
_COPY_COST = 16
"""Operations for one copy and one value of a message."""
_AUTOGRAD_MESSAGES, _AUTOGRAD_TABLES = 4, 3
"""The arrays of a message's size, and of a table's, that autograd keeps for one step."""
_MAX_PROBE_COST = 5e9
"""The operations that the planner may spend on propagating one input."""


class AllStates:
    """The job's sections, propagated in the direction that carries fewer columns.

    Forward, a section carries a column for each input. Backward, it carries one for each state of
    its last slot, or a single one if it feeds no output. A sole feeding section can also start
    from the columns of the table themselves.
    """

    def __init__(self, job: Job) -> None:
        self.job, sections, rows = job, job.sections, job.rows
        states = state_count(sections.widths)
        table_states = state_count(sections.widths - sections.copies)
        parents = state_count(sections.parent_widths) * (sections.parent_widths > 0)
        # A wide step builds two halves of its table, each about √(states × columns) a parent state.
        tables = parents @ np.minimum(table_states, 4 * np.sqrt(table_states * rows))
        setup = _TABLE_ENTRY * tables + SLOT_OVERHEAD * len(states)
        steps = parents * (2 * table_states + _MASS)
        steps += (parents > 0) * states * (_MASS + _COPY_COST * sections.copies)
        # For each section, these are the operations to carry one column through it.
        column_costs = np.add.reduceat(steps, sections.firsts)
        self._probe_cost = column_costs.sum() + setup if tables else 0
        entries, exits = states[sections.firsts], state_count(sections.exit_widths)
        widest = np.maximum.reduceat(states, sections.firsts)

        is_sole = np.count_nonzero(sections.exit_widths) == 1 and exits.max() >= job.columns
        carried = np.minimum(exits, job.columns) if is_sole else exits
        forward_cost = rows * (column_costs.sum() + 2 * is_sole * exits.sum() * job.columns)
        backward_size = (widest * carried).max(initial=0)
        self._is_backward = backward_size <= job.max_message_size and (
            carried @ (column_costs + 2 * rows * entries) < forward_cost
        )
        self.starts_at_outputs = is_sole and self._is_backward
        """Whether the sole feeding section starts backward from the columns of the table."""

        units, features = sections.entry_starts[-1], sections.wiring.widths[0]
        entering = units * (2 * features + EXPONENTIAL) + ELEMENTWISE * entries.sum()
        slot_columns = carried.repeat(np.diff(sections.starts)) if self._is_backward else rows
        autograd = _AUTOGRAD_MESSAGES * (states * slot_columns).sum() + _AUTOGRAD_TABLES * tables
        if self._is_backward:
            self.needs = Needs(
                row_cost=entering + 2 * carried @ entries,
                row_size=features + units + entries.max() + carried.sum(),
                batch_cost=SLOT_OVERHEAD * len(sections),
                fixed_cost=carried @ column_costs + setup,
                fixed_size=carried @ entries + LIVE_COPIES * backward_size,
                autograd_size=autograd,
            )
        else:
            # A message that has reached its last slot is held only once.
            size = features + units + widest.max(initial=0) + exits.sum() / LIVE_COPIES
            self.needs = Needs(entering + column_costs.sum(), size, setup, autograd_size=autograd)
        self.cost = rows * self.needs.row_cost + self.needs.batch_cost + self.needs.fixed_cost
        """Operations for all sections, if the inputs make one batch."""

    def masses(self, evaluation: Evaluation) -> Callable[[Array], list[Array]]:
        """Gives, from inputs × features, each section's p(last slot, its hidden evidence | x).

        Those are states × inputs. A section that feeds no output has a single state. If
        `starts_at_outputs`, the states of the sole feeding section are the table's columns.
        """
        widths, arithmetic = self.job.sections.exit_widths.tolist(), evaluation.arithmetic
        if self._is_backward:
            ends = (self._last_message(evaluation, section) for section in range(len(widths)))
            matrices = [message.T for message in carry(evaluation, ends, forward=False)]
            return lambda x: list(map(arithmetic.matmul, matrices, enter(evaluation, x)))
        return lambda x: [
            mass if width else arithmetic.sum(mass, 0)[None]
            for width, mass in zip(
                widths, carry(evaluation, enter(evaluation, x), True), strict=True
            )
        ]

    @cached_property
    def probe(self) -> list[Floats]:
        """For the planner, the masses of the feeding sections for one input; none if that takes
        long. Of a few inputs it is the one that leaves the first hidden layer least certain."""
        evaluation, sections = self.job.trial, self.job.sections
        if self._probe_cost > _MAX_PROBE_COST:
            return []
        entry = evaluation.weights(sections.entry)
        x = np.random.default_rng(0).integers(0, 2, (32, entry.shape[1] - 1)).astype(np.float64)
        doubt = expit(-np.abs(x @ entry[:, :-1].T + entry[:, -1])).sum(axis=1)
        masses = carry(evaluation, enter(evaluation, x[[doubt.argmax()]]), forward=True)
        return [mass for mass, width in zip(masses, sections.exit_widths, strict=True) if width]

    def _last_message(self, evaluation: Evaluation, section: int) -> Array:
        """The message with which a section starts backward, last slot's states × columns."""
        sections, arithmetic = self.job.sections, evaluation.arithmetic
        states = 1 << int(sections.widths[sections.starts[section + 1] - 1])
        if not sections.exit_widths[section]:
            return full((states, 1), arithmetic.one, evaluation.parameters)
        if self.starts_at_outputs:
            return concatenate([probs.T for probs in _joint_emissions(evaluation)], axis=0)
        identity = np.where(np.eye(states, dtype=bool), arithmetic.one, arithmetic.zero)
        return constant(identity, evaluation.parameters)


class Product(Route):
    """The sum over every joint state of the sections that feed the outputs.

    It leaves nothing out and works for any weights, and its cost doubles with each unit that feeds
    the outputs. It is the route of dense networks, and of deep ones that are one narrow section.
    """

    name = "product"

    def __init__(self, all_states: AllStates) -> None:
        self._all_states, job = all_states, all_states.job
        states = float(state_count(job.sections.exit_starts[-1]))
        # p(column | state) is kept for all batches if it is small beside a message.
        self._keeps_emissions = 4 * states * job.columns <= job.max_message_size
        if all_states.starts_at_outputs:
            parts = [job.mixing(states, is_kept=True)._replace(row_cost=0)]
        else:
            joining = Needs(row_cost=_MASS * states, row_size=states + len(job.sections.outputs))
            parts = [joining, job.mixing(states, self._keeps_emissions)]
        super().__init__(job, all_states.needs, *parts)

    def _tabulator(self, evaluation: Evaluation) -> Callable[[Array], Table]:
        masses_of, outer = self._all_states.masses(evaluation), evaluation.arithmetic.outer
        is_mixed = len(self.job.sections) and not self._all_states.starts_at_outputs
        kept = list(_joint_emissions(evaluation)) if is_mixed and self._keeps_emissions else None

        def table(x: Array) -> Table:
            if is_mixed:
                values = evaluation.mix(kept or _joint_emissions(evaluation), outer(masses_of(x)))
            elif len(self.job.sections):
                values = outer(masses_of(x)).T
            else:
                readout = evaluation.readout
                values = evaluation.emit(readout[:, :-1] @ x.T + readout[:, -1:]).T
            return Table(values, np.full(len(x), -np.inf))

        return table


def _joint_emissions(evaluation: Evaluation) -> Iterator[Array]:
    """p(column | state) for the joint states of all feeding sections, a span at a time."""
    states, span = 1 << (evaluation.readout.shape[1] - 1), evaluation.span
    for start in range(0, states, span):
        yield evaluation.emit(state_logits(evaluation.readout, start, min(states, start + span)))

"""Messages carried through the sections, slot by slot, forward or backward.

A *message* is a matrix of a slot's states, in child order, by any number of columns. Forward, a
column holds the masses p(state | x) of one input. Backward, it holds p(something later | state).

A step from m parents to c copies and k other units costs 2^(m+k) a column, not 2^(m+k+c). The k
units are one matrix for each state of the copied parents, and the copies are small maps on a few
axes at a time.

Example:
    The first hidden unit is on with probability 1/2 for x = 0, and 3/4 for x = 1. The second is on
    with probability 1/2 if the first is off, and 9/10 if it is on. So the second is on with
    probability 1/2 · 1/2 + 1/2 · 9/10 = 0.7 for x = 0, and 1/4 · 1/2 + 3/4 · 9/10 = 0.8 for x = 1.

    >>> from sbn_pgm import Network, plan
    >>> from sbn_pgm.inference.exact.arithmetic import Linear
    >>> from sbn_pgm.inference.exact.layers.outputs import Grid
    >>> net = Network([([[np.log(3)]], [0]), ([[np.log(9)]], [0]), ([[1.0]], [0])])
    >>> evaluation = Evaluation(plan(net).job, net.parameters, Linear(), Grid(net.heads), {}, float)
    >>> propagation = Propagation(evaluation)
    >>> (message,) = propagation.enter(np.array([[0.0], [1.0]]))
    >>> message
    array([[0.5 , 0.25],
           [0.5 , 0.75]])
    >>> propagation.sweep([0], forward=True)(message)
    array([[0.3, 0.2],
           [0.7, 0.8]])
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from sbn_pgm.inference.exact.arithmetic import state_logits
from sbn_pgm.inference.exact.layers.evaluation import Evaluation
from sbn_pgm.inference.exact.layers.job import SLOT_OVERHEAD
from sbn_pgm.inference.exact.planning import ELEMENTWISE
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, concatenate, constant, take
from sbn_pgm.model.coding import subset_sums

__all__ = ["Propagation", "step_cost"]

_COPIES_PER_MAP = 5
"""The most copies that one matrix of 2^5 × 2^5 applies together."""
_COPY_COST = 16
"""Operations for one copy and one value of a message."""
_GROUPS_PER_SCRATCH = 8
"""Groups of tables are this much smaller than a scratch array, so as to reuse their memory."""
_STEP_OBJECT_SIZE = 1024
"""The values that the Python objects of one step are worth, when tables are built in groups."""


def step_cost(parent_states: Floats, table_states: Floats, copies: Ints) -> Floats:
    """Operations for one column of a message in one step.

    `table_states` counts the joint states of the units that are not copies.
    """
    states = table_states * np.exp2(np.minimum(copies, 200))
    product = 2 * parent_states * table_states
    reading_and_writing = 2 * ELEMENTWISE * (parent_states + states)
    return product + reading_and_writing + _COPY_COST * copies * states


class _Shape(NamedTuple):
    """The numbers of units that make up one step."""

    parents: int
    copies: int
    others: int


class _Step(NamedTuple):
    """The map into one slot. Its matrices are laid out for the direction of travel."""

    table: Array
    """The matrices of the units that are not copies or, if those are too large, their weights."""
    reorder: Ints | None = None
    """Takes the parent slot's states from one order to the other, unless they are the same."""
    copy_maps: tuple[Array, ...] = ()


class Propagation:
    """The steps of an evaluation's sections. All masses are joint with its hidden evidence."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation, self.arithmetic = evaluation, evaluation.arithmetic
        self.sections = sections = evaluation.sections
        self._scratch_size = evaluation.job.scratch_size
        counts = sections.parent_widths, sections.copies, sections.widths - sections.copies
        self._shapes = list(map(_Shape, *(count.tolist() for count in counts)))
        self._entry = evaluation.weights(sections.entry)

    def enter(self, x: Array) -> Iterator[Array]:
        """For each section, p(first slot | x), states × inputs, from `x`, inputs × features."""
        sections, arithmetic = self.sections, self.arithmetic
        logits = self._entry[:, :-1] @ x.T + self._entry[:, -1:]
        units = list(arithmetic.off_and_on(logits))
        ends = pairwise(sections.entry_starts.tolist())
        for slot, (start, stop) in zip(sections.firsts.tolist(), ends, strict=True):
            yield self._clamp(slot, arithmetic.outer(units[start:stop]))

    def sweep(self, chosen: Sequence[int], forward: bool) -> Callable[[Array], Array]:
        """A function that, on each call, carries a message through the next `chosen` section.

        The sections share this function so that their small tables are built together.
        """
        starts, direction = self.sections.starts.tolist(), 1 if forward else -1
        runs = [range(starts[i] + 1, starts[i + 1])[::direction] for i in chosen]
        steps = self._steps([slot for run in runs for slot in run], forward)
        pending = iter(runs)

        def carry(message: Array) -> Array:
            move = self._forward if forward else self._backward
            for slot in next(pending):
                message = move(slot, next(steps), message)
            return message

        return carry

    def _forward(self, slot: int, step: _Step, message: Array) -> Array:
        columns = message.shape[1]
        message = self._apply_table(slot, step, _reordered(step, message), forward=True)
        return self._clamp(slot, self._apply_copies(step, message).reshape(-1, columns))

    def _backward(self, slot: int, step: _Step, message: Array) -> Array:
        columns = message.shape[1]
        message = self._apply_copies(step, self._clamp(slot, message)).reshape(-1, columns)
        message = self._apply_table(slot, step, message, forward=False)
        return _reordered(step, message.reshape(-1, columns))

    def _clamp(self, slot: int, message: Array) -> Array:
        """The message without the states that contradict the hidden evidence."""
        for place, value in self.evaluation.clamps.get(slot, ()):
            mask = np.where(
                np.arange(2)[:, None] == value, self.arithmetic.one, self.arithmetic.zero
            )
            halves = self.arithmetic.mul(message.reshape(2**place, 2, -1), constant(mask, message))
            message = halves.reshape(message.shape)
        return message

    def _apply_copies(self, step: _Step, message: Array) -> Array:
        """Apply each map to its own axes of the states. The result is in no particular shape."""
        before = 1
        for matrix in step.copy_maps:
            message = self.arithmetic.matmul(matrix, message.reshape(before, len(matrix), -1))
            before *= len(matrix)
        return message

    def _apply_table(self, slot: int, step: _Step, message: Array, forward: bool) -> Array:
        """Apply the units that are not copies, separately for each state of the copied parents."""
        parents, copies, others = self._shapes[slot]
        columns = message.shape[1]
        if 1 << (parents + others) > self._scratch_size:
            grouped = message.reshape(1 << copies, -1, columns)
            return self._apply_weights(step.table, grouped, forward)
        self.evaluation.tick((columns << (parents + others + 1)) + SLOT_OVERHEAD)
        grouped = message.reshape(1 << copies, -1, columns) if copies else message
        return self.arithmetic.matmul(step.table, grouped)

    def _apply_weights(self, weights: Array, message: Array, forward: bool) -> Array:
        """A wide step, a chunk of parent states at a time, without ever building its table.

        For one parent state, the table is the Kronecker product of a `high` and a `low` half. The
        low half goes into the message element by element, and the high half is one matrix product.
        Making those two arrays about equally large leaves nearly all of the time to that product.

        Args:
            weights: Other units × (parents + 1).
            message: Copied parents' states × remaining states × columns.
            forward: The direction.
        """
        arithmetic, others, parents = self.arithmetic, len(weights), weights.shape[1] - 1
        copied_states, columns = len(message), message.shape[2]
        low_units = max(0, (others - columns.bit_length() + 1) // 2)
        high_units = others - low_units
        values_per_state = max(1 << high_units, columns << low_units, parents)
        fitting = self._scratch_size // values_per_state
        chunk = min(1 << parents, 1 << max(0, fitting.bit_length() - 1))
        # A chunk covers `length` parent states in each of `groups` states of the copied parents.
        states_per_group = (1 << parents) // copied_states
        groups, length = max(1, chunk // states_per_group), min(chunk, states_per_group)
        results = []
        for group in range(0, copied_states, groups):
            block, total = message[group : group + groups], None
            for offset in range(0, states_per_group, length):
                start = group * states_per_group + offset
                logits = state_logits(weights, start, start + chunk)
                high = arithmetic.joint(logits[:high_units])
                high = high.reshape(-1, groups, length).swapaxes(0, 1)
                low = arithmetic.joint(logits[high_units:]).T.ravel().reshape(groups, length, -1, 1)
                if forward:
                    part = block[:, offset : offset + length]
                    if low_units:
                        part = arithmetic.mul(low, part[:, :, None]).reshape(groups, length, -1)
                    total = arithmetic.add_matmul(total, high, part)
                else:
                    part = arithmetic.matmul(high.mT, block.reshape(groups, 1 << high_units, -1))
                    if low_units:
                        part = part.reshape(groups, length, -1, columns)
                        part = arithmetic.sum(arithmetic.mul(low, part), 2)
                    results.append(part)
                self.evaluation.tick(2 * chunk * columns << others)
            if forward:
                results.append(total)
        return results[0] if len(results) == 1 else concatenate(results, axis=0)

    def _steps(self, slots: list[int], forward: bool) -> Iterator[_Step]:
        """The slots' steps in turn. Those of one shape are built together, as many as fit."""
        waiting: list[int] = []
        size = 0
        for count, slot in enumerate(slots, start=1):
            parents, _, others = self._shapes[slot]
            waiting.append(slot)
            size += (1 << (parents + others)) + (2 << parents) + _STEP_OBJECT_SIZE
            if size >= self._scratch_size // _GROUPS_PER_SCRATCH or count == len(slots):
                alike = defaultdict(list)
                for member in waiting:
                    alike[self._shapes[member]].append(member)
                built = {shape: self._build(group, forward) for shape, group in alike.items()}
                yield from (next(built[self._shapes[member]]) for member in waiting)
                waiting, size = [], 0

    def _build(self, group: list[int], forward: bool) -> Iterator[_Step]:
        """The steps of some slots that have the same shape."""
        parents, copies, others = self._shapes[group[0]]
        layouts = {} if self.sections.layouts is None else self.sections.layouts
        if (key := (forward, *group)) not in layouts:
            layouts[key] = self._layout(np.array(group), forward)
        table_places, copy_places, reorderings = layouts[key]
        tables = self.evaluation.weights(table_places)
        if 1 << (parents + others) <= self._scratch_size:
            tables = self.arithmetic.transition(tables)
            if copies:
                tables = tables.reshape(len(group), 1 << others, 1 << copies, -1).swapaxes(1, 2)
            tables = tables if forward else tables.mT
        if not copies:
            return map(_Step, tables)
        maps = [self._copy_maps(self.evaluation.weights(run), forward) for run in copy_places]
        return map(_Step, tables, reorderings, zip(*maps, strict=True))

    def _copy_maps(self, weights: Array, forward: bool) -> Iterable[Array]:
        """A matrix for each step. A construction's copies are all alike, so they share one."""
        # Equal weights still need gradients of their own, so tensors do not share.
        are_alike = isinstance(weights, np.ndarray) and (weights == weights[0]).all()
        maps = self.arithmetic.transition(weights[:1] if are_alike else weights)
        maps = maps if forward else maps.mT
        return repeat(maps[0], len(weights)) if are_alike else maps

    def _layout(self, slots: Ints, forward: bool) -> tuple[Ints, list[Ints], list[Ints | None]]:
        """For slots of one shape: the places of the weights of the units that are not copies, those
        of each run of copies, and each slot's `_Step.reorder`."""
        sections, (parents, copies, others) = self.sections, self._shapes[slots[0]]
        cells = np.arange((copies + others) * (parents + 1)).reshape(-1, parents + 1)
        places = sections.steps[sections.step_starts[slots][:, None, None] + cells]
        if not copies:
            return places, [], []
        # In parent order, copy i reads parent i, so a run of copies needs only the same columns.
        runs = pairwise(_even_cuts(copies, _COPIES_PER_MAP))
        of_copies = [places[:, start:stop, [*range(start, stop), parents]] for start, stop in runs]
        return places[:, copies:].copy(), of_copies, self._reorderings(slots, forward)

    def _reorderings(self, slots: Ints, forward: bool) -> list[Ints | None]:
        """`_Step.reorder` for some slots that have equally many parents."""
        sections, parents = self.sections, self._shapes[slots[0]].parents
        members = sections.slot_starts[slots - 1][:, None] + np.arange(parents)
        if forward:
            moved = sections.child_place[sections.units_by_parent[members]]
        else:
            moved = sections.parent_place[sections.units[members]]
        differs = (moved != np.arange(parents)).any(axis=1)
        orders = iter(subset_sums(1 << (parents - 1 - moved[differs])))
        return [next(orders) if needed else None for needed in differs.tolist()]


def _reordered(step: _Step, message: Array) -> Array:
    return message if step.reorder is None else take(message, step.reorder)


def _even_cuts(length: int, most: int) -> list[int]:
    """The ends of the fewest nearly equal runs, none longer than `most`, that cover `length`."""
    runs = -(-length // most)
    return [length * run // runs for run in range(runs + 1)]

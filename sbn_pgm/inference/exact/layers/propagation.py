"""Messages carried through the sections, slot by slot, forward or backward.

A *message* is a matrix of a slot's states by any number of columns. Forward, a column holds the
masses p(state | x) of one input. Backward, it holds p(something later | state). All masses are
joint with the hidden evidence.

A step from m parents to c copies and k other units costs 2^(m+k) a column, not 2^(m+k+c). The k
units are one matrix for each state of the copied parents, and the copies are small maps on a few
axes at a time.

Example:
    The first hidden unit is on with probability 1/2 for x = 0, and 3/4 for x = 1. The second is on
    with probability 1/2 if the first is off, and 9/10 if it is on. So the second is on with
    probability 1/2 · 1/2 + 1/2 · 9/10 = 0.7 for x = 0, and 1/4 · 1/2 + 3/4 · 9/10 = 0.8 for x = 1.

    >>> from sbn_pgm import Network
    >>> from sbn_pgm.inference.exact.layers.tables import plan_table
    >>> net = Network([([[np.log(3)]], [0]), ([[np.log(9)]], [0]), ([[1.0]], [0])])
    >>> evaluation = plan_table(net, rows=2).job.trial
    >>> (message,) = enter(evaluation, np.array([[0.0], [1.0]]))
    >>> message
    array([[0.5 , 0.25],
           [0.5 , 0.75]])
    >>> next(carry(evaluation, [message], forward=True))
    array([[0.3, 0.2],
           [0.7, 0.8]])
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from sbn_pgm.inference.exact.arithmetic import state_logits
from sbn_pgm.inference.exact.layers.job import SLOT_OVERHEAD, Evaluation, in_batches
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.backend import Array, concatenate, constant, permuted

__all__ = ["carry", "enter"]

_COPIES_PER_MAP = 5
"""The most copies that one matrix of 2^5 × 2^5 applies together."""
_GROUPS_PER_SCRATCH = 16
"""Groups of tables are this much smaller than a scratch array, so as to reuse their memory."""


def enter(evaluation: Evaluation, x: Array) -> Iterator[Array]:
    """For each section, p(first slot | x), states × inputs, from `x`, inputs × features."""
    sections, arithmetic = evaluation.job.sections, evaluation.arithmetic
    entry = evaluation.weights(sections.entry)
    units = list(arithmetic.off_and_on(entry[:, :-1] @ x.T + entry[:, -1:]))
    ends = pairwise(sections.entry_starts.tolist())
    for slot, (start, stop) in zip(sections.firsts.tolist(), ends, strict=True):
        yield _clamped(evaluation, slot, arithmetic.outer(units[start:stop]))


def carry(evaluation: Evaluation, messages: Iterable[Array], forward: bool) -> Iterator[Array]:
    """One message for each section, carried from its first slot to its last, or back."""
    sections, direction = evaluation.job.sections, 1 if forward else -1
    runs = [range(a + 1, b)[::direction] for a, b in pairwise(sections.starts.tolist())]
    counts = sections.parent_widths, sections.copies, sections.widths - sections.copies
    shapes, alike = list(zip(*(count.tolist() for count in counts), strict=True)), defaultdict(list)
    for slot in chain(*runs):
        alike[shapes[slot]].append(slot)
    steps = {shape: _steps(evaluation, forward, slots, *shape) for shape, slots in alike.items()}
    for run, message in zip(runs, messages, strict=True):
        columns = message.shape[1]
        for slot in run:
            for operation in next(steps[shapes[slot]])[::direction]:
                message = operation(message)
        yield message.reshape(-1, columns)


def _steps(
    evaluation: Evaluation, forward: bool, slots: list[int], parents: int, copies: int, others: int
) -> Iterator[tuple[Callable[[Array], Array], ...]]:
    """The steps into some slots of one shape. As many as fit are built together.

    A step is a sequence of operations on a message of any shape: bring the copied parents to the
    front; apply the other units, separately for each state of those; apply the copies; and clamp.
    Backward, each is transposed.
    """

    def matrices(places: Ints, stack: int, before: int) -> list[Callable[[Array], Array]]:
        """For each step, p(units | parents) as a `stack` of matrices, from the weights' places."""
        logits = state_logits(evaluation.weights(places), 0, 1 << (places.shape[2] - 1))
        tables = evaluation.arithmetic.joint(logits).reshape(
            len(places), 1 << places.shape[1], stack, -1
        )
        tables = permuted(tables, (0, 2, 1, 3) if forward else (0, 2, 3, 1))
        return [partial(_multiplied, evaluation, table, before) for table in tables]

    job, size, maps = evaluation.job, 1 << (parents + others), -(-copies // _COPIES_PER_MAP)
    together = job.scratch_size // _GROUPS_PER_SCRATCH // max(size, 4**_COPIES_PER_MAP)
    sections = job.sections
    for group in in_batches(np.array(slots)[:, None], max(1, together)):
        # The last axis of a message has its columns, and the last column of weights the biases.
        axes = np.full((len(group), parents + 1), parents)
        axes[:, :-1] = sections.copied_first[sections.slot_starts[group - 1] + np.arange(parents)]
        rows = sections.step_starts[group] + np.arange(copies + others) * (parents + 1)
        places = sections.steps[rows[:, :, None] + axes[:, None]]
        # The order in which the message's axes are taken; backward, its inverse.
        orders = (axes if forward else axes.argsort()).tolist()
        operations: list[Any] = [[partial(_reordered, order) for order in orders]] if copies else []
        if size <= job.scratch_size:
            operations.append(matrices(places[:, copies:], 1 << copies, 1 << copies))
        else:
            weights = evaluation.weights(places[:, copies:])
            operations.append(
                [partial(_wide_step, evaluation, w, copies, forward) for w in weights]
            )
        for start, stop in pairwise(copies * cut // max(1, maps) for cut in range(maps + 1)):
            # Copy i now reads parent i, so a run of copies needs only the same columns.
            run = places[:, start:stop, [*range(start, stop), parents]]
            operations.append(matrices(run, 1, 1 << start))
        if evaluation.clamps:
            operations.append(
                [partial(_clamped, evaluation, slot) for slot in group[:, 0].tolist()]
            )
        yield from zip(*operations, strict=True)


def _reordered(axes: list[int], message: Array) -> Array:
    return permuted(message.reshape((2,) * (len(axes) - 1) + (-1,)), axes)


def _multiplied(evaluation: Evaluation, matrices: Array, before: int, message: Array) -> Array:
    """Apply the matrices to those units of the states that follow the first `before` states."""
    _, height, width = matrices.shape
    message = message.reshape(before, width, -1)
    evaluation.tick(2 * height * width * before * message.shape[2] + SLOT_OVERHEAD / 2)
    return evaluation.arithmetic.matmul(matrices, message)


def _clamped(evaluation: Evaluation, slot: int, message: Array) -> Array:
    """The message without the states that contradict the hidden evidence."""
    arithmetic = evaluation.arithmetic
    for place, value in evaluation.clamps.get(slot, ()):
        mask = np.where(np.arange(2)[:, None] == value, arithmetic.one, arithmetic.zero)
        halves = arithmetic.mul(message.reshape(2**place, 2, -1), constant(mask, message))
        message = halves.reshape(message.shape)
    return message


def _wide_step(
    evaluation: Evaluation, weights: Array, copies: int, forward: bool, message: Array
) -> Array:
    """A wide step, a chunk of parent states at a time, without ever building its table.

    For one parent state, the table is the Kronecker product of a `high` and a `low` half. The
    low half goes into the message element by element, and the high half is one matrix product.
    Making those two arrays about equally large leaves nearly all of the time to that product.
    The `weights` are the other units × (parents + 1).
    """
    arithmetic, others, parents = evaluation.arithmetic, len(weights), weights.shape[1] - 1
    message = message.reshape(1 << copies, 1 << (parents - copies if forward else others), -1)
    copied_states, columns = len(message), message.shape[2]
    low_units = max(0, (others - columns.bit_length() + 1) // 2)
    high_units = others - low_units
    values_per_state = max(1 << high_units, columns << low_units, parents)
    fitting = evaluation.job.scratch_size // values_per_state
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
                part = arithmetic.matmul(high, part)
                total = part if total is None else arithmetic.add(total, part)
            else:
                part = arithmetic.matmul(high.mT, block.reshape(groups, 1 << high_units, -1))
                if low_units:
                    part = part.reshape(groups, length, -1, columns)
                    part = arithmetic.sum(arithmetic.mul(low, part), 2)
                results.append(part)
            evaluation.tick(2 * chunk * columns << others)
        if forward:
            results.append(total)
    return results[0] if len(results) == 1 else concatenate(results, axis=0)

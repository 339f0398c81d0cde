"""Masses carried through the sections, slot by slot, forward or backward.

A message is a matrix of a slot's states, in child order, by any number of columns. A step with m
parents, c copies and k other units costs 2^(m+k) a column, not 2^(m+k+c): the k units are a matrix
for each state of the copied parents, and the copies are small maps on a few axes at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.inference.exact.arithmetic import Arithmetic, Log, bits_of
from sbn_pgm.inference.exact.sections import Sections
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import subset_sums

__all__ = ["Propagation", "exit_log_masses"]


class _Step(NamedTuple):
    """The map into one slot. Its matrices are laid out for the direction of travel."""

    shared: Tensor
    """The matrices of the units that are not copies or, if those are too large, their weights."""
    reorder: Tensor | None = None
    """Takes the parent slot's states from one order to the other, unless they are the same."""
    copies: tuple[Tensor, ...] = ()


class Propagation:
    """The sections under one vector of parameters (with a 0 appended) and one set of `clamps`.

    `clamps` gives the observed values of hidden units; masses are then joint with that evidence.
    `tick` is told the operations done.
    """

    def __init__(
        self,
        sections: Sections,
        parameters: Tensor,
        arithmetic: Arithmetic,
        clamps: Mapping[int, int],
        block: int,
        tick: Callable[[float], object],
    ) -> None:
        self.sections, self.parameters, self.arithmetic = sections, parameters, arithmetic
        self.block, self.tick, self.device = block, tick, parameters.device
        self._clamps: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for unit, value in clamps.items():
            self._clamps[sections.slot_of[unit]].append((sections.child_place[unit], value))
        self._shapes = list(
            zip(
                sections.parent_widths.tolist(),
                sections.copies.tolist(),
                (sections.widths - sections.copies).tolist(),
                strict=True,
            )
        )

    def take(self, places: Ints) -> Tensor:
        """The parameters at `places`."""
        return self.parameters.take(torch.from_numpy(places).to(self.device))

    def observes(self, section: int) -> bool:
        """Whether a unit of the section is clamped."""
        start, stop = self.sections.starts[section : section + 2]
        return any(start <= slot < stop for slot in self._clamps)

    def enter(self, x: Tensor) -> Iterator[Tensor]:
        """For each section, p(first slot | x); `x` is bits × inputs above a row of ones."""
        sections = self.sections
        logits = (self.take(sections.entry) @ x).split(np.diff(sections.entry_starts).tolist())
        for slot, own in zip(sections.firsts.tolist(), logits, strict=False):
            yield self._clamp(slot, self.arithmetic.joint(own))

    def sweep(self, chosen: Sequence[int], forward: bool) -> Callable[[Tensor], Tensor]:
        """A function that carries a message through the next of the `chosen` sections.

        The sections share it, so that their small tables are built in common batches.
        """
        starts, way = self.sections.starts.tolist(), 1 if forward else -1
        chains = [range(starts[i] + 1, starts[i + 1])[::way] for i in chosen]
        steps = self._steps([slot for chain in chains for slot in chain], forward)
        pending = iter(chains)

        def carry(message: Tensor) -> Tensor:
            move = self._forward if forward else self._backward
            for slot in next(pending):
                message = move(slot, next(steps), message)
            return message

        return carry

    def _forward(self, slot: int, step: _Step, message: Tensor) -> Tensor:
        if not step.copies:
            return self._clamp(slot, self._share(slot, step, message, True))
        columns, copied = message.shape[1], 1 << self._shapes[slot][1]
        message = _reordered(step, message).reshape(copied, -1, columns)
        message = self._copy(step, self._share(slot, step, message, True))
        return self._clamp(slot, message.view(-1, columns))

    def _backward(self, slot: int, step: _Step, message: Tensor) -> Tensor:
        message = self._clamp(slot, message)
        if not step.copies:
            return self._share(slot, step, message, False)
        columns, copied = message.shape[1], 1 << self._shapes[slot][1]
        message = self._share(
            slot, step, self._copy(step, message).view(copied, -1, columns), False
        )
        return _reordered(step, message.view(-1, columns))

    def _clamp(self, slot: int, message: Tensor) -> Tensor:
        for place, value in self._clamps.get(slot, ()):
            other = torch.tensor([[value != 0], [value != 1]], device=self.device)
            halves = message.reshape(2**place, 2, -1).masked_fill(other, self.arithmetic.zero)
            message = halves.reshape(message.shape)
        return message

    def _copy(self, step: _Step, message: Tensor) -> Tensor:
        before = 1
        for matrix in step.copies:
            size = matrix.shape[0]
            shape = (size, -1) if before == 1 else (before, size, -1)
            message = self.arithmetic.matmul(matrix, message.reshape(shape))
            before *= size
        return message

    def _share(self, slot: int, step: _Step, message: Tensor, forward: bool) -> Tensor:
        """Apply the units that are not copies; with copies, a leading axis holds their parents."""
        parents, copies, others = self._shapes[slot]
        columns = message.shape[-1]
        if 1 << (parents + others) > self.block:
            grouped = message.reshape(1 << copies, -1, columns)
            result = self._share_in_chunks(step.shared, grouped, forward)
            return result.view(*message.shape[:-2], -1, columns)
        self.tick(((2 << others) + 16 * copies + 120) * (columns << parents) + 1e6)
        return self.arithmetic.matmul(step.shared, message)

    def _share_in_chunks(self, weights: Tensor, message: Tensor, forward: bool) -> Tensor:
        """A wide step, without its table.

        A row of the table is the Kronecker product of a `high` and a `low` half. The low half goes
        into the message element by element, and the high half is one matrix product. Splitting so
        that the two are about equally large leaves nearly all of the time to that product.
        """
        arithmetic, (others, parents) = self.arithmetic, (len(weights), weights.shape[1] - 1)
        copied, columns = len(message), message.shape[2]
        split = max(0, (others - columns.bit_length() + 1) // 2)
        widest = max(1 << (others - split), columns << split, parents)
        span = min(1 << parents, 1 << max(0, (self.block // 2 // widest).bit_length() - 1))
        rest = (1 << parents) // copied
        groups, length = max(1, span // rest), min(span, rest)
        results = []
        for group in range(0, copied, groups):
            own, total = message[group : group + groups], None
            for offset in range(0, rest, length):
                start = group * rest + offset
                logits = weights @ bits_of(start, start + span, parents, self.device)
                high, low = map(arithmetic.joint, logits.split([others - split, split]))
                high = high.view(-1, groups, length).transpose(0, 1)
                low = low.T.contiguous().view(groups, length, -1, 1)
                if forward:
                    spread = own[:, offset : offset + length]
                    if split:
                        spread = arithmetic.mul(low, spread.unsqueeze(2)).flatten(2)
                    total = arithmetic.add_matmul(total, high, spread)
                else:
                    part = arithmetic.matmul(high.mT, own.reshape(groups, high.shape[1], -1))
                    if split:
                        part = part.view(groups, length, -1, columns)
                        part = arithmetic.sum(arithmetic.mul(low, part), 2)
                    results.append(part)
                self.tick(2 * span * columns << others)
            results += [] if total is None else [total]
        return results[0] if len(results) == 1 else torch.cat(results)

    def _steps(self, slots: list[int], forward: bool) -> Iterator[_Step]:
        """The slots' steps in turn. Those of one shape are built together, a block at a time."""
        waiting: list[int] = []
        size = 0
        for count, slot in enumerate(slots, start=1):
            parents, _, others = self._shapes[slot]
            waiting.append(slot)
            size += (1 << (parents + others)) + (2 << parents) + 1024
            if size >= self.block or count == len(slots):
                alike = defaultdict(list)
                for member in waiting:
                    alike[self._shapes[member]].append(member)
                built = {shape: self._build(group, forward) for shape, group in alike.items()}
                yield from (next(built[self._shapes[member]]) for member in waiting)
                waiting, size = [], 0

    def _build(self, group: list[int], forward: bool) -> Iterator[_Step]:
        sections, slots, count = self.sections, np.array(group), len(group)
        parents, copies, others = self._shapes[group[0]]
        cells = np.arange((copies + others) * (parents + 1)).reshape(-1, parents + 1)
        places = sections.blocks[sections.block_starts[slots][:, None, None] + cells]

        shared = self.take(places[:, copies:])
        small = 1 << (parents + others) <= self.block
        if small:
            shared = self._table(shared)
        if not copies:
            return map(_Step, (shared.mT if small and not forward else shared).unbind())
        if small:
            table = shared.view(count, 1 << others, 1 << copies, -1)
            shared = table.transpose(1, 2) if forward else table.permute(0, 2, 3, 1)

        maps = []
        for low, high in pairwise(_even_cuts(copies, 5)):
            table = self._table(self.take(places[:, low:high, [*range(low, high), parents]]))
            maps.append((table if forward else table.mT).unbind())

        members = sections.slot_starts[slots - 1][:, None] + np.arange(parents)
        if forward:
            moved = sections.child_place[sections.units_by_parent[members]]
        else:
            moved = sections.parent_place[sections.units[members]]
        differs = (moved != np.arange(parents)).any(axis=1)
        orders = iter(
            torch.from_numpy(subset_sums(1 << (parents - 1 - moved[differs]))).to(self.device)
        )
        reorder = [next(orders) if needed else None for needed in differs.tolist()]
        return map(_Step, shared.unbind(), reorder, zip(*maps, strict=True))

    def _table(self, weights: Tensor) -> Tensor:
        """p(units' state | parents' state) from weights [..., units, parents + 1]."""
        parents = weights.shape[-1] - 1
        return self.arithmetic.joint(weights @ bits_of(0, 1 << parents, parents, self.device))


def exit_log_masses(sections: Sections, parameters: Floats, x: Floats, block: int) -> list[Floats]:
    """For each section, log p(last slot | x) for the one input whose bits are `x`."""
    propagation = Propagation(sections, torch.from_numpy(parameters), Log(), {}, block, float)
    carry = propagation.sweep(range(len(sections)), forward=True)
    entries = propagation.enter(torch.from_numpy(np.append(x, 1.0))[:, None])
    return [carry(entry)[:, 0].numpy() for entry in entries]


def _reordered(step: _Step, message: Tensor) -> Tensor:
    return message if step.reorder is None else message.index_select(0, step.reorder)


def _even_cuts(length: int, most: int) -> list[int]:
    pieces = -(-length // most)
    return [length * piece // max(1, pieces) for piece in range(pieces + 1)]

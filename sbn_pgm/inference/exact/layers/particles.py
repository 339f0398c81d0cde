"""The likely states of a slot, as a list, and the step from one such list to the next.

A *particle* is one state with its mass. Where the weights are large, nearly every unit is *certain*
given its parents, and a particle has a single successor. It branches on the other units. Nothing
here is random: a branch is either followed, or dropped and added to the bound on the error.

Example:
    Of these two units the first is certain to be on, and the second has odds of 3 to 1.

    >>> step = Step(np.array([[100.0], [np.log(3)]]))
    >>> walk = Walk(certain_logit=40, log_floor=-40, scratch_size=64, max_size=64, spend=float)
    >>> start = Particles(owners=np.array([0]), states=np.array([[True]]), log_masses=np.zeros(1))
    >>> particles, dropped = walk.through([step], start)
    >>> particles.states[:, :-1].astype(int).tolist(), np.exp(particles.log_masses), dropped
    ([[1, 1], [1, 0]], array([0.75, 0.25]), 0.0)
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from sbn_pgm.inference.exact.arithmetic import Log
from sbn_pgm.inference.exact.layers.job import OutgrownError
from sbn_pgm.inference.exact.planning import ADVICE, ELEMENTWISE
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.backend import (
    Array,
    add_at,
    concatenate,
    constant,
    full,
    log_sigmoid,
    take,
    to_numpy,
)

__all__ = [
    "BRANCH",
    "TOO_MANY_STATES",
    "Particles",
    "Step",
    "Walk",
    "distinct_states",
    "joined",
    "logit_cost",
    "ranges",
]

TOO_MANY_STATES = (
    f"The hidden layers have more likely states than max_memory or max_cost allows. {ADVICE}"
)
BRANCH = 8000
"""Operations to make one new particle, and later to merge it."""
_CANDIDATE = 1000
"""Operations to weigh one possible branch."""
_MAX_DENSE_PARENTS = 128
"""Behind more parents than this, only those that are on are added up, unless many are."""
_MERGE_GROWTH = 3
"""Equal particles are merged whenever their number has grown by this factor."""


def logit_cost(parents: Any) -> Any:
    """Operations to compute and test one unit's logit for one particle."""
    return 3 * np.minimum(parents, _MAX_DENSE_PARENTS / 2) + 3 * ELEMENTWISE


class Particles(NamedTuple):
    """A list of states with their masses."""

    owners: Ints
    """For each particle, the number of the input or the starting state that it descends from."""
    states: NDArray[Any]
    """Particles × (units + 1). A last unit that is always on carries the next slot's biases."""
    log_masses: Array

    def select(self, chosen: Ints | slice) -> "Particles":
        """The particles with the `chosen` numbers."""
        if isinstance(chosen, slice):
            return Particles(*(part[chosen] for part in self))
        return Particles(*(take(part, chosen) for part in self))

    def by_owner(self) -> "Particles":
        """The same particles, in the order of their owners."""
        if (self.owners[1:] >= self.owners[:-1]).all():
            return self
        return self.select(np.argsort(self.owners, kind="stable"))

    def merged(self) -> "Particles":
        """One particle for each distinct pair of an owner and a state, with their total mass."""
        first, states = distinct_states(self.states)
        first, numbers = _numbered(self.owners * len(first) + states)
        if len(first) == len(numbers):
            return self
        empty = full([len(first)], Log.zero, self.log_masses)
        log_masses = Log().add_at(empty, numbers, self.log_masses)
        return Particles(self.owners[first], self.states[first], log_masses)


def joined(parts: Sequence[Particles]) -> Particles:
    """One list from several."""
    if len(parts) == 1:
        return parts[0]
    return Particles(*(concatenate(field, axis=0) for field in zip(*parts, strict=True)))


def distinct_states(states: NDArray[Any]) -> tuple[Ints, Ints]:
    """As `distinct_rows`, and many times quicker for rows of Booleans."""
    if states.dtype != bool:
        return distinct_rows(states)
    count, width = states.shape
    size = next((size for size in (1, 2, 4, 8) if width <= 8 * size), -(-width // 8))
    padded = np.zeros((count, 8 * size), dtype=bool)
    padded[:, :width] = states
    packed = np.packbits(padded.ravel())
    if size <= 8:
        return _numbered(packed.view(f"u{size}"))
    return np.unique(packed.view(f"V{size}"), return_index=True, return_inverse=True)[1:]


def ranges(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The members of some ranges of integers, each after the number of its range.

    Example:
        >>> ranges(np.array([10, 20]), np.array([1, 2]))
        (array([0, 1, 1]), array([10, 20, 21]))
    """
    numbers = np.repeat(np.arange(len(starts)), lengths)
    return numbers, np.arange(len(numbers)) + (starts + lengths - lengths.cumsum())[numbers]


class Step:
    """A slot's weights, units × (parents + 1), and each observed unit's place and value."""

    def __init__(self, weights: Array, clamps: Sequence[tuple[int, int]] = ()) -> None:
        self.clamps = clamps
        self._differentiable = weights if getattr(weights, "requires_grad", False) else None
        units, parents = weights.shape
        self._matrix = np.zeros((parents, units + 1))
        self._matrix[:, :-1] = to_numpy(weights).T
        self._matrix[-1, -1] = sys.float_info.max
        self.width: int = units + 1
        """The width of the states that this step makes."""

    def logits(self, states: NDArray[Any]) -> Floats:
        """Particles × `width`, for the parents' `states`."""
        count, parents = states.shape
        is_wide = parents > _MAX_DENSE_PARENTS and states.dtype == bool
        if is_wide and 8 * np.count_nonzero(states) < states.size:
            on = np.flatnonzero(states)
            starts = np.searchsorted(on, np.arange(count + 1) * parents)
            matrix = sparse.csr_array((np.ones(len(on)), on % parents, starts), states.shape)
            return matrix @ self._matrix
        return states.astype(np.float64, copy=False) @ self._matrix

    def picked(self, before: Particles, logits: Floats, particles: Ints, units: Ints) -> Array:
        """`logits[particles, units]` in the library of the masses, with any gradients."""
        if self._differentiable is None:
            return constant(logits[particles, units], before.log_masses)
        states, weights = before.states[particles], self._differentiable
        entries, parents = np.divmod(np.flatnonzero(states), states.shape[1])
        terms = take(weights.ravel(), units[entries] * states.shape[1] + parents)
        if states.dtype != bool:
            terms = terms * constant(states[entries, parents], terms)
        return add_at(full([len(units)], 0.0, terms), entries, terms)


class Walk:
    """Takes particles through steps.

    Args:
        certain_logit: A unit whose logit is beyond ± this takes its likelier value.
        log_floor: A branch whose mass is below e to this power is dropped.
        scratch_size: Particles go on in halves when their logits would be more than this.
        max_size: The most values that the particles of one slot may take.
        spend: Is told the operations before they are done, and may raise `TooLargeError`.
    """

    def __init__(
        self,
        certain_logit: float,
        log_floor: float,
        scratch_size: int,
        max_size: int,
        spend: Callable[[float], object],
    ) -> None:
        self.certain_logit, self.log_floor = certain_logit, log_floor
        self._scratch_size, self._max_size, self._spend = scratch_size, max_size, spend

    def through(
        self, steps: Sequence[Step], start: Particles, readout: Step | None = None
    ) -> tuple[Particles, float]:
        """The particles after the last step, and the most mass that one owner lost, in floors.

        The owners in `start` are 0, 1, and so on. With a `readout`, each final state is replaced
        by its logits under that step, which take less room than the state of a wide slot.
        """
        dropped, finished, finished_size = np.zeros(len(start.owners)), [], 0.0
        # Each entry has the next step's number, the particles, and their count when last merged.
        pending = [(0, start, len(start.owners))]
        while pending:
            number, particles, merged_count = pending.pop()
            count = len(particles.owners)
            if count >= _MERGE_GROWTH * merged_count:
                particles = particles.merged()
                count = merged_count = len(particles.owners)
            step = steps[number] if number < len(steps) else readout
            width = max(particles.states.shape[1] // 4, step.width if step else 0)
            is_small = count == 1 or count * width <= self._scratch_size
            if is_small and number == len(steps):
                if readout is not None:
                    particles = particles._replace(states=readout.logits(particles.states)[:, :-1])
                finished.append(particles)
                finished_size += particles.states.nbytes / 8 + 2 * count
                if finished_size > 2 * self._max_size:
                    raise OutgrownError(TOO_MANY_STATES)
            elif is_small and (after := self._step(steps[number], particles, dropped)):
                pending.append((number + 1, after, merged_count))
            elif count > 1:
                particles, half = particles.by_owner(), count // 2
                for side in (slice(half, count), slice(0, half)):
                    pending.append((number, particles.select(side), max(1, merged_count // 2)))
            else:
                raise OutgrownError(TOO_MANY_STATES)
        return joined(finished), float(dropped.max())

    def _step(self, step: Step, before: Particles, dropped: Floats) -> Particles | None:
        """The successors of the particles, or None if there would be too many."""
        count, parents = before.states.shape
        self._spend(count * step.width * logit_cost(parents))
        logits, log_masses = step.logits(before.states), before.log_masses
        for unit, value in step.clamps:
            unit_logits = step.picked(before, logits, np.arange(count), np.full(count, unit))
            log_masses = log_masses + log_sigmoid(unit_logits if value else -unit_logits)
            logits[:, unit] = np.inf if value else -np.inf
        likeliest = Particles(before.owners, logits > 0, log_masses)
        uncertain = np.flatnonzero(np.abs(logits) < self.certain_logit)
        if not len(uncertain):
            return likeliest
        particles, units = np.divmod(uncertain, step.width)
        signs = constant(2.0 * likeliest.states[particles, units] - 1, log_masses)
        margins = signs * step.picked(before, logits, particles, units)
        return self._branch(likeliest, particles, units, margins, dropped)

    def _branch(
        self, likeliest: Particles, particles: Ints, units: Ints, margins: Array, dropped: Floats
    ) -> Particles | None:
        """The likeliest successors, with those that differ from them in some uncertain units.

        Entry i of the arguments says that `units[i]` of the particle `particles[i]` is uncertain,
        with the logit `margins[i]` for its likelier value. Flipping it multiplies the mass by
        exp(−margin). Generation g has g flips, and is made by adding a later entry of the same
        particle to a member of generation g − 1, so that each set of flips occurs once.
        """
        # `log_bounds` leaves out the factors σ(margin), so it covers all descendants of a branch.
        log_bounds, plain_margins = to_numpy(likeliest.log_masses), to_numpy(margins)
        unflipped = add_at(full([len(log_bounds)], 0.0, margins), particles, log_sigmoid(margins))
        generations = [likeliest._replace(log_masses=likeliest.log_masses + unflipped)]
        later_entries = np.searchsorted(particles, particles, side="right")
        later_entries -= np.arange(1, len(particles) + 1)
        members, entries, size = particles, np.arange(len(particles)), 0.0
        while True:
            last = generations[-1]
            log_bounds = log_bounds[members] - plain_margins[entries]
            if (light := log_bounds < self.log_floor).any():
                floors = np.exp(log_bounds[light] - self.log_floor)
                np.add.at(dropped, last.owners[members[light]], floors)
                log_bounds, members, entries = log_bounds[~light], members[~light], entries[~light]
            lengths = later_entries[entries]
            candidates = int(lengths.sum())
            size += len(members) * (last.states.shape[1] / 8 + 4)
            if size + 4 * candidates > self._max_size:
                return None
            self._spend(BRANCH * len(members) + _CANDIDATE * (len(light) + candidates))
            owners, states, log_masses = last.select(members)
            states[np.arange(len(members)), units[entries]] ^= True
            generations.append(Particles(owners, states, log_masses - take(margins, entries)))
            if not candidates:
                return joined(generations)
            members, entries = ranges(entries + 1, lengths)


def _numbered(keys: NDArray[Any]) -> tuple[Ints, Ints]:
    """Where each distinct key occurs, and each key's number among them."""
    numbers, distinct = pd.factorize(keys)
    places = np.empty(len(distinct), dtype=np.int64)
    places[numbers] = np.arange(len(keys))
    return places, numbers

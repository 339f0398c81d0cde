"""The greedy search behind the star schedule.

In each step every working bit has one unit, which serves either a pair of neighbouring states or
a *star*: any neighbours of one centre (see stars.py). A state is *occupied* while it holds
probability. Each state is left at most once in a step, and only for a state that is not occupied.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sbn_pgm.model.arrays import Floats, Ints, read_only

__all__ = ["Steps", "search_stars"]


class Steps(NamedTuple):
    """Sorted moves and stars as in `Construction`, but with steps from 0 in place of layers."""

    moves: Ints
    stars: Ints


class _Weighting(NamedTuple):
    """How urgent it is to reach a state, beyond 1, by the share of occupied states around it.

    A star's sources lie at distance 2 from each other, and so do its targets. A state with few
    empty ones at that distance is about to need a unit all to itself, so it should come first.
    """

    at_distance_two: float
    at_distance_one: float


_WEIGHTINGS = (_Weighting(10, -0.9), _Weighting(4, 0), _Weighting(0, 0))
"""No one of these is best at every size."""
_QUICK_BITS = 10
"""A search over more bits takes a tenth of a second or more, and tries only one weighting."""


@lru_cache(maxsize=128)
def search_stars(working: int, copies: int, gated: bool) -> Steps:
    """Reach every state of `working` + `copies` bits, from those whose working bits are 10…0.

    If `gated`, a state whose working bits are all 0 is never left, and
    is never a centre. Time grows as the square of the number of states, so callers keep it small.
    """
    weightings = _WEIGHTINGS if working + copies <= _QUICK_BITS else _WEIGHTINGS[:1]
    found = (_Search(working, copies, gated).run(weighting) for weighting in weightings)
    return min(found, key=lambda steps: steps.moves[-1, 0])


class _Search:
    """One greedy run. Every array has an entry per state."""

    def __init__(self, working: int, copies: int, gated: bool) -> None:
        states = np.arange(2 ** (working + copies))
        self.working = working
        self.neighbours = states ^ 1 << np.arange(working + copies)[::-1, None]
        """Bits × states: the state with that bit flipped."""
        self.can_leave = (states >> copies != 0) | (not gated)
        self.occupied = states >> copies == 2 ** (working - 1)
        self.moves: list[tuple[int, int, int]] = []
        self.stars: list[tuple[int, int, int, int]] = []

    def run(self, weighting: _Weighting) -> Steps:
        step = 0
        while not self.occupied.all():
            self._take_step(step, self._urgency(weighting))
            step += 1
        moves, stars = (np.array(sorted(rows), np.int64) for rows in (self.moves, self.stars))
        return Steps(read_only(moves), read_only(stars.reshape(-1, 4)))

    def _urgency(self, weighting: _Weighting) -> Floats:
        bits = len(self.neighbours)
        near = self.occupied[self.neighbours].sum(axis=0)
        # Two flips reach each state at distance 2 in two ways, or else lead back.
        far = (near[self.neighbours].sum(axis=0) - bits * self.occupied) / 2
        share_far = far / max(1, bits * (bits - 1) // 2)
        return 1 + weighting.at_distance_two * share_far + weighting.at_distance_one * near / bits

    def _take_step(self, step: int, urgency: Floats) -> None:
        free_sources = self.occupied & self.can_leave
        free_targets = np.where(self.occupied, 0, urgency)
        occupied_after = self.occupied.copy()

        def gains(bit: int) -> Floats:
            return free_sources * free_targets[self.neighbours[bit]]

        # The unit with the least to gain chooses first. On a tie bit 0 chooses last, because from
        # the start it leads straight to the state where idle blocks rest.
        for bit in sorted(range(self.working), key=lambda bit: (gains(bit).sum(), -bit)):
            sources, centre = self._best_for_unit(bit, gains(bit), urgency)
            self.moves += [(step, bit, source) for source in sources]
            if centre is not None:
                self.stars.append((step, bit, centre, int(self.occupied[centre])))
                if self.occupied[centre]:
                    sources.append(centre)
                    occupied_after[centre] = False
            targets = self.neighbours[bit, sources]
            free_sources[sources], free_targets[targets], occupied_after[targets] = False, 0, True
        self.occupied = occupied_after

    def _best_for_unit(
        self, bit: int, gains: Floats, urgency: Floats
    ) -> tuple[list[int], int | None]:
        """The sources that gain the most together, and their centre unless they are a pair."""
        around, movable = gains[self.neighbours], gains > 0
        pair_gains = (gains + around.max(axis=0)) * movable
        # An occupied centre moves entirely. That takes a free target, from which its probability
        # can go on, and leaves a hole to fill later.
        can_move = movable & self.can_leave[self.neighbours[bit]]
        around[bit] = 0
        shared = around.sum(axis=0)
        allowed = self.can_leave & (shared > 0) & (~self.occupied | can_move)
        star_gains = (shared + self.occupied * (gains - urgency)) * allowed
        centre, first = int(star_gains.argmax()), int(pair_gains.argmax())
        if star_gains[centre] > pair_gains[first]:
            return self.neighbours[around[:, centre] > 0, centre].tolist(), centre
        second = int(self.neighbours[around[:, first].argmax(), first])
        return [state for state in (first, second) if movable[state] and movable[first]], None

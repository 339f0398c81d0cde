"""The greedy search behind the packed schedule."""

from functools import lru_cache
from heapq import heappop, heappush

import numpy as np

from sbn_pgm.model.arrays import Ints, read_only

__all__ = ["MAX_PACKED_BITS", "QUICK_PACKED_BITS", "group_size", "pack"]

MAX_PACKED_BITS = 20
"""The most output bits worth a search: no network with more is small enough to build."""
QUICK_PACKED_BITS = 12
"""The most output bits for which the search takes well under a second."""
_GROUP_BITS = 12
"""Cubes are packed in groups of 2^12 states, and the result repeated. That wastes at most a few
layers among hundreds, and bounds the search however many inputs there are."""


def group_size(bits: int, spare: int) -> int:
    """How many of 2^spare cubes of `bits` dimensions to pack at once."""
    return 2 ** min(spare, max(_GROUP_BITS - bits, 0))


@lru_cache(maxsize=64)
def pack(bits: int, cubes: int, gated: bool) -> Ints:
    """Reach every corner of `cubes` cubes from 10…0: rows of (step, bit, cube, corner left).

    In one step each bit is flipped at most once, and each corner is left at most once; if `gated`,
    corner 0 never is. The search mostly takes the fewest steps that counting allows. Where it
    doesn't, a small problem is tried again with ties broken in other ways.
    """
    size, reached, fewest = cubes << bits, cubes, 0
    while reached < size:
        reached, fewest = reached + min(reached, bits), fewest + 1
    best = _search(bits, cubes, gated, 0)
    for tie_break in range(1, min(size, 2**_GROUP_BITS // size)):
        if best[-1][0] < fewest:
            break
        best = min(best, _search(bits, cubes, gated, tie_break), key=lambda moves: moves[-1][0])
    return read_only(np.array(best, dtype=np.int64))


def _search(bits: int, cubes: int, gated: bool, tie_break: int) -> list[tuple[int, int, int, int]]:
    """In each step the bit with the fewest open edges chooses first.

    It takes the target with the most unreached neighbours, which leaves for last the corners that
    any bit can reach.
    """
    masks = [1 << (bits - 1 - bit) for bit in range(bits)]
    size, corner = cubes << bits, (1 << bits) - 1
    reached = bytearray(size)
    reached_neighbours = [0] * size
    if gated:
        # Corner 0 leads nowhere, so it can wait.
        reached_neighbours[:: corner + 1] = [bits] * cubes
    # An edge is open while it leads from a state that can be left to one that is not reached.
    open_edges = [0] * bits
    # For each bit, a heap of the targets that it can reach, by a priority that may be stale.
    heaps: list[list[int]] = [[] for _ in masks]

    def priority(target: int) -> int:
        return reached_neighbours[target] * size + (target ^ tie_break)

    def can_leave(state: int) -> bool:
        return not gated or state & corner != 0

    def reach(state: int) -> None:
        reached[state] = True
        for bit, mask in enumerate(masks):
            reached_neighbours[state ^ mask] += 1
            open_edges[bit] -= reached[state ^ mask] and can_leave(state ^ mask)
            open_edges[bit] += not reached[state ^ mask] and can_leave(state)

    def offer(state: int) -> None:
        for heap, mask in zip(heaps, masks, strict=True):
            if not reached[state ^ mask] and can_leave(state):
                heappush(heap, priority(state ^ mask))

    def choose(bit: int, busy: set[int]) -> int | None:
        """The best target for `bit` whose source is not among the `busy` ones of this step."""
        heap, waiting, choice = heaps[bit], [], None
        while heap and choice is None:
            entry = heappop(heap)
            target = entry % size ^ tie_break
            if reached[target]:
                continue
            if entry != priority(target):
                heappush(heap, priority(target))
            elif target ^ masks[bit] in busy:
                waiting.append(entry)
            else:
                choice = target
        for entry in waiting:
            heappush(heap, entry)
        return choice

    fresh = list(range(masks[0], size, corner + 1))
    for state in fresh:
        reach(state)
    moves: list[tuple[int, int, int, int]] = []
    while len(moves) < size - cubes:
        for state in fresh:
            offer(state)
        step, fresh, busy = moves[-1][0] + 1 if moves else 0, [], set[int]()
        # On a tie bit 0 chooses last: from the start it leads straight to corner 0.
        for bit in sorted(range(bits), key=lambda bit: (open_edges[bit], -bit)):
            if (target := choose(bit, busy)) is not None:
                source = target ^ masks[bit]
                reach(target)
                fresh.append(target)
                busy.add(source)
                moves.append((step, bit, source >> bits, source & corner))
    return moves

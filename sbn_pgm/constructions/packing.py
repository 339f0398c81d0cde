"""The greedy search behind the packed schedule."""

from functools import lru_cache
from heapq import heappop, heappush

import numpy as np

from sbn_pgm.model.arrays import Ints, read_only

__all__ = ["group_size", "pack"]

_GROUP_BITS = 12
"""Cubes are packed in groups of 2^12 states, and the result repeated. That wastes at most a few
layers among hundreds, and bounds the search however many inputs there are."""


def group_size(bits: int, spare: int) -> int:
    """How many of 2^spare cubes of `bits` dimensions to pack at once."""
    return 2 ** min(spare, max(_GROUP_BITS - bits, 0))


@lru_cache(maxsize=64)
def pack(bits: int, cubes: int, gated: bool) -> Ints:
    """Reach every corner of `cubes` cubes from 10…0 in few steps: rows of (step, bit, cube, corner).

    In one step each bit is flipped at most once, and each corner is left at most once; if `gated`,
    corner 0 never is. The bit with the fewest open edges chooses first. It takes the target with
    the most unreached neighbours, which leaves for last the corners that any bit can reach.
    """
    masks = [1 << (bits - 1 - bit) for bit in range(bits)]
    size, corner = cubes << bits, (1 << bits) - 1
    reached = bytearray(size)
    known = [0] * size  # How many neighbours of a state are reached.
    open_edges = [0] * bits
    heaps: list[list[int]] = [[] for _ in masks]  # Of known[target] · size + target.

    def can_leave(state: int) -> bool:
        return not gated or state & corner != 0

    def reach(state: int) -> None:
        reached[state] = True
        for bit, mask in enumerate(masks):
            known[state ^ mask] += 1
            open_edges[bit] -= reached[state ^ mask] and can_leave(state ^ mask)
            open_edges[bit] += not reached[state ^ mask] and can_leave(state)

    def offer(state: int) -> None:
        for heap, mask in zip(heaps, masks, strict=True):
            if not reached[state ^ mask] and can_leave(state):
                heappush(heap, known[state ^ mask] * size + (state ^ mask))

    def choose(bit: int, busy: set[int]) -> int | None:
        heap, waiting, choice = heaps[bit], [], None
        while heap and choice is None:
            count, target = divmod(entry := heappop(heap), size)
            if reached[target]:
                continue
            if count != known[target]:
                heappush(heap, known[target] * size + target)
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
        for bit in sorted(range(bits), key=open_edges.__getitem__):
            if (target := choose(bit, busy)) is not None:
                source = target ^ masks[bit]
                reach(target)
                fresh.append(target)
                busy.add(source)
                moves.append((step, bit, source >> bits, source & corner))
    return read_only(np.array(moves, dtype=np.int64))

"""The star schedule of any size, by repeating small ones that were searched for.

The search covers a *group* of the block's bits: the first 12 working bits at most, and the last few
copies. Its result is repeated for each setting of the other bits, so that time grows in step with
the number of moves. Any further working bits are spread over first, by a schedule of their own.
"""

import numpy as np

from sbn_pgm.constructions.star_search import Steps, search_stars

__all__ = ["count_star_steps", "star_steps"]

_MAX_GROUP_BITS = 12


def star_steps(s: int, tail: int, gated: bool) -> Steps:
    """The moves and the stars for s working bits and `tail` copies."""
    working, copies, group = _group(s, tail, gated)
    between = s + tail - working - copies
    repeats, steps = np.arange(2**between)[:, None], group.moves[-1, 0] + 1
    earlier, first_step = [np.zeros((0, 3), np.int64), np.zeros((0, 4), np.int64)], 0
    if s > working:
        earlier = [rows.copy() for rows in star_steps(s - working, tail, gated=False)]
        first_step = earlier[0][-1, 0] + 1
        for rows in earlier:
            # Here these bits start from 0…0, while the group's bits wait at 10…0.
            rows[:, 1] += working
            rows[:, 2] ^= 1 << (s + tail - working - 1) | 1 << (s + tail - 1)
    parts = []
    for before, rows in zip(earlier, group, strict=True):
        repeated = np.tile(rows, (len(repeats), 1, 1))
        high, low = np.divmod(repeated[..., 2], 2**copies)
        repeated[..., 0] += first_step + repeats * steps
        repeated[..., 2] = (high << between | repeats) << copies | low
        parts.append(np.vstack([before, repeated.reshape(-1, before.shape[1])]))
    return Steps(*parts)


def count_star_steps(s: int, tail: int, gated: bool) -> tuple[int, int]:
    """The numbers of steps and of sharing units in `star_steps`, in exact integers."""
    working, copies, group = _group(s, tail, gated)
    repeats = 2 ** (s + tail - working - copies)
    steps, units = count_star_steps(s - working, tail, gated=False) if s > working else (0, 0)
    steps += repeats * (int(group.moves[-1, 0]) + 1)
    # The moves are sorted, so a new unit begins wherever the step or the bit changes.
    changes = np.diff(group.moves[:, 0] * working + group.moves[:, 1])
    return steps, units + repeats * (1 + int(np.count_nonzero(changes)))


def _group(s: int, tail: int, gated: bool) -> tuple[int, int, Steps]:
    """The numbers of working bits and of copies in a group, and its schedule."""
    # Past 10 bits the greedy search gains nothing, but for a few copies beside many working bits:
    # with those it starts from several states, and wastes fewer steps on getting going.
    working, bits = min(s, _MAX_GROUP_BITS), min(max(10, s + 3), _MAX_GROUP_BITS)
    copies = min(tail, bits - working)
    return working, copies, search_stars(working, copies, gated)

"""The order in which a deep network shares out probability.

A block's state is s working bits a, then `tail` = d − j bits q that copy the end of the input. A
move passes part of the mass of one state to the state with one bit of a flipped. A schedule reaches
every (a, q) once from the states (10…0, q). With j > 0 it never leaves a = 0, where idle blocks
rest. It is an array like `Construction.moves`: rows of (layer, bit, source). The star
schedule also has `Construction.stars`, and reaches a centre again after that has moved entirely.
"""

import numpy as np

from sbn_pgm.constructions.packing import group_size, pack
from sbn_pgm.constructions.star_schedule import count_star_steps, star_steps
from sbn_pgm.errors import unknown
from sbn_pgm.model.arrays import Ints

__all__ = ["SCHEDULES", "check_schedule", "find_schedule", "head_bits", "stars_help"]

SCHEDULES = ("gray", "overlaid", "packed", "star")
_TINY_BLOCK = 6


def check_schedule(schedule: str) -> None:
    """Refuse a name that is not among `SCHEDULES`."""
    if schedule not in SCHEDULES:
        raise unknown("schedule", schedule, SCHEDULES)


def find_schedule(schedule: str, d: int, s: int, j: int) -> tuple[Ints, Ints | None]:
    """The sorted moves of one block, and its stars if the schedule has any."""
    if schedule != "star" or not stars_help(s, d - j, gated=j > 0):
        return _paired_moves(schedule, d, s, j), None
    moves, stars = star_steps(s, d - j, gated=j > 0)
    # Without q the first step has only one move, which layer 1 can make.
    for rows in moves, stars:
        rows[:, 0] += 2 if j < d else 1
    return moves, stars


def stars_help(s: int, tail: int, gated: bool) -> bool:
    """Whether stars save layers. In a tiny block they may not, and "star" is then "packed"."""
    if s + tail > _TINY_BLOCK:
        return True
    depth = count_star_steps(s, tail, gated)[0] + (tail > 0)
    return s + tail > 1 and depth < _packed(s, tail, gated)[:, 0].max()


def _paired_moves(schedule: str, d: int, s: int, j: int) -> Ints:
    if schedule in ("packed", "star"):
        moves = _packed(s, d - j, gated=j > 0)
    else:
        moves = _overlaid(s, d - j, head_bits(schedule, s))
    return moves[np.lexsort(moves.T[::-1])]


def head_bits(schedule: str, s: int) -> int:
    """The b of Theorem 13: the largest with 2^(b−1) ≤ s − b. The Gray schedule is b = 0."""
    if schedule == "gray":
        return 0
    return max(b for b in range(s.bit_length() + 1) if 2**b <= 2 * (s - b))


def _overlaid(s: int, tail: int, b: int) -> Ints:
    """Spread the mass over the last b bits, then run 2^b Gray paths at once (Theorem 17)."""
    rest, start = s - b, 1 << (s - 1)
    spread = start | _gray_code(b)
    # Backwards, the Gray code runs from 10…0 to 0. Each pair of heads rotates its changes by a
    # different amount, so no two pairs need the same unit in one layer.
    changes, heads = _gray_code(rest)[::-1, None] ^ (start >> b), np.arange(2**b)
    turn = heads // 2
    rotated = (changes << turn | changes >> (rest - turn)) & (2**rest - 1)
    paths = start ^ (rotated << b | heads)
    sources = np.concatenate([spread[:-1], paths[:-1].ravel()])
    targets = np.concatenate([spread[1:], paths[1:].ravel()])
    steps = np.concatenate(
        [np.arange(2**b - 1), np.arange(2**b - 1, 2**b + 2**rest - 2).repeat(2**b)]
    )
    # Each q begins with a layer of copies, unless layer 1 can make the first move (equation 18).
    first = 1 if tail == 0 and b > 0 else 2
    q = np.arange(2**tail)[:, None]
    layers = first + steps + q * (2**rest + 2**b - 1)
    return _rows(layers, s - 1 - np.bitwise_count((sources ^ targets) - 1), sources << tail | q)


def _packed(s: int, tail: int, gated: bool) -> Ints:
    """Move the two states that differ in the block's last bit together, on one unit."""
    if tail == 0 and s == 1:
        return _overlaid(s, tail, 0)
    bits, spare = (s, tail - 1) if tail else (s - 1, 0)
    size = group_size(bits, spare)
    step, bit, cube, state = pack(bits, size, gated).T
    group, last = np.arange(2**spare // size)[:, None, None], np.arange(2)[:, None]
    sources = (state << spare | (group * size + cube)) << 1 | last
    moves = _rows(2 + step + group * (step[-1] + 1), bit, sources)
    # Without q the last bit is one of a, and layer 1 splits the mass over it.
    return moves if tail else np.concatenate([[[1, s - 1, 1 << (s - 1)]], moves])


def _gray_code(bits: int) -> Ints:
    codes = np.arange(2**bits)
    return codes ^ codes >> 1


def _rows(layers: Ints, bits: np.ndarray, sources: Ints) -> Ints:
    return np.stack(np.broadcast_arrays(layers, bits, sources), axis=-1).reshape(-1, 3)

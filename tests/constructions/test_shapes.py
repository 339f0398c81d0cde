import itertools

import numpy as np
import pytest

import sbn_pgm as sbn
from sbn_pgm.constructions.schedules import find_schedule
from tests.constructions.cases import SCHEDULES, all_options
from tests.reference import random_kernel


def overlaid_depth(d, s, j):
    return min(
        2 ** (d - j) * (2 ** (s - b) + 2**b - 1) - (j == d and b >= 1)
        for b in range(s + 1)
        if 2 ** (b - 1) <= s - b
    )


@pytest.mark.parametrize(("d", "s"), list(itertools.product(range(4), range(1, 8))))
def test_deep_sizes_are_those_of_theorem_13(d, s):
    target = random_kernel(d, s)
    for j in range(d + 1):
        width = 2**j * (s + d - j)
        gray, overlaid, packed, star = (
            sbn.construct(target, j=j, schedule=name) for name in SCHEDULES
        )
        assert gray.widths == (d, *[width] * 2 ** (d - j + s), s)
        assert overlaid.widths == (d, *[width] * overlaid_depth(d, s, j), s)
        assert set(packed.widths[1:-1]) == set(star.widths[1:-1]) == {width}
        assert len(star.widths) <= len(packed.widths) <= len(overlaid.widths)


@pytest.mark.parametrize(("d", "s"), list(itertools.product(range(4), range(1, 6))))
def test_shallow_sizes(d, s):
    target = random_kernel(d, s)
    fixed = 2 ** (d - 1) * (2**s - 1) if d else 2**s - 1
    tuned = fixed if d else 2 ** (s - 1) - 1
    assert sbn.construct(target, "shallow").widths == (d, fixed, s)
    assert sbn.construct(target, "shallow-tuned").widths == ((d, tuned, s) if tuned else (d, s))


@pytest.mark.parametrize(
    ("d", "s", "j", "depth"),
    [
        (2, 2, 0, 4),
        (3, 3, 0, 11),
        (4, 2, 0, 13),
        (4, 4, 0, 31),
        (4, 4, 2, 9),
        (6, 4, 0, 121),
        (3, 7, 0, 74),
        (3, 7, 3, 14),
        (10, 4, 0, 1923),
    ],
)
def test_packed_depths(d, s, j, depth):
    assert len(sbn.construct(random_kernel(d, s), j=j, schedule="packed").widths) - 2 <= depth


@pytest.mark.parametrize("schedule", ["gray", "overlaid", "packed"])
@pytest.mark.parametrize(
    ("d", "s", "j"),
    [(0, 1, 0), (2, 1, 1), (3, 2, 1), (2, 5, 2), (0, 9, 0), (1, 12, 1), (11, 3, 1), (4, 6, 0)],
)
def test_a_schedule_reaches_every_state_once_by_legal_moves(schedule, d, s, j):
    m = s + d - j
    reached = {1 << (m - 1) | q for q in range(2 ** (d - j))}
    for _, layer in itertools.groupby(find_schedule(schedule, d, s, j)[0].tolist(), lambda r: r[0]):
        moves = [(bit, source) for _, bit, source in layer]
        sources = {source for _, source in moves}
        targets = {source ^ 1 << (m - 1 - bit) for bit, source in moves}
        assert len(sources) == len(targets) == len(moves)
        assert sources <= reached
        assert not targets & reached
        assert j == 0 or min(sources) >= 2 ** (d - j)
        for bit, own in itertools.groupby(moves, lambda move: move[0]):
            first, *others = (source for _, source in own)
            assert bit < s
            assert [(first ^ other).bit_count() for other in others] in ([], [1])
        reached |= targets
    assert len(reached) == 2**m


@pytest.mark.parametrize(("d", "s"), [(0, 3), (1, 1), (2, 2), (3, 2), (3, 4), (5, 3)])
def test_what_is_left_open_is_chosen_for_the_fewest_units(d, s):
    target = random_kernel(d, s)
    choices = [options for options in all_options(d) if "j" in options]
    units = [sum(sbn.construct(target, **options).widths) for options in choices]
    for fixed in {}, {"j": 0}, {"schedule": "gray"}:
        allowed = [fixed.items() <= options.items() for options in choices]
        assert sum(sbn.construct(target, **fixed).widths) == np.array(units)[allowed].min()

import itertools

import numpy as np
import pytest
from scipy.special import logit

import sbn_pgm as sbn
from sbn_pgm.constructions.records import unit_roles
from sbn_pgm.constructions.schedules import find_schedule
from sbn_pgm.constructions.shapes import deep_shape
from sbn_pgm.constructions.sharing import sharing_parameters
from tests.constructions.cases import KINDS, hard_kernel, true_error
from tests.reference import random_kernel, states


@pytest.mark.parametrize(
    ("d", "s", "depth"), [(3, 3, 8), (4, 2, 9), (4, 4, 18), (6, 4, 46), (3, 7, 35), (8, 4, 181)]
)
def test_star_depths(d, s, depth):
    net = sbn.construct(random_kernel(d, s), j=0, schedule="star")
    assert len(net.widths) - 2 <= depth
    assert set(net.widths[1:-1]) == {d + s}


@pytest.mark.parametrize(
    ("d", "s", "j"), [(4, 2, 0), (6, 1, 0), (5, 3, 1), (1, 7, 1), (9, 3, 1), (0, 13, 0), (2, 14, 1)]
)
def test_the_schedule_ends_with_every_state_occupied_by_legal_moves(d, s, j):
    m, (moves, stars) = s + d - j, find_schedule("star", d, s, j)
    assert moves[-1, 0] == deep_shape(d, s, j, "star").depth
    assert len(moves) == 2 ** (d - j) * (2**s - 1)
    occupied = {1 << (m - 1) | q for q in range(2 ** (d - j))}
    centres = {(layer, bit): (centre, full) for layer, bit, centre, full in stars.tolist()}
    for layer, rows in itertools.groupby(moves.tolist(), lambda row: row[0]):
        steps, emptied = [], set()
        for bit, own in itertools.groupby(rows, lambda row: row[1]):
            assert bit < s
            sources, flip = [source for _, _, source in own], 1 << (m - 1 - bit)
            centre, full = centres.pop((layer, bit), (None, False))
            if centre is None:
                assert [(sources[0] ^ other).bit_count() for other in sources[1:]] in ([], [1])
            else:
                assert all((centre ^ source).bit_count() == 1 for source in sources)
                assert full == (centre in occupied)
                assert j == 0 or centre >= 2 ** (d - j)
            emptied |= {centre} if full else set()
            steps += [(source, source ^ flip) for source in sources + [centre] * full]
        sources, targets = map(set, zip(*steps, strict=True))
        assert len(sources) == len(targets) == len(steps)
        assert sources <= occupied
        assert occupied.isdisjoint(targets)
        assert j == 0 or min(sources) >= 2 ** (d - j)
        occupied -= emptied
        occupied |= targets
    assert len(occupied) == 2**m
    assert not centres


@pytest.mark.parametrize("size", [{}, {"eps": 1e-5}, {"max_weight": 300}])
@pytest.mark.parametrize(("d", "s", "j"), [(6, 1, 0), (5, 2, 0), (5, 3, 1), (1, 7, 1)])
def test_the_guarantee_holds_with_stars(d, s, j, size):
    for kind in KINDS:
        target = hard_kernel(d, s, kind)
        net = sbn.construct(target, j=j, schedule="star", **size)
        assert len(net.construction.stars)
        assert true_error(net, target) <= net.error_bound < (1e-2 if size else 1e-9)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("kind", ["plain", "zeros"])
def test_a_star_flips_on_its_sources_and_its_centre_and_else_copies(kind, trained):
    net = sbn.construct(hard_kernel(3, 3, kind), j=0, schedule="star", eps=0.01)
    if trained:
        net = sharing_parameters(net).network(np.random.default_rng(0).normal(0, 5, 56))
    record, parents, margin = net.construction, states(6), logit(0.99) - 1e-9
    for layer, bit, centre, _ in record.stars:
        own = (record.moves[:, :2] == [layer, bit]).all(axis=1)
        weight, bias = net.layers[layer - 1]
        flips = (parents @ weight.toarray()[bit] + bias[bit]) * (1 - 2 * parents[:, bit])
        np.testing.assert_allclose(flips[record.moves[own, 2]], record.logits[own], atol=1e-12)
        assert flips[centre] >= margin
        assert np.delete(flips, [*record.moves[own, 2], centre]).max() <= -margin
        assert unit_roles(net)[net.wiring.starts[layer] + bit] == "sharing unit"


def test_stars_are_the_default_unless_the_weights_are_limited():
    target = random_kernel(4, 3)
    for size in {}, {"tolerance": 1e-4}:
        assert sbn.construct(target, **size).construction.schedule == "star"
    for size in {"eps": 1e-4}, {"max_weight": 50}:
        assert sbn.construct(target, **size).construction.schedule == "packed"


def test_a_tolerance_that_stars_cannot_keep_falls_back_on_pairs():
    target = random_kernel(4, 4)
    with pytest.raises(ValueError, match="float64"):
        sbn.construct(target, schedule="star", tolerance=3.5e-13)
    assert sbn.construct(target, tolerance=3.5e-13).error_bound <= 3.5e-13


def test_the_weight_for_an_error_allows_for_stars():
    alpha = sbn.error_to_weight(1e-6, 4, 2, 0, "star")
    for kind in KINDS:
        net = sbn.construct(hard_kernel(4, 2, kind), j=0, schedule="star", max_weight=alpha)
        assert net.error_bound <= 1e-6

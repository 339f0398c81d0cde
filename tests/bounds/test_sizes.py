import itertools

import numpy as np
import pytest

import sbn_pgm as sbn
from tests.reference import random_kernel


@pytest.mark.parametrize(("d", "s"), [*itertools.product(range(4), range(1, 6)), (2, 6), (7, 2)])
def test_the_table_describes_the_networks_that_get_built(d, s):
    target, table = random_kernel(d, s), sbn.sizes(d, s)
    assert len(table) == 3 + 4 * (d + 1)
    for row in table.itertuples():
        if (row.method, s) == ("shallow-tuned", 6):
            continue
        net = sbn.construct(target, row.method, j=row.j, schedule=row.schedule)
        hidden = net.widths[1:-1]
        assert (len(hidden), max(hidden, default=0)) == (row.depth, row.width)
        assert row.units == sum(net.widths[1:-1])
        assert row.full_parameters == sum((m + 1) * n for m, n in itertools.pairwise(net.widths))
        assert row.nonzero_parameters == np.count_nonzero(net.parameters)
        assert row.trainable_parameters == row.min_parameters == target.probs[:, 1:].size
        assert row.width >= row.min_width
        assert row.units >= row.min_units
        assert sbn.universality(net.widths).verdict == "universal"


def test_a_packing_that_repeats_is_counted_right():
    row = sbn.sizes(10, 4).query("schedule == 'packed' and j == 0").iloc[0]
    net = sbn.construct(random_kernel(10, 4), j=0, schedule="packed")
    assert row.depth == len(net.widths) - 2
    assert row.nonzero_parameters == np.count_nonzero(net.parameters)


def test_the_bounds_beside():
    table = sbn.sizes(4, 3).set_index("method")
    assert table.loc["shallow", "min_width"] == 23  # 112 / 5
    assert table.loc["shallow-tuned", "min_width"] == 14  # (112 − 3) / 8
    assert set(table.loc["deep", "min_width"]) == {3}
    assert set(table.crbm_units) == {56}
    assert set(sbn.sizes(0, 4).crbm_units) == {7}


@pytest.mark.parametrize(("d", "s"), [(0, 1), (1, 1), (2, 1), (0, 5), (4, 2), (3, 7), (10, 8)])
def test_the_least_units_are_the_first_that_have_enough_parameters(d, s):
    enough = (n for n in itertools.count() if (n + d + s) ** 2 // 4 + n + s >= 2**d * (2**s - 1))
    assert set(sbn.sizes(d, s).min_units) == {next(enough)}


@pytest.mark.parametrize(("d", "s"), [(8, 8), (21, 1), (0, 40), (101, 30), (784, 10)])
def test_lookup_stays_within_twice_the_least_units(d, s):
    row = sbn.sizes(d, s).query("method == 'lookup'").iloc[0]
    assert row.min_units < row.units < 2 * row.min_units


def test_huge_sizes_are_exact_integers():
    table = sbn.sizes(784, 100)
    assert set(table.schedule) == {None, "gray", "overlaid"}
    assert {type(value) for value in table.loc[:, "depth":].to_numpy().ravel()} == {int}
    row = table[(table.schedule == "overlaid") & (table.j == 5)].iloc[0]
    assert (row.depth, row.width) == (2**779 * (2**93 + 127), 32 * 879)


@pytest.mark.parametrize(("d", "s"), [(-1, 2), (2, 0), (2.0, 2), ("2", 2), (10**6, 2)])
def test_refusals(d, s):
    with pytest.raises(ValueError, match=r"Expected.*got"):
        sbn.sizes(d, s)

"""Real inputs, and the rows that `fit` is given."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sbn_pgm as sbn
from sbn_pgm.files.ranks import row_ranks
from sbn_pgm.files.tables import read_observations
from sbn_pgm.model import Real
from tests.reference import seeds


def table(x):
    return pd.DataFrame({"x": x, "y": np.arange(len(x)) % 2})


@pytest.mark.parametrize(
    ("x", "asked", "real"),
    [
        (np.arange(17), "x", True),
        (np.arange(16.0), "x", False),
        (np.arange(16) / 7, "x", True),
        (["0", "0,5", "", "2"], "x", True),
        (["0.5", "1", "high"], "x", False),
        (pd.Categorical([0.5, 1.5]), "x", False),
        ([0.0] * 300 + list(range(17)), "x", True),
        ([f"{i},5" for i in range(17)], "x", True),
        ([f"{i:02}" for i in range(24)] * 2, "x", False),
        (pd.Categorical(range(30)), "x", False),
        (np.arange(30), sbn.Variable("x", range(30)), False),
        ([1, 2, 3], Real("x"), True),
        ([0.3, 1.7, 2.9, 4.1, 5.5, 6.2], "x", True),
    ],
)
def test_which_inputs_are_real(x, asked, real):
    assert isinstance(read_observations(table(x), [asked], ["y"]).inputs[0], Real) == real


def test_reals_carry_the_weighted_moments_unless_they_have_them():
    frame = table([1.0, 5.0, np.nan, 100.0]).assign(n=[3, 1, 9, 0])
    (found,) = read_observations(frame, [Real("x")], ["y"], weight="n").inputs
    assert (found.mean, found.scale) == pytest.approx((2, 3**0.5))
    (kept,) = read_observations(frame, [Real("x", 7.0, 2.0)], ["y"], weight="n").inputs
    assert (kept.mean, kept.scale) == (7, 2)
    (huge,) = read_observations(table([-1e300, 1e300]), [Real("x")], ["y"]).inputs
    assert (huge.mean, huge.scale) == (0, 1e300)
    assert read_observations(table([4, 4]), [Real("x")], ["y"]).inputs[0].scale == 1


def test_only_the_inputs_of_fit_are_real():
    with pytest.raises(ValueError, match="'x' is real"):
        sbn.read_table(table([1, 2]), [Real("x")], ["y"])
    with pytest.raises(ValueError, match="'x' is real"):
        read_observations(table([1, 2]), ["y"], [Real("x")])


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"na_rep": "\\N"}], ids=str)
def test_a_long_file_gives_the_frame_bit_for_bit(tmp_path, options):
    rng = np.random.default_rng(0)
    frame = table(rng.normal(size=9000) * 10.0 ** rng.integers(-9, 9, 9000))
    frame["late"] = np.where(frame.index < 5000, 0, rng.random(9000))
    frame.loc[::7, "x"] = np.nan
    frame.sample(frac=1, random_state=0).sort_values("late").to_csv(tmp_path / "t.csv", **options)
    file, direct = (read_observations(s, ["x", "late"], ["y"]) for s in (tmp_path / "t.csv", frame))
    np.testing.assert_array_equal(file.x, direct.x)
    np.testing.assert_array_equal(np.unique(direct.x[:, 0]), np.unique(frame.x))
    assert file.counts.tolist() == direct.counts.tolist()
    assert [(v.mean, v.scale) for v in file.inputs] == [(v.mean, v.scale) for v in direct.inputs]


@pytest.mark.parametrize("cell", ["inf", "<5", "1_0", "Nan"])
@pytest.mark.parametrize("row", [20, 4500])
def test_text_and_infinity_are_refused_with_their_place(tmp_path, cell, row):
    frame = table(np.arange(5000) / 8).astype(object)
    frame.loc[row, "x"] = cell
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=f"column 'x', row {row}, is not a number"):
        read_observations(frame, ["x"], ["y"])
    with pytest.raises(ValueError, match=f"column 'x', line {row + 2}, is not a number"):
        read_observations(tmp_path / "t.csv", ["x"], ["y"])


def test_thousands_are_read_only_where_they_cannot_be_fractions(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("x;y\n31.000;no\n1.250,5;yes\n")
    assert read_observations(path, [Real("x")], ["y"]).x.tolist() == [[1250.5], [31000]]
    path.write_text("x;y\n950;no\n31.000;yes\n")
    with pytest.raises(ValueError, match="line 3, is ambiguous"):
        read_observations(path, [Real("x")], ["y"])


@given(seeds, st.integers(1, 90), st.sampled_from([0, 0.05, 0.5]))
def test_ranks_are_those_of_sorted_tuples(seed, width, share_real):
    rng = np.random.default_rng(seed)
    picks = rng.integers(0, 12, rng.integers(1, 30))
    columns = [
        rng.choice([-0.5, 0.0, -0.0, np.nan], 12)[picks]
        if rng.random() < share_real
        else ((rng.random(12) < 0.05) * rng.integers(-1, 127)).astype(np.int8)[picks]
        for _ in range(width)
    ]
    rows = list(zip(*(np.nan_to_num(c, nan=9).tolist() for c in columns), strict=True))
    assert row_ranks(columns).tolist() == [sorted(Counter(rows)).index(row) for row in rows]


def test_in_a_workbook_only_text_can_be_ambiguous(tmp_path):
    table([1.234, None, 31.125]).to_excel(tmp_path / "t.xlsx")
    data = read_observations(tmp_path / "t.xlsx", [Real("x")], ["y"])
    np.testing.assert_array_equal(data.x[:, 0], [1.234, 31.125, np.nan])
    table([0.5, "31.125"]).to_excel(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="row 3, is ambiguous"):
        read_observations(tmp_path / "t.xlsx", [Real("x")], ["y"])


def test_numbers_with_units_are_pointed_out():
    with pytest.raises(ValueError, match="write them plainly, unlike '0%'"):
        read_observations(table([f"{i}%" for i in range(40)]), ["x"], ["y"])

"""Counts that were not named, totals, and other rows that are not what they seem."""

import itertools

import numpy as np
import pandas as pd
import pytest

import sbn_pgm as sbn
from sbn_pgm.files.tables import read_observations

MINERS = sbn.datasets.coal_miners()
TRIAL = [("drug", "no", 31), ("drug", "yes", 69), ("placebo", "no", 58), ("placebo", "yes", 22)]


def trial(*more, name="n"):
    return pd.DataFrame([*TRIAL, *more], columns=["arm", "well", name])


@pytest.mark.parametrize("name", ["n", "patients", "Anzahl", "Freq"])
@pytest.mark.parametrize("rows", [3, 4])
def test_unnamed_counts_are_refused_whatever_they_are_called(tmp_path, name, rows):
    frame = trial(name=name)[:rows]
    frame.to_csv(tmp_path / "t.csv")
    for source in (frame, tmp_path / "t.csv"):
        with pytest.raises(ValueError, match=f"column '{name}' may hold counts.*weight=False"):
            sbn.read_table(source, ["arm"], ["well"])
        assert sbn.read_table(source, ["arm"], ["well"], weight=False).probs[0, 0] == 0.5


def test_counts_are_seen_when_only_some_of_the_factors_are_used():
    frame = MINERS.rename(columns={"Freq": "men"})
    for table in (frame, frame.assign(Breathless=(frame.Breathless == "yes") + 1)):
        with pytest.raises(ValueError, match="'men' may hold counts"):
            sbn.read_table(table, ["Age"], ["Wheeze"])


def test_counts_of_a_sparse_table_are_seen():
    rows = pd.DataFrame(np.random.default_rng(0).random((500, 10)) < 0.2).add_prefix("v")
    table = rows.value_counts().rename("people").reset_index()
    with pytest.raises(ValueError, match="'people' may hold counts"):
        read_observations(table, list(rows)[:-1], ["v9"])


@pytest.mark.parametrize("seed", range(5))
def test_observations_beside_unused_numbers_are_read(seed):
    rng = np.random.default_rng(seed)
    design = list(itertools.product(range(20), ["a", "b", "c"]))
    frame = pd.DataFrame(design, columns=["subject", "task"]).assign(
        y=rng.integers(0, 2, 60), age=rng.integers(18, 80, 60), time=rng.random(60).round(2)
    )
    coins = pd.DataFrame(rng.integers(0, 2, (60, 12)))
    for inputs in (["task"], ["subject", "task"], ["time"], list(coins), []):
        assert read_observations(frame.join(coins), inputs, ["y"]).counts.sum() == 60
        if inputs != list(coins):
            assert read_observations(frame, inputs, ["y"]).counts.sum() == 60
    numbered = trial().assign(n=[7, 8, 9, 10], patient_id=[512, 77, 9, 301])
    assert sbn.read_table(numbered, ["arm"], ["well"]).probs[0, 0] == 0.5


def test_a_column_called_count_among_repeated_rows_is_pointed_out():
    with pytest.warns(sbn.DataWarning, match="If 'count' holds counts"):
        sbn.read_table(trial(*TRIAL, name="count"), ["arm"], ["well"])


@pytest.mark.parametrize(
    "totals",
    [
        [("Both", "no", 89), ("Both", "yes", 91)],
        [("Zusammen", "no", 89), ("Zusammen", "yes", 91)],
        [(None, "no", 89), (None, "yes", 91)],
        [("drug", "Total", 100), ("placebo", "Total", 80)],
        [("drug", "either", 100), ("placebo", "either", 80)],
        [("drug subtotal", "", 100), ("placebo subtotal", "", 80), ("Total", "", 180)],
        [("All", "no", 89), ("All", "yes", 91), ("drug", "All", 100), ("All", "All", 180)],
        [("", "", 180)],
        [("Total", "", 183)],
    ],
    ids=str,
)
def test_totals_are_known_by_their_sums(totals):
    with pytest.raises(ValueError, match=r"on row \d looks like a row of totals"):
        read_observations(trial(*totals), ["arm"], ["well"], weight="n")


@pytest.mark.parametrize(
    "rows",
    [
        [("Total", "no", 5), ("Total", "yes", 5), ("Partial", "no", 4), ("Partial", "yes", 6)],
        [*TRIAL, ("Both", "no", 90), ("Both", "yes", 90)],
        [(x, y, n) for x in "ab" for y, n in [("AA", 25), ("BB", 25), ("AB", 50)]],
        [(x, y, 10) for x in ("none", "all") for y in ("no", "yes")],
    ],
    ids=str,
)
def test_states_that_do_not_add_up_are_states(rows):
    frame = pd.DataFrame(rows, columns=["x", "y", "n"])
    assert read_observations(frame, ["x"], ["y"], weight="n").counts.sum() == frame.n.sum()


def test_total_is_a_state_among_observations():
    frame = pd.DataFrame({"loss": ["Partial", "Partial", "Total"], "paid": [1, 0, 1]})
    assert sbn.read_table(frame, ["loss"], ["paid"]).probs.tolist() == [[0.5, 0.5], [0, 1]]
    assert sbn.read_table(frame, [], ["paid"]).probs[0, 1] == pytest.approx(2 / 3)


@pytest.mark.parametrize(("label", "summary"), [("Total", "sum"), ("", "sum"), ("Mean", "mean")])
def test_a_summary_below_real_columns_is_refused(tmp_path, label, summary):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(40), "y": rng.integers(0, 2, 40)}, dtype=float)
    frame.loc[label] = frame.agg(summary)
    frame.to_csv(tmp_path / "t.csv")
    with pytest.raises(ValueError, match="line 42 looks like a row of totals"):
        read_observations(tmp_path / "t.csv", ["x"], ["y"])


def test_a_balanced_design_is_no_table_of_totals():
    frame = pd.DataFrame({"arm": ["both", "none"] * 40, "y": [0, 0, 1, 1] * 20, "n": 1})
    frame["height"] = 170 + np.random.default_rng(0).random(80)
    assert read_observations(frame, ["arm", "height"], ["y"]).counts.sum() == 80
    assert read_observations(frame, ["arm"], ["y"], weight="n").counts.sum() == 80


def test_a_weighted_row_with_a_label_and_gaps_is_a_total_only_if_it_counts_like_one():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"hand": ["Left", "Right", "Both"] * 20, "y": [0, 1, 1, None] * 15})
    frame["w"] = rng.uniform(0.5, 2, 60)
    assert read_observations(frame, ["hand"], ["y"], weight="w").inputs[0].size == 3
    frame.loc[60] = "Both", None, frame.w.sum()
    with pytest.raises(ValueError, match="on row 60 looks like a row of totals"):
        read_observations(frame, ["hand"], ["y"], weight="w")


@pytest.mark.parametrize("form", ["{}%", "{},5 %", "${}.50", "{} €"])
def test_many_amounts_do_not_become_the_states_of_an_input(form):
    frame = pd.DataFrame({"x": [form.format(i % 20) for i in range(60)], "y": [0, 1, 1] * 20})
    with pytest.raises(ValueError, match="'x' has 20 different amounts"):
        read_observations(frame, ["x"], ["y"])
    assert read_observations(frame[:16], ["x"], ["y"]).inputs[0].size == 16

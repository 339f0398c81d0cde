import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from scipy.special import expit, softmax

import sbn_pgm as sbn
from sbn_adapters.pgmpy import LogisticEstimator, SigmoidCPD, SoftmaxCPD, kernel_from_pgmpy
from tests.reference import states

EDGES = [("rain", "ride"), ("sky", "ride"), ("ride", "late"), ("rain", "late")]
RAIN, SKY = np.array([0.0, 1.0, -1.0]), np.array([[1.0, 0, 0], [0, 0, 1.5], [0, -1, 0]])
RIDE = np.array([-1.0, 0.5, 1.0])


def commutes(count, seed=0):
    rng = np.random.default_rng(seed)
    rain, sky = (rng.random(count) < 0.3).astype(int), rng.integers(3, size=count)
    ride = (rain[:, None] * RAIN + SKY[sky] + rng.gumbel(size=(count, 3))).argmax(axis=1)
    late = rng.random(count) < expit(RIDE[ride] + 2 * rain - 1)
    rides = np.array(["bike", "bus", "car"])[ride]
    return pd.DataFrame({"rain": rain, "sky": sky + 1, "ride": rides, "late": late})


def fitted(rows, edges=EDGES, weights=None, **options):
    return DiscreteBayesianNetwork(edges).fit(rows, LogisticEstimator(**options), weights)


def assert_near_the_truth(model, tolerance):
    rides = softmax(np.outer([0, 1], RAIN)[:, None] + SKY, axis=-1)
    assert model.get_cpds("ride").values == pytest.approx(rides.transpose(2, 0, 1), abs=tolerance)
    late = expit(RIDE[:, None] + [-1, 1])
    assert model.get_cpds("late").values[1] == pytest.approx(late, abs=tolerance)


def test_it_learns_the_weights_under_the_columns_own_values():
    model = fitted(commutes(20_000))
    assert model.check_model()
    kinds = {cpd.variable: type(cpd) for cpd in model.cpds}
    assert kinds == {"rain": TabularCPD, "sky": TabularCPD, "ride": SoftmaxCPD, "late": SigmoidCPD}
    assert model.states == DiscreteBayesianNetwork(EDGES).fit(commutes(100)).states
    assert_near_the_truth(model, 0.035)
    assert model.get_cpds("late").weights["rain"] == pytest.approx(2, abs=0.1)
    late = VariableElimination(model).query(["late"], {"ride": "bus", "rain": 1})
    assert late.get_value(late=True) == pytest.approx(expit(1.5), abs=0.02)


@pytest.mark.parametrize(("keep_tables", "gaps"), [(False, 0), (True, 0), (False, 30)])
def test_weights_are_counts_and_the_order_of_rows_is_nothing(keep_tables, gaps):
    rows = commutes(300)
    rows["ride"] = rows["ride"].mask(rows.index < gaps, "?")
    table = rows.value_counts().reset_index()
    # A row of weight 0 is no observation.
    table.loc[len(table)] = [1, 1, "car", False, 0]
    one, other = (
        fitted(rows, keep_tables=keep_tables),
        fitted(table, weights=table["count"], keep_tables=keep_tables),
    )
    for ours, theirs in zip(one.cpds, other.cpds, strict=True):
        assert ours.values == pytest.approx(theirs.values, abs=1e-9)


@pytest.mark.parametrize("gap", [None, "?"])
def test_rows_with_gaps_still_count(gap):
    rows = commutes(30_000).astype(object)
    # Every row lacks one cell, so that none would be left if such rows were dropped.
    lacking = np.random.default_rng(1).integers(4, size=len(rows))[:, None] == np.arange(4)
    assert_near_the_truth(fitted(rows.mask(lacking, gap)), 0.04)


@pytest.mark.parametrize("keep_tables", [False, True])
def test_gaps_that_depend_on_other_cells_bias_nothing(keep_tables):
    rows, chance = commutes(30_000), np.random.default_rng(1).random((2, 30_000))
    # Those who were on time are seldom asked why, so the filled cells overstate rain and cars.
    asked = rows["late"].to_numpy() | (chance < 0.3)
    rows = rows.assign(rain=rows["rain"].where(asked[0]), ride=rows["ride"].where(asked[1]))
    assert rows["rain"].mean() > 0.36
    model = fitted(rows, keep_tables=keep_tables)
    assert model.get_cpds("rain").values[1] == pytest.approx(0.3, abs=0.015)
    assert_near_the_truth(model, 0.04)


def test_declared_states_keep_their_order_and_some_probability():
    states = {"ride": ["car", "NA", "bus", "bike"], "sky": [3, 2, 1, 0]}
    model = fitted(commutes(500), state_names=states)
    assert {name: model.states[name] for name in states} == states
    assert 0 < model.get_cpds("ride").values[1].max() < 0.02
    with pytest.raises(ValueError, match=r"Row \d+.*'ride'.*'bike'"):
        fitted(commutes(50), state_names={"ride": ["car", "bus"]})


def test_columns_of_other_kinds():
    rows = commutes(200)
    rows = rows.assign(
        sky=pd.cut(rows["sky"], [0, 1, 2, 3]),
        rain=rows["rain"].astype("Int64").mask(rows.index < 5),
        ride="car",
        late=np.where(rows["late"], "yes", "no"),
    )
    rows.loc[0, "late"] = " " + rows.loc[0, "late"].upper()
    model = fitted(rows, [*EDGES, ("sky", "late")])
    assert model.check_model()
    assert model.states["late"] == ["no", "yes"]
    assert model.states["sky"] == list(rows["sky"].cat.categories)
    target = kernel_from_pgmpy(model, ["Sky "], ["late"])
    assert target.inputs[0].index(pd.Interval(1, 2)) == 1


def test_tables_are_kept_only_where_they_predict_better():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(400, 7))
    rows = pd.DataFrame(x, columns=list("abcdefg")).assign(
        parity=x[:, 0] ^ x[:, 1] ^ (rng.random(400) < 0.1),
        vote=rng.random(400) < expit(x.sum(axis=1) - 3.5),
    )
    edges = [("a", "parity"), ("b", "parity"), *((name, "vote") for name in "abcdefg")]
    model = fitted(rows, edges, keep_tables=True)
    assert type(model.get_cpds("vote")) is SigmoidCPD
    assert model.get_cpds("parity").get_values()[1] == pytest.approx([0.1, 0.9, 0.9, 0.1], abs=0.07)
    assert type(fitted(rows, edges).get_cpds("parity")) is SigmoidCPD


@pytest.mark.parametrize(("rare", "kind"), [(1, TabularCPD), (400, SigmoidCPD)])
def test_a_close_contest_goes_to_the_table_if_a_combination_is_rare(rare, kind):
    rows = pd.DataFrame(states(3), columns=list("aby"))
    totals = np.where(rows[["a", "b"]].all(axis=1), rare, 400)
    counts = totals * expit((2 * rows["y"] - 1) * (rows["a"] - rows["b"]))
    model = fitted(rows, [(parent, "y") for parent in "ab"], counts, keep_tables=True)
    assert type(model.get_cpds("y")) is kind


def test_noise_is_shrunk_and_signal_is_not():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(2, size=(200, 11))).assign(twin=lambda rows: rows[0])
    model = fitted(rows, [(0, "twin"), *((parent, 10) for parent in range(10))])
    # Without a prior these weights would scatter by 4 / √200 = 0.28.
    assert np.std(list(model.get_cpds(10).weights.values())) < 0.2
    assert 0.97 < model.get_cpds("twin").values[1, 1] < 1


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (commutes(9).drop(columns="late"), None, "lacks 'late'"),
        (commutes(99).assign(sky=np.arange(99) / 7), None, "'sky' looks continuous.*state_names"),
        (commutes(9).assign(sky=None), None, "'sky', got only missing"),
        (commutes(9), [1] * 8, "each of 9 rows"),
        (commutes(9), [-1] + [1] * 8, "not negative"),
        (commutes(9), [np.nan] * 9, "finite"),
        (commutes(0), None, "some rows"),
    ],
)
def test_bad_data(rows, weights, message):
    with pytest.raises(ValueError, match=message):
        fitted(rows, weights=weights)


@pytest.mark.parametrize("keep_tables", [False, True])
def test_a_latent_node_is_learnt_from_its_children(keep_tables):
    rng, shares = np.random.default_rng(0), [0.5, 0.3, 0.2]
    truth = np.array([[0.1] * 6, [0.9, 0.9, 0.9, 0.1, 0.1, 0.1], [0.9] * 6])
    rows = pd.DataFrame(rng.random((5000, 6)) < truth[rng.choice(3, 5000, p=shares)])
    model = DiscreteBayesianNetwork([("kind", item) for item in rows], latents={"kind"})
    model.fit(rows, LogisticEstimator({"kind": list("abc")}, keep_tables=keep_tables))
    assert model.check_model()
    assert model.get_cpds("kind").values == pytest.approx(shares, abs=0.025)
    learnt = [model.get_cpds(item).values[1] for item in rows]
    assert np.transpose(learnt) == pytest.approx(truth, abs=0.035)


@pytest.mark.parametrize("keep_tables", [False, True])
def test_a_latent_leaf_and_a_constant_column_change_no_other_node(keep_tables):
    rows = commutes(300).assign(year=2020)
    model = DiscreteBayesianNetwork([*EDGES, ("late", "mood"), ("sky", "year")], latents={"mood"})
    model.fit(rows, LogisticEstimator(keep_tables=keep_tables))
    assert model.check_model()
    plain = fitted(rows, keep_tables=keep_tables)
    assert model.get_cpds("late").values == pytest.approx(plain.get_cpds("late").values)


def test_a_table_too_large_for_pgmpy_is_refused():
    with pytest.raises(sbn.TooLargeError, match="40 parents"):
        fitted(pd.DataFrame(np.eye(41, dtype=int)), [(parent, 40) for parent in range(40)])

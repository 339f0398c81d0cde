import copy
import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.inference import BeliefPropagation, VariableElimination

import sbn_pgm as sbn
from sbn_adapters.pgmpy import SigmoidCPD, SoftmaxCPD
from tests.pgmpy_adapter.helpers import model_of

STATES = {"wet": ["dry", "très mouillé"], "rain": [None, 0], "season": ["a", "b", "c"]}
WEIGHTS = {"rain": 2.5, "season": (0.0, -1.0, 0.75)}


def wet():
    return SigmoidCPD("wet", WEIGHTS, -0.5, STATES)


def garden():
    return model_of(
        TabularCPD("rain", 2, [[0.7], [0.3]], state_names={"rain": STATES["rain"]}),
        TabularCPD("season", 3, [[0.2], [0.3], [0.5]], state_names={"season": STATES["season"]}),
        wet(),
    )


def sigmoid(z):
    return 1 / (1 + math.exp(-z))


def assert_intact(cpd):
    assert (dict(cpd.weights), cpd.bias, cpd.state_names) == (WEIGHTS, -0.5, STATES)
    for rain, season in itertools.product(range(2), range(3)):
        at = {"wet": 1, "rain": rain, "season": season}
        expected = sigmoid(-0.5 + 2.5 * rain + WEIGHTS["season"][season])
        assert cpd.values[tuple(at[name] for name in cpd.variables)] == pytest.approx(expected)


@pytest.mark.parametrize(
    "trip",
    [
        lambda model: model.get_cpds("wet").copy(),
        lambda model: copy.deepcopy(model.get_cpds("wet")),
        lambda model: model.get_cpds("wet").normalize(inplace=False),
        lambda model: model.copy().get_cpds("wet"),
        lambda model: pickle.loads(pickle.dumps(model)).get_cpds("wet"),
        lambda model: model.do(["rain"]).get_cpds("wet"),
    ],
)
def test_weights_and_names_survive(trip):
    assert_intact(trip(garden()))


def test_reordering_keeps_weights_and_names():
    cpd = wet()
    table = cpd.reorder_parents(["season", "rain"], inplace=False)
    assert cpd.variables == ["wet", "rain", "season"]
    assert np.array_equal(cpd.reorder_parents(["season", "rain"]), table)
    assert cpd.variables == ["wet", "season", "rain"]
    assert_intact(cpd)
    with pytest.raises(ValueError, match="some order"):
        cpd.reorder_parents(["rain"])


def test_reduce_folds_into_the_bias():
    cpd = wet()
    reduced = cpd.reduce([("season", "b")], inplace=False)
    assert (dict(reduced.weights), reduced.bias) == ({"rain": 2.5}, -1.5)
    assert reduced.state_names == {name: STATES[name] for name in ("wet", "rain")}
    assert_intact(cpd)
    cpd.reduce([("rain", 0), ("season", "c")])  # the name 0 is the second state
    assert (dict(cpd.weights), cpd.bias) == ({}, 2.75)
    assert cpd.values[1] == pytest.approx(sigmoid(2.75))
    with pytest.raises(ValueError, match="not allowed"):
        wet().reduce([("wet", "dry")])


OTHER = DiscreteFactor(["rain"], [2], [0.2, 3.0], {"rain": STATES["rain"]})


@pytest.mark.parametrize(
    "change",
    [
        lambda cpd: cpd.marginalize(["rain"]),
        lambda cpd: cpd.maximize(["season"]),
        lambda cpd: cpd.product(OTHER),
        lambda cpd: cpd.product(2.0),
        lambda cpd: cpd.sum(OTHER),
        lambda cpd: cpd.divide(OTHER),
        lambda cpd: cpd.set_value(0.1, wet="dry", rain=0, season="a"),
    ],
)
def test_other_operations_leave_a_plain_table(change):
    cpd, plain = wet(), TabularCPD.copy(wet())
    change(cpd)
    change(plain)
    assert type(cpd) is TabularCPD
    assert not hasattr(cpd, "weights")
    assert cpd.to_factor() == plain.to_factor()


def test_writing_into_the_table_leaves_no_stale_weights():
    cpd = wet()
    cpd.values[:, 0, 0] = 0.5
    twin = cpd.copy()
    assert not hasattr(cpd, "weights")
    assert twin.reduce([("season", "a")], inplace=False).values[0, 0] == 0.5


def test_do_cuts_the_weights_of_its_own_node_only_in_the_copy():
    model = garden()
    assert type(model.do(["wet"]).get_cpds("wet")) is TabularCPD
    assert_intact(model.get_cpds("wet"))


def test_assignment_rebuilds_the_table():
    cpd = SigmoidCPD("y", {"x": 1.0})
    twin = cpd.copy()
    cpd.weights, cpd.bias = {"x": 3.0}, -1
    assert cpd.values[1].tolist() == pytest.approx([sigmoid(-1), sigmoid(2)])
    assert twin.weights == {"x": 1.0}
    with pytest.raises(TypeError):
        cpd.weights["x"] = 0


def test_both_rows_keep_their_tails():
    values = SigmoidCPD("y", {"x": 1300.0}, -600).values
    assert values[1, 0] == pytest.approx(math.exp(-600), rel=1e-14, abs=0)
    assert values[0, 1] == pytest.approx(math.exp(-700), rel=1e-14, abs=0)


def test_equality_sees_the_tails():
    low, lower = SigmoidCPD("y", {}, -20), SigmoidCPD("y", {}, -60)
    assert TabularCPD.copy(low) == TabularCPD.copy(lower)
    assert low != lower
    assert len({low, low.copy(), lower}) == 2
    reordered = wet()
    reordered.reorder_parents(["season", "rain"])
    assert reordered == wet()


@pytest.mark.parametrize("engine", [VariableElimination, BeliefPropagation])
def test_engines(engine):
    likelihood = [
        sum(p * sigmoid(-0.5 + 2.5 * rain + w) for p, w in [(0.2, 0), (0.3, -1), (0.5, 0.75)])
        for rain in range(2)
    ]
    joint = np.multiply([0.7, 0.3], likelihood)
    model = garden()
    answer = engine(model).query(["rain"], {"wet": "très mouillé"}, show_progress=False)
    assert answer.values == pytest.approx(joint / joint.sum(), abs=1e-14)
    assert_intact(model.get_cpds("wet"))


def test_simulate_and_predict():
    model = model_of(
        TabularCPD("x", 2, [[0.5], [0.5]], state_names={"x": ["off", "on"]}),
        SigmoidCPD("y", {"x": 3.0}, -1.0, {"x": ["off", "on"], "y": ["no", "yes"]}),
    )
    drawn = model.simulate(4000, do={"x": "on"}, seed=0, show_progress=False)
    assert (drawn["y"] == "yes").mean() == pytest.approx(sigmoid(2), abs=0.025)
    cases = pd.DataFrame({"x": ["off", "on"]})
    assert model.predict(cases, n_jobs=1)["y"].tolist() == ["no", "yes"]
    assert model.predict_probability(cases)["y_yes"][0] == pytest.approx(sigmoid(-1))
    assert type(model.fit(model.simulate(50, seed=0)).get_cpds("y")) is TabularCPD


def test_too_many_parents():
    with pytest.raises(sbn.TooLargeError, match=r"60 parents.*2\^61"):
        SigmoidCPD("y", dict.fromkeys(range(60), 1.0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.0],), "parent: weight"),
        (({"x": math.nan},), "finite"),
        (({"x": 1}, math.inf), "finite"),
        (({"x": 1}, [1, 2]), "one number"),
        (({"y": 1},), "itself"),
        (({"x": 1}, 0, {"x": "abc"}), "weight for each state"),
        (({}, 0, {"y": [1, 2, 3]}), "2 states for 'y'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        SigmoidCPD("y", *arguments)


RIDE = {"rain": (0.0, 1.0, -2.0), "season": ((0.5, 0.0, 0.0), (0.0, 0.0, 3.0), (1.0, -1.0, 0.0))}


def ride():
    return SoftmaxCPD("ride", RIDE, [0.1, 0.2, 0.3], STATES | {"ride": ["walk", "bus", "bike"]})


@pytest.mark.parametrize(
    "trip",
    [
        lambda model: model,
        lambda model: model.copy(),
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.do(["rain"]),
    ],
)
def test_softmax_keeps_its_weights_and_table(trip):
    cpd = trip(model_of(*garden().cpds, ride())).get_cpds("ride")
    cpd.reorder_parents(["season", "rain"])
    assert (dict(cpd.weights), cpd.bias) == (RIDE, (0.1, 0.2, 0.3))
    assert cpd.state_names["ride"] == ["walk", "bus", "bike"]
    for rain, season in itertools.product(range(2), range(3)):
        odds = np.exp(np.add(cpd.bias, RIDE["season"][season]) + rain * np.array(RIDE["rain"]))
        assert cpd.values[:, season, rain] == pytest.approx(odds / odds.sum())


def test_softmax_operations():
    cpd = ride()
    reduced = cpd.reduce([("season", "b")], inplace=False)
    assert (dict(reduced.weights), reduced.bias) == ({"rain": RIDE["rain"]}, (0.1, 0.2, 3.3))
    cpd.bias = [5.1, 5.2, 5.3]
    assert cpd == ride()  # a shift of all logits changes nothing
    cpd.marginalize(["rain"])
    assert type(cpd) is TabularCPD
    low, lower = SoftmaxCPD("y", {}, [900, 900, 870]), SoftmaxCPD("y", {}, [0, 0, -600])
    assert low != lower
    assert lower.values[2] == pytest.approx(math.exp(-600) / 2, rel=1e-14, abs=0)
    assert SoftmaxCPD("y", {}, state_names={"y": "abcd"}).values.tolist() == [0.25] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({},), "a bias for each state"),
        (({"x": [1, 2]}, [0, 0, 0]), "3 numbers, or a row of them per state.*'x'"),
        (({"x": 1}, [0, 0, 0]), "weight of 'x'"),
        (({"x": [1, 2, 3]}, 0, {"x": "abc"}), "weight for each state"),
        (({}, [0, 0, 0], {"y": "ab"}), "3 states for 'y'"),
    ],
)
def test_bad_softmax_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        SoftmaxCPD("y", *arguments)

"""The choice that `fit` makes by default, on simulated tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import sbn_pgm as sbn
from sbn_adapters import fit
from sbn_pgm.files.counts import numbers_rows
from sbn_pgm.model.column import Column


def regression(rows, features, classes, kind, seed=0):
    """Rows of a softmax regression on real, binary or rare inputs; the last column is the class."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(0, 2 / features**0.5, (features, classes))
    x = rng.normal(size=(rows, features))
    if kind != "real":
        x, weights = (x > (0 if kind == "binary" else 1.6)).astype(int), 2 * weights
    logs = log_softmax(x @ weights, axis=1)
    return pd.DataFrame(x).assign(y=(logs + rng.gumbel(size=logs.shape)).argmax(axis=1))


def loss_of(result, frame):
    return -sbn.log_prob(result.network, frame).mean()


def chance(result, **row):
    return sbn.predict_proba(result.network, pd.DataFrame([row])).iloc[0, -1]


@pytest.mark.parametrize(
    ("features", "classes", "kind", "sizes"),
    [(6, 2, "binary", (60, 640, 6000)), (20, 12, "real", (200, 800)), (60, 2, "rare", (150, 900))],
)
def test_more_rows_never_hurt_and_logistic_regression_is_never_clearly_ahead(
    features, classes, kind, sizes
):
    frame, inputs = regression(sizes[-1] + 3000, features, classes, kind), list(range(features))
    test, losses = frame[-3000:], []
    for size in sizes:
        train = frame[:size]
        losses.append(loss_of(fit(train, inputs, ["y"], seed=0), test))
        grid = {"C": np.logspace(-2, 2, 5)}
        peer = GridSearchCV(LogisticRegression(), grid, cv=3, scoring="neg_log_loss")
        peer.fit(train[inputs].to_numpy(), train["y"])
        assert losses[-1] < -1.05 * peer.score(test[inputs].to_numpy(), test["y"])
    assert losses == sorted(losses, reverse=True)


@pytest.mark.parametrize("truth", [lambda a, b: a * b > 0, lambda a, b: a**2 + b**2 > 1.4])
def test_hidden_units_are_chosen_for_an_interaction_or_a_ring(truth):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)))
    frame["y"] = truth(frame[0], frame[1])
    result = fit(frame[:200], range(3), ["y"], seed=0)
    assert loss_of(result, frame[200:]) < 0.35
    assert result.candidates.query("chosen")["hidden"].item()


def test_a_lone_strong_effect_is_kept_and_the_idle_inputs_are_not():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.integers(2, size=(1000, 30)))
    net = fit(
        frame.assign(y=frame[0] ^ (rng.random(1000) < 0.05)), range(30), ["y"], hidden=[]
    ).network
    probs = sbn.predict_proba(net, frame[frame[0] == 1])["y", 1]
    assert probs.mean() == pytest.approx(0.95, abs=0.02)
    assert probs.std() < 0.03


def labels(rows=600, seed=0):
    """Three labels, of which b nearly copies a."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    a = rng.random(rows) < expit(x)
    return pd.DataFrame(
        {"x": x, "c": rng.random(rows) < 0.2, "b": a ^ (rng.random(rows) < 0.05), "a": a}
    )


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_links_are_chosen_where_labels_go_together(gaps):
    train = labels().astype(float)
    train[list("cba")] = train[list("cba")].mask(np.random.default_rng(1).random((600, 3)) < gaps)
    result = fit(train, ["x"], list("cba"), seed=0)
    assert [variable.name for variable in result.network.outputs] == list("cba")
    assert result.candidates.query("chosen")["links"].item()
    assert not result.network.causal
    assert result.loss == pytest.approx(loss_of(result, train))
    # The truth has 0.60 nats in a, 0.20 in b and 0.50 in c.
    assert loss_of(result, labels(4000, 1).astype(float)) < 1.33


@pytest.mark.parametrize(
    ("options", "edges"),
    [
        ({"hidden": []}, {"xy"}),
        ({"hidden": [2]}, {"xh", "hy"}),
        ({"hidden": [], "links": True}, {"xy", "yy"}),
        ({"hidden": [2], "direct": True, "links": True}, {"xh", "hy", "xy", "yy"}),
        ({"hidden": [2, 2], "links": True}, {"xh", "hh", "hy", "yy"}),
        ({"direct": False, "links": False}, {"xh", "hy"}),
    ],
)
def test_the_options_set_the_connections(options, edges):
    net = fit(labels(60), ["x"], list("abc"), max_steps=3, seed=0, **options).network
    kinds = net.to_frame().dropna(subset="parent")[["parent", "child"]].map(lambda name: name[0])
    assert set(kinds.replace(list("abc"), "y").sum(axis=1)) == edges
    assert "hidden" not in options or net.inputs[0].squash is None


def test_a_start_of_any_graph_trains_and_stays_causal():
    def network(weight):
        weights = {"a": {"x": weight}, "h": {"a": 2.0}, "b": {"h": 3.0, "a": weight}}
        return sbn.Network.from_graph(weights, {"h": -1.0, "b": -2.0}, ["x"], ["a", "b"])

    frame = sbn.sample(network(2.0), 4000, seed=0)
    net = fit(frame, start=network(-1.0), seed=0).network
    assert (net.graph, net.causal) == (network(1.0).graph, True)
    assert sbn.infer(net).distance(sbn.infer(network(2.0))) < 0.04


def test_a_few_cases_that_all_go_one_way_give_no_certainty():
    cells = {"group": list("aabbcc"), "y": [0, 1] * 3, "n": [0, 6, 25, 15, 0, 1]}
    result = fit(pd.DataFrame(cells)[:4], ["group"], ["y"], weight="n", seed=0)
    assert 0.03 < 1 - chance(result, group="a") < 0.2
    result = fit(pd.DataFrame(cells), ["group"], ["y"], weight="n", seed=0)
    assert chance(result, group="c") < 0.97


def test_only_the_ratios_of_weights_on_individuals_matter():
    frame, options = labels(200), {"hidden": [], "seed": 0}
    weights = np.random.default_rng(0).integers(1, 6, 200)
    first, *others = (
        fit(frame.assign(w=weights * size), ["x"], ["a"], **{option: "w"}, **options).network
        for option, size in [("weight", 0.37), ("weight", 700.3), ("sampling_weight", 1000)]
    )
    for other in others:
        np.testing.assert_allclose(other.parameters, first.parameters, rtol=1e-6)
    with pytest.warns(sbn.DataWarning, match="sampling_weight"):
        fit(frame.assign(w=weights * 1000), ["x"], ["a"], weight="w", **options)


def test_fractions_in_a_table_of_combinations_are_counts():
    frame = pd.DataFrame({"x": list("aabb"), "y": [0, 1] * 2, "w": [900.5, 99.5, 400.5, 599.5]})
    assert chance(fit(frame, ["x"], ["y"], weight="w"), x="a") == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("hidden", [None, []])
def test_one_wild_value_does_not_flatten_the_curve(hidden):
    rng = np.random.default_rng(0)
    age = np.append(rng.uniform(20, 80, 1000), 999_999)
    frame = pd.DataFrame({"age": age, "y": rng.random(1001) < expit((age - 50) / 5)})
    result = fit(frame, ["age"], ["y"], hidden=hidden, seed=0)
    assert chance(result, age=25.0) < 0.02 < 0.98 < chance(result, age=75.0)


def test_whole_numbers_have_a_trend_that_reaches_a_rare_one():
    rng = np.random.default_rng(0)
    kids = np.append(rng.integers(6, size=400), 8)
    frame = pd.DataFrame({"kids": kids, "y": rng.random(401) < expit(kids - 2.5)})
    result = fit(frame.assign(y=frame["y"].where(kids < 8)), ["kids"], ["y"], hidden=[])
    assert chance(result, kids=8) > chance(result, kids=5) > 0.8
    with pytest.warns(sbn.DataWarning, match="nearest"):
        assert chance(result, kids=11) == chance(result, kids=8)


@pytest.mark.parametrize("is_real", [False, True])
def test_a_confounder_with_gaps_leaves_no_false_effect(is_real):
    rng = np.random.default_rng(0)
    z = rng.normal(size=6000) if is_real else rng.choice([-1.0, 1.0], 6000)
    frame = pd.DataFrame({"z": z, "t": z + rng.logistic(size=6000) > 0})
    frame["y"] = 1.5 * z + rng.logistic(size=6000) > 0
    frame.loc[rng.random(6000) < 0.3, "z"] = np.nan
    options = {"hidden": [], "weight_scale": np.inf}
    with_gaps, without = (
        fit(rows, ["z", "t"], ["y"], **options).network.to_frame().query("parent == 't'")
        for rows in (frame, frame.assign(z=z))
    )
    assert with_gaps["weight"].item() == pytest.approx(without["weight"].item(), abs=0.1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (range(1, 6), True),
        (range(892, 1200), True),
        (np.random.default_rng(0).permutation(400)[:250], True),
        ([10, 20, 30, 45], False),
        (np.sort(np.random.default_rng(0).choice(10**6, 200, replace=False)), False),
        (np.arange(200) // 2, False),
    ],
)
def test_row_numbers_are_known_by_their_values(values, expected):
    assert numbers_rows(Column("record", pd.Series(values))) == expected

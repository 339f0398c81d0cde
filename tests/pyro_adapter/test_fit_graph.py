import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logsumexp

import sbn_pgm as sbn
from sbn_adapters import fit
from sbn_pgm.learning import graphs

PROFILES = np.array([[0.1] * 6, [0.85, 0.85, 0.85, 0.15, 0.15, 0.15], [0.9] * 6])
ITEMS = list("abcdef")


def answers(count):
    rng = np.random.default_rng(0)
    classes = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(rng.random((count, 6)) < PROFILES[classes], columns=ITEMS).astype(int)


def classes(frame, count, **options):
    edges, hidden = [("class", item) for item in ITEMS], [sbn.Variable("class", range(count))]
    return fit(frame, [], ITEMS, graph=edges, hidden=hidden, weight_scale=math.inf, **options)


def test_latent_classes_have_the_likelihood_and_errors_of_a_plain_formula():
    frame = answers(1500)
    results = [classes(frame, count, seed=0) for count in (2, 3, 4)]
    assert [result.free_parameters for result in results] == [13, 20, 27]
    assert np.argmin([result.bic for result in results]) == 1
    table, y = results[1].coefficients(), frame.to_numpy()

    def loss(coefficients):
        items = coefficients[2:].reshape(6, 3)
        logits = items[:, :1] + np.pad(items[:, 1:], [(0, 0), (1, 0)])
        logs = y @ log_expit(logits) + (1 - y) @ log_expit(-logits)
        return -logsumexp(logs + log_softmax(np.r_[0, coefficients[:2]]), axis=1).sum()

    best = table["estimate"].to_numpy()
    assert minimize(loss, best).fun == pytest.approx(-results[1].log_likelihood, abs=1e-4)
    steps = 1e-3 * np.eye(20)
    hessian = [
        [
            loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)
            for a in steps
        ]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(np.divide(hessian, 4e-6)).diagonal())
    np.testing.assert_allclose(table["standard_error"], errors, rtol=1e-3)
    # The classes are sorted, so another seed gives the same table.
    np.testing.assert_allclose(
        classes(frame, 3, seed=1).coefficients()["estimate"], best, atol=1e-3
    )


def test_starts_on_a_sample_end_at_the_peak_of_all_rows(monkeypatch):
    frame = answers(3000)
    whole = classes(frame, 3, seed=0).log_likelihood
    monkeypatch.setattr(graphs, "_SEARCH_ROWS", 60)
    assert classes(frame, 3, seed=0).log_likelihood == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize("dear_seconds", [0.2, 0])
def test_a_graph_with_real_inputs_and_gaps_is_recovered(dear_seconds, monkeypatch):
    monkeypatch.setattr(graphs, "_DEAR_SECONDS", dear_seconds)
    weights = {"skill": {"age": 0.05}, "d": {"a": -1.0, "age": -0.03}}
    weights |= {item: {"skill": 3.0} for item in "abc"}
    biases = {"skill": -2.0, "a": -1.5, "b": -1.5, "c": -1.5, "d": 1.0}
    truth = sbn.Network.from_graph(weights, biases, [sbn.Real("age")], list("abcd"))
    rng = np.random.default_rng(0)
    frame = sbn.sample(truth, 1, pd.DataFrame({"age": rng.normal(40, 15, 3000)}), seed=0)
    frame = frame.assign(a=frame["a"].mask((frame["b"] == 1) & (rng.random(3000) < 0.4)))
    edges = nx.DiGraph([(parent, child) for child in weights for parent in weights[child]])
    result = fit(frame, ["age"], list("abcd"), graph=edges, hidden=["skill"], seed=0)
    net = result.network
    assert net.causal
    assert result.log_likelihood == pytest.approx(sbn.log_prob(net, frame).sum())
    assert result.log_likelihood > sbn.log_prob(truth, frame).sum()
    np.testing.assert_allclose(net.parameters, truth.parameters, rtol=0.25)
    ages = frame[["age"]][:50]
    older, younger = (sbn.predict_proba(truth, ages + step).mean()[1::2] for step in (0.5, -0.5))
    np.testing.assert_allclose(result.effects(ages)["estimate"], older - younger, atol=0.002)


def test_a_graph_that_chains_cannot_train_is_scored_by_estimates():
    frame = answers(300)
    result = classes(frame, 3, seed=0, estimator="sampled")
    assert not result.loss_is_exact
    assert result.log_likelihood == pytest.approx(sbn.log_prob(result.network, frame).sum(), abs=8)


@pytest.mark.parametrize("estimator", ["exact", "sampled"])
def test_ctrl_c_keeps_the_best_start(estimator, monkeypatch):
    starts, draw = iter(range(3)), graphs.random_start

    def interrupting(*arguments):
        if next(starts, None) is None:
            raise KeyboardInterrupt
        return draw(*arguments)

    monkeypatch.setattr(graphs, "random_start", interrupting)
    result = classes(answers(500), 2, seed=0, estimator=estimator)
    assert result.stopped == "interrupted"
    assert result.loss < 3.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": [("skill", "a")]}, "'skill'.*hidden"),
        ({"graph": ["ab"]}, "pairs"),
        ({"graph": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"graph": [("a", "c")]}, "no parent for the input"),
        ({"graph": [("a", "b")], "hidden": [4]}, "names and not widths"),
        ({"graph": [("a", "b")], "hidden": ["a"]}, "more than once"),
        ({"graph": [("a", "b")], "links": True}, "links or graph"),
        ({"hidden": ["skill"]}, "graph="),
    ],
)
def test_bad_graphs(options, message):
    with pytest.raises(ValueError, match=message):
        fit(answers(50), ["c"], ["a", "b"], **options)


def test_a_single_latent_class_makes_the_items_independent(tmp_path):
    rows, one = answers(300), sbn.Variable("class", range(1))
    edges = [("class", item) for item in ITEMS]
    result = fit(rows, [], ITEMS, graph=edges, hidden=[one], weight_scale=math.inf, seed=0)
    on = rows.mean().to_numpy()
    expected = 300 * (on @ np.log(on) + (1 - on) @ np.log1p(-on))
    assert result.bic == pytest.approx(6 * math.log(300) - 2 * expected)
    assert result.coefficients()["estimate"].tolist() == pytest.approx(np.log(on / (1 - on)), 1e-3)
    sbn.save(result.network, tmp_path / "one.sbn")
    shares = sbn.predict_proba(sbn.load(tmp_path / "one.sbn"), rows, given=ITEMS, variables="class")
    assert (shares == 1).all(axis=None)

"""Draws and predictions given some outputs, in networks too wide for exact inference."""

import hypothesis
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import sbn_pgm as sbn
from benchmarks import families
from sbn_pgm.inference.questions import Question
from sbn_pgm.inference.sampling import conditional
from sbn_pgm.inference.sampling.conditional import Drawing
from sbn_pgm.model.prior import IndependentPrior, JointPrior, Prior
from tests.inference.cases import enumerate_query
from tests.reference import networks, random_network, seeds


def joined(widths, copies, scale):
    """A network of independent parts that exact inference cannot take apart, and its first part.

    Inputs and outputs are numbered part after part, so those of the first keep their names.
    """
    rng = np.random.default_rng(0)
    nets = [sbn.Network(families.random_layers(widths, scale, rng)) for _ in range(copies)]
    cases = [families.solved(net, sbn.sample(net, 1, seed=rng)) for net in nets]
    whole = families.side_by_side(cases, rng)
    return whole.net, whole.frame.iloc[0], nets[0]


def assert_means_follow(draws, part, names, given, tolerance):
    exact = [sbn.query(part, name, given)[1] for name in names]
    np.testing.assert_allclose(draws[names].mean(), exact, atol=tolerance)
    unconditional = [sbn.query(part, name)[1] for name in names]
    assert np.abs(np.subtract(exact, unconditional)).max() > 1.5 * tolerance


@pytest.mark.parametrize("way", ["by_elimination", "by_rejection", "by_chains"])
@pytest.mark.parametrize("kind", ["independent", "joint", "mixed"])
def test_each_way_draws_from_the_posterior(way, kind):
    inputs = [sbn.Variable("a", range(3)), sbn.Variable("b")]
    outputs = [sbn.Variable("c", range(3)), sbn.Variable("d")]
    independent = IndependentPrior(inputs, [[0.2, 0.3, 0.5], [0.7, 0.3]])
    joint = JointPrior(inputs, np.array([[0, 1], [2, 0]]), np.array([0.6, 0.4]))
    priors = {"independent": independent, "joint": joint}
    prior = priors.get(kind) or Prior(
        joint.variables, independent.tree, joint.positions, joint.probs, 0.5
    )
    net = random_network([4, 3, 2, 4], inputs=inputs, outputs=outputs, prior=prior)
    given, rng = {"c": 1, "h2_1": 1}, np.random.default_rng(0)
    drawing = Drawing(net, Question(net, (), given).findings, np.array([10_000]), rng)
    drawing.run(getattr(drawing, way))
    cells = np.column_stack([drawing.x.astype(int), drawing.positions[:, [2, 6]]])
    shares = np.bincount(np.ravel_multi_index(cells.T, (3, 2, 2, 2)), minlength=24) / 10_000
    np.testing.assert_allclose(shares, sbn.query(net, ["a", "b", "h1_1", "h2_2"], given), atol=0.02)


def test_elimination_draws_more_than_fits_in_memory_at_once(monkeypatch):
    monkeypatch.setattr(conditional, "_CHUNK_VALUES", 1000)
    net, given = random_network([2, 3, 2]), {"y1": 1}
    draws = sbn.sample(net, 5003, given, hidden=True, seed=0)
    assert (len(draws), draws.attrs["method"]) == (5003, "elimination")
    assert (draws["y1"] == 1).all()
    assert draws["h1_1"].mean() == pytest.approx(sbn.query(net, "h1_1", given)[1], abs=0.03)


def test_forty_open_inputs_and_thirty_two_open_outputs():
    net, row, part = joined([4, 4, 4], copies=10, scale=2.5)
    given = row.iloc[40:48].to_dict()
    draws = sbn.sample(net, 3000, given, seed=0, hidden=True)
    assert draws.shape == (3000, 120)
    assert (draws[list(given)] == pd.Series(given)).all(axis=None)
    assert_means_follow(draws, part, ["x1", "x2", "x3", "x4", "h1_1"], row.iloc[40:44], 0.04)


def test_half_of_the_outputs_complete_the_rest_by_chains_that_say_so(monkeypatch):
    net, row, part = joined([0, 5, 16], copies=12, scale=1.5)
    given, own = row.iloc[::2], row.iloc[:16:2]
    draws = sbn.sample(net, 400, given, seed=0, hidden=True)
    assert (draws.attrs["exact"], draws.attrs["method"]) == (False, "Markov chain")
    assert draws.attrs["effective_samples"] > 100
    open_outputs = list(row.index[1:16:2])
    assert_means_follow(draws, part, open_outputs + list(part.hidden_names), own, 0.1)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    assert draws.equals(sbn.sample(net, 400, given, seed=0, hidden=True))

    predicted = sbn.predict_proba(net, given.to_frame().T, given=list(given.index), seed=0)
    assert not predicted.attrs["exact"]
    for name in open_outputs:
        error = predicted[name, 1].item() - sbn.query(part, name, own)[1]
        assert abs(error) < 4 * predicted.attrs["standard_error"] < 0.3


def test_draws_given_a_needle_show_its_cause():
    case = families.wide_needle(np.random.default_rng(0), families.needle_of(4, -5))
    draws = sbn.sample(case.net, 50, case.frame.iloc[0], seed=0, hidden=True)
    assert draws[["h1_1", "h1_4", "h2_1"]].mean(axis=None) > 0.9


def test_a_real_input_must_be_given_and_comes_back():
    net = sbn.Network([([[2.0]], [0.0]), ([[3.0]], [-1.0])], [sbn.Real("dose")])
    draws = sbn.sample(net, 20_000, {"dose": -0.5, "y1": 1}, seed=0, hidden=True)
    assert draws.attrs["exact"]
    assert (draws["dose"] == -0.5).all()
    on, off = expit(-1) * expit(2), expit(1) * expit(-1)
    assert draws["h1_1"].mean() == pytest.approx(on / (on + off), abs=0.015)
    with pytest.raises(ValueError, match="dose"):
        sbn.sample(net, 1, {"y1": 1})


@hypothesis.given(networks(scales=(1, 8, 60), categorical=True), seeds)
def test_elimination_is_exact_for_any_evidence(net, seed):
    rng, last = np.random.default_rng(seed), net.outputs[-1]
    given = {name: int(rng.integers(2)) for name in net.hidden_names if rng.random() < 0.2}
    given[last.name] = last.states[-1]
    draws = sbn.sample(net, 4000, given, seed=0, hidden=True)
    assert draws.attrs["exact"]
    asked = [name for name in rng.permutation(draws.columns).tolist() if name not in given][:2]
    if asked:
        exact = enumerate_query(net, asked, given)
        counts = draws[asked].value_counts()
        shares = [counts.get(cell if len(asked) > 1 else (cell,), 0) / 4000 for cell in exact.index]
        np.testing.assert_allclose(shares, exact, atol=0.035)


def test_hidden_units_behind_a_very_rare_output_of_a_construction():
    target = np.random.default_rng(0).dirichlet(np.ones(16), 16)
    target[:, -1] *= 1e-30
    net = sbn.construct(target / target.sum(axis=1, keepdims=True))
    given = {variable.name: 1 for variable in net.outputs}
    draws = sbn.sample(net, 4000, given, seed=0, hidden=True)
    assert draws.attrs == {"exact": True, "method": "elimination"}
    names = ["x1", *net.hidden_names[::9]]
    exact = [sbn.query(net, name, given)[1] for name in names]
    np.testing.assert_allclose(draws[names].mean(), exact, atol=0.03)


@pytest.mark.filterwarnings("error")
def test_many_real_inputs_keep_their_places_without_a_warning():
    reals = [sbn.Real(f"r{i}") for i in range(120)]
    inputs = [*reals[:60], sbn.Variable("size", ["small", "large"]), *reals[60:]]
    net = sbn.Network([(np.zeros((1, 121)), [0.0])], inputs)
    values = {real.name: float(i) for i, real in enumerate(reals)}
    draws = sbn.sample(net, 3, values, seed=0)
    assert list(draws) == [variable.name for variable in net.inputs + net.outputs]
    assert draws[[*values]].to_numpy().tolist() == [[*values.values()]] * 3

"""Draws and estimates on any graph, against plain enumeration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.questions import Question, observed_rows
from sbn_pgm.inference.sampling.conditional import Drawing
from sbn_pgm.inference.sampling.evidence import KEEP_STATES, Evidence
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.model import Prior
from sbn_pgm.model.smoothing import estimate_prior
from sbn_pgm.model.tree import Tree
from tests.bayesian_networks import shipped
from tests.graph_reference import diagnosis, models, random_model
from tests.inference.test_sampling import assert_drawn_from, tally
from tests.reference import random_network, seeds


def random_roles(model, rng):
    """Some variables to ask for, and `given`, `likelihood` and `do` for others, as positions."""
    variables = [model.discrete[i] for i in rng.permutation(len(model.discrete))]
    asked, given, soft, do = variables[:2], {v.name: rng.normal() for v in model.reals}, {}, {}
    for variable in variables:
        role = rng.choice(["open", "given", "soft", "do"], p=[0.2, 0.45, 0.2, 0.15])
        if role == "soft":
            soft[variable.name] = rng.random(variable.size) + np.eye(variable.size)[0] / 2
            soft[variable.name][-1] *= rng.random() < 0.7
        elif role != "open" and variable not in asked:
            (given if role == "given" else do)[variable.name] = int(rng.integers(variable.size))
    return asked, given, soft, do


def assert_mean_weight(log_weights, exact):
    ratios = np.exp(log_weights - exact)
    assert abs(ratios.mean() - 1) < 5 * ratios.std() / len(ratios) ** 0.5 + 1e-4


@settings(max_examples=40)
@given(models(), seeds, st.booleans())
def test_samples_follow_the_posterior_under_soft_evidence_and_interventions(model, seed, hidden):
    asked, seen, soft, do = random_roles(model, np.random.default_rng(seed))
    options = {"likelihood": soft, "do": model.labelled(do), "hidden": hidden, "seed": 0}
    draws = sbn.sample(model.network(), 5000, model.labelled(seen), **options)
    assert draws.attrs["exact"]
    for name, cell in model.labelled(seen | do).items():
        assert (not hidden and name not in draws) or (draws[name] == cell).all()
    if asked := [variable for variable in asked if variable.name in draws]:
        exact = model.posterior([v.name for v in asked], seen, soft, do)
        assert_drawn_from(tally(draws, asked), exact)


@settings(max_examples=25)
@given(models(), seeds)
def test_each_row_of_a_frame_gets_its_own_posterior(model, seed):
    frame, rows = model.random_rows(3, seed, gaps=0.5)
    frame, rows = frame.iloc[[0, 1, 0, 2]].set_axis(list("dcba")), [rows[i] for i in (0, 1, 0, 2)]
    draws = sbn.sample(model.network(), 3000, frame.assign(note="ignored"), hidden=True, seed=0)
    assert draws.index.equals(frame.index.repeat(3000))
    asked = model.discrete[:: max(1, len(model.discrete) // 3)]
    for label, row in zip("dcba", rows, strict=True):
        exact = model.posterior([v.name for v in asked], row)
        assert_drawn_from(tally(draws.loc[label], asked), exact)


@settings(max_examples=40)
@given(models(scales=(1.0,)), seeds, st.sampled_from(Path))
def test_every_path_weighs_soft_evidence_rightly_and_sweeps_keep_the_posterior(model, seed, path):
    rng, net, count = np.random.default_rng(seed), model.network(), 3000
    asked, seen, soft, _ = random_roles(model, rng)
    soft = {name: weights / weights.max() for name, weights in soft.items()}
    question = Question(net, [v.name for v in asked], model.labelled(seen), soft)
    evidence, rows = Evidence(question.net, question.findings), np.zeros(count, np.int64)
    if evidence.has_evidence[0]:
        inputs = {v.name: seen[v.name] for v in model.inputs if v.name in seen}
        exact = model.log_table([], seen, soft) - model.log_table([], inputs)
        assert_mean_weight(evidence.draw(rows, path, 12, rng).log_weights, exact)

        drawing = Drawing(question.net, question.findings, np.array([count]), rng)
        drawing.run(drawing.by_elimination)
        states = np.empty(count, evidence.state_type)
        states["x"], states["positions"] = drawing.x, drawing.positions
        evidence.advance(rows, states, 3, rng)
        cells = np.hstack([states["x"], states["positions"][:, drawing.x.shape[1] :]])
        counts = np.zeros([v.size for v in asked], np.int64)
        np.add.at(counts, tuple(cells[:, question.nodes].astype(int).T), 1)
        assert_drawn_from(counts, model.posterior([v.name for v in asked], seen, soft))


@settings(max_examples=25)
@given(models(scales=(1.0,)), seeds, st.sampled_from(Path))
def test_rows_with_different_gaps_share_a_run(model, seed, path):
    net, (frame, rows) = model.network(), model.random_rows(4, seed)
    evidence = Evidence(net, Findings.of_rows(net.graph, *observed_rows(net, frame)))
    if len(informed := np.flatnonzero(evidence.has_evidence)):
        drawn = evidence.draw(informed.repeat(2000), path, 12, np.random.default_rng(0))
        for row, logs in zip(informed, drawn.log_weights.reshape(-1, 2000), strict=True):
            assert_mean_weight(logs, model.log_prob(rows[row]))


@pytest.mark.parametrize(("share", "latent"), [(0, 0), (0.5, 0), (0, 1)])
def test_chains_move_coded_inputs_under_a_tree_prior(share, latent):
    rng, sizes = np.random.default_rng(0), [3, 2, 2, 4, 2][: 4 + latent]
    inputs = [sbn.Variable(f"x{i}", range(size)) for i, size in enumerate(sizes[:4])]
    parents = [4 if latent else -1, 0, 1, 0, -1][: len(sizes)]
    tables = [
        rng.dirichlet(np.ones(size), [*sizes, 1][parent])
        for size, parent in zip(sizes, parents, strict=True)
    ]
    prior = Prior(inputs, Tree(parents, tables), [[2, 1, 0, 3], [0, 0, 0, 1]], [0.4, 0.6], share)
    net = random_network([6, 3, 4], inputs=inputs, prior=prior)
    question = Question(net, (), {"x2": 0, "y1": 1, "y2": 0, "y3": 1})
    evidence = Evidence(net, question.findings)
    drawn = evidence.draw(np.zeros(20_000, np.int64), Path.OUTPUTS, 10, rng, KEEP_STATES)
    assert_mean_weight(
        drawn.log_weights, np.log(sbn.query(net, ["y1", "y2", "y3"], {"x2": 0})[1, 0, 1])
    )
    cells = np.ravel_multi_index(drawn.records["x"][:, 0, [0, 1, 3]].astype(int).T, (3, 2, 4))
    shares = np.bincount(cells, softmax(drawn.log_weights), 24)
    exact = sbn.query(net, ["x0", "x1", "x3"], {"x2": 0, "y1": 1, "y2": 0, "y3": 1})
    np.testing.assert_allclose(shares, exact, atol=0.012)


def test_soft_evidence_on_binary_codes():
    sides = {side: [sbn.Variable(f"{side}{i}", range(3)) for i in (0, 1)] for side in ("x", "y")}
    net = random_network([4, 3, 4], inputs=sides["x"], outputs=sides["y"])
    soft = {"x0": [1, 0.2, 0], "y0": [0, 0.3, 1], "h1_1": [0.4, 1]}
    evidence = Evidence(net, Question(net, (), {"y1": 2}, soft).findings)
    rows, rng = np.zeros(20_000, np.int64), np.random.default_rng(0)
    drawn = evidence.draw(rows, Path.TOGETHER, 20, rng, KEEP_STATES)
    states, weights = drawn.records[:, 0], softmax(drawn.log_weights)
    cells = 3 * states["x"][:, 0].astype(int) + states["positions"][:, -2]
    exact = sbn.query(net, ["x0", "y0"], {"y1": 2}, likelihood=soft)
    np.testing.assert_allclose(np.bincount(cells, weights, 9), exact, atol=0.02)


def test_a_missing_real_input_is_drawn_given_the_outputs_too():
    inputs = [sbn.Real("a", mean=0.0), sbn.Real("b", mean=0.0)]
    weights = {"cause": {"a": 3.0}, "y": {"cause": 4.0}}
    net = sbn.Network.from_graph(weights, {"y": -2.0}, inputs, ["y"])
    a = np.random.default_rng(0).normal(size=(2000, 2)) @ [[1, 0.6], [0, 0.8]]
    net = net.with_prior(estimate_prior(inputs, a, np.ones(len(a))))
    rows = pd.DataFrame({"a": np.nan, "b": [0.5, 0.5], "y": [None, 0]})
    draws = sbn.sample(net, 20_000, rows, seed=0)
    prior = draws.loc[0, "a"].to_numpy()
    assert prior.mean() == pytest.approx(0.3, abs=0.05)
    off = expit(3 * prior) * expit(-2) + expit(-3 * prior) * expit(2)
    assert draws.loc[1, "a"].mean() == pytest.approx(np.average(prior, weights=off), abs=0.03)
    evidence = Evidence(net, Findings.of_rows(net.graph, *observed_rows(net, rows[1:])))
    rng = np.random.default_rng(0)
    drawn = evidence.draw(np.zeros(5000, np.int64), Path.OUTPUTS, 20, rng, KEEP_STATES)
    assert np.exp(drawn.log_weights).mean() == pytest.approx(off.mean(), abs=0.01)
    mean = drawn.records["x"][:, 0, 0] @ softmax(drawn.log_weights)
    assert mean == pytest.approx(draws.loc[1, "a"].mean(), abs=0.05)


def test_the_hidden_units_of_a_bayesian_network_follow_its_evidence():
    net, given = construct_from_pgmpy(shipped("asia")), {"xray": "yes", "asia": "yes"}
    draws = sbn.sample(net, 3000, given, hidden=True, seed=0)
    assert draws.attrs["exact"]
    for variable in [*net.hidden[::3], *(v for v in net.outputs if v.name not in given)]:
        assert_drawn_from(tally(draws, [variable]), sbn.query(net, variable.name, given))


def test_three_standard_errors_cover_the_truth_on_random_graphs():
    covered = []
    for seed in range(12):
        model, rng = random_model(seed, hidden=3, outputs=4, scale=2.5), np.random.default_rng(seed)
        net, options = model.network(), {"samples": 2000, "seed": 0, "force_sampling": True}
        frame, rows = model.random_rows(5, seed)
        asked, seen, soft, do = random_roles(model, rng)
        names = [variable.name for variable in asked]
        roles = {"given": model.labelled(seen), "likelihood": soft, "do": model.labelled(do)}
        for result, exact in [
            (sbn.estimate_log_prob(net, frame, **options), [*map(model.log_prob, rows)]),
            (
                sbn.estimate_query(net, names, **roles, **options),
                model.posterior(names, seen, soft, do),
            ),
        ]:
            assert result["standard_error"].median() < 0.25
            errors = abs(result["estimate"] - np.ravel(exact))
            covered += list(errors <= 3 * result["standard_error"] + 1e-12)
    assert np.mean(covered) > 0.97


def test_a_frame_takes_interventions_and_refuses_what_is_unclear():
    net, rows = diagnosis().network(), pd.DataFrame({"age": [30, 70], "test": [1, None]})
    roles = {"do": {"fever": 0, "season": "winter"}, "likelihood": {"flu": [1, 0.5]}}
    draws = sbn.sample(net, 20_000, rows, hidden=True, seed=0, **roles)
    assert list(draws) == ["season", "age", "flu", "fever", "test"]
    assert (draws[["season", "fever"]] == ["winter", 0]).all(axis=None)
    for label, row in rows.iterrows():
        assert_drawn_from(tally(draws.loc[label], net.hidden), sbn.query(net, "flu", row, **roles))
    assert sbn.sample(net, 3, rows[:0]).shape == sbn.sample(net, 0, rows).shape == (0, 4)
    for frame, options, message in [
        (rows, {"do": {"test": 1}}, "twice"),
        (rows.assign(fevre=1), {}, "fever"),
        (rows.assign(age=[30, None]), {}, "age"),
    ]:
        with pytest.raises(ValueError, match=message):
            sbn.sample(net, 1, frame, **options)

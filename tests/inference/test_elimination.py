import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_expit, logsumexp

import sbn_pgm as sbn
from sbn_pgm.inference.exact.choice import eliminating
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.elimination import rows as splitting
from sbn_pgm.inference.exact.elimination.tree import Tree
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.inference.questions import observed_rows
from tests.graph_reference import diagnosis, models, random_model
from tests.reference import networks, seeds

ROUTES = [None, "elimination", "product", "running sums", "likely states"]


def random_question(variables, rng, settable):
    """Asked names, and dicts of given positions, likelihoods and set positions."""
    first, *others = (variables[i] for i in rng.permutation(len(variables)))
    asked, seen, soft, do = [first.name], {}, {}, {}
    for variable, role in zip(others, rng.integers(7, size=len(others)), strict=True):
        if role in (0, 1):
            asked.append(variable.name)
        if role in (1, 2):
            soft[variable.name] = rng.random(variable.size) ** 8 * 5
            soft[variable.name][1:] *= rng.random(variable.size - 1) < 0.7
        if role == 3 or (role == 4 and variable in settable):
            (seen if role == 3 else do)[variable.name] = int(rng.integers(variable.size))
    return asked, seen, soft, do


@given(models(scales=(1.5, 30, 400)), seeds)
def test_any_query_on_any_graph_is_that_of_enumeration(model, seed):
    rng = np.random.default_rng(seed)
    asked, seen, soft, do = random_question(model.discrete, rng, model.discrete)
    seen |= {variable.name: rng.normal() for variable in model.reals}
    found = sbn.query(
        model.network(), asked, model.labelled(seen), likelihood=soft, do=model.labelled(do)
    )
    assert found.to_numpy() == pytest.approx(
        model.posterior(asked, seen, soft, do).ravel(), abs=1e-10
    )


@given(
    networks(max_width=3, scales=(1.5, 30), categorical=True), seeds, st.sampled_from(ROUTES[2:])
)
def test_layers_and_elimination_agree_on_soft_evidence_and_interventions(net, seed, route):
    variables = list(net.graph.variables)
    asked, seen, soft, do = random_question(variables, np.random.default_rng(seed), variables)
    states = {variable.name: variable.states for variable in variables}
    seen, do = ({name: states[name][k] for name, k in side.items()} for side in (seen, do))
    ours, theirs = (
        sbn.query(net, asked, seen, likelihood=soft, do=do, route=name).to_numpy()
        for name in (route, "elimination")
    )
    assert ours == pytest.approx(theirs, abs=1e-9)


@given(models(max_reals=0))
def test_the_whole_table_of_any_graph(model):
    inputs, outputs = ([v.name for v in side] for side in (model.inputs, model.outputs))
    probs = sbn.infer(model.network()).probs
    joint = model.posterior(inputs + outputs).reshape(probs.shape)
    assert probs == pytest.approx(joint / joint.sum(axis=1, keepdims=True), abs=1e-12)


@given(models(scales=(1.5, 400)), seeds)
def test_rows_with_gaps_keep_their_relative_accuracy(model, seed):
    frame, rows = model.random_rows(8, seed)
    expected = [model.log_prob(row) for row in rows]
    assert sbn.log_prob(model.network(), frame) == pytest.approx(expected, rel=1e-12, abs=1e-10)


@pytest.mark.parametrize("split", ["one batch", "listed gaps", "a batch a pattern"])
@given(model=models(scales=(1.5, 400)), seed=seeds)
def test_every_goal_under_every_way_to_split_the_rows(monkeypatch, split, model, seed):
    if split != "one batch":
        # A batch of all rows is made to look too large, as it would be in a wide graph.
        is_small = lambda _, batch: batch._listed or not np.ptp(batch._patterns.numbers[batch.rows])  # noqa: E731
        monkeypatch.setattr(splitting.Elimination, "_is_affordable", lambda *a: bool(is_small(*a)))
        monkeypatch.setattr(splitting, "_MAX_WAYS", 4096 if split == "listed gaps" else 0)
    net, (frame, rows), rng = (
        model.network(),
        model.random_rows(6, seed),
        np.random.default_rng(seed),
    )
    names = [model.discrete[i].name for i in rng.permutation(len(model.discrete))[:3]]
    findings = Findings.of_rows(net.graph, *observed_rows(net, frame))
    answers = {
        goal: eliminating(net, findings, [*map(net.graph.node, names)], goal, draws=2000).run(
            net.parameters, rng=rng
        )
        for goal in Goal
    }
    for i, row in enumerate(rows):
        joint = model.posterior(names, row)
        marginals = [model.posterior([name], row) for name in names]
        assert answers[Goal.EVIDENCE].log_probs[i] == pytest.approx(model.log_prob(row), abs=1e-9)
        assert answers[Goal.JOINT].values[i] == pytest.approx(joint.ravel(), abs=1e-10)
        assert answers[Goal.MARGINALS].values[i] == pytest.approx(
            np.concatenate(marginals), abs=1e-10
        )
        assert joint[*answers[Goal.MODE].values[i]] == pytest.approx(joint.max(), abs=1e-10)
        draws = answers[Goal.DRAWS].values[i]
        drawn = draws[0] >= 0
        expected = joint.sum(tuple(np.flatnonzero(~drawn)))
        counts = np.zeros(expected.shape)
        np.add.at(
            counts.reshape(-1),
            np.ravel_multi_index(tuple(draws[:, drawn].T), counts.shape)
            if drawn.any()
            else np.zeros(2000, int),
            1,
        )
        assert counts / 2000 == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("seed", range(4))
def test_gradients_on_a_graph_are_those_of_finite_differences(seed):
    model = random_model(seed, inputs=0, reals=2, density=0.7)
    net = model.network()
    x, y = observed_rows(net, model.random_rows(5, seed)[0])
    likelihood = Likelihood(net.graph, net.inputs, net.outputs, x, y, input_gradients=True)
    arguments = [torch.tensor(values, requires_grad=True) for values in (net.parameters, x)]
    assert likelihood(arguments[0], x=arguments[1]).detach() == pytest.approx(
        likelihood(net.parameters)
    )
    assert torch.autograd.gradcheck(lambda p, x: likelihood(p, x=x), arguments, fast_mode=True)


def linked_outputs(count, rng):
    weights, biases = np.tril(rng.normal(0, 0.5, (count, count)), -1), rng.normal(size=count)
    named = {i: dict(enumerate(weights[i, :i])) for i in range(count)}
    return sbn.Network.from_graph(named, dict(enumerate(biases))), weights, biases


def test_eighty_linked_outputs_with_scattered_gaps():
    rng = np.random.default_rng(0)
    net, weights, biases = linked_outputs(80, rng)
    y, gaps = rng.integers(2, size=(300, 80)), rng.integers(80, size=300)

    def complete(y):
        return log_expit((2 * y - 1) * (y @ weights.T + biases)).sum(axis=1)

    assert sbn.log_prob(net, pd.DataFrame(y)) == pytest.approx(complete(y), abs=1e-10)
    is_gap = np.arange(80) == gaps[:, None]
    expected = logsumexp([complete(np.where(is_gap, state, y)) for state in (0, 1)], axis=0)
    assert sbn.log_prob(net, pd.DataFrame(y).mask(is_gap)) == pytest.approx(expected, abs=1e-10)


def test_a_graph_past_the_limits_is_planned_and_refused():
    net = linked_outputs(80, np.random.default_rng(0))[0]
    assert (sbn.plan(net, 10).route, sbn.plan(net, 10).fits) == ("elimination", True)
    assert not sbn.plan(net, 79).fits
    assert not sbn.plan(net).fits
    with pytest.raises(sbn.TooLargeError, match="estimate_query"):
        sbn.query(net, 79)


def test_thousands_of_observations_do_not_underflow():
    weights = {"cause": {}} | {i: {"cause": 0.001} for i in range(3000)}
    weights |= {-i: {-i + 1 if i > 1 else "cause": 1e-9} for i in range(1, 3)}
    net = sbn.Network.from_graph(weights, dict.fromkeys(range(3000), -5.0), hidden=["cause"])
    log_odds = 3000 * (log_expit(-4.999) - log_expit(-5.0))
    assert sbn.query(net, "cause", dict.fromkeys(range(3000), 1))[1] == pytest.approx(
        expit(log_odds)
    )


def test_a_sparse_layered_network_too_wide_for_its_layers_is_eliminated():
    band = np.eye(60) + np.eye(60, k=1)
    net = sbn.Network([(np.zeros((60, 0)), np.zeros(60)), (band, np.zeros(60))])
    seen = {f"y{i}": 1 for i in range(1, 61)}
    assert sbn.plan(net, "h1_1", seen).route == "elimination"
    step = expit(np.add.outer([0, 1], [0, 1]))
    expected = np.linalg.matrix_power(step, 59) @ expit([0, 1])
    assert sbn.query(net, "h1_1", seen).to_numpy() == pytest.approx(expected / expected.sum())


def test_setting_an_input_leaves_the_others_their_distribution():
    kernel = sbn.Kernel(
        [[0.5, 0.5], [0.5, 0.5], [0.9, 0.1], [0.1, 0.9]], prior=[0.45, 0.05, 0.05, 0.45]
    )
    net = sbn.construct(kernel)
    assert sbn.query(net, "y1", do={"x1": 1})[1] == pytest.approx(0.5)
    assert sbn.query(net, "y1", {"x1": 1})[1] == pytest.approx(0.82)


@pytest.mark.parametrize("name", ["y1", "h1_1"])
def test_our_own_edges_are_no_causes(tmp_path, name):
    sbn.save(sbn.construct([[0.1, 0.2, 0.3, 0.4]] * 2), tmp_path / "net.sbn")
    with pytest.raises(ValueError, match=r"construct_from_pgmpy.*graph="):
        sbn.query(sbn.load(tmp_path / "net.sbn"), "y2", do={name: 1})


def test_a_likelihood_by_state_is_matched_by_label():
    net, age = diagnosis().network(), {"age": 30}
    by_label = {"season": pd.Series({"winter": 5, "summer": 1, "autumn": 2})}
    expected = diagnosis().posterior(["flu"], age, {"season": [1, 2, 5]})
    assert sbn.query(net, "flu", age, likelihood=by_label).to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood": {"test": [1, 2, 3]}}, "each state of 'test'"),
        ({"likelihood": {"test": {1: 0.5}}}, "each state of 'test'"),
        ({"likelihood": {"test": [0, 0]}}, "not 0 for every state"),
        ({"likelihood": {"test": [-1, 2]}}, "0 or more"),
        ({"likelihood": {"age": [1, 2]}}, "real input"),
        ({"likelihood": {"test": [1, 2]}, "do": {"test": 1}}, "'test' twice"),
        ({"do": {"flu": 1}}, "'flu' twice"),
        ({"do": ["fever"]}, "do as a dict"),
    ],
)
def test_bad_soft_evidence_and_interventions(options, message):
    with pytest.raises(ValueError, match=message):
        sbn.query(diagnosis().network(), "flu", {"age": 30}, **options)


@pytest.mark.parametrize("route", ["product", "elimination"])
def test_a_likelihood_that_the_prior_rules_out(route):
    net = sbn.Network([([[1.0]], [0.0])], prior=[1, 0])
    with pytest.raises(ValueError, match="impossible"):
        sbn.query(net, "y1", likelihood={"x1": [0, 1]}, route=route)


@given(models(scales=(1.5, 300)), st.sampled_from([0, 0.3]))
def test_the_backward_pass_gives_torchs_gradient(model, gaps):
    net, frame = model.network(), model.random_rows(30, gaps=gaps)[0]
    findings = Findings.of_rows(net.graph, *observed_rows(net, frame))
    elimination = splitting.Elimination(
        net.graph, findings, prior=net.compact_prior, gradients=True
    )
    leaf, weights = torch.tensor(net.parameters, requires_grad=True), np.arange(30.0) % 4
    logs = elimination.run(leaf).log_probs
    logs.backward(torch.tensor(weights))
    for _ in range(2):  # The second call reuses the cases of the first.
        ours, gradient = elimination.gradient(net.parameters, weights)
        np.testing.assert_allclose(ours, logs.detach(), atol=1e-9)
        np.testing.assert_allclose(gradient, leaf.grad, atol=1e-7)


@pytest.mark.parametrize("goal", [Goal.JOINT, Goal.MARGINALS, Goal.MODE, Goal.DRAWS])
@pytest.mark.parametrize("scale", [1.5, 400])
def test_any_tree_and_either_kind_of_product_give_the_same_answer(monkeypatch, goal, scale):
    model = random_model(3, inputs=0, reals=0, hidden=5, outputs=6, density=0.4, scale=scale)
    net, (frame, rows) = model.network(), model.random_rows(5, gaps=0.2)
    findings, names = Findings.of_rows(net.graph, *observed_rows(net, frame)), ["cause0", "cause3"]
    # Random prices make the search wander among trees, and each product take either route.
    rng = np.random.default_rng(0)
    monkeypatch.setattr(Tree, "_prices", lambda *_: tuple(1e8 * rng.random(2)))
    way = eliminating(net, findings, [*map(net.graph.node, names)], goal, draws=4000)
    for row, found in zip(rows, way.run(net.parameters, rng=rng).values, strict=True):
        joint = model.posterior(names, row)
        if goal is Goal.MODE:
            assert joint[*found] == pytest.approx(joint.max())
        elif goal is Goal.DRAWS:
            shares = np.bincount(found[:, 0].clip(0), minlength=len(joint)) / len(found)
            assert found[0, 0] < 0 or shares == pytest.approx(joint.sum(1), abs=0.04)
        else:
            expected = joint.ravel() if goal is Goal.JOINT else np.r_[joint.sum(1), joint.sum(0)]
            assert found == pytest.approx(expected, abs=1e-10)

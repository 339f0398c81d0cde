import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import log_expit, log_softmax, logsumexp, softmax

import sbn_pgm as sbn
from sbn_pgm.inference import estimation, predictor
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.job import Job
from sbn_pgm.inference.mixtures import Mixture
from sbn_pgm.inference.sampling.evidence import Evidence
from sbn_pgm.model.coding import MISSING, all_positions
from sbn_pgm.model.schema import encode
from sbn_pgm.model.smoothing import estimate_prior
from tests.graph_reference import Model, models
from tests.reference import (
    enumerate_log_probs,
    log_transition,
    networks,
    random_frame,
    random_network,
    seeds,
    states,
)


def conditional(net, x, y):
    """The joint table of each row, given the positions in `y` that are not missing."""
    agrees = (all_positions(net.outputs) == y[:, None]) | (y[:, None] == MISSING)
    return softmax(np.where(agrees.all(axis=2), enumerate_log_probs(net, rows=x), -np.inf), axis=1)


def marginals(outputs, table):
    positions = all_positions(outputs)
    return np.hstack([table @ np.eye(v.size)[positions[:, i]] for i, v in enumerate(outputs)])


def with_gaps(net, count, seed):
    frame, x, _ = random_frame(net, count, seed)
    names = [v.name for v in net.outputs]
    frame[names] = frame[names].mask(np.random.default_rng(seed).random((count, len(names))) < 0.6)
    return frame, x, names


def check_against_enumeration(net, seed):
    frame, x, names = with_gaps(net, 7, seed)
    frame.index = list("gfedcba")
    for known in [], names:
        y = encode(net.outputs, frame) if known else np.full((7, len(names)), MISSING)
        table = conditional(net, x, y)
        each = sbn.predict_proba(net, frame, given=known)
        joint = sbn.predict_proba(net, frame, given=known, joint=True)
        best = sbn.predict(net, frame, given=known)
        np.testing.assert_allclose(each, marginals(net.outputs, table), atol=1e-9)
        np.testing.assert_allclose(joint, table, atol=1e-9)
        columns = np.ravel_multi_index(encode(net.outputs, best).T, [v.size for v in net.outputs])
        np.testing.assert_allclose(table[range(7), columns], table.max(axis=1), atol=1e-9)
        for result in each, joint, best:
            assert (list(result.index), result.attrs) == (list("gfedcba"), {"exact": True})


@given(networks(categorical=True, reals=True, scales=(1.5, 60)), seeds)
def test_predictions_match_enumeration(net, seed):
    check_against_enumeration(net, seed)


@pytest.mark.parametrize("scale", [1, 100])
def test_predictions_for_many_outputs_match_enumeration(scale):
    check_against_enumeration(random_network([3, 4, 3, 13], scale=scale), 0)


@given(networks(categorical=True), seeds)
def test_missing_inputs_are_summed_out_as_in_query(net, seed):
    frame, _, names = with_gaps(net, 3, seed)
    frame = frame.mask(np.random.default_rng(seed + 1).random(frame.shape) < 0.5)
    result = sbn.predict_proba(net, frame, given=names[1:])[names[0]]
    for row, cells in frame.drop(columns=names[0]).astype(object).iterrows():
        np.testing.assert_allclose(result.loc[row], sbn.query(net, names[0], cells), atol=1e-9)


@given(seeds, st.sampled_from([1.0, 2000.0]))
def test_the_search_finds_the_mode_of_any_mixture(seed, scale):
    rng, outputs = np.random.default_rng(seed), [sbn.Variable(i, range(3)) for i in range(6)]
    logits = log_softmax(rng.normal(0, scale, (4, 9, 6, 3)), axis=-1).reshape(4, 9, 18)
    given_ = np.where(rng.random((4, 6)) < 0.2, 1, MISSING)
    offsets = rng.normal(0, 3, (4, 18)) if scale == 1 else None
    mixture = Mixture(outputs, rng.dirichlet(np.ones(9), 4), logits, given_, offsets)
    best, proven = mixture.mode()
    assert proven.all()
    assert best.tolist() == all_positions(outputs)[mixture.joint().argmax(axis=1)].tolist()


def test_sixty_outputs_need_no_table_of_their_combinations():
    net = random_network([2, 5, 60])
    frame, x, _ = random_frame(net, 4)
    best = sbn.predict(net, frame)
    assert best.attrs == {"exact": True}
    logits = states(5) @ net.layers[1].weight.toarray().T + net.layers[1].bias
    for row, y in zip(log_transition(net.layers[0], x), best.to_numpy(), strict=True):
        rivals = np.vstack([y, logits > 0, y ^ np.eye(60, dtype=int)])
        logs = logsumexp(log_expit((2 * rivals[:, None] - 1) * logits).sum(axis=2) + row, axis=1)
        assert logs[0] >= logs.max() - 1e-12
    with pytest.raises(sbn.TooLargeError, match="without joint"):
        sbn.predict_proba(net, frame, joint=True)


@pytest.mark.parametrize("joint", [False, True])
def test_past_the_limits_a_result_is_sampled_and_says_so(joint):
    net = random_network([2, 6, 5, 3])
    frame, _, names = with_gaps(net, 5, 0)
    exact = sbn.predict_proba(net, frame, given=names[:1], joint=joint)
    drawn = sbn.predict_proba(net, frame, given=names[:1], joint=joint, max_memory=100, seed=0)
    assert not drawn.attrs["exact"]
    assert 0 < np.abs(drawn - exact).max(axis=None) < 4 * drawn.attrs["standard_error"] <= 0.04
    assert sbn.predict(net, frame, max_memory=100, seed=0).attrs["standard_error"] > 0


def test_evidence_that_a_constructions_target_rules_out_is_refused():
    net = sbn.construct([[0.5, 0.5, 0, 0], [0.1, 0.2, 0.3, 0.4]])
    rows = pd.DataFrame({"x1": [1, 0], "y1": [1, 1]})
    assert sbn.predict(net, rows[:1], given="y1").to_numpy().tolist() == [[1, 1]]
    with pytest.raises(ValueError, match="row 1 is impossible"):
        sbn.predict(net, rows, given="y1")


def test_an_unknown_state_names_its_column_and_row():
    net = random_network([1, 2, 1], inputs=[sbn.Variable("sex", ["f", "m"])])
    with pytest.raises(ValueError, match=r"(?i)(?=.*'sex')(?=.*row '?ben)"):
        sbn.predict(net, pd.DataFrame({"sex": ["f", "x"]}, index=["ann", "ben"]))
    with pytest.raises(ValueError, match="Unknown variable"):
        sbn.predict(net, pd.DataFrame({"sex": ["f"]}), given=["six"])
    assert sbn.predict_proba(net, pd.DataFrame({"sex": []})).shape == (0, 2)


def check_any_variables(model, seed, tolerance=1e-9, **options):
    net, rng = model.network(), np.random.default_rng(seed)
    frame, rows = model.random_rows(5, seed)
    asked = [model.discrete[i] for i in rng.permutation(len(model.discrete))[: rng.integers(1, 4)]]
    names = [v.name for v in asked]
    options |= {"given": [v.name for v in model.outputs], "variables": names}
    tables = np.array([model.posterior(names, row) for row in rows])
    flat = tables.reshape(5, -1)
    each, joint = (sbn.predict_proba(net, frame, joint=j, **options) for j in (False, True))
    np.testing.assert_allclose(each, marginals(asked, flat), atol=tolerance)
    np.testing.assert_allclose(joint, flat, atol=tolerance)
    best = sbn.predict(net, frame, **options)
    found = tables[(range(5), *encode(asked, best).T)]
    np.testing.assert_allclose(found, flat.max(axis=1), atol=tolerance)
    assert list(best.columns) == list(each.columns.unique(0)) == names
    return each, joint, best


@given(models(), seeds)
def test_any_variables_of_any_graph_match_enumeration(model, seed):
    for result in check_any_variables(model, seed):
        assert result.attrs == {"exact": True}


@settings(max_examples=8)
@given(models(), seeds)
def test_estimates_of_any_variables_are_near_enumeration(model, seed):
    for result in check_any_variables(model, seed, tolerance=0.05, max_memory=1):
        assert result.attrs["exact"] or 0 < result.attrs["standard_error"] <= 0.01


def linked_model(seed, sizes, hidden=2, reals=1, scale=1.5):
    """Direct weights, hidden units, and links among all outputs in an order that is not theirs."""
    rng = np.random.default_rng(seed)
    inputs = [sbn.Variable("group", list("abc")), *(sbn.Real(f"real{i}") for i in range(reals))]
    causes = [sbn.Variable(f"cause{i}") for i in range(hidden)]
    outputs = [sbn.Variable(f"out{i}", range(size)) for i, size in enumerate(sizes)]
    model, earlier = Model({}, {}, inputs, causes, outputs), list(inputs)
    for node in causes + [outputs[i] for i in rng.permutation(len(outputs))]:
        shape = () if node.size == 2 else (node.size,)
        model.biases[node.name] = rng.normal(0, scale, shape)
        model.weights[node.name] = {
            v.name: rng.normal(0, scale, (v.size, *shape) if getattr(v, "size", 2) > 2 else shape)
            for v in earlier
            if seed % 2 or v not in causes or node not in causes
        }
        earlier.append(node)
    return model


def without_elimination():
    return mock.patch.object(predictor, "_eliminate")


@settings(max_examples=25)
@given(seeds, st.integers(0, 2), st.sampled_from([1, 30]), st.sampled_from([0.0, 0.4]))
def test_the_search_follows_links_gaps_and_evidence(seed, hidden, reals, gaps):
    model = linked_model(seed, [2, 3, 2, 4, 2], hidden, reals)
    net, (frame, rows) = model.network(), model.random_rows(4, seed, gaps)
    names = [v.name for v in model.outputs][::-1]
    for known in [], names[1:4]:
        with without_elimination():
            best = sbn.predict(net, frame, given=known, variables=names)
            each = sbn.predict_proba(net, frame, given=known, variables=names)
        assert best.attrs == each.attrs == {"exact": True}
        for row, found, probs in zip(rows, best.to_numpy(), each.to_numpy(), strict=True):
            table = model.posterior(names, {n: row[n] for n in row if n in known or n not in names})
            assert table[tuple(found)] == pytest.approx(table.max(), abs=1e-9)
            expected = marginals(model.outputs[::-1], table.reshape(1, -1))[0]
            np.testing.assert_allclose(probs, expected, atol=1e-9)


@pytest.mark.parametrize("hidden", [0, 3])
def test_marginals_along_links_have_their_stated_error_in_any_batch(hidden):
    model = linked_model(0, [2, 3, 2, 2, 4, 2, 2], hidden, reals=40, scale=0.7)
    net, (frame, _) = model.network(), model.random_rows(300, gaps=0)
    exact = sbn.predict_proba(net, frame)
    with without_elimination(), mock.patch.object(predictor, "_SEARCH_STEP", 1e12):
        drawn, alone = sbn.predict_proba(net, frame), sbn.predict_proba(net, frame[7:9])
        some = sbn.predict_proba(net, frame, variables=["out4", "out0"], seed=1)
    assert (exact.attrs["exact"], drawn.attrs["exact"]) == (True, False)
    assert 0 < np.abs(drawn - exact).max(axis=None) < 4 * drawn.attrs["standard_error"] <= 0.04
    np.testing.assert_allclose(alone, drawn[7:9], atol=1e-6)
    np.testing.assert_allclose(some, exact[["out4", "out0"]], atol=0.04)


@pytest.mark.parametrize("squash", [None, (1, 2)])
def test_many_inputs_dense_or_sparse_answer_as_in_query(squash):
    rng, inputs = np.random.default_rng(0), [sbn.Real(i, 0.5, squash=squash) for i in range(30)]
    direct = {name: dict(enumerate(rng.normal(size=30))) for name in "abc"}
    net = sbn.Network.from_graph(
        direct | {"c": direct["c"] | {"a": 2, "b": -1}}, {}, inputs, [*"bc"]
    )
    x = rng.normal(size=(6, 30)) * (rng.random((6, 30)) < 0.2)
    expected = [sbn.query(net, ["b", "c"], dict(enumerate(row))) for row in x]
    for form in np.array, sparse.csr_array, sparse.coo_matrix:
        found = predictor.predict_arrays(net, form(x), predictor.Goal.JOINT)
        np.testing.assert_allclose(found.values, expected, atol=1e-12)


def test_a_construction_past_elimination_answers_about_inputs_and_hidden_units():
    target = sbn.Kernel(np.random.default_rng(0).dirichlet(np.ones(16), 16))
    net, outputs = sbn.construct(target, "shallow"), ["y1", "y2"]
    rows = pd.DataFrame({"x2": [0, 1, None], "x3": 1, "x4": 0, "y1": [1, None, 0], "y2": 1})
    for names in ["x1", "x2"], list(net.hidden_names[:2]):
        result = sbn.predict_proba(net, rows.assign(x1=None), given=outputs, variables=names)
        assert result.attrs == {"exact": True}
        for row, cells in rows.iterrows():
            expected = sbn.query(net, names[0], cells)
            np.testing.assert_allclose(result.loc[row, names[0]], expected, atol=1e-9)
    assert sbn.predict(net, rows, given=outputs, variables=["x1", "x2"])["x2"][:2].tolist() == [
        0,
        1,
    ]


def test_a_sampled_prediction_goes_on_until_it_is_precise_or_refuses():
    net = random_network([2, 12, 10], scale=3)
    frame, _, _ = random_frame(net, 3)
    frame.index, options = list("abc"), {"given": [v.name for v in net.outputs[1:]], "samples": 8}
    drawn = sbn.predict_proba(net, frame, max_memory=100, **options)
    assert drawn.attrs["standard_error"] <= 0.01
    np.testing.assert_allclose(drawn, sbn.predict_proba(net, frame, **options), atol=0.04)
    with (
        mock.patch.multiple(estimation, _MAX_DRAWS=16, _MAX_FORWARD_DRAWS=16),
        pytest.raises(sbn.TooLargeError, match=r"row [abc] still has a standard error"),
    ):
        sbn.predict_proba(net, frame, max_memory=100, **options)


def test_a_state_never_seen_can_be_a_gap():
    net = random_network([1, 2, 2], inputs=[sbn.Variable("sex", ["f", "m"])])
    name = net.outputs[0].name
    strange, gaps = (pd.DataFrame({"sex": [c, "f"], name: [1, c]}) for c in ("x", None))
    found = sbn.predict_proba(net, strange, given=name, unknown="missing")
    assert found.equals(sbn.predict_proba(net, gaps, given=name))


@pytest.mark.parametrize(
    ("variables", "message"),
    [([], "got none"), (["out0", "out0"], "once"), ("real0", "real input"), ({"out0": 1}, "dict")],
)
def test_variables_that_cannot_be_asked_for_are_refused(variables, message):
    model = linked_model(0, [2, 2])
    with pytest.raises(ValueError, match=message):
        sbn.predict(model.network(), model.random_rows(1)[0], variables=variables)


def test_a_combination_that_few_draws_share_gives_way_to_each_likeliest_state():
    chain = {f"v{i}": {f"v{i - 1}": 0.1} if i else {} for i in range(41)}
    net, names = sbn.Network.from_graph(chain, dict.fromkeys(chain, 0.8)), list(chain)
    rows = pd.DataFrame({"v40": [1]})
    best = sbn.predict(net, rows, given="v40", variables=names[:-1], max_memory=1)
    assert not best.attrs["exact"]
    assert best.to_numpy().all()


def test_a_missing_real_input_is_drawn_given_the_others_and_marked():
    rng, inputs = np.random.default_rng(0), [sbn.Real("a", 0), sbn.Real("b", 0)]
    x = rng.normal(size=(4000, 1)) + rng.normal(0, [0, 0.2], (4000, 2))
    prior = estimate_prior(inputs, x, np.ones(len(x)))
    net = sbn.Network.from_graph({"y": {"a": 3.0}}, inputs=inputs, prior=prior)
    result = sbn.predict_proba(net, pd.DataFrame({"a": [None, 0.0], "b": 1.0}))
    assert not result.attrs["exact"]
    np.testing.assert_allclose(result["y", 1], [0.94, 0.5], atol=0.01)


def test_chains_that_are_read_several_times_keep_their_error_bars():
    net, scores = random_network([2, 10, 40], scale=1.5), []
    rows = sbn.sample(net, 12, seed=0)
    options = {"given": [v.name for v in net.outputs], "variables": net.hidden_names}
    with mock.patch.object(estimation, "_summary", wraps=estimation._summary) as spy:
        for row in (rows[i : i + 1] for i in range(4)):
            drawn = sbn.predict_proba(net, row, max_memory=100, **options)
            error = (drawn - sbn.predict_proba(net, row, **options)).abs().max(axis=None)
            scores.append(error / drawn.attrs["standard_error"])
    assert max(call.args[3].shape[2] for call in spy.call_args_list) > 1
    assert max(scores) < 4


def test_reads_of_a_stuck_chain_count_as_one_draw():
    net, first = sbn.Network.from_graph({"a": {}, "b": {"a": 1.0}}), np.arange(1)
    row, values = Findings(np.array([1]), np.ones((1, 1))), np.empty((1, 2))
    job = Job(net, row, pd.Index(first), first, values, Goal.MARGINALS, 2, 0, None, {}, float)
    states = np.zeros((1, 2, 8), Evidence(net, row).state_type)
    states["positions"][0, 1] = 1
    errors = estimation._summary(job, first, row.nodes, states, np.full((1, 2), 0.5))[1]
    np.testing.assert_allclose(errors, 0.5 / 2**0.5)


@pytest.mark.parametrize("call", [sbn.predict_proba, sbn.predict])
def test_an_estimated_row_has_the_same_answer_in_any_batch_and_place(call):
    model = linked_model(0, [2, 3, 2, 4, 2, 4, 4], reals=3, scale=0.7)
    net, frame = model.network(), model.random_rows(6, gaps=0)[0]
    x = np.column_stack([np.arange(90) % 3, np.random.default_rng(0).normal(size=(90, 3))])
    net = net.with_prior(estimate_prior(net.inputs, x, np.ones(len(x))))
    names = [variable.name for variable in net.outputs]
    # The rows have no evidence, a little, and too much for forward draws.
    for row, seen in enumerate([0, 0, 1, 2, 6, 6]):
        frame.loc[row, [f"real{row % 3}", *names[seen:], *["group"] * (row % 2)]] = None
    with mock.patch.object(estimation, "Weighing", wraps=estimation.Weighing) as chains:
        together = call(net, frame.iloc[[0, 1, 2, 3, 4, 5, 4, 2, 1]], given=names)
    assert chains.called
    assert together.attrs["standard_error"] > 0
    for row in range(6):
        alone = call(net, frame.loc[[row]], given=names).to_numpy()[0]
        for found in together.loc[[row]].to_numpy():
            np.testing.assert_allclose(found, alone, atol=1e-12)


@pytest.mark.parametrize("links", [{}, {"y": 1.0}])
@pytest.mark.parametrize(
    "call",
    [
        sbn.predict,
        sbn.predict_proba,
        sbn.log_prob,
        sbn.estimate_log_prob,
        sbn.impute,
        lambda net, rows: sbn.impute(net, rows, draws=2),
        lambda net, rows: sbn.sample(net, 2, rows),
    ],
)
def test_a_row_that_the_prior_rules_out_is_named(call, links):
    weights = {"y": {"a": 1.0, "b": 1.0}, "z": {"b": 1.0} | links}
    net = sbn.Network.from_graph(weights, inputs=["a", "b"], prior=[0.5, 0.5, 0, 0])
    cells = {"a": [0, 1, 1], "b": [None, 0, None], "y": 1, "z": 0}
    with pytest.raises(ValueError, match=r"In row third: .* a = 1 probability 0"):
        call(net, pd.DataFrame(cells, index=["first", "second", "third"]))


@pytest.mark.parametrize("seen", [[], ["y15"]])
def test_an_estimated_joint_table_is_not_held_for_all_draws_at_once(monkeypatch, seen):
    monkeypatch.setattr(estimation, "MAX_VALUES", 2**20)
    net, asked = random_network([1, 3, 15], scale=0.5), [f"y{i}" for i in range(1, 15)]
    row = pd.DataFrame({"x1": [1], "y15": [0]})
    options = {"joint": True, "variables": asked, "given": seen, "samples": 1024}
    exact = sbn.predict_proba(net, row, **options)
    tracemalloc.start()
    try:
        found = sbn.predict_proba(net, row, max_cost=1, **options)
        # One table for each of the 1,024 draws would take 128 MiB.
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()
    assert not found.attrs["exact"]
    assert np.abs(found - exact).to_numpy().sum() < 0.1


def test_a_row_without_evidence_takes_only_the_draws_that_it_needs(monkeypatch):
    monkeypatch.setattr(estimation, "MAX_VALUES", 100)
    net = sbn.Network([([[0.0]], [0.0]), ([[8.0]], [-4.0])])  # The output all but copies a coin.
    row = pd.DataFrame({"x1": [1]})
    with mock.patch.object(estimation, "_summary", wraps=estimation._summary) as spy:
        found = sbn.predict_proba(net, row, samples=256, max_cost=1)
    assert 256 < max(call.args[3].size for call in spy.call_args_list) < 16 * 256
    np.testing.assert_allclose(found, sbn.predict_proba(net, row), atol=0.04)

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, log_expit, logsumexp

import sbn_pgm as sbn
from tests.inference.cases import all_rows, enumerate_query
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_kernel,
    random_network,
    seeds,
)

# Weights of 400 make most evidence far rarer than 1e-300.
ANY_SCALE = (1.5, 30, 400)


@st.composite
def constructed(draw):
    d, s = draw(st.integers(0, 2)), draw(st.integers(1, 2))
    target = random_kernel(d, s, draw(seeds))
    eps = draw(st.sampled_from([0.01, 1e-6, 1e-100, 1e-300]))
    if draw(st.booleans()):
        return sbn.construct(target, "shallow", eps=eps)
    return sbn.construct(target, "deep", j=draw(st.integers(0, d)), schedule="overlaid", eps=eps)


@settings(max_examples=150)
@given(networks(max_width=7, max_depth=4, scales=ANY_SCALE) | constructed())
def test_infer_matches_enumeration(route, net):
    result = sbn.infer(net, route=route)
    np.testing.assert_allclose(result.probs, enumerate_probs(net), rtol=0, atol=1e-12)
    assert (result.inputs, result.outputs) == (net.inputs, net.outputs)
    np.testing.assert_array_equal(result.prior, net.prior)


@settings(max_examples=80)
@given(networks(scales=ANY_SCALE) | constructed(), st.data())
def test_query_matches_enumeration_however_rare_the_evidence(route, net, data):
    states = {v.name: v.states for v in net.inputs + net.outputs}
    states |= dict.fromkeys(net.hidden_names, (0, 1))
    names = data.draw(st.permutations(list(states)))
    count = data.draw(st.integers(1, 3))
    asked, observed = names[:count], names[count : count + data.draw(st.integers(0, 6))]
    evidence = {name: data.draw(st.sampled_from(states[name])) for name in observed}
    result = sbn.query(net, asked, evidence, route=route)
    assert result.index.names == asked
    expected = enumerate_query(net, asked, evidence)
    assert result.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-10)


@settings(max_examples=80)
@given(networks(scales=ANY_SCALE) | constructed(), seeds)
def test_log_prob_matches_enumeration_and_sums_out_missing_outputs(route, net, seed):
    rng = np.random.default_rng(seed)
    table = enumerate_log_probs(net).reshape(-1, *(v.size for v in net.outputs))
    cells = rng.integers(table.size, size=12)
    missing = rng.random((12, len(net.outputs))) < 0.25
    frame = all_rows(net).iloc[cells].astype(object)
    frame.iloc[:, len(net.inputs) :] = frame.iloc[:, len(net.inputs) :].mask(missing)
    expected = [
        logsumexp(table[(x, *(slice(None) if m else i for i, m in zip(y, gaps, strict=True)))])
        for (x, *y), gaps in zip(
            np.transpose(np.unravel_index(cells, table.shape)), missing, strict=True
        )
    ]
    np.testing.assert_allclose(
        sbn.log_prob(net, frame, route=route), expected, rtol=1e-12, atol=1e-10
    )


def test_a_misfire_of_probability_1e_minus_300_is_explained(route):
    net = sbn.construct(random_kernel(1, 2), "deep", j=1, schedule="gray", eps=1e-300)
    evidence = {"h1_1": 1, "h1_3": 1, "h1_2": 1, "y1": 0, "y2": 0}
    clamps = {name: value for name, value in evidence.items() if name[0] == "h"}
    assert enumerate_log_probs(net, clamps).max() < np.log(1e-300)
    names = ["x1", "h4_2"]
    expected = enumerate_query(net, names, evidence)
    np.testing.assert_allclose(sbn.query(net, names, evidence, route=route), expected, atol=1e-10)


def test_log_prob_computes_only_the_inputs_and_outputs_that_occur():
    net = random_network([30, 3, 40])
    frame = sbn.sample(net, 1500, seed=0)
    x, y = frame.to_numpy()[:, :30], frame.to_numpy()[:, 30:]
    (w1, b1), (w2, b2) = net.layers
    paths = [
        log_expit((2 * h - 1) * (x @ w1.T + b1)).sum(1)
        + log_expit((2 * y - 1) * (w2 @ h + b2)).sum(1)
        for h in map(np.array, itertools.product([0, 1], repeat=3))
    ]
    np.testing.assert_allclose(sbn.log_prob(net, frame), logsumexp(paths, axis=0), rtol=1e-12)


def test_query_sums_only_over_the_inputs_that_matter():
    weight = np.zeros((1, 60))
    weight[0, 7] = 2.0
    net = sbn.Network([(weight, [-0.5])])
    posterior = sbn.query(net, "x8", {"y1": 1, "x3": 0})
    assert posterior[1] == pytest.approx(expit(1.5) / (expit(1.5) + expit(-0.5)), abs=1e-14)


def test_an_absent_output_column_is_summed_out_unless_an_unknown_one_may_be_it():
    outputs = [sbn.Variable("Cough"), sbn.Variable("Wheeze")]
    net = random_network([1, 2, 2], outputs=outputs)
    frame = pd.DataFrame({"x1": [1], "Cough": [0]})
    assert np.exp(sbn.log_prob(net, frame)) == pytest.approx(enumerate_probs(net)[1, :2].sum())
    with pytest.raises(ValueError, match=r"'Wheeze'.*Did you mean 'Weeze'"):
        sbn.log_prob(net, frame.assign(Weeze=1))
    with pytest.raises(ValueError, match="'Wheeze'"):
        sbn.log_prob(net, frame.assign(Whistling=1))
    assert sbn.log_prob(net, frame[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("names", "evidence", "message"),
    [
        (["y3"], None, "Unknown variable: got 'y3'"),
        (["h1_4"], None, "Unknown variable"),
        (["y1"], {"x1": 2}, "Unknown state of 'x1': got 2, expected one of 0, 1"),
        (["y1", "y1"], None, "twice"),
        (["y1"], {"y1": 0}, "twice"),
        ([], None, "at least one"),
        (["y1"], ["x1"], "dict"),
        (["y1"], {"x1": 1}, "impossible.*x1 = 1"),
    ],
)
def test_bad_questions_are_refused_by_name(names, evidence, message):
    net = random_network([2, 3, 2], prior=[0.5, 0.5, 0, 0])
    with pytest.raises(ValueError, match=message):
        sbn.query(net, names, evidence)

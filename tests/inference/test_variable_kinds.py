"""Real and one-hot inputs, softmax outputs and missing inputs, against plain enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from scipy.special import logsumexp

import sbn_pgm as sbn
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.model.coding import all_positions
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_frame,
    random_network,
    seeds,
)

SIZE = sbn.Variable("size", ["S", "M", "L"])
PRICED = random_network(
    [4, 3, 4], inputs=[SIZE, sbn.Real("price")], outputs=[sbn.Variable("vote", range(4))]
)


@given(networks(categorical=True, scales=(1.5, 40)))
def test_infer_matches_enumeration(net):
    np.testing.assert_allclose(sbn.infer(net).probs, enumerate_probs(net), atol=1e-12)


@given(networks(categorical=True, reals=True, scales=(1.5, 40)), seeds)
def test_log_prob_and_query_match_enumeration(net, seed):
    frame, x, columns = random_frame(net, 6, seed)
    table = enumerate_log_probs(net, rows=x)
    np.testing.assert_allclose(sbn.log_prob(net, frame), table[range(6), columns], atol=1e-9)
    evidence = {v.name: frame.at[0, v.name] for v in net.inputs}
    answer = sbn.query(net, [v.name for v in net.outputs], evidence)
    np.testing.assert_allclose(answer, np.exp(table[0]), atol=1e-9)


@given(networks(categorical=True, reals=True), seeds)
def test_a_missing_state_is_summed_out_and_a_missing_number_takes_its_mean(net, seed):
    frame, x, columns = random_frame(net, 3, seed)
    gaps = np.random.default_rng(seed).random(x.shape) < 0.5
    prior = dict(
        zip(map(tuple, all_positions(net.compact_prior.variables)), net.prior, strict=True)
    )
    expected = []
    for row, own, column in zip(x, gaps, columns, strict=True):
        choices = [
            [value] if not gap else [v.mean] if isinstance(v, sbn.Real) else range(v.size)
            for v, value, gap in zip(net.inputs, row, own, strict=True)
        ]
        rows = np.array(list(itertools.product(*choices)))
        weights = np.array([prior[tuple(states)] for states in rows[:, ~net.encoding.is_real]])
        logs = enumerate_log_probs(net, rows=rows)[:, column]
        expected.append(logsumexp(logs, b=weights / weights.sum()))
    frame = frame.mask(np.hstack([gaps, np.zeros((3, len(net.outputs)), dtype=bool)]))
    np.testing.assert_allclose(sbn.log_prob(net, frame), expected, atol=1e-9)


def test_samples_follow_a_softmax_and_hold_the_real_input():
    frame = sbn.sample(PRICED, 40_000, {"price": -0.7, "size": "L"}, seed=0)
    assert list(frame) == ["size", "price", "vote"]
    assert (frame["price"] == -0.7).all()
    expected = np.exp(enumerate_log_probs(PRICED, rows=[[2, -0.7]])[0])
    np.testing.assert_allclose(np.bincount(frame["vote"]) / 40_000, expected, atol=0.01)


@pytest.mark.parametrize(
    "ask",
    [
        sbn.infer,
        sbn.plan,
        lambda net: sbn.sample(net, 1),
        lambda net: sbn.query(net, "vote", {"size": "S"}),
        lambda net: sbn.query(net, "price", {"vote": 0}),
        lambda net: sbn.estimate_query(net, "vote"),
        *(
            lambda net, cell=cell: sbn.query(net, "vote", {"price": cell})
            for cell in (np.nan, np.inf, "cheap")
        ),
        lambda net: sbn.log_prob(net, pd.DataFrame({"size": ["S"], "price": [None], "vote": [0]})),
    ],
)
def test_a_real_input_without_a_finite_value_is_named(ask):
    with pytest.raises(ValueError, match="'price'"):
        ask(PRICED)


@pytest.mark.parametrize("cell", [np.nan, "?", None, pd.NA, ""])
def test_a_missing_cell_in_given_is_not_evidence(cell):
    expected = sbn.query(PRICED, "vote", {"price": 1})
    assert sbn.query(PRICED, "vote", {"price": 1, "size": cell}).equals(expected)


def test_with_every_input_given_the_prior_plays_no_part():
    net = random_network([2, 3, 1], prior=[0.5, 0.5, 0, 0])
    answer = sbn.query(net, "y1", {"x1": 1, "x2": 0})
    np.testing.assert_allclose(answer, enumerate_probs(net)[2])


def test_equal_rows_each_get_their_gradient_to_a_real_input():
    x, y = np.array([[0, 0.3], [0, 0.3], [2, -1.0]]), np.array([[1], [1], [3]])
    likelihood = Likelihood(
        PRICED.wiring, PRICED.inputs, PRICED.outputs, x, y, input_gradients=True
    )
    tensor = torch.tensor(x, requires_grad=True)
    likelihood(torch.tensor(PRICED.parameters), x=tensor).sum().backward()
    up, down = (enumerate_log_probs(PRICED, rows=np.add(x, [0, step])) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(tensor.grad[:, 1], (up - down)[range(3), y[:, 0]] / 2e-6, atol=1e-7)

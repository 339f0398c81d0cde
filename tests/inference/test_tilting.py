"""The tilting route, against plain enumeration."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

import sbn_pgm as sbn
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.model.coding import MISSING
from tests.reference import enumerate_log_probs, random_frame, random_network, seeds

INPUTS = [sbn.Real("price"), sbn.Variable("size", range(3))]
OUTPUTS = [sbn.Variable("a"), sbn.Variable("vote", range(3)), sbn.Variable("b")]


def case(hidden, seed, scale, missing_share):
    """A network with a real input and a softmax output, and rows for it."""
    net = random_network([4, *hidden, 5], seed, scale=scale, inputs=INPUTS, outputs=OUTPUTS)
    _, x, columns = random_frame(net, 14, seed)
    y = np.transpose(np.unravel_index(columns, (2, 3, 2)))
    y[1:][np.random.default_rng(seed).random(y[1:].shape) < missing_share] = MISSING
    return net, x, y


def likelihood_of(net, x, y, route, **options):
    return Likelihood(net.wiring, net.inputs, net.outputs, x, y, route=route, **options)


@settings(max_examples=80)
@given(
    st.lists(st.integers(1, 7), max_size=1),
    seeds,
    st.sampled_from([1.5, 30, 200]),
    st.sampled_from([0, 0.4]),
)
def test_rows_match_enumeration_however_unlikely(limit_batches, hidden, seed, scale, missing_share):
    limit_batches(3)
    net, x, y = case(hidden, seed, scale, missing_share)
    likelihood = likelihood_of(net, x, y, "tilting")
    assert likelihood.plan.route == "tilting"
    tables = enumerate_log_probs(net, rows=x).reshape(-1, 2, 3, 2)
    expected = [
        logsumexp(table[tuple(slice(None) if cell == MISSING else cell for cell in row)])
        for table, row in zip(tables, y, strict=True)
    ]
    np.testing.assert_allclose(likelihood(net.parameters), expected, rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize("scale", [1, 200])
@pytest.mark.parametrize("hidden", [[], [1], [5]])
def test_gradients_match_those_of_the_product_route(limit_batches, hidden, scale):
    limit_batches(3)
    net, x, y = case(hidden, 0, scale, 0.3)

    def gradients(route):
        parameters, values = (torch.tensor(v, requires_grad=True) for v in (net.parameters, x))
        likelihood_of(net, x, y, route, input_gradients=True)(parameters, x=values).sum().backward()
        return np.append(parameters.grad, values.grad[:, 0])

    np.testing.assert_allclose(gradients("tilting"), gradients("product"), rtol=1e-9, atol=1e-8)


def test_the_planner_tilts_distinct_rows_unless_the_weights_would_cancel():
    rng = np.random.default_rng(0)
    x, y = rng.integers(2, size=(2, 2000, 20))
    for scale, route in (1, "tilting"), (1000, "product"):
        net = random_network([20, 8, 20], scale=scale)
        assert likelihood_of(net, x, y, None, start=net.parameters).plan.route == route

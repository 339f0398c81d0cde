import numpy as np
import pytest

import sbn_pgm as sbn
from tests.reference import enumerate_probs, random_network, states


def machine(scale=1.0):
    rng = np.random.default_rng(0)
    return rng.normal(0, scale, (3, 4)), rng.normal(0, scale, 3), rng.normal(0, scale, 4)


def equation_8(weights, visible_bias, hidden_bias):
    x, h = states(3), states(4)
    energy = x @ weights @ h.T + (x @ visible_bias)[:, None] + h @ hidden_bias
    joint = np.exp(energy - energy.max())
    return joint.sum(axis=1) / joint.sum()


@pytest.mark.parametrize("scale", [1, 1000])
def test_the_prior_is_equation_8(scale):
    np.testing.assert_allclose(sbn.rbm_prior(*machine(scale)), equation_8(*machine(scale)), 1e-10)


def test_query_and_sample_follow_equation_9():
    net = random_network([3, 4, 2]).with_prior(sbn.rbm_prior(*machine()))
    expected = equation_8(*machine()) @ enumerate_probs(net)
    np.testing.assert_allclose(sbn.query(net, ["y1", "y2"]), expected, atol=1e-12)
    draws = sbn.sample(net, 40_000, seed=0)
    np.testing.assert_allclose(np.bincount(2 * draws.y1 + draws.y2) / 40_000, expected, atol=0.01)


def test_unused_codes_count_as_the_last_state():
    inputs = [sbn.Variable("flag"), sbn.Variable("size", ["S", "M", "L"])]
    expected = np.add.reduceat(equation_8(*machine()), [0, 1, 2, 4, 5, 6])
    np.testing.assert_allclose(sbn.rbm_prior(*machine(), inputs), expected)


def test_refusals():
    weights, visible, hidden = machine()
    with pytest.raises(ValueError, match=r"visible × hidden.*\(4, 3\)"):
        sbn.rbm_prior(weights.T, visible, hidden)
    with pytest.raises(ValueError, match="finite"):
        sbn.rbm_prior(weights * np.nan, visible, hidden)
    with pytest.raises(ValueError, match="Expected 1 visible"):
        sbn.rbm_prior(weights, visible, hidden, [sbn.Variable("flag")])
    with pytest.raises(sbn.TooLargeError, match="at most 20"):
        sbn.rbm_prior(np.zeros((40, 1)), np.zeros(40), [0])

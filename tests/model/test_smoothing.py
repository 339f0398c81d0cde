import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

import sbn_pgm as sbn
from sbn_pgm.inference.completion import complete
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.smoothing import estimate_prior
from sbn_pgm.model.variable import unnamed
from tests.reference import seeds

VARIABLES = (sbn.Variable("a", range(3)), sbn.Variable("b"), sbn.Variable("c"))
POSITIONS = all_positions(VARIABLES).astype(float)


def reals(count):
    return [sbn.Real(f"r{i}") for i in range(count)]


def estimated(inputs, x, earlier=None):
    return estimate_prior(inputs, np.asarray(x, dtype=float), np.ones(len(x)), earlier)


def moments_of_first(inputs, prior, others):
    """The mean and the deviation of the first input, given the others."""
    filled = complete(Encoding(inputs), prior, np.r_[np.nan, others][None])
    weights, values = np.exp(filled.log_weights), filled.x[:, 0]
    return weights @ values, np.sqrt(weights @ (values - weights @ values) ** 2)


@given(seeds)
def test_a_few_rows_of_fair_coins_make_nothing_certain(seed):
    x = np.random.default_rng(seed).integers(2, size=(300, 12))
    others = dict(enumerate(x[0, :11].tolist()))
    prior = estimated(unnamed("x", 12), x)
    assert prior.conditioned(others).dense() == pytest.approx([0.5, 0.5], abs=0.25)


def test_large_counts_are_matched_and_rule_nothing_out():
    counts = np.random.default_rng(0).integers(1, 5000, 11).astype(float)
    probs = estimate_prior(VARIABLES, POSITIONS[:11], counts).dense()
    np.testing.assert_allclose(probs[:11], counts / counts.sum(), atol=2e-4)
    assert 0 < probs[11] < 1e-4
    shares = counts / counts.sum()
    np.testing.assert_allclose(
        estimate_prior(VARIABLES, POSITIONS[:11], shares).dense()[:11], shares, atol=1e-5
    )


def test_common_combinations_hold_what_no_tree_can():
    x = np.random.default_rng(0).integers(2, size=(200, 3))
    x[:, 0] = x[:, 1] ^ x[:, 2]
    inputs = unnamed("x", 3)
    assert moments_of_first(inputs, estimated(inputs, x), [0, 1])[0] > 0.95


@pytest.mark.parametrize("gaps", [0, 0.3])
def test_one_of_many_discrete_inputs_follows_its_copy(gaps):
    rng, inputs = np.random.default_rng(0), unnamed("x", 30)
    x = rng.integers(2, size=(2000, 30)).astype(float)
    x[:, 0] = x[:, 17] != (rng.random(2000) < 0.05)
    prior = estimated(inputs, np.where(rng.random(x.shape) < gaps, np.nan, x))
    assert moments_of_first(inputs, prior, np.ones(29))[0] == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(("rows", "count", "gaps"), [(1000, 2, 0), (1000, 20, 0.3), (200, 300, 0)])
def test_a_real_input_follows_its_near_copy_despite_a_wild_value(rows, count, gaps):
    x = (rng := np.random.default_rng(0)).normal(size=(rows, count))
    x[:, 1] = x[:, 0] + rng.normal(0, 0.2, rows)
    x[rng.random(x.shape) < gaps], x[0, 0] = np.nan, 1e300
    prior = estimated(reals(count), x)
    found = moments_of_first(reals(count), prior, np.eye(count)[0, :-1])
    assert found == pytest.approx((0.96, 0.196), abs=0.06)


@pytest.mark.parametrize("others", [0, 20])
def test_real_and_discrete_inputs_inform_each_other(others):
    rng, coins = np.random.default_rng(0), unnamed("x", 1 + others)
    x = rng.integers(2, size=(4000, 2 + others)).astype(float)
    x[:, 1] = 50 + 10 * (x[:, 0] + rng.normal(size=4000))
    x[rng.random(x.shape) < 0.3] = np.nan
    inputs, rest = [coins[0], sbn.Real("age"), *coins[1:]], [0] * others
    chance, _ = moments_of_first(inputs, estimated(inputs, x), [65, *rest])
    assert chance == pytest.approx(1 / (1 + np.exp(-1)), abs=0.04)
    inputs[:2], x[:, :2] = inputs[1::-1], x[:, 1::-1].copy()
    found = moments_of_first(inputs, estimated(inputs, x), [1, *rest])
    assert found == pytest.approx((60, 10), abs=0.7)


@pytest.mark.parametrize(("rows", "count"), [(300, 300), (1500, 200)])
def test_many_skewed_real_inputs_give_no_false_certainty(rows, count):
    rng, inputs = np.random.default_rng(0), [sbn.Variable("kind", range(8)), *reals(count)]
    kind = rng.choice(8, rows + 400, p=(shares := rng.dirichlet([2] * 8)))
    causes = 0.8 * np.eye(8)[kind] + rng.normal(size=(len(kind), 8))
    values = rng.lognormal(causes @ rng.normal(size=(8, count)) / 2, 0.3)
    x = np.c_[kind, values * (rng.random((len(kind), 1)) < 0.6)]
    prior, gaps = estimated(inputs, x[:rows]), np.c_[np.full(400, np.nan), x[rows:, 1:]]
    filled = complete(Encoding(inputs), prior, gaps)
    logs = filled.log_weights[filled.x[:, 0] == kind[rows:][filled.rows]]
    assert logs.mean() > np.log(shares[kind[rows:]]).mean() - 0.08
    assert logs.min() > np.log(1e-5)


def test_a_table_of_counts_keeps_what_a_real_input_says():
    inputs, x = (
        [sbn.Variable("a"), sbn.Real("dose")],
        np.c_[[0, 1] * 3, np.repeat([0.5, 1, 1.5], 2)],
    )
    prior = estimate_prior(inputs, x, np.array([800.0, 200, 500, 500, 200, 800]))
    assert moments_of_first(inputs, prior, [1.5])[0] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("heaviest", [None, 1e6])
def test_no_row_of_an_individual_is_kept(heaviest):
    rng, inputs = np.random.default_rng(0), unnamed("x", 25)
    x, fresh = rng.integers(2, size=(2, 1000, 25))
    counts, observations = np.ones(1000), np.r_[2.0, np.ones(999)]
    counts = (
        counts * observations if heaviest is None else np.r_[heaviest, rng.lognormal(5, 1, 999)]
    )
    prior = estimate_prior(inputs, x.astype(float), counts, observations=observations)
    assert not len(prior.positions)
    assert prior.log_prob(x).max() < prior.log_prob(fresh).max() + 1


@pytest.mark.parametrize("copies", [1, 4])
def test_a_rare_combination_leaves_no_trace_of_which_it_was(copies):
    inputs, common = [sbn.Variable(name, range(3)) for name in "ab"], [[0, 0], [1, 1], [2, 2]] * 100
    first, second = (estimated(inputs, common + [rare] * copies) for rare in ([0, 1], [2, 0]))
    assert first == second == estimated(inputs, common)
    assert estimated(inputs, common + [[0, 1]] * 5) != first


def test_a_rare_value_does_not_tell_the_rest_of_its_row():
    x = np.random.default_rng(0).normal(size=(500, 10))
    x[1:, 0] = 0
    assert not estimated(reals(10), x).reals.covariance[0, 1:].any()


def test_training_further_pools_the_rows():
    counts = np.round(np.arange(100.0, 1300, 100) ** 1.5)
    earlier = estimate_prior(VARIABLES, POSITIONS[:6], counts[:6])
    pooled = estimate_prior(VARIABLES, POSITIONS[6:], counts[6:], earlier)
    np.testing.assert_allclose(pooled.dense(), counts / counts.sum(), atol=1e-3)
    x = np.random.default_rng(0).normal(size=(1000, 2)) @ [[1, 1], [0, 0.5]]
    x[900:] += 2
    whole = moments_of_first(reals(2), estimated(reals(2), x), [3])
    pooled = estimated(reals(2), x[900:], estimated(reals(2), x[:900]))
    assert moments_of_first(reals(2), pooled, [3]) == pytest.approx(whole, abs=0.02)


def test_very_many_inputs_are_independent():
    x = sparse.random_array((500, 3000), density=0.01, format="csr", rng=0)
    inputs = [sbn.Real(i, mean=3, scale=2) for i in range(3000)]
    prior = estimate_prior(inputs, x, np.ones(500))
    assert moments_of_first(inputs, prior, np.zeros(2999)) == pytest.approx((3, 2), abs=0.01)
    assert (estimate_prior(unnamed("x", 3000), x.ceil(), np.ones(500)).tree.parents < 0).all()

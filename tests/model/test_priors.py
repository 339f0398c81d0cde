import numpy as np
import pytest
from hypothesis import given

import sbn_pgm as sbn
from sbn_pgm.model import Prior
from sbn_pgm.model.coding import all_positions, flat_index
from sbn_pgm.model.smoothing import estimate_prior
from sbn_pgm.model.variable import unnamed
from tests.reference import seeds

VARIABLES = (sbn.Variable("a", range(3)), sbn.Variable("b"), sbn.Variable("c"))
POSITIONS = all_positions(VARIABLES)


@given(seeds)
def test_a_mixed_prior_agrees_with_its_table(seed):
    rng = np.random.default_rng(seed)
    marginals, rows = [rng.dirichlet(np.ones(v.size)) for v in VARIABLES], rng.permutation(12)[:3]
    listed = sbn.JointPrior(VARIABLES, POSITIONS[rows], rng.dirichlet(np.ones(3)))
    prior = Prior(
        VARIABLES,
        sbn.IndependentPrior(VARIABLES, marginals).tree,
        listed.positions,
        listed.probs,
        0.7,
    )
    table = 0.3 * np.einsum("a,b,c->abc", *marginals)
    table.flat[rows] += 0.7 * listed.probs
    given_b = table[:, 1].ravel() / table[:, 1].sum()
    np.testing.assert_allclose(prior.dense(), table.ravel())
    np.testing.assert_allclose(np.exp(prior.log_prob(POSITIONS)), table.ravel())
    np.testing.assert_allclose(prior.marginals[0], table.sum(axis=(1, 2)))
    np.testing.assert_allclose(np.exp(prior.support([0, 1], {1: 1})[1]), table[:, 1].sum(axis=1))
    np.testing.assert_allclose(prior.conditioned({1: 1}).dense(), given_b)
    drawn = flat_index(VARIABLES[::2], prior.sample(20_000, {1: 1}, rng)[:, ::2])
    np.testing.assert_allclose(np.bincount(drawn, minlength=6) / 20_000, given_b, atol=0.02)


@given(seeds)
def test_a_few_rows_of_fair_coins_make_nothing_certain(seed):
    x = np.random.default_rng(seed).integers(2, size=(300, 12))
    prior = estimate_prior(unnamed("x", 12), x.astype(float), np.ones(300))
    others = dict(enumerate(x[0, :11].tolist()))
    assert prior.conditioned(others).dense() == pytest.approx([0.5, 0.5], abs=0.12)


def test_large_counts_are_matched_and_rule_nothing_out():
    counts = np.random.default_rng(0).integers(1, 5000, 11).astype(float)
    probs = estimate_prior(VARIABLES, POSITIONS[:11].astype(float), counts).dense()
    np.testing.assert_allclose(probs[:11], counts / counts.sum(), atol=2e-4)
    assert 0 < probs[11] < 1e-4


def test_training_further_pools_the_rows():
    x, counts = POSITIONS.astype(float), np.arange(100.0, 1300, 100) ** 1.5
    earlier = estimate_prior(VARIABLES, x[:6], counts[:6])
    pooled = estimate_prior(VARIABLES, x[6:], counts[6:], earlier)
    np.testing.assert_allclose(pooled.dense(), counts / counts.sum(), atol=1e-3)


def test_kernels_are_compared_by_name_and_state():
    a, b, c = VARIABLES
    kernel = sbn.Kernel(np.random.default_rng(0).dirichlet([1, 1], 6), [a, b], [c])
    table = kernel.probs.reshape(3, 2, 2)[[2, 0, 1], :, ::-1].transpose(1, 0, 2).reshape(6, 2)
    shuffled = sbn.Kernel(table, [b, sbn.Variable("a", [2, 0, 1])], [sbn.Variable("c", [1, 0])])
    assert kernel.distance(shuffled) == shuffled.distance(kernel) == 0
    for other in sbn.Variable("d"), sbn.Variable("c", ["up", "down"]):
        with pytest.raises(ValueError, match="'c'"):
            kernel.distance(sbn.Kernel(kernel.probs, [a, b], [other]))


@pytest.mark.parametrize("scale", [1, 1 / 300, 1500])
def test_a_surveys_weights_are_not_taken_for_repeats(scale):
    rng = np.random.default_rng(0)
    coins = [sbn.Variable(f"x{i}") for i in range(12)]
    x, weights = rng.integers(0, 2, (300, 12)), scale * rng.lognormal(0, 0.4, 300)

    def chance_of_the_seen_state(rows):
        prior = estimate_prior(coins, rows.astype(float), weights)
        seen, flipped = (prior.log_prob(own) for own in (rows, rows ^ np.eye(12, dtype=int)[0]))
        return np.mean(1 / (1 + np.exp(flipped - seen)))

    assert chance_of_the_seen_state(x) < 0.6
    assert chance_of_the_seen_state(np.tile(x[:, :3], 4)) > 0.9

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy.stats import multivariate_normal

import sbn_pgm as sbn
from sbn_pgm.inference.completion import complete, count_completions
from sbn_pgm.model import Prior
from sbn_pgm.model.coding import MISSING, all_positions, flat_index
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.gaussian import Gaussian
from sbn_pgm.model.tree import Tree
from sbn_pgm.model.uniforms import uniforms
from tests.reference import seeds

VARIABLES = (sbn.Variable("a", range(3)), sbn.Variable("b"), sbn.Variable("c"))
POSITIONS = all_positions(VARIABLES)
REALS = (sbn.Real("u"), sbn.Real("v"), sbn.Real("w"))


def random_tree(rng, sizes):
    """A forest, and its joint table with an axis for each node."""
    order, parents = rng.permutation(len(sizes)), np.full(len(sizes), -1)
    for place, node in enumerate(order):
        parents[node] = rng.choice([-1, *order[:place], *order[:place]])
    tables = [
        rng.dirichlet(np.ones(size), 1 if parent < 0 else sizes[parent])
        for size, parent in zip(sizes, parents, strict=True)
    ]
    joint = np.ones(sizes)
    for cell in np.ndindex(*sizes):
        for node, parent in enumerate(parents):
            joint[cell] *= tables[node][0 if parent < 0 else cell[parent], cell[node]]
    return Tree(parents, tables), joint


def random_prior(rng):
    """A prior with a latent node, some listed combinations or both, and its table."""
    tree, joint = random_tree(rng, [3, 2, 2, 3])
    share, rows, probs = rng.choice([0, 0.7, 1]), rng.permutation(12)[:7], rng.dirichlet([1] * 7)
    table = (1 - share) * joint.sum(axis=3)
    table.flat[rows] += share * probs
    return Prior(VARIABLES, tree, POSITIONS[rows], probs, share), table


def coupled_prior(rng):
    """A prior over VARIABLES and REALS; p(a, b, c, group); and the means and the covariance."""
    tree, joint = random_tree(rng, [3, 2, 2, 3])
    root, shifts, centres, scales = *rng.normal(size=(2, 3, 3)), [5, 0, -90], np.array([1, 3, 20])
    covariance = root @ root.T / 3 + np.eye(3) / 2
    reals = Gaussian("uvw", centres, scales, shifts, covariance)
    moments = centres + scales * shifts, covariance * np.outer(scales, scales)
    return Prior(VARIABLES, tree, reals=reals), joint, *moments


@given(seeds)
def test_a_prior_agrees_with_its_table(seed):
    prior, table = random_prior(rng := np.random.default_rng(seed))
    given_b = table[:, 1].ravel() / table[:, 1].sum()
    np.testing.assert_allclose(prior.dense(), table.ravel())
    np.testing.assert_allclose(np.exp(prior.log_prob(POSITIONS)), table.ravel())
    np.testing.assert_allclose(prior.marginals[0], table.sum(axis=(1, 2)))
    positions, logs = prior.support([0, 1], {1: 1})
    np.testing.assert_allclose(np.bincount(positions[:, 0], np.exp(logs), 3), table[:, 1].sum(1))
    np.testing.assert_allclose(prior.conditioned({1: 1}).dense(), given_b)
    np.testing.assert_allclose(prior.without([0]).dense(), table.sum(axis=0).ravel())
    row = np.array([[MISSING, 1, MISSING]])
    drawn = flat_index(VARIABLES[::2], prior.draw(row, 20_000, uniforms(20_000, rng))[0][0, :, ::2])
    np.testing.assert_allclose(np.bincount(drawn, minlength=6) / 20_000, given_b, atol=0.02)


@given(seeds)
def test_questions_sum_over_any_prior(seed):
    prior, table = random_prior(rng := np.random.default_rng(seed))
    net = sbn.Network([(rng.normal(size=(1, 5)), [0.3])], VARIABLES, prior=prior)
    joint = table * sbn.infer(net).probs[:, 1].reshape(3, 2, 2)
    as_set = table.sum(axis=1) * sbn.infer(net).probs[:, 1].reshape(3, 2, 2)[:, 1]
    for route in None, "elimination":
        seen = sbn.query(net, "a", {"b": 1, "y1": 1}, route=route)
        np.testing.assert_allclose(seen, joint[:, 1].sum(axis=1) / joint[:, 1].sum())
        set_ = sbn.query(net, "a", {"y1": 1}, do={"b": 1}, route=route)
        np.testing.assert_allclose(set_, as_set.sum(axis=1) / as_set.sum())


@given(seeds)
def test_completions_follow_the_discrete_and_the_real_inputs(seed):
    prior, joint, means, covariance = coupled_prior(rng := np.random.default_rng(seed))
    encoding = Encoding([REALS[0], *VARIABLES, *REALS[1:]])
    row, seen = np.array([np.nan, np.nan, 1, np.nan, 2, -80]), np.s_[1:]
    densities = [multivariate_normal(m[seen], covariance[seen, seen]).pdf(row[4:]) for m in means]
    posterior = joint[:, 1] * densities / (joint[:, 1] * densities).sum()
    slopes = np.linalg.solve(covariance[seen, seen], covariance[seen, 0])
    by_group, shares = means[:, 0] + (row[4:] - means[:, 1:]) @ slopes, posterior.sum(axis=(0, 1))
    mean = shares @ by_group
    variance = covariance[0, 0] - covariance[0, 1:] @ slopes + shares @ (by_group - mean) ** 2

    others = np.where(rng.random((3, 6)) < 0.5, np.nan, 1)
    for most, source, tolerance in (np.inf, None, 1e-12), (1000, None, 0.02), (1500, rng, 0.07):
        filled = complete(encoding, prior, np.vstack([others, row]), most, source)
        x, weights = filled.x[filled.rows == 3], np.exp(filled.log_weights[filled.rows == 3])
        assert filled.estimated[3]
        assert not np.isnan(filled.x).any()
        cells = np.bincount((2 * x[:, 1] + x[:, 3]).astype(int), weights, 6)
        np.testing.assert_allclose(cells, posterior.sum(axis=2).ravel(), atol=tolerance)
        assert weights @ x[:, 0] == pytest.approx(mean, abs=(0.03 + 2 * tolerance) * variance**0.5)
        assert weights @ (x[:, 0] - mean) ** 2 == pytest.approx(variance, rel=0.1 + 2 * tolerance)
        if source is None:
            np.testing.assert_allclose(complete(encoding, prior, row[None], most).x, x)
    assert count_completions(encoding, prior, row[None]) == 6 * 256

    fixed = prior.conditioned({1: 1}, row[[0, 4, 5]])
    np.testing.assert_allclose(fixed.dense(), posterior.sum(axis=2).ravel())
    alone = sbn.IndependentPrior([]).beside_reals_of(fixed).reals
    assert (alone.centres + alone.shifts[0], alone.covariance[0]) == pytest.approx((mean, variance))


def test_a_labelled_prior_is_matched_by_its_labels():
    smokes, age = sbn.Variable("smokes", ["no", "yes"]), sbn.Variable("age", ["young", "old"])
    frame = pd.DataFrame({"age": ["old"] * 7 + ["young"] * 3, "smokes": ["yes"] * 8 + ["no"] * 2})
    shares = frame["smokes"].value_counts(normalize=True)
    assert sbn.Kernel(np.eye(2), [smokes], prior=shares).prior.tolist() == [0.2, 0.8]
    net, counted = sbn.Network([([[1, 1]], [0])], [smokes, age]), frame.value_counts(normalize=True)
    crossed = pd.crosstab(frame["age"], frame["smokes"], normalize=True)
    for prior in counted, counted.reset_index(), crossed, crossed.T, pd.Series([0.2, 0, 0.1, 0.7]):
        assert net.with_prior(prior).prior.tolist() == [0.2, 0, 0.1, 0.7]
    with pytest.raises(ValueError, match=r"labels do not match.*'often'"):
        sbn.Kernel(np.eye(2), [smokes], prior=shares.rename({"yes": "often"}))
    with pytest.raises(ValueError, match="labelled by the states of 'smokes', 'age'"):
        net.with_prior(shares)


def test_kernels_are_compared_by_name_and_state():
    a, b, c = VARIABLES
    kernel = sbn.Kernel(np.random.default_rng(0).dirichlet([1, 1], 6), [a, b], [c])
    table = kernel.probs.reshape(3, 2, 2)[[2, 0, 1], :, ::-1].transpose(1, 0, 2).reshape(6, 2)
    shuffled = sbn.Kernel(table, [b, sbn.Variable("a", [2, 0, 1])], [sbn.Variable("c", [1, 0])])
    assert kernel.distance(shuffled) == shuffled.distance(kernel) == 0
    for other in sbn.Variable("d"), sbn.Variable("c", ["up", "down"]):
        with pytest.raises(ValueError, match="'c'"):
            kernel.distance(sbn.Kernel(kernel.probs, [a, b], [other]))

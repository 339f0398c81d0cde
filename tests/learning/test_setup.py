"""What comes before the first step: the rows, the defaults, the values and their start."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import sbn_pgm as sbn
from sbn_pgm.learning.data import deal_folds, degrees_of_freedom, entropy, hold_out, tally
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.learning.starts import aligned_start
from sbn_pgm.model.observations import moments
from tests.learning.helpers import observations, random_weights
from tests.reference import enumerate_probs, networks, random_frame


def binary(x, y, counts=None):
    x, y = np.asarray(x), np.asarray(y)
    inputs = [sbn.Variable(f"x{i}") for i in range(x.shape[1])]
    return observations(inputs, [sbn.Variable(f"y{i}") for i in range(y.shape[1])], x, y, counts)


def coins(rows, columns, seed=0):
    return np.random.default_rng(seed).integers(2, size=(rows, columns))


def test_equal_rows_are_counted_once_also_with_gaps():
    rows = tally(binary([[1], [np.nan], [0], [np.nan], [1]], [[0]] * 5, [1, 2, 0, 4, 8]))
    assert dict(zip(map(str, rows.x[:, 0]), rows.counts, strict=True)) == {"1.0": 9, "nan": 6}


@pytest.mark.parametrize("counts", [[0, 0], [1, -1], [1, np.inf], [1, np.nan]])
def test_bad_counts_are_refused(counts):
    with pytest.raises(ValueError, match="finite weights"):
        tally(binary([[0], [1]], [[0], [1]], counts))


def test_single_observations_are_held_out():
    rows, rng = binary([[0], [1]], [[0], [1]], [4000, 1000]), np.random.default_rng(0)
    kept, held = hold_out(rows, 0.25, rng)
    np.testing.assert_array_equal(kept.counts + held.counts, rows.counts)
    np.testing.assert_allclose(held.counts, [1000, 250], rtol=0.15)
    with pytest.raises(ValueError, match="whole counts"):
        hold_out(binary([[0]], [[0]], [2.5]), 0.25, rng)


@pytest.mark.parametrize("size", [1, 1e-200, 1e200])
def test_moments_skip_gaps_at_any_size(size):
    found = moments(size * np.array([1, np.nan, 5]), np.array([3.0, 9, 1]))
    np.testing.assert_allclose(found, [2 * size, 3**0.5 * size])


def test_the_entropy_and_freedom_of_a_table():
    rows = binary([[0], [0], [1]], [[0, 0], [1, 1], [0, 1]], [2, 2, 4])
    assert entropy(rows) == pytest.approx(np.log(2) / 2)
    assert degrees_of_freedom(rows) == 6


def test_folds_split_counts_but_keep_a_weighted_individual_whole():
    rows = binary(np.arange(40)[:, None] % 2, coins(40, 1), [3000, 2.5] + [1] * 38)
    held = deal_folds(rows, 3)
    np.testing.assert_allclose(held.sum(axis=0), rows.counts)
    np.testing.assert_allclose(held[:, 0], 1000, rtol=0.1)
    single = replace(rows, counts=np.ones(40)).with_sampling_weights(np.linspace(1, 50, 40))
    assert single.counts.sum() == pytest.approx(25.5**2 * 40 / np.mean(np.linspace(1, 50, 40) ** 2))
    assert (np.count_nonzero(deal_folds(single, 3), axis=0) == 1).all()


def test_one_wild_value_hardly_moves_the_moments():
    ages = np.append(np.linspace(20, 80, 999), 999_999)
    np.testing.assert_allclose(moments(ages, np.ones(1000)), [50, 17.3], rtol=0.06)


@given(networks(categorical=True, reals=True))
def test_standardised_values_give_the_same_network(net):
    _, x, _ = random_frame(net, 10)
    weights = Weights.of(
        net, observations(net.inputs, net.outputs, x, np.zeros((10, len(net.outputs))))
    )
    np.testing.assert_allclose(weights.parameters(weights.start), net.parameters, atol=1e-12)
    np.testing.assert_allclose(weights.project(weights.start), weights.start, atol=1e-12)


def test_a_start_without_hidden_units_has_the_outputs_frequencies():
    outputs = [sbn.Variable("y", list("abc"))]
    rows = observations([sbn.Variable("x")], outputs, [[0], [1], [1]], [[0], [1], [2]], [1, 3, 6])
    weights = random_weights(rows, [], np.random.default_rng(0))
    probs = enumerate_probs(weights.network(weights.start, None))
    np.testing.assert_allclose(probs, [[0.1, 0.3, 0.6]] * 2, atol=0.005)


def test_an_aligned_start_gives_each_group_of_outputs_a_unit():
    rows = binary(coins(400, 1), coins(400, 2, seed=1)[:, [0, 1, 0, 1, 0]])
    weights = random_weights(rows, [2], np.random.default_rng(0))
    weight = (
        weights.network(aligned_start(rows, weights.wiring, weights.start), None).layers[-1].weight
    )
    assert (weight.toarray().T > 1.5).astype(int).tolist() == [[1, 0, 1, 0, 1], [0, 1, 0, 1, 0]]

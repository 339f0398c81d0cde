"""What comes before the first step: the rows, the defaults, the values and their start."""

import numpy as np
import pytest
from hypothesis import given

import sbn_pgm as sbn
from sbn_pgm.learning.data import degrees_of_freedom, entropy, hold_out, moments, tally
from sbn_pgm.learning.defaults import as_observations, default_hidden, is_too_wide, should_match
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.learning.starts import aligned_start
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


def test_large_counts_and_truth_tables_are_matched_but_samples_are_not():
    x, y = coins(100, 6), coins(100, 2, seed=1)
    assert not should_match(binary(x, y))
    assert should_match(binary(x, y, np.full(100, 50)))
    assert should_match(binary([[0, 0], [0, 1], [1, 0], [1, 1]], [[0], [1], [1], [0]]))
    assert not should_match(binary([[0, 0], [0, 1], [1, 0]], [[0], [1], [1]]))
    assert not should_match(observations([sbn.Real("x")], [sbn.Variable("y")], [[0]], [[0]], [1e6]))


def test_shares_are_scaled_up_and_counts_left_alone():
    for counts, expected in ([0.25, 0.75], [0.5, 1.5]), ([2, 6], [2, 6]):
        assert as_observations(binary([[0], [1]], [[0], [1]], counts)).counts.tolist() == expected


def test_the_default_layer_widens_with_the_outputs_while_a_step_is_quick():
    sizes = [(100, 2), (100, 10), (100, 30), (20_000, 30)]
    found = [default_hidden(binary(coins(n, 3), coins(n, outputs))) for n, outputs in sizes]
    assert found == [[8], [10], [12], [8]]


def test_only_a_wide_layer_before_many_units_skips_the_planner():
    shapes = [(0, 200, 784), (4, 64, 64, 2), (4, 64, 2), (784, 12, 784)]
    assert list(map(is_too_wide, shapes)) == [True, True, False, False]


@given(networks(categorical=True, reals=True))
def test_standardised_values_give_the_same_network(net):
    _, x, _ = random_frame(net, 10)
    own = Weights.of(
        net, observations(net.inputs, net.outputs, x, np.zeros((10, len(net.outputs))))
    )
    np.testing.assert_allclose(own.parameters(own.start), net.parameters, atol=1e-12)
    np.testing.assert_allclose(own.project(own.start), own.start, atol=1e-12)


def test_a_start_without_hidden_units_has_the_outputs_frequencies():
    outputs = [sbn.Variable("y", list("abc"))]
    rows = observations([sbn.Variable("x")], outputs, [[0], [1], [1]], [[0], [1], [2]], [1, 3, 6])
    own = random_weights(rows, [], np.random.default_rng(0))
    probs = enumerate_probs(own.network(own.start, None))
    np.testing.assert_allclose(probs, [[0.1, 0.3, 0.6]] * 2, atol=0.005)


def test_an_aligned_start_gives_each_group_of_outputs_a_unit():
    rows = binary(coins(400, 1), coins(400, 2, seed=1)[:, [0, 1, 0, 1, 0]])
    own = random_weights(rows, [2], np.random.default_rng(0))
    weight = own.network(aligned_start(rows, own.wiring, own.start), None).layers[-1].weight
    assert (weight.toarray().T > 1.5).astype(int).tolist() == [[1, 0, 1, 0, 1], [0, 1, 0, 1, 0]]

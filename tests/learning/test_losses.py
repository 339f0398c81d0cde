from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import sbn_pgm as sbn
from sbn_pgm.learning.losses import DenseLoss, EngineLoss, completions, exact_loss, final_loss
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.model.coding import MISSING
from tests.learning.helpers import observations, random_weights
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_frame,
    random_network,
    seeds,
)


def assert_gradient(loss, values, rng):
    step = 1e-5 * rng.normal(size=len(values))
    difference = (loss.value(values + step) - loss.value(values - step)) / 2
    assert loss(values)[1] @ step == pytest.approx(difference, rel=1e-5, abs=1e-12)


@settings(max_examples=25)
@given(networks(max_width=4, categorical=True, reals=True), seeds)
def test_losses_equal_enumeration_and_have_its_gradient(net, seed):
    rng, (_, x, columns) = np.random.default_rng(seed), random_frame(net, 12, seed)
    y = np.column_stack(np.unravel_index(columns, [v.size for v in net.outputs]))
    rows = observations(net.inputs, net.outputs, x, y, rng.integers(1, 9, 12))
    own = Weights.of(net, rows)
    logs = enumerate_log_probs(net, rows=x)[np.arange(12), columns]
    filled = completions(own, rows, None)
    for loss in exact_loss(own, rows, filled), EngineLoss(own, rows, filled):
        assert loss(own.start)[0] == pytest.approx(-np.average(logs, weights=rows.counts))
        assert_gradient(loss, own.start, rng)


@pytest.mark.parametrize("kind", [DenseLoss, EngineLoss])
@pytest.mark.parametrize("hidden", [[], [5], [3, 2]])
def test_gaps_in_inputs_and_outputs_are_summed_out(kind, hidden):
    net = random_network([2, *hidden, 2], prior=[0.1, 0.2, 0.3, 0.4])
    x, y = [[0, np.nan], [np.nan, np.nan], [1, 0]], [[1, 0], [MISSING, 1], [0, MISSING]]
    rows = observations(net.inputs, net.outputs, x, y, [1, 2, 3])
    own, table = Weights.of(net, rows), enumerate_probs(net)
    loss = kind(own, rows, completions(own, rows, net.compact_prior))
    probs = [table[:2, 2] @ [1 / 3, 2 / 3], net.prior @ table[:, 1::2].sum(1), table[2, :2].sum()]
    np.testing.assert_allclose(loss.log_probs(own.start), np.log(probs))
    assert_gradient(loss, own.start, np.random.default_rng(0))


def test_the_final_loss_lists_the_gaps_that_training_draws():
    net = random_network([8, 1])
    rows = observations(net.inputs, net.outputs, np.full((1, 8), np.nan), [[1]])
    own = Weights.of(net, rows)
    loss = DenseLoss(own, rows, completions(own, rows, None, extra=8))
    exact = -np.log(enumerate_probs(net)[:, 1].mean())
    assert loss.value(own.start) != pytest.approx(exact)
    assert final_loss(loss, net.compact_prior, own.start, None) == (pytest.approx(exact), True)


def test_other_counts_give_the_loss_of_those_rows():
    net = random_network([1, 2, 1])
    rows = observations(net.inputs, net.outputs, [[0], [1]], [[0], [1]])
    own = Weights.of(net, rows)
    loss = DenseLoss(own, rows, completions(own, rows, None))
    other = DenseLoss(own, replace(rows, counts=np.array([0.0, 5])), loss.filled)
    assert loss.with_counts(other.rows.counts).value(own.start) == other.value(own.start)
    assert loss.value(own.start) != other.value(own.start)


def test_layers_too_wide_for_either_loss_are_refused():
    net = random_network([2, 2])
    rows = observations(net.inputs, net.outputs, [[0, 1]], [[1, 1]])
    own = random_weights(rows, [40, 40], np.random.default_rng(0))
    with pytest.raises(sbn.TooLargeError):
        exact_loss(own, rows, completions(own, rows, None))

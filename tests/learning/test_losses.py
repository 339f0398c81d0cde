from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import sbn_pgm as sbn
from sbn_pgm.learning.family import Candidate, Family
from sbn_pgm.learning.losses import completions, exact_loss, final_loss, table_loss
from sbn_pgm.learning.losses.base import EngineLoss
from sbn_pgm.learning.losses.dense import DenseLoss
from sbn_pgm.learning.losses.output_gaps import count_output_completions, listable_outputs
from sbn_pgm.learning.losses.shallow import ShallowLoss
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
    weights = Weights.of(net, rows)
    logs = enumerate_log_probs(net, rows=x)[np.arange(12), columns]
    filled = completions(weights, rows, None)
    for loss in exact_loss(weights, rows, None), EngineLoss(weights, rows, filled):
        assert loss(weights.start)[0] == pytest.approx(-np.average(logs, weights=rows.counts))
        assert_gradient(loss, weights.start, rng)


@pytest.mark.parametrize(
    ("kind", "hidden"),
    [
        (ShallowLoss, []),
        (ShallowLoss, [5]),
        (DenseLoss, [5]),
        (DenseLoss, [3, 2]),
        (EngineLoss, [3, 2]),
    ],
)
def test_gaps_in_inputs_and_outputs_are_summed_out(kind, hidden):
    net = random_network([2, *hidden, 2], prior=[0.1, 0.2, 0.3, 0.4])
    x, y = [[0, np.nan], [np.nan, np.nan], [1, 0]], [[1, 0], [MISSING, 1], [0, MISSING]]
    rows = observations(net.inputs, net.outputs, x, y, [1, 2, 3])
    weights, table = Weights.of(net, rows), enumerate_probs(net)
    loss = kind(weights, rows, completions(weights, rows, net.compact_prior))
    probs = [table[:2, 2] @ [1 / 3, 2 / 3], net.prior @ table[:, 1::2].sum(1), table[2, :2].sum()]
    np.testing.assert_allclose(loss.log_probs(weights.start), np.log(probs))
    assert_gradient(loss, weights.start, np.random.default_rng(0))


def mixed_rows(seed, count=14, gaps=0.25):
    rng = np.random.default_rng(seed)
    inputs = [sbn.Variable("kids", [0, 1, 2, 5]), sbn.Real("age", 40, 10), sbn.Variable("sex")]
    outputs = [sbn.Variable(f"y{i}", range(size)) for i, size in enumerate(rng.integers(2, 4, 4))]
    x = np.c_[rng.integers(4, size=count), rng.normal(40, 10, count), rng.integers(2, size=count)]
    y = rng.integers([variable.size for variable in outputs], size=(count, 4))
    x[rng.random(count) < gaps, 0], y[rng.random(y.shape) < gaps] = np.nan, MISSING
    return observations(inputs, outputs, x, y, rng.integers(1, 9, count))


@settings(max_examples=20)
@given(seeds, st.sampled_from([(), (1,), (3,)]), st.booleans(), st.booleans(), st.booleans())
def test_the_shallow_loss_equals_the_engines_alone_and_in_a_batch(
    seed, hidden, direct, links, squashed
):
    rows, rng = mixed_rows(seed), np.random.default_rng(seed)
    weights = Family(rows, seed).weights(Candidate(hidden, direct, links, squashed), True)
    filled = completions(weights, rows, None)
    shallow, engine = ShallowLoss(weights, rows, filled), EngineLoss(weights, rows, filled)
    values, shares = rng.normal(0, 1.5, (3, len(weights.start))), rng.dirichlet(np.ones(14), 3)
    np.testing.assert_allclose(shallow.log_probs(values[0]), engine.log_probs(values[0]), atol=1e-9)
    np.testing.assert_allclose(shallow(values[0])[1], engine(values[0])[1], atol=1e-9)
    batch = shallow.with_counts(shares)(values.astype(np.float32))
    assert batch[1].dtype == np.float32
    for found, expected in zip(batch, engine.with_counts(shares)(values), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("hidden", [(), (2,)])
def test_sparse_and_split_tables_have_the_loss_of_the_whole_dense_one(hidden):
    rng, inputs = np.random.default_rng(0), [sbn.Real(name) for name in "abc"]
    x, y = rng.poisson(0.2, (17_000, 3)), rng.integers(2, size=(17_000, 2))
    rows = observations(inputs, [sbn.Variable("u"), sbn.Variable("v")], x, y, rng.random(17_000))
    thin, structure = replace(rows, x=sparse.csr_array(rows.x)), Candidate(hidden, True, True)
    weights, same = (Family(table, 0).weights(structure, True) for table in (rows, thin))
    np.testing.assert_allclose(same.sizes, weights.sizes)
    values, split = rng.normal(size=len(weights.start)), table_loss(same, thin, None)
    assert len(split.parts) == 2
    whole = EngineLoss(weights, rows, completions(weights, rows, None))
    np.testing.assert_allclose(split.log_probs(values), whole.log_probs(values), atol=1e-9)
    np.testing.assert_allclose(split(values)[1], whole(values)[1], atol=1e-9)


def test_sparse_inputs_to_two_layers_get_the_loss_that_dense_ones_do():
    rng, inputs = np.random.default_rng(0), [sbn.Real(name) for name in "abc"]
    x, y = rng.poisson(0.2, (30, 3)), rng.integers(2, size=(30, 1))
    rows = observations(inputs, [sbn.Variable("y")], x, y)
    weights = random_weights(rows, (2, 2), rng)
    loss = exact_loss(weights, replace(rows, x=sparse.csr_array(rows.x)), None)
    assert isinstance(loss, DenseLoss)
    whole = EngineLoss(weights, rows, completions(weights, rows, None))
    assert loss.value(weights.start) == pytest.approx(whole.value(weights.start))


def test_outputs_are_cut_only_as_far_as_listing_them_needs():
    rows = mixed_rows(0, 200, gaps=0.4)
    family = Family(rows, 0)
    graph = family.weights(Candidate(links=True), True).graph
    ways = count_output_completions(graph, rows.y).sum()
    np.testing.assert_array_equal(listable_outputs(rows, family.order, ways + 1), rows.y)
    y = listable_outputs(rows, family.order, ways / 2)
    assert 200 < count_output_completions(graph, y).sum() <= ways / 2
    assert ((y == rows.y) | (y == MISSING)).all()


def test_the_final_loss_lists_the_gaps_that_training_draws():
    net = random_network([8, 1])
    rows = observations(net.inputs, net.outputs, np.full((1, 8), np.nan), [[1]])
    weights = Weights.of(net, rows)
    loss = ShallowLoss(weights, rows, completions(weights, rows, None, extra=8))
    exact = -np.log(enumerate_probs(net)[:, 1].mean())
    assert loss.value(weights.start) != pytest.approx(exact)
    assert final_loss(loss, net.compact_prior, weights.start, None) == (pytest.approx(exact), True)


def test_other_counts_give_the_loss_of_those_rows():
    net = random_network([1, 2, 1])
    rows = observations(net.inputs, net.outputs, [[0], [1]], [[0], [1]])
    weights = Weights.of(net, rows)
    loss = DenseLoss(weights, rows, completions(weights, rows, None))
    other = DenseLoss(weights, replace(rows, counts=np.array([0.0, 5])), loss.filled)
    assert loss.with_counts(other.rows.counts).value(weights.start) == other.value(weights.start)
    assert loss.value(weights.start) != other.value(weights.start)


def test_layers_too_wide_for_either_loss_are_refused():
    net = random_network([2, 2])
    rows = observations(net.inputs, net.outputs, [[0, 1]], [[1, 1]])
    weights = random_weights(rows, [40, 40], np.random.default_rng(0))
    with pytest.raises(sbn.TooLargeError):
        exact_loss(weights, rows, None)


def test_large_logits_that_cancel_keep_the_loss_exact():
    # Where the hidden unit is on, a weight of 160 cancels the direct weight.
    weights = {"h": {"x": 1.0}, "y": {"x": -160.0, "h": 160.0}}
    net = sbn.Network.from_graph(weights, {}, ["x"], ["y"])
    rows = observations(net.inputs, net.outputs, [[1], [1]], [[0], [1]])
    trained, on = Weights.of(net, rows), 0.5 / (1 + np.exp(-1))
    loss = ShallowLoss(trained, rows, completions(trained, rows, None))
    np.testing.assert_allclose(loss.log_probs(trained.start), np.log([1 - on, on]))


@pytest.mark.parametrize("size", [1e3, 1e9, 1e30])
def test_absurd_weights_never_beat_the_entropy(size):
    rows = observations([sbn.Variable("x")], [sbn.Variable("y")], [[1], [1]], [[0], [1]])
    weights, rng = Family(rows, 0).weights(Candidate((3,)), True), np.random.default_rng(0)
    loss = ShallowLoss(weights, rows, completions(weights, rows, None))
    for values in rng.normal(0, size, (20, len(weights.start))):
        assert loss.value(values) >= np.log(2) - 1e-9

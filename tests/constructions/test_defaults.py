"""A default construction says what its target says."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings

import sbn_pgm as sbn
from sbn_pgm.constructions.sharing import sharing_parameters
from sbn_pgm.inference.support import ruled_out
from tests.constructions.cases import many_state_kernels
from tests.reference import random_kernel, seeds

METHODS = ["deep", "lookup", "shallow", "shallow-tuned"]
NEVER_BOTH = [[0.5, 0.2, 0.3, 0], [0, 0.4, 0.6, 0]]


@pytest.mark.parametrize("rare", [1e-12, 1e-40, 1e-150, 1e-300])
@pytest.mark.parametrize("method", METHODS)
def test_the_posterior_given_rare_evidence_is_the_targets(method, rare):
    probs = [[0.5, 0.5, 0, 2 * rare], [0.3, 0.7, 3 * rare, 0], [1, 0, 0, 0], [0, 1, rare, 4 * rare]]
    net = sbn.construct(probs, method)
    posterior = sbn.query(net, ["x1", "x2"], given={"y1": 1})
    np.testing.assert_allclose(posterior, [0.2, 0.3, 0, 0.5], atol=1e-9)
    assert net.error_bound <= 1e-9


@pytest.mark.parametrize("method", METHODS)
def test_a_rare_input_outweighs_the_leak_of_a_common_one(method):
    net = sbn.construct(sbn.Kernel([[1, 0], [0.5, 0.5]], prior=[1, 1e-60]), method)
    np.testing.assert_allclose(sbn.query(net, "x1", given={"y1": 1}), [0, 1], atol=1e-12)


def test_the_bound_comes_first_where_tuned_weights_would_round_past_it():
    # Each unit all but surely fires, and must undo what those before it did to the last output.
    row = np.zeros(32)
    row[2 * np.arange(16) + np.arange(16) % 2] = 10.0 ** np.linspace(-300, 0, 16)
    net = sbn.construct(sbn.Kernel([row, row], prior=[1, 1e-300]), "shallow-tuned")
    assert net.error_bound <= 1e-9
    assert 100 < -net.layers[-1].bias[-1] < 1400


def test_calibration_leaves_the_default_margins_alone():
    probs = [[1, 1e-30], [0.3, 0.7]]
    assert sbn.construct(probs, calibrate=True) == sbn.construct(probs)


@pytest.mark.parametrize("method", METHODS)
def test_evidence_that_the_target_rules_out_is_refused(method, tmp_path):
    sbn.save(sbn.construct(NEVER_BOTH, method), tmp_path / "net.sbn")
    net = sbn.load(tmp_path / "net.sbn")
    for asked, evidence in ("x1", {"y1": 1, "y2": 1}), ("x1", {"y2": 1, "y1": 1}):
        with pytest.raises(ValueError, match=r"target.*rules out"):
            sbn.query(net, asked, given=evidence)
    np.testing.assert_allclose(sbn.query(net, "x1", given={"y1": 0, "y2": 0}), [1, 0], atol=1e-12)
    assert sbn.query(net, "h1_1", given={"y1": 1, "y2": 1}).sum() == pytest.approx(1)


@pytest.mark.parametrize("size", [{"eps": 1e-3}, {"tolerance": 1e-9}, {"max_weight": 40}])
def test_chosen_weights_rule_nothing_out(size):
    net = sbn.construct(NEVER_BOTH, **size)
    assert sbn.query(net, "x1", given={"y1": 1, "y2": 1}).sum() == pytest.approx(1)


def test_training_forgets_the_zeros():
    trained = sharing_parameters(sbn.construct(NEVER_BOTH)).network(np.zeros(6))
    assert sbn.query(trained, "x1", given={"y1": 1, "y2": 1}).sum() == pytest.approx(1)


@settings(max_examples=30)
@given(many_state_kernels(), seeds)
def test_rows_are_ruled_out_as_a_search_of_the_table_says(target, seed):
    rng = np.random.default_rng(seed)
    prior = rng.random(len(target.probs)) * (np.arange(len(target.probs)) % 3 != 1)
    net = sbn.construct(target, "lookup").with_prior(prior / prior.sum())
    sizes, count = [v.size for v in net.inputs + net.outputs], len(net.inputs)
    cells = np.array(list(itertools.product(*map(range, sizes))))
    allowed = prior.repeat(target.probs.shape[1]) > 0
    rows = np.where(
        rng.random((60, len(sizes))) < 0.3, -1, rng.integers(0, sizes, (60, len(sizes)))
    )
    expected = []
    for row in rows:
        agree = (cells == row) | (row < 0)
        every_input = ((row >= 0) | np.equal(sizes, 1))[:count].all()
        inputs_fit = agree[:, :count].all(axis=1) & (allowed | every_input)
        possible = inputs_fit & agree.all(axis=1) & (target.probs.ravel() > 0)
        expected.append(inputs_fit.any() and not possible.any())
    x = np.where(rows[:, :count] < 0, np.nan, rows[:, :count])
    assert ruled_out(net, x, rows[:, count:]).tolist() == expected


@pytest.mark.parametrize("size", [{}, {"eps": 0.01, "calibrate": True}])
@pytest.mark.parametrize("method", METHODS)
def test_empty_inputs_are_recorded(method, size, tmp_path):
    inputs = [sbn.Variable("size", ["S", "M", "L"]), sbn.Variable("flag", [True, False])]
    with pytest.warns(sbn.DataWarning):
        target = sbn.Kernel.from_counts([[1, 2], [0, 0], [3, 1], [2, 2], [0, 0], [1, 5]], inputs)
    sbn.save(sbn.construct(target, method, **size), tmp_path / "net.sbn")
    assert sbn.load(tmp_path / "net.sbn").construction.empty_inputs.tolist() == [[0, 1], [2, 0]]
    assert sbn.construct(random_kernel(1, 1), method).construction.empty_inputs is None


def test_with_no_method_named_many_outputs_get_a_network_that_answers():
    rng, outputs = np.random.default_rng(0), [sbn.Variable(f"y{i}", range(3)) for i in range(7)]
    target = sbn.Kernel(rng.dirichlet(np.ones(3**7), 2), outputs=outputs)
    net = sbn.construct(target)
    assert net.construction.method == "lookup"
    expected = target.probs[:, 0] / target.probs[:, 0].sum()
    assert sbn.query(net, "x1", {v.name: 0 for v in outputs}).to_numpy() == pytest.approx(expected)


def test_zeros_hold_under_fixed_inputs_interventions_and_soft_evidence(tmp_path):
    probs = np.full((6, 4), 0.25)
    probs[3:] = [0.5, 0.5, 0, 0]
    net = sbn.construct(sbn.Kernel(probs, [sbn.Variable("a"), sbn.Variable("b", range(3))]))
    sbn.save(net.fix_inputs({"a": 1}), tmp_path / "fixed.sbn")
    for ask in (
        lambda: sbn.query(sbn.load(tmp_path / "fixed.sbn"), "y2", {"y1": 1}),
        lambda: sbn.query(net.fix_inputs({"b": 2}), "y2", {"a": 1, "y1": 1}),
        lambda: sbn.query(net, "y2", {"y1": 1}, do={"a": 1}),
        lambda: sbn.query(net, "y2", {"a": 1}, likelihood={"y1": [0, 1]}),
        lambda: sbn.query(net, "y2", {"y1": 1}, likelihood={"a": [0, 1]}),
    ):
        with pytest.raises(ValueError, match="rules out"):
            ask()
    assert sbn.query(net.fix_inputs({"b": 2}), "a", {"y1": 1})[0] == pytest.approx(1)
    assert sbn.query(net.fix_inputs({"a": 0}), "y2", {"y1": 1})[0] == pytest.approx(0.5)

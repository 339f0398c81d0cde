import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.inference import VariableElimination
from scipy.special import logsumexp

import sbn_pgm as sbn
from sbn_adapters.pgmpy import SigmoidCPD, elimination_order, to_pgmpy
from sbn_adapters.pgmpy.ordering import plan_query
from sbn_adapters.pgmpy.tables import family_of
from sbn_pgm.model.coding import all_positions
from tests.check.helpers import pgmpy_answers
from tests.pgmpy_adapter.helpers import ask, miners, names, table
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_kernel,
    random_network,
)


def plan_of(model, variables, evidence):
    return plan_query(map(family_of, model.cpds), variables, evidence)


@given(networks(categorical=True), st.sampled_from([None, 1, 2]))
def test_export_has_the_joint_distribution(net, max_parents):
    model = to_pgmpy(net, max_parents=max_parents)
    assert model.check_model()
    joint = ask(model, names(net.inputs + net.outputs)).reshape(len(net.prior), -1)
    assert np.abs(joint - net.prior[:, None] * enumerate_probs(net)).max() < 1e-13
    assert set(elimination_order(model)) == set(model) - set(names(net.inputs + net.outputs))


def test_edges_are_the_non_zero_weights():
    net = random_network([3, 4, 2], density=0.5)
    model, units = to_pgmpy(net), ["x1", "x2", "x3", *net.hidden_names, "y1", "y2"]
    pairs = zip(net.wiring.parents, net.wiring.children, strict=True)
    assert set(model.edges) == {(units[parent], units[child]) for parent, child in pairs}
    assert all(isinstance(model.get_cpds(unit), SigmoidCPD) for unit in units[3:])


def test_plain_queries_on_the_coal_miners():
    target = miners()
    model = to_pgmpy(sbn.construct(target, j=0))
    engine = VariableElimination(model)
    row = engine.query(["Breathless", "Wheeze"], {"Age": "40-44"})
    assert row.get_value(Breathless="yes", Wheeze="no") == pytest.approx(54 / 2274, abs=1e-9)
    ages = engine.query(["Age"], {"Wheeze": "yes"})
    assert ages.get_value(Age="20-24") == pytest.approx(104 / 3660, abs=1e-8)
    drawn = model.simulate(20, seed=0, show_progress=False)
    assert set(drawn) == {"Age", "Breathless", "Wheeze"}


def test_sparse_prior_over_many_inputs():
    inputs = [sbn.Variable(f"v{number}") for number in range(40)]
    prior = sbn.JointPrior(inputs, [[0] * 40, [1] * 40, [0] + [1] * 39], [0.5, 0.2, 0.3])
    weights = np.zeros((1, 40))
    weights[0, 0] = 1
    model = to_pgmpy(sbn.Network([(weights, [0])], inputs, prior=prior))
    assert ask(model, ["v0"], {"v39": 1}) == pytest.approx([0.6, 0.4])


def test_inputs_that_the_prior_rules_out_still_have_their_row():
    net = random_network([2, 2, 1], prior=[0.6, 0, 0, 0.4])
    assert np.abs(table(to_pgmpy(net), net) - enumerate_probs(net)).max() < 1e-14


def test_prior_too_large(monkeypatch):
    monkeypatch.setattr("sbn_adapters.pgmpy.priors.MAX_PRIOR_ROWS", 3)
    with pytest.raises(sbn.TooLargeError, match=r"4 input combinations.*with_prior"):
        to_pgmpy(random_network([2, 1], prior=[0.1, 0.2, 0.3, 0.4]))


@pytest.mark.parametrize(
    ("d", "s", "options"),
    [
        (3, 3, {"method": "shallow"}),
        (3, 4, {"method": "shallow"}),
        (4, 4, {"j": 4}),
        (6, 3, {"j": 6}),
    ],
)
def test_wide_constructions(d, s, options):
    net = sbn.construct(random_kernel(d, s), **options)
    model, evidence = to_pgmpy(net), dict.fromkeys(names(net.inputs), 1)
    plan = plan_of(model, names(net.outputs), evidence)
    assert plan.order == elimination_order(model)
    assert plan.memory < 2**25
    assert (
        np.abs(ask(model, names(net.outputs), evidence).ravel() - sbn.infer(net).probs[-1]).max()
        < 1e-12
    )


def test_chains_replace_tables_that_are_small_but_cannot_be_eliminated():
    net = sbn.construct(random_kernel(3, 4), j=3)
    plain, chosen = to_pgmpy(net, max_parents=8), to_pgmpy(net)
    sizes = [plan_of(m, names(net.outputs), names(net.inputs)) for m in (plain, chosen)]
    assert sizes[0].largest > 2**20 > 2**16 > sizes[1].largest


def test_a_trained_deep_network_keeps_its_queries_small():
    net = sbn.construct(random_kernel(4, 5), j=3)
    moved = net.parameters * np.random.default_rng(0).uniform(0.9, 1.1, len(net.parameters))
    model = to_pgmpy(sbn.Network.from_parameters(net.graph, moved))
    assert plan_of(model, names(net.outputs), names(net.inputs)).largest < 2**15


def test_memory_estimate_covers_what_pgmpy_takes():
    net = random_network([1, 9, 9, 2])
    model = to_pgmpy(net)
    plan, engine = plan_of(model, ["y1", "y2"], ["x1"]), VariableElimination(model)
    tracemalloc.start()
    plan.run(engine, {"x1": 0})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.memory / 8 < peak < plan.memory


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([20, 45, 80]))
def test_chains_keep_tails_and_rare_posteriors(seed, scale):
    rng = np.random.default_rng(seed)
    hidden = (rng.normal(0, 30, (6, 1)), rng.normal(0, 30, 6))
    net = sbn.Network([hidden, (rng.integers(-2, 3, (2, 6)) * scale, [-2.0 * scale, scale])])
    model, logs = to_pgmpy(net, max_parents=1), enumerate_log_probs(net)
    assert table(model, net) == pytest.approx(np.exp(logs), rel=1e-11, abs=1e-290)
    rarest = int(logs.max(axis=0).argmin())
    evidence = {"y1": rarest // 2, "y2": rarest % 2}
    clamped = enumerate_log_probs(net, {"h1_1": 1})[:, rarest]
    expected = np.exp(logsumexp(clamped) - logsumexp(logs[:, rarest]))
    assert ask(model, ["h1_1"], evidence)[1] == pytest.approx(expected, rel=1e-10, abs=1e-100)


def test_weights_on_a_decimal_grid_merge():
    weights = np.random.default_rng(0).integers(1, 4, (1, 60)) * 0.1
    net = sbn.Network([(np.zeros((60, 0)), np.zeros(60)), (weights, [-6.0])])
    assert ask(to_pgmpy(net), ["y1"]) == pytest.approx(sbn.infer(net).probs[0], abs=1e-12)


@pytest.mark.parametrize("widths", [[3, 40, 2], [2, 22, 22, 1]])
def test_wide_dense_layer_is_refused(widths):
    with pytest.raises(sbn.TooLargeError, match="no small exact form"):
        to_pgmpy(random_network(widths))


@pytest.mark.parametrize("d", range(6))
def test_lookup_networks(d):
    net = sbn.construct(random_kernel(d, 6 - d), "lookup")
    rows = pgmpy_answers(net, all_positions(net.inputs), 2**28)
    assert rows == pytest.approx(sbn.infer(net).probs, abs=1e-13)


def test_a_large_network_is_refused_before_its_export():
    with pytest.raises(sbn.TooLargeError, match="at least"):
        pgmpy_answers(sbn.construct(random_kernel(9, 4)), np.zeros((1, 9)), seconds=1)


def test_unknown_name_in_an_order():
    with pytest.raises(ValueError, match="Did you mean 'y1'"):
        elimination_order(to_pgmpy(random_network([1, 1])), ["yy1"])


def test_import_is_silent_and_leaves_global_state_alone():
    code = """
import logging, sys, warnings
import sbn_pgm
state = lambda: (list(warnings.filters), list(logging.root.handlers), logging.root.level)
before = state()
import sbn_adapters.pgmpy
assert state() == before and "sbn_adapters.pyro" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_dense_layers_are_queried_by_pgmpys_default_contraction():
    net = random_network([8, 10, 10, 8])
    names = [variable.name for variable in net.inputs + net.outputs]
    joint = VariableElimination(to_pgmpy(net)).query(names, show_progress=False)
    np.testing.assert_allclose(
        256 * joint.values.reshape(256, 256), sbn.infer(net).probs, atol=1e-12
    )

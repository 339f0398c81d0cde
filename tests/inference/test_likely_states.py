"""The likely-states route, against plain enumeration and, where that is too wide, the target."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sbn_pgm as sbn
from sbn_pgm.constructions.sharing import sharing_parameters
from sbn_pgm.inference.exact.layers.job import Evaluation
from sbn_pgm.inference.exact.layers.outputs import Grid
from sbn_pgm.inference.exact.layers.tables import plan_table
from sbn_pgm.inference.likelihood import Likelihood
from tests.constructions.cases import KINDS, hard_kernel
from tests.inference.cases import all_rows, enumerate_query, shuffled
from tests.reference import (
    enumerate_log_probs,
    input_features,
    networks,
    random_kernel,
    random_network,
    seeds,
    states,
)

ROUTE = "likely states"
NARROW = [
    (4, 2, {"method": "lookup"}),
    (1, 3, {"method": "lookup"}),
    (2, 2, {"method": "shallow"}),
    (2, 2, {"j": 1, "schedule": "overlaid"}),
    (3, 3, {"j": 0, "schedule": "star"}),
]


def assert_matches_enumeration(net):
    first, last = net.inputs[0].name, net.outputs[-1].name
    logs, evidence = enumerate_log_probs(net), {last: 1, net.hidden_names[-1]: 0}
    assert sbn.plan(net, route=ROUTE).route == ROUTE
    assert sbn.plan(net, [first, "h1_1"], evidence, route=ROUTE).route == ROUTE
    np.testing.assert_allclose(sbn.infer(net, route=ROUTE).probs, np.exp(logs), rtol=0, atol=1e-12)
    np.testing.assert_allclose(
        sbn.log_prob(net, all_rows(net), route=ROUTE), logs.ravel(), rtol=1e-12, atol=1e-10
    )
    np.testing.assert_allclose(
        sbn.query(net, [first, "h1_1"], evidence, route=ROUTE),
        enumerate_query(net, [first, "h1_1"], evidence),
        rtol=0,
        atol=1e-10,
    )


@pytest.mark.parametrize("size", [{}, {"tolerance": 1e-6}, {"max_weight": 30}])
@pytest.mark.parametrize(("d", "s", "options"), NARROW)
def test_shuffled_constructions_match_enumeration(d, s, options, size):
    kind = KINDS[(d + s + len(options) + len(str(size))) % len(KINDS)]
    assert_matches_enumeration(shuffled(sbn.construct(hard_kernel(d, s, kind), **options, **size)))


@pytest.mark.parametrize("start", ["random", "lookup"])
def test_trained_networks_match_enumeration(start):
    from sbn_adapters import fit

    frame = sbn.sample(random_network([3, 3, 2], scale=6), 400, seed=0)
    if start == "random":
        result = fit(frame, ["x1", "x2", "x3"], ["y1", "y2"], hidden=[4, 3], max_steps=60, seed=0)
    else:
        result = fit(
            frame, start=sbn.construct(random_kernel(3, 2), "lookup"), max_steps=30, seed=0
        )
    assert_matches_enumeration(result.network)


@given(networks(scales=(2, 8, 20), categorical=True), st.sampled_from([-2.0, -8.0]), st.booleans())
def test_the_bound_covers_what_is_dropped(net, log_slack, is_clamped):
    if len(net.widths) > 2 and sbn.plan(net).sections:
        errors, bounds = coarse_pass(net, log_slack, is_clamped)
        assert (errors <= bounds + 1e-14).all()


def test_a_coarse_pass_does_drop_mass_and_its_bound_is_near_that():
    errors, bounds = coarse_pass(random_network([2, 6, 6, 2], scale=4), -4.0, is_clamped=False)
    assert 1e-3 < errors.max() <= bounds.max() < 20 * errors.max()


def coarse_pass(net, log_slack, is_clamped):
    """The error of each row after one pass that may leave much out, and the route's bound on it."""
    x = input_features(net)
    route = plan_table(net, len(x), route=ROUTE, log_slack=log_slack)
    assert route.name == ROUTE
    unit = int(route.job.sections.units[-1])
    clamps = {unit: 1} if is_clamped else {}
    with np.errstate(divide="ignore"):
        table = route.run(
            Evaluation(route.job, net.parameters, Grid(net.heads), observed=clamps), x
        )
    named = {net.hidden_names[unit - net.d]: value for unit, value in clamps.items()}
    expected = np.exp(enumerate_log_probs(net, named))
    return np.abs(table.values - expected).sum(axis=1), np.exp(table.log_errors)


@pytest.mark.parametrize("method", ["lookup", "deep"])
@pytest.mark.parametrize("kind", ["zeros", "tiny", "steep"])
def test_the_planner_takes_the_route_from_the_weights_of_a_wide_construction(method, kind):
    target = hard_kernel(5, 7, kind)
    net, probs = shuffled(sbn.construct(target, method)), target.probs
    assert net.construction is None
    assert sbn.plan(net).route == ROUTE
    np.testing.assert_allclose(sbn.infer(net).probs, probs, rtol=0, atol=1e-11)

    possible = np.flatnonzero(probs)[::37]
    rows, inputs = all_rows(net).iloc[possible], [v.name for v in net.inputs]
    np.testing.assert_allclose(sbn.log_prob(net, rows), np.log(probs.flat[possible]), atol=1e-9)
    predicted = sbn.predict_proba(net, rows[inputs], joint=True)
    assert predicted.attrs["exact"]
    np.testing.assert_allclose(predicted, probs[possible // 128], rtol=0, atol=1e-11)


@pytest.mark.parametrize("rare", [1e-20, 1e-200])
@pytest.mark.parametrize("method", ["lookup", "deep"])
def test_evidence_below_the_first_floor_is_found_in_a_wide_construction(method, rare):
    probs = random_kernel(5, 7).probs * np.append(np.ones(127), rare)
    probs /= probs.sum(axis=1, keepdims=True)
    net = sbn.construct(probs, method)
    inputs, evidence = [v.name for v in net.inputs], {v.name: 1 for v in net.outputs}
    assert sbn.plan(net, inputs, evidence).route == ROUTE
    expected = probs[:, -1] / probs[:, -1].sum()
    np.testing.assert_allclose(sbn.query(net, inputs, evidence), expected, rtol=1e-9)


@given(seeds, st.sampled_from([1.5, 25]))
def test_gradients_match_those_of_the_product_route(seed, scale):
    net, cells = random_network([2, 4, 4, 2], seed, density=0.6, scale=scale), states(4)
    trainable = np.append(net.wiring.children, np.arange(2, 12)) < 10

    def gradient(route):
        likelihood = likelihood_of(net, cells, trainable, route)
        assert likelihood.plan.route == route or not likelihood.plan.sections
        parameters = torch.tensor(net.parameters, requires_grad=True)
        (likelihood(parameters) @ torch.arange(16.0, dtype=torch.float64)).backward()
        return parameters.grad[trainable]

    np.testing.assert_allclose(gradient(ROUTE), gradient("product"), rtol=0, atol=1e-8)


def test_gradients_of_a_wide_lookup_network_are_those_of_its_coins():
    sharing = sharing_parameters(sbn.construct(random_kernel(6, 5), "lookup"))
    rng = np.random.default_rng(0)
    counts, logits = rng.poisson(0.1, (64, 32)), rng.normal(size=64 * 31)
    net, cells = sharing.network(logits), states(11).repeat(counts.ravel(), axis=0)
    likelihood = likelihood_of(net, cells, abs(sharing.matrix).sum(axis=1) > 0, route=None)
    assert likelihood.plan.route == ROUTE
    parameters = torch.tensor(net.parameters, requires_grad=True)
    likelihood(parameters).sum().backward()
    moved, kept = sharing.masses(counts)
    expected = moved - (moved + kept) / (1 + np.exp(-logits))
    np.testing.assert_allclose(sharing.matrix.T @ parameters.grad.numpy(), expected, atol=1e-9)


def likelihood_of(net, cells, trainable, route):
    x, y = np.hsplit(cells, [net.d])
    return Likelihood(
        net.wiring,
        net.inputs,
        net.outputs,
        x,
        y,
        start=net.parameters,
        trainable=trainable,
        route=route,
    )


def test_inputs_with_more_likely_states_than_the_trial_still_get_their_answer():
    # The hidden units are certain unless every input is on, which the planner's trial never sees.
    rng = np.random.default_rng(0)
    first = np.full((11, 7), 200.0), rng.normal(size=11) - 1400
    net = sbn.Network(
        [first, (np.eye(11) * 400 + 1, np.full(11, -200.0)), *random_network([11, 1]).layers]
    )
    limits = {"max_memory": 2**20, "route": ROUTE}
    assert sbn.plan(net, **limits).route == ROUTE
    expected = sbn.infer(net, route="product").probs
    np.testing.assert_allclose(sbn.infer(net, **limits).probs, expected, rtol=0, atol=1e-12)


def test_a_limit_just_above_the_plans_cost_is_enough():
    target = random_kernel(2, 10)
    net = sbn.construct(target)
    plan = sbn.plan(net)
    assert plan.route == ROUTE
    assert sbn.infer(net, max_cost=2 * plan.cost).distance(target) <= net.error_bound


@pytest.mark.parametrize("size", [{"eps": 0.01}, {"tolerance": 1e-6}])
def test_soft_weights_on_a_wide_construction_are_refused_by_the_plan(size):
    net = sbn.construct(random_kernel(8, 8), "lookup", **size)
    assert not sbn.plan(net).fits
    with pytest.raises(sbn.TooLargeError, match="Exact inference needs"):
        sbn.infer(net)

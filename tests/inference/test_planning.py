import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, log_expit

import sbn_pgm as sbn
from tests.reference import random_kernel, random_network, states


@pytest.mark.parametrize("widths", [[4, 64, 64, 4], [4, 60, 4], [4, 24, 24, 4], [2, 3000, 9, 2]])
def test_wide_networks_are_refused_with_a_pointer_to_the_estimates(widths):
    net = random_network(widths)
    assert not sbn.plan(net).fits
    frame = sbn.sample(net, 50, seed=0)
    for call in (
        sbn.infer,
        lambda n: sbn.query(n, "y1", {"y2": 1}),
        lambda n: sbn.log_prob(n, frame),
    ):
        with pytest.raises(sbn.TooLargeError, match="estimate_query or estimate_log_prob"):
            call(net)


def test_too_many_inputs_are_refused_before_they_are_listed():
    net = random_network([50, 2, 2])
    with pytest.raises(sbn.TooLargeError, match="log_prob and query"):
        sbn.infer(net)
    with pytest.raises(sbn.TooLargeError, match="estimate_query"):
        sbn.query(net, "y1")


def test_the_user_sets_the_limits():
    net = random_network([4, 12, 12, 4])
    plan = sbn.plan(net)
    assert (plan.fits, plan.sections, plan.width) == (True, 1, 12)
    with pytest.raises(sbn.TooLargeError, match=r"max_memory = 0\.0625 MiB"):
        sbn.infer(net, max_memory=2**16)
    with pytest.raises(sbn.TooLargeError, match="max_cost"):
        sbn.infer(net, max_cost=plan.cost / 2)
    with pytest.raises(ValueError, match="positive max_memory"):
        sbn.infer(net, max_memory=0)


def test_a_query_is_planned_on_its_ancestors_alone():
    net = random_network([3, 40, 40, 3])
    assert not sbn.plan(net, "y1").fits
    assert sbn.plan(net, "h1_1", {"h1_2": 0}).width == 1
    weight, bias = net.layers[0]
    on = expit(states(3) @ weight.T + bias)
    expected = np.average(on[:, 0], weights=1 - on[:, 1])
    assert sbn.query(net, "h1_1", {"h1_2": 0})[1] == pytest.approx(expected, abs=1e-14)


def test_sections_are_read_from_the_weights():
    built = sbn.construct(random_kernel(4, 3), "deep", j=3, schedule="gray")
    plan = sbn.plan(sbn.Network(built.layers))
    assert (plan.sections, plan.width) == (8, 4)


def test_a_route_is_chosen_by_name():
    net = sbn.construct(random_kernel(2, 2), "shallow")
    for route in "product", "running sums", "likely states":
        assert sbn.plan(net, route=route).route == route
    with pytest.raises(ValueError, match=r"Unknown route.*'likely states'"):
        sbn.infer(net, route="likely")


def test_neither_answers_nor_refusals_load_torch():
    code = """
import sys, numpy as np, sbn_pgm as sbn
rng = np.random.default_rng(0)
net = sbn.Network([(rng.normal(size=(n, m)), np.zeros(n)) for m, n in [(4, 50), (50, 4)]])
small = sbn.construct([[0.5, 0.5], [0.1, 0.9]])
sbn.infer(small), sbn.query(small, "x1", {"y1": 1}), sbn.log_prob(small, sbn.sample(small, 3))
try:
    sbn.infer(net)
except sbn.TooLargeError:
    print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(("has_hidden", "fits"), [(True, False), (False, False), (False, True)])
def test_sparse_layers_are_not_made_dense_past_the_limit(has_hidden, fits):
    # As dense matrices, of places and of weights, the first layer takes 61 MiB.
    layers = [(sparse.eye_array(2000), np.zeros(2000)), (np.ones((2, 2000)), np.zeros(2))]
    net, limit = sbn.Network(layers[: 1 + has_hidden]), (80 if fits else 20) * 2**20
    row = pd.DataFrame(1, [0], [variable.name for variable in net.inputs + net.outputs])
    tracemalloc.start()
    try:
        if fits:
            logs = sbn.log_prob(net, row, max_memory=limit, route="tilting")
            assert logs == pytest.approx([2000 * log_expit(1)])
        else:
            with pytest.raises(sbn.TooLargeError):
                sbn.log_prob(net, row, max_memory=limit, route="likely states")
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()

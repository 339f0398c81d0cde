from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given

import sbn_pgm as sbn
from sbn_pgm import plots
from sbn_pgm.constructions.schedules import SCHEDULES
from sbn_pgm.plots.masses import moving_mass
from tests.reference import (
    enumerate_log_probs,
    networks,
    random_frame,
    random_kernel,
    random_network,
)


@given(networks(categorical=True, reals=True))
def test_the_mass_is_conserved_and_ends_as_the_output_distribution(net):
    x = random_frame(net, 1)[1]
    steps = moving_mass(net, x[0])
    for before, after in pairwise(steps):
        np.testing.assert_allclose(before.mass.sum(axis=0), after.mass.sum(axis=1), atol=1e-5)
    probs = np.exp(enumerate_log_probs(net, rows=x))[0]
    if steps[-1].labels[-1] == "others":
        probs = np.sort(probs)[::-1]
        probs = np.append(probs[:16], probs[16:].sum())
    np.testing.assert_allclose(steps[-1].mass.sum(axis=0), probs, atol=1e-5)


def test_a_gray_schedule_moves_mass_between_one_pair_of_rows_a_layer():
    net = sbn.construct(random_kernel(3, 3), j=3, schedule="gray")
    masses = [step.mass for step in moving_mass(net, np.array([1, 0, 1]))[1:]]
    assert [np.count_nonzero(m - np.diag(m.diagonal()) > 1e-9) for m in masses] == [1] * 7 + [0]


@pytest.mark.parametrize("j", [0, 2])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_last_hidden_layer_of_every_schedule_spells_the_target(schedule, j):
    target = random_kernel(3, 3)
    steps = moving_mass(sbn.construct(target, j=j, schedule=schedule), np.array([1, 0, 1]))
    np.testing.assert_allclose(steps[-1].mass, np.diag(target.probs[5]), atol=1e-6)


def test_a_flow_into_many_outputs_ends_in_a_few_and_says_so():
    net = random_network([1, 3, 784])
    assert "4 of 784 outputs" in plots.flow(net, {"x1": 0}).get_ylabel()
    rows = plots.flow(net, {"x1": 0}, outputs="y700").get_yticklabels()
    on = sbn.query(net, "y700", {"x1": 0})[1]
    assert rows[1].get_text() == f"1   {on:.1%}"

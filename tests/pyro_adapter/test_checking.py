import numpy as np
import pytest
import torch
from hypothesis import given, settings

import sbn_pgm as sbn
from sbn_adapters import to_pyro
from sbn_adapters.pyro.checking import Enumeration, pyro_samples, pyro_table
from sbn_pgm.model.coding import all_positions, flat_index
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_frame,
    random_kernel,
    random_network,
)


@settings(max_examples=30)
@given(networks(scales=(1.5, 200.0), categorical=True, reals=True) | networks(categorical=True))
def test_enumeration_matches_the_reference(net):
    x = random_frame(net, 1 + net.d % 3)[1]
    table = pyro_table(to_pyro(net), x, Enumeration.of(net))
    np.testing.assert_allclose(table, np.exp(enumerate_log_probs(net, rows=x)), rtol=0, atol=1e-12)


def test_enumeration_in_several_passes():
    net = random_network([3, 3, 3, 2])
    enumeration = Enumeration.of(net, max_entries=400)
    assert 1 < enumeration.rows_per_pass < 8
    table = pyro_table(to_pyro(net), all_positions(net.inputs), enumeration)
    np.testing.assert_allclose(table, enumerate_probs(net), atol=1e-12)


@pytest.mark.parametrize(
    ("widths", "reason"), [([2, 40, 40, 2], "axis"), ([2, 14, 14, 2], "entries")]
)
def test_wide_networks_are_refused_with_the_reason(widths, reason):
    with pytest.raises(sbn.TooLargeError, match=reason):
        Enumeration.of(random_network(widths))


def shares(net, samples=20_000):
    x = all_positions(net.inputs)
    y = pyro_samples(to_pyro(net, "layers"), x.repeat(samples, axis=0), 0)
    columns = len(all_positions(net.outputs))
    cells = flat_index(net.outputs, y).reshape(len(x), samples)
    return np.array([np.bincount(row, minlength=columns) for row in cells]) / samples


@pytest.mark.parametrize("units", [3, 4], ids=["binary code", "softmax"])
def test_forward_samples_follow_the_network(units):
    outputs = [sbn.Variable("a", ["p", "q", "r"]), sbn.Variable("b")]
    net, state = random_network([2, 4, 3, units], outputs=outputs), torch.get_rng_state()
    np.testing.assert_allclose(shares(net), enumerate_probs(net), atol=0.015)
    np.testing.assert_array_equal(shares(net, 50), shares(net, 50))
    assert torch.equal(state, torch.get_rng_state())


def test_forward_samples_of_sparse_layers_whose_units_are_nearly_all_certain():
    target = random_kernel(3, 2)
    np.testing.assert_allclose(shares(sbn.construct(target, j=3), 5000), target.probs, atol=0.03)

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import sbn_pgm as sbn
from sbn_adapters import to_pyro
from sbn_adapters.check import by_pyro
from sbn_adapters.check.reference import Cases
from sbn_pgm.model.coding import all_positions, flat_index
from tests.check.helpers import pyro_answers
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
    table = pyro_answers(net, x)
    np.testing.assert_allclose(table, np.exp(enumerate_log_probs(net, rows=x)), rtol=0, atol=1e-12)


def test_enumeration_in_several_passes(monkeypatch):
    monkeypatch.setattr(by_pyro, "_MAX_ENTRIES", 400)
    net = random_network([3, 3, 3, 2])
    passes = list(by_pyro.answers(net, Cases(all_positions(net.inputs), 8, "rows"), 30))
    assert 1 < len(passes) < 8
    np.testing.assert_allclose(np.concatenate(passes), enumerate_probs(net), atol=1e-12)


def test_a_pass_has_no_more_rows_than_the_time_allows():
    net = random_network([6, *[9] * 6, 2])
    cases = Cases(all_positions(net.inputs), 64, "rows")
    assert len(next(by_pyro.answers(net, cases, 1))) < 5


@pytest.mark.parametrize(
    ("widths", "reason"), [([2, 40, 40, 2], "axis"), ([2, 14, 14, 2], "entries")]
)
def test_wide_networks_are_refused_with_the_reason(widths, reason):
    with pytest.raises(sbn.TooLargeError, match=reason):
        pyro_answers(random_network(widths), np.zeros((1, 2)))


def shares(net, samples=20_000):
    x = all_positions(net.inputs)
    y = by_pyro.samples(to_pyro(net, "layers"), x.repeat(samples, axis=0), 0)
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

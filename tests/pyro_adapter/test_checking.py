import numpy as np
import pytest
import torch
from hypothesis import given

import sbn_pgm as sbn
from sbn_adapters import to_pyro
from sbn_adapters.pyro import checking
from sbn_adapters.pyro.checking import pyro_counts, pyro_table
from sbn_pgm.model.coding import all_positions
from tests.reference import enumerate_probs, networks, random_network


@given(networks(scales=(1.5, 200.0)))
def test_enumeration_matches_the_reference(net):
    np.testing.assert_allclose(pyro_table(to_pyro(net)), enumerate_probs(net), rtol=0, atol=1e-12)


def test_enumeration_in_several_passes(monkeypatch):
    monkeypatch.setattr(checking, "_MAX_ENTRIES", 400)
    net = random_network([3, 3, 3, 2])
    assert 1 < checking._rows_per_pass(net, 30) < 8
    np.testing.assert_allclose(pyro_table(to_pyro(net)), enumerate_probs(net), atol=1e-12)


def test_enumeration_reads_the_modules_parameters():
    net = random_network([2, 3, 2])
    module = to_pyro(net)
    with torch.no_grad():
        module.weights[-1] += 0.5
    assert np.abs(pyro_table(module) - enumerate_probs(net)).max() > 1e-3


@pytest.mark.parametrize(
    ("widths", "reason"),
    [([2, 40, 40, 2], "axis"), ([2, 14, 14, 2], "entries"), ([12, 10, 10, 2], "would take about")],
)
def test_wide_networks_are_refused_with_the_reason(widths, reason):
    with pytest.raises(sbn.TooLargeError, match=reason):
        pyro_table(to_pyro(random_network(widths)))


def test_forward_samples_follow_the_network():
    outputs = [sbn.Variable("a", ["p", "q", "r"]), sbn.Variable("b")]
    net = random_network([2, 4, 3, 3], outputs=outputs)
    module, x, state = to_pyro(net), all_positions(net.inputs), torch.get_rng_state()
    counts = pyro_counts(module, x, 20_000, 0)
    assert (counts.sum(axis=1) == 20_000).all()
    np.testing.assert_allclose(counts / 20_000, enumerate_probs(net), atol=0.015)
    np.testing.assert_array_equal(counts, pyro_counts(module, x, 20_000, 0))
    assert torch.equal(state, torch.get_rng_state())

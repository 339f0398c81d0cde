"""`fit(start=)` on a Bayesian network that was built node by node."""

import numpy as np
import pytest

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy, fit
from tests.bayesian_networks import joint, model_of, random_source


def divergence(source, net):
    truth, found = joint(source).ravel(), sbn.infer(net).probs.ravel()
    return truth[truth > 0] @ np.log(truth[truth > 0] / found[truth > 0])


def rows_with_gaps(source, count):
    rows = sbn.sample(construct_from_pgmpy(source), count, seed=0)
    return rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)


@pytest.mark.parametrize("count", [3, 300])
def test_a_network_that_is_right_stays_right(count):
    source = random_source(5, nodes=6)
    net, rows = construct_from_pgmpy(source), rows_with_gaps(source, count)
    assert divergence(source, fit(rows, start=net, seed=0).network) < 0.01
    assert divergence(source, fit(rows, start=net, weight_scale=np.inf, seed=0).network) > 0.03


def test_a_wrong_table_and_a_wrong_zero_are_mended():
    def source(prior, first_row):
        table = np.array([[first_row, [0.2, 0.8]], [[0.3, 0.7], [0.9, 0.1]]])
        return model_of({"a": ([], prior), "b": ([], [0.5, 0.5]), "c": (["a", "b"], table)})

    truth, start = source([0.7, 0.3], [0.8, 0.2]), source([0.2, 0.8], [1.0, 0.0])
    refined = fit(rows_with_gaps(truth, 1000), start=construct_from_pgmpy(start), seed=0).network
    assert divergence(truth, refined) < 0.01

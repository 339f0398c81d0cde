import numpy as np
import pytest
import torch

import sbn_pgm as sbn
from sbn_pgm.files.tables import Observations
from sbn_pgm.learning.estimators import Exact, Sampled
from sbn_pgm.learning.parameterization import Affine, all_weights, random_weights
from tests.reference import enumerate_probs, random_network

CPU = torch.device("cpu")
OUTPUTS = sbn.Variable("a", ["p", "q", "r"]), sbn.Variable("b")
X = np.array([[0, 0], [0, 1], [0, 1], [1, 0], [1, 1], [1, 1]])
Y = np.array([[2, 1], [0, -1], [1, 0], [-1, 1], [2, 0], [-1, -1]])
COUNTS = np.array([5, 1, 2, 3, 0.5, 1])


def problem(hidden, density=1.0):
    net = random_network([2, *hidden, 3], seed=1, density=density, scale=1.0, outputs=OUTPUTS)
    rows = Observations(net.inputs, OUTPUTS, X.astype(float), Y, COUNTS, 0)
    return net, all_weights(net, rows), rows


def value_and_gradient(estimator, net):
    parameters = torch.tensor(net.parameters, requires_grad=True)
    value = estimator(parameters)
    value.backward()
    return np.r_[value.item(), parameters.grad.numpy()]


def test_exact_weights_rows_by_their_counts_and_sums_out_missing_outputs():
    net, parameterization, rows = problem([3, 3])
    table = enumerate_probs(net).reshape(2, 2, 3, 2)
    cells = [tuple(slice(None) if i < 0 else i for i in row) for row in np.hstack([X, Y])]
    expected = np.average([np.log(table[cell].sum()) for cell in cells], weights=COUNTS)
    assert value_and_gradient(Exact(parameterization, rows, net.compact_prior, CPU), net)[
        0
    ] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("hidden", "density", "batch_size"), [([3, 3], 1.0, 6), ([4], 0.6, 4), ([], 1.0, 4)]
)
def test_mean_sampled_gradient_is_the_exact_gradient(hidden, density, batch_size):
    net, parameterization, rows = problem(hidden, density)
    exact = value_and_gradient(Exact(parameterization, rows, net.compact_prior, CPU), net)
    sampled = Sampled(parameterization, rows, net.compact_prior, CPU, batch_size, particles=500)
    draws = np.array([value_and_gradient(sampled, net) for _ in range(1000)])
    errors = draws.std(axis=0) / np.sqrt(len(draws))
    assert (np.abs(draws.mean(axis=0) - exact) < 4 * errors + 1e-3).all()
    assert np.linalg.norm(errors[1:]) < 0.1 * np.linalg.norm(exact[1:])


def test_sampled_scores_repeat_and_estimate_the_loss():
    net, parameterization, rows = problem([3, 3])
    parameters, sampled = (
        torch.tensor(net.parameters),
        Sampled(parameterization, rows, net.compact_prior, CPU, 4, 20_000),
    )
    assert sampled.score(parameters) == sampled.score(parameters)
    exact = Exact(parameterization, rows, net.compact_prior, CPU).score(parameters)
    assert sampled.score(parameters) == pytest.approx(exact, abs=0.01)


def test_centring_is_folded_into_the_biases():
    _, _, rows = problem([])
    parameterization = random_weights(rows, [3], np.random.default_rng(0))
    values = np.random.default_rng(1).normal(size=len(parameterization.start))
    net = parameterization.network(values, None)
    np.testing.assert_allclose(Affine(parameterization, CPU)(torch.tensor(values)), net.parameters)
    weight, bias = net.layers[0]
    mean_logits = np.average(X @ weight.T + bias, axis=0, weights=COUNTS)
    np.testing.assert_allclose(mean_logits, values[parameterization.weights :][:3])

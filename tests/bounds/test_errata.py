"""The paper's errors, each shown on what the paper prints."""

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import least_squares
from scipy.special import expit, logit

import sbn_pgm as sbn
from tests.reference import enumerate_probs, random_kernel, states

COUNTEREXAMPLE = np.array([[0.5, 0, 0, 0.5], [0, 0.5, 0.5, 0]])


def best_fit(hidden, starts=6):
    """The least largest error in an entry that optimisation finds for the widths 1, hidden, 2."""

    def layer(parents, parameters):
        weights = parameters.reshape(parents + 1, -1)
        logits = states(parents) @ weights[1:] + weights[0]
        return expit(logits[:, None] * (2 * states(weights.shape[1]) - 1)).prod(axis=2)

    def gaps(parameters):
        first, second = np.split(parameters, [2 * hidden])
        return (layer(1, first) @ layer(hidden, second) - COUNTEREXAMPLE).ravel()

    points = np.random.default_rng(0).normal(0, 3, (starts, 4 * hidden + 2))
    return min(np.abs(least_squares(gaps, point, max_nfev=100).fun).max() for point in points)


def test_theorem_4_fails_with_two_hidden_units():
    assert best_fit(hidden=2) > 0.2
    assert best_fit(hidden=3) < 1e-3


def test_lemma_18_has_the_wrong_sign_in_its_bias():
    gamma, g = 2 * logit(0.99), np.array([1, 1])
    assert (expit(states(2) @ (gamma * (2 * g - 1)) + gamma * (g.sum() - 0.5)) > 0.99).all()
    weight, bias = sbn.construct(random_kernel(2, 2), j=2, eps=0.01).layers[0]
    gate = expit(states(2) @ weight.toarray()[6] + bias[6])
    np.testing.assert_allclose(gate, [0, 0.01, 0.01, 0.99], atol=1e-5)


def printed_network(p, eps):
    """Equations 25 to 29."""
    g = logit(1 - eps)
    signs = [[-2, -2], [-1, -1], [-2, 2], [-2, 2], [2, -2], [2, -2], [2, 2], [1, 1]]
    ones = logit(p[:, 3] + [p[0, 1], p[1, 1], p[2, 1], p[3, 0]]) - [0, 2 * g, 2 * g, 2 * g]
    low, high = np.log(p[:, 2] / p[:, 0]), np.log(p[:, 3] / p[:, 1])
    return sbn.Network(
        [
            (g * np.array(signs), np.column_stack([[g, -g, -g, -3 * g], ones]).ravel()),
            (
                block_diag(*([[g, omega], [0, 2 * g]] for omega in high - low)),
                np.column_stack([low - g, np.full(4, -g)]).ravel(),
            ),
            (2 * g * np.tile(np.eye(2), 4), [-g, -g]),
        ]
    )


def test_the_printed_example_breaks_the_papers_own_bound():
    targets = np.random.default_rng(0).dirichlet(np.ones(4), (100, 4))
    errors = [np.abs(enumerate_probs(printed_network(p, 0.025)) - p).max() for p in targets]
    assert max(errors) > 0.4160
    assert np.mean(errors) > 2 * 0.0522


def test_stray_paths_carry_more_than_eps():
    # The proof of Theorem 14 allows ε for them, and another ε for clipping the target.
    net = sbn.construct([0, 0, 1, 0], schedule="gray", eps=0.001)
    assert enumerate_probs(net)[0, [0, 1, 3]].max() > 0.002


def test_figure_7_has_30_dimensions():
    assert set(sbn.sizes(1, 4).min_parameters) == {30}

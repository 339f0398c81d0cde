"""The optimisers, the curvature and the prior that guide them, and the chain that samples."""

import numpy as np
import pytest
import torch
from scipy.optimize import rosen, rosen_der
from sklearn.linear_model import LogisticRegression

from sbn_pgm.learning.curvature import Curvature, Whitening
from sbn_pgm.learning.hamiltonian import hamiltonian_draws
from sbn_pgm.learning.logistic import fit_logistic
from sbn_pgm.learning.optimizers import Adam, QuasiNewton, descend
from sbn_pgm.learning.problem import DivergenceError
from sbn_pgm.learning.regularization import WeightPrior
from sbn_pgm.learning.stopping import History, Stalls
from tests.learning.helpers import regression

LOSS, HESSIAN = regression()
OWN, ROWS = LOSS.parameterization, LOSS.rows
NO_PRIOR = WeightPrior(OWN, 300, np.inf)


def mode(prior):
    return descend(LOSS, prior, OWN.start, QuasiNewton(Curvature(LOSS), prior, 1e-14), 100)


def test_adam_is_torchs():
    values, rule = np.zeros(5), Adam(np.full(5, 0.1))
    tensor = torch.zeros(5, dtype=torch.float64)
    peer = torch.optim.Adam([tensor], 0.1, (0.9, 0.99))
    for gradient in np.random.default_rng(0).normal(size=(10, 5)):
        values, tensor.grad = rule(values, 0, gradient), torch.tensor(gradient)
        peer.step()
    np.testing.assert_allclose(values, tensor)


@pytest.mark.parametrize("wall", [np.inf, 2.5])
def test_quasi_newton_follows_a_curved_valley_and_backs_off_undefined_points(wall):
    values, rule = np.array([1.2, 0.5, 0, 2, 1]), QuasiNewton(None, NO_PRIOR, 1e-14)
    for _ in range(100):
        loss = rosen(values) if np.abs(values).max() < wall else np.nan
        values = rule(values, loss, rosen_der(values))
    assert rule.is_done
    np.testing.assert_allclose(values, 1, atol=1e-5)


def test_whitening_makes_the_curvature_one():
    values, curvature = np.array([0.0, 0, 0, 0, 2]), Curvature(LOSS)
    curvature.measure(values)
    whitening = Whitening(curvature, np.zeros(5))
    matrix = np.column_stack([whitening.step(axis) for axis in np.eye(5)])
    np.testing.assert_allclose(matrix.T @ HESSIAN(values) @ matrix, np.eye(5), atol=1e-3)
    np.testing.assert_allclose(whitening.gradient(np.arange(5.0)), matrix.T @ np.arange(5))


def test_the_priors_complexity_is_laplaces():
    prior, curvature, values = WeightPrior(OWN, 300, 0.5), Curvature(LOSS), np.zeros(5)
    curvature.measure(values)
    _, log_ratio = np.linalg.slogdet(np.eye(4) + 300 * 0.5**2 * HESSIAN(values)[:4, :4])
    assert 300 * prior.complexity(curvature) == pytest.approx(log_ratio / 2, rel=1e-4)


def test_logistic_regression_and_its_folds_equal_scikit_learns():
    x, y = (ROWS.x - ROWS.x.mean(axis=0)) / ROWS.x.std(axis=0), ROWS.y[:, 0]
    held = np.arange(300) < 100
    result = fit_logistic(ROWS, weight_scale=0.5, folds=held[None].astype(float))
    peer = LogisticRegression(C=0.5**2, tol=1e-10)
    np.testing.assert_allclose(result.weight * ROWS.x.std(axis=0), peer.fit(x, y).coef_, atol=1e-4)
    logs = peer.fit(x[~held], y[~held]).predict_log_proba(x[held])[np.arange(100), y[held]]
    assert result.cross_validated_loss == pytest.approx(-logs.mean(), abs=1e-3)


def test_the_chain_has_the_posteriors_mean_and_spread():
    prior, rng = WeightPrior.proper(OWN, 300, [1.0]), np.random.default_rng(0)
    centre = mode(prior)
    draws, _ = hamiltonian_draws(LOSS, prior, centre, 1000, rng, lambda: None)
    # The reference weights draws from a wider normal distribution.
    root = np.linalg.cholesky(np.linalg.inv(300 * (HESSIAN(centre) + np.diag(prior.precisions))))
    noise = rng.normal(size=(3000, 5))
    points = centre + 1.2 * noise @ root.T
    logs = np.array([-300 * (LOSS.value(p) + prior.penalty(p)[0]) for p in points])
    weights = np.exp(logs - logs.max() + np.square(noise).sum(axis=1) / 2)
    spread = np.sqrt(np.cov(points.T, aweights=weights).diagonal())
    assert (np.abs(draws.mean(axis=0) - weights @ points / weights.sum()) < 0.15 * spread).all()
    np.testing.assert_allclose(draws.std(axis=0), spread, rtol=0.12)


def test_the_best_values_count_the_penalty_and_a_restart_forgets_them():
    history = History(LOSS, None, WeightPrior(OWN, 1, 1.0))
    for size, loss in (0, 0.7), (0.1, 0.5), (1, 0.1):
        history.record(np.full(5, size), loss)
    assert (history.best_step, history.best_score) == (1, pytest.approx(0.52))
    history.restart(np.zeros(5), 0.9)
    history.record(np.zeros(5), 0.8)
    assert history.best_step == 4


@pytest.mark.parametrize("losses", [[np.nan], [50.0] * 20])
def test_a_lasting_rise_is_a_divergence(losses):
    history = History(LOSS, None, NO_PRIOR)
    for loss in [0.7, 50.0, 0.6, *losses[:-1]]:
        history.record(OWN.start, loss)
    with pytest.raises(DivergenceError):
        history.record(OWN.start, losses[-1])


def test_a_run_stops_after_enough_stretches_without_progress():
    history = History(LOSS, None, NO_PRIOR)
    stalls, verdicts = Stalls(history, grace=0, enough=2), []
    for stretch, loss in enumerate([0.7, 0.6, 0.5999, 0.5, 0.4999], start=1):
        history.record(OWN.start, loss)
        verdicts.append(stalls.are_enough(100 * stretch))
    assert verdicts == [False] * 4 + [True]

import numpy as np
import pandas as pd
import pyro
import pytest
import statsmodels.api as sm
import torch
from pyro.infer.autoguide import AutoGaussian, AutoLaplaceApproximation, AutoNormal
from scipy.special import softmax
from scipy.stats import beta

import sbn_pgm as sbn
from sbn_adapters import fit
from sbn_adapters.pyro import variational

GROUP, KIND = sbn.Variable("group", list("pqr")), sbn.Variable("kind", list("uvw"))
COUNTS = np.array([[0, 3, 1], [500, 0, 20], [0, 0, 0]])
FRAME = pd.DataFrame({"group": list("pppqqqrrr"), "kind": list("uvw") * 3, "n": COUNTS.ravel()})
UNIFORM = sbn.Kernel(np.full((3, 3), 1 / 3), [GROUP], [KIND])


@pytest.mark.parametrize(
    ("method", "concentration"), [("deep", 0.5), ("shallow", [1, 2, 3]), ("lookup", 1)]
)
def test_a_constructions_posterior_is_the_dirichlet(method, concentration):
    options = {"weight": "n", "concentration": concentration, "max_steps": 5, "seed": 0}
    result = fit(FRAME, start=sbn.construct(UNIFORM, method), posterior=True, **options)
    table = result.posterior.intervals(0.8)
    cells = COUNTS + concentration
    exact = beta(cells.ravel(), (cells.sum(axis=1, keepdims=True) - cells).ravel())
    assert list(table.index) == list(zip(FRAME["group"], FRAME["kind"], strict=True))
    # The bounds are five standard errors of 1,000 draws.
    assert (np.abs(table["mean"] - exact.mean()) < 0.16 * exact.std()).all()
    np.testing.assert_allclose(exact.cdf(table["lower"]), 0.1, atol=0.048)
    np.testing.assert_allclose(exact.cdf(table["upper"]), 0.9, atol=0.048)


@pytest.mark.parametrize(
    ("posterior", "guide"),
    [
        (True, "HMC"),
        (AutoNormal, "AutoNormal"),
        (AutoGaussian, "AutoGaussianDense"),
        (AutoLaplaceApproximation, "AutoLaplaceApproximation"),
    ],
)
def test_a_posterior_over_weights_narrows_with_the_counts(posterior, guide, monkeypatch):
    monkeypatch.setattr(variational, "_STEPS", 500)
    frame = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [60, 40, 500, 1500]})
    options = {"hidden": [], "weight": "n", "max_steps": 100, "seed": 0}
    with pyro.settings.context(module_local_params=True), torch.device("meta"):
        fitted = fit(frame, ["x"], ["y"], posterior=posterior, **options).posterior
        table = fitted.intervals(frame=frame.iloc[[1, 3]])
    assert (fitted.guide, list(table.index)) == (guide, [1, 3])
    np.testing.assert_allclose(table["mean"], [0.4, 0.75], atol=0.025)
    low, high = beta([40, 1500], [60, 500]).interval(0.9)
    np.testing.assert_allclose(table["upper"] - table["lower"], high - low, rtol=0.3)
    first, second = fitted.networks(2)
    assert first != second
    with pytest.raises(ValueError, match="level to be a number between 0 and 1"):
        fitted.intervals(90)


def test_rows_without_outputs_leave_the_dirichlet_to_svi(monkeypatch):
    monkeypatch.setattr(variational, "_STEPS", 400)
    frame = pd.DataFrame({"x1": [0, 0, 1, 1, 1], "y1": [0, 1, 0, 1, None], "n": [8, 2, 30, 50, 9]})
    start = sbn.construct(sbn.Kernel(np.full((2, 2), 0.5)), "lookup")
    fitted = fit(frame, start=start, weight="n", posterior=True, max_steps=40, seed=0).posterior
    table, exact = fitted.intervals(0.8, frame.iloc[[1, 3]]), beta([3, 51], [9, 31])
    assert len(fitted.losses) == 400
    np.testing.assert_allclose(exact.cdf(table["lower"]), 0.1, atol=0.048)
    np.testing.assert_allclose(exact.cdf(table["upper"]), 0.9, atol=0.048)


def test_intervals_for_a_real_input_and_a_softmax_are_those_of_statsmodels():
    rng = np.random.default_rng(0)
    age = rng.normal(50, 15, 500)
    kind = (np.outer(age - 50, [0, 0.05, -0.04]) + rng.gumbel(size=(500, 3))).argmax(axis=1)
    frame = pd.DataFrame({"age": age, "kind": kind})
    options = {"hidden": [], "weight_scale": 10, "posterior": True, "seed": 0}
    fitted = fit(frame, ["age"], ["kind"], **options).posterior
    cases = pd.DataFrame({"age": [30.0, 50, 70], "kind": [0, 1, 2]})
    table = fitted.intervals(0.9, cases)

    peer = sm.MNLogit(kind, sm.add_constant(age)).fit(disp=0)
    draws = rng.multivariate_normal(peer.params.T.ravel(), peer.cov_params(), 20_000)
    logits = draws.reshape(-1, 2, 2) @ sm.add_constant(cases["age"].to_numpy()).T
    probs = softmax(np.pad(logits, [(0, 0), (1, 0), (0, 0)]), axis=1).diagonal(axis1=1, axis2=2)
    expected = np.quantile(probs, [0.05, 0.95], axis=0).T
    np.testing.assert_allclose(table[["lower", "upper"]], expected, atol=0.008)
    every = fitted.intervals(0.9, cases[["age"]])
    assert list(every.index) == [(row, kind) for row in range(3) for kind in range(3)]
    np.testing.assert_allclose(every.iloc[::4], table)
    with pytest.raises(ValueError, match="age"):
        fitted.intervals()


def test_intervals_through_hidden_units_are_as_wide_as_the_counts_say():
    counts = np.array([[50, 120, 30], [400, 100, 300], [20, 20, 60]])
    frame = FRAME.assign(n=counts.ravel())
    result = fit(frame, ["group"], ["kind"], weight="n", hidden=[4], posterior=True, seed=0)
    table = result.posterior.intervals(0.9)
    rest = counts.sum(axis=1, keepdims=True) - counts
    low, high = beta(counts.ravel(), rest.ravel()).interval(0.9)
    # The chain differs with the processor's rounding, and a width from 1,000 draws is noisy.
    ratios = (table["upper"] - table["lower"]) / (high - low)
    np.testing.assert_allclose(ratios, 1, atol=0.4)
    assert ratios.mean() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("concentration", [0, [1, 2], np.nan])
def test_bad_concentrations_are_refused(concentration):
    with pytest.raises(ValueError, match="concentration"):
        fit(
            FRAME,
            start=sbn.construct(UNIFORM),
            weight="n",
            posterior=True,
            concentration=concentration,
        )


@pytest.mark.parametrize("family", [AutoGaussian, AutoLaplaceApproximation])
def test_an_autoguide_over_a_constructions_logits(family, monkeypatch):
    monkeypatch.setattr(variational, "_STEPS", 300)
    frame = FRAME.assign(n=[50, 120, 30, 400, 100, 300, 60, 60, 180])
    start, options = sbn.construct(UNIFORM, "lookup"), {"weight": "n", "max_steps": 40, "seed": 0}
    table = fit(frame, start=start, posterior=family, **options).posterior.intervals(0.9)
    cells = frame["n"].to_numpy().reshape(3, 3) + 1
    exact = beta(cells.ravel(), (cells.sum(axis=1, keepdims=True) - cells).ravel())
    np.testing.assert_allclose(table[["lower", "upper"]].T, exact.interval(0.9), atol=0.025)

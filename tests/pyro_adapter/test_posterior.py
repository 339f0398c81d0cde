import numpy as np
import pandas as pd
import pytest
from pyro.infer.autoguide import AutoNormal
from scipy.stats import beta

import sbn_pgm as sbn
from sbn_adapters import fit

GROUP, KIND = sbn.Variable("group", list("pqr")), sbn.Variable("kind", list("uvw"))
COUNTS = np.array([[0, 3, 1], [500, 0, 20], [0, 0, 0]])
FRAME = pd.DataFrame({"group": list("pppqqqrrr"), "kind": list("uvw") * 3, "n": COUNTS.ravel()})
UNIFORM = sbn.Kernel(np.full((3, 3), 1 / 3), [GROUP], [KIND])


@pytest.mark.parametrize(("method", "concentration"), [("deep", 0.5), ("shallow", [1, 2, 3])])
def test_a_constructions_posterior_is_the_dirichlet(method, concentration):
    options = {"weight": "n", "concentration": concentration, "max_steps": 50, "seed": 0}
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
    ("posterior", "guide"), [(True, "AutoMultivariateNormal"), (AutoNormal, "AutoNormal")]
)
def test_a_posterior_over_weights_narrows_with_the_counts(posterior, guide):
    frame = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [60, 40, 500, 1500]})
    options = {"hidden": [], "weight": "n", "max_steps": 100, "seed": 0}
    fitted = fit(frame, ["x"], ["y"], posterior=posterior, **options).posterior
    table = fitted.intervals(frame=frame.iloc[[1, 3]])
    assert (fitted.guide, list(table.index)) == (guide, [1, 3])
    np.testing.assert_allclose(table["mean"], [0.4, 0.75], atol=0.025)
    low, high = beta([40, 1500], [60, 500]).interval(0.9)
    np.testing.assert_allclose(table["upper"] - table["lower"], high - low, rtol=0.3)
    first, second = fitted.networks(2)
    assert first != second
    with pytest.raises(ValueError, match="level between 0 and 1"):
        fitted.intervals(90)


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

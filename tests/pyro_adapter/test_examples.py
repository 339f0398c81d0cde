import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(("name", "bound"), [("fit_table.py", 1e-3), ("svi_loop.py", 0.05)])
def test_example_matches_its_table(name, bound):
    assert runpy.run_path(str(EXAMPLES / name))["distance"] < bound


def test_the_latent_cause_is_learned():
    found = runpy.run_path(str(EXAMPLES / "latent_cause.py"))
    assert found["risks"]["fitted"] == pytest.approx(found["risks"]["true"], abs=0.07)
    for cpd in found["truth"].cpds:
        assert found["fitted"].get_cpds(cpd.variable).values == pytest.approx(cpd.values, abs=0.07)


def test_the_amortised_guide_finds_the_bars():
    scores = runpy.run_path(str(EXAMPLES / "amortised_guide.py"))["scores"]
    assert scores["learned"] < scores["truth"] + 1 < scores["independent pixels"] - 3

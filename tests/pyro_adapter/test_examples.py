import runpy
import subprocess
import sys
from pathlib import Path

import pyro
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


def test_a_construction_is_trained_stopped_and_resumed(tmp_path, monkeypatch):
    script = str(EXAMPLES / "train_construction.py")

    def run(*arguments):
        pyro.clear_param_store()
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        return runpy.run_path(script)

    broken, unbroken = tmp_path / "broken.pt", tmp_path / "unbroken.pt"
    subprocess.run([sys.executable, script, broken, "--stop", "5"], check=True)
    assert run(broken, "--stop", 10)["trained"] == run(unbroken, "--stop", 10)["trained"]
    found = run(broken)
    assert found["distance"] < 0.02
    assert found["trained"].construction is not None

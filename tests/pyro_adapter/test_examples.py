import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(("name", "bound"), [("fit_table.py", 1e-3), ("svi_loop.py", 0.05)])
def test_example_matches_its_table(name, bound):
    assert runpy.run_path(str(EXAMPLES / name))["distance"] < bound

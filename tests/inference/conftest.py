import dataclasses

import numpy as np
import pytest

from sbn_pgm.inference.exact import planning, sections


@pytest.fixture(params=["planned", "copies", "forced"])
def route(request, monkeypatch):
    """Small networks also take large ones' routes: copies, running sums, batches and chunks."""
    if request.param != "planned":
        monkeypatch.setattr(sections, "_SMALL_STEP", 3 if request.param == "copies" else 0)
    if request.param == "forced":
        plan = planning._Chains.plan

        def forced(chains, merged):
            result = plan(chains, merged)
            route = dataclasses.replace(result.route, batch=3)
            return dataclasses.replace(result, route=route, cost=1e12 if merged is None else 0)

        monkeypatch.setattr(planning._Chains, "plan", forced)
        monkeypatch.setattr(planning._Probe, "states", lambda *_: np.ones(1))
        monkeypatch.setattr(planning.Job, "block", 16)

import dataclasses

import numpy as np
import pytest

from sbn_pgm.inference import planning


@pytest.fixture(scope="module", params=["planned", "forced"])
def route(request):
    """Small networks also take the routes of large ones: running sums, batches and chunks."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "forced":
            plan = planning._Chains.plan

            def forced(chains, merged):
                result = plan(chains, merged)
                route = dataclasses.replace(result.route, batch=3)
                return dataclasses.replace(result, route=route, cost=1e12 if merged is None else 0)

            patch.setattr(planning._Chains, "plan", forced)
            patch.setattr(planning.Job, "block", 16)
            patch.setattr(planning._Probe, "states", lambda *_: np.ones(1))
        yield

import numpy as np
import pandas as pd
import pytest

import sbn_pgm as sbn
from tests.reference import random_network

OUTPUTS = [sbn.Variable("level", ["low", "mid", "high"]), sbn.Variable("flag")]


def assert_calibrated(estimates, exact):
    """Over many seeds the errors, in units of the reported standard error, look standard."""
    scores = np.array([(e["estimate"] - exact) / e["standard_error"] for e in estimates])
    assert np.abs(scores.mean(axis=0)).max() < 0.5
    assert 0.85 < scores.std() < 1.15


def test_log_prob_estimates_have_honest_standard_errors():
    net = random_network([2, 5, 4, 3], scale=1, outputs=OUTPUTS)
    frame = sbn.sample(net, 12, seed=0).astype(object).set_axis(list("abcdefghijkl"))
    frame.loc["a", "flag"] = frame.loc["b", "level"] = None
    estimates = [sbn.estimate_log_prob(net, frame, samples=1000, seed=seed) for seed in range(80)]
    assert estimates[0].index.equals(frame.index)
    assert_calibrated(estimates, sbn.log_prob(net, frame))


@pytest.mark.parametrize(
    ("names", "evidence"),
    [(["level", "x2", "h1_1"], None), (["h2_2", "x1"], {"level": "high", "h1_3": 1, "x2": 0})],
)
def test_query_estimates_have_honest_standard_errors(names, evidence):
    net = random_network([2, 5, 4, 3], scale=0.7, outputs=OUTPUTS, prior=[0.1, 0.2, 0.3, 0.4])
    exact = sbn.query(net, names, evidence)
    estimates = [
        sbn.estimate_query(net, names, evidence, samples=15_000, seed=seed) for seed in range(80)
    ]
    assert estimates[0].index.equals(exact.index)
    assert_calibrated(estimates, exact)


def test_estimates_work_at_any_width_and_in_chunks():
    first, second, (weight, bias) = random_network([3, 300, 300, 2], scale=0.1).layers
    net = sbn.Network([first, second, (weight, bias)])
    frame = sbn.sample(net, 1, seed=0)
    row = frame.iloc[0].to_dict()
    joint = sbn.estimate_query(net, ["y1", "y2"], frame.iloc[0, :3], samples=5000, seed=0)
    cell = joint.loc[row["y1"], row["y2"]]
    log = sbn.estimate_log_prob(net, frame, samples=5000, seed=1).iloc[0]
    assert abs(np.exp(log["estimate"]) - cell["estimate"]) < 5 * cell["standard_error"]


def test_a_state_that_never_came_is_not_presented_as_certain():
    net = sbn.Network([(np.zeros((1, 0)), [-12.0])])
    result = sbn.estimate_query(net, "y1", samples=100, seed=0)
    assert result["estimate"].tolist() == [1, 0]
    assert (result["standard_error"] > 0.009).all()


def test_a_rare_move_is_found():
    net = sbn.construct([[0.5, 0.3, 0.2 - 1e-6, 1e-6], [0.5, 0.3, 0.2 - 1e-8, 1e-8]])
    frame = pd.DataFrame({"x1": [0, 1], "y1": 1, "y2": 1})
    result = sbn.estimate_log_prob(net, frame, seed=0)
    assert result["standard_error"].max() < 0.3
    assert (abs(result["estimate"] - sbn.log_prob(net, frame)) < 4 * result["standard_error"]).all()
    posterior = sbn.estimate_query(net, "x1", {"y1": 1, "y2": 1}, seed=0)
    assert posterior["estimate"][0] == pytest.approx(0.99, abs=0.005)


def test_evidence_that_no_draw_explains_has_an_infinite_standard_error():
    # The output is on only if all twelve rare units are, or by a leak that is rarer still.
    net = sbn.Network([(np.zeros((12, 1)), [-8.0] * 12), (np.full((1, 12), 400.0), [-4600.0])])
    result = sbn.estimate_log_prob(net, pd.DataFrame({"x1": 0, "y1": [1, 0]}), seed=0)
    assert np.isinf(result["standard_error"]).tolist() == [True, False]
    assert np.isinf(sbn.estimate_query(net, "x1", {"y1": 1}, seed=0)["standard_error"]).all()

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

import sbn_pgm as sbn
from benchmarks import families
from tests.reference import random_kernel, random_network

OUTPUTS = [sbn.Variable("level", ["low", "mid", "high"]), sbn.Variable("flag")]


def assert_calibrated(estimates, exact):
    """Over many seeds the errors, in units of the reported standard error, look standard."""
    scores = np.array([(e["estimate"] - exact) / e["standard_error"] for e in estimates])
    assert np.abs(scores.mean(axis=0)).max() < 0.7
    assert 0.7 < scores.std() < 1.2


def assert_within_errors(result, exact, largest_error):
    assert not result.attrs["exact"]
    assert result["standard_error"].between(0, largest_error, inclusive="right").all()
    assert (abs(result["estimate"] - exact) < 4 * result["standard_error"]).all()


def test_standard_errors_of_log_probs_are_neither_too_small_nor_too_large():
    net = random_network([2, 5, 4, 3], scale=1, outputs=OUTPUTS)
    frame = sbn.sample(net, 12, seed=0).astype(object).set_axis(list("abcdefghijkl"))
    frame.loc["a", "flag"] = frame.loc["b", "level"] = frame.loc["c", "x1"] = None
    options = {"samples": 1000, "force_sampling": True}
    estimates = [sbn.estimate_log_prob(net, frame, seed=seed, **options) for seed in range(30)]
    assert estimates[0].index.equals(frame.index)
    assert_calibrated(estimates, sbn.log_prob(net, frame))


@pytest.mark.parametrize(
    ("names", "evidence"),
    [(["level", "x2", "h1_1"], None), (["h2_2", "x1"], {"level": "high", "h1_3": 1, "x2": 0})],
)
def test_standard_errors_of_queries_are_neither_too_small_nor_too_large(names, evidence):
    net = random_network([2, 5, 4, 3], scale=0.7, outputs=OUTPUTS, prior=[0.1, 0.2, 0.3, 0.4])
    exact, options = sbn.query(net, names, evidence), {"samples": 5000, "force_sampling": True}
    estimates = [sbn.estimate_query(net, names, evidence, seed=i, **options) for i in range(30)]
    assert estimates[0].index.equals(exact.index)
    assert_calibrated(estimates, exact)


def test_three_standard_errors_cover_the_truth_in_every_family():
    cases = [
        family(np.random.default_rng(seed))
        for family in families.FAMILIES.values()
        for seed in range(2)
    ]
    for errors_of, samples in (families.log_prob_errors, 1500), (families.query_errors, 3000):
        errors = pd.concat(errors_of(case, samples, seed=0) for case in cases)
        assert families.covered(errors).mean() >= 0.95
        assert errors["error"].abs().median() < 0.25


@pytest.mark.parametrize(("causes", "bias"), families.NEEDLES)
def test_needles_are_found(causes, bias):
    alone = families.needle_of(causes, bias)
    assert alone.log_probs == pytest.approx(causes * np.log(expit(bias)), abs=0.01)
    options = {"samples": 20_000, "seed": 0}
    result = sbn.estimate_log_prob(alone.net, alone.frame, force_sampling=True, **options)
    assert_within_errors(result, alone.log_probs, 1)

    wide = families.wide_needle(np.random.default_rng(0), alone)
    assert_within_errors(
        sbn.estimate_log_prob(wide.net, wide.frame, **options), wide.log_probs, 1.5
    )
    posterior = sbn.estimate_query(wide.net, "h1_1", wide.frame.iloc[0], **options)
    assert_within_errors(posterior, sbn.query(alone.net, "h1_1", {"x1": 0, "y1": 1}), 0.4)
    assert posterior["estimate"][1] > 0.9


def test_one_lucky_draw_does_not_outweigh_the_chains():
    # With this seed a clipped forward draw hits all four causes, which is 7 nats too lucky.
    net, frame, exact, _ = families.needle_of(4, -5)
    result = sbn.estimate_log_prob(net, frame, seed=1000, force_sampling=True)
    assert result["estimate"].item() == pytest.approx(exact.item(), abs=0.3)


def test_a_rare_cause_counts_beside_a_leak_even_with_the_least_work():
    cases = [
        families.wide_needle(np.random.default_rng(seed), families.needle_of(13, -1.2))
        for seed in range(4)
    ]
    errors = pd.concat(families.log_prob_errors(case, 1500, seed=0) for case in cases)
    assert families.covered(errors).all()
    assert errors["error"].mean() > -3  # The leak alone is 6 nats too low.


def test_the_error_of_the_mean_includes_the_bias_that_rows_share():
    case = families.wide_trained(np.random.default_rng(0))
    orders = np.random.default_rng(0).integers(len(case.frame), size=(60, 12))
    part = case.first_part
    copies = [
        families.solved(part.net, part.frame.iloc[i].reset_index(drop=True)) for i in orders.T
    ]
    net, frame, exact, _ = families.side_by_side(copies, np.random.default_rng(0))
    result = sbn.estimate_log_prob(net, frame, samples=200, seed=0)
    error, reported = (result["estimate"] - exact).mean(), result.attrs["standard_error_of_mean"]
    assert -3 * reported < error < -0.5


def test_a_stray_output_leaves_the_errors_finite():
    first, (weight, bias) = random_network([0, 100, 300], scale=0.5).layers
    frame = sbn.sample(sbn.Network([first, (weight, bias)]), 20, seed=0).assign(y1=1)
    net = sbn.Network([first, (weight, np.r_[-35, bias[1:]])])
    result = sbn.estimate_log_prob(net, frame, samples=200, seed=0)
    assert 20 < result["standard_error"].max() < 100
    assert result.attrs["standard_error_of_mean"] < 35


def test_cheap_answers_are_exact():
    net = sbn.construct(random_kernel(4, 4))
    frame = sbn.sample(net, 20, seed=0)
    answers = [
        (sbn.estimate_log_prob(net, frame), sbn.log_prob(net, frame)),
        (sbn.estimate_query(net, "x1", {"y2": 1}), sbn.query(net, "x1", {"y2": 1})),
    ]
    for result, exact in answers:
        assert result.attrs["exact"]
        assert not result["standard_error"].any()
        np.testing.assert_allclose(result["estimate"], exact, rtol=1e-12)


def test_a_wide_network_is_estimated_in_chunks(monkeypatch):
    # The units of the layer are alike, so only the number that are on matters.
    units, samples = 1000, 20_000
    weight = np.random.default_rng(0).normal(0.01, 1e-7, (2, units))
    net = sbn.Network([(np.zeros((units, 0)), np.zeros(units)), (weight, [-4, -6])])
    on = np.arange(units + 1)
    exact = stats.binom.pmf(on, units, 0.5) @ expit(0.01 * on - 4)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    tracemalloc.start()
    result = sbn.estimate_query(net, "y1", samples=samples, seed=0, force_sampling=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_within_errors(result, [1 - exact, exact], 0.005)
    assert peak < samples * units  # All the draws at once would take this at one byte a unit.


def test_real_inputs_and_softmax_outputs():
    inputs = [sbn.Real("age", mean=1.0), sbn.Variable("group", list("abc"))]
    net = random_network([4, 5, 4], inputs=inputs, outputs=OUTPUTS)
    cells = {"age": [0.3, -40, None], "group": ["a", None, "c"], "level": ["mid", "low", "high"]}
    frame, options = pd.DataFrame(cells).assign(flag=[1, 0, None]), {"samples": 5000, "seed": 0}
    result = sbn.estimate_log_prob(net, frame, force_sampling=True, **options)
    assert_within_errors(result, sbn.log_prob(net, frame), 0.2)
    question = ["group", "flag"], {"age": 0.3, "level": "mid"}
    result = sbn.estimate_query(net, *question, force_sampling=True, **options)
    assert_within_errors(result, sbn.query(net, *question), 0.07)
    with pytest.raises(ValueError, match="age"):
        sbn.estimate_query(net, "group", {"level": "mid"})


def test_threads_do_not_change_an_estimate(monkeypatch):
    net, results = random_network([3, 60, 60, 60], scale=0.5), []
    frame = sbn.sample(net, 30, seed=0)
    for threads in 1, 3:
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
        results.append(sbn.estimate_log_prob(net, frame, samples=500, seed=0))
    assert not results[0].attrs["exact"]
    assert results[0].equals(results[1])


def test_a_device_gives_the_same_estimates_or_is_refused():
    net = random_network([2, 8, 20])
    frame, options = sbn.sample(net, 2, seed=0), {"samples": 2000, "force_sampling": True}
    result = sbn.estimate_log_prob(net, frame, seed=0, device="cpu:0", **options)
    assert_within_errors(result, sbn.log_prob(net, frame), 0.5)
    with pytest.raises(ValueError, match="Expected a device"):
        sbn.estimate_log_prob(net, frame, device="abacus", **options)


def test_rows_without_evidence_and_tables_without_rows():
    net = random_network([2, 40, 40, 2], scale=0.3)
    frame = pd.DataFrame({"x1": 0, "x2": 1, "y1": [None, 1, 1], "y2": None})
    result = sbn.estimate_log_prob(net, frame, samples=500, seed=0)
    assert result.iloc[0].tolist() == [0, 0, np.inf]
    assert result.iloc[1].equals(result.iloc[2])
    assert sbn.estimate_log_prob(net, frame[:0]).shape == (0, 3)


def test_evidence_that_the_target_rules_out_is_refused():
    net = sbn.construct([[1.0, 0.0], [1.0, 0.0]])
    with pytest.raises(ValueError, match="rules out"):
        sbn.estimate_query(net, "x1", {"y1": 1}, force_sampling=True)
    with pytest.raises(ValueError, match="rules out"):
        sbn.sample(net, 1, {"y1": 1}, hidden=True)


def test_a_state_that_never_came_is_not_presented_as_certain():
    net = sbn.Network([(np.zeros((1, 0)), [-12.0])])
    result = sbn.estimate_query(net, "y1", samples=100, seed=0, force_sampling=True)
    assert result["estimate"].tolist() == [1, 0]
    assert (result["standard_error"] > 0.009).all()


@pytest.mark.parametrize("role", ["output", "input"])
def test_a_rare_state_that_soft_evidence_favours_is_within_the_error(role):
    # Plain forward draws all but never take the last state, and so have quite even weights.
    level, logits, soft = sbn.Variable("level", range(3)), [0, 0, -11], [3e-4, 3e-4, 1]
    net = sbn.Network.from_graph({"level": {}}, {"level": logits}, outputs=[level])
    if role == "input":
        net = sbn.Network.from_graph({"y": {}}, inputs=[level], prior=softmax(logits))
    options = {"likelihood": {"level": soft}, "samples": 2000, "force_sampling": True}
    for seed in range(4):
        result = sbn.estimate_query(net, "level", seed=seed, **options)
        assert_within_errors(
            result, softmax(logits + np.log(soft)), 0.05 if role == "output" else 0.3
        )


def test_a_rare_move_of_a_construction_is_found():
    net = sbn.construct([[0.5, 0.3, 0.2 - 1e-6, 1e-6], [0.5, 0.3, 0.2 - 1e-8, 1e-8]])
    frame = pd.DataFrame({"x1": [0, 1], "y1": 1, "y2": 1})
    options = {"samples": 20_000, "seed": 0, "force_sampling": True}
    assert_within_errors(sbn.estimate_log_prob(net, frame, **options), np.log([1e-6, 1e-8]), 0.3)
    runs = [
        sbn.estimate_query(net, "x1", {"y1": 1, "y2": 1}, **options | {"seed": i}) for i in range(5)
    ]
    assert np.mean([run["estimate"][0] for run in runs]) == pytest.approx(0.99, abs=0.005)


def test_evidence_that_takes_twelve_rare_units_is_explained():
    net = sbn.Network([(np.zeros((12, 1)), [-8.0] * 12), (np.full((1, 12), 400.0), [-4600.0])])
    frame = pd.DataFrame({"x1": [0], "y1": 1})
    result = sbn.estimate_log_prob(net, frame, samples=20_000, seed=0, force_sampling=True)
    assert_within_errors(result, sbn.log_prob(net, frame), 1)

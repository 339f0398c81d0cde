"""What a fitted network makes of a missing input, and what it keeps of its training rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import sbn_pgm as sbn
from sbn_adapters import fit
from sbn_adapters.sklearn import SBNClassifier


def coins(rows, count):
    return pd.DataFrame(np.random.default_rng(0).integers(2, size=(rows, count))).add_prefix("x")


def test_a_missing_real_input_follows_its_near_copy():
    rng = np.random.default_rng(0)
    a = rng.normal(size=4000)
    frame = pd.DataFrame({"a": a, "b": rng.normal(a, 0.2), "y": rng.random(4000) < expit(3 * a)})
    net, row = fit(frame, ["a", "b"], ["y"], seed=0).network, {"a": np.nan, "b": 1.0}
    for answer in sbn.predict_proba(net, pd.DataFrame([row])), sbn.query(net, ["y"], row):
        assert answer.to_numpy().ravel()[1] == pytest.approx(0.94, abs=0.02)
        assert not answer.attrs["exact"]


def test_a_missing_discrete_input_follows_its_copy_whatever_the_others_are():
    frame, flips = coins(2000, 30), np.random.default_rng(1).random((2, 2000)) < 0.05
    frame["x1"], frame["y"] = frame["x0"].to_numpy() ^ flips
    net = fit(frame, list(frame)[:30], ["y"], seed=0).network
    probs = sbn.predict_proba(net, frame.assign(x0=np.nan, x1=1))
    np.testing.assert_allclose(probs.iloc[:, 1], 0.905, atol=0.04)
    assert probs.attrs["exact"]


def test_a_confounder_with_gaps_gets_an_interval_that_covers_no_effect():
    rng = np.random.default_rng(1)
    z, gaps = rng.normal(size=3000), rng.random(3000) < 0.3
    x, y = rng.random((2, 3000)) < expit(1.5 * z)
    frame = pd.DataFrame({"z": np.where(gaps, np.nan, z), "x": x, "y": y})
    table = fit(frame, ["z", "x"], ["y"], seed=0).coefficients().query("parent == 'x'")
    assert table["low"].item() < 0 < table["high"].item()


def test_a_huge_code_for_a_gap_does_not_stall_training():
    rng = np.random.default_rng(0)
    age = np.append(rng.uniform(20, 80, 1000), 1e30)
    frame = pd.DataFrame({"age": age, "y": rng.random(1001) < expit((age - 50) / 5)})
    net = fit(frame, ["age"], ["y"], hidden=[], weight_scale=10.0).network
    assert sbn.query(net, ["y"], {"age": 75}).iloc[1] > 0.98


@pytest.mark.parametrize(("rows", "count"), [(300, 8), (200, 6), (25, 20), (400, 25)])
def test_large_weights_on_individuals_are_ambiguous_and_list_no_rare_row(rows, count, tmp_path):
    frame, rng = coins(rows, count), np.random.default_rng(1)
    names, records = list(frame), frame.value_counts()
    frame = frame.assign(y=rng.integers(2, size=rows), n=rng.integers(200, 3000, rows))
    with pytest.warns(sbn.DataWarning, match="ambiguous.*sampling_weight"):
        result = fit(frame, names, ["y"], weight="n", hidden=[], weight_scale=1.0)
    sbn.save(result.network, tmp_path / "net.sbn")
    prior = sbn.load(tmp_path / "net.sbn").compact_prior
    assert all(records[tuple(listed)] >= 5 for listed in prior.positions)


def test_a_small_table_that_repeats_its_combinations_holds_counts():
    frame = pd.DataFrame({"x": list("aabb") * 2, "y": [0, 1] * 4, "w": [900, 100, 40, 60] * 2})
    net = fit(frame, ["x"], ["y"], weight="w", hidden=[]).network
    assert net.prior[0] == pytest.approx(10 / 11, abs=1e-3)


def test_a_pickled_classifier_holds_no_training_value():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 3)), rng.integers(2, size=(200, 2))
    model = SBNClassifier(hidden=(), random_state=0).fit(x, y)
    model.log_prob(x, y)
    data = pickle.dumps(model)
    assert not any(v.tobytes() in data for v in [*x.ravel(), *x.ravel().astype(np.float32)])


def test_a_classifier_takes_bytes_for_text():
    frame = pd.DataFrame({"x": [b"a", b"b"] * 10})
    model = SBNClassifier(hidden=(), weight_scale=2.0).fit(frame, pd.Series([b"no", b"yes"] * 10))
    assert model.network_.outputs[0].states == ("no", "yes")
    assert model.predict(frame[:2]).tolist() == [b"no", b"yes"]


@pytest.mark.parametrize("options", [{"weight_scale": 1.0}, {"estimator": "sampled"}])
def test_an_output_that_no_row_shows_stays_uniform(options):
    frame = coins(40, 2).assign(never=np.nan)
    outputs = ["x1", sbn.Variable("never")]
    net = fit(frame, ["x0"], outputs, hidden=[], max_steps=5, seed=0, **options).network
    np.testing.assert_allclose(sbn.query(net, ["never"]), 0.5, atol=0.01)


def test_chains_fill_linked_outputs_beside_one_of_a_single_state():
    frame = coins(60, 1).assign(x1=lambda rows: rows["x0"].mask(rows.index < 10), same=0)
    options = {"hidden": [2], "links": True, "estimator": "sampled", "max_steps": 100}
    net = fit(frame, [], ["x0", "x1", sbn.Variable("same", [0])], seed=0, **options).network
    assert sbn.query(net, ["x1"], {"x0": 1}).iloc[1] > 0.8

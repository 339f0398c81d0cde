"""What `fit` learns from tables: categories, real inputs, gaps, and the default priors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.datasets import make_moons

import sbn_pgm as sbn
from sbn_adapters import fit


def survey(states, rows=1000):
    rng = np.random.default_rng(states)
    frame = pd.DataFrame(
        {
            "age": rng.normal(45, 12, rows),
            "income": rng.lognormal(10, 0.7, rows),
            "region": rng.choice(list("nesw"), rows),
        }
    )
    frame["age²"] = frame["age"] ** 2
    features = pd.get_dummies(frame, drop_first=True, dtype=float)
    logits = (features - features.mean()) / features.std() @ rng.normal(0, 0.6, (6, states))
    frame["vote"] = (logits.to_numpy() + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return frame, sm.add_constant(features)


def counted(probs, each):
    """A table of counts with `each` observations of every input a, b, c, …"""
    rows, columns = np.indices(np.shape(probs)).reshape(2, -1)
    names = np.array(list("abcdefgh"))
    return pd.DataFrame({"x": names[rows], "y": names[columns], "n": each * np.ravel(probs)})


@pytest.mark.parametrize(("states", "model"), [(2, sm.Logit), (3, sm.MNLogit), (5, sm.MNLogit)])
def test_no_hidden_layer_and_no_prior_is_logistic_regression(states, model):
    frame, features = survey(states)
    inputs = ["age", "age²", "income", "region"]
    result = fit(frame, inputs, ["vote"], hidden=[], weight_scale=np.inf)
    peer = model(frame["vote"], features / features.max()).fit(disp=0)
    probs = sbn.predict_proba(result.network, frame[inputs]).to_numpy()
    np.testing.assert_allclose(probs[:, 1] if states == 2 else probs, peer.predict(), atol=1e-5)
    slopes = result.network.layers[0].weight.toarray()[:, :3]
    slopes = slopes[0] if states == 2 else (slopes[1:] - slopes[0]).T
    np.testing.assert_allclose(
        slopes, (peer.params.T / features.max()).T.loc[inputs[:3]], rtol=1e-3
    )
    assert result.stopped == "converged"


@pytest.mark.parametrize("order", ["abcd", "cadb"])
def test_each_state_of_an_input_gets_its_own_rate(order):
    rates = np.array([0.1, 0.9, 0.9, 0.1])
    frame = counted(np.c_[1 - rates, rates], 10_000)
    net = fit(frame, [sbn.Variable("x", list(order))], ["y"], weight="n", hidden=[]).network
    np.testing.assert_allclose(np.exp(sbn.log_prob(net, frame)), frame["n"] / 10_000, atol=1e-3)


def test_each_state_of_an_output_gets_its_own_rate():
    frame = counted([[0.4, 0.1, 0.1, 0.4], [0.1, 0.4, 0.4, 0.1]], 10_000)
    net = fit(frame, ["x"], ["y"], weight="n", hidden=[]).network
    np.testing.assert_allclose(np.exp(sbn.log_prob(net, frame)), frame["n"] / 10_000, atol=1e-3)


@pytest.mark.parametrize("hidden", [[], [4]])
def test_neither_the_order_of_states_nor_the_units_matter(hidden):
    frame, _ = survey(3, rows=150)

    def log_probs(table, regions, votes):
        variables = ["age", sbn.Variable("region", list(regions))], [sbn.Variable("vote", votes)]
        return sbn.log_prob(fit(table, *variables, hidden=hidden, seed=0).network, table)

    frame = frame[["age", "region", "vote"]]
    expected = log_probs(frame, "nesw", [0, 1, 2])
    np.testing.assert_allclose(log_probs(frame, "wnse", [2, 0, 1]), expected, atol=1e-3)
    rescaled = frame.assign(age=1e6 + 365 * frame["age"])
    np.testing.assert_allclose(log_probs(rescaled, "nesw", [0, 1, 2]), expected, atol=1e-3)


@pytest.mark.parametrize("hidden", [[], [3]])
def test_rows_with_missing_inputs_are_learnt_from(hidden):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(300, 3)).astype(float)
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=rng.random(300) < expit(6 * x[:, 0] - 3))
    # No row is complete.
    frame.loc[::2, "b"], frame.loc[1::2, "c"] = np.nan, np.nan
    result = fit(frame, list("abc"), ["y"], hidden=hidden, max_steps=150, seed=0)
    assert result.dropped_rows == 0
    assert result.loss == pytest.approx(-sbn.log_prob(result.network, frame).mean())
    assert result.loss < 0.3


def test_a_missing_real_input_keeps_its_row():
    frame = survey(2)[0][["age", "income", "vote"]]
    frame.loc[::3, "age"] = np.nan
    result = fit(frame, ["age", "income"], ["vote"], hidden=[])
    assert (result.dropped_rows, result.loss_is_exact) == (0, False)
    probs = sbn.predict_proba(result.network, frame[["age", "income"]]).to_numpy()
    loss = -np.log(probs[np.arange(len(frame)), frame["vote"]]).mean()
    assert result.loss == pytest.approx(loss, abs=2e-3)


def test_a_table_of_large_counts_is_matched_as_closely_as_its_counts_warrant():
    frame, names = sbn.datasets.coal_miners(), (["Age"], ["Breathless", "Wheeze"])
    net = fit(frame, *names, weight="Freq", seed=0).network
    assert sbn.infer(net).distance(sbn.read_table(frame, *names, weight="Freq")) < 0.02


def test_a_curved_boundary_is_found_by_default():
    x, y = make_moons(600, noise=0.2, random_state=1)
    frame = pd.DataFrame(x).assign(y=y)
    net = fit(frame[:300], [0, 1], ["y"], seed=0).network
    # The best straight boundary has a loss of about 0.3.
    assert -sbn.log_prob(net, frame[300:]).mean() < 0.18


def test_the_first_layers_prior_follows_the_strength_of_the_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 30))
    for scale in 0.1, 0.6:
        y = rng.random((1500, 2)) < expit(x @ rng.normal(0, scale, (30, 2)))
        result = fit(pd.DataFrame(np.c_[x, y]), range(30), [30, 31], hidden=[])
        assert result.weight_scale == pytest.approx(scale, rel=0.3)


def test_hidden_units_learn_what_labels_share():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 10))
    cause = rng.random((700, 1)) < expit(x[:, :1])
    frame = pd.DataFrame(np.c_[x, cause ^ (rng.random((700, 4)) < 0.05)])
    joint, apart = (
        sbn.log_prob(fit(frame[:200], range(10), range(10, 14), **o).network, frame[200:]).mean()
        for o in ({"seed": 0}, {"hidden": []})
    )
    assert joint > apart + 0.9


def test_rows_without_an_output_do_not_make_a_few_others_certain():
    frame = pd.DataFrame({"x": np.arange(400) % 10, "z": np.arange(400) // 10 % 2})
    frame["y"] = pd.Series([0, 1, 1, 0, 1, 0])
    net = fit(frame, ["x", "z"], ["y"], hidden=[], seed=0).network
    assert sbn.infer(net).probs.min() > 0.1


@pytest.mark.parametrize("hidden", [[], [2]])
@pytest.mark.parametrize("values", [[0.0, 0.0], [0.3, 0.1 + 0.2]])
def test_a_real_input_that_was_constant_has_no_effect(hidden, values):
    frame = survey(2, 100)[0].assign(gain=values * 50)
    net = fit(frame, ["age", sbn.Real("gain")], ["vote"], hidden=hidden, seed=0).network
    before, after = (sbn.predict_proba(net, frame.assign(gain=gain)) for gain in (0.3, 1e6))
    np.testing.assert_allclose(after, before, atol=1e-6)


@pytest.mark.parametrize("gaps", [2, 30])
def test_a_loss_that_rests_on_drawn_inputs_is_not_called_exact(gaps):
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(50, 32)), dtype=float)
    frame.iloc[0, :gaps] = np.nan
    result = fit(frame, list(range(31)), [31], hidden=[], seed=0)
    assert (result.estimator, result.loss_is_exact) == ("exact", gaps == 2)
    assert ("about" in repr(result)) != result.loss_is_exact

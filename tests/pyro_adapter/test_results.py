import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pgmpy.models import DiscreteBayesianNetwork
from scipy.special import expit

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy, fit
from tests.reference import states

PLAIN = {"hidden": [], "weight_scale": math.inf}
INPUTS = ["age", "town", "sex"]


def survey(count=500, seed=0):
    rng = np.random.default_rng(seed)
    age, town, sex = rng.normal(50, 12, count), rng.integers(3, size=count), rng.random(count) < 0.5
    logit = (age - 50) / 15 + np.array([0, 0.8, -0.5])[town] - sex
    party = (np.outer(logit, [0, 1, -0.5]) + rng.gumbel(size=(count, 3))).argmax(axis=1)
    ill = rng.random(count) < expit(logit)
    towns, sexes = np.array(list("abc"))[town], np.where(sex, "m", "f")
    return pd.DataFrame({"age": age, "town": towns, "sex": sexes, "ill": ill, "party": party})


def design(frame):
    return sm.add_constant(pd.get_dummies(frame[INPUTS], drop_first=True, dtype=float))


@pytest.mark.parametrize(("output", "model"), [("ill", sm.Logit), ("party", sm.MNLogit)])
def test_a_regression_is_that_of_statsmodels(output, model):
    frame = survey()
    result, peer = fit(frame, INPUTS, [output], **PLAIN), model(frame[output], design(frame)).fit()
    table = result.coefficients(0.9)
    assert table["parent"][:5].tolist() == [None, "age", "town", "town", "sex"]
    assert table["parent_state"][:5].tolist() == [None, None, "b", "c", "m"]
    np.testing.assert_allclose(table["estimate"], np.ravel(peer.params.T), rtol=1e-4)
    np.testing.assert_allclose(table["standard_error"], np.ravel(peer.bse.T), rtol=1e-4)
    np.testing.assert_allclose(table[["low", "high"]], peer.conf_int(0.1), atol=1e-4)
    figures = result.log_likelihood, result.aic, result.bic
    assert figures == pytest.approx((peer.llf, peer.aic, peer.bic), abs=1e-5)
    assert "town=a" in result.summary()
    assert f"{peer.bic:.4f}" in result.summary()._repr_html_()


def test_effects_are_the_margins_of_statsmodels():
    frame = survey().query("town != 'c'")
    peer = sm.Logit(frame["ill"], design(frame)).fit().get_margeff(dummy=True)
    result = fit(frame, INPUTS, ["ill"], **PLAIN)
    table = result.effects(frame[INPUTS])
    np.testing.assert_allclose(table["estimate"], peer.margeff, rtol=1e-4)
    np.testing.assert_allclose(table[["low", "high"]], peer.conf_int(), atol=1e-4)
    pd.testing.assert_frame_equal(table, pickle.loads(pickle.dumps(result)).effects())


def test_counts_are_repeated_rows_also_in_the_average():
    frame = survey()[["town", "sex", "ill"]]
    counted = frame.value_counts().reset_index()
    one = fit(frame, ["town", "sex"], ["ill"], hidden=[])
    other = fit(counted, ["town", "sex"], ["ill"], hidden=[], weight="count")
    pd.testing.assert_frame_equal(one.coefficients(), other.coefficients(), atol=1e-6)
    pd.testing.assert_frame_equal(one.effects(frame), other.effects(counted), atol=1e-6)
    assert one.bic == pytest.approx(other.bic)


@pytest.mark.filterwarnings("ignore:cov_type not fully")
def test_sampling_weights_give_sandwich_errors_whatever_their_size():
    frame = survey().assign(w=1000 * np.random.default_rng(1).lognormal(size=500))
    result = fit(frame, INPUTS, ["ill"], sampling_weight="w", **PLAIN)
    model = sm.GLM(frame["ill"], design(frame), sm.families.Binomial(), var_weights=frame["w"])
    peer, table = model.fit(cov_type="HC0"), result.coefficients()
    np.testing.assert_allclose(table["estimate"], peer.params, rtol=1e-4)
    np.testing.assert_allclose(table["standard_error"], peer.bse, rtol=1e-3)
    assert result.observations == pytest.approx(frame["w"].sum() ** 2 / (frame["w"] ** 2).sum())
    assert "sandwich" in result.summary()


def test_a_missing_output_adds_nothing_to_its_own_errors():
    frame = survey()
    frame["ill"] = frame["ill"].astype(object).mask(frame["age"] > 58)
    table = fit(frame, INPUTS, ["ill", "party"], **PLAIN).coefficients().query("child == 'ill'")
    peer = sm.Logit(frame["ill"].dropna().astype(int), design(frame.dropna())).fit()
    np.testing.assert_allclose(table["standard_error"], peer.bse, rtol=1e-3)


def test_a_confounder_that_the_outcome_hides_biases_nothing():
    cells = pd.DataFrame(states(4), columns=["cause", "pill", "ill", "gap"])
    cause, pill, ill, gap = (2 * cells[name] - 1 for name in cells)
    shares = expit(1.5 * cause * pill) * expit(1.5 * cause * ill) * expit((ill - 1) * gap)
    frame = cells.assign(cause=cells["cause"].mask(gap > 0), n=(5000 * shares).round())
    table = fit(frame, ["pill", "cause"], ["ill"], weight="n", **PLAIN).coefficients()
    np.testing.assert_allclose(table["estimate"], [-1.5, 0, 3], atol=0.03)


@pytest.mark.parametrize("scale", [None, math.inf])
def test_what_the_rows_cannot_identify_gets_no_error(scale):
    frame = survey().assign(months=lambda rows: 12 * rows["age"])
    frame.loc[frame["town"] == "c", "ill"] = True
    result = fit(frame, [*INPUTS, "months"], ["ill"], hidden=[], weight_scale=scale)
    table = result.coefficients()
    assert table["standard_error"].isna().tolist() == [False, True, False, True, False, True]
    text = " ".join(result.summary().split())
    assert "'town=c → ill=True'. Here separation" in text
    assert "'months → ill=True'. Here a parent is constant, or is collinear" in text
    assert np.isfinite(result.effects()[["low", "high"]]).all(axis=None)


def test_a_constant_input_is_not_said_to_have_no_effect():
    result = fit(survey().assign(dose=2.5), ["sex", sbn.Real("dose")], ["ill"], **PLAIN)
    assert result.effects()["low"].isna().tolist() == [False, True]


def test_a_lone_effect_survives_the_default_prior():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.integers(2, size=(600, 10))).add_prefix("x")
    y = pd.DataFrame(rng.random((600, 7)) < expit(-2 + 1.2 * np.outer(x["x0"], np.arange(7) == 0)))
    table = fit(x.join(y.add_prefix("y")), list(x), [f"y{i}" for i in y], seed=0).effects(x)
    peer = sm.Logit(y[0], sm.add_constant(x)).fit().get_margeff(dummy=True)
    assert len(table) == 70
    np.testing.assert_allclose(
        table.loc[0, ["low", "high"]].tolist(), peer.conf_int()[0], atol=0.02
    )


def test_other_kinds_of_fit_answer_or_name_what_works():
    frame = survey(200)[["town", "sex", "ill"]]
    kernel = sbn.read_table(frame, ["town", "sex"], ["ill"])
    logits = fit(frame, start=sbn.construct(kernel, "lookup"), max_steps=3)
    assert logits.free_parameters == 6
    assert logits.log_likelihood == pytest.approx(sbn.log_prob(logits.network, frame).sum())
    with pytest.raises(ValueError, match=r"construction.*hidden=\[\]"):
        logits.effects(frame)
    assert "no coefficients" in logits.summary()
    with pytest.raises(ValueError, match="no counts"):
        _ = fit(kernel, hidden=[]).bic
    sampled = fit(frame, ["town", "sex"], ["ill"], hidden=[2], estimator="sampled", max_steps=20)
    assert "(estimated)" in sampled.summary()
    assert "flat direction" in " ".join(sampled.summary().split())
    plain = fit(frame, ["town", "sex"], ["ill"], hidden=[])
    np.testing.assert_allclose(
        sampled.effects()["estimate"], plain.effects()["estimate"], atol=0.07
    )
    with pytest.raises(ValueError, match="level to be a number between 0 and 1"):
        plain.effects(frame, 95)
    with pytest.raises(ValueError, match="lacks"):
        plain.effects(frame[["town"]])


def test_a_bayesian_networks_logits_count_as_its_tables_do():
    model = DiscreteBayesianNetwork([("town", "party"), ("sex", "party"), ("party", "ill")])
    frame = survey(200)[list(model)]
    result = fit(frame, start=construct_from_pgmpy(model.fit(frame)), max_steps=2)
    assert result.free_parameters == 2 + 1 + 6 * 2 + 3


def test_users_text_stays_text_in_a_notebook():
    frame = survey(100).replace({"town": {"b": "<b>"}})
    assert "=<b>" not in fit(frame, ["town"], ["ill"], hidden=[]).summary()._repr_html_()


@pytest.mark.parametrize("gaps", [0, 80])
def test_a_year_and_its_square_are_told_apart_and_unanswered_rows_do_not_count(gaps):
    frame = survey().eval("year = 2000 + age / 4").eval("square = year ** 2")
    inputs = ["year", "square"]
    result = fit(frame.assign(party=frame["party"][gaps:]), inputs, ["party"], **PLAIN)
    # Centring leaves the square's coefficient as it is, and spares statsmodels the rounding.
    centred = np.vander(frame["year"][gaps:] - 2012, 3, increasing=True)
    peer = sm.MNLogit(frame["party"][gaps:].to_numpy(), centred).fit()
    found = result.coefficients().query("parent == 'square'")[["estimate", "standard_error"]]
    np.testing.assert_allclose(found, np.c_[peer.params[2], peer.bse[2]], rtol=1e-3)
    assert (result.observations, result.bic) == pytest.approx((peer.nobs, peer.bic))


def test_constant_and_collinear_parents_are_not_free_parameters():
    frame = survey().assign(months=lambda f: 12 * f["age"], wave=1.5, b=lambda f: f["town"] == "b")
    plain = fit(frame, INPUTS, ["party", "ill"], links=True, **PLAIN)
    padded = fit(frame, [*INPUTS, "months", "wave", "b"], ["party", "ill"], links=True, **PLAIN)
    assert (padded.free_parameters, padded.bic) == pytest.approx((17, plain.bic))
    edges = [("age", "ill"), ("months", "party"), ("town", "party"), ("b", "party")]
    apart = fit(frame, ["age", "months", "town", "b"], ["party", "ill"], graph=edges)
    assert apart.free_parameters == 2 + 2 * 4

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal, norm

import sbn_pgm as sbn
from sbn_pgm.inference.completion import complete
from sbn_pgm.model import Prior
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.gaussian import Gaussian
from sbn_pgm.model.variable import unnamed
from tests.model.test_priors import REALS, VARIABLES, coupled_prior
from tests.reference import seeds


def coupled_network(rng, is_layered):
    """A network on all the inputs; and p(a, b, c, y = 1 | v, w) × p(u) on a grid of u."""
    prior, joint, means, covariance = coupled_prior(rng)
    weights = {"a": rng.normal(size=3), "b": 1.0, "c": -2.0, "u": 0.7, "v": 0.1, "w": 0.03}
    links = {} if is_layered else {"z": {"y": 1.0}}
    inputs = [REALS[0], *VARIABLES, *REALS[1:]]
    net = sbn.Network.from_graph({"y": weights} | links, {"y": -1.0}, inputs, prior=prior)

    def table(u):
        """a × b × c × u × y, up to a factor, where v = 2 and w = −80."""
        points = np.column_stack([u, np.tile([2, -80], (len(u), 1))])
        densities = [np.atleast_1d(multivariate_normal(m, covariance).pdf(points)) for m in means]
        a, b, c = np.indices((3, 2, 2))[..., None]
        on = expit(weights["a"][a] + b - 2 * c + 0.7 * u + 0.2 - 2.4 - 1)
        return (joint @ densities)[..., None] * np.stack([1 - on, on], axis=-1)

    return net, table


@given(seeds, seeds)
def test_real_inputs_are_evidence_on_missing_discrete_ones(seed, kind):
    net, table = coupled_network(np.random.default_rng(seed), kind % 2)
    row, joint = {"u": 5.5, "b": 1, "v": 2, "w": -80}, table(np.array([5.5]))[:, 1, :, 0]
    rows = pd.DataFrame([row]).assign(a=None, c=None, y=1)
    for route in None, "elimination":
        assert np.exp(sbn.log_prob(net, rows, route=route)) == pytest.approx(
            joint[..., 1].sum() / joint.sum()
        )
        answer = sbn.query(net, "a", row | {"y": 1}, route=route)
        np.testing.assert_allclose(answer, joint[..., 1].sum(axis=1) / joint[..., 1].sum())
        assert answer.attrs["exact"]


@given(seeds, seeds)
def test_a_missing_real_input_is_estimated_and_marked(seed, kind):
    net, table = coupled_network(np.random.default_rng(seed), kind % 2)
    row, joint = {"u": np.nan, "b": 1, "v": 2, "w": -80}, table(np.linspace(-15, 25, 400))[:, 1]
    rows = pd.DataFrame([row | {"u": 1}, row]).assign(a=None, c=None, y=1)
    with pytest.warns(sbn.EstimateWarning, match="1 row.*row 1"):
        logs = sbn.log_prob(net, rows)
    assert np.exp(logs[1]) == pytest.approx(joint[..., 1].sum() / joint.sum(), abs=0.003)
    answer = sbn.query(net, "a", row | {"y": 1})
    np.testing.assert_allclose(
        answer, joint[..., 1].sum(axis=(1, 2)) / joint[..., 1].sum(), atol=0.01
    )
    assert not answer.attrs["exact"]
    assert 0 < answer.attrs["standard_error"] < 0.05


def test_the_model_of_the_real_inputs_outlives_a_new_prior_and_an_intervention():
    rng = np.random.default_rng(0)
    (net, _), (_, joint, means, covariance) = (
        coupled_network(rng, True),
        coupled_prior(np.random.default_rng(0)),
    )
    shares = joint.sum(axis=(0, 1, 2))
    u = means[:, :1] + np.sqrt(covariance[0, 0]) * norm.ppf((np.arange(999) + 0.5) / 999)
    settings = {"a": 0, "b": 0, "c": 0, "v": 0, "w": 0}
    expected = shares @ expit(net.fix_inputs(settings).biases[0] + 0.7 * u).mean(axis=1)
    for network in net, net.with_prior(None):
        assert sbn.query(network, "y", do=settings)[1] == pytest.approx(expected, abs=0.01)


def test_a_real_input_without_a_model_takes_its_mean():
    net = sbn.Network([([[2.0]], [0.0])], [sbn.Real("u", mean=0.5)])
    rows = pd.DataFrame({"u": [np.nan], "y1": 1})
    assert np.exp(sbn.log_prob(net, rows)) == pytest.approx(expit(1))
    with pytest.raises(ValueError, match="Name each in given"):
        sbn.query(net, "y1")


def test_too_many_gaps_among_linked_outputs_are_estimated():
    # The last output reads only the sum of the others, which has a binomial distribution.
    weights = {i: {} for i in range(40)} | {40: dict.fromkeys(range(40), 0.5)}
    net = sbn.Network.from_graph(weights, {40: -11.0})
    rows = pd.DataFrame([[1] * 41, [np.nan] * 40 + [1]])
    with pytest.warns(sbn.EstimateWarning, match="row 1"):
        logs = sbn.log_prob(net, rows)
    counts = np.poly([-1] * 40) / 2**40
    assert logs[0] == pytest.approx(40 * np.log(0.5) + np.log(expit(9)))
    assert np.exp(logs[1]) == pytest.approx(counts @ expit(np.arange(41) / 2 - 11), rel=0.05)
    with pytest.raises(sbn.TooLargeError):
        sbn.log_prob(net, rows, max_cost=100)


def test_too_many_gaps_among_the_inputs_are_estimated():
    net = sbn.Network([(np.full((1, 40), 0.5), [-11.0])])
    rows = pd.DataFrame({v.name: [np.nan] for v in unnamed("x", 40)}).assign(y1=1)
    with pytest.warns(sbn.EstimateWarning):
        logs = sbn.log_prob(net, rows)
    expected = logsumexp(np.log(expit(np.arange(41) / 2 - 11)), b=np.poly([-1] * 40) / 2**40)
    assert logs == pytest.approx(expected, abs=0.05)


def test_a_state_never_seen_is_an_error_a_gap_or_the_nearest():
    kids, town = sbn.Variable("kids", [0, 1, 4], nearest=True), sbn.Variable("town", ["A", "B"])
    net = sbn.Network([([[0.0, 1.0, 2.0, 3.0]], [-2.0])], [kids, town])
    rows = pd.DataFrame({"kids": [5, -1.7e308, 2], "town": ["A", "C", "B"], "y1": 1})
    with pytest.warns(sbn.DataWarning, match="'kids'.*5.0 in row 0 and 2 more"):
        logs = sbn.log_prob(net, rows, unknown="missing")
    assert (
        logs.tolist()
        == sbn.log_prob(net, rows.assign(kids=[4, 0, 1], town=["A", None, "B"])).tolist()
    )
    with pytest.warns(sbn.DataWarning, match="'kids'"):
        assert sbn.query(net, "y1", {"kids": "5", "town": "A"})[1] == pytest.approx(0.5)
    for cells, message in ({"kids": 1}, "Row 1.*'C'"), ({"kids": "many"}, "Row 0.*'many'"):
        with pytest.raises(ValueError, match=message):
            sbn.log_prob(net, rows.assign(**cells))
    with pytest.raises(ValueError, match="'error' or 'missing'"):
        sbn.log_prob(net, rows, unknown="skip")


def test_a_huge_number_gives_the_limit_or_names_its_cell():
    layers, rows = [([[3.0], [5.0], [0.0]], [0.0] * 3)], pd.DataFrame({"u": [0, -1.7e308], "y": 2})
    outputs = [sbn.Variable("y", range(3))]
    squashed = sbn.Network(layers, [sbn.Real("u", squash=(0, 3))], outputs)
    assert sbn.log_prob(squashed, rows)[1] == pytest.approx(-logsumexp([-9, -15, 0]))
    linear = sbn.Network(layers, [sbn.Real("u")], outputs)
    assert sbn.log_prob(linear, rows.assign(u=-1e150))[1] == 0
    with pytest.raises(ValueError, match=r"'-1.7e\+308' in column 'u', row 1, is too large"):
        sbn.log_prob(linear, rows)
    with pytest.raises(ValueError, match="'u' is too large"):
        sbn.query(linear, "y", {"u": -1.7e308})


def test_a_few_random_draws_of_a_gap_are_spread_evenly():
    # Independent ones would bias the weights that training finds for an input with gaps.
    prior = Prior([], reals=Gaussian(["u"], [0], [1]))
    encoding, x = Encoding([sbn.Real("u")], True), np.full((500, 1), np.nan)
    drawn = norm.cdf(complete(encoding, prior, x, 4, np.random.default_rng(0)).x.reshape(500, 4))
    assert (np.sort(np.floor(4 * drawn)) == np.arange(4)).all()
    np.testing.assert_allclose(drawn.mean(axis=0), 0.5, atol=0.05)

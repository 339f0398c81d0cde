import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import stats
from scipy.special import expit

import sbn_pgm as sbn
from sbn_pgm.inference.sampling.forward import ForwardSampler
from tests.reference import enumerate_probs, networks, random_kernel, random_network


def assert_drawn_from(counts, probs):
    counts, probs = np.ravel(counts), np.ravel(probs).clip(0, 1)
    low, high = stats.binom.interval(1 - 1e-8, counts.sum(), probs)
    assert ((low <= counts) & (counts <= high)).all()


def tally(frame, variables):
    index = pd.MultiIndex.from_product([v.states for v in variables])
    return frame[[v.name for v in variables]].value_counts().reindex(index, fill_value=0)


@settings(max_examples=25)
@given(networks(scales=(1.5, 8)))
def test_samples_follow_the_joint_distribution(net):
    frame = sbn.sample(net, 30_000, seed=0)
    joint = net.prior[:, None] * enumerate_probs(net)
    assert_drawn_from(tally(frame, net.inputs + net.outputs), joint)


def test_nearly_sure_units_misfire_at_their_exact_rate():
    logits = np.array([-30, -9, -7, -5.01, -4.99, 0.3, 5.5, 8])
    drawn = ForwardSampler(random_network([1, 1]), 0).bernoulli(
        np.repeat(logits[:, None], 10**6, axis=1)
    )
    for ones, prob in zip(drawn.sum(axis=1), expit(logits), strict=True):
        assert_drawn_from([ones, 10**6 - ones], [prob, 1 - prob])


@pytest.mark.parametrize("evidence", [{"x1": 1}, {"y2": 0}, {"x2": 0, "h1_2": 1}])
def test_samples_follow_the_posterior(evidence):
    net = random_network([2, 3, 2], prior=[0.1, 0.2, 0.6, 0.1])
    frame = sbn.sample(net, 30_000, evidence, seed=1)
    free = [v for v in net.inputs + net.outputs if v.name not in evidence]
    assert_drawn_from(tally(frame, free), sbn.query(net, [v.name for v in free], evidence))
    assert all((frame[name] == evidence[name]).all() for name in evidence if name in frame)


def test_an_input_that_the_prior_rules_out_can_be_given_in_full():
    net = random_network([1, 3, 2], prior=[1, 0])
    frame = sbn.sample(net, 30_000, {"x1": 1}, seed=0)
    assert_drawn_from(tally(frame, net.outputs), enumerate_probs(net)[1])


def test_hidden_units_come_on_request():
    net = sbn.construct(random_kernel(1, 2), "deep", j=0, eps=0.05)
    frame = sbn.sample(net, 30_000, seed=2, hidden=True)
    assert list(frame) == ["x1", *net.hidden_names, "y1", "y2"]
    names = ["h1_3", "h2_1", "y1"]
    assert_drawn_from(tally(frame, [sbn.Variable(name) for name in names]), sbn.query(net, names))


def test_sampling_is_seeded_and_leaves_numpy_alone():
    net = random_network([40, 200, 40])
    before = repr(np.random.get_bit_generator().state)
    assert sbn.sample(net, 700, seed=3).equals(sbn.sample(net, 700, seed=3))
    assert not sbn.sample(net, 700).equals(sbn.sample(net, 700))
    assert repr(np.random.get_bit_generator().state) == before
    assert sbn.sample(net, 0).shape == (0, 80)


def test_states_keep_their_types():
    answer = sbn.Variable("answer", [None, 0, "très bas"])
    net = random_network([0, 2], scale=0.1, outputs=[answer])
    frame = sbn.sample(net, 100, seed=0)
    assert set(frame["answer"]) == set(answer.states)
    expected = np.log(enumerate_probs(net)[0, [answer.index(cell) for cell in frame["answer"]]])
    np.testing.assert_allclose(sbn.log_prob(net, frame), expected)


def test_bad_requests_are_refused():
    net = random_network([2, 2, 1], prior=[0.5, 0.5, 0, 0])
    for count in -1, 2.5, "3":
        with pytest.raises(ValueError, match="n to be a whole number"):
            sbn.sample(net, count)
    with pytest.raises(sbn.TooLargeError, match="several calls"):
        sbn.sample(net, 10**12)
    for evidence in {"x1": 1}, {"x1": 1, "y1": 0}:
        with pytest.raises(ValueError, match="impossible"):
            sbn.sample(net, 1, evidence)
    with pytest.raises(ValueError, match="Expected a Network, got a Kernel"):
        sbn.sample(random_kernel(1, 1), 1)

"""Networks too wide to enumerate, against references that use what is known of their shape."""

from collections import defaultdict
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, logsumexp
from scipy.stats import binom

import sbn_pgm as sbn
from tests.inference.cases import shuffled
from tests.reference import enumerate_probs, random_kernel, random_network, states


def one_hidden_layer_logs(net, x):
    """log p(y|x) with exact rational sums, and nothing settled or dropped."""
    (w1, b1), (w2, b2) = net.layers
    masses = {tuple(map(Fraction, b2)): 0.0}
    for logit, column in zip(w1 @ x + b1, w2.toarray().T, strict=True):
        after = defaultdict(lambda: -np.inf)
        for sums, mass in masses.items():
            moved = tuple(z + Fraction(w) for z, w in zip(sums, column, strict=True))
            after[sums] = np.logaddexp(after[sums], mass + log_expit(-logit))
            after[moved] = np.logaddexp(after[moved], mass + log_expit(logit))
        masses = after
    logits = np.array(list(masses), dtype=float)
    signs = 2 * states(net.s) - 1
    return logsumexp(log_expit(logits * signs[:, None]).sum(2) + list(masses.values()), axis=1)


@pytest.mark.parametrize("eps", [0.2, 0.01, 1e-300])
def test_a_wide_shallow_network_matches_exact_sums(eps):
    probs = random_kernel(4, 2).probs.copy()
    probs[5] = [0, 0, 1, 0]
    net = shuffled(sbn.construct(sbn.Kernel(probs), "shallow", eps=eps))
    expected = one_hidden_layer_logs(net, states(4)[5])
    assert sbn.plan(net).route == "running sums"
    np.testing.assert_allclose(sbn.infer(net).probs[5], np.exp(expected), rtol=0, atol=1e-14)
    frame = pd.DataFrame(states(6)[20:24], columns=["x1", "x2", "x3", "x4", "y1", "y2"])
    np.testing.assert_allclose(sbn.log_prob(net, frame), expected, rtol=0, atol=1e-11)


def test_huge_weights_that_cancel_leave_no_rounding_error():
    big = np.pi * 2.0**45
    weights = np.array([[big] * 10 + [-big] * 10 + [0.3] * 4, [0.7] * 24])
    net = sbn.Network([(np.zeros((24, 0)), np.linspace(-1, 1, 24)), (weights, [0.1, -8.0])])
    expected = np.exp(one_hidden_layer_logs(net, np.zeros(0)))
    np.testing.assert_allclose(sbn.infer(net).probs[0], expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("eps", [0.01, 1e-6])
def test_parallel_sections_match_counting_the_ones_of_each_block(eps):
    net = sbn.construct(random_kernel(5, 2), "deep", j=4, schedule="overlaid", eps=eps)
    assert max(net.widths) == 48
    counts = np.zeros((32, 17, 17))
    counts[:, 0, 0] = 1
    for start in range(0, 48, 3):
        own = slice(start, start + 3)
        first, *rest = net.layers[:-1]
        block = [(first.weight[own], first.bias[own])]
        block += [(layer.weight[own, own], layer.bias[own]) for layer in rest]
        ones = enumerate_probs(sbn.Network(block)).reshape(32, 2, 2, 2).sum(axis=3)
        counts = sum(
            np.roll(counts, (a, b), (1, 2)) * ones[:, a, b, None, None] for a, b in states(2)
        )
    logits = net.layers[-1].bias[0] + net.layers[-1].weight.max() * np.arange(17)
    output = expit(np.outer(logits, [-1, 1]))
    expected = np.einsum("xab,ai,bj->xij", counts, output, output).reshape(32, 4)
    np.testing.assert_allclose(sbn.infer(shuffled(net)).probs, expected, rtol=0, atol=1e-13)


def test_an_output_whose_sums_never_merge_goes_through_its_spectrum():
    rng = np.random.default_rng(0)
    # Irregular to the engine, yet few enough sums for the reference.
    weights = [rng.choice([-2.0, 2.0], 20), rng.choice([-1, 0.3, 0.7, 1], 20)]
    net = sbn.Network([(rng.normal(size=(20, 2)), rng.normal(size=20)), (weights, [0.5, -0.2])])
    limits = {"max_memory": 2**20}
    assert sbn.plan(net, **limits).route == "spectrum"
    expected = np.exp([one_hidden_layer_logs(net, x) for x in states(2)])
    np.testing.assert_allclose(sbn.infer(net, **limits).probs, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize(("bias", "message"), [(-25.0, "too unlikely"), (-60.0, "over 1 TiB")])
def test_outputs_too_unlikely_for_any_route_that_fits_are_refused(bias, message):
    first, (weight, _) = random_network([1, 60, 1], scale=0.3).layers
    net = sbn.Network([first, (weight, [bias])])
    assert sbn.query(net, "x1", {"y1": 0}).tolist() == pytest.approx([0.5, 0.5])
    with pytest.raises(sbn.TooLargeError, match=message):
        sbn.query(net, "x1", {"y1": 1})


@pytest.mark.parametrize("widths", [[2, 11, 11, 6], [6, 11, 11, 1], [3, 14, 3]])
def test_dense_layers_in_chunks_match_whole_tables(widths):
    net = random_network(widths)
    expected = np.eye(2 ** widths[0])
    for weight, bias in net.layers:
        logits, units = states(weight.shape[1]) @ weight.T + bias, states(len(bias))
        expected = expected @ np.exp(
            log_expit(logits) @ units.T + log_expit(-logits) @ (1 - units).T
        )
    np.testing.assert_allclose(sbn.infer(net).probs, expected, rtol=0, atol=1e-13)
    np.testing.assert_allclose(sbn.infer(net, max_memory=2**22).probs, expected, rtol=0, atol=1e-13)


def test_inputs_part_when_their_shared_sums_outgrow_the_memory():
    target = random_kernel(4, 4)
    net = sbn.construct(target, "shallow-tuned")
    assert sbn.infer(net, max_memory=2**23).distance(target) <= net.error_bound


def test_hidden_evidence_that_underflows_in_a_wide_layer():
    net = sbn.Network([(np.zeros((30, 1)), [-800.0] + [0] * 29), (np.ones((1, 30)), [-15.0])])
    others = np.arange(30)
    expected = binom.pmf(others, 29, 0.5) @ expit(others + 1 - 15)
    assert sbn.query(net, "y1", {"h1_1": 1})[1] == pytest.approx(expected, abs=1e-13)


def test_an_output_with_many_states_is_not_tabulated_for_one_of_them():
    net = random_network([1, 13, 15], scale=0.3, outputs=[sbn.Variable("zip", range(30_000))])
    frame = pd.DataFrame({"x1": [0, 0], "zip": [5, 29_999]})
    (_, b1), (w2, b2) = net.layers
    hidden = expit((2 * states(13) - 1) * b1).prod(axis=1)
    logits, codes = states(13) @ w2.T + b2, states(15)
    expected = [
        hidden @ np.exp(log_expit(logits) @ own.T + log_expit(-logits) @ (1 - own).T).sum(axis=1)
        for own in (codes[5:6], codes[29_999:])
    ]
    np.testing.assert_allclose(np.exp(sbn.log_prob(net, frame)), expected, rtol=1e-11)


def test_inputs_that_share_no_sums_go_in_several_batches():
    target = random_kernel(7, 2)
    net = sbn.construct(target, "shallow-tuned", tolerance=1e-4)
    assert sbn.infer(net, route="running sums").distance(target) <= net.error_bound

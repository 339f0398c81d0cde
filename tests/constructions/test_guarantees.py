import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import logit

import sbn_pgm as sbn
from tests.constructions.cases import KINDS, all_options, cases, hard_kernel, largest, true_error
from tests.reference import enumerate_probs, random_kernel, states


def soft_is_cheap(target, options):
    """With soft weights every shallow block can fire, and inference must follow them all."""
    return "j" in options or target.d + target.s <= (7 if options["method"] == "lookup" else 4)


def least_in(error):
    return float(re.search(r"at least ([0-9.e+-]*[0-9])", str(error.value))[1])


@pytest.mark.parametrize("s", range(1, 6))
@pytest.mark.parametrize("d", range(4))
def test_every_construction_keeps_the_default_tolerance(d, s):
    for number, options in enumerate(all_options(d)):
        target = hard_kernel(d, s, KINDS[(number + d + s) % len(KINDS)])
        net = sbn.construct(target, **options)
        assert true_error(net, target) <= net.error_bound <= 1e-9, options


@given(cases(max_s=4), st.sampled_from([0.3, 1e-3, 1e-7, 1e-11]))
def test_tolerance_is_a_guarantee(case, tolerance):
    target, options = case
    net = sbn.construct(target, **options, tolerance=tolerance)
    assume(tolerance < 1e-3 or soft_is_cheap(target, options))
    assert true_error(net, target) <= net.error_bound <= tolerance


@given(cases(), st.sampled_from([0.3, 0.01, 1e-5, 1e-12, 1e-300]))
def test_eps_gives_the_bound_and_the_weights_of_theorem_14(case, eps):
    target, options = case
    assume(soft_is_cheap(target, options))
    net = sbn.construct(target, **options, eps=eps)
    coupling = -np.expm1(sum(net.widths[1:]) * np.log1p(-eps))
    assert true_error(net, target) <= net.error_bound
    assert net.error_bound == pytest.approx(coupling, abs=1e-10)
    if "j" in options:
        m = max(options["j"], target.s + target.d - options["j"])
        per_bit = 4 if options["schedule"] == "star" else 2
        assert largest(net) <= -per_bit * m * logit(eps) * (1 + 1e-15)


@given(cases(), st.sampled_from([2, 7.3, 14.65, 40, 333.3, 1e7, 1e300]))
def test_no_parameter_exceeds_max_weight(case, budget):
    target, options = case
    any_budget = "j" in options or options["method"] == "lookup"
    assume(any_budget or (budget >= 40 and soft_is_cheap(target, options) and target.s < 4))
    net = sbn.construct(target, **options, max_weight=budget)
    assert largest(net) <= budget
    assert true_error(net, target) <= net.error_bound
    assert net.error_bound < 1e-11 or budget < 1e300


@given(cases(max_s=4), st.sampled_from([5, 14.65, 30]))
def test_each_deep_unit_spends_its_whole_budget(case, budget):
    target, options = case
    assume("j" in options and target.d and target.s > 1)
    for weight, bias in sbn.construct(target, **options, max_weight=budget).layers:
        spent = np.maximum(np.abs(weight.toarray()).max(axis=1), np.abs(bias))
        np.testing.assert_allclose(spent, budget, rtol=1e-10)


@pytest.mark.parametrize("s", range(1, 6))
@pytest.mark.parametrize("method", ["deep", "lookup", "shallow", "shallow-tuned"])
def test_a_small_budget_is_refused_with_the_least_that_works(method, s):
    target = hard_kernel(1, s, "zeros")
    with pytest.raises(ValueError, match="max_weight") as error:
        sbn.construct(target, method, max_weight=0.5)
    least = least_in(error)
    assert largest(sbn.construct(target, method, max_weight=least)) <= least
    with pytest.raises(ValueError, match="max_weight"):
        sbn.construct(target, method, max_weight=least * 0.999)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["deep", "lookup", "shallow", "shallow-tuned"])
def test_a_tolerance_past_float64_is_refused_with_one_that_holds(method, kind):
    target = hard_kernel(2, 4, kind)
    with pytest.raises(ValueError, match="float64") as error:
        sbn.construct(target, method, tolerance=1e-17)
    net = sbn.construct(target, method, tolerance=least_in(error))
    assert true_error(net, target) <= net.error_bound <= least_in(error) < 1e-11


@pytest.mark.parametrize("options", [{}, {"eps": 1e-300}, {"max_weight": 14.65}])
@pytest.mark.parametrize("schedule", ["packed", "star"])
def test_float64_adds_up_every_deep_logit_exactly(schedule, options):
    for weight, bias in sbn.construct(
        random_kernel(2, 3), j=0, schedule=schedule, **options
    ).layers:
        for row, offset in zip(weight.toarray(), bias, strict=True):
            for parents in states(len(row)):
                terms = [offset, *(row * parents)]
                assert sum(terms) == sum(terms[::-1]) == sum(map(Fraction, terms))


@pytest.mark.parametrize("kind", ["plain", "deterministic", "tiny"])
@pytest.mark.parametrize("d", [0, 2])
def test_shallow_reaches_six_output_bits(d, kind):
    target = hard_kernel(d, 6, kind)
    net = sbn.construct(target, "shallow")
    assert true_error(net, target) <= net.error_bound <= 1e-9


@pytest.mark.parametrize("s", range(1, 7))
def test_shallow_outputs_keep_their_margin_whatever_fired_before(s):
    eps = 1e-7
    weight, bias = sbn.construct(random_kernel(0, s), "shallow", eps=eps).layers[-1]
    for row, offset, bits in zip(weight.toarray(), bias, states(s).T, strict=True):
        for highest, bit in enumerate(bits[1:]):
            sign = 2 * bit - 1
            terms = [offset, row[highest], *(w for w in row[:highest] if w * sign < 0)]
            assert sum(terms) == sum(map(Fraction, terms))
            assert sign * sum(terms) >= -logit(eps) * (1 - 1e-15)


def test_the_counterexample_to_theorem_4_takes_three_units():
    target = sbn.Kernel([[0.5, 0, 0, 0.5], [0, 0.5, 0.5, 0]])
    net = sbn.construct(target, "shallow-tuned")
    assert net.widths == (1, 3, 2)
    np.testing.assert_allclose(enumerate_probs(net), target.probs, atol=1e-9)


@pytest.mark.parametrize("method", ["deep", "lookup", "shallow", "shallow-tuned"])
def test_variables_and_prior_are_kept(method):
    rng = np.random.default_rng(0)
    inputs = [sbn.Variable("size", ["S", "M", "L"]), sbn.Variable("only", ["one"])]
    outputs = [sbn.Variable("grade", list("ABCDE"))]
    target = sbn.Kernel(rng.dirichlet(np.ones(5), 3), inputs, outputs, [0.2, 0.3, 0.5])
    net = sbn.construct(target, method)
    assert (net.inputs, net.outputs) == (target.inputs, target.outputs)
    np.testing.assert_array_equal(net.prior, target.prior)
    assert true_error(net, target) <= net.error_bound


def test_a_plain_array_or_vector_is_a_target():
    assert sbn.construct([[0.9, 0.1], [0.2, 0.8]]) == sbn.construct(
        sbn.Kernel([[0.9, 0.1], [0.2, 0.8]])
    )
    np.testing.assert_allclose(enumerate_probs(sbn.construct([0.3, 0.7])), [[0.3, 0.7]], atol=1e-9)


@pytest.mark.parametrize("kind", ["plain", "zeros"])
def test_a_sharing_unit_flips_on_its_sources_and_else_copies(kind):
    net = sbn.construct(hard_kernel(2, 3, kind), j=0, schedule="packed", eps=0.01)
    record, parents = net.construction, states(5)
    for layer, bit in np.unique(record.moves[:, :2], axis=0):
        own = (record.moves[:, :2] == [layer, bit]).all(axis=1)
        weight, bias = net.layers[layer - 1]
        flips = (parents @ weight.toarray()[bit] + bias[bit]) * (1 - 2 * parents[:, bit])
        np.testing.assert_allclose(flips[record.moves[own, 2]], record.logits[own], atol=1e-12)
        assert np.delete(flips, record.moves[own, 2]).max() == pytest.approx(logit(0.01))

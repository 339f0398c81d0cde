import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import expit

import sbn_pgm as sbn
from sbn_pgm.constructions.records import unit_roles
from sbn_pgm.constructions.shapes import lookup_shape
from sbn_pgm.constructions.sharing import sharing_parameters
from sbn_pgm.model.coding import bit_table, codes
from tests.constructions.cases import (
    KINDS,
    hard_kernel,
    largest,
    many_state_kernel,
    many_state_kernels,
    true_error,
)
from tests.reference import random_kernel, seeds


def path_probs(net):
    """p(y|x) from the one hidden path that each (x, y) should take, without any inference."""
    x, y = (
        bit_table(bits, codes(side)) for bits, side in [(net.d, net.inputs), (net.s, net.outputs)]
    )
    state, y = x.repeat(len(y), axis=0), np.tile(y, (len(x), 1))
    roles = np.split(unit_roles(net), net.wiring.starts[1:-1])[1:]
    probs, bit = np.ones(len(state)), 0
    for (weight, bias), role in zip(net.layers, roles, strict=True):
        logits = state @ weight.T + bias
        state, choices = logits > 0, np.flatnonzero(role == "choice unit")
        if len(choices):
            likeliest = choices[logits[:, choices].argmax(axis=1)]
            state[:, choices] = False
            state[np.arange(len(state)), likeliest] = y[:, bit]
            bit += 1
        probs *= expit(np.where(state, logits, -logits)).prod(axis=1)
    return (probs * (state == y).all(axis=1)).reshape(len(x), -1)


@pytest.mark.parametrize(
    ("d", "s", "units"),
    [(4, 2, 19), (4, 4, 53), (6, 4, 101), (3, 7, 122), (8, 4, 193), (8, 8, 891), (10, 8, 1747)],
)
def test_hidden_units(d, s, units):
    assert sum(sbn.construct(random_kernel(d, s), "lookup").widths[1:-1]) == units


def test_the_counted_shape_is_the_one_that_is_built():
    for d, s in itertools.product(range(10), range(1, 7)):
        net, shape = sbn.construct(random_kernel(d, s), "lookup"), lookup_shape(d, s)
        assert net.widths[1:-1] == shape.hidden_widths
        assert np.count_nonzero(net.parameters) == shape.nonzero_parameters


@settings(max_examples=40)
@given(st.integers(0, 7), st.integers(1, 6), st.sampled_from(KINDS), seeds)
def test_one_path_carries_each_entry(d, s, kind, seed):
    target = hard_kernel(d, s, kind, seed)
    probs = path_probs(sbn.construct(target, "lookup"))
    rarest = target.probs[target.probs > 0].min()
    np.testing.assert_allclose(probs, target.probs, rtol=1e-9, atol=1e-20 * rarest)


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [([3, 3, 3], [2, 2]), ([], [3, 3, 3, 3]), ([2, 2], [5, 5]), ([9, 5], [6, 3]), ([17], [1, 33])],
)
def test_unused_codes_save_units(inputs, outputs):
    target = many_state_kernel(inputs, outputs, "plain")
    net = sbn.construct(target, "lookup")
    assert sum(net.widths[1:-1]) < lookup_shape(target.d, target.s).units
    np.testing.assert_allclose(path_probs(net), target.probs, rtol=1e-9)


@settings(max_examples=40)
@given(
    many_state_kernels(),
    st.sampled_from([{"method": "lookup"}, {"schedule": "star"}]),
    st.sampled_from([{}, {"tolerance": 1e-6}, {"eps": 0.003}, {"max_weight": 25}]),
)
def test_the_guarantee_holds_for_many_states(target, options, size):
    assume(target.d + target.s <= 7)  # With soft weights, inference follows every state.
    net = sbn.construct(target, **options, **size)
    assert true_error(net, target) <= net.error_bound <= size.get("tolerance", 1 if size else 1e-9)
    assert largest(net) <= size.get("max_weight", np.inf)


@settings(max_examples=20)
@given(many_state_kernels(), seeds)
def test_the_logits_of_any_other_target_give_that_target_for_many_states(start, seed):
    sharing = sharing_parameters(sbn.construct(start, "lookup"))
    probs = np.random.default_rng(seed).dirichlet(np.ones(start.probs.shape[1]), len(start.probs))
    moved, kept = sharing.masses(probs)
    trained = sharing.network(np.log(moved + 1e-200) - np.log(kept + 1e-200))
    np.testing.assert_allclose(path_probs(trained), probs, rtol=1e-9)


def test_roles():
    roles = unit_roles(sbn.construct(random_kernel(4, 2), "lookup"))
    runs = [(role, len(list(run))) for role, run in itertools.groupby(roles)]
    assert runs == [
        ("input", 4),
        *[("row unit", 3), ("copy", 2)],
        *[("choice unit", 4), ("row unit", 3), ("copy", 2)],
        *[("choice unit", 4), ("copy", 1)],
        ("output", 2),
    ]

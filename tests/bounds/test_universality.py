import functools
import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sbn_pgm as sbn
from tests.constructions.cases import all_options, hard_kernel, true_error


@pytest.mark.parametrize(
    ("widths", "verdict", "result"),
    [
        ([2, 8, 8, 2], "universal", "Theorem 2"),
        ([2, *[4] * 12, 2], "universal", "overlaid"),
        ([2, 4, 4, 4, 4, 2], "universal", "packed"),
        ([1, 3, 2], "universal", "Theorem 2"),
        ([10, 2**9 * (2**30 - 1), 30], "universal", "Theorem 2"),
        ([0, 1, 2], "universal", "Proposition 5"),
        ([0, 3, 3], "universal", "Proposition 5"),
        ([0, 1], "universal", "Proposition 5"),
        ([1, 1], "universal", "Lemma 6"),
        ([2, 2, 6, 2, 2], "universal", "from layer 2"),
        ([1, 2, 2], "unknown", ""),  # Theorem 4 as printed would call it universal.
        ([2, 4, 3, 2], "universal", "lookup"),
        ([2, 3, 4, 3, 2, 2], "universal", "from layer 2"),
        ([2, 3, 3, 3, 2], "unknown", ""),
        ([3, 2, 100, 2], "unknown", ""),  # The input does not fit through the first layer.
        ([1, 100, 2, 100, 1, 3, 3], "unknown", ""),  # Nor the output through the fourth.
        ([2, 8, 2, 3, 2], "universal", "Theorem 2"),
        ([2, 5, 2, 5, 2], "unknown", ""),
        ([0, 9, 3, 4], "unknown", ""),  # Without inputs, s − 1 units may do when s is even.
        ([4, 13, 3], "not universal", "Proposition 1"),
        ([4, 14, 3], "unknown", ""),
        ([2, 1], "not universal", "Theorem 21"),
        ([0, 2], "not universal", "Theorem 21"),
        ([6, 8, 8, 4], "not universal", "Theorem 21"),
        ([10**9, 100, 100, 10], "not universal", "Theorem 21"),
        ([2, 50, 1, 50, 2], "not universal", "Proposition 22"),
        ([1, 50, 3, 4], "not universal", "Proposition 23"),
        ([0, 50, 2, 3], "not universal", "Proposition 23"),
        ([0, 50, 2, 4], "not universal", "Proposition 23"),
    ],
)
def test_verdicts(widths, verdict, result):
    answer = sbn.universality(widths)
    assert answer.verdict == verdict
    assert result in answer.reason


def embedded(net, widths, first_layer):
    """`net` inside `widths`, between layers that copy its input and its output."""

    def copies(count, bits):
        return [(80 * np.eye(bits), np.full(bits, -40.0))] * count

    layers = copies(first_layer - 1, net.d) + [(w.toarray(), b) for w, b in net.layers]
    layers += copies(len(widths) - 1 - len(layers), net.s)
    # np.pad refuses a negative amount, so a layer that does not fit fails the test.
    return sbn.Network(
        (np.pad(w, [(0, n - w.shape[0]), (0, m - w.shape[1])]), np.pad(b, (0, n - len(b))))
        for (w, b), (m, n) in zip(layers, itertools.pairwise(widths), strict=True)
    )


@functools.cache
def all_constructions(d, s):
    return [sbn.construct(hard_kernel(d, s, "plain"), **options) for options in all_options(d)]


architectures = st.tuples(
    st.integers(0, 3),
    st.lists(st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 14]), max_size=8),
    st.integers(1, 3),
).map(lambda parts: [parts[0], *parts[1], parts[2]])


@settings(max_examples=150)
@given(architectures, st.sampled_from(["plain", "zeros"]))
def test_universal_means_that_a_construction_really_fits(widths, kind):
    answer = sbn.universality(widths)
    assume(answer.shape is not None)
    shape, target = answer.shape, hard_kernel(widths[0], widths[-1], kind)
    net = sbn.construct(target, shape.method, j=shape.j, schedule=shape.schedule)
    wide = embedded(net, widths, answer.first_layer)
    assert wide.widths == tuple(widths)
    assert true_error(wide, target) < 1e-9


@settings(max_examples=100)
@given(architectures)
def test_otherwise_no_construction_fits_anywhere(widths):
    assume(sbn.universality(widths).verdict != "universal")
    d, *hidden, s = widths
    for net in all_constructions(d, s):
        inner = net.widths[1:-1]
        for before in range(len(hidden) - len(inner) + 1):
            needed = [*[d] * before, *inner, *[s] * (len(hidden) - len(inner) - before)]
            assert (np.array(hidden) < needed).any()


@pytest.mark.parametrize("widths", [[], [2], [2, 0, 2], [2, 3, 0], [-1, 2], [2, 2.5, 2], "22", 4])
def test_refusals(widths):
    with pytest.raises(ValueError, match=r"Expected.*got"):
        sbn.universality(widths)

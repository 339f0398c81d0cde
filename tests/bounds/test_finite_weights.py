import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

import sbn_pgm as sbn
from tests.constructions.cases import SCHEDULES, hard_kernel, largest


def test_the_published_bounds():
    bounds = [sbn.weight_to_error(-4 * logit(2.0**-k / 10), 2, 2, 2) for k in range(2, 7)]
    np.testing.assert_allclose(bounds, [0.4160, 0.2276, 0.1192, 0.0610, 0.0308], atol=1e-4)


@given(st.sampled_from([0, 3, 2000]), st.integers(1, 40), st.floats(-300, -0.01))
def test_the_two_directions_are_inverse(d, s, exponent):
    error = 10**exponent
    alpha = sbn.error_to_weight(error, d, s, d // 2)
    assert sbn.weight_to_error(alpha, d, s, d // 2) <= error
    assert sbn.weight_to_error(alpha * (1 - 1e-12), d, s, d // 2) > error


@pytest.mark.parametrize("j", range(4))
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_that_weight_is_enough_to_construct_with(schedule, j):
    alpha = sbn.error_to_weight(1e-3, 3, 2, j, schedule)
    net = sbn.construct(hard_kernel(3, 2, "zeros"), j=j, schedule=schedule, max_weight=alpha)
    assert largest(net) <= alpha
    assert net.error_bound <= 1e-3


def test_refusals():
    with pytest.raises(ValueError, match=r"alpha.*got 0"):
        sbn.weight_to_error(0, 2, 2, 2)
    with pytest.raises(ValueError, match=r"error.*got 1"):
        sbn.error_to_weight(1, 2, 2, 2)
    with pytest.raises(ValueError, match="from 0 to 2, got 3"):
        sbn.weight_to_error(10, 2, 2, 3)
    with pytest.raises(ValueError, match="Unknown schedule"):
        sbn.weight_to_error(10, 2, 2, 2, "grey")
    with pytest.raises(sbn.TooLargeError, match="overlaid"):
        sbn.weight_to_error(10, 2, 40, 2, "packed")

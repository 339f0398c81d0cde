import tracemalloc

import numpy as np
import pytest

import sbn_pgm as sbn
from tests.reference import random_kernel


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "shalow"}, "got 'shalow'.*Did you mean 'shallow'"),
        ({"schedule": "grey"}, "got 'grey'.*Did you mean 'gray'"),
        ({"j": 3}, "from 0 to 2, got 3"),
        ({"j": -1}, "from 0 to 2, got -1"),
        ({"j": 1.5}, "whole number.*got 1.5"),
        ({"j": True}, "whole number.*got True"),
        ({"method": "shallow", "j": 0}, "only with method 'deep'"),
        ({"method": "shallow-tuned", "schedule": "gray"}, "only with method 'deep'"),
        ({"tolerance": 1e-3, "eps": 1e-3}, "at most one"),
        ({"eps": 1e-3, "max_weight": 20}, "at most one"),
        ({"tolerance": 0}, "between 0 and 1, got 0"),
        ({"tolerance": float("nan")}, "between 0 and 1, got nan"),
        ({"tolerance": "1e-3"}, "a number.*got '1e-3'"),
        ({"tolerance": 1e-320}, "float64 can keep"),
        ({"eps": 0.5}, "between 0 and 0.5, got 0.5"),
        ({"max_weight": float("inf")}, "finite, got inf"),
        ({"max_weight": -3}, "above 0.*got -3"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        sbn.construct(random_kernel(2, 2), **options)


@pytest.mark.parametrize(
    ("probs", "message"),
    [
        ([[0.5, 0.6]], "sum to 1"),
        ([[1.5, -0.5]], "non-negative"),
        ([[np.nan, 1]], "finite"),
        ([[0.2, 0.3, 0.5]], "power of two"),
    ],
)
def test_bad_targets(probs, message):
    with pytest.raises(ValueError, match=message):
        sbn.construct(probs)


@pytest.mark.parametrize(
    ("d", "s", "options", "message"),
    [
        (0, 7, {"method": "shallow"}, "at most 6.*'deep'"),
        (0, 6, {"method": "shallow-tuned"}, "at most 5.*'deep'"),
        (9, 5, {"method": "shallow-tuned"}, "d = 9, s = 5.*'deep'"),
        (17, 4, {"method": "shallow"}, "limit is 16,777,216"),
        (15, 4, {"j": 0, "schedule": "gray"}, "limit is 16,777,216"),
        (0, 21, {"schedule": "packed"}, "limit is 16,777,216"),
        (20, 1, {"j": 0}, "limit is 16,777,216. Use method 'lookup'"),
    ],
)
def test_too_large_is_refused_before_allocating(d, s, options, message):
    target = sbn.Kernel(np.full((2**d, 2**s), 2.0**-s))
    tracemalloc.start()
    try:
        with pytest.raises(sbn.TooLargeError, match=message):
            sbn.construct(target, **options)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()

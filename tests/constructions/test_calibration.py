import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sbn_pgm as sbn
from tests.constructions.cases import all_options, cases, largest, true_error
from tests.reference import enumerate_probs, random_kernel


@settings(max_examples=20)
@given(cases(max_d=2, max_s=2), st.sampled_from([{"eps": 0.02}, {"max_weight": 12}, {}]))
def test_calibration_is_never_worse_and_keeps_its_promises(case, size):
    target, options = case
    plain = sbn.construct(target, **options, **size)
    net = sbn.construct(target, **options, **size, calibrate=True)
    assert net.widths == plain.widths
    assert true_error(net, target) <= true_error(plain, target) + 1e-15
    assert true_error(net, target) <= net.error_bound <= plain.error_bound
    assert largest(net) <= size.get("max_weight", np.inf)


@pytest.mark.parametrize("size", [{"eps": 1e-3}, {"max_weight": 30}])
@pytest.mark.parametrize("options", all_options(1))
def test_entries_above_the_leak_are_matched_to_rounding(options, size):
    target = sbn.Kernel(0.5 * random_kernel(1, 2).probs + 0.125)
    assert true_error(sbn.construct(target, **options, **size), target) > 1e-8
    net = sbn.construct(target, **options, **size, calibrate=True)
    assert true_error(net, target) < 1e-13
    assert net.error_bound < 2e-12
    assert str(net.construction).endswith("calibrated")


@pytest.mark.parametrize("row", [[0.3, 0, 0.3, 0.4], [0.3, 0.3, 0, 0.4]])
def test_a_row_with_a_zero_comes_closer_and_the_other_matches(row):
    target, options = sbn.Kernel([[0.1, 0.2, 0.3, 0.4], row]), {"j": 0, "max_weight": 15}
    net = sbn.construct(target, **options, calibrate=True)
    assert true_error(net, target) < true_error(sbn.construct(target, **options), target)
    np.testing.assert_allclose(enumerate_probs(net)[0], target.probs[0], atol=1e-12, rtol=0)


def test_variables_with_unused_codes():
    three = [sbn.Variable(name, ["a", "b", "c"]) for name in "xy"]
    target = sbn.Kernel([[0.2, 0.3, 0.5], [0.6, 0.2, 0.2], [0.3, 0.4, 0.3]], *three)
    assert true_error(sbn.construct(target, max_weight=25, calibrate=True), target) < 1e-13

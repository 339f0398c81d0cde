import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import sbn_pgm as sbn
from sbn_pgm import plots
from tests.reference import enumerate_log_probs, enumerate_probs, random_kernel, random_network

WORK, GRADE = sbn.Variable("work", ["desk", "farm", "mine"]), sbn.Variable("grade", ["A", "B", "C"])
ILL = sbn.Variable("ill", ["no", "yes"])
MIXED = random_network([4, 3, 4], inputs=[WORK, sbn.Real("age")], outputs=[GRADE, ILL])


def cells(ax):
    return np.asarray(ax.images[0].get_array())


def labels(texts):
    return [text.get_text() for text in texts]


def mixed_probs(ages):
    rows = np.array([[work, age] for work in range(3) for age in ages])
    return np.exp(enumerate_log_probs(MIXED, rows=rows))


def test_a_comparison_shows_target_result_and_difference():
    target = random_kernel(1, 2)
    net = sbn.construct(target, max_weight=12)
    shown, result = list(map(cells, plots.comparison(target, net).child_axes)), enumerate_probs(net)
    np.testing.assert_allclose(shown[:2], [target.probs, result], atol=1e-12)
    gaps = result - target.probs
    np.testing.assert_allclose(shown[2] / np.abs(shown[2]).max(), gaps / np.abs(gaps).max())


def test_small_differences_are_in_the_unit_that_the_title_states():
    ax = plots.difference(sbn.Kernel([0.5, 0.5]), sbn.Kernel([0.502, 0.498]))
    assert "×1e−3" in ax.get_title()
    np.testing.assert_allclose(cells(ax), [[2, -2]])


def test_kernels_are_matched_by_name_and_state():
    target = sbn.Kernel(np.random.default_rng(0).dirichlet(np.ones(6), 3), [WORK], [GRADE, ILL])
    turned = target.probs.reshape(3, 3, 2)[::-1].transpose(0, 2, 1).reshape(3, 6)
    other = sbn.Kernel(turned, [sbn.Variable("work", WORK.states[::-1])], [ILL, GRADE])
    np.testing.assert_allclose(cells(plots.comparison(target, other).child_axes[1]), target.probs)
    assert labels(plots.difference(target, other, {"work": "desk"}).texts) == ["0.000"] * 6


def test_numeric_states_are_kept_apart():
    ax = plots.kernel(random_kernel(3, 6))
    assert labels(ax.get_yticklabels())[1] == "0, 0, 1"
    assert labels(ax.get_xticklabels())[1].split() == list("000001")


def test_real_inputs_take_a_value_or_a_list():
    ax = plots.kernel(MIXED, pd.Series({"Age": 0.5}))
    np.testing.assert_allclose(cells(ax), mixed_probs([0.5]))
    assert "age = 0.5" in ax.get_title()
    ax = plots.kernel(MIXED, {"age": [-1, 0.5]}, outputs="ill")
    np.testing.assert_allclose(cells(ax), mixed_probs([-1, 0.5]).reshape(6, 3, 2).sum(axis=1))
    assert labels(ax.get_yticklabels())[:3] == ["desk, -1", "desk, 0.5", "farm, -1"]
    panel = plots.comparison(MIXED, MIXED, {"age": [-1, 0.5]}).child_axes[1]
    np.testing.assert_allclose(cells(panel), mixed_probs([-1, 0.5]))


def test_a_network_with_a_real_input_is_compared_with_a_table_without():
    target = sbn.Kernel(np.full((3, 6), 1 / 6), [WORK], [GRADE, ILL])
    gaps = cells(plots.difference(target, MIXED, {"age": 2}))
    np.testing.assert_allclose(gaps, mixed_probs([2]) - 1 / 6)


def test_rows_and_outputs_of_a_kernel_are_selected():
    table = random_kernel(2, 2)
    ax = plots.kernel(table, {"x1": 1}, outputs=["y2"])
    np.testing.assert_allclose(cells(ax), table.probs[2:, :2] + table.probs[2:, 2:])


@pytest.mark.parametrize(("hidden", "estimated"), [(3, False), (100, True)])
def test_many_outputs_are_drawn_one_by_one_and_estimates_say_so(hidden, estimated):
    bias = np.linspace(-3, 3, 784)
    weight = np.random.default_rng(0).normal(0, 1e-4, (784, hidden))
    ax = plots.kernel(sbn.Network([(np.zeros((hidden, 0)), np.zeros(hidden)), (weight, bias)]))
    np.testing.assert_allclose(cells(ax), [expit(bias)], atol=1e-3)
    assert labels(ax.get_xticklabels())[0] == "y1 = 1"
    assert ("estimated" in ax.get_title()) == estimated

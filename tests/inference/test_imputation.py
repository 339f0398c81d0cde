import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import sbn_pgm as sbn
from sbn_pgm.model.schema import encode
from tests.graph_reference import models, random_model
from tests.reference import seeds


def visible(model):
    return [variable for variable in model.discrete if variable not in model.hidden]


@settings(max_examples=25)
@given(models(), seeds)
def test_each_row_gets_its_likeliest_filling(model, seed):
    (frame, rows), variables = model.random_rows(5, seed, gaps=0.4), visible(model)
    filled = sbn.impute(model.network(), frame)
    assert filled.attrs == {"exact": True}
    assert filled.mask(frame.isna(), None).equals(frame.mask(frame.isna(), None))
    for row, positions in zip(rows, encode(variables, filled), strict=True):
        table = model.posterior([variable.name for variable in variables], row)
        assert positions.min() >= 0
        assert table[tuple(positions)] == pytest.approx(table.max(), abs=1e-9)


def test_draws_follow_the_joint_posterior():
    model = random_model(3, density=1.0)
    (frame, rows), variables = model.random_rows(3, gaps=0.6), visible(model)
    drawn = sbn.impute(model.network(), frame, draws=2000, seed=0)
    assert drawn.index.names == ["draw", None]
    assert drawn.loc[7].index.equals(frame.index)
    for label, row in enumerate(rows):
        table = model.posterior([variable.name for variable in variables], row)
        cells = np.ravel_multi_index(encode(variables, drawn.xs(label, level=1)).T, table.shape)
        shares = np.bincount(cells, minlength=table.size) / len(cells)
        np.testing.assert_allclose(shares, table.ravel(), atol=0.04)


def copies(states):
    """b copies a, nearly always."""
    variables = [sbn.Variable(name, states) for name in "ab"]
    return sbn.Network.from_graph({"a": {}, "b": {"a": 20.0}}, {"b": -10.0}, [], variables)


@pytest.mark.parametrize("draws", [None, 2])
@pytest.mark.parametrize(
    ("states", "cells", "dtype"),
    [
        ([0, 1], [0, 1, None], "float32"),
        ([0, 1], [0, 1, None], "Int8"),
        ([0, 1], ["0", "1", "?"], "str"),
        ([False, True], [False, True, None], "boolean"),
        (["no", "yes"], ["no", "yes", None], pd.CategoricalDtype(["yes", "no"], ordered=True)),
        (["no", "yes"], ["No", "Yes", None], object),
    ],
)
def test_other_cells_the_index_and_the_dtypes_stay(states, cells, dtype, draws):
    off, on, gap = cells
    frame = pd.DataFrame({"b": [gap, off, on], "a": [on, gap, on]}, index=[5, 5, 2], dtype=dtype)
    frame["note"] = [None, 1.5, 2]
    before, expected = frame.copy(), frame.copy()
    expected.iloc[0, 0], expected.iloc[1, 1] = on, off
    # The column a never spells its first state, which therefore comes as the network has it.
    expected.iloc[1, 1] = states[0] if dtype is object else off
    filled = sbn.impute(copies(states), frame, draws=draws, seed=0)
    pd.testing.assert_frame_equal(filled if draws is None else filled.loc[1], expected)
    pd.testing.assert_frame_equal(frame, before)


def test_a_column_widens_only_for_a_state_that_it_cannot_hold():
    net = copies(["no", "yes"])
    for empty in np.nan, pd.Categorical([None], ["no"]):
        assert sbn.impute(net, pd.DataFrame({"a": ["yes"], "b": empty}))["b"].tolist() == ["yes"]
    whole = pd.DataFrame({"a": ["yes"], "b": ["no"]})
    assert sbn.impute(net, whole).equals(whole)
    assert sbn.impute(net, whole[:0], draws=2).shape == (0, 2)
    assert sbn.impute(net, whole.assign(b="maybe"), unknown="missing")["b"].tolist() == ["yes"]


def test_a_categorical_column_takes_the_state_none():
    rows = pd.DataFrame({"a": pd.Categorical([None, "x"]), "b": pd.Categorical([None, None])})
    weights, (a, b) = {"a": {}, "b": {"a": 9.0}}, (sbn.Variable(n, [None, "x"]) for n in "ab")
    net = sbn.Network.from_graph(weights, {"a": -3.0, "b": -4.0}, outputs=[a, b])
    assert sbn.impute(net, rows)["b"].cat.codes.tolist() == [-1, 0]

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.patches import FancyArrowPatch

import sbn_pgm as sbn
from sbn_pgm.plots.style import BLUE, PURPLE, RED
from tests.graph_reference import diagnosis, models


def arrow_colors(ax):
    arrows = [patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    return sorted(to_hex(arrow.get_edgecolor()) for arrow in arrows)


def test_a_graph_shows_its_names_signs_and_weights():
    ax = sbn.plots.network(diagnosis().network())
    names = {"season", "age", "flu", "fever", "test"}
    assert {text.get_text() for text in ax.texts} == names | {"+3", "−0.01", "+4", "+0.5"}
    assert arrow_colors(ax) == sorted([BLUE] * 4 + [RED])


def test_signs_are_those_against_the_first_state():
    weights = {"a": {"x": [5, 1, 2]}, "b": {"x": [1, 0, 2], "a": 1}}
    net = sbn.Network.from_graph(weights, inputs=[sbn.Variable("x", range(3))])
    assert arrow_colors(sbn.plots.network(net)) == sorted([RED, PURPLE, BLUE])


@settings(max_examples=8)
@given(models())
def test_no_two_names_overlap(model):
    net = model.network()
    ax = sbn.plots.network(net)
    ax.figure.canvas.draw()
    names = [str(variable.name) for variable in net.graph.variables]
    boxes = [t.get_window_extent() for t in ax.texts if t.get_text().split(" = ")[0] in names]
    assert len(boxes) >= len(names)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    pyplot.close(ax.figure)


def test_a_dense_graph_shows_its_strongest_edges_and_says_so():
    inputs = [f"x{i}" for i in range(100)]
    weights = {
        i: dict(zip(inputs, np.arange(1, 101), strict=True)) | dict.fromkeys(range(i), 500)
        for i in range(6)
    }
    ax = sbn.plots.network(sbn.Network.from_graph(weights, inputs=inputs))
    shown = {text.get_text() for text in ax.texts}
    assert "x99" in shown
    assert "x0" not in shown
    assert "120 strongest of 615" in ax.get_xlabel()


def test_heat_maps_and_flows_of_a_graph():
    model, known = diagnosis(), {"age": 30, "season": 2}
    expected = model.posterior(["test"], known)
    ax = sbn.plots.kernel(model.network(), model.labelled(known), outputs="test")
    assert np.asarray(ax.images[0].get_array())[0] == pytest.approx(expected)
    ax = sbn.plots.flow(model.network(), model.labelled(known), outputs="test")
    assert [row.get_text() for row in ax.get_yticklabels()] == [
        f"{i}   {p:.1%}" for i, p in enumerate(expected)
    ]


def test_profiles_are_the_outputs_given_each_class():
    model = diagnosis()
    lines = sbn.plots.profiles(model.network(), "flu", {"age": 30}).lines
    for flu, line in enumerate(lines):
        expected = [
            model.posterior([name], {"age": 30, "flu": flu})[1] for name in ("fever", "test")
        ]
        assert line.get_ydata() == pytest.approx(expected)
    assert len(lines) == 2


def test_a_forest_plot_has_each_effect_and_interval():
    rows = [["age", None, "$a$", 1, 0.1, 0.0, 0.2], ["job", "farm", "$a$", 1, -0.3, -0.5, -0.1]]
    columns = ["input", "input_state", "output", "output_state", "estimate", "low", "high"]
    ax = sbn.plots.effects(table := pd.DataFrame(rows, columns=columns))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["age", "job = farm"]
    assert ax.lines[-1].get_xdata().tolist() == [0.1, -0.3]
    assert [line[:, 0].tolist() for line in ax.collections[0].get_segments()] == [
        [0, 0.2],
        [-0.5, -0.1],
    ]
    assert not ax.get_legend().get_texts()[0].get_parse_math()
    with pytest.raises(ValueError, match="lacks 'low'"):
        sbn.plots.effects(table.drop(columns="low"))

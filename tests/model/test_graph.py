import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import sbn_pgm as sbn
from tests.graph_reference import diagnosis, models


def test_a_node_that_is_neither_input_nor_output_is_hidden_and_keeps_its_name():
    model = diagnosis()
    net = sbn.Network.from_graph(model.weights, model.biases, model.inputs, model.outputs)
    assert net == model.network()
    assert (net.widths, net.hidden_names, net.is_layered) == ((4, 1, 2), ("flu",), False)
    with pytest.raises(ValueError, match="to_frame"):
        _ = net.layers


def test_the_frame_names_every_weight_and_bias():
    assert diagnosis().network().to_frame().to_numpy().tolist() == [
        ["flu", 1, None, None, -3.0],
        ["flu", 1, "season", "autumn", 0.4],
        ["flu", 1, "season", "winter", 1.9],
        ["fever", 1, None, None, -1.0],
        ["fever", 1, "age", None, -0.01],
        ["fever", 1, "flu", 1, 3.0],
        ["test", 1, None, None, -2.5],
        ["test", 1, "flu", 1, 4.0],
        ["test", 1, "fever", 1, 0.5],
    ]


def test_a_graph_in_layers_is_the_layered_network():
    weights = {"y1": {"h2_1": 3.0}, "h2_1": {"h1_1": 1.0, "h1_2": 2.0}}
    weights |= {"h1_1": {"x1": 4.0}, "h1_2": {"x1": -4.0}}
    layers = [([[4.0], [-4.0]], [0, 0]), ([[1.0, 2.0]], [0]), ([[3.0]], [-1.0])]
    assert sbn.Network.from_graph(weights, {"y1": -1.0}, ["x1"], ["y1"]) == sbn.Network(layers)


@pytest.mark.parametrize(
    ("weights", "biases", "message"),
    [
        ({"y": {"h": 1}, "h": {"g": 1}, "g": {"y": 1}}, {}, "cycle, got .*'y' → 'g'"),
        ({"y": {"y": 1}}, {}, "cycle, got 'y' → 'y'"),
        ({"y": {"seasn": 1}}, {}, "parent of 'y'.*Did you mean 'season'"),
        ({"y": {"season": 1}}, {}, r"from 'season' to 'y'.*\(3,\), got \(\)"),
        ({"y": {"age": [1, 2]}}, {}, "from 'age' to 'y'"),
        ({"y": {"age": np.nan}}, {}, "finite.*from 'age' to 'y'"),
        ({"y": {}}, {"y": [0, 1, 2]}, "bias of 'y'"),
        ({"season": {"y": 1}, "y": {}}, {}, "input 'season'"),
        ({"Y2": {"age": 1}}, {}, "got 'Y2', expected one of 'y'"),
        ({"y": [1.0]}, {}, "for 'y'"),
    ],
)
def test_a_bad_graph_is_an_error_that_names_the_node(weights, biases, message):
    with pytest.raises(ValueError, match=message):
        sbn.Network.from_graph(weights, biases, diagnosis().inputs, [sbn.Variable("y")])


@given(models())
def test_copies_and_files_keep_any_graph(tmp_path, model):
    net = model.network()
    sbn.save(net, tmp_path / "net.sbn")
    for twin in sbn.load(tmp_path / "net.sbn"), copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        assert (twin, twin.causal, twin.hidden) == (net, True, net.hidden)


def test_a_squashed_input_is_bounded_and_saved(tmp_path):
    net = sbn.Network([([[1.0]], [-10.0])], [sbn.Real("v", squash=(10, 3))])
    sbn.save(net, tmp_path / "net.sbn")
    rows = pd.DataFrame({"v": [10, 14, 1e300], "y1": 1})
    logits = np.array([0, 4 / np.sqrt(1 + 16 / 9), 3])
    assert sbn.log_prob(sbn.load(tmp_path / "net.sbn"), rows) == pytest.approx(
        -np.log1p(np.exp(-logits))
    )
    assert net != sbn.Network([([[1.0]], [-10.0])], [sbn.Real("v")])


@pytest.mark.parametrize("outputs", [[], [sbn.Variable("y", ["only"])]])
def test_outputs_without_a_choice_are_refused_by_name(outputs):
    with pytest.raises(ValueError, match="an output with at least two states"):
        sbn.Network.from_graph({"y": {}}, outputs=outputs)

"""Whole Bayesian networks, against pgmpy and against the product of their tables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.inference import VariableElimination

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy, read_model
from tests.bayesian_networks import joint, model_of, random_source, shipped, sources


def distance(net, model):
    """The total variation between the joint of the weights alone and the model's."""
    weights = sbn.Network.from_parameters(net.graph, net.parameters)
    return np.abs(sbn.infer(weights).probs.ravel() - joint(model).ravel()).sum() / 2


@settings(max_examples=25, deadline=None)
@given(sources(states=6), st.data())
def test_queries_are_the_sources_under_any_evidence_and_intervention(model, data):
    net, nodes = construct_from_pgmpy(model), list(model)
    assert [variable.name for variable in net.outputs] == nodes
    assert distance(net, model) <= net.error_bound < 1e-9
    asked, *others = data.draw(st.permutations(nodes))
    evidence, vectors = {"given": {}, "do": {}, "likelihood": {}}, {}
    for node in others:
        size = model.get_cardinality(node)
        role, state = data.draw(st.sampled_from([*evidence, None])), data.draw(st.integers(0, 5))
        if role == "likelihood":
            vectors[node] = evidence[role][node] = (np.arange(size) != state) + (size == 1) * 0.5
        elif role:
            evidence[role][node], vectors[node] = f"s{state % size}", np.eye(size)[state % size]
    operands = [part for node in vectors for part in (vectors[node], [nodes.index(node)])]
    table = joint(model, evidence["do"])
    expected = np.einsum(table, range(len(nodes)), *operands, [nodes.index(asked)])
    if expected.any():
        found = sbn.query(net, asked, **evidence)
        np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-8, atol=1e-14)
    else:
        with pytest.raises(ValueError, match="impossible"):
            sbn.query(net, asked, **evidence)


@pytest.mark.parametrize("method", ["lookup", "deep", "shallow", "shallow-tuned"])
@pytest.mark.parametrize(
    "options",
    [{}, {"tolerance": 1e-3}, {"eps": 1e-4}, {"max_weight": 60}, {"eps": 1e-4, "calibrate": True}],
    ids=str,
)
def test_every_method_keeps_its_bound_and_its_options(method, options):
    model = random_source(11, nodes=4, states=3, zeros=0 if "calibrate" in options else 0.2)
    net = construct_from_pgmpy(model, method, **options)
    assert net.hidden
    assert (
        distance(net, model)
        <= net.error_bound
        <= options.get("tolerance", 0.1 if options else 1e-9)
    )
    assert np.abs(net.parameters).max() <= options.get("max_weight", np.inf)


def test_a_logistic_table_gets_no_hidden_unit():
    logits = np.add.outer([0, 1.5, -14], [0, -2.0])
    on = 1 / (1 + np.exp(logits))
    odds = np.exp(logits[..., None] * [0, 1, -0.5] + [0, 1, 2])
    model = model_of(
        {
            "a": ([], [0.2, 0.8, 0]),
            "b": (["a"], [[1, 0], [0.3, 0.7], [0, 1]]),
            "sigmoid": (["a", "b"], np.stack([1 - on, on], axis=-1)),
            "softmax": (["a", "b"], odds / odds.sum(-1, keepdims=True)),
        }
    )
    net = construct_from_pgmpy(model)
    assert net.hidden == ()
    assert distance(net, model) <= net.error_bound < 1e-11


@pytest.mark.parametrize(("name", "most"), [("alarm", 277), ("win95pts", 225)])
def test_shipped_networks_are_small_and_answer_as_pgmpy_does(name, most):
    model, net = read_model(shipped(name)), construct_from_pgmpy(shipped(name))
    assert len(net.hidden) <= most
    row, root = sbn.sample(net, 1, seed=0).iloc[0], model.get_roots()[0]
    evidence = {leaf: row[leaf] for leaf in model.get_leaves()}
    expected = VariableElimination(model).query([root], evidence, show_progress=False)
    np.testing.assert_allclose(sbn.query(net, root, evidence), expected.values, rtol=1e-6)


def test_the_zeros_and_the_causes_are_saved(tmp_path):
    sbn.save(net := construct_from_pgmpy(shipped("asia")), tmp_path / "asia.sbn")
    loaded = sbn.load(tmp_path / "asia.sbn")
    assert (loaded, loaded.construction) == (net, net.construction)
    assert sbn.query(loaded, "dysp", do={"lung": "yes"})["yes"] == pytest.approx(0.79)
    with pytest.raises(ValueError, match="impossible"):
        sbn.query(loaded, "smoke", {"either": "no"}, do={"lung": "yes"})
    assert sbn.query(loaded, "smoke", {"lung": "yes"}, do={"either": "no"})["yes"] > 0.9

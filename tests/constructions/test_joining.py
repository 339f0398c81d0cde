"""Whole Bayesian networks, against pgmpy and against the product of their tables."""

from functools import reduce
from itertools import compress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.inference import VariableElimination

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy, fit, read_model
from sbn_pgm.constructions.building import Options
from sbn_pgm.constructions.joining import construct_nodes
from sbn_pgm.constructions.sharing import sharing_parameters
from sbn_pgm.inference import support
from sbn_pgm.inference.exact.elimination import Elimination, Findings, Goal
from sbn_pgm.learning.losses import table_loss
from sbn_pgm.learning.parameterization import Logits
from sbn_pgm.model import Observations
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.schema import decode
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


def test_hidden_units_can_be_asked_for_and_given():
    # In a deep piece, some copies feed nothing, and yet depend on units that do.
    net = construct_from_pgmpy(random_source(11, nodes=4, states=3), "deep", eps=0.01)
    rng, names, graph = np.random.default_rng(0), net.hidden_names, net.graph
    for _ in range(12):
        asked, seen = (graph.node(names[i]) for i in rng.permutation(len(names))[:2])
        findings = Findings(np.array([seen, graph.node("v3")]), np.array([[1.0, 0.0]]))
        by_units = Elimination(graph, findings, [asked], Goal.JOINT).run(net.parameters)
        found = sbn.query(net, names[asked], {names[seen]: 1, "v3": "s0"})
        np.testing.assert_allclose(found, by_units.values[0], rtol=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        lambda net, row: sbn.query(net, "smoke", row),
        lambda net, row: sbn.query(net, net.hidden_names[0], row),
        lambda net, row: sbn.query(net, "smoke", {"lung": "yes"}, likelihood={"either": [0, 1]}),
        lambda net, row: sbn.sample(net, 3, row),
        lambda net, row: sbn.sample(net, 3, {"either": "no"}, do={"tub": "yes"}),
        lambda net, row: sbn.estimate_query(net, "smoke", row),
        lambda net, row: sbn.predict(net, pd.DataFrame([row]), given=list(row)),
        lambda net, row: sbn.predict_proba(
            net, pd.DataFrame([{"lung": "no"}, row]), given=list(row), variables=["smoke"]
        ),
    ],
)
def test_evidence_that_the_source_rules_out_is_refused(call):
    with pytest.raises(ValueError, match=r"impossible.*rules out"):
        call(construct_from_pgmpy(shipped("asia")), {"lung": "yes", "either": "no"})


def test_a_zero_holds_against_evidence_that_is_rarer_than_any_margin():
    signs = {f"sign{i}": (["cause"], [[1 - 1e-9, 1e-9], [0.5, 0.5]]) for i in range(50)}
    net = construct_from_pgmpy(model_of({"cause": ([], [1, 0])} | signs))
    assert sbn.query(net, "cause", dict.fromkeys(signs, "s1")).tolist() == [1, 0]


def test_a_table_past_the_limit_is_refused_by_name():
    wide = np.random.default_rng(0).dirichlet(np.ones(100), (2, 2))
    model = model_of({"a": ([], [0.5, 0.5]), "b": ([], [0.5, 0.5]), "wide": (["a", "b"], wide)})
    with pytest.raises(sbn.TooLargeError, match="'wide'"):
        construct_from_pgmpy(model, "shallow")


@pytest.mark.parametrize("method", ["lookup", "deep", "shallow"])
def test_the_loss_of_the_logits_is_that_of_their_network(method):
    net = construct_from_pgmpy(random_source(11, nodes=5, states=3), method)
    rng, logits = np.random.default_rng(0), Logits(net)
    np.testing.assert_allclose(
        sbn.infer(logits.network(logits.start, None)).probs, sbn.infer(net).probs, atol=1e-12
    )
    y = np.array([rng.integers(-1, variable.size, 30) for variable in net.outputs]).T
    rows = Observations((), net.outputs, np.zeros((30, 0)), y, np.ones(30))
    loss, values = table_loss(logits, rows, None), rng.normal(size=len(logits.start))
    frame = decode(net.outputs, y.clip(0)).mask(y < 0)
    value, gradient = loss(values)
    assert value == pytest.approx(-sbn.log_prob(logits.network(values, None), frame).mean())
    step = 1e-6 * rng.normal(size=len(values))
    change = loss.value(values + step) - loss.value(values - step)
    assert change == pytest.approx(2 * gradient @ step, rel=1e-5)


def test_fit_refines_the_tables_on_rows_with_gaps():
    def model(rain, hose, wet):
        return model_of(
            {"rain": ([], rain), "hose": (["rain"], hose), "wet": (["rain", "hose"], wet)}
        )

    wet = np.array([[[0.9, 0.1, 0], [0.2, 0.3, 0.5]], [[0.3, 0.6, 0.1], [0.6, 0.1, 0.3]]])
    truth = construct_from_pgmpy(model([0.7, 0.3], [[0.6, 0.4], [0.7, 0.3]], wet))
    start = construct_from_pgmpy(model([0.5, 0.5], [[1, 0], [0.5, 0.5]], wet[::-1, :, ::-1]))
    rows = sbn.sample(truth, 20_000, seed=0)
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.3)
    result = fit(rows, start=start, seed=0, max_steps=300)
    assert sbn.infer(result.network).distance(sbn.infer(truth)) < 0.02
    assert result.loss <= -sbn.log_prob(truth, rows.dropna(how="all")).mean()
    assert sbn.query(result.network, "rain", do={"wet": "s0"})["s1"] == pytest.approx(0.3, abs=0.02)


def test_log_prob_is_the_sources_and_else_the_leak():
    model = random_source(11, nodes=4, states=3, zeros=0.6)
    net, expected = construct_from_pgmpy(model), joint(model).ravel()
    logs = sbn.log_prob(net, decode(net.outputs, all_positions(net.outputs)))
    np.testing.assert_allclose(logs[expected > 0], np.log(expected[expected > 0]), atol=1e-10)
    assert -np.inf < logs[expected == 0].min() <= logs[expected == 0].max() < -70


@settings(max_examples=25, deadline=None)
@given(sources(states=5), st.integers(0, 2**32 - 1))
def test_rows_with_gaps_get_the_sources_posteriors_or_are_refused(model, seed):
    net, table, rng = construct_from_pgmpy(model), joint(model), np.random.default_rng(seed)
    y = np.array([rng.integers(-size, size, 6) for size in table.shape]).T
    rows, names = decode(net.outputs, y.clip(0)).mask(y < 0), list(model)
    masses = [
        table
        * reduce(
            np.multiply.outer,
            [(k < 0) | (np.arange(size) == k) for k, size in zip(row, table.shape, strict=True)],
        )
        for row in y
    ]
    possible = np.array([mass.any() for mass in masses])
    found = sbn.predict_proba(net, rows[possible], given=names)
    for mass, (_, row) in zip(compress(masses, possible), found.iterrows(), strict=True):
        expected = [np.einsum(mass, range(mass.ndim), [axis]) for axis in range(mass.ndim)]
        np.testing.assert_allclose(row, np.concatenate(expected) / mass.sum(), atol=1e-11)
    if not possible.all():
        with pytest.raises(ValueError, match=f"in row {possible.argmin()} is impossible"):
            sbn.predict_proba(net, rows, given=names)


def test_a_huge_table_is_refused_from_a_corner():
    # Only the first rows are ever written, so the others take no memory, and could not be scaled.
    table, nodes = np.zeros((2**24, 2)), [sbn.Variable(f"v{i}") for i in range(25)]
    table[:8] = np.random.default_rng(0).dirichlet([1, 1], 8)
    parents, tables = [[]] * 24 + [range(24)], [np.ones(2)] * 24 + [table]
    with pytest.raises(sbn.TooLargeError, match="'v24'"):
        construct_nodes(nodes, parents, tables, Options("lookup"))


def test_nodes_may_have_the_names_of_hidden_units():
    table = np.random.default_rng(0).dirichlet(np.ones(2), (2, 2))
    roots = {"h1_1": ([], [0.3, 0.7]), "y_h1_1": ([], [0.6, 0.4])}
    source = model_of(roots | {"y": (list(roots), table)})
    net = construct_from_pgmpy(source)
    sharing = sharing_parameters(net)
    for same in net, sharing.network(sharing.logits):
        np.testing.assert_allclose(sbn.infer(same).probs.ravel(), joint(source).ravel())


def test_a_contradiction_is_found_where_elimination_is_too_costly(monkeypatch):
    monkeypatch.setattr(support, "_MAX_ROW_COST", 0)
    either = np.eye(2)[[[0, 1], [1, 1]]]
    roots = {name: ([], [0.5, 0.5]) for name in "ab"}
    tables = {"or": (["a", "b"], either), "copy": (["a"], np.eye(2)), "end": (["or"], np.eye(2))}
    net = construct_from_pgmpy(model_of(roots | tables))
    y = np.array([[-1, -1, -1, 1, 0], [-1, -1, -1, 0, 1], [-1, 0, -1, 0, 1]])
    assert support.ruled_out(net, np.empty((3, 0)), y).tolist() == [True, False, True]

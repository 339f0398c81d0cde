"""Networks on any graph, to pgmpy and back."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import CausalInference

import sbn_pgm as sbn
from sbn_adapters import (
    SigmoidCPD,
    SoftmaxCPD,
    construct_from_pgmpy,
    from_pgmpy,
    read_model,
    to_pgmpy,
    write_model,
)
from sbn_pgm.model import Prior
from sbn_pgm.model.tree import Tree
from tests.bayesian_networks import random_source, sources
from tests.graph_reference import diagnosis, models
from tests.pgmpy_adapter.helpers import ask, model_of, names
from tests.reference import enumerate_probs, random_network

few = settings(max_examples=15)


@few
@given(models(), st.sampled_from([{}, {"max_parents": 1}, {"hidden": False}]))
def test_an_export_has_the_joint_distribution_and_the_causes(source, options):
    reals = {variable.name: 0.7 for variable in source.reals}
    model = to_pgmpy(source.network(), given=reals, **options)
    kept = [v for v in source.discrete if options.get("hidden", True) or v not in source.hidden]
    assert set(model) - model.latents == set(names(kept)) - set(names(source.hidden))
    assert ask(model, names(kept)) == pytest.approx(source.posterior(names(kept), reals), abs=1e-13)
    for node in kept if len(kept) > 1 else ():
        asked = [other.name for other in kept if other != node]
        try:
            found = CausalInference(model).query(asked, {node.name: node.states[1]}).values
        except ValueError as error:
            assert "hidden=True" in str(error)  # noqa: PT017
            assert not options.get("hidden", True)
            assert node in source.outputs
        else:
            assert found == pytest.approx(source.posterior(asked, reals, do={node.name: 1}))


@few
@given(models(max_reals=0), st.sampled_from([None, 1]), st.sampled_from(["bif", "bifxml"]))
def test_round_trips_are_bit_for_bit(tmp_path_factory, source, max_parents, suffix):
    net, path = source.network(), tmp_path_factory.mktemp("trip") / f"m.{suffix}"
    write_model(model := to_pgmpy(net, max_parents=max_parents), path)
    for back in from_pgmpy(model.copy()), from_pgmpy(read_model(path)):
        assert (back, back.causal) == (net, True)
        assert back.parameters.tobytes() == net.parameters.tobytes()


@few
@given(sources())
def test_without_hidden_units_a_constructed_model_is_its_source(source):
    net = construct_from_pgmpy(source)
    model = to_pgmpy(net, hidden=False)
    assert list(model) == list(source)
    for cpd in source.cpds:
        assert model.get_cpds(cpd.variable).variables == cpd.variables
        assert model.get_cpds(cpd.variable).values == pytest.approx(cpd.values, rel=1e-9, abs=0)
    assert from_pgmpy(to_pgmpy(net)) == net


def test_a_constructed_model_answers_with_its_hidden_units():
    source = random_source(1, nodes=30, zeros=0.1, most_parents=2)
    model, seen = to_pgmpy(construct_from_pgmpy(source)), {"v28": "s0", "v29": "s0"}
    assert len(model.latents) > 50
    assert ask(model, ["v0", "v3"], seen) == pytest.approx(ask(source, ["v0", "v3"], seen))


def test_outputs_that_share_no_hidden_unit_keep_their_parents():
    weights = {f"y{k}": {f"h{k}": 1.0, f"y{k - 1}": 0.5} for k in range(1, 41)}
    weights |= {f"h{k}": {"y0": 2.0} for k in range(1, 41)}
    net = sbn.Network.from_graph(weights, inputs=["y0"], hidden=[f"h{k}" for k in range(1, 41)])
    assert set(to_pgmpy(net, hidden=False).pred["y40"]) == {"y0", "y39"}


def test_our_edges_stay_no_causes_through_a_file(tmp_path):
    net = diagnosis().network().fix_inputs({"age": 30})
    net = sbn.Network.from_parameters(net.graph, net.parameters, causal=False)
    with pytest.warns(sbn.DataWarning, match="as text"):
        write_model(net, tmp_path / "m.bif")
    model = read_model(tmp_path / "m.bif")
    assert not from_pgmpy(model).causal
    with pytest.raises(ValueError, match=r"'fever'.*construct_from_pgmpy"):
        model.do("fever")


def dag(*extra, latents=()):
    model = model_of(
        TabularCPD("a", 2, [[0.3], [0.7]]),
        SigmoidCPD("m", {"a": 1.0}, 0.25),
        SigmoidCPD("y", {"m": 2.0}),
        *extra,
    )
    model.latents = set(latents)
    return model


SKIP, THREE = SigmoidCPD("z", {"a": 1.0, "m": -1.0}), SoftmaxCPD("c", {}, [0.0, 1.0, 2.0])
AFTER = SigmoidCPD("z", {"c": [0.0, 1.0, 3.0], "y": 0.5})


@pytest.mark.parametrize(
    ("model", "options", "roles"),
    [
        (dag(), {}, "a | h1_1 | y"),
        (dag(), {"outputs": ["y"]}, "a | m | y"),
        (dag(), {"outputs": ["y", "a"]}, " | m | y a"),
        (dag(latents="m"), {}, "a | m | y"),
        (dag(latents="ay"), {}, " | a y | m"),
        (dag(SKIP), {}, "a |  | m y z"),
        (dag(THREE, AFTER), {}, "a c |  | m y z"),
        (dag(THREE, AFTER, latents="c"), {}, "a | c | m y z"),
    ],
)
def test_roles_in_a_users_model(model, options, roles):
    net = from_pgmpy(model, **options)
    assert (
        " | ".join(" ".join(names(side)) for side in (net.inputs, net.hidden, net.outputs)) == roles
    )
    asked = names(net.inputs + net.outputs)
    assert sbn.query(net, asked).to_numpy() == pytest.approx(ask(model, asked).ravel(), abs=1e-14)
    assert net.causal


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("hidden", [True, False])
def test_a_prior_with_a_tree(tmp_path, share, hidden):
    rng, sizes, parents = np.random.default_rng(0), [2, 3, 2, 2, 4], [1, 4, 1, 4, -1]
    tables = [
        rng.dirichlet(np.ones(n), [*sizes, 1][p]) for n, p in zip(sizes, parents, strict=True)
    ]
    inputs = [sbn.Variable(name, list("pqr")[:n]) for name, n in zip("abcd", sizes, strict=False)]
    prior = Prior(inputs, Tree(parents, tables), [[0, 2, 1, 1], [1, 0, 0, 1]], [0.4, 0.6], share)
    net = random_network(
        [6, 2, 1], inputs=inputs, outputs=[sbn.Variable("y", ["n", "y"])], prior=prior
    )
    model = to_pgmpy(net, hidden=hidden)
    assert ask(model, list("abcd")).ravel() == pytest.approx(net.prior, abs=1e-15)
    rows = enumerate_probs(net).reshape(2, 3, 2, 2, 2)[1, 2]
    expected = np.einsum("abcd,cdy->cy", net.prior.reshape(2, 3, 2, 2), rows)
    found = CausalInference(model).query(["c", "y"], {"a": "q", "b": "r"})
    assert found.values == pytest.approx(expected)
    if hidden:
        write_model(model, tmp_path / "m.bifxml")
        assert from_pgmpy(read_model(tmp_path / "m.bifxml")) == net

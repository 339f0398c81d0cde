"""pgmpy's own calls on our exports, against our engine."""

import itertools
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from pgmpy import config
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.inference import BeliefPropagation, CausalInference, VariableElimination
from pgmpy.sampling import BayesianModelSampling, GibbsSampling
from scipy.special import expit

import sbn_pgm as sbn
from sbn_adapters import fit, to_pyro
from sbn_adapters.pgmpy import (
    elimination_order,
    from_pgmpy,
    kernel_from_pgmpy,
    read_model,
    to_pgmpy,
    write_model,
)
from tests.pgmpy_adapter.helpers import ask, model_of, names
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_kernel,
    random_network,
)

INPUTS = [sbn.Variable("age", ["young", "mid", "old"]), sbn.Variable("sex", ["f", "m"])]
OUTPUTS = [sbn.Variable("vote", ["left", "none", "right"]), sbn.Variable("sure", ["no", "yes"])]
CASE = {"age": "old", "sex": "f"}
DRAWS = 3000


@cache
def network(kind):
    """A network, its export without hidden units, and the values of its real inputs."""
    rng = np.random.default_rng(3)
    prior = np.array([3, 1, 2, 2, 1, 3]) / 12
    target = sbn.Kernel(rng.dirichlet(np.full(6, 3), 6), INPUTS, OUTPUTS, prior)
    if kind != "fitted":
        net, fixed = sbn.construct(target, kind), {}
    else:
        rows = sbn.sample(sbn.construct(target), 1000, seed=0).assign(pay=rng.normal(size=1000))
        inputs, fixed = [*INPUTS, sbn.Real("pay")], {"pay": 0.5}
        net = fit(rows, inputs, OUTPUTS, hidden=[3], max_steps=30, seed=0, progress=False).network
    return net, to_pgmpy(net, hidden=False, given=fixed), fixed


def shares(rows, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    return [np.average(rows["vote"] == state, weights=weights) for state in OUTPUTS[0].states]


def exact(engine):
    def call(model, ours):
        for asked, seen in ("vote", CASE), ("age", {"sure": "yes"}), ("sure", {"vote": "none"}):
            yield engine(model).query([asked], evidence=seen).values, ours([asked], seen), 1e-12

    return call


def map_query(model, ours):
    for engine in VariableElimination, BeliefPropagation:
        best = engine(model).map_query(["vote"], {"sex": "m"})["vote"]
        yield OUTPUTS[0].index(best), ours(["vote"], {"sex": "m"}).argmax(), 0


def cases():
    return pd.DataFrame(itertools.product(*(v.states for v in INPUTS)), columns=names(INPUTS))


def predict(model, ours):
    for _, row in model.predict(cases()).iterrows():
        best = 2 * OUTPUTS[0].index(row["vote"]) + OUTPUTS[1].index(row["sure"])
        yield best, ours(["vote", "sure"], row[names(INPUTS)].to_dict()).argmax(), 0


def predict_probability(model, ours):
    expected = [ours(["sure"], case)[1] for case in cases().to_dict("records")]
    yield model.predict_probability(cases())["sure_yes"].to_numpy(), expected, 1e-12


def causal_inference(model, ours):
    query = CausalInference(model).query
    yield query(["vote"], do=CASE).values, ours(["vote"], CASE), 1e-12
    yield query(["vote"], do={"age": "old"}).values, ours(["vote"], {"age": "old"}), 1e-12
    yield query(["vote"], {"sex": "f"}, {"age": "old"}).values, ours(["vote"], CASE), 1e-12
    rows = [ours(["vote"], {"age": age, "sex": "f"}) for age in INPUTS[0].states]
    yield query(["vote"], do={"sex": "f"}).values, ours(["age"], {}) @ rows, 1e-12


def simulate(model, ours):
    yield shares(model.simulate(DRAWS, seed=0)), ours(["vote"], {}), 0.04
    yield shares(model.simulate(DRAWS, do=CASE, seed=0)), ours(["vote"], CASE), 0.04
    seen = {"sure": "no"}
    yield shares(model.simulate(DRAWS, evidence=seen, seed=0)), ours(["vote"], seen), 0.04


def samplers(model, ours):
    sampler, seen = BayesianModelSampling(model), list(CASE.items())
    yield shares(sampler.forward_sample(DRAWS, seed=0)), ours(["vote"], {}), 0.04
    yield shares(sampler.rejection_sample(seen, DRAWS, seed=0)), ours(["vote"], CASE), 0.04
    rows = sampler.likelihood_weighted_sample([("sure", "no")], DRAWS, seed=0)
    yield shares(rows, rows["_weight"]), ours(["vote"], {"sure": "no"}), 0.04


def gibbs(model, ours):
    start = [(node, 0) for node in model]
    rows = GibbsSampling(model).sample(start, 1000, seed=0)
    yield np.bincount(rows["vote"]) / len(rows), ours(["vote"], {}), 0.06


def refit(model, ours):
    again = model.copy().fit(model.simulate(DRAWS, seed=0))
    yield VariableElimination(again).query(["vote"]).values, ours(["vote"], {}), 0.04


CALLS = {engine.__name__: exact(engine) for engine in (VariableElimination, BeliefPropagation)}
CALLS |= {
    call.__name__: call
    for call in [
        *(map_query, predict, predict_probability, causal_inference),
        *(simulate, samplers, gibbs, refit),
    ]
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", ["deep", "lookup", "fitted"])
def test_every_call_works_with_default_arguments(kind, call):
    net, model, fixed = network(kind)
    assert set(model) == set(names(INPUTS + OUTPUTS))

    def ours(variables, evidence):
        return np.asarray(sbn.query(net, variables, evidence | fixed))

    for theirs, expected, tolerance in CALLS[call](model, ours):
        assert theirs == pytest.approx(expected, abs=tolerance)


@given(networks(categorical=True))
def test_without_hidden_units_the_joint_distribution_is_the_same(net):
    model = to_pgmpy(net, hidden=False)
    joint = BeliefPropagation(model).query(names(net.inputs + net.outputs)).values
    assert np.abs(joint.ravel() - (net.prior[:, None] * enumerate_probs(net)).ravel()).max() < 1e-13


@pytest.mark.parametrize(("method", "size"), [("shallow", 8), ("lookup", 32), ("deep", 32)])
def test_without_hidden_units_rare_evidence_gets_the_targets_posterior(method, size):
    table, half = np.random.default_rng(0).dirichlet(np.ones(size), size), size // 2
    table[:, half:] *= np.repeat([1e-40, 9e-40], half)[:, None]
    table[:, -1] = 0
    table /= table.sum(axis=1, keepdims=True)
    model = to_pgmpy(sbn.construct(table, method), hidden=False)
    expected = table[half:, half:].sum() / table[:, half:].sum()
    assert VariableElimination(model).query(["x1"], {"y1": 1}).values[1] == pytest.approx(expected)
    assert not model.cpds[-1].get_values()[1, half - 1 :: half].any()


def test_inputs_are_roots_if_independent_and_keep_their_rows_if_ruled_out():
    net = random_network([2, 2, 1], prior=np.outer([0.1, 0.9], [0.3, 0.7]).ravel())
    assert set(to_pgmpy(net, hidden=False).edges) == {("x1", "y1"), ("x2", "y1")}
    model = to_pgmpy(net.with_prior([0.5, 0.5, 0, 0]), hidden=False)
    assert ask(model, ["y1"], {"x1": 1, "x2": 1}) == pytest.approx(enumerate_probs(net)[3])
    with pytest.raises(sbn.TooLargeError, match=r"'y1' given 40 parent.*given"):
        to_pgmpy(random_network([40, 2, 1]), hidden=False)


def test_gibbs_sampling_with_states_that_are_numbers():
    net = random_network([3, 2, 1], inputs=[sbn.Variable("grade", [1, 2, 3])])
    kernel = GibbsSampling(to_pgmpy(net, hidden=False)).transition_models["y1"]
    assert np.array([kernel[(place,)] for place in range(3)]) == pytest.approx(enumerate_probs(net))


@pytest.mark.parametrize("hidden", [True, False])
def test_an_intervention_with_evidence_on_its_effects(hidden):
    net = random_network([3, 3, 2], prior=np.random.default_rng(0).dirichlet(np.ones(8)))
    prior, rows = net.prior.reshape(2, 2, 2), enumerate_probs(net).reshape([2] * 5)
    # After do(x3 = 1) the other inputs keep their joint distribution.
    joint = np.einsum("ab,aby->y", prior.sum(axis=2), rows[:, :, 1, 0])
    query = CausalInference(to_pgmpy(net, hidden=hidden)).query
    assert query(["y2"], {"x3": 1}, {"y1": 0}).values == pytest.approx(joint / joint.sum())
    # The intervention is over, so a query without adjustment is a plain conditional.
    seen = sbn.query(net, "y2", {"x3": 1}).to_numpy()
    assert query(["y2"], {"x3": 1}, adjustment_set=set()).values == pytest.approx(seen)


def test_a_causal_query_by_belief_propagation_is_right_or_refused():
    query = CausalInference(network("deep")[1]).query
    assert query(["vote"], {"sex": "f"}, inference_algo="bp") == query(["vote"], {"sex": "f"})
    with pytest.raises(ValueError, match=r"wrongly.*inference_algo"):
        query(["vote"], {"sex": "f"}, {"sure": "no"}, inference_algo="bp")


@pytest.mark.parametrize("hidden", [True, False])
def test_real_inputs_must_be_given(tmp_path, hidden):
    inputs = [sbn.Real("pay"), INPUTS[0]]
    net = random_network([4, 3, 4], inputs=inputs, outputs=OUTPUTS)
    write_model(net, tmp_path / "m.bif", hidden=hidden, given={"Pay": "-1.5"})
    row = ask(read_model(tmp_path / "m.bif"), ["vote", "sure"], {"age": "mid"}).ravel()
    assert row == pytest.approx(np.exp(enumerate_log_probs(net, rows=[[-1.5, 1]]))[0], abs=1e-14)
    with pytest.raises(ValueError, match=r"'pay'.*given"):
        to_pgmpy(net, hidden=hidden)


def test_a_module_is_exported_with_its_current_parameters():
    net = random_network([2, 2, 1])
    module = to_pyro(net)
    module.biases.data += 1
    assert from_pgmpy(to_pgmpy(module)).layers[0].bias == pytest.approx(net.layers[0].bias + 1)
    assert list(to_pgmpy(module, hidden=False, given={"x1": 0})) == ["x2", "y1"]


TWINS = sbn.Network([([[2, 1], [2, 1]], [-1, -1])])


@pytest.mark.parametrize("evidence", [*itertools.permutations([("y1", 1), ("y2", 1), ("x2", 0)])])
@pytest.mark.parametrize(
    "trip",
    [lambda m: m, lambda m: pickle.loads(pickle.dumps(m.copy())), lambda m: model_of(*m.cpds)],
)
def test_factors_that_become_equal_both_count(trip, evidence):
    assert ask(trip(to_pgmpy(TWINS)), ["x1"], dict(evidence))[1] == pytest.approx(expit(2))


@pytest.mark.parametrize("hidden", [True, False])
def test_equal_factors_under_pgmpys_own_orders(hidden):
    model, evidence = to_pgmpy(TWINS.with_prior([0.4, 0.4, 0.1, 0.1]), hidden=hidden), {"y1": 1}
    evidence |= {"y2": 1, "x2": 0}
    # The odds of 1 to 4 are overturned by two factors of e, but not by one.
    assert VariableElimination(model).map_query(["x1"], evidence) == {"x1": 1}
    result = VariableElimination(model).query(["x1"], evidence, elimination_order="MinFill")
    assert type(result) is DiscreteFactor


@pytest.mark.parametrize(
    ("variables", "evidence"),
    [(["y1"], {"x1": 1}), (["y1", "y2"], {"x1": 0}), (["x2"], {"y2": 1}), (["y2"], {})],
)
@pytest.mark.parametrize("trip", [lambda model: model, lambda model: model_of(*model.cpds)])
def test_the_default_order_suits_a_query_that_leaves_variables_out(trip, variables, evidence):
    net = random_network([2, 3, 2], seed=4)
    model, expected = trip(to_pgmpy(net)), sbn.query(net, variables, evidence)
    order, engine = pickle.loads(pickle.dumps(elimination_order(model))), VariableElimination(model)
    result = engine.query(variables, evidence, elimination_order=order)
    assert result == DiscreteFactor(variables, [2] * len(variables), expected.to_numpy())
    best = engine.map_query(variables, evidence, elimination_order=order)
    assert result.get_value(**best) == result.values.max()
    assert sorted(order) == list(net.hidden_names)


def test_virtual_evidence_with_an_order():
    model = to_pgmpy(net := random_network([2, 3, 2]))
    soft = [TabularCPD("y1", 2, [[0.2], [0.8]])]
    result = VariableElimination(model).query(["x1"], {}, soft, elimination_order(model))
    expected = sbn.query(net, ["x1", "y1"]).to_numpy().reshape(2, 2) @ [0.2, 0.8]
    assert result.values == pytest.approx(expected / expected.sum())


@pytest.mark.parametrize("call", ["predict", "predict_probability"])
def test_predict_on_a_large_export_is_refused_before_it_allocates(call):
    model = to_pgmpy(network("deep")[0]).copy()
    with pytest.raises(sbn.TooLargeError, match="hidden=False"):
        getattr(model, call)(cases())


def test_a_query_too_large_for_the_default_order_is_refused_before_it_allocates():
    net = sbn.construct(random_kernel(3, 4), "shallow")
    model, asked, evidence = to_pgmpy(net), names(net.outputs), {"x1": 0}
    with pytest.raises(sbn.TooLargeError, match="elimination_order"):
        VariableElimination(model).query(asked, evidence)
    evidence |= {"x2": 1, "x3": 0}
    row = VariableElimination(model).query(asked, evidence).values.ravel()
    assert row == pytest.approx(sbn.query(net, asked, evidence).to_numpy(), abs=1e-12)


def test_an_intervention_on_a_unit_that_never_fires():
    model = to_pgmpy(sbn.Network([([[1.0]], [-60.0]), ([[3.0]], [-1.0])]))
    drawn = model.simulate(DRAWS, do={"h1_1": 1}, seed=0)
    assert (drawn["y1"] == 1).mean() == pytest.approx(expit(2), abs=0.03)
    assert model.get_cpds("h1_1").bias == -60


def test_tables_can_be_replaced_and_removed():
    model = to_pgmpy(random_network([2, 1]))
    assert model.get_cpds("x2") is model.cpds[1]
    model.remove_cpds("x1")
    assert model.get_cpds("x1") is None
    model.add_cpds(coin := TabularCPD("x1", 2, [[0.1], [0.9]]))
    assert [model.get_cpds(node).variable for node in model] == ["x1", "x2", "y1"]
    assert model.get_cpds("x1") is coin


@pytest.mark.parametrize(("backend", "dtype"), [("numpy", "float32"), ("torch", torch.float32)])
def test_pgmpy_in_single_precision(tmp_path, backend, dtype):
    net = random_network([2, 3, 1])
    config.set_backend(backend, "cpu", dtype)
    try:
        write_model(net, tmp_path / "m.bifxml")
        model = to_pgmpy(net, max_parents=2)
        assert from_pgmpy(model) == net
        kernel = kernel_from_pgmpy(model, ["x1", "x2"], ["y1"])
        assert (config.get_backend(), config.get_dtype()) == (backend, dtype)
    finally:
        config.set_backend("numpy")
    assert kernel.probs == pytest.approx(enumerate_probs(net), abs=1e-6)
    written = kernel_from_pgmpy(tmp_path / "m.bifxml", ["x1", "x2"], ["y1"])
    assert written.probs == pytest.approx(enumerate_probs(net), abs=1e-14)

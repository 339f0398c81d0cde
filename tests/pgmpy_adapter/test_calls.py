"""pgmpy's own calls on our exports, against enumeration."""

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
from pgmpy.inference import ApproxInference, BeliefPropagation, CausalInference, VariableElimination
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
from tests.graph_reference import Model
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
STATES = {variable.name: variable.states for variable in INPUTS + OUTPUTS}
PRIOR = np.array([3, 1, 2, 2, 1, 3]) / 12
CASE, SEEN, SOFT = {"age": "old", "sex": "f"}, {"sure": "no"}, np.array([0.2, 0.7, 0.1])
DRAWS, NOISE, EXACT = 1500, 0.05, 1e-11
HAND_BUILT = Model(
    {
        "mood": {"age": [0.0, 1.0, -1.0]},
        "vote": {"mood": [1.0, 0.0, -1.0], "sex": [0.0, 0.5, 1.0]},
        "sure": {"mood": 1.5, "vote": [0.0, -1.0, 0.5]},
    },
    {"mood": 0.2, "vote": [0.0, 0.3, 0.0], "sure": -0.5},
    INPUTS,
    [sbn.Variable("mood")],
    OUTPUTS,
    PRIOR,
)


class Truth:
    """A network, with p(x) and p(y|x) as tables that do not come from our engine."""

    def __init__(self, kind):
        rng = np.random.default_rng(3)
        target = sbn.Kernel(rng.dirichlet(np.full(6, 3), 6), INPUTS, OUTPUTS, PRIOR)
        if kind == "constructed":
            self.net, probs = sbn.construct(target, "lookup"), target.probs
        elif kind == "fitted":
            rows = sbn.sample(sbn.construct(target), 1000, seed=0)
            options = {"hidden": [2], "max_steps": 30, "seed": 0, "progress": False}
            self.net = fit(rows, INPUTS, OUTPUTS, **options).network
            probs = enumerate_probs(self.net)
        else:
            self.net = HAND_BUILT.network()
            probs = HAND_BUILT.posterior(list(STATES)).reshape(6, 6) / PRIOR[:, None]
        self.prior, self.probs = self.net.prior.reshape(3, 2, 1, 1), probs.reshape(3, 2, 3, 2)

    def joint(self, evidence, do=()):
        set_axes = tuple(list(STATES).index(name) for name in do)
        joint = self.prior.sum(set_axes, keepdims=True) * self.probs
        for name, state in (dict(evidence) | dict(do)).items():
            weights = SOFT if state is SOFT else np.equal(STATES[name], state)
            joint = joint * weights.reshape([-1 if other == name else 1 for other in STATES])
        return joint

    def __call__(self, asked, evidence=(), do=()):
        table = np.einsum(self.joint(evidence, do), range(4), [[*STATES].index(n) for n in asked])
        return table / table.sum()

    def mode(self, asked, evidence):
        table = self(asked, evidence)
        best = np.unravel_index(table.argmax(), table.shape)
        return {name: STATES[name][position] for name, position in zip(asked, best, strict=True)}


truth_of = cache(Truth)


def shares(rows, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    return [np.average(rows["vote"] == state, weights=weights) for state in STATES["vote"]]


def soft(name):
    return [TabularCPD(name, 3, SOFT[:, None], state_names={name: list(STATES[name])})]


def query(model, truth, kind=VariableElimination, **options):
    engine = kind(model)
    for asked, seen in (["vote"], CASE), (["vote", "age"], SEEN), (["sure"], {}):
        yield engine.query(asked, seen, **options).values, truth(asked, seen), EXACT
    apart = engine.query(["sex", "vote"], SEEN, soft("age"), joint=False, **options)
    yield apart["vote"].values, truth(["vote"], SEEN | {"age": SOFT}), EXACT
    yield engine.map_query(["sure", "vote"], CASE), truth.mode(["sure", "vote"], CASE), 0
    yield engine.map_query(evidence=SEEN), truth.mode(["age", "sex", "vote"], SEEN), 0


def query_in_other_orders(model, truth):
    for order in "MinFill", elimination_order(model):
        yield from query(model, truth, elimination_order=order)


def belief_propagation(model, truth):
    return query(model, truth, BeliefPropagation)


def calibrate(model, truth):
    (engine := BeliefPropagation(model)).calibrate()
    belief = next(b for clique, b in engine.get_clique_beliefs().items() if "vote" in clique)
    yield belief.marginalize(set(belief.variables) - {"vote"}, False).values, truth(["vote"]), 1e-7


def max_marginal(model, truth):
    engine = VariableElimination(model)
    yield engine.max_marginal(evidence=CASE), truth(["vote", "sure"], CASE).max(), EXACT
    yield engine.max_marginal(["vote", "sure"], CASE), truth(["vote", "sure"], CASE).max(), EXACT


def get_state_probability(model, truth):
    for states in CASE | SEEN, {"vote": "none"}, {}:
        yield model.get_state_probability(states), truth.joint(states).sum(), EXACT


def predict(model, truth):
    rows = pd.DataFrame({"age": ["old", None, "young", "old"], "sex": ["f", "m", "m", "f"]})
    found, probs = model.predict(rows), model.predict_probability(rows)
    for place, row in rows.iterrows():
        seen = row.dropna().to_dict()
        expected = seen | truth.mode([name for name in STATES if name not in seen], seen)
        yield found.loc[place].to_dict(), expected, 0
        yield probs.loc[place].to_numpy(), [*truth(["vote"], seen), *truth(["sure"], seen)], EXACT
    drawn = model.predict(pd.DataFrame([CASE] * DRAWS), stochastic=True, seed=0)
    yield shares(drawn), truth(["vote"], CASE), NOISE


def do_on_inputs(model, truth):
    ask = CausalInference(model).query
    for do, seen in (CASE, {}), ({"age": "old"}, {}), ({"sex": "f"}, SEEN):
        for options in {}, {"adjustment_set": {"age"}}, {"inference_algo": "bp"}:
            yield ask(["vote"], do, seen, **options).values, truth(["vote"], seen, do), EXACT
    after = VariableElimination(model.do(["age"])).query(["sex", "sure"], {"age": "mid"})
    yield after.values, truth(["sex", "sure"], do={"age": "mid"}), EXACT


def do_on_outputs(model, truth):
    found = CausalInference(model).query(["sure"], {"vote": "none"}, {"sex": "m"}, {"age"})
    yield found.values, HAND_BUILT.posterior(["sure"], {"sex": 1}, do={"vote": 1}), EXACT


def simulate(model, truth):
    for options, seen, do in [
        ({"do": {"age": "old"}, "evidence": SEEN}, SEEN, {"age": "old"}),
        ({"virtual_evidence": soft("vote")}, {"vote": SOFT}, {}),
        ({"virtual_intervention": soft("age")}, {}, {"age": SOFT}),
    ]:
        yield shares(model.simulate(DRAWS, seed=0, **options)), truth(["vote"], seen, do), NOISE


def samplers(model, truth):
    sampler, seen = BayesianModelSampling(model), list(SEEN.items())
    yield shares(sampler.forward_sample(DRAWS, seed=0)), truth(["vote"]), NOISE
    yield shares(sampler.rejection_sample(seen, DRAWS, seed=0)), truth(["vote"], SEEN), NOISE
    rows = sampler.likelihood_weighted_sample(seen, DRAWS, seed=0)
    yield shares(rows, rows["_weight"]), truth(["vote"], SEEN), NOISE
    found = ApproxInference(model).query(["vote"], DRAWS, seed=0)
    yield found.get_value(vote="none"), truth(["vote"])[1], NOISE


def gibbs(model, truth):
    rows = GibbsSampling(model).sample([(node, 0) for node in model], 600, seed=0)
    yield np.bincount(rows["vote"]) / len(rows), truth(["vote"]), 2 * NOISE


CALLS = [
    *(query, query_in_other_orders, belief_propagation, calibrate, max_marginal),
    *(get_state_probability, predict, do_on_inputs, do_on_outputs, simulate, samplers, gibbs),
]
FORMS = {"full": {}, "chained": {"max_parents": 4}, "visible": {"hidden": False}}


def refusal(call, kind, form):
    """What the error must name, if the call is to be refused."""
    if call is do_on_outputs and (kind != "hand-built" or form == "visible"):
        return "construct_from_pgmpy.*hidden=True"
    return form != "visible" and {max_marginal: "map_query", gibbs: "simulate"}.get(call)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("kind", "form"),
    [
        *itertools.product(["constructed", "fitted", "hand-built"], ["full", "visible"]),
        ("constructed", "chained"),
    ],
)
def test_every_call_answers_as_enumeration_or_names_what_works(kind, form, call):
    truth = truth_of(kind)
    answers = call(to_pgmpy(truth.net, **FORMS[form]), truth)
    if advice := refusal(call, kind, form):
        with pytest.raises(ValueError, match=advice):
            list(answers)
    else:
        for found, expected, tolerance in answers:
            assert found == pytest.approx(expected, abs=tolerance)


def test_hidden_units_can_be_asked_for_by_name():
    model, seen = to_pgmpy(HAND_BUILT.network()), {"vote": "left"}
    expected = HAND_BUILT.posterior(["mood"], {"vote": 0})
    rows = pd.DataFrame([seen | {"mood": None}])
    assert model.predict_probability(rows)["mood_1"].item() == pytest.approx(expected[1])
    assert model.predict(rows)["mood"].item() == 1
    drawn = ApproxInference(model).query(["mood"], DRAWS, evidence=seen, seed=0)
    assert drawn.get_value(mood=1) == pytest.approx(expected[1], abs=NOISE)


@pytest.mark.parametrize("hidden", [True, False])
def test_belief_propagation_where_the_target_ignores_an_input(hidden):
    net = sbn.Network([([[2.0, 0.0], [0.0, 0.0]], [-1.0, 0.5])])
    (engine := BeliefPropagation(to_pgmpy(net, hidden=hidden))).calibrate()
    assert engine.query(["y1"], {"x1": 1, "x2": 0}).values[1] == pytest.approx(expit(1))


def test_evidence_that_the_target_rules_out():
    net = sbn.construct([[1, 0], [1, 0], [0.5, 0.5], [0.2, 0.8]])
    model = to_pgmpy(net, hidden=False, given={"x1": 0})
    assert not model.get_cpds("y1").values[1].any()
    for call in VariableElimination(model).query, BeliefPropagation(model).map_query:
        with pytest.raises(ValueError, match="impossible"):
            call(["x2"], {"y1": 1})
    with pytest.raises(ValueError, match="too rare to wait for"):
        model.simulate(evidence={"y1": 1})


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


def test_a_query_too_large_for_the_default_order_takes_ours():
    net = sbn.construct(random_kernel(3, 4), "shallow")
    asked, evidence = names(net.outputs), {"x1": 0}
    row = VariableElimination(to_pgmpy(net)).query(asked, evidence).values.ravel()
    assert row == pytest.approx(sbn.query(net, asked, evidence).to_numpy(), abs=1e-12)


def test_a_query_too_large_for_any_order_is_refused_before_it_allocates():
    model = to_pgmpy(random_network([1, 48, 48, 24, 1], density=0.2))
    engine, order, stock = (
        VariableElimination(model),
        elimination_order(model),
        model_of(*model.cpds),
    )
    for call in [
        lambda: engine.query(["y1"]),
        lambda: engine.query(["y1"], elimination_order=order),
        lambda: VariableElimination(stock).query(["y1"], elimination_order=order),
        lambda: model.get_state_probability({"y1": 0}),
        lambda: model.predict(pd.DataFrame({"x1": [0]})),
        lambda: BeliefPropagation(model),
        engine.map_query,
    ]:
        with pytest.raises(sbn.TooLargeError, match=r"sbn\.query|VariableElimination"):
            call()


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

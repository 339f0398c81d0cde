import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from pgmpy.readwrite import XMLBIFReader, XMLBIFWriter

import sbn_pgm as sbn
from sbn_adapters.pgmpy import SigmoidCPD, SoftmaxCPD, from_pgmpy, read_model, to_pgmpy, write_model
from sbn_pgm.model.prior import Prior
from tests.pgmpy_adapter.helpers import ask, model_of, table
from tests.reference import enumerate_probs, networks, random_kernel, random_network, seeds

AWKWARD = [None, 0, "très bas", "None", 2.5, True, "<&>", "", "0"]


@st.composite
def awkward_networks(draw):
    """Odd names and states, idle units, single states and empty layers."""
    labels = draw(
        st.permutations(["Âge", 7, "a", "a_bit1", "h9_9", "input_combination", "y1", "x2"])
    )
    sizes = draw(st.lists(st.sampled_from([1, 2, 2, 3, 9]), max_size=2))
    d = len(sizes)
    sizes += draw(st.permutations([draw(st.integers(2, 3)), draw(st.integers(1, 2))]))
    variables = [
        sbn.Variable(label, draw(st.permutations(AWKWARD))[:size])
        for label, size in zip(labels, sizes, strict=False)
    ]
    per_state = draw(st.booleans())
    bits = [v.size if per_state and v.size > 2 else v.bits for v in variables]
    seed = draw(seeds)
    prior = np.random.default_rng(seed).integers(0, 3, int(np.prod(sizes[:d]))) + 0.0
    prior[0] += 1
    return random_network(
        [sum(bits[:d]), *draw(st.lists(st.integers(0, 3), max_size=3)), sum(bits[d:])],
        seed,
        density=draw(st.sampled_from([0, 0.4, 1])),
        inputs=variables[:d],
        outputs=variables[d:],
        prior=draw(st.sampled_from([None, prior / prior.sum()])),
    )


@st.composite
def constructions(draw):
    d, s = draw(st.integers(0, 3)), draw(st.integers(1, 3))
    options = draw(st.sampled_from([{"method": "shallow"}, *({"j": j} for j in range(d + 1))]))
    return sbn.construct(random_kernel(d, s, draw(seeds)), **options)


def shuffle_parents(model, seed):
    rng = np.random.default_rng(seed)
    for number, cpd in enumerate(model.cpds):
        if len(cpd.variables) > 2:
            order = [cpd.variables[k + 1] for k in rng.permutation(len(cpd.variables) - 1)]
            if isinstance(cpd, SigmoidCPD | SoftmaxCPD):
                cpd.reorder_parents(order)
                continue
            # pgmpy's own reorder_parents would reset the state names.
            values, sizes = cpd.reorder_parents(order, inplace=False), cpd.get_cardinality(order)
            model.cpds[number] = TabularCPD(
                cpd.variable, len(values), values, order, [*sizes.values()], cpd.state_names
            )


def assert_identical(back, net):
    assert back == net
    assert back.parameters.tobytes() == net.parameters.tobytes()
    assert back.prior.tobytes() == net.prior.tobytes()
    assert repr(back.inputs + back.outputs) == repr(net.inputs + net.outputs)


@pytest.mark.parametrize(
    "strategy", [networks(categorical=True), awkward_networks(), constructions()]
)
@given(data=st.data())
def test_round_trip_is_bit_for_bit(strategy, data):
    net = data.draw(strategy)
    model = to_pgmpy(net, max_parents=data.draw(st.sampled_from([None, 1])))
    assert_identical(from_pgmpy(model), net)
    model = pickle.loads(pickle.dumps(model.copy()))
    shuffle_parents(model, data.draw(seeds))
    assert_identical(from_pgmpy(model), net)


@given(net=networks(scales=(1.5, 15)), seed=seeds, max_parents=st.sampled_from([None, 2]))
@pytest.mark.filterwarnings("ignore::sbn_pgm.DataWarning")
def test_weights_are_recovered_from_a_file(tmp_path_factory, net, seed, max_parents):
    path, model = (
        tmp_path_factory.mktemp("trip") / "m.bifxml",
        to_pgmpy(net, max_parents=max_parents),
    )
    shuffle_parents(model, seed)
    write_model(model, path)
    back = from_pgmpy(read_model(path), inputs=[variable.name for variable in net.inputs])
    assert back.wiring == net.wiring
    assert np.abs(back.parameters - net.parameters).max() < 1e-11
    assert np.array_equal(back.prior, net.prior)


@pytest.mark.parametrize("options", [{"j": 0}, {"j": 3}, {"method": "shallow"}])
def test_constructions_come_back_through_pgmpys_own_writer(options):
    net = sbn.construct(random_kernel(3, 3), **options)
    back = from_pgmpy(XMLBIFReader(string=str(XMLBIFWriter(to_pgmpy(net)))).get_model())
    assert back.wiring == net.wiring
    assert np.abs(back.parameters - net.parameters).max() < 1e-10


def test_underflowed_tables_give_an_equivalent_network_and_say_so():
    net = sbn.construct(random_kernel(2, 3), "shallow")
    model = to_pgmpy(net)
    model.cpds = [TabularCPD.copy(cpd) for cpd in model.cpds]
    with pytest.warns(sbn.DataWarning, match="leaves some weights open"):
        back = from_pgmpy(model)
    assert sbn.infer(back).distance(sbn.infer(net)) < 1e-12


def test_edits_are_seen():
    net = random_network([2, 3, 2])
    model = to_pgmpy(net)
    cpd = model.get_cpds("h1_2")
    cpd.weights = {**cpd.weights, "x1": 9.0}
    model.get_cpds("y1").values[:] = SigmoidCPD("y1", {"h1_1": 1, "h1_2": 0, "h1_3": 3}, 4).values
    model.get_cpds("x2").values[:] = [0.25, 0.75]
    back = from_pgmpy(model)
    assert back.layers[0].weight[1, 0] == 9
    assert back.layers[1].weight.toarray()[0] == pytest.approx([1, 0, 3])
    assert back.prior == pytest.approx([0.125, 0.375, 0.125, 0.375])


@pytest.mark.parametrize("node", ["x1", "h1_1", "y2"])
def test_model_after_do(node):
    net = random_network([2, 2, 2], prior=[0.1, 0.2, 0.3, 0.4])
    model = to_pgmpy(net).do([node])
    back = from_pgmpy(model)
    joint = (back.prior[:, None] * enumerate_probs(back)).ravel()
    assert joint == pytest.approx(ask(model, ["x1", "x2", "y1", "y2"]).ravel(), abs=1e-13)


def test_edits_to_chains_are_seen_or_refused():
    net = random_network([1, 3, 1])
    model = to_pgmpy(net, max_parents=2)
    model.get_cpds("y1").bias += 2
    assert from_pgmpy(model).layers[1].bias == net.layers[1].bias + 2
    model.get_cpds("y1").bias += 30
    with pytest.raises(ValueError, match="'y1' has a bias beyond"):
        from_pgmpy(model)
    (link,) = model.pred["y1"]
    model.get_cpds(link).values = model.get_cpds(link).values[::-1]
    with pytest.raises(ValueError, match=f"'{link}' is no longer a running sum"):
        from_pgmpy(model)


def test_edited_bits_are_refused():
    model = to_pgmpy(random_network([2, 1], inputs=[sbn.Variable("v", ["a", "b", "c"])]))
    model.get_cpds("v_bit2").values[:, 0] = 0.5
    with pytest.raises(ValueError, match="'v_bit2' is not a bit of 'v'"):
        from_pgmpy(model)


def coin(name):
    return TabularCPD(name, 2, [[0.3], [0.7]])


def test_a_users_own_model():
    naive = 1 / (1 + np.exp(-np.array([-45.0, -15, 0, 30])))
    model = model_of(
        coin("a"),
        TabularCPD("b", 2, [[0.9, 0.4], [0.1, 0.6]], ["a"], [2]),
        SigmoidCPD("mood", {}, 0.3),
        TabularCPD("inner", 2, [1 - naive, naive], ["b", "a"], [2, 2]),
        SigmoidCPD("out", {"inner": (1.0, 3.0), "mood": -1}, 0.5),
    )
    net = from_pgmpy(model, inputs=["a", "b"])
    assert net.widths == (2, 2, 1)
    assert net.layers[0].weight.toarray()[1] == pytest.approx([30, 45])
    assert net.prior == pytest.approx([0.27, 0.03, 0.28, 0.42])
    assert np.abs(enumerate_probs(net) - table(model, net)).max() < 1e-14


def test_nodes_between_the_layers_may_be_any_objects():
    inner = SigmoidCPD(("unit", 1), {"a": 1.0})
    net = from_pgmpy(model_of(coin("a"), inner, SigmoidCPD("y", {("unit", 1): 2.0})))
    assert (net.hidden_names, net.parameters.tolist()) == (("h1_1",), [1, 2, 0, 0])


def test_tables_rounded_to_eight_decimals():
    rounded = SigmoidCPD("y", {"a": 2.0, "b": 12.0}, -1).get_values().round(8)
    net = from_pgmpy(
        model_of(coin("a"), coin("b"), TabularCPD("y", 2, rounded, ["a", "b"], [2, 2]))
    )
    assert enumerate_probs(net) == pytest.approx(rounded.T, abs=1e-7)


@pytest.mark.parametrize(
    "second",
    [[0.1, 0.9, 0.9, 0.1], [0, 1, 1, 1], [1e-30, 1e-20, 1e-20, 1e-15], [0.5, 0.5, 0.5, 0.500001]],
)
def test_tables_that_are_not_logistic(second):
    cpd = TabularCPD("y", 2, [1 - np.array(second), second], ["a", "b"], [2, 2])
    with pytest.raises(
        ValueError, match=r"'y' has a table that is not logistic.*kernel_from_pgmpy"
    ):
        from_pgmpy(model_of(coin("a"), coin("b"), cpd))


def test_a_column_that_does_not_sum_to_one():
    cpd = TabularCPD("y", 2, [[0.5, 0.5], [0.5, 0.509]], ["a"], [2])
    with pytest.raises(ValueError, match=r"'y' has a table.*construct_from_pgmpy"):
        from_pgmpy(model_of(coin("a"), cpd))


def test_states_that_disagree_between_tables():
    cpd = SigmoidCPD("y", {"a": 1}, state_names={"a": [1, 0]})
    with pytest.raises(ValueError, match=r"states \[0, 1\] of 'a'"):
        from_pgmpy(model_of(coin("a"), cpd))


@given(net=networks(categorical=True), seed=seeds)
@pytest.mark.filterwarnings("ignore::sbn_pgm.DataWarning")
def test_categories_come_back_from_a_file(tmp_path_factory, net, seed):
    path, model = tmp_path_factory.mktemp("trip") / "m.bifxml", to_pgmpy(net)
    shuffle_parents(model, seed)
    write_model(model, path)
    back = from_pgmpy(read_model(path), inputs=[variable.name for variable in net.inputs])
    assert back.widths[-1] == net.widths[-1]
    assert np.abs(enumerate_probs(back) - enumerate_probs(net)).max() < 1e-12


def test_a_table_of_three_states_that_is_no_softmax():
    values = np.random.default_rng(0).dirichlet(np.ones(3), 4).T
    with pytest.raises(ValueError, match="'y' has a table that is not logistic"):
        from_pgmpy(model_of(coin("a"), coin("b"), TabularCPD("y", 3, values, ["a", "b"], [2, 2])))


@pytest.mark.parametrize("listed", [True, False])
def test_a_fitted_prior_comes_back(tmp_path, listed):
    net = with_fitted_prior(listed)
    model = to_pgmpy(net).copy()
    assert ask(model, ["a", "input_source"]).ravel() == pytest.approx(net.prior, abs=1e-15)
    assert_identical(from_pgmpy(model), net)
    assert from_pgmpy(model).compact_prior.rows == 37.5
    write_model(model, tmp_path / "m.bifxml")
    assert np.array_equal(from_pgmpy(read_model(tmp_path / "m.bifxml")).prior, net.prior)


def with_fitted_prior(listed):
    inputs = [sbn.Variable("a", ["p", "q", "r"]), sbn.Variable("input_source", ["u", "v"])]
    independent = sbn.IndependentPrior(inputs, [[0.1, 0.2, 0.7], [0.4, 0.6]])
    rows = sbn.JointPrior(inputs, [[2, 0], [0, 1]], [0.3, 0.7]) if listed else None
    prior = Prior(
        independent.variables,
        independent.tree,
        *((rows.positions, rows.probs, 0.1) if listed else ()),
        rows=37.5,
    )
    outputs = [sbn.Variable("y", ["s", "t", "u"])]
    return random_network([4, 2, 3], inputs=inputs, outputs=outputs, prior=prior)

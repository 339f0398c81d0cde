import copy
import pickle

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from hypothesis import given, settings
from pyro.infer import SVI, Predictive, TraceEnum_ELBO, infer_discrete
from pyro.nn import PyroModule

import sbn_pgm as sbn
from sbn_adapters import from_pgmpy, from_pyro, to_pgmpy, to_pyro
from sbn_pgm.model.coding import all_positions
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_kernel,
    random_network,
)

AGE = sbn.Variable("Age", ["young", "middle", "old"])
GRADE = sbn.Variable("Grade", [3, 1, 2])
ELBO = TraceEnum_ELBO(max_plate_nesting=1)


def no_guide(*args, **kwargs):
    pass


def named_network():
    outputs = [GRADE, sbn.Variable("Ill", ["no", "yes"])]
    return random_network([2, 3, 2, 3], inputs=[AGE], outputs=outputs, prior=[0.7, 0.0, 0.3])


def train(model, *args):
    svi = SVI(model, no_guide, pyro.optim.Adam({"lr": 0.1}), ELBO)
    return [svi.step(*args) for _ in range(5)]


@given(networks())
def test_an_untrained_module_gives_the_network_back(net):
    assert from_pyro(to_pyro(net)) == net


@settings(max_examples=20)
@given(networks(max_width=3, scales=(1.5, 100.0)))
def test_enumerated_elbo_is_the_log_likelihood(net):
    x = all_positions(net.inputs)
    columns = np.arange(len(x)) % len(all_positions(net.outputs))
    loss = ELBO.loss(to_pyro(net), no_guide, x, all_positions(net.outputs)[columns])
    assert -loss == pytest.approx(enumerate_log_probs(net)[range(len(x)), columns].sum(), rel=1e-11)


@settings(max_examples=20)
@given(networks(max_width=3))
def test_without_x_the_inputs_follow_the_prior(net):
    loss = ELBO.loss(to_pyro(net), no_guide, None, all_positions(net.outputs)[-1:])
    assert np.exp(-loss) == pytest.approx(net.prior @ enumerate_probs(net)[:, -1], rel=1e-11)


def test_tables_of_states_with_missing_outputs():
    net = named_network()
    frame = pd.DataFrame({"Ill": ["yes", None], "Grade": [np.nan, 1], "Age": ["old", "young"]})
    module, probs = to_pyro(net), enumerate_probs(net).reshape(3, 3, 2)
    expected = -np.log(probs[2, :, 1].sum() * probs[0, 1].sum())
    assert ELBO.loss(module, no_guide, frame, frame) == pytest.approx(expected, rel=1e-12)
    assert ELBO.loss(module, no_guide, *module.encode(frame)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("one", [torch.tensor(1), torch.tensor(1.0), torch.tensor(True)])
def test_condition_on_hidden_units_and_outputs_in_any_dtype(one):
    net = named_network()
    model = pyro.condition(to_pyro(net), {"h1_2": one, "Ill": one, "Age": torch.tensor(2)})
    expected = 0.3 * np.exp(enumerate_log_probs(net, {"h1_2": 1}))[2, 1::2].sum()
    assert np.exp(-ELBO.loss(model, no_guide)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_samples_the_joint_distribution(parallel):
    net = named_network()
    draws = Predictive(to_pyro(net), num_samples=10, parallel=parallel)(rows=3000)
    assert draws["h2_1"].shape == (10, 3000)
    cells = (6 * draws["Age"] + 2 * draws["Grade"] + draws["Ill"]).long().flatten()
    shares = np.bincount(cells, minlength=18).reshape(3, 6) / len(cells)
    np.testing.assert_allclose(shares, net.prior[:, None] * enumerate_probs(net), atol=0.012)
    assert not shares[1].any()


def test_infer_discrete_draws_from_the_posterior_of_hidden_units():
    net = named_network()
    model = infer_discrete(to_pyro(net), first_available_dim=-2)
    sites = model(torch.full((10_000, 1), 2), torch.tensor([[1, 0]]).expand(10_000, 2))
    for name in "h1_1", "h2_2":
        posterior = np.exp(enumerate_log_probs(net, {name: 1}) - enumerate_log_probs(net))[2, 2]
        assert sites[name].mean().item() == pytest.approx(posterior, abs=0.02)


def test_more_hidden_units_than_a_tensor_has_axes():
    net = random_network([1, *[2] * 60, 2])
    module, x, y = to_pyro(net), [[1]], [[0, 1]]
    assert -ELBO.loss(module, no_guide, x, y) == pytest.approx(enumerate_log_probs(net)[1, 1])
    assert infer_discrete(module, first_available_dim=-2)(x, y)["h60_2"].item() in (0, 1)


def test_the_rendered_graph_has_only_the_networks_connections():
    net = sbn.Network([([[1, 0], [1, 2]], [0, 0]), ([[0, 3]], [0])])
    source = pyro.render_model(to_pyro(net), ([[0, 1], [1, 1]],)).source
    edges = {line.strip() for line in source.splitlines() if "->" in line}
    assert edges == {"x1 -> h1_1", "x1 -> h1_2", "x2 -> h1_2", "h1_2 -> y1"}


def test_training_changes_the_network_and_drops_its_guarantee():
    net = sbn.construct(random_kernel(1, 1), "deep", j=0)
    module, x, y = to_pyro(net), [[0], [1]], [[1], [0]]
    assert from_pyro(module).error_bound == net.error_bound
    losses = train(module, x, y)
    trained = from_pyro(module)
    assert (trained.error_bound, trained.construction) == (None, None)
    loss = ELBO.loss(module, no_guide, x, y)
    assert loss == pytest.approx(-enumerate_log_probs(trained)[[0, 1], [1, 0]].sum())
    assert loss < losses[0]


class Outer(PyroModule):
    def __init__(self, net):
        super().__init__()
        self.inner = to_pyro(net)

    def forward(self, x, y):
        self.inner(x, y)


def test_modules_never_share_parameters():
    net, rows = random_network([1, 2, 1]), ([[0]], [[1]])
    first, outer, other_outer = to_pyro(net), Outer(net), Outer(net)
    others = [to_pyro(net), copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    untrained = train(first, *rows)[0]
    train(outer, *rows)
    assert net not in (from_pyro(first), from_pyro(outer.inner))
    for model in *others, other_outer:
        assert ELBO.loss(model, no_guide, *rows) == untrained


def test_two_networks_in_one_model():
    nets = {"a/": random_network([1, 2, 2, 1]), "b/": random_network([1, 3, 1])}

    def model():
        for prefix, net in nets.items():
            to_pyro(net)([[0], [1]], [[1], [1]], prefix=prefix)

    expected = -sum(enumerate_log_probs(net)[:, 1].sum() for net in nets.values())
    assert ELBO.loss(model, no_guide) == pytest.approx(expected, rel=1e-12)


@settings(max_examples=10)
@given(networks())
def test_pgmpy_to_pyro_and_back(net):
    back = from_pgmpy(to_pgmpy(from_pyro(to_pyro(from_pgmpy(to_pgmpy(net))))))
    np.testing.assert_allclose(enumerate_probs(back), enumerate_probs(net), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[3]], None, "from 0 to 2 for 'Age'"),
        ([[0.5]], None, "got 0.5"),
        ([[0, 1]], None, "a column for each of"),
        ([["old"]], None, "DataFrame of states"),
        ([[0], [1]], [[0, 0]], "one number of rows"),
    ],
)
def test_bad_rows_are_refused(x, y, message):
    with pytest.raises(ValueError, match=message):
        to_pyro(named_network())(x, y)

import copy
import pickle

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro.infer import SVI, JitTraceEnum_ELBO, Predictive, TraceEnum_ELBO, infer_discrete
from pyro.nn import PyroModule

import sbn_pgm as sbn
from sbn_adapters import from_pgmpy, from_pyro, to_pgmpy, to_pyro
from sbn_pgm.model import IndependentPrior, JointPrior
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.prior import Prior
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_frame,
    random_kernel,
    random_network,
    seeds,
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


def with_mixed_prior(net, seed):
    variables, rng = net.compact_prior.variables, np.random.default_rng(seed)
    listed = rng.permutation(all_positions(variables))[:3]
    joint = JointPrior(variables, listed, rng.dirichlet(np.ones(len(listed))))
    independent = IndependentPrior(variables, [rng.dirichlet(np.ones(v.size)) for v in variables])
    return net.with_prior(
        Prior(joint.variables, independent.tree, joint.positions, joint.probs, 0.6)
    )


@given(networks(categorical=True, reals=True), seeds, st.sampled_from(["units", "layers"]))
def test_an_untrained_module_gives_the_network_back(net, seed, sites):
    net = with_mixed_prior(net, seed)
    assert from_pyro(to_pyro(net, sites)) == net


@settings(max_examples=30)
@given(networks(max_width=3, categorical=True, reals=True), seeds, st.booleans())
def test_rows_with_every_kind_of_variable_and_of_gap(net, seed, mixed):
    net, frame = with_mixed_prior(net, seed) if mixed else net, random_frame(net, 4, seed)[0]
    frame = frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.4)
    module, expected = to_pyro(net), sbn.log_prob(net, frame)
    x, y = module.encode(frame)
    assert -ELBO.loss(module, no_guide, x, y) == pytest.approx(expected.sum(), abs=1e-10)
    np.testing.assert_allclose(module.distribution(x).log_prob(y).detach(), expected, atol=1e-10)


@settings(max_examples=20)
@given(networks(max_width=3, scales=(1.5, 100.0)))
def test_enumerated_elbo_is_the_log_likelihood(net):
    x = all_positions(net.inputs)
    columns = np.arange(len(x)) % len(all_positions(net.outputs))
    loss = ELBO.loss(to_pyro(net), no_guide, x, all_positions(net.outputs)[columns])
    assert -loss == pytest.approx(enumerate_log_probs(net)[range(len(x)), columns].sum(), rel=1e-11)


@settings(max_examples=20)
@given(networks(max_width=3, categorical=True), seeds, st.booleans())
def test_without_x_the_inputs_follow_the_prior(net, seed, mixed):
    net = with_mixed_prior(net, seed) if mixed else net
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


@pytest.mark.parametrize("sites", ["units", "layers"])
@pytest.mark.parametrize("widths", [[2, 3], [2, 3, 3]])
def test_predictive_draws_missing_outputs_and_keeps_the_others(sites, widths):
    net = random_network(widths, scale=0.7, outputs=[GRADE, sbn.Variable("Ill")])
    predictive = Predictive(to_pyro(net, sites), num_samples=10_000, parallel=True)
    draws = predictive([[1, 0], [1, 0]], [[-1, 1], [2, -1]])
    y = draws["y"] if sites == "layers" else torch.stack([draws["Grade"], draws["Ill"]], -1)
    probs = enumerate_probs(net)[2].reshape(3, 2)
    np.testing.assert_allclose(np.bincount(y[:, 0, 0]) / 10_000, probs.sum(1), atol=0.02)
    np.testing.assert_allclose(np.bincount(y[:, 1, 1]) / 10_000, probs.sum(0), atol=0.02)
    assert (y[:, [0, 1], [1, 0]] == torch.tensor([1, 2])).all()


def test_infer_discrete_draws_missing_outputs_given_the_others():
    net = sbn.Network([(np.zeros((1, 0)), [0]), ([[6], [6]], [-3, -3])])
    y = torch.tensor([[1, -1]]).expand(10_000, 2)
    drawn = infer_discrete(to_pyro(net), first_available_dim=-2)(None, y)["y2"]
    probs = enumerate_probs(net)[0]
    assert drawn.double().mean() == pytest.approx(probs[3] / probs[2:].sum(), abs=0.015)


@pytest.mark.parametrize("rows", [1, 2])
def test_compute_marginals(rows):
    net = named_network()
    marginals = ELBO.compute_marginals(to_pyro(net), no_guide, [[2]] * rows, [[1, 0]] * rows)
    posterior = np.exp(enumerate_log_probs(net, {"h1_2": 1}) - enumerate_log_probs(net))[2, 2]
    np.testing.assert_allclose(marginals["h1_2"].probs.detach(), posterior)


def test_one_row_with_an_enumerating_guide():
    net = random_network([1, 1, 1])

    def guide(x, y):
        with pyro.plate("rows", 1):
            half = torch.tensor(0.5, dtype=torch.float64)
            pyro.sample("h1_1", dist.Bernoulli(half), infer={"enumerate": "parallel"})

    joints = [enumerate_log_probs(net, {"h1_1": value})[1, 0] for value in (0, 1)]
    assert -ELBO.loss(to_pyro(net), guide, [[1]], [[0]]) == pytest.approx(
        np.mean(joints) + np.log(2)
    )


def test_batches_are_scaled_to_all_rows_or_refused():
    net = random_network([1, 2, 1])
    module, x, y = to_pyro(net), torch.ones(12, 1), torch.zeros(12, 1)
    expected = pytest.approx(-12 * enumerate_log_probs(net)[1, 0])

    def in_plate(dim, size, spread=lambda rows: rows):
        with pyro.plate("data", 12, subsample_size=size, dim=dim) as batch:
            module(spread(x[batch]), spread(y[batch]))

    for size in 1, 4, 50:
        assert ELBO.loss(module, no_guide, x, y, subsample_size=size) == expected
    assert ELBO.loss(in_plate, no_guide, -1, 4) == expected
    nested = TraceEnum_ELBO(max_plate_nesting=2)
    assert nested.loss(in_plate, no_guide, -2, 4, lambda rows: rows[:, None]) == expected
    for size in 4, None:
        with pytest.raises(ValueError, match="subsample_size"):
            nested.loss(in_plate, no_guide, -2, size)
    # Pyro's own plate of particles may have the length of the rows by chance.
    particles = TraceEnum_ELBO(12, max_plate_nesting=1, vectorize_particles=True)
    assert particles.loss(module, no_guide, x, y) == expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_jit_loss_is_refused():
    loss = JitTraceEnum_ELBO(max_plate_nesting=1, ignore_jit_warnings=True).differentiable_loss
    with pytest.raises(NotImplementedError, match="without 'Jit'"):
        loss(to_pyro(random_network([1, 2, 1])), no_guide, torch.ones(2, 1), torch.ones(2, 1))


@pytest.mark.parametrize("assign", [False, True])
def test_a_loaded_state_is_used_and_trained(assign):
    nets, rows = [random_network([1, 2, 1], seed) for seed in range(2)], ([[0]], [[1]])
    module = to_pyro(nets[0])
    train(module, *rows)
    module.load_state_dict(to_pyro(nets[1]).state_dict(), assign=assign)
    losses = train(module, *rows)
    assert losses[0] == pytest.approx(-enumerate_log_probs(nets[1])[0, 1])
    assert -enumerate_log_probs(from_pyro(module))[0, 1] < losses[-1] < losses[0]


def test_gradients_reach_real_inputs():
    net = random_network([4, 2, 1], inputs=[AGE, sbn.Real("dose")])
    x, y = torch.tensor([[2, 0.3], [0, -1]], requires_grad=True), [[1], [0]]
    by_sites = torch.autograd.grad(-ELBO.differentiable_loss(to_pyro(net), no_guide, x, y), x)
    by_engine = torch.autograd.grad(to_pyro(net).distribution(x).log_prob(y).sum(), x)
    assert by_sites[0][:, 1].all()
    torch.testing.assert_close(by_sites, by_engine)


@pytest.mark.parametrize("sites", ["units", "layers"])
@pytest.mark.parametrize("x", [None, [[np.nan]], [[np.inf]], pd.DataFrame({"dose": ["high"]})])
def test_a_real_input_without_a_number_is_named(sites, x):
    with pytest.raises(ValueError, match="'dose'"):
        to_pyro(random_network([1, 2, 1], inputs=[sbn.Real("dose")]), sites)(x)


def test_enumerating_a_wide_layer_is_refused_before_it_is_allocated():
    with pytest.raises(sbn.TooLargeError, match="guide"):
        ELBO.loss(to_pyro(random_network([1, 40, 1])), no_guide, [[0]], [[1]])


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
        ([[0]], [[0, -2]], "from 0 to 1 for 'Ill'"),
        (np.empty((0, 1)), None, "at least 1"),
    ],
)
def test_bad_rows_are_refused(x, y, message):
    with pytest.raises(ValueError, match=message):
        to_pyro(named_network())(x, y)

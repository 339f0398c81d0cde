import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from pyro.infer import SVI, JitTrace_ELBO, Trace_ELBO, TraceEnum_ELBO

import sbn_pgm as sbn
from sbn_adapters import NetworkDistribution, from_pyro, to_pyro
from sbn_pgm.model.coding import all_positions
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_frame,
    random_kernel,
    random_network,
)


@settings(max_examples=25)
@given(networks(scales=(1.5, 50.0), categorical=True))
def test_log_prob_over_the_support_is_the_table(net):
    states = NetworkDistribution(net, all_positions(net.inputs))
    for expand in True, False:
        table = states.log_prob(states.enumerate_support(expand)).T
        np.testing.assert_allclose(table, enumerate_log_probs(net), rtol=1e-10, atol=1e-11)


def test_batch_shapes():
    states = NetworkDistribution(random_network([2, 3, 3]), torch.zeros(5, 1, 2)).expand([6, 5, 4])
    assert (states.batch_shape, states.event_shape) == ((6, 5, 4), (3,))
    values = states.sample([2])
    assert values.shape == (2, 6, 5, 4, 3)
    assert states.support.check(values).all()
    assert states.log_prob(values).shape == (2, 6, 5, 4)
    assert states.enumerate_support(False).shape == (8, 1, 1, 1, 3)
    assert states.log_prob(states.sample([0])).shape == (0, 6, 5, 4)


def test_a_batch_of_parameters():
    outputs = [sbn.Variable("y", ["a", "b", "c"])]
    nets = [random_network([1, 3, 2], seed, outputs=outputs) for seed in range(2)]
    parameters = torch.tensor(np.array([net.parameters for net in nets]))
    states = NetworkDistribution(nets[0], [[[0]], [[1]]], parameters)
    expected = np.array([enumerate_probs(net) for net in nets]).T
    np.testing.assert_allclose(states.log_prob(states.enumerate_support()).exp(), expected)
    shares = (states.sample([20_000]) == torch.arange(3)).double().mean(0).permute(2, 0, 1)
    np.testing.assert_allclose(shares, expected, atol=0.015)


def test_a_construction_too_wide_for_pyros_enumeration():
    target = random_kernel(3, 3)
    states = NetworkDistribution(sbn.construct(target, "shallow"), all_positions(target.inputs))
    table = states.log_prob(states.enumerate_support()).exp().T
    np.testing.assert_allclose(table, target.probs, atol=1e-9)
    ones = states.sample([5000])[..., 0].double().mean(0)
    np.testing.assert_allclose(ones, target.probs[:, 4:].sum(1), atol=0.03)


def test_inside_a_model_that_enumerates_the_input_and_the_output():
    net = random_network([1, 3, 2])

    def model():
        with pyro.plate("rows", 2):
            half = torch.tensor(0.3, dtype=torch.float64)
            x = pyro.sample("x", dist.Bernoulli(half), infer={"enumerate": "parallel"})
            states = NetworkDistribution(net, x[..., None])
            y = pyro.sample("y", states, infer={"enumerate": "parallel"})
            pyro.sample("z", dist.Normal(y.sum(-1).double(), 1), obs=half)

    densities = np.exp(-((np.array([0, 1, 1, 2]) - 0.3) ** 2) / 2) / np.sqrt(2 * np.pi)
    expected = -2 * np.log([0.7, 0.3] @ enumerate_probs(net) @ densities)
    assert TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda: None) == pytest.approx(expected)


def test_a_modules_distribution_trains_the_module():
    module = to_pyro(random_network([1, 2, 1]))

    def model():
        with pyro.plate("rows", 2), pyro.poutine.scale(scale=torch.tensor([3.0, 1.0])):
            pyro.sample("y", module.distribution([[0], [0]]), obs=torch.tensor([[0], [1]]))

    svi = SVI(model, lambda: None, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
    for _ in range(100):
        svi.step()
    assert enumerate_probs(from_pyro(module))[0, 0] == pytest.approx(0.75, abs=0.01)


@settings(max_examples=15)
@given(networks(categorical=True, reals=True))
def test_mean_variance_and_mode(net):
    x = random_frame(net, 3)[1]
    states, probs = NetworkDistribution(net, x), np.exp(enumerate_log_probs(net, rows=x))
    y = all_positions(net.outputs)
    np.testing.assert_allclose(states.mean, probs @ y, atol=1e-12)
    np.testing.assert_allclose(states.variance, probs @ y**2 - (probs @ y) ** 2, atol=1e-12)
    np.testing.assert_allclose(states.log_prob(states.mode).exp(), probs.max(axis=1))


PRICED = random_network([4, 3, 2], inputs=[sbn.Variable("size", range(3)), sbn.Real("price", 0.5)])


def test_gradients_to_real_inputs_beside_missing_and_repeated_ones():
    sizes = torch.tensor([0, 0, np.nan, 2], dtype=torch.float64)
    prices = torch.tensor([0.3, 0.3, -1, 2], dtype=torch.float64, requires_grad=True)
    y = torch.tensor([[[1, 0]], [[-1, 1]]])

    def log_prob(prices):
        return NetworkDistribution(PRICED, torch.stack([sizes, prices], dim=-1)).log_prob(y)

    assert torch.autograd.gradcheck(log_prob, prices)


def test_samples_draw_a_missing_input_from_the_prior():
    states = NetworkDistribution(PRICED.with_prior([0.1, 0.2, 0.7]), [np.nan, np.nan])
    probs = [0.1, 0.2, 0.7] @ np.exp(enumerate_log_probs(PRICED, rows=[[k, 0.5] for k in range(3)]))
    cells = states.sample([20_000]) @ torch.tensor([2, 1])
    np.testing.assert_allclose(np.bincount(cells) / 20_000, probs, atol=0.015)


def test_as_the_head_of_a_float32_torch_model():
    head = sbn.Network([([[3.0]], [0.0]), ([[8.0], [-8.0]], [-4.0, 4.0])], [sbn.Real("score")])
    body, features = torch.nn.Linear(2, 1), torch.randn(64, 2)
    y = torch.stack([features[:, 0] > features[:, 1], features[:, 0] <= features[:, 1]], dim=-1)
    optimizer = torch.optim.Adam(body.parameters(), lr=0.3)
    for _ in range(40):
        optimizer.zero_grad()
        NetworkDistribution(head, body(features)).log_prob(y).mean().neg().backward()
        optimizer.step()
    assert (NetworkDistribution(head, body(features)).mode == y).float().mean() > 0.95


def test_validate_args():
    x, y = [[0, 0.0]], torch.tensor([[0, 2], [0, 1], [-7, 0]])
    for options in {}, {"validate_args": True}:
        with pytest.raises(ValueError, match="from 0 to 1 for 'y2'"):
            NetworkDistribution(PRICED, x, **options).expand([3]).log_prob(y)
    logs = NetworkDistribution(PRICED, x, validate_args=False).expand([3]).log_prob(y)
    assert logs.isneginf().tolist() == [True, False, True]


def test_results_stay_on_the_device_of_x_whatever_the_default():
    x, y = torch.tensor([[0, 0.3], [np.nan, 1]]), torch.tensor([[1, 0]])

    def results():
        torch.manual_seed(0)
        states = NetworkDistribution(PRICED, x)
        moments = states.mean, states.mode, states.support.check(y)
        return states.log_prob(y), states.sample([3]), states.enumerate_support(), *moments

    expected = results()
    with torch.device("meta"):
        found = results()
    torch.testing.assert_close(found, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_jit_loss_is_refused():
    module = to_pyro(random_network([1, 2, 1]))

    def model(x, y):
        with pyro.plate("rows", 2):
            pyro.sample("y", module.distribution(x), obs=y)

    loss = JitTrace_ELBO(ignore_jit_warnings=True).differentiable_loss
    with pytest.raises(NotImplementedError, match="without 'Jit'"):
        loss(model, lambda x, y: None, torch.ones(2, 1), torch.ones(2, 1))

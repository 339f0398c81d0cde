"""The form with a site for each layer."""

import itertools

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from pyro import poutine
from pyro.infer import (
    Predictive,
    ReweightedWakeSleep,
    Trace_ELBO,
    TraceEnum_ELBO,
    TraceGraph_ELBO,
    infer_discrete,
)
from pyro.nn import PyroSample

import sbn_pgm as sbn
from sbn_adapters import NetworkDistribution, to_pgmpy, to_pyro
from tests.reference import (
    enumerate_log_probs,
    enumerate_probs,
    networks,
    random_frame,
    random_network,
    seeds,
    states,
)


def log_joint(module, values, *args):
    trace = poutine.trace(poutine.condition(module, values)).get_trace(*args)
    return trace.log_prob_sum()


@settings(max_examples=25)
@given(networks(max_width=2, max_depth=2, categorical=True, reals=True), seeds)
def test_summing_over_the_layers_gives_the_likelihood(net, seed):
    frame, x, columns = random_frame(net, 1, seed)
    module, layers = to_pyro(net, "layers"), [torch.tensor(states(n)) for n in net.widths[1:-1]]
    logs = [
        log_joint(module, {f"h{i + 1}": h for i, h in enumerate(values)}, *module.encode(frame))
        for values in itertools.product(*layers)
    ]
    expected = enumerate_log_probs(net, rows=x)[0, columns[0]]
    assert torch.stack(logs).logsumexp(0).item() == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("density", [1, 0.3, 0.03])
def test_both_forms_have_the_same_density_and_gradients(density):
    net = random_network([20, 30, 25], density=density)
    x, h, y = (torch.randint(2, (4, width)) for width in net.widths)
    y[0, :5] = -1
    results, units = [], dict(zip(net.hidden_names, h.T, strict=True))
    for sites, values in ("layers", {"h1": h}), ("units", units):
        module = to_pyro(net, sites)
        total = log_joint(module, values, x, y)
        results.append([total, *torch.autograd.grad(total, list(module.parameters()))])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("sites", ["units", "layers"])
@pytest.mark.parametrize("loss", [Trace_ELBO, TraceEnum_ELBO, TraceGraph_ELBO])
def test_the_model_follows_the_batch_of_a_guide(sites, loss):
    net = random_network([2, 1, 1])
    x, y = torch.tensor(states(2)), torch.tensor([[0], [1], [1], [0]])
    joints = [enumerate_log_probs(net, {"h1_1": h})[range(4), y[:, 0]] for h in (0, 1)]
    logits = torch.tensor(joints[1] - joints[0])

    def guide(x, y):
        # Under the exact posterior the ELBO is the likelihood, whatever is drawn.
        with pyro.plate("rows", 4, subsample=torch.tensor([3, 1])) as batch:
            if sites == "units":
                pyro.sample("h1_1", dist.Bernoulli(logits=logits[batch]))
            else:
                pyro.sample("h1", dist.Bernoulli(logits=logits[batch, None]).to_event(1))

    expected = -2 * np.logaddexp(*joints)[[3, 1]].sum()
    assert loss().loss(to_pyro(net, sites), guide, x, y) == pytest.approx(expected)


@pytest.mark.parametrize("form", ["units", "layers", "distribution", "pgmpy"])
def test_tracegraph_sees_that_the_outputs_depend_on_a_discrete_site(form):
    layer = ([[2.0], [-1], [0]], [0.0, 0, 0])
    outputs, y = [sbn.Variable("z", range(3))], torch.tensor([[0]])
    net = sbn.Network([(np.zeros((1, 0)), [0]), layer], outputs=outputs)
    name = "h1" if form == "layers" else "h1_1"
    logit = torch.zeros((), dtype=torch.float64, requires_grad=True)

    def draw(logit):
        unit = dist.Bernoulli(logits=logit)
        return pyro.sample(name, unit.expand([1]).to_event(1) if form == "layers" else unit)

    def model():
        if form == "pgmpy":
            to_pyro(to_pgmpy(net))(pd.DataFrame({"z": [0]}))
        elif form == "distribution":
            with pyro.plate("rows", 1):
                x = draw(logit.detach())[..., None]
                pyro.sample("y", NetworkDistribution(sbn.Network([layer], None, outputs), x), obs=y)
        else:
            to_pyro(net, form)(None, y)

    def guide():
        with pyro.plate("rows", 1):
            draw(pyro.param("logit", logit))

    loss = TraceGraph_ELBO(num_particles=20_000, max_plate_nesting=1, vectorize_particles=True)
    loss.loss_and_grads(model, guide)
    off, on = (enumerate_log_probs(net, {"h1_1": h})[0, 0] for h in (0, 1))
    assert -logit.grad.item() == pytest.approx((on - off) / 4, abs=0.02)


def test_reweighted_wake_sleep_with_the_prior_as_the_guide():
    net = random_network([1, 3, 2])
    module = to_pyro(net, "layers")
    loss = ReweightedWakeSleep(num_particles=20_000, max_plate_nesting=1)
    wake = loss.loss(module, poutine.block(module, hide=["y"]), [[1]], [[0, 1]])[0]
    assert -wake.item() == pytest.approx(enumerate_log_probs(net)[1, 1], abs=0.05)


def test_inputs_are_drawn_from_the_prior_and_give_way_to_the_names_of_layers():
    inputs = [sbn.Variable("y", range(3)), sbn.Variable("rows")]
    net = random_network([4, 2, 1], inputs=inputs, prior=[0.5, 0, 0.1, 0.1, 0, 0.3])
    module = to_pyro(net, "layers")
    sites = module(rows=20_000)
    assert (module.plate_name, list(sites)) == ("rows_", ["y_", "rows", "h1", "y"])
    cells = 4 * sites["y_"] + 2 * sites["rows"] + sites["y"][:, 0].long()
    expected = net.prior[:, None] * enumerate_probs(net)
    np.testing.assert_allclose(np.bincount(cells) / 20_000, expected.ravel(), atol=0.015)


@pytest.mark.parametrize("sites", ["units", "layers"])
def test_a_prior_over_the_weights_with_parallel_draws(sites):
    module = to_pyro(sbn.Network([([[1.0, 0]], [0])]), sites)
    module.weights = PyroSample(dist.Normal(torch.zeros(1).double(), 1e6).to_event(1))
    draws = Predictive(module, num_samples=50, parallel=True)([[1, 0]] * 3)
    (weights,) = (value for name, value in draws.items() if name.endswith("weights"))
    y = draws["y1" if sites == "units" else "y"]
    assert (y.view(50, 3) == (weights.view(50, 1) > 0)).all()


def test_a_layer_is_never_drawn_from_the_prior_in_place_of_enumeration():
    module, rows = to_pyro(random_network([1, 2, 1]), "layers"), ([[0], [1]], [[1], [1]])
    with pytest.raises(NotImplementedError, match="sites='units'"):
        infer_discrete(module, first_available_dim=-2)(*rows)
    with pytest.raises(NotImplementedError, match="sites='units'"):
        TraceEnum_ELBO(max_plate_nesting=1).loss(module, lambda x, y: None, *rows)


def test_bad_options_are_refused():
    net = random_network([1, 1])
    with pytest.raises(ValueError, match="Did you mean 'layers'"):
        to_pyro(net, sites="layer")
    with pytest.raises(ValueError, match="subsample_size"):
        to_pyro(net)([[0]], subsample_size=0)
    with pytest.raises(ValueError, match="subsample_size"):
        to_pyro(net, subsample_size=2)()

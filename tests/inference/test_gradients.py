import numpy as np
import pytest
import torch

import sbn_pgm as sbn
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.model.schema import encode
from tests.reference import random_kernel, random_network


def likelihood_of(net, **options):
    frame = sbn.sample(
        random_network([net.d, net.s], inputs=net.inputs, outputs=net.outputs), 6, seed=0
    )
    x, y = encode(net.inputs, frame), encode(net.outputs, frame)
    y[0, 0] = -1
    return Likelihood(net.wiring, net.inputs, net.outputs, x, y, **options)


@pytest.mark.parametrize(
    ("widths", "density", "scale"),
    [
        ([2, 3], 1, 1),
        ([2, 3, 3], 1, 1),
        ([2, 3, 4, 3], 1, 1),
        ([2, 4, 4, 4, 3], 0.4, 1),
        ([2, 2, 2, 3], 1, 500),
    ],
)
def test_gradients_pass_gradcheck(route, widths, density, scale):
    outputs = [sbn.Variable("a", range(3)), sbn.Variable("b")]
    net = random_network(widths, density=density, scale=scale, outputs=outputs)
    parameters = torch.tensor(net.parameters, requires_grad=True)
    assert torch.autograd.gradcheck(likelihood_of(net, route=route), parameters, fast_mode=True)


@pytest.mark.parametrize(("method", "options"), [("deep", {"j": 3}), ("shallow", {})])
def test_gradients_pass_through_merged_sums_when_the_output_layer_is_fixed(method, options):
    net = sbn.construct(random_kernel(4, 3), method, eps=0.01, **options)
    wiring, fixed = net.wiring, torch.tensor(net.parameters)
    trainable = np.zeros(wiring.size, dtype=bool)
    trainable[wiring.connections : -net.s] = True
    likelihood = likelihood_of(net, start=net.parameters, trainable=trainable)
    assert likelihood.plan.route == "running sums"

    def of_biases(biases):
        return likelihood(fixed.masked_scatter(torch.tensor(trainable), biases))

    assert torch.autograd.gradcheck(of_biases, fixed[trainable].requires_grad_(), fast_mode=True)


def test_training_works_after_inference_and_global_state_is_left_alone():
    net = random_network([2, 5, 2])
    state = torch.get_rng_state()
    sbn.infer(net, device="cpu")
    parameters = torch.tensor(net.parameters, requires_grad=True)
    likelihood_of(net)(parameters).sum().backward()
    assert parameters.grad.abs().min() > 0
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_default_dtype() == torch.float32


def test_other_precisions_are_refused():
    net = random_network([1, 1])
    with pytest.raises(ValueError, match="float64 parameters"):
        likelihood_of(net)(torch.zeros(2))


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("widths", [[2, 2], [2, 3, 2], [2, 3, 3, 2]])
def test_rows_that_observe_nothing_have_no_gradient(widths, rows):
    net, x, y = random_network(widths), np.zeros((rows, 2)), np.full((rows, 2), -1)
    likelihood = Likelihood(net.wiring, net.inputs, net.outputs, x, y)
    logs, gradient = likelihood.gradient(net.parameters.copy(), np.ones(rows))
    assert (logs.tolist(), gradient.tolist()) == ([0] * rows, [0] * net.wiring.size)

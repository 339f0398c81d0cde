"""Every call that takes a device gives the CPU's answers on a GPU. Skipped where there is none."""

import numpy as np
import pandas as pd
import pytest
import torch

import sbn_pgm as sbn
from sbn_adapters import NetworkDistribution, SBNClassifier, cross_check, fit, from_pyro, to_pyro
from tests.reference import random_kernel, random_network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
INPUTS, OUTPUTS = ["age", "town"], ["party", "voted"]


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    age, keen = rng.uniform(18, 90, 300), rng.logistic(size=300)
    party = np.digitize((age - 50) / 15 + keen, [-1, 1])
    frame = pd.DataFrame({"age": age, "town": rng.choice(list("abc"), 300), "party": party})
    return frame.assign(voted=keen > 0).astype(object).mask(rng.random((300, 4)) < 0.05)


@pytest.fixture(scope="module")
def fitted(survey):
    return fit(survey, INPUTS, OUTPUTS, hidden=[3], seed=0).network


@pytest.mark.parametrize(
    "make",
    [
        lambda: random_network([4, 9, 9, 4]),
        lambda: sbn.construct(random_kernel(3, 3)),
        lambda: sbn.construct(random_kernel(3, 3), j=2, eps=0.01),
        lambda: sbn.construct(random_kernel(5, 5), "lookup"),
        lambda: sbn.construct(random_kernel(3, 4), "shallow"),
        lambda: sbn.construct(random_kernel(4, 4), "shallow-tuned"),
    ],
)
def test_exact_inference(make):
    net = make()
    rows = sbn.sample(net, 50, seed=0)
    assert sbn.infer(net, device="cuda").distance(sbn.infer(net)) < 1e-11
    for call in (
        lambda **on: sbn.query(net, "x1", {"y1": 1}, **on),
        lambda **on: sbn.log_prob(net, rows, **on),
        lambda **on: sbn.predict_proba(net, rows, given=["y1"], **on),
    ):
        np.testing.assert_allclose(call(device="cuda"), call(), atol=1e-8)


def test_real_inputs_softmax_outputs_and_gaps(fitted, survey):
    for call in sbn.log_prob, sbn.predict_proba, sbn.predict:
        np.testing.assert_allclose(
            *(np.asarray(call(fitted, survey, device=on), float) for on in ("cuda", None)),
            atol=1e-10,
        )


def test_estimates_and_draws():
    net = random_network([3, 10, 10, 40])
    rows = sbn.sample(net, 20, seed=0)
    result = sbn.estimate_log_prob(
        net, rows, samples=3000, seed=0, force_sampling=True, device="cuda"
    )
    assert (abs(result["estimate"] - sbn.log_prob(net, rows)) < 5 * result["standard_error"]).all()
    wide, given = random_network([2, 40, 60]), {f"y{i}": i % 2 for i in range(1, 60)}
    on_gpu, on_cpu = (sbn.sample(wide, 2000, given, seed=0, device=on) for on in ("cuda", None))
    assert on_gpu["y60"].mean() == pytest.approx(on_cpu["y60"].mean(), abs=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": []},
        {"hidden": [3]},
        {"hidden": [3, 3], "held_out": 0.2},
        {"hidden": [], "posterior": True},
        {"hidden": [24], "estimator": "sampled", "max_steps": 300},
        {"hidden": [8, 8], "estimator": "sampled", "max_steps": 300, "held_out": 0.2},
    ],
)
def test_fit(survey, options):
    on_gpu, on_cpu = (
        fit(survey, INPUTS, OUTPUTS, seed=0, device=on, **options) for on in ("cuda", None)
    )
    assert on_gpu.loss == pytest.approx(on_cpu.loss, abs=0.08)


@pytest.mark.parametrize("hidden", [[24], [24, 24]])
def test_fit_by_chains(hidden):
    rows = sbn.sample(random_network([2, 6, 30]), 1000, seed=0)
    options = {"hidden": hidden, "estimator": "sampled", "max_steps": 400, "seed": 0}
    on_gpu, on_cpu = (fit(rows, [], list(rows), device=on, **options) for on in ("cuda", None))
    assert on_gpu.loss == pytest.approx(on_cpu.loss, rel=0.03)


def test_a_construction_and_the_classifier_train():
    target = random_kernel(2, 2)
    result = fit(target, start=sbn.construct(np.full((4, 4), 0.25), "lookup"), device="cuda")
    assert sbn.infer(result.network).distance(target) < 1e-5
    X = np.linspace(-1, 1, 40)[:, None]
    assert (
        SBNClassifier(device="cuda", random_state=0).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9
    )


def test_the_gpu_as_torchs_default_device(fitted, survey):
    rows = survey.dropna()
    expected = sbn.log_prob(fitted, rows)
    with torch.device("cuda"):
        assert fit(survey, INPUTS, OUTPUTS, hidden=[3], seed=0).network == fitted
        assert cross_check(sbn.construct(random_kernel(2, 2))).ok
        module = to_pyro(fitted).to("cuda")
        x, y = (own.cuda() for own in module.encode(rows))
        module(x, y)
        assert from_pyro(module) == fitted
        distribution = NetworkDistribution(fitted, x.requires_grad_())
        logs = distribution.log_prob(y)
        logs.sum().backward()
        assert distribution.sample().is_cuda
    np.testing.assert_allclose(logs.detach().cpu(), expected, atol=1e-10)
    assert x.grad[:, 0].abs().sum() > 0

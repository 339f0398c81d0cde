"""`fit` by persistent chains, against enumeration and against the exact estimator."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.optim import SGD, PyroOptim
from scipy.special import expit

import sbn_pgm as sbn
from sbn_adapters import DivergenceError, fit
from tests.reference import random_network

MINERS = sbn.datasets.coal_miners()
NAMES = ["Age"], ["Breathless", "Wheeze"]
TABLE = sbn.read_table(MINERS, *NAMES, weight="Freq")


def sampled(*arguments, **options):
    return fit(*arguments, **{"estimator": "sampled", "seed": 0} | options)


def fit_miners(frame=MINERS, **options):
    return sampled(frame, *NAMES, **{"weight": "Freq", "hidden": [3], "max_steps": 30} | options)


def exact_loss(net, frame=MINERS):
    return -np.average(sbn.log_prob(net, frame), weights=frame.get("Freq"))


def mixed_table(rows=300):
    """A real and a three-state input, a softmax and two binary outputs, and gaps in all."""
    rng = np.random.default_rng(0)
    age, work, cause = rng.normal(50, 15, rows), rng.integers(3, size=rows), rng.random(rows)
    level = (age - 50) / 30 + work / 2 + 2 * cause
    frame = pd.DataFrame(
        {
            "age": age,
            "work": np.array(["desk", "farm", "mine"])[work],
            "cough": np.array(["none", "mild", "bad"])[np.digitize(level, [1, 2])],
            "tired": np.where(cause > 0.5, "yes", "no"),
            "thin": np.where(rng.random(rows) < 0.2 + work / 4, "yes", "no"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.2)


MIXED = [sbn.Real("age"), "work"], ["cough", "tired", "thin"]


@pytest.mark.parametrize(
    "structure",
    [
        {"hidden": []},
        {"hidden": [3, 2]},
        {"hidden": [3, 2], "direct": True, "shares_draws": True},
        {"hidden": [], "links": True},
        {"hidden": [3], "direct": True, "links": True},
        {
            "hidden": [sbn.Variable("kind", range(3)), "cause"],
            "graph": [
                *[("age", "kind"), ("kind", "cough"), ("kind", "thin"), ("work", "tired")],
                *[("cough", "cause"), ("cause", "tired"), ("cause", "thin")],
            ],
        },
    ],
)
def test_the_mean_gradient_is_the_exact_one(structure):
    def gradient(**options):
        seen = []

        class Watcher(torch.optim.SGD):
            def step(self):
                seen.append(self.param_groups[0]["params"][0].grad.numpy().copy())

        optimizer = PyroOptim(Watcher, {"lr": 0.0})
        fit(frame, start=start, optimizer=optimizer, weight_scale=np.inf, seed=0, **options)
        return np.mean(seen[len(seen) // 5 :], axis=0)

    frame, structure = mixed_table(40), dict(structure)
    if structure.pop("shares_draws", False):
        frame = frame.assign(age=frame["age"].round(-1)).dropna(subset=["age", "work"])
    start = fit(frame[::2], *MIXED, weight_scale=3, max_steps=20, seed=0, **structure).network
    exact = gradient(estimator="exact", max_steps=1)
    assert np.abs(exact).max() > 0.03
    mean = gradient(estimator="sampled", max_steps=200)
    np.testing.assert_allclose(mean, exact, atol=0.004)


def test_a_wide_layer_matches_a_table_of_large_counts():
    result = fit(MINERS, *NAMES, weight="Freq", hidden=[32], seed=0)
    assert result.estimator == "sampled"
    (weight, bias), (last_weight, last_bias) = result.network.layers
    noise = np.random.default_rng(0).random((100_000, 32))  # The standard error is under 0.001.
    for logits, row in zip(weight.toarray().T + bias, TABLE.probs, strict=True):
        on = expit((noise < expit(logits)) @ last_weight.toarray().T + last_bias)
        first, second = np.stack([1 - on, on]).transpose(2, 0, 1)
        assert np.abs((first @ second.T).ravel() / len(on) - row).sum() / 2 < 0.01


@pytest.mark.parametrize("width", [18, 20])
def test_no_slow_exact_run_is_chosen_just_because_it_fits(width):
    class Stop(torch.optim.SGD):
        def step(self):
            raise KeyboardInterrupt

    stop = PyroOptim(Stop, {"lr": 0.0})
    assert fit(MINERS, *NAMES, weight="Freq", hidden=[width], optimizer=stop).estimator == "sampled"


def test_every_kind_of_column_trains_as_well_as_exactly():
    frame, options = mixed_table(), {"hidden": [4], "weight_scale": 2}
    result = sampled(frame, *MIXED, max_steps=500, **options)
    exact = fit(frame, *MIXED, estimator="exact", seed=0, **options)
    assert exact_loss(result.network, frame) < exact.loss + 0.03
    assert result.loss == pytest.approx(exact_loss(result.network, frame), abs=0.1)


@pytest.mark.parametrize("hidden", [[8], [8, 8]])
def test_many_dependent_outputs_are_learnt_without_inputs(hidden):
    source = random_network([0, 3, 30], scale=3)
    frame, unseen = sbn.sample(source, 1000, seed=0), sbn.sample(source, 500, seed=1)
    result = sampled(frame, [], source.outputs, hidden=hidden, max_steps=700)
    assert exact_loss(result.network, unseen) < exact_loss(source, unseen) + 0.4
    assert result.losses[-50:].mean() > exact_loss(result.network, frame)


@pytest.mark.parametrize(("hidden", "gaps"), [([4], 0), ([4], 0.2), ([4, 4], 0)])
def test_links_are_learnt_beside_hidden_units(hidden, gaps):
    names = [f"y{i}" for i in range(20)]
    weights = {b: {a: 3.0, "cause": (-2.0) ** (i % 2)} for i, (a, b) in enumerate(pairwise(names))}
    biases = dict.fromkeys(names, -1.5)
    source = sbn.Network.from_graph(weights, biases, [], names, hidden=[sbn.Variable("cause")])
    frame, unseen = sbn.sample(source, 1500, seed=0), sbn.sample(source, 500, seed=1)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < gaps)
    result = sampled(frame, [], source.outputs, hidden=hidden, links=True, max_steps=500)
    assert exact_loss(result.network, unseen) < exact_loss(source, unseen) + 0.25


def test_a_deep_network_learns_outputs_that_follow_many_inputs():
    source = random_network([16, 3, 20], scale=3)
    frame, unseen = sbn.sample(source, 2000, seed=0), sbn.sample(source, 500, seed=1)
    result = sampled(frame, source.inputs, source.outputs, hidden=[8, 8], max_steps=700)
    assert exact_loss(result.network, unseen) < exact_loss(source, unseen) + 0.3


def test_the_chains_keep_a_bit_for_each_unit():
    def peak(particles):
        tracemalloc.start()
        try:
            fit_miners(hidden=[256], batch_size=1, particles=particles, max_steps=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # Loads the kernels.
    assert peak(1001) - peak(1) < 1000 * 256 * 256 / 3  # There are at least 256 parts.


def test_row_order_and_repeats_do_not_matter_but_the_seed_does():
    options = {"held_out": 0.2, "batch_size": 8, "particles": 3, "max_steps": 5}
    repeated = MINERS.loc[MINERS.index.repeat(MINERS["Freq"])].sample(frac=1, random_state=0)
    counted = fit_miners(**options)
    same = fit_miners(repeated.drop(columns="Freq"), weight=None, device="cpu", **options)
    assert same.network == counted.network
    np.testing.assert_array_equal(same.losses, counted.losses)
    assert fit_miners(seed=1, **options).network != counted.network


def test_held_out_rows_stop_the_overfitting_of_noise():
    noise = pd.DataFrame(np.random.default_rng(0).integers(2, size=(140, 10)))
    options = {"hidden": [8], "weight_scale": np.inf, "max_steps": 400}
    result = sampled(noise[:40], range(7), range(7, 10), held_out=noise[40:], **options)
    assert result.stopped == "held-out loss"
    assert result.best_step == result.held_out_losses.idxmin() < len(result.losses) / 2
    loss = exact_loss(result.network, noise[40:])
    assert result.held_out_losses.min() == pytest.approx(loss, abs=0.03)


def test_ctrl_c_returns_the_network_so_far():
    class Interrupting(torch.optim.Adam):
        steps = 0

        def step(self):
            self.steps += 1
            if self.steps > 17:
                raise KeyboardInterrupt
            super().step()

    result = fit_miners(optimizer=PyroOptim(Interrupting, {"lr": 0.1}), posterior=True)
    assert (result.stopped, len(result.losses), result.posterior) == ("interrupted", 18, None)
    assert exact_loss(result.network) < exact_loss(fit_miners(optimizer=SGD({"lr": 0})).network)
    assert result.loss == pytest.approx(exact_loss(result.network), abs=0.02)


@pytest.mark.parametrize("rate", [1e6, np.inf])
def test_divergence_is_an_error(rate):
    with pytest.raises(DivergenceError, match="lower learning rate"):
        fit_miners(optimizer=SGD({"lr": rate}))


def test_global_state_is_left_alone():
    pyro.param("values", torch.ones(3))
    before = torch.get_rng_state()
    fit_miners(seed=None)
    assert torch.equal(torch.get_rng_state(), before)
    assert {name: p.tolist() for name, p in pyro.get_param_store().items()} == {"values": [1, 1, 1]}


def test_a_construction_stays_one_and_within_its_budget():
    target = sbn.Kernel([[0.7, 0.1, 0.1, 0.1], [0.1, 0.2, 0.2, 0.5]])
    blank = sbn.Kernel(np.full((2, 4), 0.25))
    logits = sampled(target, start=sbn.construct(blank), max_steps=300).network
    assert logits.construction is not None
    assert sbn.infer(logits).distance(target) < 0.02
    start = sbn.construct(blank, max_weight=20)
    free = sampled(target, start=start, free_weights=True, max_steps=100).network
    assert np.abs(free.parameters).max() <= 20
    assert sbn.infer(free).distance(target) < sbn.infer(start).distance(target) / 2


@pytest.mark.parametrize("batch_size", [None, 512], ids=["shared draws", "chains"])
def test_a_posterior_goes_on_with_the_same_estimator(batch_size):
    frame = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [160, 40, 80, 120]})
    options = {"weight": "n", "hidden": [2], "max_steps": 200, "batch_size": batch_size}
    result = sampled(frame, ["x"], ["y"], posterior=True, **options)
    intervals = result.posterior.intervals(0.9)
    rates = np.array([0.8, 0.2, 0.4, 0.6])
    assert ((intervals["lower"] < rates) & (rates < intervals["upper"])).all()
    assert (intervals["upper"] - intervals["lower"]).between(0.05, 0.25).all()


def test_too_many_chains_are_refused_before_they_are_made():
    with pytest.raises(sbn.TooLargeError, match="Lower batch_size or particles"):
        fit_miners(particles=10**9)

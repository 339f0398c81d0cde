"""Users' own loops: constructions, checkpoints, the parameter store, and priors on the weights."""

import copy
import pickle

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceEnum_ELBO, infer_discrete
from pyro.infer.autoguide import AutoDelta
from pyro.nn import PyroSample

import sbn_pgm as sbn
from sbn_adapters import from_pgmpy, from_pyro, to_pgmpy, to_pyro
from tests.reference import enumerate_probs, random_kernel, random_network

ELBO = TraceEnum_ELBO(max_plate_nesting=1)
X, Y = torch.tensor([[0]] * 10 + [[1]] * 10), torch.tensor([[1]] + [[0]] * 10 + [[1]] * 9)
"""Rows in which p(y = 1 | x) is 0.1 and 0.9."""


def no_guide(*args, **kwargs):
    pass


def train(module, steps, optimizer=None):
    svi = SVI(module, no_guide, optimizer or pyro.optim.Adam({"lr": 0.2}), ELBO)
    for _ in range(steps):
        svi.step(X, Y)
    return module


def chances(net):
    return sbn.infer(net).probs[:, 1]


@pytest.mark.parametrize(
    ("method", "what"),
    [(method, "weights") for method in ("deep", "lookup", "shallow", "shallow-tuned")]
    + [(method, "logits") for method in ("deep", "lookup", "shallow")],
)
def test_a_uniform_construction_learns(method, what):
    net = sbn.construct([[0.5, 0.5], [0.5, 0.5]], method)
    module = to_pyro(net, train=what)
    assert from_pyro(module) is net
    trained = from_pyro(train(module, 60))
    np.testing.assert_allclose(chances(trained), [0.1, 0.9], atol=0.02)
    assert (trained.construction is not None) == (what == "logits")


@pytest.mark.parametrize("method", ["deep", "lookup", "shallow", "shallow-tuned"])
def test_a_checkpoint_of_another_construction_gives_its_probabilities(method):
    halves = [[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.5, 0.5]]
    first, second = (sbn.construct(a + b, method) for a, b in (halves, halves[::-1]))
    for what in ["weights"] if method == "shallow-tuned" else ["weights", "logits"]:
        module = to_pyro(second, train=what)
        module.load_state_dict(to_pyro(first, train=what).state_dict())
        np.testing.assert_allclose(chances(from_pyro(module)), [0.1, 0.8, 0.5, 0.5], atol=1e-9)


def test_a_checkpoint_of_other_connections_is_refused_and_one_without_identity_loads():
    first, second = (sbn.Network([([weights], [0.0])]) for weights in ([1.0, 0], [0, 2.0]))
    module, state = to_pyro(first), to_pyro(second).state_dict()
    with pytest.raises(RuntimeError, match="other variables, connections"):
        module.load_state_dict(state)
    assert from_pyro(module) is first
    del state["identity"]
    module.load_state_dict(state)
    assert module.weights.item() == 2


@pytest.mark.parametrize("options", [{}, {"max_weight": 12}])
def test_logits_stay_a_construction_after_wild_steps(options):
    module = to_pyro(sbn.construct([[0.5, 0.5]] * 2, "lookup", **options), train="logits")
    wild = from_pyro(train(module, 1, pyro.optim.SGD({"lr": 1e4})))
    assert np.abs(wild.construction.logits).max() == wild.construction.margin
    assert np.abs(wild.parameters).max() <= options.get("max_weight", np.inf)
    loss = ELBO.loss(module, no_guide, X, Y)
    assert loss == pytest.approx(-np.log(enumerate_probs(wild)[X[:, 0], Y[:, 0]]).sum())
    assert module.logits.abs().max() == wild.construction.margin


@pytest.mark.parametrize("what", ["weights", "logits"])
@pytest.mark.parametrize("sites", ["units", "layers"])
def test_the_guide_on_batches_of_a_construction_too_wide_to_enumerate(what, sites):
    target = random_kernel(3, 3)
    module = to_pyro(sbn.construct(target, "shallow"), sites, subsample_size=5, train=what)
    frame = sbn.sample(module.source, 20, seed=0)
    guide = poutine.trace(module.guide)
    loss = Trace_ELBO().loss_and_grads(module, guide, frame, frame)
    batch = frame.iloc[guide.trace.nodes["rows"]["value"].numpy()]
    assert -loss == pytest.approx(4 * sbn.log_prob(module.source, batch).sum())
    assert all(parameter.grad.any() for parameter in module.parameters())


def test_the_guide_is_refused_past_exact_inference():
    module = to_pyro(random_network([1, 40, 40, 40]), "layers")
    with pytest.raises(sbn.TooLargeError):
        module.guide([[0]], [[0] * 40])


@pytest.mark.parametrize("way", ["state_dict", "store", "pickle", "network"])
@pytest.mark.parametrize("form", ["weights", "logits", "pgmpy"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(way, form, tmp_path):
    store, start = pyro.get_param_store(), sbn.construct([[0.5, 0.5], [0.3, 0.7]], "lookup")
    start = to_pgmpy(start) if form == "pgmpy" else start
    options = {"train": "logits"} if form == "logits" else {}
    rows = [pd.DataFrame({"x1": X[:, 0], "y1": Y[:, 0]})] * (1 if form == "pgmpy" else 2)

    def run(module, optimizer):
        return [SVI(module, no_guide, optimizer, ELBO).step(*rows) for _ in range(3)]

    module, optimizer = to_pyro(start, **options), pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.9})
    run(module, optimizer)
    optimizer.save(tmp_path / "optimizer")
    store.save(tmp_path / "store")
    state, pickled, net = (
        copy.deepcopy(module.state_dict()),
        pickle.dumps(module),
        from_pyro(module),
    )
    unbroken = run(module, optimizer)

    store.clear()
    module = (
        pickle.loads(pickled)
        if way == "pickle"
        else to_pyro(net if way == "network" else start, **options)
    )
    if way == "state_dict":
        module.load_state_dict(state)
    if way == "store":
        store.load(tmp_path / "store")
    optimizer = pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.9})
    optimizer.load(tmp_path / "optimizer")
    assert run(module, optimizer) == pytest.approx(unbroken, rel=1e-9)


def test_a_restored_store_shows_without_a_run():
    module, store = train(to_pyro(random_network([1, 2, 1])), 1), pyro.get_param_store()
    earlier, state = from_pyro(module), copy.deepcopy(store.get_state())
    assert from_pyro(train(module, 1)) != earlier
    store.set_state(state)
    assert from_pyro(module) == earlier


@pytest.mark.parametrize("names", [("", ""), ("first", "second")])
def test_two_modules_of_one_network_in_a_restored_store(names):
    net, store = random_network([1, 2, 1]), pyro.get_param_store()
    modules = [train(to_pyro(net, name=name), 1 + steps) for steps, name in enumerate(names)]
    expected, state = from_pyro(modules[1]), copy.deepcopy(store.get_state())
    store.clear()
    store.set_state(state)
    if names[1]:
        assert from_pyro(to_pyro(net, name=names[1])) == expected
    else:
        with pytest.raises(ValueError, match="Give each a name"):
            from_pyro(to_pyro(net))


def test_a_module_never_gets_the_values_of_one_that_is_gone_or_took_its_name():
    net = random_network([1, 2, 1])
    first = train(to_pyro(net), 1)
    expected = from_pyro(first)
    pyro.clear_param_store()
    train(to_pyro(net), 2)
    for module, network in (first, expected), (to_pyro(net), net):
        ELBO.loss(module, no_guide, X, Y)
        assert from_pyro(module) == network


def with_prior(name=""):
    """In float32, as users write it."""
    module = to_pyro(sbn.construct([[0.5, 0.5]] * 2, "lookup"), train="logits", name=name)
    module.logits = PyroSample(dist.Normal(0.0, 30.0).expand(module.logits.shape).to_event(1))
    return module


@pytest.mark.parametrize("exact_guide", [False, True])
def test_from_an_autoguide_to_a_network_and_to_pgmpy(exact_guide):
    module = with_prior()
    with pytest.raises(ValueError, match="values="):
        from_pyro(module)
    with pytest.raises(ValueError, match="before calling"):
        Trace_ELBO().loss(module, module.guide, X, Y)
    auto = AutoDelta(
        poutine.block(module, expose=["logits"]), init_loc_fn=pyro.infer.autoguide.init_to_mean
    )
    guide = (lambda x, y: (auto(x, y), module.guide(x, y))) if exact_guide else auto
    svi = SVI(module, guide, pyro.optim.Adam({"lr": 0.2}), Trace_ELBO() if exact_guide else ELBO)
    for _ in range(60):
        svi.step(X, Y)
    net = from_pyro(module, auto)
    np.testing.assert_allclose(chances(net), [0.1, 0.9], atol=0.02)
    assert from_pgmpy(to_pgmpy(module, values=auto)) == net


def test_draws_of_nuts_serve_a_rebuilt_a_copied_and_an_unpickled_module():
    module = with_prior()
    chain = MCMC(NUTS(module, max_tree_depth=3), 20, 15, disable_progbar=True)
    chain.run(X, Y)
    draws = chain.get_samples()
    with pytest.raises(ValueError, match="one draw"):
        from_pyro(module, draws)
    expected = np.mean([chances(from_pyro(module, {"logits": d})) for d in draws["logits"]], axis=0)
    assert expected[0] < 0.3 < 0.7 < expected[1]
    for other in with_prior(), copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        for parallel in False, True:
            y = Predictive(other, draws, parallel=parallel)(X.repeat(1, 20).reshape(-1, 1))["y1"]
            np.testing.assert_allclose(y.reshape(20, 2, -1).mean((0, 2)), expected, atol=0.03)


def test_weights_are_drawn_once_outside_the_plate_of_rows_and_under_the_prefix():
    first, second = with_prior(), with_prior()

    def model():
        first(X, Y, prefix="a/")
        with pyro.plate("data", len(X)):
            pyro.sample("y", second.distribution(X), obs=Y)

    sites = poutine.trace(model).get_trace().nodes
    assert sites["a/logits"]["value"].shape == sites["logits"]["value"].shape == (2,)
    first.logits = PyroSample(dist.Normal(0.0, 1.0))
    with pytest.raises(ValueError, match="to_event"):
        first(X)


@pytest.mark.parametrize("form", ["units", "pgmpy"])
def test_answers_for_rows_are_never_subsampled(form):
    net = random_network([1, 2, 1])
    module = to_pyro(to_pgmpy(net) if form == "pgmpy" else net, subsample_size=4)
    rows = [pd.DataFrame({"x1": X[:, 0], "y1": Y[:, 0]})] * (1 if form == "pgmpy" else 2)
    for sites in (
        Predictive(module, num_samples=2)(*rows),
        Predictive(module, guide=module.guide, num_samples=2, parallel=True)(*rows),
        infer_discrete(module, first_available_dim=-2)(*rows),
        ELBO.sample_posterior(module, no_guide, *rows),
    ):
        assert (sites["y1"] == Y[:, 0]).all()
    assert ELBO.compute_marginals(module, no_guide, *rows)["h1_1"].batch_shape == (20,)


def test_a_state_of_minus_one_is_never_taken_for_a_gap():
    net = sbn.Network([([[3.0]], [-1.0])], outputs=[sbn.Variable("spin", [-1, 1])])
    module, frame = to_pyro(net), pd.DataFrame({"x1": [1, 0, 1], "spin": [-1, 1, None]})
    x, y = module.encode(frame)
    for rows in (x, y), (frame, frame):
        assert -ELBO.loss(module, no_guide, *rows) == pytest.approx(sbn.log_prob(net, frame).sum())
    assert module.distribution(x).mean.shape == (3, 1)
    spins = torch.tensor([[-1], [1], [1]])
    for call in lambda: module(x, spins), lambda: module.distribution(x).log_prob(spins):
        with pytest.raises(ValueError, match="encode"):
            call()

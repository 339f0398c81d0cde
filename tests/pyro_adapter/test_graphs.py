"""Both kinds of sites on any graph, against plain enumeration."""

import numpy as np
import pyro
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro import poutine
from pyro.infer import Importance, Trace_ELBO, TraceEnum_ELBO, infer_discrete
from scipy.special import expit

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy, from_pyro, to_pyro
from sbn_adapters.check import by_pyro
from sbn_pgm.model import Prior
from sbn_pgm.model.coding import flat_index
from sbn_pgm.model.gaussian import Gaussian
from sbn_pgm.model.tree import Tree
from tests.bayesian_networks import joint, model_of
from tests.check.helpers import pyro_answers
from tests.graph_reference import diagnosis, models, random_model
from tests.reference import random_network, seeds

ELBO = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)


def no_guide(*args, **kwargs):
    pass


@settings(max_examples=20)
@given(models(scales=(1.5, 30.0)), seeds)
def test_enumeration_and_the_distribution_give_the_likelihood(model, seed):
    net, (frame, rows) = model.network(), model.random_rows(4, seed)
    module, expected = to_pyro(net), [model.log_prob(row) for row in rows]
    x, y = module.encode(frame)
    assert -ELBO.loss(module, no_guide, x, y) == pytest.approx(sum(expected), abs=1e-9)
    np.testing.assert_allclose(module.distribution(x).log_prob(y).detach(), expected, atol=1e-9)
    assert from_pyro(module) == from_pyro(to_pyro(net, "layers")) == net


@settings(max_examples=25)
@given(models(), seeds, st.sampled_from(["units", "layers"]))
def test_under_the_guide_the_elbo_and_its_gradient_are_the_likelihoods(model, seed, sites):
    net, (frame, rows) = model.network(), model.random_rows(4, seed)
    module, enumerated = to_pyro(net, sites), to_pyro(net)
    loss = Trace_ELBO().differentiable_loss(module, module.guide, frame, frame)
    assert -loss.item() == pytest.approx(sum(map(model.log_prob, rows)), abs=1e-9)
    if (exact := ELBO.loss_and_grads(enumerated, no_guide, frame, frame)) > 1e-9:
        loss.backward()
        for found, expected in zip(module.parameters(), enumerated.parameters(), strict=True):
            zeros = torch.zeros_like(expected)
            torch.testing.assert_close(
                *(zeros if p.grad is None else p.grad for p in (found, expected))
            )
    assert exact == pytest.approx(loss.item(), abs=1e-9)


@pytest.mark.parametrize("sites", ["units", "layers"])
@pytest.mark.parametrize("seed", [1, 2])
def test_the_guide_draws_from_the_posterior(sites, seed):
    model = random_model(seed, density=0.8)
    module, (frame, (row,)) = to_pyro(model.network(), sites), model.random_rows(1, seed, 0.4)
    x, y = (part.expand(8000, -1) for part in module.encode(frame))
    values = poutine.replay(module, poutine.trace(module.guide).get_trace(x, y))(x, y)
    for site, names in module.variables.items():
        for column, name in enumerate(names):
            if site in values and name not in row:
                drawn = values[site].reshape(8000, -1)[:, column].long()
                expected = model.posterior([name], row)
                shares = np.bincount(drawn, minlength=len(expected)) / 8000
                np.testing.assert_allclose(shares, expected, atol=0.025)


@settings(max_examples=12)
@given(models(), seeds)
def test_the_checks_tables_and_samples(model, seed):
    net, (frame, rows) = model.network(), model.random_rows(1 + seed % 2, seed, gaps=0)
    module, names = to_pyro(net), [variable.name for variable in net.outputs]
    x, y = (part.numpy() for part in module.encode(frame))
    inputs = [{name: cell for name, cell in row.items() if name not in names} for row in rows]
    table = np.array([model.posterior(names, row).ravel() for row in inputs])
    np.testing.assert_allclose(pyro_answers(net, x), table, atol=1e-12)
    np.testing.assert_allclose(pyro_answers(net, x, y), [*map(model.log_prob, rows)])
    cells = flat_index(net.outputs, by_pyro.samples(to_pyro(net, "layers"), x[[0] * 5000], 0))
    shares = np.bincount(cells, minlength=table.shape[1]) / 5000
    np.testing.assert_allclose(shares, table[0], atol=0.03)


def test_many_linked_outputs_under_a_squashed_input():
    rng, names = np.random.default_rng(0), [f"y{number}" for number in range(70)]
    weights = {
        name: {parent: rng.normal() for parent in ["age", "h", *names[:place]]}
        for place, name in enumerate(names)
    }
    age = sbn.Real("age", squash=(0.5, 2.0))
    net = sbn.Network.from_graph(weights | {"h": {"age": 1.0}}, {}, [age], names)
    frame = sbn.sample(net, 3, given={"age": 7.0}, seed=0).assign(age=[7.0, -40.0, 0.0])
    module, expected = to_pyro(net, "layers"), sbn.log_prob(net, frame)
    x, y = module.encode(frame)
    assert list(module(x)) == ["h1", "y"]
    assert -Trace_ELBO().loss(module, module.guide, x, y) == pytest.approx(expected.sum())
    np.testing.assert_allclose(pyro_answers(net, x.numpy(), y.numpy()), expected)


def test_marginals_and_modes_of_missing_outputs():
    model = diagnosis()
    module, x, y = to_pyro(model.network()), [[2, 30.0]] * 2, [[-1, 1], [1, -1]]
    marginals = ELBO.compute_marginals(module, no_guide, x, y)
    modes = infer_discrete(module, first_available_dim=-2, temperature=0)(x, y)
    for place, (gap, seen) in enumerate([("fever", "test"), ("test", "fever")]):
        table = model.posterior(["flu", gap], {"season": 2, "age": 30.0, seen: 1})
        assert marginals[gap].probs[place].item() == pytest.approx(table[:, 1].sum())
        assert marginals[seen].probs[place].item() == 1
        assert 2 * modes["flu"][place] + modes[gap][place] == table.argmax()


@pytest.mark.parametrize("sites", ["units", "layers"])
def test_importance_weights_count_the_filled_cells_of_a_column_with_gaps(sites):
    net = sbn.Network.from_graph({"a": {}, "b": {"a": 3.0}}, {"a": -1.0})
    run = Importance(to_pyro(net, sites), num_samples=2).run(None, [[1, 1], [-1, -1]])
    assert run.get_log_normalizer().exp().item() == pytest.approx(expit(-1) * expit(3))


@pytest.mark.parametrize("depth", [2, 12])
def test_do_on_a_hidden_unit(depth):
    net, one = random_network([1, *[2] * depth, 1]), torch.tensor(1.0)
    name = net.hidden_names[-3]
    loss = ELBO.loss(pyro.do(to_pyro(net), {name: one}), no_guide, [[1]], [[1]])
    assert np.exp(-loss) == pytest.approx(sbn.query(net, "y1", {"x1": 1}, do={name: 1})[1])


def tree_priors():
    rng, variables = np.random.default_rng(0), [sbn.Variable(f"x{i}") for i in (1, 2, 3)]

    def tree(parents):
        return Tree(parents, [rng.dirichlet([0.5, 0.5], 1 if p < 0 else 2) for p in parents])

    yield Prior(variables, tree([2, 0, -1]), [[1, 1, 0], [0, 1, 1]], [0.3, 0.7], 0.4)
    yield Prior(variables, tree([3, 0, 3, -1]))
    yield rng.dirichlet(np.full(8, 0.5))


@pytest.mark.parametrize("prior", list(tree_priors()))
def test_dependent_inputs_under_gaps_and_interventions(prior):
    net, nan = random_network([3, 2, 1], prior=prior), np.nan
    module, probs = to_pyro(net), sbn.infer(net).probs[:, 1].reshape(2, 2, 2)
    inputs = net.prior.reshape(2, 2, 2)
    expected = np.average(probs[:, 1], weights=inputs[:, 1]) * np.average(
        probs[0], weights=inputs[0]
    )
    loss = ELBO.loss(module, no_guide, [[nan, 1, nan], [0, nan, nan]], [[1], [1]])
    assert np.exp(-loss) == pytest.approx(expected)
    loss = ELBO.loss(pyro.do(module, {"x1": torch.tensor(1)}), no_guide, None, [[1]])
    assert np.exp(-loss) == pytest.approx((inputs.sum(0) * probs[1]).sum())


@pytest.mark.parametrize("shifts", [[[0.0, 0.0, 0.0]], [[-1.0, 0.0, 1.0], [1.0, 0.5, -2.0]]])
def test_missing_real_inputs_follow_the_others(shifts):
    covariance = [[1, 0.9, 0.3], [0.9, 1, 0.5], [0.3, 0.5, 1]]
    normal = Gaussian("abc", [5, 0, 0], [2, 1, 1], shifts, covariance)
    tree = Tree([1, -1], [np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([[0.4, 0.6]])])
    inputs = [sbn.Variable("d"), *map(sbn.Real, "abc")]
    prior = Prior(inputs[:1], tree, reals=normal)
    module = to_pyro(random_network([4, 1, 1], inputs=inputs, prior=prior))
    rows = np.array([[np.nan, np.nan, 1.0, np.nan], [1, 4.0, np.nan, 0.5]])
    drawn = module(np.tile(rows, (6000, 1)))
    found = torch.stack([drawn[name].double() for name in "dabc"], -1).reshape(6000, 2, 4).numpy()
    rng, positions = np.random.default_rng(0), np.array([[-1], [1]])
    parts = prior.draw(positions, 6000, lambda r: rng.random((len(r), 6000)), rows[:, 1:])
    for row, expected in enumerate(np.concatenate(parts, axis=-1)):
        np.testing.assert_allclose(found[:, row].mean(0), expected.mean(0), atol=0.08)
        np.testing.assert_allclose(np.cov(found[:, row].T), np.cov(expected.T), atol=0.15)
    with pytest.raises(NotImplementedError, match=r"module\.guide"):
        ELBO.loss(module, no_guide, rows, [[0], [1]])
    with pytest.warns(sbn.EstimateWarning):
        posterior = module.guide(np.tile(rows[:1], (400, 1)), [[1]] * 400)
    given_y = found[:, 0][drawn["y1"][::2] == 1].mean(0)
    np.testing.assert_allclose([posterior[n].mean() for n in "dac"], given_y[[0, 1, 3]], atol=0.25)


@pytest.mark.parametrize(("sites", "what"), [("units", "weights"), ("layers", "logits")])
def test_a_bayesian_network_built_node_by_node(sites, what):
    rng = np.random.default_rng(0)
    roots = {"a": ([], [0.2, 0.3, 0.5]), "b": ([], [0.6, 0.4])}
    source = model_of(roots | {"c": (["a", "b"], rng.dirichlet(np.ones(3), (3, 2)))})
    net, table = construct_from_pgmpy(source), joint(source)
    module, y = to_pyro(net, sites, train=what), np.zeros((2, len(net.outputs)), dtype=int)
    y[1, 0] = -1
    expected = np.log(table.flat[0] * table.reshape(len(table), -1)[:, 0].sum())
    assert net.hidden_names
    assert -Trace_ELBO().loss(module, module.guide, None, y) == pytest.approx(expected)
    assert from_pyro(module) is net


@pytest.mark.parametrize("sites", ["units", "layers"])
def test_the_guide_draws_inputs_beside_one_of_a_single_state(sites):
    net = random_network([1, 1, 1], inputs=[sbn.Variable("site", ["only"]), sbn.Variable("dose")])
    module, expected = to_pyro(net, sites), sbn.query(net, "y1")[1]
    assert np.exp(-Trace_ELBO().loss(module, module.guide, None, [[1]])) == pytest.approx(expected)

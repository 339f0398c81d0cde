"""Any discrete pgmpy model in Pyro, against the product of its tables."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from pyro.infer import SVI, Predictive, TraceEnum_ELBO, infer_discrete
from pyro.infer.autoguide import AutoDelta
from pyro.nn import PyroSample

from sbn_adapters import SigmoidCPD, SoftmaxCPD, from_pyro, to_pgmpy, to_pyro
from tests.reference import random_network, seeds

ELBO = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)


def no_guide(*args, **kwargs):
    pass


def model_of(*cpds, latents=()):
    model = DiscreteBayesianNetwork()
    model.add_nodes_from(cpd.variable for cpd in cpds)
    model.add_edges_from((parent, cpd.variable) for cpd in cpds for parent in cpd.variables[1:])
    model.add_cpds(*cpds)
    model.latents = set(latents)
    return model


def random_cpd(node, parents, states, rng):
    """A table with some zeros, or weights in either of their forms."""
    size, sizes = len(states[node]), [len(states[parent]) for parent in parents]
    names = {name: states[name] for name in (node, *parents)}
    if size == 1 or rng.random() < 0.5:
        table = rng.random((size, int(np.prod(sizes)))) * (rng.random((size, 1)) < 0.8)
        table[0] += 0.01
        return TabularCPD(node, size, table / table.sum(0), parents or None, sizes or None, names)
    kind, shape = (SigmoidCPD, ()) if size == 2 and rng.random() < 0.7 else (SoftmaxCPD, (size,))
    weights = {
        parent: rng.normal(size=shape if own == 2 and rng.random() < 0.5 else (own, *shape))
        for parent, own in zip(parents, sizes, strict=True)
    }
    return kind(node, weights, rng.normal(size=shape), names)


@st.composite
def models(draw):
    rng = np.random.default_rng(draw(seeds))
    names = ["a", "A", 3, ("t", 1), "rows", "é f"][: draw(st.integers(1, 6))]
    labels = [["lo", "mid", "hi"], [2, 0, 1], [False, True]]
    states = {name: labels[rng.integers(3)][: rng.choice([1, 2, 2, 3, 3])] for name in names}
    cpds = []
    for place, node in enumerate(names):
        parents = [names[i] for i in rng.permutation(place) if rng.random() < 0.6]
        cpds.append(random_cpd(node, parents, states, rng))
    return model_of(*(cpds[i] for i in rng.permutation(len(cpds))))


def joint(model):
    """The probability of every combination, with an axis for each node."""
    axes = {node: axis for axis, node in enumerate(model)}
    terms = [(cpd.values, [axes[name] for name in cpd.variables]) for cpd in model.cpds]
    return np.einsum(*itertools.chain(*terms), list(axes.values()))


def log_likelihood(model, positions):
    table = joint(model)
    cells = [tuple(slice(None) if k < 0 else k for k in row) for row in positions]
    return sum(np.log(table[own].sum()) for own in cells)


def rows_with_gaps(model, count, rng):
    table = joint(model)
    cells = rng.choice(table.size, count, p=table.ravel())
    positions = np.transpose(np.unravel_index(cells, table.shape))
    positions[rng.random(positions.shape) < rng.choice([0, 0.4, 1], table.ndim)] = -1
    return positions


def frame_of(model, positions):
    columns = [
        [None if k < 0 else model.states[node][k] for k in column]
        for node, column in zip(model, positions.T, strict=True)
    ]
    labels = pd.Index(list(model), dtype=object, tupleize_cols=False)
    return pd.DataFrame(columns, index=labels, dtype=object).T


def assert_same(back, model, tolerance):
    assert (list(back), set(back.edges)) == (list(model), set(model.edges))
    for new, old in zip(back.cpds, model.cpds, strict=True):
        assert (type(new), new.variables) == (type(old), old.variables)
        assert new.state_names == old.state_names
        np.testing.assert_allclose(new.values, old.values, rtol=0, atol=tolerance)


@settings(max_examples=25)
@given(models())
def test_round_trip(model):
    module = to_pyro(model)
    assert_same(to_pgmpy(module), model, 0)
    # After the smallest change every CPD is built anew from the parameters.
    for parameter in module.parameters():
        parameter.data += 1e-14 * torch.randn_like(parameter)
    assert_same(from_pyro(module), model, 1e-12)


@settings(max_examples=25)
@given(models(), seeds, st.sampled_from([1, 5]))
def test_the_loss_is_the_likelihood_before_and_after_training(model, seed, count):
    positions = rows_with_gaps(model, count, np.random.default_rng(seed))
    module, frame = to_pyro(model), frame_of(model, positions)
    frame = frame.dropna(axis=1, how="all") if seed % 2 else frame
    assert module.encode(frame).tolist() == positions.tolist()
    svi = SVI(module, no_guide, pyro.optim.Adam({"lr": 0.05, "weight_decay": 1e-6}), ELBO)
    assert -svi.step(frame) == pytest.approx(log_likelihood(model, positions), abs=1e-11)
    fitted = from_pyro(module)
    assert fitted.check_model()
    loss = ELBO.loss(module, no_guide, positions)
    assert -loss == pytest.approx(log_likelihood(fitted, positions), abs=1e-11)
    assert ((joint(fitted) == 0) == (joint(model) == 0)).all()


def sprinkler():
    return model_of(
        TabularCPD("rain", 2, [[0.8], [0.2]]),
        TabularCPD("hose", 2, [[0.5, 1.0], [0.5, 0.0]], ["rain"], [2]),
        SigmoidCPD("wet", {"rain": 4.0, "hose": 3.0}, -2.0),
    )


def test_missing_cells_are_drawn_and_filled_ones_kept():
    module, table = to_pyro(sprinkler()), joint(sprinkler())
    data = torch.tensor([[-1, -1, 1], [0, 1, -1]]).repeat(5000, 1)
    sites = infer_discrete(module, first_available_dim=-2)(data)
    shares = torch.stack([sites[node] for node in module.nodes], -1).view(-1, 2, 3).double().mean(0)
    wet = table[..., 1] / table[..., 1].sum()
    expected = [[wet[1].sum(), wet[:, 1].sum(), 1], [0, 1, table[0, 1, 1] / table[0, 1].sum()]]
    np.testing.assert_allclose(shares, expected, atol=0.025)
    forward = Predictive(module, num_samples=5000, parallel=True)(data[:2])
    np.testing.assert_allclose(forward["rain"].double().mean(0), [0.2, 0], atol=0.025)


def test_marginals_of_one_row():
    table = joint(sprinkler())[..., 1]
    marginals = ELBO.compute_marginals(to_pyro(sprinkler()), no_guide, pd.DataFrame({"wet": [1]}))
    np.testing.assert_allclose(marginals["rain"].probs.detach(), table.sum(1) / table.sum())


def test_more_latent_nodes_than_a_tensor_has_axes():
    step = np.array([[0.99, 0.03], [0.01, 0.97]])
    links = [TabularCPD(i, 2, step, [i - 1], [2]) for i in range(1, 81)]
    leaves = [TabularCPD(f"leaf{i}", 2, step, [0], [2]) for i in range(70)]
    module = to_pyro(model_of(TabularCPD(0, 2, [[0.4], [0.6]]), *links, *leaves))
    frame = pd.DataFrame({80: [0, 1], "leaf3": [1, None]})
    far = np.linalg.matrix_power(step, 80) * [0.4, 0.6]
    expected = np.log(far[0] @ step[1] * far[1].sum())
    assert -ELBO.loss(module, no_guide, frame) == pytest.approx(expected, rel=1e-12)


def test_a_prior_on_a_table_and_a_frozen_one():
    module = to_pyro(sprinkler())
    module.cpd("rain").probs = PyroSample(dist.Dirichlet(torch.tensor([3.0, 3.0]).double()))
    module.cpd("wet").requires_grad_(False)
    guide = AutoDelta(pyro.poutine.block(module, hide=["hose"]))
    data = torch.tensor([[1, -1, 1]] * 5 + [[0, -1, 0]])
    svi = SVI(module, guide, pyro.optim.Adam({"lr": 0.1}), ELBO)
    for _ in range(100):
        svi.step(data)
    (probs,) = guide.median().values()
    np.testing.assert_allclose(probs, [0.3, 0.7], atol=0.01)
    assert module.cpd("wet").weights.tolist() == [[4.0], [3.0]]


def test_batches_are_scaled_to_all_rows():
    data = np.array([[-1, 0, 1]] * 12)
    loss = ELBO.loss(to_pyro(sprinkler(), subsample_size=3), no_guide, data)
    assert -loss == pytest.approx(log_likelihood(sprinkler(), data))


def test_modules_and_the_users_model_are_independent():
    model, data = sprinkler(), [[1, 0, 0]]
    module = to_pyro(model)
    before = ELBO.loss(module, no_guide, data)
    others = [to_pyro(model), copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
    SVI(module, no_guide, pyro.optim.Adam({"lr": 0.1}), ELBO).step(data)
    assert ELBO.loss(module, no_guide, data) < before
    assert [ELBO.loss(other, no_guide, data) for other in others] == [before] * 3
    assert_same(model, sprinkler(), 0)


def test_an_export_keeps_its_latents_and_is_still_an_export():
    model = to_pgmpy(random_network([1, 2, 1]))
    back = from_pyro(to_pyro(model))
    assert (back.latents, back.graph, type(back)) == (model.latents, model.graph, type(model))


def test_a_misnamed_column_does_not_pass_for_a_latent_node():
    model = sprinkler()
    frame = pd.DataFrame({"rain": [0], "wet": [1], "house": [0]})
    with pytest.raises(ValueError, match="'hose'"):
        to_pyro(model).encode(frame)
    model.latents = {"hose"}
    assert to_pyro(model).encode(frame).tolist() == [[0, -1, 1]]


def test_bad_models_are_refused():
    with pytest.raises(ValueError, match="none for 'a'"):
        to_pyro(DiscreteBayesianNetwork([("a", "b")]))
    with pytest.raises(ValueError, match="sum to 1"):
        to_pyro(model_of(TabularCPD("a", 2, [[0.5], [0.509]])))
    with pytest.raises(ValueError, match="no layers"):
        to_pyro(sprinkler(), sites="layers")
    with pytest.raises(ValueError, match="got a dict"):
        to_pyro({})


@settings(max_examples=15)
@given(models().filter(lambda model: joint(model).size > 1), seeds)
def test_under_the_guide_the_elbo_is_the_likelihood(model, seed):
    module, positions = to_pyro(model), rows_with_gaps(model, 4, np.random.default_rng(seed))
    loss = pyro.infer.Trace_ELBO().loss(module, module.guide, positions)
    assert -loss == pytest.approx(log_likelihood(model, positions), abs=1e-10)

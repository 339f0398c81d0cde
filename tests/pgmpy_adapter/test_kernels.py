import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

import sbn_pgm as sbn
from sbn_adapters import LogisticEstimator, to_pyro
from sbn_adapters.pgmpy import kernel_from_pgmpy, to_pgmpy, write_model
from tests.pgmpy_adapter.helpers import ask, model_of
from tests.reference import random_network, seeds


@settings(max_examples=20)
@given(seeds)
def test_any_model_compiles_to_its_own_joint(seed):
    rng = np.random.default_rng(seed)
    sizes, cpds, operands = rng.integers(2, 4, 6).tolist(), [], []
    for node, size in enumerate(sizes):
        parents = rng.permutation(node)[: rng.integers(3)].tolist()
        shape = [sizes[parent] for parent in parents]
        values = rng.dirichlet(np.ones(size), int(np.prod(shape))).T
        cpds.append(TabularCPD(f"v{node}", size, values, [f"v{p}" for p in parents], shape))
        operands += [values.reshape(size, *shape), [node, *parents]]
    chosen, split = rng.permutation(6)[:3].tolist(), rng.integers(1, 3)
    joint, labels = np.einsum(*operands, chosen), [f"v{node}" for node in chosen]
    kernel = kernel_from_pgmpy(model_of(*cpds), labels[:split], labels[split:])
    assert (kernel.prior[:, None] * kernel.probs).ravel() == pytest.approx(joint.ravel(), abs=1e-14)
    assert np.abs(ask(to_pgmpy(sbn.construct(kernel)), labels) - joint).max() < 1e-8


def chain(last=0.8):
    states = {name: ["no", "yes"] for name in "abc"}
    return model_of(
        TabularCPD("a", 2, [[0.25], [0.75]], state_names=states),
        TabularCPD("b", 2, [[1, 0.5], [0, 0.5]], ["a"], [2], states),
        TabularCPD("c", 2, [[0.6, 0.2], [0.4, last]], ["b"], [2], states),
    )


def test_impossible_inputs_are_pooled_and_reported(tmp_path):
    write_model(chain(), tmp_path / "chain.bifxml")
    with pytest.warns(sbn.DataWarning, match="pooled"):
        kernel = kernel_from_pgmpy(tmp_path / "chain.bifxml", ["a", "b"], "c")
    assert kernel.empty_inputs == (("no", "yes"),)
    assert kernel.probs[:, 1] == pytest.approx([0.4, 0.55, 0.4, 0.8])
    assert kernel.prior == pytest.approx([0.25, 0, 0.375, 0.375])


CELLS = {
    "bins": pd.cut([1, 5, 9], 3),
    "float32": np.float32([0.1, 0.2, 0.7]),
    "numbers as text": ["0.0", "1.0", "2.5"],
    "doubled spaces": ["a  b", "c", "d"],
    "dates": pd.to_datetime(["2020-01-01", "2020-02-01", "2020-03-01"]),
}


@pytest.mark.parametrize("kind", CELLS)
def test_the_cells_that_a_model_was_fitted_to_are_its_states(kind):
    rows = pd.DataFrame({"x": CELLS[kind]}).iloc[[0, 0, 1, 1, 1, 2]].assign(y=[0, 1, 0, 1, 1, 1])
    # pgmpy's own estimators refuse dates.
    for estimator in [LogisticEstimator()] + [None] * (kind != "dates"):
        model = DiscreteBayesianNetwork([("x", "y")]).fit(rows, estimator)
        positions = np.array([[0, 0, 1, 1, 1, 2], rows["y"]])
        assert (to_pyro(model).encode(rows).numpy() == positions.T).all()
        net = sbn.construct(kernel_from_pgmpy(model, ["x"], ["y"]))
        expected = model.get_cpds("y").values[positions[1], positions[0]]
        assert np.exp(sbn.log_prob(net, rows)).tolist() == pytest.approx(expected, abs=1e-9)
        assert (to_pyro(net).encode(rows)[0].numpy().ravel() == positions[0]).all()


def test_no_inputs():
    assert kernel_from_pgmpy(chain(), [], ["c"]).probs[0] == pytest.approx([0.45, 0.55])


def test_a_column_that_pgmpy_lets_pass():
    assert chain(0.809).check_model()
    with pytest.raises(ValueError, match=r"'c'.*1\.009"):
        kernel_from_pgmpy(chain(0.809), ["a"], ["c"])


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [(["aa"], ["c"], "Did you mean 'a'"), (["a"], ["a"], "distinct"), (["a"], [], "an output")],
)
def test_bad_names(inputs, outputs, message):
    with pytest.raises(ValueError, match=message):
        kernel_from_pgmpy(chain(), inputs, outputs)


def test_too_large_to_eliminate():
    with pytest.raises(sbn.TooLargeError, match="GiB"):
        kernel_from_pgmpy(to_pgmpy(random_network([1, 15, 15, 15, 1])), ["x1"], ["y1"])

"""Wide lookup networks, whose exports read groups of units through a node that says which is on."""

import numpy as np
import pytest
from pgmpy.inference import VariableElimination

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy, from_pgmpy, read_model, to_pgmpy, write_model
from sbn_pgm.errors import TooLargeError
from tests.bayesian_networks import model_of, shipped


def wide_source():
    rng, sizes = np.random.default_rng(0), {"a": 5, "b": 4, "c": 7, "d": 3}
    tables = {name: ([], rng.dirichlet(np.ones(size))) for name, size in sizes.items()}
    return model_of(tables | {"y": (list("abcd"), rng.dirichlet(np.ones(3), (5, 4, 7, 3)))})


@pytest.mark.filterwarnings("ignore:Files hold only text")
def test_a_wide_piece_answers_as_its_source_and_comes_back(tmp_path):
    source = wide_source()
    net = construct_from_pgmpy(source)
    write_model(net, tmp_path / "wide.bifxml")
    model, question = read_model(tmp_path / "wide.bifxml"), (["a", "c"], {"y": "s2", "b": "s1"})
    assert any(node.endswith("_which") for node in model.latents)
    found, wanted = (VariableElimination(m).query(*question).values for m in (model, source))
    np.testing.assert_allclose(found, wanted, rtol=1e-10)
    back = from_pgmpy(model)
    assert back.wiring == net.wiring
    assert np.array_equal(back.parameters, net.parameters)


def test_a_wide_layered_lookup_network():
    table = np.random.default_rng(1).dirichlet(np.ones(2), 2**10)
    model = to_pgmpy(sbn.construct(table, "lookup"))
    given = {f"x{k + 1}": int(bit) for k, bit in enumerate(f"{617:010b}")}
    np.testing.assert_allclose(VariableElimination(model).query(["y1"], given).values, table[617])


@pytest.mark.parametrize("name", ["hepar2", "hailfinder"])
def test_the_shipped_networks_export_with_every_unit(name):
    net = construct_from_pgmpy(shipped(name))
    assert set(net.hidden_names) <= to_pgmpy(net).latents


def test_units_that_may_be_on_together_get_no_selector():
    with pytest.raises(TooLargeError, match="no small exact form"):
        to_pgmpy(construct_from_pgmpy(wide_source(), tolerance=1e-3))


def test_an_edited_selector_is_refused():
    model = to_pgmpy(construct_from_pgmpy(wide_source()))
    cpd = next(cpd for cpd in model.cpds if cpd.variable.endswith("_which"))
    cpd.values = cpd.values[::-1]
    with pytest.raises(ValueError, match="which of its units is on"):
        from_pgmpy(model)

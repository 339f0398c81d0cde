import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

import sbn_pgm as sbn
from sbn_pgm.model import Wiring
from sbn_pgm.model.arrays import distinct_rows
from sbn_pgm.model.coding import all_positions, states_of_codes
from sbn_pgm.model.schema import decode, encode
from tests.reference import networks, random_kernel, random_network

LEVEL = sbn.Variable("level", ["low", "mid", "high"])
LAYER = (np.ones((1, 1)), [0.0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sbn.Variable("a", []), "at least one state"),
        (lambda: sbn.Variable("a", "yes"), "list of states"),
        (lambda: sbn.Variable("a", ["x", "x"]), "'x' more than once"),
        (lambda: sbn.Variable("a", [np.nan]), "finite numbers"),
        (lambda: sbn.Variable(None), "as a name"),
        (lambda: sbn.Kernel([[0.5, 0.5], [0.5, 0.6]]), "row 1 sums to 1.1"),
        (lambda: sbn.Kernel([[1.5, -0.5]]), r"non-negative.*-0.5 at index \[0, 1\]"),
        (lambda: sbn.Kernel([[np.nan, 1]]), "finite probabilities, got nan"),
        (lambda: sbn.Kernel([[1, 0], [1]]), "real numbers"),
        (lambda: sbn.Kernel([0.2, 0.3, 0.5]), "power of two.*got 3"),
        (lambda: sbn.Kernel(np.full((2, 2, 2), 0.5)), r"shape \(2, 2, 2\)"),
        (lambda: sbn.Kernel([0.5, 0.5], outputs=[LEVEL]), r"\(1, 3\).*got \(1, 2\)"),
        (lambda: sbn.Kernel([0.5, 0.5], outputs=["y"]), r"Variable\(name, states\)"),
        (lambda: sbn.Kernel(np.eye(3), [LEVEL], [LEVEL]), "distinct variable names"),
        (lambda: sbn.Kernel([1.0]), "at least two states"),
        (lambda: sbn.Kernel(np.eye(2), prior=[1.0]), "prior with 2 entries"),
        (lambda: sbn.Kernel(np.broadcast_to(0.5, (2**40, 2))), "limit is 2\\^26"),
        (lambda: sbn.Network([]), "at least one"),
        (lambda: sbn.Network([(np.ones((2, 1)), [0])]), r"layer 1.*\(2, 1\) and \(1,\)"),
        (lambda: sbn.Network([LAYER, (np.ones((1, 2)), [0])]), "1 columns.*layer 2"),
        (lambda: sbn.Network([(sparse.csr_array([[np.inf]]), [0])]), "finite weights in layer 1"),
        (lambda: sbn.Network([LAYER], outputs=[LEVEL]), "take 1 bits, got 2"),
        (lambda: sbn.Network([LAYER, LAYER], inputs=[sbn.Variable("h1_1")]), "hidden unit"),
        (lambda: Wiring([1, 1, 1], [0], [2]), "no inputs"),
        (lambda: sbn.JointPrior([LEVEL], [[0], [0]], [0.5, 0.5]), "repeats"),
        (lambda: sbn.IndependentPrior([LEVEL], [[0.5, 0.5]]), "shapes"),
    ],
)
def test_bad_input_is_refused_with_what_was_expected(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "clone", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_values_are_immutable(clone):
    net, kernel = clone(random_network([2, 3, 2])), clone(random_kernel(1, 1))
    assert (net, kernel) == (random_network([2, 3, 2]), random_kernel(1, 1))
    layer = net.layers[0]
    for array in kernel.probs, kernel.prior, net.parameters, layer.bias, layer.weight.data:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    for value in net, kernel, LEVEL:
        with pytest.raises(AttributeError):
            value.name = "other"


def test_the_callers_arrays_are_copied_and_left_writeable():
    probs, weight = np.eye(2), sparse.csr_array(np.ones((1, 1)))
    kernel, net = sbn.Kernel(probs), sbn.Network([(weight, [0])])
    probs[0], weight.data[0] = 0.5, 7
    assert kernel.probs[0, 0] == net.parameters[0] == 1


@given(networks())
def test_a_network_is_rebuilt_from_its_layers(net):
    assert sbn.Network(net.layers, net.inputs, net.outputs, net.prior) == net.with_prior(net.prior)
    assert [layer.weight.shape for layer in net.layers] == list(
        zip(net.widths[1:], net.widths[:-1], strict=True)
    )


def test_memory_follows_the_connections():
    net = sbn.Network(
        [
            (sparse.eye_array(10**5, 1), np.zeros(10**5)),
            (sparse.eye_array(10**5), np.zeros(10**5)),
            (sparse.eye_array(1, 10**5), [0]),
        ]
    )
    assert len(pickle.dumps(net)) < 10**7


def test_bits_spell_positions_and_unused_codes_count_as_the_last_state():
    variables = [LEVEL, sbn.Variable("only", ["one"]), sbn.Variable("flag")]
    positions = all_positions(variables)
    assert states_of_codes(variables).tolist() == [0, 1, 2, 3, 4, 5, 4, 5]
    np.testing.assert_array_equal(encode(variables, decode(variables, positions)), positions)


def test_bit_probs_pads_both_sides():
    kernel = sbn.Kernel(np.eye(3), [sbn.Variable("x", range(3))], [LEVEL])
    assert kernel.bit_probs().tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]]


def test_cells_match_states_as_people_type_them():
    frame = pd.DataFrame({" Level": ["HIGH ", "?", None, "low"], "flag": ["1", 0.0, "", True]})
    positions = encode([LEVEL, sbn.Variable("flag")], frame)
    assert positions.tolist() == [[2, 1], [-1, 0], [-1, -1], [0, 1]]
    with pytest.raises(ValueError, match="Unknown state"):
        sbn.Variable("case", ["ab", "AB"]).index("Ab")


def test_counts_become_a_kernel_and_empty_rows_are_pooled_and_reported():
    with pytest.warns(sbn.DataWarning, match=r"1 input combination.*\('mid',\)"):
        kernel = sbn.Kernel.from_counts([[3, 1], [0, 0], [0, 4]], [LEVEL])
    np.testing.assert_allclose(kernel.probs, [[0.75, 0.25], [3 / 8, 5 / 8], [0, 1]])
    assert (kernel.prior.tolist(), kernel.empty_inputs) == ([0.5, 0, 0.5], (("mid",),))


def test_the_two_forms_of_prior_agree():
    variables = (LEVEL, sbn.Variable("flag"))
    independent = sbn.IndependentPrior(variables, [[0.25, 0, 0.75], [0.5, 0.5]])
    joint = sbn.JointPrior(variables, all_positions(variables), independent.dense())
    assert independent == joint != sbn.IndependentPrior(variables)
    for prior in independent, joint:
        positions, logs = prior.support([0], {1: 1})
        assert positions.tolist() == [[0, 1], [2, 1]]
        np.testing.assert_allclose(np.exp(logs), [0.125, 0.375])


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=9),
        elements=st.sampled_from([0.0, -0.0, 3.0, 6.0, np.inf]),
    )
)
def test_distinct_rows_matches_a_dict(table):
    rows = list(map(tuple, table.tolist()))
    seen = list(dict.fromkeys(rows))
    first, numbers = distinct_rows(table)
    assert first.tolist() == [rows.index(row) for row in seen]
    assert numbers.tolist() == [seen.index(row) for row in rows]


def test_names_are_shown_and_stay_text_in_html():
    variable = sbn.Variable("<b>&", ["<script>", "ok"])
    for value in sbn.Kernel([0.5, 0.5], outputs=[variable]), sbn.Network([LAYER], None, [variable]):
        assert "p(<b>&" in repr(value)
        assert "&lt;b&gt;&amp;" in value._repr_html_()
        assert "<script>" not in value._repr_html_()


def test_the_coal_miners_are_all_there():
    frame = sbn.datasets.coal_miners()
    assert (len(frame), frame["Freq"].sum()) == (36, 18_282)
    assert (
        frame.set_index(["Age", "Breathless", "Wheeze"]).at[("60-64", "yes", "no"), "Freq"] == 106
    )

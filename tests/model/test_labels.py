"""Tables with labels, and other targets that are not plain arrays."""

import numpy as np
import pandas as pd
import pytest
import torch

import sbn_pgm as sbn
from tests.bayesian_networks import model_of

DOSE, CURED = sbn.Variable("dose", ["low", "mid", "high"]), sbn.Variable("cured", ["yes", "no"])
ROWS = pd.DataFrame(
    {
        "dose": ["low"] * 4 + ["mid"] * 2 + ["high"] * 4,
        "cured": ["yes", "no", "no", "no", "yes", "no", "yes", "yes", "yes", "yes"],
    }
)
PROBS = [[0.25, 0.75], [0.5, 0.5], [1, 0]]


@pytest.mark.parametrize(
    "counts",
    [
        pd.crosstab(ROWS.dose, ROWS.cured),
        pd.crosstab(ROWS.dose.to_numpy(), ROWS.cured.to_numpy()),
        ROWS.value_counts(),
        ROWS[["cured", "dose"]].value_counts(),
    ],
)
def test_counts_are_matched_by_label(counts):
    kernel = sbn.Kernel.from_counts(counts, [DOSE], [CURED])
    assert (kernel.probs.tolist(), kernel.prior.tolist()) == (PROBS, [0.4, 0.2, 0.4])


def test_labels_name_the_variables():
    kernel = sbn.Kernel(pd.crosstab(ROWS.dose, ROWS.cured, normalize="index"))
    assert kernel.distance(sbn.Kernel(PROBS, [DOSE], [CURED])) == 0
    shares = sbn.Kernel(ROWS.cured.value_counts(normalize=True))
    assert (shares.outputs, shares.probs.tolist()) == ((CURED,), [[0.6, 0.4]])


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ([], [CURED]),
        ([DOSE], [CURED]),
        ([DOSE, sbn.Variable(7, [True, None])], [CURED, sbn.Variable("y")]),
    ],
)
def test_a_kernel_comes_back_from_its_frame(inputs, outputs):
    rows, columns = (int(np.prod([v.size for v in side])) for side in (inputs, outputs))
    kernel = sbn.Kernel(np.random.default_rng(0).dirichlet(np.ones(columns), rows), inputs, outputs)
    frame = kernel.to_frame()
    assert sbn.Kernel(frame) == sbn.Kernel(frame.iloc[::-1, ::-1], inputs, outputs) == kernel
    assert sbn.construct(frame) == sbn.construct(kernel)
    assert kernel.distance(frame.iloc[::-1]) == 0


@pytest.mark.parametrize(
    ("table", "variables", "message"),
    [
        (pd.crosstab(ROWS.dose.replace("mid", "some"), ROWS.cured), ([DOSE], [CURED]), "some"),
        (pd.crosstab(ROWS.cured, ROWS.dose), ([DOSE], [CURED]), "Transpose"),
        (pd.crosstab(ROWS.dose, ROWS.cured, margins=True), (), "totals"),
        (pd.Series([1, 2], ["yes", "Yes"]), ([], [CURED]), "once"),
    ],
)
def test_labels_that_do_not_match(table, variables, message):
    with pytest.raises(ValueError, match=message):
        sbn.Kernel.from_counts(table, *variables)


def test_other_targets_work_or_name_the_call_that_does():
    model = model_of({"a": ([], [0.333] * 3), "b": (["a"], PROBS)})
    net = sbn.construct(model.get_cpds("b"))
    assert sbn.query(net, "b", {"a": "s0"})["s1"] == pytest.approx(0.75)
    assert sbn.Kernel(model.get_cpds("a")).probs[0] == pytest.approx(1 / 3)
    tensor = torch.zeros(2, 2, requires_grad=True).softmax(-1)
    assert sbn.construct(tensor) == sbn.construct([[0.5, 0.5]] * 2)
    with pytest.raises(ValueError, match="construct_from_pgmpy"):
        sbn.construct(model)
    with pytest.raises(ValueError, match=r"infer\(net\)"):
        sbn.infer(net).distance(net)

import io
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import sbn_pgm as sbn
from sbn_adapters import fit
from sbn_pgm import plots
from sbn_pgm.constructions.schedules import SCHEDULES
from tests.reference import enumerate_probs, random_kernel, random_network

AWKWARD = r"$\frac{$"
TARGET = sbn.Kernel(
    [[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]],
    [sbn.Variable(AWKWARD, ["_a", AWKWARD])],
    [sbn.Variable(f"_{AWKWARD}", [None, AWKWARD, "<b>"])],
)
NET = sbn.construct(TARGET, max_weight=12)
EFFECT_COLUMNS = "input input_state output output_state estimate low high"
PICTURES = {
    "network": (NET,),
    "kernel": (TARGET,),
    "difference": (TARGET, NET),
    "comparison": (TARGET, NET),
    "flow": (NET, {AWKWARD: AWKWARD}),
    "error_curve": (TARGET, [10, 20]),
    "spectrum": (3, 2),
    "effects": (
        pd.DataFrame([[f"_{AWKWARD}", None] * 2 + [0, -1, 1]], columns=EFFECT_COLUMNS.split()),
    ),
    "profiles": (NET, "h1_1"),
    "training": ({f"_{AWKWARD}": [3.0, 2.0, 1.5]},),
}


@pytest.mark.parametrize("name", plots.__all__)
def test_each_picture_draws_on_its_axes_and_keeps_names_as_text(name):
    settings = dict(matplotlib.rcParams)
    figure, ax = pyplot.subplots()
    assert getattr(plots, name)(*PICTURES[name], ax=ax) is ax
    figure.savefig(io.BytesIO())  # Would fail if AWKWARD were read as mathematics.
    assert pyplot.get_fignums() == [figure.number]
    assert {**matplotlib.rcParams, "backend": 0} == {**settings, "backend": 0}
    if name not in ("error_curve", "spectrum"):
        assert f"_{AWKWARD}" in [text.get_text() for text in figure.findobj(Text)]


def test_the_curves_show_the_real_figures():
    bound, error = plots.error_curve(TARGET, [12, 30]).lines
    assert bound.get_ydata()[0] == NET.error_bound
    assert error.get_ydata()[0] == pytest.approx(
        np.abs(enumerate_probs(NET) - TARGET.probs).sum(1).max() / 2
    )


def test_the_spectrum_has_every_schedule_and_the_lookup_network():
    lines = {line.get_label(): line.get_xydata().tolist() for line in plots.spectrum(3, 2).lines}
    assert set(lines) == {*SCHEDULES, "lookup"}
    for name, (first, *_) in lines.items():
        options = {"method": name} if name == "lookup" else {"j": 0, "schedule": name}
        hidden = sbn.construct(random_kernel(3, 2), **options).widths[1:-1]
        assert first == [max(hidden), len(hidden)]


def test_training_curves_show_held_out_losses_at_their_steps():
    run = SimpleNamespace(losses=[3, 2], held_out_losses=pd.Series({0: 4.0, 2: 2.5}), best_step=2)
    ax = plots.training(run)
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[0, 3], [1, 2]],
        [[0, 4], [2, 2.5]],
    ]
    assert ax.collections[0].get_offsets().tolist() == [[2, 2.5]]


@pytest.mark.parametrize("estimator", ["exact", "sampled"])
def test_the_curve_of_a_fit_says_whether_it_is_an_estimate(estimator):
    rows = sbn.sample(random_network([2, 2]), 60, seed=0)
    options = {"hidden": [2], "estimator": estimator, "max_steps": 120, "held_out": 0.3, "seed": 0}
    result = fit(rows, ["x1", "x2"], ["y1", "y2"], **options)
    ax, note = plots.training(result), " (estimated)" * (estimator == "sampled")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), result.losses)
    assert [text.get_text() for text in ax.get_legend().texts] == [
        f"training{note}",
        f"held out{note}",
    ]


@pytest.mark.parametrize("name", ["kernel", "difference", "comparison", "flow"])
@pytest.mark.parametrize("given", [{"sex": 0}, {"sex": 0, "age": np.nan}])
def test_a_real_input_left_open_is_named(name, given):
    net = random_network([2, 2, 1], inputs=[sbn.Variable("sex"), sbn.Real("age")])
    with pytest.raises(ValueError, match=r"real input\(s\) 'age'"):
        getattr(plots, name)(*[net] * (1 + (name in ("difference", "comparison"))), given)


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="one value for each input in given, also for 'x2'"):
        plots.flow(random_network([2, 1]), {"x1": 0})
    with pytest.raises(ValueError, match="over the target's variables"):
        plots.comparison(TARGET, random_kernel(1, 1))
    with pytest.raises(ValueError, match="Unknown input: got 'y1'"):
        plots.comparison(TARGET, NET, {"y1": 0})
    with pytest.raises(ValueError, match="Unknown output: got 'y7'"):
        plots.kernel(TARGET, outputs="y7")
    with pytest.raises(sbn.TooLargeError, match="too many states"):
        plots.flow(random_network([0, 64, 1]))
    with pytest.raises(sbn.TooLargeError, match="heat map"):
        plots.kernel(random_network([72, 2, 2]))
    with pytest.raises(sbn.TooLargeError, match="to draw"):
        plots.network(sbn.construct(random_kernel(10, 8), "lookup"))
    with pytest.raises(ValueError, match="sequence of losses, got a Network"):
        plots.training(NET)
    assert not pyplot.get_fignums()

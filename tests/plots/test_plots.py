import io
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from matplotlib.text import Text

import sbn_pgm as sbn
from sbn_pgm import plots
from sbn_pgm.model.coding import all_positions
from sbn_pgm.plots.diagram import roles
from sbn_pgm.plots.ribbons import moving_mass
from tests.reference import enumerate_probs, networks, random_kernel, random_network

AWKWARD = r"$\frac{$"
TARGET = sbn.Kernel(
    [[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]],
    [sbn.Variable(AWKWARD, ["_a", AWKWARD])],
    [sbn.Variable(f"_{AWKWARD}", [None, AWKWARD, "<b>"])],
)
NET = sbn.construct(TARGET, max_weight=12)
PICTURES = {
    "network": (NET,),
    "kernel": (TARGET,),
    "difference": (TARGET, NET),
    "comparison": (TARGET, NET),
    "flow": (NET, {AWKWARD: AWKWARD}),
    "error_curve": (TARGET, [10, 20]),
    "spectrum": (3, 2),
    "training": ({f"_{AWKWARD}": [3.0, 2.0, 1.5]},),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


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


def test_the_roles_in_the_papers_example():
    net = sbn.construct(random_kernel(2, 2), j=2, schedule="overlaid")
    assert Counter(roles(net)) == {"input": 2, "gate": 4, "sharing unit": 8, "copy": 4, "output": 2}
    assert len(plots.network(net).patches) == 4


@pytest.mark.parametrize(
    "net",
    [
        sbn.construct(random_kernel(2, 3), "shallow"),
        sbn.construct(random_kernel(2, 3), "shallow-tuned"),
        sbn.construct(random_kernel(0, 1), "shallow-tuned"),
        sbn.construct(random_kernel(0, 2)),
        random_network([2, 1]),
        random_network([3, 5, 4, 2], density=0.5),
    ],
    ids=lambda net: str(net.widths),
)
def test_every_unit_and_connection_is_drawn_once(net):
    ax = plots.network(net)
    places = {tuple(xy) for line in ax.lines for xy in line.get_xydata()}
    lines = [own for own in ax.collections if isinstance(own, LineCollection)]
    assert len(places) == net.wiring.units
    assert sum(len(own.get_segments()) for own in lines) == net.wiring.connections


def test_the_heat_maps_show_target_result_and_difference():
    result = enumerate_probs(NET)
    shown = [panel.images[0].get_array() for panel in plots.comparison(TARGET, NET).child_axes]
    np.testing.assert_allclose(shown[:2], [TARGET.probs, result], atol=1e-12)
    assert (
        "×1e−3"
        in plots.difference(
            TARGET,
            sbn.Kernel(TARGET.probs + np.array([0.002, -0.002, 0]), TARGET.inputs, TARGET.outputs),
        ).get_title()
    )
    gaps = result - TARGET.probs
    np.testing.assert_allclose(shown[2] / np.abs(shown[2]).max(), gaps / np.abs(gaps).max())


@given(networks())
def test_the_mass_is_conserved_and_ends_as_the_output_distribution(net):
    steps, _ = moving_mass(net, all_positions(net.inputs)[-1:])
    for before, after in pairwise(steps):
        np.testing.assert_allclose(before.sum(axis=0), after.sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(steps[-1].sum(axis=0), enumerate_probs(net)[-1], atol=1e-5)


def test_a_gray_schedule_moves_mass_between_one_pair_of_rows_a_layer():
    target = random_kernel(3, 3)
    steps, _ = moving_mass(sbn.construct(target, j=3, schedule="gray"), np.array([[1, 0, 1]]))
    assert [np.count_nonzero(s - np.diag(s.diagonal())) for s in steps[1:]] == [1] * 7 + [0]
    np.testing.assert_allclose(steps[-1].sum(axis=0), target.probs[5], atol=1e-6)


def test_the_curves_show_the_real_figures():
    bound, error = plots.error_curve(TARGET, [12, 30]).lines
    assert bound.get_ydata()[0] == NET.error_bound
    assert error.get_ydata()[0] == pytest.approx(
        np.abs(enumerate_probs(NET) - TARGET.probs).sum(1).max() / 2
    )
    gray = plots.spectrum(2, 2).lines[0]
    assert gray.get_xydata().tolist() == [[4, 16], [6, 8], [8, 4]]


def test_training_curves_show_held_out_losses_at_their_steps():
    run = SimpleNamespace(losses=[3, 2, 1], held_out_losses=pd.Series({0: 4.0, 2: 2.5}))
    lines = [line.get_xydata().tolist() for line in plots.training(run).lines]
    assert lines == [[[0, 3], [1, 2], [2, 1]], [[0, 4], [2, 2.5]]]


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="a state for each input"):
        plots.flow(NET)
    with pytest.raises(ValueError, match="over the target's variables"):
        plots.comparison(TARGET, random_kernel(1, 1))
    with pytest.raises(sbn.TooLargeError, match="too many states"):
        plots.flow(random_network([0, 64, 1]))
    with pytest.raises(sbn.TooLargeError, match="heat map"):
        plots.kernel(random_network([30, 2, 2]))
    with pytest.raises(sbn.TooLargeError, match="to draw"):
        plots.network(random_network([500, 500, 1]))
    assert not pyplot.get_fignums()

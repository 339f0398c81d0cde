from collections import Counter
from itertools import combinations

import numpy as np
import pytest

import sbn_pgm as sbn
from sbn_pgm import plots
from sbn_pgm.constructions.schedules import SCHEDULES
from tests.reference import random_kernel, random_network


def marks(ax):
    """The number of units drawn under each entry of the legend."""
    units = (line for line in ax.lines if line.get_linestyle() == "None")
    return Counter(line.get_label() for line in units for _ in line.get_xdata())


def test_the_roles_in_the_papers_example():
    ax = plots.network(sbn.construct(random_kernel(2, 2), j=2, schedule="overlaid"))
    assert marks(ax) == {"input": 2, "gate": 4, "sharing unit": 8, "copy": 4, "output": 2}
    assert len(ax.patches) == 4


def test_row_choice_and_copy_units_look_different():
    ax = plots.network(sbn.construct(random_kernel(3, 3), "lookup"))
    looks = {line.get_label(): (line.get_marker(), line.get_mfc()) for line in ax.lines}
    assert len({looks[role] for role in ("row unit", "choice unit", "copy")}) == 3
    assert not ax.patches


def test_a_small_network_names_its_units_and_states():
    inputs = [sbn.Real("age"), sbn.Variable("work", ["desk", "farm", "mine"])]
    outputs = [sbn.Variable("ill"), sbn.Variable("grade", ["A", "B", "C"])]
    ax = plots.network(random_network([4, 2, 4], inputs=inputs, outputs=outputs))
    assert [text.get_text() for text in sorted(ax.texts, key=lambda text: text.xy)] == [
        *["age", "work = desk", "work = farm", "work = mine"],
        *["h1_1", "h1_2"],
        *["ill", "grade = A", "grade = B", "grade = C"],
    ]
    counts = {"real input": 1, "input": 3, "hidden unit": 2, "output": 1, "softmax output": 3}
    assert marks(ax) == counts


@pytest.mark.parametrize(
    "net",
    [
        sbn.construct(random_kernel(2, 3), "shallow"),
        sbn.construct(random_kernel(2, 3), "shallow-tuned"),
        sbn.construct(random_kernel(0, 1), "shallow-tuned"),
        sbn.construct(random_kernel(3, 2), "lookup"),
        sbn.construct(random_kernel(0, 1), "lookup"),
        sbn.construct(random_kernel(0, 2)),
        *(sbn.construct(random_kernel(2, 3), j=1, schedule=name) for name in SCHEDULES),
        random_network([2, 1]),
        random_network([0, 2]),
        random_network([3, 5, 4, 2], density=0.5),
    ],
    ids=lambda net: str(net.construction or net.widths),
)
def test_every_unit_and_connection_is_drawn_once(net):
    ax = plots.network(net)
    assert len({tuple(xy) for line in ax.lines for xy in line.get_xydata()}) == net.wiring.units
    assert sum(len(own.get_segments()) for own in ax.collections) == net.wiring.connections


def test_a_weight_is_as_strong_in_any_unit_of_measure():
    def opacities(unit):
        inputs = [sbn.Real("income", 0, 1 / unit), sbn.Variable("sex")]
        ax = plots.network(sbn.Network([([[0.3 * unit, 2.0]], [0.0])], inputs))
        return ax.collections[0].get_alpha()

    np.testing.assert_allclose(opacities(1e-4), opacities(1))
    assert opacities(1)[0] < opacities(1)[1]


@pytest.mark.parametrize(("widths", "names"), [([72, 8, 6], 86), ([20, 200, 784], 60)])
def test_names_in_a_large_network_do_not_overlap(widths, names):
    ax = plots.network(random_network(widths))
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent().padded(-1) for text in ax.texts]
    assert len(boxes) >= names
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_a_dense_layer_shows_its_largest_weights_and_says_so():
    weight = np.full((40, 40), -0.1)
    weight[:15] = 1
    ax = plots.network(sbn.Network([(weight, np.zeros(40))]))
    assert ax.get_xlabel() == "The 600 largest of 1,600 weights are drawn."
    assert "weight < 0" not in [text.get_text() for text in ax.get_legend().get_texts()]

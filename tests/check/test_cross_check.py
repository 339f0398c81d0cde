import numpy as np
import pytest
from hypothesis import given, settings

import sbn_adapters.pgmpy
import sbn_adapters.pyro
import sbn_pgm as sbn
from sbn_adapters.check import Report, Row, cross_check
from sbn_adapters.check.sampled import consistent, resolution
from sbn_adapters.pgmpy import to_pgmpy
from sbn_adapters.pgmpy.checking import pgmpy_rows
from sbn_adapters.pyro import to_pyro
from sbn_adapters.pyro.checking import pyro_counts, pyro_table
from sbn_pgm.model.coding import all_positions
from tests.pgmpy_adapter.helpers import miners
from tests.reference import enumerate_probs, networks, random_kernel, random_network


def statuses(report):
    return [row.status for row in report.rows]


def wide():
    return sbn.construct(random_kernel(3, 3), "shallow")


def test_three_engines_agree_on_the_coal_miners():
    report = cross_check(sbn.construct(miners(), j=0))
    frame = report.to_frame()
    assert report.ok
    assert frame["method"].to_dict() == dict.fromkeys(["sbn_pgm", "pgmpy", "Pyro"], "exact")
    assert frame["inputs_checked"].tolist() == [9, 9, 9]
    assert frame["difference"].max() < 1e-13


@settings(max_examples=15)
@given(networks())
def test_random_networks(net):
    assert statuses(cross_check(net, tolerance=1e-12)) == ["reference", "agrees", "agrees"]


def test_an_altered_pgmpy_weight_fails(monkeypatch):
    def altered(net):
        cpd = (model := to_pgmpy(net)).get_cpds("h1_1")
        cpd.weights = {**cpd.weights, "x1": cpd.weights["x1"] + 1e-6}
        return model

    monkeypatch.setattr(sbn_adapters.pgmpy, "to_pgmpy", altered)
    report = cross_check(random_network([2, 3, 2]))
    assert statuses(report) == ["reference", "differs", "agrees"]
    assert not report.ok
    assert not report


@pytest.mark.parametrize(
    ("make", "change", "method"),
    [(lambda: random_network([2, 3, 2]), 1e-6, "exact"), (wide, 2, "sampled")],
)
def test_an_altered_pyro_weight_fails(monkeypatch, make, change, method):
    def altered(net):
        module = to_pyro(net)
        module.weights.data[2] += change
        return module

    monkeypatch.setattr(sbn_adapters.pyro, "to_pyro", altered)
    report = cross_check(make(), seconds=3)
    assert statuses(report) == ["reference", "agrees", "differs"]
    assert (report.ok, report.rows[2].method) == (False, method)


def test_outside_engines_never_call_ours(monkeypatch):
    net = random_network([2, 3, 2])
    x, expected = all_positions(net.inputs), enumerate_probs(net)
    monkeypatch.delattr("sbn_pgm.inference.exact.planning.Job.__post_init__")
    monkeypatch.delattr("sbn_pgm.inference.exact.planning.Job.__init__")
    with pytest.raises(TypeError):
        sbn.infer(net)
    rows = pgmpy_rows(to_pgmpy(net), net.inputs, net.outputs, x, 10, 2**30)
    assert rows == pytest.approx(expected, abs=1e-14)
    assert pyro_table(to_pyro(net)) == pytest.approx(expected, abs=1e-14)
    assert consistent(pyro_counts(to_pyro(net), x, 1000, 0), expected, 0)


def test_wide_network_is_sampled_and_says_so():
    report = cross_check(wide(), seconds=3)
    assert statuses(report) == ["reference", "agrees", "agrees"]
    assert [row.method for row in report.rows] == ["exact", "exact", "sampled"]
    assert "sampled" in repr(report)


def test_pgmpys_memory_is_judged_first():
    report = cross_check(random_network([1, 12, 12, 12, 1]), max_memory=2**27, seconds=5)
    assert report.rows[1].status == "not run"
    assert "GiB" in report.rows[1].note


def test_many_inputs_are_checked_in_part():
    report = cross_check(random_network([30, 3, 1], density=0.2), seconds=1)
    assert statuses(report) == ["reference", "agrees", "agrees"]
    assert all("of 1,073,741,824 input combinations" in row.note for row in report.rows)


@pytest.mark.parametrize("widths", [[2, 40, 40, 2], [2, 3, 40]])
def test_our_own_engine_cannot_run(widths):
    report = cross_check(random_network(widths))
    assert statuses(report) == ["not run"] * 3
    assert not report.ok
    assert all(row.note for row in report.rows)


def test_ok_needs_an_outside_engine_and_html_is_escaped():
    report = Report((Row("sbn_pgm", "reference"), Row("pgmpy", "not run", note="<b>'x'")))
    assert not report.ok
    assert "&lt;b&gt;" in report._repr_html_()


def test_statistical_test():
    rng = np.random.default_rng(0)
    probs = rng.dirichlet(np.full(16, 0.1), 2000)
    assert consistent(rng.multinomial(5000, probs), probs, 0)
    half, gap = np.array([[0.5, 0.5]]), int(10**4 * resolution(10**4, 2)) + 1
    assert not consistent(np.array([[5000 + gap, 5000 - gap]]), half, 0)
    assert consistent(np.array([[4995 + gap, 5005 - gap]]), half, 0)
    # A rare cell is judged on its own scale.
    assert not consistent(np.array([[9990, 10]]), np.array([[1 - 1e-7, 1e-7]]), 1e-10)


def test_bad_arguments():
    with pytest.raises(ValueError, match="Expected a Network"):
        cross_check(random_kernel(1, 1))
    with pytest.raises(ValueError, match="tolerance"):
        cross_check(random_network([1, 1]), tolerance=float("nan"))

import itertools

import numpy as np
import pandas as pd
import pgmpy
import pytest
import torch
from hypothesis import given, settings

import sbn_pgm as sbn
from sbn_adapters.check import Report, Row, by_pgmpy, by_pyro, cross_check
from sbn_adapters.check.sampled import Events, alike, consistent, resolution
from sbn_adapters.pgmpy import construct_from_pgmpy, to_pgmpy
from sbn_adapters.pyro import to_pyro
from sbn_pgm.model.coding import all_positions
from tests.bayesian_networks import random_source
from tests.check.helpers import pgmpy_answers, pyro_answers
from tests.graph_reference import diagnosis, models, random_model
from tests.pgmpy_adapter.helpers import miners
from tests.reference import enumerate_probs, networks, random_frame, random_kernel, random_network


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


@settings(max_examples=12)
@given(networks(categorical=True) | networks(max_width=3, categorical=True, reals=True))
def test_random_networks(net):
    assert statuses(cross_check(net, tolerance=1e-12)) == ["reference", "agrees", "agrees"]


def test_an_altered_pgmpy_weight_fails(monkeypatch):
    def altered(net):
        cpd = (model := to_pgmpy(net)).get_cpds("h1_1")
        cpd.weights = {**cpd.weights, "x1": cpd.weights["x1"] + 1e-6}
        return model

    monkeypatch.setattr(by_pgmpy, "to_pgmpy", altered)
    report = cross_check(random_network([2, 3, 2]))
    assert statuses(report) == ["reference", "differs", "agrees"]
    assert not report.ok
    assert not report


@pytest.mark.parametrize(
    ("make", "change", "method"),
    [(lambda: random_network([2, 3, 2]), 1e-6, "exact"), (wide, 2, "sampled")],
)
def test_an_altered_pyro_weight_fails(monkeypatch, make, change, method):
    def altered(net, **options):
        module = to_pyro(net, **options)
        module.weights.data[2] += change
        return module

    monkeypatch.setattr(by_pyro, "to_pyro", altered)
    report = cross_check(make(), seconds=3)
    assert statuses(report) == ["reference", "agrees", "differs"]
    assert (report.ok, report.rows[2].method) == (False, method)


def test_outside_engines_never_call_ours(monkeypatch):
    net = random_network([2, 3, 2])
    x, expected = all_positions(net.inputs), enumerate_probs(net)
    monkeypatch.delattr("sbn_pgm.inference.exact.layers.job.Job.__init__")
    with pytest.raises(TypeError):
        sbn.infer(net)
    rows = pgmpy_answers(net, x)
    assert rows == pytest.approx(expected, abs=1e-14)
    assert pyro_answers(net, x) == pytest.approx(expected, abs=1e-14)
    y = by_pyro.samples(to_pyro(net, "layers"), x[[0] * 1000], 0)
    assert consistent(np.bincount(y @ [2, 1], minlength=4), 1000, expected[0], 0, 4)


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


def test_an_engine_without_time_for_all_inputs_checks_the_first(monkeypatch):
    monkeypatch.setattr("sbn_adapters.check.engines.perf_counter", itertools.count().__next__)
    monkeypatch.setattr(by_pyro, "_MAX_ENTRIES", 100)
    inputs = [sbn.Real("dose")]
    report = cross_check(random_network([1, 3, 2], inputs=inputs), seconds=5)
    assert statuses(report) == ["reference", "agrees", "agrees"]
    assert [row.inputs_checked for row in report.rows] == [16, 5, 2]
    assert [row.method for row in report.rows] == ["exact"] * 3


def test_chosen_rows_may_repeat_and_have_gaps():
    inputs = [sbn.Variable("size", ["S", "M", "L"]), sbn.Real("price", 5e4, 1e4)]
    net = random_network([4, 3, 2], scale=1e-4, inputs=inputs)
    rows = pd.DataFrame({"price": [3e4, 3e4, None, 7e4], "size": ["S", "S", "L", None], "id": 7})
    report = cross_check(net, rows=rows)
    assert statuses(report) == ["reference", "agrees", "agrees"]
    assert [(row.inputs_checked, row.note) for row in report.rows] == [(3, "")] * 3
    assert "drawn rows" in cross_check(net).rows[0].note


def test_chosen_rows_are_the_ones_checked(monkeypatch):
    net = random_network([2, 3, 2])

    def altered(net, **options):
        module = to_pyro(net, **options)
        module.weights.data[0] += 1e-3  # This weight counts only where x1 = 1.
        return module

    monkeypatch.setattr(by_pyro, "to_pyro", altered)
    frame = random_frame(net, 20)[0]
    assert [cross_check(net, rows=own).ok for _, own in frame.groupby("x1")] == [True, False]


@pytest.mark.parametrize(("d", "s"), [(0, 6), (3, 3), (5, 1)])
def test_small_lookup_networks_are_checked_exactly(d, s):
    report = cross_check(sbn.construct(random_kernel(d, s), "lookup"))
    assert [(row.status, row.method) for row in report.rows[1:]] == [("agrees", "exact")] * 2


def test_pyro_enumerates_sparse_layers_in_a_good_order():
    report = cross_check(random_network([4, 16, 16, 4], density=0.25))
    assert [(row.status, row.method) for row in report.rows[1:]] == [("agrees", "exact")] * 2


def test_a_large_lookup_network_is_checked_by_pyros_samples():
    report = cross_check(sbn.construct(random_kernel(6, 6), "lookup"), seconds=3)
    assert statuses(report) == ["reference", "not run", "agrees"]
    assert [row.method for row in report.rows] == ["exact", None, "sampled"]


def test_many_real_inputs():
    inputs = [sbn.Real(f"feature{i}", mean=i, scale=0.1) for i in range(72)]
    report = cross_check(random_network([72, 8, 6], scale=0.005, inputs=inputs))
    assert [(row.status, row.method) for row in report.rows[1:]] == [("agrees", "exact")] * 2


def test_pgmpy_set_to_float32():
    before = pgmpy.config.get_dtype()
    pgmpy.config.set_dtype("float32")
    try:
        assert statuses(cross_check(random_network([2, 3, 2]))) == ["reference", "agrees", "agrees"]
        assert pgmpy.config.get_dtype() == "float32"
    finally:
        pgmpy.config.set_dtype(before)


def test_another_default_device():
    with torch.device("meta"):
        assert statuses(cross_check(random_network([2, 3, 2]))) == ["reference", "agrees", "agrees"]


@settings(max_examples=10)
@given(models())
def test_random_graphs(source):
    assert statuses(cross_check(source.network(), tolerance=1e-12))[1:] == ["agrees", "agrees"]


def test_given_rows_are_squashed_once(monkeypatch):
    net, given_values = diagnosis().network(), []
    age = sbn.Real("age", squash=(40, 10))
    net = sbn.Network.from_parameters(
        net.graph.with_wiring(net.wiring, [net.inputs[0], age]), net.parameters
    )

    def noting(net, given, fix_inputs=sbn.Network.fix_inputs):
        given_values.extend([given["age"]] if given else [])
        return fix_inputs(net, given)

    monkeypatch.setattr(sbn.Network, "fix_inputs", noting)
    report = cross_check(net, rows=pd.DataFrame({"season": ["winter"], "age": [95]}))
    assert (statuses(report), given_values) == (["reference", "agrees", "agrees"], [95])


def linked():
    return random_model(0, inputs=1, hidden=2, outputs=40, density=1, scale=0.3).network()


def constructed():
    return construct_from_pgmpy(random_source(1, nodes=24, most_parents=2))


@pytest.mark.parametrize("make", [linked, constructed])
def test_many_outputs_are_checked_on_rows(monkeypatch, make):
    monkeypatch.setattr("sbn_adapters.check.reference._DRAWN_ROWS", 3)
    report = cross_check(net := make())
    assert [(row.status, row.method) for row in report.rows[1:]] == [("agrees", "exact")] * 2
    assert "log p(y|x), at 3 rows" in report.rows[1].note

    def altered(export):
        def call(net, **options):
            moved = net.parameters + 1e-6 * (np.arange(net.wiring.size) >= net.wiring.connections)
            return export(sbn.Network.from_parameters(net.graph, moved), **options)

        return call

    monkeypatch.setattr(by_pgmpy, "to_pgmpy", altered(to_pgmpy))
    monkeypatch.setattr(by_pyro, "to_pyro", altered(to_pyro))
    assert statuses(cross_check(net)) == ["reference", "differs", "differs"]


def test_past_our_exact_engine_samples_are_compared(monkeypatch):
    net = random_network([4, 64, 64, 2], scale=0.3)
    report = cross_check(net, seconds=3)
    assert statuses(report) == ["reference", "not run", "agrees"]
    assert [row.method for row in report.rows] == ["sampled", None, "sampled"]
    assert "by samples alone" in repr(report)

    def altered(net, **options):
        module = to_pyro(net, **options)
        module.biases.data[-1] += 3
        return module

    monkeypatch.setattr(by_pyro, "to_pyro", altered)
    assert statuses(cross_check(net, seconds=3)) == ["reference", "not run", "differs"]


def test_without_time_for_samples_nothing_is_compared():
    report = cross_check(random_network([2, 40, 40, 2]), seconds=1e-4)
    assert statuses(report) == ["not run"] * 3
    assert not report.ok
    assert "Allow at least" in report.rows[2].note


def test_ok_needs_an_outside_engine_and_html_is_escaped():
    report = Report((Row("sbn_pgm", "reference"), Row("pgmpy", "not run", note="<b>'x'")))
    assert not report.ok
    assert "&lt;b&gt;" in report._repr_html_()


def test_counts_against_probabilities():
    rng = np.random.default_rng(0)
    probs = rng.dirichlet(np.full(16, 0.1), 2000)
    assert consistent(rng.multinomial(5000, probs), 5000, probs, 0, probs.size)
    gap = int(10**4 * resolution(10**4, 1)) + 1
    assert not consistent(np.array([5000 + gap]), 10**4, 0.5, 0, 1)
    assert consistent(np.array([4995 + gap]), 10**4, 0.5, 0, 1)
    # A rare event is judged on its own scale.
    assert not consistent(np.array([10]), 10**4, 1e-7, 1e-10, 1)


def test_counts_against_counts():
    rng = np.random.default_rng(0)
    probs = rng.beta(0.2, 0.2, 50_000)
    assert alike(rng.binomial(3000, probs), rng.binomial(3000, probs), 3000, len(probs))
    gap = int(3000 * 2 * resolution(3000, 1)) + 1
    for count in range(0, 3001 - gap, 50):
        assert not alike(np.array([count]), np.array([count + gap]), 3000, 1)


def test_events_see_dependence_among_hundreds_of_outputs():
    rng = np.random.default_rng(0)
    events = Events([sbn.Variable(f"y{i}") for i in range(200)], rng)
    first, second = rng.integers(2, size=(2, 4000, 200))
    tests = len(counts := events.counts(first))
    assert alike(counts, events.counts(second), 4000, tests)
    second[:, 17] = second[:, 120]  # Every output is still a fair coin.
    assert not alike(counts, events.counts(second), 4000, tests)


def test_events_tell_apart_two_tables_of_small_entries():
    rng = np.random.default_rng(0)
    outputs = [sbn.Variable(f"y{i}") for i in range(14)]
    events, (table, other) = Events(outputs, rng), rng.dirichlet(np.ones(2**14), 2)
    probs = events.probs(table)
    for source, verdict in (table, True), (other, False):
        y = all_positions(outputs)[rng.choice(2**14, 1000, p=source)]
        assert consistent(events.counts(y, table), 1000, probs, 0, len(probs)) == verdict


def test_bad_arguments():
    with pytest.raises(ValueError, match="Expected a Network"):
        cross_check(random_kernel(1, 1))
    with pytest.raises(ValueError, match="tolerance"):
        cross_check(random_network([1, 1]), tolerance=float("nan"))
    with pytest.raises(ValueError, match="rows as a DataFrame"):
        cross_check(random_network([1, 1]), rows=[[0]])
    with pytest.raises(ValueError, match="'x1'"):
        cross_check(random_network([1, 1]), rows=pd.DataFrame({"z": [0]}))

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from scipy import stats
from scipy.special import expit, log_expit, logsumexp, softmax

import sbn_pgm as sbn
from sbn_pgm.inference.sampling.chains import Chains
from sbn_pgm.inference.sampling.gibbs import sweep_layers
from sbn_pgm.inference.threads import in_threads
from sbn_pgm.model.coding import MISSING
from tests.reference import log_outputs, networks, random_network, seeds, states


def log_joint(net, features, y):
    """log p(h, y | x) for every state of all hidden units, by plain enumeration."""
    hidden = states(sum(net.widths[1:-1]))
    parents, logs = np.tile(features, (len(hidden), 1)), 0
    layers = np.hsplit(hidden, np.cumsum(net.widths[1:-2]).astype(int))
    for (weight, bias), own in zip(net.layers[:-1], layers, strict=False):
        logs += log_expit((2 * own - 1) * (parents @ weight.toarray().T + bias)).sum(axis=1)
        parents = own
    table = log_outputs(net, parents).reshape(-1, *(v.size for v in net.outputs))
    table = table[:, *(slice(None) if position == MISSING else position for position in y)]
    return hidden, logs + logsumexp(table.reshape(len(hidden), -1), axis=1)


def sweep(net, features, y, drawn, rng, sweeps=1, **options):
    (first, first_bias), *later = net.layers
    weights = [weight.toarray() for weight, _ in later]
    biases = [features @ first.T + first_bias, *(bias for _, bias in later)]
    return sweep_layers(weights, biases, net.heads, y, drawn, rng, sweeps, **options)


def random_row(net, rng):
    y = [MISSING if rng.random() < 0.25 else rng.integers(v.size) for v in net.outputs]
    return rng.normal(size=net.d), np.array(y)


def assert_follows(drawn, probs):
    counts = np.bincount(drawn @ 2 ** np.arange(drawn.shape[1])[::-1], minlength=len(probs))
    low, high = stats.binom.interval(1 - 1e-9, len(drawn), probs.clip(0, 1))
    assert ((low <= counts) & (counts <= high)).all()


@settings(max_examples=60)
@given(networks(max_width=3, scales=(1.5, 8, 30, 1e4, 1e100), categorical=True), seeds)
def test_a_sweep_leaves_the_exact_posterior_invariant(net, seed):
    rng, count = np.random.default_rng(seed), 5000
    features, y = random_row(net, rng)
    hidden, logs = log_joint(net, features, y)
    drawn = hidden[rng.choice(len(hidden), count, p=softmax(logs))].astype(np.uint8)
    rows = np.tile(features, (count, 1)), np.tile(y, (count, 1))
    sweep(net, *rows, drawn, rng, 3)
    assert_follows(drawn, softmax(logs))


@pytest.mark.parametrize("width", [7, 5], ids=["softmax", "spare codes"])
def test_chains_reach_the_posterior_and_annealing_its_mass(width):
    outputs = [sbn.Variable("a", range(3)), sbn.Variable("b"), sbn.Variable("c", range(3))]
    net, rng = random_network([1, 3, 2, width], outputs=outputs), np.random.default_rng(0)
    y = np.tile([2, MISSING, 1], (20_000, 1))
    logs, drawn = log_joint(net, [1.0], y[0])[1], np.zeros((len(y), 5), np.int8)
    sweep(net, np.ones((len(y), 1)), y, drawn, rng, 40)
    assert_follows(drawn, softmax(logs))
    with mock.patch.object(Chains, "anneal", keeping(Chains.anneal, results := [])):
        sweep(net, np.ones((len(y), 1)), y, drawn, rng, 10, anneal=True)
    weights = np.concatenate([logs for _, logs in results])
    assert logsumexp(weights) - np.log(len(y)) == pytest.approx(logsumexp(logs), abs=0.02)


def keeping(method, results):
    """The method of `Chains`, which also lists the chains and the result of each call."""
    return lambda chains, *arguments: results.append((chains, method(chains, *arguments)))


def test_rounding_does_not_add_up_over_a_long_schedule():
    net, rng = random_network([0, 100, 800], scale=0.2), np.random.default_rng(0)
    y, betas = rng.integers(2, size=(4, 800)), np.array([1, 1, 0.1])
    with mock.patch.object(Chains, "run", keeping(Chains.run, results := [])):
        sweep(net, y[:, :0], y, np.zeros((4, 100), "u1"), rng, 0)
    ((chains, _),) = results
    before = chains.log_prob(betas)
    chains.run(np.tile(betas, (1000, 1)))
    np.testing.assert_allclose(chains.gains, chains.log_prob(betas) - before, atol=0.01)


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize(
    ("scale", "density", "outlier"),
    [(0.3, 1, 0), (20, 1, 0), (1, 0.02, 0), (1, 1, 90), (1, 1, -1e200), (300, 1, 0)],
)
def test_each_draw_of_a_wide_layer_has_the_exact_conditional(size, scale, density, outlier):
    rng, units = np.random.default_rng(0), 60
    outputs = [sbn.Variable(f"y{i}", range(size if i % 3 else 2)) for i in range(150)]
    width = sum(v.size if v.size > 2 else 1 for v in outputs)
    weight = rng.uniform(-scale, scale, (width, units)) * (rng.random((width, units)) < density)
    # Units with large weights are drawn after the others, so the outlier is the last unit's.
    weight[0, -1], bias = outlier, rng.normal(0, 2 * scale, width)
    net = sbn.Network([(np.zeros((units, 0)), np.ones(units)), (weight, bias)], [], outputs)
    y = rng.integers(-1, 2, (7, len(outputs)))
    y[:, 0] = 0
    before = rng.integers(2, size=(len(y), units), dtype=np.uint8)
    probs = sweep(net, y[:, :0], y, after := before.copy(), rng)
    assert (before != after).mean() > 0.2
    for unit in range(units):
        both = np.stack([np.hstack([after[:, :unit], before[:, unit:]])] * 2)
        both[..., unit] = [[0], [1]]
        off, on = net.heads.log_prob(both @ weight.T + bias, y)
        np.testing.assert_allclose(probs[:, unit], expit(1 + on - off), rtol=2e-3, atol=1e-250)


def swept():
    outputs = [sbn.Variable(f"y{i}", range(3)) for i in range(20)]
    net, rng = random_network([5, 40, 30, 40], outputs=outputs), np.random.default_rng(0)
    features, y = rng.normal(size=(101, 5)), rng.integers(-1, 3, (101, 20))
    drawn = np.zeros((101, 70), np.uint8)
    sweep(net, features, y, drawn, rng, 5)
    return drawn


def test_the_result_does_not_depend_on_threads_or_processes(monkeypatch):
    results = []
    for threads in 1, 2, 3, 7:
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
        with ThreadPoolExecutor(2) as callers:
            results += callers.map(lambda _: swept(), range(2))
    results += joblib.Parallel(2, backend="multiprocessing")([joblib.delayed(swept)()] * 2)
    assert results[0].any()
    assert all(np.array_equal(result, results[0]) for result in results)


def test_an_error_in_one_thread_stops_the_other_jobs(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    started = []

    def job(number):
        started.append(number)
        time.sleep(0.001)
        return 1 / (number - 5)

    assert in_threads(job, [6, 7, 9]) == [1, 0.5, 0.25]
    with pytest.raises(ZeroDivisionError):
        in_threads(job, range(5000))
    assert len(started) < 2500


def test_numba_loads_on_first_use_and_caches_current_code_wherever_it_can_write(tmp_path):
    kernels = tmp_path / "sbn_pgm/inference/sampling/kernels"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(sbn.__file__).parent, tmp_path / "sbn_pgm", ignore=ignore)
    # A file in the place of a folder stops every user from writing there, root included.
    (blocked := kernels / "__pycache__").touch()
    (kernels / "probe.py").write_text("def one():\n    return 1\n")
    program = (
        "import sys, numpy, sbn_pgm.inference.sampling.gibbs; assert 'numba' not in sys.modules\n"
        "from sbn_pgm.inference.sampling.kernels.common import compiled\n"
        "from sbn_pgm.inference.sampling.kernels.probe import one\n"
        "one = compiled(one); assert one() == 1; print(sum(one.stats.cache_hits.values()))"
    )

    def cache_hits(home):
        places = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(home)) | {"NUMBA_CACHE_DIR": ""}
        command = [sys.executable, "-c", program]
        return int(subprocess.check_output(command, cwd=tmp_path, env=os.environ | places))

    assert [cache_hits(home) for home in (blocked, tmp_path, tmp_path)] == [0, 0, 1]
    with (kernels / "lanes.py").open("a") as upgraded:
        upgraded.write("# Any change in a file that is compiled into the kernels.\n")
    assert cache_hits(tmp_path) == 0

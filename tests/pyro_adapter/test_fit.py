import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.infer import SVI
from pyro.optim import SGD, PyroOptim

import sbn_pgm as sbn
from sbn_adapters import DivergenceError, fit
from sbn_pgm.learning import parameterization
from tests.reference import enumerate_probs, random_kernel, random_network

MINERS = sbn.datasets.coal_miners()
NAMES = ["Age"], ["Breathless", "Wheeze"]
TABLE = sbn.read_table(MINERS, *NAMES, weight="Freq")
UNIFORM = sbn.Kernel(np.full((9, 4), 0.25), TABLE.inputs, TABLE.outputs)


def fit_miners(frame=MINERS, **options):
    defaults = {"weight": "Freq", "hidden": [3], "max_steps": 30, "seed": 0}
    return fit(frame, *NAMES, **defaults | options)


def interrupting(after):
    class Interrupting(torch.optim.Adam):
        steps = 0

        def step(self):
            self.steps += 1
            if self.steps > after:
                raise KeyboardInterrupt
            super().step()

    return PyroOptim(Interrupting, {"lr": 0.1})


def noise(rows, columns, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).integers(2, size=(rows, columns)))


def test_defaults_match_a_kernel_even_where_its_prior_is_zero():
    target = sbn.Kernel(random_kernel(2, 2).probs, prior=[0.5, 0.3, 0.2, 0])
    result = fit(target, hidden=[6], seed=0)
    assert (result.estimator, result.stopped) == ("exact", "converged")
    assert sbn.infer(result.network).distance(target) < 1e-3
    np.testing.assert_array_equal(result.network.prior, target.prior)


def test_a_small_table_of_single_rows_is_matched_only_without_a_prior():
    frame = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "xor": [0, 1, 1, 0]})
    result = fit(frame, ["a", "b"], ["xor"], weight_scale=np.inf, seed=0)
    assert sbn.log_prob(result.network, frame).min() > -0.01
    assert sbn.infer(fit(frame, ["a", "b"], ["xor"], seed=0).network).probs.min() > 0.1


def test_a_stuck_fit_starts_again(monkeypatch):
    xor = sbn.Kernel(np.eye(2)[[0, 1, 1, 0]] * 0.6 + 0.2)
    # Hidden units that are always off get no gradient to speak of.
    starts = iter(
        [lambda *_: np.r_[[0] * 12, [-29] * 4, 0]] * 2 + [parameterization.random_start] * 2
    )
    monkeypatch.setattr(parameterization, "random_start", lambda *given: next(starts)(*given))
    result = fit(xor, hidden=[4], seed=0)
    assert result.losses[50] == pytest.approx(np.log(2), abs=0.01)
    assert sbn.infer(result.network).distance(xor) < 1e-3


@pytest.mark.parametrize("hidden", [[], [3]])
def test_the_steps_are_those_of_svi_with_pyros_adam(hidden, monkeypatch):
    calls, step = [], SVI.step
    monkeypatch.setattr(SVI, "step", lambda self: calls.append((self, step(self))) or calls[-1][1])
    result = fit_miners(hidden=hidden, max_steps=60, weight_scale=1, held_out=0.2)
    assert len(calls) == len(result.losses) == 60
    assert calls[0][0].optim.pt_optim_constructor is torch.optim.Adam
    assert calls[0][1] + 1e-12 >= result.losses[0] > result.loss


@pytest.mark.parametrize("method", ["deep", "shallow", "lookup"])
def test_a_saved_construction_trains_only_its_sharing_logits(method, tmp_path):
    start = sbn.construct(UNIFORM, method)
    first = fit(MINERS, start=start, weight="Freq", max_steps=5, optimizer=SGD({"lr": 1}))
    sbn.save(first.network, tmp_path / "net.sbn")
    result = fit(MINERS, start=sbn.load(tmp_path / "net.sbn"), weight="Freq")
    net = result.network
    assert result.trained_parameters == 2**4 * (2**2 - 1)
    assert sbn.infer(net).distance(TABLE) < 1e-3
    assert (net.widths, net.construction.method, net.error_bound) == (start.widths, method, None)
    assert (net.layers[-1].weight != start.layers[-1].weight).nnz == 0
    np.testing.assert_allclose(net.prior, TABLE.prior, atol=1e-4)


def test_a_construction_takes_complete_rows_at_once_and_keeps_what_they_do_not_reach():
    target = random_kernel(1, 2)
    frame = pd.DataFrame({"x1": 0, "y1": [0, 0, 0, 1], "y2": [0, 0, 1, 1]})
    result = fit(frame, start=sbn.construct(target, "lookup"))
    expected = [[0.5, 0.25, 0, 0.25], target.probs[1]]
    np.testing.assert_allclose(sbn.infer(result.network).probs, expected, atol=1e-9)
    assert len(result.losses) < 5


def test_a_construction_leaves_a_deterministic_start():
    target, adam = random_kernel(1, 2), pyro.optim.ClippedAdam({"lr": 0.5, "lrd": 0.995})
    start = sbn.construct(sbn.Kernel(np.eye(4)[:2]))
    result = fit(target, start=start, optimizer=adam, max_steps=300)
    assert sbn.infer(result.network).distance(target) < 1e-3


def test_free_weights_train_everything():
    target = random_kernel(1, 2)
    start = sbn.construct(sbn.Kernel(np.full((2, 4), 0.25)), "shallow", tolerance=1e-3)
    result = fit(target, start=start, free_weights=True)
    assert result.trained_parameters >= start.wiring.size
    assert result.network.construction is None
    assert (result.network.layers[-1].weight != start.layers[-1].weight).nnz
    assert sbn.infer(result.network).distance(target) < 5e-3


@pytest.mark.parametrize("free_weights", [False, True])
@pytest.mark.parametrize("method", ["deep", "shallow", "lookup"])
def test_a_constructions_largest_weight_still_holds(method, free_weights):
    start = sbn.construct(sbn.Kernel(np.full((2, 4), 0.25)), method, max_weight=20)
    result = fit(
        sbn.Kernel(np.eye(4)[[1, 2]]), start=start, free_weights=free_weights, max_steps=60
    )
    assert np.abs(result.network.parameters).max() <= 20
    assert result.loss < result.losses[0] / 2


@pytest.mark.parametrize("free_weights", [False, True])
def test_a_file_of_format_1_trains(free_weights):
    start = sbn.load(Path(__file__).parents[1] / "files" / "version-1.sbn")
    frame = MINERS.assign(Freq=MINERS["Freq"].to_numpy()[::-1])
    result = fit(frame, start=start, weight="Freq", free_weights=free_weights, max_steps=60)
    before = -np.average(sbn.log_prob(start, frame), weights=frame["Freq"])
    assert result.network.widths == start.widths
    assert result.loss < before / 2


def test_further_training_remembers_earlier_inputs():
    old = pd.DataFrame({"kind": list("aabb"), "y": [0, 1, 0, 1], "n": [30, 30, 10, 10]})
    new = pd.DataFrame({"kind": "c", "y": [0, 1], "n": [15, 5]})
    first = fit(old, [sbn.Variable("kind", list("abc"))], ["y"], weight="n", hidden=[])
    net = fit(new, start=first.network, weight="n").network
    np.testing.assert_allclose(net.prior, [0.6, 0.2, 0.2], atol=0.02)
    np.testing.assert_allclose(sbn.infer(net).probs[2], [0.75, 0.25], atol=0.05)


def test_an_unnamed_column_of_counts_is_refused_unless_it_is_disowned():
    frame = MINERS.rename(columns={"Freq": "miners"})
    with pytest.raises(ValueError, match="miners"):
        fit_miners(frame, weight=None)
    assert fit_miners(frame, weight=False, hidden=[]).loss == pytest.approx(np.log(4))


@pytest.mark.parametrize(
    "mode",
    [
        torch.inference_mode,
        torch.no_grad,
        lambda: torch.device("meta"),
        lambda: pyro.settings.context(module_local_params=True),
        lambda: pyro.poutine.scale(scale=0.001),
    ],
)
@pytest.mark.parametrize("options", [{}, {"hidden": None, "start": sbn.construct(UNIFORM)}])
def test_the_callers_modes_change_nothing(mode, options):
    expected = fit_miners(max_steps=5, **options)
    with mode():
        result = fit_miners(max_steps=5, **options)
    assert result.network == expected.network
    assert result.loss < result.losses[0]


def test_threads_give_the_serial_results():
    def train(seed):
        return fit_miners(seed=seed, optimizer=pyro.optim.Adam({"lr": 0.1})).network

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, range(4))) == list(map(train, range(4)))
    assert not pyro.get_param_store().keys()


def test_any_other_start_keeps_its_wiring():
    start = random_network([2, 4, 2], density=0.6)
    result = fit(random_kernel(2, 2), start=start, max_steps=20)
    assert result.network.wiring == start.wiring
    assert result.losses[-1] < result.losses[0]


def test_missing_outputs_are_summed_out_and_missing_counts_dropped():
    rows = [("a", "no", 3), ("b", "no", 1), ("c", "no", 2), ("c", "yes", 2), (None, "yes", 4)]
    rows += [("a", "yes", 0)]
    frame = pd.DataFrame(rows, columns=["kind", "ill", "n"]).assign(x=1)
    frame.loc[len(frame)] = ["a", "no", np.nan, 1]
    uniform = sbn.Kernel(
        np.full((2, 6), 1 / 6),
        [sbn.Variable("x")],
        [sbn.Variable("kind", list("abc")), sbn.Variable("ill", ["no", "yes"])],
    )
    with pytest.warns(sbn.DataWarning, match="Dropped 1 row"):
        result = fit(frame, start=sbn.construct(uniform), weight="n", max_steps=300)
    assert result.dropped_rows == 1
    expected = np.array([3, 0, 1, 0, 2, 6]) / 12
    np.testing.assert_allclose(sbn.infer(result.network).probs[1], expected, atol=0.003)


@pytest.mark.parametrize(
    "options", [{}, {"held_out": 0.2, "estimator": "sampled", "batch_size": 8}]
)
def test_row_order_and_repeats_do_not_matter_but_the_seed_does(options):
    repeated = MINERS.loc[MINERS.index.repeat(MINERS["Freq"])].sample(frac=1, random_state=0)
    counted = fit_miners(**options)
    same = fit_miners(repeated.drop(columns="Freq"), weight=None, **options)
    assert same.network == counted.network
    np.testing.assert_array_equal(same.losses, counted.losses)
    assert fit_miners(seed=1, **options).network != counted.network


def test_the_reported_loss_is_that_of_the_returned_network():
    result = fit_miners(optimizer=pyro.optim.Adam({"lr": 1.5}), max_steps=61)
    loss = -np.average(sbn.log_prob(result.network, MINERS), weights=MINERS["Freq"])
    assert result.loss == pytest.approx(loss, rel=1e-12)
    assert loss <= result.losses[::10].min() + 1e-12
    assert pickle.loads(pickle.dumps(result)).network == result.network


def test_held_out_rows_stop_the_overfitting_of_noise():
    train, held = noise(40, 10), noise(200, 10, seed=1)
    result = fit(train, range(7), range(7, 10), held_out=held, weight_scale=np.inf, seed=0)
    assert result.stopped == "held-out loss"
    assert result.best_step == result.held_out_losses.idxmin() < len(result.losses) / 2
    loss = -sbn.log_prob(result.network, held).mean()
    assert loss == pytest.approx(result.held_out_losses.min())


def test_sparse_data_is_regularised_by_default():
    train, held = noise(60, 10), noise(500, 10, seed=1)
    default, plain = (
        fit(train, range(7), range(7, 10), hidden=[5], max_steps=200, seed=0, weight_scale=scale)
        for scale in (None, np.inf)
    )
    assert sbn.log_prob(default.network, held).mean() > sbn.log_prob(plain.network, held).mean() + 1


def test_wide_networks_switch_to_particles_and_learn_dependent_outputs():
    target = sbn.Kernel([[0.6, 0.05, 0.05, 0.3], [0.3, 0.05, 0.05, 0.6]])
    result = fit(target, hidden=[20, 20], max_steps=1000, seed=0)
    assert result.estimator == "sampled"
    table = sbn.read_table(sbn.sample(result.network, 20_000, seed=0), ["x1"], ["y1", "y2"])
    assert table.distance(target) < 0.06
    with pytest.raises(sbn.TooLargeError):
        fit(target, hidden=[20, 20], estimator="exact")


@pytest.mark.parametrize("estimator", ["exact", "sampled"])
def test_no_inputs_and_no_hidden_layer(estimator):
    # A random start has the right marginals already, so this one has wrong ones.
    start, target = sbn.Network([(np.zeros((2, 0)), [-1, -1])]), [0.12, 0.28, 0.18, 0.42]
    result = fit(sbn.Kernel(target), start=start, estimator=estimator, max_steps=300, seed=0)
    np.testing.assert_allclose(enumerate_probs(result.network)[0], target, atol=0.01)


@pytest.mark.parametrize("hidden", [[], [3]])
def test_a_users_optimizer_and_scheduler_drive_the_steps(hidden):
    def losses_with(optimizer):
        return fit_miners(hidden=hidden, optimizer=optimizer).losses

    assert np.ptp(losses_with(SGD({"lr": 0.0}))) == 0
    adam = {"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.05}}
    losses = losses_with(pyro.optim.StepLR(adam | {"step_size": 5, "gamma": 0}))
    assert losses[0] > losses[5] == losses[-1]
    losses = losses_with(pyro.optim.ReduceLROnPlateau(adam))
    assert losses[0] > losses[5] > losses[-1]


@pytest.mark.parametrize("estimator", ["exact", "sampled"])
def test_ctrl_c_returns_the_best_network_so_far(estimator):
    result = fit_miners(optimizer=interrupting(17), estimator=estimator, posterior=True)
    assert (result.stopped, len(result.losses), result.posterior) == ("interrupted", 18, None)
    loss = -np.average(sbn.log_prob(result.network, MINERS), weights=MINERS["Freq"])
    assert loss < result.losses[0] - 0.05


def test_ctrl_c_in_the_search_returns_the_best_candidate_so_far(monkeypatch):
    steps, step = iter(range(45)), SVI.step

    def interrupted(self):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(SVI, "step", interrupted)
    result = fit_miners(hidden=None)
    assert (result.stopped, len(result.candidates)) == ("interrupted", 3)
    loss = -np.average(sbn.log_prob(result.network, MINERS), weights=MINERS["Freq"])
    assert result.loss == pytest.approx(loss)
    assert loss < 0.75  # The start, with independent outputs, has 0.89.


@pytest.mark.parametrize("estimator", ["exact", "sampled"])
@pytest.mark.parametrize("rate", [1e6, 1e30, np.inf])
@pytest.mark.parametrize("scale", [None, np.inf])
def test_divergence_is_an_error(estimator, rate, scale):
    with pytest.raises(DivergenceError, match="lower learning rate"):
        fit_miners(optimizer=SGD({"lr": rate}), estimator=estimator, weight_scale=scale)


def test_global_state_survives_success_errors_and_ctrl_c():
    pyro.param("values", torch.ones(3))

    def state():
        legacy = np.random.get_state()  # noqa: NPY002
        generators = (
            torch.get_rng_state().tolist(),
            legacy[1].tolist(),
            legacy[2],
            random.getstate(),
        )
        store = {name: (id(p), p.tolist()) for name, p in pyro.get_param_store().named_parameters()}
        return generators, store, torch.get_default_dtype(), len(pyro.poutine.runtime._PYRO_STACK)

    before = state()
    fit_miners(estimator="sampled", seed=None)
    fit_miners(optimizer=interrupting(3))
    with pytest.raises(DivergenceError):
        fit_miners(optimizer=SGD({"lr": np.inf}))
    assert state() == before


def test_silent_off_a_terminal_and_reads_files(tmp_path, capsys):
    MINERS.to_csv(tmp_path / "miners.csv", sep=";", index=False)
    assert fit_miners(tmp_path / "miners.csv", device="cpu").network == fit_miners().network
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": [0]}, "hidden widths"),
        ({"hidden": [2.5]}, "hidden widths"),
        ({"hidden": [10**5, 10**5]}, "connections"),
        ({"estimator": "exakt"}, "Did you mean 'exact'"),
        ({"estimator": "sampled", "particles": 10**9}, "Lower batch_size or particles"),
        ({"optimizer": torch.optim.Adam}, "Pyro optimizer"),
        ({"max_steps": 0}, "max_steps"),
        ({"held_out": 1.0}, "between 0 and 1"),
        ({"held_out": 1e-9}, "both sides"),
        ({"weight_scale": -1}, "positive weight_scale"),
        ({"device": "abacus"}, "device"),
        ({"weight": "Frq"}, "Freq"),
        ({"concentration": 2}, "needs posterior=True"),
        ({"start": sbn.construct(UNIFORM)}, "hidden or start"),
        ({"start": random_network([1, 1]), "hidden": None}, "inputs of the start network"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit_miners(**options)


@pytest.mark.parametrize("options", [{"posterior": True}, {"held_out": 0.1}, {"weight": "n"}])
def test_a_kernel_has_no_counts(options):
    with pytest.raises(ValueError, match="Kernel"):
        fit(TABLE, **options)


def test_a_network_without_hidden_units_reports_no_scale_for_them():
    frame = pd.DataFrame({"x": [0, 0, 1, 1], "a": [0, 1, 0, 1], "b": [0, 1, 1, 1]})
    result = fit(frame, ["x"], ["a", "b"], hidden=[], links=True, weight_scale=2.0, seed=0)
    assert result.weight_scales == (2.0, 2.0)

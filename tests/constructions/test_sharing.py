import pickle

import numpy as np
import pytest
from hypothesis import assume, given

import sbn_pgm as sbn
from sbn_pgm.constructions.sharing import sharing_parameters
from tests.constructions.cases import cases, largest, true_error
from tests.reference import random_kernel, random_network, seeds

TRAINABLE = [{"method": "shallow"}, {"j": 0, "schedule": "packed"}, {"j": 2}]
TRAINABLE += [{"method": "lookup"}, {"j": 0, "schedule": "star"}]


@given(cases(max_s=4), seeds)
def test_the_logits_of_any_other_target_give_that_target(case, seed):
    start, options = case
    assume(options.get("method") != "shallow-tuned")
    net, target = sbn.construct(start, **options), random_kernel(start.d, start.s, seed)
    sharing = sharing_parameters(net)
    assert sharing.matrix.shape == (sharing.wiring.size, 2**net.d * (2**net.s - 1))
    assert true_error(sharing.network(sharing.logits), start) <= net.error_bound
    moved, kept = sharing.masses(target.probs)
    assert true_error(sharing.network(np.log(moved / kept)), target) <= net.error_bound


@pytest.mark.parametrize("options", TRAINABLE)
def test_each_logit_acts_on_its_own_row_only(options):
    target = random_kernel(2, 2)
    sharing = sharing_parameters(sbn.construct(target, **options))
    for row, step in zip(sharing.rows, np.eye(12), strict=True):
        change = np.abs(sbn.infer(sharing.network(sharing.logits + step)).probs - target.probs)
        assert np.flatnonzero(change.max(axis=1) > 1e-8).tolist() == [row]


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("size", [{"max_weight": 15}, {"eps": 0.003}])
@pytest.mark.parametrize("options", TRAINABLE)
def test_training_starts_no_worse_and_leaves_the_outputs_alone(options, size, calibrate):
    target = sbn.Kernel(0.5 * random_kernel(2, 2).probs + 0.125)
    net = sbn.construct(target, **options, **size, calibrate=calibrate)
    sharing = sharing_parameters(net)
    start = sharing.network(sharing.logits)
    assert np.abs(sharing.logits).max() <= sharing.margin
    assert true_error(start, target) <= 1.001 * true_error(net, target) + 1e-12
    assert (start.layers[-1].weight != net.layers[-1].weight).nnz == 0


@pytest.mark.parametrize("options", TRAINABLE)
def test_a_trained_network_can_be_saved_and_trained_again(options, tmp_path):
    first = sharing_parameters(sbn.construct(random_kernel(2, 3), **options))
    logits = np.random.default_rng(0).normal(size=28)
    trained = first.network(logits)
    assert trained.error_bound is None
    sbn.save(trained, tmp_path / "net.sbn")
    for copy in sbn.load(tmp_path / "net.sbn"), pickle.loads(pickle.dumps(trained)):
        assert copy.construction == trained.construction != first.network(-logits).construction
        assert not copy.construction.logits.flags.writeable
        second = sharing_parameters(copy)
        assert second.network(second.logits) == trained


def test_unused_codes_have_no_mass():
    three = [sbn.Variable(name, ["a", "b", "c"]) for name in "xy"]
    sharing = sharing_parameters(sbn.construct(sbn.Kernel(np.eye(3), *three), "shallow"))
    moved, kept = sharing.masses([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    assert moved.tolist() == [2, 3, 0, 5, 6, 0, 8, 9, 0, 0, 0, 0]
    assert kept.tolist() == [1, 3, 6, 4, 9, 15, 7, 15, 24, 0, 0, 0]


def test_refusals():
    target = random_kernel(1, 2)
    with pytest.raises(ValueError, match="no construction"):
        sharing_parameters(random_network([1, 3, 2]))
    with pytest.raises(ValueError, match="method 'shallow-tuned'"):
        sharing_parameters(sbn.construct(target, "shallow-tuned"))
    sharing = sharing_parameters(sbn.construct(target))
    with pytest.raises(ValueError, match="6 logits"):
        sharing.network([0.0])
    with pytest.raises(ValueError, match=r"shape \(2, 4\), got shape \(4, 2\)"):
        sharing.masses(target.probs.T)
    with pytest.raises(ValueError, match="0 or more"):
        sharing.masses(-target.probs)


@pytest.mark.parametrize("budget", [4, 20, 150])
@pytest.mark.parametrize("options", TRAINABLE)
def test_no_logits_take_a_network_past_its_max_weight(options, budget, tmp_path):
    target = random_kernel(3, 2)
    net = sbn.construct(target, **options, max_weight=budget)
    sbn.save(net, tmp_path / "net.sbn")
    sharing = sharing_parameters(sbn.load(tmp_path / "net.sbn"))
    assert true_error(sharing.network(sharing.logits), target) <= net.error_bound + 1e-12
    rng, start = np.random.default_rng(0), sharing.parameters(sharing.logits)
    for spread in 0.1, 3, 100:
        logits = rng.normal(0, spread, 24).clip(-sharing.margin, sharing.margin)
        trained = sharing.network(logits)
        assert largest(trained) <= budget == trained.construction.max_weight
        assert (sharing.parameters(logits) == start)[~sharing.trainable].all()

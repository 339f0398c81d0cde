import numpy as np
import pytest

import sbn_pgm as sbn
from tests.reference import enumerate_probs


def test_the_experiment():
    table = sbn.reproduce()
    assert (table.budget_mean <= [0.0052, 0.0025, 0.0013, 0.0008, 0.0006]).all()
    assert (table.calibrated_median < 1e-12).all()
    assert (table.calibrated_max <= table.budget_max).all()
    assert (table.published_mean < table.uniform_mean).all()
    assert (table.uniform_max < table.published_bound).all()


def test_the_batch_gives_what_construct_gives_one_by_one():
    targets = np.random.default_rng(3).dirichlet(np.ones(4), (4, 4))
    row = sbn.reproduce(kernels=4, seed=3).iloc[0]
    for name, options in [
        ("uniform", {"eps": row.eps}),
        ("budget", {"max_weight": row.alpha}),
        ("calibrated", {"max_weight": row.alpha, "calibrate": True}),
    ]:
        nets = [sbn.construct(target, j=2, schedule="overlaid", **options) for target in targets]
        errors = np.abs([enumerate_probs(net) for net in nets] - targets).max(axis=(1, 2))
        assert row[f"{name}_mean"] == pytest.approx(errors.mean(), abs=1e-12)
        assert row[f"{name}_max"] == pytest.approx(errors.max(), abs=1e-12)


def test_sampling_adds_its_own_noise_and_is_seeded():
    table = sbn.reproduce(kernels=50, samples=25_000)
    assert table.calibrated_median.between(0.003, 0.008).all()
    assert table.equals(sbn.reproduce(kernels=50, samples=25_000))


@pytest.mark.parametrize("options", [{"kernels": 0}, {"samples": 0}, {"seed": -1}])
def test_refusals(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sbn.reproduce(**options)

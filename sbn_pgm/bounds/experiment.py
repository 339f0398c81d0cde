"""The experiment of the paper's section 9."""

from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.constructions import construct
from sbn_pgm.constructions.checks import checked_integer
from sbn_pgm.inference import infer
from sbn_pgm.model import Kernel
from sbn_pgm.progress import progress_bar

__all__ = ["reproduce"]

_PUBLISHED_COLUMNS = ("eps", "alpha", "published_bound", "published_mean", "published_max")
_PUBLISHED = (
    (0.025, 14.65, 0.4160, 0.0522, 0.1642),
    (0.0125, 17.47, 0.2276, 0.0248, 0.1004),
    (0.00625, 20.28, 0.1192, 0.0134, 0.0541),
    (0.003125, 23.06, 0.0610, 0.0077, 0.0425),
    (0.0015625, 25.84, 0.0308, 0.0060, 0.0306),
)
"""The table in section 9 of Merkh and Montúfar, arXiv:1910.09763."""


def reproduce(kernels: int = 500, samples: int | None = None, seed: int = 0) -> pd.DataFrame:
    """The published table beside ours: the largest entry-wise error at d = s = j = 2.

    A row per weight limit `alpha` gives the mean and the maximum over `kernels` Dirichlet(1)
    targets, for the `uniform` margin of `eps`, the `budget` max_weight = alpha, and that budget
    `calibrated`, which also has the median. Errors are exact, or those of `samples` draws for each
    input; the paper takes 25,000.
    """
    kernels = checked_integer("kernels", kernels, 1, 10**6)
    samples = None if samples is None else checked_integer("samples", samples, 1, 10**18)
    rng = np.random.default_rng(checked_integer("seed", seed, 0))
    targets = rng.dirichlet(np.ones(4), (kernels, 4))

    def error(target: Kernel, **options: Any) -> float:
        probs = infer(construct(target, j=2, schedule="overlaid", **options)).probs
        if samples is not None:
            # The counts of forward samples are multinomial, so this is the same draw.
            probs = rng.multinomial(samples, probs) / samples
        return np.abs(probs - target.probs).max()

    errors = np.empty((kernels, len(_PUBLISHED), 3))
    with progress_bar(kernels, "Kernels") as bar:
        for own, target in zip(errors, map(Kernel, targets), strict=True):
            for row, (eps, alpha, *_) in zip(own, _PUBLISHED, strict=True):
                row[0] = error(target, eps=eps)
                row[1] = error(target, max_weight=alpha)
                row[2] = error(target, max_weight=alpha, calibrate=True)
            bar.update()
    table = pd.DataFrame(_PUBLISHED, columns=_PUBLISHED_COLUMNS)
    for name, own in zip(("uniform", "budget", "calibrated"), errors.T, strict=True):
        table[f"{name}_mean"], table[f"{name}_max"] = own.mean(axis=1), own.max(axis=1)
    table["calibrated_median"] = np.median(errors[:, :, 2], axis=0)
    return table

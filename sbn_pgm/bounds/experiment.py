"""The experiment of the paper's section 9."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from sbn_pgm.constructions.calibration import best_stand_in
from sbn_pgm.constructions.deep import DeepLayout
from sbn_pgm.constructions.margins import Margins, log_odds
from sbn_pgm.constructions.schedules import find_schedule
from sbn_pgm.model import Kernel
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import bit_table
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
    `calibrated`, which also has the median.

    Args:
        kernels: The number of random targets.
        samples: The draws for each input from which errors are estimated; the paper takes 25,000.
            By default the errors are exact.
        seed: The seed of the targets and the draws.

    Example:
        >>> table = reproduce(kernels=3)
        >>> bool((table.budget_max < table.published_max).all())
        True
    """
    kernels = checked_integer("kernels", kernels, 1, 50_000)
    samples = None if samples is None else checked_integer("samples", samples, 1, 10**18)
    rng = np.random.default_rng(checked_integer("seed", seed, 0))
    targets = rng.dirichlet(np.ones(4), (kernels, 4))
    rows = []
    with progress_bar(len(_PUBLISHED), "Weight limits") as bar:
        for published in _PUBLISHED:
            row = dict(zip(_PUBLISHED_COLUMNS, published, strict=True))
            within_budget = partial(_realise, margins=Margins.within(row["alpha"]))
            results = {
                "uniform": _realise(targets, Margins.uniform(row["eps"])),
                "budget": within_budget(targets),
                "calibrated": within_budget(best_stand_in(targets, within_budget)[0]),
            }
            for name, probs in results.items():
                if samples is not None:
                    # The counts of forward samples are multinomial, so this is the same draw.
                    probs = rng.multinomial(samples, probs) / samples
                errors = np.abs(probs - targets).max(axis=(1, 2))
                row |= {f"{name}_mean": errors.mean(), f"{name}_max": errors.max()}
            rows.append(row | {"calibrated_median": np.median(errors)})
            bar.update()
    return pd.DataFrame(rows)


def _realise(targets: Floats, margins: Margins) -> Floats:
    """infer(construct(target)) for each of kernels × 4 × 4 targets.

    One by one, calibration would take 25,000 calls and minutes. The networks differ only in the
    first unit of each block in layer 2 and the second in layer 1, so they are done together.
    """
    layout = DeepLayout(2, 2, 2, "overlaid", *find_schedule("overlaid", 2, 2, 2))
    first, second, output = layout.build(Kernel(targets[0]), margins).layers
    logits, bits = log_odds(*layout.masses(targets)).reshape(len(targets), -1), bit_table(2)
    sharing = []
    for selectors in layout.selectors:
        pairs = np.moveaxis(logits[:, selectors.slots], 1, 0)
        weights, biases = selectors.parameters(
            selectors.least_terms(pairs, margins, layout.grid(margins))[0]
        )
        sharing.append(weights @ bits.T + biases[..., None])  # Kernels × blocks × parents' states.
    gates = first.weight.toarray()[::2] @ bits.T + first.bias[::2, None]
    copies = second.weight.toarray()[1, :2] @ bits.T + second.bias[1]
    blocks = _pair_probs(gates, sharing[0]) @ _pair_probs(sharing[1], copies)
    outputs = _pair_probs(*(output.weight @ bit_table(8).T + output.bias[:, None]))
    return np.einsum(
        "kxa,kxb,kxc,kxd,abcdy->kxy",
        *blocks.swapaxes(0, 1),
        outputs.reshape(4, 4, 4, 4, 4),
        optimize=["einsum_path", (0, 1), (0, 1), (0, 1), (0, 1)],
    )


def _pair_probs(first: Floats, second: Floats) -> Floats:
    """The probabilities of 00, 01, 10 and 11, on a new last axis, from two units' logits."""
    return np.stack([expit(a * first) * expit(b * second) for a in (-1, 1) for b in (-1, 1)], -1)

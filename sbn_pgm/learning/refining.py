"""The prior under which rows refine a Bayesian network, rather than replace its tables.

It is centred on the network's own logits, and has heavy tails: a few entries may be far off while
the others stay. A held-out share of the rows says how far, so a network that is right barely moves.
"""

import numpy as np

from sbn_pgm.learning.data import deal_folds
from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.polish import polish
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.model.arrays import Floats

__all__ = ["refining_prior"]

_SCALES = 0.02, 0.06, 0.2, 0.6, 2.0
_DEGREES, _FOLDS, _STEPS = 3.0, 4, 25
_CERTAIN, _SURPRISE = 10.0, 0.1
"""A logit beyond ± the first is wrong if it all but rules out as many rows as the second."""


def refining_prior(loss: Loss, scale: float | None) -> WeightPrior:
    """The prior of this scale or, by default, of the one that predicts held-out rows best."""
    start, counts = loss.parameterization.centre, loss.rows.counts
    # A zero that the rows contradict says nothing of how likely its state is.
    pulls = loss(start)[1] * np.sign(start) * counts.sum()
    is_wrong = (np.abs(start) > _CERTAIN) & (pulls > _SURPRISE)
    values = centre = np.where(is_wrong, 0, start)

    def prior(scale: float, counts: Floats) -> WeightPrior:
        scales = np.where(is_wrong, _SCALES[-1], scale)
        return WeightPrior(centre, scales, np.full_like(centre, _DEGREES), counts.sum())

    if scale is not None:
        return prior(scale, counts)
    held, scores = deal_folds(loss.rows, _FOLDS)[0], list[float]()
    training = (counts - held).clip(0)
    for scale in _SCALES if held.any() and training.any() else ():
        fold = loss.with_counts(training), prior(scale, training)
        values = polish(*fold, values, tolerance=1e-5, steps=_STEPS, whiten=False)
        # Each wider scale must gain one more nat in all, or a few rows could pick any by chance.
        scores.append(loss.with_counts(held).value(values) * held.sum() + len(scores))
    return prior(_SCALES[int(np.argmin(scores or [0]))], counts)

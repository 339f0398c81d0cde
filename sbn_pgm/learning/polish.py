"""The last digits of a fit, by SciPy's L-BFGS-B on whitened values."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult, minimize

from sbn_pgm.learning.information import whitening
from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.model.arrays import Floats

__all__ = ["polish"]

_FEWEST_PAIRS, _MOST_PAIRS, _PAIR_VALUES = 5, 40, 2**17
"""L-BFGS learns the curvature from as many earlier steps as hold about that many values."""


def polish(
    loss: Loss,
    prior: WeightPrior,
    values: Floats,
    tolerance: float,
    *,
    steps: int = 1000,
    whiten: bool = True,
    watch: Callable[[Floats, float], bool] | None = None,
) -> Floats:
    """The values at the nearest minimum of the loss and the prior's penalty.

    Args:
        loss: The loss.
        prior: The prior.
        values: Where to start; members × values for a loss with several members.
        tolerance: It ends once a step gains less than this, in nats a row or as a share of them.
        steps: The most steps.
        whiten: Whether to scale the steps by the curvature at the start.
        watch: Is given the values and their loss after each step, and returns whether to stop.
    """
    root = sparse.eye_array(values.shape[-1], format="csr")
    if whiten:
        first, precisions = np.atleast_2d(values, prior.curvatures(values))
        root = whitening(loss, first[0], precisions[0])
    transpose = root.T

    def point(offsets: Floats) -> Floats:
        return values + (root @ offsets.reshape(values.shape).T).T

    def objective(offsets: Floats) -> tuple[float, Floats]:
        value, gradient = prior.penalised(loss, point(offsets))
        return value, (transpose @ gradient.T).T.ravel()

    def callback(intermediate_result: OptimizeResult) -> None:
        reached = point(intermediate_result.x)
        if watch and watch(reached, intermediate_result.fun - prior.penalty(reached)[0]):
            raise StopIteration

    pairs = int(np.clip(_PAIR_VALUES // values.size, _FEWEST_PAIRS, _MOST_PAIRS))
    options = {"maxiter": steps, "ftol": tolerance, "gtol": 0, "maxcor": pairs}
    method = {"method": "L-BFGS-B", "jac": True, "callback": watch and callback, "options": options}
    return point(minimize(objective, np.zeros(values.size), **method).x)

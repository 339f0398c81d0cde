"""The last digits of a fit, by SciPy's L-BFGS-B on whitened values."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from sbn_pgm.learning.information import Curvature, Whitening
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
    *,
    tolerance: float = 1e-12,
    steps: int = 1000,
    whiten: bool = True,
    watch: Callable[[Floats, float], bool] | None = None,
) -> Floats:
    """The values at the nearest minimum of the loss and the prior's penalty.

    Args:
        loss: The loss.
        prior: The prior.
        values: Where to start.
        tolerance: It ends once a step gains less than this, in nats a row or as a share of them.
        steps: The most steps.
        whiten: Whether to scale the steps by the curvature at the start.
        watch: Is given the values and their loss after each step, and returns whether to stop.
    """
    curvature = Curvature(loss.parts[0]).measure(values) if whiten else None
    whitening = Whitening(curvature, prior.curvatures(values))

    def objective(offsets: Floats) -> tuple[float, Floats]:
        point = values + whitening.step(offsets)
        (value, gradient), (penalty, pull) = loss(point), prior.penalty(point)
        return value + penalty, whitening.gradient(gradient + pull)

    def callback(intermediate_result: OptimizeResult) -> None:
        if watch is not None:
            point = values + whitening.step(intermediate_result.x)
            if watch(point, intermediate_result.fun - prior.penalty(point)[0]):
                raise StopIteration

    pairs = int(np.clip(_PAIR_VALUES // len(values), _FEWEST_PAIRS, _MOST_PAIRS))
    options = {"maxiter": steps, "ftol": tolerance, "gtol": 0, "maxcor": pairs}
    start = np.zeros(len(values))
    found = minimize(
        objective, start, jac=True, method="L-BFGS-B", callback=callback, options=options
    )
    return values + whitening.step(found.x)

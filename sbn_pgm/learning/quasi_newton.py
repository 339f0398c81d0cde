"""The minimum of a penalised loss by L-BFGS, in coordinates where its curvature is about 1."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from sbn_pgm.learning.curvature import Curvature, Whitening
from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.regularization import WeightPrior
from sbn_pgm.model.arrays import Floats

__all__ = ["descend", "solve_convex"]

Watcher = Callable[[Floats, float], object]
"""Is called with the values and the loss, without the penalty, after each step.
It may raise StopIteration to end the descent."""

_MEMORY = 20
"""The number of earlier steps from which L-BFGS learns the curvature."""
_LEAST_CURVATURE = 1e-6
"""Keeps a direction in which the loss is flat from getting endless steps."""
_UPDATES = 12
_SETTLED = 0.03
"""The scales are final once an update changes their logs by less than this."""


def descend(
    loss: Loss,
    prior: WeightPrior,
    curvature: Curvature | None,
    values: Floats,
    steps: int,
    tolerance: float,
    watch: Watcher | None = None,
) -> Floats:
    """The values after about `steps` steps, or once a step gains under `tolerance` nats a row."""
    whitening = Whitening(curvature, prior.precisions + _LEAST_CURVATURE)
    latest = values, np.inf

    def objective(u: Floats) -> tuple[float, Floats]:
        nonlocal latest
        point = values + whitening.step(u)
        (value, gradient), (penalty, pull) = loss(point), prior.penalty(point)
        latest = point, value
        return value + penalty, whitening.gradient(gradient + pull)

    # A step of length g gains about g² / 2 in these coordinates, which sets the second tolerance.
    options = {
        "maxiter": steps,
        "maxfun": 20 * steps,
        "maxcor": _MEMORY,
        "ftol": tolerance,
        "gtol": tolerance**0.5 / 10,
    }
    result = minimize(
        objective,
        np.zeros(len(values)),
        jac=True,
        method="L-BFGS-B",
        options=options,
        callback=watch and (lambda _: watch(*latest)),
    )
    return values + whitening.step(result.x)


def solve_convex(
    loss: Loss,
    prior: WeightPrior,
    curvature: Curvature,
    values: Floats,
    tolerance: float,
    watch: Watcher | None = None,
) -> Floats:
    """The best values of a network without hidden layers, with the prior's scale if chosen."""
    for _ in range(_UPDATES if prior.is_chosen else 1):
        values = descend(loss, prior, curvature, values, 30, 1e-5, watch)
        curvature.measure(values)
        if prior.is_chosen and prior.update(values, curvature) < _SETTLED:
            break
    return descend(loss, prior, curvature, values, 10_000, tolerance, watch)

"""Rules that take the loss and its gradient at one point, and name the next point.

They never call the loss themselves. So Pyro's SVI can drive them one step at a time, which it
cannot do with the L-BFGS of torch or SciPy.
"""

import math
from collections import deque
from collections.abc import Callable, Generator

import numpy as np

from sbn_pgm.learning.curvature import Curvature, Whitening
from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.regularization import WeightPrior
from sbn_pgm.model.arrays import Floats

__all__ = ["Adam", "QuasiNewton", "descend", "solve_convex"]

_MOMENTUM, _SQUARES_MEMORY = 0.9, 0.99
"""Adam's β₁ and β₂. The second is short, so that it keeps its pace as the gradients shrink."""
_FEWEST_PAIRS, _MOST_PAIRS, _PAIR_VALUES = 8, 60, 2**20
"""L-BFGS learns the curvature from as many earlier steps as hold about that many values."""
_LEAST_CURVATURE = 1e-6
"""Keeps a direction in which the loss is flat from getting endless steps."""
_LONGEST_STEP = 10.0
"""The first point that a line search tries moves no value further than this."""
_TRIES = 20
_ROUNDING = 1e-16
_UPDATES = 12
_SETTLED = 0.03
"""The scales are final once an update changes their logs by less than this."""


class Adam:
    """Adam (Kingma and Ba, 2015) with a learning rate for each value.

    torch's has one rate for a tensor, and takes longer to load than a small fit takes to run.
    """

    def __init__(self, rates: Floats) -> None:
        self.factor = 1.0
        """Multiplies the rates."""
        self._rates, self._steps = rates, 0
        self._mean, self._square = np.zeros_like(rates), np.zeros_like(rates)

    def __call__(self, values: Floats, loss: float, gradient: Floats) -> Floats:
        self._steps += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _SQUARES_MEMORY) * (np.square(gradient) - self._square)
        mean = self._mean / (1 - _MOMENTUM**self._steps)
        size = np.sqrt(self._square / (1 - _SQUARES_MEMORY**self._steps))
        return values - self.factor * self._rates * mean / (size + 1e-8)


class QuasiNewton:
    """L-BFGS (Nocedal, 1980). Each call is one point of a line search, so the loss can rise.

    Args:
        curvature: The first guess at the loss's second derivatives; None for equal ones.
        prior: Its penalty is part of the loss that the calls are given.
        tolerance: It is done once a step gains less than this, and the next promises no more.
    """

    def __init__(self, curvature: Curvature | None, prior: WeightPrior, tolerance: float) -> None:
        self.is_done = False
        """Once set, calls return the lowest point found."""
        self._whitening = Whitening(curvature, prior.precisions + _LEAST_CURVATURE)
        self._tolerance = tolerance
        pairs = min(max(_PAIR_VALUES // len(prior.precisions), _FEWEST_PAIRS), _MOST_PAIRS)
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=pairs)
        """A step, the change in the gradient over it, and the product of the two."""
        self._points: Generator[Floats, tuple[float, Floats]] | None = None

    def __call__(self, values: Floats, loss: float, gradient: Floats) -> Floats:
        if self._points is None:
            self._points = self._search(values.copy(), loss, gradient.copy())
            return next(self._points)
        return self._points.send((loss, gradient.copy()))

    def _search(
        self, values: Floats, loss: float, gradient: Floats
    ) -> Generator[Floats, tuple[float, Floats]]:
        gain = math.inf
        while True:
            direction = -self._newton_step(gradient)
            slope = float(gradient @ direction)
            if not slope < -_ROUNDING or max(gain, -slope / 2) < self._tolerance:
                break
            # Bisect for a length that lowers the loss and flattens its slope: Wolfe's conditions.
            length = min(1.0, _LONGEST_STEP / np.abs(direction).max())
            too_short, too_long = 0.0, math.inf
            for _ in range(_TRIES):
                step = length * direction
                new_loss, new_gradient = yield values + step
                if not new_loss <= loss + 1e-4 * length * slope:
                    too_long = length
                elif new_gradient @ direction < 0.9 * slope:
                    too_short = length
                else:
                    break
                length = min(4 * length, (too_short + too_long) / 2)
            else:
                break
            change = new_gradient - gradient
            self._pairs.append((step, change, float(step @ change)))
            values, gain, loss, gradient = values + step, loss - new_loss, new_loss, new_gradient
        self.is_done = True
        while True:
            yield values

    def _newton_step(self, gradient: Floats) -> Floats:
        """The inverse of the learnt Hessian × `gradient`, by the two-loop recursion."""
        whitening, vector, shares = self._whitening, gradient.copy(), []
        for step, change, product in reversed(self._pairs):
            shares.append(step @ vector / product)
            vector -= shares[-1] * change
        vector = whitening.step(whitening.gradient(vector))
        if self._pairs:
            _, change, product = self._pairs[-1]
            vector *= product / np.square(whitening.gradient(change)).sum()
        for step, change, product in self._pairs:
            vector += (shares.pop() - change @ vector / product) * step
        return vector


def descend(
    loss: Loss, prior: WeightPrior, values: Floats, rule: QuasiNewton, steps: int
) -> Floats:
    """The values with the lowest penalised loss, in up to `steps` steps of `rule` without Pyro."""
    best, lowest = values, math.inf
    for _ in range(steps):
        (value, gradient), (penalty, pull) = loss(values), prior.penalty(values)
        if value + penalty < lowest:
            best, lowest = values, value + penalty
        values = rule(values, value + penalty, gradient + pull)
        if rule.is_done:
            break
    return best


def solve_convex(
    run: Callable[[Floats, QuasiNewton, int], Floats],
    prior: WeightPrior,
    curvature: Curvature,
    values: Floats,
    tolerance: float,
) -> Floats:
    """The best values of a network without hidden layers, with the prior's scale if chosen.

    `run` takes the last three arguments of `descend`, and does the same.
    """
    for _ in range(_UPDATES if prior.is_chosen else 1):
        values = run(values, QuasiNewton(curvature, prior, 1e-5), 40)
        curvature.measure(values)
        if prior.is_chosen and prior.update(values, curvature) < _SETTLED:
            break
    return run(values, QuasiNewton(curvature, prior, tolerance), 10_000)

"""Draws from the posterior over weights by Hamiltonian Monte Carlo (Neal, 2011).

Many settings of the weights give nearly the same p(y|x), and they lie on a curved surface. A normal
distribution cannot follow that surface, so its intervals come out too narrow or too wide.
"""

import math
from collections.abc import Callable

import numpy as np

from sbn_pgm.learning.information import whitening
from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.model.arrays import Floats

__all__ = ["WARM_UP", "hamiltonian_draws"]

WARM_UP = 200
"""Draws that are discarded, while the chain leaves the mode and the step size adapts."""
_ACCEPTANCE = 0.8
_LENGTH = 2.0
"""The mean length of a trajectory, in posterior standard deviations, if the leaps allow."""
_SECONDS_PER_DRAW = 0.02
_FEWEST_LEAPS, _MOST_LEAPS = 8, 24
"""Limits on the mean number of gradients for a draw. With fewer the chain would not mix."""


def hamiltonian_draws(
    loss: Loss,
    prior: WeightPrior,
    values: Floats,
    count: int,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> tuple[Floats, Floats]:
    """`count` draws × values from a chain that starts at `values`, and its penalised losses."""
    rows = loss.rows.counts.sum()
    leaps = int(np.clip(_SECONDS_PER_DRAW / loss.seconds, _FEWEST_LEAPS, _MOST_LEAPS))
    draws, losses = np.empty((WARM_UP + count, len(values))), np.empty(WARM_UP + count)
    (current, gradient), size = prior.penalised(loss, values), 0.3
    for number in range(len(draws)):
        if number in (0, WARM_UP // 2):
            # The whitening is for the loss a row, so a step of the chain is shorter by √rows.
            root = whitening(loss, values, prior.curvatures(values)) / math.sqrt(rows)
            push = rows * root.T
        momentum = rng.standard_normal(len(values))
        before, point, force = rows * current + momentum @ momentum / 2, values, gradient
        step = size * rng.uniform(0.5, 1.2)
        with np.errstate(all="ignore"):
            for leap in range(rng.integers(1, 2 * min(leaps, math.ceil(_LENGTH / size)))):
                momentum = momentum - step * (push @ force) / (1 if leap else 2)
                point = point + step * (root @ momentum)
                proposed, force = prior.penalised(loss, point)
            momentum = momentum - step * (push @ force) / 2
            gain = float(before - rows * proposed - momentum @ momentum / 2)
        chance = math.exp(min(gain, 0)) if math.isfinite(gain) else 0.0
        if rng.random() < chance:
            values, current, gradient = point, proposed, force
        if number < WARM_UP:
            size *= math.exp((chance - _ACCEPTANCE) * 2 / math.sqrt(1 + number % (WARM_UP // 2)))
            size = min(size, _LENGTH / 2)
        draws[number], losses[number] = values, current
        tick()
    # Neighbours in the chain are alike, and callers take the first few draws as a sample.
    return rng.permutation(draws[WARM_UP:]), losses[WARM_UP:]

"""What a run has seen so far, and when it should slow down or stop."""

import math

import numpy as np

from sbn_pgm.learning.data import entropy
from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import DivergenceError
from sbn_pgm.model.arrays import Floats

__all__ = ["BAD_STEPS", "History", "Stalls", "divergence"]

_HELD_OUT_INTERVAL = 10
"""Steps between scores on the held-out rows."""
BAD_STEPS = 20
"""This many losses in a row far above the first are a divergence."""
_EXPLODED_PENALTY = 1e5
"""A penalty this many times a diverged loss is a divergence too, since such weights can round the
loss itself away. A narrow prior alone may hold the penalty well above the loss for a while."""
_PATIENCE = 100
"""Steps in which the score must improve."""
_LEAST_GAIN = 1e-9
_MATCHED = 1e-11
"""A score this close to the empirical table's, in nats a row, ends the run."""


def divergence(step: int, first: float, latest: float, finite: bool) -> DivergenceError:
    """The error for a run whose loss has risen or whose parameters are no longer `finite`."""
    rise = f"the loss went from {first:.4g} to {latest:.4g} nats a row"
    sign = rise if finite else "a parameter is no longer finite"
    return DivergenceError(
        f"Training diverged by step {step}: {sign}. Pass an optimizer with a lower learning rate."
    )


class History:
    """The losses of a run and its best values: by the held-out rows, or else the penalised loss."""

    def __init__(self, loss: Loss, held_out: Loss | None, prior: WeightPrior) -> None:
        self.losses: list[float] = []
        """The loss after 0, 1, 2, … steps."""
        self._watched: list[float] = []
        self.held_out_losses: dict[int, float] = {}
        self.best, self.best_step = loss.parameterization.start, 0
        self.best_score = math.inf
        self.floor = entropy((held_out or loss).rows)
        """No score can be lower."""
        self._held_out, self._prior = held_out, prior
        self._outputs = loss.parameterization.wiring.widths[-1]

    def record(self, values: Floats, loss: float, last: bool = False) -> None:
        """Note the `loss` at the `values` that the next step starts from."""
        step = len(self.losses)
        self.losses.append(loss)
        penalty = self._prior.penalty(values)[0]
        self._watched.append(max(loss, penalty / _EXPLODED_PENALTY))
        self._check(values, last)
        if self._held_out is None:
            score = loss + penalty
        elif last or step % _HELD_OUT_INTERVAL == 0:
            score = self.held_out_losses[step] = self._held_out.value(values)
        else:
            return
        if score <= self.best_score:
            self.best, self.best_step, self.best_score = values.copy(), step, score

    def _check(self, values: Floats, last: bool) -> None:
        first, latest = self._watched[0], self._watched[-1]
        recent = self._watched[max(1, len(self.losses) - BAD_STEPS) :]
        long_enough = len(recent) == BAD_STEPS or (last and recent)
        has_risen = long_enough and min(recent) > 2 * first + self._outputs
        finite = bool(np.isfinite(values).all())
        if has_risen or not (finite and math.isfinite(latest)):
            raise divergence(len(self.losses) - 1, first, latest, finite)


class Stalls:
    """Counts the stretches of steps without progress."""

    def __init__(self, history: History, grace: int, enough: int) -> None:
        self.count, self._enough = 0, enough
        self._history, self._grace, self._earlier = history, grace, math.inf

    def are_enough(self, step: int) -> bool:
        """Whether to stop after `step` steps. None of the first `grace` can stall."""
        # Progress is judged against what is left to gain, so a table that the network can match
        # is matched closely, and a hopeless last digit is not chased.
        score = self._history.best_score
        left = score - self._history.floor
        if step % _PATIENCE == 0:
            self.count += step > self._grace and self._earlier - score < 1e-3 * left + _LEAST_GAIN
            self._earlier = score
        return left < _MATCHED or self.count == self._enough

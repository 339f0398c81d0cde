"""Training on the exact loss: Adam finds a basin, and L-BFGS its bottom."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.learning.candidates import layer_scales
from sbn_pgm.learning.data import degrees_of_freedom
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.losses import Loss, final_loss, table_loss
from sbn_pgm.learning.parameterization import Logits, Parameterization, Weights
from sbn_pgm.learning.polish import polish
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.starts import counted_start
from sbn_pgm.learning.stopping import History, Stalls
from sbn_pgm.model.arrays import Floats
from sbn_pgm.progress import progress_bar

__all__ = ["Descend", "Descent", "adam_rates", "schedule"]

Objective = Callable[[Floats], tuple[float, Floats]]
Descend = Callable[[Objective, Floats, Iterable[float], Any], None]
"""Moves a point in place, by a step down the objective for each learning rate. The last argument is
the user's optimizer, or None for Adam. The Pyro adapter provides it."""

_FADING, _HALF_LIFE = 1e-4, 60
"""Without a prior, a random start has this precision a row on its weights, which halves in that
many steps. It keeps units from saturating early, where they would get stuck."""
_STALLS = 4
"""Where no polish follows, each stall halves Adam's rate, and this many end the run."""
_RETRIES, _MATCHED = 2, 2e-4
"""A table that could be matched, but is further away than this in nats a row, gets new starts."""
_SATURATED = 10.0
"""A sharing logit that the rows pull inwards starts within ± this."""
_SECONDS, _FEWEST_STEPS = 30, 600
"""By default a run takes at most the steps that are predicted to take this long."""
_EXACT, _CLOSE, _ROUGH = 1e-15, 1e-7, 1e-5
"""The tolerance of the polish: for a single minimum or a table to match, otherwise, and for a large
table, whose passes are dear."""


def schedule(steps: int) -> Iterator[float]:
    """The learning rate of each step, as a share of the highest: level, and then falling to 0."""
    return (min(1, 2 * (steps - step) / steps) for step in range(steps))


def adam_rates(parameterization: Parameterization, prior: WeightPrior) -> Floats:
    """The highest learning rate of each value."""
    rates = np.full(len(parameterization.start), DEFAULTS.rate)
    if not isinstance(weights := parameterization, Weights):
        return rates
    wiring, scales = weights.wiring, prior.scales[: weights.wiring.connections]
    from_input = wiring.parents < wiring.widths[0]
    others = np.bincount(wiring.children, ~from_input)[wiring.children]
    sizes, (lowest, highest) = weights.sizes[wiring.parents], DEFAULTS.feature_rates
    # A narrow prior with heavy tails is for a few weights that are far larger than its scale.
    reach = DEFAULTS.tail_rate / weights.standard.spreads[wiring.parents]
    reach *= (prior.degrees[: len(sizes)] == 1) & (scales < DEFAULTS.sparse_scale * sizes)
    by_scale = np.maximum(np.nan_to_num(scales, posinf=0) / 10, reach)
    by_count = DEFAULTS.rate * np.sqrt(8 / others.clip(8))
    rates[: len(sizes)] = np.where(
        from_input, by_scale.clip(lowest * sizes, highest * sizes), by_count
    )
    rates[wiring.size :] = rates[weights.trended] / 2
    # Smaller steps from a start network, so that what it knows survives the first few.
    return rates if weights.is_random else rates / 2


class _OutOfSteps(Exception):
    """Ends a run, whichever stage it is in."""


class Descent:
    """One run on the exact `loss` of a problem's training rows."""

    def __init__(
        self,
        problem: Problem,
        loss: Loss,
        descend: Descend,
        optimizer: Any,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._loss, self._prior, self._rng = problem, loss, problem.prior, rng
        self._descend, self._optimizer = descend, optimizer
        self._parameterization = parameterization = problem.parameterization
        held, graph = problem.held_out, parameterization.graph
        judge = None
        if held is not None:
            judge = table_loss(parameterization, held, problem.input_prior, problem.device)
        self._history = History(loss, judge, problem.prior)
        affordable = np.clip(_SECONDS / loss.seconds, _FEWEST_STEPS, DEFAULTS.most_steps)
        self._max_steps = problem.max_steps or int(affordable)
        self._has_hidden = graph.first_output > graph.first_hidden
        self._matches = self._has_hidden and problem.prior.is_flat
        # L-BFGS has no bounds here, and its long steps would pass over the best held-out loss.
        needs_bounds = parameterization.is_bounded and problem.prior.is_flat
        self._polishes = optimizer is None and held is None and not needs_bounds

    def run(self) -> Run:
        """Train. Ctrl-C ends the run with the best values so far."""
        problem, history = self._problem, self._history
        with progress_bar(self._max_steps, "Training (exact)", problem.progress) as self._bar:
            try:
                self._optimize(self._start())
                for _ in range(_RETRIES):
                    self._retry_if_stuck()
                stopped = "converged" if problem.held_out is None else "held-out loss"
            except _OutOfSteps:
                stopped = "step limit"
            except KeyboardInterrupt:
                stopped = "interrupted"
        # The last loss comes after the last step, unless another step was under way.
        steps = max(1, len(history.losses) - (stopped != "interrupted"))
        return self.result(history.best, history.losses[:steps], stopped)

    def result(self, values: Floats, losses: list[float], stopped: str) -> Run:
        """The run that ends at `values`."""
        problem, weights = self._problem, self._parameterization
        loss, is_exact = final_loss(self._loss, problem.input_prior, values, problem.device)
        return Run(
            values=values,
            loss=loss,
            loss_is_exact=is_exact,
            losses=losses or [loss],
            held_out_losses=self._history.held_out_losses,
            stopped=stopped,
            best_step=self._history.best_step,
            weight_scales=layer_scales(weights, self._prior),
            estimator=self._loss,
        )

    def _start(self) -> Floats:
        logits, values = self._parameterization, self._parameterization.start
        if not isinstance(logits, Logits):
            return values
        if not self._prior.is_flat:
            return self._prior.centre
        is_plain = self._optimizer is None and self._problem.held_out is None
        if is_plain and isinstance(logits.sharing, Sharing):
            self._record(values, self._loss.value(values))
            values = counted_start(self._problem.rows, logits.sharing)
        # From a logit of −700, which stands for a zero, small steps would never arrive.
        pulled = self._loss(values)[1] * np.sign(values) > 1e-10
        return np.where(pulled, values.clip(-_SATURATED, _SATURATED), values)

    def _optimize(self, values: Floats) -> None:
        left, parts = self._max_steps - len(self._history.losses), len(self._loss.parts)
        if not self._polishes:
            self._adam(
                values, left, [self._loss] if self._problem.held_out is None else self._loss.parts
            )
            return
        is_convex = not self._has_hidden and bool(np.isinf(self._prior.degrees).all())
        of_logits = isinstance(self._parameterization, Logits)
        is_in_basin = (is_convex or of_logits) and parts == 1
        steps = max(DEFAULTS.steps // (10 if is_in_basin else 1), 2 * parts)
        values = self._adam(values, min(steps, -(-2 * left // 3)), self._loss.parts)
        if parts > 1 and self._has_hidden and not self._matches:
            # A pass over the rows would cost as much as 100 steps, and gain next to nothing.
            return
        stalls, count = Stalls(self._history, grace=0, enough=1), itertools.count(1)

        def watch(point: Floats, loss: float) -> bool:
            self._record(point, loss)
            return not is_convex and stalls.are_enough(next(count))

        tolerance = _EXACT if is_convex or self._matches else _CLOSE
        if parts > 1 and not self._prior.is_flat:
            tolerance = _ROUGH
        # Without a prior, saturated units have no curvature, and would be sent to huge weights.
        whiten = not (self._matches or of_logits)
        polish(
            self._loss,
            self._prior,
            values,
            tolerance=tolerance,
            steps=left,
            whiten=whiten,
            watch=watch,
        )

    def _adam(self, values: Floats, steps: int, parts: Any) -> Floats:
        """Up to `steps` steps of Adam or the user's optimizer, on each of the `parts` in turn."""
        parameterization, history = self._parameterization, self._history
        units = 1.0 if self._optimizer else adam_rates(parameterization, self._prior)
        stalls, first = Stalls(history, DEFAULTS.steps, _STALLS), len(history.losses)
        weights = slice(parameterization.wiring.connections)
        # The noise of a minibatch is far above that of rounding.
        dtype = np.float32 if len(parts) > 1 else np.float64

        def objective(point: Floats) -> tuple[float, Floats]:
            values, step = point * units, len(history.losses) - first
            if parameterization.is_bounded:
                point[:] = (values := parameterization.project(values)) / units
            loss, gradient = parts[step % len(parts)](values.astype(dtype))
            self._record(values, loss)
            penalty, pull = self._prior.penalty(values)
            if self._matches and parameterization.is_random:
                pull[weights] += _FADING * 0.5 ** (step / _HALF_LIFE) * values[weights]
            return loss + penalty, (gradient + pull) * units

        def rates() -> Iterator[float]:
            for step, rate in enumerate(schedule(steps), start=1):
                yield min(rate, 0.5**stalls.count)
                if stalls.are_enough(step):
                    return

        point = values / units
        self._descend(objective, point, rates(), self._optimizer)
        values = point * units
        if parameterization.is_bounded:
            values = parameterization.project(values)
        if len(parts) > 1 and self._problem.held_out is None:
            # The loss on a minibatch says little of which values were best.
            history.best_score = np.inf
        self._record(values, self._loss.value(values), is_last=True)
        return values

    def _retry_if_stuck(self) -> None:
        """Start anew if the network has the parameters to match the table, yet is far from it."""
        weights, history, rows = self._parameterization, self._history, self._problem.rows
        if (
            isinstance(weights, Weights)
            and weights.is_random
            and self._matches
            and self._polishes
            and history.best_score - history.floor > _MATCHED
            and len(history.losses) + 2 * DEFAULTS.steps < self._max_steps
            and len(weights.start) >= degrees_of_freedom(rows)
        ):
            self._optimize(weights.randomize(rows, self._rng).start)

    def _record(self, values: Floats, loss: float, is_last: bool = False) -> None:
        is_out = len(self._history.losses) == self._max_steps
        self._history.record(values, loss, is_last or is_out)
        self._bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
        self._bar.update()
        if is_out:
            raise _OutOfSteps

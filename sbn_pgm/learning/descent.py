"""Training on the exact loss: Adam finds a basin, and L-BFGS its bottom."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.learning.data import degrees_of_freedom, entropy
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.losses import Loss, final_loss, table_loss
from sbn_pgm.learning.parameterization import Logits, Parameterization, Weights
from sbn_pgm.learning.polish import polish
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Descend, Problem, Run
from sbn_pgm.learning.starts import counted_start
from sbn_pgm.model.arrays import Floats
from sbn_pgm.progress import progress_bar

__all__ = ["Descent", "adam_rates", "schedule"]

_FADING, _HALF_LIFE = 1e-4, 60
"""Without a prior, a random start has this precision a row on its weights, which halves in that
many steps. It keeps units from saturating early, where they would get stuck."""
_PATIENCE, _LEAST_GAIN = 100, 1e-9
"""So many steps in which the score hardly improves are a stall."""
_STALLS = 4
"""Where no polish follows, each stall halves Adam's rate, and this many end the run."""
_MATCHED = 1e-11
"""A score this close to the empirical table's, in nats a row, ends the run."""
_HELD_OUT_INTERVAL = 10
"""Steps between scores on the held-out rows."""
_RETRIES, _STUCK = 2, 2e-4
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
    """One run on the exact `loss` of a problem's training rows.

    The score of some values is their loss on the held-out rows, or else their penalised loss.
    """

    def __init__(self, problem: Problem, loss: Loss, descend: Descend) -> None:
        self._problem, self._loss, self._descend = problem, loss, descend
        self._trained = trained = problem.parameterization
        self._run = Run(trained.start, problem.prior, loss, trained.wiring.widths[-1])
        held, self._judge = problem.held_out, None
        if held is not None:
            self._judge = table_loss(trained, held, problem.input_prior, problem.device)
        self._floor = entropy(held or problem.rows)
        """No score can be lower."""
        affordable = np.clip(_SECONDS / loss.seconds, _FEWEST_STEPS, DEFAULTS.most_steps)
        self._max_steps = problem.max_steps or int(affordable)
        self._has_hidden = trained.graph.first_output > trained.graph.first_hidden
        self._matches = self._has_hidden and problem.prior.is_flat
        # L-BFGS has no bounds here, and its long steps would pass over the best held-out loss.
        needs_bounds = trained.is_bounded and problem.prior.is_flat
        self._polishes = problem.optimizer is None and held is None and not needs_bounds

    def run(self, rng: np.random.Generator) -> Run:
        """Train, unless planning has done that. Ctrl-C ends the run with the best values so far."""
        problem, run = self._problem, self._run
        run.stopped = problem.stopped or self._train(rng)
        run.loss, run.loss_is_exact = final_loss(
            self._loss, problem.input_prior, run.values, problem.device
        )
        # The last loss comes after the last step, unless another step was under way.
        if len(run.losses) > 1 and run.stopped != "interrupted":
            run.losses.pop()
        run.losses = run.losses or [run.loss]
        return run

    def _train(self, rng: np.random.Generator) -> str:
        trained, problem = self._trained, self._problem
        with progress_bar(self._max_steps, "Training (exact)", problem.progress) as self._bar:
            try:
                self._optimize(self._start())
                for _ in range(_RETRIES):
                    if isinstance(trained, Weights) and self._is_stuck():
                        self._optimize(trained.randomize(rng).start)
            except _OutOfSteps:
                return "step limit"
            except KeyboardInterrupt:
                return "interrupted"
        return "converged" if problem.held_out is None else "held-out loss"

    def _start(self) -> Floats:
        problem, logits, values = self._problem, self._trained, self._trained.start
        if not isinstance(logits, Logits):
            return values
        if not problem.prior.is_flat:
            return problem.prior.centre
        if isinstance(logits.sharing, Sharing) and not (problem.optimizer or problem.held_out):
            self._record(values, self._loss.value(values))
            values = counted_start(problem.rows, logits.sharing)
        # From a logit of −700, which stands for a zero, small steps would never arrive.
        pulled = self._loss(values)[1] * np.sign(values) > 1e-10
        return np.where(pulled, values.clip(-_SATURATED, _SATURATED), values)

    def _optimize(self, values: Floats) -> None:
        loss, prior, left = self._loss, self._problem.prior, self._max_steps - len(self._run.losses)
        if not self._polishes:
            self._adam(values, left, loss.parts if self._judge else [loss])
            return
        is_convex = not self._has_hidden and bool(np.isinf(prior.degrees).all())
        of_logits, is_large = isinstance(self._trained, Logits), len(loss.parts) > 1
        is_in_basin = (is_convex or of_logits) and not is_large
        steps = max(DEFAULTS.steps // (10 if is_in_basin else 1), 2 * len(loss.parts))
        values = self._adam(values, min(steps, -(-2 * left // 3)), loss.parts)
        if is_large and self._has_hidden and not self._matches:
            # A pass over the rows would cost as much as 100 steps, and gain next to nothing.
            return
        stalls = self._stalls(grace=0)

        def watch(point: Floats, loss: float) -> bool:
            self._record(point, loss)
            return not is_convex and next(stalls) > 0

        tolerance = _EXACT if is_convex or self._matches else _CLOSE
        tolerance = _ROUGH if is_large and not prior.is_flat else tolerance
        # Without a prior, saturated units have no curvature, and would be sent to huge weights.
        whiten = not (self._matches or of_logits)
        polish(loss, prior, values, tolerance=tolerance, steps=left, whiten=whiten, watch=watch)

    def _adam(self, values: Floats, steps: int, parts: Sequence[Loss]) -> Floats:
        """Up to `steps` steps of Adam or the user's optimizer, on each of the `parts` in turn."""
        trained, prior, optimizer = self._trained, self._problem.prior, self._problem.optimizer
        units = 1.0 if optimizer else adam_rates(trained, prior)
        weights, numbers = slice(trained.wiring.connections), itertools.count()
        # The noise of a minibatch is far above that of rounding.
        dtype = np.float32 if len(parts) > 1 else np.float64

        def objective(point: Floats) -> tuple[float, Floats]:
            values, step = point * units, next(numbers)
            if trained.is_bounded:
                point[:] = (values := trained.project(values)) / units
            loss, gradient = parts[step % len(parts)](values.astype(dtype))
            self._record(values, loss)
            penalty, pull = prior.penalty(values)
            if self._matches and trained.is_random:
                pull[weights] += _FADING * 0.5 ** (step / _HALF_LIFE) * values[weights]
            return loss + penalty, (gradient + pull) * units

        def rates() -> Iterator[float]:
            stalls, count = self._stalls(grace=DEFAULTS.steps), 0.0
            for rate in schedule(steps):
                yield min(rate, 0.5**count)
                if (count := next(stalls)) >= _STALLS:
                    return

        self._descend(objective, point := values / units, rates(), optimizer)
        values = trained.project(point * units) if trained.is_bounded else point * units
        if len(parts) > 1 and self._judge is None:
            # The loss on a minibatch says little of which values were best.
            self._run.best_score = math.inf
        self._record(values, self._loss.value(values), is_last=True)
        return values

    def _stalls(self, grace: int) -> Iterator[float]:
        """After each step, the stalls since the first `grace` steps; infinite once matched."""
        count, earlier = 0, math.inf
        for step in itertools.count(1):
            # Progress is judged against what is left to gain, so a table that the network can match
            # is matched closely, and a hopeless last digit is not chased.
            left = self._run.best_score - self._floor
            if step % _PATIENCE == 0:
                count += step > grace and earlier - left < 1e-3 * left + _LEAST_GAIN
                earlier = left
            yield math.inf if left < _MATCHED else count

    def _is_stuck(self) -> bool:
        """Whether the network has the parameters to match the table, yet is far from it."""
        return (
            self._trained.is_random
            and self._matches
            and self._polishes
            and self._run.best_score - self._floor > _STUCK
            and len(self._run.losses) + 2 * DEFAULTS.steps < self._max_steps
            and len(self._trained.start) >= degrees_of_freedom(self._problem.rows)
        )

    def _record(self, values: Floats, loss: float, is_last: bool = False) -> None:
        run, step = self._run, len(self._run.losses)
        run.losses.append(loss)
        run.check(values, is_last := is_last or step == self._max_steps)
        if self._judge is None:
            run.offer(values, step, loss + run.prior.penalty(values)[0])
        elif is_last or step % _HELD_OUT_INTERVAL == 0:
            run.held_out_losses[step] = self._judge.value(values)
            run.offer(values, step, run.held_out_losses[step])
        self._bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
        self._bar.update()
        if step == self._max_steps:
            raise _OutOfSteps

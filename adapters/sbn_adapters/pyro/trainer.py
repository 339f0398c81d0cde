"""Training on the exact loss. Every step is one of SVI: Adam finds a basin, L-BFGS its bottom."""

from collections.abc import Callable

import numpy as np
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroLRScheduler, PyroOptim
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sbn_pgm.learning.curvature import Curvature
from sbn_pgm.learning.data import degrees_of_freedom
from sbn_pgm.learning.losses import Loss, completions, exact_loss, final_loss
from sbn_pgm.learning.optimizers import Adam, QuasiNewton, solve_convex
from sbn_pgm.learning.parameterization import Logits, Weights
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.regularization import WeightPrior
from sbn_pgm.learning.starts import aligned_start, counted_start, random_start
from sbn_pgm.learning.stopping import History, Stalls
from sbn_pgm.model.arrays import Floats
from sbn_pgm.progress import progress_bar

__all__ = ["Trainer", "adam", "set_rate", "take_step", "with_gradient"]

_RATE = 0.3
"""Adam's step in a bias, or in a weight from one of up to 8 hidden units."""
_FEATURE_RATE = 0.15
"""About how far one step in all first-layer weights moves a logit."""
_LOOSE_RATE = 0.5
"""The same in the second start, under a looser prior."""
_EVIDENCE_MARGIN = 0.01
"""The evidence is approximate, so that start must win by this share of it."""
_SEARCH_STEPS = 300
"""The steps of Adam before L-BFGS takes over."""
_STEPS_PER_OUTPUT, _FEWEST_STEPS, _MOST_STEPS = 40, 150, 600
"""The same under a prior. It makes a basin quick to find, unless the hidden units have many outputs
to divide among themselves."""
_UPDATES = 5
"""How often the prior's scales are updated, at even intervals within those steps."""
_FADING = 1e-4
"""Without a prior, a random start has this precision a row on its weights, which dies away. It
keeps units from saturating early, where they would get stuck."""
_HALF_LIVES = 4
"""How often it halves within those steps."""
_STALLS = 4
"""Each stall halves the default learning rate, and this many end a run of Adam."""
_RETRIES = 2
_MATCHED = 2e-4
"""A table that could be matched, but is further away than this in nats a row, gets a new start."""
_SATURATED = 10.0
"""A sharing logit that the rows pull inwards starts within ± this."""
_SECONDS = 30
"""By default a run takes as many steps as are predicted to take this long, from 600 to 8,000."""

Rule = Callable[[Floats, float, Floats], Floats]
"""The next values, from the present ones, their penalised loss and its gradient."""


class _OutOfSteps(Exception):
    """Ends a run, whichever stage it is in."""


class Trainer:
    """One run on the exact `loss` of a problem's training rows."""

    def __init__(
        self, problem: Problem, loss: Loss, optimizer: PyroOptim | None, rng: np.random.Generator
    ) -> None:
        own, held = problem.parameterization, None
        if problem.held_out is not None:
            filled = completions(own, problem.held_out, problem.input_prior)
            held = exact_loss(own, problem.held_out, filled, problem.device)
        self._problem, self._own, self._loss, self._optimizer = problem, own, loss, optimizer
        self._prior = WeightPrior(own, problem.rows.counts.sum(), problem.weight_scale)
        self._curvature = None if isinstance(own, Logits) else Curvature(loss)
        self._history, self._rng = History(loss, held, self._prior), rng
        self._max_steps = problem.max_steps or int(np.clip(_SECONDS / loss.seconds, 600, 8000))
        self._has_hidden = len(own.wiring.widths) > 2
        self._has_prior = problem.weight_scale != np.inf
        self._is_judged_by_evidence = self._prior.is_chosen and held is None
        # L-BFGS has no bounds here, and its long steps would pass over the best held-out loss.
        self._finishes = optimizer is None and held is None and not own.is_bounded
        self._search_steps = _SEARCH_STEPS
        if self._finishes and self._has_prior:
            wanted = _STEPS_PER_OUTPUT * len(own.outputs)
            self._search_steps = min(max(wanted, _FEWEST_STEPS), _MOST_STEPS)

    def run(self) -> Run:
        """Train. Ctrl-C ends the run with the best values so far."""
        problem, history = self._problem, self._history
        with progress_bar(self._max_steps, "Training (exact)", problem.progress) as self._bar:
            try:
                self._train()
                stopped = "converged" if problem.held_out is None else "held-out loss"
            except _OutOfSteps:
                stopped = "step limit"
            except KeyboardInterrupt:
                stopped = "interrupted"
        # The last loss comes after the last step, unless another step was under way.
        steps = max(1, len(history.losses) - (stopped != "interrupted"))
        loss, is_exact = final_loss(self._loss, problem.input_prior, history.best, problem.device)
        return Run(
            values=history.best,
            loss=loss,
            loss_is_exact=is_exact,
            losses=history.losses[:steps],
            held_out_losses=history.held_out_losses,
            stopped=stopped,
            best_step=history.best_step,
            weight_scales=tuple(self._prior.scales.tolist()),
            estimator=self._loss,
        )

    def _train(self) -> None:
        values = self._start()
        self._record(values, self._loss.value(values))
        if self._finishes and self._curvature and not self._has_hidden:
            solve_convex(self._descend, self._prior, self._curvature, values, 1e-14)
            return
        self._optimize(values, _FEATURE_RATE)
        if self._prior.is_chosen:
            # A tight prior suits many features that each say a little. But it can hold the units
            # where they are linear, so that a curved boundary or an interaction is never found.
            self._start_again()
        for _ in range(_RETRIES):
            if self._is_stuck():
                self._start_again()

    def _start(self) -> Floats:
        own = self._own
        if isinstance(own, Logits):
            values = own.start
            if self._optimizer is None and self._problem.held_out is None:
                self._record(values, self._loss.value(values))
                values = counted_start(self._problem.rows, own.sharing)
            # From a logit of −700, which stands for a zero, small steps would never arrive.
            pulled = self._loss(values)[1] * np.sign(values) > 1e-10
            return np.where(pulled, values.clip(-_SATURATED, _SATURATED), values)
        if own.is_random and self._has_hidden and self._has_prior:
            return aligned_start(self._problem.rows, own.wiring, own.start)
        return own.start

    def _start_again(self) -> None:
        """If steps are left, train from new random weights, and keep the better result."""
        own, history, prior = self._own, self._history, self._prior
        has_room = len(history.losses) + 2 * self._search_steps < self._max_steps
        if not (has_room and own.is_random and self._has_hidden) or self._optimizer:
            return
        assert isinstance(own, Weights), "Random weights are on standardised features."
        varies = own.standard.variances > 0
        values = random_start(self._problem.rows, own.graph, varies, self._rng)
        kept, to_beat = (history.best, history.best_step, prior.scales), self._score()
        if self._is_judged_by_evidence:
            to_beat *= 1 - _EVIDENCE_MARGIN
        try:
            prior.loosen()
            history.restart(values, self._loss.value(values))
            self._optimize(values, _LOOSE_RATE if prior.is_chosen else _FEATURE_RATE)
        finally:
            if not self._score() < to_beat:
                history.best, history.best_step, prior.scales = kept

    def _score(self) -> float:
        """What results from different starts are compared by, in nats a row; lower is better."""
        if not (self._is_judged_by_evidence and self._curvature):
            return self._history.best_score
        self._curvature.measure(self._history.best)
        return self._history.best_score + self._prior.complexity(self._curvature)

    def _optimize(self, values: Floats, feature_rate: float) -> None:
        left = self._max_steps - len(self._history.losses)
        steps = 1 + (min(self._search_steps - 1, left * 2 // 3) if self._finishes else left)
        values = self._search(values, steps, feature_rate)
        if not self._finishes:
            return
        # Without a prior, saturated units have no curvature, and would be sent to huge weights.
        curvature, tolerance = (self._curvature, 1e-7) if self._has_prior else (None, 1e-14)
        if curvature is not None:
            curvature.measure(values)
        self._descend(values, QuasiNewton(curvature, self._prior, tolerance), self._max_steps)

    def _search(self, values: Floats, steps: int, feature_rate: float) -> Floats:
        """Up to `steps` steps of Adam or the user's optimizer, while the prior is chosen."""
        own, prior, rule = self._own, self._prior, Adam(self._rates(feature_rate))
        svi = _PointEstimate(self._loss, prior, values, self._optimizer or rule)
        early = min(steps, self._search_steps)
        stalls, interval = Stalls(self._history, early, _STALLS), -(-early // (_UPDATES + 1))
        for step in range(1, steps + 1):
            rule.factor = min(0.5**stalls.count, 3 * (steps + 1 - step) / steps)
            if own.is_random and self._has_hidden and not self._has_prior:
                svi.decay = _FADING * 0.5 ** (_HALF_LIVES * step / early)
            svi.step()
            self._record(svi.values, svi.loss)
            if self._curvature and prior.is_chosen and step % interval == 0 and step < early:
                self._curvature.measure(svi.values)
                prior.update(svi.values, self._curvature)
            if stalls.are_enough(step):
                break
        return svi.values

    def _descend(self, values: Floats, rule: QuasiNewton, steps: int) -> Floats:
        """Up to `steps` steps of L-BFGS, until it converges or, with hidden layers, crawls."""
        svi = _PointEstimate(self._loss, self._prior, values, rule)
        stalls = Stalls(self._history, grace=0, enough=1)
        loss, lowest = svi.loss, svi.loss + self._prior.penalty(values)[0]
        for step in range(1, steps + 1):
            svi.step()
            # A line search also tries points that are worse. The run has not moved to those.
            if (score := svi.loss + self._prior.penalty(svi.values)[0]) < lowest:
                values, loss, lowest = svi.values, svi.loss, score
            self._record(values, loss)
            if rule.is_done or (self._has_hidden and stalls.are_enough(step)):
                break
        return values

    def _rates(self, feature_rate: float) -> Floats:
        own = self._own
        rates = np.full(len(own.start), _RATE)
        if self._curvature is not None:
            parents = np.bincount(own.wiring.children)[own.wiring.children]
            rates[: own.wiring.connections] *= np.sqrt(np.minimum(1, 8 / parents))
            rates[: self._curvature.first_layer] = feature_rate / own.feature_norm
        # Smaller steps from a start network, so that what it knows survives the first few.
        return rates if own.is_random or isinstance(own, Logits) else rates / 2

    def _is_stuck(self) -> bool:
        """Whether the network has enough parameters to match the table, and yet is far from it."""
        own, history = self._own, self._history
        return (
            not self._has_prior
            and self._finishes
            and history.best_score - history.floor > _MATCHED
            and len(own.start) >= degrees_of_freedom(self._problem.rows)
        )

    def _record(self, values: Floats, loss: float) -> None:
        last = len(self._history.losses) == self._max_steps
        self._history.record(values, loss, last)
        self._bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
        self._bar.update()
        if last:
            raise _OutOfSteps


class _PointEstimate:
    """SVI with the values as a parameter and an empty guide. Its ELBO is −the penalised loss."""

    def __init__(
        self, loss: Loss, prior: WeightPrior, values: Floats, optimizer: PyroOptim | Rule
    ) -> None:
        self.values, (self.loss, self._gradient) = values, loss(values)
        self.decay = 0.0
        """A further precision on the weights, which pulls on them but is no part of the loss."""
        self._loss_at, self._prior = loss, prior
        self._parameter = torch.tensor(values, requires_grad=True)
        if not isinstance(optimizer, PyroOptim):
            arguments = {"rule": optimizer, "loss": lambda: self._penalised}
            optimizer = PyroOptim(_RuleOptimizer, arguments)
        pyro.clear_param_store()
        self._svi = SVI(self._model, lambda: None, optimizer, Trace_ELBO())

    def step(self) -> None:
        """Move `values`, and set `loss` to the loss there, without the penalty."""
        own, array = self._loss_at.parameterization, self._parameter.detach().numpy()
        take_step(self._svi, self._svi.optim)
        if own.is_bounded:
            array[:] = own.project(array)
        self.values = array.copy()
        self.loss, self._gradient = self._loss_at(self.values)

    def _model(self) -> None:
        penalty, pull = self._prior.penalty(self.values)
        weights = slice(self._loss_at.parameterization.wiring.connections)
        pull[weights] += self.decay * self.values[weights]
        self._penalised, parameter = self.loss + penalty, pyro.param("values", self._parameter)
        pyro.factor("rows", with_gradient(parameter, -self._penalised, -(self._gradient + pull)))


class _RuleOptimizer:
    """A `Rule` in the shape that `PyroOptim` expects of a torch optimizer."""

    def __init__(self, parameters: list[Tensor], rule: Rule, loss: Callable[[], float]) -> None:
        (self._parameter,), self._rule, self._loss = parameters, rule, loss

    def step(self) -> None:
        values, gradient = self._parameter.detach().numpy(), np.asarray(self._parameter.grad)
        values[:] = self._rule(values, self._loss(), gradient)


def with_gradient(tensor: Tensor, value: float, gradient: Floats) -> Tensor:
    """A scalar of that `value`, whose first derivative in `tensor` is `gradient`."""
    linear = tensor @ torch.from_numpy(gradient).to(tensor.device)
    return linear + (value - linear.item())


def take_step(svi: SVI, optimizer: PyroOptim) -> float:
    """One step of SVI, and then one of the optimizer's scheduler if it has one."""
    loss = svi.step()
    if isinstance(optimizer, PyroLRScheduler):
        watches_loss = optimizer.pt_scheduler_constructor is ReduceLROnPlateau
        optimizer.step(*[loss] * watches_loss)
    return loss


def adam(rate: float, memory: float) -> PyroOptim:
    """Adam with a short `memory` (β₂), which keeps its pace as the gradients shrink."""
    return PyroOptim(torch.optim.Adam, {"lr": rate, "betas": (0.9, memory), "fused": True})


def set_rate(optimizer: PyroOptim, rate: float) -> None:
    """Change the learning rate of every parameter that the optimiser has met."""
    for own in optimizer.optim_objs.values():
        own.param_groups[0]["lr"] = rate

"""Training on the exact loss: SVI finds a basin, and L-BFGS goes to its bottom."""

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
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.quasi_newton import descend, solve_convex
from sbn_pgm.learning.regularization import WeightPrior
from sbn_pgm.learning.starts import aligned_start
from sbn_pgm.learning.stopping import History, Stalls
from sbn_pgm.model.arrays import Floats
from sbn_pgm.progress import progress_bar

__all__ = ["Trainer", "adam", "set_rate", "take_step", "with_gradient"]

_RATE = 0.3
"""Adam's step in a bias, or in a weight from one of up to 8 hidden units."""
_FEATURE_RATE = 0.15
"""About how far one step in all first-layer weights moves a logit."""
_SEARCH_STEPS = 300
"""The steps of Adam before L-BFGS takes over."""
_UPDATES = 5
"""How often the prior's scales are updated, at even intervals within those steps."""
_FADING = 1e-4
"""Without a prior, a random start has this precision a row on its weights, which dies away. It
keeps units from saturating early, where they would get stuck."""
_HALF_LIVES = 4
"""How often it halves within those steps."""
_STALLS = 4
"""Each stall halves the default learning rate, and this many end a run of SVI."""
_RETRIES = 2
_MATCHED = 2e-4
"""A table that could be matched, but is further away than this in nats a row, gets another try."""
_SATURATED = 10.0
"""A sharing logit that the rows pull inwards starts within ± this."""
_SECONDS = 30
"""By default a run takes as many steps as are predicted to take this long, from 600 to 8,000."""


class _OutOfSteps(Exception):
    """Leaves L-BFGS, however many calls deep."""


class Trainer:
    """One run on the exact `loss` of a problem's training rows."""

    def __init__(self, problem: Problem, loss: Loss, optimizer: PyroOptim | None) -> None:
        own, held = problem.parameterization, None
        if problem.held_out is not None:
            filled = completions(own, problem.held_out, problem.input_prior)
            held = exact_loss(own, problem.held_out, filled, problem.device)
        self._problem, self._own, self._loss, self._optimizer = problem, own, loss, optimizer
        self._prior = WeightPrior(own, problem.rows.counts.sum(), problem.weight_scale)
        self._curvature = None if own.sharing else Curvature(loss)
        self._history = History(loss, held, self._prior)
        self._max_steps = problem.max_steps or int(np.clip(_SECONDS / loss.seconds, 600, 8000))
        self._has_hidden = len(own.wiring.widths) > 2
        self._has_prior = problem.weight_scale != np.inf
        # L-BFGS has no bounds here, and its long steps would pass over the best held-out loss.
        self._finishes = optimizer is None and held is None and not own.is_bounded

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
        return Run(
            values=history.best,
            loss=final_loss(self._loss, problem.input_prior, history.best, problem.device),
            losses=history.losses[: max(1, len(history.losses) - 1)],
            held_out_losses=history.held_out_losses,
            stopped=stopped,
            best_step=history.best_step,
            weight_scales=tuple(self._prior.scales.tolist()),
            estimator=self._loss,
        )

    def _train(self) -> None:
        values, history = self._start(), self._history
        self._record(values, self._loss.value(values))
        if not self._finishes or self._curvature is None:
            self._run_svi(values, self._max_steps, _FADING)
        elif not self._has_hidden:
            solve_convex(self._loss, self._prior, self._curvature, values, 1e-13, self._record)
        else:
            for retry in range(1 + _RETRIES):
                steps = min(_SEARCH_STEPS, 1 + (self._max_steps - len(history.losses)) * 2 // 3)
                values = self._run_svi(values, steps, _FADING * 4**retry)
                self._finish(values)
                if not self._is_stuck():
                    break

    def _start(self) -> Floats:
        own = self._own
        if own.sharing:
            # From a logit of −700, which stands for a zero, small steps would never arrive.
            pulled = self._loss(own.start)[1] * np.sign(own.start) > 1e-10
            return np.where(pulled, own.start.clip(-_SATURATED, _SATURATED), own.start)
        if own.is_random and self._has_hidden and self._has_prior:
            return aligned_start(self._problem.rows, own.wiring.widths, own.start)
        return own.start

    def _run_svi(self, values: Floats, steps: int, fading: float) -> Floats:
        """Up to `steps` steps of SVI from `values`, which are recorded already."""
        own, prior = self._own, self._prior
        optimizer = self._optimizer or adam(1.0, memory=0.99)
        # The parameter is in units of each value's rate, so that one rate of Adam serves them all.
        units = np.ones(len(values)) if self._optimizer else self._rates()
        position = torch.tensor(values / units, requires_grad=True)
        fades = own.is_random and self._has_hidden and not self._has_prior
        is_weight, early = np.arange(len(values)) < own.weights, min(steps, _SEARCH_STEPS)
        stalls, (value, gradient) = Stalls(self._history, early, _STALLS), self._loss(values)

        def model() -> None:
            penalty, pull = prior.penalty(values)
            if fades:
                pull += fading * 0.5 ** (_HALF_LIVES * step / early) * is_weight * values
            parameter = pyro.param("values", position)
            pyro.factor(
                "rows", -with_gradient(parameter, value + penalty, (gradient + pull) * units)
            )

        pyro.clear_param_store()
        svi, interval = (
            SVI(model, lambda: None, optimizer, Trace_ELBO()),
            -(-early // (_UPDATES + 1)),
        )
        for step in range(1, steps + 1):
            if self._optimizer is None:
                set_rate(optimizer, min(0.5**stalls.count, 3 * (steps + 1 - step) / steps))
            take_step(svi, optimizer)
            values = position.detach().numpy() * units
            if own.is_bounded:
                values = own.project(values)
                position.detach().copy_(torch.from_numpy(values / units))
            value, gradient = self._loss(values)
            self._record(values, value)
            if self._curvature and prior.is_chosen and step % interval == 0 and step < early:
                self._curvature.measure(values)
                prior.update(values, self._curvature)
            if stalls.are_enough(step):
                break
        return values

    def _rates(self) -> Floats:
        own = self._own
        rates = np.full(len(own.start), _RATE)
        if self._curvature is not None:
            parents = np.bincount(own.wiring.children)[own.wiring.children]
            rates[: own.weights] *= np.sqrt(np.minimum(1, 8 / parents))
            rates[: self._curvature.first_layer] = _FEATURE_RATE / own.feature_norm
        # Smaller steps from a start network, so that what it knows survives the first few.
        return rates if own.is_random or own.sharing else rates / 2

    def _finish(self, values: Floats) -> None:
        """L-BFGS from `values`, until it converges or crawls."""
        stalls, began = Stalls(self._history, grace=0, enough=1), len(self._history.losses)

        def watch(point: Floats, loss: float) -> None:
            self._record(point, loss)
            if stalls.are_enough(len(self._history.losses) - began):
                raise StopIteration

        # Without a prior, saturated units have no curvature, and would be sent to huge weights.
        curvature, tolerance = (self._curvature, 1e-7) if self._has_prior else (None, 1e-12)
        if curvature is not None:
            curvature.measure(values)
        descend(self._loss, self._prior, curvature, values, self._max_steps, tolerance, watch)

    def _is_stuck(self) -> bool:
        """Whether the network has enough parameters to match the table, and yet is far from it."""
        own, history = self._own, self._history
        return (
            own.is_random
            and not self._has_prior
            and history.best_score - history.floor > _MATCHED
            and len(own.start) >= degrees_of_freedom(self._problem.rows)
            and len(history.losses) + 2 * _SEARCH_STEPS < self._max_steps
        )

    def _record(self, values: Floats, loss: float) -> None:
        last = len(self._history.losses) == self._max_steps
        self._history.record(values, loss, last)
        self._bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
        self._bar.update()
        if last:
            raise _OutOfSteps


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

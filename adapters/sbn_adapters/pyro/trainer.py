"""The SVI loop: learning rate, stopping rule, and the best values so far."""

import math
from dataclasses import dataclass

import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroLRScheduler, PyroOptim
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sbn_pgm.learning.estimators import Estimator
from sbn_pgm.learning.parameterization import Affine, Parameterization
from sbn_pgm.learning.problem import DivergenceError
from sbn_pgm.progress import progress_bar

__all__ = ["Objective", "Trainer", "adam", "set_rate"]

_STALLS = 4
"""Each stall halves the default learning rate, and this many end the run."""
_HALF_LIFE = 100
"""Steps in which the fading penalty halves."""
_RETRIES = 2
_MATCHED = 2e-4
"""A matchable table that is further away than this, in nats a row, gets another try."""
_BAD_STEPS = 20
"""This many losses in a row far above the first are a divergence."""


@dataclass(frozen=True)
class Objective:
    """The loss of `estimator` plus ½ `penalty` Σ (w − centre)², in nats a row.

    `fading` is a further penalty that dies away. It keeps units from saturating early, where
    they would get stuck, and does not move the optimum. No loss can be below `floor`;
    `matchable` says that the network has enough parameters to reach it.
    """

    parameterization: Parameterization
    estimator: Estimator
    held_out: Estimator | None
    penalty: float
    fading: float
    floor: float
    matchable: bool


class Trainer:
    """One run of SVI on an objective. Whenever it ends, `best` holds the best values it scored."""

    def __init__(
        self,
        objective: Objective,
        optimizer: PyroOptim | None,
        max_steps: int | None,
        device: torch.device,
    ) -> None:
        parameterization = objective.parameterization
        self.losses: list[float] = []
        self.held_out_losses: dict[int, float] = {}
        self.best, self.best_step = parameterization.start, 0
        self._objective, self._affine = objective, Affine(parameterization, device)
        self._values = torch.tensor(parameterization.start, device=device, requires_grad=True)
        self._centre = torch.tensor(
            parameterization.centre[: parameterization.weights], device=device
        )
        self._max_steps = max_steps or objective.estimator.max_steps
        self._half_life = min(_HALF_LIFE, self._max_steps / 20) if objective.fading else 0
        self._rate = None if optimizer else objective.estimator.rate * parameterization.unit
        self._optimizer = optimizer or adam(
            objective.estimator.rate * parameterization.unit, memory=0.99
        )
        self._best_score = math.inf
        # The state of the current try.
        self._retries, self._began, self._stalls, self._lowest = 0, 0, 0, math.inf

    def run(self, progress: bool | None) -> str:
        """Train, and return why it stopped."""
        try:
            return self._descend(progress)
        except KeyboardInterrupt:
            if self.losses:
                self._score()
            return "interrupted"

    def _descend(self, progress: bool | None) -> str:
        objective, estimator = self._objective, self._objective.estimator
        svi = SVI(self._model, lambda: None, self._optimizer, Trace_ELBO())
        self._score()
        earlier = self._lowest
        with progress_bar(self._max_steps, f"Training ({estimator.name})", progress) as bar:
            for step in range(1, self._max_steps + 1):
                self._step(svi)
                bar.update()
                if step % estimator.interval and step < self._max_steps:
                    continue
                self._score()
                bar.set_postfix_str(f"loss {self.losses[-1]:.4f}", refresh=False)
                if step % estimator.patience:
                    continue
                # Progress is judged against what is left to gain, so a table that the network
                # can match is matched closely, and a hopeless last digit is not chased.
                left = self._lowest - objective.floor
                stalled = earlier - self._lowest < 1e-3 * left + 1e-7
                self._stalls += stalled and step - self._began > 6 * self._half_life
                earlier = self._lowest
                if left < 1e-9 or (self._stalls == _STALLS and not self._retry()):
                    return "converged" if objective.held_out is None else "held-out loss"
        return "step limit"

    def _retry(self) -> bool:
        """Leave a local optimum, if this looks like one: bring back the rate and the fading."""
        objective, step = self._objective, len(self.losses)
        stuck = objective.matchable and self._best_score - objective.floor > _MATCHED
        if not stuck or self._retries == _RETRIES or step + 20 * _HALF_LIFE > self._max_steps:
            return False
        self._retries, self._began, self._stalls, self._lowest = (
            self._retries + 1,
            step,
            0,
            math.inf,
        )
        return True

    def _model(self) -> None:
        objective = self._objective
        values = pyro.param("values", self._values)
        log_prob = objective.estimator(self._affine(values))
        penalty = objective.penalty
        if self._half_life:
            age = (len(self.losses) - self._began) / self._half_life
            penalty += objective.fading * 4**self._retries * 0.5**age
        self.losses.append(-log_prob.item())
        self._check_loss()
        pyro.factor("rows", log_prob - penalty * self._distance(values) if penalty else log_prob)

    def _step(self, svi: SVI) -> None:
        optimizer, limit = self._optimizer, self._objective.parameterization.limit
        if self._rate is not None:
            ending = 4 * (1 - len(self.losses) / self._max_steps)
            set_rate(optimizer, self._rate * min(0.5**self._stalls, ending))
        loss = svi.step()
        if isinstance(optimizer, PyroLRScheduler):
            watches_loss = optimizer.pt_scheduler_constructor is ReduceLROnPlateau
            optimizer.step(*[loss] * watches_loss)
        values = self._values.detach()
        if not values.abs().sum().isfinite():
            raise self._diverged("a parameter is no longer finite")
        values.clamp_(-limit, limit)

    @torch.no_grad()
    def _score(self) -> None:
        objective, step = self._objective, len(self.losses)
        parameters = self._affine(self._values)
        if objective.held_out is None:
            score = objective.estimator.score(parameters)
            score += objective.penalty * self._distance(self._values).item()
        else:
            score = self.held_out_losses[step] = objective.held_out.score(parameters)
        self._lowest = min(self._lowest, score)
        if score < self._best_score:
            self.best, self.best_step = self._values.detach().cpu().numpy().copy(), step
            self._best_score = score

    def _distance(self, values: Tensor) -> Tensor:
        return (values[: len(self._centre)] - self._centre).square().sum() / 2

    def _check_loss(self) -> None:
        first, last = self.losses[0], self.losses[-1]
        span = min(_BAD_STEPS, max(1, self._max_steps - 1))
        bad = 2 * first + self._objective.parameterization.wiring.widths[-1]
        if not math.isfinite(last) or min(self.losses[-span:]) > bad:
            raise self._diverged(f"the loss went from {first:.4g} to {last:.4g} nats a row")

    def _diverged(self, sign: str) -> DivergenceError:
        return DivergenceError(
            f"Training diverged by step {len(self.losses)}: {sign}. "
            "Pass an optimizer with a lower learning rate."
        )


def adam(rate: float, memory: float) -> PyroOptim:
    """Adam with a short `memory` (β₂), which keeps its pace as the gradients shrink."""
    return PyroOptim(torch.optim.Adam, {"lr": rate, "betas": (0.9, memory), "fused": True})


def set_rate(optimizer: PyroOptim, rate: float) -> None:
    """Change the learning rate of every parameter that the optimiser has met."""
    for own in optimizer.optim_objs.values():
        own.param_groups[0]["lr"] = rate

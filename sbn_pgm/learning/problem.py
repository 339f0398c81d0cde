"""One call of `fit`: the problem that it poses, and the run that solves it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sbn_pgm.constructions.sharing import has_logits
from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.parameterization import Parameterization
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.model import Graph, Network, Observations, Prior
from sbn_pgm.model.arrays import Floats

__all__ = ["Descend", "DivergenceError", "Problem", "Run"]

Descend = Callable[[Callable[[Floats], tuple[float, Floats]], Floats, Iterable[float], Any], None]
"""Moves a point in place, by a step down an objective for each learning rate. The last argument is
the user's optimizer, or None for Adam. The Pyro adapter provides it."""

_BAD_STEPS = 20
"""This many losses in a row far above the first are a divergence."""


class DivergenceError(ValueError):
    """The loss is not finite, or stays far above where it began."""


@dataclass(eq=False)
class Problem:
    """The rows, the arguments of `fit` of the same names, and last what `plan` makes of them.

    An argument that is None is for the rows to decide.
    """

    rows: Observations
    has_counts: bool
    """False for the rows of a kernel, which get no prior and cannot be cross-validated."""
    held_out: Observations | None
    input_prior: Prior
    """p(x), under which missing inputs are summed out."""
    hidden: tuple[int, ...] | None
    direct: bool | None
    links: bool | None
    graph: Graph | None
    start: Network | None
    free_weights: bool
    weight_scale: float | None
    """Planning makes it infinite where there is to be no prior."""
    link_scale: float | None
    estimator: str
    optimizer: Any
    max_steps: int | None
    batch_size: int | None
    particles: int | None
    device: torch.device
    progress: bool | None

    parameterization: Parameterization = field(init=False)
    prior: WeightPrior = field(init=False)
    """On the values: the one that was chosen or, for a sampled run, the first guess."""
    loss: Loss | None = None
    """None if the run is to be sampled."""
    candidates: pd.DataFrame | None = None
    stopped: str | None = None
    """Why no steps are to follow, if planning has left the final values as the start."""

    @property
    def trains_logits(self) -> bool:
        """Whether the start is a construction that is to stay one."""
        return self.start is not None and has_logits(self.start) and not self.free_weights


@dataclass(eq=False)
class Run:
    """What training has seen so far. Fields without a description are those of `FitResult`."""

    values: Floats
    """The best values so far."""
    prior: WeightPrior
    estimator: Loss | Callable[[Tensor], Tensor]
    """What a posterior is fitted with: the exact loss, or a noisy estimate of minus that."""
    leeway: float
    """The nats by which a loss may exceed twice the first one without counting as diverged."""
    losses: list[float] = field(default_factory=list)
    held_out_losses: dict[int, float] = field(default_factory=dict)
    best_step: int = 0
    best_score: float = math.inf
    stopped: str = "converged"
    loss: float = math.nan
    loss_is_exact: bool = False

    def check(self, values: Floats, is_last: bool = False) -> None:
        """Raise `DivergenceError` if these values or the latest `losses` call for it."""
        first, loss, recent = self.losses[0], self.losses[-1], self.losses[-_BAD_STEPS - 1 :][1:]
        is_long = len(recent) == _BAD_STEPS or (is_last and recent)
        if not np.isfinite(np.vdot(values, values)):
            sign = "the parameters have overflowed"
        elif not math.isfinite(loss) or (is_long and min(recent) > 2 * abs(first) + self.leeway):
            sign = f"the loss went from {first:.4g} to {loss:.4g} nats a row"
        else:
            return
        raise DivergenceError(
            f"Training diverged by step {len(self.losses) - 1}: {sign}. "
            "Pass an optimizer with a lower learning rate."
        )

    def offer(self, values: Floats, step: int, score: float) -> None:
        """Keep the values after so many steps, unless earlier ones had a lower `score`."""
        if score <= self.best_score:
            self.values, self.best_step, self.best_score = values.astype(np.float64), step, score

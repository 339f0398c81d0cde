"""What `fit` hands to a way of training, and what it gets back."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.parameterization import Parameterization
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.model import Observations, Prior
from sbn_pgm.model.arrays import Floats

__all__ = ["DivergenceError", "Estimator", "Problem", "Run"]


class DivergenceError(ValueError):
    """The loss is not finite, or stays far above where it began."""


class Estimator(Protocol):
    """The mean of log p(y|x) over the training rows, weighted by their counts."""

    def __call__(self, values: Tensor) -> Tensor:
        """A scalar with gradients, for a float64 vector of the parameterization's values.

        The value and its gradient may be noisy estimates.
        """


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows to learn from, the values that may change, and the user's settings.

    A setting that is None is for the way of training to choose.
    """

    parameterization: Parameterization
    rows: Observations
    held_out: Observations | None
    input_prior: Prior
    """p(x), under which missing inputs are summed out."""
    prior: WeightPrior
    """On the values: the one that was chosen or, for a sampled run, the first guess."""
    weight_scale: float | None
    """The standard deviation of the prior on every weight; infinite for no prior."""
    link_scale: float | None
    max_steps: int | None
    batch_size: int | None
    particles: int | None
    device: torch.device
    progress: bool | None


@dataclass(frozen=True, eq=False)
class Run:
    """The outcome of training. Fields without a description are those of `FitResult`."""

    values: Floats
    """The best values of the parameterization."""
    loss: float
    losses: list[float]
    held_out_losses: dict[int, float]
    stopped: str
    best_step: int
    weight_scales: tuple[float, ...]
    """The standard deviation of the prior on the weights of each layer."""
    estimator: Estimator | Loss | None
    """What a posterior is fitted with; None for a graph that only Gibbs chains could fill."""
    loss_is_exact: bool = False

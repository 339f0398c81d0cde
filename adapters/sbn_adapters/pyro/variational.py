"""Priors and guides over the trained values, and the SVI run that fits a posterior."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from numpy.typing import ArrayLike
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, AutoNormal, init_to_value
from torch import Tensor

from sbn_adapters.pyro.trainer import adam, set_rate
from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.learning.parameterization import Affine, Parameterization
from sbn_pgm.learning.problem import Estimator
from sbn_pgm.model.arrays import Floats, finite
from sbn_pgm.model.coding import check_table_size, combinations
from sbn_pgm.progress import progress_bar

__all__ = ["DirichletPrior", "NormalPrior", "approximate"]

_SITE = "values"
_STEPS = 1500
_DRAWS = 1000
_BIAS_SCALE = 5.0
_MAX_COVARIANCE = 200
"""With more values than this, a full covariance matrix is too noisy to learn."""

Guide = Callable[[], dict[str, Tensor]]


class DirichletPrior:
    """A Dirichlet prior on each row of a construction's p(y|x).

    A move splits a mass in two, so under this prior the shares σ(θ) are independent, each
    Beta(moved, kept) for the concentration that it moves and keeps. Complete rows add their
    counts to those, so the Beta guide's family holds the true posterior.
    """

    rate = 0.1

    def __init__(
        self,
        parameterization: Parameterization,
        sharing: Sharing,
        concentration: ArrayLike,
        device: torch.device,
    ) -> None:
        _check_draws(parameterization)
        shape = combinations(parameterization.inputs), combinations(parameterization.outputs)
        cells = finite(concentration, "concentrations")
        if cells.shape not in ((), shape[1:], shape) or cells.min() <= 0:
            raise ValueError(
                f"Expected a positive concentration, or an array of shape {shape} of them, "
                f"got {concentration!r}."
            )
        masses = np.stack(sharing.masses(np.broadcast_to(cells, shape)), axis=1)
        # Moves from or to codes that no state uses have nothing to learn.
        self._open = torch.tensor(masses.all(axis=1), device=device)
        self._settled = torch.tensor(np.where(masses[:, 0], 1, -1) * sharing.margin, device=device)
        self._margin = sharing.margin
        self.prior = dist.Dirichlet(torch.tensor(masses, device=device)[self._open]).to_event(1)

    def latent(self, values: Tensor) -> Tensor:
        """Where a guide starts, from the point estimate; off the edges, where gradients vanish."""
        logits = values[self._open].clamp(-4, 4)
        return torch.stack([logits, -logits], dim=-1).sigmoid()

    def values(self, latent: Tensor) -> Tensor:
        """θ from the shares moved and kept."""
        moved, kept = latent.log().unbind(-1)
        logits = (moved - kept).clamp(-self._margin, self._margin)
        return self._settled.masked_scatter(self._open, logits)

    def guide(self, model: Callable[[], None], start: Tensor, count: float) -> tuple[str, Guide]:
        """Independent Beta distributions, by their mean and their total concentration."""
        totals = start.new_full((len(start), 1), np.log(2 + count / len(start)))

        def guide() -> dict[str, Tensor]:
            shares = pyro.param("shares", start.log()).softmax(-1)
            concentration = shares * pyro.param("totals", totals).exp()
            return {_SITE: pyro.sample(_SITE, _PathDirichlet(concentration).to_event(1))}

        return "Beta", guide


class NormalPrior:
    """Independent normal priors on weights and biases."""

    rate = 0.02

    def __init__(
        self, parameterization: Parameterization, weight_scale: float, device: torch.device
    ) -> None:
        _check_draws(parameterization)
        scales = np.where(
            np.arange(len(parameterization.start)) < parameterization.weights,
            weight_scale,
            _BIAS_SCALE,
        )
        self.prior = dist.Normal(
            torch.tensor(parameterization.centre, device=device),
            torch.tensor(scales, device=device),
        ).to_event(1)

    def latent(self, values: Tensor) -> Tensor:
        """Where a guide starts, from the point estimate."""
        return values

    def values(self, latent: Tensor) -> Tensor:
        """The site holds the values themselves."""
        return latent

    def guide(self, model: Callable[[], None], start: Tensor, count: float) -> tuple[str, Guide]:
        """A normal distribution, with correlations where there are few enough to learn."""
        family = AutoMultivariateNormal if len(start) <= _MAX_COVARIANCE else AutoNormal
        scale = min(0.1, 2 / np.sqrt(count))
        return family.__name__, family(model, init_loc_fn=_at(start), init_scale=scale)


def approximate(
    parameterization: Parameterization,
    estimator: Estimator,
    count: float,
    point: Tensor,
    belief: DirichletPrior | NormalPrior,
    family: Callable[..., Guide] | None,
    progress: bool | None,
) -> tuple[Floats, Floats, str]:
    """Draws, losses and the guide's name, for `count` observations, starting from `point`."""
    affine, start = Affine(parameterization, point.device), belief.latent(point)

    def model() -> None:
        values = belief.values(pyro.sample(_SITE, belief.prior))
        pyro.factor("rows", count * estimator(affine(values)))

    if family is None:
        name, guide = belief.guide(model, start, count)
    else:
        guide = family(model, init_loc_fn=_at(start))
        name = type(guide).__name__
    optimizer = adam(belief.rate, memory=0.95)
    svi, losses = SVI(model, guide, optimizer, Trace_ELBO()), []
    steps = _STEPS
    with progress_bar(steps, "Posterior", progress) as bar:
        for step in range(steps):
            set_rate(optimizer, belief.rate * 0.02 ** (step / steps))
            losses.append(svi.step() / count)
            bar.update()
    with torch.no_grad():
        draws = torch.stack([belief.values(guide()[_SITE]) for _ in range(_DRAWS)])
    return draws.cpu().numpy(), np.array(losses), name


class _PathDirichlet(dist.Dirichlet):
    """Drops the score term, whose mean is 0. At the true posterior the gradient is then exact."""

    def log_prob(self, value: Tensor) -> Tensor:
        return dist.Dirichlet(self.concentration.detach()).log_prob(value)


def _at(start: Tensor) -> Any:
    return init_to_value(values={_SITE: start})


def _check_draws(parameterization: Parameterization) -> None:
    check_table_size(
        _DRAWS * len(parameterization.start), "The posterior's draws", "Train fewer parameters."
    )

"""Priors and guides over the trained values, and the runs that draw from a posterior."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from numpy.typing import ArrayLike
from pyro.infer.autoguide import AutoGaussian, AutoLaplaceApproximation, AutoNormal, init_to_value
from torch import Tensor
from torch.nn.functional import logsigmoid

from sbn_adapters.pyro.driver import svi_steps, with_gradient
from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.hamiltonian import WARM_UP, hamiltonian_draws
from sbn_pgm.learning.losses import Loss, table_loss
from sbn_pgm.learning.parameterization import Logits, Parameterization, Weights
from sbn_pgm.learning.polish import polish
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.refit import interval_prior
from sbn_pgm.model.arrays import Floats, finite
from sbn_pgm.model.coding import check_table_size, combinations
from sbn_pgm.model.variable import discrete
from sbn_pgm.progress import progress_bar

__all__ = ["approximate", "check_posterior"]

_SITE = "values"
_STEPS = 1500
_DRAWS = 1000
_DIFFERENCE = 1e-5
"""The step of the finite differences that give a Hessian."""
_MAX_HESSIAN = 4096
_DEAREST_GRADIENT = 0.03
"""In predicted seconds. The 10,000 gradients of a chain then take five minutes."""
_FREE_SCALE = 5.0
"""A posterior needs a prior, also on the biases where the point estimate had none."""
_TIGHT_MARGIN = 20.0
"""A unit with this margin errs about twice in a billion."""

Guide = Callable[[], dict[str, Tensor]]
Family = Callable[..., Guide]
Outcome = tuple[Floats, Floats, str]
"""Draws × values from the posterior, the losses on the way, and the name of the method."""


def check_posterior(
    trained: Parameterization,
    wanted: bool,
    weight_scale: float | None,
    concentration: ArrayLike | None,
) -> None:
    """Refuse, before any training, the options with which there can be no posterior."""
    if concentration is not None and not (wanted and isinstance(trained, Logits)):
        raise ValueError("A concentration needs posterior=True and a construction as start.")
    if wanted:
        check_table_size(
            _DRAWS * len(trained.start), "The posterior's draws", "Train fewer parameters."
        )
        if isinstance(trained, Logits) and not isinstance(trained.sharing, Sharing):
            raise ValueError(
                "Expected one kernel's construction for a posterior, got one of a Bayesian "
                "network. fit(graph=edges, posterior=True) gives one for its logistic nodes."
            )
        if isinstance(trained, Logits):
            _concentrations(trained, concentration)
        elif weight_scale == np.inf:
            raise ValueError("Expected a finite weight_scale for a posterior, got inf.")


def approximate(
    problem: Problem,
    run: Run,
    family: Family | None,
    concentration: ArrayLike | None,
    rng: np.random.Generator,
) -> Outcome:
    """The posterior by an autoguide's `family`, or else by the best method for the problem."""
    trained, count, loss = problem.parameterization, float(problem.rows.counts.sum()), run.estimator
    if isinstance(trained, Logits):
        return _of_logits(problem, run, family, _concentrations(trained, concentration))
    prior = _proper_prior(problem)
    if family is None and not isinstance(loss, Loss):
        # Exact sums that were too dear for 800 steps of training can still be worth the wait here.
        with suppress(TooLargeError):
            exact = table_loss(trained, problem.rows, problem.input_prior, problem.device)
            loss = exact if exact.seconds <= _DEAREST_GRADIENT else loss
    if family is None and isinstance(loss, Loss):
        start = polish(loss, prior, run.values, tolerance=1 / count, steps=20)
        with progress_bar(WARM_UP + _DRAWS, "Posterior", problem.progress) as bar:
            return *hamiltonian_draws(loss, prior, start, _DRAWS, rng, bar.update), "HMC"
    # With a million degrees of freedom, Student's distribution is the normal one.
    parts = run.values, prior.degrees.clip(max=1e6), prior.centre, prior.scales
    point, *shape = (torch.tensor(part, device=problem.device) for part in parts)
    family = family or partial(AutoNormal, init_scale=min(0.1, 2 / math.sqrt(count)))
    return _variational(problem, run, dist.StudentT(*shape).to_event(1), point, family, 0.02)


def _proper_prior(problem: Problem) -> WeightPrior:
    """The user's prior, or that around a start network. One chosen to predict erases effects."""
    weights, prior = problem.parameterization, problem.prior
    assert isinstance(weights, Weights)
    if problem.weight_scale is None and not prior.centre.any():
        # A chain would wander for ever in Cauchy's tails, so these are normal, and twice as wide.
        wide = interval_prior(weights, count := float(prior.count))
        return WeightPrior.normal(wide.centre, np.minimum(2 * wide.scales, _FREE_SCALE), count)
    return replace(prior, scales=np.where(np.isinf(prior.scales), _FREE_SCALE, prior.scales))


def _of_logits(problem: Problem, run: Run, family: Family | None, cells: Floats) -> Outcome:
    """The posterior of a construction, under a Dirichlet prior on each row of p(y|x).

    A move splits a mass in two, so under this prior the shares σ(θ) are independent, each
    Beta(moved, kept) for the concentration that it moves and keeps. Complete rows add their
    counts to those, so the Beta guide's family holds the true posterior.
    """
    trained, rows, device = problem.parameterization, problem.rows, problem.device
    sharing = trained.sharing if isinstance(trained, Logits) else None
    assert isinstance(sharing, Sharing), "check_posterior has refused any other."
    # Without gaps, or a leak to speak of, the likelihood is that of a table of counts.
    is_tight = sharing.max_weight is None and sharing.margin >= _TIGHT_MARGIN
    is_conjugate = family is None and is_tight and not rows.has_gaps.any()
    cells = cells + rows.cell_counts() if is_conjugate else cells
    masses = torch.tensor(np.stack(sharing.masses(cells), axis=1), device=device)
    # Moves from or to codes that no state uses have nothing to learn.
    is_open, settled = masses.all(dim=1), (2 * masses[:, 0].sign() - 1) * sharing.margin
    beta = _LogitBeta(masses[is_open])

    def values(logits: Tensor) -> Tensor:
        return settled.masked_scatter(is_open, logits.clamp(-sharing.margin, sharing.margin))

    if is_conjugate:
        draws = torch.stack([values(beta.sample()) for _ in range(_DRAWS)])
        return draws.cpu().numpy(), np.empty(0), "Beta"
    # A guide starts off the edges, where gradients vanish.
    point = torch.tensor(run.values, device=device)[is_open].clamp(-4, 4)
    guide = family or (lambda model, init_loc_fn: Beta(point, float(rows.counts.sum())))
    return _variational(problem, run, beta, point, guide, 0.1, values)


class Beta:
    """A guide of independent Beta distributions, by their mean and their total concentration."""

    def __init__(self, logits: Tensor, count: float) -> None:
        self._shares = logsigmoid(torch.stack([logits, -logits], dim=-1))
        self._totals = logits.new_full((len(logits), 1), math.log(2 + count / len(logits)))

    def __call__(self) -> dict[str, Tensor]:
        shares = pyro.param("shares", self._shares).softmax(-1)
        masses = shares * pyro.param("totals", self._totals).exp()
        return {_SITE: pyro.sample(_SITE, _LogitBeta(masses))}


class _LogitBeta(dist.TorchDistribution):
    """The logits of independent Beta variables, whose two concentrations are a row of `masses`."""

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    support, has_rsample = dist.constraints.real_vector, True

    def __init__(self, masses: Tensor) -> None:
        self.masses = masses
        super().__init__(event_shape=masses.shape[:1])

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        # The logit of a Beta(a, b) is log Gamma(a) − log Gamma(b). A Gamma(a) is drawn as
        # Gamma(a + 1) × uniform^(1/a), whose log does not underflow when a is small.
        logs = dist.Gamma(self.masses + 1, 1).rsample(sample_shape).log()
        logs = logs - dist.Exponential(self.masses).rsample(sample_shape)
        return logs[..., 0] - logs[..., 1]

    def log_prob(self, value: Tensor) -> Tensor:
        # This drops the score term, whose mean is 0. At the true posterior the gradient is exact.
        a, b = self.masses.detach().unbind(-1)
        log_beta = a.lgamma() + b.lgamma() - (a + b).lgamma()
        return (a * logsigmoid(value) + b * logsigmoid(-value) - log_beta).sum(-1)


def _variational(
    problem: Problem,
    run: Run,
    prior: Any,
    point: Tensor,
    family: Family,
    rate: float,
    values: Callable[[Tensor], Tensor] = torch.clone,
) -> Outcome:
    """Fit a guide from the estimate `point`, over a site that gives the trained `values`."""
    count, estimator = float(problem.rows.counts.sum()), run.estimator

    @torch.enable_grad()  # AutoGaussian first runs the model without the gradients of a loss.
    def log_likelihood(latent: Tensor) -> Tensor:
        tensor = values(latent.double())
        if isinstance(estimator, Loss):
            return -count * with_gradient(tensor, *estimator(tensor.detach().cpu().numpy()))
        return count * estimator(tensor)

    def model() -> None:
        pyro.factor("rows", log_likelihood(pyro.sample(_SITE, prior)))

    start = {_SITE: point}
    guide: Any = family(model, init_loc_fn=init_to_value(values=start))
    if isinstance(guide, AutoGaussian):  # It works only in torch's default dtype.
        start[_SITE] = point.to(torch.get_default_dtype())
    is_laplace = isinstance(guide, AutoLaplaceApproximation)
    if is_laplace and not (isinstance(estimator, Loss) and len(point) <= _MAX_HESSIAN):
        raise ValueError(
            f"Expected the exact estimator and at most {_MAX_HESSIAN:,} parameters for Laplace's "
            "approximation, which needs second derivatives. Use posterior=True."
        )
    rates, losses = np.geomspace(rate, rate / 50, _STEPS).tolist(), []
    with progress_bar(_STEPS, "Posterior", problem.progress) as bar:
        for loss in svi_steps(model, guide, rates, memory=0.95):
            losses.append(loss / count)
            bar.update()
    if is_laplace:
        latents = _laplace(lambda site: prior.log_prob(site) + log_likelihood(site), guide.loc)
    else:
        latents = torch.stack([guide()[_SITE].detach() for _ in range(_DRAWS)])
    draws = torch.stack([values(latent) for latent in latents.double()])
    return draws.cpu().numpy(), np.array(losses), type(guide).__name__


def _laplace(log_density: Callable[[Tensor], Tensor], mode: Tensor) -> Tensor:
    """Draws from the normal distribution with the posterior's curvature at the `mode`.

    Pyro's own version needs torch's second derivatives, which the losses do not have.
    """

    def gradient(offset: Tensor) -> Tensor:
        return torch.autograd.grad(-log_density(mode + offset), mode)[0]

    steps = torch.diag(torch.full_like(mode, _DIFFERENCE))
    hessian = torch.stack([gradient(step) - gradient(-step) for step in steps]) / (2 * _DIFFERENCE)
    curvatures, axes = torch.linalg.eigh((hessian + hessian.T) / 2)
    # Just off the mode a curvature can be negative; the widest prior, of the biases, stands in.
    scales = curvatures.clamp(min=_FREE_SCALE**-2).rsqrt()
    noise = torch.randn(_DRAWS, len(mode), dtype=mode.dtype, device=mode.device)
    return mode.detach() + (noise * scales) @ axes.T


def _concentrations(trained: Parameterization, concentration: ArrayLike | None) -> Floats:
    """Input combinations × output combinations."""
    shape = combinations(discrete(trained.inputs)), combinations(trained.outputs)
    cells = finite(1.0 if concentration is None else concentration, "concentrations")
    if cells.shape not in ((), shape[1:], shape) or cells.min() <= 0:
        raise ValueError(
            f"Expected a positive concentration, or an array of shape {shape} of them, "
            f"got {concentration!r}."
        )
    return np.broadcast_to(cells, shape)

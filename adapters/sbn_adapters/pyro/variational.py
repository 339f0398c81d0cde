"""Priors and guides over the trained values, and the runs that draw from a posterior."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from numpy.typing import ArrayLike
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoGaussian, AutoLaplaceApproximation, AutoNormal, init_to_value
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sbn_adapters.pyro.driver import svi_steps, with_gradient
from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.data import cell_counts
from sbn_pgm.learning.hamiltonian import WARM_UP, hamiltonian_draws
from sbn_pgm.learning.losses import Loss, table_loss
from sbn_pgm.learning.parameterization import Logits, Parameterization, Weights
from sbn_pgm.learning.polish import polish
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.refit import interval_prior
from sbn_pgm.model import Observations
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


class DirichletPrior:
    """A Dirichlet prior on each row of a construction's p(y|x).

    A move splits a mass in two, so under this prior the shares σ(θ) are independent, each
    Beta(moved, kept) for the concentration that it moves and keeps. Complete rows add their
    counts to those, so the Beta guide's family holds the true posterior.
    """

    rate = 0.1

    def __init__(self, sharing: Sharing, cells: Floats, device: torch.device) -> None:
        masses = np.stack(sharing.masses(cells), axis=1)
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


class WeightsPrior:
    """A `WeightPrior` as a Pyro distribution."""

    rate = 0.02

    def __init__(self, prior: WeightPrior, device: torch.device) -> None:
        # With a million degrees of freedom, Student's distribution is the normal one.
        parts = prior.degrees.clip(max=1e6), prior.centre, prior.scales
        self.prior = dist.StudentT(*(torch.tensor(p, device=device) for p in parts)).to_event(1)

    def latent(self, values: Tensor) -> Tensor:
        """Where a guide starts, from the point estimate."""
        return values

    def values(self, latent: Tensor) -> Tensor:
        """The site holds the values themselves."""
        return latent

    def guide(self, model: Callable[[], None], start: Tensor, count: float) -> tuple[str, Guide]:
        """Independent normal distributions."""
        scale = min(0.1, 2 / float(np.sqrt(count)))
        return "AutoNormal", AutoNormal(model, init_loc_fn=_at(start), init_scale=scale)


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
    family: Callable[..., Guide] | None,
    concentration: ArrayLike | None,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, str]:
    """Draws × values from the posterior, the losses on the way, and the name of the method."""
    trained, count, loss = problem.parameterization, float(problem.rows.counts.sum()), run.estimator
    if isinstance(trained, Logits):
        assert isinstance(trained.sharing, Sharing), "check_posterior has refused any other."
        cells = _concentrations(trained, concentration)
        if family is None and _is_conjugate(trained.sharing, problem.rows):
            return (
                _conjugate(trained.sharing, cells + cell_counts(problem.rows), rng),
                np.empty(0),
                "Beta",
            )
        return _variational(
            problem, run, DirichletPrior(trained.sharing, cells, problem.device), family
        )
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
    return _variational(problem, run, WeightsPrior(prior, problem.device), family)


def _proper_prior(problem: Problem) -> WeightPrior:
    """The user's prior, or that around a start network. One chosen to predict erases effects."""
    weights, prior = problem.parameterization, problem.prior
    assert isinstance(weights, Weights)
    if problem.weight_scale is None and not prior.centre.any():
        # A chain would wander for ever in Cauchy's tails, so these are normal, and twice as wide.
        wide = interval_prior(weights, count := float(prior.count))
        return WeightPrior.normal(wide.centre, np.minimum(2 * wide.scales, _FREE_SCALE), count)
    return replace(prior, scales=np.where(np.isinf(prior.scales), _FREE_SCALE, prior.scales))


def _is_conjugate(sharing: Sharing, rows: Observations) -> bool:
    """Whether the likelihood is that of a table of counts: no gaps, and no leak to speak of."""
    is_tight = sharing.max_weight is None and sharing.margin >= _TIGHT_MARGIN
    return is_tight and not rows.has_gaps.any()


def _conjugate(sharing: Sharing, cells: Floats, rng: np.random.Generator) -> Floats:
    """Draws × logits, for a Dirichlet distribution on each row of `cells`."""
    masses = np.stack(sharing.masses(cells))
    is_open = masses.all(axis=0)
    draws = np.tile(np.where(masses[0], sharing.margin, -sharing.margin), (_DRAWS, 1))
    masses = masses[:, is_open]
    for draw in draws:
        # The logit of a Beta(a, b) is log Gamma(a) − log Gamma(b). A Gamma(a) is drawn as
        # Gamma(a + 1) × uniform^(1/a), whose log does not underflow when a is small.
        logs = np.log(rng.gamma(masses + 1)) - rng.exponential(1 / masses)
        draw[is_open] = (logs[0] - logs[1]).clip(-sharing.margin, sharing.margin)
    return draws


def _variational(
    problem: Problem,
    run: Run,
    prior: DirichletPrior | WeightsPrior,
    family: Callable[..., Guide] | None,
) -> tuple[Floats, Floats, str]:
    count, estimator = float(problem.rows.counts.sum()), run.estimator
    if estimator is None:
        raise TooLargeError("Expected a graph with fewer hidden variables or gaps for a posterior.")
    start = prior.latent(torch.tensor(run.values, device=problem.device))

    def model() -> None:
        values = prior.values(pyro.sample(_SITE, prior.prior))
        if isinstance(estimator, Loss):
            log_prob = -with_gradient(values, *estimator(values.detach().cpu().numpy()))
        else:
            log_prob = estimator(values)
        pyro.factor("rows", count * log_prob)

    if family is None:
        name, guide = prior.guide(model, start, count)
    else:
        guide = family(model, init_loc_fn=_at(start))
        name = type(guide).__name__
        if isinstance(guide, AutoGaussian):
            guide = _DoubleZeros().around(guide)
    is_laplace = isinstance(guide, AutoLaplaceApproximation)
    if is_laplace and not (isinstance(estimator, Loss) and len(start) <= _MAX_HESSIAN):
        raise ValueError(
            f"Expected the exact estimator and at most {_MAX_HESSIAN:,} parameters for Laplace's "
            "approximation, which needs second derivatives. Use posterior=True."
        )
    rates, losses = np.geomspace(prior.rate, prior.rate / 50, _STEPS).tolist(), []
    with progress_bar(_STEPS, "Posterior", problem.progress) as bar:
        for loss in svi_steps(model, guide, rates, memory=0.95):
            losses.append(loss / count)
            bar.update()
    latents = _laplace(model, guide) if is_laplace else _sampled(guide)
    draws = torch.stack([prior.values(latent) for latent in latents])
    return draws.cpu().numpy(), np.array(losses), name


@torch.no_grad()
def _sampled(guide: Guide, count: int = _DRAWS) -> list[Tensor]:
    return [guide()[_SITE].clone() for _ in range(count)]


def _laplace(model: Callable[[], None], guide: Any) -> list[Tensor]:
    """Draws from the normal distribution with the posterior's curvature at the guide's point.

    Pyro's own version needs torch's second derivatives, which the losses do not have.
    """
    point, mode = guide.loc, guide.loc.detach().clone()

    def gradient(offset: Tensor) -> Tensor:
        point.detach().copy_(mode + offset)
        return torch.autograd.grad(Trace_ELBO().differentiable_loss(model, guide), point)[0]

    def latent(offset: Tensor) -> Tensor:
        point.detach().copy_(mode + offset)
        return _sampled(guide, 1)[0]

    steps = torch.diag(torch.full_like(mode, _DIFFERENCE))
    hessian = torch.stack([gradient(step) - gradient(-step) for step in steps]) / (2 * _DIFFERENCE)
    curvatures, axes = torch.linalg.eigh((hessian + hessian.T) / 2)
    # Just off the mode a curvature can be negative; the widest prior, of the biases, stands in.
    scales = curvatures.clamp(min=1 / 25).rsqrt()
    noise = torch.randn(_DRAWS, len(mode), dtype=mode.dtype, device=mode.device)
    return [latent(offset) for offset in (noise * scales) @ axes.T]


class _PathDirichlet(dist.Dirichlet):
    """Drops the score term, whose mean is 0. At the true posterior the gradient is then exact."""

    def log_prob(self, value: Tensor) -> Tensor:
        return dist.Dirichlet(self.concentration.detach()).log_prob(value)


class _DoubleZeros(TorchFunctionMode):
    """Makes `torch.zeros` float64, which AutoGaussian forgets to ask for.

    Unlike torch's default dtype, a mode holds in this thread alone.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        defaults = {"dtype": torch.float64} if func is torch.zeros else {}
        return func(*args, **defaults | (kwargs or {}))

    def around(self, guide: Guide) -> Guide:
        def wrapped() -> dict[str, Tensor]:
            with self:
                return guide()

        return wrapped


def _at(start: Tensor) -> Any:
    return init_to_value(values={_SITE: start})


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

"""Priors and guides over the trained values, and the runs that draw from a posterior."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from numpy.typing import ArrayLike
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoGaussian, AutoLaplaceApproximation, AutoNormal, init_to_value
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sbn_adapters.pyro.trainer import adam, set_rate, with_gradient
from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.learning.data import cell_counts, has_gaps
from sbn_pgm.learning.hamiltonian import WARM_UP, hamiltonian_draws
from sbn_pgm.learning.losses import Loss
from sbn_pgm.learning.parameterization import Logits, Parameterization
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.regularization import WeightPrior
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


class NormalPrior:
    """A `WeightPrior` as a Pyro distribution."""

    rate = 0.02

    def __init__(self, centre: Floats, scales: Floats, device: torch.device) -> None:
        self.prior = dist.Normal(
            torch.tensor(centre, device=device), torch.tensor(scales, device=device)
        ).to_event(1)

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
    own: Parameterization, wanted: bool, weight_scale: float | None, concentration: ArrayLike | None
) -> None:
    """Refuse, before any training, the options with which there can be no posterior."""
    if concentration is not None and not (wanted and isinstance(own, Logits)):
        raise ValueError("A concentration needs posterior=True and a construction as start.")
    if wanted:
        check_table_size(
            _DRAWS * len(own.start), "The posterior's draws", "Train fewer parameters."
        )
        if isinstance(own, Logits):
            _concentrations(own, concentration)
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
    own, count, loss = problem.parameterization, float(problem.rows.counts.sum()), run.estimator
    if isinstance(own, Logits):
        cells = _concentrations(own, concentration)
        if family is None and _is_conjugate(own.sharing, problem.rows):
            return (
                _conjugate(own.sharing, cells + cell_counts(problem.rows), rng),
                np.empty(0),
                "Beta",
            )
        return _variational(
            problem, run, DirichletPrior(own.sharing, cells, problem.device), family
        )
    weights = WeightPrior.proper(own, count, run.weight_scales)
    if family is None and isinstance(loss, Loss):
        with progress_bar(WARM_UP + _DRAWS, "Posterior", problem.progress) as bar:
            return *hamiltonian_draws(loss, weights, run.values, _DRAWS, rng, bar.update), "HMC"
    scales = (count * weights.precisions) ** -0.5
    return _variational(problem, run, NormalPrior(own.centre, scales, problem.device), family)


def _is_conjugate(sharing: Sharing, rows: Observations) -> bool:
    """Whether the likelihood is that of a table of counts: no gaps, and no leak to speak of."""
    is_tight = sharing.max_weight is None and sharing.margin >= _TIGHT_MARGIN
    return is_tight and not has_gaps(rows).any()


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
    prior: DirichletPrior | NormalPrior,
    family: Callable[..., Guide] | None,
) -> tuple[Floats, Floats, str]:
    count, estimator = float(problem.rows.counts.sum()), run.estimator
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
    pyro.clear_param_store()
    optimizer = adam(prior.rate, memory=0.95)
    svi, losses = SVI(model, guide, optimizer, Trace_ELBO()), []
    with progress_bar(_STEPS, "Posterior", problem.progress) as bar:
        for step in range(_STEPS):
            set_rate(optimizer, prior.rate * 0.02 ** (step / _STEPS))
            losses.append(svi.step() / count)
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


def _concentrations(own: Parameterization, concentration: ArrayLike | None) -> Floats:
    """Input combinations × output combinations."""
    shape = combinations(discrete(own.inputs)), combinations(own.outputs)
    cells = finite(1.0 if concentration is None else concentration, "concentrations")
    if cells.shape not in ((), shape[1:], shape) or cells.min() <= 0:
        raise ValueError(
            f"Expected a positive concentration, or an array of shape {shape} of them, "
            f"got {concentration!r}."
        )
    return np.broadcast_to(cells, shape)

"""Training on the importance-weighted bound, for networks too wide for the exact loss."""

import numpy as np
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroOptim

from sbn_adapters.pyro.trainer import adam, set_rate, take_step
from sbn_pgm.learning.estimators import Sampled
from sbn_pgm.learning.parameterization import Affine
from sbn_pgm.learning.problem import Problem, Run

__all__ = ["predicted_seconds", "train_sampled"]


def predicted_seconds(problem: Problem) -> float:
    """About how long a run takes."""
    return 30.0


def train_sampled(problem: Problem, optimizer: PyroOptim | None, rng: np.random.Generator) -> Run:
    """Ascend the bound for a fixed number of steps."""
    own, device, losses = problem.parameterization, problem.device, []
    sizes = problem.batch_size or 64, problem.particles or 100
    bound = Sampled(own, problem.rows, problem.input_prior, device, *sizes)
    affine, scale = Affine(own, device), problem.weight_scale or 1.4
    values = torch.tensor(own.start, device=device, requires_grad=True)
    centre, steps = values.new_tensor(own.centre), problem.max_steps or bound.max_steps

    def model() -> None:
        log_prob = bound(affine(pyro.param("values", values)))
        losses.append(-log_prob.item())
        squares = (values - centre)[: own.weights].square().sum()
        pyro.factor("rows", log_prob - squares / (2 * scale**2 * problem.rows.counts.sum()))

    chosen = optimizer or adam(bound.rate * own.unit, memory=0.99)
    svi = SVI(model, lambda: None, chosen, Trace_ELBO())
    for step in range(steps):
        if optimizer is None:
            set_rate(chosen, bound.rate * own.unit * min(1, 2 * (1 - step / steps)))
        take_step(svi, chosen)
    scales, loss = (scale,) * (len(own.wiring.widths) - 1), bound.score(affine(values))
    return Run(values.detach().cpu().numpy(), loss, losses, {}, "step limit", steps, scales, bound)

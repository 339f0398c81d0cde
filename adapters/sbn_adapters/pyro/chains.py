"""Training a wide network by SVI, with persistent Gibbs chains as the guide.

A deep network's first steps, and all steps on a small table, draw their hidden units in other ways.
"""

import math
from collections.abc import Iterator

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.optim import PyroOptim
from torch import Tensor
from torch.distributions import constraints

from sbn_adapters.pyro.driver import svi_steps, with_gradient
from sbn_pgm.learning.candidates import layer_scales
from sbn_pgm.learning.chains.batches import layers_given, log_joint
from sbn_pgm.learning.chains.persistent import Batch, Chains, Draw
from sbn_pgm.learning.chains.rows import LayerView, TensorRows
from sbn_pgm.learning.chains.schedule import chain_prior, default_schedule
from sbn_pgm.learning.chains.scoring import annealed_loss
from sbn_pgm.learning.chains.warmup import FromInputs, FromOutputs, SharedDraws
from sbn_pgm.learning.layers import Matrices
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.starts import aligned_start
from sbn_pgm.learning.stopping import BAD_STEPS, divergence
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.progress import progress_bar

__all__ = ["predicted_seconds", "train_sampled"]

_CHECKS = 20
"""Held-out rows are scored this often in a full run, and also after 16, 32, 64, … early steps."""
_PATIENCE = 5
"""This many scores in a row that are worse than the best begin the end of the run."""


def predicted_seconds(problem: Problem) -> float:
    """About how long `train_sampled` takes on one core, from the sizes alone."""
    return default_schedule(problem).seconds


def train_sampled(problem: Problem, optimizer: PyroOptim | None, rng: np.random.Generator) -> Run:
    """Ascend the likelihood with persistent chains. Ctrl-C returns the run so far."""
    return _ChainTrainer(problem, optimizer, rng).run()


class _ChainTrainer:
    """One run. The Pyro parameter "values" holds all the values of the parameterization."""

    # What the guide hands to the model within a step.
    _matrices: Matrices
    _batch: Batch
    _draw: Draw

    def __init__(
        self, problem: Problem, optimizer: PyroOptim | None, rng: np.random.Generator
    ) -> None:
        trained, schedule = problem.parameterization, default_schedule(problem)
        self._problem, self._schedule, self._optimizer = problem, schedule, optimizer
        self._view = view = LayerView(trained, problem.device)
        table = TensorRows(view, problem.rows, problem.input_prior)
        self._chains, self._seed = Chains(table, view, schedule, rng), int(rng.integers(2**63))
        self._warm_up: FromInputs | FromOutputs = FromInputs()
        if schedule.shared_draws:
            self._warm_up = SharedDraws(schedule.shared_draws)
        elif schedule.recognises:
            sample = table.outputs(table.y[rng.integers(len(table.y), size=1024)])
            self._warm_up = FromOutputs(view.widths[1:-1], sample.values.mean(0))
        self._starter = self._warm_up.start if trained.is_random else self._chains.annealed
        self._prior, start = chain_prior(problem, schedule, view.widths), trained.start
        if schedule.aligns:
            start = aligned_start(problem.rows, trained.wiring, start)
        self._values = torch.tensor(start, dtype=view.dtype, device=view.device, requires_grad=True)
        self._losses: list[float] = []
        self._held_out_losses: dict[int, float] = {}
        self._best, self._best_step, self._end = start, 0, schedule.steps

    def run(self) -> Run:
        try:
            for _ in svi_steps(self._model, self._guide, self._rates(), self._optimizer):
                self._after_step()
            stopped = "step limit" if self._end == self._schedule.steps else "held-out loss"
        except KeyboardInterrupt:
            stopped = "interrupted"
            self._keep_if_best()
        try:
            loss = self._score(self._best, self._problem.rows)
        except KeyboardInterrupt:
            stopped, loss = "interrupted", float(np.mean(self._losses[-100:] or np.nan))
        return Run(
            values=self._best,
            loss=loss,
            losses=self._losses,
            held_out_losses=self._held_out_losses,
            stopped=stopped,
            best_step=self._best_step,
            weight_scales=layer_scales(self._problem.parameterization, self._prior),
            estimator=self._estimate,
        )

    def _rates(self) -> Iterator[float]:
        """The rate of each step. Between steps, held-out rows may bring the end nearer."""
        schedule, interval = self._schedule, math.ceil(self._schedule.steps / _CHECKS)
        self._keep_if_best()
        with progress_bar(schedule.steps, "Training (sampled)", self._problem.progress) as bar:
            while (step := len(self._losses) + 1) <= self._end:
                last_rates = schedule.rate * (self._end + 1 - step) / (2 * interval)
                yield min(last_rates, schedule.rate_at(step - 1))
                bar.update()
                if step % 100 == 0:
                    bar.set_postfix_str(f"loss ≤ {np.mean(self._losses[-100:]):.2f}", refresh=False)
                is_early = 16 <= step < interval and step.bit_count() == 1
                if is_early or step % interval == 0 or step == self._end:
                    self._keep_if_best()
                    if step - max(self._best_step, schedule.warm_up) >= _PATIENCE * interval:
                        # The noise of a high rate may be all that is in the way, so it falls first.
                        self._end = min(self._end, step + 2 * interval)

    @property
    def _uses_chains(self) -> bool:
        return not self._schedule.shared_draws and len(self._losses) >= self._schedule.warm_up

    def _guide(self) -> None:
        """One Gibbs update of the batch's chains. Its entropy makes the ELBO a true bound."""
        self._matrices = self._view.of_values(pyro.param("values", self._values))
        self._batch = self._chains.next_batch()
        if self._uses_chains:
            self._draw = draw = self._chains.advance(self._matrices, self._batch, self._starter)
            log_density = -(draw.entropy @ self._batch.weights)
            pyro.sample("hidden", dist.Delta(draw.hidden, log_density, 2, validate_args=False))

    def _model(self) -> None:
        batch, values, step = self._batch, pyro.param("values"), len(self._losses)
        if not self._uses_chains:
            for number, parameter in enumerate(self._warm_up.parameters):
                pyro.param(f"recognition{number}", parameter)
            objective, bound = self._bounds(self._matrices, batch)
        else:
            # The site has no density of its own: the factor holds that of the hidden units too.
            flat = dist.ImproperUniform(constraints.boolean, (), self._draw.hidden.shape)
            draw = self._draw._replace(hidden=pyro.sample("hidden", flat))
            objective = _log_joint(self._matrices, draw)
            bound = objective + draw.entropy
        self._losses.append(-(bound @ batch.weights).item())
        penalty, gradient = self._prior.penalty(to_numpy(values))
        if not math.isfinite(self._losses[-1] + penalty):
            raise divergence(step + 1, self._losses[0], self._losses[-1], finite=False)
        pyro.factor("rows", objective @ batch.weights - with_gradient(values, penalty, gradient))

    def _bounds(self, matrices: Matrices, batch: Batch) -> tuple[Tensor, Tensor]:
        given = self._chains.drawn_features(batch), batch.outputs
        progress = len(self._losses) / max(1, self._schedule.warm_up)
        return self._warm_up.bound(layers_given(matrices, *given), *given, progress)

    def _after_step(self) -> None:
        trained, values = self._problem.parameterization, self._values.detach()
        first, span = self._losses[0], min(BAD_STEPS, max(1, self._schedule.steps - 1))
        finite = math.isfinite(values.sum().item())
        if not finite or min(self._losses[-span:]) > 2 * abs(first) + sum(self._view.widths[1:]):
            raise divergence(len(self._losses), first, self._losses[-1], finite)
        if trained.is_bounded:
            values.copy_(torch.from_numpy(trained.project(to_numpy(values.double()))))

    def _estimate(self, values: Tensor) -> Tensor:
        """The `Estimator` for a posterior, which goes on with the same draws or chains."""
        matrices, batch = self._view.of_values(values), self._chains.next_batch()
        if self._schedule.shared_draws:
            return (self._bounds(matrices, batch)[1] @ batch.weights).double()
        draw = self._chains.advance(matrices, batch, self._starter)
        return ((_log_joint(matrices, draw) + draw.entropy) @ batch.weights).double()

    def _score(self, values: Floats, rows: Observations) -> float:
        net = self._problem.parameterization.network(values, self._problem.input_prior)
        return annealed_loss(net, rows, self._seed)

    def _keep_if_best(self) -> None:
        """Without held-out rows the latest values count as the best, since the rate falls to 0."""
        step, values = len(self._losses), to_numpy(self._values).astype(np.float64)
        if self._problem.held_out is not None:
            self._held_out_losses[step] = self._score(values, self._problem.held_out)
            if self._held_out_losses[step] > self._held_out_losses.get(self._best_step, math.inf):
                return
        if step:
            self._best, self._best_step = values, step


def _log_joint(matrices: Matrices, draw: Draw) -> Tensor:
    layers = layers_given(matrices, draw.features, draw.outputs)
    return log_joint(layers, draw.features, draw.hidden, draw.probs, draw.outputs)

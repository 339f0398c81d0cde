"""Training a wide network by SVI, with persistent Gibbs chains as the guide.

A deep network's first steps, and all steps on a small table, draw their hidden units in other ways.
"""

import math
from typing import cast

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroOptim
from torch import Tensor
from torch.distributions import constraints

from sbn_adapters.pyro.trainer import adam, set_rate, take_step
from sbn_pgm.learning.chains.batches import Layers, log_joint
from sbn_pgm.learning.chains.draws import SharedDraws
from sbn_pgm.learning.chains.persistent import Batch, Chains, Draw, Starter, forward_draw
from sbn_pgm.learning.chains.rows import LayerView, TensorRows
from sbn_pgm.learning.chains.schedule import default_schedule
from sbn_pgm.learning.chains.scoring import Scorer
from sbn_pgm.learning.chains.warmup import FromInputs, FromOutputs, WarmUp
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.starts import aligned_start
from sbn_pgm.learning.stopping import BAD_STEPS, divergence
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
    _layers: Layers
    _batch: Batch
    _draw: Draw

    def __init__(
        self, problem: Problem, optimizer: PyroOptim | None, rng: np.random.Generator
    ) -> None:
        own, schedule = problem.parameterization, default_schedule(problem)
        self._problem, self._schedule, self._rng = problem, schedule, rng
        self._view = view = LayerView(own, problem.device)
        self._table = TensorRows(view, problem.rows, problem.input_prior)
        self._chains = Chains(self._table, sum(own.wiring.widths[1:-1]), schedule, rng)
        self._starter: Starter = forward_draw if own.is_random else self._chains.annealed
        self._warm_up: WarmUp = FromInputs()
        if schedule.warm_up:
            if schedule.recognises:
                sample = self._table.outputs(rng.integers(len(problem.rows.counts), size=1024))
                self._warm_up = FromOutputs(own.wiring.widths[1:-1], sample.values.mean(0))
            self._starter = self._warm_up.start
        self._shared = schedule.shared_draws and SharedDraws(self._table, schedule.shared_draws)
        self._optimizer, self._sets_rate = optimizer or adam(0.0, memory=0.99), optimizer is None

        start = own.start
        if schedule.aligns:
            start = aligned_start(problem.rows, own.wiring, start)
        precisions = np.zeros(len(own.start))
        layers = own.wiring.layer_of(own.wiring.parents[: len(precisions)])
        precisions[: len(layers)] = np.array(schedule.weight_scales)[layers] ** -2.0
        self._values, self._centre, self._precisions = (
            torch.tensor(array, dtype=view.dtype, device=view.device)
            for array in (start, own.centre, precisions / problem.rows.counts.sum())
        )
        self._values.requires_grad_()

        self._losses: list[float] = []
        self._held_out_losses: dict[int, float] = {}
        self._best, self._best_step = start, 0
        self._judge = None
        if problem.held_out is not None:
            self._judge = Scorer(TensorRows(view, problem.held_out, problem.input_prior), rng)

    def run(self) -> Run:
        try:
            stopped = self._train()
        except KeyboardInterrupt:
            stopped = "interrupted"
            self._keep_if_best()
        best = self._view.of_values(self._centre.new_tensor(self._best))
        try:
            loss = Scorer(self._table, self._rng)(best)
        except KeyboardInterrupt:
            stopped, loss = "interrupted", float(np.mean(self._losses[-100:] or np.nan))
        return Run(
            values=self._best,
            loss=loss,
            losses=self._losses,
            held_out_losses=self._held_out_losses,
            stopped=stopped,
            best_step=self._best_step,
            weight_scales=self._schedule.weight_scales,
            estimator=self._estimate,
        )

    def _train(self) -> str:
        schedule, end = self._schedule, self._schedule.steps
        warming = SVI(self._warm_up_model, lambda: None, self._optimizer, Trace_ELBO())
        pair = (self._shared_model, lambda: None) if self._shared else (self._model, self._guide)
        sampling = SVI(*pair, self._optimizer, Trace_ELBO())
        interval = math.ceil(schedule.steps / _CHECKS)
        self._keep_if_best()
        with progress_bar(schedule.steps, "Training (sampled)", self._problem.progress) as bar:
            while (step := len(self._losses) + 1) <= end:
                rate = schedule.rate * (end + 1 - step) / (2 * interval)
                svi = warming if step <= schedule.warm_up else sampling
                self._step(svi, min(rate, schedule.rate_at(step - 1)))
                bar.update()
                if step % 100 == 0:
                    bar.set_postfix_str(f"loss ≤ {np.mean(self._losses[-100:]):.2f}", refresh=False)
                is_early = 16 <= step < interval and step.bit_count() == 1
                if is_early or step % interval == 0 or step == end:
                    self._keep_if_best()
                    if step - max(self._best_step, schedule.warm_up) >= _PATIENCE * interval:
                        # The noise of a high rate may be all that is in the way, so it falls first.
                        end = min(end, step + 2 * interval)
        return "step limit" if end == schedule.steps else "held-out loss"

    def _step(self, svi: SVI, rate: float) -> None:
        if self._sets_rate:
            # Pyro makes a parameter's optimiser in its first step, from these arguments.
            cast(dict[str, float], self._optimizer.pt_optim_args)["lr"] = rate
            set_rate(self._optimizer, rate)
        take_step(svi, self._optimizer)
        self._check_progress()
        if (own := self._problem.parameterization).is_bounded:
            values = self._values.detach()
            values.copy_(torch.from_numpy(own.project(values.cpu().double().numpy())))

    def _guide(self) -> None:
        """One Gibbs update of the batch's chains. Its entropy makes the ELBO a true bound."""
        self._layers = self._view.of_values(pyro.param("values", self._values))
        self._batch = self._chains.next_batch()
        self._draw = draw = self._chains.advance(self._layers, self._batch, self._starter)
        log_density = -(draw.entropy @ self._batch.weights)
        pyro.sample("hidden", dist.Delta(draw.hidden, log_density, 2, validate_args=False))

    def _model(self) -> None:
        # The site has no density of its own: the factor holds that of the hidden units too.
        flat = dist.ImproperUniform(constraints.boolean, (), self._draw.hidden.shape)
        draw = self._draw._replace(hidden=pyro.sample("hidden", flat))
        logs, entropy = _means(self._layers, self._batch, draw)
        pyro.factor("rows", logs + self._log_prior())
        self._losses.append(-(logs + entropy).item())

    def _warm_up_model(self) -> None:
        layers, batch = (
            self._view.of_values(pyro.param("values", self._values)),
            self._chains.next_batch(),
        )
        for number, parameter in enumerate(self._warm_up.parameters):
            pyro.param(f"recognition{number}", parameter)
        features, progress = (
            self._chains.drawn_features(batch),
            len(self._losses) / self._schedule.warm_up,
        )
        objective, bound = self._warm_up.bound(layers, features, batch.outputs, progress)
        pyro.factor("rows", objective @ batch.weights + self._log_prior())
        self._losses.append(-(bound @ batch.weights).item())

    def _shared_model(self) -> None:
        assert self._shared
        log_prob = self._shared(self._view.of_values(pyro.param("values", self._values)))
        pyro.factor("rows", log_prob + self._log_prior())
        self._losses.append(-log_prob.item())

    def _log_prior(self) -> Tensor:
        """The prior's log-density up to a constant, for one row."""
        offsets = self._values - self._centre
        # With one factor held fixed, the backward pass has half the work and the same gradient.
        squares = (offsets.detach() * self._precisions) @ offsets
        return squares.detach() / 2 - squares

    def _estimate(self, parameters: Tensor) -> Tensor:
        """The `Estimator` for a posterior, which goes on with the same draws or chains."""
        layers = self._view.of_parameters(parameters)
        if self._shared:
            return self._shared(layers)
        batch = self._chains.next_batch()
        logs, entropy = _means(layers, batch, self._chains.advance(layers, batch, self._starter))
        return (logs + entropy).double()

    def _keep_if_best(self) -> None:
        """Without held-out rows the latest values count as the best, since the rate falls to 0."""
        step, values = len(self._losses), self._values.detach()
        if self._judge is not None:
            self._held_out_losses[step] = self._judge(self._view.of_values(values))
            if self._held_out_losses[step] > self._held_out_losses.get(self._best_step, math.inf):
                return
        if step:
            self._best, self._best_step = values.cpu().numpy().astype(np.float64), step

    def _check_progress(self) -> None:
        first, last = self._losses[0], self._losses[-1]
        span = min(BAD_STEPS, max(1, self._schedule.steps - 1))
        bad = 2 * abs(first) + sum(self._problem.parameterization.wiring.widths[1:])
        finite = math.isfinite(last + self._values.detach().sum().item())
        if not finite or min(self._losses[-span:]) > bad:
            raise divergence(len(self._losses), first, last, finite)


def _means(layers: Layers, batch: Batch, draw: Draw) -> tuple[Tensor, Tensor]:
    """The batch's mean log p(h, y | x) and mean entropy, which add up to the ELBO of a row."""
    logs = log_joint(layers, draw.features, draw.hidden, draw.probs, batch.outputs)
    return logs @ batch.weights, draw.entropy @ batch.weights

"""Training a wide network by SVI, with hidden units from persistent Gibbs chains.

A deep network's first steps, and all steps on a small table, draw their hidden units in other ways.
"""

import math
from collections.abc import Iterator

import numpy as np
import pyro
import torch
from torch import Tensor

from sbn_adapters.pyro.driver import svi_steps, with_gradient
from sbn_pgm.learning.chains.batches import Table
from sbn_pgm.learning.chains.layers import Layers
from sbn_pgm.learning.chains.persistent import Chains
from sbn_pgm.learning.chains.schedule import Schedule, chain_prior
from sbn_pgm.learning.chains.scoring import annealed_loss
from sbn_pgm.learning.chains.warmup import Estimate, Recognition, from_inputs, from_shared_draws
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.learning.starts import aligned_start
from sbn_pgm.model import Observations
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.progress import progress_bar

__all__ = ["train_sampled"]

_CHECKS = 20
"""Held-out rows are scored this often in a full run, and also after 16, 32, 64, … early steps."""
_PATIENCE = 5
"""This many scores in a row that are worse than the best begin the end of the run."""


def train_sampled(problem: Problem, rng: np.random.Generator) -> Run:
    """Ascend the likelihood with persistent chains. Ctrl-C returns the run so far."""
    return _ChainTrainer(problem, rng).run()


class _ChainTrainer:
    """One run. The Pyro parameter "values" holds all the values of the parameterization."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        trained, schedule = problem.parameterization, Schedule(problem)
        self._problem, self._schedule = problem, schedule
        self._table = table = Table(problem, schedule, rng)
        self._seed, dense, self._recognition = int(rng.integers(2**63)), schedule.dense, None
        if schedule.recognises:
            means = torch.tensor(dense.means[-dense.widths[-1] :], device=dense.device)
            self._recognition = Recognition(dense.widths[1:-1], means.to(dense.dtype))
        self._chains = Chains(table, schedule, self._warm_up if trained.is_random else None, rng)
        prior, start = chain_prior(problem, schedule), trained.start
        if schedule.aligns:
            start = aligned_start(problem.rows, trained.wiring, start)
        self._values = torch.tensor(start, dtype=dense.dtype, device=dense.device).requires_grad_()
        units = sum(trained.wiring.widths[1:])
        self._run = Run(start, prior, lambda values: self._estimate(values)[1].double(), units)
        # After Ctrl-C in planning, its values are only scored.
        self._losses, self._end = self._run.losses, 0 if problem.stopped else schedule.steps

    def run(self) -> Run:
        run, trained, values = self._run, self._problem.parameterization, self._values.detach()
        try:
            for _ in svi_steps(self._model, None, self._rates(), self._problem.optimizer):
                run.check(to_numpy(values), is_last=len(self._losses) == self._end)
                if trained.is_bounded:
                    values.copy_(torch.from_numpy(trained.project(to_numpy(values.double()))))
            is_early = self._end < self._schedule.steps
            run.stopped = self._problem.stopped or ("held-out loss" if is_early else "step limit")
        except KeyboardInterrupt:
            run.stopped = "interrupted"
            self._keep_if_best()
        try:
            run.loss = self._score(run.values, self._problem.rows)
        except KeyboardInterrupt:
            run.stopped, run.loss = "interrupted", float(np.mean(self._losses[-100:] or np.nan))
        return run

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
                    if step - max(self._run.best_step, schedule.warm_up) >= _PATIENCE * interval:
                        # The noise of a high rate may be all that is in the way, so it falls first.
                        self._end = min(self._end, step + 2 * interval)

    def _model(self) -> None:
        values, step = pyro.param("values", self._values), len(self._losses)
        if self._recognition and step < self._schedule.warm_up:
            for number, parameter in enumerate(self._recognition.parameters):
                pyro.param(f"recognition{number}", parameter)
        objective, bound = self._estimate(values)
        self._losses.append(-bound.item())
        self._run.check(array := to_numpy(values))
        penalty, gradient = self._run.prior.penalty(array)
        pyro.factor("rows", objective - with_gradient(values, penalty, gradient))

    def _estimate(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """What to ascend, and the bound on log p(y|x), as means over the next batch."""
        schedule, table = self._schedule, self._table
        matrices, batch = schedule.dense(values), next(table.batches)
        if not schedule.shared_draws and len(self._losses) >= schedule.warm_up:
            objective, bound, _ = self._chains.estimate(matrices, batch)
        else:
            chosen, y = table.draw_completions(batch.rows), table.y[batch.rows]
            layers = table.layers(matrices, chosen, y, drops=True)
            if schedule.shared_draws:
                objective = bound = from_shared_draws(layers, schedule.shared_draws)
            else:
                objective, bound, _ = self._warm_up(layers)
        return objective @ batch.weights, bound @ batch.weights

    def _warm_up(self, layers: Layers) -> Estimate:
        if self._recognition is None:
            return from_inputs(layers)
        progress = len(self._losses) / max(1, self._schedule.warm_up)
        return self._recognition.estimate(layers, progress)

    def _score(self, values: Floats, rows: Observations) -> float:
        net = self._problem.parameterization.network(values, self._problem.input_prior)
        return annealed_loss(net, rows, self._seed)

    def _keep_if_best(self) -> None:
        """Without held-out rows the latest values count as the best, since the rate falls to 0."""
        step, values, score = len(self._losses), to_numpy(self._values).astype(np.float64), 0.0
        if self._problem.held_out is not None:
            score = self._run.held_out_losses[step] = self._score(values, self._problem.held_out)
        self._run.offer(values, step, score)

"""Training a network on a table or a kernel."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pyro.optim import PyroOptim

from sbn_adapters.pyro.posterior import Posterior
from sbn_adapters.pyro.result import FitResult
from sbn_adapters.pyro.state import isolated
from sbn_adapters.pyro.trainer import Objective, Trainer
from sbn_adapters.pyro.variational import DirichletPrior, NormalPrior, approximate
from sbn_pgm.errors import TooLargeError, listing, unknown
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.sources import Header
from sbn_pgm.files.tables import Columns, Observations
from sbn_pgm.inference.exact.engine import checked_device
from sbn_pgm.learning import data as reader
from sbn_pgm.learning.estimators import Exact, Sampled
from sbn_pgm.learning.parameterization import (
    Parameterization,
    all_weights,
    has_sharing,
    random_weights,
    sharing_logits,
)
from sbn_pgm.learning.problem import Problem, Run
from sbn_pgm.model import Kernel, Name, Network, Variable
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.smoothing import estimate_prior
from sbn_pgm.model.variable import fold

__all__ = ["fit"]

_ESTIMATORS = ("auto", "exact", "sampled")
_MAX_STEP_COST = 1e10
"""The most operations of an exact step that "auto" accepts."""
_SMALL_TABLE = 256
_FADING = 1e-4
_POSTERIOR_SCALE = 3.0


def fit(
    data: FilePath | pd.DataFrame | Kernel | Observations,
    inputs: Columns | None = None,
    outputs: Columns | None = None,
    *,
    hidden: Iterable[int] | None = None,
    start: Network | None = None,
    free_weights: bool = False,
    weight: Name | None = None,
    held_out: float | FilePath | pd.DataFrame | None = None,
    weight_scale: float | None = None,
    estimator: str = "auto",
    batch_size: int = 64,
    particles: int = 100,
    optimizer: PyroOptim | None = None,
    max_steps: int | None = None,
    posterior: bool | Callable[..., Any] = False,
    concentration: ArrayLike | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    progress: bool | None = None,
    header: Header = True,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> FitResult:
    """Train a network for p(outputs | inputs) with Pyro's SVI. Ctrl-C returns the best so far.

    `data` is a kernel, or a table with `weight`, `header`, `sheet` and `encoding` as for
    `read_table`. Missing outputs are summed out.

    Args:
        hidden: The widths of dense hidden layers, by default [8].
        start: A network to go on from instead, on its own wiring and variables. Of a deep or
            "shallow" construction only the sharing logits are trained, unless `free_weights`.
        held_out: A share of the rows, or a second table, on which to stop early.
        weight_scale: The standard deviation of a normal prior on the weights; `math.inf` for
            none. By default the prior is stronger the more rows occur just once, and absent for
            kernels, small tables and sharing logits.
        estimator: "exact"; "sampled", with `particles` draws of the hidden units for each of
            `batch_size` rows; or "auto", which is exact where a step is affordable.
        optimizer: Any of `pyro.optim`. By default Adam, slowed whenever progress stalls.
        max_steps: By default from 200 to 8,000, according to the cost of a step.
        posterior: True, or one of Pyro's autoguide classes, to fit a posterior as well.
        concentration: The Dirichlet prior of a construction's posterior, by default 1 a cell.
        progress: Whether to show a bar; by default on a terminal and in a notebook.
    """
    _check_options(estimator, optimizer, weight_scale, posterior)
    checked_integer("batch_size", batch_size, 1)
    checked_integer("particles", particles, 1)
    if max_steps is not None:
        checked_integer("max_steps", max_steps, 1)
    device, rng = checked_device(device), np.random.default_rng(seed)
    reading = {"weight": weight, "header": header, "sheet": sheet, "encoding": encoding}
    if isinstance(data, Kernel) and (posterior or isinstance(held_out, Real)):
        raise ValueError(
            "Expected a table of observations for a posterior or a held-out share, "
            "got a Kernel, which has no counts."
        )
    rows = _read(data, inputs, outputs, start, reading)
    rows = reader.with_moments(rows)
    if isinstance(data, Kernel):
        prior = data.compact_prior
    else:
        prior = estimate_prior(rows.inputs, rows.x, rows.counts, start and start.compact_prior)
    held = None
    if isinstance(held_out, Real):
        rows, held = reader.hold_out(rows, float(held_out), rng)
    elif held_out is not None:
        held = reader.table_rows(held_out, rows.inputs, rows.outputs, **reading)
    parameterization = _parameterization(rows, hidden, start, free_weights, rng)
    parameterization.network(
        parameterization.start, prior
    )  # Refuses a bad name now rather than after the training.
    belief = _belief(parameterization, posterior, weight_scale, concentration, rows, device)
    if weight_scale is None and (isinstance(data, Kernel) or parameterization.sharing):
        weight_scale = math.inf
    problem = Problem(
        parameterization,
        rows,
        held,
        prior,
        weight_scale,
        max_steps,
        batch_size,
        particles,
        device,
        progress,
    )

    with isolated(int(rng.integers(2**63)), device), torch.enable_grad():
        name = _choose_estimator(estimator, problem)
        run = (train_exact if name == "exact" else train_sampled)(problem, optimizer, rng)
        stopped, fitted = run.stopped, None
        if belief is not None and stopped != "interrupted":
            point, count = torch.tensor(run.values, device=device), float(rows.counts.sum())
            family = posterior if callable(posterior) else None
            try:
                draws = approximate(
                    parameterization, run.estimator, count, point, belief, family, progress
                )
                fitted = Posterior(*draws, parameterization, prior)
            except KeyboardInterrupt:
                stopped = "interrupted"
    return FitResult(
        network=parameterization.network(run.values, prior),
        loss=run.loss,
        losses=np.array(run.losses),
        held_out_losses=pd.Series(run.held_out_losses, dtype=float).rename_axis("step"),
        estimator=name,
        stopped=stopped,
        best_step=run.best_step,
        trained_parameters=len(parameterization.start),
        weight_scale=run.weight_scales[0],
        dropped_rows=rows.dropped_rows,
        posterior=fitted,
    )


def train_exact(problem: Problem, optimizer: PyroOptim | None, rng: np.random.Generator) -> Run:
    """Ascend the exact likelihood."""
    return _train(problem, optimizer, Exact)


def train_sampled(problem: Problem, optimizer: PyroOptim | None, rng: np.random.Generator) -> Run:
    """Ascend an estimate of the likelihood."""
    return _train(problem, optimizer, Sampled, problem.batch_size, problem.particles)


def _train(problem: Problem, optimizer: PyroOptim | None, kind: Any, *sizes: int) -> Run:
    own, rows, held = problem.parameterization, problem.rows, problem.held_out
    training, judging = (
        part and kind(own, part, problem.input_prior, problem.device, *sizes)
        for part in (rows, held)
    )
    scale, fresh = problem.weight_scale or _default_scale(rows), own.standardization is not None
    objective = Objective(
        own,
        training,
        judging,
        penalty=scale**-2 / rows.counts.sum(),
        fading=_FADING if fresh else 0,
        floor=reader.entropy(held or rows),
        matchable=training.name == "exact"
        and (fresh, held, scale) == (True, None, math.inf)
        and len(own.start) >= reader.degrees_of_freedom(rows),
    )
    trainer = Trainer(objective, optimizer, problem.max_steps, problem.device)
    stopped = trainer.run(problem.progress)
    loss = training.score(torch.tensor(own.parameters(trainer.best), device=problem.device))
    scales = (scale,) * (len(own.wiring.widths) - 1)
    return Run(
        trainer.best,
        loss,
        trainer.losses,
        trainer.held_out_losses,
        stopped,
        trainer.best_step,
        scales,
        training,
    )


def _read(
    data: Any, inputs: Any, outputs: Any, start: Network | None, reading: dict[str, Any]
) -> Observations:
    if isinstance(data, Observations):
        return data
    if not isinstance(start, Network | None):
        raise ValueError(f"Expected a Network as start, got a {type(start).__name__}.")
    for known, source in (data, "kernel"), (start, "start network"):
        if isinstance(known, Kernel | Network):
            inputs = _agreed(inputs, known.inputs, f"inputs of the {source}")
            outputs = _agreed(outputs, known.outputs, f"outputs of the {source}")
    if not isinstance(data, Kernel):
        return reader.table_rows(data, inputs, outputs, **reading)
    if reading["weight"] is not None:
        raise ValueError(f"Expected no weight column with a Kernel, got {reading['weight']!r}.")
    return reader.kernel_rows(data)


def _agreed(asked: Any, known: tuple[Variable, ...], what: str) -> tuple[Variable, ...]:
    if asked is not None:
        asked = [asked] if isinstance(asked, Name | Variable) else list(asked)
        if len(asked) != len(known) or not all(
            item == own if isinstance(item, Variable) else fold(item) == fold(own.name)
            for item, own in zip(asked, known, strict=True)
        ):
            raise ValueError(f"Expected the {what}, [{listing(known)}], got [{listing(asked)}].")
    return known


def _parameterization(
    rows: Observations,
    hidden: Iterable[int] | None,
    start: Network | None,
    free_weights: bool,
    rng: np.random.Generator,
) -> Parameterization:
    if start is None:
        widths = [8] if hidden is None else list(hidden) if np.iterable(hidden) else [hidden]
        checked = [checked_integer("each of the hidden widths", width, 1) for width in widths]
        return random_weights(rows, checked, rng)
    if hidden is not None:
        raise ValueError("Expected hidden or start, got both. A start network keeps its layers.")
    return sharing_logits(start) if has_sharing(start) and not free_weights else all_weights(start, rows)


def _default_scale(rows: Observations) -> float:
    """A prior of precision ½ × the chance that the next row is a new one (Good–Turing).

    Where every row is new the network must generalise; where none is, it should match the table.
    """
    novelty = float((rows.counts == 1).sum() / rows.counts.sum())
    if any(not isinstance(v, Variable) for v in rows.inputs):
        return 1.0
    if not novelty or combinations(rows.inputs + rows.outputs) <= _SMALL_TABLE:
        return math.inf
    return math.sqrt(2 / novelty)


def _belief(
    parameterization: Parameterization,
    wanted: object,
    weight_scale: float | None,
    concentration: ArrayLike | None,
    rows: Observations,
    device: torch.device,
) -> DirichletPrior | NormalPrior | None:
    if concentration is not None and not (wanted and parameterization.sharing):
        raise ValueError("A concentration needs posterior=True and a construction as start.")
    if weight_scale is not None and parameterization.sharing:
        raise ValueError("A weight_scale needs free_weights=True when start is a construction.")
    if not wanted:
        return None
    if parameterization.sharing:
        cells = 1.0 if concentration is None else concentration
        return DirichletPrior(parameterization, parameterization.sharing, cells, device)
    if weight_scale == math.inf:
        raise ValueError("Expected a finite weight_scale for a posterior, got inf.")
    return NormalPrior(
        parameterization, weight_scale or min(_POSTERIOR_SCALE, _default_scale(rows)), device
    )


def _choose_estimator(name: str, problem: Problem) -> str:
    if name != "auto":
        return name
    try:
        exact = Exact(problem.parameterization, problem.rows, problem.input_prior, problem.device)
    except TooLargeError:
        return "sampled"
    # A construction's hidden units are all but certain, so particles would miss rare rows.
    return (
        "exact" if problem.parameterization.sharing or exact.cost <= _MAX_STEP_COST else "sampled"
    )


def _check_options(estimator: str, optimizer: object, scale: object, posterior: object) -> None:
    if estimator not in _ESTIMATORS:
        raise unknown("estimator", estimator, _ESTIMATORS)
    if not isinstance(optimizer, PyroOptim | None):
        raise ValueError(
            "Expected a Pyro optimizer, such as pyro.optim.Adam({'lr': 0.05}), "
            f"got {optimizer!r}."
        )
    if scale is not None and not (isinstance(scale, Real) and float(scale) > 0):
        raise ValueError(f"Expected a positive weight_scale, got {scale!r}.")
    if not (isinstance(posterior, bool) or callable(posterior)):
        raise ValueError(f"Expected True or an autoguide class as posterior, got {posterior!r}.")

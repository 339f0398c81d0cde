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

from sbn_adapters.pyro import data as reader
from sbn_adapters.pyro.descent import Descent, Objective
from sbn_adapters.pyro.estimators import Estimator, Exact, Sampled
from sbn_adapters.pyro.parameters import (
    Space,
    all_weights,
    has_sharing,
    random_weights,
    sharing_logits,
)
from sbn_adapters.pyro.posterior import Posterior
from sbn_adapters.pyro.result import FitResult
from sbn_adapters.pyro.state import isolated
from sbn_adapters.pyro.variational import DirichletBelief, NormalBelief, approximate
from sbn_pgm.errors import TooLargeError, listing, unknown
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.sources import Header
from sbn_pgm.files.tables import Columns, Observations
from sbn_pgm.inference.exact.engine import checked_device
from sbn_pgm.model import Kernel, Name, Network, Variable
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.variable import fold

__all__ = ["fit"]

_ESTIMATORS = ("auto", "exact", "sampled")
_MAX_STEP_COST = 1e10
"""The most operations of an exact step that "auto" accepts."""
_SMALL_TABLE = 256
_FADING = 1e-4
_POSTERIOR_SCALE = 3.0


def fit(
    data: FilePath | pd.DataFrame | Kernel,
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
    prior = data.compact_prior if isinstance(data, Kernel) else reader.input_frequencies(rows)
    held = None
    if isinstance(held_out, Real):
        rows, held = reader.hold_out(rows, float(held_out), rng)
    elif held_out is not None:
        held = reader.table_rows(held_out, rows.inputs, rows.outputs, **reading)
    space = _space(rows, hidden, start, free_weights, rng)
    space.network(space.start, prior)  # Refuses a bad name now rather than after the training.
    belief = _belief(space, posterior, weight_scale, concentration, rows, device)
    if weight_scale is None:
        plain = isinstance(data, Kernel) or space.sharing is not None
        weight_scale = math.inf if plain else _default_scale(rows)

    with isolated(int(rng.integers(2**63)), device), torch.enable_grad():
        training, judging = _estimators(estimator, space, rows, held, device, batch_size, particles)
        count = float(rows.counts.sum())
        objective = Objective(
            space,
            training,
            judging,
            penalty=weight_scale**-2 / count,
            fading=_FADING if start is None else 0,
            floor=reader.entropy(held or rows),
            matchable=training.name == "exact"
            and (start, held, weight_scale) == (None, None, math.inf)
            and len(space.start) >= reader.degrees_of_freedom(rows),
        )
        descent = Descent(objective, optimizer, max_steps, device)
        stopped, fitted = descent.run(progress), None
        if belief is not None and stopped != "interrupted":
            point = torch.tensor(descent.best, device=device)
            family = posterior if callable(posterior) else None
            try:
                draws = approximate(space, training, count, point, belief, family, progress)
                fitted = Posterior(*draws, space, prior)
            except KeyboardInterrupt:
                stopped = "interrupted"
    return FitResult(
        network=space.network(descent.best, prior),
        loss=training.score(torch.tensor(space.parameters(descent.best), device=device)),
        losses=np.array(descent.losses),
        held_out_losses=pd.Series(descent.held_out_losses, dtype=float).rename_axis("step"),
        estimator=training.name,
        stopped=stopped,
        best_step=descent.best_step,
        trained_parameters=len(space.start),
        weight_scale=weight_scale,
        dropped_rows=rows.dropped_rows,
        posterior=fitted,
    )


def _read(
    data: Any, inputs: Any, outputs: Any, start: Network | None, reading: dict[str, Any]
) -> Observations:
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


def _space(
    rows: Observations,
    hidden: Iterable[int] | None,
    start: Network | None,
    free_weights: bool,
    rng: np.random.Generator,
) -> Space:
    if start is None:
        widths = [8] if hidden is None else list(hidden) if np.iterable(hidden) else [hidden]
        checked = [checked_integer("each of the hidden widths", width, 1) for width in widths]
        return random_weights(rows, checked, rng)
    if hidden is not None:
        raise ValueError("Expected hidden or start, got both. A start network keeps its layers.")
    return sharing_logits(start) if has_sharing(start) and not free_weights else all_weights(start)


def _default_scale(rows: Observations) -> float:
    """A prior of precision ½ × the chance that the next row is a new one (Good–Turing).

    Where every row is new the network must generalise; where none is, it should match the table.
    """
    novelty = float((rows.counts == 1).sum() / rows.counts.sum())
    if not novelty or combinations(rows.inputs + rows.outputs) <= _SMALL_TABLE:
        return math.inf
    return math.sqrt(2 / novelty)


def _belief(
    space: Space,
    wanted: object,
    weight_scale: float | None,
    concentration: ArrayLike | None,
    rows: Observations,
    device: torch.device,
) -> DirichletBelief | NormalBelief | None:
    if concentration is not None and not (wanted and space.sharing):
        raise ValueError("A concentration needs posterior=True and a construction as start.")
    if weight_scale is not None and space.sharing:
        raise ValueError("A weight_scale needs free_weights=True when start is a construction.")
    if not wanted:
        return None
    if space.sharing:
        cells = 1.0 if concentration is None else concentration
        return DirichletBelief(space, space.sharing, cells, device)
    if weight_scale == math.inf:
        raise ValueError("Expected a finite weight_scale for a posterior, got inf.")
    return NormalBelief(space, weight_scale or min(_POSTERIOR_SCALE, _default_scale(rows)), device)


def _estimators(
    name: str,
    space: Space,
    rows: Observations,
    held: Observations | None,
    device: torch.device,
    *sizes: int,
) -> tuple[Estimator, Estimator | None]:
    """An estimator for the training rows, and one of the same kind for the held-out rows."""
    if name != "sampled":
        try:
            exact = Exact(space, rows, device)
            # A construction's hidden units are all but certain, so particles would miss rare rows.
            if name == "exact" or space.sharing or exact.cost <= _MAX_STEP_COST:
                return exact, Exact(space, held, device) if held else None
        except TooLargeError:
            if name == "exact":
                raise
    sampled = Sampled(space, rows, device, *sizes)
    return sampled, Sampled(space, held, device, *sizes) if held else None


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

"""Training a network on a table or a kernel."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pyro.optim import PyroOptim

from sbn_adapters.pyro.chains import train_sampled
from sbn_adapters.pyro.driver import descend
from sbn_adapters.pyro.posterior import Posterior
from sbn_adapters.pyro.result import FitResult
from sbn_adapters.pyro.state import isolated
from sbn_adapters.pyro.variational import approximate, check_posterior
from sbn_pgm.constructions.sharing import is_joined
from sbn_pgm.errors import unknown
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.sources import Header
from sbn_pgm.files.tables import Columns, Weight
from sbn_pgm.inference.exact.planning import checked_device
from sbn_pgm.learning.data import hold_out, training_rows
from sbn_pgm.learning.descent import Descent
from sbn_pgm.learning.graphs import users_graph
from sbn_pgm.learning.parameterization import Parameterization, Weights
from sbn_pgm.learning.planning import plan
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Problem
from sbn_pgm.model import Kernel, Name, Network, Observations, Variable
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.smoothing import estimate_prior

__all__ = ["fit"]

_ESTIMATORS = ("auto", "exact", "sampled")


def fit(
    data: FilePath | pd.DataFrame | Kernel | Observations,
    inputs: Columns | None = None,
    outputs: Columns | None = None,
    *,
    hidden: Iterable[Name | Variable] | None = None,
    graph: Iterable[tuple[Name, Name]] | None = None,
    direct: bool | None = None,
    links: bool | None = None,
    start: Network | None = None,
    free_weights: bool = False,
    weight: Weight = None,
    sampling_weight: Name | None = None,
    held_out: float | FilePath | pd.DataFrame | Observations | None = None,
    weight_scale: float | None = None,
    link_scale: float | None = None,
    estimator: str = "auto",
    batch_size: int | None = None,
    particles: int | None = None,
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

    Args:
        data: A table, which is read as by `read_table` with `weight`, `header`, `sheet` and
            `encoding`; or a kernel. Rows with missing inputs or outputs are kept.
        inputs: Columns by name, or as a `Variable` or a `Real`. A named column with fractions, or
            with over 16 different numbers, is real.
        outputs: Discrete columns, likewise.
        hidden: The widths of dense hidden layers; `[]` is logistic regression. Without them,
            cross-validation chooses the hidden units, and `direct` and `links` unless they are set.
        direct: Whether the inputs feed the outputs. With `hidden` widths, false by default.
        links: Whether each output feeds those after it. With `hidden`, false by default.
        graph: Your own (parent, child) edges instead, or a networkx or pgmpy graph. `hidden` then
            lists the nodes without a column: a name for a binary one, or a `Variable`.
        start: A network to go on from instead, on its own connections and variables.
        free_weights: Whether to train every weight of a construction, not just its logits.
        weight: The column of counts; False says that there is none. Fractions on rows of
            individuals are taken for sampling weights.
        sampling_weight: A column of a survey's weights, of which only the ratios matter.
        held_out: A share of the rows, or a second table, on which to stop early.
        weight_scale: The standard deviation of a normal prior on the weights, with real inputs
            standardised; `math.inf` for none. By default cross-validation chooses the priors, and
            there is none for a kernel or the logits of `construct`. With a start from
            `construct_from_pgmpy`, it says how far the logits are expected to move.
        link_scale: The scale of the prior on the links, which has heavy tails.
        estimator: "exact"; "sampled", by Gibbs chains; or "auto", by their predicted times.
        batch_size: The rows in a sampled step.
        particles: The chains for each of those rows.
        optimizer: Any of `pyro.optim`, for SVI to use in place of Adam and L-BFGS.
        max_steps: By default according to the cost of a step.
        posterior: True, or one of Pyro's autoguide classes, to get credible intervals as well.
        concentration: The Dirichlet prior of a construction's posterior, by default 1 a cell.
        seed: Makes the fit repeatable.
        device: A torch device with float64, by default the CPU.
        progress: Whether to show a bar; by default on a terminal and in a notebook.

    Example:
        >>> import sbn_pgm as sbn
        >>> frame = pd.DataFrame({"dose": list("aabb"), "ill": [0, 1, 0, 1], "n": [90, 10, 40, 60]})
        >>> net = fit(frame, ["dose"], ["ill"], weight="n", hidden=[]).network
        >>> sbn.infer(net).probs.round(1)
        array([[0.9, 0.1],
               [0.4, 0.6]])
    """
    _check_options(estimator, optimizer, posterior, start)
    if isinstance(data, Kernel) and (posterior or isinstance(held_out, numbers.Real)):
        raise ValueError(
            "Expected a table of observations for a posterior or a held-out share, "
            "got a Kernel, which has no counts."
        )
    device, rng = checked_device(device), np.random.default_rng(seed)
    reading = {
        "weight": weight,
        "sampling_weight": sampling_weight,
        "header": header,
        "sheet": sheet,
        "encoding": encoding,
    }
    rows, held = training_rows(data, inputs, outputs, start, **reading), None
    if isinstance(data, Kernel):
        input_prior = data.compact_prior
    else:
        earlier = None if start is None else start.compact_prior
        # What is rare is judged by the fewest individuals that the rows may stand for.
        individuals = rows.cautious.individuals
        input_prior = estimate_prior(rows.inputs, rows.x, rows.counts, earlier, individuals)
    if isinstance(held_out, numbers.Real):
        rows, held = hold_out(rows, float(held_out), rng)
    elif held_out is not None:
        held = training_rows(held_out, rows.inputs, rows.outputs, None, **reading)

    problem = Problem(
        rows=rows,
        has_counts=not isinstance(data, Kernel),
        held_out=held,
        input_prior=input_prior,
        hidden=None if hidden is None or graph is not None else _widths(hidden),
        direct=direct,
        links=links,
        graph=None if graph is None else users_graph(graph, hidden, rows),
        start=start,
        free_weights=free_weights,
        weight_scale=weight_scale,
        link_scale=link_scale,
        estimator=estimator,
        optimizer=optimizer,
        max_steps=max_steps,
        batch_size=batch_size,
        particles=particles,
        device=device,
        progress=progress,
    )
    _check_problem(problem)

    with isolated(int(rng.integers(2**63)), device):
        plan(problem, descend, rng)
        trained, fitted = problem.parameterization, None
        check_posterior(trained, bool(posterior), weight_scale, concentration)
        if problem.loss is None:
            run = train_sampled(problem, rng)
        else:
            run = Descent(problem, problem.loss, descend).run(rng)
        if posterior and run.stopped != "interrupted":
            family = posterior if callable(posterior) else None
            try:
                draws = approximate(problem, run, family, concentration, rng)
                fitted = Posterior(*draws, trained, input_prior)
            except KeyboardInterrupt:
                run.stopped = "interrupted"
    return FitResult(
        network=trained.network(run.values, input_prior),
        loss=run.loss,
        loss_is_exact=run.loss_is_exact,
        losses=np.array(run.losses),
        held_out_losses=pd.Series(run.held_out_losses, dtype=float).rename_axis("step"),
        estimator="exact" if problem.loss else "sampled",
        stopped=run.stopped,
        best_step=run.best_step,
        trained_parameters=len(trained.start),
        weight_scales=_layer_scales(trained, run.prior),
        dropped_rows=rows.dropped_rows,
        candidates=problem.candidates,
        posterior=fitted,
        _trained=trained,
        _values=run.values,
        _table=rows if problem.has_counts else None,
        _has_prior=problem.weight_scale != np.inf,
        _weight=weight if sampling_weight is None else sampling_weight,
    )


def _layer_scales(trained: Parameterization, prior: WeightPrior) -> tuple[float, ...]:
    """The median scale of the weights from each layer; infinite where there are none."""
    wiring = trained.wiring
    if prior.is_flat or not isinstance(trained, Weights):
        return (float(np.median(prior.scales)),) * (len(wiring.widths) - 1)
    layers, scales = wiring.layer_of(wiring.parents), prior.scales[: wiring.connections]
    count = max(len(wiring.widths) - 1, layers.max(initial=0) + 1)
    groups = (
        scales[layers == layer] for layer in range(count) if not layer or wiring.widths[layer]
    )
    return tuple(float(np.median(group)) if len(group) else np.inf for group in groups)


def _widths(hidden: Any) -> tuple[int, ...]:
    widths = list(hidden) if np.iterable(hidden) else [hidden]
    if any(isinstance(width, str | Variable) for width in widths):
        raise ValueError(
            f"Expected widths as hidden, got {widths!r}. Names need graph=, the edges."
        )
    return tuple(checked_integer("each of the hidden widths", width, 1) for width in widths)


def _check_problem(problem: Problem) -> None:
    start = problem.start
    for name in "batch_size", "particles", "max_steps":
        if (size := getattr(problem, name)) is not None:
            checked_integer(name, size, 1)
    for name in "direct", "links":
        if not isinstance(value := getattr(problem, name), bool | np.bool_ | None):
            raise ValueError(f"Expected True, False or None as {name}, got {value!r}.")
    for name in "weight_scale", "link_scale":
        scale = getattr(problem, name)
        if scale is not None and not (isinstance(scale, numbers.Real) and float(scale) > 0):
            raise ValueError(f"Expected a positive {name}, got {scale!r}.")
        is_refined = name == "weight_scale" and start is not None and is_joined(start)
        if scale and problem.trains_logits and not is_refined:
            raise ValueError(f"A {name} needs free_weights=True when start is a construction.")
    for name in "direct", "links", "link_scale", "start":
        if problem.graph is not None and getattr(problem, name) is not None:
            raise ValueError(f"Expected {name} or graph, got both. The graph has all the edges.")
    for name in "hidden", "direct", "links":
        if start is not None and getattr(problem, name) is not None:
            raise ValueError(
                f"Expected {name} or start, got both. A start network keeps its connections."
            )


def _check_options(estimator: str, optimizer: object, posterior: object, start: object) -> None:
    if estimator not in _ESTIMATORS:
        raise unknown("estimator", estimator, _ESTIMATORS)
    if not isinstance(optimizer, PyroOptim | None):
        raise ValueError(
            "Expected a Pyro optimizer, such as pyro.optim.Adam({'lr': 0.05}), "
            f"got {optimizer!r}."
        )
    if not (isinstance(posterior, bool) or callable(posterior)):
        raise ValueError(f"Expected True or an autoguide class as posterior, got {posterior!r}.")
    if not isinstance(start, Network | None):
        raise ValueError(f"Expected a Network as start, got a {type(start).__name__}.")

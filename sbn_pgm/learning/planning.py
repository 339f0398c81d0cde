"""From the user's settings to a problem: which network, under which prior, and by which route."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from sbn_pgm.constructions.sharing import has_logits, is_joined
from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.candidates import Candidate, Family, Structure
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.descent import Descend
from sbn_pgm.learning.graphs import fit_graph, graph_prior, is_dear
from sbn_pgm.learning.losses import Loss, table_loss
from sbn_pgm.learning.losses.output_gaps import listable_outputs
from sbn_pgm.learning.parameterization import Logits, Parameterization, Weights
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Problem
from sbn_pgm.learning.refining import refining_prior
from sbn_pgm.learning.search import Search
from sbn_pgm.model import Graph, Network, Observations, Prior, Real
from sbn_pgm.model.arrays import Floats, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.encodings import Encoding

__all__ = ["Plan", "Planner", "Settings"]

_NARROWEST, _WIDEST, _MOST_MESSAGES = 8, 12, 2**20
"""A table to be matched gets a hidden unit for each output bit within these limits, as long as its
distinct outputs × hidden states are no more than that."""
_MOST_LISTED = 30
"""The states of a wider layer cannot be listed, and only a narrow next layer spares that."""
_EXACT_CALLS = 800
"""About how many gradients an exact run takes."""
_SHORT_RUN = 15.0
"""An exact run that is predicted to take fewer seconds than this is always worth its accuracy."""
_CASES_PER_ROW, _LEAST_KEPT = 4, 0.9
"""Links need missing outputs filled in. They are tried if so many ways keep this share of cells."""


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit` that go by the same names. None leaves the choice to the rows."""

    hidden: tuple[int, ...] | None
    direct: bool | None
    links: bool | None
    start: Network | None
    free_weights: bool
    weight_scale: float | None
    link_scale: float | None
    estimator: str
    max_steps: int | None
    batch_size: int | None
    particles: int | None
    device: torch.device
    progress: bool | None
    graph: Graph | None = None


class Plan(NamedTuple):
    """What is to be trained, and how it came to be chosen."""

    problem: Problem
    loss: Loss | None
    """None if the run is to be sampled."""
    candidates: pd.DataFrame | None = None
    values: Floats | None = None
    """Where the search ended, if no training is to follow it."""
    stopped: str = "interrupted"
    """Why none is to follow."""


@dataclass(frozen=True)
class Planner:
    """Makes the `plan` for one call of `fit`."""

    rows: Observations
    held_out: Observations | None
    input_prior: Prior
    settings: Settings
    descend: Descend
    sampled_seconds: Callable[[Problem], float]
    """The predicted time of a sampled run."""

    def plan(self, has_counts: bool, rng: np.random.Generator) -> Plan:
        """The plan. Rows that come from a kernel have no counts, and nothing to cross-validate."""
        settings, rows, start = self.settings, self.rows, self.settings.start
        if start is not None and has_logits(start) and not settings.free_weights:
            logits = Logits(start)
            flat = WeightPrior.normal(logits.centre, math.inf, rows.counts.sum())
            problem = replace(self.problem(logits, flat), weight_scale=math.inf)
            loss, scale = self.route(problem), settings.weight_scale
            if loss and has_counts and is_joined(start) and scale != math.inf:
                problem = self.problem(logits, refining_prior(loss, scale), scale)
            return Plan(problem, loss)
        scale = settings.weight_scale if has_counts else settings.weight_scale or math.inf
        if settings.graph is not None:
            return self._users_graph(Weights(settings.graph, rows, causal=True), scale, rng)
        first, free = self._structure(has_counts and scale != math.inf)
        family = Family(rows, int(rng.integers(2**63)), scale, settings.link_scale, start)
        if first.links and free:
            family, first, free = self._with_listable_outputs(family, first, free)
        loss = None
        if not free:
            plain = family.plain_weights(first)
            problem = self.problem(plain, family.prior(Candidate(first), plain), scale)
            if self._must_sample or (loss := self.route(problem, family.weights(first))) is None:
                return Plan(problem, None)

        search, values = Search(family, self.input_prior, self.descend, settings.max_steps), None
        try:
            chosen = search.choose(first, free, settings.progress)
        except KeyboardInterrupt:
            chosen, values = search.best_so_far(first)
        weights = family.weights(chosen.structure)
        problem = self.problem(weights, family.prior(chosen, weights), scale)
        if chosen.structure.links:
            problem = replace(problem, rows=family.rows)
        if loss is None and (loss := self.route(problem)) is None:
            plain = family.plain_weights(chosen.structure)
            return Plan(self.problem(plain, family.prior(chosen, plain), scale), None)
        loss.is_exact &= problem.rows is rows
        return Plan(problem, loss, search.table(chosen), values)

    def problem(
        self, parameterization: Parameterization, prior: WeightPrior, scale: float | None = None
    ) -> Problem:
        """The problem of training these values on the rows."""
        settings = self.settings
        return Problem(
            parameterization=parameterization,
            rows=self.rows,
            held_out=self.held_out,
            input_prior=self.input_prior,
            prior=prior,
            weight_scale=scale,
            link_scale=settings.link_scale,
            max_steps=settings.max_steps,
            batch_size=settings.batch_size,
            particles=settings.particles,
            device=settings.device,
            progress=settings.progress,
        )

    @property
    def _must_sample(self) -> bool:
        """Whether that was asked for, or planning an exact run would only waste time."""
        estimator, widths = self.settings.estimator, self.settings.hidden or ()
        layers = pairwise([*widths, Encoding(self.rows.outputs).width])
        is_too_wide = any(width > _MOST_LISTED and after > _NARROWEST for width, after in layers)
        return estimator == "sampled" or (estimator == "auto" and is_too_wide)

    def route(self, problem: Problem, trained: Parameterization | None = None) -> Loss | None:
        """The exact loss of the `trained` values or the problem's, or None to sample."""
        estimator, trained = self.settings.estimator, trained or problem.parameterization
        widths = self.settings.hidden or ()
        if self._must_sample:
            return None
        try:
            loss = table_loss(trained, problem.rows, problem.input_prior, problem.device)
        except TooLargeError:
            if estimator == "exact" or sparse.issparse(problem.rows.x):
                raise
            return None
        seconds = loss.parts[0].seconds * min(_EXACT_CALLS, problem.max_steps or _EXACT_CALLS)
        # A construction's hidden units are all but certain, so chains could not move.
        is_forced = estimator == "exact" or isinstance(trained, Logits)
        is_plain = sum(trained.wiring.widths[1:-1]) <= max(DEFAULTS.widths) * (not widths)
        if is_forced or is_plain or seconds <= _SHORT_RUN or sparse.issparse(problem.rows.x):
            return loss
        return loss if seconds <= self.sampled_seconds(problem) else None

    def _users_graph(self, weights: Weights, scale: float | None, rng: np.random.Generator) -> Plan:
        """The search from many starts, which is the whole fit unless the user asked for steps."""
        settings, rows = self.settings, self.rows
        prior = graph_prior(weights, rows.counts.sum(), scale)
        loss = self.route(self.problem(weights, prior, scale))
        stopped = "step limit" if loss is None or is_dear(loss) else "converged"
        try:
            prior = fit_graph(weights, rows, self.input_prior, scale, rng, settings.progress)
        except KeyboardInterrupt:
            stopped = "interrupted"
        goes_on = loss and stopped != "interrupted" and (settings.max_steps or self.held_out)
        values = None if goes_on else weights.start
        return Plan(self.problem(weights, prior, scale), loss, None, values, stopped)

    def _structure(self, may_search: bool) -> tuple[Structure, tuple[str, ...]]:
        """The first structure, and those of its fields that the search may change."""
        settings, rows = self.settings, self.rows
        if (start := settings.start) is not None:
            parents, starts = start.wiring.parents, start.wiring.starts
            is_direct = (parents < starts[1]) & (start.wiring.children >= starts[-2])
            hidden = tuple(width for width in start.widths[1:-1] if width)
            return Structure(hidden, bool(is_direct.any()), bool((parents >= starts[-2]).any())), ()
        has_pairs = sum(variable.size > 1 for variable in rows.outputs) > 1
        if settings.hidden is not None or not may_search or settings.estimator == "sampled":
            hidden = _matching_layer(rows) if settings.hidden is None else settings.hidden
            direct = not hidden if settings.direct is None else settings.direct
            return Structure(hidden, direct, has_pairs and bool(settings.links)), ()
        direct, links = settings.direct is not False, has_pairs and settings.links is not False
        squashed = not sparse.issparse(rows.x) and any(isinstance(v, Real) for v in rows.inputs)
        free = ("hidden", *["links"] * (links and not settings.links), *["squashed"] * squashed)
        return Structure(() if direct else DEFAULTS.widths[:1], direct, links, squashed), free

    def _with_listable_outputs(
        self, family: Family, first: Structure, free: tuple[str, ...]
    ) -> tuple[Family, Structure, tuple[str, ...]]:
        """The family on rows whose missing outputs can be listed, or else no search for links."""
        rows = self.rows
        if not (missing := rows.y == MISSING).any():
            return family, first, free
        y = listable_outputs(rows, family.order, _CASES_PER_ROW * max(len(rows.y), 1024))
        kept, seen = (rows.counts @ mask.sum(axis=1) for mask in (y != MISSING, ~missing))
        if _LEAST_KEPT * seen <= kept < seen:
            family.rows = replace(rows, y=y)
        elif kept < seen and "links" in free:
            return family, replace(first, links=False), tuple(set(free) - {"links"})
        return family, first, free


def _matching_layer(rows: Observations) -> tuple[int]:
    """One hidden unit for each output bit, since the layer carries all that they share."""
    bits, patterns = sum(variable.bits for variable in rows.outputs), len(distinct_rows(rows.y)[0])
    return (max(_NARROWEST, min(bits, _WIDEST, (_MOST_MESSAGES // patterns).bit_length() - 1)),)

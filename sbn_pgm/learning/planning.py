"""From the user's arguments to what is trained: which network, under which prior, by which loss."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from sbn_pgm.constructions.sharing import is_joined
from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.chains.schedule import Schedule
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.family import Candidate, Family
from sbn_pgm.learning.graphs import GraphFit, graph_prior, is_dear
from sbn_pgm.learning.losses import Loss, table_loss
from sbn_pgm.learning.losses.output_gaps import listable_outputs
from sbn_pgm.learning.parameterization import Logits, Weights
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Descend, Problem
from sbn_pgm.learning.refining import refining_prior
from sbn_pgm.learning.search import Search
from sbn_pgm.model import Graph, Network, Observations, Real
from sbn_pgm.model.arrays import distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.encodings import Encoding

__all__ = ["plan"]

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


def plan(problem: Problem, descend: Descend, rng: np.random.Generator) -> None:
    """Fill in the problem's parameterization, its prior and its loss."""
    if not problem.has_counts:
        problem.weight_scale = problem.weight_scale or math.inf
    if problem.start is not None and problem.trains_logits:
        _plan_logits(problem, problem.start)
    elif problem.graph is not None:
        _plan_graph(problem, problem.graph, rng)
    else:
        _plan_family(problem, descend, rng)


def _plan_logits(problem: Problem, start: Network) -> None:
    """A construction's logits get no prior, unless rows are to refine a Bayesian network."""
    scale, problem.weight_scale = problem.weight_scale, math.inf
    problem.parameterization = logits = Logits(start)
    problem.prior = WeightPrior.normal(logits.centre, math.inf, problem.rows.counts.sum())
    problem.loss = loss = _loss(problem)
    if loss and problem.has_counts and is_joined(start) and scale != math.inf:
        problem.prior, problem.weight_scale = refining_prior(loss, scale), scale


def _plan_graph(problem: Problem, graph: Graph, rng: np.random.Generator) -> None:
    """The search from many starts, which is the whole fit unless the user asked for steps."""
    problem.parameterization = weights = Weights(graph, problem.rows, causal=True)
    problem.prior = graph_prior(weights, problem.rows.counts.sum(), problem.weight_scale)
    problem.loss = loss = _loss(problem)
    if loss and not (problem.max_steps or problem.held_out or problem.optimizer):
        problem.stopped = "step limit" if is_dear(loss) else "converged"
    try:
        fitter = GraphFit(problem.weight_scale, rng, problem.progress)
        problem.prior = fitter.fit(weights, problem.rows, problem.input_prior)
    except KeyboardInterrupt:
        problem.stopped = "interrupted"


def _plan_family(problem: Problem, descend: Descend, rng: np.random.Generator) -> None:
    """Dense layers, direct weights and links, of which the search chooses what was left open."""
    rows, (first, free) = problem.rows, _first_candidate(problem)
    scales = problem.weight_scale, problem.link_scale
    family = Family(rows, int(rng.integers(2**63)), *scales, problem.start)
    if first.links and free and (missing := rows.y == MISSING).any():
        y = listable_outputs(rows, family.order, _CASES_PER_ROW * max(len(rows.y), 1024))
        kept, seen = (rows.counts @ mask.sum(axis=1) for mask in (y != MISSING, ~missing))
        if _LEAST_KEPT * seen <= kept < seen:
            family.rows = replace(rows, y=y)
        elif kept < seen and "links" in free:
            first, free = replace(first, links=False), free - {"links"}

    def adopt(candidate: Candidate, is_exact: bool) -> None:
        """Train the candidate: exactly, if that is wanted and its loss is affordable."""
        problem.parameterization = weights = family.weights(candidate.structure, is_exact)
        problem.prior = family.prior(candidate, weights)
        # A structure that was given keeps its loss, whichever prior the search chooses.
        if is_exact and problem.loss is None:
            problem.loss = _loss(problem)
            if problem.loss is None:
                adopt(candidate, is_exact=False)

    if not free:
        adopt(first, is_exact=not _must_sample(problem))
        if problem.loss is None:
            return
    search = Search(family, problem, descend)
    chosen = search.choose(first, free)
    problem.rows = family.rows if chosen.links else rows
    adopt(chosen, is_exact=True)
    if problem.loss:
        problem.loss.is_exact &= problem.rows is rows
        problem.candidates = search.table(chosen)


def _first_candidate(problem: Problem) -> tuple[Candidate, set[str]]:
    """The first candidate, and those fields of its structure that the search may change."""
    rows, hidden = problem.rows, problem.hidden
    if (start := problem.start) is not None:
        parents, starts = start.wiring.parents, start.wiring.starts
        is_direct = (parents < starts[1]) & (start.wiring.children >= starts[-2])
        hidden = tuple(width for width in start.widths[1:-1] if width)
        return Candidate(hidden, bool(is_direct.any()), bool((parents >= starts[-2]).any())), set()
    has_pairs = sum(variable.size > 1 for variable in rows.outputs) > 1
    may_search = problem.has_counts and problem.weight_scale != math.inf
    if hidden is not None or not may_search or problem.estimator == "sampled":
        hidden = _matching_layer(rows) if hidden is None else hidden
        direct = not hidden if problem.direct is None else problem.direct
        return Candidate(hidden, direct, has_pairs and bool(problem.links)), set()
    direct, links = problem.direct is not False, has_pairs and problem.links is not False
    squashed = not sparse.issparse(rows.x) and any(isinstance(v, Real) for v in rows.inputs)
    is_free = {"hidden": True, "links": links and not problem.links, "squashed": squashed}
    first = Candidate(() if direct else DEFAULTS.widths[:1], direct, links, squashed)
    return first, {name for name in is_free if is_free[name]}


def _matching_layer(rows: Observations) -> tuple[int]:
    """One hidden unit for each output bit, since the layer carries all that they share."""
    bits, patterns = sum(variable.bits for variable in rows.outputs), len(distinct_rows(rows.y)[0])
    return (max(_NARROWEST, min(bits, _WIDEST, (_MOST_MESSAGES // patterns).bit_length() - 1)),)


def _must_sample(problem: Problem) -> bool:
    """Whether that was asked for, or planning an exact run would only waste time."""
    layers = pairwise([*(problem.hidden or ()), Encoding(problem.rows.outputs).width])
    is_too_wide = any(width > _MOST_LISTED and after > _NARROWEST for width, after in layers)
    return problem.estimator == "sampled" or (problem.estimator == "auto" and is_too_wide)


def _loss(problem: Problem) -> Loss | None:
    """The exact loss of the problem's values, or None to sample."""
    trained, needs_exact = problem.parameterization, problem.estimator == "exact"
    needs_exact |= sparse.issparse(problem.rows.x)
    if _must_sample(problem):
        return None
    try:
        loss = table_loss(trained, problem.rows, problem.input_prior, problem.device)
    except TooLargeError:
        if needs_exact:
            raise
        return None
    seconds = loss.parts[0].seconds * min(_EXACT_CALLS, problem.max_steps or _EXACT_CALLS)
    is_plain = sum(trained.wiring.widths[1:-1]) <= max(DEFAULTS.widths) * (not problem.hidden)
    # A construction's hidden units are all but certain, so chains could not move.
    if needs_exact or isinstance(trained, Logits) or is_plain or seconds <= _SHORT_RUN:
        return loss
    return loss if seconds <= Schedule(problem).seconds else None

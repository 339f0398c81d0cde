"""The posterior for a question: by elimination, or by a table over the inputs that matter."""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from sbn_pgm.inference.completion import DRAWS, complete
from sbn_pgm.inference.exact.choice import cheaper, eliminating, plan_of
from sbn_pgm.inference.exact.elimination import Elimination, Findings, Goal
from sbn_pgm.inference.exact.layers.engine import log_probs
from sbn_pgm.inference.exact.layers.job import Job, RouteChoice, Tuning
from sbn_pgm.inference.exact.layers.outputs import Grid
from sbn_pgm.inference.exact.layers.pricing import LayeredPlan, make_plan
from sbn_pgm.inference.exact.layers.sections import Sections
from sbn_pgm.inference.exact.layers.tables import example_inputs, needed_sections
from sbn_pgm.inference.exact.planning import Device, Tick, on_device, progress
from sbn_pgm.inference.questions import Question, cell_of
from sbn_pgm.inference.support import check_question
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, logsumexp, to_numpy
from sbn_pgm.model.coding import MISSING, combinations, flat_index

__all__ = ["plan_query", "posterior", "row_posterior"]

_NO_STATE_LEFT = (
    "The evidence is impossible: the prior gives probability 0 to every state that the likelihood "
    "allows."
)


class _Side(NamedTuple):
    """What a question says of the inputs, of the hidden units or of the outputs."""

    asked: list[int]
    given: dict[int, int]
    soft: dict[int, Floats]

    @property
    def named(self) -> list[int]:
        return sorted({*self.asked, *self.given, *self.soft})


def plan_query(
    question: Question, max_memory: float, max_cost: float, route: RouteChoice
) -> LayeredPlan | Elimination:
    """The way to `posterior`, whether or not it fits the limits."""
    net = question.net

    def by_elimination() -> Elimination:
        limits: dict[str, Any] = {"max_memory": max_memory, "max_cost": max_cost}
        return eliminating(net, _findings(question)[0], question.nodes, Goal.JOINT, **limits)

    if net.encoding.is_real.any():
        return by_elimination()
    return cheaper(
        net.graph,
        route,
        lambda: _plan_layers(question, max_memory, max_cost, route),
        by_elimination,
    )


def posterior(
    question: Question, way: LayeredPlan | Elimination, device: Device
) -> tuple[Floats, float | None]:
    """A probability for each combination of the asked variables, in the user's order; and their
    largest standard error if real inputs had to be drawn."""
    net, parameters = question.net, on_device(question.net.parameters, device)
    # The tables of a joined network have its source's zeros, so elimination does this check itself.
    if net.is_layered or not net.supports or _sides(question)[1].named:
        check_question(question)
    with progress(plan_of(way).check()) as tick:
        if isinstance(way, LayeredPlan):
            return _through_layers(question, way, parameters, tick), None
        log_probs, probs = way.run(parameters, tick)
    logs = to_numpy(log_probs) + _findings(question)[1]
    if np.isneginf(logs).all():
        check_question(question)
        raise ValueError(_NO_STATE_LEFT)
    if len(logs) == 1:
        return probs[0], None
    weights, probs = softmax(logs), np.nan_to_num(probs)
    # Each listed combination of the discrete gaps has the same draws, which are summed over those.
    residuals = (weights[:, None] * (probs - weights @ probs)).reshape(-1, DRAWS, probs.shape[1])
    return weights @ probs, float(np.linalg.norm(residuals.sum(axis=0), axis=0).max())


def row_posterior(
    net: Network, row: Findings, asked: Ints, max_memory: float, max_cost: float, device: Device
) -> Floats:
    """The `posterior` of the `asked` nodes, given the findings of a single row."""
    variable: Any = net.graph.variable
    seen = {n: cell for n, cell in zip(row.nodes, row.values[0], strict=True) if not np.isnan(cell)}
    # Only by way of a likelihood can a variable be both asked for and observed.
    certain = {n: np.arange(variable(n).size) == seen.pop(n) for n in asked if n in seen}
    soft = {variable(n).name: weights for n, weights in {**row.likelihoods, **certain}.items()}
    given = {variable(n).name: cell_of(variable(n), value) for n, value in seen.items()}
    question = Question(net, [variable(n).name for n in asked], given, soft)
    return posterior(question, plan_query(question, max_memory, max_cost, None), device)[0]


def _findings(question: Question) -> tuple[Findings, Floats]:
    """The question as a row or, with open real inputs, as its completions; and the log weights."""
    net, findings, inputs = question.net, question.findings, len(question.net.inputs)
    if not net.encoding.is_real.any():
        return findings, np.zeros(1)
    x, rows, log_weights, _ = complete(net.encoding, net.compact_prior, findings.values[:, :inputs])
    return replace(findings, values=np.hstack([x, findings.values[rows, inputs:]])), log_weights


def _sides(question: Question) -> list[_Side]:
    """The inputs and the outputs by their places and, between them, the hidden by their units."""
    graph, sides = question.net.graph, [_Side([], {}, {}) for _ in range(3)]
    for node in sorted({*question.nodes, *question.observed, *question.likelihoods}):
        side = (node >= graph.first_hidden) + (node >= graph.first_output)
        key = graph.units(node).start if side == 1 else node - graph.first_output * (side == 2)
        if node in question.nodes:
            sides[side].asked.append(key)
        if node in question.observed:
            sides[side].given[key] = question.observed[node]
        if node in question.likelihoods:
            sides[side].soft[key] = question.likelihoods[node]
    return sides


def _plan_layers(
    question: Question, max_memory: float, max_cost: float, route: RouteChoice
) -> LayeredPlan:
    net, tuning = question.net, Tuning.of(route)
    inputs, hidden, outputs = _sides(question)
    sections = needed_sections(net, outputs.named, hidden.named, tuning)
    open_units = len(hidden.named) - len(hidden.given)
    rows = net.compact_prior.support_size(_needed_inputs(net, inputs, sections), inputs.given)
    job = Job(
        sections,
        rows,
        combinations([net.outputs[place] for place in outputs.asked]),
        net.parameters,
        softmax=net.heads.softmax,
        examples=example_inputs(net, rows, inputs.given),
        repeats=1 + 2 ** min(open_units, 200) if open_units else 1,
        max_memory=max_memory,
        max_cost=max_cost,
        tuning=tuning,
    )
    return make_plan(job)


def _through_layers(
    question: Question, checked: LayeredPlan, parameters: Array, tick: Tick
) -> Floats:
    net, (inputs, hidden, outputs) = question.net, _sides(question)
    needed = _needed_inputs(net, inputs, checked.job.sections)
    x, log_prior = net.compact_prior.support(needed, inputs.given)
    with np.errstate(divide="ignore"):
        for place, weights in inputs.soft.items():
            log_prior = log_prior + np.log(weights)[x[:, place]]
    x, log_prior = x[log_prior > -np.inf], log_prior[log_prior > -np.inf]
    if not len(x):
        raise ValueError(_NO_STATE_LEFT)
    asked_inputs: list[Any] = [net.inputs[place] for place in inputs.asked]
    rows, places = flat_index(asked_inputs, x[:, inputs.asked]), outputs.named
    grid = Grid(
        net.heads.select(places),
        [outputs.given.get(place, MISSING) for place in places],
        {places.index(place): weights for place, weights in outputs.soft.items()},
        [places.index(place) for place in outputs.soft if place not in outputs.asked],
    )
    open_units = hidden.asked + [unit for unit in hidden.soft if unit not in hidden.asked]
    features = net.encoding.features(x)

    def log_joint(clamps: Mapping[int, int], log_evidence: float) -> Floats:
        """log p(x, asked outputs, evidence on inputs and outputs, clamps), inputs × columns."""
        table = log_probs(
            checked,
            parameters,
            features,
            grid,
            clamps=clamps,
            log_prior=log_prior,
            log_evidence=log_evidence,
            tick=tick,
        )
        return to_numpy(table) + log_prior[:, None]

    # Errors are judged against the whole evidence. With a likelihood on a hidden unit that is not
    # known in advance, so each run must then be accurate by itself.
    log_evidence = -math.inf
    if open_units and not hidden.soft:
        log_evidence = float(logsumexp(log_joint(hidden.given, -math.inf).ravel())[0])
    # Its axes are the states of the asked inputs, hidden units and outputs.
    joint = np.zeros((combinations(asked_inputs), 2 ** len(hidden.asked), grid.count))
    # The table is scaled to its peak so far, which starts finite because a run may be all −∞.
    log_scale = -sys.float_info.max
    # Each state of the open hidden units is a run of its own, with them as further evidence.
    for case, values in enumerate(product((0, 1), repeat=len(open_units))):
        clamps = dict(zip(open_units, values, strict=True))
        weights = np.array([hidden.soft[unit][clamps[unit]] for unit in hidden.soft])
        if weights.all():
            logs = log_joint(hidden.given | clamps, log_evidence) + np.log(weights).sum()
            if (peak := logs.max()) > log_scale:
                joint, log_scale = joint * math.exp(log_scale - peak), peak
            cells = joint[:, case >> len(open_units) - len(hidden.asked)]
            np.add.at(cells, rows, np.exp(logs - log_scale))
    order = np.argsort(question.nodes)
    table = joint.reshape([question.variables[i].size for i in order]) / joint.sum()
    return table.transpose(np.argsort(order)).ravel()


def _needed_inputs(net: Network, inputs: _Side, sections: Sections) -> list[int]:
    """The places of the inputs that a question names or its sections read."""
    return sorted({*net.encoding.owners[sections.needed[: net.d]].tolist(), *inputs.named})

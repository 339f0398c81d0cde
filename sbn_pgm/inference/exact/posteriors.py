"""The posterior for a question: by elimination, or by a table over the inputs that matter."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from sbn_pgm.inference.completion import DRAWS, complete
from sbn_pgm.inference.exact.choice import cheaper, eliminating
from sbn_pgm.inference.exact.elimination import Elimination, Findings, Goal
from sbn_pgm.inference.exact.layers.queries import LayeredQuery
from sbn_pgm.inference.exact.planning import Device, on_device, progress
from sbn_pgm.inference.questions import Question, cell_of
from sbn_pgm.inference.support import check_question
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import to_numpy

__all__ = ["plan_query", "posterior", "row_posterior"]


def plan_query(
    question: Question, max_memory: float, max_cost: float, route: str | None
) -> LayeredQuery | Elimination:
    """The way to `posterior`, whether or not it fits the limits."""
    net, asked = question.net, question.nodes
    by_layers = partial(LayeredQuery, net, asked, question.observed, question.likelihoods)
    by_elimination = partial(eliminating, net, _findings(question)[0], asked, Goal.JOINT)
    layers = None if net.encoding.is_real.any() else by_layers
    return cheaper(net.graph, layers, by_elimination, max_memory, max_cost, route)


def posterior(
    question: Question, way: LayeredQuery | Elimination, device: Device
) -> tuple[Floats, float | None]:
    """A probability for each combination of the asked variables, in the user's order; and their
    largest standard error if real inputs had to be drawn."""
    net, parameters = question.net, on_device(question.net.parameters, device)
    named, graph = (*question.nodes, *question.observed, *question.likelihoods), net.graph
    # The tables of a joined network have its source's zeros, so elimination does this check itself.
    names_hidden = any(graph.first_hidden <= node < graph.first_output for node in named)
    if net.is_layered or not net.supports or names_hidden:
        check_question(question)
    with progress(way.plan) as tick:
        log_probs, probs = way.run(parameters, tick)
    logs = to_numpy(log_probs) + _findings(question)[1]
    if np.isneginf(logs).all():
        check_question(question)
        raise ValueError(
            "The evidence is impossible: the prior gives probability 0 to every state that the "
            "likelihood allows."
        )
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

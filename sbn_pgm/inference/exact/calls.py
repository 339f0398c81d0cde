"""The public calls for exact answers, which check their arguments and label their results.

The answers are computed in NumPy. Only a call that names a `device` loads torch.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import EstimateWarning
from sbn_pgm.inference.exact.choice import cheaper, eliminating
from sbn_pgm.inference.exact.elimination import Elimination, Findings, Goal
from sbn_pgm.inference.exact.layers.job import Route
from sbn_pgm.inference.exact.layers.tables import plan_table, prob_table
from sbn_pgm.inference.exact.planning import (
    ADVICE,
    MAX_COST,
    MAX_MEMORY,
    Device,
    Plan,
    capped,
    on_device,
    progress,
)
from sbn_pgm.inference.exact.posteriors import plan_query, posterior
from sbn_pgm.inference.exact.rows import chunks, log_prob_of_values
from sbn_pgm.inference.questions import Given, Likelihoods, Question, observed_rows
from sbn_pgm.inference.support import naming_rows
from sbn_pgm.model import Kernel, Name, Network
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import all_positions, check_table_size, combinations
from sbn_pgm.model.column import place
from sbn_pgm.model.schema import Unknown, state_index

__all__ = ["infer", "log_prob", "output_table", "plan", "query"]

_FIX_REALS = "A table has no rows for them: use predict_proba, or net.fix_inputs({name: value})."


def infer(
    net: Network,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
    route: str | None = None,
) -> Kernel:
    """The network's exact p(y|x), with its variables and prior.

    Entries are right to 1e-12 in absolute terms; `log_prob` is accurate for tiny ones.

    Args:
        net: A network without real inputs.
        max_memory: The bytes that may be taken. Past this, `TooLargeError` is raised.
        max_cost: The operations that may be taken, likewise.
        device: A torch device to compute on, instead of NumPy.
        route: The name of a route to take wherever it applies, instead of the cheapest.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> infer(net).probs.round(2)
        array([[0.79, 0.21],
               [0.21, 0.79]])
    """
    check_network(net)
    inputs = net.discrete_inputs(_FIX_REALS)
    entries = combinations(inputs) * combinations(net.outputs)
    check_table_size(entries, "p(y|x)", f"log_prob and query compute parts of it. {ADVICE}")
    table = output_table(net, None, device, max_memory=max_memory, max_cost=max_cost, route=route)
    return Kernel(table, inputs, net.outputs, net.compact_prior)


def query(
    net: Network,
    variables: Name | Iterable[Name],
    given: Given = None,
    *,
    likelihood: Likelihoods = None,
    do: Given = None,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
    route: str | None = None,
) -> pd.Series:
    """The exact joint posterior of `variables` given the states in `given`, under the prior.

    The answer is accurate however rare the evidence is. Evidence that the prior rules out, or the
    target of a default construction, raises `ValueError`. A real input of a fitted network may be
    left out. The answer is then an estimate: `attrs["exact"]` is false, and
    `attrs["standard_error"]` is the largest of its entries'.

    Args:
        net: The network.
        variables: The names of the inputs, hidden units and outputs to ask for.
        given: A state for each observed variable, and a number for each real input.
        likelihood: Soft evidence: for a variable, how probable what was seen is under each of its
            states, as a list in their order or a dict by state. Only the ratios matter.
        do: Interventions: states that are set rather than seen, and so say nothing of their
            causes. Inputs can always be set, and other nodes where the user gave the edges.
        max_memory: As for `infer`.
        max_cost: As for `infer`.
        device: As for `infer`.
        route: As for `infer`.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> query(net, "x1", given={"y1": 1}).round(2).to_dict()
        {0: 0.21, 1: 0.79}
    """
    question = Question(net, variables, given, likelihood, do)
    if not question.variables:
        raise ValueError("Expected at least one variable to ask for, got none.")
    probs, error = posterior(question, plan_query(question, max_memory, max_cost, route), device)
    answer = pd.Series(probs, state_index(question.variables), name="probability")
    answer.attrs = {"exact": True} if error is None else {"exact": False, "standard_error": error}
    return answer


def log_prob(
    net: Network,
    frame: pd.DataFrame,
    *,
    unknown: Unknown = "error",
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
    route: str | None = None,
) -> Floats:
    """The exact log p(y|x) of each row of `frame`, in nats, however small p is.

    A missing output is summed out, and so is a missing input, under the prior given the row's other
    inputs. Where that cannot be done exactly, as for a real input of a fitted network or for many
    linked outputs, the row is estimated, with an `EstimateWarning`.

    Args:
        net: The network.
        frame: A column for each variable.
        unknown: What a cell is that spells none of its variable's states: an "error" or "missing".
        max_memory: As for `infer`.
        max_cost: As for `infer`.
        device: As for `infer`.
        route: As for `infer`.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> log_prob(net, pd.DataFrame({"x1": [1, None], "y1": [1, 1]})).round(2)
        array([-0.24, -0.69])
    """
    check_network(net)
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"Expected a DataFrame, got a {type(frame).__name__}.")
    logs, estimated = np.empty(len(frame)), np.empty(len(frame), dtype=bool)
    options: Any = {"max_memory": max_memory, "device": device, "route": route}
    for rows, chunk, share in chunks(net, frame):
        x, y = observed_rows(net, chunk, unknown)
        with naming_rows(net, x, chunk.index):
            scores = log_prob_of_values(net, x, y, max_cost=max_cost * share, **options)
        logs[rows], estimated[rows] = scores
    if estimated.any():
        warnings.warn(
            f"The log probability is an estimate in {estimated.sum():,} row(s), starting with "
            f"{place(frame.index, estimated)}, since their gaps cannot be summed out exactly. "
            "estimate_log_prob gives standard errors.",
            EstimateWarning,
            stacklevel=2,
        )
    return logs


def plan(
    net: Network,
    variables: Name | Iterable[Name] | None = None,
    given: Given = None,
    *,
    likelihood: Likelihoods = None,
    do: Given = None,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    route: str | None = None,
) -> Plan:
    """The route, cost and peak memory of `infer(net)` or, with `variables`, of that `query`.

    Args:
        net: The network.
        variables: As for `query`.
        given: As for `query`.
        likelihood: As for `query`.
        do: As for `query`.
        max_memory: The bytes within which the plan `fits`.
        max_cost: The operations within which it `fits`.
        route: As for `infer`.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> plan(net).route, plan(net).fits, plan(net, max_cost=1).fits
        ('product', True, False)
    """
    check_network(net)
    if all(part is None for part in (variables, given, likelihood, do)):
        return _plan_table(net, None, max_memory=max_memory, max_cost=max_cost, route=route).plan
    question = Question(net, () if variables is None else variables, given, likelihood, do)
    return plan_query(question, max_memory, max_cost, route).plan


def output_table(net: Network, x: Floats | None, device: Device = None, **options: Any) -> Floats:
    """p(outputs | x), rows × combinations, for rows of input values or else for all there are.

    Only the table of all has the zeros of a construction's source. The `options` are `infer`'s.
    """
    way = _plan_table(net, x, **options)
    way.plan.check()
    if isinstance(way, Route):
        rows = all_positions(net.compact_prior.variables) if x is None else x
        table = prob_table(net, way, rows, device)
    else:
        with progress(way.plan) as tick:
            table = way.run(on_device(net.parameters, device), tick).values
    # Normalising cancels the drift that thousands of layers of rounding have in common.
    table /= table.sum(axis=1, keepdims=True)
    return table


def _plan_table(net: Network, x: Floats | None, **options: Any) -> Route | Elimination:
    graph, inputs = net.graph, np.arange(len(net.inputs))
    rows = combinations(net.discrete_inputs(_FIX_REALS)) if x is None else len(x)

    def by_elimination(**limits: Any) -> Elimination:
        # Too many rows to list are priced by one of them, beside the memory that all would take.
        is_listed = (memory := 8 * capped(rows) * len(inputs)) <= limits["max_memory"]
        values: Any = x
        if x is None:
            one_row = np.zeros((1, len(inputs)))
            values = all_positions(net.compact_prior.variables) if is_listed else one_row
        findings = Findings(inputs, values.astype(np.float64))
        outputs = range(graph.first_output, graph.node_count)
        way = eliminating(net, findings, outputs, Goal.JOINT, zeros=x is None, **limits)
        if len(values) < rows:
            way.plan = replace(way.plan, cost=way.plan.cost * capped(rows), memory=memory)
        return way

    return cheaper(graph, partial(plan_table, net, rows), by_elimination, **options)

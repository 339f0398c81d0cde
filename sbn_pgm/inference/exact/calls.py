"""Exact answers: the whole of p(y|x), any posterior, and the likelihood of rows.

They are computed in NumPy. Only a call that names a `device` loads torch.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import batches, complete, count_completions
from sbn_pgm.inference.exact.engine import Device, log_probs, on_device, probs
from sbn_pgm.inference.exact.evaluation import Tick
from sbn_pgm.inference.exact.job import (
    ADVICE,
    EXAMPLES,
    MAX_COST,
    MAX_MEMORY,
    Job,
    RouteChoice,
    Tuning,
)
from sbn_pgm.inference.exact.outputs import Grid
from sbn_pgm.inference.exact.planning import Plan, make_plan
from sbn_pgm.inference.exact.sections import Sections
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.inference.questions import Given, Question, observed_rows
from sbn_pgm.inference.support import check_question
from sbn_pgm.model import Kernel, Name, Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import logsumexp, to_numpy
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import all_positions, check_table_size, combinations, flat_index
from sbn_pgm.model.schema import state_index
from sbn_pgm.progress import progress_bar

__all__ = [
    "infer",
    "log_prob",
    "log_prob_of_values",
    "log_table",
    "plan",
    "plan_table",
    "prob_table",
    "query",
]

_FIX_REALS = "A table has no rows for them: use predict_proba, or net.fix_inputs({name: value})."
_BATCH_CELLS = 2**22
"""The most cells of a frame, with its gaps filled in, that `log_prob` takes at a time."""
_MAX_COMPLETIONS = 2**20
"""The most ways to fill the gaps in one row's inputs that are summed over."""
_MIN_COST_FOR_BAR = 1e10
"""A run of fewer operations is over before a progress bar would appear."""


def infer(
    net: Network,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
    route: RouteChoice = None,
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
    checked = plan(net, max_memory=max_memory, max_cost=max_cost, route=route).check()
    table = prob_table(net, checked, all_positions(inputs), range(len(net.outputs)), device)
    # Normalising cancels the drift that thousands of layers of rounding have in common.
    table /= table.sum(axis=1, keepdims=True)
    return Kernel(table, inputs, net.outputs, net.compact_prior)


def query(
    net: Network,
    variables: Name | Iterable[Name],
    given: Given = None,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
    route: RouteChoice = None,
) -> pd.Series:
    """The exact joint posterior of `variables` given the states in `given`, under the prior.

    The answer is accurate however rare the evidence is. Evidence that the prior rules out, or the
    target of a default construction, raises `ValueError`.

    Args:
        net: The network.
        variables: The names of the inputs, hidden units and outputs to ask for.
        given: A state for each observed variable, and a number for each real input.
        max_memory: As for `infer`.
        max_cost: As for `infer`.
        device: As for `infer`.
        route: As for `infer`.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> query(net, "x1", given={"y1": 1}).round(2).to_dict()
        {0: 0.21, 1: 0.79}
    """
    question = Question(net, variables, given)
    if not question.variables:
        raise ValueError("Expected at least one variable to ask for, got none.")
    check_question(question)
    net = question.net
    checked, needed = _plan_query(question, max_memory, max_cost, route)
    checked.check()
    x, log_prior = net.compact_prior.support(needed, question.given(question.inputs))
    asked_inputs = [question.input_variables[place] for place in question.asked(question.inputs)]
    rows = flat_index(asked_inputs, x[:, question.asked(question.inputs)])
    features, parameters = net.encoding.features(x), on_device(net.parameters, device)
    grid = Grid(net.heads.select(list(question.outputs)), [*question.outputs.values()])
    asked_units, observed_units = question.asked(question.hidden), question.given(question.hidden)

    def log_joint(clamps: Mapping[int, int], log_evidence: float, tick: Tick) -> Floats:
        """log p(x, asked outputs, given outputs, clamps), inputs × columns."""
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

    joint = np.zeros((combinations(asked_inputs), 2 ** len(asked_units), grid.count))
    with _progress(checked) as tick:
        logs = log_joint(observed_units, -math.inf, tick)
        log_evidence = float(logsumexp(logs.ravel())[0])
        # Each state of the asked hidden units is a run of its own, with them as further evidence.
        for case, values in enumerate(product((0, 1), repeat=len(asked_units))):
            if values:
                clamps = observed_units | dict(zip(asked_units, values, strict=True))
                logs = log_joint(clamps, log_evidence, tick)
            np.add.at(joint[:, case], rows, np.exp(logs - log_evidence))
    posterior = question.in_users_order(joint / joint.sum())
    return pd.Series(posterior, state_index(question.variables), name="probability")


def log_prob(
    net: Network,
    frame: pd.DataFrame,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: Device = None,
    route: RouteChoice = None,
) -> Floats:
    """The exact log p(y|x) of each row of `frame`, in nats, however small p is.

    Args:
        net: The network.
        frame: A column for each variable. A missing output is summed out, and so is a missing
            discrete input, under the prior. A missing real input takes its training mean.
        max_memory: As for `infer`.
        max_cost: As for `infer`.
        device: As for `infer`.
        route: As for `infer`.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> np.exp(log_prob(net, pd.DataFrame({"x1": [1, None], "y1": [1, 1]}))).round(2)
        array([0.79, 0.5 ])
    """
    check_network(net)
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"Expected a DataFrame, got a {type(frame).__name__}.")
    values = np.empty(len(frame))
    span = max(1, _BATCH_CELLS // (net.d + len(net.outputs)))
    with progress_bar(len(frame), "Exact inference") as bar:
        for start in range(0, max(1, len(frame)), span):
            chunk = frame.iloc[start : start + span]
            x, y = observed_rows(net, chunk)
            counts = _checked_completions(net, x, chunk.index)
            for rows in batches(counts, span):
                filled = complete(net.encoding, net.compact_prior, x[rows])
                weight = len(chunk) * counts[rows].sum() / counts.sum()
                share = weight / len(frame)
                likelihood = _likelihood(
                    net, filled.x, y[rows][filled.rows], max_memory, max_cost * share, route
                )
                tick = _scaled(bar, weight / likelihood.plan.cost)
                logs = to_numpy(likelihood(on_device(net.parameters, device), tick))
                values[start:][rows] = filled.average(logs)
    return np.minimum(values, 0)


def plan(
    net: Network,
    variables: Name | Iterable[Name] | None = None,
    given: Given = None,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    route: RouteChoice = None,
) -> Plan:
    """The route, cost and peak memory of `infer(net)` or, with `variables`, of that `query`.

    Args:
        net: The network.
        variables: As for `query`.
        given: As for `query`.
        max_memory: The bytes within which the plan `fits`.
        max_cost: The operations within which it `fits`.
        route: As for `infer`.

    Example:
        >>> net = Network([([[4.0]], [-2.0]), ([[4.0]], [-2.0])])
        >>> plan(net).route, plan(net).fits, plan(net, max_cost=1).fits
        ('product', True, False)
    """
    check_network(net)
    if variables is not None or given is not None:
        question = Question(net, () if variables is None else variables, given)
        return _plan_query(question, max_memory, max_cost, route)[0]
    rows, outputs = combinations(net.discrete_inputs(_FIX_REALS)), range(len(net.outputs))
    return plan_table(net, rows, outputs, max_memory=max_memory, max_cost=max_cost, route=route)


def plan_table(
    net: Network,
    rows: int,
    outputs: Sequence[int],
    columns: int | None = None,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    route: RouteChoice = None,
) -> Plan:
    """The plan of `prob_table` or `log_table` for so many `rows` of inputs at a time.

    By default the table has a column for each combination of the outputs at the places `outputs`.
    """
    tuning = Tuning.of(route)
    job = Job(
        _sections(net, outputs, (), tuning),
        rows,
        columns or combinations([net.outputs[place] for place in outputs]),
        net.parameters,
        softmax=net.heads.softmax,
        examples=_examples(net, rows, {}),
        max_memory=max_memory,
        max_cost=max_cost,
        tuning=tuning,
    )
    return make_plan(job)


def prob_table(
    net: Network, checked: Plan, x: Floats | Ints, outputs: Sequence[int], device: Device = None
) -> Floats:
    """p(outputs | x), rows × combinations, with an absolute error below 1e-12.

    The arguments are those of `log_table`. This is quicker where the logs are not needed.
    """
    grid, parameters = Grid(net.heads.select(outputs)), on_device(net.parameters, device)
    with _progress(checked) as tick:
        return to_numpy(probs(checked, parameters, net.encoding.features(x), grid, tick))


def log_table(
    net: Network,
    checked: Plan,
    x: Floats | Ints,
    outputs: Sequence[int],
    fixed: Sequence[int] | None = None,
    device: Device = None,
) -> Floats:
    """log p(outputs | x), rows × combinations, with an error that is small against a row's total.

    Args:
        net: The network.
        checked: A plan from `plan_table` that fits.
        x: Input values, rows × inputs, without a missing discrete input.
        outputs: Ascending places of outputs. The others are summed out.
        fixed: For each of those a position that it is held at, or `MISSING` if it varies.
        device: A torch device to compute on, instead of NumPy.
    """
    grid, parameters = Grid(net.heads.select(outputs), fixed), on_device(net.parameters, device)
    with _progress(checked) as tick:
        return to_numpy(log_probs(checked, parameters, net.encoding.features(x), grid, tick=tick))


def log_prob_of_values(
    net: Network, x: Floats, y: Ints, *, max_memory: float, max_cost: float, device: Device
) -> Floats:
    """`log_prob` for input values without a missing discrete input, and output positions."""
    likelihood = _likelihood(net, x, y, max_memory, max_cost, None)
    with _progress(likelihood.plan) as tick:
        return to_numpy(likelihood(on_device(net.parameters, device), tick))


def _likelihood(
    net: Network, x: Floats, y: Ints, max_memory: float, max_cost: float, route: RouteChoice
) -> Likelihood:
    return Likelihood(
        net.wiring,
        net.inputs,
        net.outputs,
        x,
        y,
        start=net.parameters,
        trainable=np.zeros(net.wiring.size, dtype=bool),
        max_memory=max_memory,
        max_cost=max_cost,
        route=route,
    )


def _checked_completions(net: Network, x: Floats, index: pd.Index) -> Floats:
    """For each row, the number of ways to fill the gaps in its inputs, if none has too many."""
    counts = count_completions(net.encoding, net.compact_prior, x)
    if counts.max(initial=0) > _MAX_COMPLETIONS:
        raise TooLargeError(
            f"The missing inputs of row {index[counts.argmax()]} can be filled in "
            f"{counts.max():.3g} ways; the limit is {_MAX_COMPLETIONS:,}. {ADVICE}"
        )
    return counts


def _plan_query(
    question: Question, max_memory: float, max_cost: float, route: RouteChoice
) -> tuple[Plan, list[int]]:
    """The plan, and the places of the inputs that matter to the question."""
    net, tuning = question.net, Tuning.of(route)
    sections = _sections(net, list(question.outputs), list(question.hidden), tuning)
    needed = sorted({*net.encoding.owners[sections.needed[: net.d]].tolist(), *question.inputs})
    given, asked_units = question.given(question.inputs), question.asked(question.hidden)
    rows = net.compact_prior.support_size(needed, given)
    job = Job(
        sections,
        rows,
        combinations([net.outputs[place] for place in question.asked(question.outputs)]),
        net.parameters,
        softmax=net.heads.softmax,
        examples=_examples(net, rows, given),
        repeats=1 + 2 ** len(asked_units) if asked_units else 1,
        max_memory=max_memory,
        max_cost=max_cost,
        tuning=tuning,
    )
    return make_plan(job), needed


def _sections(
    net: Network, outputs: Sequence[int], hidden: Sequence[int], tuning: Tuning
) -> Sections:
    """The sections that matter to the outputs at some places, and to some hidden units."""
    output_units = net.wiring.starts[-2] + net.heads.units(list(outputs))
    return Sections(net.wiring, output_units, hidden, tuning.max_table_bits)


def _examples(net: Network, rows: int, given: Mapping[int, int]) -> Callable[[], Floats] | None:
    """`Job.examples` for any inputs that agree with `given`. A real input has no typical value."""
    if net.encoding.is_real.any():
        return None

    def examples() -> Floats:
        sizes = [variable.size for variable in net.compact_prior.variables]
        x = (np.random.default_rng(0).random((min(rows, EXAMPLES), len(sizes))) * sizes).astype(int)
        x[:, list(given)] = list(given.values())
        return net.encoding.features(x)

    return examples


@contextmanager
def _progress(checked: Plan) -> Iterator[Tick]:
    """Shows a progress bar during a long run, and yields its `tick`."""
    if checked.cost < _MIN_COST_FOR_BAR:
        yield float
        return
    with progress_bar(checked.cost, "Exact inference") as bar:
        yield _scaled(bar, 1.0)


def _scaled(bar: Any, scale: float) -> Tick:
    """A `tick` that moves the bar by `scale` for each operation, but never past its end."""
    return lambda operations: bar.update(min(scale * operations, max(0, bar.total - bar.n)))

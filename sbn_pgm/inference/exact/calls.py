"""Exact answers: the whole of p(y|x), any posterior, and the likelihood of rows.

Each function plans in NumPy first, so that a refusal does not wait for torch to load.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import batches, complete, count_completions
from sbn_pgm.inference.exact.planning import ADVICE, MAX_COST, MAX_MEMORY, Job, Plan, make_plan
from sbn_pgm.inference.exact.sections import Sections
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.inference.questions import (
    Given,
    Question,
    observed_rows,
)
from sbn_pgm.model import Kernel, Name, Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import all_positions, check_table_size, combinations, flat_index
from sbn_pgm.model.schema import state_index
from sbn_pgm.progress import progress_bar

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.engine import Device

__all__ = ["infer", "log_prob", "log_prob_of_values", "log_table", "plan", "plan_table", "query"]

_FIX_REALS = "A table has no rows for them: use predict_proba, or net.fix_inputs({name: value})."
_BATCH = 2**17
"""The most rows that `log_prob` takes at a time."""
_MAX_COMPLETIONS = 2**20
"""The most ways to fill the gaps in one row's inputs that are summed over."""


def plan(
    net: Network,
    variables: Name | Iterable[Name] | None = None,
    given: Given = None,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
) -> Plan:
    """The cost and peak memory of `infer(net)` or, with `variables`, of that `query`."""
    check_network(net)
    if variables is not None or given is not None:
        question = Question(net, () if variables is None else variables, given)
        return _plan_query(question, max_memory, max_cost)[0]
    rows = combinations(net.discrete_inputs(_FIX_REALS))
    return plan_table(net, rows, range(len(net.outputs)), max_memory=max_memory, max_cost=max_cost)


def plan_table(
    net: Network,
    rows: int,
    outputs: Sequence[int],
    columns: int | None = None,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
) -> Plan:
    """The plan of `log_table`, by default with a column for each combination of `outputs`."""
    sections = Sections(net.wiring, net.wiring.starts[-2] + net.heads.units(list(outputs)))
    columns = columns or combinations([net.outputs[place] for place in outputs])
    job = Job(sections, rows, columns, _mergeable(net), max_memory=max_memory, max_cost=max_cost)
    return make_plan(job)


def log_table(
    net: Network,
    checked: Plan,
    x: Floats | Ints,
    outputs: Sequence[int],
    fixed: Sequence[int] | None = None,
    device: "Device" = None,
) -> Floats:
    """log p(outputs | x), rows × combinations, with an error that is small against a row's total.

    Args:
        net: The network.
        checked: A plan from `plan_table` that fits.
        x: Input values, rows × inputs, without a missing discrete input.
        outputs: Ascending places of outputs; the others are summed out.
        fixed: For each of those a position that it is held at, or `MISSING` if it varies.
        device: A torch device.
    """
    from sbn_pgm.inference.exact.engine import as_tensor, run
    from sbn_pgm.inference.exact.outputs import Grid

    grid, parameters = Grid(net.heads.select(outputs), fixed), as_tensor(net.parameters, device)
    with _running(checked) as tick:
        return run(checked, parameters, net.encoding.features(x), grid, tick=tick).cpu().numpy()


def infer(
    net: Network,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: "Device" = None,
) -> Kernel:
    """The network's exact p(y|x), with its variables and prior.

    Entries are right to rounding in absolute terms; `log_prob` is accurate for tiny ones.
    Raises `TooLargeError` past `max_memory` bytes or `max_cost` operations.
    """
    check_network(net)
    inputs = net.discrete_inputs(_FIX_REALS)
    entries = combinations(inputs) * combinations(net.outputs)
    check_table_size(entries, "p(y|x)", f"log_prob and query compute parts of it. {ADVICE}")
    checked = plan(net, max_memory=max_memory, max_cost=max_cost).check()
    table = log_table(net, checked, all_positions(inputs), range(len(net.outputs)), device=device)
    # Normalising cancels the drift that thousands of layers of rounding have in common.
    probs = np.exp(table)
    probs /= probs.sum(axis=1, keepdims=True)
    return Kernel(probs, inputs, net.outputs, net.compact_prior)


def query(
    net: Network,
    variables: Name | Iterable[Name],
    given: Given = None,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: "Device" = None,
) -> pd.Series:
    """The exact joint posterior of `variables` given the states in `given`, under the prior.

    Both may name inputs, hidden units and outputs. The answer is accurate however rare the
    evidence is; evidence that the prior rules out raises `ValueError`.
    """
    question = Question(net, variables, given)
    if not question.variables:
        raise ValueError("Expected at least one variable to ask for, got none.")
    net = question.net
    checked, needed = _plan_query(question, max_memory, max_cost)
    checked.check()
    x, log_prior = net.compact_prior.support(needed, question.given(question.inputs))

    from sbn_pgm.inference.exact.engine import as_tensor, run
    from sbn_pgm.inference.exact.outputs import Grid

    asked = [question.input_variables[place] for place in question.asked(question.inputs)]
    rows = flat_index(asked, x[:, question.asked(question.inputs)])
    bits, parameters = net.encoding.features(x), as_tensor(net.parameters, device)
    grid = Grid(net.heads.select(list(question.outputs)), [*question.outputs.values()])
    units = question.asked(question.hidden)
    joint = np.zeros((combinations(asked), 2 ** len(units), grid.count))
    peaks = np.empty((2 ** len(units), 1))
    with _running(checked) as tick:
        for case, values in enumerate(product((0, 1), repeat=len(units))):
            clamps = question.hidden | dict(zip(units, values, strict=True))
            table = run(
                checked, parameters, bits, grid, clamps=clamps, log_prior=log_prior, tick=tick
            )
            logs = table.cpu().numpy() + log_prior[:, None]
            peaks[case] = logs.max()
            np.add.at(joint[:, case], rows, np.exp(logs - peaks[case]))
    probs = question.in_users_order(joint * np.exp(peaks - peaks.max()))
    return pd.Series(probs / probs.sum(), state_index(question.variables), name="probability")


def log_prob(
    net: Network,
    frame: pd.DataFrame,
    *,
    max_memory: float = MAX_MEMORY,
    max_cost: float = MAX_COST,
    device: "Device" = None,
) -> Floats:
    """The exact log p(y|x) of each row of `frame`, in nats. Missing outputs are summed out."""
    x, y = observed_rows(net, frame)
    counts = count_completions(net.encoding, net.compact_prior, x)
    if counts.max(initial=0) > _MAX_COMPLETIONS:
        raise TooLargeError(
            f"The missing inputs of row {frame.index[counts.argmax()]} can be filled in "
            f"{counts.max():.3g} ways; the limit is {_MAX_COMPLETIONS:,}. {ADVICE}"
        )
    values = np.empty(len(x))
    for rows in batches(counts, _BATCH):
        filled = complete(net.encoding, net.compact_prior, x[rows])
        share = counts[rows].sum() / counts.sum()
        logs = log_prob_of_values(
            net,
            filled.x,
            y[rows][filled.rows],
            max_memory=max_memory,
            max_cost=max_cost * share,
            device=device,
        )
        values[rows] = filled.average(logs)
    return np.minimum(values, 0)


def log_prob_of_values(
    net: Network, x: Floats, y: Ints, *, max_memory: float, max_cost: float, device: "Device"
) -> Floats:
    """`log_prob` for input values without a missing discrete input, and output positions."""
    likelihood = Likelihood(
        net.wiring,
        net.inputs,
        net.outputs,
        x,
        y,
        start=net.parameters,
        trainable=np.zeros(net.wiring.size, dtype=bool),
        max_memory=max_memory,
        max_cost=max_cost,
    )

    from sbn_pgm.inference.exact.engine import as_tensor

    with _running(likelihood.plan) as tick:
        values = likelihood(as_tensor(net.parameters, device), tick)
    return values.cpu().numpy()


def _mergeable(net: Network) -> Floats | None:
    """The parameters, if sums of logits may merge. A softmax needs large logits unsettled."""
    return None if net.heads.softmax else net.parameters


def _plan_query(question: Question, max_memory: float, max_cost: float) -> tuple[Plan, list[int]]:
    """The plan, and the places of the inputs that matter to the question."""
    net = question.net
    outputs = net.wiring.starts[-2] + net.heads.units(list(question.outputs))
    sections = Sections(net.wiring, outputs, list(question.hidden))
    needed = {*net.encoding.owners[sections.needed[: net.d]].tolist(), *question.inputs}
    given = question.given(question.inputs)
    job = Job(
        sections,
        rows=net.compact_prior.support_size(sorted(needed), given),
        columns=combinations([net.outputs[place] for place in question.asked(question.outputs)]),
        parameters=_mergeable(net),
        repeats=2 ** len(question.asked(question.hidden)),
        max_memory=max_memory,
        max_cost=max_cost,
    )
    return make_plan(job), sorted(needed)


@contextmanager
def _running(checked: Plan) -> Iterator[Callable[[float], object]]:
    """Without gradients, and with a progress bar for a long run; yields the bar's `tick`."""
    import torch

    with torch.inference_mode():
        if checked.cost < 1e10:
            yield float
            return
        with progress_bar(checked.cost, "Exact inference") as bar:
            yield lambda cost: bar.update(min(cost, max(0, bar.total - bar.n)))

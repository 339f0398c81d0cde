"""Exact answers: the whole of p(y|x), any posterior, and the likelihood of rows.

Each function plans in NumPy first, so that a refusal does not wait for torch to load.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.inference.planning import ADVICE, MAX_COST, MAX_MEMORY, Job, Plan, make_plan
from sbn_pgm.inference.questions import (
    Given,
    Question,
    observed_rows,
    output_units,
)
from sbn_pgm.inference.sections import Sections
from sbn_pgm.model import Kernel, Name, Network
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.checks import check_network
from sbn_pgm.model.coding import all_positions, check_table_size, combinations, flat_index, to_bits
from sbn_pgm.model.schema import state_index
from sbn_pgm.progress import progress_bar

if TYPE_CHECKING:
    from sbn_pgm.inference.engine import Device

__all__ = ["infer", "log_prob", "plan", "query"]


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
        return _plan_query(net, question, max_memory, max_cost)[0]
    sections = Sections(net.wiring, np.arange(*net.wiring.starts[-2:]))
    rows, columns = combinations(net.inputs), combinations(net.outputs)
    return make_plan(Job(sections, rows, columns, net.parameters, 1, False, max_memory, max_cost))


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
    entries = combinations(net.inputs) * combinations(net.outputs)
    check_table_size(entries, "p(y|x)", f"log_prob and query compute parts of it. {ADVICE}")
    checked = plan(net, max_memory=max_memory, max_cost=max_cost).check()

    from sbn_pgm.inference.columns import Grid
    from sbn_pgm.inference.engine import as_tensor, run

    x, parameters = (
        to_bits(net.inputs, all_positions(net.inputs)),
        as_tensor(net.parameters, device),
    )
    with _running(checked) as tick:
        table = run(checked, parameters, x, Grid(net.outputs), tick=tick)
    # Normalising cancels the drift that thousands of layers of rounding have in common.
    probs = np.exp(table.cpu().numpy())
    probs /= probs.sum(axis=1, keepdims=True)
    return Kernel(probs, net.inputs, net.outputs, net.compact_prior)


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
    checked, needed = _plan_query(net, question, max_memory, max_cost)
    checked.check()
    x, log_prior = net.compact_prior.support(needed, question.given(question.inputs))

    from sbn_pgm.inference.columns import Grid
    from sbn_pgm.inference.engine import as_tensor, run

    asked = [net.inputs[place] for place in question.asked(question.inputs)]
    rows = flat_index(asked, x[:, question.asked(question.inputs)])
    bits, parameters = to_bits(net.inputs, x), as_tensor(net.parameters, device)
    grid = Grid([net.outputs[place] for place in question.outputs], [*question.outputs.values()])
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

    from sbn_pgm.inference.engine import as_tensor

    with _running(likelihood.plan) as tick:
        values = likelihood(as_tensor(net.parameters, device), tick)
    return values.clamp_max(0).cpu().numpy()


def _plan_query(
    net: Network, question: Question, max_memory: float, max_cost: float
) -> tuple[Plan, list[int]]:
    """The plan, and the places of the inputs that matter to the question."""
    outputs = output_units(net.wiring, net.outputs, question.outputs)
    sections = Sections(net.wiring, outputs, list(question.hidden))
    owners = np.repeat(np.arange(len(net.inputs)), np.array([v.bits for v in net.inputs], int))
    needed = {*owners[sections.needed[: net.d]].tolist(), *question.inputs}
    given = question.given(question.inputs)
    job = Job(
        sections,
        rows=net.compact_prior.support_size(sorted(needed), given),
        columns=combinations([net.outputs[place] for place in question.asked(question.outputs)]),
        parameters=net.parameters,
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

"""log p(y|x) for rows of data, in batches, with the gaps in their inputs summed out."""

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import batches, complete, count_completions
from sbn_pgm.inference.exact.choice import eliminating
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.exact.engine import Device, on_device
from sbn_pgm.inference.exact.job import (
    ADVICE,
    ELIMINATION,
    RouteChoice,
    Tuning,
)
from sbn_pgm.inference.exact.progress import progress, scaled_tick
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.inference.questions import observed_rows
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.progress import progress_bar

__all__ = ["log_prob_of_frame", "log_prob_of_values"]

_BATCH_CELLS = 2**22
"""The most cells of a frame, with its gaps filled in, that are taken at a time."""
_MAX_COMPLETIONS = 2**20
"""The most ways to fill the gaps in one row's inputs that are summed over."""


def log_prob_of_frame(
    net: Network,
    frame: pd.DataFrame,
    max_memory: float,
    max_cost: float,
    device: Device,
    route: RouteChoice,
) -> Floats:
    """The result of `log_prob`. Each batch may take its share of `max_cost`."""
    values = np.empty(len(frame))
    span = max(1, _BATCH_CELLS // (net.d + len(net.outputs)))
    with progress_bar(len(frame), "Exact inference") as bar:
        for start in range(0, max(1, len(frame)), span):
            chunk = frame.iloc[start : start + span]
            x, y = observed_rows(net, chunk)
            if not net.is_layered or Tuning.of(route).route == ELIMINATION:
                # Elimination sums out the gaps in the inputs along with everything else.
                findings = Findings.of_rows(net.graph, x, y)
                budget = max_cost * max(1, len(chunk)) / max(1, len(frame))
                way = eliminating(net, findings, max_memory=max_memory, max_cost=budget)
                tick = scaled_tick(bar, len(chunk) / max(1, way.plan.cost))
                answer = way.run(on_device(net.parameters, device), tick)
                values[start : start + span] = to_numpy(answer.log_probs)
                continue
            counts = _checked_completions(net, x, chunk.index)
            for rows in batches(counts, span):
                filled = complete(net.encoding, net.compact_prior, x[rows])
                weight = len(chunk) * counts[rows].sum() / counts.sum()
                share = weight / len(frame)
                likelihood = _likelihood(
                    net, filled.x, y[rows][filled.rows], max_memory, max_cost * share, route
                )
                tick = scaled_tick(bar, weight / likelihood.plan.cost)
                logs = to_numpy(likelihood(on_device(net.parameters, device), tick))
                values[start:][rows] = filled.average(logs)
    return np.minimum(values, 0)


def log_prob_of_values(
    net: Network, x: Floats, y: Ints, *, max_memory: float, max_cost: float, device: Device
) -> Floats:
    """`log_prob` for input values without a missing discrete input, and output positions."""
    likelihood = _likelihood(net, x, y, max_memory, max_cost, None)
    with progress(likelihood.plan) as tick:
        return to_numpy(likelihood(on_device(net.parameters, device), tick))


def _likelihood(
    net: Network, x: Floats, y: Ints, max_memory: float, max_cost: float, route: RouteChoice
) -> Likelihood:
    return Likelihood(
        net.graph,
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

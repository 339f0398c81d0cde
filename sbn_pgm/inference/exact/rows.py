"""log p(y|x) for rows of data, in batches. Gaps are summed out, or else estimated."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.errors import EstimateWarning, TooLargeError
from sbn_pgm.inference.completion import batches, complete, count_completions, has_real_gaps
from sbn_pgm.inference.exact.choice import eliminating
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.exact.engine import Device, on_device
from sbn_pgm.inference.exact.job import (
    ADVICE,
    ELIMINATION,
    MAX_COST,
    MAX_MEMORY,
    RouteChoice,
    Tuning,
)
from sbn_pgm.inference.exact.progress import scaled_tick
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.inference.questions import observed_rows
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.backend import Array, to_numpy
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.column import place
from sbn_pgm.model.schema import Unknown
from sbn_pgm.progress import progress_bar

__all__ = ["log_prob_of_frame", "log_prob_of_values"]

_BATCH_CELLS = 2**22
"""The most cells of a frame, with its gaps filled in, that are taken at a time."""
_MAX_COMPLETIONS = 2**20
"""The most ways to fill the gaps in one row's inputs that are summed over."""
_GAPS_SHARE, _LEAST_ROW_SHARE = 1e-2, 1e-4
"""The shares of `max_cost` for summing out gaps: of a table, and at least of each of its rows."""


def log_prob_of_frame(
    net: Network,
    frame: pd.DataFrame,
    *,
    max_cost: float = MAX_COST,
    unknown: Unknown = "error",
    **options: Any,
) -> Floats:
    """The result of `log_prob`. The `options` are those of `log_prob_of_values`."""
    values, estimated = np.empty(len(frame)), np.empty(len(frame), dtype=bool)
    span, count = _span(net), max(1, len(frame))
    with progress_bar(len(frame), "Exact inference") as bar:
        for start in range(0, count, span):
            x, y = observed_rows(net, frame.iloc[(rows := slice(start, start + span))], unknown)
            values[rows], estimated[rows] = _scored(net, x, y, count, bar, max_cost, **options)
    if estimated.any():
        warnings.warn(
            f"The log probability is an estimate in {estimated.sum():,} row(s), starting with "
            f"{place(frame.index, estimated)}, since their gaps cannot be summed out exactly. "
            "estimate_log_prob gives standard errors.",
            EstimateWarning,
            stacklevel=3,
        )
    return values


def log_prob_of_values(
    net: Network, x: Floats, y: Ints, *, max_cost: float = MAX_COST, **options: Any
) -> Floats:
    """`log_prob` for input values and output positions, without its warning.

    The `options` are `max_memory`, `device`, `route`, and `exact`, which refuses to estimate.
    """
    with progress_bar(len(x), "Exact inference") as bar:
        return _scored(net, x, y, max(1, len(x)), bar, max_cost, **options)[0]


def _span(net: Network) -> int:
    return max(1, _BATCH_CELLS // (net.d + len(net.outputs)))


def _scored(
    net: Network,
    x: Floats,
    y: Ints,
    total: int,
    bar: Any,
    max_cost: float,
    max_memory: float = MAX_MEMORY,
    device: Device = None,
    route: RouteChoice = None,
    exact: bool = False,
) -> tuple[Floats, NDArray[np.bool_]]:
    """The log probabilities of some of `total` rows, and whether each is an estimate."""
    # Elimination sums out discrete gaps in the inputs along with everything else.
    eliminates = not net.is_layered or Tuning.of(route).route == ELIMINATION
    logs, is_drawn = np.full(len(x), np.nan), has_real_gaps(net.encoding, net.compact_prior, x)
    counts = count_completions(net.encoding, net.compact_prior, x)
    counts[eliminates & ~is_drawn] = 1
    kept = np.flatnonzero(counts <= _MAX_COMPLETIONS)
    if exact and (is_drawn.any() or len(kept) < len(x)):
        raise TooLargeError(f"The gaps in some inputs cannot be summed out exactly. {ADVICE}")
    row_share = np.inf if exact else min(1 / total, max(_GAPS_SHARE / total, _LEAST_ROW_SHARE))
    parameters = on_device(net.parameters, device)
    for batch in batches(counts[kept], _span(net)):
        rows: Any = batch if len(kept) == len(x) else kept[batch]
        filled = complete(net.encoding, net.compact_prior, x[rows], only_reals=eliminates)
        outputs = y[rows] if len(filled.x) == len(filled.estimated) else y[rows][filled.rows]
        # Each batch may take its share of the cost.
        weight = len(x) * counts[rows].sum() / counts[kept].sum()
        limits: Any = {"max_memory": max_memory, "max_cost": max_cost * weight / total}
        if eliminates:
            findings, row_cost = (
                Findings.of_rows(net.graph, filled.x, outputs),
                max_cost * row_share,
            )
            way = eliminating(net, findings, zeros=False, max_row_cost=row_cost, **limits)
            tick = scaled_tick(bar, weight / max(1, way.plan.cost))
            found = to_numpy(way.run(parameters, tick).log_probs)
            if (left := way.unreached).any():
                found[left] = _costly(net, filled.x[left], outputs[left], parameters, limits)
        else:
            fixed: Any = {"start": net.parameters, "trainable": np.zeros(net.wiring.size, bool)}
            sides = net.graph, net.inputs, net.outputs, filled.x, outputs
            likelihood = Likelihood(*sides, **fixed, **limits, route=route)
            found = to_numpy(
                likelihood(parameters, scaled_tick(bar, weight / likelihood.plan.cost))
            )
        with np.errstate(invalid="ignore"):
            logs[rows] = filled.average(found)
    if (left := np.isnan(logs)).any():
        # The samplers build on exact inference, so they cannot be imported before it.
        from sbn_pgm.inference.sampling.estimates import estimate_rows

        logs[left] = estimate_rows(net, x[left], y[left], None, 0, device)["estimate"]
    return np.minimum(logs, 0), is_drawn | left


def _costly(net: Network, x: Floats, y: Ints, parameters: Array, limits: Any) -> Floats:
    """For rows past their share of the cost: NaN if they have gaps, and else the exact value.

    Rows that are past the `limits` even without their gaps are refused.
    """
    is_gap = np.isnan(x) & ~net.encoding.is_real
    whole = Findings.of_rows(net.graph, np.where(is_gap, 0, x), np.maximum(y, 0))
    logs = eliminating(net, whole, zeros=False, **limits).run(parameters).log_probs
    return np.where(is_gap.any(axis=1) | (y == MISSING).any(axis=1), np.nan, to_numpy(logs))

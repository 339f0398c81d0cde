"""log p(y|x) for rows of data, in batches. Gaps are summed out, or else estimated."""

import warnings
from contextlib import suppress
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
from sbn_pgm.model.backend import to_numpy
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
    options: dict[str, Any] = {"max_memory": max_memory}
    parameters = on_device(net.parameters, device)
    for batch in batches(counts[kept], _span(net)):
        rows: Any = batch if len(kept) == len(x) else kept[batch]
        filled = complete(net.encoding, net.compact_prior, x[rows], only_reals=eliminates)
        spread = len(filled.x) / len(filled.estimated)
        cases = filled.x, y[rows] if spread == 1 else y[rows][filled.rows]
        # Each batch may take its share of the cost.
        weight = len(x) * counts[rows].sum() / counts[kept].sum()
        options["max_cost"] = max_cost * weight / total
        # Rows that are not reached stay NaN.
        refusals = () if exact or spread == 1 else (TooLargeError,)
        with suppress(*refusals), np.errstate(invalid="ignore"):
            if eliminates:
                findings, most = Findings.of_rows(net.graph, *cases), max_cost * row_share / spread
                way = eliminating(net, findings, max_row_cost=most, **options)
                found = way.run(parameters, scaled_tick(bar, weight / max(1, way.plan.cost)))[0]
                if (ruled_out := to_numpy(found) == -np.inf).any():
                    # These rows have only what the weights leak, which takes far longer to sum.
                    leak = Findings(findings.nodes, findings.values[ruled_out])
                    way = eliminating(net, leak, zeros=False, **options)
                    found[ruled_out] = way.run(parameters).log_probs
            else:
                options |= {"start": net.parameters, "trainable": np.zeros(net.wiring.size, bool)}
                likelihood = Likelihood(
                    net.graph, net.inputs, net.outputs, *cases, route=route, **options
                )
                found = likelihood(parameters, scaled_tick(bar, weight / likelihood.plan.cost))
            logs[rows] = filled.average(to_numpy(found))
    if not exact and (left := np.flatnonzero(np.isnan(logs))).size:
        # Rows that are too costly even without their gaps are refused by this call.
        gaps = np.isnan(x[left]) & (~net.encoding.is_real | is_drawn[left, None])
        whole = np.where(gaps, 0, x[left]), np.maximum(y[left], 0)
        logs[left] = _scored(net, *whole, total, bar, max_cost, max_memory, device, route, True)[0]
        if len(left := left[gaps.any(axis=1) | (y[left] == MISSING).any(axis=1)]):
            # The samplers build on exact inference, so they cannot be imported before it.
            from sbn_pgm.inference.sampling.estimates import estimate_rows

            logs[left] = estimate_rows(net, x[left], y[left], None, 0, device)["estimate"]
            is_drawn[left] = True
    return np.minimum(logs, 0), is_drawn

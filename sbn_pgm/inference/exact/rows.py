"""log p(y|x) for rows of data, in batches. Gaps are summed out, or else estimated."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.completion import batches, complete, count_completions, has_real_gaps
from sbn_pgm.inference.exact.choice import check_options, eliminating
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.exact.planning import (
    ADVICE,
    MAX_COST,
    MAX_MEMORY,
    Device,
    on_device,
    scaled_tick,
)
from sbn_pgm.inference.likelihood import Likelihood
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.coding import MISSING
from sbn_pgm.progress import progress_bar

__all__ = ["Scores", "chunks", "log_prob_of_values"]

_BATCH_CELLS = 2**22
"""The most cells of a frame, with its gaps filled in, that are taken at a time."""
_MAX_COMPLETIONS = 2**20
"""The most ways to fill the gaps in one row's inputs that are summed over."""
_GAPS_SHARE, _LEAST_ROW_SHARE = 1e-2, 1e-4
"""The shares of `max_cost` for summing out gaps: of a table, and at least of each of its rows."""


class Scores(NamedTuple):
    """log p(y|x) for each row, and whether it is an estimate."""

    log_probs: Floats
    estimated: NDArray[np.bool_]


def chunks(net: Network, frame: pd.DataFrame) -> Iterator[tuple[slice, pd.DataFrame, float]]:
    """The frame in parts of bounded memory, at least one: their rows, cells and share of it."""
    span, count = _span(net), max(1, len(frame))
    with progress_bar(len(frame), "Rows") as bar:
        for start in range(0, count, span):
            rows = slice(start, min(start + span, count))
            yield rows, frame.iloc[rows], (rows.stop - start) / count
            bar.update(rows.stop - start)


def _span(net: Network) -> int:
    return max(1, _BATCH_CELLS // (net.d + len(net.outputs)))


def log_prob_of_values(
    net: Network,
    x: Floats,
    y: Ints,
    *,
    max_cost: float = MAX_COST,
    max_memory: float = MAX_MEMORY,
    device: Device = None,
    route: str | None = None,
    exact: bool = False,
) -> Scores:
    """`log_prob` for input values and output positions. With `exact` it refuses to estimate."""
    check_options(max_memory, max_cost, route)
    # Elimination sums out discrete gaps in the inputs along with everything else.
    eliminates = not net.is_layered or route == "elimination"
    logs, is_drawn = np.full(len(x), np.nan), has_real_gaps(net.encoding, net.compact_prior, x)
    counts = count_completions(net.encoding, net.compact_prior, x)
    counts[eliminates & ~is_drawn] = 1
    kept = np.flatnonzero(counts <= _MAX_COMPLETIONS)
    if exact and (is_drawn.any() or len(kept) < len(x)):
        raise TooLargeError(f"The gaps in some inputs cannot be summed out exactly. {ADVICE}")
    gaps_cost = max_cost * np.clip(_LEAST_ROW_SHARE * len(x), _GAPS_SHARE, 1)
    parameters, total = on_device(net.parameters, device), counts[kept].sum()
    limits: Any = {"max_memory": max_memory}
    with progress_bar(total, "Exact inference") as bar:
        for batch in batches(counts[kept], _span(net)):
            rows, work = kept[batch], counts[kept[batch]].sum()
            part = x[as_run(rows)]
            filled = complete(net.encoding, net.compact_prior, part, only_reals=eliminates)
            cases, spread = (filled.x, y[as_run(rows[filled.rows])]), len(filled.x) / len(rows)
            # Each batch may take its share of the cost. Rows that are not reached stay NaN.
            limits["max_cost"] = max_cost * work / total
            refusals = () if exact or spread == 1 else (TooLargeError,)
            with suppress(*refusals), np.errstate(invalid="ignore"):
                if eliminates:
                    findings = Findings.of_rows(net.graph, *cases)
                    most = np.inf if exact else gaps_cost / len(x) / spread
                    way = eliminating(net, findings, max_row_cost=most, **limits)
                    found = way.run(parameters, scaled_tick(bar, work / max(1, way.plan.cost)))[0]
                    if len(leaks := np.flatnonzero(to_numpy(found) == -np.inf)):
                        # These rows have only what the weights leak, which takes far longer to sum.
                        way = eliminating(net, findings.take(leaks), zeros=False, **limits)
                        found[leaks] = way.run(parameters).log_probs
                else:
                    fixed = {"start": net.parameters, "trainable": np.zeros(net.wiring.size, bool)}
                    options = limits | fixed | {"route": route}
                    engine = Likelihood(net.graph, net.inputs, net.outputs, *cases, **options)
                    found = engine(parameters, scaled_tick(bar, work / engine.plan.cost))
                logs[rows] = filled.average(to_numpy(found))
    if not exact and (left := np.flatnonzero(np.isnan(logs))).size:
        # Rows that are too costly even without their gaps are refused by this call.
        gaps = np.isnan(x[left]) & (~net.encoding.is_real | is_drawn[left, None])
        whole = np.where(gaps, 0, x[left]), np.maximum(y[left], 0)
        limits |= {"max_cost": max_cost * len(left) / len(x), "device": device, "route": route}
        logs[left] = log_prob_of_values(net, *whole, exact=True, **limits).log_probs
        if len(left := left[gaps.any(axis=1) | (y[left] == MISSING).any(axis=1)]):
            # The samplers build on exact inference, so they cannot be imported before it.
            from sbn_pgm.inference.sampling.estimates import estimate_rows

            logs[left] = estimate_rows(net, x[left], y[left], None, 0, device)["estimate"]
            is_drawn[left] = True
    return Scores(np.minimum(logs, 0), is_drawn)

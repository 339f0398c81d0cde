"""Missing discrete inputs, summed out under the prior given the row's other discrete inputs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sbn_pgm.model import Prior
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.prior import impossible

__all__ = ["Completions", "batches", "complete", "count_completions"]


class Completions(NamedTuple):
    """Rows without gaps in their discrete inputs. Those of one original row are adjacent."""

    x: Floats
    """Completions × inputs."""
    rows: Ints
    """The original row of each, ascending."""
    log_weights: Floats
    """log p(completion | the row's observed inputs); the weights of a row sum to 1."""
    drawn: bool
    """Whether some row had too many completions, so that draws stand in for them."""

    @property
    def starts(self) -> Ints:
        """Where the completions of each original row start."""
        return np.flatnonzero(np.diff(self.rows, prepend=-1))

    def average(self, log_probs: Floats) -> Floats:
        """log Σ weight × probability for each original row, from completions [× columns]."""
        if len(self.starts) == len(self.rows):
            return log_probs
        return np.logaddexp.reduceat((log_probs.T + self.log_weights).T, self.starts)


def count_completions(encoding: InputEncoding, prior: Prior, x: Floats) -> Floats:
    """For each row, the number of ways to fill its gaps; a float, since it can be huge."""
    missing = np.isnan(x[:, ~encoding.is_real])
    if not missing.any():
        return np.ones(len(x))
    bits = missing @ np.log2([variable.size for variable in prior.variables])
    return np.rint(np.exp2(np.minimum(bits, 200)))


def batches(counts: Floats, most: int) -> Iterator[slice]:
    """Runs of rows whose `counts` add up to at most `most`, or single rows that have more."""
    totals, start = np.cumsum(counts), 0
    while start < len(counts):
        limit = totals[start] - counts[start] + most
        stop = max(start + 1, int(np.searchsorted(totals, limit, side="right")))
        yield slice(start, stop)
        start = stop


def complete(
    encoding: InputEncoding,
    prior: Prior,
    x: Floats,
    most: float = np.inf,
    rng: np.random.Generator | None = None,
) -> Completions:
    """Every possible completion of each row of `x`, or `most` draws for a row that has more."""
    columns = np.flatnonzero(~encoding.is_real)
    missing = np.isnan(x[:, columns])
    if not missing.any():
        return Completions(x, np.arange(len(x)), np.zeros(len(x)), False)
    ways = count_completions(encoding, prior, x)
    too_many, counts = ways > most, np.minimum(ways, most).astype(np.int64)
    rows, starts = np.repeat(np.arange(len(x)), counts), np.cumsum(counts) - counts
    observed = np.nan_to_num(x[:, columns]).astype(np.int64)

    def given(row: int) -> dict[int, int]:
        return {i: observed[row, i] for i in np.flatnonzero(~missing[row]).tolist()}

    # A completion's number within its row has a digit for each gap, in that input's own base.
    positions, numbers = observed[rows], np.arange(len(rows)) - starts[rows]
    for column in np.flatnonzero(missing.any(axis=0)).tolist():
        gaps, size = missing[rows, column], prior.variables[column].size
        numbers[gaps], positions[gaps, column] = np.divmod(numbers[gaps], size)
    listed = (missing.any(axis=1) & ~too_many)[rows]
    logs = np.zeros(len(rows))
    logs[listed] = prior.log_prob(positions[listed])
    rng = np.random.default_rng(rng)
    for row in np.flatnonzero(too_many).tolist():
        own = slice(starts[row], starts[row] + counts[row])
        positions[own] = prior.sample(counts[row], given(row), rng)
    totals = np.logaddexp.reduceat(logs, starts)
    if np.isneginf(totals).any():
        raise impossible(prior.variables, given(int(totals.argmin())))
    possible = logs > -np.inf
    rows = rows[possible]
    filled = x[rows]
    filled[:, columns] = positions[possible]
    return Completions(filled, rows, logs[possible] - totals[rows], bool(too_many.any()))

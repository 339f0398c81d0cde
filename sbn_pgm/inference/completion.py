"""The one treatment of a missing input: each row becomes several weighted rows without the gap.

Discrete gaps are filled in every way, if the ways are few enough. Otherwise, and for real gaps,
draws stand in. Both follow the prior given the row's other inputs, discrete and real. Weighing the
completions by the likelihood of the row's outputs conditions them on those too.

A network without a model of its real inputs keeps those gaps, and reads each as the input's mean.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.model import Prior
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, count_fillings, fillings
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.prior import impossible
from sbn_pgm.model.uniforms import Uniforms, stratified, uniforms

__all__ = [
    "DRAWS",
    "Completions",
    "batches",
    "complete",
    "count_completions",
    "draw_gaps",
    "has_real_gaps",
]

DRAWS = 256
"""The draws for a row's real gaps."""
_FEW_WAYS = 8
"""Beside a real gap, discrete gaps with more ways to fill them are drawn along with it."""
_CHUNK_ROWS = 2**13
"""The prior scores this many completions at a time, since each needs an entry for every group."""


class Completions(NamedTuple):
    """Rows with their gaps filled. Those of one original row are adjacent."""

    x: Floats
    """Completions × inputs."""
    rows: Ints
    """The original row of each, ascending."""
    log_weights: Floats
    """log p(completion | the row's observed inputs); the weights of a row sum to 1."""
    estimated: NDArray[np.bool_]
    """For each original row, whether its completions are draws."""

    @property
    def drawn(self) -> bool:
        """Whether any row is `estimated`."""
        return bool(self.estimated.any())

    @property
    def starts(self) -> Ints:
        """Where the completions of each original row start."""
        return self.rows.searchsorted(np.arange(len(self.estimated)))

    def average(self, log_probs: Floats) -> Floats:
        """log Σ weight × probability for each original row, from completions [× columns]."""
        if len(self.rows) == len(self.estimated):
            return log_probs
        # `np.logaddexp.reduceat` would take a logarithm for every term, and thrice as long.
        terms, starts = log_probs.T + self.log_weights, self.starts
        peaks = np.nan_to_num(np.maximum.reduceat(terms, starts, axis=-1), neginf=0)
        terms -= peaks.take(self.rows, axis=-1)
        with np.errstate(divide="ignore"):
            return (np.log(np.add.reduceat(np.exp(terms, out=terms), starts, axis=-1)) + peaks).T


def has_real_gaps(encoding: Encoding, prior: Prior, x: Floats) -> NDArray[np.bool_]:
    """For each row, whether it lacks a real input that the prior can draw."""
    return np.isnan(x) @ encoding.is_real if prior.reals else np.zeros(len(x), dtype=bool)


def count_completions(encoding: Encoding, prior: Prior, x: Floats) -> Floats:
    """For each row, how many completions it has without a limit; a float, since it can be huge."""
    ways = count_fillings(np.isnan(x) & ~encoding.is_real, encoding.sizes)
    with_draws = DRAWS * np.where(ways <= _FEW_WAYS, ways, 1)
    return np.where(has_real_gaps(encoding, prior, x), with_draws, ways)


def batches(counts: Floats, most: int) -> Iterator[slice]:
    """Runs of rows whose `counts` add up to at most `most`, or single rows that have more."""
    totals, start = np.cumsum(counts), 0
    while start < len(counts):
        limit = totals[start] - counts[start] + most
        stop = max(start + 1, int(np.searchsorted(totals, limit, side="right")))
        yield slice(start, stop)
        start = stop


def complete(
    encoding: Encoding,
    prior: Prior,
    x: Floats,
    most: float = np.inf,
    rng: np.random.Generator | None = None,
    *,
    only_reals: bool = False,
) -> Completions:
    """The completions of each row of `x`.

    Args:
        encoding: The inputs.
        prior: Their distribution.
        x: Rows × inputs, with NaN for a gap.
        most: A row with more completions than this gets this many draws.
        rng: The source of stratified draws for each row. Without one, all rows get the same
            quasi-random numbers, so that a row's completions do not depend on the other rows.
        only_reals: Whether to leave rows without a real gap as they are, for elimination.
    """
    rows, logs = np.arange(len(x)), np.zeros(len(x))
    if not np.isnan(x).any():
        return Completions(x, rows, logs, np.zeros(len(x), dtype=bool))
    estimated = has_real_gaps(encoding, prior, x)
    gaps = np.isnan(x) & ~encoding.is_real
    ways = np.where(estimated | (not only_reals), count_fillings(gaps, encoding.sizes), 0)
    too_many = (ways > 0) & (count_completions(encoding, prior, x) > most)
    is_listed = (ways > 0) & ~too_many & (~estimated | (ways <= _FEW_WAYS))
    is_listed &= gaps.any(axis=1)
    estimated = estimated | too_many
    if is_listed.any():
        x, rows, logs = _listed(encoding, prior, x, gaps & is_listed[:, None])
    if not estimated.any():
        return Completions(x, rows, logs, estimated)
    counts = np.where(too_many, most, np.where(estimated, DRAWS, 1))[rows].astype(np.int64)
    filled, starts = x.repeat(counts, axis=0), counts.cumsum() - counts
    for count in np.unique(counts[estimated[rows]]).tolist():
        chosen = np.flatnonzero(estimated[rows] & (counts == count))
        numbers = uniforms(count) if rng is None else stratified(count, rng)
        draw_gaps(encoding, prior, filled, starts[chosen], count, numbers)
    return Completions(
        filled, rows.repeat(counts), (logs - np.log(counts)).repeat(counts), estimated
    )


def draw_gaps(
    encoding: Encoding, prior: Prior, x: Floats, starts: Ints, draws: int, numbers: Uniforms
) -> None:
    """Fill in place the gaps in runs of `draws` equal rows of `x`, which begin at `starts`."""
    (positions, values), runs = _sides(encoding, x[starts]), starts[:, None] + np.arange(draws)
    drawn = prior.draw(positions, draws, numbers, values)
    for side, cells in zip((~encoding.is_real, encoding.is_real), drawn, strict=True):
        if cells is not None:
            # Whole rows are several times quicker to write.
            x[runs if side.all() else (runs[..., None], np.flatnonzero(side))] = cells


def _sides(encoding: Encoding, x: Floats) -> tuple[Ints, Floats]:
    """The positions of the discrete inputs, and the values of the real ones."""
    positions = np.nan_to_num(x[:, ~encoding.is_real], copy=False, nan=MISSING)
    return positions.astype(np.int64), x[:, encoding.is_real]


def _listed(
    encoding: Encoding, prior: Prior, x: Floats, gaps: NDArray[np.bool_]
) -> tuple[Floats, Ints, Floats]:
    """The rows, with these discrete `gaps` filled in every possible way; the original row of each;
    and its log weight."""
    filled, rows = fillings(x, gaps, encoding.sizes)
    logs, scored = np.zeros(len(rows)), np.flatnonzero(gaps.any(axis=1).take(rows))
    for chunk in np.array_split(scored, 1 + len(scored) // (_CHUNK_ROWS + 8 * len(prior.probs))):
        logs[chunk] = prior.log_prob(*_sides(encoding, filled[chunk]))
    totals = np.logaddexp.reduceat(logs, rows.searchsorted(np.arange(len(x))))
    if np.isneginf(totals).any():
        cells = enumerate(_sides(encoding, x)[0][totals.argmin()].tolist())
        raise impossible(prior.variables, {i: cell for i, cell in cells if cell != MISSING})
    kept = slice(None) if (possible := logs > -np.inf).all() else possible
    return filled[kept], rows[kept], logs[kept] - totals[rows[kept]]

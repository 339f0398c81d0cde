"""Values that training starts from.

They do not depend on the order in which a variable lists its states, so neither does the fit.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.constructions.margins import log_odds
from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.files.tables import Observations
from sbn_pgm.learning.data import cell_counts
from sbn_pgm.model import Input, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import OutputHeads
from sbn_pgm.model.units import UnitLayout

__all__ = ["aligned_start", "counted_start", "random_start", "weight_sizes"]

_UNUSED = 1e-9
"""Shrinks weights that should start at 0. A network drops the connections of weight exactly 0, and
could then never learn them from later rows."""
_ALIGNED_WEIGHT = 3.0
"""The weight from a hidden unit to the output that it is aligned with."""
_ALIGNED_NOISE = 0.3
"""What is left of the random weights in an aligned start."""
_NEVER_SEEN = 30.0
"""The size of a sharing logit whose rows all went one way."""


def weight_sizes(parents: int) -> float:
    """The size of weight that gives a unit with that many parents logits of about ± 1."""
    return min(1.0, 2 / max(parents, 1) ** 0.5)


def random_start(
    rows: Observations, widths: Sequence[int], varies: NDArray[np.bool_], rng: np.random.Generator
) -> Floats:
    """Normal weights, and the biases that give each output its frequencies.

    Weights start near 0 for a feature that never `varies`, and where there are no hidden units
    whose symmetry they would have to break.
    """
    weights = [rng.normal(0, weight_sizes(m), (n, m)) for m, n in pairwise(widths)]
    places, signs = _by_name(rows.inputs)
    weights[0] = weights[0][:, places] * signs * np.where(varies & (len(widths) > 2), 1, _UNUSED)
    places, signs = _by_name(rows.outputs)
    weights[-1] = weights[-1][places] * signs[:, None]
    biases = [np.zeros(sum(widths[1:-1])), _marginal_logits(rows)]
    return np.concatenate([*(weight.ravel() for weight in weights), *biases])


def aligned_start(rows: Observations, widths: Sequence[int], start: Floats) -> Floats:
    """A random `start` in which each unit of the last hidden layer stands for a group of outputs.

    Outputs are independent given that layer, so its units must carry all that the outputs share.
    From random weights they often settle on a poor division of this work. Here each in turn takes
    the output that explains most of the remaining covariance, with those that go with it, as in
    a pivoted Cholesky factorisation.
    """
    heads, (places, signs) = OutputHeads(rows.outputs, True), _by_name(rows.outputs)
    positions, shares = rows.y[:, heads.owners], rows.counts / rows.counts.sum()
    on = positions == np.where(heads.widths[heads.owners] == 1, 1, heads.ranks)
    seen = positions != MISSING
    centred = seen * (on - shares @ on / (shares @ seen).clip(1e-12)) * signs
    centred = centred[:, np.argsort(places)] * np.sqrt(shares)[:, None]

    values, sizes = start.copy(), [m * n for m, n in pairwise(widths)]
    values[: sizes[0]] *= _ALIGNED_NOISE
    last = values[sum(sizes[:-1]) : sum(sizes)].reshape(widths[-1], widths[-2])
    for column in last.T[: heads.width]:
        covariances = centred.T @ centred
        variances = covariances.diagonal() + 1e-3
        explained = (1 / variances) @ np.square(covariances) / np.sqrt(variances)
        # Rounding makes outputs that tie do so whatever the order of the rows.
        pivot = int(explained.round(9).argmax())
        if covariances[pivot, pivot] < 1e-6:
            break
        slopes = covariances[pivot] / covariances[pivot, pivot]
        column[:] = _ALIGNED_NOISE * column + _ALIGNED_WEIGHT * (slopes[places] * signs).clip(-1, 1)
        centred -= np.outer(centred[:, pivot], slopes)
    return values


def counted_start(rows: Observations, sharing: Sharing) -> Floats:
    """The logits of a construction for the counts of the complete rows.

    Without gaps or a leak these have the greatest likelihood. One that no row reaches is kept.
    """
    moved, kept = sharing.masses(cell_counts(rows))
    logits = np.nan_to_num(log_odds(moved, kept), posinf=_NEVER_SEEN, neginf=-_NEVER_SEEN)
    return np.where(moved + kept > 0, logits.clip(-sharing.margin, sharing.margin), sharing.logits)


def _by_name(variables: Sequence[Input]) -> tuple[Ints, Floats]:
    """Each unit's place if states were sorted by name, and −1 if it would then be flipped."""
    layout = UnitLayout(variables, True)
    places, signs = np.arange(layout.width), np.ones(layout.width)
    for variable, own in zip(variables, layout.slices, strict=True):
        if isinstance(variable, Variable):
            ranks = np.argsort(np.argsort([str(state) for state in variable.states]))
            if variable.size > 2:
                places[own] = own.start + ranks
            else:
                signs[own] = -1 if ranks[0] else 1
    return places, signs


def _marginal_logits(rows: Observations) -> Floats:
    shares, logits = rows.counts / rows.counts.sum(), []
    for variable, column in zip(rows.outputs, rows.y.T, strict=True):
        seen = column != MISSING
        logs = np.log(np.bincount(column[seen], shares[seen], variable.size) + 0.002)
        logits.append(logs - logs.mean() if variable.size > 2 else np.diff(logs))
    return np.concatenate(logits)

"""Values that training starts from.

They do not depend on the order in which a variable lists its states, so neither does the fit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sbn_pgm.constructions.margins import log_odds
from sbn_pgm.constructions.sharing import Sharing
from sbn_pgm.learning.data import name_ranks
from sbn_pgm.learning.standardization import Standardization
from sbn_pgm.model import Graph, Input, Observations, Variable, Wiring
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.encodings import Encoding

__all__ = ["aligned_start", "counted_start", "random_start", "weight_sizes"]

_UNUSED = 1e-9
"""Shrinks weights that should start at 0. A network drops the connections of weight exactly 0, and
could then never learn them from later rows."""
_ALIGNED_WEIGHT = 3.0
"""The weight from a hidden unit to the output that it is aligned with."""
_ALIGNED_NOISE = 0.3
"""What is left of the random weights in an aligned start."""
_EXTRA_SHARE = 0.002
"""Added to each state's share of the rows, so that its first bias is finite."""
_NEVER_SEEN = 30.0
"""The size of a sharing logit whose rows all went one way."""


def weight_sizes(parents: Any) -> Any:
    """The size of weight that gives a unit with that many parents logits of about ± 1."""
    return 2 / np.sqrt(np.maximum(parents, 4))


def random_start(graph: Graph, standard: Standardization, rng: np.random.Generator) -> Floats:
    """Normal weights, and the biases that give each output its frequencies.

    Weights start near 0 from a unit that never varies, and between observed units, where there is
    no symmetry to break.
    """
    wiring, (places, signs) = graph.wiring, _by_name(graph.variables)
    children, parents = wiring.children, wiring.parents
    is_hidden = ~np.isin(wiring.layer_of(np.arange(wiring.units)), [0, len(wiring.widths) - 1])
    is_random = (standard.variances[parents] > 0) & (is_hidden[parents] | is_hidden[children])
    weights = np.empty(wiring.connections)
    order = np.argsort(places[children] * wiring.units + places[parents], kind="stable")
    weights[order] = rng.standard_normal(wiring.connections)
    weights *= weight_sizes(np.bincount(children, is_random)[children])
    weights *= signs[children] * signs[parents] * np.where(is_random, 1, _UNUSED)
    biases = [np.zeros(is_hidden.sum())]
    for span in graph.heads.slices:
        shares = standard.means[wiring.starts[-2] :][span]
        logs, others = np.log([shares + _EXTRA_SHARE, 1 - shares + _EXTRA_SHARE])
        biases.append(logs - (logs.mean() if len(shares) > 2 else others))
    return np.concatenate([weights, *biases])


def aligned_start(rows: Observations, wiring: Wiring, start: Floats) -> Floats:
    """A random `start` in which each unit of the last hidden layer stands for a group of outputs.

    Outputs are independent given that layer, so its units must carry all that the outputs share.
    From random weights they often settle on a poor division of this work. Here each in turn takes
    the output that explains most of the remaining covariance, with those that go with it, as in
    a pivoted Cholesky factorisation.
    """
    heads, (places, signs) = Encoding(rows.outputs), _by_name(rows.outputs)
    seen, shares = rows.y[:, heads.owners] != MISSING, rows.counts / rows.counts.sum()
    on = heads.features(rows.y) * seen
    centred = seen * (on - shares @ on / (shares @ seen).clip(1e-12)) * signs
    centred = centred[:, np.argsort(places)] * np.sqrt(shares)[:, None]

    values, first_output = start.copy(), wiring.starts[-2]
    values[np.flatnonzero(wiring.parents < wiring.widths[0])] *= _ALIGNED_NOISE
    feeding = np.unique(wiring.parents[wiring.children >= first_output])
    last_layer = feeding[(feeding >= wiring.widths[0]) & (feeding < first_output)]
    for column in wiring.places(np.arange(first_output, wiring.units), last_layer).T[: heads.width]:
        covariances = centred.T @ centred
        variances = covariances.diagonal() + 1e-3
        explained = (1 / variances) @ np.square(covariances) / np.sqrt(variances)
        # Rounding makes outputs that tie do so whatever the order of the rows.
        pivot = int(explained.round(9).argmax())
        if covariances[pivot, pivot] < 1e-6:
            break
        slopes = covariances[pivot] / covariances[pivot, pivot]
        values[column] *= _ALIGNED_NOISE
        values[column] += _ALIGNED_WEIGHT * (slopes[places] * signs).clip(-1, 1)
        centred -= np.outer(centred[:, pivot], slopes)
    return values


def counted_start(rows: Observations, sharing: Sharing) -> Floats:
    """The logits of a construction for the counts of the complete rows.

    Without gaps or a leak these have the greatest likelihood. One that no row reaches is kept.
    """
    moved, kept = sharing.masses(rows.cell_counts())
    logits = np.nan_to_num(log_odds(moved, kept), posinf=_NEVER_SEEN, neginf=-_NEVER_SEEN)
    return np.where(moved + kept > 0, logits.clip(-sharing.margin, sharing.margin), sharing.logits)


def _by_name(variables: Sequence[Input]) -> tuple[Ints, Floats]:
    """Each unit's place if states were sorted by name, and −1 if it would then be flipped."""
    layout = Encoding(variables)
    places, signs = np.arange(layout.width), np.ones(layout.width)
    for variable, span in zip(variables, layout.slices, strict=True):
        if isinstance(variable, Variable):
            ranks = name_ranks(variable)
            if variable.size > 2:
                places[span] = span.start + ranks
            else:
                signs[span] = -1 if ranks[0] else 1
    return places, signs

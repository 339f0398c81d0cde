"""The piece of a node whose table is logistic already, and so needs no hidden unit."""

import math

import numpy as np
from scipy.special import softmax

from sbn_pgm.constructions.building import Options
from sbn_pgm.constructions.margins import Margins
from sbn_pgm.model import Graph, Kernel, Network, Wiring
from sbn_pgm.model.arrays import Floats

__all__ = ["logistic_piece"]

_RELATIVE = 1e-9
"""Weights must give every probability to this relative error, which keeps rare evidence right."""
_ABSOLUTE = 1e-12
"""And to this absolute error, which keeps the bound at the level of rounding."""


def logistic_piece(target: Kernel, options: Options) -> Network | None:
    """The network without hidden units for a kernel of one output, or None if there is none.

    A zero counts as a logit one margin below its row's largest. So every table with at most one
    parent is logistic.

    Example:
        >>> logistic_piece(Kernel([[0.5, 0.5], [0.2, 0.8]]), Options()).parameters.round(3)
        array([1.386, 0.   ])
        >>> logistic_piece(Kernel([[0.5, 0.5]] * 3 + [[0.2, 0.8]]), Options()) is None
        True
    """
    probs, margin = target.probs, _margin(target, options)
    with np.errstate(divide="ignore"):
        logits = np.log(probs / probs.max(axis=1, keepdims=True))
    piece = _additive(target, np.where(probs > 0, logits, -margin), options)
    if piece is None and options.max_weight:
        piece = _additive(target, logits.clip(min=-margin), options)
    return piece


def _margin(target: Kernel, options: Options) -> float:
    if options.max_weight:
        return options.max_weight / 2  # A weight is the difference of two logits.
    if options.eps:
        return Margins.uniform(options.eps / (target.outputs[0].size - 1)).margin
    if options.tolerance:
        return math.log(2 * target.outputs[0].size / options.tolerance)
    return Margins.default(target, options.log_rarest).margin


def _additive(target: Kernel, logits: Floats, options: Options) -> Network | None:
    """The network for `logits`, rows × states, if they are a sum of a term for each parent."""
    states = logits.shape[1]
    sizes = [variable.size for variable in target.inputs if variable.size > 1]
    # The row furthest from certainty has the most digits. Each parent in turn is varied from there.
    centre = np.unravel_index(logits.min(axis=1).argmax(), sizes or [1])
    table = logits.reshape(*sizes or [1], states)
    bias, terms = table[centre], []
    for axis in range(len(sizes)):
        steps = table[(*centre[:axis], slice(None), *centre[axis + 1 :])] - table[centre]
        bias = bias + steps[0]
        terms.append(steps - steps[0])
    sums = bias[None]
    for steps in terms:
        sums = (sums[:, None] + steps).reshape(-1, states)
    found, wanted, probs = softmax(sums, axis=1), softmax(logits, axis=1), target.probs
    # An entry that was written as 1 − p has only the absolute accuracy of p.
    noise = np.where((probs > 0) & (probs == 1 - (1 - probs)), math.ulp(1.0), 0)
    if (np.abs(found - wanted) > np.minimum(_RELATIVE * wanted + noise, _ABSOLUTE)).any():
        return None

    weights = np.vstack([*(steps[len(steps) == 2 :] for steps in terms), bias]).T
    weights = np.diff(weights, axis=0) if states == 2 else weights
    # The logits are rounded, here and wherever they are added up again, and so is the softmax.
    rounding = (len(sizes) + 2) * math.ulp(sum(np.abs(part).max() for part in (bias, *terms)) + 1)
    spread = (found * (1 - found)).sum(axis=1).max()
    bound = np.abs(found - probs).sum(axis=1).max() / 2 + rounding * spread + states * math.ulp(1.0)
    if np.abs(weights).max() > (options.max_weight or math.inf) or bound > (options.tolerance or 1):
        return None
    graph = Graph(Wiring.dense([weights.shape[1] - 1, len(weights)]), target.inputs, target.outputs)
    parameters = np.concatenate([weights[:, :-1].ravel(), weights[:, -1]])
    return Network.from_parameters(graph, parameters, error_bound=bound)

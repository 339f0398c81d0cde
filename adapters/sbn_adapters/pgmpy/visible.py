"""A network's inputs and outputs alone, with the hidden units summed out.

The tables follow the chain rule: each output has every input and every earlier output as a parent,
and so has each input the earlier ones, unless the inputs are independent. The graph is connected
whatever the weights are, which pgmpy's `BeliefPropagation` needs.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from sbn_adapters.pgmpy.drafts import Draft, table_draft
from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference import infer, log_prob, plan
from sbn_pgm.model import IndependentPrior, Network, Prior, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.schema import decode

__all__ = ["visible_drafts"]

_RARE = 1e-7
"""Above this, the absolute error of `infer` is small in relative terms too."""


def visible_drafts(net: Network, inputs: tuple[Variable, ...]) -> list[Draft]:
    """A node for each variable. Nothing is computed before the first table is built."""
    prior = net.compact_prior
    if _is_independent(prior):
        pairs = zip(inputs, prior.marginals, strict=True)
        drafts = [table_draft({v.name: v.states}, np.array, marginal) for v, marginal in pairs]
    else:
        drafts = _chain_rule((), inputs, cache(prior.dense))
    return drafts + _chain_rule(inputs, net.outputs, cache(lambda: _output_probs(net, inputs)))


def _output_probs(net: Network, inputs: tuple[Variable, ...]) -> Floats:
    """p(y|x), with tiny entries right in relative terms: posteriors of rare evidence need that."""
    probs = infer(net).probs.copy()
    rare = probs < _RARE
    if net.construction is not None and (support := net.construction.support) is not None:
        # A default construction stands for its target, so its leak is to explain no evidence.
        probs, rare = probs * support, rare & support
    # The other routes leave out a little mass, which may be more than a whole entry.
    if rare.any() and plan(net).route != "product":
        variables = inputs + net.outputs
        cells = np.unravel_index(np.flatnonzero(rare), [variable.size for variable in variables])
        with suppress(TooLargeError):  # Absolute accuracy is then the best that can be had.
            probs[rare] = np.exp(log_prob(net, decode(variables, np.transpose(cells))))
    return probs


def _is_independent(prior: Prior) -> bool:
    """Whether the prior is the product of its marginals, but for rounding."""
    if prior.share < 1:
        return prior.is_independent
    product = IndependentPrior(prior.variables, prior.marginals)
    # A listed prior sums to 1, so if the product agrees on its rows, it has no mass elsewhere.
    ours, theirs = [each.log_prob(prior.positions) for each in (prior, product)]
    return np.allclose(ours, theirs, rtol=0, atol=1e-13)


def _chain_rule(
    given: Sequence[Variable], variables: Sequence[Variable], probs: Callable[[], Floats]
) -> list[Draft]:
    """Each of `variables` given those before it, from p(variables | given) in table order."""
    drafts, before = [], list(given)
    for variable in variables:
        states = {v.name: v.states for v in (variable, *before)}
        drafts.append(table_draft(states, _conditional, probs, combinations(before), variable.size))
        before.append(variable)
    return drafts


def _conditional(probs: Callable[[], Floats], columns: int, size: int) -> Floats:
    joint = probs().reshape(columns, size, -1).sum(axis=2)
    # pgmpy needs a distribution even for parents that never occur together: the pooled one.
    joint[~joint.any(axis=1)] = joint.sum(axis=0)
    return joint.T / joint.sum(axis=1)

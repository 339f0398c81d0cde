"""Compiled loops that go through the variables of a `Mixture`, in the order of their links.

They take its fields as exponentials. A state's probability is then in proportion to the product of
the component's *factor*, the row's *scale*, and a link for each earlier variable's state.
"""

from functools import partial
from typing import Any

import numpy as np

from sbn_pgm.inference.sampling.kernels.common import compiled
from sbn_pgm.inference.sampling.kernels.lanes import (
    LANES,
    double,
    fill,
    lane_sum,
    load,
    maximum,
    store,
)
from sbn_pgm.inference.threads import in_threads
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["draw_marginals", "exponentials", "over_rows", "search"]

_compiled = partial(compiled, fastmath={"reassoc", "contract"})
_PARTS = 8


def exponentials(
    weights: Floats, logits: Floats, offsets: Floats, links: Floats, starts: Ints, order: Ints
) -> tuple[Any, ...]:
    """A mixture as the loops take it. Components of weight 0 fill up the last vector."""
    count = weights.shape[1]
    padded = np.zeros((len(weights), count + -count % LANES))
    factors: Any = np.ones((len(logits), starts[-1], padded.shape[1]))
    padded[:, :count], factors[..., :count] = weights, np.exp(logits.mT)
    is_linked = np.logical_or.reduceat(links.any(axis=0), starts[:-1])
    steps = order, starts[order], starts[order + 1], is_linked[order]
    factors = factors.reshape(-1, padded.shape[1])
    return padded, factors, np.exp(offsets, order="C"), np.exp(links), steps


def over_rows(loop: Any, mixture: Any, *arguments: Any) -> None:
    """Run one of the loops on all rows, a part of them at a time on each core."""
    rows = np.arange(len(mixture[0]))
    in_threads(partial(loop, mixture, *arguments), np.array_split(rows, min(len(rows), _PARTS)))


@_compiled
def search(mixture: Any, given: Any, rounds: Any, results: Any, rows: Any) -> None:
    """Give the `rows` their `best` positions by depth-first branch and bound, and say if `proven`.

    A branch's *bound* is the probability that it would reach if each component could choose the
    later variables for itself, and if those with links into them were certain. Each of the `rounds`
    has the most variables in which it may depart from the best so far, and the most steps. One
    that may depart in all, and comes to its end, is the proof.

    If the `results` have `totals`, rows × states, nothing is pruned. Each combination instead adds
    its probability, up to a factor for the row, to the totals of its states.
    """
    best, proven, totals = results
    weights, factors, scales, links, (order, firsts, stops, is_linked) = mixture
    states, components, count = scales.shape[1], weights.shape[1], len(order)
    # A share is a component's part of a bound. The root's come after those of the states.
    shares, bounds, terms = np.empty((states + 1, components)), np.empty(states), np.empty(states)
    path, departures = np.full(count + 1, states), np.zeros(count + 1, np.int64)
    # Against underflow, each step is boosted by what kept the bound of the first descent at 1.
    # Multiplying the best value by `falls` undoes the boosts that a bound has yet to get.
    boosts, falls = np.ones(count + 1), np.ones(count + 1)

    def start(row: int, source: int) -> None:
        """Give the root the best that each variable without links can do in each component."""
        for c in range(components):
            shares[states, c] = weights[row, c]
        # The last boost is the root's. It makes up for the mass that the shares have lost so far.
        for j in range(count):
            # The weights include the evidence of such a variable already.
            if not is_linked[j] and given[row, order[j]] < 0:
                mass = 0.0
                for c in range(0, components, LANES):
                    total = peak = double(fill(0))
                    for state in range(firsts[j], stops[j]):
                        product = load(factors, source + state, c) * scales[row, state]
                        total, peak = total + product, maximum(peak, product)
                    store(shares, states, c, load(shares, states, c) * boosts[-1] * peak / total)
                    mass += lane_sum(load(shares, states, c))
                boosts[-1] = 1 / mass

    def branch(row: int, source: int, j: int) -> None:
        """Give the states of variable j their shares and bounds, after those on the `path`."""
        held = given[row, order[j]]
        allowed = range(firsts[j] + max(held, 0), stops[j] if held < 0 else firsts[j] + held + 1)
        for state in range(firsts[j], stops[j]):
            term = scales[row, state]
            for earlier in range(j if is_linked[j] else 0):
                term *= links[path[earlier], state]
            terms[state], bounds[state] = term, 0
        for c in range(0, components, LANES):
            # Without links, the root has counted the largest product in place of their sum.
            divisor = double(fill(0))
            for state in range(firsts[j], stops[j]) if is_linked[j] else allowed:
                product = load(factors, source + state, c) * terms[state]
                divisor = divisor + product if is_linked[j] else maximum(divisor, product)
            scale = load(shares, path[j - 1], c) * boosts[j - 1] / divisor
            for state in allowed:
                share = load(factors, source + state, c) * terms[state] * scale
                store(shares, state, c, share)
                bounds[state] += lane_sum(share)

    for row in rows:
        source, boosts[-1] = row * states if len(factors) > states else 0, 1
        start(row, source)
        value, is_first = 0.0, True
        for number in range(len(rounds)):
            j, steps, is_new = 0, rounds[number, 1], True
            while j >= 0 and steps > 0:
                if is_new:
                    branch(row, source, j)
                    steps -= 1
                chosen, kept = -1, firsts[j] + best[row, order[j]]
                bound = 0.0 if len(totals) else value * falls[j]
                for state in range(firsts[j], stops[j]):
                    if bounds[state] > bound and (
                        state == kept or departures[j] < rounds[number, 0]
                    ):
                        chosen, bound = state, bounds[state]
                if chosen < 0:
                    j, is_new = j - 1, False
                    continue
                bounds[chosen], path[j], is_new = 0, chosen, j < count - 1
                departures[j + 1] = departures[j] + (chosen != kept)
                if is_first:
                    boosts[j] = 1 / bound
                if is_new:
                    j += 1
                    continue
                # A rival must beat this by more than rounding, or ties could take for ever.
                value, is_first = bound * boosts[j] * (1 + 1e-12), False
                for k in range(count - 1, -1, -1):
                    if len(totals):
                        totals[row, path[k]] += value
                    else:
                        best[row, order[k]] = path[k] - firsts[k]
                        falls[k] = falls[k + 1] / boosts[k]
            if j < 0 and rounds[number, 0] >= count:
                proven[row] = True
                break


@_compiled
def draw_marginals(
    mixture: Any, uniforms: Any, least: int, target: float, means: Any, errors: Any, rows: Any
) -> None:
    """Estimate the `rows`' marginals from the `least` sets of draws that meet the `target` error.

    The `uniforms` are sets × (variables, and one to pick the component) × draws. A draw counts
    a state's probability given the earlier variables, which varies much less than the drawn state.
    """
    weights, factors, scales, links, (_, firsts, stops, _) = mixture
    states, size = len(links), uniforms.shape[2]
    parents = [np.flatnonzero(links[:, state] != 1) for state in range(states)]
    terms, drawn = np.empty((states, size)), np.empty((states, size))
    totals, levels, picks = np.empty(size), np.empty(size), np.empty(size, np.uint64)
    for row in rows:
        cumulative, sums, squares = weights[row, :-1].cumsum(), np.zeros(states), np.zeros(states)
        for sets in range(1, len(uniforms) + 1):
            for d in range(size):
                picks[d] = np.searchsorted(cumulative, uniforms[sets - 1, -1, d])
            for j in range(len(firsts)):
                totals[:] = 0
                for state in range(firsts[j], stops[j]):
                    for d in range(size):
                        terms[state, d] = factors[state, picks[d]] * scales[row, state]
                    for parent in parents[state]:
                        link = links[parent, state]
                        for d in range(size):
                            terms[state, d] *= drawn[parent, d] * link + (1 - drawn[parent, d])
                    for d in range(size):
                        totals[d] += terms[state, d]
                for d in range(size):
                    totals[d], levels[d] = 1 / totals[d], uniforms[sets - 1, j, d]
                for state in range(firsts[j], stops[j]):
                    mean = 0.0
                    for d in range(size):
                        probability = terms[state, d] * totals[d]
                        drawn[state, d] = (levels[d] >= 0) & (levels[d] < probability)
                        levels[d] -= probability
                        mean += probability
                    sums[state] += mean / size
                    squares[state] += (mean / size) ** 2
            spread = 0.0
            for state in range(states):
                means[row, state] = sums[state] / sets
                spread = max(spread, squares[state] - sums[state] ** 2 / sets)
            # What no draw has come upon may still be as probable as one draw.
            errors[row] = max(np.sqrt(spread / (sets * (sets - 1))), 1 / (sets * size))
            if sets >= least and errors[row] <= target:
                break

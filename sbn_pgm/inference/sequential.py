"""Compiled loops that go through the variables of a `Mixture`, in the order of their links.

They take its fields as exponentials. A state's probability is then in proportion to the product of
the component's *factor*, the row's *scale*, and a link for each earlier variable's state.
"""

from functools import partial
from typing import Any

import numpy as np

from sbn_pgm.inference.sampling.kernels.common import compiled
from sbn_pgm.inference.sampling.threads import in_threads

__all__ = ["draw_marginals", "over_rows", "search"]

_compiled = partial(compiled, fastmath={"reassoc", "contract"})
_PARTS = 8


def over_rows(loop: Any, count: int, *arguments: Any) -> None:
    """Run one of the loops on so many rows, a part of them at a time on each core."""
    in_threads(partial(loop, *arguments), np.array_split(np.arange(count), min(count, _PARTS)))


@_compiled
def search(mixture: Any, evidence: Any, rounds: Any, results: Any, rows: Any) -> None:
    """Give the `rows` their `best` positions by depth-first branch and bound, and say if `proven`.

    A branch's *bound* is the probability that it would reach if each component could choose the
    later variables for itself, and if those with links into them were certain. Each of the `rounds`
    has the most variables in which it may depart from the best so far, and the most steps. One
    that may depart in all, and comes to its end, is the proof.

    If the `results` have `totals`, rows × states, nothing is pruned. Each combination instead adds
    its probability, up to a factor for the row, to the totals of its states.
    """
    best, proven, totals = results
    (weights, factors, scales, links, starts), (given, is_linked) = mixture, evidence
    (states, components), count = factors.shape[1:], len(starts) - 1
    # A share is a component's part of a bound. The root's come after those of the states.
    shares, bounds = np.empty((states + 1, components)), np.empty(states)
    sums, peaks = np.empty(components), np.empty((count, components))
    path, departures = np.full(count + 1, states), np.zeros(count + 1, np.int64)
    # Against underflow, each step is boosted by what kept the bound of the first descent at 1.
    # Multiplying the best value by `falls` undoes the boosts that a bound has yet to get.
    boosts, falls = np.ones(count + 1), np.ones(count + 1)

    def weigh_states(row: int, j: int) -> None:
        """Put the products for variable j into `shares`, and their sum into `sums`."""
        for state in range(starts[j], starts[j + 1]):
            term, source = scales[row, state], row if len(factors) > 1 else 0
            for earlier in range(j if is_linked[j] else 0):
                term *= links[path[earlier], state]
            for c in range(components):
                shares[state, c] = factors[source, state, c] * term
                sums[c] = shares[state, c] + (sums[c] if state > starts[j] else 0.0)

    def start(row: int) -> None:
        """Give the root the best that each variable without links can do in each component."""
        for c in range(components):
            shares[states, c] = weights[row, c]
        for j in range(count):
            if not is_linked[j]:
                weigh_states(row, j)
                # The weights include the evidence of such a variable already.
                is_free, first, total = given[row, j] < 0, starts[j] + max(given[row, j], 0), 0.0
                for state in range(first, starts[j + 1] if is_free else first + 1):
                    for c in range(components):
                        peaks[j, c] = max(shares[state, c], peaks[j, c] if state > first else 0.0)
                for c in range(components):
                    shares[states, c] *= peaks[j, c] / sums[c] if is_free else 1.0
                    total += shares[states, c]
                for c in range(components):
                    shares[states, c] /= total

    def branch(row: int, j: int) -> None:
        """Give the states of variable j their shares and bounds, after those on the `path`."""
        weigh_states(row, j)
        parent, boost = path[j - 1], boosts[j - 1]
        for c in range(components):
            sums[c] = shares[parent, c] * boost / (sums[c] if is_linked[j] else peaks[j, c])
        for state in range(starts[j], starts[j + 1]):
            bound = 0.0
            for c in range(components):
                shares[state, c] *= sums[c]
                bound += shares[state, c]
            bounds[state] = bound if given[row, j] < 0 or given[row, j] == state - starts[j] else 0

    for row in rows:
        start(row)
        value, is_first = 0.0, True
        for number in range(len(rounds)):
            j, steps, is_new = 0, rounds[number, 1], True
            while j >= 0 and steps > 0:
                if is_new:
                    branch(row, j)
                    steps -= 1
                chosen, kept = -1, starts[j] + best[row, j]
                bound = 0.0 if len(totals) else value * falls[j]
                for state in range(starts[j], starts[j + 1]):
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
                        best[row, k], falls[k] = path[k] - starts[k], falls[k + 1] / boosts[k]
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
    weights, factors, scales, links, starts = mixture
    states, size = len(links), uniforms.shape[2]
    is_parent, is_child = (links != 1).sum(axis=1) > 0, (links != 1).sum(axis=0) > 0
    terms, drawn = np.empty((states, size)), np.empty((states, size))
    totals, levels, picks = np.empty(size), np.empty(size), np.empty(size, np.uint64)
    for row in rows:
        cumulative, sums, squares = weights[row, :-1].cumsum(), np.zeros(states), np.zeros(states)
        for sets in range(1, len(uniforms) + 1):
            for d in range(size):
                picks[d] = np.searchsorted(cumulative, uniforms[sets - 1, -1, d])
            for j in range(len(starts) - 1):
                totals[:] = 0
                for state in range(starts[j], starts[j + 1]):
                    for d in range(size):
                        terms[state, d] = factors[0, state, picks[d]] * scales[row, state]
                    for parent in range(starts[j] if is_child[state] else 0):
                        if is_parent[parent]:
                            link = links[parent, state]
                            for d in range(size):
                                terms[state, d] *= drawn[parent, d] * link + (1 - drawn[parent, d])
                    for d in range(size):
                        totals[d] += terms[state, d]
                for d in range(size):
                    totals[d], levels[d] = 1 / totals[d], uniforms[sets - 1, j, d]
                for state in range(starts[j], starts[j + 1]):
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

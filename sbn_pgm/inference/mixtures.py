"""The posterior of some variables in each row, as a mixture of simple components.

Given the hidden units that feed them, the outputs are independent but for their links. So the
states of those units, or draws of them, are such components. Marginals and the most probable
combination then need no table over all combinations. The *state axis* lists the states of the first
variable, then those of the second, and so on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, all_positions
from sbn_pgm.model.uniforms import uniforms

__all__ = [
    "LOG_ZERO",
    "MAX_LOGIT",
    "Links",
    "Mixture",
    "TableMixture",
    "normalised",
    "state_indicators",
]

_SEARCH_VALUES = 2**25
"""The most values that one round of the search for the mode may compute in a row."""
_SET_SIZE = 64
"""The quasi-random draws in each of the independent sets whose spread gives a standard error."""
MAX_LOGIT = 100.0
"""Beside offsets or links, a unit's weights from other units may add up to this at most. The
products of their exponentials then neither overflow nor lose a term that matters."""
LOG_ZERO = -1e30
"""Stands for log 0 in matrix products, where 0 × −∞ would be NaN."""


def normalised(logs: Floats) -> Floats:
    """Probabilities in proportion to exp(`logs`) along the last axis."""
    weights = logs - logs.max(axis=-1, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def state_indicators(variables: Sequence[Variable], y: Ints) -> NDArray[np.bool_]:
    """Rows × state axis: the states that the positions `y` name. A missing variable has none."""
    sizes = [variable.size for variable in variables]
    return y.repeat(sizes, axis=-1) == np.concatenate([np.arange(size) for size in sizes])


class Links(NamedTuple):
    """The weights between the variables of a mixture."""

    weights: Floats
    """State axis × state axis: what a parent's state (row) adds to the logit of a child's."""
    order: Ints
    """The places of the variables, each after its parents."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """For each row, weights over components, and each component's distributions.

    In a component, a variable's distribution is the softmax of logits + offsets + links.
    """

    variables: tuple[Variable, ...]
    weights: Floats
    """Rows × components. Each row sums to 1, and includes the evidence of the `given` variables,
    but for those with links into them."""
    logits: Floats
    """Rows × components × state axis, or with a single row if all rows share their components.
    They are the log probabilities that hold without offsets and links."""
    given: Ints
    """Rows × variables: the positions that are conditioned on, else `MISSING`."""
    offsets: Floats | None = None
    """Rows × state axis."""
    links: Links | None = None
    drawn: int = 0
    """If the components are random draws, how many adjacent ones come from each chain."""

    @property
    def chain_weights(self) -> Floats:
        """Rows × independent chains, of a mixture that is drawn."""
        return self.drawn * self.weights[:, :: self.drawn]

    def states(self, places: Sequence[int] | Ints) -> Ints:
        """The part of the state axis that belongs to the variables at `places`."""
        return np.concatenate([np.arange(*self._starts[place : place + 2]) for place in places])

    def select(self, places: Sequence[int] | Ints) -> "Mixture":
        """The mixture of the variables at `places`, among which must be the parents of each."""
        if np.array_equal(places, range(len(self.variables))):
            return self
        states, links = self.states(places), self.links
        if links is not None:
            order = np.argsort(np.argsort(links.order)[places])
            links = Links(links.weights[np.ix_(states, states)], order)
        variables = tuple(self.variables[place] for place in places)
        offsets = None if self.offsets is None else self.offsets[:, states]
        logits, given = self.logits[..., states], self.given[:, places]
        return Mixture(variables, self.weights, logits, given, offsets, links, self.drawn)

    def log_evidence(self, given: Ints) -> Floats:
        """log p(given | component) without any links, rows × components."""
        indicators = state_indicators(self.variables, given).astype(np.float64)
        return _row_products(indicators, np.maximum(self._log_probs, LOG_ZERO).mT)

    def weighed(self, log_weights: Floats) -> Self:
        """The mixture whose weights are these, times the evidence that they have to include."""
        given = np.where(self._is_linked, MISSING, self.given)
        if (given != MISSING).any():
            log_weights = log_weights + self.log_evidence(given)
        return replace(self, weights=normalised(log_weights))

    def marginals(self) -> tuple[Floats, Floats]:
        """Each state's probability and its standard error, rows × state axis. With links, this
        goes through every combination."""
        if self.links is not None:
            totals = self._search([(len(self.variables), 2**62)], len(self.given))[2]
            totals *= len(self.variables) / totals.sum(axis=1, keepdims=True)
            return totals, np.zeros((len(totals), 1))
        means, errors = self._average(np.exp(self._log_probs))
        return self._held(means[:, None])[:, 0], errors * ~self._is_given

    def drawn_marginals(self, samples: int, target: float, seed: int) -> tuple[Floats, Floats]:
        """Estimates of `marginals` with nothing given, and each row's largest standard error.

        All rows take the same independent sets of quasi-random numbers: as many as make `samples`
        draws, and then more until the spread between the sets meets the `target`.
        """
        from sbn_pgm.inference.sequential import draw_marginals, over_rows

        # No probability has a deviation over ½, so 1 / target² draws are always ample.
        least, size = max(8, samples // _SET_SIZE), len(self.variables) + 1
        shape = max(least, int(target**-2) // _SET_SIZE), size, 1
        numbers = (
            uniforms(_SET_SIZE)(np.arange(size)) + np.random.default_rng(seed).random(shape)
        ) % 1
        means, errors = np.empty((len(self.given), self._starts[-1])), np.empty(len(self.given))
        over_rows(
            draw_marginals, len(means), self._exponentials, numbers, least, target, means, errors
        )
        return means[:, self.states(self._order).argsort()], errors

    def joint(self) -> tuple[Floats, Floats]:
        """Without links: the probabilities of all combinations, and their standard errors."""
        probs = np.exp(self._log_probs)
        probs = self._held(probs) if self._is_given.any() else probs
        table = np.ones((*probs.shape[:2], 1))
        for start, end in pairwise(self._starts):
            table = (table[..., None] * probs[..., None, start:end]).reshape(*probs.shape[:2], -1)
        return self._average(table)

    def mode(self) -> tuple[Ints, Floats, NDArray[np.bool_]]:
        """The most probable combinations, rows × variables; the standard error of each one's
        probability; and whether each is proven the best or, among draws, is more than luck."""
        size, errors = len(self.variables), np.zeros((len(self.given), 1))
        if self.links is None and self.weights.shape[1] == 1:
            logs = np.split(self._held(self._log_probs)[:, 0], self._starts[1:-1], axis=1)
            return np.transpose([part.argmax(axis=1) for part in logs]), errors, errors[:, 0] == 0
        # Among draws, a long search is slow and mostly finds combinations that were lucky.
        steps = size * np.clip(_SEARCH_VALUES // self.logits[0].size, 1, 32 if self.drawn else 1024)
        # Most rows are proven at once. For the others, changing a variable or two at a time is the
        # quickest way to a good combination, which then prunes the last attempt at a proof.
        rounds = [(size, 16 * size), *((limit, steps) for limit in (1, 1, 2, 1, size))]
        best, proven, _ = self._search(rounds, 0)
        if self.drawn:
            shifts = self.links and state_indicators(self.variables, best) @ self.links.weights
            predicted = np.where(self.given == MISSING, best, MISSING)
            probs = np.exp(replace(self, offsets=shifts).log_evidence(predicted))
            means, errors = self._average(probs[..., None])
            proven = (2 * errors < means)[:, 0]
        return best, errors, proven

    def _search(self, rounds: list[Any], summed_rows: int) -> tuple[Ints, Any, Floats]:
        """The results of `search`, with totals for all rows or for none."""
        # Loading numba takes half a second, which most predictions do without.
        from sbn_pgm.inference.sequential import over_rows, search

        best, proven = np.zeros(self.given.shape, np.int64), np.zeros(len(self.given), dtype=bool)
        order, totals = self._order, np.zeros((summed_rows, self._starts[-1]))
        evidence, results = (
            (self.given.take(order, 1), self._is_linked[order]),
            (best, proven, totals),
        )
        over_rows(search, len(best), self._exponentials, evidence, np.array(rounds), results)
        return best[:, order.argsort()], proven, totals[:, self.states(order).argsort()]

    @property
    def _order(self) -> Ints:
        return np.arange(len(self.variables)) if self.links is None else self.links.order

    @property
    def _is_linked(self) -> NDArray[np.bool_]:
        """For each variable, whether it has links into it."""
        if self.links is None:
            return np.zeros(len(self.variables), dtype=bool)
        return np.logical_or.reduceat(self.links.weights.any(axis=0), self._starts[:-1])

    @cached_property
    def _exponentials(self) -> tuple[Any, ...]:
        """The mixture as the loops of `sequential` take it."""
        states, sizes = self.states(self._order), np.diff(self._starts)
        offsets = np.zeros((len(self.given), len(states))) if self.offsets is None else self.offsets
        if sizes.max() > 2:
            offsets = offsets - np.maximum.reduceat(offsets, self._starts[:-1], 1).repeat(sizes, 1)
        links = (
            np.zeros((0, 0)) if self.links is None else self.links.weights[np.ix_(states, states)]
        )
        logs = self.logits.mT[:, states], offsets[:, states], links
        parts = (np.exp(part.clip(-3 * MAX_LOGIT, 3 * MAX_LOGIT), order="C") for part in logs)
        return np.array(self.weights, order="C"), *parts, np.append(0, sizes[self._order].cumsum())

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *(variable.size for variable in self.variables)])

    @cached_property
    def _is_given(self) -> NDArray[np.bool_]:
        return (self.given != MISSING).repeat(np.diff(self._starts), axis=1)

    @cached_property
    def _log_probs(self) -> Floats:
        """The logits with their offsets, normalised."""
        if self.offsets is None:
            return self.logits
        logs = self.logits + self.offsets[:, None]
        totals = np.logaddexp.reduceat(logs, self._starts[:-1], axis=-1)
        return logs - totals.repeat(np.diff(self._starts), axis=-1)

    def _held(self, probs: Floats) -> Floats:
        """Rows × components × state axis, with all probability on the given states."""
        indicators = state_indicators(self.variables, self.given)
        return np.where(self._is_given[:, None], indicators[:, None], probs)

    def _average(self, values: Floats) -> tuple[Floats, Floats]:
        """The weighted mean of rows × components × columns, and its standard error if drawn."""
        means = _row_products(self.weights, values)
        if not self.drawn:
            return means, np.zeros_like(means)
        chains = values.reshape(len(values), -1, self.drawn, values.shape[2]).mean(axis=2)
        return means, np.sqrt(_row_products(self.chain_weights**2, (chains - means[:, None]) ** 2))


class TableMixture(Mixture):
    """A table over all combinations: each is a component that gives it probability 1."""

    @staticmethod
    def components(variables: Sequence[Variable]) -> Floats:
        """The `logits` of such a mixture."""
        return np.where(state_indicators(variables, all_positions(variables)), 0, -np.inf)[None]

    def joint(self) -> tuple[Floats, Floats]:
        return self.weights, np.zeros((len(self.weights), 1))

    def mode(self) -> tuple[Ints, Floats, NDArray[np.bool_]]:
        sizes = [variable.size for variable in self.variables]
        best = np.transpose(np.unravel_index(self.weights.argmax(axis=1), sizes))
        return best, np.zeros((len(best), 1)), np.ones(len(best), dtype=bool)


def _row_products(vectors: Floats, matrices: Floats) -> Floats:
    """Each row of `vectors` times its own matrix, or times the one matrix that all share."""
    return vectors @ matrices[0] if len(matrices) == 1 else (vectors[:, None] @ matrices)[:, 0]

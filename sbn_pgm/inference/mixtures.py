"""p(y | row) as a mixture of components under which the outputs are independent.

Given the last hidden layer the outputs are independent, so its states, or draws of them, are such
components. Marginals and the most probable combination then need no table over all combinations.
The *state axis* lists the states of the first output, then those of the second, and so on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.model import Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, all_positions

__all__ = ["LOG_ZERO", "Mixture", "TableMixture", "log_evidence", "normalised", "state_indicators"]

_SEARCH_VALUES = 2**22
"""The most values in one array of the search for the most probable combination."""
_BEAMS = (1, 32, 1024)
"""How many partial combinations a row may keep, in each round of that search."""
LOG_ZERO = -1e30
"""Stands for log 0 in matrix products, where 0 × −∞ would be NaN."""


def normalised(logs: Floats) -> Floats:
    """Probabilities in proportion to exp(`logs`) along the last axis."""
    weights = logs - logs.max(axis=-1, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def state_indicators(outputs: Sequence[Variable], y: Ints) -> NDArray[np.bool_]:
    """Rows × state axis: the states that the positions `y` name. A missing output has none."""
    sizes = [variable.size for variable in outputs]
    return y.repeat(sizes, axis=1) == np.concatenate([np.arange(size) for size in sizes])


def log_evidence(outputs: Sequence[Variable], log_probs: Floats, given: Ints) -> Floats:
    """log p(given | component), rows × components, from the fields of a `Mixture`."""
    indicators = state_indicators(outputs, given).astype(np.float64)
    return _row_products(indicators, np.maximum(log_probs, LOG_ZERO).mT)


@dataclass(frozen=True, eq=False)
class Mixture:
    """For each row, weights over components, and each component's output distributions."""

    outputs: tuple[Variable, ...]
    weights: Floats
    """Rows × components. Each row sums to 1, and includes the evidence in `given`."""
    log_probs: Floats
    """Rows × components × state axis, or with a single row if all rows share their components."""
    given: Ints
    """Rows × outputs: the positions that are conditioned on, else `MISSING`."""
    drawn: bool = False
    """Whether the components are random draws, so that every answer is an estimate."""

    def marginals(self) -> tuple[Floats, Floats]:
        """Each output's probabilities and their standard errors, both rows × state axis."""
        means, errors = self._average(np.exp(self.log_probs))
        known = (self.given != MISSING).repeat([v.size for v in self.outputs], axis=1)
        return np.where(known, state_indicators(self.outputs, self.given), means), errors * ~known

    def joint(self) -> tuple[Floats, Floats]:
        """The probabilities of all combinations, and standard errors: rows × combinations."""
        if (self.given != MISSING).any():
            probs = np.stack([*map(self._held_at_given, range(len(self.given)))])
        else:
            probs = np.exp(self.log_probs)
        table = np.ones((*probs.shape[:2], 1))
        for own in self._slices:
            table = (table[..., None] * probs[..., None, own]).reshape(*probs.shape[:2], -1)
        return self._average(table)

    def mode(self) -> tuple[Ints, Floats, bool]:
        """The most probable combinations, rows × outputs, by branch and bound.

        Also the standard error of each one's probability, and whether all are proven to be best.
        """
        best, values = np.zeros_like(self.given), np.zeros(len(self.given))
        pending, (ratios, peaks) = np.arange(len(best)), self._relative_to_modes()
        per_candidate = ratios.shape[1] * max(v.size for v in self.outputs) + len(self.outputs)
        # Among draws, the widest search is slow and mostly finds combinations that were lucky.
        for beam in _BEAMS[:-1] if self.drawn else _BEAMS:
            # Many components or outputs leave room for a narrow beam only.
            beam = max(1, min(beam, 4 * _SEARCH_VALUES // (ratios[0].size + per_candidate)))
            span, unproven = max(1, _SEARCH_VALUES // (beam * per_candidate)), [pending[:0]]
            for rows in (pending[start : start + span] for start in range(0, len(pending), span)):
                dropped = self._search(rows, beam, ratios, peaks, best, values)
                unproven.append(rows[dropped > values[rows]])
            pending = np.concatenate(unproven)
        errors = np.zeros(len(best))
        if self.drawn:
            predicted = np.where(self.given == MISSING, best, MISSING)
            logs = log_evidence(self.outputs, self.log_probs, predicted)
            errors = self._average(np.exp(logs)[..., None])[1][:, 0]
        return best, errors, not len(pending)

    @cached_property
    def _slices(self) -> list[slice]:
        ends = np.cumsum([0, *(variable.size for variable in self.outputs)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    def _average(self, values: Floats) -> tuple[Floats, Floats]:
        """The weighted mean of rows × components × columns, and its standard error if drawn."""
        means = _row_products(self.weights, values)
        if not self.drawn:
            return means, np.zeros_like(means)
        return means, np.sqrt(_row_products(self.weights**2, (values - means[:, None]) ** 2))

    def _held_at_given(self, row: int) -> Floats:
        """One row's components × state axis, with all probability on its given states."""
        given, probs = self.given[[row]], np.exp(self.log_probs[row % len(self.log_probs)])
        known = (given != MISSING).repeat([variable.size for variable in self.outputs], axis=1)
        return np.where(known, state_indicators(self.outputs, given), probs)

    def _relative_to_modes(self) -> tuple[Floats, Floats]:
        """Each state's probability over that of its output's likeliest state, in each component,
        and each component's weight times the probability of its own best combination."""
        tops = np.maximum.reduceat(self.log_probs, [own.start for own in self._slices], axis=-1)
        ratios = np.exp(self.log_probs - tops.repeat([v.size for v in self.outputs], axis=-1))
        free = (self.given == MISSING).astype(np.float64)
        with np.errstate(divide="ignore"):
            return ratios, normalised(np.log(self.weights) + _row_products(free, tops.mT))

    def _search(
        self, rows: Ints, beam: int, ratios: Floats, peaks: Floats, best: Ints, values: Floats
    ) -> Floats:
        """Improve `best` and its `values` for `rows`; returns the highest bound that was cut off.

        A candidate fixes the first few outputs. Its *bound* is the probability that it would reach
        if each component could choose the other outputs for itself.
        """
        owners, shares, dropped = rows, peaks[rows], np.zeros(len(values))
        history = []
        for place, own in enumerate(self._slices):
            given = self.given[owners, place, None]
            factors = ratios[:, :, own] if len(ratios) == 1 else ratios[owners, :, own]
            bounds = np.where(
                given == MISSING,
                _row_products(shares, factors),
                shares.sum(axis=1, keepdims=True) * (given == np.arange(factors.shape[2])),
            )
            parents, states = np.nonzero(bounds > values[owners, None])
            owners, bounds = owners[parents], bounds[parents, states]
            order = np.lexsort((-bounds, owners))
            ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
            np.maximum.at(dropped, owners[order[ranks == beam]], bounds[order[ranks == beam]])
            kept = order[ranks < (beam if own is not self._slices[-1] else 1)]
            parents, states, owners = parents[kept], states[kept], owners[kept]
            chosen = factors[parents % len(factors), :, states]
            shares = shares[parents] * np.where(given[parents] == MISSING, chosen, 1)
            history.append((parents, states))
        values[owners], path = shares.sum(axis=1), np.arange(len(owners))
        for place, (parents, states) in reversed(list(enumerate(history))):
            best[owners, place], path = states[path], parents[path]
        return dropped[rows]


class TableMixture(Mixture):
    """A table over all combinations: each is a component that gives it probability 1."""

    @staticmethod
    def components(outputs: Sequence[Variable]) -> Floats:
        """The `log_probs` of such a mixture."""
        return np.where(state_indicators(outputs, all_positions(outputs)), 0, -np.inf)[None]

    def joint(self) -> tuple[Floats, Floats]:
        return self.weights, np.zeros((len(self.weights), 1))

    def mode(self) -> tuple[Ints, Floats, bool]:
        sizes = [variable.size for variable in self.outputs]
        best = np.transpose(np.unravel_index(self.weights.argmax(axis=1), sizes))
        return best, np.zeros(len(best)), True


def _row_products(vectors: Floats, matrices: Floats) -> Floats:
    """Each row of `vectors` times its own matrix, or times the one matrix that all share."""
    return vectors @ matrices[0] if len(matrices) == 1 else (vectors[:, None] @ matrices)[:, 0]

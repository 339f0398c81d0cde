"""The posterior of some variables in each row, as a mixture of simple components.

Given the hidden units that feed them, the outputs are independent but for their links. So the
states of those units, or draws of them, are such components. Marginals and the most probable
combination then need no table over all combinations. The *state axis* lists the states of the first
variable, then those of the second, and so on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.inference.sampling.forward import fastest_form
from sbn_pgm.model import Graph, Network, Variable
from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.coding import MISSING, all_positions
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.heads import OutputHeads
from sbn_pgm.model.uniforms import uniforms

__all__ = [
    "LOG_ZERO",
    "Conditionals",
    "Mixture",
    "Table",
    "can_link",
    "is_coded",
    "state_indicators",
    "weighted_means",
]

_SEARCH_VALUES = 2**25
"""The most values that one round of the search for the mode may compute in a row."""
_SET_SIZE = 64
"""The quasi-random draws in each of the independent sets whose spread gives a standard error."""
_MAX_LOGIT = 100.0
"""Beside offsets or links, a unit's weights from other units may add up to this at most. The
products of their exponentials then neither overflow nor lose a term that matters."""
LOG_ZERO = -1e30
"""Stands for log 0 in matrix products, where 0 × −∞ would be NaN."""


def state_indicators(variables: Sequence[Variable], y: Ints) -> NDArray[np.bool_]:
    """Rows × state axis: the states that the positions `y` name. A missing variable has none."""
    sizes = [variable.size for variable in variables]
    return y.repeat(sizes, axis=-1) == np.concatenate([np.arange(size) for size in sizes])


def weighted_means(weights: Floats, values: Floats) -> Floats:
    """Each row of `weights` times its own matrix, or times the one matrix that all share."""
    return weights @ values[0] if len(values) == 1 else np.einsum("rc,rcv->rv", weights, values)


def can_link(net: Network) -> bool:
    """Whether the logits of this network can be taken apart into offsets, links and the rest."""
    weights = net.weights[:, net.d :]
    largest = (abs(weights).sum(axis=1) + abs(weights.sum(axis=1))).max() / 2
    return bool(largest <= _MAX_LOGIT) and not is_coded(net.graph)


def is_coded(graph: Graph) -> bool:
    """Whether some output spells its state in a binary code, whose logits are not the states'."""
    return not graph.heads.softmax and bool((graph.heads.widths > 1).any())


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

    def log_evidence(self) -> Floats:
        """log p(given | component) without any links, rows × components."""
        indicators = state_indicators(self.variables, self.given).astype(np.float64)
        return weighted_means(indicators, np.maximum(self._log_probs, LOG_ZERO).mT)

    def marginals(self) -> Floats:
        """Rows × state axis. With links, this goes through every combination."""
        if self.links is not None:
            totals = self._search([(len(self.variables), 2**62)], len(self.given))[2]
            return totals * (len(self.variables) / totals.sum(axis=1, keepdims=True))
        return self._held(weighted_means(self.weights, np.exp(self._log_probs))[:, None])[:, 0]

    def drawn_marginals(self, samples: int, target: float, seed: int) -> tuple[Floats, Floats]:
        """Estimates of `marginals` with nothing given, and each row's largest standard error.

        All rows take the same independent sets of quasi-random numbers: as many as make `samples`
        draws, and then more until the spread between the sets meets the `target`.
        """
        from sbn_pgm.inference.sequential import draw_marginals, over_rows

        # No probability has a deviation over ½, so 1 / target² draws are always ample.
        least, size = max(8, samples // _SET_SIZE), len(self.variables) + 1
        sets = max(least, int(target**-2) // _SET_SIZE)
        shifts = np.random.default_rng(seed).random((sets, size, 1))
        numbers = (uniforms(_SET_SIZE)(np.arange(size)) + shifts) % 1
        results = np.empty((len(self.given), self._starts[-1])), np.empty(len(self.given))
        over_rows(draw_marginals, self._exponentials, numbers, least, target, *results)
        return results

    def joint(self) -> Floats:
        """Without links: the probabilities of all combinations."""
        probs = self._held(np.exp(self._log_probs))
        table = np.ones((*probs.shape[:2], 1))
        for start, end in pairwise(self._starts):
            table = (table[..., None] * probs[..., None, start:end]).reshape(*probs.shape[:2], -1)
        return weighted_means(self.weights, table)

    def mode(self, patience: int = 1024) -> tuple[Ints, NDArray[np.bool_]]:
        """The most probable combinations, rows × variables, and whether each is proven the best.

        A round of the search takes at most `patience` steps for each variable.
        """
        size = len(self.variables)
        if self.links is None and self.weights.shape[1] == 1:
            logs = np.hsplit(self._held(self._log_probs)[:, 0], self._starts[1:-1])
            best = np.transpose([part.argmax(axis=1) for part in logs])
            return best, np.ones(len(best), dtype=bool)
        steps = size * np.clip(_SEARCH_VALUES // self.logits[0].size, 1, patience)
        # Most rows are proven at once. For the others, changing a variable or two at a time is the
        # quickest way to a good combination, which then prunes the last attempt at a proof.
        rounds = [(size, 16 * size), *((limit, steps) for limit in (1, 1, 2, 1, size))]
        return self._search(rounds, 0)[:2]

    def _search(self, rounds: list[Any], summed_rows: int) -> tuple[Ints, Any, Floats]:
        """The results of `search`, with totals for all rows or for none."""
        # Loading numba takes half a second, which most predictions do without.
        from sbn_pgm.inference.sequential import over_rows, search

        best, proven = np.zeros(self.given.shape, np.int64), np.zeros(len(self.given), dtype=bool)
        results = best, proven, np.zeros((summed_rows, self._starts[-1]))
        over_rows(search, self._exponentials, self.given.copy(), np.array(rounds), results)
        return results

    @cached_property
    def _exponentials(self) -> Any:
        from sbn_pgm.inference.sequential import exponentials

        rows, sizes, states = len(self.given), np.diff(self._starts), self._starts[-1]
        offsets = np.zeros((rows, states)) if self.offsets is None else self.offsets
        if sizes.max() > 2:
            offsets = offsets - np.maximum.reduceat(offsets, self._starts[:-1], 1).repeat(sizes, 1)
        links, order = self.links or (np.zeros((0, states)), np.arange(len(sizes)))
        most = 3 * _MAX_LOGIT
        logs = self.logits.clip(-most, most), offsets.clip(-most, most), links.clip(-most, most)
        return exponentials(self.weights, *logs, self._starts, order)

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *(variable.size for variable in self.variables)])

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
        if not (is_given := self.given[:, None] != MISSING).any():
            return probs
        indicators = state_indicators(self.variables, self.given[:, None])
        return np.where(is_given.repeat(np.diff(self._starts), axis=2), indicators, probs)


class Table(NamedTuple):
    """A posterior that lists all combinations, rows × those, and answers as a `Mixture` does."""

    variables: tuple[Variable, ...]
    probs: Floats

    def marginals(self) -> Floats:
        """Rows × state axis."""
        return self.probs @ state_indicators(self.variables, all_positions(self.variables))

    def joint(self) -> Floats:
        """Rows × combinations."""
        return self.probs

    def mode(self) -> tuple[Ints, bool]:
        """The most probable combinations, rows × variables, all of which are proven the best."""
        sizes = [variable.size for variable in self.variables]
        return np.transpose(np.unravel_index(self.probs.argmax(axis=1), sizes)), True


class Conditionals:
    """The distributions of some nodes in each component, which is a combination of `causes`.

    Args:
        net: The network.
        nodes: The nodes of the mixtures. A parent of one is an input, a cause, or linked to it.
        causes: The nodes whose states make the components.
        positions: Those states: components × causes if all rows share them, and otherwise
            rows × draws × 1 × causes.
        pinned: Those of the `nodes` that are certain to have their states as causes.
    """

    def __init__(
        self, net: Network, nodes: Ints, causes: Ints, positions: np.ndarray, pinned: Any = ()
    ) -> None:
        self._net, graph, is_pinned = net, net.graph, np.isin(nodes, pinned)
        self._variables: Any = tuple(map(graph.variable, nodes))
        sizes, free = graph.sizes[nodes], nodes[~is_pinned]
        self._heads = OutputHeads([*compress(self._variables, ~is_pinned)], not is_coded(graph))
        self._is_free, self._pins = ~is_pinned.repeat(sizes), None
        if is_pinned.any():
            states = positions[..., (nodes[:, None] == causes).argmax(axis=1)]
            self._pins = np.where(state_indicators(self._variables, states), 0, -np.inf)
        # A two-state variable has a unit for its second state alone.
        self._has_unit = self._is_free.copy()
        self._has_unit[(sizes.cumsum() - sizes)[sizes <= 2]] = False

        # The weights into the free nodes come from the inputs, the causes and each other.
        units, parents = graph.units_of(free), graph.edges[free].indices
        weights, self._biases = net.weights[units], net.biases[units - net.d]
        self._is_direct = bool((parents < graph.first_hidden).any())
        self._direct, self._links = fastest_form(weights[:, : net.d]), None
        is_parent = np.isin(causes, parents) & (causes >= graph.first_hidden)
        encoding = Encoding([*map(graph.variable, causes[is_parent])])
        of_causes = fastest_form(weights[:, graph.units_of(causes[is_parent])])
        self._logits = _sums(encoding.features(positions[..., is_parent]), of_causes)
        if np.isin(parents, np.setdiff1d(free, causes)).any():
            links = np.zeros((sizes.sum(), sizes.sum()))
            links[np.ix_(self._has_unit, self._has_unit)] = weights[:, units].toarray().T
            self._links = Links(links, np.argsort(graph.depths[nodes], kind="stable"))

    def mixture(self, weights: Floats, x: Floats, given: Ints) -> Mixture:
        """The mixture for the input values `x`, rows × completions × inputs. Each completion has
        components of its own."""
        is_shared, shifts = self._logits.ndim == 2 and x.shape[1] == 1, None
        if is_shared and not self._is_direct:
            return Mixture(self._variables, weights, self._shared, given, None, self._links)
        offsets = _sums(self._net.encoding.features(x), self._direct) + self._biases
        if is_shared and not self._net.is_layered:
            logs, shifts = self._shared, np.zeros((len(x), len(self._has_unit)))
            shifts[:, self._has_unit] = offsets[:, 0]
        else:
            logs = self._log_probs(offsets[:, :, None] + self._logits).reshape(*weights.shape, -1)
        return Mixture(self._variables, weights, logs, given, shifts, self._links)

    @cached_property
    def _shared(self) -> Floats:
        """The logits that all rows share. Where there are offsets, those hold the biases."""
        return self._log_probs(self._logits + (0 if self._is_direct else self._biases))[None]

    def _log_probs(self, logits: Floats) -> Floats:
        """[..., state axis], from the logits of the units of the nodes that are not pinned."""
        if self._pins is None:
            return self._heads.state_log_probs(logits)
        logs = self._pins.copy()
        logs[..., as_run(np.flatnonzero(self._is_free))] = self._heads.state_log_probs(logits)
        return logs


def _sums(values: Floats, weights: Any) -> Floats:
    """What the `values`, [..., parents], add to the logits of some units, [..., units]."""
    shape = values.shape[:-1]
    flat = values.reshape(math.prod(shape), values.shape[-1])
    return (flat @ weights.T).reshape(*shape, weights.shape[0])

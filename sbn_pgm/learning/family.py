"""The networks that `fit` chooses among: hidden layers, direct weights and links, with priors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.special import entr

from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.standardization import Standardization, standardization
from sbn_pgm.learning.starts import aligned_start
from sbn_pgm.model import Graph, Input, Network, Observations, Real, Variable, Wiring
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.observations import moments

__all__ = ["Candidate", "Family", "family_graph"]

_MAX_CONNECTIONS = 2**22


@dataclass(frozen=True)
class Candidate:
    """A network's connections, how it reads real inputs, and its priors."""

    hidden: tuple[int, ...] = ()
    direct: bool = True
    links: bool = False
    squashed: bool = False
    cauchy: bool = False
    """Whether the direct weights have Cauchy's distribution, rather than the normal one."""
    direct_scale: int = 0
    """This and the other scales are given as their moves from the first guess of `DEFAULTS`."""
    link_scale: int = 0
    hidden_scale: int = 0

    @property
    def structure(self) -> "Candidate":
        """The same network under the first priors."""
        return Candidate(self.hidden, self.direct, self.links, self.squashed)


class Family:
    """Turns the candidates for one table into values and priors.

    Args:
        rows: The training rows.
        seed: Fixes the random start of each structure.
        weight_scale: The user's standard deviation for every weight, in place of the candidates'.
        link_scale: Likewise, the scale of the links.
        start: The network to go on from. Its graph then stands for every structure.
    """

    def __init__(
        self,
        rows: Observations,
        seed: int,
        weight_scale: float | None = None,
        link_scale: float | None = None,
        start: Network | None = None,
    ) -> None:
        self.rows, self.start, self._seed = rows, start, seed
        self.weight_scale, self.link_scale = weight_scale, link_scale
        self.weights = cache(self._weights)
        self._standards: dict[bool, Standardization] = {}

    @cached_property
    def order(self) -> list[int]:
        """The order of the links: the least certain output first, whatever the columns' order."""
        keys = []
        for variable, y in zip(self.rows.outputs, self.rows.y.T, strict=True):
            tally = np.bincount(y - MISSING, self.rows.counts)[1:]
            keys.append((-entr(tally / (tally.sum() or 1)).sum().round(9), str(variable.name)))
        return sorted(range(len(keys)), key=keys.__getitem__)

    def _weights(self, structure: Candidate, is_exact: bool) -> Weights:
        """The values of a structure, from a random start. For an exact run they have trends, which
        are a part of the candidates' priors."""
        if self.start is not None:
            return Weights.of(self.start, self.rows)
        rows, order = self.rows, self.order if structure.links else ()
        inputs = tuple(map(_squashed, rows.inputs)) if structure.squashed else rows.inputs
        graph = family_graph(inputs, rows.outputs, structure.hidden, structure.direct, order)
        if structure.squashed not in self._standards:
            bare = family_graph(inputs, rows.outputs, [])
            self._standards[structure.squashed] = standardization(bare, rows)
        standard = self._standards[structure.squashed].with_hidden(graph)
        trends = _trends(graph, standard) if is_exact and self.weight_scale is None else None
        weights = Weights(graph, standard, trends).randomize(np.random.default_rng(self._seed))
        if is_exact and structure.hidden and not structure.direct and self.weight_scale != math.inf:
            # This needs only the outputs' rough covariances.
            sample = rows.take(slice(None, None, 1 + len(rows.y) // max(DEFAULTS.batch_rows)))
            weights.start = aligned_start(sample, graph.wiring, weights.start)
        return weights

    def scales(self, candidate: Candidate) -> tuple[float, float, float]:
        """Those of the direct weights, the links, and the weights into hidden units."""
        share = DEFAULTS.shared_direct if candidate.hidden else 1
        return (
            DEFAULTS.direct_scale.at(candidate.direct_scale) * share,
            self.link_scale or DEFAULTS.link_scale.at(candidate.link_scale),
            DEFAULTS.hidden_scale.at(candidate.hidden_scale),
        )

    def prior(self, candidate: Candidate, weights: Weights) -> WeightPrior:
        """The candidate's prior on the values of its `weights`."""
        wiring, (direct, link, hidden) = weights.wiring, self.scales(candidate)
        from_input = wiring.parents < wiring.starts[1]
        is_direct = from_input & (wiring.children >= wiring.starts[-2])
        scales = np.select([is_direct, from_input], [direct, hidden], DEFAULTS.later_scale)
        scales[from_input] *= weights.sizes[wiring.parents[from_input]]
        degrees = np.where(is_direct & candidate.cauchy, 1, np.inf)
        biases = np.full(wiring.size - wiring.connections, DEFAULTS.bias_scale)
        if self.weight_scale is not None:
            scales[:], biases[:] = self.weight_scale, np.inf
        if self.weight_scale is None or self.link_scale is not None:
            is_link = wiring.parents >= wiring.starts[-2]
            scales[is_link], degrees[is_link] = link, DEFAULTS.link_degrees
        # A trend is a standardised feature, whose spread is twice that of the states it adds to.
        scales = np.concatenate([scales, biases, scales[weights.trended] / 2])
        degrees = np.concatenate([degrees, np.full(len(biases), np.inf), degrees[weights.trended]])
        return WeightPrior(weights.centre, scales, degrees, float(self.rows.counts.sum()))


def family_graph(
    inputs: Sequence[Input],
    outputs: Sequence[Variable],
    hidden: Sequence[int],
    direct: bool = False,
    order: Sequence[int] = (),
) -> Graph:
    """Dense hidden layers between one-hot inputs and softmax outputs.

    Args:
        inputs: The input variables.
        outputs: The output variables.
        hidden: The widths of the hidden layers.
        direct: Whether the inputs feed the outputs too.
        order: The places of the outputs, if each is to be linked to those after it in this order.
    """
    heads = Encoding(outputs)
    widths = [Encoding(inputs).width, *hidden, heads.width]
    layers = [np.arange(*ends) for ends in pairwise(np.cumsum([0, *widths]))]
    blocks = [*pairwise(layers)] * bool(hidden) + [(layers[0], layers[-1])] * direct
    connections = sum(len(before) * len(after) for before, after in blocks)
    if (connections := connections + bool(len(order)) * heads.width**2 // 2) > _MAX_CONNECTIONS:
        raise TooLargeError(
            f"Expected at most {_MAX_CONNECTIONS:,} connections to train, got {connections:,}. "
            "Use fewer inputs, or fewer or narrower hidden layers."
        )
    units = sum(widths)
    keys = [(after[:, None] * units + before).ravel() for before, after in blocks]
    ranks = np.argsort(order)[heads.owners] if len(order) else np.zeros(0)
    children, parents = layers[-1][np.argwhere(ranks[:, None] > ranks).T]
    keys.append(children * units + parents)
    return Graph(Wiring(widths, *np.divmod(np.sort(np.concatenate(keys)), units)), inputs, outputs)


def _squashed(variable: Input) -> Input:
    if not isinstance(variable, Real) or variable.squash or variable.mean is None:
        return variable
    return replace(variable, squash=(variable.mean, DEFAULTS.squash_radius * variable.scale))


def _trends(graph: Graph, standard: Standardization) -> sparse.csr_array:
    """Connections × trends. An input whose states are numbers has a trend for each of its children,
    which adds the standardised number to the weight of each state."""
    wiring, numbers = graph.wiring, np.full(graph.wiring.units, np.nan)
    for variable, span in zip(graph.inputs, graph.encoding.slices, strict=True):
        if (
            isinstance(variable, Variable)
            and variable.size > 2
            and all(isinstance(state, int | float) for state in variable.states)
        ):
            states = np.array(variable.states, dtype=np.float64)
            mean, deviation = moments(states, standard.means[span] + 1e-12)
            # Where nearly all rows have one state, the deviation says nothing of a usual step.
            steps = (states - mean) / max(deviation, np.diff(np.sort(states)).min() / 2)
            numbers[span] = steps
    trended = np.flatnonzero(~np.isnan(numbers[wiring.parents]))
    parents = wiring.parents[trended]
    pairs = wiring.children[trended] * graph.node_count + graph.node_of[parents]
    keys, columns = np.unique(pairs, return_inverse=True)
    return sparse.csr_array((numbers[parents], (trended, columns)), (wiring.connections, len(keys)))

"""A candidate is a structure and the scales of its priors. A `Family` turns it into values."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import entr

from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.family import family_graph
from sbn_pgm.learning.parameterization import Parameterization, Weights
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.standardization import Standardization, standardization
from sbn_pgm.learning.starts import aligned_start
from sbn_pgm.model import Graph, Input, Network, Observations, Real, Variable
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.observations import moments

__all__ = ["Candidate", "Family", "Structure", "layer_scales"]


@dataclass(frozen=True)
class Structure:
    """The connections of a network, and how it reads real inputs."""

    hidden: tuple[int, ...] = ()
    direct: bool = True
    links: bool = False
    squashed: bool = False


@dataclass(frozen=True)
class Candidate:
    """A structure and its priors. Each scale is given as its moves from the first guess."""

    structure: Structure
    cauchy: bool = False
    """Whether the direct weights have Cauchy's distribution, rather than the normal one."""
    direct_moves: int = 0
    link_moves: int = 0
    hidden_moves: int = 0


class Family:
    """The networks and priors that `fit` chooses among, for one table.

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
        self._weights: dict[Structure, Weights] = {}
        self._standards: dict[bool, tuple[tuple[Input, ...], Standardization]] = {}

    @cached_property
    def order(self) -> list[int]:
        """The order of the links: the least certain output first, whatever the columns' order."""
        keys = []
        for variable, y in zip(self.rows.outputs, self.rows.y.T, strict=True):
            tally = np.bincount(y - MISSING, self.rows.counts)[1:]
            keys.append((-entr(tally / (tally.sum() or 1)).sum().round(9), str(variable.name)))
        return sorted(range(len(keys)), key=keys.__getitem__)

    def plain_weights(self, structure: Structure) -> Weights:
        """A value for each weight and bias of a structure, from a random start."""
        if self.start is not None:
            return Weights.of(self.start, self.rows)
        return self._random(*self._graph(structure))

    def weights(self, structure: Structure) -> Weights:
        """The same with trends, which are a part of the candidates' priors."""
        if structure not in self._weights:
            if self.start is None and self.weight_scale is None:
                graph, standard = self._graph(structure)
                weights = self._random(graph, standard, _trends(graph, standard))
            else:
                weights = self.plain_weights(structure)
            if (
                weights.is_random
                and structure.hidden
                and self.weight_scale != math.inf
                and not structure.direct
            ):
                weights.start = aligned_start(self._sample, weights.wiring, weights.start)
            self._weights[structure] = weights
        return self._weights[structure]

    def scales(self, candidate: Candidate) -> tuple[float, float, float]:
        """Those of the direct weights, the links, and the weights into hidden units."""
        share = DEFAULTS.shared_direct if candidate.structure.hidden else 1
        return (
            _moved(DEFAULTS.direct_scale, candidate.direct_moves) * share,
            self.link_scale or _moved(DEFAULTS.link_scale, candidate.link_moves),
            _moved(DEFAULTS.hidden_scale, candidate.hidden_moves),
        )

    def prior(self, candidate: Candidate, weights: Weights) -> WeightPrior:
        """The candidate's prior on the values of its `weights`."""
        count = float(self.rows.counts.sum())
        wiring, (direct, link, hidden) = weights.wiring, self.scales(candidate)
        from_input, from_output = (
            wiring.parents < wiring.starts[1],
            wiring.parents >= wiring.starts[-2],
        )
        is_direct = from_input & (wiring.children >= wiring.starts[-2])
        scales = np.select([is_direct, from_input], [direct, hidden], DEFAULTS.later_scale)
        scales[from_input] *= weights.sizes[wiring.parents[from_input]]
        degrees = np.where(is_direct & candidate.cauchy, 1, np.inf)
        biases = np.full(wiring.size - wiring.connections, DEFAULTS.bias_scale)
        if self.weight_scale is not None:
            scales[:], biases[:] = self.weight_scale, np.inf
        if self.weight_scale is None or self.link_scale is not None:
            scales[from_output], degrees[from_output] = link, DEFAULTS.link_degrees
        # A trend is a standardised feature, whose spread is twice that of the states it adds to.
        trended = weights.trended
        scales = np.concatenate([scales, biases, scales[trended] / 2])
        degrees = np.concatenate([degrees, np.full(len(biases), np.inf), degrees[trended]])
        return WeightPrior(weights.centre, scales, degrees, count)

    @property
    def _sample(self) -> Observations:
        """A start needs only the outputs' rough frequencies and covariances."""
        return self.rows.take(slice(None, None, 1 + len(self.rows.y) // max(DEFAULTS.batch_rows)))

    def _random(
        self, graph: Graph, standard: Standardization, trends: sparse.csr_array | None = None
    ) -> Weights:
        return Weights(graph, standard, trends).randomize(
            self._sample, np.random.default_rng(self._seed)
        )

    def _graph(self, structure: Structure) -> tuple[Graph, Standardization]:
        rows, order = self.rows, self.order if structure.links else ()
        if structure.squashed not in self._standards:
            inputs = tuple(map(_squashed, rows.inputs)) if structure.squashed else rows.inputs
            bare = family_graph(inputs, rows.outputs, [])
            self._standards[structure.squashed] = inputs, standardization(bare, rows)
        inputs, standard = self._standards[structure.squashed]
        graph = family_graph(inputs, rows.outputs, structure.hidden, structure.direct, order)
        return graph, standard.with_hidden(graph.wiring.widths[0], sum(structure.hidden))


def layer_scales(weights: Parameterization, prior: WeightPrior) -> tuple[float, ...]:
    """The median scale of the weights from each layer; infinite where there are none."""
    wiring = weights.wiring
    if prior.is_flat or not isinstance(weights, Weights):
        return (float(np.median(prior.scales)),) * (len(wiring.widths) - 1)
    layers, scales = wiring.layer_of(wiring.parents), prior.scales[: wiring.connections]
    groups = (
        scales[layers == layer]
        for layer in range(max(len(wiring.widths) - 1, layers.max(initial=0) + 1))
        if not layer or wiring.widths[layer]
    )
    return tuple(float(np.median(group)) if len(group) else math.inf for group in groups)


def _moved(guess: tuple[float, float], moves: int) -> float:
    return guess[0] * guess[1] ** moves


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
            states: Floats = np.array(variable.states, dtype=np.float64)
            mean, deviation = moments(states, standard.means[span] + 1e-12)
            # Where nearly all rows have one state, the deviation says nothing of a usual step.
            steps = (states - mean) / max(deviation, np.diff(np.sort(states)).min() / 2)
            numbers[span] = steps
    trended = np.flatnonzero(~np.isnan(numbers[wiring.parents]))
    parents = wiring.parents[trended]
    pairs = wiring.children[trended] * graph.node_count + graph.node_of[parents]
    keys, columns = np.unique(pairs, return_inverse=True)
    return sparse.csr_array((numbers[parents], (trended, columns)), (wiring.connections, len(keys)))

"""The average effect of each input on each output's probability, and its gradient.

An output's probability is the mean of π = p(state | its parents) over the states z of the nodes
that have children. Its derivative in the logit a of any unit is the mean of

    ∂π/∂a + (π − mean π) (z − p(z | its parents)),

where the second term is for the units of the output's ancestors. The states z are listed where
they are few, and otherwise drawn, with the same random numbers under every setting of the inputs.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from sbn_pgm.inference.sampling.forward import ForwardSampler
from sbn_pgm.learning.coefficients import reference_units
from sbn_pgm.model import Graph, Network, Real
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.named_weights import unit_labels
from sbn_pgm.model.variable import discrete

__all__ = ["Margins"]

_CHUNK = 2**14
"""Rows are taken in chunks of about this many cases, which are pairs of a row and a state z."""
_MOST_LISTED, _FEWEST_DRAWN, _MOST_DRAWN = 2**16, 2**15, 2**20
_DRAWS_PER_OBSERVATION = 8
"""With so many cases for each observation, the draws' error is a tenth of the standard error."""
_STEP = 1e-4
"""The step in the logits by which derivatives in a real input are taken."""


class Margins:
    """Means over some rows of the probabilities of the outputs' states, but the first ones.

    Args:
        graph: A graph with one-hot units and linear features.
        parameters: Its weights and biases.
        x: Rows × inputs, without gaps.
        shares: The weight of each row; they add up to 1.
        observations: The size of the training set, which says how precise draws must be.
    """

    def __init__(
        self, graph: Graph, parameters: Floats, x: Floats, shares: Floats, observations: float
    ) -> None:
        self._graph, self._x, self._shares = graph, x, shares
        self._net, self._d = Network.from_parameters(graph, parameters), graph.wiring.widths[0]
        self._weights = graph.wiring.matrix(parameters)[self._d :].toarray()
        self._inner = np.setdiff1d(graph.edges.indices, np.arange(graph.first_hidden))
        outputs = np.flatnonzero(~reference_units(graph) & (graph.node_of >= graph.first_output))
        self._outputs = list(zip(graph.node_of[outputs].tolist(), outputs.tolist(), strict=True))
        inputs = np.flatnonzero(~reference_units(graph)[: self._d])
        self.input_units = inputs.repeat(len(self._outputs))
        """For each effect in turn, the unit of its input."""
        ways = math.prod(graph.sizes[self._inner].tolist())
        drawn = int(np.clip(_DRAWS_PER_OBSERVATION * observations, _FEWEST_DRAWN, _MOST_DRAWN))
        draws = max(_DRAWS_PER_OBSERVATION, -(-drawn // len(x)))
        self.is_exact = ways <= max(draws, _MOST_LISTED // len(x))
        self._ways = ways if self.is_exact else draws

    def effects(self) -> tuple[pd.DataFrame, Floats]:
        """A labelled `estimate` for each effect, and its gradient in the parameters."""
        graph, (names, states) = self._graph, unit_labels(self._graph)
        reals = graph.units_of(np.flatnonzero(graph.encoding.is_real))
        slopes, found = dict(zip(reals, self._slopes(reals), strict=True)), []
        for node, variable in enumerate(graph.inputs):
            if isinstance(variable, Real):
                found.append(slopes[graph.unit_starts[node]])
            else:
                first, *others = (self._means((node, state))[0] for state in range(variable.size))
                found += [other - first for other in others]
        pairs = zip(self.input_units, itertools.cycle(self._outputs))
        labels = [(names[i], states[i], names[j], states[j]) for i, (_, j) in pairs]
        table = pd.DataFrame(
            labels, None, ["input", "input_state", "output", "output_state"], object
        )
        both = np.reshape(found, (len(table), graph.wiring.size + 1))
        return table.assign(estimate=both[:, -1]), both[:, :-1]

    def _slopes(self, reals: np.ndarray) -> Floats:
        """As `_means`, for the derivative in each of these real features.

        A feature moves the logits along its weights, so they are moved along a basis of those.
        """
        wiring, weights = self._graph.wiring, self._weights[:, reals]
        basis, mixing = np.linalg.qr(weights)
        shifts = _STEP * np.vstack([basis.T, -basis.T, np.zeros(len(self._weights))])
        means = self._means(shifts=shifts)
        up, down = np.split(means[:-1], 2)
        slopes = np.tensordot(mixing.T, (up - down) / (2 * _STEP), 1)
        # A weight also changes the direction itself, by which its unit's bias would matter.
        for slope, feature in zip(slopes, reals, strict=True):
            places = np.flatnonzero(wiring.parents == feature)
            slope[:, places] += means[-1][:, wiring.bias_index(wiring.children[places])]
        return slopes

    def _means(
        self, setting: tuple[int, int] | None = None, shifts: Floats | None = None
    ) -> Floats:
        """Shifts × outputs' states × the gradient and, last, the mean probability.

        Args:
            setting: An input and the position that it is set to in all rows.
            shifts: Small vectors, each of which is added to the logits in turn.
        """
        graph, wiring, d = self._graph, self._graph.wiring, self._d
        shifts = np.zeros((1, len(self._weights))) if shifts is None else shifts
        # For each unit, the derivatives in the weights from all units, and in its bias.
        totals = np.zeros((len(shifts), len(self._outputs), wiring.units - d, wiring.units + 1))
        means, inner = np.zeros(totals.shape[:2]), graph.units_of(self._inner) - d
        ancestors = [graph.ancestors(graph.parents(n))[graph.node_of[d:]] for n, _ in self._outputs]
        for features, states, logits, masses in self._cases(setting):
            residuals = states - self._probs(logits)[inner]
            for number, shift in enumerate(shifts):
                # To first order, this is how the shift changes the probabilities of the states.
                shares = masses * (1 + np.tensordot(shift[inner], residuals, 1))
                probs = self._probs(logits + shift[:, None, None])
                for place, (node, unit) in enumerate(self._outputs):
                    weighted, head = shares * probs[unit - d], graph.units_of([node]) - d
                    centred = weighted - shares * weighted.sum(axis=0) / shares.sum(axis=0)
                    above = ancestors[place][inner]
                    slopes = np.vstack([states[above] - probs[inner[above]], -probs[head]])
                    slopes[above.sum() + unit - d - head[0]] += 1
                    slopes[: above.sum()] *= centred
                    slopes[above.sum() :] *= weighted
                    total, units = totals[number, place], np.append(inner[above], head)
                    total[units, :d] += slopes.sum(axis=1) @ features
                    total[units[:, None], d + inner] += np.tensordot(slopes, states, ((1, 2),) * 2)
                    total[units, -1] += slopes.sum(axis=(1, 2))
                    means[number, place] += weighted.sum()
        parts = totals[..., wiring.children - d, wiring.parents], totals[..., -1], means[..., None]
        return np.concatenate(parts, axis=-1)

    def _cases(self, setting: tuple[int, int] | None) -> Iterator[tuple[Floats, ...]]:
        """For each chunk: its rows × features; the inner units' states and all logits, as units ×
        ways × rows; and each case's share of the mean."""
        graph, d, ways = self._graph, self._d, self._ways
        variables = [graph.variable(node) for node in self._inner.tolist()]
        inner, sampler = graph.units_of(self._inner), ForwardSampler(self._net, 0, self._inner)
        is_binary = (graph.sizes[graph.node_of[inner]] == 2)[:, None, None]
        span = max(1, _CHUNK // ways)
        for rows in (slice(start, start + span) for start in range(0, len(self._x), span)):
            x = self._x[rows].copy()
            if setting is not None:
                x[:, setting[0]] = setting[1]
            if self.is_exact:
                positions = all_positions(discrete(variables)).repeat(len(x), axis=0)
            else:
                draws = sampler.with_rng(np.random.default_rng(rows.start))
                positions = draws.draw(np.tile(x, (ways, 1)), self._inner)
            states = Encoding(variables).features(positions).T
            states = np.ascontiguousarray(states).reshape(len(inner), ways, len(x))
            features = graph.encoding.features(x)
            logits = np.tensordot(self._weights[:, inner], states, 1)
            logits += (self._weights[:, :d] @ features.T + self._net.biases[:, None])[:, None]
            masses = np.full((ways, len(x)), 1 / ways)
            if self.is_exact:
                probs = self._probs(logits)[inner - d]
                masses = np.where(states, probs, 1 - probs * is_binary).prod(axis=0)
            yield features, states, logits, masses * self._shares[rows]

    def _probs(self, logits: Floats) -> Floats:
        """The probability that each unit is on."""
        graph, probs = self._graph, expit(logits)
        for node in np.flatnonzero(graph.sizes[graph.first_hidden :] > 2).tolist():
            units = graph.units_of([graph.first_hidden + node]) - self._d
            probs[units] = softmax(logits[units], axis=0)
        return probs

"""Fitting a user's own graph, with hidden variables and gaps.

The likelihood is a product over *parts*: sets of nodes that hidden variables or gaps tie together.
Each part is fitted alone, so with complete rows every node is one small regression. A part with
hidden variables has several peaks, and is climbed from many starts.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csgraph

from sbn_pgm.errors import TooLargeError, listing
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.sampling.evidence import KEEP_STATES, Evidence
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.information import whitening
from sbn_pgm.learning.losses import Loss, table_loss
from sbn_pgm.learning.parameterization import Weights
from sbn_pgm.learning.polish import polish
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.standardization import Standardization
from sbn_pgm.learning.starts import random_start
from sbn_pgm.model import Graph, Input, Name, Observations, Prior, Variable
from sbn_pgm.model.arrays import Floats, Ints, distinct_rows
from sbn_pgm.model.coding import MISSING
from sbn_pgm.progress import progress_bar

__all__ = ["STARTS", "GraphFit", "graph_prior", "is_dear", "node_cells", "part_of", "users_graph"]

STARTS = 20
"""A peak that a quarter of all starts lead to is then missed once in 300 fits."""
_SEARCH_ROWS, _SEARCH_STEPS, _SEARCH_SCALE = 4096, 100, 10.0
"""The starts are tried on a sample of at most so many rows, for so many steps, and under a prior
that is no wider than this, since a weight that has run off to infinity never comes back."""
_FINALISTS, _NEGLIGIBLE, _SAME_PEAK, _HOPELESS = 3, 1e-4, 0.02, 10.0
"""So many of their peaks are finished on all rows. The others are differences in nats."""
_GUESS_COUNT = 2.0
"""The first guess at a node's scale counts for this many well-determined weights."""
_UPDATES, _STEPS, _SETTLED = 12, 6, 0.03
"""The scales are updated so often at most, each time after so many steps, until their logs change
by less than this."""
_DEAR_SECONDS = 0.2
"""Sums that are predicted to take longer, for as many rows as the starts get, give way to draws."""
_CHAINS, _SWEEPS, _ROUNDS = 2**13, 3, 12
"""The Gibbs chains, their sweeps in a round, and the rounds; hidden variables get more."""


def users_graph(edges: Any, hidden: Iterable[Name | Variable] | None, rows: Observations) -> Graph:
    """The graph of `fit(graph=edges, hidden=...)`. A bare hidden name is binary."""
    edges = getattr(edges, "edges", edges)
    pairs = [edge if isinstance(edge, str) else tuple(edge) for edge in _items(edges)]
    if bad := [edge for edge in pairs if isinstance(edge, str) or len(edge) != 2]:
        raise ValueError(f"Expected (parent, child) pairs as graph, got {bad[0]!r}.")
    variables = [v if isinstance(v, Input) else Variable(v) for v in _items(hidden)]
    try:
        graph = Graph.from_edges(pairs, rows.inputs, rows.outputs, variables)  # type: ignore[arg-type]
    except ValueError as error:
        hint = " A node must be listed in inputs, outputs or, if it has no column, hidden."
        raise ValueError(f"{error}{hint * str(error).startswith('Unknown')}") from None
    matters = graph.ancestors(np.arange(graph.first_output, graph.node_count))
    # A variable of one state has no unit, and so no connection. It is the model of a single class.
    matters = (matters | (graph.sizes == 1))[graph.first_hidden :]
    if idle := [v.name for v, kept in zip(graph.hidden, matters, strict=False) if not kept]:
        raise ValueError(
            f"Expected an edge from each hidden variable towards an output, but {listing(idle)} "
            "has none. With a graph, hidden lists names and not widths."
        )
    return graph


def graph_prior(weights: Weights, count: float, scale: float | None) -> WeightPrior:
    """A normal prior with that `scale` on the weights, or with a first guess at each node's."""
    graph, wiring, standard = weights.graph, weights.wiring, weights.standard
    scales = np.full(wiring.size, np.inf if scale else DEFAULTS.bias_scale)
    observed, spreads = _is_observed(graph), standard.spreads[wiring.parents]
    variances = observed * standard.variances[wiring.parents] / spreads**2
    norms = np.sqrt(np.bincount(wiring.children, variances).clip(1))[wiring.children]
    guesses = DEFAULTS.direct_scale.first / (norms * spreads)
    scales[: wiring.connections] = scale or np.where(observed, guesses, DEFAULTS.later_scale)
    return WeightPrior.normal(weights.centre, scales, count)


def is_dear(loss: Loss) -> bool:
    """Whether summing out takes so long that a fixed number of rounds of draws takes its place."""
    is_open = bool(loss.parameterization.graph.hidden or loss.rows.has_gaps.any())
    return is_open and loss.seconds > _DEAR_SECONDS * max(1, len(loss.rows.y) / _SEARCH_ROWS)


@dataclass(frozen=True)
class GraphFit:
    """Finds the most probable weights of a graph."""

    scale: float | None
    """The prior's standard deviation. By default each node's is chosen from the rows."""
    rng: np.random.Generator
    progress: bool | None = False

    def fit(self, weights: Weights, rows: Observations, input_prior: Prior | None) -> WeightPrior:
        """Move `weights.start` to the most probable values, and return their prior.

        After Ctrl-C it holds the best values so far. Gaps in the inputs are summed out under
        `input_prior`, which ties all nodes into one part.
        """
        if np.isnan(rows.x).any():
            prior = self._fit_part(weights, rows, input_prior)
        else:
            prior = self._fit_parts(weights, node_cells(weights.graph, rows), rows.counts)
        weights.start = _with_sorted_states(weights.graph, weights.start)
        return prior

    def _fit_parts(self, weights: Weights, cells: np.ndarray, counts: Floats) -> WeightPrior:
        graph, prior = weights.graph, graph_prior(weights, counts.sum(), self.scale)
        gaps, is_fitted = cells == MISSING, (graph.depths > 0) & (graph.sizes > 1)
        is_open = gaps.any(axis=0) & is_fitted
        _, labels = csgraph.connected_components((graph.edges * is_open).tocsr() > 0, False)
        weights.start = weights.start.copy()
        for label in np.unique(labels[is_fitted & ~gaps.all(axis=0)]):
            part, rows, places = part_of(weights, np.flatnonzero(labels == label), cells, counts)
            try:
                prior.scales[places] = self._fit_part(part, rows, None).scales
            finally:
                weights.start[places] = part.start
        return prior

    def _fit_part(
        self, weights: Weights, rows: Observations, input_prior: Prior | None
    ) -> WeightPrior:
        try:
            loss = table_loss(weights, rows, input_prior)
        except TooLargeError:
            if not (weights.graph.hidden or rows.has_gaps.any()):
                raise
            loss = None
        if loss is None or is_dear(loss):
            return self._fit_by_draws(weights, rows, input_prior)
        prior = graph_prior(weights, rows.counts.sum(), self.scale)
        if weights.graph.hidden:
            self._search_peaks(loss, weights, prior, input_prior)
        if self.scale is None:
            prior = _choose_scales(loss, weights, prior)
        tolerance = 1e-14 if self.scale else _NEGLIGIBLE / rows.counts.sum()
        weights.start = polish(loss, prior, weights.start, tolerance)
        return prior

    def _fit_by_draws(
        self, weights: Weights, rows: Observations, input_prior: Prior | None
    ) -> WeightPrior:
        """Where the sums are too dear, Gibbs chains fill the rows and those are fitted, in turn."""
        copies = np.ceil(_CHAINS * rows.counts / rows.counts.sum()).astype(int)
        graph, picks = weights.graph, np.arange(len(copies)).repeat(copies)
        findings, states = Findings.of_rows(graph, rows.x, rows.y), None
        weights.randomize(self.rng)
        for _ in range(_ROUNDS * (4 if graph.hidden else 1)):
            evidence = Evidence(weights.network(weights.start, input_prior), findings)
            if states is None:
                states = evidence.draw(picks, Path.FORWARD, 1, self.rng, KEEP_STATES).records[:, 0]
            evidence.advance(picks, states, _SWEEPS, self.rng)
            cells = np.hstack([states["x"], states["positions"][:, graph.first_hidden :]])
            prior = self._fit_parts(weights, cells, (rows.counts / copies)[picks])
        return prior

    def _search_peaks(
        self, loss: Loss, weights: Weights, prior: WeightPrior, input_prior: Prior | None
    ) -> None:
        """Move `weights.start` to the highest peak that random starts lead to."""
        rows, search, peaks = loss.rows, loss, {}
        if len(rows.y) > _SEARCH_ROWS:
            drawn = self.rng.multinomial(_SEARCH_ROWS, rows.counts / rows.counts.sum())
            search = table_loss(weights, rows.with_counts(drawn.astype(np.float64)), input_prior)
        count = search.rows.counts.sum()
        firm = WeightPrior.normal(prior.centre, prior.scales.clip(0, _SEARCH_SCALE), count)
        with progress_bar(STARTS, "Starts", self.progress) as bar:
            for _ in range(STARTS):
                start = random_start(weights.graph, weights.standard, self.rng)
                values = polish(search, firm, start, _NEGLIGIBLE / count, steps=_SEARCH_STEPS)
                peaks[count * firm.penalised(search, values)[0]] = values
                weights.start = peaks[min(peaks)]
                bar.update()
        nats, tolerance = np.sort(list(peaks)), _NEGLIGIBLE / rows.counts.sum()
        nats = nats[(np.diff(nats, prepend=-np.inf) > _SAME_PEAK) & (nats < nats[0] + _HOPELESS)]
        finals = [polish(loss, prior, peaks[key], tolerance) for key in nats[:_FINALISTS]]
        weights.start = min(finals, key=lambda values: prior.penalised(loss, values)[0])


def node_cells(graph: Graph, rows: Observations) -> Floats:
    """Rows × nodes, in which every hidden variable is missing."""
    return np.hstack([rows.x, np.full((len(rows.y), len(graph.hidden)), MISSING), rows.y])


def part_of(
    weights: Weights, nodes: Ints, cells: np.ndarray, counts: Floats
) -> tuple[Weights, Observations, Ints]:
    """Some nodes as a graph whose inputs are their other parents: its weights, its distinct rows
    of the `cells`, and where its values stand among those of the whole."""
    graph, variables = weights.graph, np.fromiter(weights.graph.variables, object)
    edges = [(parent, node) for node in nodes.tolist() for parent in graph.parents(node).tolist()]
    given = sorted({parent for parent, _ in edges}.difference(nodes.tolist()))
    is_hidden = (nodes < graph.first_output) & (cells[:, nodes] == MISSING).all(axis=0)
    sides = (list(variables[side]) for side in (given, nodes[~is_hidden], nodes[is_hidden]))
    part = Graph.from_edges([(variables[p].name, variables[c].name) for p, c in edges], *sides)

    units = graph.units_of([graph.node(variable.name) for variable in part.variables])
    wiring, inputs = part.wiring, part.wiring.widths[0]
    places = graph.wiring.places(units[inputs:], units)[wiring.children - inputs, wiring.parents]
    places = np.append(places, graph.wiring.bias_index(units[inputs:]))
    of_part = Weights(part, Standardization(*(field[units] for field in weights.standard)))
    of_part.start = weights.start[places]

    first, numbers = distinct_rows(cells := cells[:, [*given, *nodes[~is_hidden]]])
    x, y = np.hsplit(cells[first].astype(np.float64), [len(given)])
    totals = np.bincount(numbers, counts).astype(np.float64)
    return of_part, Observations(part.inputs, part.outputs, x, y.astype(np.int64), totals), places


def _choose_scales(loss: Loss, weights: Weights, prior: WeightPrior) -> WeightPrior:
    """The scale of each node's weights from observed parents that has the greatest *evidence*: the
    probability of the rows with the weights integrated out (MacKay, 1992).

    Its square is the sum of the squared weights over the number of weights that the rows determine.
    A weight counts towards that by the share of its prior's variance that the rows remove.
    """
    graph, guesses = weights.graph, prior.scales
    places = np.flatnonzero(_is_observed(graph))
    nodes = graph.node_of[graph.wiring.children[places]]
    for _ in range(_UPDATES if len(places) else 0):
        weights.start = values = polish(loss, prior, weights.start, tolerance=1e-5, steps=_STEPS)
        variances = whitening(loss, values, prior.precisions).power(2).sum(axis=1)
        determined = np.bincount(nodes, (1 - variances * prior.precisions)[places])
        squares, scales = np.bincount(nodes, (values / guesses)[places] ** 2), guesses.copy()
        scales[places] *= np.sqrt((squares + _GUESS_COUNT) / (determined + _GUESS_COUNT))[nodes]
        before, prior = prior, replace(prior, scales=scales)
        if np.abs(np.log(scales / before.scales)).max() < _SETTLED:
            break
    return prior


def _with_sorted_states(graph: Graph, values: Floats) -> Floats:
    """The same model, in which a hidden variable's later states favour its children's later ones.

    Any order fits as well. This one makes results agree from seed to seed, and a skill's second
    state the one that passes the items. Hidden parents are centred, so no other bias changes.
    """
    wiring, values = graph.wiring, np.append(values, 0)
    every, sizes = np.arange(wiring.units), graph.sizes[graph.node_of]
    ranks = np.where(sizes > 2, every - graph.unit_starts[graph.node_of] - (sizes - 1) / 2, 1)
    for node in graph.order[::-1].tolist():
        if graph.first_hidden <= node < graph.first_output and graph.sizes[node] > 1:
            units = graph.units_of([node])
            outgoing, incoming = wiring.places(every, units).T, wiring.places(units, every)
            places = np.c_[outgoing, incoming, wiring.bias_index(units)]
            pushes = values[outgoing] @ ranks
            sign = -1 if len(units) == 1 and pushes[0] < 0 else 1
            values[places] = sign * values[places[np.argsort(pushes)]]
    return values[:-1]


def _is_observed(graph: Graph) -> np.ndarray:
    """For each connection, whether its parent is an input or an output."""
    parents = graph.node_of[graph.wiring.parents]
    return (parents < graph.first_hidden) | (parents >= graph.first_output)


def _items(items: Any) -> list[Any]:
    """A list of the rows of a table, of the items of a collection, or of a single item."""
    items = items.to_numpy() if hasattr(items, "to_numpy") else items
    if items is None or isinstance(items, str) or not isinstance(items, Iterable):
        return [] if items is None else [items]
    return list(items)

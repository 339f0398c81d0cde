"""Where the components of a `Mixture` come from: a list of all of them, or draws."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from sbn_pgm.inference.completion import Completions, complete, count_completions
from sbn_pgm.inference.exact.choice import eliminating
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.layers.job import Route
from sbn_pgm.inference.exact.layers.tables import plan_table, prob_table
from sbn_pgm.inference.exact.planning import EXPONENTIAL, Device
from sbn_pgm.inference.exact.rows import log_prob_of_values
from sbn_pgm.inference.mixtures import (
    LOG_ZERO,
    MAX_LOGIT,
    Links,
    Mixture,
    TableMixture,
    normalised,
    state_indicators,
)
from sbn_pgm.inference.sampling.forward import fastest_form
from sbn_pgm.inference.sampling.posterior import Draws
from sbn_pgm.model import Graph, Network, Variable
from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.backend import off_and_on
from sbn_pgm.model.coding import MISSING, all_positions, combinations
from sbn_pgm.model.heads import OutputHeads

__all__ = ["SEARCH_START", "Components", "drawn_mixture", "split"]

_BATCH_VALUES = 2**21
"""The values in the largest array of one batch of rows, unless a single row needs more."""
_MAX_VALUES = 2**25
"""The most values in the largest array of a single row."""
_MAX_COMPLETIONS, _FEW_COMPLETIONS = 2**22, 1000
"""Where the gaps of all rows have more completions than the first, only few are listed in a row."""
SEARCH_START = 1e9
"""The operations that it is worth not to load the compiled search for the mode."""
_LOG_MAGNIFICATION = 8.0
"""Evidence may magnify the engine's absolute error by e to this before a row is computed again."""


class _Source(NamedTuple):
    """A layered network whose table of outputs gives the weights of the components."""

    net: Network
    plan: Route
    cost: float


class Components:
    """Exact mixtures over the outputs, in a network whose outputs feed no hidden unit between them.

    The components are the states of the hidden variables that feed the outputs or, where layers
    make that cheaper, the combinations of the outputs. Where inputs feed the outputs directly,
    there are components for each way to fill a row's missing inputs.

    Args:
        net: Any network.
        rows: How many rows there will be.
        goal: What the mixtures are for.
        device: A torch device for the layered engine.
        limits: Its `max_memory` and `max_cost`.
    """

    def __init__(self, net: Network, rows: int, goal: Goal, device: Device, **limits: Any) -> None:
        self._net, self._goal, self._device, self._limits = net, goal, device, limits
        graph = net.graph
        self._outputs = np.arange(graph.first_output, graph.node_count)
        self._states, self._source = sum(variable.size for variable in net.outputs), None
        self.count = self._size = self.cost = np.inf
        """The components of a row without gaps, its values, and the operations that it takes."""
        self.links = 0
        """The number of links between the outputs."""
        if net.is_layered and len(net.widths) > 2:
            nets = [net]
            if goal is not Goal.JOINT and 0 < net.widths[-2] <= 24:
                nets.append(_without_outputs(net))
            if sources := [source for part in nets if (source := self._planned(part, rows))]:
                self._source = source = min(sources, key=lambda source: source.cost)
                self.count = self._size = combinations(source.net.outputs)
                self._causes = np.arange(graph.first_output - net.widths[-2], graph.first_output)
                self.cost = source.cost
            return
        parents = graph.edges[self._outputs].indices
        self.links = int((parents >= graph.first_output).sum())
        self._causes = np.intersect1d(parents, np.arange(graph.first_hidden, graph.first_output))
        is_upstream = not graph.ancestors(self._causes)[self._outputs].any()
        if net.is_layered or (is_upstream and _can_link(net)):
            self.count = min(math.prod(graph.sizes[self._causes].tolist()), 2**200)
            columns = min(combinations(net.outputs), 2**200) if goal is Goal.JOINT else 0
            self._size = float(self.count * (self._states + columns))
            self.cost = EXPONENTIAL * self._size

    def mixtures(self, x: Floats, given: Ints) -> Iterator[tuple[Ints, Mixture]]:
        """Batches of row numbers with their mixtures. Rows with too many gaps are left out."""
        net = self._net
        counts = count_completions(net.encoding, net.compact_prior, x)
        counts[counts * (self._size + net.d) > _MAX_VALUES] = np.inf
        if counts[counts < np.inf].sum() > len(x) + _MAX_COMPLETIONS:
            counts[counts > _FEW_COMPLETIONS] = np.inf
        # The search and the draws along links read shared components, and add each row's offsets.
        is_shared = (self.links or self._goal is Goal.MODE) and (given == MISSING).all()
        # Rows with equally many completions go together, so that their arrays are rectangular.
        for count in np.unique(counts[counts < np.inf]).tolist():
            size = self.count + self._states if is_shared and count == 1 else self._size
            for rows in split(np.flatnonzero(counts == count), count * (size + net.d)):
                filled = complete(net.encoding, net.compact_prior, x[as_run(rows)])
                if self._source is not None:
                    yield rows, self._through_layers(self._source, filled, given[rows])
                elif mixture := self._with_direct_weights(filled, given[rows]):
                    yield rows, mixture

    def _planned(self, source: Network, rows: int) -> _Source | None:
        components = combinations(source.outputs)
        if components * self._states > 2 * _MAX_VALUES:
            return None
        batch = max(1, min(rows, _BATCH_VALUES // components))
        plan = (route := plan_table(source, batch, **self._limits)).plan
        weighing = EXPONENTIAL * components * (1 + (source is not self._net) * self._states / 4)
        if source is not self._net and self._goal is Goal.MODE:
            weighing += SEARCH_START / rows
        return _Source(source, route, plan.cost / batch + weighing) if plan.fits else None

    @cached_property
    def _logits(self) -> Floats:
        """`Mixture.logits` for the components that all rows share."""
        if self._source is not None and self._source.net is self._net:
            return TableMixture.components(self._net.outputs)
        biases = 0 if self._source is None else self._net.biases[-self._net.s :]
        return self._net.heads.state_log_probs(self._unit_logits + biases)[None]

    @cached_property
    def _unit_logits(self) -> Floats:
        """Combinations of the causes × output units, without their offsets and links."""
        causes: list[Any] = [*map(self._net.graph.variable, self._causes.tolist())]
        return _logits_given(self._net, self._outputs, self._causes, all_positions(causes))

    def _through_layers(self, source: _Source, filled: Completions, given: Ints) -> Mixture:
        """The mixture whose weights the layered engine computes."""
        net, kind = source.net, TableMixture if source.net is self._net else Mixture
        arguments = net, source.plan, filled.x, self._device
        if len(filled.x) == len(given) and (given == MISSING).all():
            # With nothing to weigh the table by, taking logs and undoing them would waste time.
            table = prob_table(*arguments)
            return kind(self._net.outputs, table, self._logits, given)
        logs = filled.average(np.log(prob_table(*arguments).clip(min=1e-300)))
        mixture = kind(self._net.outputs, logs, self._logits, given)
        evidence = mixture.log_evidence(given)
        # The table is accurate in absolute terms. That is too little for a row whose evidence
        # points to unlikely components, so those weights are computed again, each in its own right.
        magnification = evidence.max(axis=1) - logsumexp(logs + evidence, axis=1)
        if (doubtful := magnification > _LOG_MAGNIFICATION).any():
            wanted = (doubtful[:, None] & (evidence > LOG_ZERO))[filled.rows]
            cases, columns = np.nonzero(wanted)
            y, table = all_positions(net.outputs)[columns], np.full(wanted.shape, -np.inf)
            table[wanted] = log_prob_of_values(
                net, filled.x[cases], y, device=self._device, **self._limits
            ).log_probs
            logs[doubtful] = filled.average(table)[doubtful]
        return mixture.weighed(logs)

    def _with_direct_weights(self, filled: Completions, given: Ints) -> Mixture | None:
        """The mixture over the states of the causes, if their weights can be had well enough."""
        net, causes, weights = self._net, self._causes, np.ones((1, len(filled.x)))
        if ((net.graph.sizes[causes] == 2) & (net.graph.depths[causes] == 1)).all():
            # Such units are independent, and their product is a few times quicker than a plan.
            for probs in off_and_on(_offsets(net, causes, filled.x).T) if len(causes) else ():
                weights = (weights[:, None] * probs).reshape(-1, len(filled.x))
            weights = weights.T
        else:
            findings = Findings(np.arange(len(net.inputs)), filled.x)
            way = eliminating(net, findings, causes.tolist(), Goal.JOINT, **self._limits)
            if not way.plan.fits:
                return None
            weights = way.run(net.parameters).values
        has_evidence = (given != MISSING).any()
        if has_evidence and not weights.all():
            return None  # The evidence could point to a component whose weight has underflowed.
        offsets = _offsets(net, self._outputs, filled.x)
        links = _links(net, self._outputs, self._outputs) if self.links else None
        if len(filled.x) == len(given) and not net.is_layered:
            shifts = np.zeros((len(given), self._states))
            shifts[:, _states_of_units(net.graph, self._outputs, self._outputs)] = offsets
            mixture = Mixture(net.outputs, weights, self._logits, given, shifts, links)
            return mixture.weighed(np.log(weights)) if has_evidence else mixture
        ranks = np.arange(len(filled.rows)) - filled.starts[filled.rows]
        logs = np.full((len(given), ranks.max() + 1, weights.shape[1]), -np.inf)
        logits = np.zeros((*logs.shape, net.s))
        with np.errstate(divide="ignore"):
            logs[filled.rows, ranks] = filled.log_weights[:, None] + np.log(weights)
        logits[filled.rows, ranks] = offsets[:, None] + self._unit_logits
        logs = logs.reshape(len(given), -1)
        logits = net.heads.state_log_probs(logits.reshape(*logs.shape, net.s))
        return Mixture(net.outputs, logs, logits, given, links=links).weighed(logs)


def drawn_mixture(
    net: Network, draws: Draws, asked: Ints, given: Ints, seen: Ints, goal: Goal
) -> Mixture:
    """The mixture of the `asked` nodes whose components are posterior draws of all nodes.

    Wherever it can, a component gives a node its probabilities given the drawn parents, which vary
    much less than its state. A node that other evidence or answers depend on is *pinned* to that.

    Args:
        net: The network.
        draws: The draws.
        asked: The nodes of the mixture.
        given: Their positions in each row, where these were observed.
        seen: The nodes that any of the rows observes.
        goal: What the mixture is for. Only the search for the mode follows links.
    """
    graph, (rows, count) = net.graph, draws.log_weights.shape
    x, positions = draws.x.reshape(rows * count, -1), draws.positions.reshape(rows * count, -1)
    is_fixed = np.isin(np.arange(graph.node_count), seen)
    if goal is not Goal.MARGINALS:
        is_fixed |= graph.ancestors(asked)
        is_fixed[asked] = np.isin(asked, seen) | (goal is Goal.JOINT or not _can_link(net))
    is_pinned = graph.ancestors(np.unique(graph.edges[is_fixed].indices))
    # Hidden variables have no binary code, so they could not share the heads of such outputs.
    is_pinned[: graph.first_output if _is_coded(graph) else graph.first_hidden] = True
    variables: Any = tuple(map(graph.variable, asked))
    logs, links = np.empty((len(x), graph.sizes[asked].sum())), None
    if is_pinned[asked].any():
        states = positions[:, asked].astype(np.int64)
        states[:, asked < graph.first_hidden] = x[:, asked[asked < graph.first_hidden]]
        logs = np.where(state_indicators(variables, states), 0, -np.inf)
    if len(free := asked[~is_pinned[asked]]):
        parents = np.unique(graph.edges[free].indices)
        parents, is_free = parents[parents >= graph.first_hidden], np.isin(asked, free)
        if goal is Goal.MODE and np.isin(parents, free).any():
            parents, links = np.setdiff1d(parents, free), _links(net, asked, free)
        logits = _offsets(net, free, x) + _logits_given(net, free, parents, positions[:, parents])
        heads = OutputHeads([*compress(variables, is_free)], not _is_coded(graph))
        columns = as_run(np.flatnonzero(is_free.repeat(graph.sizes[asked])))
        logs[:, columns] = heads.state_log_probs(logits)
    weights, logs = normalised(draws.log_weights), logs.reshape(rows, count, -1)
    return Mixture(variables, weights, logs, given, links=links, drawn=draws.reads)


def split(rows: Ints, values_per_row: float) -> list[Ints]:
    """The rows in batches of a bounded number of values."""
    span = max(1, int(_BATCH_VALUES // values_per_row))
    return [rows[start : start + span] for start in range(0, len(rows), span)]


def _offsets(net: Network, nodes: Ints, x: Floats) -> Floats:
    """Cases × the units of `nodes`: their biases, and what the input values add to them."""
    units = net.graph.units_of(nodes)
    weights = fastest_form(net.weights[units][:, : net.d])
    return net.encoding.features(x) @ weights.T + net.biases[units - net.d]


def _logits_given(net: Network, nodes: Ints, parents: Ints, positions: Ints) -> Floats:
    """Cases × the units of `nodes`: what `parents` at these positions add to their logits."""
    graph, units = net.graph, net.graph.units_of(parents)
    owners = np.arange(len(parents)).repeat(np.diff(graph.unit_starts)[parents])
    states = units - graph.unit_starts[parents][owners] + (graph.sizes[parents][owners] == 2)
    values = (positions[:, as_run(owners)] == states).astype(np.float64)
    return values @ fastest_form(net.weights[graph.units_of(nodes)][:, units]).T


def _states_of_units(graph: Graph, nodes: Ints, free: Ints) -> Ints:
    """For each unit of the `free` ones among `nodes`, its state on the state axis of `nodes`."""
    sizes = graph.sizes[nodes]
    has_unit = np.isin(nodes, free).repeat(sizes)
    has_unit[(sizes.cumsum() - sizes)[sizes <= 2]] = False
    return np.flatnonzero(has_unit)


def _links(net: Network, nodes: Ints, free: Ints) -> Links:
    """The links between the `free` ones among `nodes`."""
    graph = net.graph
    units, states = graph.units_of(free), _states_of_units(graph, nodes, free)
    weights = np.zeros((graph.sizes[nodes].sum(),) * 2)
    weights[np.ix_(states, states)] = net.weights[units][:, units].toarray().T
    return Links(weights, np.argsort(graph.depths[nodes], kind="stable"))


def _can_link(net: Network) -> bool:
    """Whether the logits of this network can be taken apart into offsets, links and the rest."""
    weights = net.weights[:, net.d :]
    largest = (abs(weights).sum(axis=1) + abs(weights.sum(axis=1))).max() / 2
    return bool(largest <= MAX_LOGIT) and not _is_coded(net.graph)


def _is_coded(graph: Graph) -> bool:
    """Whether some output spells its state in a binary code, whose logits are not the states'."""
    return not graph.heads.softmax and bool((graph.heads.widths > 1).any())


def _without_outputs(net: Network) -> Network:
    """The network whose outputs are the units of the last hidden layer."""
    return Network(net.layers[:-1], net.inputs, map(Variable, net.hidden_names[-net.widths[-2] :]))

"""Exact posteriors of outputs, from a list of all the states of the hidden units that feed them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from sbn_pgm.inference.completion import complete, count_completions
from sbn_pgm.inference.exact.choice import eliminating
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.layers.tables import plan_table, prob_table
from sbn_pgm.inference.exact.planning import EXPONENTIAL
from sbn_pgm.inference.exact.rows import log_prob_of_values
from sbn_pgm.inference.job import BATCH_VALUES, MAX_VALUES, Job, split
from sbn_pgm.inference.mixtures import LOG_ZERO, Conditionals, Mixture, Table, can_link
from sbn_pgm.inference.sampling.forward import fastest_form
from sbn_pgm.inference.threads import in_blocks
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.backend import off_and_on
from sbn_pgm.model.coding import MISSING, all_positions, combinations

__all__ = ["SEARCH_START", "Components"]

_MAX_COMPLETIONS, _FEW_COMPLETIONS = 2**22, 1000
"""Where the gaps of all rows have more completions than the first, only few are listed in a row."""
SEARCH_START = 1e9
"""The operations that it is worth not to load the compiled search for the mode."""
_MAGNIFIED, _UNDERFLOW = 3e-4, 1e-250
"""Evidence that leaves less than the first of a row's weights magnifies the layered engine's
absolute error too much. Below the second it could point to a weight that has underflowed."""


class _Source(NamedTuple):
    """The nodes whose combinations are the components, and what a row's weights for them cost."""

    cost: float
    causes: Ints
    layers: tuple[Network, Any] | None = None
    """For the layered engine: a network with these as its outputs, and the route to its table."""


class Components:
    """The route for questions about outputs that feed no hidden unit between them.

    The components are the states of the hidden variables that feed the outputs or, where layers
    make that cheaper, the combinations of the outputs. Where inputs feed the outputs directly,
    there are components for each way to fill a row's missing inputs.
    """

    def __init__(self, job: Job) -> None:
        self._job, net, graph = job, job.net, job.net.graph
        outputs = np.arange(graph.first_output, graph.node_count)
        links, seen = graph.edges[outputs][:, outputs], job.findings.nodes[len(net.inputs) :]
        self.links, self.cost = links.nnz, math.inf
        """The number of links between the outputs, and the operations for a row without gaps."""
        if np.append(job.asked, seen).min() < graph.first_output:
            return
        # The evidence of an output with links into it is left to the search.
        self._seen = np.setdiff1d(seen, outputs[np.diff(links.indptr) > 0])
        nodes = np.append(job.asked, np.setdiff1d(outputs if self.links else seen, job.asked))
        self._nodes, self._states = nodes if self.links else job.asked, graph.sizes[nodes].sum()
        parents = np.unique(graph.edges[nodes].indices)
        causes = parents[(graph.first_hidden <= parents) & (parents < graph.first_output)]
        self._is_direct = bool((parents < graph.first_hidden).any())
        self._columns = float(self._states if self._is_direct else 1)
        """The values that a row needs for each component."""
        if job.goal is Goal.JOINT:
            self._columns = self._states + float(min(combinations(job.variables), 2**200))
        if not net.is_layered and (graph.ancestors(causes)[outputs].any() or not can_link(net)):
            return
        self._source = self._priced(causes, max(self._columns, self._states / 4))
        if net.is_layered and len(net.widths) > 2:
            loading = SEARCH_START / len(job.findings) if job.goal is Goal.MODE else 0
            if (table := self._priced(nodes, 1)).cost < self._source.cost + loading:
                self._source, self._columns = table, 1
        self.cost, self.count = self._source.cost, self._count(self._source.causes)
        self._is_table = self._source.causes is nodes

    def posteriors(self, chosen: NDArray[np.bool_], use: Callable[[Ints, Any], None]) -> None:
        """Call `use` on batches of the `chosen` rows, each with its `Mixture` or `Table`.

        Rows out of reach are left out. With links a mixture is over all outputs, and the asked ones
        come first.
        """

        def answer(rows: Ints) -> None:
            if posterior := self._posterior(rows):
                use(rows, posterior)

        job, net, size = self._job, self._job.net, self.count * self._columns
        counts = np.where(chosen, count_completions(net.encoding, net.compact_prior, job.x), np.inf)
        counts[counts * (size + net.d) > MAX_VALUES] = np.inf
        if counts[counts < np.inf].sum() > len(counts) + _MAX_COMPLETIONS:
            counts[counts > _FEW_COMPLETIONS] = np.inf
        # The search and the draws along links read shared components, and add each row's offsets.
        is_shared = (self.links or job.goal is Goal.MODE) and not job.has_evidence[chosen].any()
        # Rows with equally many completions go together, so that their arrays are rectangular.
        for count in np.unique(counts[counts < np.inf]).tolist():
            rows, is_light = np.flatnonzero(counts == count), is_shared and count == 1
            values = (self.count if is_light else size) + self._states + net.d
            if is_light and self._are_independent:
                in_blocks(answer, rows, values)
            else:
                # These may plan for all of the memory, and have products that BLAS spreads itself.
                for batch in split(rows, count * values):
                    answer(batch)

    def _count(self, causes: Ints) -> int:
        """Their combinations. Those of 200 causes are already out of reach."""
        return math.prod(sorted(self._job.net.graph.sizes[causes].tolist())[-200:])

    def _priced(self, causes: Ints, exponentials: float) -> _Source:
        """These causes, if a row takes so many `exponentials` for each of their combinations."""
        job, count = self._job, self._count(causes)
        if count * float(self._states) > min(2 * MAX_VALUES, job.limits["max_memory"] / 8):
            return _Source(math.inf, causes)
        cost = EXPONENTIAL * count * exponentials
        if not job.net.is_layered or (job.net.graph.depths[causes] == 1).all():
            return _Source(cost, causes)
        net, batch = _ending_in(job.net, causes), min(len(job.findings), -(-BATCH_VALUES // count))
        route = plan_table(net, batch, **job.limits)
        cost += route.plan.cost / batch if route.plan.fits else math.inf
        return _Source(cost, causes, (net, route))

    def _posterior(self, rows: Ints) -> Mixture | Table | None:
        job, x = self._job, self._job.x[as_run(rows)]
        filled = complete(job.net.encoding, job.net.compact_prior, x)
        if (weights := self._weights(filled.x)) is None:
            return None
        completions = filled.x[:, None]
        if len(filled.x) > len(x):
            # Completions that the prior rules out are absent, and a row's first fills their places.
            counts = np.bincount(filled.rows)[:, None]
            is_present = np.arange(counts.max()) < counts
            picks = filled.starts[:, None] + np.arange(counts.max()) * is_present
            weights = weights[picks] * (np.exp(filled.log_weights[picks]) * is_present)[..., None]
            weights = weights.reshape(len(x), -1) if self._is_direct else weights.sum(axis=1)
            completions = filled.x[picks if self._is_direct else picks[:, :1]]
        if ((y := job.positions(rows, self._seen)) != MISSING).any():
            evidence = self._of_seen.mixture(weights, completions, y).log_evidence()
            if (weights := self._weighed(weights, evidence, x)) is None:
                return None
        if not self._is_table:
            return self._of_asked.mixture(weights, completions, job.positions(rows, self._nodes))
        if self.count > (columns := combinations(job.variables)):
            weights = weights.reshape(len(x), columns, -1).sum(axis=2)
        return Table(job.variables, weights)

    def _weights(self, x: Floats) -> Floats | None:
        """p(component | x), if it can be had within the limits."""
        net, (_, causes, layers) = self._job.net, self._source
        if layers is not None:
            return prob_table(*layers, x, self._job.device)
        if self._are_independent:
            # The product of such units is a few times quicker than a plan.
            units, weights = net.graph.units_of(causes), np.ones((1, len(x)))
            logits = fastest_form(net.weights[units][:, : net.d]) @ net.encoding.features(x).T
            for probs in off_and_on(logits + net.biases[units - net.d, None]):
                weights = (weights[:, None] * probs).reshape(-1, len(x))
            return weights.T
        findings = Findings(np.arange(len(net.inputs)), x)
        way = eliminating(net, findings, causes.tolist(), Goal.JOINT, **self._job.limits)
        return way.run(net.parameters).values if way.plan.fits else None

    def _weighed(self, weights: Floats, evidence: Floats, x: Floats) -> Floats | None:
        """The posterior weights, from log p(evidence | component), if they can be trusted."""
        weights = weights * np.exp(evidence - evidence.max(axis=1, keepdims=True))
        totals = weights.sum(axis=1)
        if self._source.layers is None and totals.min() < _UNDERFLOW:
            return None
        if self._source.layers is not None and (doubtful := totals < _MAGNIFIED).any():
            # The table is accurate in absolute terms. That is too little for a row whose evidence
            # points to unlikely components, so those are computed again, each in its own right.
            source, device, logs = self._source.layers[0], self._job.device, evidence[doubtful]
            rows, columns = np.nonzero(logs > LOG_ZERO)
            cases = x[doubtful][rows], all_positions(source.outputs)[columns]
            exact = log_prob_of_values(source, *cases, device=device, **self._job.limits)
            logs[rows, columns] += exact.log_probs
            weights[doubtful], totals[doubtful] = softmax(logs, axis=1), 1
        return weights / totals[:, None]

    @cached_property
    def _are_independent(self) -> bool:
        """Whether the causes are binary units that read the inputs alone."""
        graph, (_, causes, layers) = self._job.net.graph, self._source
        return layers is None and ((graph.sizes[causes] == 2) & (graph.depths[causes] == 1)).all()

    @cached_property
    def _of_asked(self) -> Conditionals:
        return self._conditionals(self._nodes)

    @cached_property
    def _of_seen(self) -> Conditionals:
        return self._conditionals(self._seen)

    def _conditionals(self, nodes: Ints) -> Conditionals:
        net, causes = self._job.net, self._source.causes
        variables: list[Any] = [*map(net.graph.variable, causes)]
        return Conditionals(net, nodes, causes, all_positions(variables), pinned=causes)


def _ending_in(net: Network, nodes: Ints) -> Network:
    """The network whose outputs are these nodes of one layer."""
    graph, depth = net.graph, net.graph.depths[nodes[0]]
    if np.array_equal(nodes, range(graph.first_output, graph.node_count)):
        return net
    (weight, bias), units = net.layers[depth - 1], graph.units_of(nodes) - net.wiring.starts[depth]
    variables: list[Any] = [*map(graph.variable, nodes)]
    layers: list[Any] = [*net.layers[: depth - 1], (weight[units], bias[units])]
    return Network(layers, net.inputs, variables, net.compact_prior)

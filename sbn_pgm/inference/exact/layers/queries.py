"""A posterior in a layered network, from tables over the inputs that matter."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from sbn_pgm.inference.exact.arithmetic import Log
from sbn_pgm.inference.exact.layers.engine import log_probs
from sbn_pgm.inference.exact.layers.job import Evaluation
from sbn_pgm.inference.exact.layers.outputs import Grid
from sbn_pgm.inference.exact.layers.sections import Sections
from sbn_pgm.inference.exact.layers.tables import plan_table
from sbn_pgm.inference.exact.planning import Tick, capped
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.backend import Array, logsumexp, to_numpy
from sbn_pgm.model.coding import MISSING, combinations, flat_index

__all__ = ["LayeredQuery"]


class LayeredQuery:
    """The joint of the `asked` nodes, given the positions of some and the likelihoods of some.

    A table has a row for each state of the inputs that the prior allows, and a column for each of
    the asked outputs. Each state of the open hidden units is a table of its own, with them as
    further evidence. The `options` are those of the `Job`.
    """

    def __init__(
        self,
        net: Network,
        asked: Sequence[int],
        given: Mapping[int, int],
        soft: Mapping[int, Floats],
        **options: Any,
    ) -> None:
        self._net, self._asked, self._given, self._soft, graph = net, asked, given, soft, net.graph
        named = np.array(sorted({*asked, *given, *soft}), dtype=np.int64)
        sides = np.split(named, named.searchsorted([graph.first_hidden, graph.first_output]))
        inputs, hidden, outputs = (side.tolist() for side in sides)
        self._units = {node: node - graph.first_hidden + net.d for node in hidden}
        self._open = [node for node in hidden if node not in given]
        places = sides[2] - graph.first_output
        self._grid = Grid(
            net.heads.select(places.tolist()),
            [given.get(node, MISSING) for node in outputs],
            {outputs.index(node): soft[node] for node in outputs if node in soft},
            [outputs.index(node) for node in outputs if node not in asked],
        )
        sections = Sections.of(graph, places, self._units.values())
        self._inputs = sorted({*net.encoding.owners[sections.needed[: net.d]].tolist(), *inputs})
        self._known = {node: given[node] for node in inputs if node in given}
        rows = net.compact_prior.support_size(self._inputs, self._known)
        options["repeats"] = capped(2 ** len(self._open) + bool(self._open))
        self._route = plan_table(net, rows, sections, self._grid.count, self._known, **options)
        self.plan = self._route.plan

    def run(self, parameters: Array, tick: Tick) -> tuple[Floats, Floats]:
        """As one row of an elimination: the log of the evidence, and the posterior."""
        net, asked, soft = self._net, self._asked, self._soft
        x, log_prior = net.compact_prior.support(self._inputs, self._known)
        with np.errstate(divide="ignore"):
            log_prior = sum(
                (np.log(soft[n])[x[:, n]] for n in self._inputs if n in soft), log_prior
            )
        x, log_prior = x[log_prior > -np.inf], log_prior[log_prior > -np.inf]
        if not len(x):
            return np.full(1, -np.inf), np.empty((1, 0))
        features = net.encoding.features(x)

        def log_joint(states: Mapping[int, int], log_evidence: float) -> Floats:
            """log p(x, asked outputs, evidence, `states` of hidden nodes), inputs × columns."""
            observed = {unit: states[node] for node, unit in self._units.items() if node in states}
            evaluation = Evaluation(self._route.job, parameters, self._grid, tick, observed)
            references = partial(_references, log_prior=log_prior, log_evidence=log_evidence)
            logs = log_probs(self._route, evaluation, features, references=references)
            return to_numpy(logs) + log_prior[:, None]

        # Errors are judged against the whole evidence. With a likelihood on a hidden unit that is
        # not known in advance, so each table must then be accurate by itself.
        log_evidence = -np.inf
        if self._open and not soft.keys() & self._open:
            log_evidence = logsumexp(log_joint(self._given, -np.inf).ravel()).item()
        hidden = [node for node in self._open if node in asked]
        inputs = [node for node in self._inputs if node in asked]
        variables: list[Any] = [net.inputs[node] for node in inputs]
        rows = flat_index(variables, x[:, inputs])
        joint = np.full((*[2] * len(hidden), combinations(variables), self._grid.count), -np.inf)
        for values in product((0, 1), repeat=len(self._open)):
            states = dict(zip(self._open, values, strict=True))
            weights = np.array([soft[node][states[node]] for node in self._open if node in soft])
            if weights.all():
                logs = log_joint({**self._given, **states}, log_evidence) + np.log(weights).sum()
                cells = tuple(map(states.__getitem__, hidden))
                joint[cells] = Log().add_at(joint[cells], rows, logs)
        axes = [*hidden, *inputs, *sorted(node for node in asked if node >= net.graph.first_output)]
        joint = joint.reshape(net.graph.sizes[axes])
        probs = np.exp(joint - (peak := joint.max())).transpose([*map(axes.index, asked)])
        return np.log([probs.sum()]) + peak, probs.reshape(1, -1) / probs.sum()


def _references(logs: Floats, log_prior: Floats, log_evidence: float) -> Floats:
    """For each row of a table, the log of the probability that its error is judged against. The
    error need be small only against the total of all rows under the prior, or a larger evidence."""
    totals = Log().sum(logs, 1)
    log_evidence = max(log_evidence, np.logaddexp.reduce(totals + log_prior))
    return np.maximum(totals, log_evidence - np.log(len(totals)) - log_prior)

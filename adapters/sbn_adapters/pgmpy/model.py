"""The class of the models that we hand out: pgmpy's own, less its traps for large networks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy import predicting
from sbn_adapters.pgmpy.callers import is_for_gibbs, mend_engine
from sbn_adapters.pgmpy.nodes import ADDED, MARKS, Nodes
from sbn_adapters.pgmpy.ordering import ancestors, plan_query
from sbn_adapters.pgmpy.tables import Node, States, double_precision, family_of, plain_cpd, table_of
from sbn_pgm.errors import TooLargeError, listing, unknown
from sbn_pgm.model.arrays import Floats

__all__ = ["Model", "posterior"]

_MAX_TREE_NODES = 400
"""pgmpy takes quadratic time for a junction tree: seconds for this many nodes."""
_MAX_GIBBS_STATES, _LEAST_GIBBS_ENTRY = 2**18, 1e-9


class Model(DiscreteBayesianNetwork):
    """A `DiscreteBayesianNetwork` that differs from pgmpy's only where that is slow or wrong."""

    is_checked = False
    """Whether this is the part, for one query, of a model that has passed `check_model`."""
    _places: Mapping[Node, int] = {}

    predict = predicting.predict
    predict_probability = predicting.predict_probability

    @classmethod
    def of(cls, cpds: Iterable[TabularCPD]) -> "Model":
        """The model of these tables, in linear time. The caller rules out cycles."""
        model = cls()
        model.cpds = list(cpds)
        model.add_nodes_from(cpd.variable for cpd in model.cpds)
        edges = ((parent, cpd.variable) for cpd in model.cpds for parent in cpd.variables[1:])
        # pgmpy's own method searches the graph for a cycle at every edge.
        nx.DiGraph.add_edges_from(model, edges, weight=None)
        return model

    @property
    def cpds(self) -> list[TabularCPD]:
        """The tables."""
        return _for_gibbs(self._cpds) if is_for_gibbs() else self._cpds

    @cpds.setter
    def cpds(self, cpds: list[TabularCPD]) -> None:
        self._cpds = cpds

    def get_cpds(self, node: Any = None) -> Any:
        """As in pgmpy, but without a search through all tables."""
        if node is None or node not in self:
            return super().get_cpds(node)
        # `cpds` is a public list, so a remembered place is checked before it is trusted.
        place = self._places.get(node, len(self._cpds))
        if place >= len(self._cpds) or self._cpds[place].variable != node:
            self._places = {cpd.variable: i for i, cpd in reversed(list(enumerate(self._cpds)))}
        return self._cpds[self._places[node]] if node in self._places else None

    def copy(self) -> "Model":
        """As in pgmpy, but of this class, with `graph`, and in linear time."""
        twin = self._part(self)
        twin.cpds = [cpd.copy() for cpd in self.cpds]
        return twin

    def get_ancestors(self, nodes: Any) -> set[Node]:
        """As in pgmpy, but in linear time."""
        if isinstance(nodes, list) and all(node in self for node in nodes):
            return ancestors(self.pred, nodes)
        return super().get_ancestors(nodes)

    def get_ancestral_graph(self, nodes: Any) -> "Model":
        """As in pgmpy, but no view, which would slow down every step of a query."""
        return self._part(self.get_ancestors(nodes))

    def check_model(self) -> bool:
        """As in pgmpy, whose engines call this when they are made."""
        mend_engine()
        return self.is_checked or super().check_model()

    def to_directed(self, as_view: bool = False) -> Any:
        """As in NetworkX. `CausalInference` calls this when it is made."""
        mend_engine()
        return super().to_directed(as_view)

    def to_junction_tree(self) -> Any:
        """As in pgmpy, but of a known size, and also if the graph is not connected."""
        if len(self) > _MAX_TREE_NODES:
            raise TooLargeError(
                f"The limit for a junction tree is {_MAX_TREE_NODES} nodes, and the model has "
                f"{len(self):,}. VariableElimination gives the same answers."
            )
        plan = plan_query(map(family_of, self.cpds))
        plan.check(10, 2**28, "VariableElimination gives the same answers, and needs no tree.")
        network = self.to_markov_model()
        network.triangulate(order=[node for node in plan.order if self.degree[node]], inplace=True)
        network.add_edges_from(
            pairwise([min(c, key=str) for c in nx.connected_components(network)])
        )
        return network.to_junction_tree()

    def get_state_probability(
        self, states: Mapping[Any, Any], seconds: float = 300, max_memory: float = 2**31
    ) -> float:
        """As in pgmpy, but by elimination rather than a sum over all other nodes' states.

        pgmpy only gives posteriors, so the observed nodes get one more parent, a fair coin. On
        tails they are sure to be as observed, so the posterior odds of heads are p(states).
        """
        coin, sides, tables = object(), ["tails", "heads"], []
        certain = {node: self._certainty(node, state) for node, state in states.items()}
        cpds = Nodes(self).cpds
        for node in ancestors(self.pred, states):
            family, table = family_of(cpds[node]), table_of(cpds[node])
            if node in states:
                family[coin] = sides
                table = np.dstack(np.broadcast_arrays(certain[node], table))
            tables.append((family, table))
        tables.append(({coin: sides}, np.full(2, 0.5)))
        tails, heads = posterior(tables, [coin], states, seconds, max_memory)
        return float(heads / tails)

    def do(self, nodes: Any, inplace: bool = False) -> "Model":
        """As in pgmpy, but only where an export's edges are causes, or on its inputs."""
        nodes = [nodes] if isinstance(nodes, str | int) else list(nodes)
        marks = self.graph.get(MARKS, {})
        roles = Nodes(self).roles if marks and nodes else {}
        for node in nodes:
            if roles.get(node) in ADDED or not marks.get(node, {}).get("causes", True):
                raise ValueError(
                    f"Cannot set {node!r} by do: the edges into it are not its causes. Inputs can "
                    "always be set. construct_from_pgmpy and fit(graph=) keep your own edges, and "
                    "to_pgmpy(net, hidden=True) keeps the hidden causes that outputs share."
                )
        model = self if inplace else self.copy()
        for node in (node for node in nodes if roles.get(node) == "input"):
            # Edges among inputs are no causes either, so the others keep their joint distribution.
            if followers := [
                n for n in model.succ[node] if roles.get(n, "prior") in ("input", "prior")
            ]:
                model._split(node, followers)
        return DiscreteBayesianNetwork.do(model, nodes, inplace=True)

    def intervened(self, do: Mapping[Any, Any], soft: Iterable[TabularCPD] = ()) -> "Model":
        """A copy whose nodes in `do` are sure of their states, and in `soft` have those tables."""
        tables = {node: self._certainty(node, state) for node, state in do.items()}
        tables |= {cpd.variables[0]: table_of(cpd) / table_of(cpd).sum() for cpd in soft}
        model = self.do(tables)
        for node, table in tables.items():
            cpd = model.get_cpds(node)
            cpd.values = plain_cpd({node: cpd.state_names[node]}, table).values
        return model

    def simulate(
        self,
        n_samples: int = 10,
        do: Any = None,
        evidence: Any = None,
        virtual_evidence: Any = None,
        virtual_intervention: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """As in pgmpy, which would take an intervention as evidence on a node without parents."""
        model = self.intervened(do or {}, virtual_intervention or ())
        return DiscreteBayesianNetwork.simulate(
            model, n_samples, do, evidence, virtual_evidence, None, *args, **kwargs
        )

    def _certainty(self, node: Any, state: Any) -> Any:
        """A column that is 1 for the state of the node, and 0 for its others."""
        if state not in (states := self.get_cpds(node).state_names[node]):
            raise unknown(f"state of {node!r}", state, states)
        return np.eye(len(states), 1, -list(states).index(state))

    def _split(self, node: Node, followers: list[Node]) -> None:
        """Let a latent twin keep the part of an input in the prior, for the `followers`."""
        twin = f"input_natural_{node}"
        for name in node, *followers:
            cpd = self.get_cpds(name)
            family = {twin if n == node else n: cpd.state_names[n] for n in cpd.variables}
            if name != node:
                self.remove_edge(node, name)
                del self.cpds[self._places[name]]
            self.cpds.append(cpd := plain_cpd(family, table_of(cpd)))
            self.add_node(cpd.variable)
            self.add_edges_from((parent, cpd.variable) for parent in cpd.variables[1:])
        self.latents |= {twin}

    def _part(self, nodes: Any) -> "Model":
        """The graph of `nodes`, which include their own ancestors, without tables."""
        part = Model()
        part.graph.update(self.graph)
        for node, attributes in self.nodes(data=True):
            if node in nodes:
                # Roles, such as "latents", are kept in sets that pgmpy changes in place.
                roles = {"roles": set(attributes["roles"])} if "roles" in attributes else {}
                part.add_nodes_from([(node, attributes | roles)])
        nx.DiGraph.add_edges_from(part, self.in_edges(part, data=True))
        return part


def posterior(
    tables: Sequence[tuple[States, Floats]], variables: list[Node], evidence: Any, *limits: Any
) -> Floats:
    """p(variables | evidence) under valid tables, in float64, within the `limits` of a plan."""
    plan = plan_query((family for family, _ in tables), variables, evidence).check(*limits)
    with double_precision():
        model = Model.of(plain_cpd(family, table) for family, table in tables)
        model.is_checked = True
        return plan.run(VariableElimination(model), dict(evidence))


def _for_gibbs(cpds: list[TabularCPD]) -> list[TabularCPD]:
    """The tables with numbered states: Gibbs would take position 1 for the state called 1."""
    if math.prod(len(cpd.values) for cpd in cpds) > _MAX_GIBBS_STATES:
        raise TooLargeError(
            f"GibbsSampling lists every combination of all nodes, and the limit is "
            f"{_MAX_GIBBS_STATES:,}. Use simulate or sbn.sample."
        )
    if stuck := [cpd.variable for cpd in cpds if cpd.values.min() < _LEAST_GIBBS_ENTRY]:
        raise ValueError(
            f"GibbsSampling would not mix, since the tables of {listing(stuck)} all but rule out "
            "some states. Use simulate or sbn.sample."
        )
    scopes = (zip(cpd.variables, cpd.cardinality, strict=True) for cpd in cpds)
    return [
        plain_cpd({name: range(size) for name, size in scope}, table_of(cpd))
        for cpd, scope in zip(cpds, scopes, strict=True)
    ]

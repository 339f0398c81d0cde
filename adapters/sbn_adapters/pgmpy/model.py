"""The class of the models that we hand out: pgmpy's own, less its traps for large networks."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import CausalInference, Inference, VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.sampling import GibbsSampling

from sbn_adapters.pgmpy.callers import locals_of
from sbn_adapters.pgmpy.factors import QueryCPD
from sbn_adapters.pgmpy.ordering import check_default_order
from sbn_adapters.pgmpy.tables import MAX_ENTRIES, one_hot, plain_cpd, values_of
from sbn_pgm.errors import TooLargeError

__all__ = ["Model"]

_TO_CUT = "_nodes_to_cut_off"
"""Where a `CausalInference` holds the `do` nodes of its query, until it has made its engine."""


class Model(DiscreteBayesianNetwork):
    """A `DiscreteBayesianNetwork` that differs from pgmpy's only where that is slow or wrong."""

    _places: Mapping[Hashable, int] = {}

    @classmethod
    def of(cls, cpds: Iterable[TabularCPD], latents: Iterable[Hashable] = ()) -> "Model":
        """The model of these tables, in linear time. The caller rules out cycles."""
        model = cls()
        model.cpds = list(cpds)
        model.add_nodes_from(cpd.variable for cpd in model.cpds)
        edges = ((parent, cpd.variable) for cpd in model.cpds for parent in cpd.variables[1:])
        # pgmpy's own method searches the graph for a cycle at every edge.
        nx.DiGraph.add_edges_from(model, edges, weight=None)
        model.latents = set(latents)
        return model

    @property
    def cpds(self) -> list[TabularCPD]:
        """The tables. `GibbsSampling` gets them with numbered states, since it works in positions.

        It would take position 1 for the state called 1, which may be the first.
        """
        if locals_of(GibbsSampling._get_kernel_from_bayesian_model, depth=2) is None:
            return self._cpds
        return [_numbered(cpd) for cpd in self._cpds]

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
        twin = self._part(Model(), self)
        twin.cpds = [cpd.copy() for cpd in self.cpds]
        return twin

    def get_ancestral_graph(self, nodes: Any) -> "Model":
        """As in pgmpy, whose queries start here and then assign the `cpds` that they need."""
        part = _QueryModel()
        part.kept = nodes
        return self._part(part, self.get_ancestors(nodes))

    def simulate(self, n_samples: int = 10, do: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in pgmpy, which would wait for a state in `do` to turn up, however rare it is."""
        model = self.do(list(do)) if do else self
        for node, state in (do or {}).items():
            cpd = model.get_cpds(node)
            certain = one_hot(np.array([cpd.get_state_no(node, state)]), cpd.variable_card)
            cpd.values = plain_cpd({node: cpd.state_names[node]}, certain).values
        return DiscreteBayesianNetwork.simulate(model, n_samples, do, *args, **kwargs)

    def predecessors(self, node: Any) -> Iterator[Any]:
        """As in pgmpy, whose `CausalInference.query` adjusts for these parents of each `do` node.

        It would average over a parent that is in `do` itself, drop any other evidence, and stop at
        a latent one. So it gets no parents, and `check_model` cuts their edges for its engine.
        """
        query = locals_of(CausalInference.query, depth=2)
        if query is None:
            return super().predecessors(node)
        if query["inference_algo"] is VariableElimination:
            vars(query["self"])[_TO_CUT] = list(query["do"])
            return iter(())
        # `BeliefPropagation` keeps to the model that it was given, so it has to adjust.
        do, evidence = set(query["do"]), set(query["evidence"])
        adjusted = {parent for own in do for parent in self.pred[own]} - do
        effects = set().union(*(nx.descendants(self, own) for own in do))
        if adjusted and (evidence - adjusted or adjusted & effects):
            raise ValueError(
                "pgmpy's CausalInference would answer this query wrongly by belief propagation. "
                "Leave out inference_algo."
            )
        return iter(adjusted)

    def check_model(self) -> bool:
        """As in pgmpy. An engine made for a causal query gets the model after the intervention."""
        making, query = locals_of(Inference.__init__, 2), locals_of(CausalInference.query, 3)
        if making and query and (do := vars(query["self"]).pop(_TO_CUT, None)):
            making["self"].model = self.do(do)
        return super().check_model()

    def predict(self, data: pd.DataFrame, algo: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in pgmpy, but a table that is too large is refused before it is allocated."""
        if algo is None or algo.__name__ != "ApproxInference":
            self._check_joint(data)
        return super().predict(data, algo, *args, **kwargs)

    def predict_probability(self, data: pd.DataFrame) -> pd.DataFrame:
        """As `predict`."""
        self._check_joint(data)
        return super().predict_probability(data)

    def _check_joint(self, data: pd.DataFrame) -> None:
        bits = {node: math.log2(size) for node, size in self.get_cardinality().items()}
        absent = [node for node in bits if node not in data.columns]
        gaps = data.isna().to_numpy() @ [bits.get(column, 0.0) for column in data.columns]
        most = sum(bits[node] for node in absent) + gaps.max(initial=0)
        if most > math.log2(MAX_ENTRIES):
            raise TooLargeError(
                f"To predict, pgmpy builds the joint distribution of all {len(absent):,} nodes "
                f"that the data lacks, with 2^{most:.0f} entries; the limit is "
                f"2^{math.log2(MAX_ENTRIES):.0f}. For a network, use to_pgmpy(net, hidden=False) "
                "or sbn.predict. For any model, VariableElimination can ask for fewer nodes."
            )

    def _part(self, empty: "Model", nodes: Any) -> "Model":
        """`empty`, filled with the graph of `nodes`, which include their own ancestors."""
        empty.graph.update(self.graph)
        for node, marks in self.nodes(data=True):
            if node in nodes:
                # Roles, such as "latents", are kept in sets that pgmpy changes in place.
                roles = {"roles": set(marks["roles"])} if "roles" in marks else {}
                empty.add_nodes_from([(node, marks | roles)])
        nx.DiGraph.add_edges_from(empty, self.in_edges(empty, data=True))
        return empty


class _QueryModel(Model):
    """The part of a model that a query about the nodes `kept` needs."""

    kept: Any = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "cpds":
            value = [QueryCPD.of(cpd, self.kept) for cpd in value]
            query = locals_of(VariableElimination.query, depth=2)
            if query and query["elimination_order"] == "greedy":
                check_default_order(value, query["variables"], query["evidence"])
        super().__setattr__(name, value)


def _numbered(cpd: TabularCPD) -> TabularCPD:
    sizes = zip(cpd.variables, cpd.cardinality, strict=True)
    return plain_cpd({name: range(size) for name, size in sizes}, values_of(cpd))

"""pgmpy's engines as they run on our models: the same calls, less their wrong answers.

An engine that is made for one of our models turns into its subclass here; see `callers`.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
from opt_einsum import contract_path
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import ApproxInference, BeliefPropagation, CausalInference, VariableElimination
from pgmpy.sampling import BayesianModelSampling

from sbn_adapters.pgmpy.factors import QueryFactor
from sbn_adapters.pgmpy.ordering import QueryPlan, plan_query
from sbn_adapters.pgmpy.tables import family_of, values_of
from sbn_pgm.errors import TooLargeError, listing

__all__ = ["MENDED"]

_MAX_DEFAULT_COST, _MAX_DEFAULT_NODES = 2**26, 200
"""Past so many operations or nodes, our order is quicker than pgmpy's default one."""
_DEFAULT_SECONDS, _MAX_DEFAULT_TABLE, _MOST_SECONDS = 1e-9, 2**28, 300
"""What one operation of that default takes; and the largest table and time that it is allowed."""
_MAX_REJECTIONS = 1e9


class _VariableElimination(VariableElimination):
    """It sums out latent nodes, in an order that is known to fit, and never answers NaN."""

    def query(
        self,
        variables: Any,
        evidence: Any = None,
        virtual_evidence: Any = None,
        elimination_order: Any = "greedy",
        joint: bool = True,
        show_progress: bool = True,
    ) -> Any:
        if elimination_order == "greedy" and not self._default_fits(variables, evidence or {}):
            elimination_order, show_progress = None, False
        with np.errstate(invalid="ignore"):
            found = super().query(
                variables, evidence, virtual_evidence, elimination_order, True, show_progress
            )
        # With an explicit order pgmpy returns the axes in an order of its own.
        values = values_of(found).transpose([found.variables.index(node) for node in variables])
        if np.isnan(values).any():
            raise ValueError(
                f"The evidence {evidence} is impossible, or rarer than about 1e-300, below which "
                "pgmpy cannot compute. sbn.query has no such limit."
            )
        factor = DiscreteFactor(variables, values.shape, values, found.state_names)
        if joint:
            return factor
        return {node: factor.marginalize(set(variables) - {node}, False) for node in variables}

    def map_query(
        self,
        variables: Any = None,
        evidence: Any = None,
        virtual_evidence: Any = None,
        elimination_order: Any = "greedy",
        show_progress: bool = True,
    ) -> dict[Any, Any]:
        asked = variables or self._unobserved(evidence)
        factor = self.query(
            asked, evidence, virtual_evidence, elimination_order, True, show_progress
        )
        return dict(factor.assignment([int(factor.values.argmax())])[0])

    def max_marginal(
        self, variables: Any = None, evidence: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if not variables:
            return self.query(self._unobserved(evidence), evidence).values.max()
        if self.model.latents:
            raise ValueError(
                "max_marginal would maximise over the latent nodes instead of summing them out. "
                "Use map_query, the largest entry of query, or to_pgmpy(net, hidden=False)."
            )
        return super().max_marginal(variables, evidence, *args, **kwargs)

    def _unobserved(self, evidence: Any) -> list[Any]:
        summed = self.model.latents.union(evidence or ())
        return [node for node in self.model if node not in summed]

    def _default_fits(self, variables: Any, evidence: Any) -> bool:
        """Whether the contraction that pgmpy would run by default is small, or beats ours."""
        if math.prod(len(cpd.values) for cpd in self.model.cpds) <= _MAX_DEFAULT_COST:
            return True
        cpds = self._prune_bayesian_model(variables, evidence)[0].cpds
        if len(cpds) > _MAX_DEFAULT_NODES:
            return False
        axes = {cpd.variable: axis for axis, cpd in enumerate(cpds)}
        operands: list[Any] = []
        for cpd in cpds:
            if sizes := cpd.get_cardinality([n for n in cpd.variables if n not in evidence]):
                operands += [np.broadcast_to(0.0, [*sizes.values()]), [axes[n] for n in sizes]]
        asked = [axes[node] for node in variables if node not in evidence]
        default = contract_path(*operands, asked, optimize="greedy")[1]
        if default.opt_cost <= _MAX_DEFAULT_COST:
            return True
        # The default multiplies matrices, so on dense layers it needs far smaller tables than any
        # order in which pgmpy sums node by node.
        ours = plan_query(map(family_of, self.model.cpds), variables, evidence)
        largest, cost = int(default.largest_intermediate), float(default.opt_cost)
        seconds = _DEFAULT_SECONDS * cost
        return largest <= _MAX_DEFAULT_TABLE and seconds < min(ours.seconds, _MOST_SECONDS)

    def _get_elimination_order(
        self, variables: Any, evidence: Any, elimination_order: Any, show_progress: bool = True
    ) -> list[Any]:
        if not isinstance(plan := elimination_order, QueryPlan):
            # pgmpy's heuristics take quadratic time, and do not see how large the tables grow.
            is_order = isinstance(plan, Iterable) and not isinstance(plan, str)
            families = map(family_of, self.model.cpds)
            plan = plan_query(families, variables, evidence or (), plan if is_order else ()).check()
        return [node for node in plan.order if node in self.model]

    def _initialize_structures(self) -> None:
        super()._initialize_structures()
        for factors in self.factors.values():
            for factor in factors:
                factor.__class__ = QueryFactor

    def _prune_bayesian_model(self, variables: Any, evidence: Any) -> Any:
        part, evidence = super()._prune_bayesian_model(variables, evidence)
        part.is_checked = True
        return part, evidence

    def _virtual_evidence(self, virtual_evidence: Any) -> None:
        # pgmpy keeps the nodes that it adds here, and later queries must not ask for them.
        nodes = set(self.model)
        super()._virtual_evidence(virtual_evidence)
        self.model.latents |= set(self.model) - nodes


class _BeliefPropagation(BeliefPropagation):
    """pgmpy builds its tree anew after each query, calibrates it to only 1e-8, and then eliminates
    within it in any order. So these eliminate at once."""

    def query(
        self,
        variables: Any,
        evidence: Any = None,
        virtual_evidence: Any = None,
        joint: bool = True,
        show_progress: bool = True,
    ) -> Any:
        return VariableElimination(self.model).query(
            variables, evidence, virtual_evidence, joint=joint
        )

    def map_query(self, *args: Any, **kwargs: Any) -> Any:
        return VariableElimination(self.model).map_query(*args[:3], **kwargs)


class _CausalInference(CausalInference):
    """pgmpy's adjustment drops evidence and stops at latent parents. Every table is known here, so
    the model after the intervention answers, and needs no adjustment set."""

    def query(
        self, variables: Any, do: Any = None, evidence: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if not (do and isinstance(do, dict)):
            return super().query(variables, do, evidence, *args, **kwargs)
        if both := do.keys() & set(evidence or ()):
            raise ValueError(
                f"Expected each node in do or in evidence, got {listing(both)} in both."
            )
        return CausalInference(self.model.intervened(do)).query(
            variables, None, (evidence or {}) | do
        )


class _ApproxInference(ApproxInference):
    """It can be asked about latent nodes."""

    def query(self, variables: Any, *args: Any, **kwargs: Any) -> Any:
        engine = copy(self)
        engine.model = self.model.copy()
        engine.model.latents -= set(variables)
        return ApproxInference.query(engine, variables, *args, **kwargs)


class _BayesianModelSampling(BayesianModelSampling):
    """It does not wait for evidence that will never turn up."""

    def rejection_sample(self, evidence: Any = (), size: int = 1, *args: Any, **kwargs: Any) -> Any:
        share = 1.0
        with suppress(TooLargeError):  # Sampling is for where exact sums are too slow.
            share = self.model.get_state_probability(dict(evidence), seconds=2)
        if size > share * _MAX_REJECTIONS and kwargs.get("partial_samples") is None:
            raise ValueError(
                f"The evidence has probability {share:.2g}, which is too rare to wait for. If it "
                "is possible, use likelihood_weighted_sample or sbn.sample."
            )
        return super().rejection_sample(evidence, size, *args, **kwargs)


MENDED = {
    engine.__base__: engine
    for engine in (
        _VariableElimination,
        _BeliefPropagation,
        _CausalInference,
        _ApproxInference,
        _BayesianModelSampling,
    )
}
"""For each class of pgmpy's, the subclass that takes its place."""

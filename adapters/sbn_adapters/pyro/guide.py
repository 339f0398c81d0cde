"""The exact posterior of a model's latent sites, as a Pyro guide.

Our engine draws all latent nodes z of a row at once, and gives log p(y|x). The guide then goes
through the model's own sites, with each latent one held at its draw, to find

    log q(z) = log p(z, y | x) − log p(y | x).

The ELBO's term log p(z, y | x) − log q(z) is therefore log p(y|x) for every draw, and so is its
gradient. Where the engine can give the likelihood but not its gradient, q counts as a constant. The
gradient of log p(z, y | x) is then a noisy but unbiased stand-in (Fisher's identity).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import CSIS, SMCFilter
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from torch import Tensor

from sbn_adapters.pyro.arguments import broadcast_shapes, torch_rng
from sbn_adapters.pyro.sites import Run, plates_shape
from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.elimination import Elimination, Findings, Goal
from sbn_pgm.model import Graph, Variable
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.coding import check_table_size
from sbn_pgm.model.prior import ConditionalTable

__all__ = ["GuideRun", "posterior_of_tables"]


class GuideRun(Run):
    """One call of the guide.

    Args:
        prefix: As for `Run`.
        device: As for `Run`.
        nodes: The node or nodes of each site.
        posterior: From this run, a batch shape and the batch's tables to log p(y|x), and a draw
            of every node, [..., nodes].
    """

    def __init__(
        self,
        prefix: str,
        device: torch.device,
        nodes: Mapping[str, Any],
        posterior: Callable[..., tuple[Tensor, Tensor]],
    ) -> None:
        super().__init__(prefix, device)
        if self.is_called_by(CSIS.loss_and_grads, SMCFilter.init, SMCFilter.step):
            raise NotImplementedError(
                "CSIS trains a guide, and SMCFilter weighs one site by site, but module.guide is "
                "exact and draws whole rows. Give them a guide of your own, or use Importance."
            )
        self.enumerates, self._nodes, self._posterior = False, nodes, posterior
        # Weights with a prior are for another guide to draw, before this one.
        traces = [handler.trace for handler in _PYRO_STACK if isinstance(handler, TraceMessenger)]
        sites: list[Any] = [site for trace in traces for site in trace.nodes.values()]
        self.draws = {site["name"]: site["value"] for site in sites if site["type"] == "sample"}

    @contextmanager
    def plate(self, name: str, *arguments: Any) -> Iterator[list[Tensor | None]]:
        with super().plate(name, *arguments) as tables:
            shapes = [table.shape[:-1] for table in tables if table is not None]
            shape = broadcast_shapes(plates_shape(), *shapes)
            with ExitStack() as stack:
                try:
                    log_evidence, self._drawn = self._posterior(self, shape, *tables)
                except TooLargeError:
                    stack.enter_context(torch.no_grad())
                    log_evidence, self._drawn = self._posterior(self, shape, *tables)
                self._log_q = -log_evidence
                yield tables
            # A latent site, since `TraceTMC_ELBO` passes over a guide's factors.
            total = dist.Delta(torch.zeros_like(self._log_q), self._log_q)
            pyro.sample(f"{self.prefix}{name}/posterior", total, infer={"is_auxiliary": True})

    def sample(self, name: str, states: Any, observed: Tensor | None = None) -> Tensor:
        if observed is None:
            drawn = self._drawn[..., self._nodes[name]].to(self._log_q)
            observed = super().sample(name, dist.Delta(drawn, event_dim=states.event_dim))
        self.factor(name, states.log_prob(observed))
        return observed

    def factor(self, name: str, logs: Tensor) -> None:
        self._log_q = self._log_q + logs

    def deterministic(self, name: str, value: Tensor) -> None:
        """The model records it, and no guide needs to."""


def posterior_of_tables(
    variables: Sequence[Variable],
    parents: Sequence[Sequence[int]],
    logits: Sequence[Callable[[Sequence[Tensor]], Tensor]],
    cells: Tensor,
) -> tuple[Tensor, Tensor]:
    """log p(the filled `cells`) and a draw of all nodes, [..., nodes], in any discrete model.

    `logits` gives those of each node's states, from the positions of its `parents`.
    """
    tables, nodes = {}, range(len(variables))
    for node in nodes:
        shape = [variables[member].size for member in (*parents[node], node)]
        check_table_size(math.prod(shape), "The guide's table", "Use TraceEnum_ELBO.")
        grids = np.indices(shape[:-1], sparse=True)
        table = logits[node]([torch.tensor(grid, device=cells.device) for grid in grids])
        if table.numel() != math.prod(shape):
            raise ValueError("Expected one draw of the priors at a time: vectorise no particles.")
        log_table = to_numpy(table.double().log_softmax(-1)).reshape(shape)
        tables[node] = ConditionalTable(tuple(parents[node]), log_table)
    edges = [(variables[p].name, variables[node].name) for node in nodes for p in parents[node]]
    graph, rows = Graph.from_edges(edges, [], variables), to_numpy(cells).reshape(-1, len(nodes))
    # A likelihood of ones makes every node matter, also one that leads to no filled cell.
    ones = {node: np.ones(v.size) for node, v in enumerate(variables) if v.size > 1}
    findings = replace(Findings.of_rows(graph, rows[:, :0], rows), likelihoods=ones)
    posterior = Elimination(graph, findings, nodes, Goal.DRAWS, tables=tables, draws=1)
    logs, drawn = map(table.new_tensor, posterior.run(np.zeros(graph.wiring.size), rng=torch_rng()))
    return logs.reshape(cells.shape[:-1]), drawn.reshape(cells.shape)

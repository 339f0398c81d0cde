"""Any discrete pgmpy model as a Pyro model."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, pyro_method
from torch import Tensor

from sbn_adapters.pyro.arguments import PositionColumns
from sbn_adapters.pyro.cpds import CPDModule, cpd_module
from sbn_adapters.pyro.guide import GuideRun, posterior_of_tables
from sbn_adapters.pyro.scope import Draws
from sbn_adapters.pyro.sites import Run, depth_first, site_names, unused_name
from sbn_pgm.errors import unknown
from sbn_pgm.model import Variable
from sbn_pgm.model.cells import as_state
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import encode_rows, find_name

__all__ = ["BayesianNetworkModule"]


class BayesianNetworkModule(PyroModule):
    """A `DiscreteBayesianNetwork` as a Pyro model; `to_pyro` makes one.

    Each node is a Categorical site under its own name, whose value is the position of a state.
    Latent nodes and missing cells are marked for parallel enumeration, so that `TraceEnum_ELBO`
    with an empty guide is the exact negative log-likelihood. So is `Trace_ELBO` with `guide`.

    Args:
        model: The pgmpy model, with a CPD for every node.
        subsample_size: How many rows each run draws, unless the call gives another number.
        name: Goes before the names of the parameters and of their priors.

    Attributes:
        nodes: The nodes in the model's order, which is that of the columns of a tensor of data.
        plate_name: The name of the plate of rows: "rows", unless a node has that name.
        source: A copy of the model that the parameters started from.

    Example:
        >>> from pgmpy.models import DiscreteBayesianNetwork
        >>> from sbn_adapters import SigmoidCPD
        >>> dag = DiscreteBayesianNetwork([("rain", "wet")])
        >>> dag.add_cpds(SigmoidCPD("rain", {}), SigmoidCPD("wet", {"rain": 4.0}, bias=-2.0))
        >>> model = BayesianNetworkModule(dag)
        >>> model(rows=5)["wet"].shape, model.cpd("wet").weights.tolist()
        (torch.Size([5]), [[4.0]])
    """

    def __init__(self, model: Any, subsample_size: int | None = None, name: str = "") -> None:
        from sbn_adapters.pgmpy.nodes import Nodes

        super().__init__(name)
        self.source, self.subsample_size = model.copy(), subsample_size
        self.source.graph.update(model.graph)  # pgmpy's own copy drops these.
        graph = Nodes(self.source)
        self.nodes: tuple[Hashable, ...] = tuple(model)
        if not self.nodes:
            raise ValueError("Expected a model with at least one node, got an empty one.")
        self._names = site_names(self.nodes)
        self.plate_name = unused_name("rows", self._names)
        parts = [cpd_module(graph.cpds[node]) for node in self.nodes]
        module_list: Any = PyroModule[torch.nn.ModuleList]
        self.cpds = module_list(parts)
        variables = [
            Variable(name, map(as_state, graph.states[node]))
            for node, name in zip(self.nodes, self._names, strict=True)
        ]
        self._data = PositionColumns(variables, "the data")
        places = {node: place for place, node in enumerate(self.nodes)}
        self._parents = [[places[parent] for parent in graph.parents[node]] for node in self.nodes]
        self._has_children = np.array([bool(graph.children[node]) for node in self.nodes])
        self._order = depth_first(dict(enumerate(self._parents)))

    def forward(
        self,
        data: Any = None,
        *,
        rows: int | None = None,
        subsample_size: int | None = None,
        prefix: str = "",
    ) -> dict[str, Tensor]:
        """Run the model, and return the value of every site. The rows form a plate at dim −1.

        Args:
            data: A DataFrame of states, or positions, rows × `nodes`, with −1 where a cell is
                missing. A node without any filled cell is latent.
            rows: The size of the plate, if there is no data.
            subsample_size: How many of the rows to draw for this run; the loss is scaled to all.
            prefix: Goes before the name of every site and of the plate.
        """
        run = Run(prefix, self.cpds[0].like.device)
        return self._run(run, data, rows, subsample_size)

    @pyro_method
    @torch.no_grad()
    def guide(
        self,
        data: Any = None,
        *,
        rows: int | None = None,
        subsample_size: int | None = None,
        prefix: str = "",
    ) -> dict[str, Tensor]:
        """Draw the latent sites from their exact posterior. The arguments are the model's.

        Under it `Trace_ELBO` is the negative log-likelihood, and its gradient is unbiased.
        """
        nodes = {name: place for place, name in enumerate(self._names)}
        run = GuideRun(prefix, self.cpds[0].like.device, nodes, self._posterior)
        return self._run(run, data, rows, subsample_size)

    def cpd(self, node: Hashable) -> CPDModule:
        """The part that holds one node's parameters, to read, freeze or give a prior.

        A table has `probs`, and a logistic CPD has `weights` and `bias`.

        Args:
            node: The node.
        """
        if node not in self.nodes:
            raise unknown("node", node, self.nodes)
        return self.cpds[self.nodes.index(node)]

    def encode(self, frame: pd.DataFrame) -> Tensor:
        """The positions of a table of states, rows × `nodes`, with −1 where a cell is missing.

        Args:
            frame: A column for each observed node. Unless the model lists a node among its
                `latents`, it may be absent only if the frame has no column of an unknown name.
        """
        labels, names = [str(label) for label in frame.columns], set(self._names)
        others = [label for label in labels if label not in names]
        expected = [
            place
            for place, (node, name) in enumerate(zip(self.nodes, self._names, strict=True))
            if name in labels
            or find_name(others, name)
            or (others and node not in self.source.latents)
        ]
        positions = np.full((len(frame), len(self.nodes)), MISSING)
        variables = [self._data.variables[place] for place in expected]
        positions[:, expected] = encode_rows([], variables, frame.set_axis(labels, axis=1))[1]
        return torch.as_tensor(self._data.unambiguous(positions), device=self.cpds[0].like.device)

    def current(self, draws: Draws) -> Any:
        """The pgmpy model with the module's current parameters; see `from_pyro`."""
        model = self.source.copy()
        model.graph.update(self.source.graph)
        cpds = dict(zip(self.nodes, self.cpds, strict=True))
        model.cpds = [cpds[cpd.variable].current(draws) for cpd in self.source.cpds]
        return model

    def _run(
        self, run: Run, data: Any, rows: int | None, subsample_size: int | None
    ) -> dict[str, Tensor]:
        """The sample statements of all nodes."""
        cpds, filled = list(self.cpds), np.zeros((1, len(self.nodes)), dtype=bool)
        parameters = [cpd.values(run.prefix, run.draws) for cpd in cpds]
        if data is not None:
            data = self.encode(data) if isinstance(data, pd.DataFrame) else data
            data = self._data.tensor(data, run.device)
            filled = (data >= 0).reshape(-1, len(self.nodes)).cpu().numpy()
        # All rows decide which sites are latent, so that every batch has the same ones.
        gaps, has_cells = np.count_nonzero([~filled, filled], axis=1) > 0
        values: dict[int, Tensor] = {}
        size = self.subsample_size if subsample_size is None else subsample_size
        with run.plate(self.plate_name, [data], rows, size) as (batch,):
            positions = None if batch is None else self._data.checked(batch)
            for node in run.walk(self._order, self._names, self._parents, int(gaps.sum())):
                parents = [values[parent] for parent in self._parents[node]]
                states = dist.Categorical(logits=cpds[node].logits(parameters[node], parents))
                cells = positions[..., node] if positions is not None and has_cells[node] else None
                is_latent = gaps[node] and self._has_children[node]
                values[node] = run.cells(self._names[node], states, cells, is_latent).long()
        return run.values

    def _posterior(
        self, run: Run, shape: tuple[int, ...], data: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """log p(the filled cells), and a draw of all nodes, for `GuideRun`."""
        logits = [partial(cpd.logits, cpd.values(run.prefix, run.draws)) for cpd in self.cpds]
        cells = torch.tensor(MISSING) if data is None else self._data.checked(data)
        cells = cells.to(run.device).expand(*shape, len(self.nodes))
        return posterior_of_tables(self._data.variables, self._parents, logits, cells)

    def extra_repr(self) -> str:
        return f"{len(self.nodes)} nodes"

"""Any discrete pgmpy model as a Pyro model."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, pyro_method
from torch import Tensor

from sbn_adapters.pyro.arguments import Columns
from sbn_adapters.pyro.cpds import LogisticModule, TableModule, cpd_module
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
        self._variables = [
            Variable(name, map(as_state, graph.states[node]))
            for node, name in zip(self.nodes, self._names, strict=True)
        ]
        self._data = Columns(self._variables, "the data")
        places = {node: place for place, node in enumerate(self.nodes)}
        self._parents = [[places[parent] for parent in graph.parents[node]] for node in self.nodes]
        self._has_children = [bool(graph.children[node]) for node in self.nodes]
        self._places = {name: place for place, name in enumerate(self._names)}
        self._sites = {
            self._names[place]: [self._names[parent] for parent in self._parents[place]]
            for place in depth_first(dict(enumerate(self._parents)))
        }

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
        run = GuideRun(prefix, self.cpds[0].like.device, self._places, self._posterior)
        return self._run(run, data, rows, subsample_size)

    def cpd(self, node: Hashable) -> LogisticModule | TableModule:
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
        variables = [self._variables[place] for place in expected]
        positions[:, expected] = encode_rows([], variables, frame.set_axis(labels, axis=1))[1]
        return self._data.encoded(positions, self.cpds[0].like.device)

    def current(self, draws: Draws) -> Any:
        """The pgmpy model with the module's current parameters; see `from_pyro`."""
        model = self.source.copy()
        model.graph.update(self.source.graph)
        parts = dict(zip(self.nodes, self.cpds, strict=True))
        model.cpds = [cpd.copy() for cpd in self.source.cpds]
        for place, cpd in enumerate(model.cpds):
            if (values := parts[cpd.variable].changed_values(draws)) is not None:
                model.cpds[place] = parts[cpd.variable].as_cpd(*values)
        return model

    def _run(
        self, run: Run, data: Any, rows: int | None, subsample_size: int | None
    ) -> dict[str, Tensor]:
        """The sample statements of all nodes."""
        logits, values = self._logits(run), dict[str, Tensor]()
        data = self.encode(data) if isinstance(data, pd.DataFrame) else data
        size = self.subsample_size if subsample_size is None else subsample_size
        with run.plate(self.plate_name, {self._data: data}, rows, size):
            has_cells = run.filled.any(axis=0)
            for name in run.walk(self._sites):
                place, parents = self._places[name], [values[p] for p in self._sites[name]]
                column = place if data is not None and has_cells[place] else None
                states = dist.Categorical(logits=logits[place](parents))
                values[name] = run.node(name, states, column, self._has_children[place]).long()
        return run.values

    def _logits(self, run: Run) -> list[Callable[[Sequence[Tensor]], Tensor]]:
        """For each node, from the positions of its parents to the logits of its states."""
        return [partial(cpd.logits, cpd.values(run.prefix, run.draws)) for cpd in self.cpds]

    def _posterior(
        self, run: Run, shape: tuple[int, ...], data: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """log p(the filled cells), and a draw of all nodes, for `GuideRun`."""
        cells = torch.tensor(MISSING) if run.observed is None else run.observed
        cells = cells.to(run.device).expand(*shape, len(self.nodes))
        return posterior_of_tables(self._variables, self._parents, self._logits(run), cells)

    def extra_repr(self) -> str:
        return f"{len(self.nodes)} nodes"

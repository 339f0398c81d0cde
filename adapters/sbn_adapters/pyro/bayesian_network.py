"""Any discrete pgmpy model as a Pyro model."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule
from torch import Tensor

from sbn_adapters.pyro.arguments import PositionColumns
from sbn_adapters.pyro.cpds import CPDModule, cpd_module
from sbn_adapters.pyro.scope import ScopedModule
from sbn_adapters.pyro.sites import Run, site_names, unused_name
from sbn_pgm.errors import unknown
from sbn_pgm.model import Variable
from sbn_pgm.model.cells import as_state
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import encode_rows, find_name

__all__ = ["BayesianNetworkModule"]

_MAX_OWN_DIMS = 20
"""With more latent sites than this they share tensor axes, of which some devices allow only 25."""


class BayesianNetworkModule(ScopedModule):
    """A `DiscreteBayesianNetwork` as a Pyro model; `to_pyro` makes one.

    Each node is a Categorical site under its own name, whose value is the position of a state.
    Latent nodes and missing cells are marked for parallel enumeration, so that `TraceEnum_ELBO`
    with an empty guide is the exact negative log-likelihood.

    Args:
        model: The pgmpy model, with a CPD for every node.
        subsample_size: How many rows each run draws, unless the call gives another number.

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

    def __init__(self, model: Any, subsample_size: int | None = None) -> None:
        from sbn_adapters.pgmpy.nodes import Nodes

        super().__init__()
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
        self._children = [len(graph.children[node]) for node in self.nodes]
        # Each node comes as soon after its parents as may be, so that few are needed at a time.
        ancestry = nx.DiGraph(dict(enumerate(self._parents)))
        self._order: list[int] = list(nx.dfs_postorder_nodes(ancestry))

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
        parameters = [cpd.values() for cpd in self.cpds]
        run = Run(prefix, parameters[0][0].device)
        if data is None:
            filled = np.zeros((1, len(self.nodes)), dtype=bool)
        else:
            data = self.encode(data) if isinstance(data, pd.DataFrame) else data
            data = self._data.tensor(data, run.device)
            filled = (data >= 0).reshape(-1, len(self.nodes)).cpu().numpy()
        # All rows decide which sites are latent, so that every batch has the same ones. A leaf
        # with some gaps is masked instead, and Pyro cannot enumerate a single state.
        latent = np.where(self._children, ~filled.all(axis=0), ~filled.any(axis=0))
        latent &= self._data.last.numpy() > 0
        size = self.subsample_size if subsample_size is None else subsample_size
        with run.plate(self.plate_name, [data], rows, size) as (batch,):
            positions = None if batch is None else self._data.checked(batch)
            self._sample(run, parameters, positions, latent.tolist())
        return run.values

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
        return torch.as_tensor(positions, device=self.cpds[0].values()[0].device)

    def current(self) -> Any:
        """The pgmpy model with the module's current parameters; see `from_pyro`."""
        model = self.source.copy()
        model.graph.update(self.source.graph)
        cpds = dict(zip(self.nodes, self.cpds, strict=True))
        model.cpds = [cpds[cpd.variable].current() for cpd in self.source.cpds]
        return model

    def _sample(
        self, run: Run, parameters: list[list[Tensor]], data: Tensor | None, latent: list[bool]
    ) -> None:
        """The sample statements of all nodes."""
        values: dict[int, Tensor] = {}
        cpds, share_dims = list(self.cpds), sum(latent) > _MAX_OWN_DIMS
        waiting: Counter[int] = Counter()
        """The latent nodes so far, with the number of their children that are still to come."""
        for place in self._order:
            name, parents = self._names[place], self._parents[place]
            logits = cpds[place].logits(parameters[place], [values[own] for own in parents])
            cells = None if data is None else data[..., place]
            infer: dict[str, Any] = {"enumerate": "parallel"}
            if share_dims:
                # `pyro.markov` frees the axis of a site a fixed number of steps later. These are
                # the marks that it leaves, set here to free it after the site's last child.
                scope = Counter(run.prefix + self._names[own] for own in waiting)
                infer |= {"_markov_scope": scope, "_markov_depth": 1}
            if latent[place]:
                value = run.sample(name, PartlyObserved(logits, cells), **infer)
                waiting[place] = self._children[place]
            else:
                if logits.shape[-1] == 1:
                    cells = logits.new_zeros(()).long()
                value = run.leaf(name, dist.Categorical(logits=logits), cells, **infer)
            values[place] = value.long()
            waiting -= Counter(parents)

    def extra_repr(self) -> str:
        return f"{len(self.nodes)} nodes"


class PartlyObserved(dist.Categorical):
    """A Categorical that is held at `observed`, wherever that is not −1.

    Other states are impossible there, and the observed one keeps its probability. Enumerating the
    site therefore scores the filled cells and sums over the missing ones. Pyro's own `obs_mask`
    would do the like, but cannot be enumerated.
    """

    def __init__(self, logits: Tensor, observed: Tensor | None = None) -> None:
        super().__init__(logits=logits)
        self.observed = observed

    def expand(self, batch_shape: Any, _instance: Any = None) -> "PartlyObserved":
        expanded = self._get_checked_instance(PartlyObserved, _instance)
        expanded.observed = self.observed
        return super().expand(batch_shape, expanded)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws = super().sample(sample_shape)
        if self.observed is None:
            return draws
        return torch.where(self.observed == MISSING, draws, self.observed)

    def log_prob(self, value: Tensor) -> Tensor:
        logs = super().log_prob(value)
        if self.observed is None:
            return logs
        return torch.where((self.observed == MISSING) | (self.observed == value), logs, -torch.inf)

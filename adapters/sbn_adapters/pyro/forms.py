"""A graph's nodes as sample sites: one by one, or a layer at a time.

Nothing here computes with our engine or output heads, so `cross_check` can hold it against those.
`weights` and `biases` are in the order of the wiring, and may have batch axes before the last.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear

from sbn_adapters.pyro.arguments import joined
from sbn_adapters.pyro.inputs import OpenInputs
from sbn_adapters.pyro.sites import Run, check_enumerated, depth_first, site_names, unused_name
from sbn_adapters.pyro.states import Coding, Linked
from sbn_pgm.errors import listing
from sbn_pgm.model import Graph, Prior, Real, Wiring
from sbn_pgm.model.arrays import Ints

__all__ = ["GraphSites", "site_order"]

_DENSE_ADVANTAGE = 16
"""How many entries of a dense matrix product take as long as one connection of a sparse one."""


def site_order(graph: Graph) -> list[int]:
    """The hidden and output nodes, in the order in which a site for each is sampled."""
    nodes = np.arange(graph.first_hidden, graph.node_count)
    if graph.is_layered:
        return nodes.tolist()
    order = depth_first(
        {node: graph.parents(node).tolist() for node in np.roll(nodes, len(graph.outputs)).tolist()}
    )
    return [node for node in order if node >= graph.first_hidden]


class GraphSites:
    """A site for every node, marked for parallel enumeration; or, `by_layer`, a vector site for
    the hidden nodes of each depth, h1, h2, …, and one, y, for the outputs.

    If a hidden node follows an output, the outputs of each depth are a site too: y1, y2, ….
    """

    def __init__(self, graph: Graph, prior: Prior, by_layer: bool) -> None:
        self._graph, self._prior, self._by_layer = graph, prior, by_layer
        inputs, outputs = ([v.name for v in side] for side in (graph.inputs, graph.outputs))
        self.nodes: dict[str, Any]
        """The node of each site, or its nodes if it is a vector."""
        if by_layer:
            sites, names = _layers(graph), site_names(inputs)
            self.nodes = sites | {"y": np.arange(graph.first_output, graph.node_count)}
            names = [unused_name(n, [*self.nodes, *names]) if n in self.nodes else n for n in names]
            sources: dict[str, Any] = {"x": np.arange(len(inputs))}
        else:
            names = site_names([*inputs, *graph.hidden_names, *outputs])
            sites, self.nodes = {names[node]: node for node in site_order(graph)}, {}
            sources = {name: node for node, name in enumerate(names[: len(inputs)])}
        self.nodes |= {name: node for node, name in enumerate(names)}
        self._input_names = names[: len(inputs)]

        # A *block* is the nodes of one site or, in layers, all the inputs.
        blocks = {name: np.atleast_1d(nodes) for name, nodes in (sources | sites).items()}
        self._codings = {name: Coding(graph, nodes) for name, nodes in blocks.items()}
        *matrices, self._links = every = _matrices(graph, blocks, len(sources))
        self._matrices = dict(zip(sites, matrices, strict=True))
        self._parents = {name: matrix.parents for name, matrix in self._matrices.items()}
        self._have_children = {name for matrix in every for name in matrix.parents}
        self._weights = [matrix.connections for matrix in every]
        self._biases = [matrix.units - graph.wiring.widths[0] for matrix in matrices]

    def __call__(self, run: Run, x: Tensor | None, values: Sequence[Tensor]) -> None:
        graph, inputs = self._graph, self._inputs(run, x, values[0])
        features = {name: self._codings[name].features(value) for name, value in inputs.items()}
        *weights, links = self._cut(values[0], self._weights)
        terms = run.walk(self._parents), weights, self._cut(values[1], self._biases)
        outputs: dict[str, Tensor] = {}
        read, parents = list[str](), list[Tensor]()
        for name, *parameters in zip(*terms, strict=True):
            # The units of a dense layer have the same parents, which are put together only once.
            if self._parents[name] != read:
                read = self._parents[name]
                parents = _side_by_side([features[parent] for parent in read])
            logits, nodes = self._matrices[name].logits(parents, *parameters), self.nodes[name]
            if name in self._links.parents:
                depths = torch.tensor(graph.depths[nodes], device=run.device)
                states: Any = Linked(partial(self._linked, logits, links), depths)
            else:
                states = self._codings[name].distribution(logits, self._by_layer)
            column = nodes - graph.first_output if np.min(nodes) >= graph.first_output else None
            value = run.node(name, states, column, name in self._have_children, np.ndim(nodes))
            if column is not None:
                outputs[name] = value
            if name in self._have_children:
                vector = value if self._by_layer else value[..., None]
                features[name] = self._codings[name].features(vector.to(links.dtype))
        if self._by_layer and "y" not in outputs:
            order = np.concatenate([self.nodes[name] for name in outputs]).argsort()
            run.deterministic("y", joined([*outputs.values()])[..., order].long())

    def _cut(self, values: Tensor, groups: Sequence[Ints]) -> Sequence[Tensor]:
        """The `values` at each group of places. Those of layers stand in that order already."""
        values = values if self._graph.is_layered else values[..., np.concatenate(groups)]
        return values.split([*map(len, groups)], dim=-1)

    def _inputs(self, run: Run, x: Tensor | None, like: Tensor) -> dict[str, Tensor]:
        """The values of each block of inputs. Those that `x` leaves open follow the prior."""
        graph, names = self._graph, self._input_names
        if x is None:
            if graph.encoding.is_real.any() and self._prior.reals is None:
                reals = listing(v.name for v in graph.inputs if isinstance(v, Real))
                raise ValueError(f"Expected x: the network has no prior to draw {reals} from.")
            x = like.new_full([len(names)], torch.nan)
        has_gaps = bool((x := x.to(like.dtype)).isnan().any())
        if self._by_layer and not has_gaps:
            return {"x": x}
        values = list(x.unbind(-1))
        if has_gaps:
            values = OpenInputs(self._prior, x, graph.encoding.is_real).sample(run, names)
        if self._by_layer:
            check_enumerated(*(value.shape for value in values))
            return {"x": joined([value[..., None] for value in values])}
        for place, value in enumerate(x.unbind(-1)):
            # Given inputs are sites so that graphs show them, but have log probability 0.
            if not (has_gaps and value.isnan().any()):
                size = int(graph.sizes[place])
                given = _certain(value, size), value.long() if size else value
                values[place] = run.sample(names[place], *given).to(like.dtype)
        return {name: value[..., None] for name, value in zip(names, values, strict=True)}

    def _linked(self, logits: Tensor, links: Tensor, y: Tensor) -> Any:
        """The distribution of each output, given the positions `y` of its parents among them."""
        features = [self._codings["y"].features(y.to(logits))]
        return self._codings["y"].distribution(self._links.logits(features, links, logits))


def _side_by_side(features: Sequence[Tensor]) -> list[Tensor]:
    """These blocks' values, with neighbours of one shape joined. Enumerated ones stay apart."""
    parts = [joined([*run]) for _, run in groupby(features, key=lambda part: part.shape[:-1])]
    if len(parts) > 1:
        check_enumerated(*(part.shape[:-1] for part in parts))
    return parts


def _certain(value: Tensor, size: int) -> Any:
    """The distribution of a given input of `size` states. Graphs leave out an observed Delta."""
    is_given = value[..., None] == torch.arange(size, device=value.device)
    return dist.Categorical(logits=is_given.to(value).log()) if size else dist.Delta(value)


def _layers(graph: Graph) -> dict[str, Any]:
    """The name and the nodes of each vector site, in their order."""
    ranks, outputs, wiring = 2 * graph.depths, slice(graph.first_output, None), graph.wiring
    is_split = (wiring.children[wiring.parents >= wiring.starts[-2]] < wiring.starts[-2]).any()
    ranks[outputs] = 1 + (ranks[outputs] if is_split else ranks.max())
    order, layers, counts = ranks.argsort(kind="stable")[graph.first_hidden :], {}, {"h": 0, "y": 0}
    for nodes in np.split(order, np.flatnonzero(np.diff(ranks[order])) + 1):
        counts[kind := "h" if nodes[0] < graph.first_output else "y"] += 1
        layers[f"{kind}{counts[kind]}" if kind == "h" or is_split else "y"] = nodes
    return layers


def _matrices(graph: Graph, blocks: Mapping[str, Ints], first: int) -> list["_Matrix"]:
    """The connections into each block from the `first` on, and then the links within the last."""
    wiring, names, owners = graph.wiring, list(blocks), np.empty(graph.node_count, dtype=np.int64)
    for number, nodes in enumerate(blocks.values()):
        owners[nodes] = number
    owners = owners[graph.node_of]
    targets, sources = owners[wiring.children], owners[wiring.parents]
    units, groups = _places(owners, len(names)), targets + (targets == sources)
    pairs = zip(_places(groups, len(names) + 1), [*units, units[-1]], strict=True)
    return [
        _Matrix(wiring, chosen, children, {names[b]: units[b] for b in np.unique(sources[chosen])})
        for chosen, children in [*pairs][first:]
    ]


def _places(labels: Ints, count: int) -> list[Ints]:
    """Where each of the labels below `count` stands."""
    return np.split(labels.argsort(kind="stable"), np.bincount(labels, None, count).cumsum()[:-1])


class _Matrix:
    """Some `connections`, as a matrix of `units` × the units of the blocks that hold `parents`."""

    def __init__(
        self, wiring: Wiring, connections: Ints, units: Ints, parents: Mapping[str, Ints]
    ) -> None:
        self.connections, self.units, self.parents = connections, units, list(parents)
        sources = np.concatenate([units[:0], *parents.values()])
        rows, order = units.searchsorted(wiring.children[connections]), sources.argsort()
        columns = order[sources.searchsorted(wiring.parents[connections], sorter=order)]
        self.shape, self.entries = (len(units), len(sources)), len(units) * len(sources)
        self.cells = torch.from_numpy(cells := rows * len(sources) + columns)
        """Where each connection stands in the flattened matrix."""
        self.is_sparse = self.entries > _DENSE_ADVANTAGE * len(cells)
        self.is_full = len(cells) == self.entries and (np.diff(cells) > 0).all()
        if self.is_sparse:
            self.columns = torch.from_numpy(columns)
            self.offsets = torch.from_numpy(rows.searchsorted(np.arange(len(units))))

    def logits(self, parents: Sequence[Tensor], weights: Tensor, bias: Tensor) -> Tensor:
        """[..., units], from the values of its columns, in parts, and a weight for each connection.

        Enumerated parents lie along different axes, and adding them in turn builds one table.
        """
        device = weights.device
        if self.is_sparse and len(parents) == 1 and weights.dim() == 1:
            # With each unit as a bag of its parents' rows, this is a sparse matrix product.
            sums = embedding_bag(
                self.columns.to(device),
                parents[0].reshape(-1, self.shape[1]).T.contiguous(),
                self.offsets.to(device),
                mode="sum",
                per_sample_weights=weights,
            )
            return sums.T.reshape(*parents[0].shape[:-1], -1) + bias
        if not self.is_full:
            matrix = weights.new_zeros(*weights.shape[:-1], self.entries)
            weights = matrix.index_copy(-1, self.cells.to(device), weights)
        matrix = weights.unflatten(-1, self.shape)
        if len(parents) == 1 and matrix.dim() == 2 and bias.dim() == 1:
            return linear(parents[0], matrix, bias)
        widths = [part.shape[-1] for part in parents]
        for part, columns in zip(parents, matrix.split(widths, -1), strict=True):
            bias = bias + torch.einsum("...p,...up->...u", part, columns)
        return bias

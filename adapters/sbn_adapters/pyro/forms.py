"""The two ways to write a graph's nodes as sample sites: one by one, or a layer at a time.

Neither computes with our engine or output heads, so `cross_check` can hold them against those.
`weights` and `biases` are in the order of the wiring, and may have batch axes before the last.
`gaps` says which outputs are missing in any row, also outside the batch, so that every batch has
the same latent sites.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear

from sbn_adapters.pyro.arguments import joined
from sbn_adapters.pyro.inputs import InputSites
from sbn_adapters.pyro.sites import Run, check_enumerated, depth_first, site_names, unused_name
from sbn_adapters.pyro.states import Bernoulli, Coding, Linked
from sbn_pgm.model import Graph, Prior
from sbn_pgm.model.arrays import Ints

__all__ = ["LayerSites", "UnitSites", "site_order"]

_DENSE_ADVANTAGE = 16
"""How many entries of a dense matrix product take as long as one connection of a sparse one."""


def site_order(graph: Graph) -> list[int]:
    """The hidden and output nodes, in the order in which `UnitSites` samples them."""
    nodes = np.arange(graph.first_hidden, graph.node_count)
    if graph.is_layered:
        return nodes.tolist()
    order = depth_first(
        {node: graph.parents(node).tolist() for node in np.roll(nodes, len(graph.outputs)).tolist()}
    )
    return [node for node in order if node >= graph.first_hidden]


class UnitSites:
    """A site for every node, all marked for parallel enumeration."""

    needs_gaps = True

    def __init__(self, graph: Graph, prior: Prior) -> None:
        self.graph, wiring = graph, graph.wiring
        inputs, outputs = ([v.name for v in side] for side in (graph.inputs, graph.outputs))
        self._names = site_names([*inputs, *graph.hidden_names, *outputs])
        self.nodes: dict[str, Any] = {name: node for node, name in enumerate(self._names)}
        """The node of each site."""
        self._inputs = InputSites(graph, prior, self._names[: graph.first_hidden])
        self._order = site_order(graph)
        self._parents, self._starts = graph.edges.tolil().rows, graph.unit_starts.tolist()
        self._has_children = np.isin(np.arange(graph.node_count), graph.edges.indices)
        ends = np.searchsorted(wiring.children, np.arange(wiring.widths[0] + 1, wiring.units))
        self._unit_parents = [tuple(units.tolist()) for units in np.split(wiring.parents, ends)]
        self._codings = {
            node: Coding(graph, np.array([node])) for node in self._order if graph.sizes[node] != 2
        }

    def __call__(
        self, run: Run, x: Tensor | None, y: Tensor | None, gaps: Any, values: Sequence[Tensor]
    ) -> None:
        graph, (weights, biases) = self.graph, values
        units = dict(enumerate(self._inputs.units(run, x, biases)))
        by_unit = weights.split([*map(len, self._unit_parents)], dim=-1)
        terms = [*zip(self._unit_parents, by_unit, biases.unbind(-1), strict=True)]
        first, stacks = len(units), dict[tuple[int, ...], Any]()
        latent = len(self._order) - (0 if y is None else int((~gaps).sum()))
        for node in run.walk(self._order, self._names, self._parents, latent):
            span, coding = range(*self._starts[node : node + 2]), self._codings.get(node)
            logits = [_unit_logit(units, *terms[unit - first], stacks) for unit in span]
            if coding is None:
                states: Any = Bernoulli(logits=logits[0])
            else:
                stack = joined([logit[..., None] for logit in logits] or [biases[..., :0]])
                states = dist.Categorical(logits=coding.state_logits(stack)[..., 0, :])
            cells, is_latent = None, False
            if y is not None and (place := node - graph.first_output) >= 0:
                cells, is_latent = y[..., place], gaps[place] and self._has_children[node]
            value = run.cells(self._names[node], states, cells, is_latent).to(biases.dtype)
            features = [value] if coding is None else coding.features(value[..., None]).unbind(-1)
            units.update(zip(span, features, strict=True))


class LayerSites:
    """A vector site for the hidden nodes of each depth, h1, h2, …, and one, y, for the outputs.

    If a hidden node follows an output, the outputs of each depth are a site too: y1, y2, ….
    """

    def __init__(self, graph: Graph, prior: Prior) -> None:
        self.graph, wiring, (d, *_, s) = graph, graph.wiring, graph.wiring.widths
        from_output = wiring.parents >= wiring.units - s
        self.needs_gaps = bool(from_output.any())
        stage_of, stages = _stages(graph, (wiring.children[from_output] < wiring.units - s).any())
        self.nodes: dict[str, Any] = dict(stages)
        """The nodes of each site."""
        self._stages = [(name, nodes, Coding(graph, nodes)) for name, nodes in self.nodes.items()]
        self.nodes.setdefault("y", np.arange(graph.first_output, graph.node_count))
        inputs = site_names([variable.name for variable in graph.inputs])
        names = [unused_name(n, [*self.nodes, *inputs]) if n in self.nodes else n for n in inputs]
        self.nodes.update(zip(names, range(len(names)), strict=True))
        self._inputs = InputSites(graph, prior, names)

        # The units are numbered anew, stage by stage. Links, within the last stage, come last.
        unit_stages = stage_of[graph.node_of]
        units = unit_stages.argsort(kind="stable")
        starts = np.append(0, np.bincount(unit_stages, minlength=len(stages) + 1).cumsum())
        children, parents = units.argsort()[[wiring.children, wiring.parents],]
        targets, sources = unit_stages[wiring.children], unit_stages[wiring.parents]
        groups = targets + (sources == targets)
        order = np.lexsort((parents, children, groups))
        self._orders = None if graph.is_layered else (order, units[d:] - d)
        ends = np.searchsorted(groups[order], np.arange(1, len(stages) + 3))
        self._counts, self._widths = np.diff(ends).tolist(), np.diff(starts)[1:].tolist()
        self._layers: list[tuple[slice, _Connections]] = []
        """The stages that each group of connections reads, and its matrix."""
        for group, span in enumerate(pairwise(ends), start=1):
            chosen, stage = order[slice(*span)], min(group, len(stages))
            first = sources[chosen].min(initial=group - 1)
            stop = sources[chosen].max(initial=first) + 1
            shape = self._widths[stage - 1], int(starts[stop] - starts[first])
            ends_within = children[chosen] - starts[stage], parents[chosen] - starts[first]
            self._layers.append((slice(first, stop), _Connections(*ends_within, shape)))

    def __call__(
        self, run: Run, x: Tensor | None, y: Tensor | None, gaps: Any, values: Sequence[Tensor]
    ) -> None:
        if self._orders is not None:
            values = [part[..., order] for part, order in zip(values, self._orders, strict=True)]
        graph, (weights, biases) = self.graph, values
        features, outputs = [self._inputs.layer(run, x, biases)], {}
        *by_stage, links = weights.split(self._counts, dim=-1)
        terms = self._stages, self._layers, by_stage, biases.split(self._widths, dim=-1)
        for (name, nodes, coding), (reads, layer), *parameters in zip(*terms, strict=False):
            logits = layer.logits(joined(features[reads]), *parameters)
            if name == "y" and links.shape[-1]:
                depths = torch.tensor(graph.depths[nodes], device=run.device)
                states: Any = Linked(partial(self._linked, logits, links), depths)
            else:
                states = coding.distribution(logits)
            if nodes[0] < graph.first_output:
                vector = states.to_event(1)
                value = run.sample(name, vector if y is None else run.guided(vector))
            else:
                places = nodes - graph.first_output
                cells = y if y is None or name == "y" else y[..., places]
                is_latent = gaps is not None and gaps[places].any()
                value = outputs[name] = run.cells(name, states, cells, is_latent, event_dim=1)
            if name != "y":
                features.append(coding.features(value.to(biases.dtype)))
        if "y" not in outputs:
            order = np.concatenate([self.nodes[name] for name in outputs]).argsort()
            run.deterministic("y", joined([*outputs.values()])[..., order].long())

    def _linked(self, logits: Tensor, links: Tensor, y: Tensor) -> Any:
        """The distribution of each output, given the positions `y` of its parents among them."""
        coding, layer = self._stages[-1][-1], self._layers[-1][-1]
        return coding.distribution(layer.logits(coding.features(y.to(logits)), links, logits))


def _stages(graph: Graph, is_split: np.bool_) -> tuple[Ints, dict[str, Ints]]:
    """The *stage* of each node, which is 0 for the inputs, and each later stage's name and nodes.

    A stage has the hidden nodes of one depth, or the outputs: all or, if `is_split`, of one depth.
    """
    ranks, outputs = 2 * graph.depths, slice(graph.first_output, None)
    ranks[outputs] = 1 + (ranks[outputs] if is_split else ranks.max())
    stage_of = np.unique(np.append(0, ranks), return_inverse=True)[1][1:]
    stages, counts = {}, {"h": 0, "y": 0}
    for nodes in np.split(stage_of.argsort(kind="stable"), np.bincount(stage_of).cumsum())[1:-1]:
        counts[kind := "h" if nodes[0] < graph.first_output else "y"] += 1
        stages[f"{kind}{counts[kind]}" if kind == "h" or is_split else "y"] = nodes
    return stage_of, stages


class _Connections:
    """Connections as a matrix of units × parents, which are each numbered from 0."""

    def __init__(self, children: Ints, parents: Ints, shape: tuple[int, int]) -> None:
        self.shape, self.entries = shape, shape[0] * shape[1]
        self.sparse = self.entries > _DENSE_ADVANTAGE * len(parents) > 0
        self.cells = torch.from_numpy(children * shape[1] + parents)
        """Where each connection stands in the flattened matrix of units × parents."""
        if self.sparse:
            self.parents = torch.from_numpy(parents)
            self.offsets = torch.from_numpy(np.searchsorted(children, np.arange(shape[0])))

    def logits(self, parents: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        """[..., units], from the parents' values, [..., parents], and a weight per connection."""
        device = weights.device
        if self.sparse and weights.dim() == 1:
            # With each unit as a bag of its parents' rows, this is a sparse matrix product.
            sums = embedding_bag(
                self.parents.to(device),
                parents.reshape(-1, self.shape[1]).T.contiguous(),
                self.offsets.to(device),
                mode="sum",
                per_sample_weights=weights,
            )
            return sums.T.reshape(*parents.shape[:-1], -1) + bias
        if len(self.cells) < self.entries:
            matrix = weights.new_zeros(*weights.shape[:-1], self.entries)
            weights = matrix.index_copy(-1, self.cells.to(device), weights)
        weights = weights.unflatten(-1, self.shape)
        if weights.dim() == 2 and bias.dim() == 1:
            return linear(parents, weights, bias)
        return torch.einsum("...p,...up->...u", parents, weights) + bias


def _unit_logit(
    units: dict[int, Tensor],
    parents: tuple[int, ...],
    weights: Tensor,
    bias: Tensor,
    stacks: dict[tuple[int, ...], Any],
) -> Tensor:
    """One unit's logit, from its own parents alone so that its table stays small.

    Enumerated parents lie along different axes, and adding them in turn builds one table. The
    others are stacked, and `stacks` keeps that for the next unit, if it has the same parents.
    """
    values = {place: units[parent] for place, parent in enumerate(parents)}
    if parents not in stacks:
        check_enumerated(*(shapes := {value.shape for value in values.values()}))
        least = min(shapes, key=len, default=None)
        alike = [place for place, value in values.items() if value.shape == least]
        stacks.clear()
        stacks[parents] = alike, torch.stack([values[p] for p in alike], -1) if alike[1:] else None
    alike, stack = stacks[parents]
    if stack is not None:
        bias = bias + (stack * (weights[..., alike] if len(alike) < len(parents) else weights)).sum(
            -1
        )
        for place in alike:
            del values[place]
    terms = weights.unbind(-1) if values else ()
    return sum((value * terms[place] for place, value in values.items()), bias)

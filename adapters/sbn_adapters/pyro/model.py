"""A network as a Pyro model."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pyro.nn import PyroParam, pyro_method
from torch import Tensor

from sbn_adapters.pyro.arguments import Columns, joined
from sbn_adapters.pyro.distribution import NetworkDistribution
from sbn_adapters.pyro.forms import GraphSites
from sbn_adapters.pyro.guide import GuideRun
from sbn_adapters.pyro.scope import Draws, ScopedModule
from sbn_adapters.pyro.sites import Run, unused_name
from sbn_pgm.errors import unknown
from sbn_pgm.learning.parameterization import Logits, full_shape
from sbn_pgm.model import Network
from sbn_pgm.model.schema import encode_rows
from sbn_pgm.model.variable import Name

__all__ = ["NetworkModule", "Sites", "Train"]

Sites = Literal["units", "layers"]
Train = Literal["weights", "logits"]


class NetworkModule(ScopedModule):
    """A sigmoid belief network as a Pyro model; `to_pyro` makes one.

    Args:
        net: The network.
        sites: "units" for a site for each unit and variable, or "layers" for one for each layer.
        subsample_size: How many rows each run draws, unless the call gives another number.
        train: "weights" for all weights and biases as parameters, or "logits" for only those of a
            construction.
        name: Goes before the names of the parameters and of their priors.

    Attributes:
        graph: The network's graph. That of a construction also has its connections of weight 0.
        weights: A parameter with an entry per connection, in the order of `graph.wiring`.
        biases: A parameter with an entry per hidden or output unit.
        logits: With `train="logits"`, the one parameter in place of those two.
        plate_name: The name of the plate of rows: "rows", unless a variable has that name.
        source: The network that the parameters started from.

    Example:
        >>> model = NetworkModule(Network([([[4.0], [-4.0]], [-2, 2]), ([[3.0, -3.0]], [0])]))
        >>> list(model([[0], [1]]))
        ['x1', 'h1_1', 'h1_2', 'y1']
    """

    def __init__(
        self,
        net: Network,
        sites: Sites = "units",
        subsample_size: int | None = None,
        train: Train = "weights",
        name: str = "",
    ) -> None:
        if sites not in ("units", "layers"):
            raise unknown("form of sites", sites, ["units", "layers"])
        if train not in ("weights", "logits"):
            raise unknown("choice of what to train", train, ["weights", "logits"])
        logits = Logits(net) if train == "logits" else None
        if logits is None:
            graph, parameters = full_shape(net)
            weights, biases = np.split(parameters, [graph.wiring.connections])
            start, meaning = {"weights": weights, "biases": biases}, list[Any]()
        else:
            graph, start = logits.graph, {"logits": logits.start}
            meaning = [logits.sharing.base if logits.max_weight is None else logits.max_weight]
        variables = graph.inputs, graph.named_hidden, graph.outputs
        meaning += [variables, [getattr(variable, "squash", None) for variable in graph.inputs]]
        meaning += [graph.wiring.widths, graph.wiring.children, graph.wiring.parents]
        super().__init__(name, meaning, **{k: PyroParam(torch.tensor(v)) for k, v in start.items()})
        self.source, self.graph, self.subsample_size = net, graph, subsample_size
        self._logits = logits
        self._sites = GraphSites(graph, net.compact_prior, by_layer=sites == "layers")
        self._x, self._y = Columns(net.inputs, "x", net.compact_prior), Columns(net.outputs, "y")
        self.plate_name = unused_name("rows", self._sites.nodes)

    def forward(
        self,
        x: Any = None,
        y: Any = None,
        *,
        rows: int | None = None,
        subsample_size: int | None = None,
        prefix: str = "",
    ) -> dict[str, Tensor]:
        """Run the model, and return the value of every site. The rows form a plate at dim −1.

        Args:
            x: Positions of states and real numbers, rows × inputs, or a DataFrame. With it the
                model is p(hidden, y | x). Without it, or where it is NaN, inputs follow the
                network's prior. A real input that the prior does not cover takes its mean.
            y: Observed positions, rows × outputs, or a DataFrame. An entry of −1 or NaN is
                missing: it is summed out or left to the guide, and its site holds a draw.
            rows: The size of the plate, if neither `x` nor `y` is given.
            subsample_size: How many of the rows to draw for this run; the loss is scaled to all.
            prefix: Goes before the name of every site and of the plate, so that two networks can
                share one model.
        """
        return self._run(Run(prefix, self.like.device), x, y, rows, subsample_size)

    @pyro_method
    def guide(
        self,
        x: Any = None,
        y: Any = None,
        *,
        rows: int | None = None,
        subsample_size: int | None = None,
        prefix: str = "",
    ) -> dict[str, Tensor]:
        """Draw the hidden units and the gaps from their exact posterior given x and y.

        Under this guide `Trace_ELBO` is −log p(y|x). It takes the arguments of the model, has no
        parameters of its own, and raises `TooLargeError` past the reach of exact inference.

        Example:
            >>> from pyro.infer import Trace_ELBO
            >>> model = NetworkModule(Network([([[0.0]], [0.0]), ([[4.0]], [-2.0])]))
            >>> round(Trace_ELBO().loss(model, model.guide, [[0]], [[1]]), 6)
            0.693147
        """
        run = GuideRun(prefix, self.like.device, self._sites.nodes, self._posterior)
        return self._run(run, x, y, rows, subsample_size)

    @pyro_method
    def distribution(self, x: Any) -> NetworkDistribution:
        """p(y|x) with the hidden units summed out, under this module's trainable parameters.

        Args:
            x: As for `NetworkDistribution`.
        """
        return self._distribution(x, self._weights_and_biases("", None))

    @property
    def variables(self) -> dict[str, list[Name]]:
        """For each site, the variables that it holds: for a vector, in the order of its axis."""
        return {
            site: [self.graph.variable(node).name for node in np.atleast_1d(nodes).tolist()]
            for site, nodes in self._sites.nodes.items()
        }

    def encode(self, frame: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """The tensors (x, y) of a table.

        `y` holds integers, with −1 for a missing output, unless that output has a state −1. `x`
        holds integers if it has nothing but positions. Otherwise they are float64, with NaN gaps.

        Args:
            frame: A column for each input and output. Other columns are ignored.
        """
        x, y = encode_rows(self.source.inputs, self.source.outputs, frame)
        return self._x.encoded(x, self.like.device), self._y.encoded(y, self.like.device)

    def current(self, draws: Draws) -> Network:
        """The network with the module's current parameters; see `from_pyro`."""
        net, values = self.source, self.changed_values(draws)
        if values is None:
            return net
        if self._logits is not None:
            return self._logits.network(values[0], net.compact_prior)
        parameters = np.concatenate(values)
        return Network.from_parameters(self.graph, parameters, net.compact_prior, causal=net.causal)

    def _run(
        self, run: Run, x: Any, y: Any, rows: int | None, subsample_size: int | None
    ) -> dict[str, Tensor]:
        values = self._weights_and_biases(run.prefix, run.draws)
        size = self.subsample_size if subsample_size is None else subsample_size
        with run.plate(self.plate_name, {self._x: x, self._y: y}, rows, size) as (x, _):
            self._sites(run, None if x is None else self._x.checked(x.to(self.like.dtype)), values)
        return run.values

    def _weights_and_biases(self, prefix: str, draws: Draws | None) -> Sequence[Tensor]:
        if self._logits is None:
            return self.values(prefix, draws)
        (logits,), margin = self.values(prefix, draws), self._logits.sharing.margin
        # As in `fit`, a step past the margin is taken back, or the logit would lose its gradient.
        if "logits" in self._pyro_params:
            self.logits_unconstrained.data.clamp_(-margin, margin)
        logits = logits.where(logits.abs() <= margin, logits.clamp(-margin, margin))
        return self._logits.as_tensor(logits).tensor_split([self.graph.wiring.connections], dim=-1)

    def _distribution(self, x: Any, values: Sequence[Tensor]) -> NetworkDistribution:
        trainable = True if self._logits is None else self._logits.trainable
        return NetworkDistribution(
            self.source, x, joined(values), graph=self.graph, trainable=trainable
        )

    def _posterior(
        self, run: Run, shape: tuple[int, ...], x: Tensor | None, y: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """log p(y|x), and a draw of all nodes, for `GuideRun`."""
        x = self.like.new_full([len(self.graph.inputs)], torch.nan) if x is None else x
        y = self.like.new_full([len(self.graph.outputs)], torch.nan) if y is None else y
        values = self._weights_and_biases(run.prefix, run.draws)
        return self._distribution(x, values).expand(shape).posterior(y)

    def extra_repr(self) -> str:
        return repr(self.source)

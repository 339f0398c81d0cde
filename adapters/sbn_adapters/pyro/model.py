"""A network as a Pyro model."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pyro.nn import PyroParam, pyro_method
from torch import Tensor

from sbn_adapters.pyro.arguments import InputColumns, PositionColumns, broadcast_shapes
from sbn_adapters.pyro.distribution import NetworkDistribution
from sbn_adapters.pyro.forms import LayerSites, UnitSites
from sbn_adapters.pyro.scope import ScopedModule
from sbn_adapters.pyro.sites import Run, unused_name
from sbn_pgm.errors import unknown
from sbn_pgm.model import Network
from sbn_pgm.model.schema import encode_rows

__all__ = ["NetworkModule", "Sites"]

Sites = Literal["units", "layers"]


class NetworkModule(ScopedModule):
    """A sigmoid belief network as a Pyro model; `to_pyro` makes one.

    Args:
        net: The network.
        sites: "units" for a site for each unit and variable, or "layers" for one for each layer.
        subsample_size: How many rows each run draws, unless the call gives another number.

    Attributes:
        weights: A parameter with an entry per connection, in the order of `net.parameters`.
        biases: A parameter with an entry per hidden or output unit.
        plate_name: The name of the plate of rows: "rows", unless a variable has that name.
        source: The network that the parameters started from.

    Example:
        >>> model = NetworkModule(Network([([[4.0], [-4.0]], [-2, 2]), ([[3.0, -3.0]], [0])]))
        >>> list(model([[0], [1]]))
        ['x1', 'h1_1', 'h1_2', 'y1']
    """

    def __init__(
        self, net: Network, sites: Sites = "units", subsample_size: int | None = None
    ) -> None:
        super().__init__()
        if sites not in ("units", "layers"):
            raise unknown("form of sites", sites, ["units", "layers"])
        self.source, self.subsample_size = net, subsample_size
        self._sites = UnitSites(net) if sites == "units" else LayerSites(net)
        self._x, self._y = InputColumns(net.inputs), PositionColumns(net.outputs, "y")
        self.plate_name = unused_name("rows", self._sites.names)
        weights, biases = np.split(net.parameters, [net.wiring.connections])
        self.weights: Any = PyroParam(torch.tensor(weights))
        self.biases: Any = PyroParam(torch.tensor(biases))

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
                model is p(hidden, y | x). Without it, or where a discrete input is NaN, inputs
                follow the network's prior. A real input that is NaN takes its mean.
            y: Observed positions, rows × outputs, or a DataFrame. An entry of −1 is missing: it
                is summed out of every loss, and its site holds a draw.
            rows: The size of the plate, if neither `x` nor `y` is given.
            subsample_size: How many of the rows to draw for this run; the loss is scaled to all.
            prefix: Goes before the name of every site and of the plate, so that two networks can
                share one model.
        """
        weights, biases = self.weights, self.biases
        run = Run(prefix, biases.device)
        x = None if x is None else self._x.tensor(x, run.device)
        y = None if y is None else self._y.tensor(y, run.device)
        size = self.subsample_size if subsample_size is None else subsample_size
        with run.plate(self.plate_name, [x, y], rows, size) as (x, y):
            x = None if x is None else self._x.checked(x, biases.dtype)
            y = None if y is None else self._y.checked(y)
            self._sites(run, x, y, weights, biases)
        return run.values

    @pyro_method
    def distribution(self, x: Any) -> NetworkDistribution:
        """p(y|x) with the hidden units summed out, under this module's trainable parameters.

        Args:
            x: As for `NetworkDistribution`.
        """
        parts = self.weights, self.biases
        batch = broadcast_shapes(*(part.shape[:-1] for part in parts))
        parameters = torch.cat([part.expand(*batch, -1) for part in parts], dim=-1)
        return NetworkDistribution(self.source, x, parameters)

    def encode(self, frame: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """The tensors (x, y) of a table.

        `y` holds integers, with −1 for a missing output. So does `x` if it has nothing but
        positions; with real or missing inputs it is float64, and a missing one is NaN.

        Args:
            frame: A column for each input and output. Other columns are ignored.
        """
        net, device = self.source, self.biases.device
        x, y = encode_rows(net.inputs, net.outputs, frame)
        whole = not (net.encoding.is_real.any() or np.isnan(x).any())
        values = torch.as_tensor(x.astype(np.int64) if whole else x, device=device)
        return values.contiguous(), torch.as_tensor(y, device=device).contiguous()

    def current(self) -> Network:
        """The network with the module's current parameters; see `from_pyro`."""
        net = self.source
        parameters = torch.cat([self.weights, self.biases]).detach().cpu().numpy()
        if np.array_equal(parameters, net.parameters):
            return net
        return Network.from_parameters(net.graph, parameters, net.compact_prior, causal=net.causal)

    def extra_repr(self) -> str:
        return repr(self.source)

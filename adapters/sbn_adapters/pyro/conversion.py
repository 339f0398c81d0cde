"""To Pyro and back."""

from typing import Any

from sbn_adapters.pyro.model import NetworkModule, Sites
from sbn_pgm.model import Network
from sbn_pgm.model.checks import check_network

__all__ = ["from_pyro", "to_pyro"]


def to_pyro(net: Network, sites: Sites = "units", subsample_size: int | None = None) -> Any:
    """The network as a `PyroModule` with its own float64 parameters; see `NetworkModule`."""
    check_network(net)
    return NetworkModule(net, sites, subsample_size)


def from_pyro(module: NetworkModule) -> Any:
    """The module's network with its current parameters.

    Once a parameter has changed, the error bound and the record of the construction are dropped.
    """
    if not isinstance(module, NetworkModule):
        raise ValueError(f"Expected a module from to_pyro, got a {type(module).__name__}.")
    return module.current()

"""To Pyro and back."""

from typing import Any

import networkx as nx

from sbn_adapters.pyro.bayesian_network import BayesianNetworkModule
from sbn_adapters.pyro.model import NetworkModule, Sites
from sbn_pgm.model import Network

__all__ = ["from_pyro", "to_pyro"]


def to_pyro(net: Any, sites: Sites = "units", subsample_size: int | None = None) -> Any:
    """A Pyro model with its own float64 parameters, which start from those of `net`.

    Args:
        net: A `Network`, which gives a `NetworkModule`, or any `DiscreteBayesianNetwork` of pgmpy,
            which gives a `BayesianNetworkModule`.
        sites: "units" makes a site of every unit and variable, which Pyro can enumerate. For a
            `Network`, "layers" makes a vector site of each hidden layer, h1, h2, …, and one called
            y of the outputs, which is far quicker with a guide of your own.
        subsample_size: How many rows each run draws, unless the call gives another number.

    Example:
        >>> net = Network([([[4.0], [-4.0]], [-2, 2]), ([[3.0, -3.0]], [0])])
        >>> sites = to_pyro(net, sites="layers")([[0], [1], [1]])
        >>> {name: tuple(value.shape) for name, value in sites.items()}
        {'h1': (3, 2), 'y': (3, 1)}
    """
    if isinstance(net, Network):
        return NetworkModule(net, sites, subsample_size)
    # Asking for pgmpy's own class would import pgmpy.
    if not (isinstance(net, nx.DiGraph) and hasattr(net, "cpds")):
        raise ValueError(
            f"Expected a Network or a DiscreteBayesianNetwork, got a {type(net).__name__}."
        )
    if sites != "units":
        raise ValueError(f"Expected sites='units', as a pgmpy model has no layers, got {sites!r}.")
    return BayesianNetworkModule(net, subsample_size)


def from_pyro(module: NetworkModule | BayesianNetworkModule) -> Any:
    """The `Network` or the pgmpy model that `to_pyro` was given, with the current parameters.

    Unchanged parameters come back bit for bit. Once one has changed, a network loses its error
    bound and the record of its construction.

    Args:
        module: The result of `to_pyro`.

    Example:
        >>> net = Network([([[2.0]], [-1.0])])
        >>> from_pyro(to_pyro(net)) == net
        True
    """
    if not isinstance(module, NetworkModule | BayesianNetworkModule):
        raise ValueError(f"Expected a module from to_pyro, got a {type(module).__name__}.")
    return module.current()

"""To Pyro and back."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import networkx as nx

from sbn_adapters.pyro.bayesian_network import BayesianNetworkModule
from sbn_adapters.pyro.model import NetworkModule, Sites, Train
from sbn_pgm.model import Network

__all__ = ["from_pyro", "to_pyro"]


def to_pyro(
    net: Any,
    sites: Sites = "units",
    subsample_size: int | None = None,
    *,
    train: Train = "weights",
    name: str = "",
) -> Any:
    """A Pyro model with its own float64 parameters, which start from those of `net`.

    Args:
        net: A `Network`, which gives a `NetworkModule`, or any `DiscreteBayesianNetwork` of pgmpy,
            which gives a `BayesianNetworkModule`.
        sites: "units" makes a site of every unit and variable, which Pyro can enumerate. For a
            `Network`, "layers" makes a vector site of each hidden layer, h1, h2, …, and one called
            y of the outputs, which is far quicker with a guide of your own.
        subsample_size: How many rows each run of a loss draws, unless the call says otherwise.
        train: "weights" makes parameters of all weights and biases; a construction has those of
            its whole shape, also where they are 0. "logits" makes them only of a construction's
            logits, so that it stays a construction under any optimiser.
        name: Tells two modules apart where that is not clear otherwise: goes before the names of
            the parameters, and of the sites of their priors.

    Example:
        >>> net = Network([([[4.0], [-4.0]], [-2, 2]), ([[3.0, -3.0]], [0])])
        >>> sites = to_pyro(net, sites="layers")([[0], [1], [1]])
        >>> {name: tuple(value.shape) for name, value in sites.items()}
        {'h1': (3, 2), 'y': (3, 1)}
    """
    if isinstance(net, Network):
        return NetworkModule(net, sites, subsample_size, train, name)
    # Asking for pgmpy's own class would import pgmpy.
    if not (isinstance(net, nx.DiGraph) and hasattr(net, "cpds")):
        raise ValueError(
            f"Expected a Network or a DiscreteBayesianNetwork, got a {type(net).__name__}."
        )
    if (sites, train) != ("units", "weights"):
        raise ValueError(
            "Expected the default sites and train, as a pgmpy model has no layers or logits. "
            "construct_from_pgmpy makes a network that has."
        )
    return BayesianNetworkModule(net, subsample_size, name)


def from_pyro(module: NetworkModule | BayesianNetworkModule, values: Any = None) -> Any:
    """The `Network` or the pgmpy model that `to_pyro` was given, with the current parameters.

    Unchanged parameters come back bit for bit. Once one has changed, a network loses its error
    bound and, unless only its logits were trained, the record of its construction.

    Args:
        module: The result of `to_pyro`.
        values: For parameters that have a prior: a trained autoguide, whose medians are taken, or
            one draw, as a dict from the names of the sites to tensors.

    Example:
        >>> net = Network([([[2.0]], [-1.0])])
        >>> from_pyro(to_pyro(net)) == net
        True
    """
    if not isinstance(module, NetworkModule | BayesianNetworkModule):
        raise ValueError(f"Expected a module from to_pyro, got a {type(module).__name__}.")
    with suppress(NotImplementedError):
        values = values.median() if callable(getattr(values, "median", None)) else values
    if not isinstance(values, Mapping | None):
        raise ValueError(
            "Expected an autoguide that has medians, or one draw such as guide(), as values, got a "
            f"{type(values).__name__}."
        )
    return module.current(values or {})

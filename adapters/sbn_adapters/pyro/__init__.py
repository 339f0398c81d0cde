"""Networks as Pyro models and distributions, and training with SVI."""

from sbn_adapters.pyro.model import NetworkModule, from_pyro, to_pyro

__all__ = ["NetworkModule", "from_pyro", "to_pyro"]

"""Networks as Pyro models and distributions, and training with SVI."""

from sbn_adapters.pyro.descent import DivergenceError
from sbn_adapters.pyro.distribution import NetworkDistribution
from sbn_adapters.pyro.model import NetworkModule, from_pyro, to_pyro
from sbn_adapters.pyro.posterior import Posterior
from sbn_adapters.pyro.result import FitResult
from sbn_adapters.pyro.training import fit

__all__ = [
    "DivergenceError",
    "FitResult",
    "NetworkDistribution",
    "NetworkModule",
    "Posterior",
    "fit",
    "from_pyro",
    "to_pyro",
]

"""Networks as Pyro models and distributions, and training with SVI."""

import warnings

with warnings.catch_warnings():
    # Pyro imports this, and in a notebook without ipywidgets it warns, though its text bar works.
    warnings.simplefilter("ignore")
    import tqdm.auto  # noqa: F401

from sbn_adapters.pyro.bayesian_network import BayesianNetworkModule
from sbn_adapters.pyro.conversion import from_pyro, to_pyro
from sbn_adapters.pyro.distribution import NetworkDistribution
from sbn_adapters.pyro.model import NetworkModule
from sbn_adapters.pyro.posterior import Posterior
from sbn_adapters.pyro.result import FitResult
from sbn_adapters.pyro.training import fit
from sbn_pgm.learning.problem import DivergenceError

__all__ = [
    "BayesianNetworkModule",
    "DivergenceError",
    "FitResult",
    "NetworkDistribution",
    "NetworkModule",
    "Posterior",
    "fit",
    "from_pyro",
    "to_pyro",
]

"""Sigmoid belief networks: constructions with guarantees, and exact inference."""

from sbn_pgm import datasets
from sbn_pgm.errors import DataWarning, TooLargeError
from sbn_pgm.model import IndependentPrior, JointPrior, Kernel, Network, Variable

__all__ = [
    "DataWarning",
    "IndependentPrior",
    "JointPrior",
    "Kernel",
    "Network",
    "TooLargeError",
    "Variable",
    "datasets",
]

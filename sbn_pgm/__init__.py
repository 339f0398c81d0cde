"""Sigmoid belief networks: constructions with guarantees, exact inference and prediction.

Importing the package loads neither torch, numba nor matplotlib; each comes with its first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from sbn_pgm import datasets
from sbn_pgm.bounds import error_to_weight, reproduce, sizes, universality, weight_to_error
from sbn_pgm.constructions import construct, rbm_prior
from sbn_pgm.errors import DataWarning, EstimateWarning, TooLargeError
from sbn_pgm.files import load, read_table, save, write_table
from sbn_pgm.inference import (
    estimate_log_prob,
    estimate_query,
    impute,
    infer,
    log_prob,
    plan,
    predict,
    predict_proba,
    query,
    sample,
)
from sbn_pgm.model import IndependentPrior, JointPrior, Kernel, Network, Real, Variable

if TYPE_CHECKING:
    from sbn_pgm import plots as plots
else:

    def __getattr__(name: str) -> object:
        if name == "plots":
            return import_module("sbn_pgm.plots")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__ = "0.3.1"
__all__ = [
    "DataWarning",
    "EstimateWarning",
    "IndependentPrior",
    "JointPrior",
    "Kernel",
    "Network",
    "Real",
    "TooLargeError",
    "Variable",
    "construct",
    "datasets",
    "error_to_weight",
    "estimate_log_prob",
    "estimate_query",
    "impute",
    "infer",
    "load",
    "log_prob",
    "plan",
    "predict",
    "predict_proba",
    "query",
    "rbm_prior",
    "read_table",
    "reproduce",
    "sample",
    "save",
    "sizes",
    "universality",
    "weight_to_error",
    "write_table",
]

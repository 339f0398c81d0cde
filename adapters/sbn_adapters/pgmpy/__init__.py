"""Networks as pgmpy models and back, and Bayesian networks as kernels."""

import warnings

# pgmpy's imports warn about its own deprecations, and add to the user's warning filters.
with warnings.catch_warnings(action="ignore"):
    import pgmpy.inference
    import pgmpy.parameter_estimator  # noqa: F401

from sbn_adapters.pgmpy.cpd import SigmoidCPD, SoftmaxCPD
from sbn_adapters.pgmpy.estimator import LogisticEstimator
from sbn_adapters.pgmpy.export import to_pgmpy
from sbn_adapters.pgmpy.query_order import elimination_order
from sbn_adapters.pgmpy.reading import read_model
from sbn_adapters.pgmpy.recovery import from_pgmpy
from sbn_adapters.pgmpy.targets import construct_from_pgmpy, kernel_from_pgmpy
from sbn_adapters.pgmpy.writing import write_model

__all__ = [
    "LogisticEstimator",
    "SigmoidCPD",
    "SoftmaxCPD",
    "construct_from_pgmpy",
    "elimination_order",
    "from_pgmpy",
    "kernel_from_pgmpy",
    "read_model",
    "to_pgmpy",
    "write_model",
]

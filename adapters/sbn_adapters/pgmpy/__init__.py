"""Networks as pgmpy models and back, and Bayesian networks as kernels."""

import warnings

# pgmpy's imports warn about its own deprecations, and add to the user's warning filters.
with warnings.catch_warnings(action="ignore"):
    import pgmpy.inference
    import pgmpy.readwrite  # noqa: F401

from sbn_adapters.pgmpy.cpd import SigmoidCPD
from sbn_adapters.pgmpy.export import to_pgmpy
from sbn_adapters.pgmpy.ordering import elimination_order

__all__ = ["SigmoidCPD", "elimination_order", "to_pgmpy"]

"""Exact answers, samples and Monte Carlo estimates, from a network's weights alone."""

from sbn_pgm.inference.estimates import estimate_log_prob, estimate_query
from sbn_pgm.inference.exact import infer, log_prob, plan, query
from sbn_pgm.inference.planning import Plan
from sbn_pgm.inference.sampling import sample

__all__ = [
    "Plan",
    "estimate_log_prob",
    "estimate_query",
    "infer",
    "log_prob",
    "plan",
    "query",
    "sample",
]

"""Exact answers, predictions, samples and Monte Carlo estimates, from a network's weights alone."""

from sbn_pgm.inference.exact.calls import infer, log_prob, plan, query
from sbn_pgm.inference.exact.planning import Plan
from sbn_pgm.inference.imputation import impute
from sbn_pgm.inference.prediction import predict, predict_proba
from sbn_pgm.inference.sampling.draws import sample
from sbn_pgm.inference.sampling.estimates import estimate_log_prob, estimate_query

__all__ = [
    "Plan",
    "estimate_log_prob",
    "estimate_query",
    "impute",
    "infer",
    "log_prob",
    "plan",
    "predict",
    "predict_proba",
    "query",
    "sample",
]

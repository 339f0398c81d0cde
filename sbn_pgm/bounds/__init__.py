"""What can be said of an architecture without building it, and the paper's experiment."""

from sbn_pgm.bounds.experiment import reproduce
from sbn_pgm.bounds.finite_weights import error_to_weight, weight_to_error
from sbn_pgm.bounds.table import sizes
from sbn_pgm.bounds.verdicts import Universality, universality

__all__ = [
    "Universality",
    "error_to_weight",
    "reproduce",
    "sizes",
    "universality",
    "weight_to_error",
]

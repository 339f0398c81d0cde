"""Pictures. Each function draws on the matplotlib `ax` that it is given, or on a new figure, and
returns the axes."""

from sbn_pgm.plots.curves import error_curve, spectrum, training
from sbn_pgm.plots.diagram import network
from sbn_pgm.plots.heat_maps import comparison, difference, kernel
from sbn_pgm.plots.results import effects, profiles
from sbn_pgm.plots.ribbons import flow

__all__ = [
    "comparison",
    "difference",
    "effects",
    "error_curve",
    "flow",
    "kernel",
    "network",
    "profiles",
    "spectrum",
    "training",
]

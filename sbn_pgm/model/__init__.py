"""Immutable values: variables, kernels, priors and networks."""

from sbn_pgm.model.construction import Construction
from sbn_pgm.model.graph import Graph
from sbn_pgm.model.kernel import Kernel
from sbn_pgm.model.network import Layer, Network
from sbn_pgm.model.observations import Observations
from sbn_pgm.model.prior import IndependentPrior, JointPrior, Prior
from sbn_pgm.model.variable import Input, Name, Real, State, Variable
from sbn_pgm.model.wiring import Wiring

__all__ = [
    "Construction",
    "Graph",
    "IndependentPrior",
    "Input",
    "JointPrior",
    "Kernel",
    "Layer",
    "Name",
    "Network",
    "Observations",
    "Prior",
    "Real",
    "State",
    "Variable",
    "Wiring",
]

"""Networks that provably approximate a given kernel."""

from sbn_pgm.constructions.building import construct
from sbn_pgm.constructions.rbm import rbm_prior

__all__ = ["construct", "rbm_prior"]

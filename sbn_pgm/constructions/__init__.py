"""Networks that provably approximate a given kernel."""

from sbn_pgm.constructions.building import construct

__all__ = ["construct"]

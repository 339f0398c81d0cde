"""What each unit of a network is for."""

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.constructions.records import unit_roles
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.construction import FIXED

__all__ = ["block_starts", "roles"]


def roles(net: Network) -> NDArray[np.str_]:
    """The role of each unit, in the order of `net.wiring`."""
    role = np.full(net.wiring.units, "hidden unit", dtype="U16")
    if net.construction is not None:
        role[:] = unit_roles(net)
    role[: net.d] = np.where(net.encoding.is_real[net.encoding.owners], "real input", "input")
    in_softmax = net.heads.widths == net.heads.sizes
    role[-net.s :] = np.where(in_softmax[net.heads.owners], "softmax output", "output")
    return role


def block_starts(net: Network) -> Ints:
    """Where each block starts within a hidden layer. Deep and shallow constructions have blocks."""
    made = net.construction
    if made is None or made.method in ("lookup", FIXED) or len(net.widths) < 3:
        return np.zeros(0, dtype=np.int64)
    if made.j is not None:
        return np.arange(0, net.widths[1], net.widths[1] >> made.j)
    if made.method == "shallow":
        return np.arange(0, net.widths[1], 2**net.s - 1)
    # A block for each input, and after them the units that pairs of inputs share.
    starts = np.unique(np.arange(2**net.d + 1) * (2 ** (net.s - 1) - 1))
    return starts[starts < net.widths[1]]

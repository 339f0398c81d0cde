"""An outside engine's answers for given rows."""

import numpy as np

from sbn_adapters.check import by_pgmpy, by_pyro
from sbn_adapters.check.reference import Cases


def pgmpy_answers(net, x, max_memory=2**30, seconds=30):
    return np.concatenate([*by_pgmpy.answers(net, Cases(x, len(x), "rows"), seconds, max_memory)])


def pyro_answers(net, x, y=None):
    return np.concatenate([*by_pyro.answers(net, Cases(x, len(x), "rows", y), 30)])

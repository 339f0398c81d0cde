"""What the tests of the exact routes share."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import sbn_pgm as sbn
from tests.reference import enumerate_log_probs


def shuffled(net, seed=0):
    rng = np.random.default_rng(seed)
    orders = [np.arange(net.d), *map(rng.permutation, net.widths[1:-1]), np.arange(net.s)]
    return sbn.Network(
        (layer.weight[rows][:, columns], layer.bias[rows])
        for layer, (columns, rows) in zip(net.layers, itertools.pairwise(orders), strict=True)
    )


def all_rows(net):
    variables = net.inputs + net.outputs
    rows = itertools.product(*(v.states for v in variables))
    return pd.DataFrame(rows, columns=[v.name for v in variables])


def enumerate_query(net, names, evidence):
    hidden = [name for name in names if name in net.hidden_names]
    clamps = {name: value for name, value in evidence.items() if name in net.hidden_names}
    parts = []
    for values in itertools.product([0, 1], repeat=len(hidden)):
        asked = dict(zip(hidden, values, strict=True))
        logs = enumerate_log_probs(net, clamps | asked) + np.log(net.prior)[:, None]
        parts.append(all_rows(net).assign(log=logs.ravel(), **asked))
    joint = pd.concat(parts)
    for name in evidence.keys() - clamps.keys():
        joint = joint[joint[name] == evidence[name]]
    joint["p"] = np.exp(joint["log"] - logsumexp(joint["log"]))
    return joint.groupby(names)["p"].sum()

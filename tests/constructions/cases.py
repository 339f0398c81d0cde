"""Hard targets, and every way to construct a network for one."""

import math

import numpy as np
from hypothesis import strategies as st

import sbn_pgm as sbn
from tests.reference import enumerate_probs, seeds

SCHEDULES = ["gray", "overlaid", "packed", "star"]
KINDS = ["plain", "sparse", "zeros", "deterministic", "tiny", "uniform", "steep"]


def hard_kernel(d, s, kind, seed=0):
    rng = np.random.default_rng(seed)
    probs = rng.dirichlet(np.full(2**s, 0.05 if kind == "sparse" else 1.0), 2**d)
    small = probs < probs.max(axis=1, keepdims=True)
    some = small & (rng.random(probs.shape) < 0.6)
    if kind in ("zeros", "deterministic"):
        probs[some if kind == "zeros" else small] = 0
    elif kind == "tiny":
        probs[some] *= 1e-300
    elif kind == "uniform":
        probs[:] = 1
    elif kind == "steep":
        probs = 10 ** rng.uniform(-25, 0, probs.shape)
    return sbn.Kernel(probs / probs.sum(axis=1, keepdims=True))


def many_state_kernel(input_sizes, output_sizes, kind, seed=0):
    """A hard kernel cut down to variables with these numbers of states."""
    rows, columns = math.prod(input_sizes), math.prod(output_sizes)
    whole = hard_kernel((rows - 1).bit_length(), (columns - 1).bit_length(), kind, seed).probs
    # The largest entry of each row moves to a column that is kept.
    probs = whole[:rows, :columns].copy()
    probs[np.arange(rows), whole[:rows].argmax(axis=1) % columns] = whole[:rows].max(axis=1)
    return sbn.Kernel(
        probs / probs.sum(axis=1, keepdims=True),
        [sbn.Variable(f"a{place}", range(size)) for place, size in enumerate(input_sizes)],
        [sbn.Variable(f"b{place}", range(size)) for place, size in enumerate(output_sizes)],
    )


def all_options(d):
    deep = [{"j": j, "schedule": schedule} for j in range(d + 1) for schedule in SCHEDULES]
    return [{"method": "lookup"}, {"method": "shallow"}, {"method": "shallow-tuned"}, *deep]


@st.composite
def cases(draw, max_d=3, max_s=5):
    """A target and options for `construct`."""
    d, s = draw(st.integers(0, max_d)), draw(st.integers(1, max_s))
    target = hard_kernel(d, s, draw(st.sampled_from(KINDS)), draw(seeds))
    return target, draw(st.sampled_from(all_options(d)))


@st.composite
def many_state_kernels(draw):
    inputs = draw(st.lists(st.sampled_from([1, 2, 3, 5, 6]), max_size=2))
    outputs = draw(st.sampled_from([[3], [5], [7], [2, 3], [3, 3], [3, 1, 2], [6, 2]]))
    return many_state_kernel(inputs, outputs, draw(st.sampled_from(KINDS)), draw(seeds))


def true_error(net, target):
    """By plain enumeration where the layers are narrow enough, else by the engine."""
    cheap = max(net.widths) <= 6 and len(net.widths) <= 20
    probs = enumerate_probs(net) if cheap else sbn.infer(net).probs
    return np.abs(probs - target.probs).sum(axis=1).max() / 2


def largest(net):
    return np.abs(net.parameters).max()

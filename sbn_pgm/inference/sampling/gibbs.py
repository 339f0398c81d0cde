"""Gibbs sweeps over the hidden units, given the inputs and some outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.backend import Array, to_numpy
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.heads import OutputHeads

__all__ = ["sweep"]


def sweep(
    layers: Sequence[tuple[Array, Array]],
    heads: OutputHeads,
    features: Array,
    y: Ints,
    states: np.ndarray,
    rng: np.random.Generator,
    *,
    sweeps: int = 1,
    device: Any = None,
) -> None:
    """Advance `states`, rows × hidden units of one byte each, in place."""
    from sbn_pgm.inference.sampling.kernels import sweep_layer

    pairs = [[np.asarray(to_numpy(part), np.float32) for part in layer] for layer in layers]
    hidden = np.split(states.view(np.uint8), np.cumsum([len(b) for _, b in pairs[:-2]]), axis=1)
    values = [np.asarray(to_numpy(features), np.float32), *hidden]
    joint = heads.joint_heads if heads.softmax else []
    plain = heads.sigmoid_units if heads.softmax else np.arange(heads.width)
    order = np.concatenate([plain, heads.units(joint)])
    starts = np.cumsum([len(plain), *heads.widths[joint]])
    positions = y[:, heads.owners[order]]
    shifts = (heads.widths[heads.owners] - 1 - heads.ranks)[order]
    seen, observed = positions != MISSING, positions >> shifts.astype(y.dtype) & 1
    observed[:, len(plain) :] = positions[:, len(plain) :] == heads.ranks[order[len(plain) :]]
    pairs[-1] = [part[order] for part in pairs[-1]]
    tables = [np.exp(np.array([w.T, -w.T], order="C").clip(-30, 30)) for w, _ in pairs[1:]]
    for _ in range(sweeps if len(hidden) > 1 else 1):
        for number, own in enumerate(hidden):
            (weight, bias), (below, below_bias) = pairs[number : number + 2]
            last = number == len(hidden) - 1
            children = observed * seen if last else hidden[number + 1]
            drive = values[number].astype(np.float32) @ weight.T + bias
            drive += children.astype(np.float32) @ below
            logits = (own.astype(np.float32) @ below.T + below_bias).clip(-60, 60)
            odds = np.exp(logits) * (seen if last else True)
            off = 1 / (1 + odds)
            on, ends = odds * off, starts if last else np.array([len(below)])
            for start, stop in zip(ends[:-1], ends[1:], strict=True):
                on[:, start:stop] = softmax(logits[:, start:stop], axis=1) * seen[:, start:stop]
            noise = rng.random((len(own), 1 if len(hidden) > 1 else sweeps, own.shape[1]))
            new = np.ascontiguousarray(own)
            on, off = np.ascontiguousarray(on), np.ascontiguousarray(off)
            sweep_layer(new, drive, on, off, tables[number], ends, ends[0], noise)
            own[:] = new

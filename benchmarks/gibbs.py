"""A Gibbs sweep of 200 units under 784 outputs for 100 rows, against a torch loop over units."""

import os
import sys

import numpy as np
import torch
from harness import best_time, machine, run_capped
from scipy.special import expit
from torch.nn.functional import logsigmoid, softplus

import sbn_pgm as sbn
from sbn_pgm.inference.sampling.gibbs import sweep_layers

UNITS, OUTPUTS, ROWS = 200, 784, 100
SWEEPS = 1, 3, 100
"""In one call, which also prepares the weights. A step of training takes about three."""
WEIGHT_SCALE = 0.3
"""Flips cost time. With this, about as many units flip as in a network trained on MNIST."""
DRAWS = 20


def problem() -> tuple[list, np.ndarray, np.ndarray]:
    """Layers, and outputs with the hidden units that caused them: a draw from their posterior."""
    rng = np.random.default_rng(0)
    weight = rng.normal(0, WEIGHT_SCALE, (OUTPUTS, UNITS)).astype(np.float32)
    bias, prior = -3 - weight.sum(axis=1) / 2, rng.normal(size=UNITS).astype(np.float32)
    states = (rng.random((ROWS, UNITS)) < expit(prior)).astype(np.uint8)
    y = rng.random((ROWS, OUTPUTS)) < expit(states @ weight.T + bias)
    return [(weight[:UNITS, :0], prior), (weight, bias)], y.astype(np.int64), states


def ours(sweeps: int) -> tuple[float, float]:
    """The seconds for a sweep, and the share of units that it flips."""
    (layers, y, states), rng = problem(), np.random.default_rng(1)
    heads, (weights, biases) = sbn.Network(layers).heads, zip(*layers, strict=True)

    def advance(count: int) -> float:
        before = states.copy()
        sweep_layers(weights[1:], biases, heads, y, states, rng, count)
        return (states != before).mean()

    flips = np.mean([advance(1) for _ in range(DRAWS)])
    return best_time(lambda: advance(sweeps), 1)[0] / sweeps, flips


@torch.inference_mode()
def torch_loop(tuned: bool, threads: int) -> tuple[float, float]:
    """The same in float32, with all rows at once. Both loops keep the outputs' logits up to date.

    The plain one scores the outputs with the unit off and with it on. The tuned one remembers the
    present score, and takes the part that is linear in y from one matrix product.
    """
    torch.set_num_threads(threads)
    ((_, prior), (weight, bias)), y, states = problem()
    weight, prior = torch.tensor(weight.T.copy()), torch.tensor(prior)
    y, states = torch.tensor(y, dtype=torch.float32), torch.tensor(states, dtype=torch.float32)
    logits, signs = states @ weight + torch.tensor(bias), 2 * y - 1
    generator, flips = torch.Generator().manual_seed(1), []

    def plain_sweep(thresholds: torch.Tensor) -> None:
        for unit in range(UNITS):
            off = logits - states[:, unit, None] * weight[unit]
            gain = (logsigmoid(signs * (off + weight[unit])) - logsigmoid(signs * off)).sum(1)
            states[:, unit] = thresholds[:, unit] < prior[unit] + gain
            torch.addr(off, states[:, unit], weight[unit], out=logits)

    def tuned_sweep(thresholds: torch.Tensor) -> None:
        present, pulls = softplus(logits).sum(1), y @ weight.T + prior
        for unit in range(UNITS):
            sign = 1 - 2 * states[:, unit]
            flipped = softplus(torch.addr(logits, sign, weight[unit])).sum(1)
            flip = thresholds[:, unit] < sign * pulls[:, unit] + present - flipped
            change, present = sign * flip, torch.where(flip, flipped, present)
            states[:, unit] += change
            logits.addr_(change, weight[unit])

    def advance() -> None:
        before, thresholds = states.clone(), torch.rand(ROWS, UNITS, generator=generator).logit()
        (tuned_sweep if tuned else plain_sweep)(thresholds)
        flips.append((states != before).float().mean().item())

    return best_time(advance, 0.5)[0], float(np.mean(flips))


def main() -> None:
    print(f"{machine()}\n{'':24}ms a sweep   units flipped   against plain   against tuned")
    # Each runs in a process of its own, since the libraries' threads would slow each other.
    results = {
        name: min(run_capped(torch_loop, tuned, threads) for threads in {1, os.cpu_count() or 1})
        for name, tuned in (("plain torch loop", False), ("tuned torch loop", True))
    }
    (plain, expected), (tuned, _) = results.values()
    results |= {f"ours, {sweeps} in a call": run_capped(ours, sweeps) for sweeps in SWEEPS}
    for name, (seconds, flips) in results.items():
        ratios = f"{plain / seconds:15.1f}×{tuned / seconds:15.1f}×"
        print(f"{name:24}{seconds * 1e3:10.2f}{flips:16.1%}{ratios}")
        if abs(flips - expected) > 0.01:
            sys.exit("The samplers disagree.")


if __name__ == "__main__":
    main()

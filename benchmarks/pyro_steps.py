"""One SVI step with `to_pyro(net, sites="layers")`, beside the same model written by hand.

    python benchmarks/pyro_steps.py

The network has 64 inputs, 200 hidden units and 64 outputs, and a step takes 64 of 5,000 rows. Both
models share an amortised guide. They take turns, and each figure is the median CPU time of a step.
"""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from harness import machine
from pyro.infer import SVI, ReweightedWakeSleep, Trace_ELBO, TraceGraph_ELBO
from pyro.nn import PyroModule
from torch import Tensor, nn

import sbn_pgm as sbn
from sbn_adapters import to_pyro

INPUTS, HIDDEN, OUTPUTS, ROWS, BATCH, STEPS = 64, 200, 64, 5000, 64, 150
LOSSES = {
    "Trace_ELBO": Trace_ELBO,
    "TraceGraph_ELBO": TraceGraph_ELBO,
    "ReweightedWakeSleep": lambda: ReweightedWakeSleep(num_particles=2, max_plate_nesting=1),
}


class HandWritten(PyroModule):
    def __init__(self) -> None:
        super().__init__("hand")
        self.first = PyroModule[nn.Linear](INPUTS, HIDDEN)
        self.second = PyroModule[nn.Linear](HIDDEN, OUTPUTS)

    def forward(self, x: Tensor, y: Tensor) -> None:
        with pyro.plate("rows", len(x), subsample_size=BATCH) as batch:
            h = pyro.sample("h1", dist.Bernoulli(logits=self.first(x[batch])).to_event(1))
            pyro.sample("y", dist.Bernoulli(logits=self.second(h)).to_event(1), obs=y[batch])


class Guide(PyroModule):
    def __init__(self) -> None:
        super().__init__("guide")
        self.recognition = PyroModule[nn.Linear](INPUTS + OUTPUTS, HIDDEN)

    def forward(self, x: Tensor, y: Tensor) -> None:
        with pyro.plate("rows", len(x), subsample_size=BATCH) as batch:
            logits = self.recognition(torch.cat([x[batch], y[batch]], dim=-1))
            pyro.sample("h1", dist.Bernoulli(logits=logits).to_event(1))


def step_seconds(loss: Callable[[], object], ours: torch.dtype, rest: torch.dtype) -> list[float]:
    """Our model in the dtype `ours`, and the hand-written one; all else is in the dtype `rest`."""
    pyro.clear_param_store()
    rng = np.random.default_rng(0)
    shapes = pairwise([INPUTS, HIDDEN, OUTPUTS])
    net = sbn.Network([(rng.normal(0, 0.1, (n, m)), np.zeros(n)) for m, n in shapes])
    x, y = (torch.tensor(rng.integers(2, size=(ROWS, n)), dtype=rest) for n in (INPUTS, OUTPUTS))
    models = to_pyro(net, sites="layers", subsample_size=BATCH).to(ours), HandWritten().to(rest)
    guide = Guide().to(rest)
    loops = [SVI(model, guide, pyro.optim.Adam({"lr": 1e-3}), loss()) for model in models]
    times: list[list[float]] = [[], []]
    for _ in range(STEPS):
        for svi, own in zip(loops, times, strict=True):
            start = time.process_time()
            svi.step(x, y)
            own.append(time.process_time() - start)
    return [statistics.median(own) for own in times]


def main() -> None:
    torch.set_num_threads(1)
    print(f"{machine()}; one thread\n")
    print(f"{'loss':20} {'ours in':8} {'by hand':8} {'ours, ms':>8} {'by hand':>8} {'ratio':>6}")
    for name, loss in LOSSES.items():
        for dtypes in ("float64", "float64"), ("float32", "float32"), ("float64", "float32"):
            ours, hand = step_seconds(loss, *(getattr(torch, dtype) for dtype in dtypes))
            figures = f"{1e3 * ours:8.2f} {1e3 * hand:8.2f} {ours / hand:6.2f}"
            print(f"{name:20} {dtypes[0]:8} {dtypes[1]:8} {figures}")


if __name__ == "__main__":
    main()

"""What one would write without `fit`: Pyro's ReweightedWakeSleep with a recognition network."""

import time

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, ReweightedWakeSleep
from torch import Tensor, nn

__all__ = ["wake_sleep"]

BATCH_SIZE, PARTICLES, RATE = 100, 5, 0.003


def wake_sleep(
    rows: np.ndarray, hidden: int, seconds: float
) -> tuple[list[tuple[np.ndarray, np.ndarray]], int]:
    """The layers of a network for `rows` of 0 and 1 after that much training, and the steps taken.

    As in `fit`, the learning rate falls to 0 over the second half.
    """
    pyro.set_rng_seed(0)
    pyro.clear_param_store()
    data = torch.tensor(rows, dtype=torch.float32)
    means, prior = data.mean(0), torch.zeros(hidden, requires_grad=True)
    decoder, encoder = nn.Linear(hidden, len(means)), nn.Linear(len(means), hidden)
    decoder.bias.data = means.logit(1e-3)

    def model(y: Tensor) -> None:
        pyro.module("decoder", decoder)
        with pyro.plate("rows", len(y)):
            h = pyro.sample("h", dist.Bernoulli(logits=pyro.param("prior", prior)).to_event(1))
            pyro.sample("y", dist.Bernoulli(logits=decoder(h - 0.5)).to_event(1), obs=y)

    def guide(y: Tensor) -> None:
        pyro.module("encoder", encoder)
        with pyro.plate("rows", len(y)):
            pyro.sample("h", dist.Bernoulli(logits=encoder(y - means)).to_event(1))

    optimizer = pyro.optim.Adam({"lr": RATE, "fused": True})
    loss = ReweightedWakeSleep(PARTICLES, insomnia=1.0, max_plate_nesting=1)
    svi, steps, began = SVI(model, guide, optimizer, loss), 0, time.perf_counter()
    with pyro.validation_enabled(False):
        while (left := 1 - (time.perf_counter() - began) / seconds) > 0:
            for own in optimizer.optim_objs.values():
                own.param_groups[0]["lr"] = RATE * min(1, 2 * left)
            svi.step(data[torch.randint(len(data), (BATCH_SIZE,))])
            steps += 1
    weight, bias, first = (own.detach().double().numpy() for own in (*decoder.parameters(), prior))
    return [(np.zeros((hidden, 0)), first), (weight, bias - weight.sum(axis=1) / 2)], steps

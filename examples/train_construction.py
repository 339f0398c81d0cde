"""Train a construction by minibatches in your own SVI loop, which can be stopped and resumed.

    python examples/train_construction.py run.pt --stop 100   # the first 100 steps
    python examples/train_construction.py run.pt              # the rest

It starts from the construction of a uniform table, and learns the coal miners' symptoms by age.
"""

import argparse
from pathlib import Path

import numpy as np
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO

import sbn_pgm as sbn
from sbn_adapters import from_pyro, to_pyro

STEPS, BATCH = 200, 2000

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("checkpoint", type=Path, help="read if it exists, and written at the end")
parser.add_argument("--stop", type=int, default=STEPS, help="the step to stop at")
arguments = parser.parse_args()

counts = sbn.datasets.coal_miners()
table = sbn.read_table(counts, ["Age"], ["Breathless", "Wheeze"], weight="Freq")
miners = counts.loc[counts.index.repeat(counts["Freq"])]

uniform = sbn.Kernel(np.full(table.probs.shape, 0.25), table.inputs, table.outputs)
start = sbn.construct(uniform, "lookup")
model = to_pyro(start, sites="layers", train="logits", subsample_size=BATCH)
x, y = model.encode(miners)
optimizer = pyro.optim.ClippedAdam({"lr": 0.3, "lrd": 0.98, "clip_norm": len(x)})

pyro.set_rng_seed(0)
step = 0
if arguments.checkpoint.exists():
    saved = torch.load(arguments.checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.set_state(saved["optimizer"])
    torch.set_rng_state(saved["rng"])
    step = saved["step"]

# The guide is the hidden units' exact posterior, so the loss is the batch's −log p(y|x).
svi = SVI(model, model.guide, optimizer, Trace_ELBO())
while step < arguments.stop:
    loss, step = svi.step(x, y) / len(x), step + 1
    if step % 50 == 0:
        print(f"step {step:3}: {loss:.4f} nats a miner")

saved = {"model": model.state_dict(), "optimizer": optimizer.get_state()}
torch.save(saved | {"rng": torch.get_rng_state(), "step": step}, arguments.checkpoint)

trained = from_pyro(model)
distance = sbn.infer(trained).distance(table)
print(trained)
print(f"Total variation from the table: {distance:.4f}")

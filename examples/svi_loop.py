"""Train a network with a hand-written SVI loop, in which Pyro enumerates the hidden units."""

import numpy as np
import pyro
from pyro.infer import SVI, TraceEnum_ELBO

import sbn_pgm as sbn
from sbn_adapters import from_pyro, to_pyro

# The two outputs mostly agree if x1 = 0 and mostly differ if x1 = 1.
target = sbn.Kernel([[0.45, 0.05, 0.05, 0.45], [0.05, 0.45, 0.45, 0.05]])
frame = sbn.sample(sbn.construct(target), 1000, seed=0)

rng = np.random.default_rng(0)
start = sbn.Network([(rng.normal(size=(n, m)), np.zeros(n)) for m, n in [(1, 4), (4, 2)]])
model = to_pyro(start)
x, y = model.encode(frame)


def guide(x, y):
    """Empty, because every hidden unit is summed out."""


svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), TraceEnum_ELBO(max_plate_nesting=1))
for step in range(201):
    loss = svi.step(x, y) / len(x)
    if step % 50 == 0:
        print(f"step {step:3}: {loss:.4f} nats a row")

learned = sbn.infer(from_pyro(model))
distance = learned.distance(sbn.read_table(frame, ["x1"], ["y1", "y2"]))
print(learned)
print(f"Distance from the empirical table: {distance:.1e}")

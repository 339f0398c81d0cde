"""Train a network together with a guide that infers its hidden layer from the outputs.

Each 4 × 4 picture shows some of the 8 horizontal and vertical bars, with a little noise. The
network has no inputs, and its hidden units must discover the bars.
"""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.nn import PyroModule

import sbn_pgm as sbn
from sbn_adapters import from_pyro, to_pyro

PIXELS, HIDDEN, BATCH, STEPS = 16, 12, 500, 400
pyro.set_rng_seed(0)


def network(weights, hidden_bias, pixel_bias):
    """Independent hidden units above the pixels; `weights` is pixels × hidden units."""
    causes = np.zeros((weights.shape[1], 0)), np.full(weights.shape[1], hidden_bias)
    return sbn.Network([causes, (weights, np.full(PIXELS, pixel_bias))])


bars = np.hstack([np.repeat(np.eye(4), 4, axis=0), np.tile(np.eye(4), (4, 1))])
truth = network(8 * bars, -1.4, -4.0)
train, test = sbn.sample(truth, 5000, seed=0), sbn.sample(truth, 500, seed=1)

weights = np.random.default_rng(0).normal(1.0, 1.0, (PIXELS, HIDDEN))
model = to_pyro(network(weights, -1.5, -3.0), sites="layers")
x, y = model.encode(train)


class Guide(PyroModule):
    """q(h1 | y). It draws the batch, and the model follows because its plate has the same name."""

    def __init__(self):
        super().__init__()
        self.recognition = PyroModule[torch.nn.Linear](PIXELS, HIDDEN)

    def forward(self, x, y):
        with pyro.plate(model.plate_name, len(y), subsample_size=BATCH) as batch:
            logits = self.recognition(y[batch] - 0.5)
            # A running mean of the reward tames the noise of the score-function gradient.
            baseline = {"baseline": {"use_decaying_avg_baseline": True}}
            pyro.sample("h1", dist.Bernoulli(logits=logits).to_event(1), infer=baseline)


svi = SVI(model, Guide(), pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.999}), TraceGraph_ELBO())
for step in range(STEPS + 1):
    loss = svi.step(x, y) / len(y)
    if step % 100 == 0:
        print(f"step {step:3}: negative ELBO {loss:.2f} nats a picture")

shares = train.mean().to_numpy()
independent = sbn.Network([(np.zeros((PIXELS, 0)), np.log(shares / (1 - shares)))])
networks = {"independent pixels": independent, "learned": from_pyro(model), "truth": truth}
scores = {name: -sbn.log_prob(net, test).mean() for name, net in networks.items()}
for name, score in scores.items():
    print(f"{name}: {score:.2f} nats a test picture")

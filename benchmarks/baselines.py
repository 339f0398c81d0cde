"""What one would write without `fit`: logistic regressions, a table, and models in plain Pyro.

Each takes tables whose first `inputs` columns are the inputs, and whose outputs are 0 and 1.
Losses are nats a row.
"""

import time
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, RenyiELBO, TraceEnum_ELBO
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import StandardScaler

import sbn_pgm as sbn

__all__ = [
    "TunedLogistic",
    "enumeration_step",
    "forest_loss",
    "logistic_loss",
    "renyi",
    "smoothed_loss",
]

LABEL_SIZE = 10
"""A fair chain multiplies the earlier labels by this, so that the penalty all but spares them."""


class TunedLogistic:
    """A regression for each label on standardised features, with C chosen by cross-validation.

    In a `chain`, each also sees the labels before it.
    """

    def __init__(self, train: pd.DataFrame, inputs: int, *, chain: bool) -> None:
        self._inputs, self._chain = inputs, chain
        self._scaler = StandardScaler().fit(train.to_numpy()[:, :inputs])
        # Divided by its deviation, a rare word would get a huge weight.
        self._scaler.scale_[train.iloc[:, :inputs].isin([0, 1]).all()] = 0.5
        table, self._models = self._table(train), []
        for column in range(inputs, table.shape[1]):
            search = GridSearchCV(
                LogisticRegression(max_iter=1000),
                {"C": np.geomspace(1e-3, 1, 7)},
                scoring="neg_log_loss",
                cv=StratifiedKFold(3, shuffle=True, random_state=0),
            )
            x, y = self._parents(table, column), table[:, column] > 0
            if min(y.sum(), (~y).sum()) < 3:
                # Every fold needs both outcomes, so three average rows get the rarer one.
                x, y = np.r_[x, [x.mean(axis=0)] * 3], np.r_[y, [y.mean() < 0.5] * 3]
            search.fit(x, y)
            self._models.append(search.best_estimator_)

    def loss(self, test: pd.DataFrame) -> float:
        table, loss = self._table(test), 0.0
        for column, model in enumerate(self._models, start=self._inputs):
            logits = model.decision_function(self._parents(table, column))
            loss += np.logaddexp(0, np.where(table[:, column], -logits, logits)).mean()
        return loss

    def predict(self, test: pd.DataFrame) -> np.ndarray:
        """The most probable set of labels. A chain's regressions score every set before them."""
        table = self._table(test)
        if not self._chain:
            return np.column_stack([m.predict(table[:, : self._inputs]) for m in self._models])
        logs = np.zeros((1, len(table)))  # Sets of the labels so far × rows.
        for count, model in enumerate(self._models):
            parents = self._parents(table, self._inputs + count).copy()
            logits = np.empty_like(logs)
            for number, earlier in enumerate(product([0, LABEL_SIZE], repeat=count)):
                parents[:, self._inputs :] = earlier
                logits[number] = model.decision_function(parents)
            off = logs - np.logaddexp(0, logits)
            logs = np.stack([off, off + logits], axis=1).reshape(-1, len(table))
        return logs.argmax(axis=0)[:, None] >> np.arange(len(self._models))[::-1] & 1

    def _table(self, frame: pd.DataFrame) -> np.ndarray:
        x, y = np.hsplit(frame.to_numpy(), [self._inputs])
        return np.hstack([self._scaler.transform(x), LABEL_SIZE * y])

    def _parents(self, table: np.ndarray, column: int) -> np.ndarray:
        return table[:, : column if self._chain else self._inputs]


def forest_loss(train: pd.DataFrame, test: pd.DataFrame, inputs: int) -> float:
    """One random forest for all outputs, taken as independent, with half a vote for each state."""
    (x, y), (new, truth) = (np.hsplit(rows.to_numpy(), [inputs]) for rows in (train, test))
    ones = RandomForestRegressor(300, max_features="sqrt", random_state=0).fit(x, y).predict(new)
    return -np.log((300 * np.where(truth, ones, 1 - ones) + 0.5) / 301).sum(axis=1).mean()


def logistic_loss(train: pd.DataFrame, test: pd.DataFrame, inputs: int, *, chain: bool) -> float:
    """A regression for each output, on the inputs and, in a `chain`, on the outputs before it."""
    seen, unseen, loss = train.to_numpy(), test.to_numpy(), 0.0
    for column in range(inputs, seen.shape[1]):
        parents = column if chain else inputs
        if np.ptp(seen[:, column]):
            model = LogisticRegression(max_iter=1000).fit(seen[:, :parents], seen[:, column])
            ones = model.predict_proba(unseen[:, :parents])[:, 1]
        else:
            ones = (seen[:, column].sum() + 1) / (len(seen) + 2)
        loss -= np.log(np.where(unseen[:, column], ones, 1 - ones)).mean()
    return loss


def smoothed_loss(train: pd.DataFrame, test: pd.DataFrame, inputs: int) -> float:
    """The table of counts, each row pulled towards the pooled outputs.

    The strength of the pull is the one with the best leave-one-out loss on the training rows.
    """
    places = 2 ** np.arange(train.shape[1])[::-1]
    counts, unseen = (
        np.bincount(rows.to_numpy() @ places, minlength=2 * places[0]).reshape(2**inputs, -1)
        for rows in (train, test)
    )
    pooled = (counts.sum(axis=0) + 0.5) / (counts.sum(axis=0) + 0.5).sum()

    def loss(rows: np.ndarray, strength: float, left_out: int) -> float:
        cells = (counts - left_out).clip(0) + strength * pooled
        totals = (counts.sum(axis=1, keepdims=True) - left_out).clip(0) + strength
        return -np.average(np.log(cells / totals), weights=rows)

    return loss(unseen, min(2.0 ** np.arange(10), key=lambda k: loss(counts, k, 1)), 0)


def enumeration_step(net: sbn.Network, frame: pd.DataFrame) -> float:
    """The seconds of an SVI step in float32, with an enumerated site for each hidden unit."""
    x, y = torch.tensor(frame.to_numpy(), dtype=torch.float32).tensor_split([net.d], dim=1)
    start = [
        (torch.tensor(weight.toarray()).float(), torch.tensor(bias).float())
        for weight, bias in net.layers
    ]

    def model() -> None:
        layers = [
            (pyro.param(f"w{i}", w), pyro.param(f"b{i}", b)) for i, (w, b) in enumerate(start)
        ]
        with pyro.plate("rows", len(x)):
            units = x.unbind(-1)
            for number, layer in enumerate(layers):
                last = number == len(layers) - 1
                units = [
                    pyro.sample(
                        f"unit{number}_{unit}",
                        dist.Bernoulli(logits=sum(map(torch.mul, units, weights), bias)),
                        obs=y[:, unit] if last else None,
                        infer={} if last else {"enumerate": "parallel"},
                    )
                    for unit, (weights, bias) in enumerate(zip(*layer, strict=True))
                ]

    elbo = TraceEnum_ELBO(max_plate_nesting=1)
    svi = SVI(model, lambda: None, pyro.optim.Adam({"lr": 0.01}), elbo)
    times = []
    for _ in range(5):
        began = time.perf_counter()
        svi.step()
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:]))


def renyi(
    train: pd.DataFrame,
    inputs: int,
    hidden: list[int],
    *,
    batch_size: int,
    particles: int,
    steps: int,
) -> tuple[list[tuple[np.ndarray, np.ndarray]], float]:
    """The layers that RenyiELBO learns with the prior as its guide, and the seconds of a step.

    It has centred inputs, Adam at 0.02 with decay, and a small L2 penalty.
    """
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    x, y = torch.tensor(train.to_numpy(), dtype=torch.float32).tensor_split([inputs], dim=1)
    mean = x.mean(dim=0)
    widths = [inputs, *hidden, y.shape[1]]
    layers = [
        (pyro.param(f"w{i}", torch.randn(n, m) * 2 / m**0.5), pyro.param(f"b{i}", torch.zeros(n)))
        for i, (m, n) in enumerate(pairwise(widths))
    ]

    def layer(number: int, parents: torch.Tensor) -> dist.Distribution:
        logits = parents @ pyro.param(f"w{number}").T + pyro.param(f"b{number}")
        return dist.Bernoulli(logits=logits, validate_args=False).to_event(1)

    def model(units: torch.Tensor, outputs: torch.Tensor) -> None:
        with pyro.plate("rows", batch_size):
            for number in range(len(hidden)):
                units = pyro.sample(f"h{number}", layer(number, units))
            pyro.sample("y", layer(len(hidden), units), obs=outputs)

    def guide(units: torch.Tensor, outputs: torch.Tensor) -> None:
        with pyro.plate("rows", batch_size), torch.no_grad():
            for number in range(len(hidden)):
                units = pyro.sample(f"h{number}", layer(number, units))

    def settings(name: str) -> dict[str, float]:
        decay = 0.3 * batch_size / len(x) if name.startswith("w") else 0
        return {"lr": 0.02, "lrd": 0.1 ** (1 / steps), "weight_decay": decay}

    elbo = RenyiELBO(num_particles=particles, max_plate_nesting=1, vectorize_particles=True)
    svi = SVI(model, guide, pyro.optim.ClippedAdam(settings), elbo)
    began = time.perf_counter()
    for _ in range(steps):
        rows = torch.randint(len(x), (batch_size,))
        svi.step(x[rows] - mean, y[rows])
    seconds = (time.perf_counter() - began) / steps
    arrays = [(weight.detach().numpy(), bias.detach().numpy()) for weight, bias in layers]
    arrays[0] = arrays[0][0], arrays[0][1] - arrays[0][0] @ mean.numpy()
    return arrays, seconds

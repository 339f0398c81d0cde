"""Random graphs of logistic nodes, and plain enumeration that shares no code with the engine."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp

import sbn_pgm as sbn


@dataclass
class Model:
    """The arguments of `Network.from_graph`. `prior` is None or a vector in table order."""

    weights: dict
    biases: dict
    inputs: list
    hidden: list
    outputs: list
    prior: np.ndarray | None = None

    def network(self):
        return sbn.Network.from_graph(
            self.weights,
            self.biases,
            self.inputs,
            self.outputs,
            hidden=self.hidden,
            prior=self.prior,
        )

    @property
    def discrete(self):
        """The variables of the axes of `log_joint`."""
        variables = self.inputs + self.hidden + self.outputs
        return [variable for variable in variables if isinstance(variable, sbn.Variable)]

    @property
    def reals(self):
        return [variable for variable in self.inputs if isinstance(variable, sbn.Real)]

    def log_joint(self, reals=None, do=None):
        """log p(all discrete variables | reals), under the interventions {name: position}."""
        reals, do = reals or {}, do or {}
        names, sizes = zip(*((v.name, v.size) for v in self.discrete), strict=True)
        states = dict(zip(names, np.indices(sizes), strict=True))
        count = len(self.inputs) - len(self.reals)
        prior = np.ones(sizes[:count]) if self.prior is None else self.prior.reshape(sizes[:count])
        prior = prior.sum(tuple(i for i in range(count) if names[i] in do), keepdims=True)
        with np.errstate(divide="ignore"):
            logs = np.log(prior / prior.sum()).reshape(prior.shape + (1,) * (len(sizes) - count))
        for name, position in do.items():
            logs = logs + np.where(states[name] == position, 0, -np.inf)
        for variable in self.hidden + self.outputs:
            if variable.name in do:
                continue
            bias = np.asarray(self.biases[variable.name])
            logits = np.zeros(sizes + bias.shape) + bias
            for parent, weight in self.weights[variable.name].items():
                weight = np.asarray(weight)
                if weight.shape == bias.shape:
                    value = reals[parent] if parent in reals else states[parent]
                    logits = logits + np.multiply.outer(value, weight)
                else:
                    logits = logits + weight[states[parent]]
            if not bias.ndim:
                logits = np.stack([np.zeros(sizes), logits], axis=-1)
            picked = states[variable.name][..., None]
            logs = logs + np.take_along_axis(log_softmax(logits, axis=-1), picked, -1)[..., 0]
        return logs

    def log_table(self, asked, given=None, likelihood=None, do=None):
        """log p(asked, evidence | reals), an axis for each asked name. States are positions."""
        given, names = dict(given or {}), [variable.name for variable in self.discrete]
        logs = self.log_joint({v.name: given.pop(v.name) for v in self.reals}, do)
        vectors = {n: np.arange(logs.shape[names.index(n)]) == k for n, k in given.items()}
        for name, vector in [*vectors.items(), *(likelihood or {}).items()]:
            with np.errstate(divide="ignore"):
                logs = logs + np.log(
                    np.reshape(vector, [-1 if n == name else 1 for n in names]) * 1.0
                )
        logs = np.moveaxis(logs, [names.index(name) for name in asked], range(len(asked)))
        return logsumexp(logs.reshape(*logs.shape[: len(asked)], -1), axis=-1)

    def posterior(self, asked, given=None, likelihood=None, do=None):
        logs = self.log_table(asked, given, likelihood, do)
        return np.exp(logs - logsumexp(logs))

    def log_prob(self, row):
        """log p(the row's outputs | its inputs), from {name: position or number}."""
        inputs = {v.name: row[v.name] for v in self.inputs if v.name in row}
        return self.log_table([], row) - self.log_table([], inputs)

    def random_rows(self, count, seed=0, gaps=0.3):
        """A frame of inputs and outputs with gaps among the discrete ones, and each row as a dict
        of positions and numbers."""
        rng, rows = np.random.default_rng(seed), []
        visible = [variable for variable in self.discrete if variable not in self.hidden]
        for _ in range(count):
            row = {variable.name: rng.normal() for variable in self.reals}
            rows.append(
                row | {v.name: int(rng.integers(v.size)) for v in visible if rng.random() >= gaps}
            )
        columns = {v.name: [row[v.name] for row in rows] for v in self.reals}
        for v in visible:
            cells = [v.states[row[v.name]] if v.name in row else None for row in rows]
            columns[v.name] = pd.Series(cells, dtype=object)
        return pd.DataFrame(columns), rows

    def labelled(self, positions):
        """{name: state or number}, from {name: position or number}."""
        variables = {variable.name: variable for variable in self.discrete}
        return {n: variables[n].states[k] if n in variables else k for n, k in positions.items()}


def random_model(seed, inputs=2, reals=1, hidden=2, outputs=3, density=0.5, scale=1.5, states=4):
    """A graph in which hidden nodes and outputs come in any order."""
    rng = np.random.default_rng(seed)

    def variables(prefix, count):
        sizes = np.where(rng.random(count) < 0.6, 2, rng.integers(2, states + 1, count))
        return [
            sbn.Variable(f"{prefix}{i}", [f"s{k}" for k in range(size)])
            for i, size in enumerate(sizes)
        ]

    discrete = variables("in", inputs)
    given = discrete + [sbn.Real(f"real{i}") for i in range(reals)]
    model = Model(
        {},
        {},
        [given[i] for i in rng.permutation(len(given))],
        variables("cause", hidden),
        variables("out", outputs),
    )
    nodes, earlier = model.hidden + model.outputs, list(given)
    for node in (nodes[i] for i in rng.permutation(len(nodes))):
        shape = () if node.size == 2 else (node.size,)
        model.biases[node.name], model.weights[node.name] = rng.normal(0, scale, shape), {}
        for parent in itertools.compress(earlier, rng.random(len(earlier)) < density):
            size = getattr(parent, "size", 0)
            per_state = (size,) if size > 2 or (size and rng.random() < 0.3) else ()
            model.weights[node.name][parent.name] = rng.normal(0, scale, per_state + shape)
        earlier.append(node)
    if rng.random() < 0.5:
        model.prior = rng.dirichlet(np.ones(int(np.prod([v.size for v in discrete]))))
    return model


@st.composite
def models(draw, scales=(1.5,), max_reals=2):
    return random_model(
        draw(st.integers(0, 2**32 - 1)),
        inputs=draw(st.integers(0, 2)),
        reals=draw(st.integers(0, max_reals)),
        hidden=draw(st.integers(0, 3)),
        outputs=draw(st.integers(1, 4)),
        density=draw(st.sampled_from([0.3, 0.6, 1.0])),
        scale=draw(st.sampled_from(scales)),
    )


def diagnosis():
    """A hidden cause, two symptoms, and one symptom that affects a test."""
    return Model(
        weights={
            "flu": {"season": [0, 0.4, 1.9]},
            "fever": {"flu": 3.0, "age": -0.01},
            "test": {"flu": 4.0, "fever": 0.5},
        },
        biases={"flu": -3.0, "fever": -1.0, "test": -2.5},
        inputs=[sbn.Variable("season", ["summer", "autumn", "winter"]), sbn.Real("age")],
        hidden=[sbn.Variable("flu")],
        outputs=[sbn.Variable("fever"), sbn.Variable("test")],
    )

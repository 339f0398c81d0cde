"""Samples from a network, given any of its variables."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.calls import query
from sbn_pgm.inference.questions import Given, Question
from sbn_pgm.inference.sampling.conditional import by_chains, by_enumeration, by_rejection
from sbn_pgm.inference.sampling.estimates import exact_budget
from sbn_pgm.inference.sampling.evidence import Evidence
from sbn_pgm.inference.sampling.forward import ForwardSampler, Seed
from sbn_pgm.inference.support import check_question
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.schema import decode
from sbn_pgm.progress import progress_bar

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.engine import Device

__all__ = ["sample"]

_MAX_BYTES = 2**32
"""The most memory for the result of one call."""
_SMALL_TABLE = 2**16
"""A posterior table of up to this many cells is the first way to be tried, and else the last."""


def sample(
    net: Network,
    n: int,
    given: Given = None,
    *,
    seed: Seed = None,
    hidden: bool = False,
    device: "Device" = None,
) -> pd.DataFrame:
    """`n` draws of the inputs and outputs, given any variables, at any width.

    The draws are exact and independent wherever that is affordable, and always if only inputs are
    given. Otherwise they come from Markov chains: `attrs["exact"]` is then false, `attrs["method"]`
    is "Markov chain", and `attrs["effective_samples"]` counts the independent starts behind them.

    Args:
        net: The network.
        n: The number of draws.
        given: States of inputs, hidden units and outputs, and the value of every real input. The
            other inputs come from the prior, conditioned on all of this.
        seed: Makes the draws repeatable.
        hidden: Whether to add a column for each hidden unit.
        device: A torch device for the matrix products of Markov chains.

    Example:
        >>> net = Network([([[40.0]], [-20.0]), ([[40.0]], [-20.0])])  # Two copies of x1.
        >>> sample(net, 2, {"y1": 1}, seed=0, hidden=True)
           x1  h1_1  y1
        0   1     1   1
        1   1     1   1
    """
    question, n = Question(net, (), given), checked_integer("n", n, 0)
    check_question(question)
    variables, units = net.inputs + net.outputs, len(net.hidden_names) if hidden else 0
    if n > (most := _MAX_BYTES // (24 * len(variables) + units)):
        raise TooLargeError(
            f"Expected at most {most:,} samples, which take 4 GiB, got {n:,}. "
            "Draw them in several calls, with one numpy Generator as the seed."
        )
    rng, drawn = np.random.default_rng(seed), np.empty((units, n), np.int8)
    if n and (question.hidden or question.outputs):
        evidence = Evidence.of_question(question, device)
        x, y, attrs = _from_posterior(net, question, given, evidence, drawn, rng)
    else:
        x, attrs = question.net.compact_prior.sample(n, question.inputs, rng), _exact("forward")
        graph = question.net.graph
        nodes = np.arange(graph.first_hidden if hidden else graph.first_output, graph.node_count)
        drawn, y = np.split(ForwardSampler(question.net, rng).draw(x, nodes).T, [units])
        y = y.T
    middle = [pd.DataFrame(drawn.T, columns=net.hidden_names, copy=False)] if hidden else []
    if hidden and net.graph.named_hidden:
        middle = [decode(net.hidden, drawn.T)]
    frame = pd.concat(
        [decode(question.input_variables, x), *middle, decode(net.outputs, y)], axis=1
    )
    for place, variable in enumerate(net.inputs):
        if variable.name in question.reals:
            frame.insert(place, variable.name, question.reals[variable.name])
    frame.attrs = attrs
    return frame


def _exact(method: str) -> dict[str, Any]:
    return {"exact": True, "method": method}


def _from_posterior(
    net: Network,
    question: Question,
    given: Given,
    evidence: Evidence,
    hidden: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Ints, Ints, dict[str, Any]]:
    """The positions of inputs and outputs, and the attrs, by the first way that is affordable.

    Fills `hidden`, which is units × draws, and has no rows if the hidden units are not wanted.
    """
    n, inputs = hidden.shape[1], len(question.input_variables)
    variables = question.input_variables + net.outputs
    known = question.inputs | {inputs + i: position for i, position in question.outputs.items()}
    free = [place for place in range(len(variables)) if place not in known]
    positions = np.empty((n, len(variables)), dtype=np.int64)
    x, y = positions[:, :inputs], positions[:, inputs:]
    positions[:, list(known)] = list(known.values())
    asked = [variables[place] for place in free]

    def by_table() -> bool:
        if asked and not len(hidden):
            with suppress(TooLargeError):
                names, budget = [v.name for v in asked], exact_budget(evidence, 1000 * n)
                probs = query(net, names, given, max_cost=budget).to_numpy()
                cells = np.unravel_index(
                    rng.choice(len(probs), n, p=probs), [v.size for v in asked]
                )
                positions[:, free] = np.transpose(cells)
                return True
        return not (asked or len(hidden))

    small = combinations(asked) <= _SMALL_TABLE
    if small and by_table():
        return x, y, _exact("table")
    if chunks := by_enumeration(evidence, n, rng):
        attrs = _exact("enumeration")
    elif chunks := by_rejection(evidence, n, rng):
        attrs = _exact("rejection")
    elif not small and by_table():
        return x, y, _exact("table")
    else:
        chunks, effective = by_chains(evidence, n, rng)
        attrs = {"exact": False, "method": "Markov chain", "effective_samples": effective}
    done = 0
    with progress_bar(n, "Sampling") as bar:
        for states in chunks:
            own, done = slice(done, done + len(states)), done + len(states)
            logits = evidence.forward.output_logits(states["x"], states["hidden"])
            x[own], y[own] = states["x"], net.heads.sample(logits, rng)
            if len(hidden):
                hidden[:, own] = states["hidden"].T
            bar.update(len(states))
    positions[:, list(known)] = list(known.values())
    return x, y, attrs

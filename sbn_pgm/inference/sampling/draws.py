"""Samples from a network."""

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.calls import query
from sbn_pgm.inference.questions import Given, Question
from sbn_pgm.inference.sampling.forward import ForwardSampler, Seed
from sbn_pgm.model import Network
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.schema import decode

__all__ = ["sample"]

_MAX_BYTES = 2**32


def sample(
    net: Network, n: int, given: Given = None, *, seed: Seed = None, hidden: bool = False
) -> pd.DataFrame:
    """`n` independent draws of the inputs and outputs, with the hidden units if `hidden`.

    Inputs that are not in `given` come from the prior, conditioned on it. Giving only inputs
    works at any width. Giving outputs or hidden units draws from the exact posterior, within the
    limits of `query`.
    """
    question, n = Question(net, (), given), checked_integer("n", n, 0)
    variables, units = net.inputs + net.outputs, sum(net.widths[1:-1]) if hidden else 0
    if n > (most := _MAX_BYTES // (24 * len(variables) + units)):
        raise TooLargeError(
            f"Expected at most {most:,} samples, which take 4 GiB, got {n:,}. "
            "Draw them in several calls, with one numpy Generator as the seed."
        )
    if question.hidden or question.outputs:
        if hidden:
            raise ValueError("Expected only inputs in given with hidden=True; use query instead.")
        frame = _from_posterior(net, n, given, question, np.random.default_rng(seed))
    else:
        sampler, drawn = ForwardSampler(question.net, seed), np.empty((units, n), np.int8)
        x = question.net.compact_prior.sample(n, question.inputs, sampler.rng)
        y = sampler.outputs(x, drawn if hidden else None)
        middle = [pd.DataFrame(drawn.T, columns=net.hidden_names, copy=False)] if hidden else []
        sides = decode(question.input_variables, x), decode(net.outputs, y)
        frame = pd.concat([sides[0], *middle, sides[1]], axis=1)
    for place, variable in enumerate(net.inputs):
        if variable.name in question.reals:
            frame.insert(place, variable.name, question.reals[variable.name])
    return frame


def _from_posterior(
    net: Network, n: int, given: Given, question: Question, rng: np.random.Generator
) -> pd.DataFrame:
    variables = question.input_variables + net.outputs
    known = question.inputs | {
        len(question.input_variables) + i: p for i, p in question.outputs.items()
    }
    free = [place for place in range(len(variables)) if place not in known]
    positions = np.empty((n, len(variables)), dtype=np.int64)
    positions[:, list(known)] = list(known.values())
    if free:
        posterior = query(net, [variables[place].name for place in free], given).to_numpy()
        cells = rng.choice(len(posterior), n, p=posterior)
        sizes = [variables[place].size for place in free]
        positions[:, free] = np.transpose(np.unravel_index(cells, sizes))
    return decode(variables, positions)

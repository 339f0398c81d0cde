"""Samples from a network."""

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.ancestral import Ancestral, Seed
from sbn_pgm.inference.exact import query
from sbn_pgm.inference.questions import Given, Question
from sbn_pgm.model import Network
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import from_bits, to_bits
from sbn_pgm.model.schema import decode
from sbn_pgm.progress import progress_bar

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
    if len(question.inputs) == len(net.inputs):
        # p(y|x) needs no prior, and a fitted one rules out every x that training did not see.
        net = net.with_prior(None)
    if question.hidden or question.outputs:
        if hidden:
            raise ValueError("Expected only inputs in given with hidden=True; use query instead.")
        return _from_posterior(net, n, given, question, np.random.default_rng(seed))

    sampler = Ancestral(net, seed)
    x = net.compact_prior.sample(n, question.inputs, sampler.rng)
    y, drawn = np.empty((n, len(net.outputs)), np.int64), np.empty((units, n), np.int8)
    offsets = net.wiring.starts[1:] - net.d
    with progress_bar(n, "Sampling") as bar:
        for start in range(0, n, sampler.chunk):
            cases = slice(start, start + sampler.chunk)
            values = bits = to_bits(net.inputs, x[cases]).T.astype(np.float64)
            for layer, values in enumerate(sampler.hidden(bits)):
                if hidden:
                    drawn[offsets[layer] : offsets[layer + 1], cases] = values
            y[cases] = from_bits(net.outputs, sampler.draw(sampler.logits(-1, values)).T)
            bar.update(bits.shape[1])
    middle = [pd.DataFrame(drawn.T, columns=net.hidden_names, copy=False)] if hidden else []
    return pd.concat([decode(net.inputs, x), *middle, decode(net.outputs, y)], axis=1)


def _from_posterior(
    net: Network, n: int, given: Given, question: Question, rng: np.random.Generator
) -> pd.DataFrame:
    variables = net.inputs + net.outputs
    known = question.inputs | {len(net.inputs) + i: p for i, p in question.outputs.items()}
    free = [place for place in range(len(variables)) if place not in known]
    positions = np.empty((n, len(variables)), dtype=np.int64)
    positions[:, list(known)] = list(known.values())
    if free:
        posterior = query(net, [variables[place].name for place in free], given).to_numpy()
        cells = rng.choice(len(posterior), n, p=posterior)
        sizes = [variables[place].size for place in free]
        positions[:, free] = np.transpose(np.unravel_index(cells, sizes))
    return decode(variables, positions)

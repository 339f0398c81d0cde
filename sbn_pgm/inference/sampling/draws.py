"""Samples from a network, given any of its variables."""

from contextlib import nullcontext
from difflib import get_close_matches

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError, listing, unknown
from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.exact.planning import Device
from sbn_pgm.inference.questions import Given, Likelihoods, Question
from sbn_pgm.inference.sampling.conditional import draw_given
from sbn_pgm.inference.sampling.forward import Seed
from sbn_pgm.inference.support import check_question, check_rows, naming_rows
from sbn_pgm.model import Input, Network
from sbn_pgm.model.checks import check_network, checked_integer
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import decode, encode_inputs
from sbn_pgm.model.variable import discrete

__all__ = ["sample"]

_MAX_BYTES = 2**32
"""The most memory for the result of one call."""


def sample(
    net: Network,
    n: int,
    given: Given | pd.DataFrame = None,
    *,
    likelihood: Likelihoods = None,
    do: Given = None,
    seed: Seed = None,
    hidden: bool = False,
    device: Device = None,
) -> pd.DataFrame:
    """`n` draws of the inputs and outputs, given any variables, at any width.

    The draws are exact and independent wherever that is affordable, and always if only inputs are
    given. Otherwise they come from Markov chains: `attrs["exact"]` is then false, `attrs["method"]`
    is "Markov chain", and `attrs["effective_samples"]` counts the independent starts behind them.

    Args:
        net: The network.
        n: The number of draws, for each row if `given` has rows.
        given: States of inputs, hidden units and outputs, and values of real inputs. The other
            inputs come from the prior, conditioned on all of this. A DataFrame gives one such row
            after another, with gaps for what is to be drawn; each draw has the label of its row.
        likelihood: Soft evidence, as for `query`.
        do: Interventions, as for `query`.
        seed: Makes the draws repeatable.
        hidden: Whether to add a column for each hidden unit.
        device: A torch device for the matrix products of Markov chains.

    Example:
        >>> net = Network([([[80.0]], [-40.0]), ([[80.0]], [-40.0])])  # Two copies of x1.
        >>> sample(net, 2, {"y1": 1}, seed=0, hidden=True)
           x1  h1_1  y1
        0   1     1   1
        1   1     1   1
        >>> sample(net, 2, pd.DataFrame({"x1": [0, None], "y1": [None, 1]}, index=["a", "b"]))
           x1  y1
        a   0   0
        a   0   0
        b   1   1
        b   1   1
    """
    check_network(net)
    n, index = checked_integer("n", n, 0), None
    if isinstance(given, pd.DataFrame):
        question = Question(net, (), None, likelihood, do, has_rows=True)
        findings, index = _findings_of(given, net, question), given.index
    else:
        check_question(question := Question(net, (), given, likelihood, do))
        findings = question.findings
    source, fixed = question.net, question.settings | question.reals
    graph, total = source.graph, n * len(findings)
    units = graph.first_output - graph.first_hidden if hidden else 0
    if total > (most := _MAX_BYTES // (24 * len(net.inputs + net.outputs) + units)):
        raise TooLargeError(
            f"Expected at most {most:,} samples, which take 4 GiB, got {total:,}. "
            "Draw them in several calls, with one numpy Generator as the seed."
        )
    inputs, rng = findings.values[:, : len(source.inputs)], np.random.default_rng(seed)
    with nullcontext() if index is None else naming_rows(source, inputs, index):
        x, positions, attrs = draw_given(source, findings, n, rng, hidden, device)
    is_real = source.encoding.is_real
    parts = [decode(discrete(source.inputs), x[:, ~is_real].astype(np.int64))]
    fixed |= {source.inputs[place].name: x[:, place] for place in np.flatnonzero(is_real)}
    if fixed:
        of_inputs = pd.concat([parts[0], pd.DataFrame(fixed, pd.RangeIndex(total))], axis=1)
        parts = [of_inputs.reindex(columns=[variable.name for variable in net.inputs])]
    if hidden:
        drawn = positions[:, graph.first_hidden : graph.first_output]
        plain = pd.DataFrame(drawn, columns=net.hidden_names, copy=False)
        parts.append(decode(net.hidden, drawn) if graph.named_hidden else plain)
    parts.append(decode(net.outputs, positions[:, -len(net.outputs) :]))
    frame = pd.concat(parts, axis=1)
    frame.attrs = attrs
    return frame if index is None else frame.set_axis(index.repeat(n))


def _findings_of(frame: pd.DataFrame, original: Network, question: Question) -> Findings:
    """The rows as findings, with what the `question` says of them all."""
    net, graph, variables = question.net, question.net.graph, _variables_in(original, frame)
    columns = dict(zip((v.name for v in variables), encode_inputs(variables, frame).T, strict=True))
    columns = {name: cells for name, cells in columns.items() if not np.isnan(cells).all()}
    shared = [graph.variable(node).name for node in (*question.observed, *question.likelihoods)]
    if twice := [name for name in (*question.settings, *shared) if name in columns]:
        raise ValueError(f"Expected each variable once, given or set, got {listing(twice)} twice.")
    visible, gaps = net.inputs + net.outputs, np.full(len(frame), np.nan)
    columns = {variable.name: gaps for variable in visible} | columns
    by_node = {graph.node(name): cells for name, cells in columns.items()}
    by_node |= {node: np.full(len(frame), state) for node, state in question.observed.items()}
    values = np.column_stack([*by_node.values()])
    x, y, hidden = np.hsplit(values, [len(net.inputs), len(visible)])
    is_open = net.encoding.is_real & np.isnan(x).any(axis=0)
    if is_open.any() and net.compact_prior.reals is None:
        names = listing([net.inputs[place].name for place in np.flatnonzero(is_open)])
        raise ValueError(f"Expected a value for the real input(s) {names}: they have no prior.")
    is_plain = np.isnan(hidden).all(axis=1)
    y = np.nan_to_num(y[is_plain], nan=MISSING).astype(np.int64)
    check_rows(net, x[is_plain], y, frame.index[is_plain])
    return Findings(np.array([*by_node]), values, question.likelihoods)


def _variables_in(net: Network, frame: pd.DataFrame) -> list[Input]:
    """The variables that have a column. Others are ignored, unless they look like misspellings."""
    nodes, others = set(), []
    for label in frame.columns:
        try:
            nodes.add(net.graph.node(label))
        except ValueError:
            others.append(label)
    absent = [v.name for v in net.inputs + net.outputs if net.graph.node(v.name) not in nodes]
    for label in others:
        if not nodes or get_close_matches(str(label), [*map(str, absent)], cutoff=0.8):
            raise unknown("variable", label, absent)
    return [*map(net.graph.variable, nodes)]

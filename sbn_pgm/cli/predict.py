"""`sbn-pgm predict`: a table with a network's predictions added."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import BadParameter, Option

from sbn_pgm import inference
from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import check_output, split, variable_name
from sbn_pgm.files import load
from sbn_pgm.files.sources import read_chunks
from sbn_pgm.files.writing import check_table_file, write_chunks
from sbn_pgm.model import Network
from sbn_pgm.model.cells import fold

__all__ = ["map_table", "note_estimates", "predict", "spelt_out", "table_chunks"]


def predict(
    path: options.Saved,
    table: options.Table,
    output: options.TableOutput = None,
    proba: Annotated[
        bool, Option("--proba", metavar="", help="Add the probability of each output's states.")
    ] = False,
    given: options.GivenColumns = None,
    variables: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Predict these outputs, hidden variables or inputs."),
    ] = None,
    unknown: options.Unknown = options.UnknownRule.error,
    no_header: options.NoHeader = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = "utf-8",
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Add the most probable outputs to each row of a table.

    Example: sbn-pgm predict votes.sbn people.csv --proba -o predicted.csv
    """
    check_output(output, path, table)
    net, names = load(path), split(given)
    asked = [variable_name(net, text) for text in split(variables)] or [v.name for v in net.outputs]
    settings: dict[str, Any] = {"given": names, "variables": asked, "unknown": unknown.value}
    # The columns of predict_proba would not do: pandas takes one output's 1 for another's True.
    states = {
        name: getattr(net.graph.variable(net.graph.node(name)), "states", ()) for name in asked
    }
    labels = [f"p({name}={state})" for name in asked for state in states[name]]

    def extended(chunk: pd.DataFrame) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
        results = [spelt_out(inference.predict(net, chunk, **settings, seed=seed))]
        if proba:
            results.append(inference.predict_proba(net, chunk, **settings, seed=seed))
            results[1].columns = labels
        added = (_renamed(result, chunk.columns) for result in results)
        return pd.concat([chunk, *added], axis=1), results

    chunks = table_chunks(net, table, names, no_header, sheet, encoding)
    map_table(extended, chunks, output, "predictions", json)


def map_table(
    answer: Callable[[pd.DataFrame], tuple[pd.DataFrame, list[pd.DataFrame]]],
    chunks: Iterator[pd.DataFrame],
    output: Path | None,
    what: str,
    as_json: bool,
) -> None:
    """Write the table that `answer` makes of each chunk. Its other results say what is exact."""
    if output is not None:
        check_table_file(output, 0, 0)
    elif as_json:
        raise BadParameter("--json reports on a written file; add -o FILE.")
    attrs: list[dict[str, Any]] = []
    counts: list[int] = []

    def written(chunk: pd.DataFrame) -> pd.DataFrame:
        frame, results = answer(chunk)
        attrs.extend(result.attrs for result in results)
        counts.append(len(chunk))
        return frame

    if output is None:
        screen.csv(map(written, chunks))
    else:
        write_chunks(map(written, chunks), output)
    record = note_estimates(attrs, what)
    if as_json:
        screen.dump({"saved": str(output), "rows": sum(counts)} | record)
    elif output is not None:
        screen.wrote(f"{what} for {sum(counts):,} rows", output, False)


def spelt_out(states: pd.DataFrame) -> pd.DataFrame:
    """A frame of states for a file, in which the state None must not pass for a gap."""
    for place in np.flatnonzero(states.dtypes == np.dtype(object)):
        states.isetitem(place, states.iloc[:, place].fillna("None"))
    return states


def table_chunks(
    net: Network, table: Path, more: list[str], no_header: bool, sheet: str | None, encoding: str
) -> Iterator[pd.DataFrame]:
    """The table a part at a time. Its header is found by the network's names and `more`."""
    names = [*(variable.name for variable in chain(net.inputs, net.outputs)), *more]
    return read_chunks(table, names, header=not no_header, sheet=sheet, encoding=encoding)


def note_estimates(attrs: Sequence[dict[str, Any]], what: str = "predictions") -> dict[str, Any]:
    """Say so if any of these predictions is not exact, and return the same for `--json`."""
    exact = all(marks["exact"] for marks in attrs)
    error = max(
        (marks["standard_error"] for marks in attrs if "standard_error" in marks), default=None
    )
    if error is not None:
        screen.note(f"The {what} are sampled; the largest standard error is {error:.2g}.")
    elif not exact:
        screen.note(f"Some {what} are approximate: not proven the best, or drawn by Markov chains.")
    return {"exact": exact, "standard_error": error}


def _renamed(result: pd.DataFrame, taken: pd.Index) -> pd.DataFrame:
    """With "predicted_" before each name, if any of the table's own columns has one of them."""
    while set(map(fold, result.columns)) & set(map(fold, taken)):
        result = result.add_prefix("predicted_")
    return result

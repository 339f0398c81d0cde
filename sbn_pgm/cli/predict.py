"""`sbn-pgm predict`: a table with a network's predictions added."""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import BadParameter, Option

from sbn_pgm import inference
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import (
    Encoding,
    GivenColumns,
    Json,
    NoHeader,
    Saved,
    Seed,
    Sheet,
    Table,
    TableOutput,
    check_output,
    split,
)
from sbn_pgm.files import load
from sbn_pgm.files.sources import read_chunks
from sbn_pgm.files.writing import check_table_file, table_text, write_chunks
from sbn_pgm.model import Network
from sbn_pgm.model.cells import fold

__all__ = ["note_estimates", "predict", "table_chunks"]


def predict(
    path: Saved,
    table: Table,
    output: TableOutput = None,
    proba: Annotated[
        bool, Option("--proba", metavar="", help="Add the probability of each output's states.")
    ] = False,
    given: GivenColumns = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    seed: Seed = None,
    json: Json = False,
) -> None:
    """Add the most probable outputs to each row of a table.

    Example: sbn-pgm predict votes.sbn people.csv --proba -o predicted.csv
    """
    check_output(output, path, table)
    if output is not None:
        check_table_file(output, 0, 0)
    elif json:
        raise BadParameter("--json reports on a written file; add -o FILE.")
    net, rng, names = load(path), np.random.default_rng(seed), split(given)
    attrs: list[dict[str, Any]] = []
    counts: list[int] = []
    # The columns of predict_proba would not do: pandas takes one output's 1 for another's True.
    labels = [
        f"p({variable.name}={state})" for variable in net.outputs for state in variable.states
    ]

    def extended(chunk: pd.DataFrame) -> pd.DataFrame:
        results = [inference.predict(net, chunk, given=names, seed=rng)]
        if proba:
            results.append(inference.predict_proba(net, chunk, given=names, seed=rng))
            results[1].columns = labels
        attrs.extend(result.attrs for result in results)
        counts.append(len(chunk))
        return pd.concat([chunk, *(_renamed(result, chunk.columns) for result in results)], axis=1)

    frames = map(extended, table_chunks(net, table, [], no_header, sheet, encoding))
    if output is None:
        for number, frame in enumerate(frames):
            sys.stdout.buffer.write(table_text(frame, header=number == 0).encode())
        sys.stdout.buffer.flush()
    else:
        write_chunks(frames, output)
    record = note_estimates(attrs)
    if json:
        screen.dump({"saved": str(output), "rows": sum(counts)} | record)
    elif output is not None:
        screen.wrote(f"predictions for {sum(counts):,} rows", output, False)


def table_chunks(
    net: Network, table: Path, more: list[str], no_header: bool, sheet: str | None, encoding: str
) -> Iterator[pd.DataFrame]:
    """The table a part at a time. Its header is found by the network's names and `more`."""
    names = [*(variable.name for variable in chain(net.inputs, net.outputs)), *more]
    return read_chunks(table, names, header=not no_header, sheet=sheet, encoding=encoding)


def note_estimates(attrs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Say so if any of these predictions is not exact, and return the same for `--json`."""
    exact = all(marks["exact"] for marks in attrs)
    error = max(
        (marks["standard_error"] for marks in attrs if "standard_error" in marks), default=None
    )
    if error is not None:
        screen.note(f"The predictions are sampled; the largest standard error is {error:.2g}.")
    elif not exact:
        screen.note("Some predictions are the best that a search found, not proven the best.")
    return {"exact": exact, "standard_error": error}


def _renamed(result: pd.DataFrame, taken: pd.Index) -> pd.DataFrame:
    """With "predicted_" before each name, if any of the table's own columns has one of them."""
    while set(map(fold, result.columns)) & set(map(fold, taken)):
        result = result.add_prefix("predicted_")
    return result

"""`sbn-pgm predict`, `impute` and `score`, which go through a table a chunk of rows at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import BadParameter, Option

from sbn_pgm import inference
from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import split, table_chunks, variables_named
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.counts import read_counts, refuse_unnamed_counts
from sbn_pgm.files.sources import read_columns
from sbn_pgm.files.writing import spelt_out, write_chunks
from sbn_pgm.inference.exact.rows import log_prob_of_values
from sbn_pgm.model import Network
from sbn_pgm.model.cells import fold
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import encode, encode_rows, find_name

__all__ = ["impute", "predict", "score"]

Answer = tuple[pd.DataFrame, list[dict[str, Any]]]
"""A chunk of the table to write, and the `attrs` of the predictions in it."""


def predict(
    net: options.Saved,
    table: options.Table,
    reading: options.Reading,
    output: options.TableOutput = None,
    proba: Annotated[bool, "Add the probability of each output's states."] = False,
    given: Annotated[
        list[str] | None,
        Option(
            "--given", "-g", metavar="NAMES", help="Columns to condition on, where they are filled."
        ),
    ] = None,
    variables: Annotated[
        list[str] | None, "Predict these outputs, hidden variables or inputs."
    ] = None,
    unknown: options.Unknown = "error",
    seed: options.Seed = None,
) -> None:
    """Add the most probable outputs to each row of a table.

    Example: sbn-pgm predict votes.sbn people.csv --proba -o predicted.csv
    """
    asked = variables_named(net, split(variables)) or net.outputs
    names = [variable.name for variable in asked]
    settings: dict[str, Any] = {"given": split(given), "variables": names, "unknown": unknown}
    # The columns of predict_proba would not do: pandas takes one output's 1 for another's True.
    labels = [f"p({v.name}={state})" for v in asked for state in getattr(v, "states", ())]

    def extended(chunk: pd.DataFrame) -> Answer:
        results = [spelt_out(inference.predict(net, chunk, **settings, seed=seed))]
        if proba:
            results.append(inference.predict_proba(net, chunk, **settings, seed=seed))
            results[1].columns = labels
        added = (_renamed(result, chunk.columns) for result in results)
        return pd.concat([chunk, *added], axis=1), [result.attrs for result in results]

    _write(extended, table_chunks(net, table, *split(given), **reading), output, "predictions")


def impute(
    net: options.Saved,
    table: options.Table,
    reading: options.Reading,
    output: options.TableOutput = None,
    draws: Annotated[
        int | None, Option(min=1, metavar="N", help="So many drawn fillings, numbered in a column.")
    ] = None,
    unknown: options.Unknown = "error",
    seed: options.Seed = None,
) -> None:
    """Fill the discrete gaps of a table with their most probable states.

    Example: sbn-pgm impute votes.sbn votes.csv --draws 5 -o filled.csv
    """
    rng = np.random.default_rng(seed)

    def filled(chunk: pd.DataFrame) -> Answer:
        rows = inference.impute(net, chunk, draws=draws, unknown=unknown, seed=rng)
        return rows.reset_index(level=0, allow_duplicates=True) if draws else rows, [rows.attrs]

    _write(filled, table_chunks(net, table, **reading), output, "fillings")


def score(
    net: options.Saved,
    table: options.Table,
    weight: options.Weight,
    reading: options.Reading,
    unknown: options.Unknown = "error",
    seed: options.Seed = None,
) -> None:
    """The log-loss and the accuracy of a network on a table.

    Example: sbn-pgm score votes.sbn held-out.csv
    """
    rng, attrs = np.random.default_rng(seed), list[dict[str, Any]]()
    rows = loss = error = all_right = 0.0
    right, seen = np.zeros((2, len(net.outputs)))
    for chunk in table_chunks(net, table, *([weight] if weight else []), **reading):
        x, y = encode_rows(net.inputs, net.outputs, chunk, unknown)
        if weight is None and not attrs:
            _refuse_frequency_table(net, chunk)
        counts = read_counts(*read_columns(chunk, [weight]).columns) if weight else np.ones(len(y))
        scored = (y != MISSING).any(axis=1) & (counts > 0)
        chunk, y, counts = chunk[scored], y[scored], counts[scored]
        try:
            loss -= counts @ log_prob_of_values(net, x[scored], y, exact=True).log_probs
        except TooLargeError:
            estimates = inference.estimate_log_prob(net, chunk, unknown=unknown, seed=rng)
            loss -= counts @ estimates["estimate"]
            # The error of the mean is for equal counts. The rows' own errors, added up in full,
            # are a bound for any others.
            equal, of_mean = np.ptp(counts) == 0, estimates.attrs["standard_error_of_mean"]
            error += counts.sum() * of_mean if equal else counts @ estimates["standard_error"]
        predicted = inference.predict(net, chunk, unknown=unknown, seed=rng)
        attrs.append(predicted.attrs)
        # A missing output is neither right nor wrong.
        is_right, is_seen = encode(net.outputs, predicted) == y, y != MISSING
        rows += counts.sum()
        all_right += counts @ (is_right == is_seen).all(axis=1)
        right += counts @ is_right
        seen += counts @ is_seen
    if not rows:
        raise ValueError(f"Expected rows with an output to score in {table.name}, got none.")
    accuracy = {v.name: right[i] / seen[i] if seen[i] else None for i, v in enumerate(net.outputs)}
    screen.record(
        {
            "rows": rows,
            "log_loss": loss / rows,
            "log_loss_standard_error": error / rows if error < math.inf else None,
            "row_accuracy": all_right / rows,
            "accuracy": accuracy,
            "exact": _note_estimates(attrs, "predictions")["exact"] and not error,
        }
    )
    estimated = f" ± {error / rows:.2g} (estimated)" if error else ""
    screen.facts(
        {
            "rows": f"{rows:,.10g}",
            "log-loss": f"{loss / rows:.4f}{estimated} nats a row",
            "row accuracy": f"{all_right / rows:.4f}, with every output right",
        }
    )
    screen.say()
    shown = ["no cells" if share is None else f"{share:.4f}" for share in accuracy.values()]
    screen.table(["output", "accuracy"], zip(accuracy, shown, strict=True))


def _write(
    answer: Callable[[pd.DataFrame], Answer],
    chunks: Iterator[pd.DataFrame],
    output: Path | None,
    what: str,
) -> None:
    """Write the table that `answer` makes of each chunk, and say what is not exact."""
    if output is None and screen.wants_json.get():
        raise BadParameter("--json reports on a written file; add -o FILE.")
    attrs: list[dict[str, Any]] = []
    counts: list[int] = []

    def written(chunk: pd.DataFrame) -> pd.DataFrame:
        frame, marks = answer(chunk)
        attrs.extend(marks)
        counts.append(len(chunk))
        return frame

    if output is None:
        screen.csv(map(written, chunks))
    else:
        write_chunks(map(written, chunks), output)
    record = _note_estimates(attrs, what)
    if output is not None:
        screen.wrote(f"{what} for {sum(counts):,} rows", output, rows=sum(counts), **record)


def _note_estimates(attrs: Sequence[dict[str, Any]], what: str) -> dict[str, Any]:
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


def _refuse_frequency_table(net: Network, chunk: pd.DataFrame) -> None:
    """Without its counts, such a table would score the rarest combination like the commonest."""
    inputs = [variable.name for variable in net.inputs]
    others = [label for label in chunk.columns if label not in inputs]
    outputs = [variable.name for variable in net.outputs if find_name(others, variable.name)]
    table = read_columns(chunk, inputs + outputs)
    refuse_unnamed_counts(table.columns[: len(inputs)], table.columns[len(inputs) :], table.unused)

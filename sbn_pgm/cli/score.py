"""`sbn-pgm score`: how well a network predicts the outputs of a table."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm import inference
from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import weight_column
from sbn_pgm.cli.predict import note_estimates, table_chunks
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files import load
from sbn_pgm.files.counts import refuse_unnamed_counts, row_counts
from sbn_pgm.files.sources import read_columns
from sbn_pgm.inference.exact.rows import log_prob_of_values
from sbn_pgm.inference.questions import observed_rows
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.schema import encode, find_name

__all__ = ["score"]


def score(
    path: options.Saved,
    table: options.Table,
    weight: options.Weight = None,
    no_weight: options.NoWeight = False,
    unknown: options.Unknown = options.UnknownRule.error,
    no_header: options.NoHeader = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = "utf-8",
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """The log-loss and the accuracy of a network on a table.

    Example: sbn-pgm score votes.sbn held-out.csv
    """
    net, counts = load(path), weight_column(weight, no_weight)
    tally = _Tally(net, np.random.default_rng(seed), unknown.value)
    chunks = table_chunks(net, table, [weight] if weight else [], no_header, sheet, encoding)
    for number, chunk in enumerate(chunks):
        tally.add(chunk, np.nan_to_num(row_counts(chunk, counts)))
        if counts is None and number == 0:
            _refuse_frequency_table(net, chunk)
    if not tally.rows:
        raise ValueError(f"Expected rows with an output to score in {table.name}, got none.")
    names = [variable.name for variable in net.outputs]
    accuracy = [a / b if b else None for a, b in zip(tally.right, tally.seen, strict=True)]
    loss, error = tally.loss / tally.rows, tally.error / tally.rows
    predictions = note_estimates(tally.attrs)
    if json:
        screen.dump(
            {
                "rows": tally.rows,
                "log_loss": loss,
                "log_loss_standard_error": error if error < math.inf else None,
                "row_accuracy": tally.all_right / tally.rows,
                "accuracy": dict(zip(names, accuracy, strict=True)),
                "exact": predictions["exact"] and not error,
            }
        )
        return
    estimated = f" ± {error:.2g} (estimated)" if error else ""
    screen.facts(
        {
            "rows": f"{tally.rows:,.10g}",
            "log-loss": f"{loss:.4f}{estimated} nats a row",
            "row accuracy": f"{tally.all_right / tally.rows:.4f}, with every output right",
        }
    )
    screen.say()
    screen.table(["output", "accuracy"], zip(names, _shown(accuracy), strict=True))


def _refuse_frequency_table(net: Network, chunk: pd.DataFrame) -> None:
    """Without its counts, such a table would score the rarest combination like the commonest."""
    inputs = [variable.name for variable in net.inputs]
    others = [label for label in chunk.columns if label not in inputs]
    outputs = [variable.name for variable in net.outputs if find_name(others, variable.name)]
    table = read_columns(chunk, inputs + outputs)
    refuse_unnamed_counts(table.columns[: len(inputs)], table.columns[len(inputs) :], table.unused)


class _Tally:
    """Sums over the rows that have an output, each weighted by its count."""

    def __init__(self, net: Network, rng: np.random.Generator, unknown: Any) -> None:
        self.net, self.rng, self.unknown = net, rng, unknown
        self.rows = self.loss = self.error = self.all_right = 0.0
        self.right, self.seen = np.zeros((2, len(net.outputs)))
        self.attrs: list[dict[str, Any]] = []

    def add(self, chunk: pd.DataFrame, counts: Floats) -> None:
        """Score some more rows. A missing output is neither right nor wrong."""
        net, unknown = self.net, self.unknown
        x, y = observed_rows(net, chunk, unknown)
        scored = (y != MISSING).any(axis=1) & (counts > 0)
        chunk, y, counts = chunk[scored], y[scored], counts[scored]
        try:
            self.loss -= counts @ log_prob_of_values(net, x[scored], y, exact=True).log_probs
        except TooLargeError:
            estimates = inference.estimate_log_prob(net, chunk, unknown=unknown, seed=self.rng)
            self.loss -= counts @ estimates["estimate"]
            # The error of the mean is for equal counts. The rows' own errors, added up in full,
            # are a bound for any others.
            equal, of_mean = np.ptp(counts) == 0, estimates.attrs["standard_error_of_mean"]
            self.error += counts.sum() * of_mean if equal else counts @ estimates["standard_error"]
        predicted = inference.predict(net, chunk, unknown=unknown, seed=self.rng)
        right, seen = encode(self.net.outputs, predicted) == y, y != MISSING
        self.attrs.append(predicted.attrs)
        self.rows += counts.sum()
        self.all_right += counts @ (right == seen).all(axis=1)
        self.right += counts @ right
        self.seen += counts @ seen


def _shown(accuracy: Sequence[float | None]) -> list[str]:
    return ["no cells" if value is None else f"{value:.4f}" for value in accuracy]

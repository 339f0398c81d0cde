"""`sbn-pgm impute`: a table with its gaps filled."""

from typing import Annotated

import numpy as np
import pandas as pd
from typer import Option

from sbn_pgm import inference
from sbn_pgm.cli import options
from sbn_pgm.cli.predict import map_table, table_chunks
from sbn_pgm.files import load

__all__ = ["impute"]


def impute(
    path: options.Saved,
    table: options.Table,
    output: options.TableOutput = None,
    draws: Annotated[
        int | None, Option(min=1, metavar="N", help="So many drawn fillings, numbered in a column.")
    ] = None,
    unknown: options.Unknown = options.UnknownRule.error,
    no_header: options.NoHeader = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = "utf-8",
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Fill the discrete gaps of a table with their most probable states.

    Example: sbn-pgm impute votes.sbn votes.csv --draws 5 -o filled.csv
    """
    options.check_output(output, path, table)
    net, rng = load(path), np.random.default_rng(seed)

    def filled(chunk: pd.DataFrame) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
        result = inference.impute(net, chunk, draws=draws, unknown=unknown.value, seed=rng)
        return result.reset_index(level=0, allow_duplicates=True) if draws else result, [result]

    chunks = table_chunks(net, table, [], no_header, sheet, encoding)
    map_table(filled, chunks, output, "fillings", json)

"""`sbn-pgm fit`: from a table to a trained network."""

from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Exit, Option

from sbn_pgm.cli import screen
from sbn_pgm.cli.options import (
    Encoding,
    Inputs,
    Json,
    NoHeader,
    NoWeight,
    Output,
    Outputs,
    Seed,
    Sheet,
    States,
    Table,
    Weight,
    check_output,
    columns,
    panel_option,
    split,
    weight_column,
    whole_numbers,
)
from sbn_pgm.cli.plot import check_picture, save_picture
from sbn_pgm.files import load, save
from sbn_pgm.files.counts import numbers_rows, refuse_unnamed_counts
from sbn_pgm.files.sources import read_chunks, read_columns
from sbn_pgm.model.cells import number

__all__ = ["fit"]


def fit(
    source: Table,
    outputs: Outputs = None,
    inputs: Inputs = None,
    all_inputs: Annotated[
        bool, Option("--all-inputs", metavar="", help="Or: every other column is an input.")
    ] = False,
    output: Output = None,
    weight: Weight = None,
    no_weight: NoWeight = False,
    real: Annotated[
        list[str] | None, panel_option("Table", "NAMES", "Inputs that are numbers, however few.")
    ] = None,
    states: States = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    hidden: Annotated[
        str | None, panel_option("Training", "LIST", "Hidden widths, as in 16,16; 0 for none.")
    ] = None,
    start: Annotated[
        Path | None, panel_option("Training", "FILE", "Or: a saved network to go on from.")
    ] = None,
    free_weights: Annotated[
        bool, panel_option("Training", "", "Train all weights of a construction.", "--free-weights")
    ] = False,
    held_out: Annotated[
        str | None,
        panel_option("Training", "X|FILE", "A share of rows, or a table, to stop early on."),
    ] = None,
    estimator: Annotated[str, panel_option("Training", "NAME", "auto, exact or sampled.")] = "auto",
    max_steps: Annotated[int | None, panel_option("Training", "N", "Stop by this step.")] = None,
    device: Annotated[str | None, panel_option("Training", "NAME", "Such as cuda.")] = None,
    curve: Annotated[
        Path | None, panel_option("Training", "FILE", "Draw the loss by step.")
    ] = None,
    seed: Seed = None,
    json: Json = False,
) -> None:
    """Train a network on a table. Ctrl-C saves the best so far.

    Example: sbn-pgm fit votes.csv --inputs party --outputs a,b,c --hidden 8 -o votes.sbn
    """
    if not outputs and start is None:
        raise BadParameter("expected --outputs, or a network to --start from.")
    held: float | Path | None = None
    if held_out is not None:
        held = Path(held_out) if (share := number(held_out)) is None else share
    read = source, start, held if isinstance(held, Path) else None
    check_output(output, *read)
    if curve is not None:
        check_picture(curve, *read)
        if output is not None and curve.resolve() == output.resolve():
            raise BadParameter("expected different files for --curve and --out.")
    if all_inputs and (inputs or start):
        raise BadParameter("--all-inputs goes with neither --inputs nor --start.")
    names, counts = split(inputs), weight_column(weight, no_weight)
    if all_inputs:
        names = _all_inputs(source, split(outputs), counts, not no_header, sheet, encoding)
    given, modelled = columns(names, split(outputs), states, split(real))
    widths = None if hidden is None else whole_numbers(hidden, "--hidden")
    widths = [] if widths == [0] else widths
    first = None if start is None else load(start)
    from sbn_adapters import pyro

    result = pyro.fit(
        source,
        given or None,
        modelled or None,
        hidden=widths,
        start=first,
        free_weights=free_weights,
        weight=counts,
        held_out=held,
        estimator=estimator,
        max_steps=max_steps,
        seed=seed,
        device=device,
        header=not no_header,
        sheet=sheet,
        encoding=encoding,
    )
    if output is not None:
        save(result.network, output)
    if curve is not None:
        from sbn_pgm import plots

        save_picture(plots.training(result), curve)
    fields = "estimator", "stopped", "best_step", "trained_parameters", "dropped_rows", "losses"
    record = {name: getattr(result, name) for name in fields}
    record["held_out_losses"] = result.held_out_losses.to_dict()
    screen.new_network(result.network, output, result.facts(), record, json)
    raise Exit(130 if result.stopped == "interrupted" else 0)


def _all_inputs(
    source: Path,
    outputs: list[str],
    weight: str | Literal[False] | None,
    header: bool,
    sheet: str | None,
    encoding: str,
) -> list[str]:
    """The named columns of the table, but for the outputs, the counts and row numbers."""
    used = [*outputs, weight] if weight else outputs
    chunks = read_chunks(source, used, header=header, sheet=sheet, encoding=encoding, rows=256)
    table = read_columns(next(chunks), used)
    if weight is None:
        refuse_unnamed_counts([], table.columns, table.unused)
    # In a table that is sorted by an output, the row number would give that output away.
    numbering = [column.name for column in table.unused if column.name and numbers_rows(column)]
    for name in numbering:
        screen.note(f"Column {name!r} numbers the rows, so it is not an input.")
    return [column.name for column in table.unused if column.name not in ("", *numbering)]

"""`sbn-pgm fit`: from a table to a trained network."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Exit, Option

from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import (
    check_network_output,
    check_output,
    columns,
    panel_option,
    split,
    weight_column,
    whole_numbers,
)
from sbn_pgm.cli.plot import PICTURES, check_picture, save_picture
from sbn_pgm.files import load, save, write_table
from sbn_pgm.files.counts import numbers_rows, refuse_unnamed_counts
from sbn_pgm.files.edges import read_edges
from sbn_pgm.files.sources import read_chunks, read_columns
from sbn_pgm.files.writing import check_table_file
from sbn_pgm.model import Variable
from sbn_pgm.model.cells import number
from sbn_pgm.model.checks import checked_number
from sbn_pgm.model.schema import find_name

__all__ = ["fit"]

_FEW = 60
"""The summary of a network with more parameters would not fit on a screen."""


def fit(
    source: options.Table,
    outputs: options.Outputs = None,
    inputs: options.Inputs = None,
    all_inputs: Annotated[
        bool, Option("--all-inputs", metavar="", help="Or: every other column is an input.")
    ] = False,
    output: options.Output = None,
    weight: options.Weight = None,
    no_weight: options.NoWeight = False,
    sampling_weight: Annotated[
        str | None, panel_option("Table", "NAME", "The column of a survey's weights.")
    ] = None,
    real: Annotated[
        list[str] | None, panel_option("Table", "NAMES", "Inputs that are numbers, however few.")
    ] = None,
    states: options.States = None,
    no_header: options.NoHeader = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = "utf-8",
    graph: Annotated[
        Path | None,
        panel_option("Structure", "FILE", "Your own edges, a line each: a,b or a -> b."),
    ] = None,
    hidden: Annotated[
        str | None,
        panel_option(
            "Structure", "LIST", "Widths, as in 16,16, or 0. With --graph, names: skill,class=3."
        ),
    ] = None,
    direct: Annotated[
        bool | None,
        panel_option("Structure", "", "Join inputs to outputs.", "--direct/--no-direct"),
    ] = None,
    links: Annotated[
        bool | None, panel_option("Structure", "", "Join outputs in a chain.", "--links/--no-links")
    ] = None,
    weight_scale: Annotated[
        float | None, panel_option("Training", "X", "The prior on the weights; inf for none.")
    ] = None,
    link_scale: Annotated[float | None, panel_option("Training", "X", "That on the links.")] = None,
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
    summary: Annotated[
        bool | None,
        panel_option(
            "Results", "", "Print the coefficients; by default if few.", "--summary/--no-summary"
        ),
    ] = None,
    coefficients: Annotated[Path | None, panel_option("Results", "FILE", "Write them.")] = None,
    effects: Annotated[
        list[Path] | None,
        panel_option("Results", "FILE", "Write the inputs' effects, as a table or a picture."),
    ] = None,
    level: Annotated[float, panel_option("Results", "X", "Of the intervals.")] = 0.95,
    curve: Annotated[Path | None, panel_option("Results", "FILE", "Draw the loss by step.")] = None,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Train a network on a table. Ctrl-C saves the best so far.

    Example: sbn-pgm fit votes.csv --inputs party --outputs a,b,c -o votes.sbn
    """
    if not (outputs or start or graph):
        raise BadParameter("expected --outputs, a --graph, or a network to --start from.")
    if all_inputs and (inputs or start):
        raise BadParameter("--all-inputs goes with neither --inputs nor --start.")
    held: float | Path | None = None
    if held_out is not None:
        held = Path(held_out) if (share := number(held_out)) is None else share
    checked_number("--level", level, 1)
    pictures = [path for path in effects or () if path.suffix.lower() in PICTURES]
    tables = [path for path in (coefficients, *(effects or ())) if path and path not in pictures]
    read = source, start, graph, held if isinstance(held, Path) else None
    _check_outputs(output, [*pictures, *filter(None, [curve])], tables, read)

    names, targets, counts = split(inputs), split(outputs), weight_column(weight, no_weight)
    edges = None if graph is None else read_edges(graph, encoding)
    layers = _hidden(hidden, named=edges is not None)
    if edges is not None and not targets:
        others = [*names, *(variable.name for variable in layers or ())]
        targets = [n for n in dict.fromkeys(chain(*edges)) if not find_name(others, n)]
    if all_inputs:
        used = [*targets, *filter(None, [sampling_weight])]
        names = _all_inputs(source, used, counts, not no_header, sheet, encoding)
    given, modelled = columns(names, targets, states, split(real))
    first = None if start is None else load(start)
    from sbn_adapters import pyro

    result = pyro.fit(
        source,
        given or None,
        modelled or None,
        graph=edges,
        hidden=layers,
        direct=direct,
        links=links,
        start=first,
        free_weights=free_weights,
        weight=counts,
        sampling_weight=sampling_weight,
        held_out=held,
        weight_scale=weight_scale,
        link_scale=link_scale,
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
    if coefficients is not None:
        write_table(result.coefficients(level), coefficients)
    if curve or effects:
        from sbn_pgm import plots

        if curve:
            save_picture(plots.training(result), curve)
        table = result.effects(level=level) if effects else None
        for path in effects or ():
            save_picture(plots.effects(table), path) if path in pictures else write_table(
                table, path
            )
    is_interrupted = result.stopped == "interrupted"
    if summary is None:
        summary = not is_interrupted and (edges is not None or result.trained_parameters <= _FEW)
    fields = ["estimator", "stopped", "best_step", "trained_parameters", "dropped_rows", "losses"]
    fields += ["log_likelihood", "aic", "bic"] * (summary and json)
    record = {name: getattr(result, name) for name in fields}
    record["held_out_losses"] = result.held_out_losses.to_dict()
    screen.new_network(result.network, output, result.facts(), record, json)
    if summary and not json:
        screen.verbatim(f"\n{result.summary(level)}")
    raise Exit(130 if is_interrupted else 0)


def _check_outputs(
    network: Path | None, pictures: list[Path], tables: list[Path], read: Sequence[Path | None]
) -> None:
    check_network_output(network, *read)
    for path in pictures:
        check_picture(path, *read)
    for path in tables:
        check_output(path, *read)
        check_table_file(path, 0, 0)
    written = [path.resolve() for path in (network, *pictures, *tables) if path]
    if len(set(written)) < len(written):
        raise BadParameter("expected different files for --out, --curve and the other results.")


def _hidden(text: str | None, named: bool) -> list[Any] | None:
    """`--hidden` as widths or, for a graph, as variables of two states or the stated number."""
    if text is None:
        return None
    if not named:
        widths = whole_numbers(text, "--hidden")
        return [] if widths == [0] else widths
    items = [item.partition("=") for item in split([text])]
    sizes = [whole_numbers(size, "--hidden")[0] if size else 2 for _, _, size in items]
    return [Variable(name.strip(), range(n)) for (name, _, _), n in zip(items, sizes, strict=True)]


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

"""`sbn-pgm fit`: from a table to a trained network."""

from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Exit, Option

from sbn_pgm.cli import options, screen
from sbn_pgm.cli.command import Written, panels
from sbn_pgm.cli.options import columns, split, whole_numbers
from sbn_pgm.cli.plot import PICTURES, check_picture_name, save_picture
from sbn_pgm.cli.show import describe_new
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


@panels(sampling_weight="Table", graph="Structure", weight_scale="Training", summary="Results")
def fit(
    source: options.Table,
    weight: options.Weight,
    reading: options.Reading,
    outputs: options.Outputs = None,
    inputs: options.Inputs = None,
    all_inputs: Annotated[bool, "Or: every other column is an input."] = False,
    output: options.Output = None,
    seed: options.Seed = None,
    sampling_weight: Annotated[str | None, "The column of a survey's weights."] = None,
    real: Annotated[list[str] | None, "Inputs that are numbers, however few."] = None,
    states: options.States = None,
    graph: Annotated[Path | None, "Your own edges, a line each: a,b or a -> b."] = None,
    hidden: Annotated[
        str | None,
        Option(
            metavar="LIST", help="Widths, as in 16,16, or 0. With --graph, names: skill,class=3."
        ),
    ] = None,
    direct: Annotated[bool | None, "Join inputs to outputs."] = None,
    links: Annotated[bool | None, "Join outputs in a chain."] = None,
    weight_scale: Annotated[float | None, "The prior on the weights; inf for none."] = None,
    link_scale: Annotated[float | None, "That on the links."] = None,
    start: Annotated[Path | None, "Or: a saved network to go on from."] = None,
    free_weights: Annotated[bool, "Train all weights of a construction."] = False,
    held_out: Annotated[
        Path | None, Option(metavar="X|FILE", help="A share of rows, or a table, to stop early on.")
    ] = None,
    estimator: Annotated[str, "auto, exact or sampled."] = "auto",
    max_steps: Annotated[int | None, "Stop by this step."] = None,
    device: Annotated[str | None, "Such as cuda."] = None,
    summary: Annotated[bool | None, "Print the coefficients; by default if few."] = None,
    coefficients: Annotated[Path | None, "Write them.", Written(check_table_file)] = None,
    effects: Annotated[
        list[Path] | None,
        "Write the inputs' effects, as a table or a picture.",
        Written(lambda path: path.suffix.lower() in PICTURES or check_table_file(path)),
    ] = None,
    level: Annotated[float, "Of the intervals."] = 0.95,
    curve: Annotated[Path | None, "Draw the loss by step.", Written(check_picture_name)] = None,
) -> None:
    """Train a network on a table. Ctrl-C saves the best so far.

    Example: sbn-pgm fit votes.csv --inputs party --outputs a,b,c -o votes.sbn
    """
    if not (outputs or start or graph):
        raise BadParameter("expected --outputs, a --graph, or a network to --start from.")
    if all_inputs and (inputs or start):
        raise BadParameter("--all-inputs goes with neither --inputs nor --start.")
    checked_number("--level", level, 1)
    share = number(str(held_out))
    names, targets = split(inputs), split(outputs)
    edges = None if graph is None else read_edges(graph, reading["encoding"])
    layers = _hidden(hidden, named=edges is not None)
    if edges is not None and not targets:
        others = [*names, *(variable.name for variable in layers or ())]
        targets = [n for n in dict.fromkeys(chain(*edges)) if not find_name(others, n)]
    if all_inputs:
        names = _all_inputs(source, [*targets, *filter(None, [sampling_weight])], weight, reading)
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
        weight=weight,
        sampling_weight=sampling_weight,
        held_out=held_out if share is None else share,
        weight_scale=weight_scale,
        link_scale=link_scale,
        estimator=estimator,
        max_steps=max_steps,
        seed=seed,
        device=device,
        **reading,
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
            if path.suffix.lower() in PICTURES:
                save_picture(plots.effects(table), path)
            else:
                write_table(table, path)
    is_interrupted = result.stopped == "interrupted"
    if summary is None:
        summary = not is_interrupted and (edges is not None or result.trained_parameters <= _FEW)
    fields = ["estimator", "stopped", "best_step", "trained_parameters", "dropped_rows", "losses"]
    fields += ["log_likelihood", "aic", "bic"] * summary
    record = {name: getattr(result, name) for name in fields}
    record["held_out_losses"] = result.held_out_losses.to_dict()
    describe_new(result.network, output, result.facts(), record)
    if summary and not screen.wants_json.get():
        screen.verbatim(f"\n{result.summary(level)}")
    raise Exit(130 if is_interrupted else 0)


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
    source: Path, outputs: list[str], weight: options.Weight, reading: options.Reading
) -> list[str]:
    """The named columns of the table, but for the outputs, the counts and row numbers."""
    used = [*outputs, weight] if weight else outputs
    table = read_columns(next(read_chunks(source, used, rows=256, **reading)), used)
    if weight is None:
        refuse_unnamed_counts([], table.columns, table.unused)
    # In a table that is sorted by an output, the row number would give that output away.
    numbering = [column.name for column in table.unused if column.name and numbers_rows(column)]
    for name in numbering:
        screen.note(f"Column {name!r} numbers the rows, so it is not an input.")
    return [column.name for column in table.unused if column.name not in ("", *numbering)]

"""`sbn-pgm build`: from a table or a Bayesian network to a construction."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter

from sbn_pgm.cli import screen
from sbn_pgm.cli.options import (
    Encoding,
    Inputs,
    Json,
    NoHeader,
    NoWeight,
    Output,
    Outputs,
    Sheet,
    States,
    Weight,
    check_output,
    columns,
    panel_option,
    split,
    weight_column,
)
from sbn_pgm.cli.show import quick_table
from sbn_pgm.constructions import construct
from sbn_pgm.files import read_table, save

__all__ = ["build"]

_MODELS = {".bif", ".bifxml", ".xmlbif", ".xml", ".net", ".xdsl", ".uai"}


def build(
    source: Annotated[
        Path,
        Argument(
            metavar="FILE", help="A CSV, TSV or xlsx table, or a BIF, XMLBIF, NET or XDSL file."
        ),
    ],
    outputs: Outputs,
    inputs: Inputs = None,
    output: Output = None,
    weight: Weight = None,
    no_weight: NoWeight = False,
    smoothing: Annotated[float, panel_option("Table", "X", "Added to every count.")] = 0,
    states: States = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    method: Annotated[
        str, panel_option("Shape", "NAME", "deep, lookup, shallow or shallow-tuned.")
    ] = "deep",
    j: Annotated[int | None, panel_option("Shape", "N", "Use 2^j blocks.", "--j", "-j")] = None,
    schedule: Annotated[
        str | None, panel_option("Shape", "NAME", "gray, overlaid, packed or star.")
    ] = None,
    tolerance: Annotated[
        float | None, panel_option("Accuracy", "X", "Smaller weights, for this error.")
    ] = None,
    eps: Annotated[
        float | None, panel_option("Accuracy", "X", "Or: the error of one unit.")
    ] = None,
    max_weight: Annotated[
        float | None, panel_option("Accuracy", "X", "Or: the largest weight.")
    ] = None,
    calibrate: Annotated[
        bool, panel_option("Accuracy", "", "Cancel what finite weights leak.", "--calibrate")
    ] = False,
    json: Json = False,
) -> None:
    """Construct a network for p(outputs | inputs), with a guaranteed error.

    Example: sbn-pgm build survey.csv --inputs sex --outputs drinks,smokes -o survey.sbn
    """
    check_output(output, source)
    with screen.working("Building"):
        if Path(source.name.lower().removesuffix(".gz")).suffix in _MODELS:
            if weight or smoothing or states or no_header or sheet or encoding != "utf-8":
                raise BadParameter("a Bayesian network file takes no table options.")
            from sbn_adapters.pgmpy import kernel_from_pgmpy

            target = kernel_from_pgmpy(source, split(inputs), split(outputs))
        else:
            target = read_table(
                source,
                *columns(split(inputs), split(outputs), states),
                weight=weight_column(weight, no_weight),
                smoothing=smoothing,
                header=not no_header,
                sheet=sheet,
                encoding=encoding,
            )
        net = construct(
            target,
            method,
            j=j,
            schedule=schedule,
            tolerance=tolerance,
            eps=eps,
            max_weight=max_weight,
            calibrate=calibrate,
        )
    if output is not None:
        save(net, output)
    table = quick_table(net)
    error = None if table is None else target.distance(table)
    record = {
        "error": error,
        "dropped_rows": target.dropped_rows,
    }
    screen.new_network(
        net, output, {} if error is None else {"true error": f"{error:.3g}"}, record, json
    )

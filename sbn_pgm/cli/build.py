"""`sbn-pgm build`: from a table or a Bayesian network to a construction."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter

from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import check_network_output, columns, panel_option, split, weight_column
from sbn_pgm.cli.show import quick_table
from sbn_pgm.constructions import construct
from sbn_pgm.files import read_table, save
from sbn_pgm.files.formats import MODELS, suffix

__all__ = ["build"]


def build(
    source: Annotated[
        Path,
        Argument(
            metavar="FILE", help="A CSV, TSV or xlsx table, or a BIF, XMLBIF, NET or XDSL file."
        ),
    ],
    outputs: options.Outputs = None,
    inputs: options.Inputs = None,
    output: options.Output = None,
    weight: options.Weight = None,
    no_weight: options.NoWeight = False,
    smoothing: Annotated[float, panel_option("Table", "X", "Added to every count.")] = 0,
    states: options.States = None,
    no_header: options.NoHeader = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = "utf-8",
    method: Annotated[
        str | None, panel_option("Shape", "NAME", "deep, lookup, shallow or shallow-tuned.")
    ] = None,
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
    json: options.Json = False,
) -> None:
    """Construct a network for p(outputs | inputs), with a guaranteed error.

    A Bayesian network without --outputs is built whole, node by node.

    Example: sbn-pgm build survey.csv --inputs sex --outputs drinks,smokes -o survey.sbn
    """
    check_network_output(output, source)
    is_model = suffix(source) in MODELS
    if is_model and (weight or smoothing or states or no_header or sheet):
        raise BadParameter("a Bayesian network file takes no table options.")
    if not outputs and (inputs or not is_model):
        raise BadParameter("expected --outputs.")
    settings: dict[str, Any] = {"method": method} if method else {}
    settings |= {"j": j, "schedule": schedule, "tolerance": tolerance, "eps": eps}
    settings |= {"max_weight": max_weight, "calibrate": calibrate}
    with screen.working("Building"):
        if is_model:
            from sbn_adapters import pgmpy

            model = pgmpy.read_model(source, encoding=encoding)
            target = (
                pgmpy.kernel_from_pgmpy(model, split(inputs), split(outputs)) if outputs else None
            )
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
        net = (
            construct(target, **settings)
            if target
            else pgmpy.construct_from_pgmpy(model, **settings)
        )
    if output is not None:
        save(net, output)
    table = target and quick_table(net)
    error = target.distance(table) if target and table else None
    facts = {} if error is None else {"true error": f"{error:.3g}"}
    record = {"error": error, "dropped_rows": target.dropped_rows if target else 0}
    screen.new_network(net, output, facts, record, json)

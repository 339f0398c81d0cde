"""`build` and `fit`: from a file to a saved network."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from sbn_pgm.cli import screen
from sbn_pgm.cli.asking import quick_table
from sbn_pgm.cli.options import Json, Seed, check_output, columns, split, whole_numbers
from sbn_pgm.constructions import construct
from sbn_pgm.files import load, read_table, save
from sbn_pgm.model import Kernel, Network

__all__ = ["build", "fit"]

_MODELS = {".bif", ".bifxml", ".xmlbif", ".xml", ".net", ".xdsl", ".uai"}


def _option(panel: str, metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


Inputs = Annotated[list[str] | None, Option(metavar="NAMES", help="What is given, as in sex,age.")]
Outputs = Annotated[list[str] | None, Option(metavar="NAMES", help="What is to be modelled.")]
Output = Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="Where to save it.")]
Weight = Annotated[str | None, _option("Table", "NAME", "The column of counts.")]
States = Annotated[
    list[str] | None, _option("Table", "NAME=LIST", "States and their order: size=S,M,L.")
]
NoHeader = Annotated[
    bool, _option("Table", "", "There is no header; columns are 0, 1, ...", "--no-header")
]
Sheet = Annotated[str | None, _option("Table", "NAME", "The sheet of a workbook.")]
Encoding = Annotated[str, _option("Table", "NAME", "Of a text file, such as cp1252.")]


def build(
    source: Annotated[
        Path,
        Argument(metavar="FILE", help="A CSV, TSV or xlsx table, or a BIF, XMLBIF or NET file."),
    ],
    outputs: Outputs,
    inputs: Inputs = None,
    output: Output = None,
    weight: Weight = None,
    smoothing: Annotated[float, _option("Table", "X", "Added to every count.")] = 0,
    states: States = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    method: Annotated[str, _option("Shape", "NAME", "deep, shallow or shallow-tuned.")] = "deep",
    j: Annotated[int | None, _option("Shape", "N", "Use 2^j blocks.", "--j", "-j")] = None,
    schedule: Annotated[str | None, _option("Shape", "NAME", "gray, overlaid or packed.")] = None,
    tolerance: Annotated[
        float | None, _option("Accuracy", "X", "The error to guarantee; by default 1e-9.")
    ] = None,
    eps: Annotated[float | None, _option("Accuracy", "X", "Or: the error of one unit.")] = None,
    max_weight: Annotated[float | None, _option("Accuracy", "X", "Or: the largest weight.")] = None,
    calibrate: Annotated[
        bool, _option("Accuracy", "", "Cancel what finite weights leak.", "--calibrate")
    ] = False,
    json: Json = False,
) -> None:
    """Construct a network for p(outputs | inputs), with a guaranteed error.

    Example: sbn-pgm build survey.csv --inputs sex --outputs drinks,smokes -o survey.sbn
    """
    check_output(output, source)
    if Path(source.name.lower().removesuffix(".gz")).suffix in _MODELS:
        if weight or smoothing or states or no_header or sheet or encoding != "utf-8":
            raise BadParameter(f"{source.name} is a Bayesian network, and takes no table options.")
        from sbn_adapters.pgmpy import kernel_from_pgmpy

        target = kernel_from_pgmpy(source, split(inputs), split(outputs))
    else:
        target = read_table(
            source,
            *columns(inputs, outputs, states),
            weight=weight,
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
        "empty_inputs": target.empty_inputs,
    }
    _report(net, output, {} if error is None else {"true error": f"{error:.3g}"}, json and record)


def fit() -> None:
    """Train."""


def _report(net: Network, output: Path | None, facts: dict[str, str], record: Any) -> None:
    if record:
        screen.dump(screen.network_record(net) | record | {"saved": output and str(output)})
    else:
        screen.network(net, facts | {"saved": f"to {output}" if output else "no; add -o FILE"})

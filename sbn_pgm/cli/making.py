"""`build` and `fit`: from a file to a saved network."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from sbn_pgm.cli import screen
from sbn_pgm.cli.asking import quick_table
from sbn_pgm.cli.options import Json, Seed, check_output, columns, split, whole_numbers
from sbn_pgm.cli.writing import check_picture, save_picture
from sbn_pgm.constructions import construct
from sbn_pgm.files import load, read_table, save
from sbn_pgm.model import Network
from sbn_pgm.model.cells import number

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
    with screen.working("Building"):
        if Path(source.name.lower().removesuffix(".gz")).suffix in _MODELS:
            if weight or smoothing or states or no_header or sheet or encoding != "utf-8":
                raise BadParameter("a Bayesian network file takes no table options.")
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
    _report(net, output, {} if error is None else {"true error": f"{error:.3g}"}, record, json)


def fit(
    source: Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV or xlsx table.")],
    outputs: Outputs = None,
    inputs: Inputs = None,
    output: Output = None,
    weight: Weight = None,
    states: States = None,
    no_header: NoHeader = False,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    hidden: Annotated[
        str | None, _option("Training", "LIST", "Hidden widths, as in 16,16; by default 8.")
    ] = None,
    start: Annotated[
        Path | None, _option("Training", "FILE", "Or: a saved network to go on from.")
    ] = None,
    free_weights: Annotated[
        bool, _option("Training", "", "Train all weights of a construction.", "--free-weights")
    ] = False,
    held_out: Annotated[
        str | None, _option("Training", "X|FILE", "A share of rows, or a table, to stop early on.")
    ] = None,
    estimator: Annotated[str, _option("Training", "NAME", "auto, exact or sampled.")] = "auto",
    max_steps: Annotated[int | None, _option("Training", "N", "Stop by this step.")] = None,
    device: Annotated[str | None, _option("Training", "NAME", "Such as cuda.")] = None,
    curve: Annotated[Path | None, _option("Training", "FILE", "Draw the loss by step.")] = None,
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
    given, modelled = columns(inputs, outputs, states)
    widths = None if hidden is None else whole_numbers(hidden, "--hidden")
    first = None if start is None else load(start)
    from sbn_adapters import pyro

    result = pyro.fit(
        source,
        given or None,
        modelled or None,
        hidden=widths,
        start=first,
        free_weights=free_weights,
        weight=weight,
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
    names = "estimator", "stopped", "best_step", "trained_parameters", "dropped_rows", "losses"
    record = {name: getattr(result, name) for name in names}
    record["held_out_losses"] = result.held_out_losses.to_dict()
    _report(result.network, output, result.summary(), record, json)
    raise Exit(130 if result.stopped == "interrupted" else 0)


def _report(
    net: Network, output: Path | None, facts: dict[str, str], record: dict[str, Any], json: bool
) -> None:
    if json:
        screen.dump(screen.network_record(net) | record | {"saved": output and str(output)})
    else:
        screen.network(net, facts | {"saved": f"to {output}" if output else "no; add -o FILE"})

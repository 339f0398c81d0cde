"""`sbn-pgm build`: from a table or a Bayesian network to a construction."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from sbn_pgm.cli import options, screen
from sbn_pgm.cli.command import panels
from sbn_pgm.cli.options import columns, split
from sbn_pgm.cli.show import describe_new, quick_table
from sbn_pgm.constructions import construct
from sbn_pgm.files import read_table, save
from sbn_pgm.files.formats import MODELS, suffix

__all__ = ["build"]


@panels(smoothing="Table", method="Shape", tolerance="Accuracy")
def build(
    source: Annotated[
        Path,
        Argument(
            metavar="FILE", help="A CSV, TSV or xlsx table, or a BIF, XMLBIF, NET or XDSL file."
        ),
    ],
    weight: options.Weight,
    reading: options.Reading,
    outputs: options.Outputs = None,
    inputs: options.Inputs = None,
    output: options.Output = None,
    smoothing: Annotated[float, "Added to every count."] = 0,
    states: options.States = None,
    method: Annotated[str | None, "deep, lookup, shallow or shallow-tuned."] = None,
    j: Annotated[int | None, Option("--j", "-j", metavar="N", help="Use 2^j blocks.")] = None,
    schedule: Annotated[str | None, "gray, overlaid, packed or star."] = None,
    tolerance: Annotated[float | None, "Smaller weights, for this error."] = None,
    eps: Annotated[float | None, "Or: the error of one unit."] = None,
    max_weight: Annotated[float | None, "Or: the largest weight."] = None,
    calibrate: Annotated[bool, "Cancel what finite weights leak."] = False,
) -> None:
    """Construct a network for p(outputs | inputs), with a guaranteed error.

    A Bayesian network without --outputs is built whole, node by node.

    Example: sbn-pgm build survey.csv --inputs sex --outputs drinks,smokes -o survey.sbn
    """
    is_model = suffix(source) in MODELS
    if is_model and (weight or smoothing or states or reading["sheet"] or not reading["header"]):
        raise BadParameter("a Bayesian network file takes no table options.")
    if not outputs and (inputs or not is_model):
        raise BadParameter("expected --outputs.")
    settings: dict[str, Any] = {"method": method} if method else {}
    settings |= {"j": j, "schedule": schedule, "tolerance": tolerance, "eps": eps}
    settings |= {"max_weight": max_weight, "calibrate": calibrate}
    target = None
    with screen.working("Building"):
        if not is_model:
            sides = columns(split(inputs), split(outputs), states)
            target = read_table(source, *sides, weight=weight, smoothing=smoothing, **reading)
        else:
            from sbn_adapters import pgmpy

            model = pgmpy.read_model(source, encoding=reading["encoding"])
            if outputs:
                target = pgmpy.kernel_from_pgmpy(model, split(inputs), split(outputs))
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
    describe_new(net, output, facts, record)

"""`sbn-pgm export`: a network as a Bayesian network file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Json, Saved, check_output
from sbn_pgm.files import load

__all__ = ["export"]


def export(
    path: Saved,
    output: Annotated[
        Path, Option("--out", "-o", metavar="FILE", help="XMLBIF (.bifxml) or BIF (.bif).")
    ],
    json: Json = False,
) -> None:
    """Write a Bayesian network file, which pgmpy and pyAgrum read."""
    check_output(output, path)
    net = load(path)
    with screen.working("Exporting"):
        from sbn_adapters.pgmpy import write_model

        write_model(net, output)
    screen.wrote("the Bayesian network", output, json)

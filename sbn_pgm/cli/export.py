"""`sbn-pgm export`: a network as a Bayesian network file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import check_output, evidence
from sbn_pgm.files import load

__all__ = ["export"]


def export(
    path: options.Saved,
    output: Annotated[
        Path, Option("--out", "-o", metavar="FILE", help="XMLBIF (.bifxml) or BIF (.bif).")
    ],
    no_hidden: Annotated[
        bool, Option("--no-hidden", metavar="", help="Sum the hidden units out.")
    ] = False,
    given: options.Given = None,
    json: options.Json = False,
) -> None:
    """Write a Bayesian network file, which pgmpy and pyAgrum read.

    --given fixes inputs, which real ones need.
    """
    check_output(output, path)
    net = load(path)
    with screen.working("Exporting"):
        from sbn_adapters.pgmpy import write_model

        write_model(net, output, hidden=not no_hidden, given=evidence(net, given))
    screen.wrote("the Bayesian network", output, json)

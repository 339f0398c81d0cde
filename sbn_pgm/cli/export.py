"""`sbn-pgm export`: a network as a Bayesian network file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sbn_pgm.cli import options, screen
from sbn_pgm.cli.command import Written

__all__ = ["export"]


def export(
    net: options.Saved,
    output: Annotated[
        Path,
        Option("--out", "-o", metavar="FILE", help="XMLBIF (.bifxml) or BIF (.bif)."),
        Written(),
    ],
    no_hidden: Annotated[bool, "Sum the hidden units out."] = False,
    given: options.Given = None,
) -> None:
    """Write a Bayesian network file, which pgmpy and pyAgrum read.

    --given fixes inputs, which real ones need.
    """
    with screen.working("Exporting"):
        from sbn_adapters.pgmpy import write_model

        write_model(net, output, hidden=not no_hidden, given=options.evidence(net, given))
    screen.wrote("the Bayesian network", output)

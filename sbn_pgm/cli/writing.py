"""`sample`, `export` and `plot`: from a saved network to another file."""

import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from sbn_pgm import inference
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Given, Json, Saved, Seed, check_output, evidence
from sbn_pgm.files import load, read_table, write_table
from sbn_pgm.files.atomic import write_atomically
from sbn_pgm.files.writing import check_table_file, table_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["check_picture", "export", "plot", "sample", "save_picture"]

_PICTURES = ".png", ".svg", ".pdf"


class Kind(StrEnum):
    """The pictures of a saved network."""

    network = "network"
    kernel = "kernel"
    flow = "flow"
    comparison = "comparison"


def sample(
    path: Saved,
    n: Annotated[int, Option("--rows", "-n", min=1, metavar="N", help="How many rows.")] = 10,
    given: Given = None,
    hidden: Annotated[
        bool, Option("--hidden", metavar="", help="Add a column for each hidden unit.")
    ] = False,
    seed: Seed = None,
    output: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="A .csv, .tsv or .xlsx file; else CSV here."),
    ] = None,
    json: Json = False,
) -> None:
    """Draw rows of inputs and outputs.

    Example: sbn-pgm sample miners.sbn -n 1000 --given Age=40-44 -o men.xlsx
    """
    check_output(output, path)
    net = load(path)
    if output is not None:
        width = len(net.inputs + net.outputs) + hidden * sum(net.widths[1:-1])
        check_table_file(output, n, width)
    frame = inference.sample(net, n, evidence(net, given), seed=seed, hidden=hidden)
    if output is not None:
        with screen.working("Writing"):
            write_table(frame, output)
        _wrote(f"{n:,} rows", output, json)
    elif json:
        screen.dump(frame.to_dict("records"))
    else:
        # Always UTF-8, whatever the locale: this is a file, which read_table should read back.
        sys.stdout.buffer.write(table_text(frame).encode())
        sys.stdout.buffer.flush()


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
    _wrote("the Bayesian network", output, json)


def plot(
    path: Saved,
    output: Annotated[
        Path, Option("--out", "-o", metavar="FILE", help="A .png, .svg or .pdf file.")
    ],
    kind: Annotated[
        Kind,
        Option(
            "--kind",
            metavar="KIND",
            help="network; kernel, a heat map; flow, the mass by layer for the --given inputs; "
            "or comparison, with a --target.",
        ),
    ] = Kind.network,
    given: Given = None,
    target: Annotated[Path | None, Option(metavar="FILE", help="A table to compare with.")] = None,
    weight: Annotated[str | None, Option(metavar="NAME", help="Its column of counts.")] = None,
    json: Json = False,
) -> None:
    """Draw a network, its table, or how its probability moves."""
    check_picture(output, path, target)
    if given and kind != Kind.flow:
        raise BadParameter("--given goes with --kind flow.")
    if bool(target or weight) != (kind == Kind.comparison) or (weight and not target):
        raise BadParameter("--kind comparison and --target go together.")
    net = load(path)
    from sbn_pgm import plots

    if target is not None:
        ax = plots.comparison(read_table(target, net.inputs, net.outputs, weight=weight), net)
    elif kind == Kind.flow:
        ax = plots.flow(net, evidence(net, given))
    else:
        ax = plots.network(net) if kind == Kind.network else plots.kernel(net)
    save_picture(ax, output)
    _wrote(f"the {kind}", output, json)


def check_picture(output: Path, *sources: Path | None) -> None:
    """As `check_output`, for a picture."""
    check_output(output, *sources)
    if output.suffix.lower() not in _PICTURES:
        raise ValueError(f"Expected a .png, .svg or .pdf file name, got {output.name!r}.")


def save_picture(ax: "Axes", output: Path) -> None:
    """Write the figure of `ax`, atomically, and close it."""
    from matplotlib import pyplot

    figure = pyplot.figure(ax.figure)
    figure.savefig(picture := io.BytesIO(), format=output.suffix[1:].lower(), dpi=150)
    pyplot.close(figure)
    write_atomically(output, picture.getvalue())


def _wrote(what: str, output: Path, json: bool) -> None:
    if json:
        screen.dump({"saved": str(output)})
    else:
        screen.say(f"Wrote {what} to {output}")

"""`sbn-pgm plot`: pictures of a network."""

import io
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import check_output, evidence, split
from sbn_pgm.files import load, read_table
from sbn_pgm.files.atomic import write_atomically
from sbn_pgm.model.variable import discrete

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["PICTURES", "check_picture", "plot", "save_picture"]

PICTURES = ".png", ".svg", ".pdf"


class Kind(StrEnum):
    """The pictures of a saved network."""

    network = "network"
    kernel = "kernel"
    flow = "flow"
    comparison = "comparison"
    profiles = "profiles"


def plot(
    path: options.Saved,
    output: Annotated[
        Path, Option("--out", "-o", metavar="FILE", help="A .png, .svg or .pdf file.")
    ],
    kind: Annotated[
        Kind,
        Option(
            "--kind",
            metavar="KIND",
            help="network; kernel, a heat map; flow, the mass by layer for the --given inputs; "
            "comparison, with a --target; or profiles, of the classes of --hidden.",
        ),
    ] = Kind.network,
    given: options.Given = None,
    outputs: Annotated[
        list[str] | None, Option(metavar="NAMES", help="The outputs that a kernel or flow shows.")
    ] = None,
    hidden: Annotated[str | None, Option(metavar="NAME", help="By default the only one.")] = None,
    target: Annotated[Path | None, Option(metavar="FILE", help="A table to compare with.")] = None,
    weight: Annotated[str | None, Option(metavar="NAME", help="Its column of counts.")] = None,
    json: options.Json = False,
) -> None:
    """Draw a network, its table, or how its probability moves."""
    check_picture(output, path, target)
    if given and kind == Kind.network:
        raise BadParameter("--given goes with --kind kernel, flow, comparison or profiles.")
    if outputs and kind not in (Kind.kernel, Kind.flow):
        raise BadParameter("--outputs goes with --kind kernel or flow.")
    if hidden and kind != Kind.profiles:
        raise BadParameter("--hidden goes with --kind profiles.")
    if bool(target or weight) != (kind == Kind.comparison) or (weight and not target):
        raise BadParameter("--kind comparison and --target go together.")
    net = load(path)
    from sbn_pgm import plots

    known = evidence(net, given)
    if target is not None:
        table = read_table(target, discrete(net.inputs), net.outputs, weight=weight)
        ax = plots.comparison(table, net, known)
    elif kind == Kind.network:
        ax = plots.network(net)
    elif kind == Kind.profiles:
        if hidden is None and len(net.hidden_names) != 1:
            raise BadParameter("expected --hidden, the variable whose states are the classes.")
        ax = plots.profiles(net, hidden or net.hidden_names[0], known)
    else:
        draw = plots.flow if kind == Kind.flow else plots.kernel
        ax = draw(net, known, outputs=split(outputs) or None)
    save_picture(ax, output)
    screen.wrote(f"the {kind}", output, json)


def check_picture(output: Path, *sources: Path | None) -> None:
    """As `check_output`, for a picture."""
    check_output(output, *sources)
    if output.suffix.lower() not in PICTURES:
        raise ValueError(f"Expected a .png, .svg or .pdf file name, got {output.name!r}.")


def save_picture(ax: "Axes", output: Path) -> None:
    """Write the figure of `ax`, atomically, and close it."""
    from matplotlib import pyplot

    figure = pyplot.figure(ax.figure)
    figure.savefig(picture := io.BytesIO(), format=output.suffix[1:].lower(), dpi=150)
    pyplot.close(figure)
    write_atomically(output, picture.getvalue())

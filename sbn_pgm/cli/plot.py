"""`sbn-pgm plot`: pictures of a network."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import BadParameter, Option

from sbn_pgm.cli import options, screen
from sbn_pgm.cli.command import Written
from sbn_pgm.cli.options import evidence, split
from sbn_pgm.files import read_table
from sbn_pgm.files.atomic import write_atomically
from sbn_pgm.model.variable import discrete

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["PICTURES", "check_picture_name", "plot", "save_picture"]

PICTURES = ".png", ".svg", ".pdf"


def check_picture_name(output: Path) -> None:
    """Refuse a suffix that is no picture's."""
    if output.suffix.lower() not in PICTURES:
        raise ValueError(f"Expected a .png, .svg or .pdf file name, got {output.name!r}.")


def plot(
    net: options.Saved,
    output: Annotated[
        Path,
        Option("--out", "-o", metavar="FILE", help="A .png, .svg or .pdf file."),
        Written(check_picture_name),
    ],
    kind: Annotated[
        Literal["network", "kernel", "flow", "comparison", "profiles"],
        Option(
            "--kind",
            metavar="KIND",
            help="network; kernel, a heat map; flow, the mass by layer for the --given inputs; "
            "comparison, with a --target; or profiles, of the classes of --hidden.",
        ),
    ] = "network",
    given: options.Given = None,
    outputs: Annotated[list[str] | None, "The outputs that a kernel or flow shows."] = None,
    hidden: Annotated[str | None, "By default the only one."] = None,
    target: Annotated[Path | None, "A table to compare with."] = None,
    weight: Annotated[str | None, "Its column of counts."] = None,
) -> None:
    """Draw a network, its table, or how its probability moves."""
    if given and kind == "network":
        raise BadParameter("--given goes with --kind kernel, flow, comparison or profiles.")
    if outputs and kind not in ("kernel", "flow"):
        raise BadParameter("--outputs goes with --kind kernel or flow.")
    if hidden and kind != "profiles":
        raise BadParameter("--hidden goes with --kind profiles.")
    if bool(target or weight) != (kind == "comparison") or (weight and not target):
        raise BadParameter("--kind comparison and --target go together.")
    from sbn_pgm import plots

    known = evidence(net, given)
    if target is not None:
        table = read_table(target, discrete(net.inputs), net.outputs, weight=weight)
        ax = plots.comparison(table, net, known)
    elif kind == "network":
        ax = plots.network(net)
    elif kind == "profiles":
        if hidden is None and len(net.hidden_names) != 1:
            raise BadParameter("expected --hidden, the variable whose states are the classes.")
        ax = plots.profiles(net, hidden or net.hidden_names[0], known)
    else:
        draw = plots.flow if kind == "flow" else plots.kernel
        ax = draw(net, known, outputs=split(outputs) or None)
    save_picture(ax, output)
    screen.wrote(f"the {kind}", output)


def save_picture(ax: "Axes", output: Path) -> None:
    """Write the figure of `ax`, atomically, and close it."""
    from matplotlib import pyplot

    figure = pyplot.figure(ax.figure)
    figure.savefig(picture := io.BytesIO(), format=output.suffix[1:].lower(), dpi=150)
    pyplot.close(figure)
    write_atomically(output, picture.getvalue())

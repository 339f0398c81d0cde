"""`sbn-pgm sample`: drawn rows."""

import sys
from typing import Annotated

from typer import Option

from sbn_pgm import inference
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Given, Json, Saved, Seed, TableOutput, check_output, evidence
from sbn_pgm.files import load, write_table
from sbn_pgm.files.writing import check_table_file, table_text

__all__ = ["sample"]


def sample(
    path: Saved,
    n: Annotated[int, Option("--rows", "-n", min=1, metavar="N", help="How many rows.")] = 10,
    given: Given = None,
    hidden: Annotated[
        bool, Option("--hidden", metavar="", help="Add a column for each hidden unit.")
    ] = False,
    seed: Seed = None,
    output: TableOutput = None,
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
    if not frame.attrs["exact"]:
        starts = frame.attrs["effective_samples"]
        screen.note(
            f"These draws are approximate: they come from Markov chains, worth {starts:,.0f} "
            "independent starts."
        )
    if output is not None:
        with screen.working("Writing"):
            write_table(frame, output)
        screen.wrote(f"{n:,} rows", output, json)
    elif json:
        screen.dump(frame.to_dict("records"))
    else:
        # Always UTF-8, whatever the locale: this is a file, which read_table should read back.
        sys.stdout.buffer.write(table_text(frame).encode())
        sys.stdout.buffer.flush()

"""`sbn-pgm sample`: drawn rows."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Option

from sbn_pgm import inference
from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import check_output, evidence, likelihoods
from sbn_pgm.cli.predict import spelt_out, table_chunks
from sbn_pgm.files import load, write_table
from sbn_pgm.files.writing import check_table_file

__all__ = ["sample"]


def sample(
    path: options.Saved,
    n: Annotated[
        int,
        Option(
            "--rows",
            "-n",
            min=1,
            metavar="N",
            help="How many rows; for a --given table, for each of its rows.",
        ),
    ] = 10,
    given: Annotated[
        list[str] | None,
        Option("--given", "-g", metavar="NAME=STATE|TABLE", help="What is known; or rows of it."),
    ] = None,
    likelihood: options.Likelihood = None,
    do: options.Do = None,
    hidden: Annotated[
        bool, Option("--hidden", metavar="", help="Add a column for each hidden unit.")
    ] = False,
    seed: options.Seed = None,
    output: options.TableOutput = None,
    json: options.Json = False,
) -> None:
    """Draw rows of inputs and outputs.

    Example: sbn-pgm sample miners.sbn -n 1000 --given Age=40-44 -o men.xlsx
    """
    table = Path(given[0]) if given and len(given) == 1 and "=" not in given[0] else None
    table = table if table and table.suffix else None
    check_output(output, path, table)
    net = load(path)
    known = (
        pd.concat(table_chunks(net, table, [], False, None, "utf-8"))
        if table
        else evidence(net, given)
    )
    if output is not None:
        width = len(net.inputs + net.outputs) + hidden * sum(net.widths[1:-1])
        check_table_file(output, n * (len(known) if table else 1), width)
    soft, settings = likelihoods(net, likelihood), evidence(net, do, "--do")
    frame = inference.sample(net, n, known, likelihood=soft, do=settings, seed=seed, hidden=hidden)
    if not frame.attrs["exact"]:
        starts = frame.attrs["effective_samples"]
        screen.note(
            f"These draws are approximate: they come from Markov chains, worth {starts:,.0f} "
            "independent starts."
        )
    if output is not None:
        with screen.working("Writing"):
            write_table(spelt_out(frame), output)
        screen.wrote(f"{len(frame):,} rows", output, json)
    elif json:
        screen.dump(frame.to_dict("records"))
    else:
        screen.csv([spelt_out(frame)])

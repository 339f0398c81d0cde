"""`sbn-pgm check`: our answer beside those of pgmpy and Pyro."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from sbn_adapters.check import Report, cross_check
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Json, Saved
from sbn_pgm.files import load
from sbn_pgm.files.sources import read_chunks

__all__ = ["check", "print_report"]


def check(
    path: Saved,
    tolerance: Annotated[
        float, Option(metavar="X", help="The largest difference that counts as agreement.")
    ] = 1e-10,
    seconds: Annotated[float, Option(metavar="X", help="About how long an engine may take.")] = 30,
    rows: Annotated[
        Path | None, Option(metavar="TABLE", help="Check the inputs in this table's first rows.")
    ] = None,
    json: Json = False,
) -> None:
    """Compare our p(outputs | inputs) with pgmpy's and Pyro's.

    The exit status is 1 unless one of them agrees and neither differs.
    """
    net = load(path)
    names = [variable.name for variable in net.inputs]
    chosen = None if rows is None else next(read_chunks(rows, names))
    with screen.working("Asking three engines"):
        report = cross_check(net, rows=chosen, tolerance=tolerance, seconds=seconds)
    if json:
        screen.dump({"ok": report.ok, "engines": [asdict(row) for row in report.rows]})
    else:
        print_report(report)
    raise typer.Exit(not report.ok)


def print_report(report: Report) -> None:
    """A row for each engine, their notes, and the verdict."""
    screen.table(
        ["engine", "result", "method", "largest difference", "seconds"],
        [
            [
                row.engine,
                row.status,
                row.method or "",
                "" if row.difference is None else f"{row.difference:.1e}",
                "" if row.seconds is None else f"{row.seconds:.3f}",
            ]
            for row in report.rows
        ],
        left=3,
    )
    for row in report.rows:
        if row.note:
            screen.say(f"{row.engine}: {row.note}", "dim")
    statuses = [row.status for row in report.rows]
    if report.ok:
        how = "" if report.exact else ", by samples alone"
        screen.say(f"OK: {1 + statuses.count('agrees')} engines agree{how}.", "bold green")
    else:
        reason = "the engines differ" if "differs" in statuses else "no other engine could run"
        screen.say(f"FAILED: {reason}.", "bold red")

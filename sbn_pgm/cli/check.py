"""`sbn-pgm check`: our answer beside those of pgmpy and Pyro."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from sbn_adapters.check import cross_check
from sbn_pgm.cli import options, screen
from sbn_pgm.files.sources import read_chunks
from sbn_pgm.model import Network

__all__ = ["check", "compare_engines"]


def check(
    net: options.Saved,
    tolerance: Annotated[float, "The largest difference that counts as agreement."] = 1e-10,
    seconds: Annotated[float, "About how long an engine may take."] = 30,
    rows: Annotated[
        Path | None, Option(metavar="TABLE", help="Check the inputs in this table's first rows.")
    ] = None,
) -> None:
    """Compare our p(outputs | inputs) with pgmpy's and Pyro's.

    The exit status is 1 unless one of them agrees and neither differs.
    """
    names = [variable.name for variable in net.inputs]
    chosen = None if rows is None else next(read_chunks(rows, names))
    compare_engines(net, {}, rows=chosen, tolerance=tolerance, seconds=seconds)


def compare_engines(net: Network, record: dict[str, Any], **settings: Any) -> None:
    """Print a row for each engine, their notes and the verdict, and end the command with it."""
    with screen.working("Asking three engines"):
        report = cross_check(net, **settings)
    screen.record(record | {"ok": report.ok, "engines": report.rows})
    header = ["engine", "result", "method", "largest difference", "seconds"]
    screen.table(header, report.cells().itertuples(), left=3)
    for note in report.notes():
        screen.say(note, "dim")
    statuses = [row.status for row in report.rows]
    if report.ok:
        how = "" if report.exact else ", by samples alone"
        screen.say(f"OK: {1 + statuses.count('agrees')} engines agree{how}.", "bold green")
    else:
        reason = "the engines differ" if "differs" in statuses else "no other engine could run"
        screen.say(f"FAILED: {reason}.", "bold red")
    raise Exit(not report.ok)

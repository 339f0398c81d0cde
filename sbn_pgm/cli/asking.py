"""`show`, `query` and `check`: questions to a saved network."""

import math
import re
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from sbn_adapters.check import Report, cross_check
from sbn_pgm import inference
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Given, Json, Saved, Seed, evidence, split, variable_name
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files import load
from sbn_pgm.inference.questions import Question
from sbn_pgm.model import Kernel, Network
from sbn_pgm.model.coding import combinations

__all__ = ["check", "print_report", "query", "quick_table", "show"]

_QUICK_CELLS, _QUICK_COST = 2**20, 1e11


def show(path: Saved, json: Json = False) -> None:
    """Describe a network, and print its exact p(outputs | inputs)."""
    net = load(path)
    table = quick_table(net)
    if json:
        screen.dump(screen.network_record(net) | {"probs": table and table.probs})
        return
    screen.network(net, {})
    screen.say()
    if table is None:
        screen.say("The whole table is too large to print. 'sbn-pgm query' gives parts of it.")
    else:
        screen.kernel(table)


def quick_table(net: Network) -> Kernel | None:
    """The exact p(y|x), unless it would take more than seconds."""
    if combinations(net.inputs + net.outputs) > _QUICK_CELLS:
        return None
    try:
        return inference.infer(net, max_cost=_QUICK_COST)
    except TooLargeError:
        return None


def query(
    path: Saved,
    variables: Annotated[
        list[str] | None,
        Argument(metavar="NAMES", help="What to ask for; by default the outputs not given."),
    ] = None,
    given: Given = None,
    estimate: Annotated[
        bool,
        Option("--estimate", metavar="", help="Estimate by Monte Carlo, with standard errors."),
    ] = False,
    samples: Annotated[int, Option(min=2, metavar="N", help="Draws for --estimate.")] = 100_000,
    seed: Seed = None,
    json: Json = False,
) -> None:
    """The exact distribution of some variables, given others.

    Example: sbn-pgm query miners.sbn Age --given Wheeze=yes
    """
    net = load(path)
    known = evidence(net, given)
    names = [variable_name(net, text) for text in split(variables)]
    names = names or [variable.name for variable in net.outputs if variable.name not in known]
    if estimate:
        answer = inference.estimate_query(net, names, known, samples=samples, seed=seed)
    else:
        try:
            answer = inference.query(net, names, known).to_frame("probability")
        except TooLargeError as error:
            advice = re.sub(r"estimate_query( or estimate_log_prob)?", "--estimate", str(error))
            raise TooLargeError(advice) from None
    states = screen.state_rows(Question(net, names, known).variables)
    if json:
        # JSON has no infinity, so an infinite standard error is null.
        answer = answer.astype(object).where(answer < math.inf, None)
        rows = [
            {"states": own, **values}
            for own, values in zip(states, answer.to_dict("records"), strict=True)
        ]
        screen.dump({"variables": names, "given": known, "exact": not estimate, "rows": rows})
        return
    condition = ", ".join(f"{name} = {state}" for name, state in known.items())
    screen.say(f"p({', '.join(map(str, names))}{' | ' * bool(known)}{condition})", "bold")
    shown = answer.iloc[:, :2]
    screen.table(
        [*names, *(column.replace("_", " ") for column in shown)],
        [[*own, *map(screen.probability, p)] for own, p in zip(states, shown.values, strict=True)],
        left=len(names),
    )
    if estimate:
        effective = answer["effective_samples"].iloc[0]
        screen.say(f"Estimated from {samples:,} draws, worth {effective:,.0f} independent ones.")


def check(
    path: Saved,
    tolerance: Annotated[
        float, Option(metavar="X", help="The largest difference that counts as agreement.")
    ] = 1e-10,
    seconds: Annotated[float, Option(metavar="X", help="About how long an engine may take.")] = 30,
    json: Json = False,
) -> None:
    """Compare our p(outputs | inputs) with pgmpy's and Pyro's.

    The exit status is 1 unless one of them agrees and neither differs.
    """
    with screen.working("Asking three engines"):
        report = cross_check(load(path), tolerance=tolerance, seconds=seconds)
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
        screen.say(f"OK: {1 + statuses.count('agrees')} engines agree.", "bold green")
    else:
        reason = "the engines differ" if "differs" in statuses else "no other engine could run"
        screen.say(f"FAILED: {reason}.", "bold red")

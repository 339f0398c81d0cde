"""`sbn-pgm query` and `sample`: what follows from some evidence, as a distribution or as draws."""

import math
import re
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from typer import Argument, BadParameter, Option

from sbn_pgm import inference
from sbn_pgm.cli import options, screen
from sbn_pgm.cli.command import check_output
from sbn_pgm.cli.options import evidence, split, table_chunks, variables_named
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.writing import check_table_file, spelt_out, write_table
from sbn_pgm.model import Name, Network
from sbn_pgm.model.cells import number

__all__ = ["query", "sample"]

Do = Annotated[
    list[str] | None, Option("--do", metavar="NAME=STATE", help="What is set by an intervention.")
]
Likelihood = Annotated[
    list[str] | None,
    Option(metavar="NAME=LIST", help="Soft evidence, a weight for each state: test=0.2,0.9."),
]


def query(
    net: options.Saved,
    variables: Annotated[
        list[str] | None,
        Argument(metavar="NAMES", help="What to ask for; by default the outputs not given."),
    ] = None,
    given: options.Given = None,
    likelihood: Likelihood = None,
    do: Do = None,
    estimate: Annotated[bool, "Estimate where exact would be slow."] = False,
    samples: Annotated[int, Option(min=2, metavar="N", help="Sweeps for --estimate.")] = 100_000,
    seed: options.Seed = None,
) -> None:
    """The exact distribution of some variables, given others.

    Example: sbn-pgm query miners.sbn Age --given Wheeze=yes
    """
    known, soft, settings = (
        evidence(net, given),
        _weights(net, likelihood),
        evidence(net, do, "--do"),
    )
    asked = variables_named(net, split(variables))
    asked = asked or [v for v in net.outputs if v.name not in known | settings | soft]
    names = [variable.name for variable in asked]
    question: dict[str, Any] = {
        "variables": names,
        "given": known,
        "likelihood": soft,
        "do": settings,
    }
    if estimate:
        answer = inference.estimate_query(net, **question, samples=samples, seed=seed)
    else:
        try:
            answer = inference.query(net, **question).to_frame("probability")
        except TooLargeError as error:
            advice = re.sub(r"estimate_query( or estimate_log_prob)?", "--estimate", str(error))
            raise TooLargeError(advice) from None
    states, exact = list(product(*(v.states for v in asked))), answer.attrs.get("exact", True)
    # JSON has no infinity, so an infinite standard error is null.
    rows = answer.astype(object).where(answer < math.inf, None)
    rows.insert(0, "states", states)
    screen.record(question | {"exact": exact, "rows": rows})

    conditions = [f"{name} = {state}" for name, state in known.items()]
    conditions += [f"{name} ~ {' : '.join(map(str, weights))}" for name, weights in soft.items()]
    conditions += [f"do({name} = {state})" for name, state in settings.items()]
    screen.say(
        f"p({', '.join(map(str, names))}{' | ' * bool(conditions)}{', '.join(conditions)})", "bold"
    )
    shown = answer.iloc[:, :2]
    screen.table(
        [*names, *(column.replace("_", " ") for column in shown)],
        ([*row, *map(screen.probability, p)] for row, p in zip(states, shown.values, strict=True)),
        left=len(names),
    )
    if not exact and not estimate:
        screen.say(
            f"Estimated over a missing input, to about ± {answer.attrs['standard_error']:.2g}."
        )
    elif not exact:
        effective = answer["effective_samples"].iloc[0]
        screen.say(f"Estimated from draws that are worth {effective:,.0f} independent ones.")
    elif estimate:
        screen.say("These are exact, which was as quick as an estimate.")


def sample(
    net: options.Saved,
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
    likelihood: Likelihood = None,
    do: Do = None,
    hidden: Annotated[bool, "Add a column for each hidden unit."] = False,
    seed: options.Seed = None,
    output: options.TableOutput = None,
) -> None:
    """Draw rows of inputs and outputs.

    Example: sbn-pgm sample miners.sbn -n 1000 --given Age=40-44 -o men.xlsx
    """
    table = Path(given[0]) if given and len(given) == 1 and "=" not in given[0] else None
    table = table if table and table.suffix else None
    known = pd.concat(table_chunks(net, table)) if table else evidence(net, given)
    if output is not None:
        check_output(output, filter(None, [table]))
        width = len(net.inputs + net.outputs) + hidden * sum(net.widths[1:-1])
        check_table_file(output, n * (len(known) if table else 1), width)
    soft, settings = _weights(net, likelihood), evidence(net, do, "--do")
    frame = inference.sample(net, n, known, likelihood=soft, do=settings, seed=seed, hidden=hidden)
    if not frame.attrs["exact"]:
        starts = frame.attrs["effective_samples"]
        screen.note(
            f"These draws are approximate: they come from Markov chains, worth {starts:,.0f} "
            "independent starts."
        )
    if output is None:
        screen.record(frame)
        screen.csv([spelt_out(frame)])
    else:
        with screen.working("Writing"):
            write_table(spelt_out(frame), output)
        screen.wrote(f"{len(frame):,} rows", output)


def _weights(net: Network, likelihood: list[str] | None) -> dict[Name, list[float | None]]:
    """The weights of `--likelihood`, for each variable in the order of its states."""
    found = {}
    for name, text in evidence(net, likelihood, "--likelihood").items():
        found[name] = [number(item) for item in split([text.strip("[]")])]
        if None in found[name]:
            message = f"expected numbers such as {name}=0.2,0.9, got {text!r}."
            raise BadParameter(message, param_hint="--likelihood")
    return found

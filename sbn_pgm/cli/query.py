"""`sbn-pgm query`: the distribution of some variables, given others."""

import math
import re
from typing import Annotated

from typer import Argument, Option

from sbn_pgm import inference
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Given, Json, Saved, Seed, evidence, split, variable_name
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files import load
from sbn_pgm.inference.questions import Question

__all__ = ["query"]


def query(
    path: Saved,
    variables: Annotated[
        list[str] | None,
        Argument(metavar="NAMES", help="What to ask for; by default the outputs not given."),
    ] = None,
    given: Given = None,
    estimate: Annotated[
        bool,
        Option("--estimate", metavar="", help="Estimate where exact would be slow."),
    ] = False,
    samples: Annotated[int, Option(min=2, metavar="N", help="Sweeps for --estimate.")] = 100_000,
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
    exact = not estimate or answer.attrs["exact"]
    if json:
        # JSON has no infinity, so an infinite standard error is null.
        answer = answer.astype(object).where(answer < math.inf, None)
        rows = [
            {"states": own, **values}
            for own, values in zip(states, answer.to_dict("records"), strict=True)
        ]
        screen.dump({"variables": names, "given": known, "exact": exact, "rows": rows})
        return
    condition = ", ".join(f"{name} = {state}" for name, state in known.items())
    screen.say(f"p({', '.join(map(str, names))}{' | ' * bool(known)}{condition})", "bold")
    shown = answer.iloc[:, :2]
    screen.table(
        [*names, *(column.replace("_", " ") for column in shown)],
        [[*own, *map(screen.probability, p)] for own, p in zip(states, shown.values, strict=True)],
        left=len(names),
    )
    if not exact:
        effective = answer["effective_samples"].iloc[0]
        screen.say(f"Estimated from draws that are worth {effective:,.0f} independent ones.")
    elif estimate:
        screen.say("These are exact, which was as quick as an estimate.")

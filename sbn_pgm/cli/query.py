"""`sbn-pgm query`: the distribution of some variables, given others."""

import math
import re
from typing import Annotated

from typer import Argument, Option

from sbn_pgm import inference
from sbn_pgm.cli import options, screen
from sbn_pgm.cli.options import evidence, likelihoods, split, variable_name
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files import load

__all__ = ["query"]


def query(
    path: options.Saved,
    variables: Annotated[
        list[str] | None,
        Argument(metavar="NAMES", help="What to ask for; by default the outputs not given."),
    ] = None,
    given: options.Given = None,
    likelihood: options.Likelihood = None,
    do: options.Do = None,
    estimate: Annotated[
        bool,
        Option("--estimate", metavar="", help="Estimate where exact would be slow."),
    ] = False,
    samples: Annotated[int, Option(min=2, metavar="N", help="Sweeps for --estimate.")] = 100_000,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """The exact distribution of some variables, given others.

    Example: sbn-pgm query miners.sbn Age --given Wheeze=yes
    """
    net = load(path)
    known, settings, soft = (
        evidence(net, given),
        evidence(net, do, "--do"),
        likelihoods(net, likelihood),
    )
    names = [variable_name(net, text) for text in split(variables)]
    names = names or [v.name for v in net.outputs if v.name not in known | settings | soft]
    if estimate:
        answer = inference.estimate_query(
            net, names, known, likelihood=soft, do=settings, samples=samples, seed=seed
        )
        attrs = answer.attrs
    else:
        try:
            probs = inference.query(net, names, known, likelihood=soft, do=settings)
        except TooLargeError as error:
            advice = re.sub(r"estimate_query( or estimate_log_prob)?", "--estimate", str(error))
            raise TooLargeError(advice) from None
        answer, attrs = probs.to_frame("probability"), probs.attrs
    states = screen.state_rows([net.graph.variable(net.graph.node(name)) for name in names])
    exact = attrs.get("exact", True)
    if json:
        # JSON has no infinity, so an infinite standard error is null.
        answer = answer.astype(object).where(answer < math.inf, None)
        rows = [
            {"states": row, **values}
            for row, values in zip(states, answer.to_dict("records"), strict=True)
        ]
        question = {"variables": names, "given": known, "likelihood": soft, "do": settings}
        screen.dump(question | {"exact": exact, "rows": rows})
        return
    conditions = [f"{name} = {state}" for name, state in known.items()]
    conditions += [f"{name} ~ {' : '.join(map(str, weights))}" for name, weights in soft.items()]
    conditions += [f"do({name} = {state})" for name, state in settings.items()]
    screen.say(
        f"p({', '.join(map(str, names))}{' | ' * bool(conditions)}{', '.join(conditions)})", "bold"
    )
    shown = answer.iloc[:, :2]
    screen.table(
        [*names, *(column.replace("_", " ") for column in shown)],
        [[*row, *map(screen.probability, p)] for row, p in zip(states, shown.values, strict=True)],
        left=len(names),
    )
    if not exact and not estimate:
        screen.say(f"Estimated over a missing input, to about ± {attrs['standard_error']:.2g}.")
    elif not exact:
        effective = answer["effective_samples"].iloc[0]
        screen.say(f"Estimated from draws that are worth {effective:,.0f} independent ones.")
    elif estimate:
        screen.say("These are exact, which was as quick as an estimate.")

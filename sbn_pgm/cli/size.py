"""`sbn-pgm size`: the sizes of the constructions, and verdicts on architectures."""

import sys
from dataclasses import asdict
from decimal import Decimal
from typing import Annotated

from typer import Argument, BadParameter, Option

from sbn_pgm import bounds
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Json, whole_numbers

__all__ = ["size"]


def size(
    d: Annotated[int | None, Argument(metavar="D", help="The number of input bits.")] = None,
    s: Annotated[int | None, Argument(metavar="S", help="The number of output bits.")] = None,
    widths: Annotated[
        str | None,
        Option(metavar="LIST", help="Instead, judge this architecture: input, hidden, output."),
    ] = None,
    json: Json = False,
) -> None:
    """The size of every construction, or whether an architecture is universal.

    Examples: sbn-pgm size 4 2, and sbn-pgm size --widths 2,8,8,2
    """
    if widths is not None and d is None:
        layers = whole_numbers(widths, "--widths")
        found = bounds.universality(layers)
        if json:
            screen.dump({"widths": layers} | asdict(found))
        else:
            screen.facts({"verdict": found.verdict, "reason": found.reason})
    elif widths is None and d is not None and s is not None:
        rows = bounds.sizes(d, s).to_dict("records")
        if json:
            screen.dump(rows)
        else:
            _print_sizes(d, s, rows)
    else:
        raise BadParameter("expected either D and S, as in 'size 4 2', or --widths.")


def _print_sizes(d: int, s: int, rows: list[dict]) -> None:
    screen.say(f"Universal networks for {d} input and {s} output bits", "bold")
    figures = "depth", "width", "units", "full_parameters", "nonzero_parameters"
    # Only a terminal that is too narrow for the exact integers gets rounded ones.
    widest = [[f"{max(row[name] for row in rows):,}", "non-zero"] for name in figures]
    exact = not sys.stdout.isatty() or screen.fits([["deep overlaid"], [d], *widest])

    def count(value: int) -> str:
        return f"{value:,}" if exact or value < 10**7 else f"~{Decimal(value):.2e}".replace("+", "")

    screen.table(
        ["construction", "j", *figures[:3], ("params", "in full"), ("params", "non-zero")],
        [
            [
                row["method"] if row["j"] is None else f"deep {row['schedule']}",
                "" if row["j"] is None else row["j"],
                *(count(row[name]) for name in figures),
            ]
            for row in rows
        ],
    )
    screen.say()
    least = {row["method"]: count(row["min_width"]) for row in rows}
    screen.facts(
        {
            "trainable parameters": f"{count(rows[0]['trainable_parameters'])} in each; "
            f"at least {count(rows[0]['min_parameters'])} (Theorem 21)",
            "least hidden units": f"{count(rows[0]['min_units'])}, to hold so many parameters",
            "least width, deep": f"{least['deep']} (Propositions 22 and 23)",
            "least width, shallow": f"{least['shallow']}, or {least['shallow-tuned']} tuned "
            "(Proposition 1)",
            "conditional RBM": f"{count(rows[0]['crbm_units'])} hidden units suffice",
        }
    )

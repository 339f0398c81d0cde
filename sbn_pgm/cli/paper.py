"""`sbn-pgm size` and `reproduce`: the paper's sizes, its verdicts, and its experiment."""

import sys
from dataclasses import asdict
from decimal import Decimal
from itertools import chain
from typing import Annotated

from typer import Argument, BadParameter, Option

from sbn_pgm import bounds
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import whole_numbers

__all__ = ["reproduce", "size"]


def size(
    d: Annotated[int | None, Argument(metavar="D", help="The number of input bits.")] = None,
    s: Annotated[int | None, Argument(metavar="S", help="The number of output bits.")] = None,
    widths: Annotated[
        str | None,
        Option(metavar="LIST", help="Instead, judge this architecture: input, hidden, output."),
    ] = None,
) -> None:
    """The size of every construction, or whether an architecture is universal.

    Examples: sbn-pgm size 4 2, and sbn-pgm size --widths 2,8,8,2
    """
    if widths is not None and d is None:
        layers = whole_numbers(widths, "--widths")
        found = bounds.universality(layers)
        screen.record({"widths": layers} | asdict(found))
        screen.facts({"verdict": found.verdict, "reason": found.reason})
    elif widths is None and d is not None and s is not None:
        screen.record(rows := bounds.sizes(d, s).to_dict("records"))
        _print_sizes(d, s, rows)
    else:
        raise BadParameter("expected either D and S, as in 'size 4 2', or --widths.")


def reproduce(
    kernels: Annotated[int, "How many random targets."] = 500,
    samples: Annotated[
        int | None, "Measure with N samples an input, not exactly. The paper: 25000."
    ] = None,
    seed: Annotated[int, "Picks the targets and the samples."] = 0,
) -> None:
    """Run the experiment of the paper's section 9, beside its published table."""
    table = bounds.reproduce(kernels, samples, seed)
    screen.record({"kernels": kernels, "samples": samples, "seed": seed, "rows": table})
    how = "exact" if samples is None else f"{samples:,} samples an input"
    screen.say(f"Largest entry-wise error, {kernels} random kernels, d = s = j = 2 ({how})", "bold")
    titles = {"published": "paper", "uniform": "unif.", "budget": "budget", "calibrated": "calibr."}
    errors = table.filter(regex="_(bound|mean|max|median)$").drop(columns="calibrated_max")
    screen.table(
        ["α", *((titles[kind], figure) for kind, figure in errors.columns.str.split("_"))],
        (
            [f"{alpha:.2f}", *map("{:.4f}".format, row[:-2]), *map("{:.1e}".format, row[-2:])]
            for alpha, row in zip(table["alpha"], errors.to_numpy(), strict=True)
        ),
    )
    screen.say()
    screen.facts(
        {
            "unif.": "every unit has the paper's uniform margin",
            "budget": "every unit has the widest margin that weights up to α allow",
            "calibr.": "the budget, calibrated to cancel what finite weights leak",
        }
    )
    if (above := table["uniform_mean"] > table["published_mean"]).any():
        within = (table["uniform_max"] <= table["published_bound"]).all()
        screen.say()
        screen.say(
            f"The uniform margin {'stays within' if within else 'passes'} the paper's bound, and "
            f"its mean is above the published one in {above.sum()} of {len(table)} rows. The "
            "equations as printed do not reproduce the published means either."
        )


def _print_sizes(d: int, s: int, rows: list[dict]) -> None:
    screen.say(f"Universal networks for {d} input and {s} output bits", "bold")
    figures = "depth", "width", "units", "full_parameters", "nonzero_parameters"
    # Only a terminal that is too narrow for the exact integers gets rounded ones.
    header = ["construction", "j", *figures[:3], ("params", "in full"), ("params", "non-zero")]
    widest = ["deep overlaid", d, *(f"{max(row[name] for row in rows):,}" for name in figures)]
    exact = not sys.stdout.isatty() or screen.fits(header, [widest])

    def count(value: int) -> str:
        return f"{value:,}" if exact or value < 10**7 else f"~{Decimal(value):.2e}".replace("+", "")

    labels = [
        [r["method"], ""] if r["j"] is None else [f"deep {r['schedule']}", r["j"]] for r in rows
    ]
    counts = ([count(row[name]) for name in figures] for row in rows)
    screen.table(header, map(chain, labels, counts))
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

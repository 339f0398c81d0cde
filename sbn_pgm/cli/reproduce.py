"""`sbn-pgm reproduce`: the paper's experiment."""

from typing import Annotated

from typer import Option

from sbn_pgm import bounds
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Json

__all__ = ["reproduce"]


def reproduce(
    kernels: Annotated[int, Option(metavar="N", help="How many random targets.")] = 500,
    samples: Annotated[
        int | None,
        Option(metavar="N", help="Measure with N samples an input, not exactly. The paper: 25000."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Picks the targets and the samples.")] = 0,
    json: Json = False,
) -> None:
    """Run the experiment of the paper's section 9, beside its published table."""
    table = bounds.reproduce(kernels, samples, seed)
    if json:
        rows = table.to_dict("records")
        screen.dump({"kernels": kernels, "samples": samples, "seed": seed, "rows": rows})
        return
    how = "exact" if samples is None else f"{samples:,} samples an input"
    screen.say(f"Largest entry-wise error, {kernels} random kernels, d = s = j = 2 ({how})", "bold")
    groups = {
        "published": ("paper", ("bound", "mean", "max")),
        "uniform": ("unif.", ("mean", "max")),
        "budget": ("budget", ("mean", "max")),
    }
    header = [(title, figure) for title, figures in groups.values() for figure in figures]
    names = [f"{group}_{figure}" for group, (_, figures) in groups.items() for figure in figures]
    screen.table(
        ["α", *header, ("calibr.", "mean"), ("calibr.", "median")],
        [
            [
                f"{row['alpha']:.2f}",
                *(f"{row[name]:.4f}" for name in names),
                f"{row['calibrated_mean']:.1e}",
                f"{row['calibrated_median']:.1e}",
            ]
            for row in table.to_dict("records")
        ],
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

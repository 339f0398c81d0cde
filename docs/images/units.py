"""Draws every construction's units beside the lower bound: python docs/images/units.py"""

import pandas as pd
from draw import keep
from matplotlib import pyplot

import sbn_pgm as sbn
from sbn_pgm.plots.style import BLUE, GREEN, GREY, INK, ORANGE, PALE, PURPLE, RED

LINES = {
    "gray": ("deep, Gray (paper)", GREY),
    "overlaid": ("deep, overlaid (paper)", BLUE),
    "shallow": ("shallow and shallow-tuned (paper)", PURPLE),
    "packed": ("deep, packed", ORANGE),
    "star": ("deep, star", GREEN),
    "lookup": ("lookup", RED),
}


def fewest_units(bits: int) -> dict[str, int]:
    """For half of the bits as inputs, each construction at its best j, and the lower bound."""
    table = sbn.sizes(bits // 2, bits - bits // 2)
    fewest = table.units.groupby(table.schedule.fillna(table.method)).min()
    return fewest.to_dict() | {"bound": table.min_units[0]}


def main() -> None:
    units = pd.DataFrame({bits: fewest_units(bits) for bits in range(4, 25)}).T
    _, ax = pyplot.subplots(figsize=(7.2, 4.4), layout="constrained")
    for name, (label, color) in LINES.items():
        ax.semilogy(units[name], "o-", color=color, markersize=3, linewidth=1.4, label=label)
    ax.semilogy(units.bound, "--", color=INK, linewidth=1.2, label="lower bound")
    ax.fill_between(units.index, 1, units.bound, color=PALE)
    ax.text(19, 20, "no universal network", color=INK, ha="center", fontsize=9)
    ax.set(xlabel="d + s, with half of the bits as inputs", ylabel="hidden units")
    ax.set(xlim=(4, 24.3), ylim=(1, None), xticks=range(4, 25, 2))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, fontsize=9)
    keep(ax, "units")


if __name__ == "__main__":
    main()

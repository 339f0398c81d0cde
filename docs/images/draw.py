"""Draws the pictures of the manual: python docs/images/draw.py"""

import io
from pathlib import Path

from matplotlib import pyplot
from matplotlib.axes import Axes
from PIL import Image

import sbn_pgm as sbn
from sbn_pgm import plots


def keep(ax: Axes, name: str) -> None:
    """Save with a palette, which takes a third of the space."""
    pyplot.figure(ax.figure).savefig(buffer := io.BytesIO(), dpi=120)
    picture = Image.open(buffer).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE)
    picture.save(Path(__file__).with_name(f"{name}.png"), optimize=True)


def main() -> None:
    miners = sbn.datasets.coal_miners()
    target = sbn.read_table(miners, ["Age"], ["Breathless", "Wheeze"], weight="Freq")
    net = sbn.construct(target, j=1)
    keep(
        plots.network(net, ax=pyplot.subplots(figsize=(9.6, 4), layout="constrained")[1]), "network"
    )
    keep(plots.comparison(target, sbn.construct(target, max_weight=20)), "comparison")
    keep(plots.flow(net, {"Age": "60-64"}), "flow")
    _, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    plots.error_curve(target, ax=left)
    keep(plots.spectrum(6, 4, ax=right), "curves")


if __name__ == "__main__":
    main()

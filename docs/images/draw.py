"""Draws the pictures of the manual: python docs/images/draw.py"""

import io
from importlib.resources import files
from pathlib import Path

from matplotlib import pyplot
from matplotlib.axes import Axes
from PIL import Image

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy
from sbn_pgm import plots


def keep(ax: Axes, name: str) -> None:
    """Save with a palette, which takes a third of the space."""
    pyplot.figure(ax.figure).savefig(buffer := io.BytesIO(), dpi=120)
    picture = Image.open(buffer).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE)
    picture.save(Path(__file__).with_name(f"{name}.png"), optimize=True)


def health() -> sbn.Network:
    """The page's network with a real input, a one-hot input and a softmax output."""
    inputs = [sbn.Real("age", mean=50, scale=15), sbn.Variable("work", ["desk", "farm", "mine"])]
    outputs = [sbn.Variable("cough", ["none", "mild", "bad"]), sbn.Variable("tired", ["no", "yes"])]
    hidden = [[0.08, -1, 0, 2], [0.02, -1, 2, 1]], [-5, -1.5]
    output = [[-2, -0.5], [0.5, 1], [2, -0.5], [2, 2]], [2, 0, -1, -2.5]
    return sbn.Network([hidden, output], inputs, outputs)


def diagnosis() -> sbn.Network:
    """The page's network without layers."""
    weights = {
        "flu": {"season": [0, 0.4, 1.9]},
        "fever": {"flu": 3.0, "age": -0.01},
        "test": {"flu": 4.0, "fever": 0.5},
    }
    inputs = [sbn.Variable("season", ["summer", "autumn", "winter"]), health().inputs[0]]
    return sbn.Network.from_graph(weights, inputs=inputs, hidden=["flu"])


def main() -> None:
    miners = sbn.datasets.coal_miners()
    target = sbn.read_table(miners, ["Age"], ["Breathless", "Wheeze"], weight="Freq")
    net = sbn.construct(target, j=1)
    keep(plots.network(net), "network")
    keep(plots.network(sbn.construct(target, "lookup")), "lookup")
    keep(plots.network(health()), "mixed")
    keep(plots.network(diagnosis()), "graph")
    asia = construct_from_pgmpy(files("pgmpy.utils") / "example_models" / "asia.bif.gz")
    keep(plots.network(asia), "asia")
    keep(plots.kernel(health(), {"age": [30, 50, 70], "work": ["desk", "mine"]}), "kernel")
    keep(plots.comparison(target, sbn.construct(target, max_weight=20)), "comparison")
    keep(plots.flow(net, {"Age": "60-64"}), "flow")
    _, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    plots.error_curve(target, ax=left)
    keep(plots.spectrum(6, 4, ax=right), "curves")


if __name__ == "__main__":
    main()

"""Draws completions of half digits: python docs/images/completions.py DATA_FOLDER NETWORK

NETWORK is the file mnist-halves.sbn that `benchmarks/wide_training.py --save` writes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from draw import keep
from matplotlib import pyplot
from matplotlib.colors import ListedColormap

import sbn_pgm as sbn
from sbn_pgm.plots.style import BLUE, GREY, INK

DIGITS, DRAWS, SIDE, HALF = 16, 5, 28, 392


def main(folder: str, network: str) -> None:
    net = sbn.load(network)
    with np.load(Path(folder) / "mnist_binarized.npz") as arrays:
        digits = np.unpackbits(arrays["test"][:: 10_000 // DIGITS], axis=1)
    # Versions × digits × pixels, in which 1 is given ink, 2 the true rest, and 3 drawn ink.
    cells = np.tile(digits, (1 + DRAWS, 1, 1))
    cells[0, :, HALF:] *= 2
    for number, digit in enumerate(digits):
        drawn = sbn.sample(net, DRAWS, pd.Series(digit[:HALF]), seed=number)
        cells[1:, number, HALF:] = 3 * drawn[[output.name for output in net.outputs]].to_numpy()
    picture = cells.reshape(-1, DIGITS, SIDE, SIDE).swapaxes(1, 2).reshape(-1, DIGITS * SIDE)
    _, ax = pyplot.subplots(figsize=(8.4, 3.1), layout="constrained")
    ax.imshow(picture, cmap=ListedColormap(["white", INK, GREY, BLUE]), interpolation="nearest")
    labels = ["digit", *(f"draw {number}" for number in range(1, DRAWS + 1))]
    ax.set_yticks(SIDE * (np.arange(1 + DRAWS) + 0.5), labels, fontsize=9)
    ax.set_xticks([])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    keep(ax, "completions")


if __name__ == "__main__":
    main(*sys.argv[1:])

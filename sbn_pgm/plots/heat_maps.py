"""Kernels as labelled heat maps."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.image import AxesImage

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference import infer
from sbn_pgm.model import Kernel, Network, display
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import combinations
from sbn_pgm.plots.style import BLUE, INK, PLAIN, RED, axes, names, points, spaced, state_labels

__all__ = ["comparison", "difference", "kernel"]

_MAX_CELLS = 2**20
_IMAGE: dict = {"aspect": "auto", "interpolation": "nearest"}
_MASS = LinearSegmentedColormap.from_list("mass", ["#f7fafd", "#8fbbe0", BLUE, "#14375c"])
_SIGNED = LinearSegmentedColormap.from_list("signed", [RED, "#fbfbfb", BLUE])


def kernel(table: Kernel | Network, *, ax: Axes | None = None) -> Axes:
    """p(y|x) of a kernel or a network: a row per input combination, a column per output one."""
    table = _as_kernel(table)
    ax = axes(ax, *_inches(table, panels=1))
    _draw_probs(ax, table, table.probs.max())
    ax.set_title(display.signature(table.inputs, table.outputs), fontsize=10, **PLAIN)
    return ax


def difference(target: Kernel, result: Kernel | Network, *, ax: Axes | None = None) -> Axes:
    """`result` minus `target`, entry by entry, on a colour scale of its own."""
    target, result = _as_pair(target, result)
    ax = axes(ax, *_inches(target, panels=1))
    gaps = result.probs - target.probs
    reach = float(np.abs(gaps).max()) or 1.0
    # Tiny differences are printed in a common unit, so that they fit into their cells.
    exponent = 0 if reach >= 0.02 else int(np.floor(np.log10(reach)))
    gaps, reach, digits = gaps / 10.0**exponent, reach / 10.0**exponent, 1 if exponent else 3
    image = ax.imshow(gaps, cmap=_SIGNED, vmin=-reach, vmax=reach, **_IMAGE)
    _label(ax, target, image, gaps, lambda gap: f"{gap:z.{digits}f}".replace("-", "−"))
    unit = f" (×1e{exponent})".replace("-", "−") if exponent else ""
    ax.set_title(f"Result − target{unit}", fontsize=10)
    return ax


def comparison(target: Kernel, result: Kernel | Network, *, ax: Axes | None = None) -> Axes:
    """The target, the result and their difference, side by side, as `ax.child_axes`."""
    target, result = _as_pair(target, result)
    ax = axes(ax, *_inches(target, panels=3))
    ax.set_axis_off()
    panels = [ax.inset_axes((left, 0, 0.295, 1)) for left in (0, 0.345, 0.69)]
    top = max(target.probs.max(), result.probs.max())
    for panel, table, title in zip(panels, (target, result), ("Target", "Result"), strict=False):
        _draw_probs(panel, table, top)
        panel.set_title(title, fontsize=10)
    difference(target, result, ax=panels[2])
    for panel in panels[1:]:
        panel.set(ylabel="", yticks=[])
    return ax


def _as_kernel(table: Kernel | Network) -> Kernel:
    if not isinstance(table, Kernel | Network):
        raise ValueError(f"Expected a Kernel or a Network, got a {type(table).__name__}.")
    if (cells := combinations(table.inputs + table.outputs)) > _MAX_CELLS:
        raise TooLargeError(
            f"Expected at most {_MAX_CELLS:,} cells in a heat map, got {cells:,}. "
            "Use query for the distribution of a few variables."
        )
    return infer(table) if isinstance(table, Network) else table


def _as_pair(target: Kernel, result: Kernel | Network) -> tuple[Kernel, Kernel]:
    target, result = _as_kernel(target), _as_kernel(result)
    if (target.inputs, target.outputs) != (result.inputs, result.outputs):
        raise ValueError(
            f"Expected a result over the target's variables, {target.inputs + target.outputs}, "
            f"got {result.inputs + result.outputs}."
        )
    return target, result


def _inches(table: Kernel, panels: int) -> tuple[float, float]:
    rows, columns = table.probs.shape
    each = min(max(0.55 * columns, 2.6), 14 / (panels + 1) + 1)
    return 1.4 + panels * each, min(1.5 + 0.3 * rows, 8)


def _draw_probs(ax: Axes, table: Kernel, top: float) -> None:
    image = ax.imshow(table.probs, cmap=_MASS, vmin=0, vmax=top, **_IMAGE)
    _label(ax, table, image, table.probs, "{:.3f}".format)


def _label(
    ax: Axes, table: Kernel, image: AxesImage, values: Floats, text: Callable[[float], str]
) -> None:
    """Name the rows and columns, and print the values if they fit, else add a colour bar."""
    (rows, columns), (across, down) = values.shape, points(ax)
    labels = state_labels(table.outputs, "\n")
    widest = 5 * max(len(line) for label in labels for line in label.split("\n")) + 3
    upright = widest <= across / columns and len(table.outputs) <= 4
    labels = labels if upright else state_labels(table.outputs)
    ticks = range(columns) if upright else spaced(columns, across, 11)
    ax.set_xticks(ticks, [labels[i] for i in ticks], rotation=0 if upright else 90, **PLAIN)
    labels, ticks = state_labels(table.inputs), spaced(rows, down, 11)
    ax.set_yticks(ticks, [labels[i] for i in ticks], **PLAIN)
    ax.set_xlabel(names(table.outputs), fontsize=9, **PLAIN)
    ax.set_ylabel(names(table.inputs), fontsize=9, **PLAIN)
    ax.tick_params(length=0, labelsize=8, colors=INK)
    ax.spines[:].set_visible(False)

    if across / columns < 24 or down / rows < 10:
        bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.015, 0, 0.025, 1)))
        bar.ax.tick_params(length=0, labelsize=7)
        bar.ax.spines[:].set_visible(False)
        return
    ax.hlines(np.arange(rows - 1) + 0.5, -0.5, columns - 0.5, color="white", linewidth=1)
    ax.vlines(np.arange(columns - 1) + 0.5, -0.5, rows - 0.5, color="white", linewidth=1)
    dark = image.to_rgba(values)[..., :3] @ [0.3, 0.6, 0.1] < 0.55
    for (row, column), value in np.ndenumerate(values):
        color = "white" if dark[row, column] else INK
        ax.text(column, row, text(value), ha="center", va="center", color=color, fontsize=7.5)

"""Line charts: error against weight size, depth against width, and training curves."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from sbn_pgm.bounds import sizes
from sbn_pgm.constructions import construct
from sbn_pgm.inference import infer
from sbn_pgm.model import Kernel
from sbn_pgm.plots.style import BLUE, GREEN, GREY, ORANGE, PALETTE, PURPLE, RED, axes, finish

__all__ = ["error_curve", "spectrum", "training"]

_METHOD_COLORS = {"gray": GREY, "overlaid": BLUE, "packed": ORANGE, "star": GREEN, "lookup": PURPLE}


def error_curve(
    target: Kernel,
    max_weights: Iterable[float] = (10, 15, 20, 25, 30, 40, 50, 60, 70, 80),
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The true error of a construction and its guaranteed bound, against the limit on weights.

    Args:
        target: The kernel to construct networks for.
        max_weights: The limits to try, each as the `max_weight` of `construct`.
        ax: Where to draw, by default on a new figure.
        **options: Other arguments of `construct`, such as `method`, `j` or `calibrate`.

    Example:
        >>> bound, error = error_curve(Kernel([0.3, 0.7]), [10, 20]).lines
        >>> bool(all(error.get_ydata() <= bound.get_ydata()))
        True
    """
    budgets, bounds, errors = sorted(max_weights), [], []
    for budget in budgets:
        net = construct(target, max_weight=budget, **options)
        bounds.append(net.error_bound)
        # A log scale has no place for 0, and below this float64 cannot tell.
        errors.append(max(infer(net).distance(target), 1e-17))
    ax = axes(ax, 5.6, 3.6)
    ax.semilogy(budgets, np.array(bounds), "--", color=RED, label="guaranteed bound")
    ax.semilogy(budgets, errors, "o-", color=BLUE, markersize=4, label="true error")
    return finish(ax, "largest weight α", "total variation, worst row")


def spectrum(d: int, s: int, *, ax: Axes | None = None) -> Axes:
    """Depth against width: a line over j for each deep schedule, and the lookup construction.

    Args:
        d: The number of input bits.
        s: The number of output bits.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> spectrum(2, 2).lines[0].get_xydata().tolist()  # The Gray schedule, for j = 0, 1 and 2.
        [[4.0, 16.0], [6.0, 8.0], [8.0, 4.0]]
    """
    table = sizes(d, s)
    deep = table[table["method"] == "deep"]
    ax = axes(ax, 5.6, 3.8)
    lines = [(name, shapes, "o-") for name, shapes in deep.groupby("schedule", sort=False)]
    lines.append(("lookup", table[table["method"] == "lookup"], "D"))
    for name, shapes, style in lines:
        width, depth = (shapes[column].astype(float).to_numpy() for column in ("width", "depth"))
        ax.loglog(width, depth, style, color=_METHOD_COLORS[name], markersize=4, label=name, base=2)
    gray = deep[deep["schedule"] == "gray"].sort_values("j")
    for row in gray.iloc[:: 1 + d // 12].itertuples():
        place = float(row.width), float(row.depth)
        ax.annotate(f"j = {row.j}", place, (4, 4), textcoords="offset points", fontsize=8)
    if d + s <= 16:
        for axis in ax.xaxis, ax.yaxis:
            axis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_locator=NullLocator())
    ax.margins(0.12)
    ax.set_title(f"Constructions for {d} input and {s} output bits", fontsize=10)
    return finish(ax, "width", "hidden layers")


def training(runs: Any, *, ax: Axes | None = None) -> Axes:
    """The loss by step, with the held-out loss where a run has one.

    A dot on the held-out curve marks the network that was kept. A sampled run's losses are noisy
    estimates: they are drawn faintly, under their running mean.

    Args:
        runs: A result of `fit`, a sequence of losses, or a dict of either by name.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> ax = training({"narrow": [3.0, 2.4, 2.3], "wide": [3.0, 2.1, 1.9]})
        >>> [name.get_text() for name in ax.get_legend().get_texts()]
        ['narrow', 'wide']
    """
    named = runs if isinstance(runs, Mapping) else {"training": runs}
    curves = [_losses(run) for run in named.values()]
    ax = axes(ax, 5.6, 3.6)
    colors = cycle(PALETTE)
    for (name, run), losses, color in zip(named.items(), curves, colors, strict=False):
        note = ""
        if getattr(run, "estimator", None) == "sampled":
            ax.plot(losses, color=color, linewidth=0.5, alpha=0.25)
            losses = losses.rolling(1 + len(losses) // 50, min_periods=1, center=True).mean()
            note = " (estimated)"
        marker = "o" if len(losses) == 1 else ""
        ax.plot(losses, color=color, linewidth=1.3, marker=marker, label=f"{name}{note}")
        if len(held := getattr(run, "held_out_losses", ())):
            color, label = (color, f"{name}, held out") if named is runs else (ORANGE, "held out")
            ax.plot(held, "--", color=color, linewidth=1.3, label=label + note)
            kept = run.held_out_losses[run.held_out_losses.index == run.best_step]
            ax.scatter(kept.index, kept, s=22, color=color, zorder=3)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return finish(ax, "step", "loss, nats a row")


def _losses(run: Any) -> pd.Series:
    losses = getattr(run, "losses", run)
    if np.ndim(losses) != 1:
        raise ValueError(
            f"Expected a result of fit or a sequence of losses, got a {type(run).__name__}."
        )
    return pd.Series(losses, dtype=float).reset_index(drop=True)

"""`sbn-pgm show`: a network and its table."""

from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from sbn_pgm import inference
from sbn_pgm.cli import options, screen
from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Kernel, Network, display
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.variable import discrete

__all__ = ["describe_new", "network_record", "quick_table", "show"]

_QUICK_CELLS, _QUICK_COST = 2**20, 1e11
_MOST_ROWS = 64


def show(net: options.Saved) -> None:
    """Describe a network, and print its exact p(outputs | inputs) or its weights."""
    table = quick_table(net)
    _describe(net, {}, {"probs": table and table.probs})
    screen.say()
    if table is not None:
        _print_table(table, set(net.empty_inputs))
    is_small = net.construction is None and net.wiring.size <= _MOST_ROWS
    if is_small and (table is None or not net.is_layered):
        if table is not None:
            screen.say()
        frame = net.to_frame()
        weights = (
            [*("" if label is None else label for label in labels), f"{weight:.4g}"]
            for *labels, weight in frame.itertuples(index=False)
        )
        screen.table([name.replace("_", " ") for name in frame], weights, left=4)
        screen.say()
    if net.encoding.is_real.any():
        screen.say("Real inputs have no table. 'sbn-pgm query' and 'predict' take their values.")
    elif table is None:
        screen.say("The whole table is too large to print. 'sbn-pgm query' gives parts of it.")


def quick_table(net: Network) -> Kernel | None:
    """The exact p(y|x), unless it would take more than seconds."""
    cells = combinations(discrete(net.inputs) + net.outputs)
    if net.encoding.is_real.any() or cells > _QUICK_CELLS:
        return None
    try:
        return inference.infer(net, max_cost=_QUICK_COST)
    except TooLargeError:
        return None


def describe_new(
    net: Network, output: Path | None, facts: dict[str, str], record: dict[str, Any]
) -> None:
    """What `build` and `fit` print: more `facts` on the screen, or the `record` as JSON."""
    saved = f"to {output}" if output else "no; add -o FILE"
    _describe(net, facts | {"saved": saved}, record | {"saved": output})


def network_record(net: Network) -> dict[str, Any]:
    """The summary of a network for `--json`."""
    made = net.construction
    hidden = () if made else net.graph.named_hidden or ()
    sides = {"inputs": net.inputs, "hidden": hidden, "outputs": net.outputs}
    return {
        side: [{"name": v.name, "states": getattr(v, "states", None)} for v in variables]
        for side, variables in sides.items()
    } | {
        "widths": net.widths,
        "connections": net.wiring.connections,
        "largest_parameter": abs(net.parameters).max(),
        "construction": made
        and {name: getattr(made, name) for name in ("method", "j", "schedule", "calibrated")},
        "error_bound": net.error_bound,
        "empty_inputs": net.empty_inputs,
    }


def _describe(net: Network, facts: dict[str, str], record: dict[str, Any]) -> None:
    screen.record(network_record(net) | record)
    screen.say(f"Network for {display.signature(net.inputs, net.outputs)}", "bold")
    screen.facts(net.summary() | facts)


def _print_table(table: Kernel, empty_inputs: set[tuple[Any, ...]]) -> None:
    """p(y|x) as inputs × outputs, or transposed, or with a row per entry: the first that fits.

    The probabilities of `empty_inputs`, which had no data, are marked.
    """
    x, y = table.inputs, table.outputs
    # A negative sign carries the mark through each layout.
    is_empty = np.array([states in empty_inputs for states in product(*(v.states for v in x))])
    signed = np.where(is_empty[:, None], -table.probs, table.probs)
    for down, across, cells in (x, y, signed), (y, x, signed.T), (x + y, (), signed.reshape(-1, 1)):
        heads = islice(product(*(v.states for v in across)), _MOST_ROWS) if across else ["p"]
        header = [*(v.name for v in down), tuple(f"{v.name}:" for v in across), *heads]
        rows = [
            [*states, "", *("*" * int(np.signbit(p)) + screen.probability(abs(p)) for p in row)]
            for states, row in zip(
                product(*(v.states for v in down)), cells[:_MOST_ROWS, :_MOST_ROWS], strict=False
            )
        ]
        if across and cells.shape[1] <= _MOST_ROWS and screen.fits(header, rows):
            break
    screen.table(header, rows, left=len(down))
    if empty_inputs:
        screen.say(
            "* No data for these inputs: the pooled distribution of the outputs stands in.", "dim"
        )
    if len(cells) > len(rows):
        screen.say(f"… and {len(cells) - len(rows):,} more rows; --json prints them all.", "dim")

"""Everything that the commands print. Text from users is never read as markup or as escapes."""

import json
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from sbn_pgm.files.writing import table_text
from sbn_pgm.model import Kernel, Network, State, display
from sbn_pgm.model.coding import all_positions
from sbn_pgm.model.schema import to_states

__all__ = [
    "aside",
    "csv",
    "dump",
    "facts",
    "fits",
    "frame",
    "kernel",
    "network",
    "network_record",
    "new_network",
    "note",
    "probability",
    "say",
    "state_rows",
    "table",
    "verbatim",
    "working",
    "wrote",
]

_MOST_ROWS, _UNLIMITED = 64, 2**20
_ASIDE = Console(stderr=True)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def say(line: str = "", style: str = "") -> None:
    """Prose, wrapped between words."""
    console = Console()
    lines = textwrap.wrap(
        _text(line).plain, console.width, break_long_words=False, break_on_hyphens=False
    )
    console.print(Text("\n".join(lines), style), soft_wrap=True)


def verbatim(text: str) -> None:
    """Lines that are laid out already."""
    for line in text.split("\n"):
        Console().print(_text(line), soft_wrap=True)


def aside(label: str, message: str, style: str) -> None:
    """One line on standard error, which stays apart from results."""
    line = Text.assemble((f"{label}: ", style), _text(" ".join(message.splitlines())))
    _ASIDE.print(line, soft_wrap=True)


def note(message: str) -> None:
    """Something that the user should know about a result."""
    aside("Note", message, "bold yellow")


def working(what: str) -> AbstractContextManager[object]:
    """A spinner on a terminal, for long work that cannot tell how far along it is."""
    if not _ASIDE.is_terminal:
        return nullcontext()
    spinner = Spinner("line", what)
    return Live(
        spinner, console=_ASIDE, transient=True, redirect_stdout=False, redirect_stderr=False
    )


def dump(record: object) -> None:
    """The one JSON value that `--json` prints."""
    print(json.dumps(record, allow_nan=False, default=lambda value: value.tolist()))


def csv(frames: Iterable[pd.DataFrame]) -> None:
    """A table in parts. It is a file, which `read_table` should read back, so always UTF-8."""
    for number, rows in enumerate(frames):
        sys.stdout.buffer.write(table_text(rows, header=number == 0).encode())
    sys.stdout.buffer.flush()


def table(header: Sequence[object], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Columns at their full width, so that no figure is cut. The first `left` hold labels."""
    grid = Table(box=None, pad_edge=False, header_style="bold cyan")
    for place, title in enumerate(header):
        lines = [_text(line) for line in (title if isinstance(title, tuple) else (title,))]
        grid.add_column(Text("\n").join(lines), justify="left" if place < left else "right")
    for row in rows:
        grid.add_row(*map(_text, row))
    Console(width=_UNLIMITED).print(grid)


def frame(rows: pd.DataFrame, left: int) -> None:
    """A DataFrame whose first `left` columns hold labels, and the others numbers."""
    cells = (
        ["" if cell is None else cell for cell in row[:left]] + [f"{n:.4g}" for n in row[left:]]
        for row in rows.itertuples(index=False)
    )
    table([str(name).replace("_", " ") for name in rows.columns], cells, left)


def facts(items: Mapping[str, object]) -> None:
    """Names and values, one pair a line. On a terminal a long value wraps below itself."""
    console, indent = Console(), max(map(len, items)) + 2
    room = max(20, console.width - indent) if console.is_terminal else _UNLIMITED
    for name, value in items.items():
        lines = textwrap.wrap(_text(value).plain, room)
        line = Text.assemble((name.ljust(indent), "cyan"), ("\n" + " " * indent).join(lines))
        console.print(line, soft_wrap=True)


def fits(columns: Iterable[Iterable[object]]) -> bool:
    """Whether a table with these columns is narrow enough for the screen."""
    widths = (max(cell_len(str(cell)) for cell in column) for column in columns)
    return sum(width + 2 for width in widths) - 2 <= Console().width


def probability(value: float) -> str:
    """Four decimals, or two digits of a value that those would show as 0."""
    return f"{value:.1e}" if 0 < value < 5e-5 else f"{value:.4f}"


def state_rows(variables: Sequence[Any]) -> list[tuple[State, ...]]:
    """Every combination of states, in table order."""
    return to_states(variables, all_positions(variables))


def kernel(conditional: Kernel, empty_inputs: Collection[tuple[State, ...]] = ()) -> None:
    """p(y|x) as inputs × outputs, or transposed, or with a row per entry: the first that fits.

    The probabilities of `empty_inputs`, which had no data, are marked.
    """
    inputs, outputs, probs = conditional.inputs, conditional.outputs, conditional.probs
    empty = set(empty_inputs)
    marks = np.array([states in empty for states in state_rows(inputs)] if empty else [False])
    # Each entry is a pair: its probability, and whether it is marked.
    entries = np.stack(np.broadcast_arrays(probs, marks[:, None]), axis=-1)
    header: list[object]
    for down, across, values in (
        (inputs, outputs, entries),
        (outputs, inputs, entries.swapaxes(0, 1)),
    ):
        if not across or values.shape[1] > _MOST_ROWS:
            continue
        corner, heads = tuple(f"{v.name}:" for v in across), state_rows(across)
        labels = [(v.name, *v.states) for v in down]
        if fits([*labels, corner, *([*head, "0.0e-00"] for head in heads)]):
            header = [*(v.name for v in down), corner, *heads]
            break
    else:
        down, values = inputs + outputs, entries.reshape(-1, 1, 2)
        header = [*(v.name for v in down), "", "p"]
    positions = np.unravel_index(range(min(_MOST_ROWS, len(values))), [1, *(v.size for v in down)])
    rows = [
        [
            *(v.states[i] for v, i in zip(down, row[1:], strict=True)),
            "",
            *("*" * int(mark) + probability(prob) for prob, mark in cells),
        ]
        for row, cells in zip(np.transpose(positions), values, strict=False)
    ]
    table(header, rows, left=len(down))
    if empty:
        say("* No data for these inputs: the pooled distribution of the outputs stands in.", "dim")
    if len(values) > len(rows):
        say(f"… and {len(values) - len(rows):,} more rows; --json prints them all.", "dim")


def network(net: Network, more: Mapping[str, str]) -> None:
    """A network's title and summary, with `more` facts below."""
    say(f"Network for {display.signature(net.inputs, net.outputs)}", "bold")
    facts(net.summary() | dict(more))


def new_network(
    net: Network, output: Path | None, more: dict[str, str], record: dict[str, Any], as_json: bool
) -> None:
    """What `build` and `fit` print: `more` facts on the screen, or the `record` as JSON."""
    if as_json:
        dump(network_record(net) | record | {"saved": output and str(output)})
    else:
        network(net, more | {"saved": f"to {output}" if output else "no; add -o FILE"})


def wrote(what: str, output: Path, as_json: bool) -> None:
    """Say that a file was written."""
    if as_json:
        dump({"saved": str(output)})
    else:
        say(f"Wrote {what} to {output}")


def network_record(net: Network) -> dict[str, Any]:
    """The summary of a network for `--json`."""
    made = net.construction
    return {
        "inputs": [{"name": v.name, "states": getattr(v, "states", None)} for v in net.inputs],
        "hidden": [
            {"name": v.name, "states": v.states} for v in net.graph.named_hidden or () if not made
        ],
        "outputs": [{"name": v.name, "states": v.states} for v in net.outputs],
        "widths": net.widths,
        "connections": net.wiring.connections,
        "largest_parameter": np.abs(net.parameters).max(),
        "construction": made
        and {name: getattr(made, name) for name in ("method", "j", "schedule", "calibrated")},
        "error_bound": net.error_bound,
        "empty_inputs": net.empty_inputs,
    }


def _text(value: object) -> Text:
    return Text(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(value)))

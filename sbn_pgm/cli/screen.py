"""Everything that the commands print. Text from users is never read as markup or as escapes.

A command gives its result both as text and as a `record`, and `--json` decides which is printed.
"""

import json
import re
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from sbn_pgm.files.writing import write_text

__all__ = [
    "aside",
    "csv",
    "facts",
    "fits",
    "note",
    "probability",
    "record",
    "say",
    "table",
    "verbatim",
    "wants_json",
    "working",
    "wrote",
]

wants_json = ContextVar("wants_json", default=False)

_UNLIMITED = 2**20
_ASIDE = Console(stderr=True)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def record(value: object) -> None:
    """The one JSON value that `--json` prints."""
    if wants_json.get():
        print(json.dumps(value, allow_nan=False, default=_plain))


def say(line: str = "", style: str = "") -> None:
    """Prose, wrapped between words."""
    words = _text(line).plain
    lines = textwrap.wrap(words, Console().width, break_long_words=False, break_on_hyphens=False)
    _print(Text("\n".join(lines), style))


def verbatim(text: str) -> None:
    """Lines that are laid out already."""
    _print(Text("\n").join(map(_text, text.split("\n"))))


def facts(items: Mapping[str, object]) -> None:
    """Names and values, one pair a line. On a terminal a long value wraps below itself."""
    console, indent = Console(), max(map(len, items)) + 2
    room = max(20, console.width - indent) if console.is_terminal else _UNLIMITED
    for name, value in items.items():
        lines = textwrap.wrap(_text(value).plain, room)
        _print(Text.assemble((name.ljust(indent), "cyan"), ("\n" + " " * indent).join(lines)))


def table(header: Sequence[object], rows: Iterable[Iterable[object]], left: int = 1) -> None:
    """Columns at their full width, so that no figure is cut. The first `left` hold labels."""
    if wants_json.get():
        return
    grid = Table(box=None, pad_edge=False, header_style="bold cyan")
    for place, title in enumerate(header):
        grid.add_column(Text("\n").join(_lines(title)), justify="left" if place < left else "right")
    for row in rows:
        grid.add_row(*map(_text, row))
    Console(width=_UNLIMITED).print(grid)


def fits(header: Sequence[object], rows: Iterable[Iterable[object]]) -> bool:
    """Whether such a table is narrow enough for the screen."""
    width = -2
    for title, *cells in zip(header, *rows, strict=True):
        width += 2 + max(text.cell_len for text in [*_lines(title), *map(_text, cells)])
    return width <= Console().width


def csv(frames: Iterable[pd.DataFrame]) -> None:
    """A table in parts. It is a file, which `read_table` should read back, so always UTF-8."""
    if not wants_json.get():
        write_text(frames, sys.stdout.buffer)


def probability(value: float) -> str:
    """Four decimals, or two digits of a value that those would show as 0."""
    return f"{value:.1e}" if 0 < value < 5e-5 else f"{value:.4f}"


def wrote(what: str, output: Path, **more: object) -> None:
    """Say that a file was written. The record has `more` about it."""
    record({"saved": output, **more})
    say(f"Wrote {what} to {output}")


def aside(label: str, message: str, style: str) -> None:
    """One line on standard error, which stays apart from results."""
    line = Text.assemble((f"{label}: ", style), _text(" ".join(message.splitlines())))
    _ASIDE.print(line, soft_wrap=True)


def note(message: str) -> None:
    """Something that the user should know about a result."""
    aside("Note", message, "bold yellow")


def working(what: str) -> Live:
    """A spinner on a terminal, for long work that cannot tell how far along it is."""
    spinner = Spinner("line", what)
    return Live(
        spinner, console=_ASIDE, transient=True, redirect_stdout=False, redirect_stderr=False
    )


def _print(text: Text) -> None:
    Console(quiet=wants_json.get()).print(text, soft_wrap=True)


def _lines(title: object) -> list[Text]:
    return [_text(line) for line in (title if isinstance(title, tuple) else (title,))]


def _text(value: object) -> Text:
    return Text(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(value)))


def _plain(value: Any) -> object:
    """A DataFrame, a path, a dataclass or an array in the types of JSON."""
    if isinstance(value, pd.DataFrame):
        return value.to_dict("records")
    if isinstance(value, Path):
        return str(value)
    return asdict(value) if is_dataclass(type(value)) else value.tolist()

"""A graph as a text file of edges: a line for each, such as `a,b` or `a -> b`."""

import csv
import re
from itertools import pairwise
from pathlib import Path

from sbn_pgm.files.atomic import FilePath
from sbn_pgm.model.cells import clean, fold

__all__ = ["read_edges"]

_ARROW = re.compile(r"-+>|→")
_HEADERS = ("parent", "child"), ("from", "to"), ("source", "target"), ("cause", "effect")


def read_edges(path: FilePath, encoding: str = "utf-8") -> list[tuple[str, str]]:
    """The (parent, child) pairs. A header is optional, and may put the child first."""
    path = Path(path).expanduser()
    try:
        lines = [clean(line) for line in path.read_text(encoding).splitlines()]
    except (UnicodeError, LookupError):
        raise ValueError(f"Expected a text file of edges in {encoding}, got {path.name}.") from None
    lines = ["" if line.startswith(("#", "sep=")) else line for line in lines]
    plain = [line for line in lines if not _ARROW.search(line)]
    # One separator serves the whole file, so that a name may hold any other.
    uses = {mark: sum(mark in line for line in plain) for mark in "\t;|,"}
    separator = max(uses, key=uses.__getitem__) if any(uses.values()) else " "
    rows = {n: names for n, line in enumerate(lines, start=1) if (names := _names(line, separator))}
    # What stands above a header is a title. Names that recur, or have an arrow, are nodes.
    first, step = next((n for n in rows if len(rows[n]) > 1), 0), 1
    header = tuple(map(fold, rows[first])) if first and lines[first - 1] in plain else ()
    others = {fold(name) for number in rows if number > first for name in rows[number]}
    if (header in _HEADERS or header[::-1] in _HEADERS) and others.isdisjoint(header):
        rows, step = {n: rows[n] for n in rows if n > first}, 1 if header in _HEADERS else -1
    for number, names in rows.items():
        line = lines[number - 1]
        if len(names) < 2 or (len(names) > 2 and not _ARROW.search(line)) or line.count('"') % 2:
            raise ValueError(
                f"Expected an edge such as a,b or a -> b on line {number} of {path.name}, "
                f"got {line!r}."
            )
    if not rows:
        raise ValueError(f"Expected edges such as a,b or a -> b in {path.name}, got none.")
    return [edge for names in rows.values() for edge in pairwise(names[::step])]


def _names(line: str, separator: str) -> list[str]:
    if _ARROW.search(line):
        cells = [cell.strip(' ";,') for cell in _ARROW.split(line)]
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [name for name in map(clean, cells) if name]

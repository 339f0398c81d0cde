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
        lines = enumerate(path.read_text(encoding).splitlines(), start=1)
    except (UnicodeError, LookupError):
        raise ValueError(f"Expected a text file of edges in {encoding}, got {path.name}.") from None
    rows = [(number, line, _names(line)) for number, line in lines if not line.startswith("#")]
    rows, step = [row for row in rows if row[2]], 1
    for place, (_, _, names) in enumerate(rows):
        if (folded := tuple(map(fold, names))) in _HEADERS or folded[::-1] in _HEADERS:
            # What stands above a header is a title.
            rows, step = rows[place + 1 :], 1 if folded in _HEADERS else -1
            break
    for number, line, names in rows:
        if len(names) < 2 or (len(names) > 2 and not _ARROW.search(line)):
            raise ValueError(
                f"Expected an edge such as a,b or a -> b on line {number} of {path.name}, "
                f"got {line!r}."
            )
    return [edge for _, _, names in rows for edge in pairwise(names[::step])]


def _names(line: str) -> list[str]:
    line = clean(line)
    if _ARROW.search(line):
        cells = [cell.strip(' ";,') for cell in _ARROW.split(line)]
    else:
        separator = next((mark for mark in "\t;|," if mark in line), " ")
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [name for name in map(clean, cells) if name]

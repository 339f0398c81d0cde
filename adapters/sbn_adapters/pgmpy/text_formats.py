"""BIF, and Hugin's NET.

Both are lists of blocks, `heading { body }`. Comments are dropped first, and quoted strings become
single percent-encoded words, so that no name can be taken for a keyword or a bracket.
"""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import quote, unquote

import numpy as np

from sbn_adapters.pgmpy.declarations import Declarations, Family, numbers
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import check_table_size

__all__ = ["parse_bif", "parse_net"]


def parse_bif(text: str) -> Declarations:
    """What a BIF file declares."""
    found, tables = Declarations(), []
    for heading, block in _blocks(_one_line(text, r"/\*.*?\*/|//[^\r\n]*")):
        parts = re.split(r"(?:^|(?<=[;}])) ?property ([^;]*);", block)
        body, properties = (
            "".join(parts[::2]).strip(),
            [unquote(p.replace('"', "")) for p in parts[1::2]],
        )
        if variable := re.fullmatch("variable (.+)", heading):
            name = _word(variable[1])
            kind = re.fullmatch(r"type discrete ?\[ ?(\d+) ?\] ?\{(.*)\}[ ;]*", body)
            if not kind or len(states := _words(kind[2], int(kind[1]))) != int(kind[1]):
                raise ValueError(f"expected `type discrete [n]` and n states for {name!r}.")
            found.add_variable(name, states, properties)
        elif table := re.fullmatch(r"probability ?\((.*)\)", heading):
            tables.append((table[1], body))
        elif not re.match(r"network\b", heading):
            raise ValueError(f"expected a variable or probability block, got {heading[:40]!r}.")
    for scope, body in tables:
        family = _family(found, scope)
        found.add_table(family, _bif_table(family, body), by_column=False)
    return found


def parse_net(text: str) -> Declarations:
    """What a NET file declares, at the top or in its only class."""
    blocks = list(_blocks(_one_line(text, r"%[^\r\n]*")))
    if len(blocks) == 1 and blocks[0][0].startswith("class "):
        blocks = list(_blocks(blocks[0][1]))
    found, tables = Declarations(), []
    for heading, body in blocks:
        pairs = (statement.partition("=") for statement in body.split(";"))
        fields = {key.strip(): value.strip() for key, _, value in pairs}
        if node := re.fullmatch(r"(?:discrete )?node (\S+)", heading):
            found.add_variable(_word(node[1]), _net_states(fields))
        elif table := re.fullmatch(r"potential ?\((.*)\)", heading):
            tables += [(table[1], fields["data"])] if "data" in fields else []
        elif heading != "net":
            raise ValueError(f"expected discrete chance nodes, got the block {heading[:40]!r}.")
    for scope, data in tables:
        name = next(iter(family := _family(found, scope)))
        found.add_table(family, _counts_as_shares(numbers(data, name), len(family[name])))
    return found


def _bif_table(family: Family, body: str) -> Floats:
    """Own states × parent combinations, from a whole `table`, or from rows and a `default`."""
    name, *parents = family
    if whole := re.fullmatch(r"table ([^;]*)[ ;]*", body):
        return numbers(whole[1], name)
    shape = [len(states) for states in family.values()]
    check_table_size(math.prod(shape), f"The table of {name!r}", "")
    table, default = np.full(shape, np.nan), np.zeros(shape[0])
    places = [{state: place for place, state in enumerate(family[p])} for p in parents]
    for statement in filter(None, map(str.strip, body.split(";"))):
        row = re.fullmatch(r"(?:default |\((.*)\))(.*)", statement)
        if not row or len(probs := numbers(row[2], name)) != shape[0]:
            raise ValueError(f"expected rows of {shape[0]} numbers for {name!r}: {statement!r}.")
        if row[1] is None:
            default = probs
            continue
        states = _words(row[1], len(parents))
        column = (slice(None), *map(dict.get, places, states))
        if len(states) != len(parents) or None in column:
            raise ValueError(f"a row for {name!r} has an undeclared state: {states}.")
        if not np.isnan(table[column][0]):
            raise ValueError(f"expected one row for {name!r} given {states}, got more.")
        table[column] = probs
    return np.where(np.isnan(table.T), default, table.T).T


def _net_states(fields: dict[str, str]) -> list[str]:
    """The labels, or for Hugin's numbered and interval nodes, which have none, their values."""
    labels, values = (_words(fields.get(key, "").strip("()")) for key in ("states", "state_values"))
    if any(labels):
        return labels
    if fields.get("subtype") == "interval":
        return [f"{low} - {high}" for low, high in pairwise(values)]
    return values or [str(number) for number in range(len(labels))]


def _counts_as_shares(values: Floats, size: int) -> Floats:
    """NET allows counts. Fractions that do not sum to 1 are a slip, and are refused later."""
    if values.size % size:
        return values
    columns = values.reshape(-1, size)
    are_counts = (columns >= 1).any(axis=1, keepdims=True)
    return columns / np.where(are_counts, columns.sum(axis=1, keepdims=True), 1)


def _family(found: Declarations, scope: str) -> Family:
    """The family in `child | parents`, or in BIF's older form without the bar."""
    if _word(scope.strip(" |")) in found.states:
        return found.family(_word(scope.strip(" |")), [])
    child, bar, parents = scope.partition("|")
    if bar and _word(parents) in found.states:
        return found.family(_word(child), [_word(parents)])
    name, *others = [_word(child), *_words(parents)] if bar else _words(scope) or [""]
    return found.family(name, others)


def _one_line(text: str, comment: str) -> str:
    def tidy(match: re.Match[str]) -> str:
        if match[1] is not None:
            word = quote(re.sub(r"\\(.)", r"\1", match[1]), safe="")
            return f' "{word}" '
        return " " if match[2] else quote(match[0])

    return " ".join(re.sub(rf'(?s)"((?:[^"\\]|\\.)*)"|({comment})|%', tidy, text).split())


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """The heading and the body of each outermost block. Statements between them are skipped."""
    depth = start = opened = 0
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth < 0:
            raise ValueError(f"a block is closed twice, after {text[: brace.end()][-40:]!r}.")
        if (depth, brace[0]) == (1, "{"):
            opened = brace.start()
        elif depth == 0:
            heading = text[start:opened].rpartition(";")[2]
            yield heading.strip(), text[opened + 1 : brace.start()].strip()
            start = brace.end()
    if depth:
        raise ValueError(f"the block {text[start:opened].strip()[:40]!r} is not closed.")


def _words(text: str, count: int | None = None) -> list[str]:
    """The names in a list: between its commas, or if it has none, between its spaces."""
    parts = text.split(",") if "," in text or count == 1 else text.split()
    return [_word(part) for part in parts if part.strip()]


def _word(text: str) -> str:
    return unquote(text.strip().strip('"'))

"""Bayesian network files, through pgmpy's readers.

Those misread much that the formats allow, some of it silently. So they get the text in the one
layout that they expect, with names percent-encoded, and what they return is checked.
"""

import gzip
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFReader, NETReader, XMLBIFReader

from sbn_adapters.pgmpy.tables import check_columns, plain_cpd
from sbn_pgm.errors import listing
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.model.arrays import Floats

__all__ = ["format_suffix", "read_model"]

_REFUSED = {
    ".uai": "pgmpy's UAI reader orders parents at random, so answers change from run to run",
    ".xdsl": "pgmpy's XDSL reader drops noisy-MAX nodes and their arcs without a word",
}


def read_model(path: FilePath) -> DiscreteBayesianNetwork:
    """The discrete Bayesian network in a BIF, XMLBIF or NET file, which may be gzipped (.gz).

    Names and states are text, as in the file. UAI and XDSL files are refused.
    """
    file, suffix = Path(path).expanduser(), format_suffix(path)
    data = file.read_bytes()
    try:
        if suffix in _REFUSED:
            raise ValueError(f"{_REFUSED[suffix]}. Save the network as XMLBIF, BIF or NET.")
        if file.suffix.lower() == ".gz":
            data = gzip.decompress(data)
        # The suffix cannot tell these two apart: pgmpy saves BIF under .xml, and Weka the reverse.
        if re.match(rb"[^\w/%]*<", data):
            return _assemble(_xmlbif(data))
        return _assemble((_net if suffix == ".net" else _bif)(data.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read {file}: expected UTF-8 text, but {error}.") from None
    except (ValueError, ElementTree.ParseError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot read {file}: {error}") from None
    except (AttributeError, LookupError, TypeError) as error:
        # pgmpy's readers have no errors of their own.
        raise ValueError(
            f"Cannot read {file}: a block is incomplete, or names a variable or state that is "
            f"not declared ({type(error).__name__}: {error})."
        ) from error


def format_suffix(path: FilePath) -> str:
    """The suffix in lower case, looking past .gz."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


class _Parsed(NamedTuple):
    names: Sequence[str]
    states: Mapping[str, Sequence[str]]
    parents: Mapping[str, Sequence[str]]
    tables: Mapping[str, Floats]
    decode: Callable[[str], str] = unquote


def _xmlbif(data: bytes) -> _Parsed:
    root = ElementTree.fromstring(data.lstrip())
    if root.tag == "smile":
        raise ValueError(f"{_REFUSED['.xdsl']}. Save the network as XMLBIF, BIF or NET.")
    if len(networks := root.findall("NETWORK")) != 1:
        raise ValueError(f"expected XMLBIF with one <NETWORK>, got {len(networks)}.")
    for variable in root.iter("VARIABLE"):
        if (kind := variable.get("TYPE", "nature")).lower() not in ("nature", "chance", "discrete"):
            raise ValueError(f"expected chance nodes, but {variable.findtext('NAME')!r} is {kind}.")
    ElementTree.SubElement(networks[0], "NAME")  # pgmpy fails without one
    for element in root.iter():
        element.text = (element.text or "").strip()
    _refuse_repeats([element.text for element in root.iter("FOR")], "table")
    reader = XMLBIFReader(string=ElementTree.tostring(root, "unicode"))
    return _Parsed(
        reader.variables, reader.variable_states, reader.variable_parents, reader.variable_CPD, str
    )


def _bif(text: str) -> _Parsed:
    text = _one_line(text, r"/\*.*?\*/|//[^\r\n]*", "{}")
    text = re.sub(r"(?<=[{;]) ?property [^;]*;", "", text)
    text = re.sub(r"^network\b[^{]*\{[^}]*\}", "", text)
    if found := re.search(r"probability ?\( ?([^)|]*?) ?\|[^}]*[{;] ?default ", text):
        raise ValueError(f"pgmpy misreads the `default` row in the table of {found[1]!r}.")
    # pgmpy finds these keywords inside names too, as in vegetable1.
    text = re.sub(r"(table|default)(?=[\w.+-])", lambda m: f"%{ord(m[0][0]):x}{m[0][1:]}", text)
    _refuse_repeats(re.findall(r"\bprobability ?\( ?([^ |)]+)", text), "table")
    names = re.findall(r"\bvariable ([^{};,]*?) ?\{", text)
    if clash := [n for n in names if any(n != m and n.lower() == m.lower() for m in names)]:
        raise ValueError(f"pgmpy's BIF reader confuses the names {listing(map(unquote, clash))}.")
    try:
        reader = BIFReader(string=re.sub(r"\}(?! ?;)", "}\n", text) + "\n")
    except ValueError as error:
        raise ValueError(f"a row has an undeclared state or the wrong length ({error}).") from None
    return _Parsed(
        reader.variable_names, reader.variable_states, reader.variable_parents, reader.variable_cpds
    )


def _net(text: str) -> _Parsed:
    text = _one_line(text, r"%[^\r\n]*", ' "{}" ')
    if found := re.search(r"(?:^|\}) ?(continuous|decision|utility|function|class) ", text):
        raise ValueError(f"expected discrete chance nodes, got a {found[1]} block.")
    if text.count("{") != text.count("}"):
        raise ValueError("a block is not closed.")
    # pgmpy pairs nodes with `states` and potentials with `data` by counting them.
    text = re.sub(r"(?<=[{;]) ?(?!states ?=|data ?=)\w+ ?=[^;]*;", "", text)
    _refuse_repeats(re.findall(r"\bpotential ?\( ?([^ |)]+)", text), "table")
    if found := re.search(r"\bpotential ?\( ?([^ |)]+)[^{]*\{ ?\}", text):
        raise ValueError(f"expected a table for {found[1]!r}, got none.")
    reader = NETReader(string=text + "\n")
    return _Parsed(
        reader.variable_names, reader.variable_states, reader.variable_parents, reader.variable_cpds
    )


def _one_line(text: str, comment: str, quoted: str) -> str:
    """`text` without comments, and with each quoted string as one word in the form `quoted`."""

    def tidy(match: re.Match[str]) -> str:
        if match[1] is not None:
            word = quote(re.sub(r"\\(.)", r"\1", match[1]), safe="")
            return f" {quoted.format(word)} "
        return " " if match[2] else quote(match[0])

    return " ".join(re.sub(rf'(?s)"((?:[^"\\]|\\.)*)"|({comment})|%', tidy, text).split())


def _assemble(parsed: _Parsed) -> DiscreteBayesianNetwork:
    if not parsed.names:
        raise ValueError("expected a network in BIF, XMLBIF or NET format, but found no variable.")
    _refuse_repeats(parsed.names, "declaration")
    decode, model = parsed.decode, DiscreteBayesianNetwork()
    for name in parsed.names:
        if not name or not all(parsed.states[name]):
            raise ValueError(f"expected a name for every variable and state, but see {name!r}.")
        if name not in parsed.tables:
            raise ValueError(f"expected a table for {decode(name)!r}, got none.")
        model.add_node(decode(name))
    if strays := set(parsed.tables) - set(parsed.names):
        raise ValueError(f"expected a declaration of {listing(map(decode, strays))}, got none.")
    for name in parsed.names:
        scope = [name, *parsed.parents[name]]
        states = {decode(n): [decode(state) for state in parsed.states[n]] for n in scope}
        table, entries = parsed.tables[name], math.prod(map(len, states.values()))
        if table.size != entries:
            raise ValueError(f"expected {entries} numbers for {decode(name)!r}, got {table.size}.")
        model.add_edges_from((decode(parent), decode(name)) for parent in scope[1:])
        model.cpds.append(plain_cpd(states, table))
        check_columns(model.cpds[-1])
    return model


def _refuse_repeats(names: Sequence[object], what: str) -> None:
    if repeats := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"expected one {what} for each variable, got more for {listing(repeats)}.")

"""XMLBIF and BIF files that pgmpy and pyAgrum both read.

pgmpy's own writers would change state names, and sort the nodes and the caller's list of CPDs.
"""

import gzip
import itertools
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.cpd import has_weights
from sbn_adapters.pgmpy.declarations import PROPERTY
from sbn_adapters.pgmpy.export import to_pgmpy
from sbn_adapters.pgmpy.nodes import Nodes
from sbn_adapters.pgmpy.tables import MAX_ENTRIES, Node, check_columns, double_precision, table_of
from sbn_pgm.errors import DataWarning, TooLargeError, listing
from sbn_pgm.files.atomic import FilePath, write_atomically
from sbn_pgm.files.formats import suffix
from sbn_pgm.model import Network

__all__ = ["write_model"]

# Readers of XML trim and squeeze white space, and XML cannot hold control characters.
_XML_WORD = r"[^\x00-\x20\ud800-\udfff\ufffe\uffff]+"
_XML_TEXT = re.compile(rf"(?!\s){_XML_WORD}( {_XML_WORD})*(?<!\s)")
_KEYWORD = "(default|discrete|network|probability|property|table|type|variable)$"
_BIF_WORD = rf"(?!{_KEYWORD}|\d+[eE])\d*[A-Za-z_][\w.-]*"
_BIF_NAME = re.compile(rf"(?a)(?!.*(table|default)[-.eE\d]){_BIF_WORD}")
_BIF_STATE = re.compile(rf"(?a){_BIF_WORD}|-?\d+")


def write_model(model: DiscreteBayesianNetwork | Network, path: FilePath, **options: Any) -> None:
    """Write a model, or a network's export, as BIF if `path` ends in .bif and else as XMLBIF.

    A further .gz compresses. Writing is atomic and keeps every digit. A name that the format
    cannot hold is refused; one that is not text is written as text, with a `DataWarning`.
    Logistic weights, latent flags and an export's roles go into a property of each variable.

    Args:
        model: Any discrete model, or a network.
        path: The file.
        **options: For a network, the options of `to_pgmpy`, such as `hidden` and `given`.

    Example:
        >>> import tempfile
        >>> from sbn_adapters import read_model
        >>> from sbn_pgm import Variable
        >>> x, y = Variable("x", ["off", "on"]), Variable("y", ["no", "yes"])
        >>> net = Network([([[2.0]], [0.0]), ([[3.0]], [-1.0])], [x], [y])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_model(net, f"{folder}/net.bifxml", hidden=False)
        ...     list(read_model(f"{folder}/net.bifxml").edges)
        [('x', 'y')]
    """
    if (kind := suffix(path)) in (".net", ".uai", ".xdsl"):
        raise ValueError(
            f"Expected a .bifxml, .xmlbif or .bif file, got {kind}, which pgmpy and pyAgrum do "
            "not read back alike."
        )
    if isinstance(model, Network):
        with double_precision():
            model = to_pgmpy(model, **options)
    elif options:
        raise ValueError(f"Expected a network with the options {listing(options)}, got a model.")
    nodes = Nodes(model)
    if (entries := sum(cpd.cardinality.prod() for cpd in nodes.cpds.values())) > MAX_ENTRIES:
        raise TooLargeError(
            f"The file would hold {entries:,} numbers; the limit is {MAX_ENTRIES:,}. "
            "sbn.save stores a network of any size."
        )
    for cpd in nodes.cpds.values():
        check_columns(cpd)
    data = _bif(nodes) if kind == ".bif" else _xmlbif(nodes)
    changed = [
        n for n in nodes.visible if not all(isinstance(x, str) for x in (n, *nodes.states[n]))
    ]
    if changed:
        warnings.warn(
            f"Files hold only text, so the names and states of {listing(changed)} will be read "
            "back as text: 0 as '0', None as 'None'.",
            DataWarning,
            stacklevel=2,
        )
    zipped = Path(path).suffix.lower() == ".gz"
    write_atomically(path, gzip.compress(data, mtime=0) if zipped else data)


def _xmlbif(nodes: Nodes) -> bytes:
    rule = "XMLBIF needs text without control characters, and without outer or double spaces."
    _check_names(nodes.cpds, _XML_TEXT, "variable", rule)
    root = Element("BIF", VERSION="0.3")
    network = SubElement(root, "NETWORK")
    SubElement(network, "NAME").text = "sbn"
    for node, states in nodes.states.items():
        _check_names(states, _XML_TEXT, f"state of {node!r}", rule)
        variable = SubElement(network, "VARIABLE", TYPE="nature")
        for tag, text in ("NAME", node), *(("OUTCOME", state) for state in states):
            SubElement(variable, tag).text = str(text)
        if record := _record(nodes, node):
            SubElement(variable, "PROPERTY").text = f"{PROPERTY} = {record}"
    for node, cpd in nodes.cpds.items():
        definition = SubElement(network, "DEFINITION")
        for tag, text in ("FOR", node), *(("GIVEN", parent) for parent in nodes.parents[node]):
            SubElement(definition, tag).text = str(text)
        SubElement(definition, "TABLE").text = " ".join(map(repr, table_of(cpd).T.ravel().tolist()))
    indent(root)
    return tostring(root, "UTF-8", xml_declaration=True) + b"\n"


def _bif(nodes: Nodes) -> bytes:
    rule = (
        "BIF needs distinct ASCII words that are not its keywords, or whole numbers as states. "
        "XMLBIF (.bifxml) holds almost any text."
    )
    _check_names(nodes.cpds, _BIF_NAME, "variable", rule, str.lower)
    lines = ["network sbn {", "}"]
    for node, states in nodes.states.items():
        _check_names(states, _BIF_STATE, f"state of {node!r}", rule)
        if len(states) < 2:
            raise ValueError(f"BIF needs two states or more, and {node!r} has one. Use .bifxml.")
        kind = f"  type discrete [ {len(states)} ] {{ {_commas(states)} }};"
        properties = (
            [f'  property {PROPERTY} = "{text}";'] if (text := _record(nodes, node)) else []
        )
        lines += [f"variable {node} {{", kind, *properties, "}"]
    for node, parents in nodes.parents.items():
        lines.append(f"probability ( {node}{' | ' if parents else ''}{_commas(parents)} ) {{")
        cases = itertools.product(*(nodes.states[parent] for parent in parents))
        for case, probs in zip(cases, table_of(nodes.cpds[node]).T.tolist(), strict=True):
            lines.append(f"  {f'({_commas(case)})' if parents else 'table'} {_commas(probs)};")
        lines.append("}")
    return "\n".join([*lines, ""]).encode()


def _record(nodes: Nodes, node: Node) -> str:
    """What tables cannot say about a node, if anything, as JSON with single quotes."""
    cpd, record = nodes.cpds[node], dict(nodes.marks[node])
    if node in nodes.latents:
        record["latent"] = True
    if has_weights(cpd):
        record |= {"weights": list(cpd.weights.values()), "bias": cpd.bias}
    return json.dumps(record).replace('"', "'") if record else ""


def _check_names(
    names: Collection[object],
    pattern: re.Pattern[str],
    what: str,
    rule: str,
    fold: Callable[[str], str] = str,
) -> None:
    counts = Counter(fold(str(name)) for name in names)
    for name in names:
        if not pattern.fullmatch(str(name)):
            raise ValueError(f"Cannot write {name!r} as a {what}. {rule}")
        if counts[fold(str(name))] > 1:
            raise ValueError(f"Cannot write {name!r} as a {what}: another reads the same. {rule}")


def _commas(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))

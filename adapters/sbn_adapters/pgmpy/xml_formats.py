"""XMLBIF, and GeNIe's XDSL."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from sbn_adapters.pgmpy.declarations import Declarations, numbers

__all__ = ["parse_xml"]

_XDSL_KINDS = {"noisymax": "noisy-MAX", "noisyadder": "noisy-adder", "mau": "utility"}


def parse_xml(data: bytes) -> Declarations:
    """What a file of either format declares."""
    root = ElementTree.fromstring(data.lstrip())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # Without any namespace.
    return _xdsl(root) if root.tag == "smile" else _xmlbif(root)


def _xmlbif(root: Element) -> Declarations:
    if len(networks := list(root.iter("network"))) != 1:
        raise ValueError(f"expected XMLBIF with one <NETWORK>, got {len(networks)}.")
    found = Declarations()
    for variable in networks[0].findall("variable"):
        name, kind = _text(variable, "name"), variable.get("TYPE", variable.get("type", "nature"))
        if kind.lower() not in ("nature", "chance", "discrete"):
            raise ValueError(f"expected chance nodes, but {name!r} is {kind}.")
        found.add_variable(name, _texts(variable, "outcome"))
    for definition in networks[0].findall("definition"):
        name = _text(definition, "for")
        family = found.family(name, _texts(definition, "given"))
        found.add_table(family, numbers(_text(definition, "table"), name))
    return found


def _xdsl(root: Element) -> Declarations:
    if root.find("dynamic") is not None:
        raise ValueError("expected a static network, got a dynamic one. Unroll it first.")
    found, nodes = Declarations(), root.findall("nodes/*")
    writer = "".join(genie.get("app", "") for genie in root.iter("genie"))
    for node in nodes:
        if node.tag not in ("cpt", "deterministic"):
            raise ValueError(
                f"expected nodes with tables, but {node.get('id')!r} is a "
                f"{_XDSL_KINDS.get(node.tag, node.tag)} node. Make it a general chance node."
            )
        found.add_variable(node.get("id", ""), [s.get("id", "") for s in node.findall("state")])
    for name, node in zip(found.states, nodes, strict=True):
        if node.tag == "cpt":
            values = numbers(_text(node, "probabilities"), name)
        else:
            results = _text(node, "resultingstates").split()
            values = np.array([[float(r == s) for s in found.states[name]] for r in results])
        found.add_table(found.family(name, _xdsl_parents(node, writer)), values)
    return found


def _xdsl_parents(node: Element, writer: str) -> list[str]:
    """The parents, the slowest first. GeNIe lists them so, but pyAgrum 3.3 in reverse."""
    parents = _text(node, "parents").split()
    if len(parents) < 2 or not writer.startswith("aGrUM"):
        return parents
    if not writer.startswith("aGrUM 3.3."):
        raise ValueError(f"{writer} may list parents in reverse. Save the network as XMLBIF.")
    return parents[::-1]


def _texts(element: Element, tag: str) -> list[str]:
    return [(child.text or "").strip() for child in element.findall(tag)]


def _text(element: Element, tag: str) -> str:
    return " ".join(_texts(element, tag))

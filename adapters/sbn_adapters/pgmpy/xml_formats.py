"""XMLBIF, and GeNIe's XDSL."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from sbn_adapters.pgmpy.cpd import check_entries
from sbn_adapters.pgmpy.declarations import Declarations, Family, numbers
from sbn_pgm.model.arrays import Floats

__all__ = ["parse_xml"]

_XDSL_KINDS = {"noisyadder": "noisy-adder", "mau": "utility"}


def parse_xml(data: bytes | str) -> Declarations:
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
        found.add_variable(name, _texts(variable, "outcome"), _texts(variable, "property"))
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
        if node.tag not in ("cpt", "deterministic", "noisymax"):
            raise ValueError(
                f"expected nodes with tables, but {node.get('id')!r} is a "
                f"{_XDSL_KINDS.get(node.tag, node.tag)} node. Make it a general chance node."
            )
        found.add_variable(node.get("id", ""), [s.get("id", "") for s in node.findall("state")])
    for name, node in zip(found.states, nodes, strict=True):
        family = found.family(name, _xdsl_parents(node, writer))
        if node.tag == "cpt":
            values = numbers(_text(node, "probabilities"), name)
        elif node.tag == "noisymax":
            values = _noisy_max(node, family)
        else:
            results = _text(node, "resultingstates").split()
            values = np.array([[float(r == s) for s in found.states[name]] for r in results])
        found.add_table(family, values)
    return found


def _noisy_max(node: Element, family: Family) -> Floats:
    """Parent combinations × states, where a leak and each parent draw a state, and the first wins.

    `parameters` has a distribution for each state of each parent, in the order that `strengths`
    gives, and then the leak's.
    """
    name, (size, *sizes) = next(iter(family)), map(len, family.values())
    check_entries({variable: len(states) for variable, states in family.items()})
    effects, ends = numbers(_text(node, "parameters"), name), np.cumsum([0, *sizes])
    orders = np.split(numbers(_text(node, "strengths"), name), ends[1:])
    if [sorted(order) for order in orders] != [[*range(count)] for count in [*sizes, 0]]:
        raise ValueError(f"expected the strengths of {name!r} to list each parent's states once.")
    if effects.size != (expected := (ends[-1] + 1) * size):
        raise ValueError(f"expected {expected} parameters for {name!r}, got {effects.size}.")
    *blocks, table = np.split(effects.reshape(-1, size), ends[1:])
    # Multiplying by these adds up the later states. Differences of running sums would lose tails.
    later = np.tri(size, k=-1)
    for block, order in zip(blocks, orders, strict=False):
        effect, table = block[np.argsort(order)], table.reshape(-1, 1, size)
        table = table * (effect + effect @ later) + (table @ later) * effect
    return table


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

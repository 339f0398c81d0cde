"""From a network's record back to its layout, and to the role of each unit."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.constructions.deep import DeepLayout
from sbn_pgm.constructions.layouts import Layout
from sbn_pgm.constructions.lookup import LookupLayout
from sbn_pgm.constructions.lookup_plan import Code, choose_row_bits
from sbn_pgm.constructions.margins import LEAST_DEFAULT
from sbn_pgm.constructions.shallow import ShallowLayout
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Ints
from sbn_pgm.model.construction import FIXED
from sbn_pgm.model.variable import discrete

__all__ = ["exclusive_units", "layout_of", "unit_roles", "with_record"]


def with_record(net: Network, error_bound: float | None = None, **fields: Any) -> Network:
    """The same construction with these `fields` of its record changed, and any new bound."""
    if net.construction is None or (
        error_bound is None and all(v is None for v in fields.values())
    ):
        return net
    return Network.from_parameters(
        net.graph,
        net.parameters,
        net.compact_prior,
        causal=net.causal,
        error_bound=net.error_bound if error_bound is None else error_bound,
        construction=replace(net.construction, **fields),
    )


def layout_of(net: Network) -> Layout:
    """The layout of a deep, "lookup" or "shallow" construction."""
    record = net.construction
    if record is None or record.logits is None:
        raise ValueError(f"Expected a construction with logits, got {record!r}.")
    layout: Layout
    if record.row_bits is not None:
        layout = LookupLayout(Code(discrete(net.inputs), net.outputs), record.row_bits)
    elif record.moves is not None and record.j is not None:
        layout = DeepLayout(
            net.d, net.s, record.j, str(record.schedule), record.moves, record.stars
        )
    else:
        layout = ShallowLayout(net.d, net.s)
    if layout.widths != net.widths or record.logits.shape != layout.rows.shape:
        raise ValueError(f"Expected a record that describes the network, got {record!r}.")
    return layout


def exclusive_units(net: Network) -> list[Ints]:
    """Groups of units of which two are on together no more often than a default construction leaks.

    They are the choice units, and the row units, of each layer of a lookup network.

    Example:
        >>> from sbn_pgm import construct
        >>> exclusive_units(construct(np.full((4, 2), 0.5), "lookup"))
        [array([2, 3])]
    """
    record, graph = net.construction, net.graph
    if record is None or record.method != "lookup" or record.max_weight:
        return []
    layouts: list[Any] = []
    if record.edges is None:
        layouts.append(layout_of(net))
    else:
        for place, (parents, _) in enumerate(record.supports(net.outputs)):
            if (graph.parents(graph.first_output + place) < graph.first_output).any():
                code = Code([net.outputs[parent] for parent in parents], [net.outputs[place]])
                layouts.append(LookupLayout(code, choose_row_bits(code)))
    ends = net.d + np.cumsum([sum(layout.widths[1:-1]) for layout in layouts], dtype=np.int64)
    # An output copies the last hidden unit of its piece, with a weight of twice the margin.
    margins = net.parameters[np.flatnonzero(np.isin(net.wiring.parents, ends - 1))] / 2
    if net.wiring.starts[-2] not in ends or margins.min() < LEAST_DEFAULT:
        return []
    return [
        units + end - sum(layout.widths[:-1])
        for layout, end in zip(layouts, ends, strict=True)
        for layer in layout.layers
        for units in layer.units[:2]
        if len(units) > 1
    ]


def unit_roles(net: Network) -> NDArray[np.str_]:
    """What each unit of a construction does, in the order of `net.wiring`.

    Besides "input" and "output", a lookup network has "row unit", "choice unit" and "copy"; a deep
    one has "gate", "sharing unit", "copy" and "constant"; and a shallow one has "sharing unit".
    One that was built node by node, or whose inputs were fixed, has "hidden unit".

    Args:
        net: A network whose `construction` is not None.

    Example:
        >>> from sbn_pgm import construct
        >>> unit_roles(construct([0.1, 0.2, 0.3, 0.4], "lookup")).tolist()
        ['choice unit', 'choice unit', 'copy', 'output', 'output']
    """
    if net.construction is None:
        raise ValueError("Expected a constructed network, got one with no construction.")
    is_whole = net.construction.edges is None and net.construction.method != FIXED
    roles = np.full(net.wiring.units, "sharing unit" if is_whole else "hidden unit")
    layout = None if net.construction.logits is None else layout_of(net)
    if isinstance(layout, LookupLayout):
        for layer in layout.layers:
            for units, role in zip(layer.units, ("choice unit", "row unit", "copy"), strict=True):
                roles[units] = role
    elif isinstance(layout, DeepLayout):
        has_parents = np.bincount(net.wiring.children, minlength=len(roles)) > 0
        roles[:] = np.where(has_parents, "copy", "constant")
        roles[net.d : net.d + net.widths[1] : layout.m] = "gate"
        for group in layout.logit_units:
            roles[group.units] = "sharing unit"
    roles[: net.d], roles[-net.s :] = "input", "output"
    return roles

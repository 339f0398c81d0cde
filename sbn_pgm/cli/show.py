"""`sbn-pgm show`: a network and its table."""

from sbn_pgm import inference
from sbn_pgm.cli import screen
from sbn_pgm.cli.options import Json, Saved
from sbn_pgm.errors import TooLargeError
from sbn_pgm.files import load
from sbn_pgm.model import Kernel, Network
from sbn_pgm.model.coding import combinations
from sbn_pgm.model.variable import discrete

__all__ = ["quick_table", "show"]

_QUICK_CELLS, _QUICK_COST = 2**20, 1e11
_MOST_WEIGHTS = 64


def show(path: Saved, json: Json = False) -> None:
    """Describe a network, and print its exact p(outputs | inputs) or its weights."""
    net = load(path)
    table = quick_table(net)
    if json:
        screen.dump(screen.network_record(net) | {"probs": table and table.probs})
        return
    screen.network(net, {})
    screen.say()
    if table is not None:
        screen.kernel(table, net.empty_inputs)
    if (
        net.construction is None
        and net.wiring.size <= _MOST_WEIGHTS
        and (table is None or not net.is_layered)
    ):
        if table is not None:
            screen.say()
        screen.frame(net.to_frame(), left=4)
        screen.say()
    if net.encoding.is_real.any():
        screen.say("Real inputs have no table. 'sbn-pgm query' and 'predict' take their values.")
    elif table is None:
        screen.say("The whole table is too large to print. 'sbn-pgm query' gives parts of it.")


def quick_table(net: Network) -> Kernel | None:
    """The exact p(y|x), unless it would take more than seconds."""
    if (
        net.encoding.is_real.any()
        or combinations(discrete(net.inputs) + net.outputs) > _QUICK_CELLS
    ):
        return None
    try:
        return inference.infer(net, max_cost=_QUICK_COST)
    except TooLargeError:
        return None

"""The graphs that `fit` trains: hidden layers, direct weights and links, in any combination."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sbn_pgm.errors import TooLargeError
from sbn_pgm.model import Graph, Input, Variable, Wiring
from sbn_pgm.model.encodings import Encoding

__all__ = ["family_graph"]

_MAX_CONNECTIONS = 2**22


def family_graph(
    inputs: Sequence[Input],
    outputs: Sequence[Variable],
    hidden: Sequence[int],
    direct: bool = False,
    order: Sequence[int] = (),
) -> Graph:
    """Dense hidden layers between one-hot inputs and softmax outputs.

    Args:
        inputs: The input variables.
        outputs: The output variables.
        hidden: The widths of the hidden layers.
        direct: Whether the inputs feed the outputs too.
        order: The places of the outputs, if each is to be linked to those after it in this order.
    """
    heads = Encoding(outputs)
    widths = [Encoding(inputs).width, *hidden, heads.width]
    layers = [np.arange(*ends) for ends in pairwise(np.cumsum([0, *widths]))]
    blocks = [*pairwise(layers)] * bool(hidden) + [(layers[0], layers[-1])] * direct
    connections = sum(len(before) * len(after) for before, after in blocks)
    if (connections := connections + bool(len(order)) * heads.width**2 // 2) > _MAX_CONNECTIONS:
        raise TooLargeError(
            f"Expected at most {_MAX_CONNECTIONS:,} connections to train, got {connections:,}. "
            "Use fewer inputs, or fewer or narrower hidden layers."
        )
    units = sum(widths)
    keys = [(after[:, None] * units + before).ravel() for before, after in blocks]
    ranks = np.argsort(order)[heads.owners] if len(order) else np.zeros(0)
    children, parents = layers[-1][np.argwhere(ranks[:, None] > ranks).T]
    keys.append(children * units + parents)
    return Graph(Wiring(widths, *np.divmod(np.sort(np.concatenate(keys)), units)), inputs, outputs)

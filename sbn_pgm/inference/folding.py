"""Many inputs, folded into a few: all that a row's inputs do is to add to some units' logits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from sbn_pgm.inference.job import split
from sbn_pgm.inference.sampling.forward import fastest_form
from sbn_pgm.inference.threads import in_blocks
from sbn_pgm.model import Network, Real, Wiring
from sbn_pgm.model.arrays import Floats, Ints, as_run

__all__ = ["folded"]


def folded(net: Network, x: Any, keeps_inputs: bool) -> Iterator[tuple[Ints, Network, Floats]]:
    """Parts of the rows of `x`, dense or sparse: their numbers, a network and its input values.

    Where the inputs far outnumber the units that they feed, rows without gaps get a network with
    one real input for each such unit: its offset. No route then has to read the inputs again.
    """
    wiring, rest = net.wiring, np.arange(x.shape[0])
    x = x.tocsr() if sparse.issparse(x) else x
    fed = np.unique(wiring.children[wiring.parents < net.d])
    if net.d > 2 * len(fed) and not keeps_inputs and net.construction is None:
        weights = fastest_form(net.weights[fed][:, : net.d]).T
        is_plain = (net.encoding.widths == 1).all() and not any(
            isinstance(variable, Real) and variable.squash for variable in net.inputs
        )
        # A gap shows in a row's total, and leaves that row to the network itself.
        with np.errstate(over="ignore", invalid="ignore"):
            is_whole = np.isfinite(np.ravel(x.sum(axis=1)))
        offsets = _dense(x @ weights) if is_plain else np.empty((len(rest), len(fed)))

        def fold(rows: Ints) -> None:
            run = as_run(rows)
            offsets[run] = net.encoding.features(_dense(x[run])) @ weights

        if not is_plain:
            in_blocks(fold, rest[is_whole], net.d)
        if is_whole.any():
            yield rest[is_whole], _with_offsets(net, fed), offsets[as_run(rest[is_whole])]
        rest = rest[~is_whole]
    for rows in split(rest, x.shape[1] if sparse.issparse(x) else 1):
        yield rows, net, _dense(x[as_run(rows)]).astype(np.float64, copy=False)


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _with_offsets(net: Network, fed: Ints) -> Network:
    """The network whose inputs are what those of `net` add to the logits of the `fed` units."""
    wiring, shift = net.wiring, len(fed) - net.d
    kept = np.flatnonzero(wiring.parents >= net.d)
    children = np.append(fed, wiring.children[kept]) + shift
    parents = np.append(np.arange(len(fed)), wiring.parents[kept] + shift)
    order = np.lexsort((parents, children))
    wiring = Wiring((len(fed), *net.widths[1:]), children[order], parents[order])
    graph = net.graph.with_wiring(wiring, [Real(f"the offset of unit {unit}") for unit in fed])
    weights = np.append(np.ones(len(fed)), net.parameters[kept])[order]
    return Network.from_parameters(graph, np.append(weights, net.biases))

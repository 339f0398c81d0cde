"""A whole Bayesian network, node by node: a *piece* for each table, joined along the graph.

A piece is a layered network from a node's parents to the node. It has no hidden unit if the table
is logistic (logistic.py), and is what `construct` builds otherwise. That reads and writes binary
codes, whereas the nodes of a graph are one-hot, but the change takes no further unit:

- A parent's bit b is the sum of its one-hot units x_k over the states k that have the bit on.
- Output units with the logits l_b give state k a probability in proportion to exp Σ_b bit_b(k) l_b.
  That is a softmax. It shares out what the unused codes had, so no state loses probability, and
  the distance from the target, 1 − Σ_k min(p_k, target_k), cannot grow.

Draw the nodes in turn from the source and from the network, on coupled random numbers. They part
at a node with at most its piece's bound, so the joint distributions are within 1 − Π (1 − bound).
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from scipy import sparse

from sbn_pgm.constructions.building import Options
from sbn_pgm.constructions.calibration import calibrated
from sbn_pgm.constructions.logistic import logistic_piece
from sbn_pgm.inference.exact.pieces import node_tables
from sbn_pgm.model import Construction, Graph, Kernel, Network, Variable, Wiring
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import bit_table, combinations
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.graph import hidden_name
from sbn_pgm.model.variable import checked_variables

__all__ = ["construct_nodes", "joined", "one_hot_form", "piece_target"]

_RAREST_EVIDENCE = -250.0
"""The log of the rarest evidence that the default margins allow for beside a zero. Wider margins
would only take digits from the logits, and exact inference reads the record of zeros anyway."""
_LARGE_TABLE = 2**16
"""With more entries than this, a pass over a table or summing its piece is no longer instant."""
_CORNER_NODES = 4
"""The corner of a table in which only the last parents vary has at most so many axes."""


def construct_nodes(
    variables: Sequence[Variable],
    parents: Sequence[Sequence[int]],
    tables: Sequence[Floats],
    options: Options,
) -> Network:
    """The network whose outputs follow a Bayesian network, within `error_bound` in total variation.

    Args:
        variables: The nodes, in any order.
        parents: For each node, the places of its parents among them.
        tables: For each node, its parents' combinations × its states. Rows are scaled to sum
            to 1, since files round them, as in three times 0.333.
        options: As for `construct`. A tolerance is shared out among the nodes.

    Example:
        >>> either = np.array([[1, 0], [0, 1], [0, 1], [1, 0]])
        >>> tables = [np.array([0.5, 0.5]), np.array([0.9, 0.1]), either]
        >>> nodes = [Variable("a"), Variable("b"), Variable("xor")]
        >>> construct_nodes(nodes, [[], [], [0, 1]], tables, Options("lookup")).hidden_names
        ('xor_h1_1', 'xor_h1_2')
    """
    checked_variables([], variables)
    options = replace(options, method=options.method or "lookup")
    if options.method == "deep" and options.schedule is None:
        # One schedule for all nodes lets the record describe every piece.
        options = replace(
            options, schedule="packed" if options.eps or options.max_weight else "star"
        )
    families = [
        [variables[place] for place in (*family, node)] for node, family in enumerate(parents)
    ]
    for family, table in zip(families, tables, strict=True):
        # A corner that is not logistic settles it without a pass over a huge table.
        corner = family[-_CORNER_NODES:]
        is_large = table.size > _LARGE_TABLE and family[-1].size > 1
        if is_large and not logistic_piece(piece_target(corner, table), options):
            _check_size(family, options)
    targets = {
        node: piece_target(family, tables[node])
        for node, family in enumerate(families)
        if variables[node].size > 1
    }
    # What leaks into a zero competes with the rarest evidence that the whole network allows.
    least = [target.probs.min(where=target.probs > 0, initial=1) for target in targets.values()]
    shared = replace(
        options,
        tolerance=options.tolerance and options.tolerance / max(len(targets), 1),
        log_rarest=max(float(np.log(least).sum()), _RAREST_EVIDENCE),
    )
    pieces = {node: logistic_piece(target, shared) for node, target in targets.items()}
    others = {node: targets[node] for node, piece in pieces.items() if piece is None}
    for node in others:
        _check_size(families[node], options)
    built: dict[tuple[bytes, bytes], Network] = {}
    for node, target in others.items():
        # Many networks repeat a few tables hundreds of times.
        sizes = np.array([variable.size for variable in target.inputs])
        if (key := (sizes.tobytes(), target.probs.tobytes())) not in built:
            with _naming(families[node], options):
                built[key] = _constructed_piece(target, shared.for_inputs(target.d))
        pieces[node] = built[key]

    support = np.concatenate([np.ravel(table) > 0 for table in tables])
    edges = [(node, parent) for node, family in enumerate(parents) for parent in family]
    record = Construction(
        str(options.method),
        options.j,
        options.schedule,
        calibrated=options.calibrate and not options.has_default_margins,
        max_weight=options.max_weight,
        support=support if options.has_default_margins and not support.all() else None,
        edges=np.array(edges, dtype=np.int64).reshape(-1, 2),
    )
    found = {node: piece for node, piece in pieces.items() if piece is not None}
    graph, order = joined(variables, parents, {node: net.wiring for node, net in found.items()})
    parameters = np.concatenate([piece.parameters for piece in found.values()])[order]
    bounds = np.array([piece.error_bound for piece in found.values()])
    with np.errstate(divide="ignore"):
        bound = -math.expm1(np.log1p(-bounds).sum())
    net = Network.from_parameters(
        graph, parameters, causal=True, error_bound=bound, construction=record
    )
    is_small = max(table.size for table in tables) <= _LARGE_TABLE
    if record.method == "lookup" and options.has_default_margins and is_small:
        # Summing these pieces is quicker than building them was, and the first query needs it.
        node_tables(net)
    return net


def joined(
    variables: Sequence[Variable], parents: Sequence[Iterable[int]], pieces: Mapping[int, Wiring]
) -> tuple[Graph, Ints]:
    """The graph of the nodes' one-hot pieces, and where each of its parameters stands among those
    of the pieces in turn. Unit i of layer l in the piece of node v is called v_h{l}_{i}."""
    outputs, hidden = Encoding(variables), list[Variable]()
    taken = {variable.name for variable in variables}
    first_output = sum(sum(wiring.widths[1:-1]) for wiring in pieces.values())
    units, ends = first_output + np.arange(outputs.width), []
    for node, wiring in pieces.items():
        first_hidden = len(hidden)
        for layer, width in enumerate(wiring.widths[1:-1], start=1):
            for number in range(1, width + 1):
                name = f"{variables[node].name}_{hidden_name(layer, number)}"
                while name in taken:
                    name += "_"
                taken.add(name)
                hidden.append(Variable(name))
        inputs = [units[outputs.slices[parent]] for parent in parents[node]]
        inner = np.arange(first_hidden, len(hidden))
        numbers = np.concatenate([*inputs, inner, units[outputs.slices[node]]])
        # A bias is given the parent −1.
        biased = numbers[wiring.widths[0] :]
        ends += [[numbers[wiring.children], numbers[wiring.parents]], [biased, 0 * biased - 1]]
    children, sources = np.hstack(ends)
    order = np.lexsort((sources, children, sources < 0))
    connections = order[sources[order] >= 0]
    wiring = Wiring((0, first_output, outputs.width), children[connections], sources[connections])
    return Graph(wiring, [], variables, hidden), order


def one_hot_form(graph: Graph) -> tuple[Graph, sparse.csr_array]:
    """The one-hot graph for a piece in binary codes, and the matrix that maps its parameters."""
    wiring = graph.wiring
    sizes = graph.sizes[: graph.first_hidden].tolist(), [graph.outputs[0].size]
    # Each block says which units of a variable's code are on in each of its one-hot units.
    inputs, (output,) = (
        [bit_table((size - 1).bit_length(), np.arange(size <= 2, size)) for size in side]
        for side in sizes
    )
    hidden = sparse.eye_array(int(wiring.starts[-2] - wiring.starts[1]))
    spread = sparse.block_diag([*inputs, hidden, output], format="csc")
    spread.eliminate_zeros()
    widths = sum(map(len, inputs)), *wiring.widths[1:-1], len(output)
    counts, units = np.diff(spread.indptr), sum(widths)
    # Every connection is repeated for each pair of one-hot units that its two ends spread to.
    of_child, of_parent = counts[wiring.children], counts[wiring.parents]
    repeats = of_child * of_parent
    origins = np.arange(wiring.connections).repeat(repeats)
    ranks = np.arange(len(origins)) - (repeats.cumsum() - repeats)[origins]
    child_ranks, parent_ranks = np.divmod(ranks, of_parent[origins])
    children = spread.indices[spread.indptr[wiring.children[origins]] + child_ranks]
    parents = spread.indices[spread.indptr[wiring.parents[origins]] + parent_ranks]
    keys, places = np.unique(children.astype(np.int64) * units + parents, return_inverse=True)
    one_hot = Wiring(widths, *np.divmod(keys, units))
    owners = np.arange(wiring.units).repeat(counts)
    biased = owners >= wiring.widths[0]
    ends = (
        np.concatenate([places, one_hot.bias_index(spread.indices[biased])]),
        np.concatenate([origins, wiring.bias_index(owners[biased])]),
    )
    matrix = sparse.csr_array((np.ones(len(ends[0])), ends), (one_hot.size, wiring.size))
    return Graph(one_hot, graph.inputs, graph.outputs), matrix


def piece_target(family: Sequence[Variable], table: Floats) -> Kernel:
    """The first rows of a table, as the kernel of the last of `family` given the others.

    Its variables are numbered, since a node may have the name of one of the piece's hidden units.
    """
    rows = table.reshape(-1, family[-1].size)[: combinations(family[:-1])]
    *inputs, output = (Variable(place, range(node.size)) for place, node in enumerate(family))
    with _naming(family, Options()):
        return Kernel(rows / rows.sum(axis=1, keepdims=True), inputs, [output])


def _constructed_piece(target: Kernel, options: Options) -> Network:
    def build(kernel: Kernel) -> Network:
        return _one_hot(replace(options, calibrate=False).construct(kernel))

    # A one-hot unit's weight is a sum over bits, so the code may have to keep a lower limit.
    piece, limit = build(target), options.max_weight or math.inf
    while options.max_weight and (excess := np.abs(piece.parameters).max() / limit) > 1:
        options = replace(options, max_weight=options.max_weight / max(excess, 1.02))
        piece = build(target)
    if not options.calibrate or options.has_default_margins:
        return piece
    exact = calibrated(target, build, piece.error_bound or 1.0)
    return exact if np.abs(exact.parameters).max() <= limit else piece


def _one_hot(piece: Network) -> Network:
    if piece.graph.sizes.max() <= 2:
        return piece
    graph, matrix = one_hot_form(piece.graph)
    parameters, bound, record = (
        matrix @ piece.parameters,
        piece.error_bound or 1,
        piece.construction,
    )
    if record is not None and record.method.startswith("shallow") and graph.heads.softmax:
        # The output weights of these are huge, so adding them up over the bits rounds the logits.
        # That scales the leak, and the last bit's probability if that is tuned.
        rounding = 2 * piece.s * math.ulp(np.abs(parameters).max())
        bound += math.expm1(min(rounding, 700)) * (1 if record.logits is None else bound)
    return Network.from_parameters(
        graph, parameters, error_bound=min(bound, 1), construction=record
    )


def _check_size(family: Sequence[Variable], options: Options) -> None:
    *inputs, s = (variable.bits for variable in family)
    with _naming(family, Options()):
        options.for_inputs(sum(inputs)).shape(sum(inputs), s)


@contextmanager
def _naming(family: Sequence[Variable], options: Options) -> Iterator[None]:
    """Say in an error which node it is about."""
    try:
        yield
    except ValueError as error:
        share = ", and its share of the limit" if options.tolerance or options.max_weight else ""
        table = f"the table of {family[-1].name!r}, of {combinations(family):,} entries"
        raise type(error)(f"For {table}{share}: {error}") from None

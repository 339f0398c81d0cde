"""A construction as a function of its 2^d(2^s − 1) logits, for training."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from sbn_pgm.constructions.building import Options
from sbn_pgm.constructions.calibration import stand_in_for
from sbn_pgm.constructions.joining import joined, one_hot_form, piece_target
from sbn_pgm.constructions.layouts import Layout
from sbn_pgm.constructions.margins import Margins, log_odds
from sbn_pgm.constructions.records import layout_of, with_record
from sbn_pgm.constructions.units import BIAS, Assembly, Slope
from sbn_pgm.inference import infer
from sbn_pgm.inference.exact.pieces import source_table
from sbn_pgm.model import Kernel, Network, Wiring
from sbn_pgm.model.arrays import Floats, Frozen, Ints, finite
from sbn_pgm.model.coding import codes, combinations
from sbn_pgm.model.variable import discrete

__all__ = ["JoinedSharing", "Sharing", "has_logits", "is_joined", "sharing_parameters"]


def is_joined(net: Network) -> bool:
    """Whether `net` was built node by node."""
    return net.construction is not None and net.construction.edges is not None


def has_logits(net: Network) -> bool:
    """Whether `net` is a deep, "lookup" or "shallow" construction, which can be trained by its
    logits. One that was built node by node must also have no `max_weight`."""
    record = net.construction
    if record is not None and record.edges is not None:
        return record.method != "shallow-tuned" and record.max_weight is None
    return record is not None and record.logits is not None


class _Trainable(Frozen):
    """The parameters of a construction on `wiring`, as a function of θ within ± `margin`."""

    wiring: Wiring
    base: Floats
    matrix: sparse.csr_array
    logits: Floats
    """The θ to start from."""
    margin: float
    max_weight: float | None = None
    trainable: NDArray[np.bool_]
    """Which of the parameters θ can change."""
    _net: Network

    def parameters(self, logits: Floats) -> Floats:
        """The weights and biases on `wiring`, for θ within ± `margin`."""
        return self.base + self.matrix @ logits

    def network(self, logits: ArrayLike) -> Network:
        """The network for θ, clipped to ± `margin`. It can be trained again, and has no bound."""
        values = finite(logits, "sharing logits").clip(-self.margin, self.margin)
        if values.shape != self.logits.shape:
            raise ValueError(f"Expected {len(self.logits)} logits, got shape {values.shape}.")
        net, record = self._net, self._net.construction
        assert record is not None
        # A trained network no longer stands for the target, its zeros or its empty inputs.
        record = replace(record, calibrated=False, support=None, empty_inputs=None)
        return Network.from_parameters(
            net.graph.with_wiring(self.wiring),
            self.parameters(values),
            net.compact_prior,
            causal=net.causal,
            construction=record if record.logits is None else replace(record, logits=values),
        )


class Sharing(_Trainable):
    """The trainable form of the construction of one table.

    Gates, copies and outputs keep their weights. Without a `max_weight` the parameters are
    `base + matrix @ θ`: the units that hold θ get penalties that suit every θ, so they leak no more
    than before. Such penalties would break a `max_weight`. Under one, `parameters` gives each unit
    the widest margin that its θ allows, as `construct` does, and `matrix` is the derivative while
    the penalties are held still.
    """

    rows: Ints
    """The input code that each θ belongs to."""
    _layout: Layout

    def __init__(self, net: Network) -> None:
        record = net.construction
        if record is None or record.logits is None or not record.margin or not record.idle_margin:
            got = "no construction" if record is None else f"method {record.method!r}"
            got += " and a max_weight" * bool(record and record.max_weight)
            raise ValueError(
                "Expected a network constructed by method 'deep', 'lookup' or 'shallow', "
                f"got one with {got}."
            )
        layout = layout_of(net)
        self._set(
            logits=record.logits,
            margin=record.margin,
            max_weight=record.max_weight,
            rows=layout.rows,
            _net=net,
            _layout=layout,
        )
        assembly = self._fixed_units()
        slopes: list[Slope] = []
        for group in layout.logit_units:
            slopes += group.place_for_training(assembly, record.margin, record.idle_margin)
        wiring, base = assembly.flatten()
        matrix = _slope_matrix(wiring, slopes, len(record.logits))
        trainable = np.diff(matrix.indptr) > 0
        if self.max_weight is not None:
            owners = np.concatenate([wiring.children, np.arange(net.d, wiring.units)])
            trainable = np.isin(owners, self._logit_units())
        self._set(wiring=wiring, base=base, matrix=matrix, trainable=trainable)
        if self.max_weight is not None:
            self._set(base=self.parameters(self.logits) - matrix @ self.logits)
        elif record.calibrated:
            self._set(logits=self._recalibrated())

    def parameters(self, logits: Floats) -> Floats:
        if self.max_weight is None:
            return super().parameters(logits)
        assembly, margins = self._fixed_units(), Margins.within(self.max_weight)
        logits, grid = logits.copy(), self._layout.grid(margins)
        for group in self._layout.logit_units:
            group.place(assembly, logits, margins, grid)
        return assembly.flatten()[1]

    def masses(self, probs: ArrayLike) -> tuple[Floats, Floats]:
        """The mass that each θ moves and keeps, so that θ = log moved − log kept.

        `probs` is inputs × outputs in the user's states, and need not be normalised. Codes that no
        state uses have no mass, so either result or both can be 0.
        """
        net, values = self._net, finite(probs, "masses")
        inputs = discrete(net.inputs)
        shape = combinations(inputs), combinations(net.outputs)
        if values.shape != shape:
            raise ValueError(f"Expected masses of shape {shape}, got shape {values.shape}.")
        if values.min() < 0:
            raise ValueError(f"Expected masses of 0 or more, got {values.min()}.")
        table = np.zeros((2**net.d, 2**net.s))
        table[np.ix_(codes(inputs), codes(net.outputs))] = values
        return self._layout.masses(table)

    def _logit_units(self) -> Ints:
        return np.concatenate([group.units for group in self._layout.logit_units])

    def _fixed_units(self) -> Assembly:
        """The network without the connections into the units that hold θ."""
        net, assembly = self._net, Assembly(self._net.widths)
        fixed = np.flatnonzero(~np.isin(net.wiring.children, self._logit_units()))
        assembly.connect(
            net.wiring.children[fixed], net.wiring.parents[fixed], net.parameters[fixed]
        )
        assembly.biases[net.d :] = net.parameters[net.wiring.connections :]
        return assembly

    def _recalibrated(self) -> Floats:
        """The θ that keep p(y|x): the recorded ones cancel a leak that is now smaller."""

        def logits(kernel: Kernel) -> Floats:
            masses = self._layout.masses(kernel.bit_probs())
            return log_odds(*masses).clip(-self.margin, self.margin)

        stand_in, _ = stand_in_for(infer(self._net), lambda q: self.network(logits(q)))
        return logits(stand_in)


def _slope_matrix(wiring: Wiring, slopes: list[Slope], logits: int) -> sparse.csr_array:
    """d parameter / d θ, parameters × logits."""
    entries = [np.reshape(np.broadcast_arrays(*slope), (4, -1)) for slope in slopes]
    children, parents, slots, signs = np.hstack(entries)
    weights = wiring.matrix(np.arange(wiring.size))[children, parents]
    places = np.where(parents == BIAS, wiring.bias_index(children), weights)
    return sparse.csr_array((signs.astype(np.float64), (places, slots)), (wiring.size, logits))


class JoinedSharing(_Trainable):
    """The trainable form of a network that was built node by node, whose pieces are built again.

    θ has the values of each node in turn: the logits of its construction, or its table's if it has
    at most one parent. A logistic node with more parents stays one, and θ has its weights.
    """

    families: dict[int, Ints]
    """The parents of each node that has hidden units."""
    paths: sparse.csr_array
    """The logs of their tables, in turn, are `paths @ [log σ(θ), log σ(−θ)]`, but for the leak."""

    def __init__(self, net: Network) -> None:
        record, graph, first = net.construction, net.graph, net.graph.first_output
        assert record is not None
        options = Options(record.method, record.j, record.schedule)
        parents = [support.parents for support in record.supports(net.outputs)]
        targets = {
            place: piece_target(
                [net.outputs[node] for node in (*family, place)],
                np.exp(source_table(net, first + place, first + family)),
            )
            for place, (output, family) in enumerate(zip(net.outputs, parents, strict=True))
            if output.size > 1
        }
        margin = max(Margins.default(target).margin for target in targets.values())
        forms, families = {}, {}
        for place, target in targets.items():
            if (graph.parents(first + place) >= first).all():
                units = graph.units_of([first + place]), graph.units_of(first + parents[place])
                forms[place] = _logistic_form(net, target, *units, margin)
            else:
                piece = options.for_inputs(target.d).construct(target)
                forms[place] = _piece_form(with_record(piece, margin=margin, idle_margin=margin))
                families[first + place] = first + parents[place]
        wirings, bases, matrices, logits, moved, kept = zip(*forms.values(), strict=True)
        shape, order = joined(net.outputs, parents, dict(zip(forms, wirings, strict=True)))
        matrix = sparse.block_diag(matrices, format="csr")[order]
        self._set(
            wiring=shape.wiring,
            base=np.concatenate(bases)[order],
            matrix=matrix,
            logits=np.concatenate(logits),
            margin=max(margin, np.abs(np.concatenate(logits)).max()),
            trainable=np.diff(matrix.indptr) > 0,
            families=families,
            paths=sparse.hstack([sparse.block_diag(moved), sparse.block_diag(kept)], format="csr"),
            _net=net,
        )


_Form = tuple[Wiring, Floats, sparse.csr_array, Floats, sparse.csr_array, sparse.csr_array]
"""One piece's wiring, base, matrix and θ, and the cells × θ that move and that keep each cell."""


def _piece_form(piece: Network) -> _Form:
    sharing, states = Sharing(piece), piece.outputs[0].size
    graph, spread = one_hot_form(piece.graph.with_wiring(sharing.wiring))
    used = codes(discrete(piece.inputs))
    # Each θ belongs to one row, so the masses of a whole column tell that state's path in all rows.
    masses = np.array([sharing.masses(np.tile(state, (len(used), 1))) for state in np.eye(states)])
    # A θ with only unused codes on one side must send everything to the other.
    moves, keeps = masses.max(axis=0) > 0
    free, settled = moves & keeps, sharing.margin * (1.0 * moves - keeps)
    first_cells, paths = np.searchsorted(used, sharing.rows[free]) * states, []
    for side in masses[..., free].swapaxes(0, 1):
        state, slots = side.nonzero()
        entries = np.ones(len(slots)), (first_cells[slots] + state, slots)
        paths.append(sparse.csr_array(entries, (len(used) * states, free.sum())))
    base, matrix = spread @ sharing.parameters(settled), spread @ sharing.matrix[:, free]
    return graph.wiring, base, matrix, sharing.logits[free], paths[0], paths[1]


def _logistic_form(
    net: Network, target: Kernel, units: Ints, parents: Ints, margin: float
) -> _Form:
    wiring = Wiring.dense([len(parents), len(units)])
    places = np.append(net.wiring.places(units, parents), net.wiring.bias_index(units))
    matrix, values = sparse.eye_array(wiring.size), np.append(net.parameters, 0)[places]
    if sum(variable.size > 1 for variable in target.inputs) <= 1:
        # Weights that cancel a zero's logit in another row would tie the rows together.
        with np.errstate(divide="ignore"):
            logs = np.log(target.probs.T).clip(-margin)
        values, rows = (logs if len(units) > 1 else np.diff(logs, axis=0)).ravel(), logs.shape[1]
        steps = np.eye(rows)[rows - len(parents) :] - np.eye(1, rows)
        each = sparse.eye_array(len(units))
        matrix = sparse.vstack([sparse.kron(each, steps), sparse.kron(each, np.eye(1, rows))])
    none = sparse.csr_array((0, len(values)))
    return wiring, np.zeros(wiring.size), matrix.tocsr(), values, none, none


def sharing_parameters(net: Network) -> Sharing | JoinedSharing:
    """The trainable form of a construction.

    Args:
        net: A deep, "lookup" or "shallow" construction, trained or not.

    Example:
        >>> from sbn_pgm import construct, infer
        >>> sharing = sharing_parameters(construct([0.5, 0.5], "lookup"))
        >>> infer(sharing.network([np.log(3)])).probs.round(6)
        array([[0.25, 0.75]])
    """
    return JoinedSharing(net) if is_joined(net) and has_logits(net) else Sharing(net)

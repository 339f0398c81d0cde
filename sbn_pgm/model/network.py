"""A sigmoid belief network: a graph of logistic units, with its weights and its prior."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import sparse

from sbn_pgm.errors import listing, unknown
from sbn_pgm.model import display
from sbn_pgm.model.arrays import Floats, Frozen, Value, finite, read_only
from sbn_pgm.model.construction import Construction, Support
from sbn_pgm.model.encodings import Encoding
from sbn_pgm.model.graph import Graph
from sbn_pgm.model.heads import OutputHeads
from sbn_pgm.model.named_weights import from_named_weights, to_named_weights
from sbn_pgm.model.prior import IndependentPrior, Prior, as_prior
from sbn_pgm.model.schema import cell_value, find_name, to_states
from sbn_pgm.model.variable import Input, Name, Real, State, Variable, discrete
from sbn_pgm.model.wiring import Wiring

__all__ = ["Layer", "Network"]


class Layer(Frozen):
    """One layer of a network: unit i fires with probability σ(weight[i] · parents + bias[i])."""

    bias: Floats
    _weight: sparse.csr_array

    def __init__(self, weight: sparse.csr_array, bias: Floats) -> None:
        self._set(_weight=weight, bias=bias)

    @property
    def weight(self) -> sparse.csr_array:
        """Units × parents."""
        # A new array over locked buffers: SciPy would let an assignment swap the stored one's.
        parts = (self._weight.data, self._weight.indices, self._weight.indptr)
        return sparse.csr_array(tuple(map(read_only, parts)), shape=self._weight.shape)

    def __iter__(self) -> Any:
        return iter((self.weight, self.bias))

    def __repr__(self) -> str:
        units, parents = self._weight.shape
        return f"Layer({units} units, {parents} parents, {self._weight.nnz} connections)"


class Network(Value):
    """A sigmoid belief network. This call makes a layered one; `from_graph` makes any other.

    Args:
        layers: A (weight, bias) pair per layer, the output layer last. A weight matrix is
            units × parents, dense or sparse; only its non-zero entries are kept.
        inputs: The variables that the first layer reads, by default binary ones called x1, ….
            Those of over two states take a binary code or, if the layer is that wide, are one-hot.
        outputs: The variables of the last layer, by default y1, …. Those of over two states take a
            binary code or, if the layer is that wide, a softmax.
        prior: p(x) over the discrete inputs, by default uniform.

    Example:
        >>> net = Network([([[4.0], [-4.0]], [-2.0, 2.0]), ([[3.0, -3.0]], [0.0])])
        >>> net.widths, net.hidden_names
        ((1, 2, 1), ('h1_1', 'h1_2'))
    """

    graph: Graph
    """The variables, their units and the connections: all but the numbers."""
    inputs: tuple[Input, ...]
    """The variables that the network is conditioned on."""
    outputs: tuple[Variable, ...]
    """The variables that the network models."""
    wiring: Wiring
    """The connections between the units."""
    encoding: Encoding
    """How the inputs become features."""
    heads: OutputHeads
    """How the logits of the output units become distributions."""
    is_layered: bool
    """Whether the network has `layers`."""
    widths: tuple[int, ...]
    """The number of units in each layer or, without layers, of inputs, hidden and outputs."""
    d: int
    """The number of input features, which for binary codes are bits."""
    s: int
    """The number of output units, which for binary codes are bits."""
    parameters: Floats
    """The non-zero weights and then the biases, in the order of `wiring`."""
    compact_prior: Prior
    causal: bool
    """Whether the user gave the edges, so that they may be read as causes by `do`."""
    error_bound: float | None
    """No row of p(y|x) is further than this from the target's; None unless constructed."""
    construction: Construction | None
    _compared = "graph", "parameters", "compact_prior"

    def __init__(
        self,
        layers: Iterable[tuple[Any, ArrayLike] | Layer],
        inputs: Iterable[Input] | None = None,
        outputs: Iterable[Variable] | None = None,
        prior: Prior | ArrayLike | None = None,
    ) -> None:
        wiring, parameters = _flatten(layers)
        graph = Graph(wiring, inputs, outputs)
        self._set(**vars(self.from_parameters(graph, parameters, prior, causal=True)))

    @classmethod
    def from_graph(
        cls,
        weights: Mapping[Name, Mapping[Name, ArrayLike]],
        biases: Mapping[Name, ArrayLike] | None = None,
        inputs: Iterable[Input | Name] = (),
        outputs: Iterable[Variable | Name] | None = None,
        *,
        hidden: Iterable[Variable | Name] = (),
        prior: Prior | ArrayLike | None = None,
    ) -> "Network":
        """The network on any acyclic graph, from named weights.

        A node of two states takes its second with probability σ(bias + Σ weights). One of more
        states is a softmax, whose bias and weights have a last axis over its own states.

        Args:
            weights: For each node, the weight of each parent. A real parent has one weight. A
                discrete parent has one for each state or, if binary, one for its second state.
            biases: The bias of each node, by default 0.
            inputs: The variables that the network is conditioned on. A bare name is binary.
            outputs: The variables that it models, by default all nodes that are not in `hidden`.
            hidden: Hidden variables, with their states. Any other node that has weights or a
                bias, and is not among the `outputs`, is hidden too.
            prior: p(x) over the discrete inputs, by default uniform.

        Example:
            >>> net = Network.from_graph(
            ...     weights={"flu": {"age": 0.02}, "fever": {"flu": 3.0}, "test": {"fever": 1.5}},
            ...     biases={"flu": -3.0, "fever": -1.0},
            ...     inputs=[Real("age")],
            ...     outputs=["fever", "test"],
            ... )
            >>> net.widths, net.hidden_names
            ((1, 1, 2), ('flu',))
        """
        graph, parameters = from_named_weights(weights, biases, inputs, outputs, hidden)
        return cls.from_parameters(graph, parameters, prior, causal=True)

    @classmethod
    def from_parameters(
        cls,
        graph: Graph,
        parameters: ArrayLike,
        prior: Prior | ArrayLike | None = None,
        *,
        causal: bool = False,
        error_bound: float | None = None,
        construction: Construction | None = None,
    ) -> "Network":
        """The network with `parameters` on `graph`, less the connections of weight 0."""
        values, wiring = finite(parameters, "weights and biases"), graph.wiring
        if values.shape != (wiring.size,):
            raise ValueError(f"Expected {wiring.size} parameters, got shape {values.shape}.")
        with np.errstate(over="ignore"):
            if not np.isfinite(np.abs(values).sum()):
                raise ValueError(
                    "Expected weights whose sum is finite in float64, got larger ones."
                )
        if error_bound is not None and not 0 <= error_bound <= 1:
            raise ValueError(f"Expected an error bound from 0 to 1, got {error_bound}.")
        used = values[: wiring.connections] != 0
        if not used.all():
            values = np.concatenate([values[: len(used)][used], values[len(used) :]])
            wiring = Wiring(wiring.widths, wiring.children[used], wiring.parents[used])
            graph = graph.with_wiring(wiring)
        network, widths = cls.__new__(cls), graph.wiring.widths
        shared = "inputs", "outputs", "wiring", "encoding", "heads", "is_layered"
        network._set(**{name: getattr(graph, name) for name in shared})
        network._set(widths=widths, d=widths[0], s=widths[-1])
        network._set(
            graph=graph,
            parameters=values,
            compact_prior=as_prior(prior, graph.inputs),
            causal=bool(causal),
            error_bound=None if error_bound is None else float(error_bound),
            construction=construction,
        )
        return network

    def with_prior(self, prior: Prior | ArrayLike | None) -> "Network":
        """The same network with another p(x). Any model of its real inputs stays."""
        prior = as_prior(prior, self.inputs).beside_reals_of(self.compact_prior)
        network = type(self).__new__(type(self))
        network._set(**vars(self) | {"compact_prior": prior})
        return network

    def fix_inputs(self, given: Mapping[Name, object], *, intervene: bool = False) -> "Network":
        """The network of the other inputs, with the `given` values folded into its biases.

        Args:
            given: A state or a number for each input to fix. One that is missing stays open.
            intervene: Whether the values were set rather than seen, so that they say nothing of
                the other inputs. Otherwise the prior is conditioned on them.

        Example:
            >>> net = Network([([[2.0, 0.5]], [-1.0])], [Variable("sex"), Real("age")])
            >>> fixed = net.fix_inputs({"age": 30})
            >>> len(fixed.inputs), fixed.layers[0].bias
            (1, array([14.]))
        """
        names, x = [variable.name for variable in self.inputs], np.full(len(self.inputs), np.nan)
        for name, cell in given.items():
            if len(found := find_name(names, name)) != 1:
                raise unknown("input", name, names)
            x[found[0]] = cell_value(self.inputs[found[0]], cell)
        if not (fixed := ~np.isnan(x)).any():
            return self
        wiring, is_fixed = self.wiring, np.zeros(self.wiring.units, dtype=bool)
        is_fixed[: self.d] = fixed[self.encoding.owners]
        values = np.zeros(wiring.units)
        values[is_fixed] = self.encoding.features(np.nan_to_num(x))[is_fixed[: self.d]]
        biases = self.biases + (self.weights @ values)[self.d :]
        kept, numbers = ~is_fixed[wiring.parents], np.cumsum(~is_fixed) - 1
        widths = self.d - int(is_fixed.sum()), *self.widths[1:]
        rest = Wiring(widths, numbers[wiring.children[kept]], numbers[wiring.parents[kept]])
        states = x[~self.encoding.is_real].tolist()
        known = {column: int(state) for column, state in enumerate(states) if not np.isnan(state)}
        others = list(compress(self.inputs, ~fixed))
        prior, reals = self.compact_prior, x[self.encoding.is_real]
        if not discrete(others) and not prior.is_coupled:
            # With every discrete input fixed there is nothing left for the prior to rule out.
            prior = IndependentPrior(prior.variables).beside_reals_of(prior)
        prior = (prior.without if intervene else prior.conditioned)(known, reals)
        parameters = np.concatenate([self.parameters[: wiring.connections][kept], biases])
        graph = self.graph.with_wiring(rest, others)
        record = self.construction and self.construction.with_fixed_inputs(self.inputs, known)
        return Network.from_parameters(
            graph,
            parameters,
            prior,
            causal=self.causal,
            error_bound=self.error_bound,
            construction=record,
        )

    def without_parents(self, nodes: Sequence[int]) -> "Network":
        """The network in which these nodes have no parents and no bias, as `do` leaves them."""
        wiring, units, parameters = self.wiring, self.graph.units_of(nodes), self.parameters.copy()
        parameters[np.flatnonzero(np.isin(wiring.children, units))] = 0
        parameters[wiring.bias_index(units)] = 0
        record = self.construction
        if record is not None and record.edges is not None:
            record = record.without_parents(
                self.outputs, np.subtract(nodes, self.graph.first_output)
            )
        network = Network.from_parameters(
            self.graph, parameters, self.compact_prior, causal=True, construction=record
        )
        if all(node >= self.graph.first_output for node in nodes):
            # What is known of the other outputs still holds.
            network.cache["before do"] = self, set(nodes)
        return network

    def to_frame(self) -> pd.DataFrame:
        """A row for each weight and bias: child, child_state, parent, parent_state and weight.

        The weight adds to the logit of the child's state when the parent is in its state. A bias
        has no parent, a real parent has no state, and the units of a binary code are "bit 1", ….

        Example:
            >>> Network.from_graph({"wet": {"rain": 3.0}}, {"wet": -1.0}, ["rain"]).to_frame()
              child child_state parent parent_state  weight
            0   wet           1   None         None    -1.0
            1   wet           1   rain            1     3.0
        """
        return to_named_weights(self.graph, self.parameters)

    def discrete_inputs(self, remedy: str) -> tuple[Variable, ...]:
        """The inputs, for a job that needs all to be discrete; else an error with the `remedy`."""
        if names := [variable.name for variable in self.inputs if isinstance(variable, Real)]:
            raise ValueError(f"Expected a value for the real input(s) {listing(names)}. {remedy}")
        return discrete(self.inputs)

    @property
    def hidden(self) -> tuple[Variable, ...]:
        """The hidden variables. One of over two states has a unit for each."""
        return self.graph.hidden

    @property
    def weights(self) -> sparse.csr_array:
        """Children × parents, over all units as `wiring` numbers them."""
        return self.wiring.matrix(self.parameters)

    @property
    def biases(self) -> Floats:
        """The bias of each unit that is not an input."""
        return self.parameters[self.wiring.connections :]

    @property
    def prior(self) -> Floats:
        """p(x), an entry per combination of discrete inputs. `compact_prior` serves for many."""
        return read_only(self.compact_prior.dense())

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The hidden layers and the output layer, of a network that is layered."""
        if not self.is_layered:
            raise ValueError(
                "Expected layers of binary units that each feed the next, but this network is "
                "another graph. to_frame() lists its weights."
            )
        weights, ends = self.weights, sliding_window_view(self.wiring.starts, 3).tolist()
        return tuple(
            Layer(weights[start:stop, before:start], self.biases[start - self.d : stop - self.d])
            for before, start, stop in ends
        )

    @property
    def hidden_names(self) -> tuple[Name, ...]:
        """The names of the hidden variables. Unless given, unit i of layer l is h{l}_{i}."""
        return self.graph.hidden_names

    @property
    def empty_inputs(self) -> tuple[tuple[State, ...], ...]:
        """The input combinations for which the target of the construction had no data."""
        if self.construction is None or self.construction.empty_inputs is None:
            return ()
        return tuple(to_states(discrete(self.inputs), self.construction.empty_inputs))

    @cached_property
    def supports(self) -> dict[int, Support]:
        """For each node in whose table the source of a construction has a zero, where it has none.

        Only a network that was built node by node, with the default margins, has any.
        """
        record, first = self.construction, self.graph.first_output
        if record is None or record.edges is None or record.support is None:
            return {}
        return {
            first + place: Support(first + parents, table)
            for place, (parents, table) in enumerate(record.supports(self.outputs))
            if not table.all()
        }

    @cached_property
    def cache(self) -> dict[object, Any]:
        """Where inference keeps what it has worked out from the weights."""
        return {}

    def summary(self) -> dict[str, str]:
        """What a reader wants to know first, as text."""
        facts = {
            "shape": display.shape(self.widths) if self.is_layered else self._graph_shape(),
            "hidden units": f"{sum(self.widths[1:-1]):,}",
            "connections": f"{self.wiring.connections:,}",
            "largest parameter": f"{np.abs(self.parameters).max():.4g}",
        }
        if self.construction is not None:
            facts["construction"] = str(self.construction)
        if self.error_bound is not None:
            facts["error bound"] = f"{self.error_bound:.3g}"
        if self.empty_inputs:
            facts["inputs without data"] = f"{len(self.empty_inputs):,}"
        return facts

    def _graph_shape(self) -> str:
        sides = {"input": self.inputs, "hidden": self.hidden_names, "output": self.outputs}
        counts = ", ".join(f"{len(nodes):,} {side}" for side, nodes in sides.items())
        return f"a graph of {counts} nodes"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}

    def __repr__(self) -> str:
        facts = "; ".join(f"{name}: {value}" for name, value in self.summary().items())
        return f"<Network {display.signature(self.inputs, self.outputs)}; {facts}>"

    def _repr_html_(self) -> str:
        title = f"Network {display.signature(self.inputs, self.outputs)}"
        return display.html(title, pd.Series(self.summary()).to_frame(), header=False)


def _flatten(layers: Iterable[tuple[Any, ArrayLike] | Layer]) -> tuple[Wiring, Floats]:
    checked = [_checked_layer(layer, number) for number, layer in enumerate(layers, start=1)]
    if not checked:
        raise ValueError("Expected at least one (weight, bias) pair, got none.")
    matrices, biases = zip(*checked, strict=True)
    widths = [matrices[0].shape[1], *map(len, biases)]
    for number, matrix in enumerate(matrices, start=1):
        if matrix.shape[1] != widths[number - 1]:
            raise ValueError(
                f"Expected {widths[number - 1]} columns in the weights of layer {number}, one per "
                f"parent, got shape {matrix.shape}."
            )
    # Its rows are the units after the inputs, and its columns those before the outputs.
    whole = sparse.block_diag(matrices, format="csr").tocoo()
    return Wiring(widths, whole.row + widths[0], whole.col), np.concatenate([whole.data, *biases])


def _checked_layer(layer: Any, number: int) -> tuple[sparse.coo_array, Floats]:
    try:
        weight, bias = layer
    except (TypeError, ValueError):
        raise ValueError(f"Expected a (weight, bias) pair as layer {number}.") from None
    if not sparse.issparse(weight):
        weight = finite(weight, f"weights in layer {number}")
    bias = finite(bias, f"biases in layer {number}")
    if weight.ndim != 2 or bias.shape != weight.shape[:1]:
        raise ValueError(
            f"Expected weights of units × parents and a bias per unit in layer {number}, "
            f"got shapes {weight.shape} and {bias.shape}."
        )
    matrix = sparse.coo_array(weight)
    matrix.data = finite(matrix.data, f"weights in layer {number}")
    return matrix, bias

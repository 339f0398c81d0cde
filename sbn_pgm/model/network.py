"""A layered network of binary sigmoid units."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from sbn_pgm.errors import listing, unknown
from sbn_pgm.model import display
from sbn_pgm.model.arrays import Floats, Frozen, finite, read_only
from sbn_pgm.model.construction import Construction
from sbn_pgm.model.encodings import InputEncoding
from sbn_pgm.model.heads import OutputHeads
from sbn_pgm.model.prior import Prior, as_prior
from sbn_pgm.model.schema import cell_value, find_name, to_states
from sbn_pgm.model.variable import (
    Input,
    Name,
    Real,
    State,
    Variable,
    checked_variables,
    discrete,
    unnamed,
)
from sbn_pgm.model.wiring import Wiring

__all__ = ["Layer", "Network", "hidden_name"]


def hidden_name(layer: int, number: int) -> str:
    """The name of a hidden unit; both arguments count from 1."""
    return f"h{layer}_{number}"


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


class Network(Frozen):
    """A sigmoid belief network, from a (weight, bias) pair per layer, the output layer last.

    Args:
        layers: The pairs. A weight matrix is units × parents, dense or sparse; only its non-zero
            entries are kept.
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

    wiring: Wiring
    parameters: Floats
    """The non-zero weights and then the biases, in the order of `wiring`."""
    inputs: tuple[Input, ...]
    outputs: tuple[Variable, ...]
    encoding: InputEncoding
    heads: OutputHeads
    compact_prior: Prior
    error_bound: float | None
    """No row of p(y|x) is further than this from the target's; None unless constructed."""
    construction: Construction | None

    def __init__(
        self,
        layers: Iterable[tuple[Any, ArrayLike] | Layer],
        inputs: Iterable[Input] | None = None,
        outputs: Iterable[Variable] | None = None,
        prior: Prior | ArrayLike | None = None,
    ) -> None:
        network = self.from_parameters(*_flatten(layers), inputs, outputs, prior)
        self._set(**vars(network))

    @classmethod
    def from_parameters(
        cls,
        wiring: Wiring,
        parameters: ArrayLike,
        inputs: Iterable[Input] | None = None,
        outputs: Iterable[Variable] | None = None,
        prior: Prior | ArrayLike | None = None,
        *,
        error_bound: float | None = None,
        construction: Construction | None = None,
    ) -> "Network":
        """The network with `parameters` on `wiring`, less the connections of weight 0."""
        values = finite(parameters, "weights and biases")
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
        inputs, outputs = checked_variables(
            unnamed("x", wiring.widths[0]) if inputs is None else inputs,
            unnamed("y", wiring.widths[-1]) if outputs is None else outputs,
        )
        network = cls.__new__(cls)
        network._set(
            wiring=wiring,
            parameters=values,
            inputs=inputs,
            outputs=outputs,
            encoding=InputEncoding.of_width(inputs, wiring.widths[0]),
            heads=OutputHeads.of_width(outputs, wiring.widths[-1]),
            compact_prior=as_prior(prior, discrete(inputs)),
            error_bound=None if error_bound is None else float(error_bound),
            construction=construction,
        )
        network._check_variables()
        return network

    def with_prior(self, prior: Prior | ArrayLike | None) -> "Network":
        """The same network with another p(x)."""
        network = type(self).__new__(type(self))
        network._set(**vars(self) | {"compact_prior": as_prior(prior, discrete(self.inputs))})
        return network

    def fix_inputs(self, given: Mapping[Name, object]) -> "Network":
        """The network of the other inputs, with the `given` values folded into its first biases.

        Args:
            given: A state or a number for each input to fix. One that is missing stays open.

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
        units, (weight, bias) = fixed[self.encoding.owners], self.layers[0]
        features = self.encoding.features(np.nan_to_num(x)) * units
        first = weight[:, np.flatnonzero(~units)], bias + weight @ features
        states = x[~self.encoding.is_real].tolist()
        known = {column: int(state) for column, state in enumerate(states) if not np.isnan(state)}
        others = [variable for variable, own in zip(self.inputs, fixed, strict=True) if not own]
        # With every discrete input fixed there is nothing left for the prior to rule out.
        prior = self.compact_prior.conditioned(known) if discrete(others) else None
        return Network([first, *self.layers[1:]], others, self.outputs, prior)

    def discrete_inputs(self, remedy: str) -> tuple[Variable, ...]:
        """The inputs, for a job that needs all to be discrete; else an error with the `remedy`."""
        if names := [variable.name for variable in self.inputs if isinstance(variable, Real)]:
            raise ValueError(f"Expected a value for the real input(s) {listing(names)}. {remedy}")
        return discrete(self.inputs)

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of units in the input, each hidden and the output layer."""
        return self.wiring.widths

    @property
    def d(self) -> int:
        """The number of input features, which for binary codes are bits."""
        return self.widths[0]

    @property
    def s(self) -> int:
        """The number of output units, which for binary codes are bits."""
        return self.widths[-1]

    @property
    def prior(self) -> Floats:
        """p(x), an entry per combination of discrete inputs. `compact_prior` serves for many."""
        return read_only(self.compact_prior.dense())

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The hidden layers and the output layer."""
        wiring, layers = self.wiring, []
        offsets = np.searchsorted(wiring.children, np.arange(wiring.units + 1))
        biases = self.parameters[wiring.connections :]
        for before, start, stop in np.lib.stride_tricks.sliding_window_view(wiring.starts, 3):
            own = slice(offsets[start], offsets[stop])
            rows = offsets[start : stop + 1] - offsets[start]
            weight = sparse.csr_array(
                (self.parameters[own], wiring.parents[own] - before, rows),
                shape=(stop - start, start - before),
            )
            layers.append(Layer(weight, biases[start - self.d : stop - self.d]))
        return tuple(layers)

    @property
    def hidden_names(self) -> tuple[str, ...]:
        """The names of the hidden units, layer by layer."""
        return tuple(
            hidden_name(layer, number)
            for layer, width in enumerate(self.widths[1:-1], start=1)
            for number in range(1, width + 1)
        )

    @property
    def empty_inputs(self) -> tuple[tuple[State, ...], ...]:
        """The input combinations for which the target of the construction had no data."""
        if self.construction is None or self.construction.empty_inputs is None:
            return ()
        return tuple(to_states(discrete(self.inputs), self.construction.empty_inputs))

    def hidden_unit(self, name: Name) -> int | None:
        """The number in `wiring` of the hidden unit called `name`, if there is one."""
        if match := re.fullmatch(r"h([1-9][0-9]*)_([1-9][0-9]*)", str(name)):
            layer, number = map(int, match.groups())
            if layer < len(self.widths) - 1 and number <= self.widths[layer]:
                return int(self.wiring.starts[layer]) + number - 1
        return None

    def summary(self) -> dict[str, str]:
        """What a reader wants to know first, as text."""
        facts = {
            "shape": display.shape(self.widths),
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

    def _check_variables(self) -> None:
        for variable in self.inputs + self.outputs:
            if self.hidden_unit(variable.name) is not None:
                raise ValueError(
                    f"{variable.name!r} is the name of a hidden unit; rename the variable."
                )

    def _means(self) -> list[float | None]:
        return [variable.mean for variable in self.inputs if isinstance(variable, Real)]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Network)
            and (self.inputs, self.outputs) == (other.inputs, other.outputs)
            and self._means() == other._means()
            and self.wiring == other.wiring
            and np.array_equal(self.parameters, other.parameters)
            and self.compact_prior == other.compact_prior
        )

    def __hash__(self) -> int:
        return hash((self.inputs, self.outputs, self.widths))

    def __repr__(self) -> str:
        facts = "; ".join(f"{name}: {value}" for name, value in self.summary().items())
        return f"<Network {display.signature(self.inputs, self.outputs)}; {facts}>"

    def _repr_html_(self) -> str:
        title = f"Network {display.signature(self.inputs, self.outputs)}"
        return display.html(title, pd.Series(self.summary()).to_frame(), header=False)


def _flatten(layers: Iterable[tuple[Any, ArrayLike] | Layer]) -> tuple[Wiring, Floats]:
    widths: list[int] = []
    children, parents, weights, biases = [], [], [], []
    start = 0
    for number, layer in enumerate(layers, start=1):
        matrix, bias = _checked_layer(layer, number)
        widths = widths or [matrix.shape[1]]
        if matrix.shape[1] != widths[-1]:
            raise ValueError(
                f"Expected {widths[-1]} columns in the weights of layer {number}, one per parent, "
                f"got shape {matrix.shape}."
            )
        parents.append(matrix.col.astype(np.int64) + start)
        start += widths[-1]
        children.append(matrix.row.astype(np.int64) + start)
        widths.append(matrix.shape[0])
        weights.append(finite(matrix.data, f"weights in layer {number}"))
        biases.append(bias)
    if not widths:
        raise ValueError("Expected at least one (weight, bias) pair, got none.")
    wiring = Wiring(widths, np.concatenate(children), np.concatenate(parents))
    return wiring, np.concatenate(weights + biases)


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
    matrix = sparse.csr_array(weight, copy=True)
    matrix.sum_duplicates()
    return matrix.tocoo(), bias

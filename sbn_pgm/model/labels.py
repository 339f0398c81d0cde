"""A user's table of inputs × outputs, matched to the variables by its labels if it has any."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import listing
from sbn_pgm.model.arrays import Ints, finite
from sbn_pgm.model.cells import as_state
from sbn_pgm.model.coding import check_table_size, combinations, flat_index
from sbn_pgm.model.schema import encode, find_name
from sbn_pgm.model.variable import Variable

__all__ = ["label_positions", "unlabelled"]

Side = Iterable[Variable] | None


def unlabelled(table: Any, inputs: Side, outputs: Side) -> tuple[Any, Side, Side]:
    """The numbers in table order, and the variables, which the labels name if they are not given.

    Combinations without a label get 0. A Series is over the outputs, and over the inputs too if
    those are given. pgmpy's `TabularCPD` is labelled by its states.

    Example:
        >>> table = pd.DataFrame({"b": [1], "a": [2]}).rename_axis(columns="y")
        >>> unlabelled(table, None, [Variable("y", ["a", "b", "c"])])[0]
        array([[2, 1, 0]])
    """
    if hasattr(table, "cpds") or isinstance(table, str | os.PathLike):
        raise ValueError(
            "Expected one table, got a Bayesian network or a file. construct_from_pgmpy builds all "
            "of a Bayesian network, kernel_from_pgmpy makes a table of a part of it, and "
            "read_table makes one from a file of rows."
        )
    if hasattr(table, "wiring"):
        raise ValueError("Expected a table, got a Network. infer(net) gives its Kernel.")
    if hasattr(table, "state_names"):
        table = _frame_of_cpd(table)
    if not isinstance(table, pd.DataFrame | pd.Series):
        return table, inputs, outputs
    xs, ys = _listed(inputs), _listed(outputs)
    if isinstance(table, pd.Series):
        xs, ys = xs or [], ys or _named(table.index, "y")
        sides = [ys and xs + ys]
    else:
        xs, ys = sides = [
            _named(table.index, "x") if xs is None else xs,
            ys or _named(table.columns, "y"),
        ]
        for labels, other in (table.index, ys), (table.columns, xs):
            if labels.name is not None and find_name([v.name for v in other or ()], labels.name):
                raise ValueError(
                    f"Expected inputs as rows and outputs as columns, but {labels.name!r} is on "
                    "the other side. Transpose the table."
                )
    values = table.to_numpy()
    for axis, (labels, variables) in enumerate(zip(table.axes, sides, strict=True)):
        if variables and (positions := label_positions(labels, variables)) is not None:
            shape = (*values.shape[:axis], combinations(variables), *values.shape[axis + 1 :])
            check_table_size(int(np.prod(shape, dtype=float)), "The kernel", "Use fewer states.")
            values, listed = np.zeros(shape, values.dtype), values.swapaxes(0, axis)
            values.swapaxes(0, axis)[flat_index(variables, positions)] = listed
    if values.ndim == 1 and xs and values.size % combinations(xs) == 0:
        values = values.reshape(combinations(xs), -1)
    return values, xs, ys


def label_positions(labels: pd.Index, variables: Sequence[Variable]) -> Ints | None:
    """The positions that an axis spells, labels × variables; None if it is only numbered."""
    names = [variable.name for variable in variables]
    are_states = len(names) == 1 and set(variables[0].states) == set(range(len(labels)))
    if _only_numbers(labels) and not are_states:
        return None
    cells = _cells(labels)
    if cells.shape[1] != len(names):
        raise ValueError(
            f"Expected a table labelled by the states of {listing(names)}, "
            f"got {cells.shape[1]} level(s) of labels."
        )
    if len(names) == 1 or not any(find_name(labels.names, name) for name in names):
        cells.columns = names
    try:
        positions = encode(variables, cells)
    except ValueError as error:
        raise ValueError(
            f"The labels do not match the states of {listing(names)}. {error}"
        ) from None
    if (wrong := (positions < 0).any(axis=1) | pd.DataFrame(positions).duplicated()).any():
        raise ValueError(
            f"Expected each label to be states of {listing(names)}, once, got "
            f"{labels[int(wrong.argmax())]!r}."
        )
    return positions


def _listed(side: Side) -> list[Variable] | None:
    return None if side is None else [side] if isinstance(side, Variable) else list(side)


def _cells(labels: pd.Index) -> pd.DataFrame:
    """A column for each level. pandas has turned the state None into NaN, which is undone."""
    cells = labels.to_frame(index=False)
    return cells.astype(object).where(cells.notna(), None)


def _only_numbers(labels: pd.Index) -> bool:
    return (
        labels.names == [None] and labels.tolist() == [*range(len(labels))] and labels.dtype != bool
    )


def _named(labels: pd.Index, prefix: str) -> list[Variable] | None:
    """A variable for each level of the labels, with its states in the order that they show."""
    if _only_numbers(labels):
        return None
    variables, cells = [], _cells(labels)
    for level, name in enumerate(labels.names):
        states = [*map(as_state, cells.iloc[:, level].unique())]
        if states[-1:] == ["All"]:
            raise ValueError(
                "Expected a table without totals, got the label 'All'. If that is a state, pass "
                "the variables as inputs= and outputs=."
            )
        variables.append(Variable(f"{prefix}{level + 1}" if name is None else name, states))
    return variables


def _frame_of_cpd(cpd: Any) -> pd.DataFrame:
    levels = [pd.Index(cpd.state_names[name], name=name, dtype=object) for name in cpd.variables]
    probs = finite(cpd.get_values(), "probabilities").T
    totals = probs.sum(axis=1, keepdims=True)
    # Files round their probabilities, as in three times 0.333.
    probs /= np.where(np.abs(totals - 1) <= 2e-3, totals, 1)
    return pd.DataFrame(
        probs, pd.MultiIndex.from_product(levels[1:]) if levels[1:] else None, levels[0]
    )

"""One node's conditional distribution as a Pyro module, from and to a CPD of pgmpy.

pgmpy is imported only when a CPD has arrived, so that users of networks do not wait for it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pyro.distributions import constraints
from pyro.nn import PyroParam
from pyro.ops.indexing import Vindex
from torch import Tensor

from sbn_adapters.pyro.scope import ScopedModule
from sbn_pgm.model.backend import to_numpy

__all__ = ["CPDModule", "LogisticModule", "TableModule", "cpd_module"]

_LOG_ZERO = -1000.0
"""Its exponential is exactly 0, but unlike −∞ it does not turn into NaN under weight decay."""


class CPDModule(ScopedModule):
    """Parameters that start from those of the CPD `source`."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.source = source
        self._start: list[Tensor] = []

    def values(self) -> list[Tensor]:
        """The parameters. A run reads them before its plate, where a prior may draw them."""
        raise NotImplementedError

    def logits(self, values: Sequence[Tensor], parents: Sequence[Tensor]) -> Tensor:
        """[..., states], from `values()` and the positions of the parents, which broadcast."""
        raise NotImplementedError

    def current(self) -> Any:
        """A CPD with the current parameters: a copy of `source`, if they have not changed."""
        values = [value.detach().cpu() for value in self.values()]
        if all(map(torch.equal, values, self._start)):
            return self.source.copy()
        states = {name: self.source.state_names[name] for name in self.source.variables}
        return self._cpd(states, *(to_numpy(value.double()) for value in values))

    def _cpd(self, states: dict[Any, Any], *values: Any) -> Any:
        raise NotImplementedError

    def _remember_start(self) -> None:
        self._start = [value.detach().cpu().clone() for value in self.values()]

    def extra_repr(self) -> str:
        return repr(self.source.variable)


class TableModule(CPDModule):
    """A table. Its parameter `probs` is [first parent's states, …, own states]; zeros stay 0."""

    def __init__(self, source: Any) -> None:
        from sbn_adapters.pgmpy.tables import check_columns, values_of

        super().__init__(source)
        check_columns(source)
        table = torch.tensor(np.moveaxis(values_of(source), 0, -1)).contiguous()
        self.probs: Any = PyroParam(table, constraint=constraints.simplex)
        self.probs_unconstrained.data.clamp_(min=_LOG_ZERO)
        self._remember_start()

    def values(self) -> list[Tensor]:
        return [self.probs]

    def logits(self, values: Sequence[Tensor], parents: Sequence[Tensor]) -> Tensor:
        # The zeros are kept out of the logarithm, whose infinite slope would make gradients NaN.
        zeros = values[0] == 0
        logs = values[0].masked_fill(zeros, 1).log().masked_fill(zeros, -torch.inf)
        return Vindex(logs)[(..., *parents, slice(None))] if parents else logs

    def _cpd(self, states: dict[Any, Any], *values: Any) -> Any:
        from sbn_adapters.pgmpy.tables import plain_cpd

        return plain_cpd(states, values[0].reshape(-1, values[0].shape[-1]).T)


class LogisticModule(CPDModule):
    """A `SigmoidCPD` or `SoftmaxCPD`, with the parameters `weights` and `bias`.

    `bias` is [logits], where a sigmoid has one logit and a softmax one for each state. `weights` is
    [rows, logits]. Each parent in turn has a row for each state, or a single row for its second
    state if the CPD gives it only that.
    """

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        bias = np.atleast_1d(source.bias)
        rows = [np.reshape(own, (-1, len(bias))) for own in source.weights.values()]
        self._rows = [len(own) for own in rows]
        self.weights: Any = PyroParam(torch.tensor(np.vstack([np.empty((0, len(bias))), *rows])))
        self.bias: Any = PyroParam(torch.tensor(bias))
        self._remember_start()

    def values(self) -> list[Tensor]:
        return [self.weights, self.bias]

    def logits(self, values: Sequence[Tensor], parents: Sequence[Tensor]) -> Tensor:
        weights, logits = values
        sizes = self.source.cardinality[1:]
        for rows, parent, size in zip(weights.split(self._rows, -2), parents, sizes, strict=True):
            per_state = rows.shape[-2] == size
            term = (
                Vindex(rows)[..., parent, :] if per_state else rows[..., 0, :] * parent[..., None]
            )
            logits = logits + term
        sigmoid = np.ndim(self.source.bias) == 0
        return torch.nn.functional.pad(logits, (1, 0)) if sigmoid else logits

    def _cpd(self, states: dict[Any, Any], *values: Any) -> Any:
        source, parts = self.source, np.split(values[0], np.cumsum(self._rows, dtype=int))
        weights = {
            parent: rows.reshape(np.shape(before))
            for (parent, before), rows in zip(source.weights.items(), parts, strict=False)
        }
        bias = values[1].reshape(np.shape(source.bias))
        cpd = type(source)(source.variable, weights, bias, states)
        cpd.layer = source.layer
        return cpd


def cpd_module(cpd: Any) -> CPDModule:
    """The module for a CPD, which keeps weights as weights."""
    from sbn_adapters.pgmpy.cpd import has_weights

    return LogisticModule(cpd) if has_weights(cpd) else TableModule(cpd)

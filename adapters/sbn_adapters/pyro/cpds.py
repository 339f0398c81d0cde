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
from sbn_pgm.model.arrays import Floats

__all__ = ["LogisticModule", "TableModule", "cpd_module"]

_LOG_ZERO = -1000.0
"""Its exponential is exactly 0, but unlike −∞ it does not turn into NaN under weight decay."""


class _CPDModule(ScopedModule):
    """Parameters that start from those of the CPD `source`."""

    def __init__(self, source: Any, **parameters: Any) -> None:
        self._states = {name: source.state_names[name] for name in source.variables}
        shapes = [parameter.init_value.shape for parameter in parameters.values()]
        super().__init__("", [self._states, *map(tuple, shapes)], **parameters)
        self.source = source

    def extra_repr(self) -> str:
        return repr(self.source.variable)


class TableModule(_CPDModule):
    """A table. Its parameter `probs` has an axis for each parent and the node; zeros stay 0."""

    def __init__(self, source: Any) -> None:
        from sbn_adapters.pgmpy.tables import check_columns, values_of

        check_columns(source)
        table = torch.tensor(np.moveaxis(values_of(source), 0, -1)).contiguous()
        super().__init__(source, probs=PyroParam(table, constraint=constraints.simplex))
        self.probs_unconstrained.data.clamp_(min=_LOG_ZERO)

    def logits(self, values: Sequence[Tensor], parents: Sequence[Tensor]) -> Tensor:
        """[..., states], from `values()` and the positions of the parents, which broadcast."""
        # The zeros are kept out of the logarithm, whose infinite slope would make gradients NaN.
        zeros = values[0] == 0
        logs = values[0].masked_fill(zeros, 1).log().masked_fill(zeros, -torch.inf)
        return Vindex(logs)[(..., *parents, slice(None))] if parents else logs

    def as_cpd(self, probs: Floats) -> Any:
        """The CPD with this parameter."""
        from sbn_adapters.pgmpy.tables import plain_cpd

        return plain_cpd(self._states, probs.reshape(-1, probs.shape[-1]).T)


class LogisticModule(_CPDModule):
    """A `SigmoidCPD` or `SoftmaxCPD`, with the parameters `weights` and `bias`.

    `bias` is [logits], where a sigmoid has one logit and a softmax one for each state. `weights` is
    [rows, logits]. Each parent in turn has a row for each state, or a single row for its second
    state if the CPD gives it only that.
    """

    def __init__(self, source: Any) -> None:
        bias = np.atleast_1d(source.bias)
        rows = [np.reshape(weights, (-1, len(bias))) for weights in source.weights.values()]
        weights = torch.tensor(np.vstack([np.empty((0, len(bias))), *rows]))
        super().__init__(source, weights=PyroParam(weights), bias=PyroParam(torch.tensor(bias)))
        self._rows = [*map(len, rows)]

    def logits(self, values: Sequence[Tensor], parents: Sequence[Tensor]) -> Tensor:
        """As `TableModule.logits`."""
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

    def as_cpd(self, stacked: Floats, bias: Floats) -> Any:
        """The CPD with these parameters."""
        source, parts = self.source, np.split(stacked, np.cumsum(self._rows, dtype=int))
        weights = {
            parent: rows.reshape(np.shape(before))
            for (parent, before), rows in zip(source.weights.items(), parts, strict=False)
        }
        bias = bias.reshape(np.shape(source.bias))
        return type(source)(source.variable, weights, bias, self._states)


def cpd_module(cpd: Any) -> LogisticModule | TableModule:
    """The module for a CPD, which keeps weights as weights."""
    from sbn_adapters.pgmpy.cpd import has_weights

    return LogisticModule(cpd) if has_weights(cpd) else TableModule(cpd)

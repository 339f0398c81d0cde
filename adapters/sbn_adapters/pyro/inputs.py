"""The inputs of a network in a Pyro model: their sites, and the features that they stand for.

The features are computed here again, in torch, so that `cross_check` has a second opinion on them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from sbn_adapters.pyro.sites import Run, check_enumerated
from sbn_pgm.model import Network, Prior, Real
from sbn_pgm.model.prior import impossible

__all__ = ["InputSites"]


class InputSites:
    """Sample statements for the inputs of `net`, under the site names `names`."""

    def __init__(self, net: Network, names: Sequence[str]) -> None:
        self.net, self.names = net, names
        encoding = net.encoding
        widths = encoding.widths[encoding.owners]
        self._plain = bool((encoding.widths == 1).all())
        self._owners, self._ranks, self._place_values, self._single = (
            torch.tensor(array, device="cpu")
            for array in (
                encoding.owners,
                encoding.ranks,
                2.0 ** (0 * widths if encoding.one_hot else widths - 1 - encoding.ranks),
                widths == 1,
            )
        )

    def units(self, run: Run, x: Tensor | None, like: Tensor) -> list[Tensor]:
        """A site for every input, and the value of each feature as a tensor of its own."""
        values = self._values(run, x, like, every_input=True)
        return [
            feature
            for value, own in zip(values, self.net.encoding.slices, strict=True)
            for feature in self._spell(value[..., None], own).unbind(-1)
        ]

    def layer(self, run: Run, x: Tensor | None, like: Tensor) -> Tensor:
        """A site for each input that must be drawn, and all features, [..., features]."""
        if not self.names:
            return like.new_zeros(0)
        if x is None or x.isnan().any():
            values = self._values(run, x, like, every_input=False)
            check_enumerated(*(value.shape for value in values))
            x = torch.stack(torch.broadcast_tensors(*values), dim=-1)
        return x if self._plain else self._spell(x[..., self._owners], slice(None))

    def _spell(self, values: Tensor, features: slice) -> Tensor:
        """Some features, from the value of each one's input."""
        if self._plain:
            return values
        if self.net.encoding.one_hot:
            spelt = (values == self._ranks[features].to(values)).to(values)
        else:
            spelt = values.detach() // self._place_values[features].to(values) % 2
        return torch.where(self._single[features].to(values.device), values, spelt)

    def _values(self, run: Run, x: Tensor | None, like: Tensor, every_input: bool) -> list[Tensor]:
        """The value of each input. Those that `x` leaves open follow the prior, given the rest."""
        net, values = self.net, []
        if x is None:
            net.discrete_inputs("Pass x: the network has no prior to draw them from.")
            x = like.new_full([len(net.inputs)], torch.nan)
        is_open = x.isnan().reshape(x.shape[:-1].numel(), -1).any(0).tolist()
        if any(is_open):
            prior = _ChainRule(net.compact_prior, x[..., np.flatnonzero(~net.encoding.is_real)])
        columns = np.cumsum(~net.encoding.is_real) - 1
        for place, (variable, name) in enumerate(zip(net.inputs, self.names, strict=True)):
            value = x[..., place]
            if is_open[place]:
                states = prior.distribution(columns[place])
                # Pyro cannot enumerate a single state, whose axis would look like broadcasting.
                only = value.new_zeros(()).long() if states.logits.shape[-1] == 1 else None
                value = run.sample(name, states, only, enumerate="parallel")
                prior.record(columns[place], value)
            elif every_input:
                # Given inputs are sites so that graphs show them, but have log probability 0.
                value = run.sample(name, *_certain(value, variable))
            values.append(value.to(like.dtype))
        return values


class _ChainRule:
    """p(an input | the given inputs and those drawn before it), for each row.

    Every prior is a mixture whose components have independent inputs: a listed combination is a
    component with certain inputs. So it is enough to keep each row's log weight of each component.
    `given` is [..., discrete inputs], with NaN for the open ones.
    """

    def __init__(self, prior: Prior, given: Tensor) -> None:
        self.given = given
        self.independent, share = prior.tree.marginals(), prior.share
        self.listed = prior if share else None
        listed = np.empty(0) if self.listed is None else share * self.listed.probs
        self.log_weights = given.new_tensor(np.r_[1 - share, listed]).log()
        """[..., components], the independent component first."""
        for column, values in enumerate(given.unbind(-1)):
            if (seen := ~values.isnan()).any():
                self._weigh(column, values.nan_to_num(), seen)
        if (ruled_out := self.log_weights.isneginf().all(-1) & given.isnan().any(-1)).any():
            row = enumerate(given[ruled_out][0].tolist())
            raise impossible(prior.variables, {i: int(k) for i, k in row if not np.isnan(k)})

    def distribution(self, column: int) -> Any:
        """The distribution of one input. In the rows that give it, that state is certain."""
        # Enumeration also visits impossible values, after which no component has any weight.
        # Any distribution serves there.
        weights = self.log_weights.softmax(-1).nan_to_num(1.0)
        probs, given = weights @ self._table(column), self.given[..., column, None]
        states = torch.arange(probs.shape[-1], device=given.device)
        # Logits, since Categorical clamps probabilities away from 0.
        return dist.Categorical(logits=torch.where(given.isnan(), probs, given == states).log())

    def record(self, column: int, value: Tensor) -> None:
        """Condition the later inputs on the value that this one took."""
        if self.listed is not None:
            check_enumerated(self.log_weights.shape, (*value.shape, 1))
            self._weigh(column, value, self.given[..., column].isnan())

    def _weigh(self, column: int, value: Tensor, rows: Tensor) -> None:
        logs = self._table(column).log().T[value.long()]
        self.log_weights = self.log_weights + torch.where(rows[..., None], logs, 0)

    def _table(self, column: int) -> Tensor:
        """p(state | component), components × states."""
        table = self.independent[column][None]
        if self.listed is not None:
            certain = self.listed.positions[:, [column]] == np.arange(table.shape[1])
            table = np.vstack([table, certain])
        return self.given.new_tensor(table)


def _certain(value: Tensor, variable: Any) -> tuple[Any, Tensor]:
    """A distribution that is sure of `value`, and the value as its site holds it."""
    if isinstance(variable, Real):
        return dist.Delta(value), value
    states = torch.arange(variable.size, device=value.device)
    return dist.Categorical(logits=(value[..., None] == states).to(value).log()), value.long()

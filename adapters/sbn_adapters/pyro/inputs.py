"""The sample statements of a network's missing inputs, which follow its prior."""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.ops.indexing import Vindex
from torch import Tensor

from sbn_adapters.pyro.arguments import joined
from sbn_adapters.pyro.sites import Run, check_enumerated
from sbn_adapters.pyro.states import held
from sbn_pgm.model import Prior
from sbn_pgm.model.arrays import distinct_rows
from sbn_pgm.model.backend import to_numpy
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.gaussian import FARTHEST
from sbn_pgm.model.prior import impossible
from sbn_pgm.model.tree import ROOT

__all__ = ["OpenInputs"]


class OpenInputs:
    """p(an open input | the given inputs and those drawn before it), for each row of `x`.

    The prior is a mixture. Its components are the tree under each combination of its latent nodes,
    and the listed combinations. Within the tree an input needs only its parent, once the given
    inputs have been passed up to it. So it is enough to keep each row's weight of each component.
    """

    def __init__(self, prior: Prior, x: Tensor, is_real: Any) -> None:
        self.prior, self.x, self._values = prior, x, list(x.unbind(-1))
        self._discrete, self._reals = np.flatnonzero(~is_real), np.flatnonzero(is_real)
        rows, tree = to_numpy(x).reshape(-1, len(is_real)).astype(np.float64), prior.tree
        positions = np.nan_to_num(rows[:, ~is_real], nan=MISSING).astype(np.int64)
        sizes = [table.shape[1] for table in tree.tables[len(prior.variables) :]]
        self._latent = latent = np.array(list(product(*map(range, sizes))), dtype=np.int64)
        cases = np.hstack([positions.repeat(len(latent), 0), np.tile(latent, (len(rows), 1))])
        in_tree, self._likelihoods = tree.upward(cases)
        in_tree = in_tree.reshape(len(rows), -1)
        if (of_reals := prior.log_likelihoods(rows[:, is_real])) is not None:
            in_tree += of_reals[:, latent[:, -1]]
        listed = np.tile(prior.share * prior.probs, (len(rows), 1))
        for cells, states in zip(positions.T[..., None], prior.positions.T, strict=True):
            listed *= (cells == states) | (cells == MISSING)
        with np.errstate(divide="ignore"):
            logs = np.hstack([in_tree + np.log1p(-prior.share), np.log(listed)])
        ruled_out = np.isneginf(logs).all(axis=1) & np.isnan(rows).any(axis=1)
        for row in positions[ruled_out]:
            raise impossible(prior.variables, {i: k for i, k in enumerate(row) if k != MISSING})
        self._logs = x.new_tensor(logs).reshape(*x.shape[:-1], -1)
        """The log weight of each component, [..., components]."""

    def sample(self, run: Run, names: Sequence[str]) -> list[Tensor]:
        """A site for each open input, under its name. Returns the values of all inputs."""
        values = list(self._values)
        for place, states in chain(self._of_discrete(), self._of_reals()):
            name, is_real = names[place], place in self._reals
            value = run.sample(name, run.guided(states)) if is_real else run.node(name, states)
            values[place] = value.to(self.x.dtype)
            # An intervention on one input says nothing of the others.
            self._values[place] = run.messages.get(run.prefix + name, {"value": value})["value"]
        return values

    def _of_discrete(self) -> Iterator[tuple[int, Any]]:
        """The place and the distribution of each open discrete input, parents first. Each must be
        drawn before the next is asked for."""
        tree, count, x = self.prior.tree, len(self._discrete), self.x
        for node in (node for node in tree.order if node < count and node in self._likelihoods):
            place, parent = int(self._discrete[node]), int(tree.parents[node])
            table = x.new_tensor(tree.posterior(node, self._likelihoods[node]))
            table = table.reshape(*x.shape[:-1], len(self._latent), *table.shape[1:])
            state = x.new_tensor(0 if parent < count else self._latent[:, parent - count])
            if ROOT < parent < count:
                state = self._values[self._discrete[parent]][..., None]
            table = Vindex(table)[..., state.long(), :]
            listed = x.new_tensor(self.prior.positions[:, [node]] == np.arange(table.shape[-1]))
            from_tree, from_list = self._weights().tensor_split([len(self._latent)], dim=-1)
            probs = (from_tree[..., None] * table).sum(-2) + from_list @ listed
            cells = x[..., place].nan_to_num(MISSING).long()
            yield place, held(dist.Categorical(logits=probs.log()), cells)
            if self._logs.shape[-1] > 1:
                value = self._values[place].long()
                check_enumerated(self._logs.shape, (*value.shape, 1))
                parts = Vindex(table)[..., value[..., None]], listed.T[value]
                self._weigh(place, joined(parts).log())

    def _of_reals(self) -> Iterator[tuple[int, Any]]:
        """The same for the real inputs: a mixture of normals, which is sharp at a given value."""
        normal, x = self.prior.reals, self.x
        seen = to_numpy(~x[..., self._reals].isnan()).reshape(x.shape[:-1].numel(), -1)
        for column in np.flatnonzero(~seen.all(axis=0)):
            assert normal is not None
            covariance = np.eye(seen.shape[1]) if normal.covariance is None else normal.covariance
            # Each pattern of gaps has its own regression of this input on those that are known.
            first, patterns = distinct_rows(seen)
            slopes = np.zeros(seen[first].shape)
            for row, known in zip(slopes, seen[first], strict=True):
                if not known[column]:
                    block = covariance[np.ix_(known, known)]
                    row[known] = np.linalg.solve(block, covariance[known, column])
            variances = covariance[column, column] - slopes @ covariance[column]
            centres, scales = map(x.new_tensor, (normal.centres, normal.scales))
            groups = self._latent[:, -1] if self.prior.is_coupled else [0]
            shifts = x.new_tensor(normal.shifts[groups])
            values = joined([self._values[place][..., None] for place in self._reals])
            z = ((values.nan_to_num() - centres) / scales).clamp(-FARTHEST, FARTHEST)
            by_row = x.new_tensor(slopes[patterns]).reshape(*x.shape[:-1], -1)
            means = shifts[:, column] + (z * by_row).sum(-1, keepdim=True) - by_row @ shifts.T
            spreads = x.new_tensor(variances[patterns]).reshape(*x.shape[:-1], 1).sqrt()
            given = x[..., [place := int(self._reals[column])]]
            parts = dist.Normal(
                (centres[column] + scales[column] * means).where(given.isnan(), given),
                (scales[column] * spreads).where(given.isnan(), torch.finfo(x.dtype).eps ** 2),
            )
            if self.prior.is_coupled:
                weights, _ = torch.broadcast_tensors(self._weights(), parts.loc)
                parts = parts.expand(weights.shape)
                states: Any = dist.MixtureSameFamily(dist.Categorical(logits=weights.log()), parts)
            else:
                states = dist.Normal(parts.loc[..., 0], parts.scale[..., 0])
            yield place, states.mask(given[..., 0].isnan())
            if self.prior.is_coupled:
                self._weigh(place, parts.log_prob(self._values[place][..., None]))
            seen[:, column] = True

    def _weights(self) -> Tensor:
        # Enumeration also visits impossible values, after which no component has any weight.
        # Any distribution serves there.
        return self._logs.softmax(-1).nan_to_num(1.0)

    def _weigh(self, place: int, logs: Tensor) -> None:
        """Add each component's log probability of the draw, in the rows that made one."""
        self._logs = self._logs + logs.where(self.x[..., [place]].isnan(), 0)

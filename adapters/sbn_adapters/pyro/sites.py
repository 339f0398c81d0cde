"""The sample statements of one run of a model: its plate of rows, and its missing cells."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from traceback import walk_stack
from typing import Any

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import infer
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _PYRO_STACK, get_plates
from torch import Tensor

from sbn_adapters.pyro.arguments import Columns, broadcast_shapes, refuse_jit
from sbn_adapters.pyro.states import Guided, held
from sbn_pgm.errors import TooLargeError, listing
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import MISSING, check_table_size

__all__ = [
    "MAX_AXES",
    "PARTICLE_PLATES",
    "Run",
    "check_enumerated",
    "depth_first",
    "plates_shape",
    "site_names",
    "unused_name",
]

PARTICLE_PLATES = ("num_particles_vectorized", "_num_predictive_samples")
"""The plates that Pyro's losses and `Predictive` put around a model to repeat it."""
MAX_AXES = 62
"""A tensor has at most 64 axes, of which the rows and a site's states take one each."""
_MAX_SEPARATE_AXES = 20
"""With more latent sites than this they share tensor axes, of which some devices allow only 25."""
_POSTERIOR_CALLS: tuple[Callable[..., Any], ...] = (
    infer.discrete._sample_posterior,
    infer.TraceEnum_ELBO.compute_marginals,
    infer.TraceEnum_ELBO.sample_posterior,
)
"""Pyro's calls that give each row's posterior by enumeration."""
_UNFIT_CALLS = (
    infer.EnergyDistance._get_traces,
    infer.Trace_MMD._differentiable_loss_parts,
    infer.TracePredictive._traces,
)
_ADVICE = "Use Trace_ELBO or Predictive with module.guide, or the network's distribution."


def site_names(variables: Sequence[object]) -> list[str]:
    """The variables' names as text, which Pyro needs."""
    names = [str(name) for name in variables]
    if len(set(names)) < len(names):
        raise ValueError(f"Expected names that differ as text, got {listing(names)}.")
    return names


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, with as many underscores after it as keep it out of `taken`."""
    while name in taken:
        name += "_"
    return name


def depth_first(parents: dict[int, list[int]]) -> list[int]:
    """The nodes, each as soon after its parents as may be, so that few are needed at a time."""
    return list(nx.dfs_postorder_nodes(nx.DiGraph(parents)))


def check_enumerated(*shapes: Sequence[int]) -> None:
    """Refuse to broadcast enumerated values to a table that would exhaust the memory."""
    check_table_size(broadcast_shapes(*shapes).numel(), "One table of Pyro's enumeration", _ADVICE)


class Run(Messenger):
    """One call of a model. `prefix` goes before the name of every site and of the plate."""

    def __init__(self, prefix: str, device: torch.device) -> None:
        refuse_jit()
        self._callers = {id(frame.f_code) for frame, _ in walk_stack(sys._getframe())}
        if self.is_called_by(*_UNFIT_CALLS):
            raise NotImplementedError(
                "EnergyDistance and Trace_MMD need sites that can be reparameterised, and "
                f"TracePredictive gives a row the hidden units of another. {_ADVICE}"
            )
        self.prefix, self.device = prefix, device
        self.enumerates = any(isinstance(handler, EnumMessenger) for handler in _PYRO_STACK)
        self.values: dict[str, Tensor] = {}
        """The value of each site so far, under its name without the prefix."""
        self.messages: dict[str, Any] = {}
        """Pyro's record of each. Under `pyro.do` it has the value that was not intervened on."""
        self.observed: Tensor | None = None
        """The positions in the batch's table of observations, with −1 for a gap."""
        self.draws: dict[str, Tensor] | None = None
        """The values of the weights that have a prior, if this run is not to draw them."""
        self._all_observed: Tensor | None = None
        self._marks: dict[str, Any] = {}

    @contextmanager
    def plate(
        self,
        name: str,
        arguments: Mapping[Columns, Any],
        rows: int | None,
        subsample_size: int | None,
    ) -> Iterator[list[Tensor | None]]:
        """Enter the plate of rows, at dim −1, and yield each table's rows of the current batch.

        Args:
            name: The plate's name.
            arguments: The columns and the table of each: [..., rows, variables], or [variables]
                for a single case that needs no plate, or None. The last holds observations.
            rows: The number of rows, if the caller gave one.
            subsample_size: The rows in a batch, by default those that the guide chose, or all.
        """
        tables = [
            None if cells is None else columns.tensor(cells, self.device)
            for columns, cells in arguments.items()
        ]
        self._all_observed = tables[-1]
        shapes = [table.shape[:-1] for table in tables if table is not None]
        shapes += [] if rows is None else [torch.Size([checked_integer("rows", rows, 1)])]
        if len({shape[-1:] for shape in shapes}) > 1 or any(0 in shape for shape in shapes):
            raise ValueError(
                f"Expected one number of rows, at least 1, got {[*map(tuple, shapes)]}."
            )
        shape = max(shapes, key=len, default=torch.Size())
        context: AbstractContextManager[Any] = nullcontext()
        if shape and not _in_users_plate(shape, tables[-1] is not None):
            context, batch = self._new_plate(self.prefix + name, shape[-1], subsample_size)
            tables = [None if table is None else table.index_select(-2, batch) for table in tables]
        elif subsample_size is not None:
            raise ValueError(
                "Expected rows, and no plate of yours around them, for subsample_size to draw from."
            )
        if tables[-1] is not None:
            self.observed = [*arguments][-1].positions(tables[-1])
        with context, self:
            yield tables

    @cached_property
    def filled(self) -> Any:
        """Which observations are filled, in all rows, so that every batch has the same sites."""
        if (table := self._all_observed) is None:
            return np.zeros((1, 0), dtype=bool)
        return (table >= 0).reshape(-1, table.shape[-1]).cpu().numpy()

    def walk(self, parents: Mapping[str, Sequence[str]]) -> Iterator[str]:
        """Yield the name of each site in turn, for the caller to sample.

        `pyro.markov` frees the axis of an enumerated site a fixed number of steps later. This sets
        the marks that it leaves, so as to free the axis after the site's last child.
        """
        if not self.enumerates or len(parents) - self.filled.all(0).sum() <= _MAX_SEPARATE_AXES:
            yield from parents
            return
        children_to_come = Counter(parent for names in parents.values() for parent in names)
        holding: list[str] = []
        for name in parents:
            if len(holding) >= MAX_AXES:
                raise TooLargeError(
                    f"Pyro's enumeration would need over {MAX_AXES} tensor axes. {_ADVICE}"
                )
            scope = Counter(self.prefix + holder for holder in holding)
            self._marks = {"_markov_scope": scope, "_markov_depth": 1}
            yield name
            # A site has no axis of this run if it was observed or came from a guide.
            marks = self.messages[self.prefix + name]["infer"]
            holding += [name] * ("_enumerate_dim" in marks and marks.get("_markov_scope") is scope)
            children_to_come.subtract(parents[name])
            holding = [holder for holder in holding if children_to_come[holder]]

    def sample(self, name: str, states: Any, observed: Tensor | None = None) -> Tensor:
        """A sample statement. If Pyro can enumerate the site, it is marked for that."""
        marks: Any = self._marks
        if states.has_enumerate_support:
            marks = marks | {"enumerate": "parallel"}
        self.values[name] = pyro.sample(self.prefix + name, states, obs=observed, infer=marks)
        return self.values[name]

    def guided(self, states: Any) -> Any:
        """`states`, for a latent site that Pyro cannot enumerate."""
        return Guided(states, True) if self.enumerates else states

    def factor(self, name: str, logs: Tensor) -> None:
        """As `pyro.factor`, which takes no marks."""
        unit, marks = dist.Unit(logs), self._marks | {"is_auxiliary": True}
        pyro.sample(self.prefix + name, unit, obs=unit.sample(), infer=marks)  # type: ignore[arg-type]

    def deterministic(self, name: str, value: Tensor) -> None:
        """Record a vector that follows from other sites."""
        self.values[name] = pyro.deterministic(self.prefix + name, value, event_dim=1)

    def node(
        self, name: str, states: Any, column: Any = None, is_parent: bool = True, event_dim: int = 0
    ) -> Tensor:
        """The site of a node, or of a vector of them, that is observed in the filled cells of its
        `column` or columns.

        With gaps in a node that `is_parent`, the site holds the filled cells for certain, and a
        factor has their probability. Pyro's own `obs_mask` does the like, but cannot be enumerated.

        In a node without children, masking the gaps is the same as summing them out. They are
        filled with draws, which add nothing to any loss.
        """
        if not event_dim and states.param_shape[len(states.batch_shape) :] == (1,):
            # Pyro cannot enumerate a single state, whose axis would look like broadcasting.
            return self.sample(name, states, states.logits.new_zeros(()).long())
        if self.observed is None or column is None:
            states = states.to_event(event_dim)
            is_guided = event_dim and self.observed is not None
            return self.sample(name, self.guided(states) if is_guided else states)
        cells = self.observed[..., column]
        has_gaps = not (seen := cells != MISSING).all()
        is_latent = is_parent and not self.filled[:, column].all()
        if is_latent or (has_gaps and not event_dim and self.is_called_by(*_POSTERIOR_CALLS)):
            latent = held(states, cells).to_event(event_dim)
            value = self.sample(name, self.guided(latent) if event_dim else latent)
            scored = cells.where(seen, value if event_dim else 0)
            self.factor(f"{name}/observed", states.mask(seen).to_event(event_dim).log_prob(scored))
            return value
        if has_gaps:
            shape = broadcast_shapes(states.batch_shape, plates_shape() + (1,) * event_dim)
            cells = cells.where(seen, states.expand(shape).sample().long())
            states = states.mask(seen)
        return self.sample(name, states.to_event(event_dim), cells)

    def _pyro_post_sample(self, msg: Any) -> None:
        self.messages[msg["name"]] = msg
        is_summed = "_enumerate_dim" in msg["infer"] and not msg["infer"].get("num_samples")
        if is_summed and self.is_called_by(infer.TraceTMC_ELBO._get_trace):
            raise NotImplementedError(
                "TraceTMC_ELBO counts an enumerated site twice. Use TraceEnum_ELBO, or Trace_ELBO "
                "with module.guide."
            )

    def is_called_by(self, *functions: Callable[..., Any]) -> bool:
        """Whether one of Pyro's `functions` is running the model.

        Only the call stack tells: `compute_marginals`, for one, uses the very handlers of a loss.
        """
        return any(id(function.__code__) in self._callers for function in functions)

    def _new_plate(
        self, name: str, rows: int, subsample_size: int | None
    ) -> tuple[AbstractContextManager[Any], Tensor]:
        """The plate, and the numbers of the rows in its batch."""
        if subsample_size is not None:
            subsample_size = min(checked_integer("subsample_size", subsample_size, 1), rows)
            # A batch stands for all rows in a loss, but not in an answer for each row.
            if self.is_called_by(infer.predictive._predictive, *_POSTERIOR_CALLS):
                subsample_size = None
        lone = torch.zeros(1, dtype=torch.long, device=self.device) if rows == 1 else None
        plate = pyro.plate(name, rows, subsample_size, lone, dim=-1, device=str(self.device))
        # `compute_marginals` fails on a plate of size 1, so enumeration does without it. If a guide
        # has the plate too, which shows in its indices being replayed, the model must keep it.
        if plate.indices is lone and self.enumerates:
            return nullcontext(), plate.indices
        return plate, torch.as_tensor(plate.indices, device=self.device)


def _in_users_plate(shape: torch.Size, observed: bool) -> bool:
    """Whether the caller has put the rows in a plate, as in `with plate as i: model(x[i])`.

    Such a plate at another dim than −1 would score every row once for each of its indices.
    """
    for frame in get_plates():
        if frame.dim is None or frame.size != shape[-1] or frame.name in PARTICLE_PLATES:
            continue
        if frame.dim == -1:
            return True
        subsampled = frame.full_size not in (None, frame.size)
        if len(shape) < -frame.dim and frame.size > 1 and (observed or subsampled):
            raise ValueError(
                f"The plate {frame.name!r} at dim {frame.dim} is as long as the {frame.size} rows, "
                "and would count each of them that many times. To draw batches, pass all rows and "
                "subsample_size, or put your plate at dim=-1. To repeat the rows on purpose, "
                "expand them along that dim."
            )
    return False


def plates_shape() -> tuple[int, ...]:
    """The batch shape that the enclosing plates give every site."""
    sizes = {frame.dim: max(frame.size, 1) for frame in get_plates() if frame.dim is not None}
    return tuple(sizes.get(dim, 1) for dim in range(min(sizes, default=0), 0))

"""The sample statements of one run of a model: its plate of rows, and its missing cells."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _PYRO_STACK, InferDict, get_plates
from torch import Tensor
from torch.nn.functional import logsigmoid

from sbn_adapters.pyro.arguments import broadcast_shapes, refuse_jit
from sbn_pgm.errors import listing
from sbn_pgm.model.checks import checked_integer
from sbn_pgm.model.coding import MISSING, check_table_size

__all__ = ["Bernoulli", "Run", "check_enumerated", "is_enumerating", "site_names", "unused_name"]

_PARTICLE_PLATES = ("num_particles_vectorized", "_num_predictive_samples")
"""The plates that Pyro's losses and `Predictive` put around a model to repeat it."""
_CERTAIN_LOGIT = 40.0
"""Past this a unit errs less often than 2^−53, which is finer than a uniform float64 can tell."""
_MANY_DRAWS = 2**13
"""From this many draws on, it pays to look for units that are certain."""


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


def is_enumerating() -> bool:
    """Whether the model is being run by parallel enumeration."""
    return any(isinstance(handler, EnumMessenger) for handler in _PYRO_STACK)


def check_enumerated(*shapes: Sequence[int]) -> None:
    """Refuse to broadcast enumerated values to a table that would exhaust the memory."""
    check_table_size(
        broadcast_shapes(*shapes).numel(),
        "One table of Pyro's enumeration",
        "Use subsample_size, a guide for the latent sites or, for a network, its distribution.",
    )


class Bernoulli(dist.Bernoulli):
    """Pyro's Bernoulli, scoring values of any dtype at the precision of its logits."""

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        if shape.numel() < _MANY_DRAWS:
            return super().sample(sample_shape)
        # Nearly all units of a construction are certain, and need no random number.
        logits = self.logits.detach().expand(shape).flatten()
        uncertain = logits.abs() < _CERTAIN_LOGIT
        if 4 * uncertain.count_nonzero() > len(logits):
            return super().sample(sample_shape)
        values, places = logits.sign().clamp_(min=0), uncertain.nonzero()[:, 0]
        values[places] = logits[places].sigmoid().bernoulli()
        return values.view(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self.logits.dtype)
        if self._validate_args:
            self._validate_sample(value)
        return logsigmoid((2 * value - 1) * self.logits)


class Run:
    """One call of a model. `prefix` goes before the name of every site and of the plate."""

    def __init__(self, prefix: str, device: torch.device) -> None:
        refuse_jit()
        self.prefix, self.device = prefix, device
        self.values: dict[str, Tensor] = {}
        """The value of each site so far, under its name without the prefix."""

    @contextmanager
    def plate(
        self,
        name: str,
        tables: Sequence[Tensor | None],
        rows: int | None,
        subsample_size: int | None,
    ) -> Iterator[list[Tensor | None]]:
        """Enter the plate of rows, at dim −1, and yield each table's rows of the current batch.

        Args:
            name: The plate's name.
            tables: Tensors of shape [..., rows, variables], or [variables] for a single case that
                needs no plate. The last holds observations. Any may be None.
            rows: The number of rows, if the caller gave one.
            subsample_size: The rows in a batch, by default those that the guide chose, or all.
        """
        shapes = [table.shape[:-1] for table in tables if table is not None]
        shapes += [] if rows is None else [torch.Size([checked_integer("rows", rows, 1)])]
        if len({shape[-1:] for shape in shapes}) > 1 or any(0 in shape for shape in shapes):
            raise ValueError(
                f"Expected one number of rows, at least 1, got {[tuple(own) for own in shapes]}."
            )
        shape = max(shapes, key=len, default=torch.Size())
        if shape and not _in_users_plate(shape, tables[-1] is not None):
            context, batch = self._own_plate(self.prefix + name, shape[-1], subsample_size)
            tables = [None if own is None else own.index_select(-2, batch) for own in tables]
        elif subsample_size is None:
            # Outside of every handler, Pyro would warn about each observed site.
            context = Messenger()
        else:
            raise ValueError(
                "Expected rows, and no plate of yours around them, for subsample_size to draw from."
            )
        with context:
            yield list(tables)

    def sample(
        self, name: str, states: Any, observed: Tensor | None = None, **infer: Any
    ) -> Tensor:
        """A sample statement, with `infer` as its options for inference."""
        options = cast(InferDict, infer)
        self.values[name] = pyro.sample(self.prefix + name, states, obs=observed, infer=options)
        return self.values[name]

    def leaf(
        self, name: str, states: Any, positions: Tensor | None, event_dim: int = 0, **infer: Any
    ) -> Tensor:
        """A site without children, which is observed wherever `positions` is not −1.

        Masking such a site is the same as summing it out. Its missing cells are filled with
        draws, which add nothing to any loss, and which `Predictive` and `infer_discrete` return.
        """
        if positions is not None and not (seen := positions != MISSING).all():
            shape = broadcast_shapes(states.batch_shape, _plates_shape() + (1,) * event_dim)
            positions = torch.where(seen, positions, states.expand(shape).sample().long())
            states = states.mask(seen)
        return self.sample(name, states.to_event(event_dim), positions, **infer)

    def _own_plate(
        self, name: str, rows: int, subsample_size: int | None
    ) -> tuple[AbstractContextManager[Any], Tensor]:
        """The plate, and the numbers of the rows in its batch."""
        if subsample_size is not None:
            subsample_size = min(checked_integer("subsample_size", subsample_size, 1), rows)
        lone = torch.zeros(1, dtype=torch.long, device=self.device) if rows == 1 else None
        plate = pyro.plate(name, rows, subsample_size, lone, dim=-1, device=str(self.device))
        # `compute_marginals` fails on a plate of size 1, so enumeration does without it. If a guide
        # has the plate too, which shows in its indices being replayed, the model must keep it.
        if plate.indices is lone and is_enumerating():
            return Messenger(), plate.indices
        return plate, torch.as_tensor(plate.indices, device=self.device)


def _in_users_plate(shape: torch.Size, observed: bool) -> bool:
    """Whether the caller has put the rows in a plate, as in `with plate as i: model(x[i])`.

    Such a plate at another dim than −1 would score every row once for each of its indices.
    """
    for frame in get_plates():
        if frame.dim is None or frame.size != shape[-1] or frame.name in _PARTICLE_PLATES:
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


def _plates_shape() -> tuple[int, ...]:
    """The batch shape that the enclosing plates give every site."""
    sizes = {frame.dim: max(frame.size, 1) for frame in get_plates() if frame.dim is not None}
    return tuple(sizes.get(dim, 1) for dim in range(min(sizes, default=0), 0))

"""A module's parameters in Pyro's global parameter store, in checkpoints, and under priors.

The store hands a module whatever it holds under a parameter's name, and optimisers file their state
under those names too. So a rebuilt module must get its old names, but two live ones never the same.
A name therefore has a checksum of what the parameters mean, and a *slot* that tells apart modules
of one checksum: sbn_1f0c53aa_0.weights. An entry that no module has filed was put there by the
user, as by the store's `load`, and its values are taken over.
"""

import weakref
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count
from typing import Any

import numpy as np
import pyro
import torch
from pyro.nn import PyroModule, PyroParam
from pyro.poutine.messenger import Messenger
from pyro.poutine.plate_messenger import block_plate
from pyro.poutine.runtime import get_plates
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from sbn_adapters.pyro.sites import PARTICLE_PLATES
from sbn_pgm.model.arrays import Floats

__all__ = ["Draws", "ScopedModule"]

Draws = Mapping[str, Tensor]
"""A value for each site of a prior."""

_OWNERS = WeakIdKeyDictionary()
"""For each tensor that a module has filed in the store, a weak reference to that module."""


class ScopedModule(PyroModule):
    """A `PyroModule` whose parameters are its own, and can be restored.

    Args:
        name: Goes before the names of its parameters and of their priors.
        meaning: Arrays and plain values that decide what the parameters mean.
        parameters: The parameters, by name.
    """

    like: Tensor
    """An empty tensor with the module's dtype and device."""

    def __init__(self, name: str, meaning: list[Any], **parameters: PyroParam) -> None:
        super().__init__(name)
        parts = (p.tobytes() if isinstance(p, np.ndarray) else repr(p).encode() for p in meaning)
        self._checksum = zlib.crc32(b"".join(parts))
        self._slot: int | None = None
        self.register_buffer("like", torch.empty(0, dtype=torch.float64), persistent=False)
        for attribute, parameter in parameters.items():
            setattr(self, attribute, parameter)
        self._start = {key: getattr(self, key).detach().cpu().clone() for key in parameters}

    def values(self, prefix: str = "", draws: Draws | None = None) -> list[Tensor]:
        """The parameters. Those with a prior are sampled under `prefix`, or taken from `draws`."""
        if not self._pyro_samples:
            return [getattr(self, name) for name in self._start]
        with ExitStack() as stack:
            stack.enter_context(self._pyro_context)
            # Inside the caller's plate of rows, each row would draw weights of its own.
            if any(f.dim == -1 and f.name not in PARTICLE_PLATES for f in get_plates()):
                stack.enter_context(block_plate(dim=-1))
            stack.enter_context(_Priors(prefix, draws))
            return [self._aligned(name, getattr(self, name)) for name in self._start]

    def changed_values(self, draws: Draws) -> list[Floats] | None:
        """One set of parameters as arrays, or None if they are still those of the start."""
        arrays, starts = [], [start.numpy() for start in self._start.values()]
        for name, value, start in zip(self._start, self.values("", draws), starts, strict=True):
            if value.numel() != start.size:
                raise ValueError(
                    f"Expected one draw of {name!r}, of shape {start.shape}, got shape "
                    f"{tuple(value.shape)}. Pick one: {{k: v[0] for k, v in samples.items()}}."
                )
            arrays.append(value.detach().cpu().double().numpy().reshape(start.shape).copy())
        return None if all(map(np.array_equal, arrays, starts)) else arrays

    def _aligned(self, name: str, value: Tensor) -> Tensor:
        """A parameter or its draws, in the module's dtype and in line with the plates."""
        shape = self._start[name].shape
        if value.shape[-len(shape) :] != shape:
            raise ValueError(
                f"Expected {name!r} of shape {tuple(shape)}, got {tuple(value.shape)}. Write its "
                f"prior as in Normal(0, 1).expand({list(shape)}).to_event({len(shape)})."
            )
        for frame in get_plates():
            # `Predictive` mistakes the axes of saved draws for those of plates.
            if frame.name == PARTICLE_PLATES[1] and value.dim() > len(shape):
                lacking = len(shape) - (frame.dim or 0) - value.dim()
                value = value.unflatten(0, [-1] + [1] * lacking)
        return value.to(self.like)

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_start", ()):
            self._synchronise()
        return super().__getattr__(name)

    def _pyro_get_fullname(self, name: str) -> str:
        if name in self._pyro_samples:
            return super()._pyro_get_fullname(name)
        return f"{self._stem}{self._slot or 0}.{name}"

    @property
    def _stem(self) -> str:
        return f"{self._pyro_name or 'sbn'}_{self._checksum:08x}_"

    def _entries(self) -> dict[str, Tensor]:
        """The module's tensors, under the names of their parameters."""
        return {n.removesuffix("_unconstrained"): t for n, t in self._parameters.items()}  # type: ignore[misc]

    def _synchronise(self) -> None:
        """Take over the values that the user has put in the store, and keep clear of others'."""
        store, entries = pyro.get_param_store()._params, self._entries()
        if all(store.get(self._pyro_get_fullname(n)) is tensor for n, tensor in entries.items()):
            return

        def stored(slot: int | None) -> dict[str, Tensor]:
            keys = {name: f"{self._stem}{slot}.{name}" for name in entries}
            return {name: store[key] for name, key in keys.items() if key in store}

        def is_taken(slot: int) -> bool:
            owners = (_OWNERS[tensor]() for tensor in stored(slot).values() if tensor in _OWNERS)
            return any(owner not in (None, self) for owner in owners)

        if self._slot is None or is_taken(self._slot):
            stem = self._stem
            keys = [key for key in store if key.startswith(stem) and store[key] not in _OWNERS]
            loaded = {int(key.removeprefix(stem).partition(".")[0]) for key in keys}
            if self._slot is None and len(loaded) > 1:
                raise ValueError(
                    f"The parameter store has {len(loaded)} modules of this network, and nothing "
                    "tells which this is. Give each a name in to_pyro, or save their state_dict."
                )
            if self._slot is None and loaded:
                self._slot = loaded.pop()
            elif self._pyro_context.active:
                self._slot = next(s for s in count() if s not in loaded and not is_taken(s))
            else:
                return
        restored = {n: tensor for n, tensor in stored(self._slot).items() if tensor not in _OWNERS}
        for name, tensor in restored.items():
            entries[name].data.copy_(tensor.detach())
        if restored or self._pyro_context.active:
            self._file()

    def _file(self) -> None:
        """Put the module's tensors in the store, in place of whatever has their names."""
        for name, tensor in self._entries().items():
            key, _OWNERS[tensor] = self._pyro_get_fullname(name), weakref.ref(self)
            constraint = self._pyro_params.get(name, [pyro.distributions.constraints.real])[0]
            state: Any = {"params": {key: tensor}, "constraints": {key: constraint}}
            pyro.get_param_store().set_state(state)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._synchronise()
        super()._save_to_state_dict(destination, prefix, keep_vars)
        slot = -1 if self._slot is None else self._slot
        destination[f"{prefix}identity"] = torch.tensor([self._checksum, slot], device="cpu")

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        checksum, slot = map(int, state_dict.pop(f"{prefix}identity", (self._checksum, -1)))
        if checksum != self._checksum:
            raise RuntimeError(
                "Expected a checkpoint of this network, got one with other variables, connections "
                "or margins, whose numbers would mean something else here. Rebuild the module "
                "from the network that the checkpoint started from, with the same train=."
            )
        if slot < 0:
            self._synchronise()
        super()._load_from_state_dict(state_dict, prefix, *rest)
        # A restored optimiser finds its state under the names that the parameters had.
        self._slot = self._slot if slot < 0 else slot
        if self._slot is not None:
            self._file()


class _Priors(Messenger):
    """Puts `prefix` before the names of the priors' sites and, if given `draws`, answers them."""

    def __init__(self, prefix: str, draws: Draws | None) -> None:
        self.prefix, self.draws = prefix, draws

    def _pyro_sample(self, msg: Any) -> None:
        name = msg["name"] = self.prefix + msg["name"]
        msg["stop"] = self.draws is not None
        if self.draws is not None and not msg["is_observed"]:
            if name not in self.draws:
                raise ValueError(
                    f"Expected a value for {name!r}, which has a prior. Pass from_pyro or to_pgmpy "
                    "a trained guide or one draw as values=. In a guide, sample it before calling "
                    "module.guide."
                )
            msg["value"] = torch.as_tensor(self.draws[name])

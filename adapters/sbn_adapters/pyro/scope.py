"""Modules whose parameters never meet another module's in Pyro's global parameter store."""

import uuid
from typing import Any

import pyro
from pyro.nn import PyroModule

__all__ = ["ScopedModule"]


class ScopedModule(PyroModule):
    """A `PyroModule` that files its parameters under a random name of its own.

    The store hands a module whatever it holds under a parameter's name, and Pyro's own naming
    gives equal names to two modules of one class, or to the parts of two outer modules.
    """

    def __init__(self) -> None:
        super().__init__()
        self._scope = _new_scope()

    def _pyro_get_fullname(self, name: str) -> str:
        return f"{self._scope}.{name}"

    def __delattr__(self, name: str) -> None:
        # `load_state_dict(assign=True)` replaces the unconstrained tensor, by way of this method.
        # If the store kept the old one, the next run would put it back.
        stored = self._pyro_get_fullname(name.removesuffix("_unconstrained"))
        if name in self._parameters and stored in (store := pyro.get_param_store()):
            del store[stored]
        super().__delattr__(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_scope": _new_scope()})


def _new_scope() -> str:
    return f"sbn_{uuid.uuid4().hex[:12]}"

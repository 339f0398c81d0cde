"""Using Pyro without a trace in the user's global state, and without depending on it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import pyro
import torch

__all__ = ["isolated"]

_LOCK = threading.RLock()
"""Pyro's handlers and parameter store, and torch's generators, are shared by all threads."""


@contextmanager
def isolated(seed: int | None, device: torch.device | None = None) -> Iterator[None]:
    """An empty parameter store, seeded generators and default modes, for one thread at a time.

    Gradients are on, new tensors are on the CPU, and no outer Pyro handler sees the sites. The
    user's settings come back on any exit.
    """
    # pyro.set_rng_seed would reseed NumPy, and torch.manual_seed every device.
    number = int(np.random.default_rng(seed).integers(2**63))
    cuda = [device] if device is not None and device.type == "cuda" else []
    with _LOCK, ExitStack() as stack:
        # This mode slows every torch call, so it is entered only where it changes something.
        if torch.empty(0).device.type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(pyro.settings.context(module_local_params=False))
        stack.enter_context(pyro.get_param_store().scope())
        if pyro.poutine.runtime.am_i_wrapped():
            stack.enter_context(pyro.poutine.block())
        stack.enter_context(torch.random.fork_rng(cuda, device_type="cuda"))
        torch.default_generator.manual_seed(number)
        if cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(number)
        yield

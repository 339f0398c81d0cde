"""Using Pyro without a trace in the user's global state."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyro
import torch

__all__ = ["isolated"]


@contextmanager
def isolated(seed: int | None, device: torch.device | None = None) -> Iterator[None]:
    """An empty parameter store and seeded torch generators; the user's come back on any exit."""
    # pyro.set_rng_seed would reseed NumPy, and torch.manual_seed every device.
    number = int(np.random.default_rng(seed).integers(2**63))
    cuda = [device] if device is not None and device.type == "cuda" else []
    with pyro.get_param_store().scope(), torch.random.fork_rng(cuda, device_type="cuda"):
        torch.default_generator.manual_seed(number)
        if cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(number)
        yield

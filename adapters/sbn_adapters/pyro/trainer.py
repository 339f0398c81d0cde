"""Helpers for loops of SVI that do not go through `driver.svi_steps`."""

import torch
from pyro.infer import SVI
from pyro.optim import PyroLRScheduler, PyroOptim
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sbn_adapters.pyro.driver import with_gradient

__all__ = ["adam", "set_rate", "take_step", "with_gradient"]


def take_step(svi: SVI, optimizer: PyroOptim) -> float:
    """One step of SVI, and then one of the optimizer's scheduler if it has one."""
    loss = svi.step()
    if isinstance(optimizer, PyroLRScheduler):
        watches_loss = optimizer.pt_scheduler_constructor is ReduceLROnPlateau
        optimizer.step(*[loss] * watches_loss)
    return loss


def adam(rate: float, memory: float) -> PyroOptim:
    """Adam with a short `memory` (β₂), which keeps its pace as the gradients shrink."""
    return PyroOptim(torch.optim.Adam, {"lr": rate, "betas": (0.9, memory), "fused": True})


def set_rate(optimizer: PyroOptim, rate: float) -> None:
    """Change the learning rate of every parameter that the optimiser has met."""
    for own in optimizer.optim_objs.values():
        own.param_groups[0]["lr"] = rate

"""The one loop in which every kind of training takes its steps of Pyro's SVI."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroLRScheduler, PyroOptim
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sbn_pgm.model.arrays import Floats

__all__ = ["descend", "svi_steps", "with_gradient"]


def svi_steps(
    model: Callable[[], Any],
    guide: Callable[[], Any] | None,
    rates: Iterable[float],
    optimizer: PyroOptim | None = None,
    memory: float = 0.99,
) -> Iterator[float]:
    """Take a step for each learning rate, and yield the loss from which it started.

    Call it inside `isolated`, since it clears Pyro's parameter store.

    Args:
        model: A Pyro model without arguments.
        guide: Its guide; None for a point estimate.
        rates: Adam's learning rates. Each is read just before its step.
        optimizer: The user's own, which keeps its own rates.
        memory: Adam's β₂. A short one keeps its pace as the gradients shrink.
    """
    arguments = {"lr": 0.0, "betas": (0.9, memory), "fused": True}
    stepper = optimizer or PyroOptim(torch.optim.Adam, arguments)
    pyro.clear_param_store()
    svi = SVI(model, guide or (lambda: None), stepper, Trace_ELBO())
    for rate in rates:
        if optimizer is None:
            # Pyro makes a parameter's optimiser in its first step, from these arguments.
            arguments["lr"] = rate
            for made in stepper.optim_objs.values():
                made.param_groups[0]["lr"] = rate
        loss = svi.step()
        if isinstance(stepper, PyroLRScheduler):
            stepper.step(*[loss] * (stepper.pt_scheduler_constructor is ReduceLROnPlateau))
        yield loss


def descend(
    objective: Callable[[Floats], tuple[float, Floats]],
    point: Floats,
    rates: Iterable[float],
    optimizer: PyroOptim | None,
) -> None:
    """Move `point` in place by SVI, as a parameter whose ELBO is −`objective`.

    The objective gives its value and its gradient, either of which may be a noisy estimate.
    """
    parameter = torch.from_numpy(point).requires_grad_()

    def model() -> None:
        values = pyro.param("values", parameter)
        pyro.factor("rows", -with_gradient(values, *objective(point)))

    # The objective computes in NumPy. Idle threads of its BLAS and of torch both spin, and where
    # they share cores, each step would wait some milliseconds for the other pool to give way.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for _ in svi_steps(model, None, rates, optimizer):
            pass
    finally:
        torch.set_num_threads(threads)


def with_gradient(tensor: Tensor, value: float, gradient: Floats) -> Tensor:
    """A scalar of that `value`, whose first derivative in `tensor` is `gradient`."""
    linear = tensor.ravel() @ torch.from_numpy(gradient).to(tensor.device).ravel()
    return linear + (value - linear.item())

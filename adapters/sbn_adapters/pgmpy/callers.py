"""What pgmpy is in the middle of, for faults that no argument or subclass can reach.

`VariableElimination` does not tell an elimination order which query it serves,
`CausalInference` does not tell the model which nodes are intervened on, and `GibbsSampling` does
not say that it means positions rather than names. Each then answers wrongly without an error.
Looking at the caller mends that without patching pgmpy for everyone. It ties us to pgmpy's source,
which is why its version is bounded and a test pins each fault.
"""

import inspect
from collections.abc import Callable
from typing import Any

__all__ = ["locals_of"]


def locals_of(function: Callable[..., Any], depth: int) -> dict[str, Any] | None:
    """The local variables of `function`, if it is among the nearest `depth` callers of ours."""
    frame = inspect.currentframe()
    for _ in range(depth + 1):
        frame = frame and frame.f_back
        if frame and frame.f_code is function.__code__:
            return frame.f_locals
    return None

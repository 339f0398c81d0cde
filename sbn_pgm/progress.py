"""One progress bar for all long work."""

import sys
import warnings
from typing import Any

__all__ = ["progress_bar"]


def progress_bar(total: float, description: str, show: bool | None = None) -> Any:
    """A tqdm bar that appears after a second. By default only on a terminal or in a notebook."""
    with warnings.catch_warnings():
        # Without ipywidgets tqdm warns, and then draws a text bar that serves as well.
        warnings.simplefilter("ignore")
        from tqdm.auto import tqdm

    if show is None:
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        total=total,
        desc=description,
        delay=1,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        # Left unset, `disable` follows the TQDM_DISABLE environment variable.
        **({} if show else {"disable": True}),
    )

"""The package's own error and warnings, and the wording that its messages share."""

import difflib
from collections.abc import Iterable

__all__ = ["DataWarning", "EstimateWarning", "TooLargeError", "listing", "unknown"]


class TooLargeError(ValueError):
    """A job is past a size limit. The message says what would work."""


class DataWarning(UserWarning):
    """Rows were dropped, or input combinations had no data."""


class EstimateWarning(UserWarning):
    """A result is an estimate, and has no other place to say so."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The items' reprs, separated by commas and cut after `most`."""
    items = list(items)
    more = f", … ({len(items)} in all)" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def unknown(kind: str, given: object, known: Iterable[object]) -> ValueError:
    """The error for a name that is not among `known`, with the closest one as a suggestion."""
    known = list(known)
    folded = {str(name).casefold(): name for name in known}
    close = difflib.get_close_matches(str(given).casefold(), folded, n=1)
    hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
    return ValueError(f"Unknown {kind}: got {given!r}, expected one of {listing(known)}.{hint}")

"""The package's own error and warnings, and the wording that its messages share."""

import difflib
from collections.abc import Iterable

__all__ = ["DataWarning", "EstimateWarning", "TooLargeError", "listing", "suggestion", "unknown"]


class TooLargeError(ValueError):
    """A job is past a size limit. The message says what would work."""


class DataWarning(UserWarning):
    """Rows were dropped, cells were read as other states, or input combinations had no data."""


class EstimateWarning(UserWarning):
    """A result is an estimate, and has no other place to say so."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The items' reprs, separated by commas and cut after `most`."""
    items = list(items)
    more = f", … ({len(items)} in all)" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def suggestion(given: object, known: Iterable[object]) -> str:
    """A sentence, after a space, that offers the closest of the `known` names; or nothing."""
    folded = {str(name).casefold(): name for name in known}
    close = difflib.get_close_matches(str(given).casefold(), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""


def unknown(kind: str, given: object, known: Iterable[object]) -> ValueError:
    """The error for a name that is not among `known`, with the closest one as a suggestion."""
    hint = suggestion(given, known := list(known))
    return ValueError(f"Unknown {kind}: got {given!r}, expected one of {listing(known)}.{hint}")

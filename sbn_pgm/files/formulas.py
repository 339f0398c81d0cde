"""The apostrophe that keeps a spreadsheet from running a CSV file's text as a formula."""

import re

__all__ = ["guard", "unguard"]

_FORMULA = re.compile(r"['\s]*[=+\-@]")


def guard(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    """The inverse of `guard`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

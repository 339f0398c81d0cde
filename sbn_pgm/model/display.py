"""Pieces of the text and HTML forms of kernels, networks and reports."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby

import pandas as pd

from sbn_pgm.model.variable import Input

__all__ = ["html", "shape", "signature"]


def signature(inputs: Sequence[Input], outputs: Sequence[Input]) -> str:
    """As in "p(Breathless, Wheeze | Age)"."""
    return "p(" + " | ".join(_names(side) for side in (outputs, inputs) if side) + ")"


def shape(widths: Sequence[int]) -> str:
    """As in "4 → 6 (×13) → 2"."""
    runs = [(width, len(list(run))) for width, run in groupby(widths[1:-1])]
    hidden = [f"{width} (×{count})" if count > 1 else str(width) for width, count in runs]
    return " → ".join([str(widths[0]), *hidden, str(widths[-1])])


def html(
    title: str,
    table: pd.DataFrame,
    notes: Iterable[str] = (),
    header: bool = True,
    max_rows: int | None = 32,
) -> str:
    """A titled table for Jupyter. Users' text is escaped, and kept away from MathJax."""
    body = table.to_html(
        max_rows=max_rows, max_cols=16, float_format="{:.4g}".format, border=0, header=header
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{body}'
        + "".join(f"<p>{escape(note)}</p>" for note in notes)
        + "</div>"
    )


def _names(variables: Sequence[Input]) -> str:
    names = [str(variable.name) for variable in variables]
    return ", ".join(names if len(names) <= 6 else [*names[:2], "…", names[-1]])

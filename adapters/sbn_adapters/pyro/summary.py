"""The text and the HTML of `FitResult.summary`."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr

from sbn_pgm.errors import listing
from sbn_pgm.learning.refit import Refit
from sbn_pgm.model import Variable, display

__all__ = ["Summary", "notes_on", "summarize"]

_WIDTH = 78
_REASONS = {
    "collinearity": "a parent is constant, or is collinear with others",
    "separation": "separation makes some state certain, so the best estimate is infinite",
    "hidden": "hidden variables or gaps leave a flat direction, along which others fit as well",
}


class Summary(str):
    """A fit's summary as text, which a notebook shows as tables."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summarize(
    title: str, facts: dict[str, str], coefficients: pd.DataFrame | None, notes: Sequence[str]
) -> Summary:
    """The summary of these parts; `coefficients` is a frame of `FitResult.coefficients`."""
    table = pd.DataFrame() if coefficients is None else _formatted(coefficients)
    rows = table.to_string(index_names=False).splitlines() if len(table) else []
    width = max([_WIDTH, *map(len, rows)])
    lines = [title, "=" * width, *(f"{name:<22}{value}" for name, value in facts.items())]
    lines += ["=" * width, *rows[:1], "-" * width, *rows[1:]] if rows else []
    lines += ["=" * width, *(textwrap.fill(note, width) for note in notes)]
    summary = Summary("\n".join(lines))
    summary.html = display.html(title, pd.Series(facts).to_frame(), header=False)
    summary.html += display.html("Coefficients", table, notes, max_rows=None)
    return summary


def notes_on(refit: Refit, coefficients: pd.DataFrame) -> list[str]:
    """What a reader must know of these coefficients: their meaning, and why some have no error."""
    graph, prior = refit.graph, "a weak Cauchy prior" if refit.has_prior else "no prior"
    firsts = [f"{v.name}={v.states[0]}" for v in graph.variables if isinstance(v, Variable)]
    notes = [
        f"The coefficients are log odds, from the same structure refitted with linear features "
        f"and {prior}. The reference is each variable's first state: {listing(firsts, 24)}."
    ]
    if refit.rows.sampling_weights is not None:
        notes.append(
            "With sampling weights the errors are robust (sandwich) ones, and the log-likelihood "
            "is weighted and scaled to the effective sample size."
        )
    if graph.edges.indices.max(initial=-1) >= graph.first_hidden:
        notes.append("A weight holds its child's other parents fixed; effects() gives the total.")
    for reason, words in _REASONS.items():
        if len(rows := coefficients[refit.reasons == reason]):
            parents, children = _labels(rows, "parent"), _labels(rows, "child")
            names = listing(map(" → ".join, zip(parents, children, strict=True)), 6)
            notes.append(f"Not identified, so without a standard error: {names}. Here {words}.")
    return notes


def _formatted(coefficients: pd.DataFrame) -> pd.DataFrame:
    """The coefficients as text, under statsmodels' headings."""
    estimates, errors = coefficients["estimate"], coefficients["standard_error"]
    tail = (1 - coefficients.attrs["level"]) / 2
    columns = {
        "coef": estimates.map(_number),
        "std err": errors.map(_number),
        "z": (estimates / errors).map("{:.2f}".format),
        "P>|z|": (2 * ndtr(-np.abs(estimates / errors))).map("{:.3f}".format),
        f"[{tail:g}": coefficients["low"].map(_number),
        f"{1 - tail:g}]": coefficients["high"].map(_number),
    }
    labels = [_labels(coefficients, "child"), _labels(coefficients, "parent")]
    return pd.DataFrame(columns).replace("nan", "–").set_axis(labels)


def _labels(coefficients: pd.DataFrame, side: str) -> list[str]:
    return [
        "(bias)" if name is None else str(name) if state is None else f"{name}={state}"
        for name, state in zip(coefficients[side], coefficients[f"{side}_state"], strict=True)
    ]


def _number(value: float) -> str:
    """Four decimals, unless the user's units leave too few digits or too many."""
    return f"{value:.4f}" if 0.001 <= abs(value) < 1e5 else f"{value:.2e}"

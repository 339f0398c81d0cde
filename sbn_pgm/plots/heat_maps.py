"""Kernels as labelled heat maps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.image import AxesImage
from matplotlib.text import Annotation

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference import infer, predict_proba
from sbn_pgm.inference.questions import Given
from sbn_pgm.model import Kernel, Name, Network, State, Variable, display
from sbn_pgm.model.arrays import Floats
from sbn_pgm.model.coding import combinations, flat_index
from sbn_pgm.model.schema import encode, find_name
from sbn_pgm.plots.labels import equations, names, short, state_labels, text_width, wrapped
from sbn_pgm.plots.selection import Cases, Outputs, as_dict, select_cases, select_outputs
from sbn_pgm.plots.style import BLUE, INK, PLAIN, RED, axes, points, spaced

__all__ = ["comparison", "difference", "kernel"]

_MAX_CELLS = 2**20
_MAX_JOINT_COLUMNS = 2**12
"""A network with more combinations of output states is drawn one output after another."""
_IMAGE: dict = {"aspect": "auto", "interpolation": "nearest"}
_MASS = LinearSegmentedColormap.from_list("mass", ["#f7fafd", "#8fbbe0", BLUE, "#14375c"])
_SIGNED = LinearSegmentedColormap.from_list("signed", [RED, "#fbfbfb", BLUE])


@dataclass(frozen=True)
class _Table:
    """What one heat map shows."""

    probs: Floats
    """Cases × columns."""
    cases: Cases
    outputs: tuple[Variable, ...]
    marginals: Sequence[str] = ()
    """A label for each column, if the columns are single outputs' states and not combinations."""
    standard_error: float | None = None
    """The largest of a cell, if the cells are estimates."""

    def column_labels(self, columns: range, separator: str = ", ") -> list[str]:
        if self.marginals:
            return [self.marginals[column] for column in columns]
        return state_labels(self.outputs, columns, separator)

    def title(self, heading: str, room: float) -> str:
        lines = [heading]
        if self.cases.fixed:
            lines.append(f"at {equations(self.cases.fixed)}")
        if self.standard_error is not None:
            lines.append(f"estimated, with standard errors up to {self.standard_error:.2g}")
        return "\n".join(wrapped(line, room, 10) for line in lines)


def kernel(
    table: Kernel | Network, given: Given = None, *, outputs: Outputs = None, ax: Axes | None = None
) -> Axes:
    """p(y|x) as a heat map: a row for each combination of inputs, a column for each of outputs.

    A network with over 4,096 combinations of outputs gets columns for each output on its own. One
    that is too wide for exact inference is sampled, and the title says so.

    Args:
        table: A kernel or a network.
        given: A value, or a list of values, for any input. Each real input needs one.
        outputs: The outputs to show, by default all. The others are summed out.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> from sbn_pgm import Real
        >>> net = Network([([[0.1]], [-4.0])], [Real("age")], [Variable("ill", ["no", "yes"])])
        >>> ax = kernel(net, {"age": [40, 62]})
        >>> [cell.get_text() for cell in ax.texts]
        ['0.500', '0.500', '0.100', '0.900']
    """
    cases = select_cases(_checked(table).inputs, given)
    kept = select_outputs(table.outputs, outputs)
    if isinstance(table, Network):
        shown = _predicted(table, cases, kept)
    else:
        probs = table.probs.reshape(-1, *(variable.size for variable in table.outputs))
        others = tuple(axis for axis, v in enumerate(table.outputs, start=1) if v not in kept)
        source = Kernel(probs.sum(axis=others).reshape(len(probs), -1), table.inputs, kept)
        shown = _Table(_rows_of(source, cases), cases, kept)
    ax = axes(ax, *_inches(shown, panels=1))
    _draw_probs(ax, shown, shown.probs.max())
    heading = display.signature(table.inputs, shown.outputs)
    heading += ", each output on its own" if shown.marginals else ""
    ax.set_title(shown.title(heading, points(ax)[0]), fontsize=10, **PLAIN)
    return ax


def difference(
    target: Kernel | Network,
    result: Kernel | Network,
    given: Given = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """`result` minus `target`, exactly and entry by entry, on a colour scale of its own.

    Args:
        target: A kernel or a network. Its variables and states set the order of the picture.
        result: Another, over the same variables and states in any order.
        given: A value, or a list of values, for any input of either. Each real input needs one.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> [cell.get_text() for cell in difference(Kernel([0.5, 0.5]), Kernel([0.4, 0.6])).texts]
        ['−0.100', '0.100']
    """
    wanted, found = _pair(target, result, given)
    ax = axes(ax, *_inches(wanted, panels=1))
    heading = _draw_gaps(ax, wanted, found)
    ax.set_title(found.title(heading, points(ax)[0]), fontsize=10, **PLAIN)
    return ax


def comparison(
    target: Kernel | Network,
    result: Kernel | Network,
    given: Given = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The target, the result and their difference, side by side, as `ax.child_axes`.

    Args:
        target: A kernel or a network. Its variables and states set the order of the picture.
        result: Another, over the same variables and states in any order.
        given: A value, or a list of values, for any input of either. Each real input needs one.
        ax: Where to draw, by default on a new figure.

    Example:
        >>> ax = comparison(Kernel([0.5, 0.5]), Kernel([0.4, 0.6]))
        >>> [panel.get_title() for panel in ax.child_axes]
        ['Target', 'Result', 'Result − target']
    """
    wanted, found = _pair(target, result, given)
    ax = axes(ax, *_inches(wanted, panels=3))
    ax.set_axis_off()
    panels = [ax.inset_axes((left, 0, 0.295, 1)) for left in (0, 0.345, 0.69)]
    top = max(wanted.probs.max(), found.probs.max())
    _draw_probs(panels[0], wanted, top)
    _draw_probs(panels[1], found, top)
    headings = "Target", "Result", _draw_gaps(panels[2], wanted, found)
    for panel, heading in zip(panels, headings, strict=True):
        panel.set_title(heading, fontsize=10)
    for panel in panels[1:]:
        panel.set(ylabel="", yticks=[])
        for text in [text for text in panel.texts if isinstance(text, Annotation)]:
            text.remove()
    if found.cases.fixed:
        ax.set_title(found.title("", points(ax)[0]).strip(), fontsize=10, pad=22, **PLAIN)
    return ax


def _checked(table: Kernel | Network) -> Kernel | Network:
    if not isinstance(table, Kernel | Network):
        raise ValueError(f"Expected a Kernel or a Network, got a {type(table).__name__}.")
    return table


def _check_cells(cases: Cases, columns: int) -> None:
    if (cells := combinations(cases.varied) * columns) > _MAX_CELLS:
        raise TooLargeError(
            f"Expected at most {_MAX_CELLS:,} cells in a heat map, got about "
            f"2^{cells.bit_length() - 1}. Fix some inputs with given, or draw a few outputs with "
            "plots.kernel(table, outputs=[...])."
        )


def _rows_of(source: Kernel | Network, cases: Cases) -> Floats:
    """The exact p(y|x) of each case: cases × combinations of outputs."""
    _check_cells(cases, combinations(source.outputs))
    if isinstance(source, Kernel):
        return source.probs[flat_index(source.inputs, encode(source.inputs, cases.to_frame()))]
    # Each value in a list gives a network of its own, over the inputs that are left open.
    listed = tuple(variable for variable in cases.varied if variable not in source.inputs)
    others = tuple(variable for variable in cases.varied if variable in source.inputs)
    settings = Cases(listed, cases.fixed).to_frame().to_dict("records") or [{}]
    unweighted = source.with_prior(None)
    rows = np.concatenate([infer(unweighted.fix_inputs(setting)).probs for setting in settings])
    ordered = Kernel(rows, listed + others, source.outputs)
    return _rows_of(ordered, Cases(cases.varied, {}))


def _predicted(net: Network, cases: Cases, outputs: tuple[Variable, ...]) -> _Table:
    joint = combinations(outputs) <= _MAX_JOINT_COLUMNS or len(outputs) == 1
    _check_cells(cases, combinations(outputs) if joint else len(outputs))
    asked = [variable.name for variable in outputs]
    frame = predict_proba(net, cases.to_frame(), variables=asked, joint=joint, seed=0)
    table = _Table(frame.to_numpy(), cases, outputs, (), frame.attrs.get("standard_error"))
    if joint:
        return table
    # Of two states the second says it all.
    shown = np.array([v.size > 2 or i == 1 for v in outputs for i in range(v.size)])
    labels = [f"{short(name)} = {short(state)}" for name, state in frame.columns[shown]]
    return replace(table, probs=table.probs[:, shown], marginals=labels)


def _pair(
    target: Kernel | Network, result: Kernel | Network, given: Given
) -> tuple[_Table, _Table]:
    """Both as tables in the target's order. An input that only one of them has must be given."""
    sources = _checked(target), _checked(result)
    known = [[variable.name for variable in source.inputs] for source in sources]
    kernels = []
    fixed: dict[Name, State] = {}
    for source, input_names, other in zip(sources, known, known[::-1], strict=True):
        mine = {
            name: value
            for name, value in as_dict(given).items()
            if find_name(input_names, name) or not find_name(other, name)
        }
        cases = select_cases(source.inputs, mine)
        kernels.append(Kernel(_rows_of(source, cases), cases.varied, source.outputs))
        fixed |= cases.fixed
    first, second = kernels
    if first.probs.shape != second.probs.shape:
        raise ValueError(
            f"Expected a result over the target's variables, {first.inputs + first.outputs}, "
            f"got {second.inputs + second.outputs}."
        )
    wanted = _Table(first.probs, Cases(first.inputs, fixed), first.outputs)
    return wanted, replace(wanted, probs=first.aligned(second))


def _inches(table: _Table, panels: int) -> tuple[float, float]:
    """The size of a figure with room for the cells and their labels."""
    rows, columns = table.probs.shape
    across = min(max(0.55 * columns, 2.6), 14 / (panels + 1) + 2)
    left = text_width(state_labels(table.cases.varied, spaced(rows, 64, 1)), 8) / 72
    if _fits_upright(table, 72 * across):
        below = 0.14 * len(table.outputs)
        left = max(left, text_width([short(v.name) for v in table.outputs], 8) / 72)
    else:
        below = text_width(table.column_labels(spaced(columns, 64, 1)), 8) / 72
    above = 0.17 * table.title("", 72 * across * panels).count("\n")
    return 1.1 + left + panels * across, 1.2 + above + below + min(0.3 * rows, 6.5)


def _fits_upright(table: _Table, room: float) -> bool:
    """Whether every column can have a label with a line for each output."""
    columns = table.probs.shape[1]
    if table.marginals or columns > room / 8:
        return False
    return text_width(table.column_labels(range(columns), "\n"), 8) + 3 <= room / columns


def _draw_probs(ax: Axes, table: _Table, top: float) -> None:
    image = ax.imshow(table.probs, cmap=_MASS, vmin=0, vmax=top, **_IMAGE)
    _label_axes(ax, table)
    _show_values(ax, image, table.probs, "{:.3f}".format)


def _draw_gaps(ax: Axes, target: _Table, result: _Table) -> str:
    """Draw the difference, and return its heading."""
    gaps = result.probs - target.probs
    reach = float(np.abs(gaps).max()) or 1.0
    # Tiny differences are printed in a common unit, so that they fit into their cells.
    exponent = 0 if reach >= 0.02 else max(int(np.floor(np.log10(reach))), -300)
    gaps, reach, digits = gaps / 10.0**exponent, reach / 10.0**exponent, 1 if exponent else 3
    image = ax.imshow(gaps, cmap=_SIGNED, vmin=-reach, vmax=reach, **_IMAGE)
    _label_axes(ax, target)
    _show_values(ax, image, gaps, lambda gap: f"{gap:z.{digits}f}".replace("-", "−"))
    return "Result − target" + (f" (×1e−{-exponent})" if exponent else "")


def _label_axes(ax: Axes, table: _Table) -> None:
    (rows, columns), (across, down) = table.probs.shape, points(ax)
    if upright := _fits_upright(table, across):
        ax.set_xticks(range(columns), table.column_labels(range(columns), "\n"), **PLAIN)
    else:
        ticks = spaced(columns, across, 11)
        ax.set_xticks(ticks, table.column_labels(ticks), rotation=90, **PLAIN)
    ticks = spaced(rows, down, 10)
    ax.set_yticks(ticks, state_labels(table.cases.varied, ticks), **PLAIN)
    if upright and len(table.outputs) > 2:
        # Each line of the columns' labels gets its output's name at the left.
        lines = "\n".join(short(variable.name) for variable in table.outputs)
        look: dict = {"ha": "right", "va": "top", "fontsize": 8, "color": INK, **PLAIN}
        ax.annotate(lines, (0, 0), (-4, -3.5), "axes fraction", "offset points", **look)
    elif not table.marginals:
        ax.set_xlabel(wrapped(names(table.outputs), across, 9), fontsize=9, **PLAIN)
    ax.set_ylabel(wrapped(names(table.cases.varied), down, 9), fontsize=9, **PLAIN)
    ax.tick_params(length=0, labelsize=8, colors=INK)
    ax.spines[:].set_visible(False)


def _show_values(ax: Axes, image: AxesImage, values: Floats, text: Callable[[float], str]) -> None:
    """Print the values in their cells if they fit, and otherwise add a colour bar."""
    (rows, columns), (across, down) = values.shape, points(ax)
    if across / columns < 24 or down / rows < 10:
        bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.015, 0, 0.025, 1)))
        bar.ax.tick_params(length=0, labelsize=7)
        bar.ax.spines[:].set_visible(False)
        return
    ax.hlines(np.arange(rows - 1) + 0.5, -0.5, columns - 0.5, color="white", linewidth=1)
    ax.vlines(np.arange(columns - 1) + 0.5, -0.5, rows - 0.5, color="white", linewidth=1)
    dark = image.to_rgba(values)[..., :3] @ [0.3, 0.6, 0.1] < 0.55
    for (row, column), value in np.ndenumerate(values):
        color = "white" if dark[row, column] else INK
        ax.text(column, row, text(value), ha="center", va="center", color=color, fontsize=7.5)

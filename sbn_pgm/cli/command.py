"""What every command gets: `--json`, shared groups of options, and a check of what it will write.

A command is a function whose parameters are `Annotated`. The note is one of typer's, or just the
help of an option whose type says the rest. It may also be `MadeBy`, or be followed by `Written`.
"""

import os
from collections.abc import Callable, Iterable
from copy import copy
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from typer import BadParameter, Option

from sbn_pgm.cli import screen

__all__ = ["MadeBy", "Written", "check_output", "command", "panels"]

_Function = TypeVar("_Function")
_METAVARS = {bool: "", int: "N", float: "X", str: "NAME", list[str]: "NAMES"}


class MadeBy(NamedTuple):
    """The value is what `function` returns, whose own parameters stand on the command line."""

    function: Callable[..., Any]


class Written(NamedTuple):
    """The value names files to write, and `check_name` raises for a suffix that does not suit."""

    check_name: Callable[[Path], object] = str


def panels(**headings: str) -> Callable[[_Function], _Function]:
    """Let the help list the options under headings, each from the parameter of that name on."""

    def mark(function: _Function) -> _Function:
        vars(function)["headings"] = headings
        return function

    return mark


def command(function: Callable[..., None]) -> Callable[..., None]:
    """The function as typer is to call it."""
    parameters = _parameters(function) + _parameters(_set_format)
    written = {p.name: mark for p in parameters for mark in get_args(p.annotation)[2:]}

    def run(**values: Any) -> None:
        _check_files(values, written)
        _call(_set_format, values)
        _call(function, values)

    vars(run)["__signature__"] = Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    return run


def check_output(output: Path, sources: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output that is an input or that cannot be written."""
    output = output.expanduser()
    for source in map(Path.expanduser, sources):
        if output.exists() and source.exists() and output.samefile(source):
            raise ValueError(f"The output would overwrite the input {source}. Choose another name.")
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"Expected a file name in an existing folder as the output, got {output}.")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise ValueError(f"No permission to write {output}.")


def _check_files(values: dict[str, Any], written: dict[str, Written]) -> None:
    """Every path that is not marked as written is an input."""
    sources = [v for name, v in values.items() if isinstance(v, Path) and name not in written]
    outputs = []
    for name, mark in written.items():
        for output in [values[name]] if isinstance(values[name], Path) else values[name] or ():
            check_output(output, sources)
            mark.check_name(output)
            outputs.append(output.resolve())
    if len(set(outputs)) < len(outputs):
        raise BadParameter("expected different files for --out, --curve and the other results.")


def _set_format(json: Annotated[bool, "Print JSON, for scripts."] = False) -> None:
    screen.wants_json.set(json)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    """What stands on the command line for the parameters of `function`, in typer's terms."""
    found, heading = [], None
    for name, parameter in signature(function).parameters.items():
        kind, note, *marks = get_args(parameter.annotation)
        if isinstance(note, MadeBy):
            found += _parameters(note.function)
            continue
        if isinstance(note, str):
            # An unnamed flag gets an opposite, such as --no-links, which suits only `bool | None`.
            names = [f"--{name.replace('_', '-')}"] if kind is bool else []
            metavar = _METAVARS.get((*get_args(kind), kind)[0], "FILE")
            note = Option(*names, metavar=metavar, help=note)
        note = copy(note)  # Other commands may share it.
        note.rich_help_panel = heading = vars(function).get("headings", {}).get(name, heading)
        annotation = Annotated[kind, note, *marks]  # type: ignore[valid-type]
        found.append(parameter.replace(kind=Parameter.KEYWORD_ONLY, annotation=annotation))
    return found


def _call(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    """Call `function` with its part of the command line's values."""
    arguments = {}
    for name, parameter in signature(function).parameters.items():
        note = get_args(parameter.annotation)[1]
        arguments[name] = _call(note.function, values) if isinstance(note, MadeBy) else values[name]
    return function(**arguments)

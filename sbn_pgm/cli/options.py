"""The arguments that several commands share, and their translation for the library."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from sbn_pgm.errors import unknown
from sbn_pgm.files.formats import check_network_name
from sbn_pgm.model import Input, Name, Network, Real, State, Variable
from sbn_pgm.model.cells import number
from sbn_pgm.model.schema import find_name

__all__ = [
    "Do",
    "Encoding",
    "Given",
    "GivenColumns",
    "Inputs",
    "Json",
    "Likelihood",
    "NoHeader",
    "NoWeight",
    "Output",
    "Outputs",
    "Saved",
    "Seed",
    "Sheet",
    "States",
    "Table",
    "TableOutput",
    "Unknown",
    "UnknownRule",
    "Weight",
    "check_network_output",
    "check_output",
    "columns",
    "evidence",
    "likelihoods",
    "panel_option",
    "split",
    "variable_name",
    "weight_column",
    "whole_numbers",
]

Saved = Annotated[Path, Argument(metavar="NETWORK", help="A saved network, from build or fit.")]
Table = Annotated[Path, Argument(metavar="TABLE", help="A CSV, TSV, xlsx, Stata or Parquet table.")]
TableOutput = Annotated[
    Path | None,
    Option("--out", "-o", metavar="FILE", help="A .csv, .tsv or .xlsx file; else CSV here."),
]
GivenColumns = Annotated[
    list[str] | None,
    Option(
        "--given", "-g", metavar="NAMES", help="Columns to condition on, where they are filled."
    ),
]
Json = Annotated[bool, Option("--json", metavar="", help="Print JSON, for scripts.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Makes the result repeatable.")]
Given = Annotated[
    list[str] | None,
    Option("--given", "-g", metavar="NAME=STATE", help="What is known. Repeat, or use commas."),
]
Do = Annotated[
    list[str] | None, Option("--do", metavar="NAME=STATE", help="What is set by an intervention.")
]
Likelihood = Annotated[
    list[str] | None,
    Option(metavar="NAME=LIST", help="Soft evidence, a weight for each state: test=0.2,0.9."),
]


class UnknownRule(StrEnum):
    """What a state that the network has never seen is."""

    error = "error"
    missing = "missing"


Unknown = Annotated[
    UnknownRule, Option(metavar="RULE", help="A state never seen is an error, or is missing.")
]


def panel_option(panel: str, metavar: str, text: str, *names: str) -> Any:
    """An option that the help lists under the heading `panel`."""
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


Inputs = Annotated[list[str] | None, Option(metavar="NAMES", help="What is given, as in sex,age.")]
Outputs = Annotated[list[str] | None, Option(metavar="NAMES", help="What is to be modelled.")]
Output = Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="Where to save it.")]
Weight = Annotated[str | None, panel_option("Table", "NAME", "The column of counts.")]
NoWeight = Annotated[bool, panel_option("Table", "", "No column holds counts.", "--no-weight")]
States = Annotated[
    list[str] | None, panel_option("Table", "NAME=LIST", "States and their order: size=S,M,L.")
]
NoHeader = Annotated[
    bool, panel_option("Table", "", "There is no header; columns are 0, 1, ...", "--no-header")
]
Sheet = Annotated[str | None, panel_option("Table", "NAME", "The sheet of a workbook.")]
Encoding = Annotated[str, panel_option("Table", "NAME", "Of a text file, such as cp1252.")]


def split(values: Iterable[str] | None) -> list[str]:
    """The items of comma-separated lists. Double quotes keep a comma inside an item."""
    rows = csv.reader(values or (), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def whole_numbers(text: str, option: str) -> list[int]:
    """The numbers in "8,8"."""
    items = split([text])
    if not all(item.isdecimal() for item in items):
        raise BadParameter(f"expected whole numbers such as 8,8, got {text!r}.", param_hint=option)
    return [int(item) for item in items]


def columns(
    inputs: Sequence[str],
    outputs: Sequence[str],
    states: list[str] | None,
    reals: Sequence[str] = (),
) -> list[list[Name | Input]]:
    """The input and the output columns, as variables where `--states` or `--real` names them."""
    sides, listed = (inputs, outputs), dict[str, Input]()

    def column(name: str, known: Sequence[str], option: str) -> str:
        if len(found := find_name(known, name)) != 1:
            raise unknown(f"column in {option}", name, known)
        if known[found[0]] in listed:
            raise BadParameter(f"{name} is in --states or --real twice.")
        return known[found[0]]

    for name in reals:
        name = column(name, inputs, "--real")
        listed[name] = Real(name)
    for item in states or ():
        name, texts = _pair(item, "--states")
        name = column(name, [*inputs, *outputs], "--states")
        words: list[State] = list(split([texts]))
        numbers: list[State] = [number(str(text)) for text in words]
        # 3.1 and 3.10 are one number, so a list that has both means them as text.
        as_text = None in numbers or len(set(numbers)) < len(set(words))
        listed[name] = Variable(name, words if as_text else numbers)
    return [[listed.get(name, name) for name in side] for side in sides]


def weight_column(weight: str | None, no_weight: bool) -> str | Literal[False] | None:
    """The library's `weight`, from `--weight` and `--no-weight`."""
    if weight and no_weight:
        raise BadParameter("expected --weight or --no-weight, got both.")
    return False if no_weight else weight


def variable_name(net: Network, text: str) -> Name:
    """The variable that `text` names: a name may be a number, or be typed in another case."""
    return net.graph.variable(net.graph.node(text)).name


def evidence(net: Network, given: list[str] | None, option: str = "--given") -> dict[Name, Any]:
    """The pairs of an option. A comma starts a new pair only before a variable's name and =."""
    variables = net.inputs + net.outputs + (net.graph.named_hidden or ())
    names = [re.escape(str(variable.name)) for variable in variables]
    comma = re.compile(rf",\s*(?=(?:{'|'.join(names)}|h\d+_\d+)\s*=)", re.IGNORECASE)
    found: dict[Name, Any] = {}
    for item in (item for text in given or () for item in comma.split(text)):
        text, state = _pair(item, option)
        name = variable_name(net, text)
        if found.setdefault(name, state) != state:
            raise BadParameter(f"{name} is given two states.", param_hint=option)
    return found


def likelihoods(net: Network, likelihood: list[str] | None) -> dict[Name, list[float | None]]:
    """The weights of `--likelihood`, for each variable in the order of its states."""
    found = {}
    for name, text in evidence(net, likelihood, "--likelihood").items():
        found[name] = [number(item) for item in split([text.strip("[]")])]
        if None in found[name]:
            message = f"expected numbers such as {name}=0.2,0.9, got {text!r}."
            raise BadParameter(message, param_hint="--likelihood")
    return found


def check_output(output: Path | None, *sources: Path | None) -> None:
    """Refuse, before any work is done, an output that is an input or that cannot be written."""
    if output is None:
        return
    output = output.expanduser()
    for source in (source.expanduser() for source in sources if source is not None):
        if output.exists() and source.exists() and output.samefile(source):
            raise ValueError(f"The output would overwrite the input {source}. Choose another name.")
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"Expected a file name in an existing folder as the output, got {output}.")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise ValueError(f"No permission to write {output}.")


def check_network_output(output: Path | None, *sources: Path | None) -> None:
    """As `check_output`, for a saved network."""
    check_output(output, *sources)
    if output is not None:
        check_network_name(output)


def _pair(item: str, option: str) -> tuple[str, str]:
    name, equals, value = item.partition("=")
    if not equals:
        raise BadParameter(f"expected a name, = and a state, got {item!r}.", param_hint=option)
    return name.strip(), value.strip()

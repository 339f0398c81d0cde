"""The arguments that several commands share, and their translation for the library."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from typer import Argument, BadParameter, Option

from sbn_pgm.cli.command import MadeBy, Written, panels
from sbn_pgm.errors import unknown
from sbn_pgm.files import load
from sbn_pgm.files.formats import check_network_name
from sbn_pgm.files.sources import read_chunks
from sbn_pgm.files.writing import check_table_file
from sbn_pgm.model import Input, Name, Network, Real, State, Variable
from sbn_pgm.model.cells import number
from sbn_pgm.model.schema import find_name

__all__ = [
    "Given",
    "Inputs",
    "Output",
    "Outputs",
    "Reading",
    "Saved",
    "Seed",
    "States",
    "Table",
    "TableOutput",
    "Unknown",
    "Weight",
    "columns",
    "evidence",
    "split",
    "table_chunks",
    "variables_named",
    "whole_numbers",
]


def _saved(
    path: Annotated[Path, Argument(metavar="NETWORK", help="A saved network, from build or fit.")],
) -> Network:
    return load(path)


@panels(no_header="Table")
def _reading(
    no_header: Annotated[bool, "There is no header; columns are 0, 1, ..."] = False,
    sheet: Annotated[str | None, "The sheet of a workbook."] = None,
    encoding: Annotated[str, "Of a text file, such as cp1252."] = "utf-8",
) -> dict[str, Any]:
    return {"header": not no_header, "sheet": sheet, "encoding": encoding}


@panels(weight="Table")
def _weight(
    weight: Annotated[str | None, "The column of counts."] = None,
    no_weight: Annotated[bool, "No column holds counts."] = False,
) -> str | Literal[False] | None:
    """The library's `weight`, from `--weight` and `--no-weight`."""
    if weight and no_weight:
        raise BadParameter("expected --weight or --no-weight, got both.")
    return False if no_weight else weight


Saved = Annotated[Network, MadeBy(_saved)]
Reading = Annotated[dict[str, Any], MadeBy(_reading)]
Weight = Annotated[str | Literal[False] | None, MadeBy(_weight)]
Table = Annotated[Path, Argument(metavar="TABLE", help="A CSV, TSV, xlsx, Stata or Parquet table.")]
Inputs = Annotated[list[str] | None, "What is given, as in sex,age."]
Outputs = Annotated[list[str] | None, "What is to be modelled."]
States = Annotated[
    list[str] | None, Option(metavar="NAME=LIST", help="States and their order: size=S,M,L.")
]
Output = Annotated[
    Path | None,
    Option("--out", "-o", metavar="FILE", help="Where to save it."),
    Written(check_network_name),
]
TableOutput = Annotated[
    Path | None,
    Option("--out", "-o", metavar="FILE", help="A .csv, .tsv or .xlsx file; else CSV here."),
    Written(check_table_file),
]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Makes the result repeatable.")]
Given = Annotated[
    list[str] | None,
    Option("--given", "-g", metavar="NAME=STATE", help="What is known. Repeat, or use commas."),
]
Unknown = Annotated[
    Literal["error", "missing"],
    Option(metavar="RULE", help="A state never seen is an error, or is missing."),
]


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


def table_chunks(net: Network, table: Path, *more: str, **reading: Any) -> Iterator[pd.DataFrame]:
    """The table a part at a time. Its header is found by the network's names and `more`."""
    return read_chunks(table, [*(v.name for v in net.inputs + net.outputs), *more], **reading)


def variables_named(net: Network, texts: Iterable[str]) -> list[Any]:
    """The variables that `texts` name: a name may be a number, or be typed in another case."""
    return [net.graph.variable(net.graph.node(text)) for text in texts]


def evidence(net: Network, given: list[str] | None, option: str = "--given") -> dict[Name, Any]:
    """The pairs of an option. A comma starts a new pair only before a variable's name and =."""
    variables = net.inputs + net.outputs + (net.graph.named_hidden or ())
    names = [re.escape(str(variable.name)) for variable in variables]
    comma = re.compile(rf",\s*(?=(?:{'|'.join(names)}|h\d+_\d+)\s*=)", re.IGNORECASE)
    found: dict[Name, Any] = {}
    for item in (item for text in given or () for item in comma.split(text)):
        text, state = _pair(item, option)
        name = variables_named(net, [text])[0].name
        if found.setdefault(name, state) != state:
            raise BadParameter(f"{name} is given two states.", param_hint=option)
    return found


def _pair(item: str, option: str) -> tuple[str, str]:
    name, equals, value = item.partition("=")
    if not equals:
        raise BadParameter(f"expected a name, = and a state, got {item!r}.", param_hint=option)
    return name.strip(), value.strip()

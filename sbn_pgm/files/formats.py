"""What the suffix of a file's name says that it holds."""

import os
import struct
from pathlib import Path

import pandas as pd

from sbn_pgm.files.atomic import FilePath

__all__ = ["MODELS", "WORKBOOKS", "check_network_name", "loaded", "suffix"]

WORKBOOKS = ".xlsx", ".xlsm"
_FRAME_READERS = {".dta": pd.read_stata, ".parquet": pd.read_parquet, ".feather": pd.read_feather}
MODELS = ".bif", ".bifxml", ".xmlbif", ".xml", ".net", ".xdsl", ".uai"
"""Bayesian network files."""

_TEXT = ".csv", ".tsv", ".tab", ".txt", ".data", ".dat"
_SAVE_AS = "Save it as CSV or xlsx."
_OTHER_FORMATS = {
    ".arff": "a Weka ARFF file. Read it with scipy.io.arff.loadarff, and pass the DataFrame.",
    ".sav": "an SPSS file. Read it with pandas.read_spss, and pass the DataFrame.",
    ".json": "a JSON file. Read it with pandas.read_json, and pass the DataFrame.",
    ".zip": "a ZIP archive. Unpack it.",
    ".sbn": "a saved network.",
    **dict.fromkeys(
        [".sas7bdat", ".xpt"], "a SAS file. Read it with pandas.read_sas, and pass the DataFrame."
    ),
    **dict.fromkeys([".dne", ".neta"], "a Netica network. Convert it to BIF, XMLBIF, NET or XDSL."),
    **dict.fromkeys([".rds", ".rda", ".rdata"], f"an R file. {_SAVE_AS}"),
    **dict.fromkeys([".xls", ".xlsb", ".ods", ".numbers"], f"another kind of workbook. {_SAVE_AS}"),
    **dict.fromkeys(set(MODELS) - {".xml"}, "a Bayesian network."),
}


def suffix(path: FilePath) -> str:
    """The suffix in lower case, before any .gz."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def loaded(source: FilePath | pd.DataFrame) -> Path | pd.DataFrame:
    """A file whose columns have types of their own as a DataFrame, and any other as its path."""
    if isinstance(source, pd.DataFrame):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"Expected a path or a DataFrame, got a {type(source).__name__}.")
    # Such a file would otherwise be read as a text table, and fail for a wrong reason.
    if (kind := _OTHER_FORMATS.get(suffix(path := Path(source).expanduser()))) is not None:
        raise ValueError(
            f"Expected a CSV, TSV, xlsx, Stata or Parquet table, but {path.name} is {kind}"
        )
    if (reader := _FRAME_READERS.get(suffix(path))) is None:
        return path
    try:
        frame = reader(path)
    except (ValueError, struct.error) as error:
        raise ValueError(f"Expected a {suffix(path)} table in {path.name}, but: {error}") from None
    return frame.reset_index(drop=not any(frame.index.names))


def check_network_name(path: FilePath) -> None:
    """Refuse to save a network under the name of a table or a model, which it might replace."""
    others = {*_TEXT, *WORKBOOKS, *_FRAME_READERS, *MODELS, *_OTHER_FORMATS} - {".sbn", ".zip"}
    if suffix(path) in others:
        raise ValueError(
            f"Expected a name such as {Path(path).name.split('.')[0]}.sbn for a saved network, "
            f"got {Path(path).name}, whose suffix stands for another format."
        )

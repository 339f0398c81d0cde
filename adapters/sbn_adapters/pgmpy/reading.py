"""Bayesian network files as models.

pgmpy's own readers take quadratic time, and misread much that the formats allow, some of it
silently. See `text_formats` and `xml_formats` for ours.
"""

import gzip
import re
import zlib
from pathlib import Path
from xml.etree import ElementTree

from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.text_formats import parse_bif, parse_net
from sbn_adapters.pgmpy.xml_formats import parse_xml
from sbn_pgm.files.atomic import FilePath

__all__ = ["format_suffix", "read_model"]


def read_model(path: FilePath) -> DiscreteBayesianNetwork:
    """The discrete Bayesian network in a file. Names and states are text, as they are there.

    Args:
        path: A BIF, XMLBIF, NET (Hugin) or XDSL (GeNIe) file, which may be gzipped (.gz).

    Example:
        >>> import tempfile
        >>> text = 'node rain { states = ("no" "yes"); } potential (rain) { data = (0.7 0.3); }'
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "rain.net").write_text(text)
        ...     read_model(Path(folder, "rain.net")).states
        {'rain': ['no', 'yes']}
    """
    file, suffix = Path(path).expanduser(), format_suffix(path)
    data = file.read_bytes()
    try:
        if suffix == ".uai":
            raise ValueError(
                "expected BIF, XMLBIF, NET or XDSL. UAI has no names, and pgmpy's reader of it "
                "orders parents at random, so that answers change from run to run."
            )
        if file.suffix.lower() == ".gz":
            data = gzip.decompress(data)
        # The suffix cannot tell these two apart: pgmpy saves BIF under .xml, and Weka the reverse.
        if re.match(rb"[^\w/%]*<", data):
            return parse_xml(data).model()
        return (parse_net if suffix == ".net" else parse_bif)(data.decode("utf-8-sig")).model()
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read {file}: expected UTF-8 text, but {error}.") from None
    except (ValueError, ElementTree.ParseError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot read {file}: {error}") from None


def format_suffix(path: FilePath) -> str:
    """The suffix in lower case, looking past .gz."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix

"""Bayesian network files as models.

pgmpy's own readers take quadratic time, and misread much that the formats allow, some of it
silently. See `text_formats` and `xml_formats` for ours.
"""

import gzip
import re
import zlib
from pathlib import Path
from xml.etree.ElementTree import ParseError

from pgmpy.models import DiscreteBayesianNetwork

from sbn_adapters.pgmpy.text_formats import parse_bif, parse_net
from sbn_adapters.pgmpy.xml_formats import parse_xml
from sbn_pgm.files.atomic import FilePath
from sbn_pgm.files.formats import suffix

__all__ = ["read_model"]


def read_model(path: FilePath, *, encoding: str | None = None) -> DiscreteBayesianNetwork:
    """The discrete Bayesian network in a file. Names and states are text, as they are there.

    The weights of logistic CPDs and the latent nodes come back from a file of `write_model`.

    Args:
        path: A BIF, XMLBIF, NET (Hugin) or XDSL (GeNIe) file, which may be gzipped (.gz).
        encoding: Such as "cp1252". By default it is UTF-8, or what an XML file declares.

    Example:
        >>> import tempfile
        >>> text = 'node rain { states = ("no" "yes"); } potential (rain) { data = (0.7 0.3); }'
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "rain.net").write_text(text)
        ...     read_model(Path(folder, "rain.net")).states
        {'rain': ['no', 'yes']}
    """
    file = Path(path).expanduser()
    data = file.read_bytes()
    try:
        if suffix(file) == ".uai":
            raise ValueError(
                "expected BIF, XMLBIF, NET or XDSL. UAI has no names, and pgmpy's reader of it "
                "orders parents at random, so that answers change from run to run."
            )
        if file.suffix.lower() == ".gz":
            data = gzip.decompress(data)
        # The suffix cannot tell these two apart: pgmpy saves BIF under .xml, and Weka the reverse.
        if re.match(rb"[^\w/%]*<", data):
            return parse_xml(data.decode(encoding) if encoding else data).model()
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
        return (parse_net if suffix(file) == ".net" else parse_bif)(text).model()
    except UnicodeDecodeError as error:
        advice = "Give its encoding, such as cp1252 or utf-16."
        raise ValueError(f"Cannot read {file}: {error}. {advice}") from None
    except (ValueError, LookupError, ParseError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot read {file}: {error}") from None

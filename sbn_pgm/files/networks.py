"""Saved networks: a ZIP archive of JSON and NumPy arrays, laid out in docs/file-format.md."""

import dataclasses
import hashlib
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sbn_pgm.errors import TooLargeError
from sbn_pgm.files.atomic import FilePath, write_atomically
from sbn_pgm.files.formats import check_network_name
from sbn_pgm.model import (
    Construction,
    Graph,
    IndependentPrior,
    Input,
    Network,
    Prior,
    Real,
    Variable,
    Wiring,
)
from sbn_pgm.model.arrays import distributions
from sbn_pgm.model.gaussian import Gaussian
from sbn_pgm.model.tree import Tree
from sbn_pgm.model.variable import discrete

__all__ = ["VERSION", "load", "save"]

VERSION = 3
_FORMAT = "sbn-pgm network"
_RECORD = "network.json"
_DIGEST = 64
"""The file ends with this many hexadecimal digits: the SHA-256 of all bytes before them."""
_MAX_BYTES = 2**33
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, ValueError)

Arrays = dict[str, NDArray[Any]]


def save(net: Network, path: FilePath) -> None:
    """Write the weights bit for bit, with names, states, prior and construction.

    Args:
        net: The network.
        path: The file to write. If that fails, an older file there is left as it was.

    Example:
        >>> save(Network([([[4.0]], [-2.0])]), "gate.sbn")
        >>> load("gate.sbn").widths
        (1, 1)
    """
    if not isinstance(net, Network):
        raise ValueError(f"Expected save(network, path), got a {type(net).__name__} first.")
    check_network_name(path)
    record, arrays = _take_apart(net)
    members = {_RECORD: json.dumps(record, indent=1).encode()}
    for name, array in arrays.items():
        np.save(content := io.BytesIO(), array, allow_pickle=False)
        members[f"{name}.npy"] = content.getvalue()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            # A bare ZipInfo has a fixed date, so that equal networks give equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
        archive.comment = bytes(_DIGEST)
    body = buffer.getvalue()[:-_DIGEST]
    write_atomically(path, body + _digest(body))


def load(path: FilePath) -> Network:
    """The network that `save` wrote. Nothing in the file is ever run as code.

    Args:
        path: A file of this or any earlier format version.

    Example:
        >>> save(net := Network([([[4.0]], [-2.0])]), "gate.sbn")
        >>> load("gate.sbn") == net
        True
    """
    path = Path(path).expanduser()
    with path.open("rb") as file:
        start = file.read(2)
        if start != b"PK":
            raise ValueError(f"{path.name} is {'not' if start else 'empty, not'} a saved network.")
        data = start + file.read()
    damaged = f"{path.name} is damaged: it was cut short or altered after it was saved."
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        size = sum(member.file_size for member in archive.infolist())
        named = _RECORD in archive.namelist()
        record = json.loads(archive.read(_RECORD)) if named and size <= _MAX_BYTES else {}
    except _UNREADABLE:
        raise ValueError(damaged) from None
    # The version comes before the checksum, which a later version may compute in another way.
    version = record.get("version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path.name} has the newer format version {version}, and this release reads up to "
            f"{VERSION}. Upgrade sbn-pgm."
        )
    if (named or archive.comment) and data[-_DIGEST:] != _digest(data[:-_DIGEST]):
        raise ValueError(damaged)
    if size > _MAX_BYTES:
        raise TooLargeError(f"{path.name} unpacks to {size:,} bytes; the limit is {_MAX_BYTES:,}.")
    if version not in range(1, VERSION + 1) or record.get("format") != _FORMAT:
        raise ValueError(f"{path.name} is not a saved network.")
    try:
        arrays = {
            name.removesuffix(".npy"): np.load(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
            if name != _RECORD
        }
        return _put_together(record, arrays)
    except (*_UNREADABLE, TypeError, MemoryError) as error:
        raise ValueError(f"{path.name} does not hold a valid network: {error}") from None


def _digest(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _take_apart(net: Network) -> tuple[dict[str, Any], Arrays]:
    prior, tables = net.compact_prior, net.compact_prior.tree.tables
    arrays: Arrays = {
        "children": net.wiring.children,
        "parents": net.wiring.parents,
        "parameters": net.parameters,
        "prior/parents": prior.tree.parents,
        "prior/sizes": np.array([table.shape[1] for table in tables], dtype=np.int64),
        "prior/tables": np.concatenate([np.zeros(0), *tables], axis=None),
        "prior/positions": prior.positions,
        "prior/probs": prior.probs,
    }
    if prior.reals is not None:
        for name in "centres", "scales", "shifts", "covariance":
            if (array := getattr(prior.reals, name)) is not None:
                arrays[f"reals/{name}"] = array
    scalars: dict[str, Any] = {}
    for field in dataclasses.fields(net.construction) if net.construction else ():
        value = getattr(net.construction, field.name)
        if isinstance(value, np.ndarray):
            arrays[f"construction/{field.name}"] = value
        else:
            scalars[field.name] = value.item() if isinstance(value, np.generic) else value
    hidden = net.graph.named_hidden
    record = {
        "format": _FORMAT,
        "version": VERSION,
        "widths": net.widths,
        "inputs": [dataclasses.asdict(variable) for variable in net.inputs],
        "outputs": [dataclasses.asdict(variable) for variable in net.outputs],
        "hidden": hidden and [dataclasses.asdict(variable) for variable in hidden],
        "one_hot": net.encoding.one_hot,
        "softmax": net.heads.softmax,
        "causal": net.causal,
        "mixture": {"share": prior.share, "rows": prior.rows},
        "error_bound": net.error_bound,
        "construction": scalars or None,
    }
    return record, arrays


def _prior(record: dict[str, Any], arrays: Arrays, inputs: list[Input]) -> Prior:
    variables, tree, reals = discrete(inputs), None, None
    if record["version"] >= 3:
        parents, sizes = arrays["prior/parents"], arrays["prior/sizes"]
        parts = np.split(arrays["prior/tables"], np.cumsum(sizes * np.append(sizes, 1)[parents]))
        tables = (part.reshape(-1, size) for part, size in zip(parts, sizes, strict=False))
        tree = Tree(parents, (distributions(table, "prior probabilities") for table in tables))
    elif record["prior"] != "joint":
        marginals = [arrays[f"prior/{place}"] for place in range(len(variables))]
        tree = IndependentPrior(variables, marginals).tree
    if fields := _folder(arrays, "reals/"):
        reals = Gaussian([v.name for v in inputs if isinstance(v, Real)], **fields)
    mixture = record.get("mixture") or {"share": float(tree is None)}
    listed = arrays.get("prior/positions", ()), arrays.get("prior/probs", ())
    return Prior(variables, tree, *listed, reals=reals, **mixture)


def _folder(arrays: Arrays, prefix: str) -> dict[str, Any]:
    """The arrays whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _put_together(record: dict[str, Any], arrays: Arrays) -> Network:
    inputs: list[Input] = [
        Variable(**fields) if "states" in fields else Real(**fields) for fields in record["inputs"]
    ]
    outputs = [Variable(**fields) for fields in record["outputs"]]
    prior = _prior(record, arrays, inputs)
    construction = None
    if record["construction"] is not None:
        fields = _folder(arrays, "construction/")
        construction = Construction(**record["construction"], **fields)
    wiring = Wiring(record["widths"], arrays["children"], arrays["parents"])
    hidden = record.get("hidden") and [Variable(**fields) for fields in record["hidden"]]
    return Network.from_parameters(
        Graph(wiring, inputs, outputs, hidden),
        arrays["parameters"],
        prior,
        causal=record.get("causal", False),  # Before version 3 nothing told who chose the edges.
        error_bound=record["error_bound"],
        construction=construction,
    )

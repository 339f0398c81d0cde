"""Writing a file completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

__all__ = ["FilePath", "replacing", "write_atomically"]

FilePath = str | os.PathLike[str]


def write_atomically(path: FilePath, data: bytes) -> None:
    """Replace the file at `path` by `data`. If that fails, the old file is left as it was."""
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only if the block ends without an error."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        with target.open("wb") as file:  # A pipe or a device must be written to, not replaced.
            yield file
        return
    target = target.resolve()  # Keeps a symbolic link, and replaces what it points to.
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename not in (None, os.fspath(draft)):
            raise  # It is about another file, such as one that the block reads.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()

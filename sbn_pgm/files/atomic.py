"""Writing a file completely or not at all."""

import os
import secrets
import shutil
from pathlib import Path

__all__ = ["FilePath", "write_atomically"]

FilePath = str | os.PathLike[str]


def write_atomically(path: FilePath, data: bytes) -> None:
    """Replace the file at `path` by `data`. If that fails, the old file is left as it was."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        target.write_bytes(data)  # A pipe or a device must be written to, not replaced.
        return
    target = target.resolve()  # Keeps a symbolic link, and replaces what it points to.
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()

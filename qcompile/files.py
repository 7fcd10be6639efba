"""Write a user's file whole, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from qcompile.errors import FileError, InvalidTypeError


def check_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"a path must be a str or a pathlib.Path, not {type(path).__name__}")
    return os.fsdecode(path)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of the old one when the block ends well. Folders are created."""
    target = Path(os.path.realpath(check_path(path)))
    partial = target.parent / f".{target.name[:100]}.{secrets.token_hex(4)}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        raise FileError(f"{os.fsdecode(path)}: cannot be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()

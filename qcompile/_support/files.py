"""Write a user's file atomically, and keep its permissions."""

import io
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from qcompile._support.errors import FileError, InvalidTypeError


def check_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"a path must be a str or a pathlib.Path, not {type(path).__name__}")
    return os.fsdecode(path)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of the old one when the block ends well. Folders are created.

    Links are followed. A pipe or a device is written into, and a read-only file is an error.
    """
    name = check_path(path)
    try:
        old = _status(name)
        if old is None or stat.S_ISREG(old.st_mode):
            with _renamed_into_place(Path(os.path.realpath(name)), old) as file:
                yield file
        else:
            contents = io.BytesIO()
            yield contents
            Path(name).write_bytes(contents.getvalue())
    except OSError as error:
        raise FileError(f"{name}: cannot be written: {error.strerror or error}") from None


def _status(name: str) -> os.stat_result | None:
    try:
        return os.stat(name)
    except FileNotFoundError:
        return None
    except ValueError as error:  # a null character
        raise OSError(error) from None


@contextmanager
def _renamed_into_place(target: Path, old: os.stat_result | None) -> Iterator[BinaryIO]:
    if old is None:
        target.parent.mkdir(parents=True, exist_ok=True)
    else:
        os.close(os.open(target, os.O_WRONLY))  # a rename alone would pass over the file's write protection
    partial = target.parent / f".{target.name[:50]}.{secrets.token_hex(4)}.part"
    # A replacement starts private. Permissions are checked only at `open`, so someone who opened it before
    # `_copy_access` could read what is written later.
    mode = 0o666 if old is None else 0o600
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old is not None:
                _copy_access(target, old, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with suppress(OSError):
            partial.unlink()


def _copy_access(target: Path, old: os.stat_result, partial: Path) -> None:
    """Give the new file the group, mode and access control list of the old one. Root keeps the owner too."""
    new = partial.stat()
    if new.st_gid != old.st_gid:
        try:
            os.chown(partial, -1, old.st_gid)
        except PermissionError:
            raise OSError(
                "you are not in its group, which a new file could not keep; save it under another name"
            ) from None
    if new.st_uid != old.st_uid:
        with suppress(PermissionError):
            os.chown(partial, old.st_uid, -1)
    if sys.platform == "linux":
        # Drop any access control list that is inherited from the folder. `copystat` copies the old file's.
        with suppress(OSError):
            os.removexattr(partial, "system.posix_acl_access")
    shutil.copystat(target, partial)

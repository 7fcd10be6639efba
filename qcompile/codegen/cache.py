"""Machine code kept on disk between processes.

The cache only ever saves time. Whatever is wrong with an entry or with the directory costs a recompile.
An entry is a format tag, a SHA-256 of its key and code together, and the code.
"""

import hashlib
import importlib
import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

SIZE_LIMIT = 256 << 20
_BYTES_BETWEEN_TRIMS = 4 << 20
"""Listing a full cache takes longer than compiling a kernel, so most stores do not trim it."""

_FORMAT = b"qcompile-code 1\n"
_BLOCK_BYTES = 4096
_ABANDONED_SECONDS = 3600
_FINISHED, _UNFINISHED = ".qcode", ".qcode-part"
_OWN_NAME = re.compile(r"[0-9a-f]{40}\.qcode(-part)?")


class File(NamedTuple):
    path: Path
    size: int
    """Rounded up to whole blocks, as a disk stores it. Most kernels are smaller than one."""
    last_used: float

    @property
    def is_finished(self) -> bool:
        return self.path.suffix == _FINISHED


def directory() -> Path | None:
    """Where the cache lies; None if it is turned off, or would be in a home that the user lacks."""
    chosen = os.environ.get("QCOMPILE_CACHE_DIR")
    if chosen and chosen.lower() == "off":
        return None
    try:
        return Path(
            chosen or platformdirs.user_cache_dir("qcompile", appauthor=False, opinion=False)
        ).expanduser()
    except RuntimeError:  # there is no home directory
        return None


@cache
def source_digest(package: str) -> str:
    """A digest of a package's Python source. In a key, it retires the entries that other source made."""
    (folder,) = map(Path, importlib.import_module(package).__path__)
    return files_digest(folder.rglob("*.py"))


def files_digest(sources: Iterable[Path]) -> str:
    # An editor's lock file, such as .#kernel.py, is no module and cannot be read.
    paths = [path for path in sorted(sources) if path.stem.isidentifier()]
    if not paths:  # an install without its source cannot tell whether another process's code matches
        return os.urandom(32).hex()
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def make_entry(key: str, code: bytes) -> bytes:
    return _header(key, code) + code


def read_entry(path: Path, key: str) -> bytes | None:
    """The code in a file, if that is a whole entry for this key."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= SIZE_LIMIT:  # opening a pipe would block
            with path.open("rb") as file:
                header, code = file.read(len(_header(key, b""))), file.read()
            if header == _header(key, code):
                return code
    return None


def load(key: str) -> bytes | None:
    path = _path(key)
    if path is None or (code := read_entry(path, key)) is None:
        return None
    with suppress(OSError):
        os.utime(path)  # trimming drops the entries used longest ago
    return code


def store(key: str, code: bytes) -> None:
    path, entry = _path(key), make_entry(key, code)
    size = _on_disk(len(entry))
    if path is None or size > SIZE_LIMIT:
        return
    unfinished = path.with_name(os.urandom(20).hex() + _UNFINISHED)
    with suppress(OSError):
        for folder in (path.parents[1], path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished.write_bytes(entry)  # no fsync, since the checksum catches what a power cut leaves
        unfinished.replace(path)
    _remove(unfinished)
    # The entry's name serves as a random number, so that processes which each store little also trim.
    if int(path.stem, 16) % _BYTES_BETWEEN_TRIMS < size:
        _trim([file for file in files() if file.path != path], SIZE_LIMIT - size)


def files() -> list[File]:
    """The cache's own files. Its directory may hold others."""
    found, folder = [], directory()
    with suppress(OSError):
        for path in folder.glob("qcode-*/*") if folder else ():
            with suppress(OSError):  # another process may have removed it
                status = path.lstat()
                if stat.S_ISREG(status.st_mode) and _OWN_NAME.fullmatch(path.name):
                    found.append(File(path, _on_disk(status.st_size), status.st_mtime))
    return found


def clear() -> None:
    for file in files():
        _remove(file.path)
        with suppress(OSError):  # it is not empty yet
            file.path.parent.rmdir()


def _path(key: str) -> Path | None:
    folder, name = directory(), hashlib.sha256(key.encode()).hexdigest()[:40]
    return folder / "qcode-entries" / (name + _FINISHED) if folder else None


def _header(key: str, code: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(key.encode() + code).digest()


def _on_disk(size: int) -> int:
    return (size // _BLOCK_BYTES + 1) * _BLOCK_BYTES


def _trim(candidates: list[File], room: int) -> None:
    """Keep the most recently used files that fit in `room` bytes, except those that killed writers left."""
    for file in sorted(candidates, key=lambda file: -file.last_used):
        abandoned = not file.is_finished and file.last_used < time.time() - _ABANDONED_SECONDS
        if abandoned or file.size > room:
            _remove(file.path)
        else:
            room -= file.size


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()

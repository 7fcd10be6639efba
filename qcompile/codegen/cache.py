"""Machine code kept on disk between processes.

The cache only ever saves time. Whatever is wrong with an entry or with the directory costs a recompile.
An entry is a format tag, a SHA-256 of its key and code together, and the code.

Entries are spread over shards, each with an equal share of the size limit. Every store trims its own shard,
so the limit holds with no lock, no running total and no scan of the whole cache.
"""

import hashlib
import importlib
import os
import re
import stat
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

SIZE_LIMIT = 256 << 20

_FORMAT = b"qcompile-code 1\n"
_SHARDS = 256
_BLOCK_BYTES = 4096
_ABANDONED_SECONDS = 3600
_ENTRY, _UNFINISHED = ".qcode", ".qcode-part"
_OWN_NAME = re.compile(r"[0-9a-f]{40}\.qcode(-part)?")


class File(NamedTuple):
    path: Path
    size: int
    """In whole blocks, as a disk stores it. Most kernels are smaller than one."""
    last_used: float

    @property
    def is_finished(self) -> bool:
        return self.path.suffix == _ENTRY


def directory() -> Path | None:
    """Where the cache lies; None if it is turned off, or would be in a home that the user lacks."""
    chosen = os.environ.get("QCOMPILE_CACHE_DIR") or os.path.join(_user_caches(), "qcompile")
    expanded = os.path.expanduser(chosen)
    return None if chosen.lower() == "off" or expanded.startswith("~") else Path(expanded)


def _user_caches() -> str:
    variable, default = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    chosen = os.environ.get(variable, "")
    return chosen if os.path.isabs(chosen) else default


@cache
def source_digest(package: str) -> str:
    """A digest of a package's Python source. In a key, it retires the entries that other source made."""
    (folder,) = map(Path, importlib.import_module(package).__path__)
    # An editor's lock file, such as .#kernel.py, is no module and cannot be read.
    paths = [path for path in sorted(folder.rglob("*.py")) if path.stem.isidentifier()]
    with suppress(OSError):
        if paths:
            return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()
    return os.urandom(32).hex()  # without the source, no other process's code is known to match


def load(key: str) -> bytes | None:
    with suppress(OSError):
        path = _path(key)
        if path and path.is_file():  # opening a pipe would block
            with path.open("rb") as file:
                header, code = file.read(len(_header(key, b""))), file.read(SIZE_LIMIT // _SHARDS)
            if header == _header(key, code):
                with suppress(OSError):
                    os.utime(path)  # trimming drops the entries used longest ago
                return code
    return None


def store(key: str, code: bytes) -> None:
    path, entry = _path(key), _header(key, code) + code
    room = SIZE_LIMIT // _SHARDS - _on_disk(len(entry))
    if path is None or room < 0:
        return
    unfinished = path.with_name(os.urandom(20).hex() + _UNFINISHED)
    try:
        for folder in (path.parents[1], path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(OSError):
            path.rmdir()  # an empty directory would block this entry for good
        # No fsync: the checksum catches what a power cut leaves.
        unfinished.write_bytes(entry)
        unfinished.replace(path)
    except OSError:
        pass
    finally:
        _remove(unfinished)
        _trim([file for file in _files_in(path.parent) if file.path != path], room)


def files() -> list[File]:
    """The cache's own files. Its directory may hold others."""
    return [file for shard in _shards() for file in _files_in(shard)]


def clear() -> None:
    for shard in _shards():
        for file in _files_in(shard):
            _remove(file.path)
        with suppress(OSError):
            shard.rmdir()


def _shard(folder: Path, number: int) -> Path:
    return folder / f"qcode-{number % _SHARDS:02x}"


def _shards() -> list[Path]:
    folder = directory()
    return [_shard(folder, number) for number in range(_SHARDS)] if folder else []


def _path(key: str) -> Path | None:
    folder, digest = directory(), hashlib.sha256(key.encode()).digest()
    return folder and _shard(folder, digest[0]) / (digest[:20].hex() + _ENTRY)


def _header(key: str, code: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(key.encode() + code).digest()


def _on_disk(size: int) -> int:
    return max(-(-size // _BLOCK_BYTES), 1) * _BLOCK_BYTES


def _files_in(shard: Path) -> list[File]:
    found = []
    with suppress(OSError):
        for name in filter(_OWN_NAME.fullmatch, os.listdir(shard)):
            with suppress(OSError):  # another process may have removed it
                status = (path := shard / name).lstat()
                if stat.S_ISREG(status.st_mode):
                    found.append(File(path, _on_disk(status.st_size), status.st_mtime))
    return found


def _trim(candidates: list[File], room: int) -> None:
    """Keep the most recently used files that fit in `room` bytes, except what killed writers left."""
    for file in sorted(candidates, key=lambda file: -file.last_used):
        abandoned = not file.is_finished and file.last_used < time.time() - _ABANDONED_SECONDS
        if abandoned or file.size > room:
            _remove(file.path)
        else:
            room -= file.size


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()

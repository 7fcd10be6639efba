"""Machine code kept on disk between processes.

The cache only ever saves time. Whatever is wrong with an entry or with the directory costs a recompile.
An entry is a format tag, a SHA-256 of its key and code together, and the code.
"""

import contextlib
import hashlib
import os
import sys
import time
from functools import cache
from pathlib import Path

_FORMAT = b"qcompile-code 1\n"
_SUFFIX, _UNFINISHED = ".qcode", ".qcode-part"
SIZE_LIMIT = 256 << 20
_STORES_BETWEEN_TRIMS = 256
_stores = 0


def directory() -> Path | None:
    """Where the cache lies; None if it is turned off or the user has no home."""
    chosen = os.environ.get("QCOMPILE_CACHE_DIR")
    if chosen:
        return None if chosen.lower() == "off" else Path(os.path.expanduser(chosen))
    variable, default = {"win32": ("LOCALAPPDATA", "AppData/Local"), "darwin": ("", "Library/Caches")}.get(
        sys.platform, ("XDG_CACHE_HOME", ".cache")
    )
    base = Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}"))
    return base / "qcompile" if base.is_absolute() else None


@cache
def source_digest(folder: Path) -> str:
    """A digest of a folder's Python source. In a key, it retires the entries that older source made."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _path(key: str) -> Path | None:
    folder = directory()
    return folder and folder / (hashlib.sha256(key.encode()).hexdigest()[:40] + _SUFFIX)


def _header(key: str, code: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    path = _path(key)
    if path is None:
        return None
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    code = entry[len(_FORMAT) + hashlib.sha256().digest_size :]
    if not entry.startswith(_header(key, code)):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # trimming drops the entries used longest ago
    return code


def store(key: str, code: bytes) -> None:
    global _stores
    path = _path(key)
    if path is None:
        return
    unfinished = path.with_name(os.urandom(12).hex() + _UNFINISHED)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished.write_bytes(_header(key, code) + code)
        unfinished.replace(path)
    except OSError:
        _remove(unfinished)
    if _stores % _STORES_BETWEEN_TRIMS == 0:
        trim(SIZE_LIMIT)
    _stores += 1


def _remove(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True


def entries(suffix: str = _SUFFIX) -> list[tuple[Path, os.stat_result]]:
    """The cache's own files, most recently used first. The directory may hold others."""
    found = []
    folder = directory()
    with contextlib.suppress(OSError):
        for path in folder.glob(f"*{suffix}") if folder else ():
            with contextlib.suppress(OSError):  # another process may have removed it
                found.append((path, path.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime)


def trim(limit: int) -> int:
    """Remove the oldest entries until at most `limit` bytes remain, and count them."""
    for path, status in entries(_UNFINISHED):
        if not limit or status.st_mtime < time.time() - 3600:  # its writer was killed
            _remove(path)
    total = removed = 0
    for path, status in entries():
        total += status.st_size
        if total > limit or not limit:
            removed += _remove(path)
    return removed

"""Refuse what cannot fit in memory, before the operating system kills the process for it."""

import contextlib
import os
import sys
from pathlib import Path

from qcompile._support.control_groups import group_folders
from qcompile._support.errors import MemoryLimitError

ALWAYS_FITS = 32 << 20
"""A size up to this one is not checked, since reading the limits takes longer than a small call does."""

ADVICE = "use fewer rows, shots or output wires at a time, or dtype='complex64'"

_CONTROL_GROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def _field(path: Path, name: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(name) + 1])


def available_bytes(sharers: int = 1) -> int:
    """The least of what the machine has free, what the control groups allow and the address space limit.

    The first two are divided by `sharers`, the number of processes that are about to ask for as much.
    """
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        limits.append(_field(Path("/proc/meminfo"), "MemAvailable:") << 10)
    for folder in group_folders("memory"):
        for limit, usage, reclaimable in _CONTROL_GROUP_FILES:
            with contextlib.suppress(OSError, ValueError):  # no such group, or "max"
                limits.append(allowed := int((folder / limit).read_text()))
                used = int((folder / usage).read_text()) - _field(folder / "memory.stat", reclaimable)
                limits.append(allowed - used)
    limits = [min(limits) // sharers]
    with contextlib.suppress(OSError, ValueError):
        used = _field(Path("/proc/self/status"), "VmSize:") << 10
        limits.append(_field(Path("/proc/self/limits"), "space") - used)  # "Max address space"
    return max(min(limits), 0)


def describe_bytes(size: int) -> str:
    if size >= 1 << 70:
        return f"2^{size.bit_length() - 1} bytes"
    power = max(size.bit_length() - 1, 0) // 10
    return f"{size / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB')[power]}"


def require(size: int, purpose: str = "this call", advice: str = ADVICE, sharers: int = 1) -> None:
    if size > ALWAYS_FITS and size > (limit := available_bytes(sharers)):
        need, room = describe_bytes(size), describe_bytes(limit)
        raise MemoryLimitError(f"{purpose} needs {need} of memory, and {room} is available; {advice}")

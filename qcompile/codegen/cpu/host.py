"""What the host offers, and the limits that the CPU back end derives from it."""

import math
import os
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

from qcompile._support.control_groups import group_folders
from qcompile._support.interrupts import uninterruptible
from qcompile.ir.limits import Limits
from qcompile.ir.request import Request

_SMALLEST_SHARED_TILE_BYTES = 32 << 10
"""Below this, handing a tile to another thread costs more than working on it."""
_QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")
"""Where control groups of version 2 and of version 1 give a quota and its period."""


@dataclass(frozen=True)
class Host:
    vector_bytes: int
    vector_registers: int
    cache_bytes: int
    """The level 2 cache of one core."""
    cores: int


@cache
@uninterruptible
def host() -> Host:
    from qcompile.codegen.cpu import llvm

    features = llvm.features()
    if features.get("avx512f"):
        vector_bytes, registers = 64, 32
    elif features.get("avx"):
        vector_bytes, registers = 32, 16
    else:  # SSE has 16 registers, and ARM's NEON has 32
        vector_bytes, registers = 16, 16 if features.get("sse2") else 32
    return Host(vector_bytes, registers, _cache_bytes(), _cores())


def _cache_bytes() -> int:
    for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            if (index / "level").read_text().strip() == "2":
                return int((index / "size").read_text().strip().removesuffix("K")) << 10
        except (OSError, ValueError):
            break
    return 512 << 10


def _cores() -> int:
    """The cores that this process may use, by its affinity and its control groups' quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder, files in product(group_folders("cpu"), _QUOTA_FILES):
        try:
            quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
        except (OSError, ValueError):  # no such group, or "max"
            continue
        if quota > 0:
            cores = min(cores, math.ceil(quota / period))
    return cores


def limits_for(machine: Host, amplitudes: int, real_bytes: int, request: Request) -> Limits:
    """The limits for a state of this size. They ignore `threads`, so that it cannot change a result."""
    width = machine.vector_bytes // real_bytes
    vector_bytes = 2 * machine.vector_bytes
    # The cache holds the tiles, and the lines that they came from and go back to.
    tile_bytes = machine.cache_bytes // (4 if request.has_gradient else 2)
    # Amplitudes take half of the registers; the rest are for coefficients and partial results.
    vectors = machine.vector_registers // 4
    return Limits(
        lanes=width.bit_length() - 1,
        registers=vectors,
        backward_registers=max(vectors // 2, 4),
        tile=tile_bytes // vector_bytes,
        workers=machine.cores,
        shared_tile=_SMALLEST_SHARED_TILE_BYTES // vector_bytes,
        run=512 // vector_bytes,
        kernel_count=min(max(amplitudes >> 9, 32), 384),
    )

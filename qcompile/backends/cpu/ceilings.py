"""Measure how fast this machine can compute, and how fast it can pass over a state."""

from time import perf_counter

import numpy as np

from qcompile.backends.common.allocation import address_of, aligned
from qcompile.backends.cpu.routines import Routine
from qcompile.backends.cpu.threads import run_together
from qcompile.codegen.cpu.ceilings import CHAINS, multiply_add_loop, streaming_loop
from qcompile.codegen.cpu.host import host

_TRIALS = 5
_ITERATIONS = 1 << 21
_LARGEST_STREAM = 1 << 30
"""Beyond any cache, so a longer one would only take memory."""


def flops_ceiling(real_bytes: int, threads: int) -> float:
    """Floating-point operations a second, all of them multiply-adds on full vectors."""
    width = host().vector_bytes // real_bytes
    function = multiply_add_loop(real_bytes, width)
    seconds = _best_time(function.address, real_bytes, threads, CHAINS * width, _ITERATIONS)
    return 2 * CHAINS * width * _ITERATIONS * threads / seconds


def bandwidth_ceiling(state_bytes: int, real_bytes: int, threads: int) -> float:
    """Bytes a second that are read and written back, in order, in an array of the state's size."""
    width = host().vector_bytes // real_bytes
    groups = max(min(state_bytes, _LARGEST_STREAM) // (threads * CHAINS * width * real_bytes), 1)
    function = streaming_loop(real_bytes, width)
    seconds = _best_time(function.address, real_bytes, threads, groups * CHAINS * width, groups)
    return groups * CHAINS * width * real_bytes * threads / seconds


def _best_time(address: int, real_bytes: int, threads: int, size: int, count: int) -> float:
    loop, arrays = Routine(address), [aligned(size, np.dtype(f"f{real_bytes}")) for _ in range(threads)]
    for array in arrays:
        array.fill(1)
    addresses, times = [address_of(array) for array in arrays], []
    for _ in range(_TRIALS):
        start = perf_counter()
        run_together(lambda thread: loop(addresses[thread], None, count), threads, lambda: None, long=False)
        times.append(perf_counter() - start)
    return min(times)

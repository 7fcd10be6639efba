"""Aligned arrays. Large ones reuse the memory of those that were dropped last.

The operating system clears every page of a new block as it is first touched, which takes longer than a
sweep. The C allocator recycles smaller blocks itself.
"""

import ctypes
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

PAGE, LINE_PAIR = 4096, 128
_SMALLEST_RECYCLED, _LARGEST_RECYCLED = 4 << 20, 128 << 20

_dropped: deque[NDArray[np.uint8]] = deque(maxlen=2)
"""A state and a cotangent. Appending and popping are atomic, so a finalizer needs no lock."""


def address_of(array: NDArray[Any]) -> int:
    if array.flags.writeable and array.size:  # twice as quick, which shows in a call on two qubits
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


def aligned(count: int, dtype: DTypeLike, *, page_offset: int = 0) -> NDArray[Any]:
    """An uninitialised array that starts at a given offset within a page."""
    size = count * np.dtype(dtype).itemsize
    alignment = PAGE if size > PAGE else LINE_PAIR
    block = _recycled(size + PAGE) if size >= _SMALLEST_RECYCLED else np.empty(size + alignment, np.uint8)
    start = (page_offset - address_of(block)) % alignment
    return block[start : start + size].view(dtype)


def _recycled(size: int) -> NDArray[np.uint8]:
    block = _take(size)
    if size > _LARGEST_RECYCLED + PAGE:
        return block
    # Views refer to this array and not to the block, so its finalizer runs when the last of them has gone.
    base = np.frombuffer(block.data, np.uint8)
    weakref.finalize(base, _dropped.append, block).atexit = False
    return base


def _take(size: int) -> NDArray[np.uint8]:
    """A dropped block of this size, or a new one. Others are freed, so that they add nothing to the peak."""
    while True:
        try:
            block = _dropped.pop()
        except IndexError:
            return np.empty(size, np.uint8)
        if len(block) == size:
            return block

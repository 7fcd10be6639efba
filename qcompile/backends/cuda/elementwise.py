"""Launch the one kernel that copies, converts, adds and checks strided arrays on the GPU."""

import math
import threading
from collections.abc import Sequence
from functools import cache

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.cuda import driver
from qcompile.backends.cuda.records import Axis, ElementRecord
from qcompile.codegen.cuda.calling import HEADER, THREADS, Header

DTYPES = tuple(map(np.dtype, ("f4", "f8", "c8", "c16")))
_MOST_AXES = 64
_RECORD_BYTES = 8 * (len(HEADER) + len(ElementRecord._fields) + _MOST_AXES * len(Axis._fields))
_lock = threading.Lock()


@cache
def _record_block(gpu: driver.Gpu) -> driver.Allocation:
    return gpu.allocate(_RECORD_BYTES)


def apply(action: int, target: Array, operands: Sequence[Array], terms: int = 1, step: int = 0) -> None:
    """Run an action of `ElementRecord` on one or two operands, and wait for it.

    The arrays have one shape, and only describe memory on the GPU, as in `dlpack.outline_of`.
    """
    if not target.size:
        return
    arrays = target, operands[0], operands[-1]
    fields = [part for array in arrays for part in (array.ctypes.data, DTYPES.index(array.dtype))]
    axes = [
        Axis(extent, *(array.strides[axis] for array in arrays)) for axis, extent in enumerate(target.shape)
    ]
    record = [
        *fields,
        terms,
        step,
        target.ndim,
        *(part for axis in axes[::-1] for part in axis),
    ]
    with _lock, driver.gpu() as gpu:
        address = _record_block(gpu).value
        words = np.array([*Header(code=address, rows=1), *record], np.int64)
        gpu.upload(address, words.ctypes.data, words.nbytes)
        arguments = address, len(HEADER), 0, 0, action, target.size, THREADS
        grid = math.ceil(target.size / THREADS), 1, 1
        gpu.launch(driver.KernelCall(gpu.function("elements.apply"), grid, THREADS, 0, arguments))
        gpu.wait()

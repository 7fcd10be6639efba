"""Where a thread finds its arrays. A `Place` is the header's address, row, slot and scratch offset."""

from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.extending import intrinsic

from qcompile.backends.common.native.primitives import Pointer, advance, doubles, integers, native, singles
from qcompile.backends.common.native.records import ARRAY, OFFSETS
from qcompile.codegen.cuda.calling import HEADER
from qcompile.codegen.cuda.machine import add_atomically

Place: TypeAlias = tuple[int, int, int, int]
_HEADER_SIZE = len(HEADER)


def _add_together(typing_context: Any, pointer: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        add_atomically(builder, *arguments)
        return context.get_dummy_value()

    return types.void(pointer, pointer.dtype), generate


add_together: Any = intrinsic(_add_together)
"""An atomic addition to a real number."""


@native
def header(place: Place) -> Pointer:
    return integers(place[0], 0)


@native
def in_code(place: Place, position: int) -> Pointer:
    return integers(header(place)[HEADER.code], position)


@native
def address(place: Place, array: int) -> int:
    fields, row = header(place), place[1]
    entry = advance(fields, _HEADER_SIZE + 3 * array)
    slot = place[2] * 2 * fields[HEADER.real_bytes] * fields[HEADER.amplitudes] if array == ARRAY.state else 0
    return int(entry[0] + (fields[HEADER.first_row] + row) * entry[1] + row * entry[2] + slot)


@native
def scratch(place: Place) -> int:
    return address(place, ARRAY.staging) + place[3]


@native
def offset(place: Place, table: int, index: int) -> int:
    record = in_code(place, table)
    high = np.uint64(index) // np.uint64(record[OFFSETS.low_size])
    low = index - np.int64(high) * record[OFFSETS.low_size]
    return int(in_code(place, record[OFFSETS.high])[high] + in_code(place, record[OFFSETS.low])[low])


@native
def read(place: Place, start: int, index: int) -> complex:
    """An entry of an array in the state's precision."""
    if header(place)[HEADER.real_bytes] == 4:
        return complex(np.float64(singles(start, 2 * index)[0]), np.float64(singles(start, 2 * index)[1]))
    return complex(doubles(start, 2 * index)[0], doubles(start, 2 * index)[1])


@native
def write(place: Place, start: int, index: int, value: complex) -> None:
    if header(place)[HEADER.real_bytes] == 4:
        singles(start, 2 * index)[0], singles(start, 2 * index)[1] = value.real, value.imag
    else:
        doubles(start, 2 * index)[0], doubles(start, 2 * index)[1] = value.real, value.imag


@native
def add(place: Place, start: int, index: int, value: complex) -> None:
    """Only for an entry that no other thread touches."""
    write(place, start, index, read(place, start, index) + value)


@native
def add_complex(start: int, index: int, value: complex) -> None:
    add_together(doubles(start, 2 * index), value.real)
    add_together(doubles(start, 2 * index + 1), value.imag)

"""How a thread finds, reads and writes the arrays of a call."""

from typing import NamedTuple

import numpy as np

from qcompile.backends.common.native.primitives import (
    Pointer,
    add_to,
    advance,
    doubles,
    integers,
    native,
    singles,
)
from qcompile.backends.common.native.records import ARRAY, ARRAY_FIELDS, OFFSETS
from qcompile.codegen.cuda.calling import HEADER

_HEADER_SIZE = len(HEADER)


class Thread(NamedTuple):
    header: int
    """The address of the call's `Header`."""
    row: int
    """Its number among the rows that run at once."""
    checkpoint: int
    """Which copy of the state it works on."""
    scratch: int
    """Where its launch's part of the scratch starts."""


@native
def header(thread: Thread) -> Pointer:
    return integers(thread.header, 0)


@native
def in_code(thread: Thread, position: int) -> Pointer:
    return integers(header(thread)[HEADER.code], position)


@native
def address(thread: Thread, array: int) -> int:
    fields, row = header(thread), thread.row
    entry = advance(fields, _HEADER_SIZE + ARRAY_FIELDS * array)
    start = entry[0] + (fields[HEADER.first_row] + row) * entry[1] + row * entry[2]
    if array == ARRAY.state:
        start += thread.checkpoint * 2 * fields[HEADER.real_bytes] * fields[HEADER.amplitudes]
    return int(start)


@native
def scratch(thread: Thread) -> int:
    return address(thread, ARRAY.staging) + thread.scratch


@native
def offset(thread: Thread, table: int, index: int) -> int:
    record = in_code(thread, table)
    high = np.uint64(index) // np.uint64(record[OFFSETS.low_size])
    low = index - np.int64(high) * record[OFFSETS.low_size]
    return int(in_code(thread, record[OFFSETS.high])[high] + in_code(thread, record[OFFSETS.low])[low])


@native
def read(thread: Thread, start: int, index: int) -> complex:
    """An entry of an array in the state's precision."""
    if header(thread)[HEADER.real_bytes] == 4:
        return complex(np.float64(singles(start, 2 * index)[0]), np.float64(singles(start, 2 * index)[1]))
    return complex(doubles(start, 2 * index)[0], doubles(start, 2 * index)[1])


@native
def write(thread: Thread, start: int, index: int, value: complex) -> None:
    if header(thread)[HEADER.real_bytes] == 4:
        singles(start, 2 * index)[0], singles(start, 2 * index)[1] = value.real, value.imag
    else:
        doubles(start, 2 * index)[0], doubles(start, 2 * index)[1] = value.real, value.imag


@native
def add(thread: Thread, start: int, index: int, value: complex) -> None:
    """Only for an entry that no other thread touches."""
    write(thread, start, index, read(thread, start, index) + value)


@native
def add_complex(start: int, index: int, value: complex) -> None:
    add_to(doubles(start, 2 * index), value.real)
    add_to(doubles(start, 2 * index + 1), value.imag)

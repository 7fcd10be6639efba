"""Kernels that pass over a state once, with a thread for each amplitude, or in a strided loop for a sum."""

import math

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import Pointer, add_to, doubles, singles
from qcompile.backends.common.native.records import ARRAY, TO_COTANGENT
from qcompile.backends.cuda.native.access import (
    Thread,
    add,
    add_complex,
    address,
    header,
    offset,
    read,
    write,
)
from qcompile.backends.cuda.records import TRANSFER, VARIANCE
from qcompile.codegen.cuda.calling import HEADER


def clear(thread: Thread, record: Pointer, first_amplitude: int, index: int) -> None:
    write(thread, address(thread, record[0]), index, complex(0 if index else first_amplitude, 0))


def switch(thread: Thread, record: Pointer, _: int, index: int) -> None:
    """Fill this copy of the state from the one before. The record has a copy's bytes."""
    state = address(thread, ARRAY.state)
    write(thread, state, index, read(thread, state - record[0], index))


def transfer(thread: Thread, record: Pointer, action: int, index: int) -> None:
    state, outside = address(thread, record[TRANSFER.state]), address(thread, record[TRANSFER.array])
    position = offset(thread, record[TRANSFER.offsets], index)
    if action == records.LOAD:
        write(thread, state, position, read(thread, outside, index))
    elif action == records.STORE:
        write(thread, outside, index, read(thread, state, position))
    elif action == records.ADD_IN:
        add(thread, state, position, read(thread, outside, index))
    elif header(thread)[HEADER.real_bytes] == 8:  # rows that share a start add to one gradient
        add_complex(outside, index, read(thread, state, position))
    else:
        for part in range(2):
            add_to(singles(outside, 2 * index + part), singles(state, 2 * position + part)[0])


def norm(thread: Thread, _: Pointer, threads: int, index: int) -> None:
    """Add the squared norm of each row of the initial state to `sums`."""
    start, total = address(thread, ARRAY.initial_state), 0.0
    for position in range(index, header(thread)[HEADER.amplitudes], max(threads, 1)):
        value = read(thread, start, position)
        total += value.real * value.real + value.imag * value.imag
    add_to(doubles(address(thread, ARRAY.sums), 0), total)


def variance(thread: Thread, record: Pointer, action: int, index: int) -> None:
    """The steps of `backends.cpu.native.variance`."""
    result, total = doubles(address(thread, record[VARIANCE.result]), 0), 0.0
    state, spare = address(thread, ARRAY.state), address(thread, ARRAY.spare)
    factor = length = 0.0
    if action == records.SUM_WITH_STATE:
        cotangent, length = (
            doubles(address(thread, record[VARIANCE.result] + TO_COTANGENT), 0)[0],
            math.sqrt(result[1]),
        )
        factor = -2 * result[0] * cotangent
        if index == 0:
            doubles(address(thread, record[VARIANCE.scaled_cotangent]), 0)[0] = cotangent * length
    for position in range(index, header(thread)[HEADER.amplitudes], max(record[VARIANCE.threads], 1)):
        own, other = read(thread, state, position), read(thread, spare, position)
        if action == records.CENTRE:
            other -= result[0] * own
            total += other.real * other.real + other.imag * other.imag
        elif action == records.SUM_WITH_STATE:
            add(thread, address(thread, ARRAY.cotangent), position, factor * (other + result[0] * own))
            other = own + (1 / length if length else 0.0) * other
        else:
            other = 2 * own - other
        write(thread, spare, position, other)
    if action == records.CENTRE:
        add_to(doubles(address(thread, record[VARIANCE.result]), 1), total)

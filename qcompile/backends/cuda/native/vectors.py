"""Kernels that pass over a state once, a thread for each amplitude or for each of a few strands."""

import math

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import Pointer, doubles, singles
from qcompile.backends.common.native.records import ARRAY
from qcompile.backends.cuda.native.places import (
    Place,
    add,
    add_complex,
    add_together,
    address,
    header,
    offset,
    read,
    write,
)
from qcompile.backends.cuda.records import TRANSFER
from qcompile.codegen.cuda.calling import HEADER


def clear(place: Place, record: Pointer, first_amplitude: int, index: int) -> None:
    write(place, address(place, record[0]), index, complex(0 if index else first_amplitude, 0))


def switch(place: Place, record: Pointer, _: int, index: int) -> None:
    """Fill this slot of the state from the one before. The record has a slot's bytes."""
    state = address(place, ARRAY.state)
    write(place, state, index, read(place, state - record[0], index))


def transfer(place: Place, record: Pointer, request: int, index: int) -> None:
    state, outside = address(place, record[TRANSFER.state]), address(place, record[TRANSFER.array])
    position = offset(place, record[TRANSFER.offsets], index)
    if request == records.LOAD:
        write(place, state, position, read(place, outside, index))
    elif request == records.STORE:
        write(place, outside, index, read(place, state, position))
    elif request == records.ADD_IN:
        add(place, state, position, read(place, outside, index))
    elif header(place)[HEADER.real_bytes] == 8:  # rows that share a start add to one gradient
        add_complex(outside, index, read(place, state, position))
    else:
        for part in range(2):
            add_together(singles(outside, 2 * index + part), singles(state, 2 * position + part)[0])


def norm(place: Place, _: Pointer, strands: int, index: int) -> None:
    """Add the squared norm of each row of the initial state to `sums`."""
    start, total = address(place, ARRAY.initial_state), 0.0
    for position in range(index, header(place)[HEADER.amplitudes], max(strands, 1)):
        value = read(place, start, position)
        total += value.real * value.real + value.imag * value.imag
    add_together(doubles(address(place, ARRAY.sums), 0), total)


def variance(place: Place, record: Pointer, request: int, index: int) -> None:
    """The steps of `runtime.native.variance`. The record has the result, scaled cotangent and strands."""
    result, total = doubles(address(place, record[0]), 0), 0.0
    state, spare = address(place, ARRAY.state), address(place, ARRAY.spare)
    factor = length = 0.0
    if request == records.SUM_WITH_STATE:
        cotangent, length = doubles(address(place, record[0] + 1), 0)[0], math.sqrt(result[1])
        factor = -2 * result[0] * cotangent
        if index == 0:
            doubles(address(place, record[1]), 0)[0] = cotangent * length
    for position in range(index, header(place)[HEADER.amplitudes], max(record[2], 1)):
        own, other = read(place, state, position), read(place, spare, position)
        if request == records.CENTRE:
            other -= result[0] * own
            total += other.real * other.real + other.imag * other.imag
        elif request == records.SUM_WITH_STATE:
            add(place, address(place, ARRAY.cotangent), position, factor * (other + result[0] * own))
            other = own + (1 / length if length else 0.0) * other
        else:
            other = 2 * own - other
        write(place, spare, position, other)
    if request == records.CENTRE:
        add_together(doubles(address(place, record[0]), 1), total)

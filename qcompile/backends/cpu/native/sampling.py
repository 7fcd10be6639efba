"""Draw basis states in one walk along the state, with no array of probabilities."""

import numpy as np

from qcompile.backends.common.native.primitives import (
    Pointer,
    advance,
    double_array,
    integer_array,
    native,
    single_array,
    summing,
)
from qcompile.backends.common.native.records import ARRAY, FRAME, NONE, SETTING, TO_BOUNDS, TO_UNIFORMS
from qcompile.backends.cpu.native.views import real_position

_VECTORS_PER_STRETCH = 16


@summing
def _squared_norm(reals: Pointer, length: int) -> float:
    total = 0.0
    for index in range(length):
        value = np.float64(reals[index])
        total += value * value
    return float(total)


@native
def shots_of_row(frame: Pointer, result: int) -> tuple[Pointer, Pointer, int]:
    """The row's part of the outcomes and of the uniform numbers, and their number."""
    bounds = integer_array(frame, result + TO_BOUNDS, frame[FRAME.row])
    first = bounds[0]
    return (
        integer_array(frame, result, first),
        double_array(frame, result + TO_UNIFORMS, first),
        bounds[1] - first,
    )


@native
def _sample(frame: Pointer, record: Pointer, state: Pointer) -> None:
    amplitudes, width = frame[SETTING.amplitudes], frame[SETTING.width]
    drawn, uniforms, shots = shots_of_row(frame, record[0])
    norm = _squared_norm(state, 2 * amplitudes)  # rounding leaves it a little off one
    shot, start, passed = 0, 0, 0.0
    possible = NONE  # the latest amplitude that is not zero
    while start < amplitudes and shot < shots:
        stop = min(start + _VECTORS_PER_STRETCH * width, amplitudes)
        mass = _squared_norm(advance(state, 2 * start), 2 * (stop - start))
        if passed + mass > uniforms[shot] * norm or (possible == NONE and mass > 0):
            within = passed
            for amplitude in range(start, stop):
                real = real_position(amplitude, width)
                x, y = np.float64(state[real]), np.float64(state[real + width])
                within += x * x + y * y
                if x != 0 or y != 0:
                    possible = amplitude
                while shot < shots and uniforms[shot] * norm < within and possible == amplitude:
                    drawn[shot] = amplitude
                    shot += 1
        start, passed = stop, passed + mass
    for rest in range(shot, shots):  # a draw within rounding of one must still be a possible outcome
        drawn[rest] = max(possible, 0)


def sample(frame: Pointer, record: Pointer, _: int) -> None:
    """For each of the input's ascending uniform numbers, find where the running probability passes it."""
    if frame[FRAME.member] == 0:
        if frame[SETTING.real_bytes] == 4:
            _sample(frame, record, single_array(frame, ARRAY.state, 0))
        else:
            _sample(frame, record, double_array(frame, ARRAY.state, 0))

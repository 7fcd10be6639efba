"""Move data between a state, in the kernels' layout, and arrays in NumPy's."""

import numpy as np

from qcompile.backends.common.native.primitives import (
    Pointer,
    double_array,
    inlined,
    integers,
    native,
    single_array,
)
from qcompile.backends.common.native.records import ADD_IN, ARRAY, FRAME, LOAD, SETTING, STORE, VIEW


@inlined
def real_position(amplitude: int, width: int) -> int:
    """Where an amplitude's real part lies in a state. Its imaginary part is `width` further on."""
    return amplitude + (amplitude & -width)


@native
def _transfer(frame: Pointer, view: Pointer, action: int, state: Pointer, outside: Pointer) -> None:
    code, width, size = frame[SETTING.code], frame[SETTING.width], view[VIEW.chunk_size]
    offsets, keys = integers(code, view[VIEW.offsets]), integers(code, view[VIEW.keys])
    member, team, count = frame[FRAME.member], frame[FRAME.team], view[VIEW.key_count]
    for group in range(count * member // team, count * (member + 1) // team):
        first = integers(code, view[VIEW.chunks])[group] * size
        for index in range(size):
            if offsets[index] < 0:
                continue
            inner, outer = real_position(first + index, width), 2 * (keys[group] + offsets[index])
            if action == STORE:
                outside[outer], outside[outer + 1] = state[inner], state[inner + width]
            elif action == LOAD:
                state[inner], state[inner + width] = outside[outer], outside[outer + 1]
            elif action == ADD_IN:
                state[inner] += outside[outer]
                state[inner + width] += outside[outer + 1]
            else:
                outside[outer] += state[inner]
                outside[outer + 1] += state[inner + width]


def transfer(frame: Pointer, view: Pointer, action: int) -> None:
    """Copy or add between a state and an outside array of the same precision."""
    state, array = view[VIEW.state], view[VIEW.array]
    if frame[SETTING.real_bytes] == 4:
        _transfer(frame, view, action, single_array(frame, state, 0), single_array(frame, array, 0))
    else:
        _transfer(frame, view, action, double_array(frame, state, 0), double_array(frame, array, 0))


@native
def _marginal(frame: Pointer, view: Pointer, backward: int, state: Pointer, cotangent: Pointer) -> None:
    code, width, size = frame[SETTING.code], frame[SETTING.width], view[VIEW.chunk_size]
    offsets, keys = integers(code, view[VIEW.offsets]), integers(code, view[VIEW.keys])
    member, team, count = frame[FRAME.member], frame[FRAME.team], view[VIEW.key_count]
    outside, chunk = double_array(frame, view[VIEW.array], 0), double_array(frame, ARRAY.sums, 0)
    partner = view[VIEW.partner]
    for group in range(count * member // team, count * (member + 1) // team):
        for index in range(size):
            chunk[index] = 2 * outside[keys[group] + offsets[index]] if backward else 0.0
        chunks = integers(code, view[VIEW.chunks] + group * view[VIEW.chunks_per_key])
        for number in range(view[VIEW.chunks_per_key]):
            for vector in range(size // width):
                real, first = 2 * (chunks[number] * size + vector * width), vector * width
                if partner:
                    for lane in range(width):
                        own, other = real + lane, real_position((real // 2 + lane) ^ partner, width)
                        x, y = np.float64(state[other]), np.float64(state[other + width])
                        if backward:
                            cotangent[own] += chunk[first + lane] * x
                            cotangent[own + width] += chunk[first + lane] * y
                        else:
                            chunk[first + lane] += state[own] * x + state[own + width] * y
                elif backward:
                    for lane in range(width):
                        cotangent[real + lane] += chunk[first + lane] * state[real + lane]
                        cotangent[real + width + lane] += chunk[first + lane] * state[real + width + lane]
                else:
                    for lane in range(width):
                        x, y = np.float64(state[real + lane]), np.float64(state[real + width + lane])
                        chunk[first + lane] += x * x + y * y
        if not backward:
            for index in range(size):
                outside[keys[group] + offsets[index]] += chunk[index]


def marginal(frame: Pointer, view: Pointer, backward: int) -> None:
    """Sum the probabilities into the outside array; or, given their cotangent there, add to the state's."""
    state = view[VIEW.state]
    if frame[SETTING.real_bytes] == 4:
        _marginal(
            frame, view, backward, single_array(frame, state, 0), single_array(frame, ARRAY.cotangent, 0)
        )
    else:
        _marginal(
            frame, view, backward, double_array(frame, state, 0), double_array(frame, ARRAY.cotangent, 0)
        )

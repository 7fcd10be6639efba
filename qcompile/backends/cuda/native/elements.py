"""One entry of an operation on strided arrays. `ElementRecord` lists the actions."""

import math

import numpy as np

from qcompile.backends.common.native.primitives import Pointer, advance, doubles, native, singles
from qcompile.backends.cuda import records
from qcompile.backends.cuda.native.access import Thread
from qcompile.backends.cuda.records import AXIS, AXIS_SIZE, ELEMENT, ELEMENT_SIZE


@native
def _read(address: int, kind: int) -> complex:
    if kind == records.FLOAT32:
        return complex(np.float64(singles(address, 0)[0]), 0.0)
    if kind == records.FLOAT64:
        return complex(doubles(address, 0)[0], 0.0)
    if kind == records.COMPLEX64:
        return complex(np.float64(singles(address, 0)[0]), np.float64(singles(address, 1)[0]))
    return complex(doubles(address, 0)[0], doubles(address, 1)[0])


@native
def _write(address: int, kind: int, value: complex) -> None:
    if kind == records.FLOAT32 or kind == records.COMPLEX64:
        singles(address, 0)[0] = value.real
    else:
        doubles(address, 0)[0] = value.real
    if kind == records.COMPLEX64:
        singles(address, 1)[0] = value.imag
    elif kind == records.COMPLEX128:
        doubles(address, 1)[0] = value.imag


def apply(_: Thread, record: Pointer, action: int, index: int) -> None:
    target, first, second = record[ELEMENT.target], record[ELEMENT.first], record[ELEMENT.second]
    for number in range(record[ELEMENT.axes]):
        axis = advance(record, ELEMENT_SIZE + number * AXIS_SIZE)
        digit, index = index % axis[AXIS.extent], index // axis[AXIS.extent]
        target += digit * axis[AXIS.target]
        first += digit * axis[AXIS.first]
        second += digit * axis[AXIS.second]
    value, other = _read(first, record[ELEMENT.first_kind]), _read(second, record[ELEMENT.second_kind])
    if action == records.SUM:
        for term in range(1, record[ELEMENT.terms]):
            value += _read(first + term * record[ELEMENT.step], record[ELEMENT.first_kind])
    elif action == records.ADD:
        value += other
    elif action == records.DIVIDE:
        value = complex(value.real / other.real, value.imag / other.real)
    elif action == records.CONJUGATE:
        value = value.conjugate()
    else:
        is_finite = math.isfinite(value.real) and math.isfinite(value.imag)
        if value == other if action == records.FLAG_DIFFERENT else is_finite:
            return
        value = 1 + 0j
    _write(target, record[ELEMENT.target_kind], value)

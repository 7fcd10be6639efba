"""The vector arithmetic around the observable sweeps of a variance.

With χ = (H - ⟨H⟩)ψ the variance is |χ|², which loses no digits to cancellation. Its cotangent c adds
2cHχ - 2c⟨H⟩Hψ to λ, and 2c·Re⟨ψ|P|χ⟩ to the coefficient of a word P. The kernels only know ⟨v|P|v⟩, so both
come from seeding twice: with ψ + u, and negatively with ψ - u, by the cotangent c|χ|. Here u is χ/|χ|, since
the sum of two vectors of very different lengths would lose the shorter.
"""

import math

import numpy as np

from qcompile.backends.common.native.primitives import Pointer, double_array, native, single_array, summing
from qcompile.backends.common.native.records import (
    ARRAY,
    CENTRE,
    FRAME,
    FRAME_SIZE,
    SETTING,
    SUM_WITH_STATE,
    TO_COTANGENT,
)


@summing
def _combine(target: Pointer, own: float, source: Pointer, other: float, start: int, stop: int) -> float:
    """target = own·target + other·source, and its squared norm."""
    total = 0.0
    for index in range(start, stop):
        value = own * np.float64(target[index]) + other * np.float64(source[index])
        target[index] = value
        total += value * value
    return float(total)


@native
def _update(frame: Pointer, target: int, own: float, source: int, other: float) -> float:
    size, member, team = 2 * frame[SETTING.amplitudes], frame[FRAME.member], frame[FRAME.team]
    start, stop = size * member // team, size * (member + 1) // team
    if frame[SETTING.real_bytes] == 4:
        return _combine(
            single_array(frame, target, 0), own, single_array(frame, source, 0), other, start, stop
        )
    return _combine(double_array(frame, target, 0), own, double_array(frame, source, 0), other, start, stop)


def variance(frame: Pointer, record: Pointer, action: int) -> None:
    """Take `spare` from Hψ to χ, from there to ψ + u, or from there to ψ - u. The record names the result."""
    result = double_array(frame, record[0], 0)  # this member's share of the mean and of the variance
    mean = square = 0.0
    for member in range(frame[FRAME.team]):
        mean += result[2 * (member - frame[FRAME.member])]
    if action == CENTRE:
        result[1] = _update(frame, ARRAY.spare, 1.0, ARRAY.state, -mean)
    elif action == SUM_WITH_STATE:
        for member in range(frame[FRAME.team]):
            square += result[2 * (member - frame[FRAME.member]) + 1]
        cotangent, length = double_array(frame, record[0] + TO_COTANGENT, 0)[0], math.sqrt(square)
        factor = -2 * mean * cotangent
        _update(frame, ARRAY.cotangent, 1.0, ARRAY.spare, factor)
        _update(frame, ARRAY.cotangent, 1.0, ARRAY.state, factor * mean)
        _update(frame, ARRAY.spare, 1.0 / length if length else 0.0, ARRAY.state, 1.0)
        # For the rest of this row, the sweeps find their cotangent in scratch that no readout uses.
        double_array(frame, ARRAY.matrices, 0)[0] = cotangent * length
        frame[FRAME_SIZE + record[0] + TO_COTANGENT] = frame[FRAME_SIZE + ARRAY.matrices]
    else:
        _update(frame, ARRAY.spare, -1.0, ARRAY.state, 2.0)

"""A sine and cosine that LLVM can vectorize. The C library's would take longer than a small state's gates."""

import math

import numpy as np

from qcompile.backends.common.native.primitives import inlined

# π/2 in two parts. The first has few enough bits that its multiples are exact.
_QUARTER_TURN = round(math.pi / 2 * 2**30) / 2**30
_QUARTER_TURN_REST = (math.pi / 2 - _QUARTER_TURN) + math.cos(math.pi / 2)
_ROUNDER = 1.5 * 2.0**52  # adding this leaves no bits for a fraction
# Taylor coefficients, highest first. Up to π/4, the first one left out is below 1e-17.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))


@inlined
def wrapped(angle: float) -> float:
    """An equivalent angle small enough to be summed and passed to `sine_and_cosine` without losing digits."""
    return angle if abs(angle) < 64 else math.atan2(math.sin(angle), math.cos(angle))


@inlined
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Horner's rule, written out. A loop here can keep LLVM from vectorizing the caller's loop."""
    high = (((c[0] * x + c[1]) * x + c[2]) * x + c[3]) * x + c[4]
    return (((high * x + c[5]) * x + c[6]) * x + c[7]) * x + c[8]


@inlined
def sine_and_cosine(angle: float) -> tuple[float, float]:
    turns = (angle * (2 / math.pi) + _ROUNDER) - _ROUNDER
    rest = (angle - turns * _QUARTER_TURN) - turns * _QUARTER_TURN_REST
    square = rest * rest
    sine, cosine = _polynomial(_SINE, square) * rest, _polynomial(_COSINE, square)
    quadrant = np.int32(turns)
    if quadrant & 1:
        sine, cosine = cosine, -sine
    return (-sine, -cosine) if quadrant & 2 else (sine, cosine)

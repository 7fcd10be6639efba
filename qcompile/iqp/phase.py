"""An extra phase between the Hadamard layers, given as a function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.arrays import Array, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.iqp.arguments import check_vector
from qcompile.iqp.gates import wrap_angles
from qcompile.iqp.planes import BitStrings


@dataclass(frozen=True)
class Phase:
    """A phase f(p, z) that adds to the gates' φ(z).

    `function(p, z)` gives f for each row of `z`, a read-only integer array of bits. `pullback(p, z,
    cotangent)` gives the gradient of `cotangent @ function(p, z)` with respect to the array p.
    """

    function: Callable[[Array, Array], ArrayLike]
    pullback: Callable[[Array, Array, Array], ArrayLike]

    def __post_init__(self) -> None:
        for role in ("function", "pullback"):
            if not callable(getattr(self, role)):
                raise InvalidTypeError(f"Phase: {role} must be callable, got {show(getattr(self, role))}")


def phase_values(phase: Phase, params: Array, bits: Array) -> Array:
    values = check_vector("Phase", "the function's result", phase.function(params, bits), len(bits))
    return wrap_angles(values.copy())


class PhaseDifferences:
    """The extra phase's part of Δ, which is f(p, z) - f(p, z⊕a), for one p and one set of samples z."""

    def __init__(self, phase: Phase, params: Array, samples: BitStrings) -> None:
        self._phase = phase
        self._count = samples.size
        self._bits_by_wire = samples.bits()[:, : samples.size].astype(np.int64)
        # The user's functions get read-only arrays. `_bits` is a view, so it shows each flip.
        self._params = params.copy()
        self._bits = self._bits_by_wire.T
        self._bits.flags.writeable = self._params.flags.writeable = False
        self._unflipped = phase_values(phase, self._params, self._bits)
        self.gradient = np.zeros(params.shape)

    def add_to(self, masks: Array, rows: Array) -> None:
        for mask, row in zip(masks.T, rows, strict=True):
            self._bits_by_wire[mask] ^= 1
            row[: self._count] += self._unflipped - phase_values(self._phase, self._params, self._bits)
            self._bits_by_wire[mask] ^= 1

    def backward(self, masks: Array, rows: Array) -> None:
        self._add_gradient(rows[:, : self._count].sum(axis=0))
        for mask, row in zip(masks.T, rows, strict=True):
            self._bits_by_wire[mask] ^= 1
            self._add_gradient(-row[: self._count])
            self._bits_by_wire[mask] ^= 1

    def _add_gradient(self, cotangent: Array) -> None:
        role = "Phase: the pullback's result"
        gradient = finite_array(role, self._phase.pullback(self._params, self._bits, cotangent))
        if gradient.shape != self.gradient.shape:
            raise InvalidValueError(
                f"{role} must have the shape of p, {self.gradient.shape}, got {gradient.shape}"
            )
        self.gradient += gradient

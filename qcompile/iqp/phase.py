"""An extra phase between the Hadamard layers, given as a function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.arrays import Array, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.iqp.arguments import check_vector
from qcompile.iqp.gates import wrapped
from qcompile.iqp.planes import Strings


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
    return wrapped(values.copy())


class PhaseDifferences:
    """f(p, z) - f(p, z⊕a) for one p and one set of samples."""

    def __init__(self, phase: Phase, params: Array, samples: Strings) -> None:
        self._phase, self._params, self._count = phase, params.copy(), samples.size
        self._columns = samples.bits()[:, : samples.size].astype(np.int64)
        self._bits = self._columns.T
        self._bits.flags.writeable = self._params.flags.writeable = False
        self._unflipped = phase_values(phase, self._params, self._bits)
        self.gradient = np.zeros(params.shape)

    def _flipped(self, masks: Array) -> Iterator[int]:
        """Each mask's number, while the samples are flipped by it in place."""
        for number, mask in enumerate(masks.T):
            self._columns[mask] ^= 1
            yield number
            self._columns[mask] ^= 1

    def add(self, masks: Array, rows: Array) -> None:
        for number in self._flipped(masks):
            rows[number, : self._count] += self._unflipped - phase_values(
                self._phase, self._params, self._bits
            )

    def pull(self, masks: Array, rows: Array) -> None:
        self._pull(rows[:, : self._count].sum(axis=0))
        for number in self._flipped(masks):
            self._pull(-rows[number, : self._count])

    def _pull(self, cotangent: Array) -> None:
        role = "Phase: the pullback's result"
        gradient = finite_array(role, self._phase.pullback(self._params, self._bits, cotangent))
        if gradient.shape != self.gradient.shape:
            raise InvalidValueError(
                f"{role} must have the shape of p, {self.gradient.shape}, got {gradient.shape}"
            )
        self.gradient += gradient

"""`MolecularHamiltonian`, an observable that keeps its integrals and makes its Pauli terms on demand."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_integer, check_real, show
from qcompile.frontend.observables.matrix_terms import MatrixTerm
from qcompile.frontend.observables.pauli_sum import PauliSum, sum_of
from qcompile.frontend.observables.weights import Weights, largest_word, without_zeros
from qcompile.frontend.symbolic import scopes
from qcompile.ir.fermions import Integrals, identity_weight, pauli_words

SYMMETRY_TOLERANCE = 1e-8
"""How far two integrals that should be equal may differ, relative to the largest of their kind."""

_USER = "MolecularHamiltonian"
_CHEMISTS_SYMMETRIES = ((1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1))


class MolecularHamiltonian(PauliSum):
    """constant + Σ h(pq) a†(pσ) a(qσ) + ½ Σ (pq|rs) a†(pσ) a†(rτ) a(sτ) a(qσ), from real integrals.

    `two_body[p, q, r, s]` is (pq|rs), in chemists' order. `electrons` is (up, down). Orbital p is wire 2p
    (up) and wire 2p + 1 (down). Arithmetic gives a plain `PauliSum`.
    """

    def __init__(
        self, one_body: ArrayLike, two_body: ArrayLike, constant: float = 0.0, *, electrons: tuple[int, int]
    ) -> None:
        # `PauliSum.__init__` is not called, since it would set the parts that are computed on demand here.
        self._one_body, self._two_body = _checked_integrals(one_body, two_body)
        self._constant = check_real(_USER, "constant", constant)
        self._electrons = check_electrons(_USER, electrons, self.orbitals)
        self._own_matrices = ()
        self._wires = (1 << 2 * self.orbitals) - 1
        self._scope = scopes.CONSTANT
        self._labels = frozenset()

    @property
    def one_body(self) -> Integrals:
        """h(pq), as a read-only array."""
        return self._one_body

    @property
    def two_body(self) -> Integrals:
        """(pq|rs), as a read-only array."""
        return self._two_body

    @property
    def constant(self) -> float:
        """The nuclear repulsion, and the energy of any frozen core."""
        return self._constant

    @property
    def electrons(self) -> tuple[int, int]:
        """The numbers of electrons, (up, down). The operator itself does not depend on them."""
        return self._electrons

    @property
    def orbitals(self) -> int:
        """The number of spatial orbitals, which is half the number of wires."""
        return len(self._one_body)

    def to_pauli_sum(self) -> PauliSum:
        """The Jordan-Wigner expansion, as a plain `PauliSum`."""
        return sum_of(self._content, self._wires)

    @cached_property
    def _content(self) -> Weights:  # type: ignore[override]
        words = pauli_words(self._one_body, self._two_body)
        words = {(0, 0): words.pop((0, 0), 0.0) + self._constant, **words}
        return without_zeros(
            {(flips, signs, ()): complex(weight) for (flips, signs), weight in words.items()}
        )

    @cached_property
    def _size(self) -> int:  # type: ignore[override]
        return len(self._content)

    @cached_property
    def _scale(self) -> float:  # type: ignore[override]
        return largest_word(self._content)

    @property
    def _matrices(self) -> tuple[MatrixTerm, ...]:
        return ()

    def _without_constant(self) -> MolecularHamiltonian:
        constant = -identity_weight(self._one_body, self._two_body)
        return MolecularHamiltonian(self._one_body, self._two_body, constant, electrons=self._electrons)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._one_body, self._two_body, self._constant, self._electrons)

    def __repr__(self) -> str:
        up, down = self._electrons
        return f"<MolecularHamiltonian of {self.orbitals} orbitals and {up} + {down} electrons>"


def check_electrons(user: str, electrons: object, orbitals: int) -> tuple[int, int]:
    """Check a pair (up, down) against a number of spatial orbitals."""
    pair = electrons.tolist() if isinstance(electrons, np.ndarray) else electrons
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InvalidTypeError(f"{user}: electrons must be a pair (up, down), got {show(electrons)}")
    up, down = (check_integer(user, "a number of electrons", count) for count in pair)
    if not (0 <= up <= orbitals and 0 <= down <= orbitals):
        raise InvalidValueError(
            f"{user}: {show(orbitals)} spatial orbitals hold 0 to {show(orbitals)} electrons of each spin, "
            f"got electrons=({show(up)}, {show(down)})"
        )
    return up, down


def _checked_integrals(one_body: ArrayLike, two_body: ArrayLike) -> tuple[Integrals, Integrals]:
    """Return read-only copies that are exactly symmetric."""
    one, two = _real_array("one_body", one_body), _real_array("two_body", two_body)
    if one.ndim != 2 or one.shape[0] != one.shape[1] or not one.size:
        raise InvalidValueError(
            f"{_USER}: one_body must have the shape (orbitals, orbitals), got {one.shape}"
        )
    if two.shape != one.shape * 2:
        hint = "; pyscf.ao2mo.restore(1, two_body, orbitals) unpacks PySCF's" if two.ndim in (1, 2) else ""
        raise InvalidValueError(
            f"{_USER}: two_body must have the shape {one.shape * 2}, to match one_body, got {two.shape}{hint}"
        )
    if fault := _asymmetry(one, ((1, 0),)):
        raise InvalidValueError(f"{_USER}: one_body must be symmetric, but {fault}")
    if fault := _asymmetry(two, _CHEMISTS_SYMMETRIES):
        raise InvalidValueError(
            f"{_USER}: two_body must have the symmetry (pq|rs) = (qp|rs) = (rs|pq), but {fault}"
            f"{_order_hint(two)}"
        )
    one = one / 2 + one.T / 2
    for axes in _CHEMISTS_SYMMETRIES:
        two = two / 2 + two.transpose(axes) / 2
    one, two = np.ascontiguousarray(one), np.ascontiguousarray(two)
    one.flags.writeable = two.flags.writeable = False
    return one, two


def _real_array(role: str, value: ArrayLike) -> Integrals:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = None
    if array is None or array.dtype.kind not in "iufc":
        raise InvalidTypeError(f"{_USER}: {role} must be an array of constant numbers, got {show(value)}")
    if not np.isfinite(array).all():
        raise InvalidValueError(f"{_USER}: {role} must be finite, got {array[~np.isfinite(array)][0]}")
    if array.dtype.kind == "c" and array.imag.any():
        raise InvalidValueError(f"{_USER}: {role} must be real, got {array[array.imag != 0][0]}")
    return np.asarray(array.real, dtype=np.float64)


def _asymmetry(array: Integrals, symmetries: tuple[tuple[int, ...], ...]) -> str:
    """Describe two entries that should be equal and are not. The text is empty if there are none."""
    tolerance = SYMMETRY_TOLERANCE * np.abs(array).max()
    for axes in symmetries:
        errors = np.abs(array - array.transpose(axes))
        if errors.max() > tolerance:
            index = [int(each) for each in np.unravel_index(errors.argmax(), array.shape)]
            image = [index[axis] for axis in axes]
            return f"entry {index} is {array[*index]:.10g} and entry {image} is {array[*image]:.10g}"
    return ""


def _order_hint(two_body: Integrals) -> str:
    for order, axes in (("physicists' order, <pq|rs>", (0, 2, 1, 3)), ("OpenFermion's order", (0, 3, 1, 2))):
        if not _asymmetry(two_body.transpose(axes), _CHEMISTS_SYMMETRIES):
            return f"; it looks like {order}, so pass two_body.transpose{axes}"
    return ""


def _unpickle(
    one_body: Integrals, two_body: Integrals, constant: float, electrons: tuple[int, int]
) -> MolecularHamiltonian:
    return MolecularHamiltonian(one_body, two_body, constant, electrons=electrons)

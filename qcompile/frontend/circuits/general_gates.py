"""The methods of `Circuit` for gates outside the gate table: qudit gates, matrices and Pauli exponentials."""

from typing import Self

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_flag, check_integer, show
from qcompile.frontend.circuits.base import CircuitBase, ControlWires
from qcompile.frontend.circuits.blocks import check_iterations
from qcompile.frontend.circuits.placement import check_prepared_wires
from qcompile.frontend.gates.matrices import check_size
from qcompile.frontend.gates.trotter import check_order, in_layers, trotter_product
from qcompile.frontend.observables.pauli_sum import PauliSum, as_observable, hermitian_terms
from qcompile.frontend.observables.words import letters_of
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Angle, AnyArray
from qcompile.frontend.symbolic.sources import checked_apply

_FIRST_POWER = 1
"""The data of a qudit gate is the power to which it is raised."""


class GeneralGates(CircuitBase):
    def shift(self, wire: int, k: int = 1, *, controls: ControlWires = None) -> Self:
        """Takes level j of a qudit to j + k, modulo its dimension."""
        wires = self._wires("shift", (wire,))
        return self._record("shift", (), wires, controls, check_integer("shift", "k", k))

    def clock(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Gives level j of a qudit the phase ω^j, where ω = exp(2πi/d)."""
        return self._record("clock", (), self._wires("clock", (wire,)), controls, data=_FIRST_POWER)

    def fourier(self, wire: int, *, controls: ControlWires = None) -> Self:
        """The Fourier transform of a qudit, with the entries ω^(jk)/√d."""
        return self._record("fourier", (), self._wires("fourier", (wire,)), controls, data=_FIRST_POWER)

    def csum(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Adds the level of `a` to that of `b`, modulo the dimension of `b`."""
        return self._record("csum", (), self._wires("csum", (a, b)), controls, data=_FIRST_POWER)

    def unitary(self, matrix: AnyArray, *wires: int, controls: ControlWires = None) -> Self:
        """A unitary matrix, constant or symbolic. The first wire is the most significant digit."""
        wires, _ = self._matrix_wires("unitary", wires)
        return self._record_array("unitary", matrix, wires, controls)

    def diagonal(self, entries: AnyArray, *wires: int, controls: ControlWires = None) -> Self:
        """A diagonal unitary, given by its diagonal, which is constant or symbolic."""
        wires, _ = self._matrix_wires("diagonal", wires)
        return self._record_array("diagonal", entries, wires, controls)

    def prepare(self, state: AnyArray, *wires: int) -> Self:
        """Takes wires that nothing has used yet from |0…0⟩ to a state, which is constant or symbolic."""
        wires, _ = self._matrix_wires("prepare", wires, "state")
        self._check_preparation(wires)
        return self._record_array("prepare", state, wires)

    def pauli_rotation(self, angle: Angle, word: PauliSum, *, controls: ControlWires = None) -> Self:
        """exp(-i·angle·word/2), for an observable of one term such as `0.5 * X(0) @ Y(3)`."""
        name = "pauli_rotation"
        if not isinstance(word, PauliSum):
            raise InvalidTypeError(
                f"{name}: the word must be an observable like X(0) @ Y(1), got {show(word)}"
            )
        word = self._generator(name, word)
        terms = hermitian_terms(name, word) or {(0, 0): 0.0}  # a zero coefficient leaves no term, so take 0·I
        if len(terms) > 1:
            raise InvalidValueError(f"{name}: the word must have one term, got {len(terms)}: {show(word)}")
        [((flips, signs), coefficient)] = terms.items()
        letters = dict(letters_of(flips, signs))
        wires = self._wires(name, letters)
        self._check_qubits(name, wires)
        scaled_angle = checked_apply("multiply", coefficient, self._angle(name, angle))
        return self._record(name, (scaled_angle,), wires, controls, "".join(letters.values()))

    def evolve(
        self,
        hamiltonian: PauliSum,
        time: Angle,
        steps: int = 1,
        order: int = 1,
        *,
        layered: bool = False,
        controls: ControlWires = None,
    ) -> Self:
        """A Trotter product for exp(-i·hamiltonian·time), first term first. `order` is 1, or even.

        With `layered`, terms that commute are applied together, which keeps light cones narrow.
        """
        name = "evolve"
        hamiltonian = self._generator(name, as_observable(name, hamiltonian))
        duration = self._angle(name, time, "the time")
        steps = check_iterations(name, "steps", steps, least=1)
        order = check_order(name, order)
        angles = {  # exp(-i·weight·time·P) is a rotation about P by 2·weight·time
            letters_of(flips, signs): checked_apply(
                "multiply", 2.0, checked_apply("multiply", weight, duration)
            )
            for (flips, signs), weight in hermitian_terms(name, hamiltonian).items()
        }
        wires = self._wires(name, {wire for word in angles for wire, _ in word})
        self._check_qubits(name, wires)
        if check_flag(name, "layered", layered):
            angles = in_layers(angles)
        product = trotter_product(angles, steps, order, self._controls(name, controls, wires))
        self._recording.extend(name, product)
        return self

    def _check_preparation(self, wires: tuple[int, ...]) -> None:
        check_size("prepare", [self._dims[wire] for wire in wires])
        check_prepared_wires("prepare", self._recording, wires)

    def _generator(self, user: str, observable: PauliSum) -> PauliSum:
        """A gate keeps only the terms of an observable, so a symbolic matrix would go unchecked."""
        if scopes.hermitians_of(observable._scope):
            raise InvalidValueError(
                f"{user}: a symbolic qx.Hermitian matrix can only be measured; write the operator as Pauli "
                "terms with symbolic coefficients"
            )
        return self._observable_on_own_wires(user, observable)

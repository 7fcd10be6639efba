"""The circuit builder. It checks each instruction as it is added, and records it for lowering."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NoReturn, Self, TypeAlias, overload

from numpy.typing import ArrayLike

from qcompile import symbolic
from qcompile.drawing import draw
from qcompile.errors import InvalidTypeError, InvalidValueError
from qcompile.gates import Instruction, Wires
from qcompile.ir.expression import Scalar, pack, scale, unpack
from qcompile.ir.operations import Constant, Controls
from qcompile.observables import PauliSum, as_observable, hermitian_terms, letters_of
from qcompile.recording import LoopBlock, Recording, check_count, check_operands
from qcompile.sources import checked_apply
from qcompile.steps import Repetition, Step, instructions, inverted, moved
from qcompile.symbolic import Angle, Symbolic, scalar_of
from qcompile.trotter import check_order, product_formula
from qcompile.validation import (
    MAX_DIMENSION,
    MAX_WIRES,
    check_integer,
    check_name,
    check_phases,
    check_sequence,
    check_unitary,
    check_wires,
    show,
    unwrapped,
)

ControlWires: TypeAlias = Iterable[int] | Mapping[int, int] | None
"""Qubits that must be 1, or the level that each wire must have."""
_Rows: TypeAlias = Symbolic | ArrayLike | Sequence[Angle]


class Bit:
    """The outcome of a measurement. Pass it to an output's `bits`."""

    __slots__ = ("_number", "_wire")

    def __init__(self, number: int, wire: int) -> None:
        self._number, self._wire = number, wire

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError(
            f"{self!r} has no value while the circuit is built; read it with qx.samples or qx.counts"
        )

    def __repr__(self) -> str:
        return f"<bit {self._number} from wire {self._wire}>"


class Circuit:
    """Gates on `num_wires` qubits, or on wires of the dimensions `dims`. Wire 0 is the most significant.

    A gate takes its angles, then its wires, and returns the circuit. `controls` is a list of qubits that
    must be 1, or `{wire: level}`. A gate that is refused leaves the circuit unchanged.
    """

    def __init__(self, num_wires: int | None = None, *, dims: Iterable[int] | None = None) -> None:
        self._dims = _check_dims(num_wires, dims)
        self._recording = Recording()
        self._bits: list[Bit] = []
        self._measured: set[int] = set()

    @property
    def dims(self) -> tuple[int, ...]:
        """The dimension of each wire."""
        return self._dims

    @property
    def num_wires(self) -> int:
        return len(self._dims)

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter, in order of declaration."""
        return dict(self._recording.parameters)

    def parameter(self, name: str, shape: int | Iterable[int] = ()) -> Symbolic:
        """Declare an array of real values that is given when the compiled program is called."""
        name = check_name("parameter", name)
        user = f"parameter {name!r}"
        if name in self._recording.parameters:
            raise InvalidValueError(f"{user} is already declared; reuse the array that was returned then")
        given = (
            check_sequence(user, "the shape", shape) if isinstance(unwrapped(shape), Iterable) else [shape]
        )
        lengths = tuple(check_integer(user, "the length of an axis", length) for length in given)
        if any(length < 0 for length in lengths):
            raise InvalidValueError(f"{user}: lengths must not be negative, got the shape {show(lengths)}")
        self._recording.check_entered(user)
        array = symbolic.parameter(name, lengths)
        self._recording.parameters[name] = lengths
        return array

    def id(self, wire: int, *, controls: ControlWires = None) -> Self:
        """The identity."""
        return self._gate("id", (), (wire,), controls)

    def x(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Pauli X."""
        return self._gate("x", (), (wire,), controls)

    def y(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Pauli Y."""
        return self._gate("y", (), (wire,), controls)

    def z(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Pauli Z."""
        return self._gate("z", (), (wire,), controls)

    def h(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Hadamard: (X + Z)/√2."""
        return self._gate("h", (), (wire,), controls)

    def s(self, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, i)."""
        return self._gate("s", (), (wire,), controls)

    def sdg(self, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, -i)."""
        return self._gate("sdg", (), (wire,), controls)

    def t(self, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, exp(iπ/4))."""
        return self._gate("t", (), (wire,), controls)

    def tdg(self, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, exp(-iπ/4))."""
        return self._gate("tdg", (), (wire,), controls)

    def sx(self, wire: int, *, controls: ControlWires = None) -> Self:
        """√X: exp(iπ/4) rx(π/2)."""
        return self._gate("sx", (), (wire,), controls)

    def sxdg(self, wire: int, *, controls: ControlWires = None) -> Self:
        """The inverse of sx."""
        return self._gate("sxdg", (), (wire,), controls)

    def p(self, theta: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, exp(iθ))."""
        return self._gate("p", (theta,), (wire,), controls)

    def rx(self, theta: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθX/2)."""
        return self._gate("rx", (theta,), (wire,), controls)

    def ry(self, theta: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθY/2)."""
        return self._gate("ry", (theta,), (wire,), controls)

    def rz(self, theta: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθZ/2)."""
        return self._gate("rz", (theta,), (wire,), controls)

    def r(self, theta: Angle, phi: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθ(X cos φ + Y sin φ)/2)."""
        return self._gate("r", (theta, phi), (wire,), controls)

    def u(self, theta: Angle, phi: Angle, lam: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """p(λ), then ry(θ), then p(φ)."""
        return self._gate("u", (theta, phi, lam), (wire,), controls)

    def cx(self, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled x."""
        return self._gate("cx", (), (control, target), controls)

    def cy(self, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled y."""
        return self._gate("cy", (), (control, target), controls)

    def cz(self, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled z."""
        return self._gate("cz", (), (control, target), controls)

    def ch(self, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled h."""
        return self._gate("ch", (), (control, target), controls)

    def cp(self, theta: Angle, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled p."""
        return self._gate("cp", (theta,), (control, target), controls)

    def crx(self, theta: Angle, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled rx."""
        return self._gate("crx", (theta,), (control, target), controls)

    def cry(self, theta: Angle, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled ry."""
        return self._gate("cry", (theta,), (control, target), controls)

    def crz(self, theta: Angle, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled rz."""
        return self._gate("crz", (theta,), (control, target), controls)

    def cu(
        self,
        theta: Angle,
        phi: Angle,
        lam: Angle,
        gamma: Angle,
        control: int,
        target: int,
        *,
        controls: ControlWires = None,
    ) -> Self:
        """Controlled exp(iγ) u(θ, φ, λ)."""
        return self._gate("cu", (theta, phi, lam, gamma), (control, target), controls)

    def swap(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Exchanges two wires of equal dimension."""
        wires = self._free_wires("swap", (a, b))
        first, second = self._dims[wires[0]], self._dims[wires[1]]
        if first != second:
            raise InvalidValueError(
                f"swap: wires {a} and {b} have the unequal dimensions {first} and {second}"
            )
        return self._record("swap", (), wires, controls)

    def iswap(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(iπ(XX + YY)/4)."""
        return self._gate("iswap", (), (a, b), controls)

    def ecr(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Echoed cross-resonance: (XI - YX)/√2."""
        return self._gate("ecr", (), (a, b), controls)

    def rxx(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθXX/2)."""
        return self._gate("rxx", (theta,), (a, b), controls)

    def ryy(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθYY/2)."""
        return self._gate("ryy", (theta,), (a, b), controls)

    def rzz(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθZZ/2)."""
        return self._gate("rzz", (theta,), (a, b), controls)

    def rzx(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθZX/2), with Z on the first wire."""
        return self._gate("rzx", (theta,), (a, b), controls)

    def xx_plus_yy(self, theta: Angle, beta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθ(XX + YY)/4), after rz(-β) and before rz(β) on the second wire."""
        return self._gate("xx_plus_yy", (theta, beta), (a, b), controls)

    def ccx(self, control_a: int, control_b: int, target: int, *, controls: ControlWires = None) -> Self:
        """Toffoli: x with two controls."""
        return self._gate("ccx", (), (control_a, control_b, target), controls)

    def cswap(self, control: int, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Fredkin: controlled swap."""
        return self._gate("cswap", (), (control, a, b), controls)

    def gphase(self, theta: Angle, *, controls: ControlWires = None) -> Self:
        """The global phase exp(iθ)."""
        return self._gate("gphase", (theta,), (), controls)

    def fsim(self, theta: Angle, phi: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθ(XX + YY)/2), then cp(-φ)."""
        return self._gate("fsim", (theta, phi), (a, b), controls)

    def single_excitation(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Turns 01 by θ/2 towards 10."""
        return self._gate("single_excitation", (theta,), (a, b), controls)

    def double_excitation(
        self, theta: Angle, a: int, b: int, c: int, d: int, *, controls: ControlWires = None
    ) -> Self:
        """Turns 0011 by θ/2 towards 1100."""
        return self._gate("double_excitation", (theta,), (a, b, c, d), controls)

    def unitary(self, matrix: ArrayLike, *wires: int, controls: ControlWires = None) -> Self:
        """A constant unitary matrix. The first wire is the most significant digit of its indices."""
        wires, size = self._matrix_wires("unitary", wires)
        return self._record("unitary", (), wires, controls, Constant(check_unitary("unitary", matrix, size)))

    def diagonal(self, entries: ArrayLike, *wires: int, controls: ControlWires = None) -> Self:
        """A constant diagonal unitary, given by its diagonal."""
        wires, size = self._matrix_wires("diagonal", wires)
        return self._record(
            "diagonal", (), wires, controls, Constant(check_phases("diagonal", entries, size))
        )

    def pauli_rotation(self, angle: Angle, word: PauliSum, *, controls: ControlWires = None) -> Self:
        """exp(-i·angle·word/2), for an observable of one term such as `0.5 * X(0) @ Y(3)`."""
        name = "pauli_rotation"
        if not isinstance(word, PauliSum):
            raise InvalidTypeError(
                f"{name}: the word must be an observable like X(0) @ Y(1), got {show(word)}"
            )
        self._check_observable(name, word)
        terms = hermitian_terms(name, word) or {(0, 0): 0.0}  # a zero coefficient leaves no term
        if len(terms) > 1:
            raise InvalidValueError(f"{name}: the word must have one term, got {len(terms)}: {show(word)}")
        [(masks, coefficient)] = terms.items()
        letters = dict(letters_of(*masks))
        wires = self._free_wires(name, letters)
        self._check_qubits(name, wires)
        weight = checked_apply("multiply", coefficient, self._angle(name, angle))
        return self._record(name, (weight,), wires, controls, "".join(letters.values()))

    def evolve(
        self,
        hamiltonian: PauliSum,
        time: Angle,
        steps: int = 1,
        order: int = 1,
        *,
        controls: ControlWires = None,
    ) -> Self:
        """A Trotter product for exp(-i·hamiltonian·time), first term first. `order` is 1, or even."""
        name = "evolve"
        hamiltonian = as_observable(name, hamiltonian)
        self._check_observable(name, hamiltonian)
        duration = self._angle(name, time, "the time")
        steps, order = check_count(name, "steps", steps, least=1), check_order(name, order)
        angles = {
            letters_of(*masks): checked_apply("multiply", 2.0, checked_apply("multiply", weight, duration))
            for masks, weight in hermitian_terms(name, hamiltonian).items()
        }
        wires = self._free_wires(name, {wire for word in angles for wire, _ in word})
        self._check_qubits(name, wires)
        levels = () if controls is None else self._controls(name, controls, wires)

        added: list[Step] = []
        if () in angles:  # the identity commutes with every term, so it needs no steps
            added.append(Instruction("gphase", (scale(-0.5, angles.pop(())),), (), levels))
        terms = [(angle, tuple(dict(word)), "".join(dict(word).values())) for word, angle in angles.items()]
        body = []
        for term, share in product_formula(len(terms), order):
            angle, targets, word = terms[term]
            body.append(Instruction("pauli_rotation", (scale(share / steps, angle),), targets, levels, word))
        added += [Repetition(steps, tuple(body))] if body and steps > 1 else body
        self._recording.extend(name, added)
        return self

    @overload
    def scan(self, array: _Rows, /) -> LoopBlock[Symbolic]: ...
    @overload
    def scan(self, first: _Rows, second: _Rows, /, *others: _Rows) -> LoopBlock[tuple[Symbolic, ...]]: ...
    def scan(self, *arrays: _Rows) -> LoopBlock[Any]:
        """A loop over the first axis of symbolic or constant arrays: `with circuit.scan(theta) as row:`.

        The body is recorded and compiled once. Several arrays give a tuple of rows.
        """
        operands = check_operands(arrays)
        bundle: Callable[[tuple[Symbolic, ...]], Any] = tuple if len(operands) > 1 else itemgetter(0)
        return LoopBlock(self._recording, "scan", len(operands[0]), operands, bundle)

    def repeat(self, count: int) -> LoopBlock[None]:
        """A loop that runs its body `count` times: `with circuit.repeat(count):`."""
        count = check_count("repeat", "the count", count, least=0)
        return LoopBlock(self._recording, "repeat", count, (), lambda _: None)

    def measure(self, wire: int) -> Bit:
        """Measure a wire into a new bit. The wire cannot be used again."""
        wires = self._free_wires("measure", (wire,))
        self._check_measurable("measure")
        self._record("measure", (), wires, None)
        return self._new_bit(wires[0])

    def append(
        self,
        other: Circuit,
        wires: Iterable[int] | None = None,
        *,
        rename: Mapping[str, str] | None = None,
        share: bool = False,
    ) -> Self:
        """Add another circuit, with its wire k on `wires[k]` and its parameters renamed by `rename`.

        A parameter name that both circuits have is an error, unless `share` makes them one parameter.
        """
        if not isinstance(other, Circuit):
            raise InvalidTypeError(f"append: expected a Circuit, got {show(other)}")
        other._recording.check_complete("append")
        if other._bits:
            self._check_measurable("append")
        places = self._places(other, wires)
        names = _check_renaming(other, rename)
        parameters = self._joined_parameters(other, names, share)
        added = moved(other._recording.steps, places, names, len(self._recording.open))
        if self._measured:
            for instruction, _ in instructions(added):
                self._free_wires(
                    f"append: {instruction.name}", (*instruction.wires, *dict(instruction.controls))
                )
        self._recording.extend("append", added)
        self._recording.parameters |= parameters
        for wire in [places[bit._wire] for bit in other._bits]:
            self._new_bit(wire)
        return self

    def inverse(self) -> Circuit:
        """A new circuit that undoes this one, with the same parameters."""
        if self._bits:
            raise InvalidValueError(
                f"inverse: wire {self._bits[0]._wire} is measured, which cannot be undone"
            )
        result = self._copy("inverse")
        result._recording.steps = inverted(self._recording.steps)
        return result

    def copy(self) -> Circuit:
        """An independent circuit. This one's parameters and bits are valid in it."""
        return self._copy("copy")

    __copy__ = copy

    def _copy(self, user: str) -> Circuit:
        result = Circuit(1)
        result._dims, result._recording = self._dims, self._recording.copy(user)
        result._bits, result._measured = self._bits.copy(), self._measured.copy()
        return result

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recording": pack(self._recording.copy("pickle or deepcopy"))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _recording=unpack(state["_recording"]))

    def __len__(self) -> int:
        """The number of gates and measurements, in every iteration of their loops."""
        return self._recording.size

    def __str__(self) -> str:
        return draw(self._dims, self._recording.steps, self._recording.parameters)

    def __repr__(self) -> str:
        size, parameters = self._recording.size, len(self._recording.parameters)
        return f"<Circuit: {self.num_wires} wires, {size} operations, {parameters} parameters>"

    def _gate(self, name: str, angles: tuple[Angle, ...], wires: Wires, controls: ControlWires) -> Self:
        wires = self._free_wires(name, wires, "; angles come first, then wires" if angles else "")
        self._check_qubits(name, wires)
        return self._record(name, tuple([self._angle(name, angle) for angle in angles]), wires, controls)

    def _record(
        self,
        name: str,
        angles: tuple[Scalar, ...],
        wires: Wires,
        controls: ControlWires,
        data: Constant | str | None = None,
    ) -> Self:
        levels = () if controls is None else self._controls(name, controls, wires)
        self._recording.add(Instruction(name, angles, wires, levels, data))
        return self

    def _check_measurable(self, user: str) -> None:
        if self._recording.open:
            raise InvalidValueError(
                f"{user}: a measurement must be terminal, so it cannot be inside a loop; "
                "measure after the `with` block"
            )

    def _new_bit(self, wire: int) -> Bit:
        self._measured.add(wire)
        self._bits.append(Bit(len(self._bits), wire))
        return self._bits[-1]

    def _angle(self, user: str, angle: object, role: str = "an angle") -> Scalar:
        if type(angle) is float and math.isfinite(2 * angle):
            return angle
        value, origin = scalar_of(user, role, angle)
        self._recording.check_origin(user, origin)
        return value

    def _free_wires(self, user: str, wires: Iterable[object], hint: str = "") -> Wires:
        result = check_wires(user, wires, len(self._dims), hint)
        if not self._measured.isdisjoint(result):
            raise InvalidValueError(
                f"{user}: wire {min(self._measured.intersection(result))} has been measured and cannot be "
                "used again; only terminal measurements are supported"
            )
        return result

    def _matrix_wires(self, user: str, given: Wires) -> tuple[Wires, int]:
        wires = self._free_wires(user, given)
        if not wires:
            raise InvalidValueError(f"{user}: list the wires after the array, as in {user}(array, 0, 1)")
        return wires, math.prod(self._dims[wire] for wire in wires)

    def _check_qubits(self, user: str, wires: Wires) -> None:
        for wire in wires:
            if self._dims[wire] != 2:
                raise InvalidValueError(
                    f"{user}: needs qubits, but wire {wire} has dimension {self._dims[wire]}; "
                    "only unitary, diagonal, swap and controls act on such a wire"
                )

    def _check_observable(self, user: str, observable: PauliSum) -> None:
        """Refuse an observable that names a wire or a parameter that this circuit lacks."""
        if observable._wires:
            check_wires(user, (observable._wires.bit_length() - 1,), len(self._dims))
        self._recording.check_origin(user, observable._origin)

    def _controls(self, name: str, controls: object, targets: Wires) -> Controls:
        user = f"{name} controls"
        if isinstance(controls, Mapping):
            wires = self._free_wires(user, controls)
            levels = [check_integer(user, "a level", level) for level in controls.values()]
        else:
            listed = (
                controls
                if isinstance(controls, set | frozenset)
                else check_sequence(name, "controls", controls)
            )
            wires = self._free_wires(user, listed)
            levels = [1] * len(wires)
        for wire, level in zip(wires, levels, strict=True):
            dimension = self._dims[wire]
            if wire in targets:
                raise InvalidValueError(f"{name}: wire {wire} is both a control and one of the gate's wires")
            if dimension != 2 and not isinstance(controls, Mapping):
                raise InvalidValueError(
                    f"{user}: wire {wire} has dimension {dimension}; write controls={{{wire}: level}}"
                )
            if not 0 <= level < dimension:
                raise InvalidValueError(
                    f"{user}: wire {wire} has levels 0 to {dimension - 1}, got level {show(level)}"
                )
        return tuple(sorted(zip(wires, levels, strict=True)))

    def _places(self, other: Circuit, wires: Iterable[int] | None) -> Wires:
        """The wire here of each wire of an appended circuit."""
        listed = (
            range(min(other.num_wires, self.num_wires))
            if wires is None
            else check_sequence("append", "wires", wires)
        )
        places = check_wires("append", listed, self.num_wires)
        if len(places) != other.num_wires:
            raise InvalidValueError(
                f"append: the other circuit has {other.num_wires} wires, and is put on {len(places)}"
            )
        for wire, place in enumerate(places):
            if other._dims[wire] != self._dims[place]:
                raise InvalidValueError(
                    f"append: the other circuit's wire {wire} has dimension {other._dims[wire]}, "
                    f"but wire {place} here has dimension {self._dims[place]}"
                )
        return places

    def _joined_parameters(
        self, other: Circuit, names: dict[str, str], share: bool
    ) -> dict[str, tuple[int, ...]]:
        """The declarations that an appended circuit brings."""
        joined: dict[str, tuple[int, ...]] = {}
        for old, shape in other._recording.parameters.items():
            name = names.get(old, old)
            earlier = joined.get(name, self._recording.parameters.get(name))
            if earlier is not None and not share:
                raise InvalidValueError(
                    f"append: parameter {name!r} would be declared twice; pass share=True to make them one, "
                    f"or rename={{{old!r}: new_name}} to keep them apart"
                )
            if earlier not in (None, shape):
                raise InvalidValueError(
                    f"append: parameter {name!r} cannot be shared between the shapes {earlier} and {shape}"
                )
            joined[name] = shape
        return joined


def _check_dims(num_wires: object, dims: object) -> tuple[int, ...]:
    if (num_wires is None) == (dims is None):
        raise InvalidTypeError("Circuit: give either a number of qubits or dims=[...]")
    if dims is None:
        count = check_integer("Circuit", "the number of qubits", num_wires, "; for qudits, write dims=[...]")
    else:
        result = tuple(
            check_integer("Circuit", "a dimension", x) for x in check_sequence("Circuit", "dims", dims)
        )
        count = len(result)
    if not 1 <= count <= MAX_WIRES:
        raise InvalidValueError(f"Circuit: the number of wires must be 1 to {MAX_WIRES}, got {show(count)}")
    if dims is None:
        return (2,) * count
    for dimension in result:
        if not 2 <= dimension <= MAX_DIMENSION:
            raise InvalidValueError(
                f"Circuit: a dimension must be 2 to {MAX_DIMENSION}, got {show(dimension)}"
            )
    return result


def _check_renaming(other: Circuit, rename: object) -> dict[str, str]:
    if rename is None:
        return {}
    if not isinstance(rename, Mapping):
        raise InvalidTypeError(f"append: rename must be a dict from old names to new, got {show(rename)}")
    for old in rename:
        if old not in other._recording.parameters:
            raise InvalidValueError(
                f"append: cannot rename {show(old)}; the other circuit has {show(list(other.parameters))}"
            )
    return {old: check_name("append", new) for old, new in rename.items()}

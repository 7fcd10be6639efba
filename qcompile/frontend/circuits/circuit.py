"""The circuit builder. It checks each instruction as it is added, and records it for lowering."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Self, TypeAlias, overload

from numpy.typing import ArrayLike

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import (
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
from qcompile.frontend.circuits.composition import check_renaming, joined_parameters, places_of
from qcompile.frontend.circuits.labels import appended_labels, placed_by_label
from qcompile.frontend.circuits.named_gates import ControlWires, Levels, NamedGates
from qcompile.frontend.circuits.noise import NoiseModel
from qcompile.frontend.circuits.recording import (
    Bit,
    ConditionBlock,
    LoopBlock,
    Recording,
    check_iterations,
    check_operands,
)
from qcompile.frontend.drawing.figures import plot_sketch
from qcompile.frontend.drawing.sketch import Sketch, sketch_circuit
from qcompile.frontend.drawing.text import as_html, as_text
from qcompile.frontend.gates.channels import check_kraus, check_strength
from qcompile.frontend.gates.statements import Repetition, Statement, instructions, inverted, moved
from qcompile.frontend.gates.table import CHANNELS, Instruction, Wires
from qcompile.frontend.gates.trotter import check_order, product_formula
from qcompile.frontend.observables.pauli_sum import PauliSum, as_observable, hermitian_terms
from qcompile.frontend.observables.words import letters_of
from qcompile.frontend.symbolic.arrays import Angle, Symbolic, parameter, scalar_of
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import Scalar, pack, scale, unpack
from qcompile.ir.operations import Constant, Controls

_FOR_QUDITS = "shift, clock, fourier, csum, swap, unitary, diagonal, or rx, ry and rz with levels=(a, b)"
_Rows: TypeAlias = Symbolic | ArrayLike | Sequence[Angle]


class Circuit(NamedGates):
    """Gates on `num_wires` qubits, or on wires of the dimensions `dims`. Wire 0 is the most significant.

    A gate takes its angles, then its wires, and returns the circuit. `controls` is a list of qubits that
    must be 1, or `{wire: level}`. A gate that is refused leaves the circuit unchanged.
    """

    def __init__(self, num_wires: int | None = None, *, dims: Iterable[int] | None = None) -> None:
        self._dims = _check_dims(num_wires, dims)
        self._recording = Recording()
        self._wire_of: Mapping[Hashable, int] = {}
        """For a converted circuit, the wire of each of the other library's qubits."""
        self._renumbered: frozenset[Hashable] = frozenset()
        """The qubits that were put, by default, on another wire than an operator's default."""
        self._confusion: Constant | None = None
        """The readout error: the chance of reading level j as k, at [j, k]."""

    @property
    def dims(self) -> tuple[int, ...]:
        """The dimension of each wire."""
        return self._dims

    @property
    def num_wires(self) -> int:
        """The number of qubits or qudits."""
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
        array = parameter(name, lengths)
        self._recording.parameters[name] = lengths
        return array

    def swap(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Exchanges two wires of equal dimension."""
        wires = self._wires("swap", (a, b))
        first, second = self._dims[wires[0]], self._dims[wires[1]]
        if first != second:
            raise InvalidValueError(
                f"swap: wires {a} and {b} have the unequal dimensions {first} and {second}"
            )
        return self._record("swap", (), wires, controls)

    def shift(self, wire: int, k: int = 1, *, controls: ControlWires = None) -> Self:
        """Takes level j of a qudit to j + k, modulo its dimension."""
        return self._record(
            "shift", (), self._wires("shift", (wire,)), controls, check_integer("shift", "k", k)
        )

    def clock(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Gives level j of a qudit the phase ω^j, where ω = exp(2πi/d)."""
        return self._record("clock", (), self._wires("clock", (wire,)), controls, 1)

    def fourier(self, wire: int, *, controls: ControlWires = None) -> Self:
        """The Fourier transform of a qudit, with the entries ω^(jk)/√d."""
        return self._record("fourier", (), self._wires("fourier", (wire,)), controls, 1)

    def csum(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Adds the level of `a` to that of `b`, modulo the dimension of `b`."""
        return self._record("csum", (), self._wires("csum", (a, b)), controls, 1)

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
        word = self._placed_observable(name, word)
        terms = hermitian_terms(name, word) or {(0, 0): 0.0}  # a zero coefficient leaves no term
        if len(terms) > 1:
            raise InvalidValueError(f"{name}: the word must have one term, got {len(terms)}: {show(word)}")
        [(masks, coefficient)] = terms.items()
        letters = dict(letters_of(*masks))
        wires = self._wires(name, letters)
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
        hamiltonian = self._placed_observable(name, as_observable(name, hamiltonian))
        duration = self._angle(name, time, "the time")
        steps, order = check_iterations(name, "steps", steps, least=1), check_order(name, order)
        angles = {
            letters_of(*masks): checked_apply("multiply", 2.0, checked_apply("multiply", weight, duration))
            for masks, weight in hermitian_terms(name, hamiltonian).items()
        }
        wires = self._wires(name, {wire for word in angles for wire, _ in word})
        self._check_qubits(name, wires)
        levels = () if controls is None else self._controls(name, controls, wires)

        added: list[Statement] = []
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
        count = check_iterations("repeat", "the count", count, least=0)
        return LoopBlock(self._recording, "repeat", count, (), lambda _: None)

    def depolarize(self, p: Angle, *wires: int) -> Self:
        """ρ becomes (1 - p)ρ + p·I/d, jointly on the wires."""
        return self._record(
            "depolarize",
            self._strength("depolarize", p),
            self._matrix_wires("depolarize", wires, "strength")[0],
        )

    def bit_flip(self, p: Angle, wire: int) -> Self:
        """X with probability p."""
        return self._qubit_channel("bit_flip", p, wire)

    def phase_flip(self, p: Angle, wire: int) -> Self:
        """Z with probability p."""
        return self._qubit_channel("phase_flip", p, wire)

    def amplitude_damp(self, gamma: Angle, wire: int) -> Self:
        """Level 1 decays to 0 with probability γ."""
        return self._qubit_channel("amplitude_damp", gamma, wire)

    def phase_damp(self, gamma: Angle, wire: int) -> Self:
        """The coherence between the levels shrinks by the factor √(1 - γ)."""
        return self._qubit_channel("phase_damp", gamma, wire)

    def kraus(self, matrices: Iterable[ArrayLike], *wires: int) -> Self:
        """ρ becomes Σ KρK†, for constant operators that preserve the trace."""
        wires, size = self._matrix_wires("kraus", wires, "matrices")
        return self._record("kraus", (), wires, None, Constant(check_kraus(matrices, size)))

    def with_noise(self, model: NoiseModel) -> Circuit:
        """A new circuit with the model's channels after each gate, and with its readout error."""
        if not isinstance(model, NoiseModel):
            raise InvalidTypeError(f"with_noise: expected a NoiseModel, got {show(model)}")
        result = self._copy("with_noise")
        result._confusion = model._confusion_for(self._dims, self._confusion)
        steps = model._applied(self._recording.statements, self._dims, self._channel_apart)
        result._recording.statements, result._recording.size = [], 0
        result._recording.extend("with_noise", steps)
        return result

    def measure(self, wire: int) -> Bit:
        """Measure a wire into a new bit. In a loop, the bit holds the latest iteration's outcome."""
        return self._measure(wire)

    def _measure(self, wire: int, *, invert: bool = False) -> Bit:
        """With `invert`, the bit records the opposite of a qubit's level, as under Cirq's invert mask."""
        wires = self._wires("measure", (wire,))
        if invert:
            self._check_qubits("an inverted measurement", wires, "a plain one")
        self._recording.add(Instruction("measure", (), wires, (), len(self._recording.bits), invert=invert))
        return self._recording.new_bit(wires[0], self._dims[wires[0]])

    def _make_nonterminal(self, bit: Bit) -> None:
        """Make a bit's measurement collapse the state even if it is the last use of its wire.

        A measurement whose bit is read is not terminal. A phase of zero reads it, and attracts no noise.
        """
        with self.when(bit, 0):
            self.gphase(0.0)

    def reset(self, wire: int) -> Self:
        """Take a wire to level 0."""
        return self._record("reset", (), self._wires("reset", (wire,)))

    def when(self, bit: Bit | Sequence[Bit], value: int | Sequence[int] = 1) -> ConditionBlock:
        """A block that runs only if a bit, or a list, has this value: `with circuit.when(bit, 1):`."""
        return ConditionBlock(self._recording, bit, value)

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
        if other._confusion not in (None, self._confusion):
            raise InvalidValueError(
                "append: the other circuit has a readout error, which belongs to a whole circuit; "
                "append first, and call with_noise on the result"
            )
        places = places_of(other._dims, self._dims, wires)
        wire_of = self._wire_of
        if wires is None:
            wire_of = appended_labels(other._wire_of, wire_of)
        elif other._renumbered:  # its operators have other wire numbers, so they must find it by label
            wire_of = {**{label: places[wire] for label, wire in other._wire_of.items()}, **wire_of}
        names = check_renaming(other._recording.parameters, rename)
        parameters = joined_parameters(other._recording.parameters, self._recording.parameters, names, share)
        added = moved(
            other._recording.statements, places, names, len(self._recording.open), len(self._recording.bits)
        )
        self._recording.extend("append", added)
        self._recording.parameters |= parameters
        self._wire_of = wire_of
        if wires is None:
            self._renumbered |= other._renumbered
        for bit in other._recording.bits.copy():
            self._recording.new_bit(places[bit._wire], bit._levels)
        return self

    def inverse(self) -> Circuit:
        """A new circuit that undoes this one, with the same parameters."""
        for instruction, _ in instructions(self._recording.statements):
            if instruction.name in ("measure", "reset", *CHANNELS):
                fate = {"measure": "is measured", "reset": "is reset"}.get(instruction.name, "has noise")
                raise InvalidValueError(
                    f"inverse: wire {instruction.wires[0]} {fate}, which cannot be undone"
                )
        result = self._copy("inverse")
        result._recording.statements = inverted(self._recording.statements)
        return result

    def copy(self) -> Circuit:
        """An independent circuit. This one's parameters and bits are valid in it."""
        return self._copy("copy")

    __copy__ = copy

    def _copy(self, user: str) -> Circuit:
        result = Circuit(1)
        result._dims, result._recording = self._dims, self._recording.copy(user)
        result._confusion = self._confusion
        result._wire_of, result._renumbered = self._wire_of, self._renumbered
        return result

    def _channel_apart(self, name: str, argument: Any, wires: Wires) -> list[Instruction]:
        """What a channel's method would record. This circuit stays as it is."""
        apart = Circuit(1)
        apart._dims, apart._recording.parameters = self._dims, self._recording.parameters
        getattr(apart, name)(argument, *wires)
        return [instruction for instruction, _ in instructions(apart._recording.statements)]

    def __getstate__(self) -> dict[str, Any]:
        recording = self._recording.copy("pickle or deepcopy")
        # Unpacked, the bits stay the same objects as the caller's copies.
        bits, recording.bits = recording.bits, []
        return vars(self) | {"_recording": (pack(recording), bits)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        packed, bits = state["_recording"]
        vars(self).update(state, _recording=unpack(packed))
        self._recording.bits = bits

    def __len__(self) -> int:
        """The number of gates, channels and measurements, in every iteration of their loops."""
        return self._recording.size

    def draw(self) -> str:
        """The text drawing that `print` shows."""
        return as_text(self._sketch())

    __str__ = draw

    def _repr_html_(self) -> str:
        return as_html(repr(self), self)

    def plot(self, ax: Any = None) -> Any:
        """Draw the circuit on matplotlib axes, new ones by default, and return those."""
        return plot_sketch(self._sketch(), ax)

    def _sketch(self) -> Sketch:
        return sketch_circuit(self._dims, self._recording.statements, self._recording.parameters)

    def __repr__(self) -> str:
        size, parameters = self._recording.size, len(self._recording.parameters)
        return f"<Circuit: {self.num_wires} wires, {size} operations, {parameters} parameters>"

    def _gate(self, name: str, angles: tuple[Angle, ...], wires: Wires, controls: ControlWires) -> Self:
        wires = self._wires(name, wires, "; angles come first, then wires" if angles else "")
        self._check_qubits(name, wires)
        return self._record(name, tuple([self._angle(name, angle) for angle in angles]), wires, controls)

    def _rotation(self, name: str, angle: Angle, wire: int, levels: Levels, controls: ControlWires) -> Self:
        if levels is None:
            return self._gate(name, (angle,), (wire,), controls)
        wires = self._wires(name, (wire,), "; angles come first, then wires")
        pair = [check_integer(name, "a level", level) for level in check_sequence(name, "levels", levels)]
        if len(pair) != 2 or pair[0] == pair[1] or not all(0 <= level < self._dims[wire] for level in pair):
            raise InvalidValueError(
                f"{name}: levels must be two different ones of wire {wire}, from 0 to "
                f"{self._dims[wire] - 1}, got {show(levels)}"
            )
        return self._record(name, (self._angle(name, angle),), wires, controls, (pair[0], pair[1]))

    def _qubit_channel(self, name: str, strength: Angle, wire: int) -> Self:
        wires = self._wires(name, (wire,), "; the strength comes first, then the wire")
        self._check_qubits(name, wires, "depolarize or kraus")
        return self._record(name, self._strength(name, strength), wires)

    def _strength(self, name: str, strength: Angle) -> tuple[Scalar]:
        value = self._angle(name, strength, "the strength")
        if isinstance(value, float):
            check_strength(name, value)
        return (value,)

    def _record(
        self,
        name: str,
        angles: tuple[Scalar, ...],
        wires: Wires,
        controls: ControlWires = None,
        data: Constant | str | int | tuple[int, int] | None = None,
    ) -> Self:
        levels = () if controls is None else self._controls(name, controls, wires)
        self._recording.add(Instruction(name, angles, wires, levels, data))
        return self

    def _angle(self, user: str, angle: object, role: str = "an angle") -> Scalar:
        if type(angle) is float and math.isfinite(2 * angle):
            return angle
        value, scope = scalar_of(user, role, angle)
        self._recording.check_scope(user, scope)
        return value

    def _wires(self, user: str, wires: Iterable[object], hint: str = "") -> Wires:
        return check_wires(user, wires, len(self._dims), hint)

    def _matrix_wires(self, user: str, given: Wires, first: str = "array") -> tuple[Wires, int]:
        wires = self._wires(user, given)
        if not wires:
            raise InvalidValueError(f"{user}: list the wires after the {first}, as in {user}({first}, 0, 1)")
        return wires, math.prod(self._dims[wire] for wire in wires)

    def _check_qubits(self, user: str, wires: Wires, instead: str = _FOR_QUDITS) -> None:
        for wire in wires:
            if self._dims[wire] != 2:
                raise InvalidValueError(
                    f"{user}: needs qubits, but wire {wire} has dimension {self._dims[wire]}; "
                    f"for a qudit, use {instead}"
                )

    def _placed_observable(self, user: str, observable: PauliSum) -> PauliSum:
        """The observable on this circuit's wires. Refused if it names a wire or parameter that is absent."""
        observable = placed_by_label(user, observable, self._wire_of)
        if observable._wires:
            check_wires(user, (observable._wires.bit_length() - 1,), len(self._dims))
        self._recording.check_scope(user, observable._scope)
        return observable

    def _controls(self, name: str, controls: object, targets: Wires) -> Controls:
        user = f"{name} controls"
        if isinstance(controls, Mapping):
            wires = self._wires(user, controls)
            levels = [check_integer(user, "a level", level) for level in controls.values()]
        else:
            listed = (
                controls
                if isinstance(controls, set | frozenset)
                else check_sequence(name, "controls", controls)
            )
            wires = self._wires(user, listed)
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

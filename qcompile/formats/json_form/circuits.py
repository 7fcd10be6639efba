"""Write and read circuits. The reader adds each step through `Circuit`, so that the same checks apply."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MAX_DIMENSION, MAX_WIRES, show
from qcompile.formats.json_form import header
from qcompile.formats.json_form.document import Field, listed, parse, render, unless_empty
from qcompile.formats.json_form.expressions import (
    ExpressionReader,
    ExpressionWriter,
    fit_version_1,
    read_parameters,
    write_parameters,
)
from qcompile.formats.json_form.matrices import (
    MatrixReader,
    MatrixWriter,
    given_if_close,
    real_array,
)
from qcompile.formats.json_form.words import read_word
from qcompile.formats.limits import MAX_BITS, MAX_FILE_BYTES
from qcompile.formats.source import FileAngle, LineCounter, Source
from qcompile.frontend.circuits.blocks import check_iterations, check_value
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.readout import OTHERS, check_readout, confusion_for
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.gates.matrices import CONSTANT_CHECKS, array_shape, is_symbolic_array, pairs_of
from qcompile.frontend.gates.statements import Repetition, Statement, conditioned, instructions
from qcompile.frontend.gates.table import CHANNELS, GATES, QUDIT_GATES, Data, Instruction, Wires
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Angle, Symbolic, from_entries, parameter
from qcompile.frontend.symbolic.scopes import Declaration
from qcompile.ir.expression import entry
from qcompile.ir.operations import Constant


class _Form(NamedTuple):
    """What a step of some name holds."""

    angles: int | None
    """The number of angles, or None if there is one for each word."""
    wires: int | None
    """The number of wires, or None if any number will do."""
    data: str | None = None
    """The key under which the instruction's `data` is written."""
    controlled: bool = True


_FORMS = {
    **{name: _Form(gate.angles, gate.wires) for name, gate in GATES.items()},
    **dict.fromkeys(("rx", "ry", "rz"), _Form(1, 1, "levels")),
    **dict.fromkeys(QUDIT_GATES, _Form(0, 1, "power")),
    **dict.fromkeys(CHANNELS, _Form(1, 1, controlled=False)),
    "csum": _Form(0, 2, "power"),
    "unitary": _Form(0, None, "matrix"),
    "diagonal": _Form(0, None, "matrix"),
    "prepare": _Form(0, None, "matrix", controlled=False),
    "pauli_rotation": _Form(1, None, "word"),
    "depolarize": _Form(1, None, controlled=False),
    "pauli_channel": _Form(None, None, "words", controlled=False),
    "thermal_relax": _Form(4, 1, controlled=False),
    "kraus": _Form(0, None, "matrix", controlled=False),
    "measure": _Form(0, 1, "bit", controlled=False),
    "reset": _Form(0, 1, controlled=False),
    "postselect": _Form(0, 1, "level", controlled=False),
    "assign": _Form(0, 0, "bit_and_value", controlled=False),
    "limit": _Form(0, 0, "most", controlled=False),
}


def _keys(form: _Form) -> tuple[list[str], list[str]]:
    """The required keys, and the optional ones."""
    required, optional = ["name", "wires"], ["when"]
    if form.angles != 0:
        required.append("angles")
    if form.data in ("levels", "power"):
        optional.append(form.data)
    elif form.data == "matrix":  # a step has one of the two
        optional += ["matrix", "entries"]
    elif form.data:
        required.append(form.data)
    if form.controlled:
        optional.append("controls")
    if form.data == "bit":
        optional.append("invert")
    return required, optional


_KEYS = {name: _keys(form) for name, form in _FORMS.items()}
_SINCE_VERSION_2 = ("prepare", "pauli_channel", "thermal_relax", "postselect", "assign", "limit")
_MAX_MATRIX_WIRES = MAX_FILE_BYTES.bit_length()


def write(circuit: Circuit) -> str:
    recording = circuit._recording
    recording.check_complete("save")
    if recording.snapshots:
        raise InvalidValueError(
            f"save: a file cannot hold a snapshot, such as {recording.snapshots[0]!r}; save the circuit "
            "without it, or use pickle"
        )
    expressions, matrices = ExpressionWriter(), MatrixWriter()

    def written(step: Statement) -> dict[str, Any]:
        if isinstance(step, Repetition):
            return {"repeat": step.given or step.times, "steps": [written(inner) for inner in step.body]}
        result: dict[str, Any] = {"name": step.name}
        if step.angles:
            key = "entries" if is_symbolic_array(step) else "angles"
            result[key] = [expressions.scalar(angle) for angle in step.angles]
        result["wires"] = step.wires
        data_key = _FORMS[step.name].data
        if data_key == "words":
            result[data_key] = str(step.data).split()
        elif data_key and step.data is not None:
            result[data_key] = matrices.number(step.data) if isinstance(step.data, Constant) else step.data
        return result | unless_empty(invert=step.invert, controls=step.controls, when=step.condition)

    steps = [written(step) for step in recording.statements]
    tables = unless_empty(
        parameters=write_parameters(recording.parameters),
        bits=[_written_bit(bit, circuit) for bit in recording.bits],
        readout=_written_readout(circuit),
        expressions=expressions.rows,
        matrices=matrices.rows,
    )
    top = header.write(header.CIRCUIT, fits_version_1=_fits_version_1(circuit, expressions))
    return render({**top, "dims": circuit.dims, **tables, "steps": steps})


def _is_plain(bit: Bit, circuit: Circuit) -> bool:
    return not bit._is_hidden and bit._levels == circuit.dims[bit._wire]


def _written_bit(bit: Bit, circuit: Circuit) -> Any:
    if _is_plain(bit, circuit):
        return bit._wire
    return {"wire": bit._wire, "levels": bit._levels, "hidden": bit._is_hidden}


def _written_readout(circuit: Circuit) -> Any:
    confusion = circuit._confusion
    if isinstance(confusion, tuple):
        return [{"wire": wire, "matrix": matrix.array.real.tolist()} for wire, matrix in confusion]
    return confusion.array.real.tolist() if confusion else None


def _fits_version_1(circuit: Circuit, expressions: ExpressionWriter) -> bool:
    steps = (step for step, _ in instructions(circuit._recording.statements))
    if any(step.name in _SINCE_VERSION_2 or step.invert or is_symbolic_array(step) for step in steps):
        return False
    if isinstance(circuit._confusion, tuple):
        return False
    if not all(_is_plain(bit, circuit) for bit in circuit._recording.bits):
        return False
    return fit_version_1(circuit._recording.parameters, expressions)


def read(source: Source) -> Circuit:
    return _Reader(source).read()


def read_with_angles(source: Source, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    """The circuit with each number that is a gate's angle as an entry of a new parameter, in file order."""
    reader = _Reader(source, parameter)
    circuit = reader.read()
    if reader.angles:
        circuit.parameter(parameter, len(reader.angles))
    return circuit, reader.angles


class _Reader:
    def __init__(self, source: Source, angle_parameter: str | None = None) -> None:
        self.angles: list[FileAngle] = []
        self._angle_parameter = angle_parameter
        self._lines = LineCounter(source)
        root = parse(source)
        header.check(root, header.CIRCUIT)
        self._record = record = root.record(
            (*header.KEYS, "dims", "steps"), ("parameters", "bits", "readout", "expressions", "matrices")
        )
        with record["dims"].locating_errors():
            self.circuit = circuit = Circuit(dims=record["dims"].integers(most=MAX_WIRES))
        circuit._recording.parameters = parameters = read_parameters(listed(record, "parameters"))
        for bit in listed(record, "bits", most=MAX_BITS):
            self._add_bit(bit)
        if "readout" in record:
            with record["readout"].locating_errors():
                self._set_readout(record["readout"])
        self._expressions = ExpressionReader(listed(record, "expressions"), parameters)
        self._matrices = MatrixReader(listed(record, "matrices"))

    def read(self) -> Circuit:
        self._steps(self._record["steps"].items(), ())
        return self.circuit

    def _add_bit(self, field: Field) -> None:
        circuit = self.circuit
        if not isinstance(field.value, dict):
            wire = field.index(circuit.num_wires, "wires")
            circuit._new_bit(wire, circuit.dims[wire])
            return
        record = field.record(("wire", "levels", "hidden"))
        levels = record["levels"].integer()
        if not 2 <= levels <= MAX_DIMENSION:
            raise record["levels"].unexpected(f"2 to {MAX_DIMENSION}")
        circuit._new_bit(record["wire"].index(circuit.num_wires, "wires"), levels, _flag(record["hidden"]))

    def _set_readout(self, field: Field) -> None:
        matrices: dict[int | str, Constant] = {}
        if isinstance(field.value, list) and field.value and isinstance(field.value[0], dict):
            for item in field.items(most=MAX_WIRES):
                record = item.record(("wire", "matrix"))
                wire = record["wire"].index(self.circuit.num_wires, "wires")
                if wire in matrices:
                    raise item.error(f"wire {wire} is listed twice")
                matrices[wire] = _readout_matrix(record["matrix"])
        else:
            matrices[OTHERS] = _readout_matrix(field)
        self.circuit._confusion = confusion_for(matrices, self.circuit.dims)

    def _steps(self, steps: Iterable[Field], counts: tuple[int, ...]) -> None:
        """`counts` has the count of each loop around the steps."""
        for step in steps:
            with step.locating_errors():
                if isinstance(step.value, dict) and "repeat" in step.value:
                    record = step.record(("repeat", "steps"))
                    count = self._count(record["repeat"])
                    with self.circuit.repeat(count):
                        self._steps(
                            record["steps"].items(), (*counts, count if isinstance(count, int) else 1)
                        )
                else:
                    self._instruction(step, counts)

    def _count(self, field: Field) -> int | Symbolic:
        if not isinstance(field.value, str):
            return field.integer()
        if self.circuit._recording.parameters.get(field.value) != Declaration((), int):
            raise field.unexpected("a whole number, or the name of an integer parameter of shape []")
        return parameter(field.value, (), int)

    def _instruction(self, step: Field, counts: tuple[int, ...]) -> None:
        name = step.member("name").text()
        if name not in _FORMS:
            raise step.member("name").unexpected("the name of a gate or a channel, measure or reset")
        form, record = _FORMS[name], step.record(*_KEYS[name])
        wires = record["wires"].integers(exactly=form.wires, most=MAX_WIRES)
        fields = record["angles"].items(exactly=form.angles) if "angles" in record else ()
        angles = [self._angle(name, field, counts) for field in fields]
        options: dict[str, Any] = {}
        if "controls" in record:
            options["controls"] = _levels(record["controls"], "wire")
        if "levels" in record:
            options["levels"] = record["levels"].integers(exactly=2)
        if form.data == "matrix" and ("matrix" in record) == ("entries" in record):
            raise step.error(f"{name} needs the key 'matrix' or, if it is symbolic, 'entries'")
        with self._condition(record.get("when")):
            if "entries" in record:
                getattr(self.circuit, name)(self._symbolic_array(name, record, counts), *wires, **options)
            elif name == "thermal_relax":
                t1, t2, time, excited = angles
                self.circuit.thermal_relax(t1, t2, time, *wires, excited=excited)
            elif name == "pauli_channel":
                words = [word.text() for word in record["words"].items(exactly=len(angles))]
                if len(set(words)) < len(words):
                    raise record["words"].error("a word is listed twice")
                self.circuit.pauli_channel(dict(zip(words, angles, strict=True)), *wires)
            elif form.data in (None, "levels"):
                getattr(self.circuit, name)(*angles, *wires, **options)
            else:
                # The public methods cannot take an inverse's power, a word's order or a given bit.
                wires = self.circuit._wires(name, wires)
                scalars = tuple(self.circuit._angle(name, angle) for angle in angles)
                data = self._data(name, record, wires)
                if "invert" in record and self._is_inverted(record["invert"], wires):
                    self.circuit._recording.add(Instruction(name, (), wires, (), data, invert=True))
                else:
                    self.circuit._record(name, scalars, wires, options.get("controls"), data)

    def _symbolic_array(self, name: str, record: dict[str, Field], counts: tuple[int, ...]) -> Symbolic:
        size = self._levels_of_array(name, record)
        parts = tuple(self._expressions.scalar(field, counts) for field in record["entries"].items())
        shape = array_shape(name, size, len(parts) // 2)
        if len(parts) != 2 * math.prod(shape):
            raise record["entries"].error(
                f"an array of shape {shape} has {2 * math.prod(shape):,} parts, found {len(parts):,}"
            )
        return from_entries(pairs_of(parts), shape, scopes.CONSTANT)

    def _levels_of_array(self, name: str, record: dict[str, Field]) -> int:
        wires = record["wires"].integers()
        if not wires:
            raise record["wires"].error(f"{name} needs at least one wire")
        if len(wires) > _MAX_MATRIX_WIRES:
            raise record["wires"].error(f"no file holds an array for {len(wires):,} wires")
        return self.circuit._matrix_wires(name, wires)[1]

    def _is_inverted(self, field: Field, wires: Wires) -> bool:
        if _flag(field):
            self.circuit._check_qubits("an inverted measurement", wires, "a plain one")
        return _flag(field)

    def _angle(self, name: str, field: Field, counts: tuple[int, ...]) -> Angle:
        value = self._expressions.scalar(field, counts)
        if not isinstance(value, float):
            return Symbolic(value, scopes.CONSTANT)  # The table has checked its parameters and loops.
        if self._angle_parameter is None or name in CHANNELS:
            return value
        self.angles.append(FileAngle(value, name, self._lines.line_of(field.offset())))
        return Symbolic(entry(self._angle_parameter, len(self.angles) - 1), scopes.CONSTANT)

    def _data(self, name: str, record: dict[str, Field], wires: Wires) -> Data:
        circuit = self.circuit
        if name == "pauli_rotation":
            circuit._check_qubits(name, wires)
            return read_word(record["word"], wires)
        if name == "measure":
            (wire,) = wires
            bits = circuit._recording.bits
            bit = bits[record["bit"].index(len(bits), "bits")]
            if bit._levels != circuit.dims[wire]:
                raise record["bit"].error(
                    f"the bit has {bit._levels} levels, and wire {wire} has {circuit.dims[wire]}"
                )
            return bit._number
        if name == "assign":
            number, value = record["bit_and_value"].items(exactly=2)
            return self._checked_pair(name, number, value.integer())
        if name == "postselect":
            return record["level"].index(circuit.dims[wires[0]], "levels")
        if name == "limit":
            return check_iterations(name, "most", record["most"].integer(), least=1)
        if name in CONSTANT_CHECKS:
            size, check = self._levels_of_array(name, record), CONSTANT_CHECKS[name]
            if name == "prepare":
                circuit._check_preparation(wires)
            return self._matrices.checked(record["matrix"], (name, size), lambda array: check(array, size))
        power = record["power"].integer() if "power" in record else 1
        if name != "shift" and power not in (1, -1):
            raise record["power"].unexpected("1, or -1 for the inverse")
        return power

    def _checked_pair(self, user: str, number: Field, value: int) -> tuple[int, int]:
        recording = self.circuit._recording
        bit = recording.bits[number.index(len(recording.bits), "bits")]
        return bit._number, check_value(user, recording, bit, value)[1]

    @contextmanager
    def _condition(self, field: Field | None) -> Iterator[None]:
        """`Circuit.when` would add a flag around a step that writes a bit of its own condition."""
        if field is None:
            yield
            return
        recording, values = self.circuit._recording, _levels(field, "bit").values()
        numbers = (pair.child(0) for pair in field.items())
        pairs = sorted(self._checked_pair("when", *pair) for pair in zip(numbers, values, strict=True))
        start = recording.mark()
        yield
        recording.replace_since(start, conditioned(recording.statements[start.statements :], tuple(pairs)))


def _flag(field: Field) -> bool:
    if not isinstance(field.value, bool):
        raise field.unexpected("true or false")
    return field.value


def _readout_matrix(field: Field) -> Constant:
    given = real_array(field, 2)
    if given.ndim != 2:
        raise field.error("expected a matrix, with the chance of reading level j as k at [j][k]")
    with field.locating_errors():
        return given_if_close(given, check_readout(given)[OTHERS].array)


def _levels(field: Field, noun: str) -> dict[int, int]:
    """A list of [wire, level] or [bit, value] pairs."""
    levels: dict[int, int] = {}
    for pair in field.items(most=MAX_WIRES):
        number, level = pair.integers(exactly=2)
        if number in levels:
            raise pair.error(f"{noun} {show(number)} is listed twice")
        levels[number] = level
    return levels

"""Apply the rules to each gate of a circuit, until only gates of the basis are left."""

import math
from collections.abc import Iterable, Sequence, Set
from math import pi

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_sequence, show
from qcompile.frontend.decomposition.arrays import array_parts
from qcompile.frontend.decomposition.one_qubit import FIXED, IDENTITY, ROUNDING, OneQubitBasis, rotation
from qcompile.frontend.decomposition.rules import CZ_RULES, RULES, WORDS, Rule, controlled_rz, gate, to_z
from qcompile.frontend.gates.statements import Repetition, Statement
from qcompile.frontend.gates.table import GATE_NAMES, GATES, Instruction, Wires, inverse_of
from qcompile.ir.expression import Scalar
from qcompile.ir.operations import Constant, Controls

_ARRAYS = ("unitary", "diagonal", "prepare")
_CONTROL_FLOW = ("if_else", "switch_case", "for_loop", "while_loop", "break", "continue", "box", "store")
_ALWAYS_KEPT = ("measure", "reset", "delay", "barrier", "break_loop", "continue_loop", *_CONTROL_FLOW)
"""A device's list of operations has these names too."""
_MAX_CONTROLS = 64


def decomposed(statements: Sequence[Statement], dims: tuple[int, ...], basis: object) -> list[Statement]:
    if isinstance(basis, str):
        raise InvalidTypeError(f"decompose: the basis must be a list of gates' names, got {show(basis)}")
    names = list(basis) if isinstance(basis, Set) else check_sequence("decompose", "the basis", basis)
    for name in names:
        if not isinstance(name, str) or name not in (*GATE_NAMES, *_ALWAYS_KEPT):
            raise InvalidValueError(
                f"decompose: {show(name)} is not the name of a gate's method, such as 'cx'"
            )
    return _Rewriter(frozenset(names), dims).block(statements)


class _Rewriter:
    """Within the parts of one gate, it merges each run of constant gates on a wire."""

    def __init__(self, basis: frozenset[str], dims: tuple[int, ...]) -> None:
        self._basis, self._dims = basis, dims
        self._one_qubit = OneQubitBasis(basis)
        self._entangler = next((name for name in CZ_RULES if name in basis), None)
        self._pair_rotation = next((name for name in CZ_RULES if name in basis and name in WORDS), None)
        self._parts: list[Instruction] = []
        self._runs: dict[int, Array] = {}
        self._phase: Scalar = 0.0
        self._latest_bits: dict[int, int] = {}

    def block(self, statements: Iterable[Statement]) -> list[Statement]:
        """The constant global phases of a stretch of gates become one `gphase` at its end."""
        result: list[Statement] = []
        phase = 0.0
        for statement in statements:
            if isinstance(statement, Instruction) and statement.name in GATE_NAMES:
                parts, own = self._parts_of(statement)
                if isinstance(own, float) and not statement.condition:
                    phase = math.remainder(phase + own, math.tau)
                else:
                    parts += _global_phase(own) if parts else [gate("gphase", (), own)]
                for part in parts:
                    condition = statement.condition + part.condition
                    result.append(part._replace(condition=condition, location=statement.location))
                continue
            result += _global_phase(phase)
            phase = 0.0
            if isinstance(statement, Repetition):
                body = self.block(statement.body) or [gate("gphase", (), 0.0)]  # a loop is never empty
                statement = statement._replace(body=tuple(body))
            elif statement.name == "measure" and isinstance(statement.data, int):
                self._latest_bits[statement.wires[0]] = statement.data
            result.append(statement)
        return result + _global_phase(phase)

    def _parts_of(self, source: Instruction) -> tuple[list[Instruction], Scalar]:
        source = source._replace(condition=())
        if (kept := self._in_basis(source)) is not None:
            return [kept], 0.0
        wires = list(source.all_wires)
        self._parts, self._runs, self._phase = [], {}, 0.0
        try:
            if any(self._dims[wire] != 2 for wire in wires):
                raise InvalidValueError("only gates on qubits can be decomposed")
            if source.name in _ARRAYS and source.angles:
                raise InvalidValueError("a symbolic array cannot be decomposed; write it as gates")
            if len(source.controls) > _MAX_CONTROLS:
                raise InvalidValueError(
                    f"it has {len(source.controls)} controls, and the limit is {_MAX_CONTROLS}"
                )
            self._add(source)
            self._end_runs(wires)
        except InvalidValueError as error:
            raise InvalidValueError(f"decompose: {source.name} on wires {show(wires)}: {error}") from None
        # A gate that comes to nothing must still make an earlier measurement of its wire collapse the state.
        for wire in sorted(
            self._latest_bits.keys() & set(wires).difference(*(each.wires for each in self._parts))
        ):
            self._parts.append(gate("gphase", (), 0.0)._replace(condition=((self._latest_bits[wire], 0),)))
        return self._parts, self._phase

    def _in_basis(self, source: Instruction) -> Instruction | None:
        """The gate as one of the basis, if it is one. An `x` with one control is a `cx`."""
        name = "c" * len(source.controls) + source.name
        if name == "gphase" or (name in self._basis and not source.controls):
            return source
        if name not in self._basis or any(
            level != 1 or self._dims[wire] != 2 for wire, level in source.controls
        ):
            return None
        angles = (*source.angles, 0.0) if name == "cu" else source.angles
        return None if source.data else gate(name, source.all_wires, *angles)

    def _add(self, part: Instruction) -> None:
        name, angles, wires, controls = part[:4]
        if name == "gphase" and not controls:
            self._phase += angles[0]
        elif (len(wires) > 1 or controls or not _is_constant(angles)) and (kept := self._in_basis(part)):
            self._end_runs(kept.wires)
            self._parts.append(kept)
        elif len(wires) == 1 and not controls and (matrix := _matrix(part)) is not None:
            self._extend_run(wires[0], matrix)
        elif name == "cu" and controls:
            target = [gate("u", 1, *angles[:3]), gate("gphase", (), angles[3])]
            self._apply(Rule(target), wires, (*controls, (wires[0], 1)))
        elif name != "cu" and name in GATES and (count := GATES[name].controls):
            self._add(Instruction(name[count:], angles, wires[count:], controls + _ones(wires[:count])))
        elif any(level == 0 for _, level in controls):
            flips = [gate("x", wire) for wire, level in controls if level == 0]
            self._apply(Rule([part._replace(controls=_ones(dict(controls)))], flips))
        else:
            self._add_by_rule(part)

    def _add_by_rule(self, part: Instruction) -> None:
        """The gate's controls are all on level 1."""
        name, angles, wires, controls, data = part[:5]
        if name == "gphase":
            self._add(Instruction("p", angles, controls[-1][:1], controls[:-1]))
        elif name == "p" and len(controls) == 1 and _is_near(angles[0], pi):
            self._add_cz((controls[0][0], *wires))
        elif name == "u" and len(controls) == 1:
            self._add(gate("cu", (controls[0][0], *wires), *angles, 0.0))
        elif isinstance(data, Constant):
            self._apply(Rule(list(array_parts(name, data.array, wires, controls))))
        elif isinstance(data, str) or (name in WORDS and data in (None, (0, 1))):
            self._add_rotation(angles[0], WORDS.get(name, str(data)), wires, controls)
        elif name in RULES:
            self._apply(RULES[name](*angles), wires, controls)
        else:
            raise InvalidValueError("a qudit's gate cannot be decomposed; use the gate for qubits")

    def _add_rotation(self, angle: Scalar, word: str, wires: Wires, controls: Controls) -> None:
        if not word:
            self._add(Instruction("gphase", (-angle / 2,), (), controls))
        elif len(word) == 1 and not controls:
            self._add_turn(angle, word, wires[0])
        elif set(word) != {"Z"}:
            outer = [each for letter, wire in zip(word, wires, strict=True) for each in to_z(letter, wire)]
            self._apply(
                Rule([Instruction("pauli_rotation", (angle,), wires, controls, "Z" * len(word))], outer)
            )
        elif len(word) == 1:
            self._apply(Rule(controlled_rz(angle, wires[0], tuple(dict(controls)))))
        elif len(word) == 2 and not controls and self._pair_rotation:
            own = WORDS[self._pair_rotation]
            outer = [inverse_of(each) for wire in (0, 1) for each in to_z(own[wire], wire)]
            self._apply(Rule([gate(self._pair_rotation, (0, 1), angle)], outer), wires)
        elif (
            len(word) == 2
            and not controls
            and isinstance(angle, float)
            and abs(abs(angle) - pi / 2) < ROUNDING
        ):
            turns = [gate("rz", 0, angle), gate("rz", 1, angle), gate("gphase", (), angle / 2)]
            self._apply(Rule([gate("cz", (0, 1)), *turns]), wires)
        else:  # a ladder gathers the parity on the last wire, or on the last two
            kept = 2 if len(word) > 2 else 1
            ladder = [gate("cx", wires[step : step + 2]) for step in range(len(wires) - kept)]
            self._apply(Rule([Instruction("r" + "z" * kept, (angle,), wires[-kept:], controls)], ladder))

    def _add_turn(self, angle: Scalar, axis: str, wire: int) -> None:
        if isinstance(angle, float):
            self._extend_run(wire, rotation(axis, angle))
            return
        change, turn, phase = self._one_qubit.symbolic(axis, angle)
        self._extend_run(wire, change)
        self._end_runs([wire])
        self._parts.append(turn._replace(wires=(wire,)))
        self._runs[wire] = change.conj().T
        self._phase += phase

    def _add_cz(self, wires: Wires) -> None:
        if self._entangler is None:
            raise InvalidValueError(f"the basis needs a gate that entangles: one of {', '.join(CZ_RULES)}")
        self._apply(CZ_RULES[self._entangler], wires)

    def _apply(self, rule: Rule, wires: Wires | None = None, controls: Controls = ()) -> None:
        """Add the rule's gates, with its wire k on `wires[k]` if they are given."""
        undone = [inverse_of(part) for part in reversed(rule.outer)]
        for parts, added in ((rule.outer, ()), (rule.inner, controls), (undone, ())):
            for part in parts:
                if wires is not None:
                    own = tuple((wires[wire], level) for wire, level in part.controls)
                    part = part._replace(
                        wires=tuple(wires[wire] for wire in part.wires), controls=added + own
                    )
                self._add(part)

    def _extend_run(self, wire: int, matrix: Array) -> None:
        self._runs[wire] = matrix @ self._runs.get(wire, IDENTITY)

    def _end_runs(self, wires: Iterable[int]) -> None:
        for wire in wires:
            if wire in self._runs:
                parts, phase = self._one_qubit.constant(self._runs.pop(wire))
                self._parts += [part._replace(wires=(wire,)) for part in parts]
                self._phase += phase


def _matrix(part: Instruction) -> Array | None:
    """The matrix of a one-qubit gate, if it is at hand."""
    return (
        part.data.array
        if part.name == "unitary" and isinstance(part.data, Constant)
        else FIXED.get(part.name)
    )


def _is_constant(angles: Iterable[Scalar]) -> bool:
    return all(isinstance(angle, float) for angle in angles)


def _is_near(angle: Scalar, target: float) -> bool:
    return isinstance(angle, float) and abs(math.remainder(angle - target, math.tau)) < ROUNDING


def _ones(wires: Iterable[int]) -> Controls:
    return tuple((wire, 1) for wire in wires)


def _global_phase(angle: Scalar) -> list[Instruction]:
    return [] if _is_near(angle, 0.0) else [gate("gphase", (), angle)]

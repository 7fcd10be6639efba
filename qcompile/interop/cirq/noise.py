"""Cirq's noise models. They act on moments, so the model itself says where its noise goes."""

from collections.abc import Iterable, Iterator
from typing import Any

import cirq
from cirq.devices.noise_utils import PHYSICAL_GATE_TAG

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.base import CircuitBase
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.noise import NoiseModel
from qcompile.frontend.gates.statements import Repetition, Statement
from qcompile.frontend.gates.table import Instruction
from qcompile.interop.cirq.circuits import Source, convert_circuit

_INSERTING_MODELS = (
    type(cirq.NO_NOISE),
    cirq.ConstantQubitNoiseModel,
    cirq.devices.InsertionNoiseModel,
    cirq.devices.ThermalNoiseModel,
)
"""These only add operations, and look at no more than the qubits and the class of each gate."""
_NAMES_BY_CLASS = [
    (cirq.I, "id"),
    (cirq.X, "x"),
    (cirq.Y, "y"),
    (cirq.Z, "z"),
    (cirq.H, "h"),
    (cirq.X**0.5, "sx sxdg"),
    (cirq.S, "s sdg t tdg p"),
    (cirq.rx(1), "rx"),
    (cirq.ry(1), "ry"),
    (cirq.rz(1), "rz"),
    (cirq.PhasedXPowGate(phase_exponent=0.25), "r"),
    (cirq.CX, "cx"),
    (cirq.CZ, "cz cp"),
    (cirq.SWAP, "swap"),
    (cirq.ISWAP, "iswap"),
    (cirq.XX, "rxx"),
    (cirq.YY, "ryy"),
    (cirq.ZZ, "rzz"),
    (cirq.FSimGate(1, 1), "fsim"),
    (cirq.CCX, "ccx"),
    (cirq.CCZ, "ccz"),
    (cirq.CSWAP, "cswap"),
]
_GATE_OF_SAME_CLASS = {name: gate for gate, names in _NAMES_BY_CLASS for name in names.split()}


class CirqNoiseModel(NoiseModel):
    def __init__(self, model: Any, wire_of: dict[Any, int] | None) -> None:
        super().__init__()
        self._model, self._wire_of = model, wire_of

    def __repr__(self) -> str:
        return f"<NoiseModel from Cirq's {type(self._model).__name__}>"

    def _source_after(self, source: Any) -> Any:
        return source and Source(source.circuit, (*source.models, self._model))

    def _noisy_statements(self, circuit: CircuitBase) -> list[Statement]:
        wire_of: dict[Any, int] = dict(circuit._wire_of)
        if circuit._source is not None:
            source = circuit._source.circuit
            if source is None:
                raise InvalidValueError(
                    "with_noise: a pickled circuit has lost its moments; convert it again"
                )
            for model in circuit._source.models:
                source = _with_noise(source, model)
            if convert_circuit(source, wire_of)._recording.statements == circuit._recording.statements:
                return self._on_source(source, circuit)
        if type(self._model) not in _INSERTING_MODELS:
            raise InvalidValueError(
                f"with_noise: a {type(self._model).__name__} needs Cirq's own operations, so it applies to "
                "a circuit only as it comes from qx.from_cirq"
            )
        if not wire_of or not all(isinstance(label, cirq.Qid) for label in wire_of):
            wire_of = self._wire_of or _line_qubits(circuit.dims)
        qubit_of = {wire: qubit for qubit, wire in wire_of.items()}
        if tuple(qubit_of[wire].dimension for wire in sorted(qubit_of)) != circuit.dims:
            raise InvalidValueError(
                "with_noise: the qubits of the model must be one for each wire of the circuit"
            )
        return list(self._on_layers(circuit._recording.statements, qubit_of))

    def _on_source(self, source: Any, circuit: CircuitBase) -> list[Statement]:
        noisy = _with_noise(source, self._model)
        result = self._converted(noisy, dict(circuit._wire_of), circuit._recording.parameters)
        if [bit._wire for bit in result._recording.bits] != [bit._wire for bit in circuit._recording.bits]:
            raise InvalidValueError(
                "with_noise: the model changes the measurements or their order; convert "
                "cirq_circuit.with_noise(cirq_model) instead"
            )
        return result._recording.statements

    def _converted(self, noisy: Any, wire_of: dict[Any, int], parameters: Iterable[str] = ()) -> Circuit:
        if others := noisy.all_qubits() - wire_of.keys():
            raise InvalidValueError(f"with_noise: the model acts on {min(others)}, which the circuit lacks")
        result = convert_circuit(noisy, wire_of)
        if symbols := result.parameters.keys() - set(parameters):
            raise InvalidValueError(
                f"with_noise: the model brings the symbol {min(symbols)!r}; convert "
                "cirq_circuit.with_noise(cirq_model) instead"
            )
        return result

    def _on_layers(self, statements: Iterable[Statement], qubit_of: dict[int, Any]) -> Iterator[Statement]:
        """Each instruction goes in the earliest moment, as in Cirq. None passes a loop or a snapshot."""
        layers: list[list[Instruction]] = []
        depths: dict[object, int] = {}
        for statement in [*statements, None]:
            if isinstance(statement, Instruction) and statement.name in ("assign", "limit"):
                raise InvalidValueError(
                    "with_noise: postselection and control flow have no moments for Cirq's model"
                )
            if isinstance(statement, Instruction) and statement.name != "snapshot":
                used = [*statement.all_wires, *(("bit", bit) for bit, _ in statement.condition)]
                if statement.name == "measure":
                    used.append(("bit", statement.data))
                depth = max((depths.get(each, 0) for each in used), default=0)
                if depth == len(layers):
                    layers.append([])
                layers[depth].append(statement)
                # A phase takes no time.
                depths |= dict.fromkeys(used, depth + 1 if statement.all_wires else depth)
                continue
            for layer in layers:
                yield from self._on_layer(layer, qubit_of)
            layers, depths = [], {}
            if isinstance(statement, Repetition):
                yield statement._replace(body=tuple(self._on_layers(statement.body, qubit_of)))
            elif statement is not None:
                yield statement

    def _on_layer(self, layer: list[Instruction], qubit_of: dict[int, Any]) -> Iterator[Statement]:
        moment = cirq.Moment(_stand_in(each, qubit_of) for each in layer if each.all_wires)
        if not moment:
            yield from layer
            return
        try:
            operations = list(
                cirq.flatten_to_ops(self._model.noisy_moment(moment, sorted(qubit_of.values())))
            )
        except (KeyError, ValueError) as error:
            raise _failure(error) from None
        start = next(place for place, each in enumerate(operations) if each is moment.operations[0])
        wire_of = {qubit: wire for wire, qubit in sorted(qubit_of.items())}
        before, after = (
            self._converted(cirq.Circuit(part), wire_of)
            for part in (operations[:start], operations[start + len(moment) :])
        )
        if before._recording.bits or after._recording.bits:
            raise InvalidValueError("with_noise: the model must not add measurements")
        yield from (*before._recording.statements, *layer, *after._recording.statements)


def _with_noise(source: Any, model: Any) -> Any:
    try:
        return source.unfreeze().with_noise(model)
    except (KeyError, ValueError) as error:
        raise _failure(error) from None


def _line_qubits(dims: tuple[int, ...]) -> dict[Any, int]:
    return {cirq.LineQubit(wire).with_dimension(levels): wire for wire, levels in enumerate(dims)}


def _stand_in(instruction: Instruction, qubit_of: dict[int, Any]) -> Any:
    """An operation of Cirq's that a noise model treats as it would treat the instruction."""
    qubits = [qubit_of[wire] for wire in instruction.all_wires]
    shape = cirq.qid_shape(qubits)
    gate = _GATE_OF_SAME_CLASS.get("c" * len(instruction.controls) + instruction.name)
    if instruction.name == "measure":
        gate = cirq.MeasurementGate(key="m", qid_shape=shape)
    elif instruction.name == "reset":
        gate = cirq.ResetChannel(*shape)
    elif gate is None or cirq.qid_shape(gate) != shape:
        gate = _OtherGate(shape)
    return gate.on(*qubits).with_tags(PHYSICAL_GATE_TAG)


class _OtherGate(cirq.Gate):  # type: ignore[misc]
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape

    def _qid_shape_(self) -> tuple[int, ...]:
        return self._shape


def _failure(error: Exception) -> InvalidValueError:
    cause = f"it has no entry for {error}" if isinstance(error, KeyError) else str(error)
    return InvalidValueError(f"with_noise: Cirq's model fails on this circuit: {cause}")

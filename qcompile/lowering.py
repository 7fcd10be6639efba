"""From circuits and observables to the IR. Past this point nothing knows a gate's name."""

from collections.abc import Iterable, Sequence

import numpy as np

from qcompile import gates
from qcompile.circuit import Bit, Circuit
from qcompile.errors import InvalidValueError
from qcompile.gates import GATES, Instruction
from qcompile.ir.masks import first_wire, mask_of, parity
from qcompile.ir.module import Loop, Module, Node
from qcompile.ir.operations import Constant, Dense, Diagonal, Gate, Observe, Term
from qcompile.observables import as_observable, hermitian_terms
from qcompile.steps import Repetition, Step
from qcompile.validation import check_integer, check_sequence, show


def lower_circuit(circuit: Circuit) -> Module:
    """The circuit's gates as IR. Measurements are terminal, so they leave nothing in the body."""
    circuit._recording.check_complete("compile")
    dims = circuit.dims
    fixed: dict[Instruction, tuple[Gate, ...]] = {}  # a gate with no angles is lowered once for its wires
    constants: dict[Constant, Constant] = {}

    def lower_steps(steps: Iterable[Step], depth: int) -> tuple[Node, ...]:
        body: list[Node] = []
        for step in steps:
            if isinstance(step, Repetition):
                if inner := lower_steps(step.body, depth + 1):
                    body.append(Loop(depth, step.times, inner))
            elif step.angles:
                body += _lower(step, dims, constants)
            else:
                if step not in fixed:
                    fixed[step] = _lower(step, dims, constants)
                body += fixed[step]
        return tuple(body)

    return Module(dims, tuple(circuit.parameters.items()), lower_steps(circuit._recording.steps, 0))


def _lower(
    instruction: Instruction, dims: tuple[int, ...], constants: dict[Constant, Constant]
) -> tuple[Gate, ...]:
    name, angles, wires, controls, data = instruction
    if name == "swap":
        return (gates.swap(dims[wires[0]], wires, controls),)
    if name in GATES:
        return GATES[name].lower(angles, wires, controls)
    if isinstance(data, str):
        return (gates.pauli_rotation(angles[0], data, wires, controls),)
    if data is None:
        assert name == "measure"
        return ()
    if name == "unitary":
        if np.count_nonzero(data.array) > np.count_nonzero(data.array.diagonal()):
            return (Dense(wires, constants.setdefault(data, data), controls),)
        data = Constant(data.array.diagonal())
    return (Diagonal(wires, data, controls),)


def gate_count(circuit: Circuit) -> int:
    """The gates as the user wrote them, in every iteration of their loops, without measurements."""
    return circuit._recording.size - len(circuit._bits)


def measured_wires(circuit: Circuit) -> tuple[int, ...]:
    """The wire of each bit, in order of creation."""
    return tuple(bit._wire for bit in circuit._bits)


def bit_wires(circuit: Circuit, bits: object) -> tuple[int, ...]:
    """The wires that a list of distinct bits, or bit numbers, were measured from."""
    own = circuit._bits
    numbers = []
    for bit in check_sequence("bits", "the value", bits):
        if isinstance(bit, Bit):
            number = bit._number
            if number >= len(own) or own[number] is not bit:
                raise InvalidValueError(f"bits: {bit!r} was measured in another circuit")
        else:
            number = check_integer("bits", "a bit", bit, "; a result of circuit.measure serves too")
            if not 0 <= number < len(own):
                raise InvalidValueError(
                    f"bits: bit {show(number)} is out of range; the circuit has {len(own)} measured bits"
                )
        numbers.append(number)
    if len(set(numbers)) < len(numbers):
        raise InvalidValueError(f"bits: bits must be distinct, got {show(numbers)}")
    return tuple(own[number]._wire for number in numbers)


def lower_observables(observables: Sequence[object], circuit: Circuit) -> tuple[Observe, ...]:
    """The terms of all the observables, grouped by the wires they flip and the parity of their Ys."""
    qudits = mask_of(wire for wire, dimension in enumerate(circuit.dims) if dimension != 2)
    groups: dict[tuple[int, int], list[Term]] = {}
    for output, value in enumerate(observables):
        user = "observable" if len(observables) == 1 else f"observable {output}"
        observable = as_observable(user, value)
        circuit._check_observable(user, observable)
        for (flips, signs), weight in hermitian_terms(user, observable).items():
            if clash := (flips | signs) & qudits:
                circuit._check_qubits(user, (first_wire(clash),))
            groups.setdefault((flips, parity(flips & signs)), []).append(Term(weight, signs, output))
    return tuple(Observe(flips, tuple(terms)) for (flips, _), terms in groups.items())

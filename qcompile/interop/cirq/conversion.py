"""`from_cirq`: give each qubit a wire, and convert a circuit or any of Cirq's kinds of operator."""

from collections.abc import Collection, Iterable, Iterator
from itertools import product
from math import prod
from typing import Any, TypeAlias

import cirq

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_sequence, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.interop.cirq.circuits import Source, convert_circuit
from qcompile.interop.cirq.gates import with_phasor_as_matrix
from qcompile.interop.cirq.noise import CirqNoiseModel
from qcompile.interop.pauli_terms import pauli_sum

_MAX_PROJECTED_QUBITS = 16
"""A projector on n qubits has 2ⁿ Pauli terms."""
_Term: TypeAlias = tuple[Iterable[tuple[Any, Any]], Any]
"""A Pauli word as (qubit, Pauli) pairs, and its coefficient."""


def convert(x: Any, qubits: Iterable[Any] | None = None) -> Circuit | PauliSum | CirqNoiseModel:
    if _is_channel_of_one_qubit(x):  # Cirq takes such a gate wherever it takes a model
        x = cirq.ConstantQubitNoiseModel(x)
    if isinstance(x, cirq.NoiseModel):
        return CirqNoiseModel(x, None if qubits is None else _number_qubits((), qubits))
    if isinstance(x, cirq.BaseDensePauliString):
        return _dense_observable(x, qubits)
    if isinstance(x, cirq.PauliString | cirq.MutablePauliString):
        return _observable(list(x.keys()), [(x.items(), x.coefficient)], qubits)
    if isinstance(x, cirq.PauliSum):
        return _observable(x.qubits, ((string.items(), string.coefficient) for string in x), qubits)
    if isinstance(x, cirq.Operation) and isinstance(x.gate, cirq.IdentityGate):
        return _observable(x.qubits, [((), 1.0)], qubits)
    if isinstance(x, cirq.ProjectorString | cirq.ProjectorSum):
        projectors = list(x) if isinstance(x, cirq.ProjectorSum) else [x]
        used = {qubit for projector in projectors for qubit in projector.projector_dict}
        return _observable(used, _projector_terms(projectors), qubits)
    if isinstance(x, cirq.LinearCombinationOfOperations):
        return _observable(x.qubits, _combination_terms(x), qubits)
    if isinstance(x, cirq.Operation | cirq.Moment | cirq.PauliSumExponential):
        return _circuit(cirq.Circuit(x), qubits)
    if isinstance(x, cirq.AbstractCircuit):
        return _circuit(x, qubits)
    raise InvalidTypeError(
        "from_cirq: expected a cirq.Circuit, an operation, a noise model, or an operator such as a "
        f"cirq.PauliSum, got the {type(x).__name__} {show(x)}"
    )


def _is_channel_of_one_qubit(x: Any) -> bool:
    if not isinstance(x, cirq.Gate) or isinstance(x, cirq.BaseDensePauliString) or cirq.num_qubits(x) != 1:
        return False
    return bool(cirq.has_kraus(x) and not cirq.has_unitary(x) and not cirq.is_measurement(x))


def _circuit(source: Any, qubits: Any) -> Circuit:
    wire_of = _number_qubits(source.all_qubits(), cirq.QubitOrder.DEFAULT if qubits is None else qubits)
    if not wire_of:
        raise InvalidValueError("from_cirq: the circuit acts on no qubits; list some in qubits=[...]")
    circuit = convert_circuit(source, wire_of)
    circuit._source = Source(source.freeze())
    if qubits is None:
        circuit._renumbered = frozenset(
            qubit for qubit, wire in wire_of.items() if _has_default_wire(qubit) and qubit.x != wire
        )
    return circuit


def _has_default_wire(qubit: Any) -> bool:
    """Whether an operator on the qubit can be converted without a list of qubits, to the wire `qubit.x`."""
    return isinstance(qubit, cirq.LineQubit | cirq.LineQid) and qubit.x >= 0


def _number_qubits(used: Collection[Any], qubits: Any) -> dict[Any, int]:
    """The wire of each qubit. `qubits` is the caller's list or QubitOrder, and must cover the `used` ones."""
    if isinstance(qubits, cirq.QubitOrder):
        qubits = qubits.order_for(used)
    wire_of: dict[Any, int] = {}
    for wire, qubit in enumerate(check_sequence("from_cirq", "qubits", qubits)):
        if not isinstance(qubit, cirq.Qid):
            raise InvalidTypeError(f"from_cirq: qubits must list Cirq's qubits, got {show(qubit)}")
        if qubit in wire_of:
            raise InvalidValueError(f"from_cirq: qubits lists {qubit} twice")
        wire_of[qubit] = wire
    missing = [qubit for qubit in used if qubit not in wire_of]
    if missing:
        raise InvalidValueError(f"from_cirq: {min(missing)} is used, and qubits does not list it")
    return wire_of


def _observable(used: Collection[Any], terms: Iterable[_Term], qubits: Any) -> PauliSum:
    """The sum of the terms. It remembers its qubits, so that a converted circuit can move it to its wires."""
    if qubits is not None:
        wire_of = _number_qubits(used, qubits)
    else:
        for qubit in used:
            if not _has_default_wire(qubit):
                raise InvalidValueError(
                    f"from_cirq: an operator does not tell which wire {show(qubit)} is; list the circuit's "
                    "qubits, as in qubits=sorted(circuit.all_qubits())"
                )
        wire_of = {qubit: qubit.x for qubit in used}
    on_wires = (([(wire_of[qubit], str(pauli)) for qubit, pauli in word], weight) for word, weight in terms)
    observable = pauli_sum("from_cirq", on_wires, 1 + max(wire_of.values(), default=0))
    observable._labels = frozenset((wire_of[qubit], qubit) for qubit in used)
    return observable


def _dense_observable(string: Any, qubits: Any) -> PauliSum:
    """Letter k of a dense string is on wire k. That wire has a qubit only if `qubits` lists one for it."""
    word = [(wire, "IXYZ"[code]) for wire, code in enumerate(string.pauli_mask) if code]
    observable = pauli_sum("from_cirq", [(word, string.coefficient)], len(string))
    if qubits is not None:
        qubit_of = dict(enumerate(_number_qubits((), qubits)))
        observable._labels = frozenset((wire, qubit_of.get(wire)) for wire, _ in word)
    return observable


def _projector_terms(projectors: Iterable[Any]) -> Iterator[_Term]:
    """Multiply out each projector, which is the product of (I ± Z)/2 on its qubits."""
    for projector in projectors:
        levels = projector.projector_dict
        if len(levels) > _MAX_PROJECTED_QUBITS:
            raise InvalidValueError(
                f"from_cirq: a projector on {len(levels)} qubits is over the limit of "
                f"{_MAX_PROJECTED_QUBITS}; compile qx.probabilities or qx.fidelity instead"
            )
        for letters in product("IZ", repeat=len(levels)):
            word = list(zip(levels, letters, strict=True))
            sign = prod((-1) ** levels[qubit] for qubit, letter in word if letter == "Z")
            yield word, sign * projector.coefficient / 2 ** len(levels)


def _combination_terms(combination: Any) -> Iterator[_Term]:
    for operation, weight in combination.items():
        expansion = None
        if set(cirq.qid_shape(operation)) <= {2}:
            expansion = cirq.pauli_expansion(with_phasor_as_matrix(operation), default=None, atol=0)
        if expansion is None:
            raise InvalidValueError(f"from_cirq: {show(operation)} has no expansion in Pauli operators")
        for letters, coefficient in expansion.items():
            yield zip(operation.qubits, letters, strict=True), weight * coefficient

"""Tell Cirq's circuits from its kinds of operator, and put their qubits in order."""

from collections.abc import Collection, Iterable, Iterator
from itertools import product
from math import prod
from typing import Any

import cirq

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_sequence, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.interop.cirq.circuits import convert_circuit
from qcompile.interop.cirq.gates import with_phasor_as_matrix
from qcompile.interop.pauli_terms import pauli_sum

_USER = "from_cirq"
_MAX_PROJECTED = 16
"""A projector on n qubits has 2ⁿ Pauli terms."""
_Term = tuple[Iterable[tuple[Any, Any]], Any]
"""(qubit, Pauli) pairs, and a coefficient."""


def convert(x: Any, qubits: Iterable[Any] | None = None) -> Circuit | PauliSum:
    if isinstance(x, cirq.BaseDensePauliString):
        return _dense_observable(x, qubits)
    if (operator := _operator(x)) is not None:
        return _observable(*operator, qubits)
    if isinstance(x, cirq.Operation | cirq.Moment | cirq.PauliSumExponential):
        x = cirq.Circuit(x)
    if not isinstance(x, cirq.AbstractCircuit):
        raise InvalidTypeError(
            f"{_USER}: expected a cirq.Circuit, an operation, or an operator such as a cirq.PauliSum, got "
            f"the {type(x).__name__} {show(x)}"
        )
    wires = _wires(x.all_qubits(), cirq.QubitOrder.DEFAULT if qubits is None else qubits)
    if not wires:
        raise InvalidValueError(f"{_USER}: the circuit acts on no qubits; list some in qubits=[...]")
    circuit = convert_circuit(x, wires)
    if qubits is None:
        circuit._renumbered = frozenset(
            qubit for qubit, wire in wires.items() if _has_default_wire(qubit) and qubit.x != wire
        )
    return circuit


def _has_default_wire(qubit: Any) -> bool:
    """Whether an operator on it needs no list of qubits. The wire is then `qubit.x`."""
    return isinstance(qubit, cirq.LineQubit | cirq.LineQid) and qubit.x >= 0


def _wires(used: Collection[Any], qubits: Any) -> dict[Any, int]:
    listed = (
        qubits.order_for(used)
        if isinstance(qubits, cirq.QubitOrder)
        else check_sequence(_USER, "qubits", qubits)
    )
    wires: dict[Any, int] = {}
    for wire, qubit in enumerate(listed):
        if not isinstance(qubit, cirq.Qid):
            raise InvalidTypeError(f"{_USER}: qubits must list Cirq's qubits, got {show(qubit)}")
        if wires.setdefault(qubit, wire) != wire:
            raise InvalidValueError(f"{_USER}: qubits lists {qubit} twice")
    if missing := [qubit for qubit in used if qubit not in wires]:
        raise InvalidValueError(f"{_USER}: {min(missing)} is used, and qubits does not list it")
    return wires


def _observable(used: Collection[Any], terms: Iterable[_Term], qubits: Any) -> PauliSum:
    """The wires are numbered for use without a circuit. Labels take it to a converted circuit's own."""
    if qubits is not None:
        wires = _wires(used, qubits)
    else:
        for qubit in used:
            if not _has_default_wire(qubit):
                raise InvalidValueError(
                    f"{_USER}: an operator does not tell which wire {show(qubit)} is; list the circuit's "
                    "qubits, as in qubits=sorted(circuit.all_qubits())"
                )
        wires = {qubit: qubit.x for qubit in used}
    words = (([(wires[qubit], str(pauli)) for qubit, pauli in word], weight) for word, weight in terms)
    observable = pauli_sum(_USER, words, 1 + max(wires.values(), default=0))
    observable._labels = frozenset((wires[qubit], qubit) for qubit in used)
    return observable


def _dense_observable(string: Any, qubits: Any) -> PauliSum:
    """Letter k is on wire k. It has a qubit only if `qubits` lists one for that wire."""
    word = [(wire, "IXYZ"[code]) for wire, code in enumerate(string.pauli_mask) if code]
    observable = pauli_sum(_USER, [(word, string.coefficient)], len(string))
    if qubits is not None:
        qubit_of = dict(enumerate(_wires((), qubits)))
        observable._labels = frozenset((wire, qubit_of.get(wire)) for wire, _ in word)
    return observable


def _operator(x: Any) -> tuple[Collection[Any], Iterable[_Term]] | None:
    """The qubits and the terms of an operator, if it is one."""
    if isinstance(x, cirq.PauliString | cirq.MutablePauliString):
        return list(x.keys()), [(x.items(), x.coefficient)]
    if isinstance(x, cirq.PauliSum):
        return x.qubits, ((string.items(), string.coefficient) for string in x)
    if isinstance(x, cirq.Operation) and isinstance(x.gate, cirq.IdentityGate):
        return x.qubits, [((), 1.0)]
    if isinstance(x, cirq.ProjectorString | cirq.ProjectorSum):
        strings = list(x) if isinstance(x, cirq.ProjectorSum) else [x]
        used = {qubit for string in strings for qubit in string.projector_dict}
        return used, (term for string in strings for term in _projector_terms(string))
    if isinstance(x, cirq.LinearCombinationOfOperations):
        return x.qubits, (term for each, weight in x.items() for term in _expansion(each, weight))
    return None


def _projector_terms(projector: Any) -> Iterator[_Term]:
    """The product of (I ± Z)/2 on each qubit."""
    levels = projector.projector_dict
    if len(levels) > _MAX_PROJECTED:
        raise InvalidValueError(
            f"{_USER}: a projector on {len(levels)} qubits is over the limit of {_MAX_PROJECTED}; compile "
            "qx.probabilities or qx.fidelity instead"
        )
    for letters in product("IZ", repeat=len(levels)):
        word = list(zip(levels, letters, strict=True))
        sign = prod((-1) ** levels[qubit] for qubit, letter in word if letter == "Z")
        yield word, sign * projector.coefficient / 2 ** len(levels)


def _expansion(operation: Any, weight: Any) -> Iterator[_Term]:
    on_qubits = set(cirq.qid_shape(operation)) <= {2}
    expansion = (
        cirq.pauli_expansion(with_phasor_as_matrix(operation), default=None, atol=0) if on_qubits else None
    )
    if expansion is None:
        raise InvalidValueError(f"{_USER}: {show(operation)} has no expansion in Pauli operators")
    for letters, coefficient in expansion.items():
        yield zip(operation.qubits, letters, strict=True), weight * coefficient

"""What a Qiskit gate does, where its matrix, its definition and its base gate may disagree.

`Statevector` applies a gate's matrix if it has one, and otherwise its definition. It never looks at a base
gate, which `reverse_ops`, `assign_parameters` and edits of the definition all leave as it was.
"""

from typing import Any

import numpy as np
from qiskit.circuit import AnnotatedOperation, ControlledGate, Gate, QuantumCircuit, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator

from qcompile._support.errors import InvalidValueError
from qcompile.qiskit.evolution import MOST_DENSE_QUBITS

_PARAMETER_COUNTS = {
    gate.base_class: len(gate.params) for gate in library.get_standard_gate_name_mapping().values()
} | {library.UnitaryGate: 1}
"""The gates that can be built again from their parameters alone."""


def operation_of(item: Any) -> Any:
    """A circuit stores a subclass of a standard gate as the standard gate, and Qiskit simulates that."""
    operation = item.operation
    if not item.is_standard_gate() or _is_from_library(operation.base_class):
        return operation
    return next(filter(_is_from_library, operation.base_class.__mro__))(*item.params)


def acts_as_its_base_gate(gate: ControlledGate) -> bool:
    """Whether the base gate under the controls can stand for the gate, which saves its decomposition."""
    base = gate.base_gate
    targets = gate.num_qubits - gate.num_ctrl_qubits
    if base is None or (targets != base.num_qubits and gate.base_class is not library.MCMTGate):
        return False  # it has ancillas
    if hasattr(gate, "__array__") or not gate.mutable:  # its matrix comes first, or it cannot be edited
        return _is_from_library(gate.base_class)
    if gate._definition is None and type(gate)._define is Gate._define:
        return True  # there is nothing else to go by
    if _PARAMETER_COUNTS.get(base.base_class) != len(base.params):
        return False  # the base gate cannot be built again, to check the definition against
    if gate._definition is None:  # it is not built yet, so nobody has edited it
        return _is_from_library(gate.base_class)
    rebuilt = base.base_class(*base.params).control(gate.num_ctrl_qubits, annotated=False)
    return bool(gate._definition == rebuilt.definition)


def definition_of(operation: Any) -> QuantumCircuit | None:
    """The circuit to convert in place of an operation. None if there is none, or its matrix comes first."""
    has_matrix = isinstance(operation, Gate) and hasattr(operation, "__array__")
    if has_matrix and _is_from_library(operation.base_class):
        # Built afresh, the definition agrees with the matrix, and is cheaper on many qubits.
        operation = operation.to_mutable()
        operation.definition = None
    elif has_matrix and operation.num_qubits <= MOST_DENSE_QUBITS:
        alone = QuantumCircuit(operation.num_qubits)
        alone.append(operation, alone.qubits)
        if not alone.parameters:
            return None
        _check_definition_has_the_matrix(alone)
    return _built_definition(operation)


def _built_definition(operation: Any) -> QuantumCircuit | None:
    try:
        return getattr(operation, "definition", None)
    except TypeError as error:  # what Qiskit raises for a parameter where it needs a number
        raise InvalidValueError(f"Qiskit cannot build the definition of {operation.name}: {error}") from None


def _check_definition_has_the_matrix(alone: QuantumCircuit) -> None:
    """Only a definition can keep a gate's parameters, so compare the two at some arbitrary values."""
    gate = alone.assign_parameters(np.linspace(0.3, 0.9, alone.num_parameters)).data[0].operation
    if gate.definition is not None and not Operator(gate.definition).equiv(matrix_of(gate)):
        raise InvalidValueError(
            f"the matrix of {gate.name} differs from its definition; fix either, or assign its parameters"
        )


def matrix_of(operation: Any) -> Any:
    is_power = isinstance(operation, AnnotatedOperation)
    if not is_power and not hasattr(operation, "__array__"):
        raise InvalidValueError(f"{operation.name} is not supported: it has no definition and no matrix")
    subject = "a fractional power" if is_power else "a gate without a definition"
    if is_power and operation.num_qubits > MOST_DENSE_QUBITS:
        raise InvalidValueError(f"{subject} needs a matrix, so it takes at most {MOST_DENSE_QUBITS} qubits")
    try:
        return operation.to_matrix()
    except (QiskitError, TypeError, ValueError) as error:
        raise InvalidValueError(f"{subject} needs a constant matrix, and Qiskit gave none: {error}") from None


def _is_from_library(kind: type) -> bool:
    """A user's subclass is not, since it may do something else."""
    return kind.__module__.startswith(f"{library.__name__}.")

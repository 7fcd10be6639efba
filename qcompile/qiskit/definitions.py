"""Decide what a Qiskit gate does, where its matrix, its definition and its base gate may disagree.

`Statevector` applies a gate's matrix if it has one, and otherwise its definition. It never looks at the base
gate, which goes stale after `reverse_ops`, `assign_parameters` or an edit of the definition.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.circuit import AnnotatedOperation, ControlledGate, Gate, QuantumCircuit, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator

from qcompile._support.errors import InvalidValueError

MAX_MATRIX_QUBITS = 10

_PARAMETER_COUNTS = {
    gate.base_class: len(gate.params) for gate in library.get_standard_gate_name_mapping().values()
} | {library.UnitaryGate: 1}
"""The number of parameters of each class of gate that can be built again from its parameters alone."""


def operation_of(instruction: Any) -> Any:
    """The operation that Qiskit simulates. For a subclass of a standard gate, that is the standard gate."""
    operation = instruction.operation
    if not instruction.is_standard_gate() or _is_from_library(operation.base_class):
        return operation
    standard_class = next(filter(_is_from_library, operation.base_class.__mro__))
    return standard_class(*instruction.params)


def acts_as_its_base_gate(gate: ControlledGate) -> bool:
    """Whether the base gate under the controls can stand for the gate, which saves its decomposition."""
    base = gate.base_gate
    num_targets = gate.num_qubits - gate.num_ctrl_qubits
    if base is None or (num_targets != base.num_qubits and gate.base_class is not library.MCMTGate):
        return False  # the gate has ancillas
    if hasattr(gate, "__array__") or not gate.mutable:  # its matrix comes first, or it cannot be edited
        return _is_from_library(gate.base_class)
    if gate._definition is None and type(gate)._define is Gate._define:
        return True  # the base gate is the only description
    if _PARAMETER_COUNTS.get(base.base_class) != len(base.params):
        return False  # the base gate cannot be built again, so the definition cannot be checked
    if gate._definition is None:  # the definition is not built yet, so nobody has edited it
        return _is_from_library(gate.base_class)
    rebuilt = base.base_class(*base.params).control(gate.num_ctrl_qubits, annotated=False)
    return bool(gate._definition == rebuilt.definition)


def definition_of(operation: Any) -> QuantumCircuit | None:
    """The circuit to convert in place of an operation, or None if the operation's matrix has to be used."""
    has_matrix = isinstance(operation, Gate) and hasattr(operation, "__array__")
    if has_matrix and _is_from_library(operation.base_class):
        # A definition that is built afresh agrees with the matrix, and is cheaper on many qubits.
        operation = operation.to_mutable()
        operation.definition = None
    elif has_matrix and operation.num_qubits <= MAX_MATRIX_QUBITS:
        one_gate = QuantumCircuit(operation.num_qubits)
        one_gate.append(operation, one_gate.qubits)
        if not one_gate.parameters:
            return None
        # Only the definition can keep free parameters, so compare it with the matrix at arbitrary values.
        gate = one_gate.assign_parameters(np.linspace(0.3, 0.9, one_gate.num_parameters)).data[0].operation
        if gate.definition is not None and not Operator(gate.definition).equiv(matrix_of(gate)):
            raise InvalidValueError(
                f"the matrix of {gate.name} differs from its definition; fix either, or assign its parameters"
            )
    try:
        return getattr(operation, "definition", None)
    except TypeError as error:  # Qiskit raises this for a parameter where it needs a number
        raise InvalidValueError(f"Qiskit cannot build the definition of {operation.name}: {error}") from None


def matrix_of(operation: Any) -> Any:
    """The matrix of a fractional power, or of a gate that has no definition."""
    is_power = isinstance(operation, AnnotatedOperation)
    if not is_power and not hasattr(operation, "__array__"):
        raise InvalidValueError(f"{operation.name} is not supported: it has no definition and no matrix")
    subject = "a fractional power" if is_power else "a gate without a definition"
    if is_power and operation.num_qubits > MAX_MATRIX_QUBITS:
        raise InvalidValueError(f"{subject} needs a matrix, so it takes at most {MAX_MATRIX_QUBITS} qubits")
    try:
        return operation.to_matrix()
    except (QiskitError, TypeError, ValueError) as error:
        raise InvalidValueError(f"{subject} needs a constant matrix, and Qiskit gave none: {error}") from None


@lru_cache(maxsize=256)
def _is_from_library(gate_class: type) -> bool:
    """Whether the class is Qiskit's own. A user's subclass is not, since it may do something else."""
    return gate_class.__module__.startswith(f"{library.__name__}.")

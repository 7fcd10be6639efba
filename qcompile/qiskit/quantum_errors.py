"""Convert one of Aer's quantum errors to a circuit of channels. A mixture of unitaries stays one."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.circuit import Gate, QuantumCircuit
from qiskit.quantum_info import Operator

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.ir.channels import check_levels

_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]])
_LETTERS = "IXZY"
"""Up to a phase, the product of two letters is the letter at the XOR of their indices."""
_NEGLIGIBLE = 1e-10
"""The norm of a Kraus operator that only rounding has made. Its chance is the square of this."""


@dataclass(frozen=True)
class _Identified:
    id: str
    error: Any = field(compare=False)


def error_circuit(error: Any) -> Circuit:
    """The error's qubit k is wire k. The circuit is shared between callers, who must not change it."""
    return _converted(_Identified(error.id, error))


@lru_cache(maxsize=4096)
def _converted(key: _Identified) -> Circuit:
    error = key.error
    circuit = Circuit(error.num_qubits)
    if hasattr(error, "generators"):  # each term of a PauliLindbladError strikes independently
        for generator, rate in zip(error.generators, error.rates, strict=True):
            _add_paulis(circuit, {_word_of(generator): -math.expm1(-2 * rate) / 2})
        return circuit
    is_pauli = hasattr(error, "paulis")
    words = list(map(_word_of, error.paulis) if is_pauli else map(_word_of_circuit, error.circuits))
    if all(words):
        chances: dict[Any, float] = defaultdict(float)
        for word, chance in zip(words, error.probabilities, strict=True):
            chances[word] += float(chance)
        if is_pauli and not error.is_cptp():
            raise InvalidValueError("the probabilities of a PauliError must be from 0 to 1, and sum to 1")
        _add_paulis(circuit, chances)
    else:
        circuit.kraus(_kraus_operators(error), *reversed(range(error.num_qubits)))
    return circuit


def _word_of(pauli: Any) -> str:
    return "".join(_LETTERS[index] for index in pauli.x + 2 * pauli.z)


def _word_of_circuit(circuit: QuantumCircuit) -> str | None:
    """The product of a circuit's gates, with the first qubit's letter first, if all of them are Paulis."""
    indices = [0] * circuit.num_qubits
    for item in circuit.data:
        if item.name not in ("id", "x", "y", "z", "pauli"):
            return None
        letters = item.params[0][::-1] if item.name == "pauli" else item.name[0].upper()
        for qubit, letter in zip(item.qubits, letters, strict=True):
            indices[circuit.find_bit(qubit).index] ^= _LETTERS.index(letter)
    return "".join(_LETTERS[index] for index in indices)


def _add_paulis(circuit: Circuit, chances: Mapping[str, float]) -> None:
    errors = {word: chance for word, chance in chances.items() if chance and word.strip("I")}
    wires = [wire for wire in range(circuit.num_wires) if any(word[wire] != "I" for word in errors)]
    if not wires:
        return
    count, levels = 4 ** len(wires), set(errors.values())
    if len(errors) == count - 1 and len(levels) == 1 and 0 < max(levels) * count <= 1:
        circuit.depolarize(max(levels) * count, *wires)
    else:
        narrowed = {"".join(word[wire] for wire in wires): chance for word, chance in errors.items()}
        circuit.pauli_channel(narrowed, *wires)


def _kraus_operators(error: Any) -> Array:
    """Qiskit's own `Kraus(error)` would mix the unitaries of a mixture, and drop chances below 1e-8."""
    width = error.num_qubits
    size = 2**width
    check_levels("a quantum error", size)
    identity = np.eye(size).reshape(1, *[2] * width, size)
    parts = [
        math.sqrt(chance) * _applied(circuit, list(range(width)), identity)
        for circuit, chance in zip(error.circuits, error.probabilities, strict=True)
    ]
    rows = np.concatenate(parts).reshape(-1, size * size)
    is_mixture = len(rows) == len(parts)
    if not is_mixture and len(rows) > size * size:  # so many are never needed
        rows = _fewest(rows)
    kept: Array = rows[np.linalg.norm(rows, axis=1) > _NEGLIGIBLE]
    return kept.reshape(-1, size, size)


def _fewest(rows: Array) -> Array:
    """Fewer Kraus operators of the same channel, each as a row, by Gram-Schmidt with pivoting.

    An SVD would mix operators of equal norm, such as X and Z errors. This keeps their zeros, which make the
    channel quicker to apply and leave more shots in equal states.
    """
    operators = []
    while (norms := np.linalg.norm(rows, axis=0)).max() > _NEGLIGIBLE:
        direction = rows[:, norms.argmax()] / norms.max()
        operators.append(direction.conj() @ rows)
        rows = rows - np.outer(direction, operators[-1])
    return np.array(operators)


def _applied(circuit: QuantumCircuit, qubits: list[int], operators: Array) -> Array:
    """Follow operators by a circuit. Their axes are the list, each qubit from the last, and the columns."""
    for item in circuit.data:
        operation = item.operation
        own = [qubits[circuit.find_bit(qubit).index] for qubit in item.qubits]
        if item.name in ("id", "barrier"):
            continue
        if item.name in ("reset", "kraus"):
            factors = _RESET if item.name == "reset" else np.array(item.params)
        elif isinstance(operation, Gate):
            factors = (item.matrix if item.is_standard_gate() else Operator(operation).data)[None]
        elif getattr(operation, "definition", None) is not None:
            operators = _applied(operation.definition, own, operators)
            continue
        else:
            raise InvalidValueError(f"a quantum error holds {item.name!r}, which is not supported")
        axes, front = [operators.ndim - 2 - qubit for qubit in reversed(own)], range(1, len(own) + 1)
        gathered = np.moveaxis(operators, axes, front)
        products = factors[:, None] @ gathered.reshape(len(gathered), 2 ** len(own), -1)
        operators = np.moveaxis(products.reshape(-1, *gathered.shape[1:]), front, axes)
    return operators

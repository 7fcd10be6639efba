"""Circuits and observables, described without reference to any simulator.

Conventions are qcompile's: wire 0 is the most significant digit, and a rotation is exp(-iθP/2).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SEED = 2024
SPIN_ONE = {"X": (np.eye(3, k=1) + np.eye(3, k=-1)) / np.sqrt(2), "Z": np.diag([1.0, 0.0, -1.0])}


@dataclass(frozen=True, eq=False)
class Gate:
    """A gate under qcompile's name for it, or one of these:

    | name         | meaning                                                                     |
    |--------------|-----------------------------------------------------------------------------|
    | `mcz`        | the factor -1 where all its wires are 1                                     |
    | `pauli`      | the rotation about `word`                                                   |
    | `excitation` | a fermionic excitation, which `fermions` spells in a simulator's own gates  |
    """

    name: str
    wires: tuple[int, ...]
    parameter: int | None = None
    angle: float | None = None  # or the strength of a channel
    matrix: Array | None = None
    word: str = ""
    factor: float = 1.0  # of the parameter
    levels: tuple[int, int] | None = None  # the two that a rotation of a qudit acts on

    @property
    def error_probability(self) -> float:
        """For `depolarize`, the chance of a Pauli word other than the identity, which most peers call p."""
        return (self.angle or 0.0) * (1 - 0.25 ** len(self.wires))

    def arguments(self, values: Any) -> tuple[Any, ...]:
        """What precedes the wires in a call: an angle, a matrix or nothing. `values` may be symbolic."""
        if self.parameter is not None:
            return (values[self.parameter] if self.factor == 1 else self.factor * values[self.parameter],)
        return tuple(constant for constant in (self.angle, self.matrix) if constant is not None)


@dataclass(frozen=True)
class Term:
    coefficient: float
    paulis: str  # on qutrits, the letters stand for `SPIN_ONE`
    wires: tuple[int, ...]

    def label(self, width: int) -> str:
        letters = dict(zip(self.wires, self.paulis, strict=True))
        return "".join(letters.get(wire, "I") for wire in range(width))


@dataclass(frozen=True)
class Workload:
    """`prefix`, which has no parameters, then `layer` repeated `depth` times.

    The parameters are one flat vector of `depth` rows, and a gate of `layer` indexes its own row.
    """

    width: int
    prefix: tuple[Gate, ...] = ()
    layer: tuple[Gate, ...] = ()
    depth: int = 0
    row_size: int = 0
    observable: tuple[Term, ...] = ()
    data: Array | None = None  # a batch: each row gives the angles of an RY on every wire, before all else
    file: Path | None = None  # OpenQASM, in place of the gates above
    dimension: int = 2  # of each wire

    @property
    def kind(self) -> str:
        """What a simulator must be able to hold: "qubits", "qudits" or "noise"."""
        if any(gate.name == "depolarize" for gate in (*self.prefix, *self.layer)):
            return "noise"
        return "qubits" if self.dimension == 2 else "qudits"

    @property
    def state_size(self) -> int:
        """The number of amplitudes, or of entries of the density matrix."""
        return int(self.dimension ** (self.width * (2 if self.kind == "noise" else 1)))

    @property
    def parameter_count(self) -> int:
        return self.depth * self.row_size

    def gates(self) -> Iterator[Gate]:
        """The unrolled circuit, with indices into the whole vector."""
        if self.file:
            yield from _read_with_qiskit(self.file)
        yield from self.prefix
        for row in range(self.depth):
            for gate in self.layer:
                if gate.parameter is None:
                    yield gate
                else:
                    yield replace(gate, parameter=row * self.row_size + gate.parameter)

    def angles(self, draw: int = 0) -> Array:
        """Standard normal values, the same in every process. Results are compared on draw 0."""
        return np.random.default_rng([SEED, draw]).normal(size=self.parameter_count)

    def gather_gradient(self, gates: Iterable[Gate], by_gate: Any) -> Array:
        """The gradient by parameter, from one derivative for each of the gates that has a parameter."""
        indices, factors = zip(
            *((g.parameter, g.factor) for g in gates if g.parameter is not None), strict=True
        )
        return np.bincount(indices, np.ravel(by_gate) * factors, self.parameter_count)


def _read_with_qiskit(file: Path) -> Iterator[Gate]:
    """The gates of a file whose measurements are all terminal, with its own definitions expanded."""
    from qiskit import QuantumCircuit

    def expand(circuit: Any, wires: Any) -> Iterator[Gate]:
        for step in circuit.data:
            name = {"u1": "p", "cu1": "cp"}.get(step.name, step.name)
            operands = tuple(wires[circuit.find_bit(qubit).index] for qubit in step.qubits)
            if name in ("h", "x", "p", "rx", "ry", "rz", "cx", "cz", "cp", "swap", "ccx", "cswap"):
                yield Gate(name, operands, angle=float(step.params[0]) if step.params else None)
            elif name not in ("barrier", "measure"):
                if step.is_standard_gate() or step.operation.definition is None:
                    raise ValueError(f"{file.name}: the benchmarks have no form of {name!r}")
                yield from expand(step.operation.definition, operands)

    circuit = QuantumCircuit.from_qasm_file(file)
    return expand(circuit, range(circuit.num_qubits))

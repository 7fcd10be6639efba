"""Split a PennyLane observable into a hashable structure and its coefficients, and build its PauliSum."""

import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from scipy import sparse

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.observables.operators import Hermitian, X, Y, Z, from_flip_rows
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.pennylane.frameworks import is_complex, is_traced
from qcompile.pennylane.trained_arrays import traced_matrix

_LETTERS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z", qml.H: "H"}
_PAULIS = {"X": X, "Y": Y, "Z": Z}


class ObservableStructure(NamedTuple):
    """An observable without its real coefficients, as a tree."""

    kind: str
    """A leaf is "I", "X", "Y", "Z", "H", "matrix" or "traced matrix".

    Other nodes are "sum", "product", "power" or "scaled".
    """
    labels: tuple[Hashable, ...] = ()
    operands: tuple["ObservableStructure", ...] = ()
    num_params: int = 0
    """The number of the tape's parameters that belong to this node. They precede those of its operands."""
    exponent: int = 1
    complex_factor: complex | None = None
    """A program's values are real, so a complex coefficient is part of the structure."""
    entries: tuple[bytes, ...] = ()
    """The rows, the columns and the values of a matrix's nonzero entries."""

    def nodes(self) -> Iterator["ObservableStructure"]:
        yield self
        for operand in self.operands:
            yield from operand.nodes()


def split(observable: Any, values: list[Any]) -> ObservableStructure:
    """Return the observable's structure, and append to `values` as `gates.split` does."""
    if type(observable) in _LETTERS:
        return ObservableStructure(_LETTERS[type(observable)], observable.wires.labels)
    if isinstance(observable, qml.ops.Prod | qml.ops.Sum):
        kind = "product" if isinstance(observable, qml.ops.Prod) else "sum"
        return ObservableStructure(kind, (), tuple([split(each, values) for each in observable.operands]))
    if isinstance(observable, qml.ops.SProd):
        factor = observable.scalar
        complex_factor = None
        if isinstance(factor, float) or not is_complex(factor) or is_traced(factor):
            values.append(factor)
        elif qml.math.all(qml.math.imag(factor) == 0):
            values.append(qml.math.real(factor))
        else:
            values.append(0.0)
            complex_factor = complex(factor)
        base = split(observable.base, values)
        return ObservableStructure("scaled", (), (base,), num_params=1, complex_factor=complex_factor)
    if isinstance(observable, qml.Identity):
        return ObservableStructure("I", observable.wires.labels)
    if isinstance(observable, qml.ops.Pow) and isinstance(observable.z, int) and observable.z > 0:
        return ObservableStructure("power", (), (split(observable.base, values),), exponent=observable.z)
    if not (observable.has_sparse_matrix or observable.has_matrix):
        raise InvalidValueError(f"the observable {observable.name} is not supported: it has no matrix")
    matrix = observable.matrix() if observable.has_matrix else observable.sparse_matrix()
    if observable.has_matrix and is_traced(matrix):
        values.append(traced_matrix(observable.name, observable.wires, matrix, matrix.ndim > 2))
        return ObservableStructure("traced matrix", observable.wires.labels, num_params=1)
    values += [0.0] * len(observable.data)
    matrix = qml.math.unwrap(matrix) if observable.has_matrix else matrix
    return matrix_structure(matrix, observable.wires, len(observable.data))


def matrix_structure(matrix: Any, labels: Sequence[Hashable], num_params: int = 0) -> ObservableStructure:
    if np.ndim(matrix) > 2:
        raise InvalidValueError(f"the matrix of the observable on wires {list(labels)} cannot be broadcast")
    coo = sparse.coo_array(matrix)
    arrays = coo.row.astype(np.int64), coo.col.astype(np.int64), coo.data.astype(np.complex128)
    entries = tuple(array.tobytes() for array in arrays)
    return ObservableStructure("matrix", tuple(labels), num_params=num_params, entries=entries)


def build(
    node: ObservableStructure, coefficients: Iterator[Any], wire_of: Mapping[Hashable, int]
) -> PauliSum:
    """Build the observable, taking a coefficient from the iterator for each value that `split` appended."""
    own_coefficients = [next(coefficients) for _ in range(node.num_params)]
    wires = [wire_of[label] for label in node.labels]
    operands = [build(operand, coefficients, wire_of) for operand in node.operands]
    match node.kind:
        case "sum":
            return sum(operands, PauliSum())
        case "product":
            return reduce(operator.matmul, operands)
        case "power":
            return reduce(operator.matmul, operands * node.exponent)
        case "scaled":
            return operands[0] * (own_coefficients[0] if node.complex_factor is None else node.complex_factor)
        case "I":
            return PauliSum({tuple((wire, "I") for wire in wires): 1.0})
        case "H":
            return (X(wires[0]) + Z(wires[0])) / math.sqrt(2)
        case "matrix":
            return _from_entries(node.entries, wires)
        case "traced matrix":
            return Hermitian(own_coefficients[0], *wires)
    return _PAULIS[node.kind](wires[0])


def _from_entries(entries: tuple[bytes, ...], wires: Sequence[int]) -> PauliSum:
    """Expand a sparse matrix in Pauli words. An entry's row XOR its column tells the wires with X or Y."""
    rows, columns = (np.frombuffer(indices, np.int64) for indices in entries[:2])
    numbers = np.frombuffer(entries[2], np.complex128)
    size = 2 ** len(wires)
    by_flips = sparse.csr_array((numbers, (rows ^ columns, columns)), shape=(size, size))
    used_flips = np.flatnonzero(np.diff(by_flips.indptr)).tolist()
    flip_rows = ((flips, by_flips[[flips]].toarray()[0]) for flips in used_flips)
    return from_flip_rows(flip_rows, wires, np.abs(numbers).max(initial=0.0))


def diagonalizing_gates(observable: Any) -> list[Any]:
    # PennyLane's cache of eigenvectors confuses equal sums whose wires come in different orders.
    qml.ops.CompositeOp._eigs.clear()
    return [] if observable is None else list(observable.diagonalizing_gates())

"""PennyLane's observables, each split into a hashable tree and its real coefficients."""

import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from scipy import sparse

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.observables.operators import I, X, Z, from_flip_rows
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.observables.weights import Coefficient
from qcompile.pennylane.gates import PAULIS

_LETTERS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z", qml.H: "H"}


class Tree(NamedTuple):
    kind: str
    wires: tuple[Hashable, ...] = ()
    operands: tuple["Tree", ...] = ()
    slots: int = 0
    """How many of the tape's parameters it has itself. They precede those of its operands."""
    constant: Any = None

    def nodes(self) -> Iterator["Tree"]:
        yield self
        for operand in self.operands:
            yield from operand.nodes()


def split(observable: Any, values: list[Any]) -> Tree:
    """One value is added for each of its parameters: 0 for those of a constant."""
    if letter := _LETTERS.get(type(observable)):
        return Tree(letter, observable.wires.labels)
    if isinstance(observable, qml.ops.Prod | qml.ops.Sum):
        kind = "product" if isinstance(observable, qml.ops.Prod) else "sum"
        return Tree(kind, (), tuple([split(operand, values) for operand in observable.operands]))
    if isinstance(observable, qml.ops.SProd):
        factor, constant = observable.scalar, None
        if not isinstance(factor, float) and np.iscomplexobj(factor):
            factor, constant = (0.0, complex(factor)) if np.imag(factor) else (np.real(factor), None)
        values.append(factor)
        return Tree("scaled", (), (split(observable.base, values),), 1, constant)
    if isinstance(observable, qml.Identity):
        return Tree("I", observable.wires.labels)
    if isinstance(observable, qml.ops.Pow) and isinstance(observable.z, int) and observable.z > 0:
        return Tree("power", (), (split(observable.base, values),), 0, observable.z)
    if not (observable.has_sparse_matrix or observable.has_matrix):
        raise InvalidValueError(f"the observable {observable.name} is not supported: it has no matrix")
    values += [0.0] * len(observable.data)
    matrix = qml.math.unwrap(observable.matrix()) if observable.has_matrix else observable.sparse_matrix()
    return of_matrix(matrix, observable.wires, len(observable.data))


def diagonalizing_gates(observable: Any) -> list[Any]:
    # PennyLane's cache of eigenvectors confuses equal sums whose wires come in different orders.
    qml.ops.CompositeOp._eigs.clear()
    return [] if observable is None else list(observable.diagonalizing_gates())


def of_matrix(matrix: Any, wires: Sequence[Hashable], slots: int = 0) -> Tree:
    if np.ndim(matrix) > 2:
        raise InvalidValueError(f"the matrix of the observable on wires {list(wires)} cannot be broadcast")
    entries = sparse.coo_array(matrix)
    parts = entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data.astype(np.complex128)
    return Tree("matrix", tuple(wires), (), slots, tuple(part.tobytes() for part in parts))


def build(tree: Tree, coefficients: Iterator[Coefficient], wire_of: Mapping[Hashable, int]) -> PauliSum:
    own = [next(coefficients) for _ in range(tree.slots)]
    wires = [wire_of[label] for label in tree.wires]
    operands = [build(operand, coefficients, wire_of) for operand in tree.operands]
    match tree.kind:
        case "sum":
            return sum(operands, PauliSum())
        case "product" | "power":
            return reduce(operator.matmul, operands * (tree.constant or 1))
        case "scaled":
            factor: Coefficient = own[0] if tree.constant is None else tree.constant
            return operands[0] * factor
        case "I":
            return reduce(operator.matmul, map(I, wires), PauliSum() + 1.0)
        case "H":
            return (X(wires[0]) + Z(wires[0])) / math.sqrt(2)
        case "matrix":
            return _from_entries(*map(np.frombuffer, tree.constant, ("i8", "i8", "c16")), wires=wires)
    return PAULIS[tree.kind](wires[0])


def _from_entries(*entries: Any, wires: Sequence[int]) -> PauliSum:
    rows, columns, numbers = entries
    size = 1 << len(wires)
    by_flips = sparse.csr_array((numbers, (rows ^ columns, columns)), shape=(size, size))
    used = np.flatnonzero(np.diff(by_flips.indptr))
    return from_flip_rows(
        ((flips, by_flips[[flips]].toarray()[0]) for flips in used.tolist()),
        wires,
        np.abs(numbers).max(initial=0.0),
    )

"""Instructions that hold a symbolic array, and prepared states: their checks, and what they lower to.

A symbolic array is held in an instruction's `angles`, as the real and the imaginary part of each entry in
turn. So whatever rewrites angles, as for a renamed parameter or a reversed loop, rewrites the array too.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError
from qcompile._support.states import unit_vectors
from qcompile._support.validation import check_array, check_phases, check_unitary, show
from qcompile.frontend.gates.channels import check_kraus
from qcompile.frontend.gates.table import Angles, Instruction, Wires
from qcompile.frontend.symbolic.arrays import Symbolic, complex_entries
from qcompile.ir.channels import gathered
from qcompile.ir.expression import Expression, Scalar
from qcompile.ir.operations import Branch, Channel, Constant, Controls, Dense, Entry, Matrix

MOST_MATRIX_LEVELS = 64
"""The limit of the IR's `Matrix`."""
MOST_VECTOR_LEVELS = 4096
"""A longer diagonal or state than a `Matrix` holds is cut into blocks, which are applied one by one."""
MOST_KRAUS_WORK = 1 << 22
"""On a density matrix, each pair of an operator's expressions gets a matrix of levels⁴ entries."""

_Pair: TypeAlias = tuple[Scalar, Scalar]


def _check_state(value: Any, size: int) -> NDArray[np.complex128]:
    check_array("prepare", value, (size,))
    return unit_vectors("prepare: the state", value, size, np.complex128, batch=False)


CONSTANT_CHECKS: dict[str, Callable[[Any, int], NDArray[np.complex128]]] = {
    "unitary": lambda value, size: check_unitary("unitary", value, size),
    "diagonal": lambda value, size: check_phases("diagonal", value, size),
    "kraus": check_kraus,
    "prepare": _check_state,
}
"""For each instruction that holds an array, the check of a constant one on wires of so many levels."""


def is_symbolic_array(instruction: Instruction) -> bool:
    return instruction.name in CONSTANT_CHECKS and bool(instruction.angles)


def array_shape(name: str, size: int, entries: int) -> tuple[int, ...]:
    """The shape of an instruction's array of so many entries, on wires of `size` levels."""
    if name == "kraus":
        return max(entries // size**2, 1), size, size
    return (size, size) if name == "unitary" else (size,)


def check_size(name: str, dims: Sequence[int]) -> None:
    """Refuse wires of these dimensions if they are too large for a symbolic array or a prepared state."""
    size = math.prod(dims)
    limit = MOST_VECTOR_LEVELS if name in ("diagonal", "prepare") else MOST_MATRIX_LEVELS
    if size > limit or max(dims) > MOST_MATRIX_LEVELS:
        what, advice = "a symbolic array", "use gates with angles"
        if name == "prepare":
            what, advice = "a prepared state", "pass the call an initial_state"
        raise InvalidValueError(
            f"{name}: {what} can have {limit:,} levels, and {MOST_MATRIX_LEVELS} on one wire, but the wires "
            f"have the dimensions {show(list(dims))}; act on fewer wires, or {advice}"
        )


def checked_parts(name: str, array: Symbolic, dims: Sequence[int]) -> Angles:
    """Check the shape of a symbolic array for wires of these dimensions, and return it as angles."""
    check_size(name, dims)
    size = math.prod(dims)
    shape = array_shape(name, size, array.size)
    if array.shape != shape:
        wanted = f"(operators, {size}, {size})" if name == "kraus" else shape
        raise InvalidValueError(f"{name}: these wires need an array of shape {wanted}, got {array.shape}")
    parts = tuple(part for pair in complex_entries(array) for part in pair)
    if name == "kraus":
        _check_kraus_work(parts, size)
    return parts


def _check_kraus_work(parts: Angles, size: int) -> None:
    counts = [
        len({part for part in parts[start : start + 2 * size**2] if isinstance(part, Expression)})
        for start in range(0, len(parts), 2 * size**2)
    ]
    if size**4 * sum(count**2 for count in counts) > MOST_KRAUS_WORK:
        raise InvalidValueError(
            f"kraus: {sum(counts):,} symbolic parts in operators of {size} rows are too many; act on fewer "
            "wires, or write the channel as a symbolic unitary with an ancilla"
        )


def pairs_of(parts: Angles) -> list[_Pair]:
    return list(zip(parts[::2], parts[1::2], strict=True))


def lower_matrix(instruction: Instruction, dims: Sequence[int]) -> Sequence[Matrix | Dense]:
    """Lower a symbolic `unitary` or `diagonal`, or any `prepare`."""
    name, angles, wires, controls, data, *_ = instruction
    pairs = pairs_of(angles)
    if isinstance(data, Constant):
        if name == "prepare" and len(data.array) <= MOST_MATRIX_LEVELS:
            # Any unitary with this first column serves, and unlike a `Matrix` it suits every method.
            unitary, triangle = np.linalg.qr(data.array[:, None], mode="complete")
            return [Dense(wires, Constant(unitary * triangle[0, 0]), controls)]
        pairs = [(entry.real, entry.imag) for entry in data.array.tolist()]
    if name == "unitary":
        return [_matrix(wires, product(range(math.isqrt(len(pairs))), repeat=2), pairs, controls)]

    # The first wires select a block, which is a matrix on the last wires.
    cut = 0
    while math.prod(dims[wire] for wire in wires[cut:]) > MOST_MATRIX_LEVELS:
        cut += 1
    first, last = wires[:cut], wires[cut:]
    size = math.prod(dims[wire] for wire in last)
    places = [(level, level if name == "diagonal" else 0) for level in range(size)]
    matrices = []
    if name == "prepare":
        # These matrices take |0⟩ to the sum of all levels, which puts a 1 at the start of each block. The
        # block's own matrix has one column, and turns that 1 into its part of the state.
        matrices = [Matrix((wire,), tuple(Entry(row, 0, 1.0) for row in range(dims[wire]))) for wire in first]
    for number, levels in enumerate(product(*(range(dims[wire]) for wire in first))):
        selected = tuple(sorted([*controls, *zip(first, levels, strict=True)]))
        matrices.append(_matrix(last, places, pairs[number * size : (number + 1) * size], selected))
    return matrices


def _matrix(
    wires: Wires, places: Iterable[tuple[int, ...]], pairs: list[_Pair], controls: Controls
) -> Matrix:
    entries = [Entry(row, column, *pair) for (row, column), pair in zip(places, pairs, strict=True)]
    return Matrix(wires, tuple(entry for entry in entries if (entry.real, entry.imag) != (0, 0)), controls)


def lower_kraus(instruction: Instruction, dims: Sequence[int], condition: Controls) -> Channel:
    """Each symbolic operator is a sum of unit matrices, with its entries as their weights."""
    size = math.prod(dims[wire] for wire in instruction.wires)
    units = np.eye(size**2, dtype=np.complex128).reshape(-1, size, size)
    pairs = pairs_of(instruction.angles)
    branches = []
    for start in range(0, len(pairs), size**2):
        terms = [
            (weight, phase * unit)
            for unit, pair in zip(units, pairs[start : start + size**2], strict=True)
            for weight, phase in zip(pair, (1, 1j), strict=True)
            if weight != 0
        ]
        if terms:
            branches.append(Branch(1.0, gathered(terms)))
    return Channel(instruction.wires, tuple(branches), None, condition, entrywise=True)

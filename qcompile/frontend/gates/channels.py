"""The named channels: their checks, and what they lower to."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, check_array, check_sequence, show
from qcompile.frontend.gates.qudits import roots_of_unity
from qcompile.frontend.gates.table import Instruction
from qcompile.ir.channels import check_levels, jump
from qcompile.ir.expression import Scalar, apply, is_trained, scale
from qcompile.ir.operations import Branch, Channel, Constant, Controls, Summand

_DIRECT_LEVELS = 5
"""A wider depolarizing channel tosses a coin and then acts on each wire, which keeps its matrices small."""


def check_strength(user: str, strength: float, hint: str = "") -> None:
    if not 0 <= strength <= 1:
        raise InvalidValueError(f"{user}: the strength must be from 0 to 1, got {strength!r}{hint}")


def check_kraus(matrices: Any, size: int) -> NDArray[np.complex128]:
    """The operators as one array, corrected to preserve the trace exactly if they nearly do."""
    check_levels("kraus", size)
    listed = check_sequence("kraus", "the operators", matrices)
    if not listed:
        raise InvalidTypeError(f"kraus: expected a list of matrices, got {show(matrices)}")
    operators = np.array(
        [check_array("kraus: each operator in the list", each, (size, size)) for each in listed]
    )
    with np.errstate(all="ignore"):
        total = np.einsum("kji,kjl->il", operators.conj(), operators)
    if not (error := np.abs(total - np.eye(size)).max()) <= MATRIX_TOLERANCE:
        raise InvalidValueError(
            "kraus: the operators do not preserve the trace: the sum of K†K differs from the identity by "
            f"{error:.3g}, and the limit is {MATRIX_TOLERANCE:g}; rescale them, or add the missing operator"
        )
    if error > 1e-14:
        values, vectors = np.linalg.eigh(total)
        operators = operators @ (vectors / np.sqrt(values) @ vectors.conj().T)
    return operators


def _alone(matrix: Any) -> tuple[Summand, ...]:
    return (Summand(1.0, Constant(matrix)),)


@lru_cache(maxsize=16)
def _weyl_operators(dims: tuple[int, ...]) -> list[tuple[Summand, ...]]:
    """Every product of a shift and a clock on each wire, the identity first. Their average depolarizes."""
    by_wire: list[list[Any]] = [
        [
            np.roll(np.diag(roots_of_unity(turns * np.arange(d), d)), steps, axis=0)
            for steps, turns in np.ndindex(d, d)
        ]
        for d in dims
    ]
    return [_alone(reduce(np.kron, matrices)) for matrices in product(*by_wire)]


def _depolarizing(
    strength: Scalar, wires: tuple[int, ...], dims: tuple[int, ...], condition: Controls
) -> Channel:
    shape = tuple(dims[wire] for wire in wires)
    check_levels("depolarize", math.prod(shape))
    identity, *others = _weyl_operators(shape)
    share = 1 / (len(others) + 1)
    kept = Branch(apply("subtract", 1.0, scale(1 - share, strength)), identity)
    return Channel(
        wires, (kept, *(Branch(scale(share, strength), other) for other in others)), None, condition
    )


def _kraus_branch(operator: NDArray[np.complex128]) -> Branch:
    """A multiple of a unitary keeps its chance as a weight, so that trajectories can draw it in advance."""
    square = operator.conj().T @ operator
    chance = float(square[0, 0].real)
    if np.abs(square - chance * np.eye(len(square))).max() < 1e-15 * chance:
        return Branch(chance, _alone(operator / math.sqrt(chance)))
    return Branch(1.0, _alone(operator))


def lower_channel(
    instruction: Instruction, dims: tuple[int, ...], condition: Controls, coin: Callable[[], int]
) -> list[Channel]:
    """`coin` gives a bit that the channel may use for itself."""
    name, wires = instruction.name, instruction.wires
    if isinstance(instruction.data, Constant):
        branches = tuple(_kraus_branch(operator) for operator in instruction.data.array if operator.any())
        return [Channel(wires, branches, None, condition)]
    (strength,) = instruction.angles
    rest = apply("subtract", 1.0, strength)
    if name == "depolarize":
        is_small = math.prod(dims[wire] for wire in wires) <= _DIRECT_LEVELS
        if is_small or (len(wires) == 1 and not is_trained(strength)):
            return [_depolarizing(strength, wires, dims, condition)]
        toss = Channel((), (Branch(rest, _alone([[1]]), 0), Branch(strength, _alone([[1]]), 1)), coin())
        heads = tuple(sorted([*condition, (coin(), 1)]))
        return [toss, *(_depolarizing(1.0, (wire,), dims, heads) for wire in wires)]
    if name in ("bit_flip", "phase_flip"):
        flip = [[0, 1], [1, 0]] if name == "bit_flip" else [[1, 0], [0, -1]]
        branches = Branch(rest, _alone(np.eye(2))), Branch(strength, _alone(flip))
    else:
        survival = (*jump(2, 0, 0), Summand(apply("sqrt", rest), jump(2, 1, 1)[0].matrix))
        branches = Branch(1.0, survival), Branch(strength, jump(2, int(name == "phase_damp"), 1))
    return [Channel(wires, branches, None, condition)]


def misreading(wire: int, bit: int, confusion: NDArray[Any], condition: Controls) -> Channel:
    """A measurement that records level j as k with the chance `confusion[j, k]`."""
    check_levels("measure", len(confusion))
    branches = tuple(
        Branch(float(chance), jump(len(confusion), level, level), outcome)
        for (level, outcome), chance in np.ndenumerate(confusion)
        if chance
    )
    return Channel((wire,), branches, bit, condition)

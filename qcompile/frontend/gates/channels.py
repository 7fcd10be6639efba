"""The named channels: their checks, and what they lower to."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, check_array, check_sequence, show
from qcompile.frontend.gates.qudits import roots_of_unity
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.observables.words import PAULI_MATRICES
from qcompile.ir.channels import check_levels, jump
from qcompile.ir.expression import Scalar, add, apply, is_trained, scale
from qcompile.ir.operations import Branch, Channel, Constant, Controls, Summand

_MAX_JOINT_LEVELS = 5
"""A depolarizing channel on more levels draws a random bit, and if it is 1, depolarizes each wire fully.

That keeps its matrices small.
"""
_ROUNDING = 1e-14


def check_strength(user: str, strength: float, hint: str = "", *, role: str = "the strength") -> None:
    if not 0 <= strength <= 1:
        raise InvalidValueError(f"{user}: {role} must be from 0 to 1, got {strength!r}{hint}")


def strengths_of(channel: Instruction) -> list[tuple[str, Scalar]]:
    """What must be from 0 to 1 for a channel to be physical, each with its name for an error."""
    if channel.name == "thermal_relax":
        t1, t2, time, excited = channel.angles
        ratio = apply("divide", t2, scale(2.0, t1))
        return [("t2 / (2·t1)", ratio), ("exp(-time / t1)", _decay(time, t1)), ("excited", excited)]
    if channel.name == "pauli_channel":
        roles = [f"the chance of {word}" for word in str(channel.data).split()]
        total = scale(1 - _ROUNDING, reduce(add, channel.angles))
        return [*zip(roles, channel.angles, strict=True), ("the sum of the chances", total)]
    return [] if channel.name == "kraus" else [("the strength", channel.angles[0])]


def check_kraus(matrices: Any, size: int) -> NDArray[np.complex128]:
    """Return the operators as one array, corrected to preserve the trace exactly if they nearly do."""
    check_levels("kraus", size)
    listed = check_sequence("kraus", "the operators", matrices)
    if not listed:
        raise InvalidTypeError(f"kraus: expected a list of matrices, got {show(matrices)}")
    operators = np.array(
        [check_array("kraus: each operator in the list", each, (size, size)) for each in listed]
    )
    with np.errstate(all="ignore"):
        total = np.einsum("kji,kjl->il", operators.conj(), operators)
    error = np.abs(total - np.eye(size)).max()
    if not error <= MATRIX_TOLERANCE:  # written so that NaN is refused too
        raise InvalidValueError(
            "kraus: the operators do not preserve the trace: the sum of K†K differs from the identity by "
            f"{error:.3g}, and the limit is {MATRIX_TOLERANCE:g}; rescale them, or add the missing operator"
        )
    if error > 1e-14:
        values, vectors = np.linalg.eigh(total)
        operators = operators @ (vectors / np.sqrt(values) @ vectors.conj().T)
    return operators


def _operator(matrix: Any) -> tuple[Summand, ...]:
    """Return a constant Kraus operator in the IR's form, which is a weighted sum of matrices."""
    return (Summand(1.0, Constant(matrix)),)


@lru_cache(maxsize=16)
def _weyl_operators(dims: tuple[int, ...]) -> list[tuple[Summand, ...]]:
    """Every product of a shift and a clock on each wire, the identity first. Their average depolarizes."""
    by_wire: list[list[Any]] = []
    for levels in dims:
        clocks = [np.diag(roots_of_unity(power * np.arange(levels), levels)) for power in range(levels)]
        by_wire.append([np.roll(clock, shift, axis=0) for shift in range(levels) for clock in clocks])
    return [_operator(reduce(np.kron, matrices)) for matrices in product(*by_wire)]


def _depolarizing(
    strength: Scalar, wires: tuple[int, ...], dims: tuple[int, ...], condition: Controls
) -> Channel:
    shape = tuple(dims[wire] for wire in wires)
    check_levels("depolarize", math.prod(shape))
    identity, *others = _weyl_operators(shape)
    share = 1 / (len(others) + 1)
    unchanged = Branch(apply("subtract", 1.0, scale(1 - share, strength)), identity)
    errors = [Branch(scale(share, strength), other) for other in others]
    return Channel(wires, (unchanged, *errors), None, condition)


def _kraus_branch(operator: NDArray[np.complex128]) -> Branch:
    """A multiple of a unitary keeps its chance as a weight, so that trajectories can draw it in advance."""
    square = operator.conj().T @ operator
    chance = float(square[0, 0].real)
    if np.abs(square - chance * np.eye(len(square))).max() < _ROUNDING * chance:
        return Branch(chance, _operator(operator / math.sqrt(chance)))
    return Branch(1.0, _operator(operator))


@lru_cache(maxsize=2048)
def _pauli_operator(word: str) -> tuple[Summand, ...]:
    return _operator(reduce(np.kron, [PAULI_MATRICES[letter] for letter in word]))


def _possible(*branches: Branch) -> tuple[Branch, ...]:
    """Leave out the branches whose weight is 0, or below 0 by rounding."""
    return tuple(each for each in branches if not isinstance(each.weight, float) or each.weight > 0)


def _pauli_branches(words: Sequence[str], chances: Sequence[Scalar]) -> tuple[Branch, ...]:
    unchanged = Branch(apply("subtract", 1.0, reduce(add, chances)), _pauli_operator("I" * len(words[0])))
    return _possible(unchanged, *map(Branch, chances, map(_pauli_operator, words)))


def _decay(time: Scalar, lifetime: Scalar) -> Scalar:
    return apply("exp", scale(-1.0, apply("divide", time, lifetime)))


def _relaxation(t1: Scalar, t2: Scalar, time: Scalar, excited: Scalar) -> list[tuple[Branch, ...]]:
    """The branches of two channels: a damping towards equilibrium, and the phase flips that t2 adds."""
    lost = apply("subtract", 1.0, _decay(time, t1))
    amplitude = _decay(time, scale(2.0, t1))
    damping = []
    for level, share in enumerate([apply("subtract", 1.0, excited), excited]):
        (other,) = jump(2, 1 - level, 1 - level)
        no_jump = (*jump(2, level, level), Summand(amplitude, other.matrix))
        damping += [Branch(share, no_jump), Branch(apply("multiply", share, lost), jump(2, level, 1 - level))]
    exponent = apply("subtract", apply("divide", time, scale(2.0, t1)), apply("divide", time, t2))
    flip = scale(0.5, apply("subtract", 1.0, apply("exp", exponent)))
    return [_possible(*damping), _pauli_branches(["Z"], [flip])]


def lower_channel(
    instruction: Instruction, dims: tuple[int, ...], condition: Controls, scratch_bit: Callable[[], int]
) -> list[Channel]:
    """`scratch_bit` returns the wire of a bit that the channel may overwrite."""
    name, wires = instruction.name, instruction.wires
    if isinstance(instruction.data, Constant):
        branches = tuple(_kraus_branch(operator) for operator in instruction.data.array if operator.any())
        return [Channel(wires, branches, None, condition)]
    if name == "pauli_channel":
        branches = _pauli_branches(str(instruction.data).split(), instruction.angles)
        return [Channel(wires, branches, None, condition)]
    if name == "thermal_relax":
        return [Channel(wires, branches, None, condition) for branches in _relaxation(*instruction.angles)]
    (strength,) = instruction.angles
    complement = apply("subtract", 1.0, strength)
    if name == "depolarize":
        is_small = math.prod(dims[wire] for wire in wires) <= _MAX_JOINT_LEVELS
        if is_small or (len(wires) == 1 and not is_trained(strength)):
            return [_depolarizing(strength, wires, dims, condition)]
        bit, one = scratch_bit(), _operator([[1]])
        draw = Channel((), (Branch(complement, one, 0), Branch(strength, one, 1)), bit)
        if_drawn = tuple(sorted([*condition, (bit, 1)]))
        return [draw, *(_depolarizing(1.0, (wire,), dims, if_drawn) for wire in wires)]
    if name in ("bit_flip", "phase_flip"):
        flip = [[0, 1], [1, 0]] if name == "bit_flip" else [[1, 0], [0, -1]]
        branches = Branch(complement, _operator(np.eye(2))), Branch(strength, _operator(flip))
    else:
        no_jump = (
            *_operator([[1, 0], [0, 0]]),
            Summand(apply("sqrt", complement), Constant([[0, 0], [0, 1]])),
        )
        damping = [[0, 1], [0, 0]] if name == "amplitude_damp" else [[0, 0], [0, 1]]
        branches = Branch(1.0, no_jump), Branch(strength, _operator(damping))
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

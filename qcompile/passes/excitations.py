"""Rewrite a circuit that conserves the number of ones as X gates, and then excitations and phases.

Gates that conserve nothing alone often do so together. Constant ones are held back and multiplied until their
product conserves, and the rotations that they pass on the way are conjugated by them. Rotations are held back
until others on the same wires complete them.
"""

import cmath
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product as all_pairs

import numpy as np

from qcompile.ir.excitations import MOST_FLIPS, split_by_pattern
from qcompile.ir.expression import scale
from qcompile.ir.gate_algebra import without_controls
from qcompile.ir.interpreter import word_matrix
from qcompile.ir.masks import first_wire, mask_of, parity, union, wires_of
from qcompile.ir.module import Module, Node
from qcompile.ir.operations import (
    Constant,
    Controls,
    Dense,
    Diagonal,
    Excitation,
    Gate,
    Operation,
    Permutation,
    Rotation,
    Term,
)
from qcompile.ir.transform import derived_from, map_runs
from qcompile.passes.cancel import cancel_and_merge, sum_terms
from qcompile.passes.matrices import Matrix, is_constant, product

_ROUNDING = 1e-14
_MOST_HELD_WIRES, _MOST_MATRIX_WIRES = 4, 6


class NotConserving(Exception):
    def __init__(self, operation: Operation) -> None:
        self.operation = operation


def find_excitations(module: Module) -> Module:
    """For qubits and a zero start. It raises `NotConserving` at the first gate that nothing completes."""
    ones, body = _split_start(module)
    body = map_runs(body, lambda run: _completed(_past_constants(run, module.dims), module.dims))
    merged = cancel_and_merge(replace(module, body=body)).body  # the phases of neighbouring gates
    return replace(module, body=(*(Permutation((wire,), (1, 0)) for wire in wires_of(ones)), *merged))


def _split_start(module: Module) -> tuple[int, tuple[Node, ...]]:
    """The wires that their opening gates take to level 1, and the rest of the body."""
    ones = touched = 0
    body: list[Node] = []
    for position, node in enumerate(module.body):
        if not isinstance(node, Operation) or touched.bit_count() == len(module.dims):
            return ones, (*body, *module.body[position:])
        wires = node.moves | node.reads
        if wires.bit_count() == 1 and not wires & touched and isinstance(node, Gate) and is_constant(node):
            column = product([node], wires_of(wires), module.dims)[:, int(bool(ones & wires))]
            level = int(abs(column[1]) > 0.5)
            if abs(column[1 - level]) < _ROUNDING:
                ones = ones | wires if level else ones & ~wires
                body += _phase(cmath.phase(column[level]), ())
                continue
        touched |= wires
        body.append(node)
    return ones, tuple(body)


# Constant gates


def _past_constants(run: list[Operation], dims: tuple[int, ...]) -> Iterator[Gate]:
    """Yield rotations, and constant gates that conserve."""
    held: list[Dense] = []
    """Products on disjoint wires, which do not conserve yet. Each has the origins of its first gate."""
    first_gates: dict[Dense, Gate] = {}
    for gate in run:
        if not isinstance(gate, Rotation | Dense | Diagonal | Permutation):
            raise NotConserving(gate)
        met = [each for each in held if each.moves & (gate.moves | gate.reads)]
        wires = wires_of(gate.moves | gate.reads | union(each.moves for each in met))
        may_be_completed = not met and isinstance(gate, Rotation) and not parity(gate.flips)
        if may_be_completed or not is_constant(gate) or len(wires) > _MOST_HELD_WIRES:
            if isinstance(gate, Rotation):
                yield from _conjugated(gate, met) if met else [gate]
            elif met or not _conserves(gate, dims):
                raise NotConserving(first_gates[met[0]] if met else gate)
            else:
                yield gate
        elif not met and _conserves(gate, dims):
            yield gate
        else:
            joined = Dense(wires, Constant(product([*met, gate], wires, dims)))
            held = [each for each in held if each not in met]
            if _conserves(joined, dims):
                yield derived_from(joined, *met, gate)
            else:
                held.append(derived_from(joined, *met, gate))
                first_gates[joined] = first_gates[met[0]] if met else gate
    if held:
        raise NotConserving(first_gates[held[0]])


def _conserves(gate: Gate, dims: tuple[int, ...]) -> bool:
    if isinstance(gate, Rotation):
        return not gate.flips or _is_complete(gate)
    assert isinstance(gate, Dense | Diagonal | Permutation)
    if len(gate.wires) > _MOST_MATRIX_WIRES:
        return False
    matrix = product([replace(gate, controls=())], gate.wires, dims)
    ones = np.bitwise_count(np.arange(len(matrix)))
    return bool((np.abs(matrix[ones[:, None] != ones]) < _ROUNDING).all())


def _conjugated(rotation: Rotation, held: list[Dense]) -> Iterator[Rotation]:
    """What the rotation becomes when it goes before the held gates."""
    if any(each.moves >> wire & 1 for each in held for wire, _ in rotation.controls):
        if len(rotation.controls) > _MOST_HELD_WIRES:
            raise NotConserving(rotation)
        rotation = without_controls(rotation)
    for weight, signs, _ in rotation.terms:
        flips = rotation.flips
        for each in held:
            word = (_within(mask, each.wires) for mask in (flips, signs))
            image = _image(each.matrix, *word)
            if image is None:
                raise NotConserving(rotation)
            flips, signs = (
                mask & ~each.moves | mask_of(each.wires[position] for position in wires_of(part))
                for mask, part in zip((flips, signs), image, strict=False)
            )
            weight = scale(image[2], weight)
        yield replace(rotation, flips=flips, terms=(Term(weight, signs),))


def _within(mask: int, wires: tuple[int, ...]) -> int:
    return mask_of(position for position, wire in enumerate(wires) if mask >> wire & 1)


@lru_cache(maxsize=1024)
def _image(gate: Constant, flips: int, signs: int) -> tuple[int, int, int] | None:
    """The flips, the signs and the factor of U†·word·U, if that is a single word."""
    size = len(gate.array)
    qubits = size.bit_length() - 1
    image = gate.array.conj().T @ word_matrix(flips, signs, qubits) @ gate.array
    column = int(np.abs(image[0]).argmax())
    digits = [1 << (qubits - 1 - position) for position in range(qubits)]
    flips = mask_of(position for position, digit in enumerate(digits) if column & digit)
    ratios = (image[digit, digit ^ column] / image[0, column] for digit in digits)
    signs = mask_of(position for position, ratio in enumerate(ratios) if ratio.real < 0)
    word = word_matrix(flips, signs, qubits)
    factor = round(np.vdot(word, image).real / size)
    return (flips, signs, factor) if np.abs(image - factor * word).max() < _ROUNDING else None


def _two_level_gates(matrix: Matrix, wires: tuple[int, ...], controls: Controls) -> list[Operation]:
    """A QR decomposition by Givens rotations. A real matrix gets no phases but signs."""
    rest = matrix.copy()
    levels = [tuple(zip(wires, digits, strict=True)) for digits in all_pairs((0, 1), repeat=len(wires))]
    gates: list[Operation] = []
    for top, bottom in np.transpose(np.triu_indices(len(rest), 1)).tolist():
        if abs(rest[bottom, top]) < _ROUNDING:
            continue
        pivot = cmath.phase(rest[top, top]) if abs(rest[top, top]) > _ROUNDING else 0.0
        turn = math.remainder(cmath.phase(rest[bottom, top]) - pivot, math.pi)
        rest[bottom] *= cmath.rect(1, -turn)
        x, y = (rest[[top, bottom], top] * cmath.rect(1, -pivot)).real
        rest[[top, bottom]] = np.array([[x, y], [-y, x]]) / math.hypot(x, y) @ rest[[top, bottom]]
        source, target = (mask_of(wire for wire, digit in levels[each] if digit) for each in (top, bottom))
        shared = tuple(sorted({*levels[top]} & {*levels[bottom]} | {*controls}))
        gates += _phase(turn, controls + levels[bottom])
        gates.append(Excitation(source & ~target, target & ~source, 0, True, 2 * math.atan2(y, x), shared))
    for level, entry in zip(levels, rest.diagonal().tolist(), strict=True):
        gates += _phase(cmath.phase(entry), controls + level)
    return gates[::-1]


def _phase(angle: float, controls: Controls) -> list[Rotation]:
    return [Rotation(0, (Term(-2 * angle, 0),), tuple(sorted(controls)))] if abs(angle) > _ROUNDING else []


# Rotations


def _completed(gates: Iterable[Gate], dims: tuple[int, ...]) -> Iterator[Operation]:
    held: dict[tuple[int, bool, Controls], Rotation] = {}
    for gate in gates:
        if isinstance(gate, Rotation) and gate.flips:
            if parity(gate.flips) or gate.flips.bit_count() > MOST_FLIPS:
                raise NotConserving(gate)
            if earlier := held.pop((gate.flips, gate.imaginary, gate.controls), None):
                gate = derived_from(replace(gate, terms=sum_terms(earlier.terms + gate.terms)), earlier, gate)
                if not gate.terms:
                    continue
        for each in held.values():
            if not _commute(each, gate):
                raise NotConserving(each)
        if isinstance(gate, Rotation) and gate.flips and not _is_complete(gate):
            held[gate.flips, gate.imaginary, gate.controls] = gate
        else:
            yield from (derived_from(part, gate) for part in _parts(gate, dims))
    for each in held.values():
        raise NotConserving(each)


def _is_complete(rotation: Rotation) -> bool:
    if len(rotation.terms) < 2 or rotation.flips.bit_count() > MOST_FLIPS:
        return False
    return next(split_by_pattern(rotation.flips, rotation.terms, conserving=False), None) is None


def _commute(rotation: Rotation, gate: Gate) -> bool:
    if not rotation.moves & gate.reads and not rotation.reads & gate.moves:
        return True
    if not isinstance(gate, Rotation):
        return False
    if mask_of(wire for wire, _ in rotation.controls + gate.controls) & (rotation.flips | gate.flips):
        return False
    return all(
        parity(rotation.flips & theirs.signs) == parity(gate.flips & ours.signs)
        for ours, theirs in all_pairs(rotation.terms, gate.terms)
    )


def _parts(gate: Gate, dims: tuple[int, ...]) -> Iterator[Operation]:
    """A gate that conserves, as excitations and as phases of one word each."""
    if not isinstance(gate, Rotation):
        assert isinstance(gate, Dense | Diagonal | Permutation)
        matrix = product([replace(gate, controls=())], gate.wires, dims)
        yield from _two_level_gates(matrix, gate.wires, gate.controls)
    elif gate.flips:
        for part in split_by_pattern(gate.flips, gate.terms, conserving=True):
            yield replace(part, controls=gate.controls) if gate.controls else part
    else:
        for weight, signs, _ in gate.terms:
            if signs.bit_count() == 1 and not gate.controls:  # a phase gate leaves most amplitudes alone
                yield Rotation(0, (Term(weight, 0),))
                yield Rotation(0, (Term(scale(-2.0, weight), 0),), ((first_wire(signs), 1),))
            else:
                yield Rotation(0, (Term(weight, signs),), gate.controls)

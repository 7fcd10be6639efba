"""Forward mode: carry the state's derivatives along with it, on one more wire for each order.

With one *tangent wire*, the state is |0⟩ψ + |1⟩ψ', where ψ' is the derivative of ψ along a direction of the
parameters. With several, the part in which a subset of them is at level 1 is the mixed derivative along
their directions. Raising a wire twice gives zero, so the product rule needs no code: a rotation exp(θG)
becomes exp(θG)·(1 + θ'G ⊗ |1⟩⟨0|), and ⟨H⟩ becomes ⟨H ⊗ X⟩. A readout gives the highest derivative, except
that `state` gives them all.

The wires are added before the sweeps are scheduled, so that every tile holds them. The new operations are
added after that, when the rotations have been merged.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from qcompile._support.arrays import Array
from qcompile.ir.derivatives import differentiator
from qcompile.ir.expression import Scalar, is_trained, scale
from qcompile.ir.limits import Limits
from qcompile.ir.masks import mask_of
from qcompile.ir.module import Module
from qcompile.ir.operations import (
    Constant,
    Entry,
    LevelRotation,
    Linear,
    Matrix,
    Observe,
    ObserveMatrix,
    Operation,
    Rotation,
    Summand,
    Tangent,
    Term,
)
from qcompile.ir.request import Tangents
from qcompile.ir.transform import map_operations, map_weights, weights

_IDENTITY, _FLIP = np.eye(2), np.array([[0, 1], [1, 0]])
_RAISE, _AT_ZERO = np.array([[0, 0], [1, 0]]), np.array([[1, 0], [0, 0]])


def tangent_names(module: Module, tangents: Tangents) -> list[dict[str, str]]:
    """For each direction, the new parameter that holds its part in each of the module's parameters."""
    mark = "'"  # the part of direction 1 in `x` is named `x'1`, with more marks if a user's name has one
    while tangents and any(mark in name for name, _ in module.parameters):
        mark += "'"
    return [{name: f"{name}{mark}{order}" for name in names} for order, names in enumerate(tangents, 1)]


def add_tangent_wires(module: Module, limits: Limits, names: Sequence[dict[str, str]]) -> Module:
    """Add the wires, at the bottom of the layout, and make each observable read its highest derivative."""
    wires = tuple(range(len(module.dims), len(module.dims) + len(names)))
    derivatives, shapes = _Derivatives(wires, names), dict(module.parameters)
    added = tuple((new, shapes[name]) for each in names for name, new in each.items())
    observe = derivatives.of_trace if module.doubled else derivatives.of_observation
    local_qubits = [wire for wire in module.layout[len(module.global_wires) :] if module.dims[wire] == 2]
    return replace(
        module,
        dims=module.dims + (2,) * len(wires),
        readouts=tuple(replace(each, body=map_operations(each.body, observe)) for each in module.readouts),
        parameters=module.parameters + added,
        tangents=wires,
        layout=module.layout + wires,
        lanes=min(limits.lanes, len(wires) + len(local_qubits)),
    )


def add_tangents(module: Module, names: Sequence[dict[str, str]]) -> Module:
    """Make each operation act on the derivatives too. `names` is from `tangent_names`."""
    return replace(
        module, body=map_operations(module.body, _Derivatives(module.tangents, names).of_operation)
    )


class _Derivatives:
    def __init__(self, wires: tuple[int, ...], names: Sequence[dict[str, str]]) -> None:
        self._wires = wires
        self._along: list[Callable[[Scalar], Scalar]] = [differentiator(each) for each in names]

    def _nonzero(self, operation: Operation) -> list[tuple[tuple[int, ...], Operation]]:
        """The operation, and then its copies whose weights are differentiated along some tangent wires."""
        found: list[tuple[tuple[int, ...], Operation]] = [((), operation)]
        for wire, derivative in zip(self._wires, self._along, strict=True):
            for wires, lower in [each for each in found if any(map(is_trained, weights(each[1])))]:
                higher = map_weights(lower, derivative)
                if any(weight != 0 for weight in weights(higher)):
                    found.append(((*wires, wire), higher))
        return found

    def _on_wires(self, chosen: tuple[int, ...], on_chosen: Array, on_others: Array) -> Array:
        """A matrix on the tangent wires, which is a product of one for each."""
        return reduce(np.kron, [on_chosen if wire in chosen else on_others for wire in self._wires])

    def of_operation(self, operation: Operation) -> list[Operation]:
        parts = self._nonzero(operation)
        if len(parts) == 1:
            return [operation]
        if isinstance(operation, Linear):
            summands = tuple(summand for part in parts for summand in self._raised_summands(*part))
            return [replace(operation, wires=operation.wires + self._wires, summands=summands)]
        if isinstance(operation, Matrix):
            entries = tuple(entry for part in parts for entry in self._raised_entries(*part))
            return [replace(operation, wires=operation.wires + self._wires, entries=entries)]
        # The factors commute, and the square of each one's raising part is zero. So their product is the
        # exponential of the sum of those parts, which is what the changes in the angle add to the rotation.
        return [operation, *(_tangent(*part) for part in parts[1:])]

    def _raised_summands(self, wires: tuple[int, ...], linear: Operation) -> Iterator[Summand]:
        assert isinstance(linear, Linear)
        raising = self._on_wires(wires, _RAISE, _IDENTITY)
        for weight, matrix in linear.summands:
            if weight != 0 or not wires:
                yield Summand(weight, Constant(np.kron(matrix.array, raising)))

    def _raised_entries(self, wires: tuple[int, ...], matrix: Operation) -> Iterator[Entry]:
        assert isinstance(matrix, Matrix)
        raising = self._on_wires(wires, _RAISE, _IDENTITY)
        for after, before in np.argwhere(raising).tolist():
            for row, column, real, imag in matrix.entries:
                if real != 0 or imag != 0:
                    yield Entry(row * len(raising) + after, column * len(raising) + before, real, imag)

    def of_observation(self, observation: Operation) -> Iterator[Operation]:
        """Each direction falls on the coefficient, with its wire at level 0, or else on ψ† or on ψ."""
        for wires, part in self._nonzero(observation):
            if isinstance(part, ObserveMatrix):
                ((weight, matrix),) = part.summands
                both = Constant(np.kron(matrix.array, self._on_wires(wires, _AT_ZERO, _FLIP)))
                yield replace(part, wires=part.wires + self._wires, summands=(Summand(weight, both),))
                continue
            assert isinstance(part, Observe)
            terms = [term for term in part.terms if term.weight != 0 or not wires]
            for wire in wires:  # the projector on level 0 is (1 + Z) / 2
                terms = [
                    Term(scale(0.5, weight), signs | more, output)
                    for weight, signs, output in terms
                    for more in (0, 1 << wire)
                ]
            yield Observe(part.flips | mask_of(set(self._wires) - set(wires)), tuple(terms))

    def of_trace(self, observation: Operation) -> Iterator[Operation]:
        """A density matrix appears once, so controls pick the derivative that goes with each coefficient."""
        for wires, part in self._nonzero(observation):
            yield replace(part, controls=tuple((wire, 0 if wire in wires else 1) for wire in self._wires))


def _tangent(wires: tuple[int, ...], gate: Operation) -> Tangent:
    assert isinstance(gate, Rotation | LevelRotation)
    if isinstance(gate, Rotation):
        gate = replace(gate, terms=tuple(term for term in gate.terms if term.weight != 0))
    return Tangent(wires, replace(gate, controls=()), gate.controls, origins=gate.origins)

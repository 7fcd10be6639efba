"""Write gates and observables as actions on planes.

`native.sector_records` defines the planes. Each direction of forward mode doubles their number, and adds the
actions that carry the derivatives along.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from qcompile._support.jets import subsets
from qcompile.backends.cpu.native.sector_records import MEASURE, ROTATE, SHEAR, TWIST
from qcompile.backends.cpu.sector.strings import Transition
from qcompile.ir.excitations import split_by_pattern
from qcompile.ir.expression import Scalar
from qcompile.ir.masks import first_wire, mask_of, wires_of
from qcompile.ir.operations import Excitation, Observe, Rotation, Term
from qcompile.ir.sector import SectorGeometry, keeps_counts

_REAL, _IMAGINARY = 0, 1
_LARGEST_SUMMAND = 128
"""A larger phase would swallow the digits of those that are added to it."""

Derivatives: TypeAlias = Sequence[Callable[[Scalar], Scalar]]


class Action(NamedTuple):
    """What a gate or an observable does to pairs of reals (x, y). It becomes one step in each block."""

    kind: int
    first: int
    second: int
    """The planes of x and of y."""
    factor: float
    weight: Scalar
    output: int = 0
    is_reversed: bool = False
    """Whether x lies where the transition leads to."""
    axis: Scalar = 0.0


class Item(NamedTuple):
    transition: Transition
    actions: list[Action]


class Actions:
    """Plane `parts·S + part` holds the derivative along the subset S of the directions."""

    def __init__(self, geometry: SectorGeometry, parts: int, along: Derivatives) -> None:
        self._geometry, self._parts, self._along = geometry, parts, along
        self._every = (1 << len(along)) - 1
        self.planes = parts << len(along)

    def _jet(self, weight: Scalar) -> list[tuple[int, Scalar]]:
        """The weight's derivatives that are not zero, each with its subset. The weight itself is first."""
        jet = [(0, weight)]
        for number, derivative in enumerate(self._along):
            higher = [(subset | 1 << number, derivative(each)) for subset, each in jet]
            jet += [(subset, each) for subset, each in higher if each != 0]
        return jet

    def _transition(self, excitation: Excitation) -> tuple[Transition, int]:
        signs, sign = self._geometry.stored_string(excitation)
        tested, ones = _conditions(excitation)
        return Transition(
            tested | excitation.moves, ones | excitation.occupied, excitation.moves, signs
        ), sign

    def of_gate(self, gate: Excitation | Rotation) -> Item:
        """A gate is one or two real rotations, each within a real or imaginary part or between the two."""
        if isinstance(gate, Rotation):
            ((angle, signs, _),) = gate.terms
            # In a real state the phase is 1 or -1. It is applied as a rotation of the one plane with itself.
            transition, turns = Transition(*_conditions(gate), 0, signs), [(_REAL, self._parts - 1, -0.5)]
        else:
            (transition, sign), angle = self._transition(gate), gate.angle
            turns = [(part, part, sign / 2) for part in range(self._parts)]
            if not gate.imaginary:
                turns = [(_REAL, _IMAGINARY, -sign / 2), (_IMAGINARY, _REAL, sign / 2)]
        return Item(transition, [action for turn in turns for action in self._rotation(*turn, angle)])

    def with_twists(self, gates: Iterable[Excitation | Rotation]) -> Iterator[Item]:
        """Move the one-wire phase gates to the end, where those of each wire merge into one.

        An excitation that such a gate passes becomes a *twist*: the same rotation, about a turned axis.
        """
        phases: dict[int, Scalar] = defaultdict(float)
        for gate in gates:
            if isinstance(gate, Excitation):
                transition, sign = self._transition(gate)
                leaves, arrives = (
                    sum(phases[wire] for wire in wires_of(each)) for each in (gate.occupied, gate.empty)
                )
                axis = leaves - arrives - (0.0 if gate.imaginary else math.pi / 2)
                yield Item(transition, [Action(TWIST, _REAL, _IMAGINARY, sign / 2, gate.angle, axis=axis)])
            elif _is_phase_gate(gate):
                phases[first_wire(gate.reads)] -= gate.terms[0].weight / 2
            else:
                yield self.of_gate(gate)
        for wire, phase in phases.items():
            if phase != 0:
                yield self.of_gate(Rotation(0, (Term(-2 * phase, 0),), ((wire, 1),)))

    def _rotation(self, x: int, y: int, factor: float, angle: Scalar) -> Iterator[Action]:
        """As in `passes.tangents`, each derivative of the angle adds a multiple of the generator."""
        parts = self._parts
        for subset in range(self._every + 1):
            yield Action(ROTATE, parts * subset + x, parts * subset + y, factor, angle)
        for raised, change in self._jet(angle)[1:]:
            for subset in subsets(self._every ^ raised):
                low, high = parts * subset, parts * (subset | raised)
                yield Action(SHEAR, low + x, high + y, factor, change)
                yield Action(SHEAR, low + y, high + x, -factor, change, is_reversed=True)

    def of_observation(self, observation: Observe, first_output: int) -> Iterator[Item]:
        """The parts that lead out of the sector have no expectation value in it."""
        masks = [mask for mask, _ in self._geometry.groups]
        same = [(part, part, 1.0) for part in range(self._parts)]
        if not observation.flips:
            for weight, signs, output in observation.terms:
                yield Item(Transition(0, 0, 0, signs), self.products(same, weight, first_output + output))
        elif not observation.flips & ~sum(masks) and not (observation.imaginary and self._parts == 1):
            crossed = [(_REAL, _IMAGINARY, 1.0), (_IMAGINARY, _REAL, -1.0)]
            for output in sorted({term.output for term in observation.terms}):
                terms = [term for term in observation.terms if term.output == output]
                for part in split_by_pattern(observation.flips, terms, conserving=True):
                    if keeps_counts((part.occupied, part.empty), masks):
                        transition, sign = self._transition(part)
                        pairs = [
                            (x, y, 2 * sign * each) for x, y, each in (crossed if part.imaginary else same)
                        ]
                        yield Item(transition, self.products(pairs, part.angle, first_output + output))

    def products(self, pairs: Sequence[tuple[int, int, float]], weight: Scalar, output: int) -> list[Action]:
        """The highest derivative of weight·Σ factor·x·y, by the product rule."""
        parts, every = self._parts, self._every
        return [
            Action(MEASURE, parts * on_x + x, parts * (every ^ on_weight ^ on_x) + y, factor, change, output)
            for on_weight, change in self._jet(weight)
            for on_x in subsets(every ^ on_weight)
            for x, y, factor in pairs
        ]


def _is_phase_gate(gate: Rotation) -> bool:
    ((angle, signs, _),) = gate.terms
    is_moderate = not isinstance(angle, float) or abs(angle) < _LARGEST_SUMMAND
    return [level for _, level in gate.controls] == [1] and not signs and is_moderate


def _conditions(gate: Excitation | Rotation) -> tuple[int, int]:
    return mask_of(wire for wire, _ in gate.controls), mask_of(wire for wire, level in gate.controls if level)

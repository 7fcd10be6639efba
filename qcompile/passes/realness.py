"""Prove that a state stays real, so that the kernels can leave out its imaginary half."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from qcompile.ir.expression import scale
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.masks import Span, parity, wires_of
from qcompile.ir.module import Module, takes_module
from qcompile.ir.operations import (
    Constant,
    Dense,
    Diagonal,
    LevelRotation,
    Linear,
    Matrix,
    Observe,
    ObserveMatrix,
    Operation,
    Permutation,
    Rotation,
)
from qcompile.ir.transform import derived_from, map_operations, operations, weights
from qcompile.passes.matrices import ROUNDING, product

_IGNORE_PHASES = ("expval", "variance", "probabilities", "samples")
"""A global phase does not change these readouts. Nor does turning a wire, if their observables turn too."""
_FEWEST_VECTORS = 4
"""A smaller state has too little arithmetic to be worth kernels of its own."""
_WIDEST_PHASE_GATE = 3


class _ComplexError(Exception):
    """An operation is not real."""


@takes_module
def drop_imaginary_parts(module: Module, limits: Limits = DEFAULT_LIMITS) -> Module:
    """Mark the module `real` if every operation is, whatever the values.

    Where the readouts allow, two changes help to make the operations real. A constant gate may lose a global
    phase. And a wire may be *turned*: each operation U on it becomes S†US, which makes an RX an RY.
    """
    if module.start != "zero" or not module.readouts or not limits.has_real_kernels:
        return module
    if Geometry(module).amplitudes < _FEWEST_VECTORS << limits.lanes:
        return module
    ignores_phases = not module.doubled and all(readout.kind in _IGNORE_PHASES for readout in module.readouts)
    if any(
        isinstance(each, Rotation) and each.trained and not each.flips for each in operations(module.body)
    ):
        return module  # a trained phase is the usual obstacle, and is quick to find
    turned = _wires_to_turn(module) if ignores_phases else 0
    try:
        body = map_operations(module.body, lambda each: [_as_real(_turn(each, turned), ignores_phases)])
    except _ComplexError:
        return module
    readouts = tuple(
        replace(readout, body=map_operations(readout.body, lambda each: [_turn(each, turned)]))
        for readout in module.readouts
    )
    # With a layout, a dump of this module refuses a given start, for which these changes would be wrong.
    return replace(module, body=body, readouts=readouts, real=True, layout=module.stored_wires)


def _wires_to_turn(module: Module) -> int:
    """Solve for the wires that give every rotation an odd number of Ys, over GF(2). They may not exist.

    Turning a wire swaps its X and Y. A wire that a matrix moves is not turned.
    """
    constant = 1 << len(module.dims)  # an equation is the mask of its unknowns, and this for its right side
    equations: set[int] = set()
    for operation in operations(module.body):
        if not isinstance(operation, Rotation):
            equations.update(1 << wire for wire in wires_of(operation.moves))
        elif operation.flips:
            equations.add(operation.flips if operation.imaginary else operation.flips | constant)
    for readout in module.readouts:
        for part in operations(readout.body):
            equations.update(part.directions if isinstance(part, ObserveMatrix) else ())
    # In reduced form each equation has an unknown of its own, its first. The other unknowns are set to 0.
    return sum(equation & -equation for equation in Span(sorted(equations)).reduced() if equation > constant)


def _turn(operation: Operation, wires: int) -> Operation:
    """S†XS = -Y and S†YS = X on each of the wires."""
    if not isinstance(operation, Rotation | Observe) or not operation.flips & wires:
        return operation
    swapped = operation.flips & wires
    terms = tuple(
        term._replace(
            weight=scale(-1.0, term.weight) if parity(swapped & ~term.signs) else term.weight,
            signs=term.signs ^ swapped,
        )
        for term in operation.terms
    )
    return replace(operation, terms=terms)


def _as_real(operation: Operation, may_drop_phase: bool) -> Operation:
    may_drop_phase = may_drop_phase and not operation.controls
    match operation:
        case Permutation() | Rotation(imaginary=True) | LevelRotation(imaginary=True):
            return operation
        case Dense():
            return replace(operation, matrix=_real_constant(operation.matrix, may_drop_phase))
        case Diagonal():
            return replace(operation, entries=_real_constant(operation.entries, may_drop_phase))
        case Rotation(flips=0) if all(isinstance(weight, float) for weight in weights(operation)):
            return _real_phases(operation, may_drop_phase)
        case Linear() if all(_is_real(summand.matrix) for summand in operation.summands):
            return operation
        case Matrix() if all(entry.imag == 0 for entry in operation.entries):
            return operation
    raise _ComplexError


def _real_phases(rotation: Rotation, may_drop_phase: bool) -> Operation:
    """A constant diagonal rotation, such as Z or CZ, as signs. Angles that are whole turns can stay."""
    if all(abs(math.sin(angle / 2)) < ROUNDING for angle in weights(rotation)):  # type: ignore[arg-type]
        return rotation
    bare = replace(rotation, controls=())
    wires = wires_of(bare.reads)
    if not 0 < len(wires) <= _WIDEST_PHASE_GATE:
        raise _ComplexError
    entries = Constant(product([bare], wires, (2,) * (wires[-1] + 1)).diagonal())
    return derived_from(Diagonal(wires, _real_constant(entries, may_drop_phase), rotation.controls), rotation)


def _is_real(constant: Constant) -> bool:
    return not constant.array.imag.any()


@lru_cache(maxsize=256)
def _real_constant(constant: Constant, may_drop_phase: bool) -> Constant:
    array = constant.array
    if _is_real(constant):
        return constant
    if may_drop_phase:
        largest = array.flat[np.abs(array).argmax()]
        array = array * (abs(largest) / largest)
    if np.abs(array.imag).max() > ROUNDING:
        raise _ComplexError
    return Constant(array.real)

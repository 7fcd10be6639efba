"""Convert a model's gates to a `Circuit`, and back. The gate exp(iθX) is a rotation by -2θ."""

import cmath
import math
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import accumulate
from operator import matmul

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Repetition, Statement, last_iteration
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.observables.operators import X
from qcompile.iqp.gates import Gates, flatten_subsets
from qcompile.iqp.phase import Phase, phase_values
from qcompile.iqp.state import InitialState
from qcompile.ir.expression import Expression, Scalar, postorder

_Affine = tuple[int, float, float]
"""An index, a factor and a constant."""
_WIDEST_PHASE = 20
_ROTATIONS = {"rx": "X", "rxx": "XX", "rz": "Z", "rzz": "ZZ", "rzx": "ZX"}
_RULE = (
    "an IQP circuit has h, rotations about words of X (rx, rxx, pauli_rotation) and x, with Z in place of X "
    "on a wire that is between two h; it has no controls, noise or measurements"
)


def write(gates: Gates, state: InitialState | None) -> Circuit:
    circuit = Circuit(gates.width)
    theta = circuit.parameter("theta", gates.parameters)
    if state is not None:
        _prepare_state(circuit, state)
    columns = (x.tolist() for x in np.broadcast_arrays(gates.indices, gates.scales, gates.offsets))
    for wires, index, scale, offset in zip(gates.subsets(), *columns, strict=True):
        angle = -2 * scale * theta[index] - 2 * offset if scale else -2 * offset
        if len(wires) == 1:
            circuit.rx(angle, wires[0])
        elif len(wires) == 2:
            circuit.rxx(angle, wires[0], wires[1])
        else:
            circuit.pauli_rotation(angle, reduce(matmul, map(X, wires)))
    return circuit


def _prepare_state(circuit: Circuit, state: InitialState) -> None:
    """Start in the first basis state, and rotate some of its amplitude into each of the others in turn."""
    rows, amplitudes = state
    source = rows[0]
    source_phase = cmath.phase(amplitudes[0])
    for wire in np.flatnonzero(source).tolist():
        circuit.x(wire)
    if source_phase:
        circuit.gphase(source_phase)
    remaining_norms = np.sqrt(np.cumsum(np.abs(amplitudes) ** 2))
    for number in range(len(rows) - 1, 0, -1):
        pivot, *others = np.flatnonzero(rows[number] != source).tolist()
        # These controlled X gates make the two states differ only on the pivot, and leave the source alone.
        pivot_differs = {pivot: int(not source[pivot])}
        for wire in others:
            circuit.x(wire, controls=pivot_differs)
        angle = 2 * math.atan2(abs(amplitudes[number]), remaining_norms[number - 1])
        axis = cmath.phase(amplitudes[number]) - source_phase + math.pi / 2
        controls = {wire: int(bit) for wire, bit in enumerate(source) if wire != pivot}
        circuit.r(angle, -axis if source[pivot] else axis, pivot, controls=controls)
        for wire in others:
            circuit.x(wire, controls=pivot_differs)


def add_phase(circuit: Circuit, phase: Phase, params: Array) -> None:
    width = circuit.num_wires
    if width > _WIDEST_PHASE:
        raise InvalidValueError(
            f"to_circuit: an extra phase becomes a table of 2^n entries, for at most {_WIDEST_PHASE} qubits, "
            f"and the model has {width}"
        )
    bits = (np.arange(1 << width)[:, None] >> np.arange(width)[::-1]) & 1
    for wire in range(width):
        circuit.h(wire)
    circuit.diagonal(np.exp(1j * phase_values(phase, params.copy(), bits)), *range(width))
    for wire in range(width):
        circuit.h(wire)


def read(circuit: Circuit) -> tuple[Gates, tuple[Array, Array] | None]:
    """Return a circuit's gates and its initial state, up to a global phase."""
    if not isinstance(circuit, Circuit):
        raise InvalidTypeError(f"from_circuit: expected a Circuit, got {show(circuit)}")
    circuit._recording.check_complete("from_circuit")
    if set(circuit.dims) != {2} or circuit._confusion is not None:
        raise InvalidValueError("from_circuit: an IQP circuit has only qubits, and no readout error")
    if any(declared.dtype is not float for declared in circuit._recording.parameters.values()):
        raise InvalidValueError("from_circuit: an IQP circuit has no complex or integer parameters")
    bounds = list(accumulate(map(math.prod, circuit.parameters.values()), initial=0))
    first_indices = dict(zip(circuit.parameters, bounds, strict=False))
    size = bounds[-1]
    axes = ["X"] * circuit.num_wires  # the axis that a rotation must have on each wire; an h changes it
    flipped = np.zeros((1, circuit.num_wires), bool)
    subsets = []
    angles = []
    for step in _unrolled(circuit._recording.statements):
        name, wires = step.name, step.wires
        place = f"from_circuit: {name} on wires {show(list(wires))}"
        word = step.data if name == "pauli_rotation" else _ROTATIONS.get(name, name.upper())
        if step.controls or step.condition:
            raise InvalidValueError(f"{place} is controlled; {_RULE}")
        if name == "snapshot":
            raise InvalidValueError("from_circuit: an IQP circuit has no snapshots")
        if name == "id" or not wires:
            continue
        if name == "h":
            axes[wires[0]] = "Z" if axes[wires[0]] == "X" else "X"
        elif word != "".join(axes[wire] for wire in wires) or isinstance(step.data, tuple):
            raise InvalidValueError(f"{place} does not fit; {_RULE}")
        elif step.angles:
            subsets.append(wires)
            angles.append(_affine(place, step.angles[0], first_indices, size))
        else:  # X commutes with every gate, so it may as well come first
            flipped[0, wires[0]] ^= True
    if "Z" in axes:
        raise InvalidValueError(f"from_circuit: wire {axes.index('Z')} has an h that no second h closes")
    indices, factors, constants = np.array(angles).reshape(-1, 3).T
    starts, all_wires = flatten_subsets(subsets)
    gates = Gates(len(axes), size, starts, all_wires, indices.astype(np.int64), -factors / 2, -constants / 2)
    state = (flipped, np.ones(1)) if flipped.any() else None
    return gates, state


def _unrolled(steps: Iterable[Statement]) -> Iterator[Instruction]:
    for step in steps:
        if isinstance(step, Repetition):
            for times in range(1, step.times + 1):
                yield from _unrolled(last_iteration(step._replace(times=times)))
        else:
            yield step


def _affine(place: str, angle: Scalar, first_indices: dict[str, int], size: int) -> _Affine:
    """Write the angle as factor·params[index] + constant. A plain number gets the index `size`."""
    forms: dict[Scalar, _Affine] = {}

    def form(value: Scalar) -> _Affine:
        return forms[value] if isinstance(value, Expression) else (size, 0.0, value)

    for node in postorder([angle]):
        match node.operator, list(map(form, node.operands)):
            case "entry", _:
                forms[node] = first_indices[node.payload[0]] + node.payload[1], 1.0, 0.0
            case "multiply", [(_, 0.0, number), (index, factor, constant)]:
                forms[node] = index, factor * number, constant * number
            case "divide", [(index, factor, constant), (_, 0.0, number)] if number:
                forms[node] = index, factor / number, constant / number
            case "add", [(i, a, b), (j, c, d)] if len({i, j} - {size}) == 1:  # only one entry is involved
                forms[node] = min(i, j), a + c, b + d
            case _:
                raise InvalidValueError(
                    f"{place}: an angle must be a·x + b, for numbers a and b and one entry x of a parameter"
                )
    return form(angle)

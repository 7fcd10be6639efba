"""From a model's gates to a `Circuit`, and back. exp(iθX) is a rotation by -2θ."""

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
from qcompile.iqp.gates import Gates, flatten
from qcompile.iqp.phase import Phase, phase_values
from qcompile.iqp.state import InitialState
from qcompile.ir.expression import Expression, Scalar, postorder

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
        _prepare(circuit, state)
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


def _prepare(circuit: Circuit, state: InitialState) -> None:
    """Start in the first basis state, and turn each other one's share out of it by a two-level rotation."""
    rows, amplitudes = state
    source, reference = rows[0], cmath.phase(amplitudes[0])
    for wire in np.flatnonzero(source).tolist():
        circuit.x(wire)
    if reference:
        circuit.gphase(reference)
    kept = np.sqrt(np.cumsum(np.abs(amplitudes) ** 2))
    for number in range(len(rows) - 1, 0, -1):
        pivot, *others = np.flatnonzero(rows[number] != source).tolist()
        # These make the two states differ on the pivot alone, and leave the source as it is.
        departed = {pivot: int(not source[pivot])}
        for wire in others:
            circuit.x(wire, controls=departed)
        angle = 2 * math.atan2(abs(amplitudes[number]), kept[number - 1])
        axis = cmath.phase(amplitudes[number]) - reference + math.pi / 2
        controls = {wire: int(bit) for wire, bit in enumerate(source) if wire != pivot}
        circuit.r(angle, -axis if source[pivot] else axis, pivot, controls=controls)
        for wire in others:
            circuit.x(wire, controls=departed)


def add_phase(circuit: Circuit, phase: Phase, params: Array) -> None:
    width = circuit.num_wires
    if width > _WIDEST_PHASE:
        raise InvalidValueError(
            f"to_circuit: an extra phase becomes a table of 2^n entries, for at most {_WIDEST_PHASE} qubits, "
            f"and the model has {width}"
        )
    bits = np.arange(1 << width)[:, None] >> np.arange(width)[::-1] & 1
    for wire in range(width):
        circuit.h(wire)
    circuit.diagonal(np.exp(1j * phase_values(phase, params.copy(), bits)), *range(width))
    for wire in range(width):
        circuit.h(wire)


def read(circuit: Circuit) -> tuple[Gates, tuple[Array, Array] | None]:
    """A circuit's gates and its initial state, up to a global phase."""
    if not isinstance(circuit, Circuit):
        raise InvalidTypeError(f"from_circuit: expected a Circuit, got {show(circuit)}")
    circuit._recording.check_complete("from_circuit")
    if set(circuit.dims) != {2} or circuit._confusion is not None:
        raise InvalidValueError("from_circuit: an IQP circuit has only qubits, and no readout error")
    bounds = list(accumulate(map(math.prod, circuit.parameters.values()), initial=0))
    firsts, size = dict(zip(circuit.parameters, bounds, strict=False)), bounds[-1]
    axes, flipped = ["X"] * circuit.num_wires, np.zeros((1, circuit.num_wires), bool)
    subsets, angles = [], []
    for step in _unrolled(circuit._recording.statements):
        name, wires = step.name, step.wires
        place = f"from_circuit: {name} on wires {show(list(wires))}"
        word = step.data if name == "pauli_rotation" else _ROTATIONS.get(name, name.upper())
        if step.controls or step.condition:
            raise InvalidValueError(f"{place} is controlled; {_RULE}")
        if name == "id" or not wires:
            continue
        if name == "h":
            axes[wires[0]] = "Z" if axes[wires[0]] == "X" else "X"
        elif word != "".join(axes[wire] for wire in wires) or isinstance(step.data, tuple):
            raise InvalidValueError(f"{place} does not fit; {_RULE}")
        elif step.angles:
            subsets.append(wires)
            angles.append(_affine(place, step.angles[0], firsts, size))
        else:  # X commutes with every gate, so it may as well come first
            flipped[0, wires[0]] ^= True
    if "Z" in axes:
        raise InvalidValueError(f"from_circuit: wire {axes.index('Z')} has an h that no second h closes")
    indices, factors, constants = np.array(angles).reshape(-1, 3).T
    gates = Gates(
        circuit.num_wires, size, *flatten(subsets), indices.astype(np.int64), -factors / 2, -constants / 2
    )
    return gates, (flipped, np.ones(1)) if flipped.any() else None


def _unrolled(steps: Iterable[Statement]) -> Iterator[Instruction]:
    for step in steps:
        if isinstance(step, Repetition):
            for times in range(1, step.times + 1):
                yield from _unrolled(last_iteration(step._replace(times=times)))
        else:
            yield step


def _affine(place: str, angle: Scalar, firsts: dict[str, int], size: int) -> tuple[int, float, float]:
    """The angle as factor·params[index] + constant. The index of a constant is `size`."""
    forms: dict[Scalar, tuple[int, float, float]] = {}

    def form(value: Scalar) -> tuple[int, float, float]:
        return forms[value] if isinstance(value, Expression) else (size, 0.0, value)

    for node in postorder([angle]):
        match node.operator, list(map(form, node.operands)):
            case "entry", _:
                forms[node] = firsts[node.payload[0]] + node.payload[1], 1.0, 0.0
            case "multiply", [(_, 0.0, number), (index, factor, constant)]:
                forms[node] = index, factor * number, constant * number
            case "divide", [(index, factor, constant), (_, 0.0, number)] if number:
                forms[node] = index, factor / number, constant / number
            case "add", [left, right] if len({left[0], right[0]} - {size}) == 1:
                forms[node] = min(left[0], right[0]), left[1] + right[1], left[2] + right[2]
            case _:
                raise InvalidValueError(
                    f"{place}: an angle must be a·x + b, for numbers a and b and one entry x of a parameter"
                )
    return form(angle)

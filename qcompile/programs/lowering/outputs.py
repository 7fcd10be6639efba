"""Lower each output that a user asks for to a result and its readouts."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.states import norm_tolerance, normalized, vectors_and_squares
from qcompile._support.validation import show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.lowering import Lowered
from qcompile.frontend.observables.observations import lower_observables
from qcompile.frontend.observables.pauli_sum import without_constant
from qcompile.frontend.symbolic.arrays import Symbolic, complex_entries
from qcompile.ir.module import Readout
from qcompile.ir.operations import Observe, Term
from qcompile.methods.options import Options
from qcompile.programs.lowering.estimates import lower_estimates
from qcompile.programs.lowering.measured import lower_measured, wires_of_output
from qcompile.programs.lowering.shared_shots import lower_shared_shots
from qcompile.programs.results.entropy import Entropy
from qcompile.programs.results.exact import DensityMatrix, Result, state_result
from qcompile.programs.results.nonlinear import Purity, SymbolicFidelity, Variances
from qcompile.programs.results.stacked import Stacked, snapshot_result

_MOST_SNAPSHOTS = 100_000


def lower_outputs(
    outputs: Sequence[Output], circuit: Circuit, lowered: Lowered, options: Options
) -> tuple[Result, ...]:
    shared = lower_shared_shots(outputs, circuit, lowered, options)
    return tuple(
        shared.get(number) or _lower_output(output, circuit, lowered, options)
        for number, output in enumerate(outputs)
    )


def placed_output(output: object, circuit: Circuit) -> Output:
    """A checked output, with its observables on the circuit's wires."""
    if not isinstance(output, Output):
        raise InvalidTypeError(
            "compile: the output must be made by a call such as qx.state() or qx.expval(observable), "
            f"or be a tuple of those; got {show(output)}"
        )
    if isinstance(output._target, Symbolic):
        circuit._recording.check_scope("fidelity", output._target._scope)
    given = output._observables
    placed = (
        circuit._observable_on_own_wires(
            "observable" if len(given) == 1 else f"observable {number}", observable
        )
        for number, observable in enumerate(given)
    )
    return replace(output, _observables=tuple(placed))


def _lower_output(output: Output, circuit: Circuit, lowered: Lowered, options: Options) -> Result:
    if output._name == "state":
        return _state(output, circuit, options)
    if output._name == "discarded_weight":
        nothing = Readout("expval", size=1)
        return Result(output._name, (Readout("discarded") if options.method == "mps" else nothing,), ())
    if output._name == "snapshot":
        return _snapshot(output._target, circuit, lowered, options)
    if output._name == "fidelity":
        return _fidelity(output._target, wires_of_output(output, circuit), circuit, options)
    if output._observables:
        return _observed(output, circuit, options)
    if output._name in ("probabilities", "samples", "counts"):
        return lower_measured(output, circuit, lowered)
    return _of_subsystem(output, circuit, options)


def _state(output: Output, circuit: Circuit, options: Options) -> Result:
    length = math.prod(circuit.dims) // (1 if output._gather else options.ranks)
    if not length:
        raise InvalidValueError(
            f"state: there are fewer amplitudes than the {options.ranks} ranks; use qx.state(gather=True)"
        )
    return state_result(length, options.dtype, gathers=output._gather)


def _of_subsystem(output: Output, circuit: Circuit, options: Options) -> Result:
    name, wires = output._name, wires_of_output(output, circuit)
    levels = math.prod(circuit.dims[wire] for wire in wires)
    if name == "density_matrix":
        return DensityMatrix(name, (Readout("density", wires),), (levels, levels), options.dtype)
    rest = tuple(sorted(set(range(circuit.num_wires)).difference(wires)))
    smaller = wires if levels**2 <= math.prod(circuit.dims) else rest
    readouts = (Readout("density", smaller),)
    first = min(sorted(wires), list(rest), key=lambda part: 0 not in part)
    if options.method == "mps" and wires and rest and first == list(range(len(first))):  # one bond parts them
        readouts = (Readout("schmidt", tuple(first)),)
    if name == "purity":
        return Purity(name, readouts, (), wires=wires)
    unit = 1.0 if output._target is None else math.log(output._target)
    return Entropy(name, readouts, (), wires=wires, unit=unit, real_bytes=options.real_bytes)


def _fidelity(target: Array | Symbolic, wires: tuple[int, ...], circuit: Circuit, options: Options) -> Result:
    role, levels = "fidelity: the target", math.prod(circuit.dims[wire] for wire in wires)
    if target.shape[-1:] != (levels,) or len(target.shape) > 2 or not target.size:
        raise InvalidValueError(
            f"{role} must have shape ({show(levels)},), or (targets, {show(levels)}) for several, got "
            f"{target.shape}"
        )
    shape = target.shape[:-1]
    if isinstance(target, Symbolic):
        parts = [part for pair in complex_entries(target) for part in pair]
        terms = tuple(Term(part, 0, number) for number, part in enumerate(parts))
        values = Readout("values", size=len(terms), body=(Observe(0, terms),))
        state = Readout("state") if wires == tuple(range(circuit.num_wires)) else Readout("density", wires)
        return SymbolicFidelity("fidelity", (state, values), shape, wires=wires, levels=levels)
    given, squares, tolerance = vectors_and_squares(role, target, levels, np.complex128, batch=True)
    targets = normalized(role, given, np.sqrt(squares), max(tolerance, norm_tolerance(options.dtype)))
    readouts = tuple(Readout("fidelity", wires, target=each) for each in targets.reshape(-1, levels))
    single = Result("fidelity", readouts[:1], ())
    return Stacked("fidelity", readouts, shape, item=single, axes=shape) if shape else single


def _snapshot(name: str, circuit: Circuit, lowered: Lowered, options: Options) -> Result:
    names = [each for each, _, _ in lowered.snapshots]
    if name not in names:
        known = f"it has {show(names)}" if names else "add one with circuit.snapshot(name, output)"
        raise InvalidValueError(f"snapshot: the circuit takes no snapshot {name!r}; {known}")
    _, output, loop_counts = lowered.snapshots[names.index(name)]
    if math.prod(loop_counts) > _MOST_SNAPSHOTS:
        raise InvalidValueError(
            f"snapshot: {name!r} is taken {math.prod(loop_counts):,} times, and the limit is "
            f"{_MOST_SNAPSHOTS:,}; put an inner loop between one snapshot and the next"
        )
    return snapshot_result(_lower_output(output, circuit, lowered, options), names.index(name), loop_counts)


def _observed(output: Output, circuit: Circuit, options: Options) -> Result:
    observables, dims = output._observables, circuit.dims
    shape = (len(observables),) if output._listed else ()
    parts = lower_observables(observables, dims, as_integrals=not output._shots)
    if output._name == "variance":
        # A constant does not change a variance, and a large one would only cost it digits.
        centred = tuple(map(without_constant, observables))
        bodies = (lower_observables([each], dims, as_integrals=True) for each in centred)
        readouts = (Readout("variance", size=1, body=body) for body in bodies)
        return Variances("variance", tuple(readouts), shape, observables=centred)
    is_drawn = output._shots or options.method == "trajectories"
    if output._error and (options.trajectories == 1 or not is_drawn):
        raise InvalidValueError(
            "expval: error=True needs at least 2 shots, or 2 trajectories, to estimate it from; "
            "an exact value has no error"
        )
    if output._shots:
        return lower_estimates(parts, shape, output, circuit)
    return Result(
        "expval", (Readout("expval", size=len(observables), body=parts),), shape, with_error=output._error
    )

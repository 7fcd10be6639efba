"""A tape as a hashable outline, which is compiled once, and the numbers that are bound on each call."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane import measurements
from scipy import sparse

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.ir.operations import Constant
from qcompile.pennylane import gates, observables
from qcompile.pennylane.gates import Form
from qcompile.pennylane.observables import Tree
from qcompile.pennylane.trained import Amplitudes

_ON_WIRES = {
    measurements.StateMP: "state",
    measurements.DensityMatrixMP: "density_matrix",
    measurements.ProbabilityMP: "probabilities",
    measurements.PurityMP: "purity",
}
_OF_OBSERVABLES = {measurements.ExpectationMP: "expval", measurements.VarianceMP: "variance"}
OUTPUTS = _ON_WIRES | _OF_OBSERVABLES
CONSTANT_PREPARATION = "StatePrep"
PREPARATIONS = (qml.StatePrep, Amplitudes)


class Request(NamedTuple):
    """An output of qcompile, by the name of its function."""

    name: str
    wires: tuple[Hashable, ...] = ()
    tree: Tree | None = None
    shots: int | None = None
    target: Constant | None = None
    slots: int = 0
    """How many of the tape's parameters the target stands for."""


class Outline(NamedTuple):
    forms: tuple[Form, ...]
    requests: tuple[Request, ...]
    broadcast: tuple[int, ...]
    """The parameters that have a value for each row."""


class Job(NamedTuple):
    """An outline with the numbers of one call, which are in the order of the tape's parameters."""

    outline: Outline
    shared: Array
    by_row: Array | None
    preparation: Any
    """The StatePrep that starts the tape, if there is one."""


def split_operations(operations: Sequence[Any], values: list[Any]) -> tuple[list[Form], Any]:
    """Their forms, and the StatePrep that starts them, if there is one."""
    if not (operations and isinstance(first := operations[0], PREPARATIONS)):
        return [gates.split(operation, values) for operation in operations], None
    values += [0.0] * len(first.data)
    rest = [gates.split(operation, values) for operation in operations[1:]]
    kind = Amplitudes if isinstance(first, Amplitudes) else CONSTANT_PREPARATION
    return [Form(kind, first.wires.labels, len(first.data)), *rest], first


def request_for(measurement: Any, values: list[Any]) -> Request:
    kind, observable = type(measurement), measurement.obs
    if kind in _ON_WIRES:
        if observable is not None and observable.diagonalizing_gates():
            raise InvalidValueError(f"the measurement {measurement} needs the device's preprocessing")
        data = getattr(observable, "data", ())
        values += [0.0] * len(data)
        return Request(_ON_WIRES[kind], measurement.wires.labels, slots=len(data))
    if kind not in _OF_OBSERVABLES:
        raise InvalidValueError(f"the measurement {measurement} is not supported without shots")
    if observable is None:
        tree = observables.of_matrix(sparse.diags(1.0 * measurement.eigvals()), measurement.wires)
    elif isinstance(observable, qml.Projector) and kind is measurements.ExpectationMP:
        # As Pauli words, it would have at least 2^n terms.
        values.append(0.0)
        return Request("fidelity", observable.wires.labels, target=_projected(observable), slots=1)
    else:
        tree = observables.split(observable, values)
    return Request(_OF_OBSERVABLES[kind], tree=tree)


def _projected(projector: Any) -> Constant:
    state, wires = np.asarray(projector.data[0]), projector.wires
    if len(state) > len(wires):
        return Constant(state)
    target = np.zeros((2,) * len(wires))
    target[tuple(state.astype(int))] = 1
    return Constant(target.ravel())


def exact_job(tape: Any) -> Job:
    values: list[Any] = []
    forms, preparation = split_operations(tape.operations, values)
    return job_of(forms, [request_for(each, values) for each in tape.measurements], values, preparation)


def job_of(forms: Sequence[Form], requests: Sequence[Request], values: list[Any], preparation: Any) -> Job:
    broadcast = tuple(slot for slot, value in enumerate(values) if getattr(value, "ndim", 0))
    by_row = None
    if broadcast:
        by_row = _real([values[slot] for slot in broadcast]).T
        values = [0.0 if getattr(value, "ndim", 0) else value for value in values]
    return Job(Outline(tuple(forms), tuple(requests), broadcast), _real(values), by_row, preparation)


def _real(values: list[Any]) -> Array:
    try:
        array = np.array(values)
    except ValueError:
        raise InvalidValueError("the broadcast parameters of a tape must all have one length") from None
    if array.dtype.kind == "c" and array.imag.any():
        raise InvalidValueError(f"an angle must be real, got {array[array.imag != 0][0]}")
    return array.real


def labels_of(outline: Outline) -> Iterator[Hashable]:
    """Every wire that it names, in order, with repeats."""
    for form in outline.forms:
        yield from form.labels
    for request in outline.requests:
        yield from request.wires
        for node in request.tree.nodes() if request.tree else ():
            yield from node.wires


def constant_slots(outline: Outline) -> dict[int, str]:
    """What each parameter belongs to that is not an angle or a coefficient, and so has no derivative."""
    owners: list[str | None] = []
    for form in outline.forms:
        owners += [form.kind if isinstance(form.kind, str) else None] * form.slots
    for request in outline.requests:
        owners += ["an observable's matrix"] * request.slots
        for node in request.tree.nodes() if request.tree else ():
            owner = "an observable's matrix" if node.kind == "matrix" else "a complex coefficient"
            owners += [None if node.constant is None else owner] * node.slots
    return {slot: owner for slot, owner in enumerate(owners) if owner}

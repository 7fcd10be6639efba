"""PennyLane's parameter shift, corrected where it would go wrong before the device sees a tape."""

from contextlib import suppress
from copy import copy
from functools import cache
from typing import Any

import pennylane as qml
from pennylane.exceptions import ParameterFrequenciesUndefinedError
from pennylane.gradients import generate_shift_rule, param_shift
from pennylane.transforms.core import Transform

from qcompile.pennylane.decomposition import Matrices, decompose
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.exponentials import hidden_parameters
from qcompile.pennylane.frameworks import is_traced
from qcompile.pennylane.gates import EXCITATIONS, has_only_angles
from qcompile.pennylane.higher_derivatives import refusing_second_derivatives
from qcompile.pennylane.trained_arrays import DECOMPOSED_ARRAYS


class _ParameterShift(Transform):  # type: ignore[misc]
    """This transform compares equal to PennyLane's, so that `get_best_diff_method` still names the method."""

    def __eq__(self, other: object) -> bool:
        return other is self or other is param_shift

    def __hash__(self) -> int:
        return hash(param_shift)


@cache
def corrected_parameter_shift(*, first_order: bool, is_torch: bool) -> Any:
    def expand(tape: Any, *arguments: Any, **options: Any) -> Any:
        tape = _with_shiftable_operations(tape, first_order)
        tapes, postprocess = param_shift.expand_transform(tape, *arguments, **options)
        if first_order and is_torch:
            return tapes, refusing_second_derivatives(tapes, postprocess)
        return tapes, postprocess

    return _ParameterShift(_shifted, expand_transform=expand, final_transform=True)


def _shifted(tape: Any, *arguments: Any, **options: Any) -> Any:
    if any(isinstance(each, qml.measurements.PurityMP) for each in tape.measurements):
        raise UnsupportedError(
            "the parameter shift does not hold for a purity; leave diff_method at its default"
        )
    if _trains_before_postselection(tape):
        raise UnsupportedError(
            "the parameter shift does not hold for a gate before a postselection; differentiate without "
            "shots, and leave diff_method at its default"
        )
    if tape.shots:
        options.setdefault("fallback_fn", _refuse_finite_differences)
    operations = list(map(_with_shift_rule, tape.operations))
    tape = tape.copy(operations=operations, trainable_params=tape.trainable_params)
    return param_shift.tape_transform(tape, *arguments, **options)


def _trains_before_postselection(tape: Any) -> bool:
    """The result is then a quotient, which the shift rules do not cover."""
    first = min((tape.par_info[index]["op_idx"] for index in tape.trainable_params), default=len(tape))
    return any(
        isinstance(each, qml.Projector) or getattr(each, "postselect", None) is not None
        for each in tape.operations[first:]
    )


def _lacks_shift_rule(operation: Any) -> bool:
    """Whether PennyLane would fall back on finite differences."""
    return bool(getattr(operation, "grad_method", None) == "F")


def _refuse_finite_differences(tape: Any, argnum: Any = None) -> Any:
    owners = [tape.par_info[index]["op"] for index in tape.trainable_params]
    names = sorted({each.name for each in owners if _lacks_shift_rule(each)})
    raise UnsupportedError(
        f"there is no shift rule for {' or '.join(names)}, and finite differences would magnify the shot "
        "noise; differentiate without shots, or mark its parameters as not trainable"
    )


def _with_shift_rule(operation: Any) -> Any:
    """Give a shift rule to a conditional gate or a controlled rotation, for which PennyLane finds none."""
    if not (isinstance(operation, qml.ops.Conditional) or _is_controlled_rotation(operation)):
        return operation
    operation = copy(operation)
    with suppress(ParameterFrequenciesUndefinedError):  # the operation then stays without a rule
        # A global phase has no frequency, and any rule gives its derivative of zero.
        rules = [generate_shift_rule(tuple(each) or (1,)) for each in _frequencies(operation)]
        operation.grad_recipe = [[[weight, 1, shift] for weight, shift in rule] for rule in rules]
    return operation


def _frequencies(operation: Any) -> Any:
    if isinstance(operation, qml.ops.Conditional):  # unlike a control, a condition adds no frequency
        return _frequencies(operation.base) if operation.data else []
    if _is_controlled_rotation(operation):
        return [(0.5, 1.0)] * len(operation.data)
    return operation.parameter_frequencies


def _is_controlled_rotation(operation: Any) -> bool:
    """Whether the operation is one of the controlled rotations whose frequencies PennyLane fails to find."""
    kinds = (qml.PauliRot, qml.MultiRZ, qml.Rot, qml.U2, qml.U3, *EXCITATIONS)
    return isinstance(operation, qml.ops.Controlled) and isinstance(operation.base, kinds)


def _with_shiftable_operations(tape: Any, first_order: bool) -> Any:
    if not any(map(_needs_decomposing, tape.operations)):
        return tape
    matrices: Matrices = "linearized" if first_order else "decomposed"
    operations = []
    for each in tape.operations:
        operations += decompose([each], is_traced, matrices) if _needs_decomposing(each) else [each]
    tape = tape.copy(operations=operations)
    tape.trainable_params = qml.math.get_trainable_indices(tape.get_parameters(trainable_only=False))
    return tape


def _needs_decomposing(operation: Any) -> bool:
    """Whether the operation holds an `Exp`, or a trained value that PennyLane would miss or mishandle."""
    if has_only_angles(operation.base if isinstance(operation, qml.ops.Conditional) else operation):
        return False
    if isinstance(operation, qml.ops.Evolution):
        return bool(operation.base.data)  # PennyLane cannot shift the time if there are coefficients
    if isinstance(operation, qml.ops.Exp) or any(map(is_traced, hidden_parameters(operation))):
        return True
    kinds = (qml.ops.SymbolicOp, qml.ops.Prod, qml.StatePrep, *DECOMPOSED_ARRAYS)
    if any(map(is_traced, operation.data)):
        return isinstance(operation, kinds) or (_lacks_shift_rule(operation) and operation.has_decomposition)
    if isinstance(operation, qml.ops.Prod):
        return any(map(_needs_decomposing, operation.operands))
    return isinstance(operation, qml.ops.SymbolicOp) and _needs_decomposing(operation.base)

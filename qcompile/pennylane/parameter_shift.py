"""PennyLane's parameter shift, where it would go wrong before the device sees a tape."""

from functools import cache
from typing import Any

import pennylane as qml

from qcompile.pennylane.decomposition import decomposed
from qcompile.pennylane.higher_derivatives import refusing_second_derivatives
from qcompile.pennylane.trained import DECOMPOSED_ARRAYS, is_traced


def needs_decomposing(operation: Any) -> bool:
    """Whether it holds an `Exp`, a trained exponent, or a trained state or matrix."""
    if isinstance(operation, qml.ops.Exp) or (isinstance(operation, qml.ops.Pow) and is_traced(operation.z)):
        return True
    if isinstance(operation, qml.ops.Conditional):  # the device defers it first
        return False
    if isinstance(operation, qml.ops.SymbolicOp):
        return needs_decomposing(operation.base)
    if isinstance(operation, qml.ops.Prod):
        return any(map(needs_decomposing, operation.operands))
    return isinstance(operation, (qml.StatePrep, *DECOMPOSED_ARRAYS)) and is_traced(operation.data[0])


@cache
def parameter_shift(first_order: bool, is_torch: bool) -> Any:
    """The gradient transform, which starts with the device's decomposition of those operations."""
    original = qml.gradients.param_shift

    def expand(tape: Any, *arguments: Any, **options: Any) -> Any:
        tapes, postprocess = original.expand_transform(_rewritten(tape, first_order), *arguments, **options)
        if first_order and is_torch:
            return tapes, refusing_second_derivatives(tapes, postprocess)
        return tapes, postprocess

    return qml.transform(original.tape_transform, expand_transform=expand, final_transform=True)


def _rewritten(tape: Any, first_order: bool) -> Any:
    if not any(map(needs_decomposing, tape.operations)):
        return tape
    operations = []
    for each in tape.operations:
        if needs_decomposing(each):
            operations += decomposed([each], is_traced, first_order=first_order)
        else:
            operations.append(each)
    tape = tape.copy(operations=operations)
    tape.trainable_params = qml.math.get_trainable_indices(tape.get_parameters(trainable_only=False))
    return tape

"""Decide whether the rows of a broadcast tape run as one batch, or need a tape each."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import pennylane as qml

from qcompile.pennylane.gates import has_only_angles
from qcompile.pennylane.sampling import SHADOWS
from qcompile.pennylane.structure import PREPARATIONS

Expansion: TypeAlias = tuple[Sequence[Any], Callable[[Sequence[Any]], Any]]
"""The tapes that replace a tape, and the function that makes its result from theirs."""


def expand_rows(tape: Any, config: Any) -> Expansion:
    """Keep the rows in one tape, unless PennyLane then has no way to take their results or derivatives."""
    broadcast = list(filter(_is_broadcast, tape.operations))
    if not broadcast:
        return [tape], itemgetter(0)
    if has_broadcast_matrix(tape) or any(isinstance(each, SHADOWS) for each in tape.measurements):
        return _tape_for_each_row(tape)
    rows_are_trained = config.gradient_method == "adjoint" and any(
        qml.math.ndim(value) and qml.math.requires_grad(value) for each in broadcast for value in each.data
    )
    if not rows_are_trained or (config.use_device_jacobian_product and config.interface.value == "autograd"):
        return [tape], itemgetter(0)
    if config.use_device_jacobian_product and config.interface.value == "torch":
        return _broadcast_all_trained(tape)
    return _tape_for_each_row(tape)


def has_broadcast_matrix(tape: Any) -> bool:
    """A matrix is a constant of the program, so each row of a broadcast matrix needs its own tape."""
    return any(
        not has_only_angles(each) and not isinstance(each, PREPARATIONS) and _is_broadcast(each)
        for each in tape.operations
    )


def _is_broadcast(operation: Any) -> bool:
    # `batch_size` takes longer than a small simulation, so operations with only scalars are ruled out first.
    return any(getattr(value, "ndim", 0) for value in operation.data) and operation.batch_size is not None


def _tape_for_each_row(tape: Any) -> Expansion:
    expansion: Expansion = qml.transforms.broadcast_expand(tape)
    return expansion


def _broadcast_all_trained(tape: Any) -> Expansion:
    """PennyLane stacks the gradients for PyTorch, so every trained parameter needs a value for each row."""
    values = tape.get_parameters(trainable_only=False)
    trained = sorted(qml.math.get_trainable_indices(values))
    if trained[-1] >= sum(len(operation.data) for operation in tape.operations):
        return _tape_for_each_row(tape)  # an observable's coefficient is trained, and cannot be broadcast
    expanded = [values[index].expand(tape.batch_size) for index in trained]
    return [tape.bind_new_parameters(expanded, trained)], itemgetter(0)

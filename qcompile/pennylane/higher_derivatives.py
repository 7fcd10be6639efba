"""Detect higher derivatives, because PennyLane silently takes those beyond `max_diff` as zero."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pennylane as qml
from autograd.tracer import Box

from qcompile.pennylane.errors import UnsupportedError


def nesting_depth(values: Iterable[Any]) -> int:
    """How many derivatives Autograd or JAX is taking at once. Each derivative wraps a value once more."""
    deepest = 0
    for value in values:
        depth = 0
        while isinstance(value, Box) or hasattr(value, "primal"):
            value = value._value if isinstance(value, Box) else value.primal
            depth += 1
        deepest = max(deepest, depth)
    return deepest


def refusing_second_derivatives(
    tapes: Sequence[Any], postprocess: Callable[[Any], Any]
) -> Callable[[Any], Any]:
    """Wrap a transform's postprocessing, so that a second derivative of its results raises in PyTorch."""

    def guard_and_postprocess(results: Sequence[Any]) -> Any:
        for tape, result in zip(tapes, results, strict=True):
            _guard(tape, result)
        return postprocess(results)

    return guard_and_postprocess


def _guard(tape: Any, result: Any) -> None:
    """Make PyTorch raise if the gradient of the tape's result is differentiated.

    PyTorch does not announce a second derivative. So a gradient that keeps its graph gets a term that is
    zero and depends on the parameters and the cotangents, and a backward pass through that term raises.
    """
    import torch

    def add_term(gradients: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...] | None:
        if not torch.is_grad_enabled():  # in a backward pass, only create_graph=True enables it
            return None
        inputs = [*parameters, *(each for each in cotangents if each is not None)]
        zero: Any = sum(0 * value.real.sum() for value in inputs)
        zero.register_hook(_refuse)
        return tuple(each if each is None else each + zero.to(each.dtype) for each in gradients)

    parameters = list(filter(qml.math.requires_grad, tape.get_parameters(trainable_only=False)))
    if not parameters:
        return
    tensors = [each for each in qml.pytrees.flatten(result)[0] if getattr(each, "grad_fn", None)]
    for node in {tensor.grad_fn for tensor in tensors}:
        node.register_hook(add_term)


def _refuse(_: Any) -> None:
    raise UnsupportedError(
        "a second derivative on qcompile.qubit under PyTorch needs max_diff=2 on the QNode"
    )

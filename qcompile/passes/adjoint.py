"""Derive the backward program from the forward one."""

from dataclasses import replace

from qcompile.ir.module import Loop, Module, Node, Sweep
from qcompile.ir.transform import is_lossy, operations


def adjoint(module: Module, *, to_start: bool = False) -> Module:
    """Reverse a module that has no kernels yet. Without `to_start`, stop at the first trained gate."""
    body = _reversed(module.body)
    return replace(module, body=body if to_start else _without_untrained_tail(body), adjoint=True)


def _reversed(body: tuple[Node, ...]) -> tuple[Node, ...]:
    return tuple(
        replace(node, body=_reversed(node.body)) if isinstance(node, Loop | Sweep) else node
        for node in reversed(body)
    )


def _without_untrained_tail(body: tuple[Node, ...]) -> tuple[Node, ...]:
    end = len(body)
    while end and not any(operation.trained for operation in operations([body[end - 1]])):
        end -= 1
    # A sweep with a linear map stays whole, since the backward pass replays it from its start.
    if end and isinstance(last := body[end - 1], Sweep) and not is_lossy(last):
        return (*body[: end - 1], replace(last, body=_without_untrained_tail(last.body)))
    return body[:end]

"""Derive the adjoint module, which is the backward pass, from the forward one."""

from dataclasses import replace

from qcompile.ir.module import Loop, Module, Node, Snapshot, Sweep
from qcompile.ir.operations import Operation
from qcompile.ir.request import Request
from qcompile.ir.transform import is_lossy, walk


def adjoint(module: Module, request: Request) -> Module:
    """Reverse a module that has no kernels yet."""
    body = _reversed(module.body)
    if request.derivative != "by start":  # nothing is learnt from undoing what precedes every trained gate
        body = _without_untrained_tail(body)
    return replace(module, body=body, adjoint=True)


def _reversed(body: tuple[Node, ...]) -> tuple[Node, ...]:
    return tuple(
        replace(node, body=_reversed(node.body)) if isinstance(node, Loop | Sweep) else node
        for node in reversed(body)
    )


def _is_needed(node: Node) -> bool:
    return isinstance(node, Snapshot) or (isinstance(node, Operation) and node.trained)


def _without_untrained_tail(body: tuple[Node, ...]) -> tuple[Node, ...]:
    end = len(body)
    while end and not any(map(_is_needed, walk([body[end - 1]]))):
        end -= 1
    # A sweep with a linear map stays whole, since the backward pass replays it from its start.
    if end and isinstance(last := body[end - 1], Sweep) and not is_lossy(last):
        return (*body[: end - 1], replace(last, body=_without_untrained_tail(last.body)))
    return body[:end]

"""Route a backward sweep that holds linear maps, which cannot be undone.

Such a sweep starts from a checkpoint of its input. On each tile it runs forward again and keeps the tile from
before a map, in a stack of buffers. On the way back, the kernel that starts with that map loads ψ from there.
Where nothing is trained between two maps, nothing is kept, and the kernels work on λ alone.
"""

from dataclasses import replace

from qcompile.backends.common.addressing import Stop, Tiling
from qcompile.ir.module import Kernel, Sweep
from qcompile.ir.operations import Linear


def starts_with_map(kernel: Kernel) -> bool:
    return bool(kernel.body) and isinstance(kernel.body[0], Linear)


def _needing_state(backward: list[Kernel]) -> list[bool]:
    """Which kernels must carry ψ: towards a trained operation, or to leave the sweep's input behind."""
    needs, ahead = [], True
    for kernel in reversed(backward):
        ahead = ahead or any(operation.trained for operation in kernel.body)
        needs.append(ahead)
        ahead = ahead and not starts_with_map(kernel)
    return needs[::-1]


def route_with_replay(sweep: Sweep, tiling: Tiling) -> list[Stop]:
    backward = [node for node in sweep.body if isinstance(node, Kernel)]
    if starts_with_map(backward[0]) and _needing_state(backward)[0]:
        backward.insert(
            0, Kernel((), ())
        )  # a kernel has one address for ψ and λ, so this moves λ to its buffer
    needs = _needing_state(backward)
    restores = [needed and starts_with_map(kernel) for kernel, needed in zip(backward, needs, strict=True)]

    forward: list[tuple[Kernel, int]] = []  # each with the buffer that it fills
    level = 0
    for kernel, restore in zip(backward[::-1], restores[::-1], strict=True):
        if (gates := kernel.body[restore:]) or not forward:
            forward.append((Kernel(kernel.slots, gates[::-1]), level))
        if restore:
            level += 1
            forward.append((Kernel(kernel.slots, kernel.body[:1]), level))
    stops, before = list[Stop](), 0
    for kernel, after in forward:
        if needs[0] or after < level:
            source = tiling.in_buffer if stops else tiling.in_state
            stops.append(
                Stop(kernel, source, bool(stops), tiling.in_buffer, True, before, after, replayed=True)
            )
        before = after
    if needs[0]:
        stops[-1] = stops[-1]._replace(target=tiling.in_state, buffered_target=False)

    route = tiling.route(replace(sweep, body=tuple(backward)), buffered=True)
    for stop, needed, restore in zip(route, needs, restores, strict=True):
        level -= restore
        stops.append(
            stop._replace(source_level=level, target_level=level) if needed else stop._replace(alone=True)
        )
    return stops

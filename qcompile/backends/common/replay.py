"""Route a backward sweep that holds linear maps, which cannot be undone.

Such a sweep starts from a checkpoint of its input. It *replays* each tile: it runs forward again, and keeps
the tile from before each map in a stack of buffers. On the way back, the kernel that starts with that map
loads ψ from there. Where nothing is trained between two maps, nothing is kept, and the kernels use λ only.
"""

from dataclasses import replace

from qcompile.backends.common.addressing import KernelCall, Tiling
from qcompile.ir.module import Kernel, Sweep
from qcompile.ir.operations import LinearMap, Tangent


def starts_with_map(kernel: Kernel) -> bool:
    return bool(kernel.body) and isinstance(kernel.body[0], LinearMap)


def route_with_replay(sweep: Sweep, tiling: Tiling) -> list[KernelCall]:
    kernels = [node for node in sweep.body if isinstance(node, Kernel)]
    if starts_with_map(kernels[0]) and _need_state(kernels)[0]:
        # A kernel has one address for ψ and λ, so an empty one first moves λ to its buffer.
        kernels.insert(0, Kernel((), ()))
    need_state = _need_state(kernels)
    restores = [needs and starts_with_map(kernel) for kernel, needs in zip(kernels, need_state, strict=True)]
    calls = _replay(kernels, restores, tiling, to_the_end=need_state[0])
    buffer = restores.count(True)
    route = tiling.route(replace(sweep, body=tuple(kernels)), buffered=True)
    for call, needs, restores_state in zip(route, need_state, restores, strict=True):
        if restores_state:
            buffer -= 1
        if needs:
            calls.append(call._replace(source_buffer=buffer, target_buffer=buffer))
        else:
            calls.append(call._replace(cotangent_only=True))
    return calls


def _need_state(kernels: list[Kernel]) -> list[bool]:
    """Which backward kernels must carry ψ: towards a trained operation, or to leave the sweep's input.

    So must those with a `Tangent`, since it acts on λ in another way than on ψ.
    """
    needs, is_needed_later = [], True
    for kernel in reversed(kernels):
        is_needed = is_needed_later or any(each.trained or isinstance(each, Tangent) for each in kernel.body)
        needs.append(is_needed)
        is_needed_later = is_needed and not starts_with_map(kernel)
    return needs[::-1]


def _replay(
    kernels: list[Kernel], restores: list[bool], tiling: Tiling, *, to_the_end: bool
) -> list[KernelCall]:
    """Run the backward kernels' operations forward. A map that restores ψ stores to the next buffer."""
    forward: list[tuple[Kernel, int]] = []  # each with the buffer that it fills
    buffer = 0
    for kernel, restores_state in zip(kernels[::-1], restores[::-1], strict=True):
        gates = kernel.body[1:] if restores_state else kernel.body
        if gates or not forward:
            forward.append((Kernel(kernel.slots, gates[::-1]), buffer))
        if restores_state:
            buffer += 1
            forward.append((Kernel(kernel.slots, kernel.body[:1]), buffer))
    calls: list[KernelCall] = []
    source_buffer = 0
    for kernel, target_buffer in forward:
        if to_the_end or target_buffer < buffer:
            source = tiling.in_buffer if calls else tiling.in_state
            call = KernelCall(
                kernel, source, bool(calls), tiling.in_buffer, True, source_buffer, target_buffer
            )
            calls.append(call._replace(replayed=True))
        source_buffer = target_buffer
    if to_the_end:
        calls[-1] = calls[-1]._replace(target=tiling.in_state, buffered_target=False)
    return calls

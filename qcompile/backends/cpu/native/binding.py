"""The binder's two routines, as the CPU's driver calls them."""

from qcompile.backends.common.native.binder import bind_sweep, collect_sweep
from qcompile.backends.common.native.primitives import Pointer, call, inlined


@inlined
def _call_by_address(address: int, frame: Pointer, binding: Pointer, action: int) -> None:
    call(address, (frame, binding, action))


def bind(frame: Pointer, sweep: Pointer, tile: int) -> None:
    bind_sweep(_call_by_address, frame, sweep, tile)


def collect(frame: Pointer, sweep: Pointer, tile: int) -> None:
    collect_sweep(_call_by_address, frame, sweep, tile)

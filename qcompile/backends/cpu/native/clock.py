"""Tell a profiler when a sweep starts and ends."""

from qcompile.backends.common.native.primitives import Pointer, call
from qcompile.backends.common.native.records import FRAME


def stamp(frame: Pointer, callback: Pointer, sweep: int) -> None:
    if frame[FRAME.member] == 0:  # the barrier before this call has waited for the others
        call(callback[0], (sweep,))

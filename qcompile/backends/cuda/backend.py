"""The back end for an NVIDIA GPU."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from qcompile._support.arrays import Array
from qcompile._support.errors import DeviceError
from qcompile.backends.backend import Backend, TierCosts
from qcompile.backends.common.execution import Executor
from qcompile.backends.common.plan import state_arrays
from qcompile.backends.common.schedule import Schedule
from qcompile.backends.cuda import compiler, driver, foreign
from qcompile.backends.cuda.arrays import DeviceArray
from qcompile.backends.cuda.encoding import encode
from qcompile.backends.cuda.execution import DeviceExecutor, norms
from qcompile.codegen.cuda.limits import Card, general_limits, straight_limits
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import Limits, Tier
from qcompile.ir.module import Module
from qcompile.ir.request import Request


def card() -> Card:
    """The card to compile for. Code can be shown without one."""
    try:
        return driver.gpu().card
    except DeviceError:
        return Card()


class CudaBackend(Backend):
    # Methods estimate the time of a CPU. The driver's assembler takes most of the time for each operation.
    tier_costs = TierCosts(0.02, 5e-7, pass_seconds=0.03, kernel_seconds=0.0, skips_passes=False)
    has_own_memory = True

    def check_available(self) -> None:
        driver.gpu()

    def limits(self, module: Module, real_bytes: int, request: Request, tier: Tier, ranks: int = 1) -> Limits:
        # A gradient of a variance has three states, but no sweep works on more than two.
        states = min(len(state_arrays(module, request)), 2)
        if tier == "general":
            return general_limits(real_bytes, states)
        return straight_limits(
            card(), Geometry(module).amplitudes << len(request.tangents), real_bytes, states
        )

    def require_memory(self, size: int, purpose: str, advice: str) -> None:
        with driver.gpu() as gpu:
            gpu.require(size, purpose, advice)

    def load(self, schedule: Schedule) -> Executor:
        return DeviceExecutor(encode(schedule, card()))

    def source(self, schedules: Sequence[Schedule], kind: str) -> str:
        kernels = dict.fromkeys(
            launch.kernel for each in schedules for launch in encode(each, card()).launches
        )
        return "\n".join(compiler.ptx(kernel) for kernel in kernels if not isinstance(kernel, str))

    def adopt(self, role: str, value: Any) -> Any:
        return foreign.adopt(role, value)

    def on_stream(self, handle: int) -> AbstractContextManager[None]:
        return driver.on_stream(handle)

    def to_device(self, array: Any) -> DeviceArray:
        return DeviceArray.upload(array)

    def norms(self, states: Any) -> Array:
        return norms(states)

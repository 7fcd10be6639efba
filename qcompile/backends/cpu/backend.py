"""The back end for the cores of one machine."""

from collections.abc import Sequence
from dataclasses import replace

from qcompile._support.memory import require
from qcompile.backends.backend import Backend
from qcompile.backends.common.execution import Executor
from qcompile.backends.common.schedule import Schedule
from qcompile.backends.cpu.encoding import encode
from qcompile.backends.cpu.execution import CpuExecutor
from qcompile.codegen.cpu.host import Host, host, limits_for
from qcompile.codegen.cpu.library import kernel_source
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import Limits, Tier
from qcompile.ir.module import Module
from qcompile.ir.request import Request


class CpuBackend(Backend):
    @property
    def host(self) -> Host:
        """The machine to compile for."""
        return host()

    def limits(self, module: Module, real_bytes: int, request: Request, tier: Tier, ranks: int = 1) -> Limits:
        limits = limits_for(self.host, Geometry(module).amplitudes // ranks, real_bytes, request)
        return replace(limits, is_general=tier == "general")

    def require_memory(self, size: int, purpose: str, advice: str) -> None:
        require(size, purpose, advice)

    def load(self, schedule: Schedule) -> Executor:
        return CpuExecutor(encode(schedule), self.threads or self.host.cores)

    def source(self, schedules: Sequence[Schedule], kind: str) -> str:
        shapes = enumerate(dict.fromkeys(shape for each in schedules for shape in each.kernel_shapes()))
        return "\n".join(kernel_source(shape, f"{shape.mode}_{number}", kind) for number, shape in shapes)

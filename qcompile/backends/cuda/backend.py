"""The back end for an NVIDIA GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qcompile._support.states import check_state_shape
from qcompile._support.validation import INITIAL_STATE
from qcompile.backends.backend import Backend, DeviceStates
from qcompile.backends.common.execution import Executor
from qcompile.backends.common.plan import state_arrays
from qcompile.backends.common.schedule import Schedule
from qcompile.backends.cuda import compiler, driver
from qcompile.backends.cuda.arrays import DeviceArray
from qcompile.backends.cuda.encoding import encode
from qcompile.backends.cuda.execution import DeviceExecutor, norms
from qcompile.codegen.cuda.calling import SweepShape, cuda_limits
from qcompile.ir.limits import Limits
from qcompile.ir.module import Module
from qcompile.ir.request import Request


class CudaBackend(Backend):
    def check_available(self) -> None:
        driver.gpu()

    def limits(self, module: Module, real_bytes: int, request: Request, ranks: int = 1) -> Limits:
        # A gradient of a variance has three states, but no sweep works on more than two.
        return cuda_limits(real_bytes, states=min(len(state_arrays(module, request)), 2))

    def require_memory(self, size: int, purpose: str, advice: str) -> None:
        with driver.gpu() as gpu:
            gpu.require(size, purpose, advice)

    def load(self, schedule: Schedule) -> Executor:
        return DeviceExecutor(encode(schedule))

    def source(self, schedules: Sequence[Schedule], kind: str) -> str:
        kernels = dict.fromkeys(launch.kernel for each in schedules for launch in encode(each).launches)
        return "\n".join(compiler.ptx(kernel) for kernel in kernels if isinstance(kernel, SweepShape))

    def device_states(self, value: Any, length: int, dtype: np.dtype[Any]) -> DeviceStates:
        states = DeviceArray.from_interface(value, dtype)
        check_state_shape(INITIAL_STATE, states.shape, length, batch=True)
        return DeviceStates(states, norms(states))

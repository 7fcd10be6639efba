"""Take a lowered module through the passes and the back end, each step when it is first needed."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from qcompile._support.interrupts import compiling
from qcompile._support.memory import require
from qcompile.backends.common.checkpoints import FEWEST_COPIES
from qcompile.backends.common.execution import Array, CpuExecutor, Executor, result_bytes
from qcompile.backends.common.plan import state_arrays
from qcompile.backends.cpu.encoding import NativePlan, encode
from qcompile.backends.mpi.exchanges import Courier
from qcompile.backends.mpi.execution import SpreadExecutor
from qcompile.codegen.cpu.host import host, limits_for
from qcompile.codegen.cuda.calling import cuda_limits
from qcompile.codegen.placement import Placer
from qcompile.codegen.shapes import KernelShape
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import Limits
from qcompile.ir.module import Kernel, Module, Sweep
from qcompile.ir.transform import sections, walk
from qcompile.methods.choice import Form, choose_form
from qcompile.methods.options import Options
from qcompile.passes import pipeline
from qcompile.passes.adjoint import adjoint
from qcompile.passes.deferral import purify
from qcompile.passes.distribution import can_distribute
from qcompile.passes.doubling import double_wires
from qcompile.passes.stages import Stage, split_stages

if TYPE_CHECKING:
    from qcompile.backends.cuda.encoding import DevicePlan

_Value = TypeVar("_Value")


class Purpose(NamedTuple):
    given_start: bool = False
    gradient: bool = False
    to_start: bool = False
    """Whether the gradient by the initial state is wanted."""


def _limits(module: Module, options: Options, purpose: Purpose, ranks: int = 1) -> Limits:
    if options.device == "cuda":
        return cuda_limits(
            options.real_bytes, paired=len(state_arrays(module, gradient=purpose.gradient)) > 1
        )
    machine, amplitudes = options.cluster.host if options.cluster else host(), Geometry(module).amplitudes
    return limits_for(machine, amplitudes // ranks, options.real_bytes, gradient=purpose.gradient)


class _Step(Generic[_Value]):
    """A property that is computed once, and timed.

    `functools.cached_property` holds a lock on Python 3.11, which a forked child could inherit held. A fork
    waits for the lock that is used here.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, owner: "Variant | Compilation", kind: Any = None) -> _Value:
        with compiling:
            known: dict[str, _Value] = vars(owner)
            if self._compute.__name__ not in known:  # another thread may have been first
                before, start = owner.seconds, time.perf_counter()
                known[self._compute.__name__] = self._compute(owner)
                owner.seconds = before + time.perf_counter() - start  # with any step that it had to run
            return known[self._compute.__name__]


class Variant:
    """A program for one purpose, up to the modules that work on a vector. Only histories have several."""

    def __init__(
        self, lowered: Module, options: Options, purpose: Purpose, constants: Mapping[int, Array]
    ) -> None:
        self.options, self.purpose = options, purpose
        self.seconds = 0.0
        self._lowered, self._constants = lowered, constants

    @_Step
    def simplified(self) -> Module:
        return pipeline.simplify(self._lowered, self.options.disabled)

    @_Step
    def form(self) -> Form:
        return choose_form(self.simplified, self.options, gradient=self.purpose.gradient)

    @_Step
    def unrolled(self) -> Module:
        limits = _limits(self.simplified, self.options, self.purpose)
        if self.form == "density":  # it outgrows a tile at half the wires
            limits = replace(limits, lanes=0, shared_tile=math.isqrt(limits.shared_tile << limits.lanes))
        return pipeline.unroll(self.simplified, limits, self.options.disabled)

    @_Step
    def stages(self) -> list[Stage]:
        return split_stages(self.unrolled)

    @_Step
    def parts(self) -> list["Compilation"]:
        match self.form:
            case "histories":
                modules = [stage.module for stage in self.stages]
            case "density":
                modules = [double_wires(self.unrolled)]
            case "purified":
                modules = [purify(self.unrolled)]
            case "vector":
                modules = [self.unrolled]
        *earlier, last = modules
        parts = [Compilation(module, self.options, self.purpose, {}) for module in earlier]
        return [*parts, Compilation(last, self.options, self.purpose, self._constants)]

    def require_state(self) -> None:
        """Refuse histories of too many wires before the work of cutting them into stages."""
        module = self.unrolled
        levels = [
            module.dims[x] for x in module.layout or range(len(module.dims)) if not module.bits >> x & 1
        ]
        size = 2 * self.options.real_bytes * math.prod(levels)
        if self.options.device == "cpu":
            require(size, f"a circuit on {len(levels)} wires", "each qubit less halves the size")

    def total_seconds(self) -> float:
        return self.seconds + sum(part.seconds for part in vars(self).get("parts", ()))


class Compilation:
    """From operations on a vector to an executor."""

    def __init__(
        self, module: Module, options: Options, purpose: Purpose, constants: Mapping[int, Array]
    ) -> None:
        self.module, self.options, self.purpose, self.constants = module, options, purpose, constants
        self.seconds = 0.0

    @_Step
    def ranks(self) -> int:
        """How many share the state. One that is too small to be cut up stays whole."""
        ranks = self.options.ranks
        return ranks if ranks > 1 and can_distribute(self.module, ranks) else 1

    @_Step
    def limits(self) -> Limits:
        return _limits(self.module, self.options, self.purpose, self.ranks)

    @_Step
    def optimized(self) -> Module:
        return pipeline.optimize(
            self.module, self.limits, self.options.disabled, gradient=self.purpose.gradient, ranks=self.ranks
        )

    @_Step
    def adjoint(self) -> Module:
        return adjoint(self.optimized, to_start=self.purpose.to_start)

    @_Step
    def placer(self) -> Placer:
        rank = self.options.cluster.rank if self.options.cluster and self.ranks > 1 else 0
        return Placer(Geometry(self.optimized, rank), self.options.real_bytes)

    def _schedule(self, module: Module) -> Module:
        return pipeline.schedule(
            module, self.limits, self.options.disabled, lambda *kernel: self.placer.place(*kernel).shape
        )

    @_Step
    def forward(self) -> Module:
        return self._schedule(self.optimized)

    @_Step
    def backward(self) -> Module:
        return self._schedule(self.adjoint)

    @_Step
    def device_plan(self) -> "DevicePlan":
        from qcompile.backends.cuda import encoding

        backward = self.backward if self.purpose.gradient else None
        return encoding.encode(self.forward, backward, self.placer, to_start=self.purpose.to_start)

    @_Step
    def executor(self) -> Executor:
        gradient = self.purpose.gradient
        states = self.state_bytes(), f"{'the gradient of ' * gradient}{self._subject()}", self._advice()
        result = (
            result_bytes(replace(self.module, ranks=self.ranks), self.options.real_bytes),
            "the result",
            "ask for fewer wires or shots",
        )
        if self.options.device == "cuda":
            from qcompile.backends.cuda import driver, execution

            with driver.gpu() as gpu:
                gpu.require(*states)
            require(*result)
            return execution.DeviceExecutor(self.device_plan, self.constants)
        cluster = self.options.cluster
        require(*states, cluster.neighbours if cluster else 1)
        require(*result)
        threads = self.options.threads or (cluster.threads if cluster else host().cores)
        if cluster and self.ranks > 1:
            courier = Courier(cluster, self.placer.geometry, self.options.real_bytes)
            return SpreadExecutor(self._native_plan(courier), threads, cluster, courier)
        return CpuExecutor(self._native_plan(None), threads, self.constants)

    def _native_plan(self, courier: Courier | None) -> NativePlan:
        backward = self.backward if self.purpose.gradient else None
        return encode(self.forward, backward, self.placer, to_start=self.purpose.to_start, courier=courier)

    def _subject(self) -> str:
        module = self.module
        wires = module.layout or range(len(module.dims))
        if module.doubled:
            bits = sum(module.bits >> wire & 1 for wire in wires)
            rows = sum(wire < module.doubled for wire in wires) - bits
            return f"the density matrix of {rows} wires" + f" for each value of {bits} bits" * bool(bits)
        fresh = sum(module.fresh >> wire & 1 for wire in wires) * (module.start != "resumed")
        circuit = f"a circuit on {len(wires) - fresh} wires"
        if self.ranks > 1:
            return f"{circuit}, on each of {self.ranks} ranks,"
        return circuit + f" and {fresh} measurements or resets" * bool(fresh)

    def _advice(self) -> str:
        halving = "dtype='complex64' halves that, and " * (self.options.real_bytes == 8)
        if self.module.doubled:
            return f"{halving}method='trajectories' needs only a state vector"
        if self.options.cluster:
            return f"{halving}twice as many machines need half as much each"
        return f"{halving}each qubit less halves the size"

    def state_bytes(self) -> int:
        """The memory of the states that a call holds in this process, at the least."""
        states = len(state_arrays(self.module, gradient=self.purpose.gradient))
        states += (FEWEST_COPIES - 1) * (self.purpose.gradient and bool(self.module.doubled))
        return states * self.whole_state_bytes // self.ranks

    @_Step
    def whole_state_bytes(self) -> int:
        return 2 * self.options.real_bytes * Geometry(self.module).amplitudes

    def shapes(self) -> list[KernelShape]:
        shapes = (
            self.placer.place(kernel, sweep, paired).shape
            for module in ([self.forward, self.backward] if self.purpose.gradient else [self.forward])
            for body, paired in sections(module)
            for sweep in walk(body)
            if isinstance(sweep, Sweep)
            for kernel in sweep.body
            if isinstance(kernel, Kernel)
        )
        return list(dict.fromkeys(shapes))

"""Take a lowered module through the passes and the back end, each stage when it is first needed."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from qcompile.codegen.cpu.host import host, limits_for
from qcompile.codegen.placement import Placer
from qcompile.codegen.shapes import KernelShape
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import Limits
from qcompile.ir.module import Kernel, Module, Sweep
from qcompile.ir.transform import sections, walk
from qcompile.options import Options
from qcompile.passes import pipeline
from qcompile.passes.adjoint import adjoint
from qcompile.runtime.execution import Array, Executor, result_bytes
from qcompile.runtime.memory import require
from qcompile.runtime.plan import encode, state_arrays

_Value = TypeVar("_Value")


class Purpose(NamedTuple):
    given_start: bool = False
    gradient: bool = False
    to_start: bool = False
    """Whether the gradient by the initial state is wanted."""


class _Stage(Generic[_Value]):
    """A property that is computed once, and timed.

    `functools.cached_property` holds a lock on Python 3.11, which a forked child could inherit held. Two
    threads may both compute a stage here; the first result stands.
    """

    def __init__(self, compute: Callable[["Variant"], _Value]) -> None:
        self._compute = compute

    def __get__(self, variant: "Variant", owner: Any = None) -> _Value:
        before, start = variant.seconds, time.perf_counter()
        value: _Value = vars(variant).setdefault(self._compute.__name__, self._compute(variant))
        variant.seconds = before + time.perf_counter() - start  # this includes any stage that it had to run
        return value


class Variant:
    """A program compiled for one purpose."""

    def __init__(
        self, lowered: Module, options: Options, purpose: Purpose, constants: Mapping[int, Array]
    ) -> None:
        self.options, self.purpose = options, purpose
        self.seconds = 0.0
        self._lowered, self.constants = lowered, constants

    @_Stage
    def simplified(self) -> Module:
        return pipeline.simplify(self._lowered, self.options.disabled)

    @_Stage
    def limits(self) -> Limits:
        amplitudes = Geometry(self.simplified).amplitudes
        return limits_for(host(), amplitudes, self.options.real_bytes, gradient=self.purpose.gradient)

    @_Stage
    def optimized(self) -> Module:
        return pipeline.optimize(
            self.simplified, self.limits, self.options.disabled, gradient=self.purpose.gradient
        )

    @_Stage
    def adjoint(self) -> Module:
        return adjoint(self.optimized, to_start=self.purpose.to_start)

    @_Stage
    def placer(self) -> Placer:
        return Placer(Geometry(self.optimized), self.options.real_bytes)

    def _schedule(self, module: Module) -> Module:
        return pipeline.schedule(
            module, self.limits, self.options.disabled, lambda *kernel: self.placer.place(*kernel).shape
        )

    @_Stage
    def forward(self) -> Module:
        return self._schedule(self.optimized)

    @_Stage
    def backward(self) -> Module:
        return self._schedule(self.adjoint)

    @_Stage
    def executor(self) -> Executor:
        module, gradient = self.simplified, self.purpose.gradient
        subject = f"{'the gradient of ' * gradient}a circuit on {len(module.layout or module.dims)} wires"
        advice = "one qubit less halves that"
        if self.options.real_bytes == 8:
            advice += ", as does dtype='complex64'"
        require(self.state_bytes(), subject, advice)
        require(result_bytes(module, self.options.real_bytes), "the result", "ask for fewer wires or shots")
        plan = encode(
            self.forward, self.backward if gradient else None, self.placer, to_start=self.purpose.to_start
        )
        return Executor(plan, self.options.threads or host().cores, self.constants)

    def state_bytes(self) -> int:
        """The memory of the states that a call holds."""
        states = len(state_arrays(self.simplified, gradient=self.purpose.gradient))
        return states * 2 * self.options.real_bytes * Geometry(self.simplified).amplitudes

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

"""Take a lowered module through the passes and the back end, each stage when it is first needed."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from qcompile.codegen.cpu.host import host, limits_for
from qcompile.codegen.placement import Placer
from qcompile.codegen.shapes import KernelShape
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import Limits
from qcompile.ir.module import Kernel, Module
from qcompile.ir.transform import walk
from qcompile.options import Options
from qcompile.passes import pipeline
from qcompile.passes.adjoint import adjoint
from qcompile.runtime.execution import Executor, result_bytes
from qcompile.runtime.memory import require
from qcompile.runtime.plan import encode


class Variant:
    """A program compiled for one kind of start, with or without its backward pass."""

    def __init__(self, lowered: Module, options: Options, *, gradient: bool) -> None:
        self.options, self.gradient = options, gradient
        self.seconds = 0.0
        self._lowered = lowered
        self._executor: Executor | None = None

    @contextmanager
    def _timed(self) -> Iterator[None]:
        before, start = self.seconds, time.perf_counter()
        yield
        self.seconds = before + time.perf_counter() - start  # this includes any stage that it had to run

    @cached_property
    def limits(self) -> Limits:
        return limits_for(
            host(), math.prod(self._lowered.dims), self.options.real_bytes, gradient=self.gradient
        )

    @cached_property
    def optimized(self) -> Module:
        with self._timed():
            return pipeline.optimize(
                self._lowered, self.limits, self.options.disabled, gradient=self.gradient
            )

    @cached_property
    def adjoint(self) -> Module:
        return adjoint(self.optimized)

    def _schedule(self, module: Module) -> tuple[Module, Placer]:
        with self._timed():
            placer = Placer(Geometry(module), self.options.real_bytes, backward=module.adjoint)
            scheduled = pipeline.schedule(
                module, self.limits, self.options.disabled, lambda kernel: placer.place(kernel).shape
            )
            return scheduled, placer

    @cached_property
    def forward(self) -> tuple[Module, Placer]:
        return self._schedule(self.optimized)

    @cached_property
    def backward(self) -> tuple[Module, Placer]:
        return self._schedule(self.adjoint)

    def shapes(self) -> list[KernelShape]:
        shapes = (
            placer.place(node).shape
            for module, placer in ([self.forward, self.backward] if self.gradient else [self.forward])
            for body in (module.body, *(readout.body for readout in module.readouts))
            for node in walk(body)
            if isinstance(node, Kernel)
        )
        return list(dict.fromkeys(shapes))

    def least_bytes(self) -> int:
        """The states that a call holds, or its results if those are larger."""
        module, real_bytes = self._lowered, self.options.real_bytes
        states = 2 * real_bytes * math.prod(module.dims) * (1 + self.gradient)
        return max(states, result_bytes(module, real_bytes))

    @property
    def executor(self) -> Executor:
        if self._executor is None:
            purpose = f"{'the gradient of ' * self.gradient}a circuit on {len(self._lowered.dims)} wires"
            advice = "use fewer wires" + ", or dtype='complex64' for half of that" * (
                self.options.real_bytes == 8
            )
            require(self.least_bytes(), purpose, advice)
            with self._timed():
                plan = encode(self.forward, self.backward if self.gradient else None, to_start=False)
                self._executor = Executor(plan, self.options.threads or host().cores)
        return self._executor

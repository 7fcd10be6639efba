"""`compile`, and the programs that it returns."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from qcompile import outputs
from qcompile.circuit import Circuit
from qcompile.errors import InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile.ir.module import Module
from qcompile.ir.printer import to_text
from qcompile.ir.transform import without_schedule
from qcompile.lowering import gate_count, lower_circuit
from qcompile.options import Options, check_choice, check_options
from qcompile.outputs import LoweredOutput, Output, lower_output
from qcompile.stats import Stats, count_executed
from qcompile.validation import show
from qcompile.values import Signature

if TYPE_CHECKING:
    from qcompile.compilation import Variant

_STATE = outputs.state()


def compile(
    circuit: Circuit,
    output: Output = _STATE,
    *,
    dtype: Any = "complex128",
    device: str = "cpu",
    fusion: bool = True,
    threads: int | None = None,
    disable: Iterable[str] = (),
    method: str | None = None,
) -> Program:
    """Take a snapshot of a circuit and its output. Machine code is made when a call first needs it."""
    start = time.perf_counter()
    if not isinstance(circuit, Circuit):
        raise InvalidTypeError(f"compile: expected a Circuit, got {show(circuit)}")
    options = check_options(dtype, device, fusion, threads, disable, method)
    lowered_output = lower_output(output, circuit)
    module = replace(lower_circuit(circuit), readouts=(lowered_output.readout,), start="zero")
    return Program(module, lowered_output, options, gate_count(circuit), time.perf_counter() - start)


class Program:
    """A compiled circuit, made by `compile`. It can be pickled, and called from several threads at once."""

    def __init__(
        self, module: Module, output: LoweredOutput, options: Options, gates: int, seconds: float
    ) -> None:
        self._module, self._output, self._options = module, output, options
        self._gates, self._lowering_seconds = gates, seconds
        self._signature = Signature(module.parameters)
        self._variants: dict[bool, Variant] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._module, self._output, self._options, self._gates, self._lowering_seconds)

    def __repr__(self) -> str:
        return f"<Program: {self._output.name} of {self._gates} gates on {len(self._module.dims)} wires>"

    def _variant(self, gradient: bool) -> Variant:
        if gradient not in self._variants:
            from qcompile.compilation import Variant  # LLVM loads only when there is something to compile

            self._variants.setdefault(gradient, Variant(self._module, self._options, gradient=gradient))
        return self._variants[gradient]

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """Names and shapes, in declaration order."""
        return dict(self._signature.shapes)

    def __call__(self, values: Any = None, *, seed: Any = None) -> Any:
        """Run with `{name: array}`, or a bare array if there is one parameter. `seed` fixes the samples."""
        inputs = self._signature.inputs(values)
        random = _generator(seed) if seed is not None or self._output.readout.kind == "samples" else None
        executor = self._variant(False).executor
        (raw,) = executor.forward(inputs, random)
        result = self._output.finish(raw, executor.plan.geometry, random)[0]
        return float(result) if self._output.is_scalar else result

    def value_and_grad(self, values: Any = None, *, wrt: Iterable[str] | None = None) -> tuple[Any, Any]:
        """The value of a scalar output and its gradient, which has the form of `values`."""
        if not self._output.is_scalar:
            raise InvalidValueError(
                f"value_and_grad needs a scalar output such as expval, not {self._output.name}"
            )
        inputs = self._signature.inputs(values)
        names = self._signature.shapes if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
        self._signature.check_names("wrt", names)
        (value,), gradients = self._variant(True).executor.backward(inputs, [np.ones((1, 1))])
        named = self._signature.split(gradients.values, inputs)
        if values is None or isinstance(values, Mapping):
            return float(value[0, 0]), {name: named[name] for name in names}
        return float(value[0, 0]), next(iter(named.values()))

    def ir(self, stage: str = "optimized", *, adjoint: bool = False) -> str:
        """The text of the IR at a stage: "lowered", "optimized" or "scheduled"."""
        from qcompile.passes.adjoint import adjoint as reverse

        check_choice("ir", "stage", stage, ("lowered", "optimized", "scheduled"))
        if stage == "lowered":
            return to_text(reverse(self._module, to_start=True) if adjoint else self._module)
        variant = self._variant(adjoint)
        if stage == "optimized":
            return to_text(without_schedule(variant.adjoint if adjoint else variant.optimized))
        return to_text((variant.backward if adjoint else variant.forward)[0])

    def source(self, kind: str = "llvm", *, adjoint: bool = False) -> str:
        """The generated kernels, as "llvm" or "asm"; with `adjoint`, those of a gradient."""
        from qcompile.codegen.cpu.library import kernel_source

        check_choice("source", "kind", kind, ("llvm", "asm"))
        shapes = self._variant(adjoint).shapes()
        return "\n".join(
            kernel_source(shape, f"{shape.mode}_{number}", kind) for number, shape in enumerate(shapes)
        )

    @property
    def stats(self) -> Stats:
        """Figures for the forward program, or for the gradient program once that has been used."""
        variant = self._variant(True in self._variants)
        try:
            peak_bytes = variant.executor.peak_bytes()
        except MemoryLimitError:
            peak_bytes = variant.least_bytes()
        operations, sweeps = count_executed(variant.optimized.body)
        kernels = len(variant.shapes())
        seconds = self._lowering_seconds + sum(variant.seconds for variant in self._variants.values())
        return Stats(self._gates, operations, sweeps, kernels, seconds, peak_bytes)


def _generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InvalidValueError(
            f"seed must be a non-negative integer or a NumPy Generator, got {show(seed)}"
        ) from None

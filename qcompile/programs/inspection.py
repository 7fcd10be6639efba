"""Show what the compiler made: IR text, generated code and counts."""

from dataclasses import replace

from qcompile._support.errors import MemoryLimitError
from qcompile.codegen.cpu.library import kernel_source
from qcompile.codegen.shapes import KernelShape
from qcompile.frontend.drawing.sketch import Sketch
from qcompile.frontend.drawing.sweeps import sketch_sweeps
from qcompile.ir.printer import to_text
from qcompile.ir.transform import without_schedule
from qcompile.methods.compilation import Compilation, Purpose
from qcompile.methods.options import check_choice
from qcompile.passes.adjoint import adjoint
from qcompile.passes.pipeline import optimize
from qcompile.programs.collective.checks import unsupported
from qcompile.programs.engine import Engine
from qcompile.programs.stats import Stats, count_executed


def ir_text(engine: Engine, stage: str, backward: bool) -> str:
    check_choice("ir", "stage", stage, ("lowered", "optimized", "scheduled"))
    if stage == "lowered":
        module = replace(engine.module, start="zero")
        return to_text(adjoint(module, to_start=True) if backward else module)
    parts = _parts(engine, backward)
    if stage == "optimized" and len(parts) > 1:  # the one module that histories' stages are cut from
        return to_text(engine.variant(Purpose()).unrolled)
    if stage == "optimized":
        return "\n".join(
            to_text(without_schedule(part.adjoint if backward else part.optimized)) for part in parts
        )
    return "\n".join(to_text(part.backward if backward else part.forward) for part in parts)


def sketch(engine: Engine) -> Sketch:
    """Without phase tables, which hide their gates. They are merged after the sweeps are settled."""
    disabled = engine.options.disabled | {"merge_diagonals"}
    parts = _parts(engine, False)
    return sketch_sweeps(
        [optimize(part.module, part.limits, disabled, gradient=False, ranks=part.ranks) for part in parts]
    )


def _parts(engine: Engine, backward: bool) -> list[Compilation]:
    return (engine.gradient_variant() if backward else engine.variant(Purpose())).parts


def _shapes(parts: list[Compilation]) -> list[KernelShape]:
    return list(dict.fromkeys(shape for part in parts for shape in part.shapes()))


def source_text(engine: Engine, kind: str, backward: bool) -> str:
    check_choice("source", "kind", kind, ("llvm", "asm", "ptx"))
    if kind == "ptx" and engine.options.cluster:
        raise unsupported("source", "'ptx'")
    parts = _parts(engine.on_device("cuda" if kind == "ptx" else "cpu"), backward)
    if kind == "ptx":
        from qcompile.backends.cuda.compiler import ptx

        kernels = (launch.kernel for part in parts for launch in part.device_plan.launches)
        return "\n".join(ptx(kernel) for kernel in dict.fromkeys(kernels) if not isinstance(kernel, str))
    shapes = _shapes(parts)
    return "\n".join(
        kernel_source(shape, f"{shape.mode}_{number}", kind) for number, shape in enumerate(shapes)
    )


def stats(engine: Engine, gates: int, lowering_seconds: float) -> Stats:
    parts = engine.variant(engine.latest).parts
    try:
        peak_bytes = max(part.executor.peak_bytes() for part in parts)
    except MemoryLimitError:  # the counts are still worth having, to size a job
        peak_bytes = max(part.state_bytes() for part in parts)
    peak_bytes += engine.digit_bytes
    operations, sweeps = count_executed(node for part in parts for node in part.optimized.body)
    kernels = len(_shapes(parts))
    seconds = lowering_seconds + sum(each.total_seconds() for each in list(engine.variants.values()))
    return Stats(gates, operations, sweeps, kernels, seconds, peak_bytes)

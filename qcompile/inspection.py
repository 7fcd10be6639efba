"""Show what the compiler made: IR text, generated code and counts."""

from dataclasses import replace

from qcompile.codegen.cpu.library import kernel_source
from qcompile.compilation import Purpose
from qcompile.engine import Engine
from qcompile.errors import MemoryLimitError
from qcompile.ir.printer import to_text
from qcompile.ir.transform import without_schedule
from qcompile.options import check_choice
from qcompile.passes.adjoint import adjoint
from qcompile.stats import Stats, count_executed


def ir_text(engine: Engine, stage: str, backward: bool) -> str:
    check_choice("ir", "stage", stage, ("lowered", "optimized", "scheduled"))
    if stage == "lowered":
        module = replace(engine.module, start="zero")
        return to_text(adjoint(module, to_start=True) if backward else module)
    variant = engine.variant(Purpose(gradient=bool(backward)))
    if stage == "optimized":
        return to_text(without_schedule(variant.adjoint if backward else variant.optimized))
    return to_text(variant.backward if backward else variant.forward)


def source_text(engine: Engine, kind: str, backward: bool) -> str:
    check_choice("source", "kind", kind, ("llvm", "asm"))
    shapes = engine.variant(Purpose(gradient=bool(backward))).shapes()
    return "\n".join(
        kernel_source(shape, f"{shape.mode}_{number}", kind) for number, shape in enumerate(shapes)
    )


def stats(engine: Engine, gates: int, lowering_seconds: float) -> Stats:
    variant = engine.variant(engine.latest)
    try:
        peak_bytes = variant.executor.peak_bytes()
    except MemoryLimitError:  # the counts are still worth having, to size a job
        peak_bytes = variant.state_bytes()
    operations, sweeps = count_executed(variant.optimized.body)
    kernels = len(variant.shapes())
    seconds = lowering_seconds + sum(each.seconds for each in list(engine.variants.values()))
    return Stats(gates, operations, sweeps, kernels, seconds, peak_bytes)

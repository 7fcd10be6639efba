"""Show what the compiler made of a program: its IR, its generated code, its sweeps and its counts."""

from collections.abc import Sequence
from dataclasses import replace

from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile._support.validation import check_choice
from qcompile.backends import SOURCE_DEVICES
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.drawing.sketch import Sketch
from qcompile.frontend.drawing.sweeps import sketch_sweeps
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.module import Module
from qcompile.ir.request import GRADIENT, Request
from qcompile.ir.transform import without_schedule
from qcompile.methods.choice import Variant
from qcompile.methods.method import Cost
from qcompile.methods.vector_program import VectorProgram
from qcompile.passes.adjoint import adjoint
from qcompile.passes.pipeline import Pipeline
from qcompile.programs.engine import Activity, Engine
from qcompile.programs.source import Source
from qcompile.programs.stats import Stats, count_executed

STAGES = ("lowered", "optimized", "scheduled")


def traced(engine: Engine, source: Source) -> Engine:
    """A new engine for the same program, whose operations have origins, and whose passes are logged.

    A program keeps neither, since they would cost every compilation time and memory.
    """
    module = engine.lowered
    if isinstance(source.circuit, Circuit):
        module = lower_circuit(source.circuit, origins=True).module
    return Engine(module, engine.results, engine.options, activity=Activity(log=[]))


def variant_to_show(engine: Engine, gradient: bool) -> Variant:
    return engine.variant("by parameters" if gradient else "none")


def _as_written(engine: Engine, source: Source) -> Module:
    """The lowered module with the resets that do nothing from |0…0⟩, so that it serves any start."""
    whole = source.for_given_start
    if whole and isinstance(source.circuit, Circuit):
        whole = lower_circuit(source.circuit, origins=True).for_given_start
    return replace(engine.lowered, body=whole.body) if whole else engine.lowered


def modules_at(engine: Engine, source: Source, stage: object, backward: bool) -> list[Module]:
    """The IR at a stage or after a pass. The name of a pass needs a `traced` engine.

    There are several modules once a circuit has been cut into the stages of its histories.
    """
    if stage == "lowered":
        return [
            adjoint(engine.lowered, Request(derivative="by start"))
            if backward
            else _as_written(engine, source)
        ]
    executable = variant_to_show(engine, backward).executable
    parts: Sequence[VectorProgram] = executable.parts
    if stage == "scheduled":
        if scheduled := executable.scheduled:
            return [_in_direction(scheduled, backward)]
        if not parts:
            raise InvalidValueError(
                f"ir: {executable.describe()} runs no generated kernels, so it has no schedule"
            )
        return [part.schedule.backward or part.schedule.forward for part in parts]
    if stage != "optimized":
        return _after_pass(engine, stage, backward)
    if scheduled := executable.scheduled:
        return [_with_offsets(engine, _in_direction(without_schedule(scheduled), backward))]
    if len(parts) != 1:
        return [_with_offsets(engine, executable.module)]
    return [_with_offsets(engine, without_schedule(parts[0].adjoint if backward else parts[0].optimized))]


def _in_direction(module: Module, backward: bool) -> Module:
    return adjoint(module, GRADIENT) if backward else module


def _after_pass(engine: Engine, name: object, backward: bool) -> list[Module]:
    variant, log = variant_to_show(engine, backward), engine.activity.log
    assert log is not None
    parts: Sequence[VectorProgram] = variant.executable.parts
    shared = len(log)  # the passes up to here ran on the whole circuit, and later ones run on each part
    if all(run.name != name for run in log):
        # These run the rest of the passes, which add themselves to the log.
        _ = variant.executable.scheduled, [part.schedule for part in parts]
    check_choice("ir", "stage", name, [*STAGES, *dict.fromkeys(run.name for run in log)])
    runs = {position: run.after for position, run in enumerate(log) if run.name == name}
    last = max(runs)  # a pass runs again after unrolling, and for the backward pass
    if len(parts) > 1 and last >= shared:
        return [module for position, module in runs.items() if position >= shared]
    module = runs[last]
    if last >= len(engine.options.passes):
        module = _with_offsets(engine, module)
    return [adjoint(module, variant.context.request) if backward and not module.adjoint else module]


def _with_offsets(engine: Engine, module: Module) -> Module:
    module = replace(module, readouts=tuple(each for each in module.readouts if not each.is_check))
    return engine.offsets.put_back(module) if engine.offsets else module


def sketch(engine: Engine) -> Sketch:
    """Phase tables and symmetries would hide the gates, so they are left out."""
    pipeline = Pipeline(engine.options.disabled | {"merge_diagonals", "drop_imaginary_parts", "taper_wires"})
    executable = engine.variant().executable
    if scheduled := executable.scheduled:
        return sketch_sweeps([replace(scheduled, layout=scheduled.stored_wires)])
    parts: Sequence[VectorProgram] = executable.parts
    if not parts:
        raise InvalidValueError(f"draw: {executable.describe()} has no sweeps; draw the circuit instead")
    return sketch_sweeps(
        [pipeline.optimize(part.module, part.limits, Request(), part.ranks) for part in parts]
    )


def source_text(engine: Engine, kind: str, backward: bool) -> str:
    engine = engine.on_device(SOURCE_DEVICES[check_choice("source", "kind", kind, SOURCE_DEVICES)])
    executable = variant_to_show(engine, backward).executable
    parts: Sequence[VectorProgram] = executable.parts
    if not parts:
        return executable.source(kind)
    return engine.options.backend.source([part.schedule for part in parts], kind)


def stats(engine: Engine, gates: int) -> Stats:
    variant = engine.activity.latest or engine.variant()
    method, answers = variant.choice
    parts: Sequence[VectorProgram] = variant.executable.parts
    cost = answers[method]
    assert isinstance(cost, Cost)
    try:
        peak_bytes = max((part.executor.peak_bytes() for part in parts), default=cost.bytes)
    except MemoryLimitError:  # the counts are still worth having, to size a job
        peak_bytes = max(part.state_bytes for part in parts)
    modules = [part.optimized for part in parts] or [
        variant.executable.scheduled or variant.executable.module
    ]
    operations, sweeps = count_executed(node for module in modules for node in module.body)
    kernels = len({shape for part in parts for shape in part.schedule.kernel_shapes()})
    seconds = engine.activity.clock.seconds
    return Stats(gates, operations, sweeps, kernels, seconds, peak_bytes + engine.digit_bytes, method.name)

"""The text of `Program.explain`: the choice of method, the work of each pass, and the cost of each sweep."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from qcompile._support.memory import describe_bytes
from qcompile._support.tables import table
from qcompile.ir.module import Exchange, Kernel, Module, Sweep
from qcompile.ir.operations import Operation
from qcompile.ir.transform import executed, operations, sections
from qcompile.methods.choice import AMPLE_BYTES, Variant, assess_all
from qcompile.methods.costs import sweep_seconds
from qcompile.methods.method import Cost, Method, Refusal
from qcompile.methods.tiers import Tiers
from qcompile.methods.vector_program import VectorProgram
from qcompile.passes.pipeline import PassRun
from qcompile.programs.engine import Engine
from qcompile.programs.inspection import variant_to_show

_MOST_SWEEPS = 40


def explain(engine: Engine, gradient: bool, tiers: Tiers) -> str:
    """The engine must be a `traced` one, and the tiers those of the program's own."""
    variant = variant_to_show(engine, gradient)
    parts: Sequence[VectorProgram] = variant.executable.parts
    assert engine.activity.log is not None
    _ = variant.executable.scheduled  # its pass adds itself to the log
    whole_circuit = list(engine.activity.log)
    sweeps = [row for part in parts for row in _sweep_rows(part)]
    by_stage = engine.activity.log[len(whole_circuit) :]
    passes = [[run] for run in whole_circuit]
    passes += _by_pass(by_stage) if len(parts) > 1 else [[run] for run in by_stage]
    texts = [_methods(variant), _tier(tiers), _passes(passes)]
    if sweeps:
        header = ("sweep", "runs", "operations", "kernels", "touches", "estimated time")
        rows = [(f"{number} {label}", *row) for number, (label, *row) in enumerate(sweeps[:_MOST_SWEEPS], 1)]
        more = f"\nand {len(sweeps) - _MOST_SWEEPS:,} more" if len(sweeps) > _MOST_SWEEPS else ""
        texts.append(table([header, *rows]) + more)
    return "\n\n".join(texts) + "\n"


def _methods(variant: Variant) -> str:
    chosen, answers = variant.choice.method, assess_all(variant.simplified, variant.context)
    options, cost = variant.context.options, answers[chosen]
    assert isinstance(cost, Cost)
    if options.method == chosen.name:
        reason = "it was asked for"
    elif options.method:
        reason = f"it is the cheapest that method={options.method!r} allows"
    elif all(
        each.seconds >= cost.seconds for m, each in answers.items() if m.is_exact and isinstance(each, Cost)
    ):
        reason = "it is the quickest exact method"
    else:
        reason = (
            f"the quicker exact methods need more memory than it, and more than {describe_bytes(AMPLE_BYTES)}"
        )
    wanted = "gradient" if variant.context.request.has_gradient else "value"
    width = max(len(method.name) for method in answers)
    return "\n".join(
        [
            f"The {wanted} uses the method {chosen.name!r}, because {reason}.",
            f"It holds {variant.executable.describe()}.",
            "",
            *(f"{method.name:{width}}  {_answer(method, answer)}" for method, answer in answers.items()),
        ]
    )


def _tier(tiers: Tiers) -> str:
    forced = tiers.context.options.tier
    if tiers.general is None:
        return "It runs in the fused tier" + (", as was asked for." if forced else ".")
    rest = "What follows describes the fused tier."
    if forced:
        return f"It runs in the general tier, as was asked for. {rest}"
    lost, compile_seconds, _ = tiers.estimate
    rows = max(math.ceil((compile_seconds - tiers.lost_seconds) / lost), 1)
    when = "with its next call" if rows == 1 else f"after {rows - 1:,} more calls or rows of a batch"
    return (
        f"It runs in the general tier, which loses about {_duration(lost)} a row.\n"
        f"It moves to the fused tier {when}, when the loss reaches the estimated\n"
        f"{_duration(compile_seconds)} of compiling. {rest}"
    )


def _answer(method: Method, answer: Cost | Refusal) -> str:
    if isinstance(answer, Refusal):
        return f"refused: {answer.reason}"
    estimate = f"about {_duration(answer.seconds)} and {describe_bytes(answer.bytes)}"
    return estimate if method.is_exact else f"{estimate}, but not exact"


def _by_pass(runs: Sequence[PassRun]) -> list[list[PassRun]]:
    """Each stage of a circuit's histories goes through the same passes, which get one row each."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.name].append(run)
    return list(groups.values())


def _passes(groups: Sequence[Sequence[PassRun]]) -> str:
    rows = [("pass", "time", "what it changed")]
    for runs in groups:
        before = sum((_counts(run.before) for run in runs), Counter[str]())
        after = sum((_counts(run.after) for run in runs), Counter[str]())
        changes = [
            f"{name} {before[name]:,} -> {after[name]:,}"
            for name in before | after
            if before[name] != after[name]
        ]
        if not changes:
            is_unchanged = all(run.before == run.after for run in runs)
            changes = ["nothing" if is_unchanged else "rewrote the module, with the same counts"]
        name = f"{runs[0].name} (backward)" if runs[0].before.adjoint else runs[0].name
        rows.append((name, _duration(sum(run.seconds for run in runs)), ", ".join(changes)))
    # The last column is prose, so it is kept out of the table's alignment to the right.
    aligned = table([row[:2] for row in rows]).splitlines()
    return "\n".join(f"{line}  {row[2]}" for line, row in zip(aligned, rows, strict=True))


def _counts(module: Module) -> Counter[str]:
    counts = Counter(wires=len(module.stored_wires), lanes=module.lanes)
    for node, repeats in executed(module.body):
        if isinstance(node, Operation):
            counts["operations"] += repeats
        elif isinstance(node, Kernel | Exchange):
            counts["kernels" if isinstance(node, Kernel) else "exchanges"] += repeats
        elif isinstance(node, Sweep):
            counts["sweeps"] += repeats
            counts["sweeps that skip tiles"] += repeats if node.zero else 0
    counts["observations"] = sum(1 for readout in module.readouts for _ in operations(readout.body))
    return counts


def _sweep_rows(part: VectorProgram) -> Iterator[tuple[object, ...]]:
    forward, backward, placer, *_ = part.schedule
    body, *readouts = sections(backward or forward)
    labelled = [("readout", *section) for section in readouts]  # a backward pass takes the readouts itself
    labelled = [("forward", forward.body, False), *labelled]
    if backward:
        labelled.append(("backward", *body))
    for label, nodes, two_states in labelled:
        for node, repeats in executed(nodes):
            if isinstance(node, Sweep):
                count = sum(1 for _ in operations(node.body))
                kernels = sum(isinstance(each, Kernel) for each in node.body)
                size = placer.geometry.parts * placer.real_bytes * placer.geometry.touched_by(node)
                seconds = repeats * sweep_seconds(count, size, two_states)
                yield label, f"{repeats:,}", count, kernels, describe_bytes(size), _duration(seconds)


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"

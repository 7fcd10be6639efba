"""`compile`: from a circuit and its outputs, or from a module, to a program."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from qcompile._support.collector import collector_paused
from qcompile._support.errors import InvalidTypeError, InvalidValueError, QCompileError
from qcompile._support.notices import CompileNotice
from qcompile._support.validation import show
from qcompile.frontend.circuits import outputs
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.lowering import gate_count, lower_circuit
from qcompile.ir.module import Module
from qcompile.ir.operations import Measure, Operation
from qcompile.ir.transform import cause_of_mixture, executed
from qcompile.methods.options import DEFAULT_CUTOFF, Options
from qcompile.passes.deferral import without_idle_resets
from qcompile.programs.engine import Engine
from qcompile.programs.lowering.outputs import lower_outputs, placed_output
from qcompile.programs.lowering.readouts import result_of_readout
from qcompile.programs.matrix_checks import MatrixCheck
from qcompile.programs.noise_checks import ChannelCheck, StrengthCheck
from qcompile.programs.options import check_options
from qcompile.programs.program import Program
from qcompile.programs.results.exact import Result
from qcompile.programs.source import Source
from qcompile.programs.user_ir import accept_module

_STATE = outputs.state()

_Lowered = tuple[Module, tuple[Result, ...], Source]


def compile(
    circuit: Circuit | Module,
    output: Output | tuple[Output, ...] = _STATE,
    *,
    dtype: Any = "complex128",
    device: str = "cpu",
    fusion: bool = True,
    threads: int | None = None,
    disable: Iterable[str] = (),
    passes: Iterable[Callable[[Module], Module]] = (),
    method: str | None = None,
    trajectories: int | None = None,
    max_bond: int | None = None,
    cutoff: float = DEFAULT_CUTOFF,
    tier: str | None = None,
    comm: Any = None,
) -> Program:
    """Compile a copy of a circuit and its output. Machine code is made when a call first needs it.

    An `ir.Module` may stand for both, since it has its own readouts. `passes` are your own functions from
    `Module` to `Module`. A program starts on ready kernels, and generates its own once that pays; `tier`
    forces "general" or "fused". With `comm`, an mpi4py communicator, its ranks share the
    work, and each of them has to make every call.
    """
    checked_options = partial(
        check_options,
        dtype=dtype,
        device=device,
        threads=threads,
        fusion=fusion,
        disable=disable,
        passes=passes,
        method=method,
        trajectories=trajectories,
        max_bond=max_bond,
        cutoff=cutoff,
        tier=tier,
    )
    if comm is None:
        options = checked_options()
        options.backend.check_available()
        return Program(*_build(circuit, output, options, Engine), bound={})

    from qcompile.programs.collective.checks import check_settings, cluster_of
    from qcompile.programs.collective.engine import ClusterEngine
    from qcompile.programs.collective.program import ClusterProgram

    cluster = cluster_of(comm)
    with cluster.together():  # a bad option on one rank has to end the call on all
        options = replace(checked_options(), ranks=cluster.size, cluster=cluster)
        check_settings("compile", cluster.size, options)
        engine, source = _build(circuit, output, options, ClusterEngine)
        cluster.agree("the circuit, the output or the options", engine.fingerprint)
        return ClusterProgram(engine, source, bound={})


def _build(
    circuit: object, output: object, options: Options, engine_class: type[Engine]
) -> tuple[Any, Source]:
    start, notice = perf_counter(), CompileNotice()
    with notice.step():
        if isinstance(circuit, Circuit):
            with collector_paused():
                module, results, source = _lower_circuit(circuit, output, options)
        elif isinstance(circuit, Module):
            module, results, source = _take_module(circuit, output, options)
        else:
            raise InvalidTypeError(f"compile: expected a Circuit or an ir.Module, got {show(circuit)}")
        engine = engine_class(module, results, options)
    if engine.mixed_by == "noise" and options.method == "statevector":
        raise InvalidValueError(
            "compile: a state vector cannot hold noise; leave out method, or use 'density' or 'trajectories'"
        )
    engine.activity.clock.seconds = perf_counter() - start
    engine.activity.clock.notice = notice
    return engine, source


def _lower_circuit(circuit: Circuit, output: object, options: Options) -> _Lowered:
    if isinstance(output, tuple) and not output:
        raise InvalidValueError("compile: the tuple of outputs is empty")
    lowered = lower_circuit(circuit, origins=bool(options.passes))
    placed = tuple(
        placed_output(each, circuit) for each in (output if isinstance(output, tuple) else [output])
    )
    source = Source(
        circuit.copy(),
        placed,
        is_tuple=isinstance(output, tuple),
        gates=gate_count(circuit),
        noise_check=StrengthCheck(circuit) if cause_of_mixture(lowered.module) == "noise" else None,
        for_given_start=lowered.for_given_start,
        matrix_check=MatrixCheck(circuit, placed) or None,
        prepares_state=bool(circuit._prepared_wires()),
    )
    return lowered.module, lower_outputs(placed, circuit, lowered, options), source


def _take_module(given: Module, output: object, options: Options) -> _Lowered:
    if output is not _STATE:
        raise InvalidValueError("compile: a module has its own readouts, so leave out the output")
    try:
        module = accept_module(given)
        noise_check = ChannelCheck(module)
    except QCompileError as error:
        raise type(error)(f"compile: {error}") from error
    gates = sum(
        n
        for node, n in executed(module.body)
        if isinstance(node, Operation) and not isinstance(node, Measure)
    )
    # The given layout is kept in the source, since it tells whether the module relies on a zero start.
    kept = replace(module, layout=module.layout or tuple(given.layout))
    from_zero = replace(module, body=tuple(without_idle_resets(module.body, (1 << len(module.dims)) - 1)))
    for_given_start = module if len(from_zero.body) < len(module.body) else None
    source = Source(kept, (), len(module.readouts) > 1, gates, noise_check, for_given_start)
    return (
        from_zero,
        tuple(result_of_readout(readout, module, options) for readout in module.readouts),
        source,
    )

"""`compile`: from a circuit and its outputs to a program."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.frontend.circuits import outputs
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.lowering import gate_count, lower_circuit
from qcompile.ir.module import Module
from qcompile.methods.options import Options, check_options
from qcompile.programs.collective import checks
from qcompile.programs.collective.engine import ClusterEngine
from qcompile.programs.collective.program import ClusterProgram
from qcompile.programs.engine import Engine
from qcompile.programs.lowering.outputs import lower_outputs, placed_output
from qcompile.programs.program import Program, Source
from qcompile.programs.results.exact import Result
from qcompile.programs.strengths import StrengthCheck

_STATE = outputs.state()


def compile(
    circuit: Circuit,
    output: Output | tuple[Output, ...] = _STATE,
    *,
    dtype: Any = "complex128",
    device: str = "cpu",
    fusion: bool = True,
    threads: int | None = None,
    disable: Iterable[str] = (),
    method: str | None = None,
    trajectories: int | None = None,
    comm: Any = None,
) -> Program:
    """Take a snapshot of a circuit and its output. Machine code is made when a call first needs it.

    With `comm`, an mpi4py communicator, its ranks share the work. Each of them has to make every call.
    """
    settings = dtype, device, fusion, threads, disable, method, trajectories
    if comm is not None:
        return _compile_together(comm, circuit, output, settings)
    options = check_options(*settings)
    if options.device == "cuda":
        from qcompile.backends.cuda.driver import gpu

        gpu()  # it says what is missing
    module, results, source = _lower(circuit, output, options)
    return Program(Engine(module, results, options), source, {})


def _compile_together(comm: Any, circuit: Circuit, output: object, settings: tuple[Any, ...]) -> Program:
    cluster = checks.cluster_of(comm)
    with cluster.together():
        options = replace(check_options(*settings), ranks=cluster.size, cluster=cluster)
        checks.check_settings("compile", cluster.size, options)
        module, results, source = _lower(circuit, output, options)
        checks.check_contents("compile", module, results, source.mixed_by)
        shared = ClusterEngine(module, results, options)
        cluster.agree("the circuit, the output or the options", shared.fingerprint)
        return ClusterProgram(shared, source, {})


def _lower(circuit: Circuit, output: object, options: Options) -> tuple[Module, tuple[Result, ...], Source]:
    start = time.perf_counter()
    if not isinstance(circuit, Circuit):
        raise InvalidTypeError(f"compile: expected a Circuit, got {show(circuit)}")
    if isinstance(output, tuple) and not output:
        raise InvalidValueError("compile: the tuple of outputs is empty")
    lowered = lower_circuit(circuit)
    if lowered.is_noisy and options.method == "statevector":
        raise InvalidValueError(
            "compile: a state vector cannot hold noise; leave out method, or use 'density' or 'trajectories'"
        )
    given = output if isinstance(output, tuple) else (output,)
    requests = tuple(placed_output(each, circuit) for each in given)
    results = lower_outputs(requests, circuit, lowered, options)
    check = StrengthCheck(circuit, options) if lowered.is_noisy else None
    seconds = time.perf_counter() - start
    source = Source(
        isinstance(output, tuple),
        gate_count(circuit),
        lowered.mixed_by,
        lowered.for_given_start,
        check,
        seconds,
        circuit.copy(),
        requests,
    )
    return lowered.module, results, source

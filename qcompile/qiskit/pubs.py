"""What the Estimator and the Sampler share: converting a pub, caching its program, and starting a job."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from qiskit.primitives import PrimitiveJob, PrimitiveResult

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.methods.options import Options
from qcompile.programs.compilation import compile
from qcompile.programs.program import Program
from qcompile.qiskit.circuits import convert_circuit

Seed: TypeAlias = np.random.Generator | int | None

MAX_CACHED_PROGRAMS = 32


class ConvertedPub:
    """A pub's circuit and values as they are now, since the caller may change both while the job runs."""

    def __init__(self, pub: Any) -> None:
        parameters = list(pub.circuit.parameters)
        self.circuit = Circuit(pub.circuit.num_qubits)
        # With one vector in Qiskit's order, circuits that differ only in parameters' names share a program.
        vector = self.circuit.parameter("parameter_values", len(parameters))
        scope = dict(zip(parameters, vector, strict=True))
        self.measured_clbits = convert_circuit(pub.circuit, self.circuit, scope, shorten=True).clbits
        values = pub.parameter_values
        self.rows = values.as_array(parameters).reshape(values.size, len(parameters))

    def program(self, options: Options, output_key: Hashable, make_output: Callable[[], Output]) -> Program:
        """The compiled circuit. `make_output` is called only if the cache has no program for `output_key`."""
        # Qiskit's circuits are mutable and compare loosely, so the converted instructions are the key.
        statements = tuple(self.circuit._recording.statements)
        key = self.circuit.num_wires, self.rows.shape[1], len(self.measured_clbits), statements, output_key
        return _compile_cached(_CompileArguments(key, options, self.circuit, make_output))


@dataclass(frozen=True)
class _CompileArguments:
    key: Hashable
    options: Options
    circuit: Circuit = field(compare=False)
    make_output: Callable[[], Output] = field(compare=False)


@lru_cache(maxsize=MAX_CACHED_PROGRAMS)
def _compile_cached(arguments: _CompileArguments) -> Program:
    options = arguments.options
    output = arguments.make_output()
    return compile(
        arguments.circuit,
        output,
        dtype=options.dtype,
        device=options.device,
        threads=options.threads,
        tier=options.tier,
    )


def submit(tasks: list[Callable[[], Any]]) -> PrimitiveJob:
    """Start a job that runs the tasks in order, each of which gives the result of one pub."""
    job = PrimitiveJob(_run, tasks)
    job._submit()
    return job


def _run(tasks: list[Callable[[], Any]]) -> PrimitiveResult:
    results = []
    while tasks:  # the list is emptied, so that a finished job does not keep its programs alive
        task = tasks.pop(0)
        results.append(task())
    return PrimitiveResult(results, metadata={"version": 2})

"""What the Estimator and the Sampler share: converting a pub, caching its program, and starting a job."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.primitives import PrimitiveJob, PrimitiveResult

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.noise import NoiseModel
from qcompile.frontend.circuits.outputs import Output
from qcompile.programs.compilation import compile
from qcompile.programs.program import Program
from qcompile.qiskit.circuits import convert_circuit
from qcompile.qiskit.options import Settings

Seed: TypeAlias = np.random.Generator | int | None
_Prepare: TypeAlias = Callable[[Circuit], tuple[Circuit, Output]]

MAX_CACHED_PROGRAMS = 32


class ConvertedPub:
    """A pub's circuit and values as they are now, since the caller may change both while the job runs."""

    def __init__(self, source: QuantumCircuit, rows: Array, settings: Settings) -> None:
        self.rows, self._settings = rows, settings
        self.circuit = Circuit(source.num_qubits)
        # With one vector in Qiskit's order, circuits that differ only in parameters' names share a program.
        vector = self.circuit.parameter("parameter_values", source.num_parameters)
        scope = dict(zip(source.parameters, vector, strict=True))
        noise = settings.noise
        if isinstance(noise, NoiseModel):
            self.measured_clbits = convert_circuit(source, self.circuit, scope).clbits
            self.circuit = self.circuit.with_noise(noise)
        else:
            self.measured_clbits = convert_circuit(
                source, self.circuit, scope, noise=noise, is_final=True
            ).clbits

    def program(self, output_key: Hashable, prepare: _Prepare, *, averages: bool) -> Program:
        """`prepare` gives the circuit to run and its output. It is called only for a new `output_key`."""
        # Qiskit's circuits are mutable and compare loosely, so the converted instructions are the key.
        circuit, recording = self.circuit, self.circuit._recording
        bits = tuple((bit._wire, bit._levels, bit._is_hidden) for bit in recording.bits)
        key = circuit.num_wires, self.rows.shape[1], bits, tuple(recording.statements), circuit._confusion
        options = tuple(self._settings.compile_arguments(circuit, averages=averages).items())
        return _compile_cached(_CompileArguments((key, output_key), options, circuit, prepare))


def convert_pub(pub: Any, settings: Settings) -> list[ConvertedPub]:
    """One conversion for all the rows of values or, if some gate needs numbers, one for each row."""
    source, values = pub.circuit, pub.parameter_values
    settings.check_fits_device(source)
    rows = values.as_array(list(source.parameters)).reshape(values.size, source.num_parameters)
    try:
        return [ConvertedPub(source, rows, settings)]
    except InvalidValueError:
        if not rows.size or not np.isfinite(rows).all():
            raise
    return [ConvertedPub(source.assign_parameters(row), np.empty((1, 0)), settings) for row in rows]


@dataclass(frozen=True)
class _CompileArguments:
    key: Hashable
    options: tuple[tuple[str, Any], ...]
    circuit: Circuit = field(compare=False)
    prepare: _Prepare = field(compare=False)


@lru_cache(maxsize=MAX_CACHED_PROGRAMS)
def _compile_cached(arguments: _CompileArguments) -> Program:
    return compile(*arguments.prepare(arguments.circuit), **dict(arguments.options))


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

"""What the primitives share: a snapshot of a pub, the cache of programs, and the job."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from qiskit.primitives import PrimitiveJob, PrimitiveResult

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.interop.measurements import terminal_measurements
from qcompile.methods.options import Options, check_options
from qcompile.programs.compilation import compile
from qcompile.programs.program import Program
from qcompile.qiskit.circuits import translate_circuit

Seed: TypeAlias = np.random.Generator | int | None

MOST_PROGRAMS = 32


def checked_options(dtype: Any, device: str, threads: int | None) -> Options:
    return check_options(dtype, device, True, threads, (), None, None)


class Snapshot:
    """A pub's circuit and values as they are now. The caller may change both while the job runs."""

    def __init__(self, pub: Any) -> None:
        parameters = list(pub.circuit.parameters)
        self._circuit = Circuit(pub.circuit.num_qubits)
        # One vector in Qiskit's order, so that circuits that differ only in their names share a program.
        vector = self._circuit.parameter("parameter_values", len(parameters))
        scope = dict(zip(parameters, vector, strict=True))
        self.clbits = translate_circuit(pub.circuit, self._circuit, scope).clbits
        """The number in Qiskit's circuit of each measured bit."""
        values = pub.parameter_values
        self.rows = values.as_array(parameters).reshape(values.size, len(parameters))

    def terminal_wires(self) -> list[int]:
        """The wires whose last measurement a program's exact outputs do not see."""
        return list(terminal_measurements(self._circuit).values())

    def program(self, options: Options, output_key: Hashable, output: Callable[[], Output]) -> Program:
        """Qiskit's circuits are mutable and compare loosely, so the key is the translation itself."""
        circuit = self._circuit
        structure = (
            circuit.num_wires,
            self.rows.shape[1],
            len(self.clbits),
            tuple(circuit._recording.statements),
        )
        return _compiled(_Request((structure, output_key), options, circuit, output))


@dataclass(frozen=True)
class _Request:
    key: Hashable
    options: Options
    circuit: Circuit = field(compare=False)
    output: Callable[[], Output] = field(compare=False)


@lru_cache(maxsize=MOST_PROGRAMS)
def _compiled(request: _Request) -> Program:
    options = request.options
    return compile(
        request.circuit, request.output(), dtype=options.dtype, device=options.device, threads=options.threads
    )


def submit(tasks: Sequence[Callable[[], Any]]) -> PrimitiveJob:
    """Start a job whose result has that of each task."""
    job = PrimitiveJob(_run, list(tasks))
    job._submit()
    return job


def _run(tasks: list[Callable[[], Any]]) -> PrimitiveResult:
    """A finished job lets go of its tasks, and with them of its programs."""
    return PrimitiveResult([tasks.pop(0)() for _ in range(len(tasks))], metadata={"version": 2})

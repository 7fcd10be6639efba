"""Two ranks of one thread beside one process of two, and the schedules of large jobs.

Run `python -m benchmarks.mpi`.
Ranks use neither light cones nor symmetry. So that both sides do the same work, the timed circuit has no
symmetry, and the one process holds a state vector too.
Each measurement has processes of its own. The exit status is 1 if a mark is missed.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import qcompile as qx
from benchmarks.marks import verdict
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.worker import memory_status
from benchmarks.workloads import hea, qft, tfim
from qcompile._support.memory import describe_bytes

WIDTH, DEPTH, RUNS, ROUNDS = 24, 8, 5, 3
MOST_SLOWDOWN, MOST_EXTRA_MEMORY, MOST_EXCHANGES = 1.5, 0.1, 2
TASKS = {"state": 1, "expval": 1, "gradient": 2}
"""With the number of states that each holds."""


def measure(task: str, ranks: int) -> None:
    """Print the best time of a call, and the most that a call added to any rank's resident memory."""
    from mpi4py import MPI

    comm, workload = MPI.COMM_WORLD, hea(WIDTH, DEPTH)
    output = qx.state() if task == "state" else energy(workload)
    program = qx.compile(
        build_circuit(workload),
        output,
        threads=2 // ranks,
        comm=comm if ranks > 1 else None,
        method="statevector",
        tier="fused",
    )
    call = program.value_and_grad if task == "gradient" else program
    program.ir("scheduled", adjoint=task == "gradient")
    _ = program.stats  # it makes the machine code, and allocates no state
    before, seconds = memory_status("VmRSS"), []
    for run in range(RUNS + 1):
        values, start = workload.angles(run), time.perf_counter()
        call(values)
        seconds.append(time.perf_counter() - start)
    added = comm.allreduce(memory_status("VmHWM") - before, MPI.MAX)
    if comm.rank == 0:
        print(json.dumps([min(seconds[1:]), added]))


def _launch(task: str, ranks: int) -> list[float]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.mpi", task, str(ranks)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))


def main() -> int:
    print(f"load average at the start: {os.getloadavg()[0]:.2f}")
    verdicts = []
    for task, states in TASKS.items():
        rounds = np.array([[_launch(task, ranks) for ranks in (1, 2)] for _ in range(ROUNDS)])
        (single, _), (spread, added) = rounds.min(axis=0)
        share = states * 16 * 2**WIDTH // 2
        print(
            f"hea:{WIDTH}:{DEPTH} {task}: one process {single * 1e3:.0f} ms, two ranks {spread * 1e3:.0f} ms"
        )
        verdicts += [
            verdict(spread / single <= MOST_SLOWDOWN, f"{spread / single:.2f} times as long"),
            verdict(
                added <= share * (1 + MOST_EXTRA_MEMORY), f"a rank takes {added / share:.3f} of its share"
            ),
        ]
    for name, workload in {"qft:40": qft(40), "tfim:40:8": tfim(40, 8)}.items():
        estimate = qx.compile(build_circuit(workload)).estimate(256)
        memory, sent = describe_bytes(estimate.memory_bytes), describe_bytes(estimate.sent_bytes)
        print(f"{name} on 256 ranks: {estimate.sweeps} sweeps; each rank holds {memory} and sends {sent}")
        verdicts.append(verdict(estimate.exchanges <= MOST_EXCHANGES, f"{estimate.exchanges} exchanges"))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main())

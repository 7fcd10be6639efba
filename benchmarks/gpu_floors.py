"""The least time that a GPU could take for each workload's sweeps, from their instructions and their bytes.

Run `python -m benchmarks.gpu_floors`. It needs NVIDIA's ptxas and nvdisasm, and no GPU. The floors are counts
divided by an H100's peak rates, and are not measurements.
"""

import argparse
import math
import re
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cuda.pathfinder import find_nvidia_binary_utility

import qcompile as qx
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build
from qcompile.backends.cuda import compiler
from qcompile.backends.cuda.encoding import encode
from qcompile.backends.cuda.launches import StraightLaunch
from qcompile.codegen.cuda.limits import Card
from qcompile.codegen.cuda.straight_shapes import StraightSweep
from qcompile.codegen.shapes import RescaleStep

WORKLOADS = [
    "gradient,tfim:20:10,complex64",
    "gradient,hea:24:8,complex64",
    "forward,qft:28,complex128",
    "forward,tfim:28:8,complex64",
    "forward,volume:26:10,complex64",
]
INSTRUCTIONS_A_SECOND, BYTES_A_SECOND = 132 * 128 * 1.755e9, 3e12
"""Of an H100. An instruction on doubles counts twice."""
_ARITHMETIC = {"FADD", "FMUL", "FFMA", "DADD", "DMUL", "DFMA"}


class Assembly(NamedTuple):
    registers: int
    spilled_bytes: int
    opcodes: Counter[str]


@cache
def assemble(ptx: str, architecture: str) -> Assembly:
    def run(tool: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [find_nvidia_binary_utility(tool) or tool, *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        report = run("ptxas", "-v", f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin").stderr
        listing = run("nvdisasm", "-c", "kernel.cubin").stdout
    opcodes = Counter(re.findall(r"/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z][A-Z0-9]+)", listing))
    del opcodes["NOP"]  # it pads the end
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill", report)))
    return Assembly(int(re.findall(r"Used (\d+) registers", report)[0]), spilled, opcodes)


class Counts(NamedTuple):
    sweeps: int
    spilled_bytes: int
    instructions: float
    """Over all threads, as is the arithmetic. Both leave out the rescalings that a thread may skip."""
    arithmetic: float
    bytes: float


def optional_multiplications(shape: StraightSweep) -> int:
    """A phase's last rescaling always runs. The others run only if the scale has grown small."""
    total = 0
    for phase in shape.phases:
        rescalings = sum(isinstance(step.shape, RescaleStep) for step in phase.steps)
        total += max(rescalings - 1, 0) * 2 * math.prod(phase.slot_extents) * len(phase.sources)
    return total


def bytes_of_a_tile(shape: StraightSweep) -> int:
    total = 0
    for phase in shape.phases:
        places = [place for place in (*phase.sources, *phase.targets) if place and place.memory != "shared"]
        total += len(places) * math.prod(phase.thread_extents + phase.slot_extents) * 2 * shape.real_bytes
    return total


def count(case: str, architecture: str) -> Counts:
    task, name, dtype = case.split(",")
    workload, is_gradient = build(name), task == "gradient"
    program = qx.compile(
        build_circuit(workload),
        energy(workload) if is_gradient else qx.state(),
        dtype=dtype,
        method="statevector",
    )
    variant = program._engine.on_device("cuda").variant("by parameters" if is_gradient else "none")
    plan = encode(variant.executable.parts[0].schedule, Card())
    lines = plan.scripts[plan.evolve_only] + plan.scripts[plan.backward if is_gradient else plan.read]
    rows = []
    for launch in (line.launch for line in lines if isinstance(line.launch, StraightLaunch)):
        shape = launch.kernel
        assembly, optional = assemble(compiler.ptx(shape), architecture), optional_multiplications(shape)
        arithmetic = sum(assembly.opcodes[opcode] for opcode in _ARITHMETIC)
        threads = launch.tiles * shape.threads
        counts = threads * (assembly.opcodes.total() - optional), threads * (arithmetic - optional)
        rows.append(Counts(1, assembly.spilled_bytes, *counts, launch.tiles * bytes_of_a_tile(shape)))
    return Counts(*map(sum, zip(*rows, strict=True)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_floors", description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, metavar="TASK,NAME,DTYPE")
    parser.add_argument("--architecture", default="sm_90", help="default: sm_90")
    arguments = parser.parse_args()
    print(
        "| Task | Workload | dtype | Sweeps | Spilled bytes | Arithmetic | From instructions | From bytes |"
    )
    print("|---|---|---|" + "--:|" * 5)
    for case in arguments.workloads:
        task, name, dtype = case.split(",")
        counts = count(case, arguments.architecture)
        issued = max(counts.instructions, 2 * counts.arithmetic if dtype == "complex128" else 0)
        floors = (
            f"{1e3 * each:.3g} ms" for each in (issued / INSTRUCTIONS_A_SECOND, counts.bytes / BYTES_A_SECOND)
        )
        share = f"{counts.arithmetic / counts.instructions:.0%}"
        cells = task, f"`{name}`", dtype, counts.sweeps, counts.spilled_bytes, share, *floors
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())

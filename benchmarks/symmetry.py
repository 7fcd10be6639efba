"""Gradients of circuits with a symmetry, beside the same circuits with two more gates that break it.

Run `python -m benchmarks.symmetry`. The exit status is 1 if a mark is missed.
"""

import argparse
import sys
from dataclasses import replace
from functools import partial

import qcompile as qx
from benchmarks.derivatives import best_times
from benchmarks.description import Gate, Workload
from benchmarks.marks import verdict
from benchmarks.simulators import PRECISIONS
from benchmarks.simulators.qcompile import build_circuit, energy
from benchmarks.workloads import build

WORKLOADS = ("real:16:16", "real:20:8", "real:20:24", "qaoa:16:8", "qaoa:20:4", "qaoa:20:12")
LEAST_SPEEDUP = 1.6


def broken(workload: Workload) -> Workload:
    tilt = Gate("ry", (0,), angle=0.3), Gate("rz", (0,), angle=0.3)
    return replace(workload, prefix=(*workload.prefix, *tilt))


def check(name: str, dtype: str, threads: int | None) -> bool:
    workloads = build(name), broken(build(name))
    programs = [
        qx.compile(
            build_circuit(each),
            energy(each),
            dtype=dtype,
            method="statevector",
            threads=threads,
            tier="fused",
        )
        for each in workloads
    ]
    whole, without = best_times(*(partial(each.value_and_grad, workloads[0].angles()) for each in programs))
    print(f"{name}, {dtype}: {whole * 1e3:.2f} ms, and {without * 1e3:.2f} ms with its symmetry broken")
    return verdict(without >= LEAST_SPEEDUP * whole, f"{without / whole:.2f} times as fast")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, metavar="NAME")
    parser.add_argument("--threads", type=int, help="default: all cores")
    arguments = parser.parse_args()
    verdicts = [check(name, dtype, arguments.threads) for name in arguments.workloads for dtype in PRECISIONS]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

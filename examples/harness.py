"""What the examples share: their options, their marks and their parity reports.

A mark is a condition on an example's results, which the example must meet to succeed.
"""

import argparse
import json
import math
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import qcompile as qx


class Example:
    """One run of an example. An example adds any options of its own to `parser`, and then calls `run`."""

    def __init__(self, name: str, description: str | None) -> None:
        self.name = name
        self.missed: list[str] = []
        self.parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
        add = self.parser.add_argument
        add("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
        add("--dtype", choices=["complex128", "complex64"], default="complex128", help="default: complex128")
        add("--no-fusion", dest="fusion", action="store_false", help="make one sweep for each gate")
        add("--seed", type=whole_number, default=0, help="for data, first weights and shots; default: 0")
        add("--report", type=Path, metavar="DIR", help=f"write {name}.json there, for 'qcompile compare'")

    def run(self, main: Callable[["Example"], None]) -> None:
        """Call `main`. The exit status is 1 if it misses a mark, and 2 for bad input."""
        self.options = self.parser.parse_args()
        self.seed = self.options.seed
        self.random = np.random.default_rng(self.seed)
        self.report = self.options.report / f"{self.name}.json" if self.options.report else None
        try:
            if self.report:
                self.report.parent.mkdir(parents=True, exist_ok=True)
                self.report.unlink(missing_ok=True)  # or a run that breaks off would leave an old report
            main(self)
        except (qx.QCompileError, OSError) as error:
            self.parser.exit(2, f"{self.name}: error: {error}\n")
        if self.missed:
            sys.exit(f"{self.name} missed its mark: {'; '.join(self.missed)}")

    def compile(self, circuit: qx.Circuit, output) -> qx.Program:
        """Call `qx.compile` with the options of the command line."""
        options = self.options
        return qx.compile(circuit, output, device=options.device, dtype=options.dtype, fusion=options.fusion)

    def record(self, *, steps: int, **metrics: float) -> None:
        """Print the results, and write the report if one was asked for."""
        for name, value in {"steps": steps, **metrics}.items():
            print(f"{name:24}{value:.7g}")
        if self.report:
            contents = {
                "version": 1,
                "example": self.name,
                "seed": self.seed,
                "steps": steps,
                "dtype": self.options.dtype,
                "backend": self.options.device,
                "adapter": gpu_name() if self.options.device == "cuda" else cpu_name(),
                "fusion": self.options.fusion,
                # JSON has no NaN or infinity.
                "metrics": {name: float(x) if math.isfinite(x) else None for name, x in metrics.items()},
            }
            self.report.write_text(json.dumps(contents, indent=2) + "\n", encoding="utf-8")

    def require(self, met: bool, mark: str) -> None:
        print(f"{'met' if met else 'MISSED'}: {mark}")
        if not met:
            self.missed.append(mark)


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, not {text!r}")
    return int(text)


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return model[1] if model else platform.processor() or platform.machine()


def gpu_name() -> str:
    devices = subprocess.run([sys.executable, "-m", "qcompile", "devices"], capture_output=True, text=True)
    model = re.search(r"cuda +usable: ([^,]+)", devices.stdout)
    return model[1] if model else "unknown GPU"

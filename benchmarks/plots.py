"""Draws the `scaling` suite: time against qubits beside the peers, and fusion on and off."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.simulators import SIMULATORS
from benchmarks.suites import TASKS
from benchmarks.workloads import build

Curves = dict[tuple[str, str], dict[int, float]]  # milliseconds by width, by task and simulator
STYLES = {
    "qcompile": {"color": "#0072b2", "marker": "o"},
    "serial": {"color": "#56b4e9", "marker": "o", "linestyle": "--", "label": "qcompile, 1 thread"},
    "unfused": {"color": "#009e73", "marker": "^"},
    "qsim": {"color": "#d55e00", "marker": "s"},
    "lightning": {"color": "#cc79a7", "marker": "D"},
}


def read_curves(results: dict[str, Any]) -> Curves:
    curves: Curves = {}
    for run in results["runs"]:
        job = run["job"]
        if job["suite"] == "scaling" and run["measurements"] and not run["disagreement"]:
            seconds = min(min(measurement["seconds"]) for measurement in run["measurements"])
            curves.setdefault((job["task"], job["simulator"]), {})[build(job["workload"]).width] = (
                1e3 * seconds
            )
    return curves


def draw_peers(curves: Curves) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, task in zip(figure.subplots(1, 2, sharey=True), ("forward", "gradient"), strict=True):
        _draw_times(axes, curves, task, ("qsim", "lightning", "serial", "qcompile"))
    return figure


def draw_fusion(curves: Curves) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    times, gain = figure.subplots(1, 2)
    _draw_times(times, curves, "forward", ("unfused", "qcompile"))
    fused, unfused = (curves.get(("forward", name), {}) for name in ("qcompile", "unfused"))
    widths = sorted(fused.keys() & unfused.keys())
    gain.plot(widths, [unfused[width] / fused[width] for width in widths], markersize=4, **STYLES["qcompile"])
    gain.axhline(1, color="grey", linewidth=1)
    gain.set(
        title="Speed-up",
        xlabel="Qubits",
        ylabel="Time off / time on",
        xticks=widths,
    )
    gain.set_ylim(bottom=0)
    gain.grid(alpha=0.3)
    return figure


def _draw_times(axes: Any, curves: Curves, task: str, simulators: tuple[str, ...]) -> None:
    for name in simulators:
        if curve := curves.get((task, name)):
            style = {"label": SIMULATORS[name].title, "markersize": 4} | STYLES[name]
            axes.semilogy(*zip(*sorted(curve.items()), strict=True), **style)
    widths = sorted({width for curve in curves.values() for width in curve})
    axes.set(title=TASKS[task].title, xlabel="Qubits", ylabel="Milliseconds", xticks=widths)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.plots", description=__doc__)
    parser.add_argument("results", type=Path, help="a file saved by `--suites scaling --json`")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--format", choices=("png", "svg"), default="png")
    options = parser.parse_args()
    try:
        results = json.loads(options.results.read_text())
        curves, machine = read_curves(results), results["machine"]
        if not curves:
            raise ValueError("it has no figures of the scaling suite")
        options.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(f"{options.results}: {error}")
    except (KeyError, TypeError):
        parser.error(f"{options.results} was not saved by `python -m benchmarks --json`")
    job = next(run["job"] for run in results["runs"] if run["job"]["suite"] == "scaling")
    family, _, *sizes = job["workload"].split(":")
    workload = ":".join([family, "n", *sizes])
    caption = f"{workload}, {job['precision']}; {machine['threads']} threads of {machine['cpu']}"
    for name, draw in (("scaling", draw_peers), ("fusion", draw_fusion)):
        figure, path = draw(curves), options.out / f"{name}.{options.format}"
        figure.suptitle(caption, fontsize="medium")
        figure.savefig(path, dpi=100)
        print(path)


if __name__ == "__main__":
    main()
